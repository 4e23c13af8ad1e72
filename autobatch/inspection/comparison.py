"""Compare a member's numbers with those of plain Python, and report on the outcome."""

from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import numpy as np

from autobatch.instructions import Array, DType

Index = int | tuple[int, ...]


@dataclass(frozen=True)
class Tolerance:
    """Floats agree if they are within `atol + rtol * abs(plain)` of each other."""

    rtol: float
    atol: float

    @staticmethod
    def for_dtypes(dtypes: Iterable[DType]) -> "Tolerance":
        """Room for rounding to build up, in the narrowest of the floats among `dtypes`."""
        is_narrow = any(x.kind in "fc" and np.finfo(x).bits < 64 for x in dtypes)
        return Tolerance(1e-4, 1e-5) if is_narrow else Tolerance(1e-9, 1e-12)


def difference(path: str, batched: Array, plain: Array, tolerance: Tolerance) -> str | None:
    """How two numbers or arrays differ, if they do. `path` is their name."""
    # NumPy keeps a Python int that is too large for it as an object.
    if plain.dtype.kind not in "biufc" and not all(type(x) is int for x in plain.flat):
        return f"{path} is not a number in plain Python"
    if batched.shape != plain.shape:
        return f"{path} has shape {batched.shape}, and {plain.shape} in plain Python"
    if is_inexact := plain.dtype.kind in "fc":
        same = np.isclose(batched, plain, tolerance.rtol, tolerance.atol, equal_nan=True)
    else:
        # As Python numbers, which compare exactly even where one is a float.
        same = np.asarray(batched.astype(object) == plain.astype(object))
    if same.all():
        return None
    at = tuple(np.argwhere(~same)[0].tolist())
    return (
        f"{path}{list(at) if at else ''} is {batched.item(*at)!r}, and {plain.item(*at)!r} in "
        f"plain Python{f' (rtol={tolerance.rtol}, atol={tolerance.atol})' if is_inexact else ''}"
    )


@dataclass(eq=False)
class DifferenceError(AssertionError):
    """A member whose outcome in the batch is not its outcome in plain Python.

    Each of `batched` and `plain` is a result or an exception.
    """

    function: str
    member: Index
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    batched: Any
    plain: Any
    reason: str

    def __reduce__(self) -> Any:
        return type(self), tuple(vars(self)[name] for name in self.__dataclass_fields__)

    def __str__(self) -> str:
        with np.printoptions(threshold=24, floatmode="unique"):
            given = [*map(repr, self.arguments), *(f"{k}={x!r}" for k, x in self.keywords.items())]
            rows = {
                "call": f"{self.function}({', '.join(given)})",
                "batched": _outcome(self.batched),
                "plain Python": _outcome(self.plain),
            }
        lines = [
            f"  {name + ':':14}{indent(text, ' ' * 16).lstrip()}" for name, text in rows.items()
        ]
        return "\n".join([f"member {self.member} differs: {self.reason}", *lines])


def _outcome(outcome: Any) -> str:
    if isinstance(outcome, BaseException):
        return f"raises {type(outcome).__name__}: {outcome}"
    return f"returns {outcome!r}"


@dataclass(frozen=True, repr=False)
class Agreement:
    """The members that were compared, out of `size`. It is always true.

    Those in `raised` had the same exception both ways. Those in `too_deep` were left out, since
    they pass plain Python's recursion limit.
    """

    function: str
    size: int
    compared: tuple[Index, ...]
    raised: tuple[Index, ...]
    too_deep: tuple[Index, ...]

    def __repr__(self) -> str:
        counts = f"{len(self.compared):,} of {self.size:,} members"
        text = f"{self.function} agrees with plain Python on {counts}"
        if self.raised:
            text += f"; {len(self.raised)} of them raised, both ways"
        if self.too_deep:
            text += f"; {len(self.too_deep)} more recursed too deep for Python to compare"
        return text
