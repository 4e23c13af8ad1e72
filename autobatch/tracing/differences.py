"""Find out whether two integers differ by a constant, as the ends of `a[i : i + 3]` do."""

from collections import Counter

from autobatch.instructions import Apply, Builder, Const, Operand
from autobatch.primops import core, defined

_SIGNS = {defined.CHECKED[core.add]: 1, defined.CHECKED[core.subtract]: -1}
_DEEPEST = 8
# The factor of each operand in a sum, and under `None` its constant.
_Sum = Counter[Operand | None]


def difference(builder: Builder, high: Operand, low: Operand) -> int | None:
    """It looks only at the arithmetic in the current block that cannot wrap."""
    made: dict[Operand, Apply] = {x.result: x for x in builder.current.body if isinstance(x, Apply)}

    def expanded(x: Operand, factor: int, depth: int) -> _Sum:
        if isinstance(x, Const):
            return Counter({None: factor * int(x.value)})
        step = made.get(x) if depth < _DEEPEST else None
        if step and step.op in _SIGNS:
            total = expanded(step.args[0], factor, depth + 1)
            total.update(expanded(step.args[1], factor * _SIGNS[step.op], depth + 1))
            return total
        if step and step.op is defined.CHECKED[core.multiply]:
            for a, b in (step.args, step.args[::-1]):
                if isinstance(b, Const):
                    return expanded(a, factor * int(b.value), depth + 1)
        return Counter({x: factor})

    total = expanded(high, 1, 0)
    total.update(expanded(low, -1, 0))
    constant = total.pop(None, 0)
    return None if any(total.values()) else constant
