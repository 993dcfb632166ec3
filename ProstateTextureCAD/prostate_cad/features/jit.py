"""The decorator that compiles a loop with numba."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def compile_kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function with numba on first use, and cache it on disk.

    numba invalidates its cache only when the kernel's own file changes, so a kernel must not call
    kernels, or read constants, from another file.

    Parameters
    ----------
    function : callable, optional
        Omit it to get a decorator: `@compile_kernel(fastmath=True)`.
    **options
        Passed to `numba.njit`.

    Returns
    -------
    callable
    """
    if function is None:
        return partial(compile_kernel, **options)
    compile_function = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return compile_function(cache=True)
    except RuntimeError:  # neither the install directory nor the user's cache is writable
        return compile_function()
