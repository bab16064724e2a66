"""What the machine can do, and what this process has used."""

import contextlib
import functools
import resource
import sys
import time
import timeit
from collections.abc import Iterator

import jax

_COMPILED = "/jax/core/compile/backend_compile_duration"  # Loading from the persistent cache counts too.


def matmul_rate(size: int, dtype: str = "float32") -> float:
    """The best rate, in operations a second, of products of square matrices of `size` and of half that."""
    product = functools.partial(jax.numpy.matmul, preferred_element_type="float32")

    def rate(side: int) -> float:
        matrix = jax.random.normal(jax.random.key(0), (side, side), dtype)
        seconds = timeit.repeat(lambda: product(matrix, matrix).block_until_ready(), number=1, repeat=4)
        return 2 * side**3 / min(seconds)

    return max(rate(size), rate(-(-size // 2)))


def peak_bytes() -> int:
    """This process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextlib.contextmanager
def compilations() -> Iterator[list[tuple[float, float]]]:
    """Fills a list with the end of each compilation, by `time.perf_counter`, and its seconds."""
    seen = []

    def note(event: str, duration_secs: float, **_: str | int) -> None:
        if event == _COMPILED:
            seen.append((time.perf_counter(), duration_secs))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
