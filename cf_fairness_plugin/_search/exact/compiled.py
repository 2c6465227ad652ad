"""Compile a kernel with Numba on its first call, and keep the result on disk."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing. Counting references to their arrays would double the time to compile.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def compiled(function: F) -> F:
    """The function as machine code that lets other threads run."""
    try:
        return cast(F, njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:
        # Numba found no folder that it may write to.
        return cast(F, njit(nogil=True, **_OPTIONS)(function))


def inner(function: F) -> F:
    """A function that only compiled ones may call."""
    return cast(F, njit(no_cpython_wrapper=True, **_OPTIONS)(function))
