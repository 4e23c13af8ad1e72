"""The exception of a failed member, and the status of a whole batch."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import numpy as np

from autobatch.backends import as_numpy
from autobatch.frontend.plain import run_plain
from autobatch.instructions import Failure, Location, UnsupportedError


def replay(
    function: Callable[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    shared: list[Any],
    failure: Failure,
    same_types: bool,
) -> BaseException | None:
    """What plain Python raises, which has the user's own message and traceback.

    Without `same_types`, the function was written for tensors and may reject these arguments.
    """
    try:
        with np.errstate(all="ignore"):
            run_plain(function, args, kwargs, shared)
    except failure.error as error:
        if not isinstance(error, RecursionError) or failure.error is RecursionError:
            return error
    except RecursionError:
        pass
    except Exception as error:
        # Building the exception failed, or its class was not known ahead.
        if same_types and failure.location.line in _lines(error.__traceback__):
            return error
    return None


def _lines(traceback: TracebackType | None) -> set[int]:
    lines = set()
    while traceback:
        lines.add(traceback.tb_lineno)
        traceback = traceback.tb_next
    return lines


def stand_in(failure: Failure) -> BaseException:
    if issubclass(failure.error, UnsupportedError):
        return failure.error(failure.message, "", failure.location)
    # A user's class may want other arguments, so its __init__ is not run.
    error = failure.error.__new__(failure.error, failure.message)
    error.args = (failure.message,)
    return error.with_traceback(_traceback_at(failure.location))


def _traceback_at(location: Location) -> TracebackType | None:
    tree = ast.parse("raise LookupError")
    end = max(location.end_column or 0, location.column + 1)
    for node in ast.walk(tree.body[0]):
        vars(node).update(
            lineno=location.line,
            end_lineno=location.line,
            col_offset=location.column,
            end_col_offset=end,
        )
    try:
        exec(compile(tree, location.file, "exec").replace(co_name=location.function), {})
    except LookupError as error:
        return error.__traceback__ and error.__traceback__.tb_next
    return None


@dataclass(frozen=True)
class StandIns:
    """Explains a graph's failures. It holds no tensor, and equals that of the same program."""

    failures: tuple[Failure, ...]

    def __call__(self, at: int, code: int) -> BaseException:
        return stand_in(self.failures[code - 1])


class Status:
    """How each member of a batch ended. `ok` is a boolean array in the shape of the batch."""

    def __init__(self, ok: Any, codes: Any, explain: Callable[[int, int], BaseException]) -> None:
        self.ok, self._codes, self._explain = ok, codes, explain

    def error(self, index: int | tuple[int, ...] = ()) -> BaseException | None:
        """The exception of one member, or `None` if it did not fail."""
        codes = as_numpy(self._codes)
        position = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
        if not (code := int(codes[position])):
            return None
        return self._explain(
            int(np.ravel_multi_index(position, codes.shape, mode="wrap")) if position else 0, code
        )

    def __repr__(self) -> str:
        return f"Status(ok={self.ok!r})"

    # These let a status into and out of `jax.jit` and `tf.function`.
    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.ok, self._codes), (self._explain,)

    @classmethod
    def tree_unflatten(cls, metadata: Any, components: Any) -> "Status":
        return cls(components[0], components[1], metadata[0])

    def __tf_flatten__(self) -> tuple[Any, Any]:
        return self.tree_flatten()[::-1]

    __tf_unflatten__ = tree_unflatten
