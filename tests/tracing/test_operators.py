"""Every operator, builtin and math function, at the edges of its operands."""

import itertools
import math

import numpy as np
import pytest

import autobatch
from tests.reference import assert_matches_loop, define, outcomes

BIG = 2**63
VALUES = {
    "b": [False, True],
    "n": [0, 1, 2, 3, 5, 20, 21, 62, 63, 64, 70, -1, -2],
    "i": [0, 1, -1, 2, -3, 7, -7, 1000003, 2**31, 2**50, -(2**50) - 1, 2**53 + 1, 3037000500,
          -(2**62) + 5, 123456789012345678, BIG - 1, -BIG + 1, -BIG],
    "x": [0.0, -0.0, 1.0, -1.0, 0.1, 0.5, -0.5, 1.5, 2.5, -7.5, 3.0, 8.0, 1000.0, 2.675, 2.0**53,
          float(BIG), -float(BIG), 1e-310, 1e308, -1e308, 710.0, math.inf, -math.inf, math.nan],
}  # fmt: skip


def case(kinds, *expressions):
    """A function of `a`, `b`, `c` that picks an expression by its last argument, and inputs."""
    lines = [f"    if which == {at}: return {text}" for at, text in enumerate(expressions)]
    source = f"import math\ndef f({', '.join('abc'[: len(kinds)])}, which):\n" + "\n".join(lines)
    rows = itertools.product(*(VALUES[kind] for kind in kinds), range(len(expressions)))
    return define(source)["f"], *map(np.array, zip(*rows, strict=True))


COMPARISONS = [f"a {op} b" for op in ("<", "<=", ">", ">=", "==", "!=")]
EXACT = {
    **{kinds: COMPARISONS for kinds in ("ix", "xi", "bx", "bb")},
    "ii": [*(f"a {op} b" for op in "+ - * // % & | ^ and or".split()), "min(a, b)", *COMPARISONS],
    "ii true division": ["a / b"],
    "i": "-a +a ~a abs(a) not(a) round(a) int(a) a//7 a%7 a//-7 a%-7 a%1000000007 a//8 a%8 a*3 a*-1 "
    "5-a a+9 a<10**30 a.bit_length() a.bit_count() math.isqrt(a) a//2**55 a%(2**55+1)".split(),
    "i to float": "float(a) a/3 a/2**64 a*0.5 3/a".split(),
    "in": ["a >> b", "a << b", "round(a, -min(b, 18))"],
    "nn": "math.comb(a,b) math.perm(a,b) math.factorial(a) math.lcm(a,b) a**abs(b) 2**abs(b) a**5".split(),
    "nn sizes": ["len(range(a, b, 3))", "len(range(b, a, -2))", "sum(range(a, b))", "math.gcd(a, b, 12)"],
    "inn": ["pow(a, b, c)", "pow(a, c, 2**61 - 1)"],
    "bb arithmetic": "a+b a-b a*b a//b a<<b -a a^b a&b abs(a) a**b".split(),
    "xx": [*(f"a {op} b" for op in "+ - * / // % and or".split()), "min(a, b)", "max(a, b)",
           *(f"math.{f}(a, b)" for f in ("fmod", "copysign", "remainder", "nextafter"))],
    "xx tests": [*COMPARISONS, "math.isclose(a, b)", "math.isclose(a, 1, abs_tol=b)", "(a, 1) < (b + 0, 2)"],
    "xi mixed": ["a + b", "b - a", "a / b", "b // a", "a % b"],
    "x": "-a abs(a) math.sqrt(a) math.fabs(a) math.degrees(a) math.radians(a) math.ulp(a) round(a,2) "
    "round(a,0) round(a,-1) math.modf(a)[0] math.modf(a)[1] math.frexp(a)[0] math.ldexp(a,-1060) "
    "math.ldexp(a,1100) a/4 a%1".split(),
    "x to int": "int(a) round(a) math.floor(a) math.ceil(a) math.trunc(a) bool(a) math.isnan(a) "
    "math.isinf(a) math.isfinite(a) a.is_integer() math.frexp(a)[1] a<2**53+1".split(),
    "xn": ["math.ldexp(a, b)", "round(a, b % 23)"],
    "xxx": ["math.fsum((a, b, c, 1e-16))", "math.prod((a, b, c))"],
}  # fmt: skip
UNARY = "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 sin sinh tan tanh"
CLOSE = {
    "x": [f"math.{name}(a)" for name in UNARY.split()] + ["a**2", "a**3", "a**-1", "abs(a)**0.5"],
    "x gamma": ["math.gamma(a)", "math.lgamma(a) + 1"],
    "xx": ["math.atan2(a, b)", "math.pow(a, b)", "abs(a) ** b", "math.hypot(a, b)", "math.log(a, b)",
           "math.dist((a, 1), (b, 2))"],
    "xn": ["a ** b", "b ** -2"],
}  # fmt: skip


@pytest.mark.parametrize("name", EXACT)
def test_an_operator_is_an_exact_copy_of_pythons(batch_everywhere, name):
    function, *columns = case(name.split()[0], *EXACT[name])
    assert_matches_loop(batch_everywhere(function), *columns)


@pytest.mark.parametrize("name", CLOSE)
def test_a_library_function_is_within_a_few_places_and_has_pythons_errors(batch_everywhere, name):
    function, *columns = case(name.split()[0], *CLOSE[name])
    assert_matches_loop(batch_everywhere(function), *columns, ulps=8 if "gamma" in name else 4)


