"""What users call: bind arguments, keep compiled programs, pick an engine, raise errors."""

from autobatch.frontend.checking import check
from autobatch.frontend.context import Context, truthy
from autobatch.frontend.decorator import Batched, batch
from autobatch.frontend.examples import batchify, unbatchify
from autobatch.frontend.failures import Status
from autobatch.frontend.markers import per_example, primitive

__all__ = [
    "Batched",
    "Context",
    "Status",
    "batch",
    "batchify",
    "check",
    "per_example",
    "primitive",
    "truthy",
    "unbatchify",
]
