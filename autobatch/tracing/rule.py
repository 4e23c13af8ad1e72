"""Callees that the tracer carries out itself."""

from collections.abc import Callable
from dataclasses import dataclass

from autobatch.tracing.values import Value


@dataclass(frozen=True)
class Rule:
    """`apply` takes the frame, and then the arguments."""

    apply: Callable[..., Value]
    # As a special method of a class, it counts as written in Python.
    __code__ = None
