"""What users call: bind arguments, keep compiled programs, pick an engine, raise errors."""

from autobatch.frontend.decorator import Batched, batch
from autobatch.frontend.failures import Status

__all__ = ["Batched", "Status", "batch"]
