"""What to tell the user about syntax that cannot be batched."""

from autobatch.instructions import UnsupportedError
from autobatch.tracing.source import Node

_TEST = "Test for the condition with if. To keep failed members apart, use errors='status'."
_PLAIN = "Return the result from a plain function."
_PATTERN = ("this kind of pattern", "Match on values and tuples, or use if and elif.")

_SYNTAX = {
    "AsyncFunctionDef": ("an async function", _PLAIN),
    "Await": ("await", _PLAIN),
    "ClassDef": ("a class definition", "Define it at the top level."),
    "Delete": ("deleting an item", "Build a new container without it."),
    "Dict": ("** in a dict", "Name each key."),
    "GeneratorExp": (
        "a generator that is kept",
        "Pass it straight to sum, any or the like, or make a list.",
    ),
    **dict.fromkeys(("MatchClass", "MatchMapping", "MatchSequence"), _PATTERN),
    "Set": ("a set", "Use a tuple."),
    "SetComp": ("a set", "Use a list."),
    "Try": ("try", _TEST),
    "TryStar": ("try", _TEST),
    "With": ("with", "Put the with statement around the batched call."),
    "Yield": ("yield", _PLAIN),
    "YieldFrom": ("yield", _PLAIN),
}


def refusal(node: Node) -> UnsupportedError:
    kind = type(node).__name__
    what, remedy = _SYNTAX.get(kind, (f"this syntax ({kind})", "Move it outside the batched call."))
    return UnsupportedError(f"{what} cannot be batched", remedy)
