"""The bit generator: Philox 4x32-10, of Salmon, Moraes, Dror and Shaw (2011)."""

from typing import Any

from autobatch.instructions import PrimOp
from autobatch.primops.families import ELEMENTWISE, alike
from autobatch.primops.terms import definition

WORD = 2**32 - 1
_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def random_bits(key: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """128 bits, from a key of 64 and a counter of 128. The low half of each comes first.

    The operands are uint64 `Term`s, uint64 arrays or Python ints. No product outgrows 64 bits,
    so the three agree. A word's upper bits are cleared only before it is multiplied or joined.
    """
    first, second = key & WORD, key >> 32
    a, b, c, d = low & WORD, low >> 32, high & WORD, high >> 32
    for _ in range(_ROUNDS):
        left, right = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, c = ((right >> 32) ^ b ^ first) & WORD, ((left >> 32) ^ d ^ second) & WORD
        b, d = right, left
        first, second = first + _KEY_STEPS[0], second + _KEY_STEPS[1]
    return a | (b & WORD) << 32, c | (d & WORD) << 32


def _half(key: Any, low: Any, high: Any, half: int) -> Any:
    return random_bits(key, low, high)[half]


# Its attribute is the half to give. Once they are expanded, the two halves share their work.
philox = PrimOp("philox", ELEMENTWISE, alike("u", 3), _half, definition(_half), cost=130)
