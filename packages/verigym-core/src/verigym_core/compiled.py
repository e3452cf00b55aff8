"""The decorator that turns a function into a cached numba kernel."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import is_jitted

from verigym_core.compilation_notice import listeners

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")

# Casts for kernels. An unsigned index spares numba the test for a negative one.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint64)
flag = cast(Callable[[Any], bool], np.bool_)  # A bare constant would compile its own variant.


class _CompilationRelay(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        for listener in list(listeners):
            listener()

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _CompilationRelay())


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """The cache behind `cache=True`, except that a hit does not load numba's whole compiler."""

    counts_references = True

    def load_overload(self, signature: object, context: object) -> object:
        if self.counts_references:
            rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: _Function) -> _Function:
    """Compile `function` on first use and keep the machine code on disk.

    A kernel releases the GIL and divides as numpy does. It may call kernels that its module
    imports by name.
    """
    return _cached(function)


def lean_kernel(function: _Function) -> _Function:
    """A kernel that makes and returns no arrays, and so need not count references to any.

    It compiles sooner than a `kernel`, and passes named tuples of arrays around for free.
    """
    return _cached(function, _nrt=False)


def lean_part(function: _Function) -> _Function:
    """A part of lean kernels that is merged into each caller. Python cannot call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(_Function, numba.njit(function, error_model="numpy", _nrt=False, **options))


def prepared(function: Callable[..., _Result], *arguments: Any) -> Callable[[int], _Result]:
    """A call of a kernel on `arguments` and one last integer, which does not look at their types.

    That look takes longer than a small kernel does.
    """
    if compile_for := getattr(function, "compile", None):  # It is absent if numba is switched off.
        function = compile_for((*map(numba.typeof, arguments), numba.int64))
    return partial(function, *arguments)


def _cached(function: _Function, **options: bool) -> _Function:
    dispatcher = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )
    configured = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(function.__module__, configured)
    try:
        dispatcher._cache = _QuickCache(function)
        dispatcher._cache.counts_references = options.get("_nrt", True)
    except RuntimeError:
        pass  # No folder at all is writable, so each process compiles for itself.
    finally:
        numba.config.CACHE_DIR = configured
    return cast(_Function, dispatcher)


@cache
def _cache_folder(module: str, configured: str) -> str:
    # numba notices an edit to a kernel's own file, but not to the file of a kernel that it calls.
    callees = sorted(_modules_called_from(module))
    if not callees:
        return configured
    digest = hashlib.sha256(b"".join(_source_of(callee).read_bytes() for callee in callees))
    root = Path(configured) if configured else _source_of(module).parent / "__pycache__"
    return str(root / digest.hexdigest()[:16])


def _modules_called_from(module: str) -> set[str]:
    members = vars(sys.modules[module]).values()
    direct = {member.__module__ for member in members if is_jitted(member)} - {module}
    return direct.union(*map(_modules_called_from, direct))


def _source_of(module: str) -> Path:
    return Path(str(sys.modules[module].__file__))
