import calendar
import cmath
import colorsys
import enum
import functools
import math
import operator
import statistics
from dataclasses import dataclass, field

import numpy as np
import pytest

from autobatch import UnsupportedError
from tests.reference import assert_close_to_loop, assert_matches_loop, define


def closures(n):
    calls = 0

    def countdown(k, step=n % 2 + 1):
        nonlocal calls
        calls += 1
        return 0 if k <= 0 else k + countdown(k - step)

    late = lambda: offset  # noqa: E731
    offset = n
    total = countdown(n) + late()
    offset = 100
    return total + late(), calls


def make_counter(start):
    def advance(by=1):
        nonlocal start
        start += by
        return start

    return advance


def closures_that_outlive_their_call(n):
    first, second = make_counter(n), make_counter(0)
    for _ in range(n):
        second(first())
    return first(), second(by=0)


def scaled(x, factor, shift=0):
    return x * factor + shift


TRIPLE = functools.partial(scaled, factor=3)


def functions_as_values(n):
    shifted = functools.partial(scaled, n, shift=n)
    best = max((n, 3, -7), key=lambda x: x * x)
    return TRIPLE(n), shifted(2), best, functools.reduce(operator.mul, map(TRIPLE, (n, 2)), 1)


def comprehensions(n):
    i = 50
    squares = [i * n for i in range(4) if i != 2]
    table = {name: value for name, value in zip("abc", squares, strict=True)}
    grid = sum(i * j for i in range(n) for j in range(i) if (i + j) % 3)
    return squares, table["c"], grid, i, min((n - k) ** 2 for k in range(1, n + 2) if k % 2)


def searches(n):
    i = 7
    prime = n > 1 and all(n % i for i in range(2, n))
    return (
        prime,
        any(12 // (n - k) > 2 for k in (20, 30, n - 1, n)),
        i,
        n in [3, 5],
        sorted((n, 4, 2)),
    )


def iterators(n):
    total = 0
    for at, (a, b) in enumerate(zip(reversed(range(n)), (2, 3.5, 5), strict=False), start=1):
        total += at * a * b
    for key, value in {"x": n, "y": 2}.items():
        total += value if key == "x" else -value
    return total, list(range(0, 9, 2))[n % 5], {0: 5, 1: 6}.get(n, -1)


def lists(n):
    counts, history = [0] * 3, []
    alias = counts
    for k in range(n):
        alias[k % 3] += k
    for k in range(20):
        history.append(k * n)
    alias += [history.pop()]
    counts.sort(reverse=True)
    return counts, len(history), history[n], counts.index(0) if 0 in counts else -1


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


def matching(n, mode=Mode.EXACT):
    match (n % 3, n % 2):
        case (0, 0):
            kind = 1
        case (1 | 2, parity) if n > 9:
            kind = 2 + parity
        case _:
            kind = -1
    match mode:
        case Mode.FAST:
            return 0
        case Mode.EXACT:
            return kind * mode.value


def classes_of_values(n):
    x = n if n % 2 else n / 2
    return isinstance(x, int), isinstance(x, (float, str)), isinstance((x,), tuple), (n > 2) is True


class Vector:
    scale = 2

    def __init__(self, x, y=0.0):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __call__(self, t):
        return self.x * t * self.scale

    @property
    def size(self):
        return abs(self.x) + abs(self.y)

    @classmethod
    def unit(cls):
        return cls(1.0, y=1.0)


ORIGIN = Vector(0.5)


@dataclass
class Account:
    balance: float
    history: list = field(default_factory=lambda: [0, 0])

    def __post_init__(self):
        self.opening = self.balance

    def pay(self, amount):
        self.balance -= amount
        self.history[amount % 2] += 1
        return self


def objects(n):
    v = Vector.unit()
    while v.size < n:
        v = 1.5 * v + ORIGIN
    account = Account(10)
    for amount in range(n):
        account.pay(amount).pay(1)
    return v.x, v(n), ORIGIN(n), ORIGIN.size, account.balance, account.history, account.opening


@pytest.mark.parametrize(
    "function",
    [
        *(
            closures,
            closures_that_outlive_their_call,
            functions_as_values,
            comprehensions,
            searches,
        ),
        *(iterators, lists, matching, classes_of_values, objects),
    ],
)
def test_a_program_matches_the_loop(batch, function):
    assert_matches_loop(batch(function), range(14))


def test_complex_numbers_and_cmath(batch):
    def orbit(c, n):
        z = 0
        while abs(z) < 2 and n > 0:
            z, n = z**2 + c, n - 1
        functions = (cmath.exp, cmath.log, cmath.sqrt, cmath.sin, cmath.cos, cmath.tan, cmath.tanh)
        return (
            z,
            (1 + 2j) / c,
            c**-0.5,
            c.conjugate() == c,
            cmath.polar(c),
            [f(c) for f in functions],
        )

    c = np.random.default_rng(0).normal(size=(12, 2)) @ [1, 1j]
    assert_close_to_loop(batch(orbit), c, np.arange(12), rtol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        colorsys.rgb_to_hsv,
        colorsys.hls_to_rgb,
        lambda a, b, c: NORMAL.cdf(a) + NORMAL.pdf(b),
        lambda a, b, c: (
            calendar.isleap(int(a * 4000)) + calendar.leapdays(int(b * 99), int(c * 999))
        ),
    ],
)
def test_functions_of_the_standard_library_run_as_they_are(batch, function):
    assert_close_to_loop(batch(function), *np.random.default_rng(0).random((3, 30)))


NORMAL = statistics.NormalDist(1, 2)


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("x = [i for i in range(9) if i < n]", "per_example"),
        ("x = []\n    while len(x) < n: x.append(1)", "same structure"),
        ("x = np.arange(9)[np.arange(9) < n]", "per_example"),
        ("x = np.zeros(n)", "per_example"),
        ("x = zip((1,), (2,))", "make it a list"),
        ("SHARED.append(n); x = 0", "copy"),
        ("x = TABLE[1:]; x[0] = n", "copy"),
        ("x = TABLE if n else np.ones(3); x += 1", "copy"),
    ],
)
def test_what_cannot_be_known_or_shared_is_refused(batch, body, remedy):
    scope = define(
        f"import numpy as np\nSHARED, TABLE = [], np.ones(3)\ndef f(n):\n    {body}\n    return x"
    )
    with pytest.raises(UnsupportedError, match=remedy):
        batch(scope["f"])([1, 2])
    assert scope["SHARED"] == [] and math.fsum(scope["TABLE"]) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda n: (n in {1, 2}, n not in {0, n % 3}),
        lambda n: sum((i * i for i in range(n)), 0.5),
        lambda n: max((i % 5 for i in range(n) if i % 2), default=-1),
    ],
)
def test_searches_and_folds_with_options(batch, function):
    assert_matches_loop(batch(function), np.arange(8))
