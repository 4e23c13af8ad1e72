"""Compile a program to its two forms of machine code, scalar and packed."""

import math
from collections.abc import Mapping
from typing import Any

from autobatch.engines.interface import COMPILING
from autobatch.engines.native.assembly import Module
from autobatch.engines.native.jit import compile_module, link
from autobatch.engines.native.layout import BYTES_PER_TICK
from autobatch.engines.native.lockstep import lockstep_module
from autobatch.engines.native.loops import PackedLoop
from autobatch.engines.native.operations import PACKET_OPERATIONS
from autobatch.engines.native.packed import PackedFunction
from autobatch.engines.native.row_kernels import kernel_module
from autobatch.engines.native.runtime import runtime
from autobatch.engines.native.scalar import Unit, scalar_module, ticks
from autobatch.engines.native.strategy import lower
from autobatch.engines.native.target import current_target
from autobatch.instructions import FALSE, Program
from autobatch.instructions.traversal import calls
from autobatch.lowering.buffers import buffer_bytes
from autobatch.lowering.predication import Kernel, predicate
from autobatch.lowering.scheduling import varying_values
from autobatch.primops import PRIMOPS

# Roughly how long LLVM takes over one instruction of a kernel, and over one loop.
_INSTRUCTION_SECONDS, _LOOP_SECONDS = 2e-4, 2e-2
# A packet's buffers must be small beside the stack's margin, and are of no use outside the cache.
_MOST_LOCKSTEP_BYTES = 1 << 16


def _queued_module(unit: Unit, kernels: Mapping[str, Kernel]) -> Module:
    module = Module()
    for kernel in kernels.values():
        kind = PackedFunction if kernel.again == FALSE else PackedLoop
        if not unit.program.functions[kernel.name].foreign:
            kind(unit, module, kernel).emit()
    return module


class Forms:
    """`scalar` and `packed` are the addresses of functions that run a tile."""

    def __init__(self, program: Program, narrow: bool) -> None:
        self.strategy, self.hoisted, program = lower(program, narrow)
        self.program, self.has_handles = program, self.strategy == "handles"
        self.target = current_target().with_lanes(32 if narrow and not self.has_handles else 64)
        queued = self.strategy != "buffers"
        expanded = {op for op in PRIMOPS.values() if op not in PACKET_OPERATIONS}
        self._kernels = {name: predicate(f, expanded) for name, f in program.functions.items()}
        columns = [
            x
            for f in program.functions.values()
            if f.foreign or f is program.main
            for x in f.params
        ]
        varying = varying_values(self._kernels, columns, queued)
        self._unit = unit = Unit(program, self.target, varying, queued)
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
        recursive = [program.functions[name] for name in unit.recursive]
        self.buffer_bytes = sum(map(buffer_bytes, program.functions.values()))
        # The most stack that one level of recursion takes.
        self.frame_bytes = BYTES_PER_TICK * sum(map(ticks, recursive))
        self.branches = queued and any(
            self._kernels[f.name].again != FALSE
            or sum(x.callee in unit.cycles[f.name] for x in calls(f)) > 1
            for f in recursive
        )
        self.packing_seconds = sum(
            _INSTRUCTION_SECONDS * len(kernel.body) + _LOOP_SECONDS * (kernel.again != FALSE)
            for kernel in self._kernels.values()
        )
        if self.buffer_bytes > _MOST_LOCKSTEP_BYTES:
            self.packing_seconds = math.inf

    def compile_packed(self) -> None:
        with COMPILING:
            if not self.packed:
                emit = _queued_module if self._unit.queued else lockstep_module
                module = emit(self._unit, self._kernels)
                self._unit.define_tile(module, "packed")
                image = compile_module(self.target, module, optimise=False)
                self._libraries.append(link([image], self._imports, ["packed_tile"]))
                self.packed = self._libraries[-1]["packed_tile"]
