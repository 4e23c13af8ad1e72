"""A progress bar that appears only once a run has proved to be long."""

import sys
import time
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """Call it with the count that is done. `wanted` is the option `progress`."""

    __slots__ = ("_bar", "_began", "_name", "_total", "_unit", "_wanted")

    def __init__(self, name: str, total: int, wanted: bool | None, unit: str = "members") -> None:
        self._name, self._total, self._wanted, self._unit = name, total, wanted, unit
        self._began = time.monotonic()
        self._bar: Any = None

    def __call__(self, done: int) -> None:
        if self._bar is None and self._is_due():
            # It is slow to import, and most runs are short.
            from tqdm import tqdm

            self._bar = tqdm(desc=self._name, total=self._total, unit=f" {self._unit}", miniters=0)
            self._bar.start_t -= time.monotonic() - self._began
        if self._bar is not None:
            self._bar.update(max(done - self._bar.n, 0))

    def _is_due(self) -> bool:
        if self._wanted is not None or time.monotonic() - self._began < _QUIET_SECONDS:
            return bool(self._wanted)
        return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())

    def __enter__(self) -> "Progress":
        if self._wanted:
            self(0)
        return self

    def __exit__(self, error: object, value: object, traceback: object) -> None:
        if self._bar is not None:
            if error is None:
                self(self._total)
            self._bar.close()