def test_division_is_exact_for_operands_of_every_size(batch_everywhere):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-BIG, BIG, (2, 20_000)) >> rng.integers(0, 63, (2, 20_000))
    x, y = rng.normal(size=(2, 20_000)) * 10.0 ** rng.integers(-12, 12, (2, 20_000))

    def divide(a, b, x, y):
        return a // b, a % b, a / b, a // 10, a % 2147483647, a % 12289, x % y, x // y, round(x, 3)

    assert_matches_loop(batch_everywhere(divide), a, b | 1, x, y)


@pytest.mark.parametrize("bits", [20, 31, 49, 51, 63])
def test_division_is_exact_beside_multiples_of_the_divisor(target, bits):
    @autobatch.batch
    def divide(a, b):
        constants = a // 32769, a % 32769, a // 8193, a % 32767, a // (2**62 + 1), a % (BIG - 1)
        return a // b, a % b, *constants

    rng = np.random.default_rng(bits)
    for divisor in (3, 8193, 32767, 32769, 2**19 - 1, 2 ** (bits - 3) + 1, 2**bits - 2):
        b = divisor * rng.choice([-1, 1], 600)
        a = rng.integers(2 - 2**bits + divisor // 2, 2**bits - 1 - divisor // 2, 600) // divisor
        a = np.maximum(a, -((2**bits - 2) // divisor)) * divisor + rng.integers(-1, 2, 600)
        assert_matches_loop(divide, a, b)


def test_rounding_a_library_function_gives_pythons_integer(batch_everywhere):
    def digits(n):
        return int(math.log(n, 10)), math.floor(math.log2(n)), int(n ** (1 / 3)), math.log10(n) >= 3

    def root(n):
        return -((-n) ** (1 / 3)) if n < 0 else n ** (1 / 3)

    cubes = [n**3 for n in range(-9, 30)]
    assert_matches_loop(batch_everywhere(lambda n: (int(root(n)), abs(n) ** (1 / 3) >= 5)), cubes)
    powers = [base**n + step for base in (2, 3, 10) for n in range(1, 19) for step in (-1, 0, 1)]
    assert_matches_loop(batch_everywhere(digits), powers)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_a_narrow_integer_keeps_its_dtype_and_never_wraps(batch_everywhere, dtype):
    function = batch_everywhere(
        lambda a, b: (a * b + 1, a // b, a % b - a, a >> 1), errors="status"
    )
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = np.array(list(itertools.product([low, -11, -1, 1, 2, 11, high], repeat=2)), dtype).T
    results, status = function(a, b)
    expected = np.array(outcomes(function.__wrapped__, a, b)).T
    products = a.astype(int) * b
    fits = ((low <= expected) & (expected <= high)).all(axis=0) & (low <= products)
    assert {x.dtype for x in results} == {np.dtype(dtype)}
    assert status.ok.tolist() == fits.tolist()
    assert np.array(results)[:, fits].tolist() == expected[:, fits].tolist()
    assert isinstance(status.error(np.argmin(fits)), OverflowError)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64, np.float32])
def test_unsigned_and_float32_follow_numpy(batch_everywhere, dtype):
    def mix(a, b):
        for _ in range(20):
            a = a * 77 - b if a > b else a // 3 + b % 7
        return a, a < -1, a / b

    top = 2.0**20 if dtype is np.float32 else np.iinfo(dtype).max * 0.99
    a, b = np.random.default_rng(0).uniform(1, top, (2, 50)).astype(dtype)
    if dtype is np.float32:
        a /= np.float32(77) ** 12
    with np.errstate(all="ignore"):
        expected = [np.array(x) for x in zip(*map(mix, a, b), strict=True)]
    for found, wanted in zip(batch_everywhere(mix)(a, b), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


TABLE = np.array([0.0, 2.0, 4.0])


def test_an_array_element_follows_numpy_and_a_python_number_follows_python(batch):
    def mixed(i):
        x = TABLE[i] if i < 3 else 0.0
        return 1 / x, (x > 1) + (x > 3)

    assert_matches_loop(batch(mixed), [0, 1, 2, 3])


def test_a_python_int_beside_an_unsigned_one_does_not_wrap(batch):
    def step_down(x):
        count = x if x > 5 else 0
        return count - 1

    with pytest.raises(OverflowError, match="member 1 "):
        batch(step_down)(np.array([9, 2], np.uint8))


def test_a_power_that_would_change_type_is_a_clear_error(batch):
    with pytest.raises(ValueError, match=r"float\(a\) \*\* b"):
        batch(lambda a, b: a**b)([2, 2], [1, -1])
    with pytest.raises(ValueError, match="complex"):
        batch(lambda a: a**0.5)([4.0, -4.0])


@pytest.mark.parametrize(
    "test",
    [
        "a * a > 2**63 - 1",
        "a * a < 10**30",
        "round(a * a, -30)",
        "a + a == 2**63",
        "-a * a < -(2**63)",
        "a * a // 2**62 > 1",
    ],
)
def test_a_comparison_that_only_an_overflow_would_change_does_not_hide_it(batch, test):
    function = batch(define(f"def f(a): return {test}")["f"])
    assert_matches_loop(function, [3, -5])
    with pytest.raises(OverflowError, match="member 1 "):
        function([3, 2**62])


@pytest.mark.parametrize(
    "body",
    ["np.int8(a)", "a = np.uint8(a) > 300", "v = np.zeros(3, np.uint8); v[0] = a; a = int(v[1])"],
)
def test_a_conversion_that_numpy_refuses_fails_even_if_it_is_unused(batch, body):
    function = define(f"import numpy as np\ndef f(a): {body}; return a")["f"]
    assert_matches_loop(batch(function), [3, 1000, -200])


def test_an_unused_expression_still_fails(batch):
    def careless(a):
        1 / a
        return a

    assert_matches_loop(batch(careless), [1, 0])
