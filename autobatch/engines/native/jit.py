"""Turn LLVM IR into machine code in this process."""

from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from autobatch.engines.native.assembly import Module
from autobatch.engines.native.target import Target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Library:
    """Machine code, which lives as long as this object.

    Each module comes with whether to optimise it fully. Packed code is not: InstCombine
    narrows its masks, and it is already written as it should run.
    """

    def __init__(self, target: Target, modules: Sequence[tuple[Module, bool]]) -> None:
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=target.cpu, features=target.features, opt=2, jit=True
        )
        self._context = llvm.create_context()
        first, *others = (self._optimised(str(module), machine, fully) for module, fully in modules)
        for other in others:
            first.link_in(other)
        self._engine = llvm.create_mcjit_compiler(first, machine)
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def _optimised(self, text: str, machine: Any, fully: bool) -> Any:
        module = llvm.parse_assembly(text, self._context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        builder = llvm.create_pass_builder(machine, options)
        if fully:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
        passes.run(module, builder)
        return module
