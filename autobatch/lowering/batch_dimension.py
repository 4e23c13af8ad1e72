"""Give the batch dimension to every value that can differ between members."""

from dataclasses import replace

from autobatch.instructions import Apply, Function, Program, TensorType, Var
from autobatch.instructions.flow import with_functions
from autobatch.instructions.traversal import rename, rename_block, writes


def batched(tensor: TensorType) -> TensorType:
    return TensorType(tensor.dtype, (None, *tensor.shape))


def add_batch_dimension(program: Program) -> Program:
    """What is computed from constants and shared values alone keeps its shape."""
    return with_functions(program, map(_batch, program.functions.values()))


def _batch(function: Function) -> Function:
    names: dict[Var, Var] = {}
    for block in function.blocks:
        names |= {param: Var(batched(param.type), param.name) for param in block.params}
        for x in block.body:
            if isinstance(x, Apply):
                names[x.result] = Var(x.op.infer(rename(x, names).args, x.attrs))
            else:
                names |= {result: Var(batched(result.type)) for result in writes(x)}
    blocks = tuple(rename_block(block, names) for block in function.blocks)
    return replace(function, blocks=blocks, result_types=tuple(map(batched, function.result_types)))
