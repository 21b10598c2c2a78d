"""Leaving out work of Numba's that no loop needs. It would be a fifth of a first run."""

from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.errors import TypingError


class _LoopLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Numba would set up the optimiser for each function that is only declared, too."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _HelperLibrary(_LoopLibrary):
    def _optimize_final_module(self) -> None:
        """A helper is optimised within each loop that calls it, and needs no machine code of its own."""
        self._shared_module = self._final_module.clone()  # What the callers take in.
        for own, shared in zip(self._final_module.functions, self._shared_module.functions, strict=True):
            if not own.is_declaration:
                own.linkage = "available_externally"  # LLVM emits nothing for it.
                if shared.linkage == llvm.Linkage.external:
                    shared.linkage = "linkonce_odr"  # A loop may take it in by several routes.


class ShortcutCompiler(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        library = _HelperLibrary if state.flags.no_cpython_wrapper else _LoopLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


def share_among_constants(compiled: Any) -> Any:
    """Numba would compile a helper anew for each constant that it is given, although LLVM folds them in anyway."""
    for_constants = compiled.get_call_template

    def for_any_value(arguments: Any, keywords: Any) -> Any:
        try:
            return for_constants(tuple(map(types.unliteral, arguments)), keywords)
        except TypingError:  # It must know a constant, such as a number of lanes.
            compiled.get_call_template = for_constants
            return for_constants(arguments, keywords)

    compiled.get_call_template = for_any_value
    return compiled
