"""Compile a program to its two forms of machine code, scalar and packed."""

from functools import partial
from typing import Any

from autobatch.engines.interface import COMPILING
from autobatch.engines.native.assembly import Module
from autobatch.engines.native.jit import compile_module, link
from autobatch.engines.native.layout import BYTES_PER_TICK
from autobatch.engines.native.loops import PackedLoop
from autobatch.engines.native.operations import OPERATIONS, SCALAR_OPERATIONS
from autobatch.engines.native.packed import PackedFunction
from autobatch.engines.native.row_kernels import kernel_module
from autobatch.engines.native.runtime import runtime
from autobatch.engines.native.scalar import Unit, scalar_module, ticks
from autobatch.engines.native.target import current_target
from autobatch.instructions import FALSE, Program
from autobatch.lowering import PACKING_PASSES, common_passes, run_passes
from autobatch.lowering.handles import use_handles
from autobatch.lowering.hoisting import Hoisted
from autobatch.lowering.pipeline import Pass
from autobatch.lowering.predication import predicate
from autobatch.lowering.scalarisation import array_sizes, element_count, scalarise
from autobatch.lowering.scheduling import varying_values
from autobatch.primops import PRIMOPS

# Roughly how long LLVM takes over one instruction of a kernel, and over one loop.
_INSTRUCTION_SECONDS, _LOOP_SECONDS = 2e-4, 2e-2
# Arrays are kept in lanes while that takes this many instructions, and their mean size is this.
# Larger ones both compile and run faster with the vectors along each member's own elements.
_LANE_ELEMENTS, _LANE_MEAN_SIZE = 4_000, 40


def needs_handles(program: Program) -> bool:
    """Foreign code in Python takes its arrays from lanes only."""
    sizes = array_sizes(program)
    is_wide = sum(sizes) > _LANE_MEAN_SIZE * len(sizes)
    return not program.foreign and (is_wide or element_count(program) > _LANE_ELEMENTS)


class Forms:
    """`scalar` and `packed` are the addresses of functions that run a tile."""

    def __init__(self, program: Program) -> None:
        self.target = current_target()
        self.hoisted = Hoisted()
        program = self.hoisted.hoist(program, everything=False)
        self.has_handles = needs_handles(program)
        passes: list[Pass]
        if self.has_handles:
            passes = [*common_passes(OPERATIONS), partial(use_handles, hoisted=self.hoisted)]
        else:
            passes = [scalarise, *common_passes(SCALAR_OPERATIONS)]
        self.program = program = run_passes(program, [*passes, *PACKING_PASSES])
        expanded = {op for op in PRIMOPS.values() if op not in OPERATIONS}
        self._kernels = {name: predicate(f, expanded) for name, f in program.functions.items()}
        columns = [
            x
            for f in program.functions.values()
            if f.foreign or f is program.main
            for x in f.params
        ]
        self._unit = unit = Unit(program, self.target, varying_values(self._kernels, columns))
        self.most_rows, self.has_foreign = unit.most_rows, unit.has_foreign
        module = scalar_module(unit)
        images, names = [compile_module(self.target, module, optimise=True)], [*module.functions]
        if self.has_handles:
            module = kernel_module(unit, self.hoisted.steps)
            images.append(compile_module(self.target, module, optimise=False))
            names += module.functions
        names = [name for name in names if name.startswith("scalar")]
        self._libraries: list[Any] = [link(images, runtime().exports, names)]
        self._imports = runtime().exports | {name: self._libraries[0][name] for name in names}
        self.scalar, self.packed = self._imports["scalar_tile"], 0
        self.failures = list(unit.codes)
        recursive = [f for name, f in program.functions.items() if unit.cycles[name]]
        # The most stack that one level of recursion takes.
        self.frame_bytes = BYTES_PER_TICK * sum(map(ticks, recursive))
        self.packing_seconds = sum(
            _INSTRUCTION_SECONDS * len(kernel.body) + _LOOP_SECONDS * (kernel.again != FALSE)
            for kernel in self._kernels.values()
        )

    def compile_packed(self) -> None:
        with COMPILING:
            if not self.packed:
                module = Module()
                for kernel in self._kernels.values():
                    kind = PackedFunction if kernel.again == FALSE else PackedLoop
                    if not self.program.functions[kernel.name].foreign:
                        kind(self._unit, module, kernel).emit()
                self._unit.define_tile(module, "packed")
                image = compile_module(self.target, module, optimise=False)
                self._libraries.append(link([image], self._imports, ["packed_tile"]))
                self.packed = self._libraries[-1]["packed_tile"]
