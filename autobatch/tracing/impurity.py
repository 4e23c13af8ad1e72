"""Random number generators and clocks, whose results must never be shared or folded."""

from typing import Any

_RANDOM = (
    "Each member needs a stream of its own. Pass in autobatch.random.keys(seed, n), and draw from "
    "autobatch.random.Generator(key)."
)
_CLOCK = (
    "Read the clock before the call and pass it in, or mark a function with autobatch.per_example."
)
_REMEDIES = {
    **dict.fromkeys(("random", "_random", "secrets", "uuid", "numpy.random"), _RANDOM),
    **dict.fromkeys(("time", "timeit", "datetime"), _CLOCK),
}


def module_of(function: Any) -> str:
    """For a method in C, that of its class."""
    owner = getattr(function, "__self__", None)
    kind = owner if isinstance(owner, type) else type(owner)
    return str(getattr(function, "__module__", None) or kind.__module__)


def impurity_remedy(source: Any) -> str | None:
    """What to write instead, if a function or a class belongs to a generator or a clock."""
    module = f"{module_of(source)}."
    if module in ("posix.", "nt."):
        return _RANDOM if "random" in getattr(source, "__name__", "") else None
    return next((x for name, x in _REMEDIES.items() if module.startswith(f"{name}.")), None)
