"""Give the batch dimension to every value that can differ between members."""

from dataclasses import replace

from autobatch.instructions import Apply, Builder, Call, Function, Operand, Program, TensorType, Var
from autobatch.instructions.flow import with_functions
from autobatch.instructions.traversal import rename


def batched(tensor: TensorType) -> TensorType:
    return TensorType(tensor.dtype, (None, *tensor.shape))


def add_batch_dimension(program: Program) -> Program:
    """What is computed from constants and shared values alone keeps its shape."""
    return with_functions(program, (_batch(program, f) for f in program.functions.values()))


def _batch(program: Program, function: Function) -> Function:
    names: dict[Var, Operand] = {}
    blocks = []
    for block in function.blocks:
        builder = Builder(Var(batched(param.type), param.name) for param in block.params)
        names.update(zip(block.params, builder.current.params, strict=True))
        for x in (rename(instruction, names) for instruction in block.body):
            varies = isinstance(x, Apply | Call) and any(arg.type.is_batched for arg in x.args)
            if isinstance(x, Apply) and varies:
                builder.location = x.location
                names[x.result] = x.op.family.batch(builder, x.op, x.args, x.attrs)
                continue
            if isinstance(x, Call):
                foreign = program.functions[x.callee].foreign
                if varies or not (foreign and foreign.shareable):
                    names |= {result: Var(batched(result.type)) for result in x.results}
                    x = rename(x, names)
            builder.current.body.append(x)
        draft = builder.current
        blocks.append(
            replace(
                block,
                params=draft.params,
                body=tuple(draft.body),
                terminator=rename(block.terminator, names),
            )
        )
    return replace(
        function, blocks=tuple(blocks), result_types=tuple(map(batched, function.result_types))
    )
