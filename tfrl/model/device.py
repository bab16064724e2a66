"""The choices that differ between a CPU and an accelerator, all in one place. None changes more than rounding."""

import contextlib
import ctypes
import functools
import importlib.util
import platform
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax

from tfrl.model.config import Dtype

PagedKernel = Literal["gpu", "tpu"]
KERNEL_PAGE = 16  # The tokens of a page that those kernels read.


class Window(NamedTuple):
    """The sampler's tokens attend in windows, each to the blocks of the cache that its own tokens see.

    A narrow window forms fewer scores that are then masked, and a wide one reads a shared prefix fewer times.
    """

    tokens: int
    tile: int  # Blocks that it reads at once.


@dataclass(frozen=True)
class Choices:
    few_rows: int  # Up to this many tokens, a product's time is that of reading its weights.
    attention_block: int  # The side of a tile of the learner's attention.
    decode_windows: tuple[Window, ...]  # Each pass takes the cheapest.
    prefill_windows: tuple[Window, ...]
    # Whether the sampler's cache stays allocated during an update. On a CPU, touching fresh memory can take seconds.
    keep_pool: bool = False
    lays_out_bfloat16: bool = False  # Whether `products` chooses how it is stored and multiplied, or the compiler.
    attention_kernel: bool = False  # The learner attends with the Pallas kernel, and not with loops in XLA.
    # Of a page of the sampler's cache. A kernel reads whole pages, and pages of one token are never copied.
    page_tokens: int = 1
    paged_kernel: PagedKernel | None = None  # The one that decodes.
    ragged_dot: bool = False  # Experts use the compiler's grouped product, and not a loop over tiles.


_CPU = Choices(
    few_rows=32,
    attention_block=128,
    decode_windows=(Window(2, 128), Window(8, 256)),
    prefill_windows=(Window(32, 128),),
    keep_pool=True,
    lays_out_bfloat16=True,
)
_ACCELERATOR = Choices(
    few_rows=0, attention_block=512, decode_windows=(Window(32, 512),), prefill_windows=(Window(128, 512),)
)
_GPU = replace(_ACCELERATOR, page_tokens=KERNEL_PAGE, paged_kernel="gpu")
_TPU = replace(_ACCELERATOR, page_tokens=KERNEL_PAGE, paged_kernel="tpu", attention_kernel=True, ragged_dot=True)
_target: ContextVar[str | None] = ContextVar("target", default=None)


@contextlib.contextmanager
def compiling_for(target: str) -> Iterator[None]:
    """Makes the choices of a backend that this machine may lack."""
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


def backend() -> str:
    """The one that programs are made for."""
    return _target.get() or jax.default_backend()


def choices() -> Choices:
    return {"cpu": _CPU, "tpu": _TPU}.get(backend()) or (_GPU if _runs_triton() else _ACCELERATOR)


@functools.cache
def _runs_triton() -> bool:
    """It needs an NVIDIA GPU from Ampere on, which Colab's T4 is not."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return major.isdecimal() and int(major) >= 8 and "gpu" in paged_kernels()


def paged_kernels() -> tuple[PagedKernel, ...]:
    """Those that this JAX has. 0.12.2 has none for a GPU."""
    return ("gpu", "tpu") if importlib.util.find_spec("jax.experimental.pallas.ops.gpu.paged_attention") else ("tpu",)


def multiplies_bfloat16() -> bool:
    """Whether programs are for a CPU with instructions for that. Only Linux on x86 is known to gain from them."""
    described = Path("/proc/cpuinfo")
    return backend() == "cpu" and described.exists() and "avx512_bf16" in described.read_text()


def make_room() -> None:
    """Just before an update: gives back what glibc keeps of freed memory, where the update's block may not fit.

    Pages that were given back a moment ago are cheap to get again. Those that lay free for seconds, a virtual machine's
    host has taken.
    """
    if backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def compiler_options(operands: Dtype = "float32") -> dict[str, Any]:
    """For the `jax.jit` of a gradient, whose products have such `operands`."""
    options: dict[str, Any] = {}
    if jax.default_backend() == "cpu" and backend() != "tpu":  # It stands in for a GPU's compiler too.
        if jax.__version_info__ < (0, 12):  # With remat, it would recompute all layers before it frees any.
            options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
        options["xla_cpu_prefer_vector_width"] = 512
        # Eigen gets the products: YNNPACK runs attention's at one core's speed. But only YNNPACK has bfloat16.
        if jax.__version_info__ < (0, 11) and operands != "bfloat16":
            options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
    return options
