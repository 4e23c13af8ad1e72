"""Places in the user's source, and the errors that point at them."""

import linecache
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Location:
    """A span of one source line. Columns count UTF-8 bytes, as Python's parser does."""

    file: str
    line: int
    function: str
    column: int = 0
    end_column: int | None = None

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}, in {self.function}'

    def excerpt(self) -> str:
        """The place as a traceback shows it, with carets under the span."""
        text = linecache.getline(self.file, self.line).rstrip()
        if not text:
            return f"  {self}"
        before = text.encode()[: self.column].decode(errors="ignore").lstrip()
        span = text.encode()[self.column : self.end_column].decode(errors="ignore")
        return f"  {self}\n    {text.lstrip()}\n    {' ' * len(before)}{'^' * max(len(span), 1)}"


NOWHERE = Location("<built>", 1, "<unknown>")


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a member stops.

    A `limit` is one of ours, such as 64-bit integers, which plain Python would run past.
    `foreign` code raised an exception of its own.
    """

    error: type[BaseException]
    message: str
    location: Location
    limit: bool = False
    foreign: bool = False


class UnsupportedError(NotImplementedError):
    """Code that cannot be batched: where it is, why, and what to write instead."""

    # TensorFlow's AutoGraph would otherwise turn this into an exception of another class.
    ag_pass_through = True

    def __init__(self, reason: str, remedy: str = "", location: Location | None = None) -> None:
        super().__init__(reason, remedy, location)
        self.reason, self.remedy, self.location = reason, remedy, location

    def __str__(self) -> str:
        place = self.location.excerpt() if self.location else ""
        return "\n".join(filter(None, (self.reason, place, self.remedy)))
