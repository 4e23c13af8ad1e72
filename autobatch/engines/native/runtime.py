"""The code that every program runs under, compiled once for the process."""

import ctypes
import functools

from autobatch.engines.native import crew, polling, tiles
from autobatch.engines.native.assembly import Module
from autobatch.engines.native.jit import compile_module, link
from autobatch.engines.native.target import available_targets


class Runtime:
    """`lead` runs a job on the calling thread, and raises what a signal handler raises.

    `serve` is a helper's life. Both take a thread's memory and its size last.
    """

    def __init__(self) -> None:
        module = Module()
        for part in (polling, tiles, crew):
            part.define(module)
        python = {
            name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
            for name in module.declarations
            if name.startswith("Py")
        }
        image = compile_module(next(iter(available_targets().values())), module, optimise=False)
        self._library = library = link([image], python, ("autobatch_poll", "lead", "serve"))
        self.exports = {"autobatch_poll": library["autobatch_poll"]}
        words = [ctypes.c_int64] * 3
        self.lead = ctypes.PYFUNCTYPE(None, *words)(library["lead"])
        self.serve = ctypes.CFUNCTYPE(ctypes.c_int64, *words)(library["serve"])


runtime = functools.cache(Runtime)
