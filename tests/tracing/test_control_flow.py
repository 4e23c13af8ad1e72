import math
from collections import namedtuple

import numpy as np
import pytest

import autobatch
from tests.reference import assert_matches_loop, define

Point = namedtuple("Point", "x y", defaults=[0.5])
GRID = np.arange(12.0).reshape(3, 4)
ROWS = np.asfortranarray(GRID)[::-1].astype(">f4")
PRIMES = [2, 3, 5, 7, 11, 13]


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def female(n):
    return 1 if n == 0 else n - male(female(n - 1))


def male(n):
    return 0 if n == 0 else n - female(male(n - 1))


def loop_else(n):
    for d in range(2, n):
        if n % d == 0:
            break
    else:
        d = -1
    while n > 3:
        n -= 4
        if n == 2:
            break
    else:
        n = 100
    return d, n


def leave_nested_loops(n):
    total = 0
    for i in range(n):
        for j in range(i, 0, -2):
            if j == 5:
                continue
            if i * j > 90:
                return -total
            total += j
    return total


def computed_step(n):
    last = 0
    for last in range(3, -4 * n, n - 6):  # noqa: B007
        pass
    return last


def range_at_the_end_of_int64(n):
    count = 0
    for _ in range(2**63 - 1 - n, 2**63 - 1, 5):
        count += 1
    return count


def chained_and_short_circuit(n):
    return 0 < n < 12 // n <= 4, n and 10 // n, n == 0 or 10 % n, not n


def unpacking(n):
    (a, b), *middle, c = (n, n + 1), 2.5, n * 2, -n
    x = y = a + b
    x, y = y + 1, x
    return (x, y), middle[1], c, (a, b)[::-1] + (c,) * 2


def scaled(x, factor=2, *more, shift=0.5):
    return x * factor + shift + sum(more)


def apply_twice(function, x):
    return function(function(x))


def calls(n):
    return scaled(n), scaled(n, shift=1, factor=3), scaled(1, 2, n, n), apply_twice(abs, -n)


def named_tuples(n):
    point = Point(n) if n % 2 else Point(y=n, x=1.5)
    return Point(point.y, point[0])


def shared_arrays(n):
    total = 0.0
    for row in GRID:
        first, _, _, last = row
        total += first * last + row[n - 5]
    return (
        total,
        ROWS[n % 3][1] + 0.0,
        len(GRID),
        GRID.shape[1],
        n in PRIMES,
        PRIMES[n % 6],
        max(GRID[1]),
    )


def type_widens_in_a_loop(n):
    a = b = c = 0
    for _ in range(n):
        a, b, c = b, c, c + 0.5
    return a


def result_widens_in_recursion(n):
    return 1 if n < 2 else result_widens_in_recursion(n - 1) / 2 + 1


def maybe_unbound(n):
    for i in range(n):
        last = i
    return last


def walrus_and_import(n):
    from math import floor

    while (half := n / 2) > 2:
        n = floor(half)
    return n


def forwarding(*args, **kwargs):
    return scaled(*args, **kwargs)


def dicts_and_ranges(n):
    options = {"factor": n, "shift": 1}
    return {
        "value": forwarding(2, **options),
        "found": (n in range(3, 10**15, 4), "shift" in options),
    }


class Scaler:
    __factor = 3

    def scale(self, n):
        __twice = 2 * n
        return __twice * self.__factor


def empty_loops(n):
    for _ in range(20):
        for _ in range(20):
            pass
    while n > 100:
        pass
    return n


def undefined_name_where_reached(n):
    return n if n < 17 else missing(n)  # noqa: F821


@pytest.mark.parametrize(
    "function",
    [
        *(is_even, female, loop_else, leave_nested_loops, computed_step, range_at_the_end_of_int64),
        *(chained_and_short_circuit, unpacking, calls, named_tuples, shared_arrays),
        *(type_widens_in_a_loop, result_widens_in_recursion, maybe_unbound, walrus_and_import),
        *(undefined_name_where_reached, dicts_and_ranges, empty_loops),
    ],
)
def test_a_program_matches_the_loop(batch, function):
    assert_matches_loop(batch(function), range(19))


def test_a_result_keeps_its_structure(batch):
    result = batch(lambda n: (Point(n), [n, None], "text"))([1, 2])
    assert type(result[0]) is Point and result[0].y.tolist() == [0.5, 0.5]
    assert result[1][1] is None and result[2] == "text"


def test_a_method_gets_its_instance(batch):
    class Batching(Scaler):
        scale = batch(Scaler.scale)

    assert Batching().scale([1, 2]).tolist() == [6, 12]


def test_a_tuple_with_operators_of_its_own_is_refused():
    class Falsy(Point):
        def __bool__(self):
            return False

    with pytest.raises(autobatch.UnsupportedError, match="__bool__"):
        autobatch.batch(lambda n: 1 if Falsy(n) else 0)([1])


def test_a_decorated_helper_is_followed(batch):
    @autobatch.batch
    def double(x):
        return 2 * x

    assert batch(lambda x: double(x) + 1)([1, 2]).tolist() == [3, 5]


def test_tail_calls_use_no_stack(batch):
    def count_down(n, total):
        return total if n == 0 else count_down(n - 1, total + n)

    assert batch(is_even, max_stack_depth=1)([3000, 3001]).tolist() == [True, False]
    assert batch(count_down, max_stack_depth=1)([20_000], 0).tolist() == [200_010_000]


def test_code_that_no_member_reaches_does_not_fail_warn_or_hang(batch):
    def guarded(x):
        if x > 0:
            while x != 1:
                x -= 1
            return math.log(x) / x + GRID[int(x), 0]
        return 0.0

    assert batch(guarded)([3.0, 0.0, -1e300, math.nan]).tolist() == [4.0, 0.0, 0.0, 0.0]


def test_long_functions_and_deep_chains_compile(batch):
    branches = "".join(f"    elif n == {at}: return {at * at}\n" for at in range(1, 150))
    helpers = "".join(
        f"def h{at}(n): return h{at + 1}(n) + h{at + 1}(n + 1) % 2\n" for at in range(8)
    )
    source = f"{helpers}def h8(n):\n    if n == 0: return 0\n{branches}    return -1"
    assert_matches_loop(batch(define(source)["h0"]), [0, 5, 140, 200])
