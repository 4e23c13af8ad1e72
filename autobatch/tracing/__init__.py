"""Python source to instructions, by partial evaluation."""

from autobatch.tracing.calls import Decorated
from autobatch.tracing.headroom import recursion_limit
from autobatch.tracing.host import Host
from autobatch.tracing.program import Argument, Input, Traced, trace
from autobatch.tracing.source import remember_source
from autobatch.tracing.values import check_container

__all__ = [
    "Argument",
    "Decorated",
    "Host",
    "Input",
    "Traced",
    "check_container",
    "recursion_limit",
    "remember_source",
    "trace",
]
