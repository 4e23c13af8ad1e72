"""Random numbers with a stream for each member, the same wherever that member runs."""

from autobatch.random.generator import Generator
from autobatch.random.streams import keys

__all__ = ["Generator", "keys"]
