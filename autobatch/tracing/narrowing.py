"""Convert to the dtypes that a framework's settings allow, and fail what does not fit them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from autobatch.instructions import Block, Builder, DType, Location, Program, Return, TensorType
from autobatch.primops import Term


class Narrowing(NamedTuple):
    """The dtype that stands for each one that is ruled out, and how users get the wider back."""

    dtypes: Mapping[DType, DType]
    remedy: str = ""

    def of_type(self, tensor: TensorType) -> TensorType:
        return TensorType(self.dtypes.get(tensor.dtype, tensor.dtype), tensor.shape)

    def of_term(self, x: Term) -> Term:
        """A float may round, but it may not become infinite."""
        if (dtype := self.dtypes.get(x.dtype)) is None:
            return x
        y = x.cast(dtype)
        lost = y.is_inf() & x.is_finite() if dtype.kind == "f" else y.cast(x.dtype).differs(x)
        lost.fails(OverflowError, f"a value does not fit {dtype}; use {self.remedy}", limit=True)
        return y

    def of_results(self, program: Program, location: Location) -> Program:
        def narrowed(block: Block) -> Block:
            if not isinstance(block.terminator, Return):
                return block
            builder = Builder((), location)
            values = tuple(self.of_term(Term(builder, x)).operand for x in block.terminator.values)
            body = (*block.body, *builder.current.body)
            return replace(block, body=body, terminator=Return(values))

        main = replace(
            program.main,
            blocks=tuple(map(narrowed, program.main.blocks)),
            result_types=tuple(map(self.of_type, program.main.result_types)),
        )
        return replace(program, functions=program.functions | {main.name: main})
