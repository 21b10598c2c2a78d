"""Compiling the CPU's loops with Numba."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event, rewrites

from gpukern.devices.absent_fields import AbsentFields
from gpukern.devices.compile_cache import CompileCache
from gpukern.devices.compiler_guard import held_signals
from gpukern.devices.compiler_shortcuts import ShortcutCompiler, share_among_constants
from gpukern.report import logger


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": ShortcutCompiler}
    return share_among_constants(numba.njit(function, **options))


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the result on disk if any cache folder is writable."""
    compiled = _compile(function, nogil=True)
    compiled._cache = CompileCache(function)
    compiled._compile_for_args = functools.partial(held_signals.during, compiled._compile_for_args)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A helper that LLVM inlines into the loops that call it."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)


class _Announcer(event.Listener):
    """Says, once, why the first run is slow."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and str(started.data["dispatcher"].py_func.__module__).startswith("gpukern."):
            self.said = True
            logger.info("compiling for this processor; later runs start sooner")

    def on_end(self, ended: Any) -> None:
        pass


rewrites.register_rewrite("before-inference")(AbsentFields)
event.register("numba:compile", _Announcer())
