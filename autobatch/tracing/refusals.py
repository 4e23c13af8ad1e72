"""What to tell the user about syntax that cannot be batched."""

from autobatch.instructions import UnsupportedError
from autobatch.tracing.source import Node

_LOOP = "Write a for loop that accumulates into a number or a tuple."
_HELPER = "Define the function at the top level, and pass it what it needs as arguments."
_TEST = "Test for the condition with if. To keep failed members apart, use errors='status'."
_PLAIN = "Return the result from a plain function."

_SYNTAX = {
    "AsyncFunctionDef": ("an async function", _PLAIN),
    "Await": ("await", _PLAIN),
    "ClassDef": ("a class definition", "Define it at the top level."),
    "Dict": ("a dict whose keys are computed", "Use constant keys, or a tuple."),
    "DictComp": ("a comprehension", _LOOP),
    "FunctionDef": ("a nested function", _HELPER),
    "GeneratorExp": ("a generator expression", _LOOP),
    "JoinedStr": (
        "an f-string outside raise and assert",
        "Return numbers, and format them afterwards.",
    ),
    "Lambda": ("a lambda in batched code", _HELPER),
    "ListComp": ("a comprehension", _LOOP),
    "Match": ("match", "Use if and elif."),
    "Set": ("a set", "Use a tuple."),
    "SetComp": ("a comprehension", _LOOP),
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
