"""A Numba pipeline for internal functions, which skips work that only delays the first start."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler, typed_passes, untyped_passes

# These handle closures and array expressions, which internal functions do not use.
_UNUSED_PASSES = (untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites)


class InternalCompiler(compiler.Compiler):
    """Produces LLVM IR for linking into an entry function, and no machine code."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [stage for stage in pipeline.passes if stage[0] not in _UNUSED_PASSES]
        return [pipeline]


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """Numba optimizes and assembles a whole call tree again at each of its levels.

    Doing so only in the entry function takes a fraction of the time.
    """

    def _optimize_functions(self, module: Any) -> None:
        """Run the level 1 function passes on `module`. Without them the final code is slower."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=1)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Once finalized, it is asked only to patch machine code, of which there is none."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen
