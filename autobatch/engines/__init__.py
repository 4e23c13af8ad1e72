"""Ways to run a program over a batch."""

from autobatch.engines.interface import COMPILING, Engine, Outcome
from autobatch.engines.masked import MaskedEngine
from autobatch.engines.native import NativeEngine
from autobatch.engines.stackless import StacklessEngine

__all__ = ["COMPILING", "Engine", "MaskedEngine", "NativeEngine", "Outcome", "StacklessEngine"]
