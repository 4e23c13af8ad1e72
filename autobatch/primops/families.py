"""The shape rules and dtype rules that primops share."""

from collections.abc import Callable, Sequence

import numpy as np

from autobatch.instructions import BOOL, INT, DType, Family, Shape


def _one_shape(shapes: Sequence[Shape]) -> Shape:
    distinct = {shape for shape in shapes if shape}
    if len(distinct) > 1:
        raise TypeError("operands differ in shape")
    return distinct.pop() if distinct else ()


def _index_shape(shapes: Sequence[Shape]) -> Shape:
    source, index = shapes
    if None in source:
        raise TypeError("the indexed array must be shared")
    return index


# Operands have one shape, or are scalars. The batch is one more dimension of that shape.
ELEMENTWISE = Family("elementwise", _one_shape)
# The result is shaped like the index, so a batched index reads a shared array in place.
INDEXING = Family("indexing", _index_shape)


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


def element(array: DType, index: DType) -> DType:
    if index != INT.dtype:
        raise TypeError("expected an int64 index")
    return array
