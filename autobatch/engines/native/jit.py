"""Turn LLVM IR into machine code in this process."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from autobatch.engines.native.assembly import Module
from autobatch.engines.native.disk_cache import cached
from autobatch.engines.native.target import Target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
_serial_numbers = count()


@functools.cache
def _machine(target: Target) -> Any:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=True)


def compile_module(target: Target, module: Module, optimise: bool) -> bytes:
    """An object file. Packed code is not optimised: InstCombine would narrow its masks."""
    text = str(module)
    recipe = (
        llvmlite.__version__,
        llvm.llvm_version_info,
        llvm.get_process_triple(),
        target,
        optimise,
    )
    return cached(f"{recipe}\n{text}", lambda: _compile(target, text, optimise))


def _compile(target: Target, text: str, optimise: bool) -> bytes:
    machine = _machine(target)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as parsed,
        llvm.create_pass_builder(machine, options) as builder,
    ):
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        passes = (
            builder.getModulePassManager() if optimise else llvm.create_new_module_pass_manager()
        )
        with passes:
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.run(parsed, builder)
        return bytes(machine.emit_object(parsed))


def link(objects: Sequence[bytes], imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """A library that gives the address of each export. Its code lives as long as it does."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for image in objects:
        builder.add_object_img(image)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    return builder.link(_linker(), f"autobatch{next(_serial_numbers)}")
