"""Comparisons of numbers, which in Python never round."""

import operator
from collections.abc import Callable

import numpy as np

from autobatch.instructions import INT, Const, limits
from autobatch.primops import Term, defined
from autobatch.tracing.arithmetic import Operator, Pair, fold, known_type, natural, plain_values
from autobatch.tracing.frame import Frame
from autobatch.tracing.values import Number, Value
from autobatch.type_inference import Static


def compare(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    """A comparison, named by its function in `operator`."""
    if constants := plain_values(left, right):
        return fold(frame, function, *constants)
    if function in (operator.gt, operator.ge):
        return compare(frame, operator.lt if function is operator.gt else operator.le, right, left)
    pair = Pair(frame, left, right)
    pair.check_shapes()
    relation = {operator.eq: Term.equals, operator.ne: Term.differs}.get(function, function)
    kinds = {known_type(x).tensor.dtype.kind for x in (left, right)}
    if "f" not in kinds:
        return pair.result(_compare_integers(pair, function, relation))
    a, b = pair.terms()
    if "i" not in kinds or pair.dtype != np.float64:
        return pair.result(relation(a, b))
    first, second = (_rounding_error(frame, x) for x in (left, right))
    tied = a.equals(b) & first.differs(second) & pair.python
    return pair.result(tied.select(relation(first, second), relation(a, b)))


def _rounding_error(frame: Frame, value: Value) -> Term:
    if isinstance(value, Number) and value.operand.type == INT:
        return frame.term(value.operand).apply(defined.rounding_error)
    whole = value.value if isinstance(value, Static) and type(value.value) is int else 0
    rounded = int(float(whole)) if whole.bit_length() < 1024 else whole
    return frame.term(Const.of(float(whole - rounded)))


def _compare_integers(pair: Pair, function: Operator, relation: Callable[..., Term]) -> Term:
    frame, sides = pair.frame, (pair.left, pair.right)
    dtypes = [known_type(x).tensor.dtype for x in sides if not isinstance(x, Static)]
    dtype = np.result_type(
        np.uint8 if pair.dtype.kind == "b" else np.bool_, *dtypes or [pair.dtype]
    )
    if dtype.kind == "b":
        dtype = INT.dtype
    if dtype.kind == "f":
        # A uint64 against a signed integer: the sign decides, or else the bits do.
        a, b = (natural(frame, x) for x in sides)
        unsigned = relation(a.cast(np.uint64), b.cast(np.uint64))
        settled = (a < 0).select(function(0, 1), unsigned)
        return (b < 0).select(function(1, 0), settled)
    constants = [int(x.value) if isinstance(x, Static) else 0 for x in sides]
    if not all(limits(dtype)[0] <= x <= limits(dtype)[1] for x in constants):
        if dtype.kind != "i":
            return frame.term(Const.of(function(*constants)))
        # The answer is known only for a value that has not overflowed, so the value is still read.
        x, most = (
            natural(frame, next(x for x in sides if not isinstance(x, Static))),
            limits(dtype)[1],
        )
        return x.cast(dtype) <= most if function(*constants) else x.cast(dtype) > most
    return relation(*pair.terms(dtype))
