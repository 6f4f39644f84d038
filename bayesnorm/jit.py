"""Numba kernels that also work where their machine code cannot be kept."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `function` on first use, free of the GIL and with NumPy's rules for division."""
    kernel = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # a read-only install with no home folder compiles in each process
        kernel.enable_caching()
    return kernel


def summing_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit`, free to add in any order, which lets it vectorise sums. NaN still propagates."""
    return jit(function, fastmath={"reassoc", "contract"})
