"""Programs that write to their own arrays, hash, sort and simulate. `CASES` is as in `scalar.py`."""

import math

import numpy as np

_rng = np.random.default_rng(2)


def edit_distance(a, b):
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        corner = row[0]
        row[0] = i + 1
        for j in range(len(b)):
            best = min(row[j] + 1, row[j + 1] + 1, corner + (a[i] != b[j]))
            corner = row[j + 1]
            row[j + 1] = best
    return row[len(b)]


def insertion_median(values):
    a = values.copy()
    for i in range(1, len(a)):
        held = a[i]
        j = i - 1
        while j >= 0 and a[j] > held:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = held
    return a[len(a) // 2]


def count_primes(n):
    composite = np.zeros(500, np.bool_)
    count = 0
    for p in range(2, n):
        if not composite[p]:
            count += 1
            for multiple in range(p * p, n, p):
                composite[multiple] = True
    return count


def brent(target, skew):
    """Solve x + skew * x**3 + tanh(x) = target, by false position with bisection as a guard."""
    low, high = -20.0, 20.0
    f_low = low + skew * low**3 + math.tanh(low) - target
    f_high = high + skew * high**3 + math.tanh(high) - target
    for step in range(100):
        x = (low * f_high - high * f_low) / (f_high - f_low) if step % 2 else 0.5 * (low + high)
        f = x + skew * x**3 + math.tanh(x) - target
        if abs(f) < 1e-10:
            break
        if f < 0:
            low, f_low = x, f
        else:
            high, f_high = x, f
    return x


def crc(word, count):
    state = 0xFFFFFFFF
    for byte in range(count):
        state ^= (word >> (8 * (byte % 7))) & 255
        for _ in range(8):
            state = (state >> 1) ^ 0xEDB88320 if state & 1 else state >> 1
    return state ^ 0xFFFFFFFF


def fibonacci_pair(n, modulus):
    if n == 0:
        return 0, 1
    a, b = fibonacci_pair(n // 2, modulus)
    c = a * (2 * b - a) % modulus
    d = (a * a + b * b) % modulus
    return (d, (c + d) % modulus) if n % 2 else (c, d)


def epidemic(seed, contact):
    """Gillespie's algorithm, with a linear congruential generator."""
    healthy, sick, time = 95, 5, 0.0
    while sick > 0:
        infection = contact * healthy * sick / 100
        total = infection + sick
        seed = seed * 48271 % 2147483647
        time -= math.log(seed / 2147483647) / total
        seed = seed * 48271 % 2147483647
        if seed / 2147483647 * total < infection:
            healthy -= 1
            sick += 1
        else:
            sick -= 1
    return healthy, time


TRANSITION = np.log(_rng.dirichlet(np.ones(4), 4))
EMISSION = np.log(_rng.dirichlet(np.ones(6), 4))


def viterbi(symbols):
    score = EMISSION[:, symbols[0]].copy()
    for t in range(1, len(symbols)):
        following = np.empty(4)
        for state in range(4):
            best = -math.inf
            for previous in range(4):
                best = max(best, score[previous] + TRANSITION[previous, state])
            following[state] = best + EMISSION[state, symbols[t]]
        score = following
    return score.max()


def american_put(spot, volatility):
    """A binomial lattice of 48 steps."""
    up = math.exp(volatility * math.sqrt(1 / 48))
    chance = (1.001 - 1 / up) / (up - 1 / up)
    value = np.empty(49)
    price = spot / up**48
    for j in range(49):
        value[j] = max(100.0 - price, 0.0)
        price *= up * up
    for step in range(47, -1, -1):
        price = spot / up**step
        for j in range(step + 1):
            held = (chance * value[j + 1] + (1 - chance) * value[j]) / 1.001
            value[j] = max(held, 100.0 - price)
            price *= up * up
    return value[0]


def day_of_week(year, month, day):
    days = day
    for earlier in range(1, month):
        if earlier == 2:
            days += 29 if year % 4 == 0 and (year % 100 != 0 or year % 400 == 0) else 28
        elif earlier == 4 or earlier == 6 or earlier == 9 or earlier == 11:
            days += 30
        else:
            days += 31
    past = year - 1
    return (days + past * 365 + past // 4 - past // 100 + past // 400) % 7


CASES = {
    "edit_distance": (edit_distance, lambda rng, n: tuple(rng.integers(0, 4, (2, n, 20)))),
    "insertion_median": (insertion_median, lambda rng, n: (rng.normal(size=(n, 25)),)),
    "count_primes": (count_primes, lambda rng, n: (rng.integers(2, 500, n),)),
    "brent": (brent, lambda rng, n: (rng.uniform(-9, 9, n), rng.uniform(0.01, 2, n))),
    "crc": (crc, lambda rng, n: (rng.integers(0, 2**56, n), rng.integers(1, 40, n))),
    "fibonacci_pair": (
        fibonacci_pair,
        lambda rng, n: (rng.integers(1, 10**15, n), rng.integers(2, 10**9, n)),
    ),
    "epidemic": (epidemic, lambda rng, n: (rng.integers(1, 2**31 - 1, n), rng.uniform(0.5, 3, n))),
    "viterbi": (viterbi, lambda rng, n: (rng.integers(0, 6, (n, 30)),)),
    "american_put": (american_put, lambda rng, n: (rng.uniform(70, 130, n), rng.uniform(0.1, 0.5, n))),
    "day_of_week": (
        day_of_week,
        lambda rng, n: (rng.integers(1600, 2400, n), rng.integers(1, 13, n), rng.integers(1, 29, n)),
    ),
}
