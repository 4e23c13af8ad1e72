"""More programs on scalars, of kinds that `scalar.py` lacks. `CASES` has the same form."""

import math

import numpy as np

_rng = np.random.default_rng(1)


def binomial(n, k):
    if k == 0 or k == n:
        return 1
    return binomial(n - 1, k - 1) + binomial(n - 1, k)


def tak(x, y, z):
    if y >= x:
        return z
    return tak(tak(x - 1, y, z), tak(y - 1, z, x), tak(z - 1, x, y))


def partitions(n, largest):
    if n == 0:
        return 1
    count = 0
    for part in range(1, min(n, largest) + 1):
        count += partitions(n - part, part)
    return count


WEIGHTS = _rng.integers(1, 30, 14)
PRICES = _rng.uniform(1, 10, 14)


def pack(item, room):
    if item == len(WEIGHTS):
        return 0.0
    best = pack(item + 1, room)
    if WEIGHTS[item] <= room:
        best = max(best, PRICES[item] + pack(item + 1, room - WEIGHTS[item]))
    return best


def knapsack(room):
    return pack(0, room)


def is_prime(n):
    if n < 2:
        return False
    d = 2
    while d * d <= n:
        if n % d == 0:
            return False
        d += 1
    return True


def modular_power(base, exponent):
    result = 1
    while exponent > 0:
        if exponent & 1:
            result = result * base % 1_000_000_007
        base = base * base % 1_000_000_007
        exponent >>= 1
    return result


def digit_sum(n):
    return n if n < 10 else n % 10 + digit_sum(n // 10)


SORTED = np.sort(_rng.random(100_000))


def search(x):
    low, high = 0, len(SORTED)
    while low < high:
        middle = (low + high) // 2
        if SORTED[middle] < x:
            low = middle + 1
        else:
            high = middle
    return low


FEATURE = _rng.integers(0, 2, (20, 255))
THRESHOLD = _rng.random((20, 255))
LEAF = _rng.normal(size=(20, 256))


def forest(x, y):
    total = 0.0
    for tree in range(20):
        node = 0
        while node < 255:
            value = x if FEATURE[tree, node] == 0 else y
            node = 2 * node + (1 if value < THRESHOLD[tree, node] else 2)
        total += LEAF[tree, node - 255]
    return total


def lyapunov(rate):
    x, total = 0.4, 0.0
    for _ in range(200):
        x = rate * x * (1 - x)
        total += math.log(abs(rate * (1 - 2 * x)) + 1e-300)
    return total / 200


SAMPLES = _rng.normal(size=200)


def huber(centre, cutoff):
    loss = 0.0
    for i in range(len(SAMPLES)):
        gap = abs(SAMPLES[i] - centre)
        if gap < cutoff:
            loss += 0.5 * gap * gap
        else:
            loss += cutoff * (gap - 0.5 * cutoff)
    return loss


def random_walk(seed, wall):
    position = steps = 0
    while abs(position) < wall:
        seed = (seed * 1103515245 + 12345) % 2147483648
        position += 1 if seed / 2147483648 < 0.5 else -1
        steps += 1
    return steps


def normal_cdf(x):
    return 0.5 * (1 + math.erf(x / math.sqrt(2)))


def volatility(price, strike):
    low, high = 0.01, 3.0
    while high - low > 1e-8:
        vol = (low + high) / 2
        d = math.log(100 / strike) / vol + vol / 2
        if 100 * normal_cdf(d) - strike * normal_cdf(d - vol) > price:
            high = vol
        else:
            low = vol
    return low


def regimes(x, kind):
    if kind == 0:
        return math.exp(-x) * math.cos(3 * x)
    elif kind == 1:
        return math.atan2(x, 2.0) + x**1.7
    elif kind == 2:
        return math.tanh(x) / (1 + math.log1p(x))
    return math.lgamma(x + 1)


def totient(n):
    count = 0
    for k in range(1, n + 1):
        a, b = n, k
        while b:
            a, b = b, a % b
        if a == 1:
            count += 1
    return count


def tax(income):
    if income < 10_000:
        return 0.0
    if income < 40_000:
        return 0.2 * (income - 10_000)
    return 6_000 + 0.4 * (income - 40_000)


def _pair(rng, n):
    size = rng.integers(4, 14, n)
    return size, rng.integers(0, size + 1)


CASES = {
    "binomial": (binomial, _pair),
    "tak": (tak, lambda rng, n: tuple(rng.integers(0, 10, (3, n)))),
    "partitions": (partitions, lambda rng, n: (rng.integers(1, 16, n), rng.integers(1, 16, n))),
    "knapsack": (knapsack, lambda rng, n: (rng.integers(0, 50, n),)),
    "is_prime": (is_prime, lambda rng, n: (rng.integers(1, 10**7, n),)),
    "modular_power": (modular_power, lambda rng, n: tuple(rng.integers(1, 10**9, (2, n)))),
    "digit_sum": (digit_sum, lambda rng, n: (rng.integers(0, 10 ** rng.integers(1, 18, n)),)),
    "search": (search, lambda rng, n: (rng.random(n),)),
    "forest": (forest, lambda rng, n: (rng.random(n), rng.random(n))),
    "lyapunov": (lyapunov, lambda rng, n: (rng.uniform(2.5, 4, n),)),
    "huber": (huber, lambda rng, n: (rng.normal(size=n), rng.uniform(0.5, 2, n))),
    "random_walk": (random_walk, lambda rng, n: (rng.integers(1, 2**31, n), rng.integers(2, 20, n))),
    "volatility": (volatility, lambda rng, n: (rng.uniform(15, 40, n), rng.uniform(90, 120, n))),
    "regimes": (regimes, lambda rng, n: (rng.uniform(0.1, 5, n), rng.integers(0, 4, n))),
    "totient": (totient, lambda rng, n: (rng.integers(1, 100, n),)),
    "tax": (tax, lambda rng, n: (rng.uniform(0, 100_000, n),)),
}
