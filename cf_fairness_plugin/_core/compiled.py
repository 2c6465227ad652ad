"""Compile a kernel with Numba on its first call, and keep the result on disk."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, cast

from numba import njit, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing. Counting references to their arrays would double the time to compile.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_LOADING = Lock()


def compiled(function: F) -> F:
    """The function as machine code that Python may call, and that lets other threads run."""
    try:
        kernel = njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:
        # Numba found no folder that it may write to.
        return cast(F, njit(nogil=True, **_OPTIONS)(function))
    if kernel is function:
        return function

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if kernel.overloads:
            return kernel(*arguments)
        with _LOADING:
            return _first_call(kernel, arguments)

    return cast(F, call)


def inlined(function: F) -> F:
    """An inner function that is called so often that the call itself would matter."""
    return inner(function, forceinline=True)


def inner(function: F, **options: Any) -> F:
    """A function that only compiled ones may call."""
    kernel = njit(no_cpython_wrapper=True, pipeline_class=_InnerCompiler, **_OPTIONS, **options)(
        function
    )
    if kernel is not function:
        # Numba would otherwise compile it again for each constant that it is called with.
        template = kernel.get_call_template
        kernel.get_call_template = lambda given, named: template(
            tuple(map(types.unliteral, given)), named
        )
    return cast(F, kernel)


class _InnerLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of an inner function, which is optimised and made runnable only inside its caller.

    Numba would do both again at every depth of the calls, which doubles the time to compile.
    """

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _InnerCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _InnerLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _first_call(kernel: Any, arguments: tuple[Any, ...]) -> Any:
    """Use the cached code only if it is just as it was written, from the source in its folder.

    Numba itself looks at one source file only, and damaged code can crash the process.
    """
    folder, function = Path(kernel.stats.cache_path), kernel.py_func
    source = Path(function.__code__.co_filename)
    name = f"{source.stem}.{function.__qualname__}-"
    python = "py{}{}".format(*sys.version_info)
    seal = folder / f"{name}{python}.sha256"

    def cached() -> list[Path]:
        return sorted(folder.glob(f"{name}*.{python}*.nb[ic]"))

    def digest() -> bytes:
        files = [Path(__file__), *sorted(source.parent.glob("*.py")), *cached()]
        return sha256(b"".join(path.read_bytes() for path in files)).digest()

    is_sound = False
    with suppress(OSError):
        is_sound = seal.read_bytes() == digest()
    for path in [] if is_sound else cached():
        with suppress(OSError):
            path.unlink()
    result = kernel(*arguments)
    if kernel.stats.cache_misses:
        with suppress(OSError):
            seal.write_bytes(digest())
    return result
