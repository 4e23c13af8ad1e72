"""Functions of `math`, and builtins and methods on numbers, in Python that is traced."""

import math
from typing import Any


def integer_power(power: int, base: int, exponent: int) -> int:
    while True:
        if exponent & 1:
            power *= base
        exponent >>= 1
        if not exponent:
            return power
        base *= base


def _modular_sum(a: int, b: int, modulus: int) -> int:
    return a - (modulus - b) if a >= modulus - b else a + b


def _modular_product(a: int, b: int, modulus: int) -> int:
    if modulus <= 3037000499:
        return a * b % modulus
    result = 0
    while b:
        if b & 1:
            result = _modular_sum(result, a, modulus)
        a = _modular_sum(a, a, modulus)
        b >>= 1
    return result


def _modular_inverse(a: int, modulus: int) -> int:
    b, x, y = modulus, 1, 0
    while b:
        a, b, x, y = b, a % b, y, x - a // b * y
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return x % modulus


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    size = abs(modulus)
    base %= size
    if exponent < 0:
        base, exponent = _modular_inverse(base, size), -exponent
    power = 1 % size
    while exponent:
        if exponent & 1:
            power = _modular_product(power, base, size)
        base = _modular_product(base, base, size)
        exponent >>= 1
    return power - size if modulus < 0 and power else power


def bit_length(n: int) -> int:
    if n == -(2**63):
        return 64
    n, count = abs(n), 0
    for width in (32, 16, 8, 4, 2, 1):
        if n >> width:
            n >>= width
            count += width
    return count + n


def bit_count(n: int) -> int:
    n = 1 if n == -(2**63) else abs(n)
    n = (n & 0x5555555555555555) + (n >> 1 & 0x5555555555555555)
    n = (n & 0x3333333333333333) + (n >> 2 & 0x3333333333333333)
    n = (n + (n >> 4)) & 0x0F0F0F0F0F0F0F0F
    for width in (8, 16, 32):
        n += n >> width
    return n & 127


def is_integer(x: float) -> bool:
    return math.isfinite(x) and math.modf(x)[0] == 0


def round_integer(n: int, digits: int) -> int:
    if digits >= 0:
        return n
    if digits < -19:
        # Zero for any int64. The test keeps the overflow checks behind `n`.
        return n if n > 2**63 - 1 else 0
    unit: int = 10 ** max(-digits, 0)
    quotient, rest = divmod(n, unit)
    if 2 * rest > unit or (2 * rest == unit and quotient & 1):
        quotient += 1
    return quotient * unit


def _halves(x: float) -> tuple[float, float]:
    scaled = x * 134217729.0
    high = scaled - (scaled - x)
    return high, x - high


def product_error(a: float, b: float) -> float:
    """The exact product less the rounded one, by Dekker's method."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low


def _nearest(scaled: float, excess: float) -> float:
    """Round `scaled + excess` to a whole number, where `excess` only breaks a tie."""
    whole = float(round(scaled))
    if abs(scaled - whole) == 0.5 and excess != 0:
        whole = scaled + math.copysign(0.5, excess)
    return math.copysign(whole, scaled)


def round_float(x: float, digits: int, unit: float) -> float:
    """Round the decimal expansion of `x`. `unit` is exactly `10 ** abs(digits)`."""
    scaled = x * unit if digits >= 0 else x / unit
    if not abs(scaled) < 2.0**53:
        return x
    if digits >= 0:
        return _nearest(scaled, product_error(x, unit)) / unit
    return _nearest(scaled, (x - scaled * unit) - product_error(scaled, unit)) * unit


def gcd(*numbers: int) -> int:
    a = 0
    for b in numbers:
        while b:
            a, b = b, a % b
    return abs(a)


def lcm(*numbers: int) -> int:
    if 0 in numbers:
        return 0
    a = 1
    for b in numbers:
        a = abs(a // gcd(a, b) * b)
    return a


def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = min(int(math.sqrt(n)), 3037000499)
    return root - 1 if root * root > n else root


def factorial(n: int, /) -> int:
    return perm(n, n)


def perm(n: int, k: int | None = None, /) -> int:
    if k is None:
        k = n
    if n < 0 or k < 0:
        raise ValueError("arguments must be non-negative integers")
    if k > n:
        return 0
    count = 1
    for factor in range(n, n - k, -1):
        count *= factor
    return count


def comb(n: int, k: int, /) -> int:
    if n < 0 or k < 0:
        raise ValueError("arguments must be non-negative integers")
    if k > n:
        return 0
    count = 1
    for i in range(min(k, n - k)):
        # In two parts, so that no step is larger than the answer.
        whole, rest = divmod(count, i + 1)
        count = whole * (n - i) + rest * (n - i) // (i + 1)
    return count


def degrees(x: float, /) -> float:
    return x * (180 / math.pi)


def radians(x: float, /) -> float:
    return x * (math.pi / 180)


def hypot(*coordinates: float) -> float:
    squares = 0.0
    for x in coordinates:
        squares += x * x
    if 1e-270 < squares < 1e270:
        return math.sqrt(squares)
    scale = 2.0**600 if squares < 1 else 2.0**-600
    squares = 0.0
    for x in coordinates:
        if math.isinf(x):
            return math.inf
        squares += (x * scale) * (x * scale)
    return math.sqrt(squares) / scale


def dist(p: Any, q: Any, /) -> float:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    gaps: tuple[float, ...] = ()
    others = tuple(q)
    for x in tuple(p):
        gaps, others = (*gaps, float(x) - float(others[0])), others[1:]
    return hypot(*gaps)


def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if a == b:
        return True
    gap = abs(a - b)
    near = (gap <= abs(rel_tol * a)) | (gap <= abs(rel_tol * b)) | (gap <= abs_tol)
    return near & (not math.isinf(a)) & (not math.isinf(b))


def remainder(x: float, y: float, /) -> float:
    if math.isnan(y) or not math.isfinite(x) or math.isinf(y):
        return math.fmod(x, y)
    rest = math.fmod(abs(x), abs(y))
    short = abs(y) - rest
    if rest > short:
        rest = -short
    elif rest == short:
        rest -= 2 * math.fmod(0.5 * (abs(x) - rest), abs(y))
    return math.copysign(1.0, x) * rest


def ulp(x: float, /) -> float:
    x = abs(x)
    if not math.isfinite(x):
        return x
    above = math.nextafter(x, math.inf)
    return x - math.nextafter(x, 0.0) if math.isinf(above) else above - x


def fsum(items: Any, /) -> float:
    """Keep the exact sum as floats that do not overlap, smallest first, and round it once."""
    parts: tuple[float, ...] = ()
    special = 0.0
    rising = falling = False
    for item in tuple(items):
        x = float(item)
        finite = math.isfinite(x)
        if not finite:
            rising, falling = rising or x > 0, falling or x < 0
            special, x = special + x, 0.0
        kept: tuple[float, ...] = ()
        for part in parts:
            part = part if finite else 0.0
            high = x + part
            share = high - x
            kept, x = (*kept, (x - (high - share)) + (part - share)), high
        if not math.isfinite(x):
            raise OverflowError("intermediate overflow in fsum")
        parts = (*kept, x)
    if rising and falling:
        raise ValueError("-inf + inf in fsum")
    if special != 0:
        return special
    high = low = 0.0
    for part in parts[::-1]:
        if low == 0:
            high, low = high + part, part - ((high + part) - high)
        elif part != 0:
            # What is left breaks a tie that was rounded to even.
            if (part < 0) == (low < 0) and (high + 2 * low) - high == 2 * low:
                return high + 2 * low
            return high
    return high
