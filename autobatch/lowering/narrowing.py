"""Hold a program's int64 values as int32, and fail each member for which that would show.

A member that does not fail in this way gets just what the program gives it.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from autobatch.instructions import (
    FALSE,
    INT,
    Apply,
    Block,
    Builder,
    Const,
    Failure,
    Function,
    Operand,
    PrimOp,
    Program,
    Return,
    Shared,
    TensorType,
    Undefined,
    Var,
    limits,
)
from autobatch.instructions.flow import with_functions
from autobatch.instructions.traversal import Node, applies, defined_in, reads, rename, rename_block
from autobatch.lowering.buffers import ALLOCATE, SEND
from autobatch.lowering.simplification import simplify
from autobatch.primops import Term, core, defined

NARROW = np.dtype(np.int32)
_LEAST, _MOST = limits(NARROW)
# On values that fit, these give the same at either width, or else they fail the member.
_ALIKE = {
    *(core.bitwise_and, core.bitwise_or, core.bitwise_xor, core.invert, core.right_shift),
    *(core.equal, core.not_equal, core.less, core.less_equal, core.select, core.remainder),
    *(defined.minimum, defined.maximum, *defined.CHECKED.values()),
}


def may_be_too_narrow(failure: Failure) -> bool:
    """Whether a member that fails so might succeed in the program as it was."""
    return failure.limit and failure.error is OverflowError


def narrow_integers(program: Program) -> Program:
    """For a program on scalars and buffers. Its inputs and results keep their types."""
    program = simplify(with_functions(program, map(_without_overflows, program.functions.values())))
    functions = program.functions.values()
    return with_functions(program, (_Narrower(f, f is program.main).result for f in functions))


def _without_overflows(function: Function) -> Function:
    """The sum or product of two narrow values fits int64. What handles the other case goes first,
    since its constants would fail every member."""
    tests = (defined.add_overflows, defined.subtract_overflows, defined.multiply_overflows)
    names = {
        x.result: FALSE
        for x in applies(function.blocks)
        if x.op in tests and is_on_int64(x) and all(map(_fits, x.args))
    }

    def settled(block: Block) -> Block:
        body = (x for x in block.body if getattr(x, "result", None) not in names)
        return rename_block(replace(block, body=tuple(body)), names)

    return replace(function, blocks=tuple(map(settled, function.blocks)))


def is_on_int64(x: Apply) -> bool:
    return any(a.type.dtype == INT.dtype for a in (x.result, *x.args))


def _narrow_type(tensor: TensorType) -> TensorType:
    return TensorType(NARROW, tensor.shape) if tensor.dtype == INT.dtype else tensor


def _fits(x: Operand) -> bool:
    return not isinstance(x, Const) or x.type.dtype != INT.dtype or _within(x)


def _within(x: Const) -> bool:
    return bool(((x.array >= _LEAST) & (x.array <= _MOST)).all())


def _unless(failed: Term, value: Term) -> Term:
    failed.fails(OverflowError, defined.overflow_message(NARROW), limit=True)
    return value


def _converter(op: PrimOp) -> Callable[[Term, np.dtype], Term]:
    def convert(x: Term, dtype: np.dtype) -> Term:
        if dtype != INT.dtype:
            return x.apply(op, attrs=(dtype,))
        if x.dtype.kind == "f":
            return _unless(~(abs(x) < -float(_LEAST)), x.cast(NARROW))
        if np.can_cast(x.dtype, NARROW):
            return x.cast(NARROW)
        return x.apply(defined.checked_cast, attrs=(NARROW,))

    return convert


# Each takes the narrow operands, and then the attributes.
_REWRITES: dict[PrimOp, Callable[..., Term]] = {
    **{op: lambda a, b, new=new: a.apply(new, b) for op, new in defined.CHECKED.items()},
    core.negative: lambda a: a.like(0).apply(defined.CHECKED[core.subtract], a),
    core.absolute: lambda a: _unless(a.equals(_LEAST), abs(a)),
    core.floor_divide: lambda a, b: _unless(
        a.equals(_LEAST) & b.equals(-1), a.apply(core.floor_divide, b)
    ),
    core.divide_integers: lambda a, b: a.cast(np.float64) / b.cast(np.float64),
    core.cast: _converter(core.cast),
    defined.checked_cast: _converter(defined.checked_cast),
}


class _Narrower:
    def __init__(self, function: Function, is_entry: bool) -> None:
        self._outside = function.params if is_entry else ()
        self._names: dict[Operand, Operand] = {
            x: Var(_narrow_type(x.type), x.name)
            for x in defined_in(function.blocks)
            if x.type.dtype == INT.dtype and x not in self._outside
        }
        self._unsigned: dict[Operand, Operand] = {}
        self._is_entry, self._builder = is_entry, Builder()
        blocks = tuple(self._block(x, not at) for at, x in enumerate(function.blocks))
        types = function.result_types if is_entry else map(_narrow_type, function.result_types)
        self.result = replace(function, blocks=blocks, result_types=tuple(types))

    def _narrow(self, x: Operand) -> Operand:
        if x in self._names or x.type.dtype != INT.dtype:
            return self._names.get(x, x)
        if isinstance(x, Undefined):
            return Undefined(_narrow_type(x.type))
        if x.type.shape:
            return Const.of(x.array, NARROW) if isinstance(x, Const) and _within(x) else x
        return self._builder.apply(defined.checked_cast, x, attrs=(NARROW,))

    def _wide(self, x: Operand) -> Operand:
        if x.type.dtype != INT.dtype or isinstance(x, Const | Shared):
            return self._names.get(x, x)
        return Term(self._builder, self._narrow(x)).cast(INT.dtype).operand

    def _is_unsigned(self, x: Operand) -> bool:
        """Whether it takes part in a test of an index, which orders alike at either width."""
        small = isinstance(x, Const) and x.type.dtype == np.uint64 and x.value <= _MOST
        return small or x in self._unsigned

    def _renamed(self, node: Node, defines: Iterable[Var] = ()) -> Node:
        return rename(node, {x: self._narrow(x) for x in (*reads(node), *defines)})

    def _block(self, block: Block, is_first: bool) -> Block:
        self._builder = builder = Builder()
        params = tuple(cast(Var, self._names.get(x, x)) for x in block.params)
        for x in self._outside if is_first else ():
            self._names[x] = self._narrow(x)
        for step in block.body:
            if isinstance(step, Apply):
                builder.location = step.location
                self._names[step.result] = self._narrow(self._apply(step))
            else:
                builder.current.body.append(self._renamed(step, getattr(step, "results", ())))
        end = block.terminator
        if isinstance(end, Return) and self._is_entry:
            end = Return(tuple(map(self._wide, end.values)))
        else:
            end = self._renamed(end)
        return Block(block.label, params, tuple(builder.current.body), end)

    def _apply(self, x: Apply) -> Operand:
        """The result, at whichever width it is computed."""
        builder, attrs = self._builder, x.attrs
        if x.op is ALLOCATE:
            attrs = _narrow_type(x.result.type).dtype, *attrs[1:]
        if x.op is core.cast and x.args[0].type == INT and attrs == (np.uint64,):
            self._unsigned[x.result] = self._narrow(x.args[0])
        if x.op in (core.less, core.less_equal) and all(map(self._is_unsigned, x.args)):
            args = [Term(builder, self._unsigned.get(a, a)).cast(np.uint32).operand for a in x.args]
        elif x.op is SEND:
            args = [*map(self._narrow, x.args[:2]), self._wide(x.args[2])]
        elif x.op is core.take or x.op.in_order or not is_on_int64(x):
            args = [*map(self._narrow, x.args)]
        elif x.op in _REWRITES and all(map(_fits, x.args)):
            terms = (Term(builder, self._narrow(a)) for a in x.args)
            return _REWRITES[x.op](*terms, *attrs).operand
        else:
            alike = x.op in _ALIKE and all(map(_fits, x.args))
            args = [*map(self._narrow if alike else self._wide, x.args)]
        return builder.apply(x.op, *args, attrs=attrs)
