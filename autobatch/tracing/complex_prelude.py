"""Complex arithmetic and `cmath`, on real and imaginary parts, in Python that is traced."""

import cmath
import math


def complex_add(a: complex, b: complex) -> complex:
    return complex(a.real + b.real, a.imag + b.imag)


def complex_sub(a: complex, b: complex) -> complex:
    return complex(a.real - b.real, a.imag - b.imag)


def complex_mul(a: complex, b: complex) -> complex:
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def complex_truediv(a: complex, b: complex) -> complex:
    """Smith's method, which divides through by the larger part of `b`."""
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        scale = b.real + b.imag * ratio
        return complex((a.real + a.imag * ratio) / scale, (a.imag - a.real * ratio) / scale)
    if math.isnan(b.real) or math.isnan(b.imag):
        return complex(math.nan, math.nan)
    ratio = b.real / b.imag
    scale = b.real * ratio + b.imag
    return complex((a.real * ratio + a.imag) / scale, (a.imag * ratio - a.real) / scale)


def complex_pow(a: complex, b: complex) -> complex:
    if b.imag == 0 and abs(b.real) <= 100 and b.real == int(b.real):
        power, square, count = complex(1.0, 0.0), a, abs(int(b.real))
        for bit in range(7):
            if count >> bit & 1:
                power *= square
            if count >> bit > 1:
                square *= square
        power = power if b.real >= 0 else 1 / power
    elif a == 0:
        if b.imag != 0 or b.real < 0:
            raise ZeroDivisionError("zero to a negative or complex power")
        power = complex(0.0, 0.0)
    else:
        size, angle = abs(a), phase(a)
        power = rect(
            size**b.real / math.exp(angle * b.imag), angle * b.real + b.imag * math.log(size)
        )
    if isinf(power):
        raise OverflowError("complex exponentiation")
    return power


def complex_neg(a: complex) -> complex:
    return complex(-a.real, -a.imag)


def complex_pos(a: complex) -> complex:
    return a


def complex_abs(a: complex) -> float:
    size = math.hypot(a.real, a.imag)
    if math.isinf(size) and isfinite(a):
        raise OverflowError("absolute value too large")
    return size


def complex_eq(a: complex, b: complex) -> bool:
    return (a.real == b.real) & (a.imag == b.imag)


def complex_ne(a: complex, b: complex) -> bool:
    return not complex_eq(a, b)


def isfinite(z: complex) -> bool:
    return math.isfinite(z.real) & math.isfinite(z.imag)


def isinf(z: complex) -> bool:
    return math.isinf(z.real) | math.isinf(z.imag)


def isnan(z: complex) -> bool:
    return math.isnan(z.real) | math.isnan(z.imag)


def phase(z: complex) -> float:
    return math.atan2(z.imag, z.real)


def polar(z: complex) -> tuple[float, float]:
    return abs(complex(z)), phase(z)


def rect(size: float, angle: float) -> complex:
    return complex(size * math.cos(angle), size * math.sin(angle))


def _finite(z: complex) -> complex:
    if not isfinite(z):
        raise ValueError("cmath is supported only on finite numbers")
    return complex(z)


def exp(z: complex) -> complex:
    return rect(math.exp(_finite(z).real), z.imag)


def log(z: complex, base: complex | None = None) -> complex:
    if base is not None:
        return log(z) / log(base)
    large, small = max(abs(_finite(z).real), abs(z.imag)), min(abs(z.real), abs(z.imag))
    if 0.71 <= (size := abs(complex(z))) <= 1.73:
        # Near the unit circle, the logarithm of the rounded size would lose its digits.
        return complex(math.log1p((large - 1) * (large + 1) + small * small) / 2, phase(z))
    return complex(math.log(size), phase(z))


def log10(z: complex) -> complex:
    return log(z) / math.log(10)


def sqrt(z: complex) -> complex:
    if _finite(z) == 0:
        return complex(0.0, z.imag)
    large = 2 * math.sqrt(abs(z.real) / 8 + math.hypot(z.real / 8, z.imag / 8))
    small = abs(z.imag) / (2 * large)
    if z.real >= 0:
        return complex(large, math.copysign(small, z.imag))
    return complex(small, math.copysign(large, z.imag))


def cosh(z: complex) -> complex:
    return complex(
        math.cos(_finite(z).imag) * math.cosh(z.real), math.sin(z.imag) * math.sinh(z.real)
    )


def sinh(z: complex) -> complex:
    return complex(
        math.cos(_finite(z).imag) * math.sinh(z.real), math.sin(z.imag) * math.cosh(z.real)
    )


def tanh(z: complex) -> complex:
    x, y = math.tanh(_finite(z).real), math.tan(z.imag)
    secant, scale = 1 / math.cosh(min(abs(z.real), 700.0)), 1 + (x * y) * (x * y)
    return complex(x * (1 + y * y) / scale, y / scale * secant * secant)


def _turned(z: complex) -> complex:
    return complex(-z.imag, z.real)


def cos(z: complex) -> complex:
    return cosh(_turned(z))


def sin(z: complex) -> complex:
    return -_turned(sinh(_turned(z)))


def tan(z: complex) -> complex:
    return -_turned(tanh(_turned(z)))


FUNCTIONS = {
    getattr(cmath, name): function
    for name, function in [*globals().items()]
    if name[0] != "_" and hasattr(cmath, name)
}
