"""The exception of a failed member, and the status of a whole batch."""

import ast
import operator
import reprlib
from collections.abc import Callable
from types import TracebackType
from typing import Any

import numpy as np

from autobatch.frontend.arguments import Arguments
from autobatch.frontend.plain import run_plain
from autobatch.instructions import Array, Failure, Location, UnsupportedError


def member_error(
    function: Callable[..., Any], arguments: Arguments, flat_index: int, failure: Failure
) -> BaseException:
    """The member's own exception, with a note of its index and its arguments."""
    args, kwargs = arguments.member(flat_index)
    error = None if failure.limit else _replay(function, args, kwargs, failure)
    error = _stand_in(failure) if error is None else error
    position = [int(i) for i in np.unravel_index(flat_index, arguments.shape or ())]
    index = position[0] if len(position) == 1 else tuple(position)
    shown = [*map(reprlib.repr, args), *(f"{name}={reprlib.repr(x)}" for name, x in kwargs.items())]
    error.add_note(
        f"raised for member {index} of the batch: {function.__name__}({', '.join(shown)})"
    )
    return error


def _replay(
    function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], failure: Failure
) -> BaseException | None:
    """What plain Python raises, which has the user's own message and traceback."""
    try:
        with np.errstate(all="ignore"):
            run_plain(function, args, kwargs)
    except failure.error as error:
        if not isinstance(error, RecursionError) or failure.error is RecursionError:
            return error
    except RecursionError:
        pass
    except Exception as error:
        # Building the exception failed, or its class was not known ahead.
        if failure.error is RuntimeError or _lines(error.__traceback__) & {failure.location.line}:
            return error
    return None


def _lines(traceback: TracebackType | None) -> set[int]:
    lines = set()
    while traceback:
        lines.add(traceback.tb_lineno)
        traceback = traceback.tb_next
    return lines


def _stand_in(failure: Failure) -> BaseException:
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


class Status:
    """How each member of a batch ended. `ok` is a boolean array in the shape of the batch."""

    def __init__(self, ok: Array, explain: Callable[[int], BaseException]) -> None:
        self.ok = ok
        self._failed, self._explain = ~ok, explain

    def error(self, index: int | tuple[int, ...] = ()) -> BaseException | None:
        """The exception of one member, or `None` if it did not fail."""
        position = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
        if not self._failed[position]:
            return None
        return self._explain(
            int(np.ravel_multi_index(position, self.ok.shape, mode="wrap")) if position else 0
        )

    def __repr__(self) -> str:
        return f"<Status: {np.count_nonzero(self._failed)} of {self._failed.size} members failed>"
