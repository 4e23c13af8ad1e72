"""Ways to run a program over a batch."""

from autobatch.engines.masked import MaskedEngine
from autobatch.engines.native import NativeEngine
from autobatch.engines.outcome import Engine, Outcome

__all__ = ["Engine", "MaskedEngine", "NativeEngine", "Outcome"]
