"""Imports seqio so that TensorFlow keeps off the accelerators and the network."""

import functools
import os
from typing import Any

from tfrl.errors import InputError


@functools.cache
def import_seqio() -> tuple[Any, Any]:
    """The modules `seqio` and `tensorflow`."""
    # TensorFlow reads this in any case of letters, and then asks no metadata server for credentials. google-auth and
    # gcsfs heed only "true", so they still find those of a gs:// workdir.
    os.environ.setdefault("NO_GCE_CHECK", "True")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        import tensorflow as tf

        _hide_accelerators(tf)
        import seqio
        from tensorflow_datasets.core.utils import gcs_utils
    except ImportError as error:
        raise InputError(f"cannot import seqio ({error}). In tfrl's checkout, run: pip install '.[seqio]'") from error
    gcs_utils._is_gcs_disabled = True  # Or it looks for each data set in a bucket of Google's.
    return seqio, tf


def _hide_accelerators(tf: Any) -> None:
    try:
        tf.config.set_visible_devices(tf.config.list_physical_devices("CPU"))
    except RuntimeError as error:
        raise InputError(
            "TensorFlow has already taken the accelerators that JAX needs. Before using it, "
            "call tfrl.tasks.seqio.library.import_seqio()"
        ) from error
