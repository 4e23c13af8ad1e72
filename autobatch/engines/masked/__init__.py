"""The masked engine: a program counter and stacks for each member, on any backend."""

from autobatch.engines.masked.engine import MaskedEngine

__all__ = ["MaskedEngine"]
