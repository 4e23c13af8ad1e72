"""Python source to instructions, by partial evaluation."""

from autobatch.tracing.headroom import recursion_limit
from autobatch.tracing.program import Argument, Input, Traced, trace
from autobatch.tracing.source import remember_source
from autobatch.tracing.specialisation import Decorated

__all__ = [
    "Argument",
    "Decorated",
    "Input",
    "Traced",
    "recursion_limit",
    "remember_source",
    "trace",
]
