"""Give types to a function that was built by hand without them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce

from autobatch.instructions import (
    FALSE,
    TRUE,
    UNKNOWN,
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Const,
    Draft,
    Fail,
    Function,
    Jump,
    Label,
    MalformedProgramError,
    Operand,
    Return,
    TensorType,
    UnsupportedError,
)
from autobatch.instructions.builder import ITEM, PACK
from autobatch.instructions.flow import Flow
from autobatch.primops import core
from autobatch.tracing.arithmetic import known_type
from autobatch.tracing.frame import RESULT, Frame, PathEnded
from autobatch.tracing.heap import Path
from autobatch.tracing.sequences import subscript, truth, unpack
from autobatch.tracing.values import (
    Number,
    Value,
    assemble,
    convert,
    disassemble,
    number_type_of,
    type_of,
    variables_for,
)
from autobatch.type_inference import (
    Conflict,
    Inferred,
    NumberType,
    Static,
    Structure,
    generalised,
    merge,
    mismatch,
    promote,
    refine,
)


def infer_function(
    frame: Frame, function: Function, args: Sequence[Value], functions: Mapping[str, Function]
) -> list[Path]:
    """Copy `function` into `frame`, again until its blocks' types settle. Gives the returns."""
    if (flow := Flow(function)).live_in[flow.entry]:
        raise MalformedProgramError(f"{function.name} reads a value where it may not be defined")
    types: dict[Label, Inferred] = {}
    start = frame.builder.current
    while True:
        before = {label: known.type for label, known in types.items()}
        copy = _Copy(frame, types, functions)
        frame.builder.current = start
        copy.jump(function.blocks[0], args)
        for block in function.blocks:
            if block.label in copy.drafts:
                with suppress(PathEnded):
                    copy.block(block, flow.blocks)
        if before == {label: known.type for label, known in types.items()}:
            return copy.returns


class _Copy:
    def __init__(
        self, frame: Frame, types: dict[Label, Inferred], functions: Mapping[str, Function]
    ) -> None:
        self._frame, self._types, self._functions = frame, types, functions
        self._values: dict[Operand, Value] = {}
        self.drafts: dict[Label, Draft] = {}
        self.returns: list[Path] = []

    def _read(self, operand: Operand) -> Value:
        if isinstance(operand, Const):
            weak = NumberType(operand.type).weak
            return (
                Static(operand.value)
                if weak
                else Number(operand, FALSE if operand.type.shape else TRUE)
            )
        if operand not in self._values:
            raise UnsupportedError(
                "a value is read before it is defined", "Pass it as a parameter."
            )
        return self._values[operand]

    def jump(self, target: Block, args: Sequence[Value]) -> None:
        builder, value = self._frame.builder, Structure(tuple, tuple(args))
        if len(args) != len(target.params):
            raise MalformedProgramError(
                f"a block with {len(target.params)} parameters gets {len(args)}"
            )
        declared = [None if param.type is UNKNOWN else param.type for param in target.params]
        known = refine(Inferred(generalised(type_of(value)), builder.location), declared)
        self._types[target.label] = known = merge(self._types.get(target.label, known), known)
        if isinstance(known.type, Conflict):
            raise mismatch("a block's parameters", known.type)
        if target.label not in self.drafts:
            self.drafts[target.label] = draft = builder.block(variables_for(known.type))
            params = unpack(self._frame, assemble(known.type, iter(draft.params)))
            self._values.update(zip(target.params, params, strict=True))
        builder.end(self.drafts[target.label].jump(*disassemble(builder, value, known.type)))

    def block(self, block: Block, blocks: Mapping[Label, Block]) -> None:
        frame, builder = self._frame, self._frame.builder
        builder.current = self.drafts[block.label]
        for x in block.body:
            match x:
                case Apply():
                    self._values[x.result] = self._apply(x, [*map(self._read, x.args)])
                case Check(failed, failure):
                    builder.current.body.append(
                        Check(truth(frame, self._read(failed)).operand, failure)
                    )
                case Call(results, callee, args):
                    if callee not in self._functions:
                        raise MalformedProgramError(f"{callee} is called, but not defined")
                    value = frame.call(self._functions[callee], *map(self._read, args))
                    self._values.update(
                        zip(
                            results,
                            [value] if len(results) == 1 else unpack(frame, value),
                            strict=True,
                        )
                    )
        match block.terminator:
            case Return(operands):
                values = tuple(map(self._read, operands))
                frame.bind(RESULT, values[0] if len(values) == 1 else Structure(tuple, values))
                self.returns.append(frame.pause())
            case Jump(target, args):
                self.jump(blocks[target], [*map(self._read, args)])
            case Branch(condition, then, otherwise):
                sides = frame.split(truth(frame, self._read(condition)).operand)
                for paths, side in zip(sides, (then, otherwise), strict=True):
                    for path in paths:
                        builder.current = path.block
                        self.jump(blocks[side.target], [*map(self._read, side.args)])
            case Fail() as failing:
                builder.end(failing)

    def _apply(self, x: Apply, args: list[Value]) -> Value:
        frame = self._frame
        if x.op is PACK:
            return Structure(tuple, tuple(args))
        if x.op is ITEM:
            return subscript(frame, args[0], Static(x.attrs[0]))
        if not all(map(number_type_of, args)):
            raise UnsupportedError(f"{x.op.name} is given a tuple", "Take its items with item().")
        types = [known_type(arg) for arg in args]
        # Operands that must be alike meet in one dtype, as NumPy's do.
        first = {core.select: 1, core.take: len(args)}.get(x.op, 0)
        for at in range(first, len(args)):
            types[at] = reduce(_promoted, types[first:])
        terms = [
            convert(frame.builder, arg, t.tensor.dtype) for arg, t in zip(args, types, strict=True)
        ]
        try:
            result = terms[0].apply(x.op, *terms[1:], attrs=x.attrs)
        except TypeError as error:
            raise UnsupportedError(
                f"{x.op.name}: {error}", "Convert with the primop cast."
            ) from None
        return Number(result.operand, FALSE if result.shape else TRUE)


def _promoted(first: NumberType, second: NumberType) -> NumberType:
    return NumberType(TensorType(promote(first, second)), first.weak and second.weak)
