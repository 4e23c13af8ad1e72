"""The stackless engine: the host drives, and each block sees only the members waiting at it."""

from autobatch.engines.stackless.engine import StacklessEngine

__all__ = ["StacklessEngine"]
