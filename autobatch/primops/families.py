"""What primops have in common: rules for dtypes, for shapes, and for the batch dimension."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autobatch.instructions import BOOL, INT, DType, Emitter, Family, Operand, PrimOp, Shape


def _split(shape: Shape) -> tuple[Shape, tuple[int, ...]]:
    """The batch dimension if there is one, and one member's shape."""
    return (None,) * (None in shape), tuple(size for size in shape if size is not None)


def _broadcast(shapes: Sequence[Shape], *attrs: Any) -> Shape:
    if not any(shapes):
        return ()
    batches, members = zip(*map(_split, shapes), strict=True)
    try:
        return (*max(batches), *np.broadcast_shapes(*members))
    except ValueError:
        raise TypeError(f"the shapes {' and '.join(map(str, members))} do not broadcast") from None


def _align(
    emitter: Emitter, op: PrimOp, args: Sequence[Operand], attrs: tuple[Any, ...]
) -> Operand:
    """Pad batched operands to one rank, so that their batch dimensions line up."""
    rank = max(len(x.type.member.shape) for x in args)
    padded = [
        emitter.apply(RESHAPE_OP, x, attrs=((None, *(1,) * missing, *x.type.member.shape),))
        if x.type.is_batched and (missing := rank - len(x.type.member.shape))
        else x
        for x in args
    ]
    return emitter.apply(op, *padded, attrs=attrs)


def _unchanged(
    emitter: Emitter, op: PrimOp, args: Sequence[Operand], attrs: tuple[Any, ...]
) -> Operand:
    return emitter.apply(op, *args, attrs=attrs)


def _keep_batch(
    emitter: Emitter, op: PrimOp, args: Sequence[Operand], attrs: tuple[Any, ...]
) -> Operand:
    return emitter.apply(op, *args, attrs=((None, *attrs[0]),))


def _indexed(shapes: Sequence[Shape], axes: int) -> Shape:
    (array_batch, array), (index_batch, index) = map(_split, shapes)
    return (*max(array_batch, index_batch), *index, *array[axes:])


def _reduced(shapes: Sequence[Shape], how: str, axes: tuple[int, ...]) -> Shape:
    return tuple(size for at, size in enumerate(shapes[0], -len(shapes[0])) if at not in axes)


def _contracted(shapes: Sequence[Shape], subscripts: str) -> Shape:
    inputs, output = subscripts.split("->")
    sizes: dict[str, int | None] = {}
    for letters, shape in zip(inputs.split(","), shapes, strict=True):
        for letter, size in zip(letters, shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                raise TypeError(f"the shapes {' and '.join(map(str, shapes))} do not line up")
    return tuple(sizes[letter] for letter in output)


def _name_batch(
    emitter: Emitter, op: PrimOp, args: Sequence[Operand], attrs: tuple[Any, ...]
) -> Operand:
    inputs, output = attrs[0].split("->")
    named = [
        "Z" * x.type.is_batched + letters
        for x, letters in zip(args, inputs.split(","), strict=True)
    ]
    return emitter.apply(op, *args, attrs=(f"{','.join(named)}->Z{output}",))


ELEMENTWISE = Family("elementwise", _broadcast, _align)
# A batched index reads a shared array in place.
INDEXING = Family("indexing", _indexed, _unchanged)
# Axes count from the end, so a batch dimension in front does not move them.
REDUCTION = Family("reduction", _reduced, _unchanged)
# A product with a shared matrix becomes one matrix product across members.
CONTRACTION = Family("contraction", _contracted, _name_batch)
WRITING = Family(
    "writing",
    lambda shapes: (*max(_split(x)[0] for x in shapes), *_split(shapes[0])[1]),
    _unchanged,
)
JOINING = Family(
    "joining",
    lambda shapes: (*max(_split(x)[0] for x in shapes), sum(_split(x)[1][0] for x in shapes)),
    _unchanged,
)
RESHAPING = Family("reshaping", lambda shapes, shape: shape, _keep_batch)


def alike(kinds: str, arity: int, result: DType | None = None) -> Callable[..., DType]:
    """The rule for `arity` operands of one dtype, whose kind is among `kinds`."""

    def rule(*given: DType) -> DType:
        dtypes = [x for x in given if isinstance(x, np.dtype)]
        if len(dtypes) != arity or len(set(dtypes)) != 1 or dtypes[0].kind not in kinds:
            found = ", ".join(map(str, dtypes))
            raise TypeError(f"expected {arity} operands of one dtype of kind {kinds}, not {found}")
        return dtypes[0] if result is None else result

    return rule


def converted(source: DType, target: DType) -> DType:
    return target


def chosen(condition: DType, first: DType, second: DType) -> DType:
    if condition != BOOL.dtype or first != second:
        raise TypeError("expected a bool and two operands of one dtype")
    return first


def element(array: DType, index: DType, axes: int) -> DType:
    if index not in (INT.dtype, np.int32):
        raise TypeError("expected an int64 or int32 index")
    return array


def written(array: DType, index: DType, values: DType) -> DType:
    if index != INT.dtype or values != array:
        raise TypeError("expected an int64 index, and values of the array's dtype")
    return array


def joined(*rows: DType) -> DType:
    return alike("biuf", len(rows))(*rows)


def _reshape(array: Any, shape: Shape) -> Any:
    return array.reshape([len(array) if size is None else size for size in shape])


# Here, because the elementwise family's own batching rule needs it.
RESHAPE_OP = PrimOp("reshape", RESHAPING, alike("biuf", 1), _reshape)
