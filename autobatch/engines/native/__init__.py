"""The native engine: SIMD code through llvmlite, on tiles, on every core."""

from autobatch.engines.native.engine import NativeEngine

__all__ = ["NativeEngine"]
