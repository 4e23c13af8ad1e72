"""`check`: run a batch, and then a sample of its members in plain Python."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optree

from autobatch.backends import NUMPY, Backend
from autobatch.frontend.decorator import Batched, batch
from autobatch.frontend.inspecting import Subject
from autobatch.frontend.plain import run_plain
from autobatch.frontend.results import FormError, numbers_in, with_whole_complex
from autobatch.frontend.structures import from_structure
from autobatch.inspection import Agreement, DifferenceError, Index, Tolerance, difference
from autobatch.instructions import Array


@dataclass(frozen=True)
class Checker:
    """Compare a sample of a batch's members with plain Python: `check(f, *args, **kwargs)`.

    `f` is a batched function, whose options apply, or a plain one. The first member that differs
    raises `DifferenceError`. Otherwise the result is a report, which is true.

    `check.options(...)` sets how many `members` to compare, and `rtol` and `atol` for floats.
    """

    members: int = 200
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        if operator.index(self.members) < 1:
            raise ValueError(f"members must be at least 1, not {self.members}")

    def options(self, **changes: Any) -> "Checker":
        return replace(self, **changes)

    def __call__(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Agreement:
        function = f if isinstance(f, Batched) else batch(f)
        run = _Run(function.subject(args, kwargs), self)
        compared: list[Index] = []
        raised: list[Index] = []
        too_deep: list[Index] = []
        for at in run.sample():
            batched = run.batched(at)
            plain = run.plain(at, like=batched)
            if isinstance(plain, RecursionError) and not isinstance(batched, RecursionError):
                too_deep.append(run.index(at))
                continue
            if reason := run.difference(batched, plain):
                given, named, _ = run.member(at)
                raise DifferenceError(
                    function.__name__, run.index(at), tuple(given), named, batched, plain, reason
                ) from next((x for x in (plain, batched) if isinstance(x, BaseException)), None)
            compared.append(run.index(at))
            if isinstance(plain, BaseException):
                raised.append(run.index(at))
        return Agreement(function.__name__, run.size, (*compared,), (*raised,), (*too_deep,))


check = Checker()


class _Run:
    """A whole batch, run. Members go by their flat position, and an outcome may be an exception."""

    def __init__(self, subject: Subject, settings: Checker) -> None:
        if subject.plain is None:
            raise TypeError(f"{subject.name} cannot run as plain Python, so it cannot be checked")
        self._function, self._backend, self._shape = subject.plain, subject.backend, subject.shape
        self._settings, self.member, self.size = settings, subject.member, math.prod(subject.shape)
        self._known = with_whole_complex(subject.compiled.traced.result)
        result, self._status = subject.run(errors="status")
        self._columns = [
            x.reshape(self.size, *x.shape[len(self._shape) :])
            for _, x in numbers_in(self._known, result)
        ]
        self._batched_inputs, shared = subject.arrays()
        self._dtypes = {x.dtype for x in (*self._batched_inputs, *shared, *self._columns)}

    def index(self, at: int) -> Index:
        position = tuple(map(int, np.unravel_index(at, self._shape)))
        return position[0] if len(position) == 1 else position

    def sample(self) -> list[int]:
        """The likeliest members to differ, and then random ones, in the order of the batch."""
        count = min(self._settings.members, self.size)
        chosen = dict.fromkeys(self._edges() if self.size else ())
        chosen |= dict.fromkeys(np.random.default_rng(0).choice(self.size, count, False).tolist())
        return sorted(list(chosen)[:count])

    def _edges(self) -> Iterator[int]:
        yield from (0, self.size - 1)
        yield from np.flatnonzero(~np.asarray(self._status.ok))[:8].tolist()
        for column in (*self._batched_inputs, *self._columns):
            if column.ndim == 1:
                yield from (int(column.argmin()), int(column.argmax()), int(abs(column).argmin()))

    def batched(self, at: int) -> Any:
        if (error := self._status.error(self.index(at))) is not None:
            return error
        rows = (x[at] if x.ndim > 1 else x[at].item() for x in self._columns)
        return from_structure(self._known, rows)

    def plain(self, at: int, like: Any) -> Any:
        """A framework's functions may refuse NumPy's arrays, so they get tensors if need be."""
        outcome = _outcome(self._function, *self.member(at))
        if isinstance(outcome, Exception) and type(outcome) is not type(like):
            if self._backend != NUMPY:
                args, kwargs, shared = self.member(at)
                args, kwargs = _as_tensors(self._backend, (args, kwargs))
                return _outcome(self._function, args, kwargs, shared)
        return outcome

    def difference(self, batched: Any, plain: Any) -> str | None:
        if isinstance(batched, BaseException) or isinstance(plain, BaseException):
            if not isinstance(plain, BaseException):
                return "it fails in the batch, and not in plain Python"
            if not isinstance(batched, BaseException):
                return "it fails in plain Python, and not in the batch"
            return None if type(batched) is type(plain) else "the exceptions are not of one class"
        try:
            expected = dict(numbers_in(self._known, plain))
        except FormError as error:
            return f"{error} has another structure in plain Python"
        tolerance = self._tolerance(list(expected.values()))
        reasons = (
            difference(path, found, expected[path], tolerance)
            for path, found in numbers_in(self._known, batched)
        )
        return next(filter(None, reasons), None)

    def _tolerance(self, expected: Sequence[Array]) -> Tolerance:
        usual = Tolerance.for_dtypes([*self._dtypes, *(x.dtype for x in expected)])
        rtol, atol = self._settings.rtol, self._settings.atol
        return Tolerance(usual.rtol if rtol is None else rtol, usual.atol if atol is None else atol)


def _outcome(
    function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], shared: list[Any]
) -> Any:
    try:
        with np.errstate(all="ignore"):
            return run_plain(function, args, kwargs, shared)
    except Exception as error:
        return error


def _as_tensors(backend: Backend, tree: Any) -> Any:
    """Ints stay as they are, since they serve as indices and counts."""
    return optree.tree_map(
        lambda x: backend.convert(np.asarray(x)) if isinstance(x, float | np.ndarray) else x, tree
    )
