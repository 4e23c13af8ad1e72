"""Small pure passes that take a traced program to the form that an engine runs."""

from autobatch.lowering.batch_dimension import add_batch_dimension
from autobatch.lowering.pipeline import PACKING_PASSES, common_passes, run_passes
from autobatch.lowering.stacks import StackProgram, Step, allocate_stacks

__all__ = [
    "PACKING_PASSES",
    "StackProgram",
    "Step",
    "add_batch_dimension",
    "allocate_stacks",
    "common_passes",
    "run_passes",
]
