import numpy as np
import pytest
from scipy import stats

import autobatch
from autobatch import random
from autobatch.primops.bits import random_bits

KEYS = random.keys(0, 20_000)


def drawn(draw, keys=KEYS, **options):
    return autobatch.batch(lambda key: draw(random.Generator(key)), **options)(keys)


# From the file kat_vectors of Random123: the counter, the key and the output of philox4x32-10.
@pytest.mark.parametrize(
    "vector",
    [
        "0 0 0 0  0 0  6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff " * 6 + "408f276d 41c83b0e a20bc7c6 6d5451fd",
        "243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  "
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ],
)
def test_the_bits_are_the_published_ones(vector):
    words = [int(x, 16) for x in vector.split()]
    low, high, key, *expected = (a | b << 32 for a, b in zip(words[::2], words[1::2], strict=True))
    assert list(random_bits(key, low, high)) == expected


DISTRIBUTIONS = {
    "random": (lambda rng: rng.random(), stats.uniform()),
    "random float32": (lambda rng: rng.random(dtype=np.float32), stats.uniform()),
    "uniform": (lambda rng: rng.uniform(-2, 5), stats.uniform(-2, 7)),
    "normal": (lambda rng: rng.normal(3, 2), stats.norm(3, 2)),
    "normal array": (lambda rng: rng.normal(size=(2, 3)), stats.norm()),
    "exponential": (lambda rng: rng.exponential(4), stats.expon(0, 4)),
    "gamma": (lambda rng: rng.gamma(2.5, 3), stats.gamma(2.5, 0, 3)),
    "gamma below one": (lambda rng: rng.gamma(0.3, size=2), stats.gamma(0.3)),
    "wide integers": (lambda rng: rng.integers(-(2**62), 2**63 - 1) / 2**62, stats.uniform(-1, 3)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_draws_follow_their_distribution(name):
    draw, distribution = DISTRIBUTIONS[name]
    assert stats.kstest(drawn(draw).ravel(), distribution.cdf).pvalue > 1e-3


def test_successive_draws_and_neighbouring_members_are_independent():
    first, second = drawn(lambda rng: (rng.integers(5), rng.integers(1, 5, endpoint=True) - 1))
    for a, b in ((first, second), (first[::2], first[1::2])):
        assert stats.chisquare(np.bincount(5 * a + b, minlength=25)).pvalue > 1e-3


def family(rng, depth):
    total = rng.integers(1000) + int(1000 * rng.random(3).max())
    while depth and rng.random() < 0.6:
        total += family(rng, depth - 1)
    return total + int(rng.gamma(1.5) + rng.normal() + rng.exponential())


def test_a_stream_is_that_of_plain_python_on_every_engine_and_in_any_batch(batch):
    grow = batch(lambda key: family(random.Generator(key), 3))
    expected = [family(random.Generator(key), 3) for key in KEYS[:30]]
    assert grow(KEYS[:30]).tolist() == expected
    assert grow(KEYS[[17, 4]]).tolist() == [expected[17], expected[4]]


def test_a_stream_is_the_same_under_xla():
    pytest.importorskip("tensorflow")
    backend = autobatch.TensorFlowBackend(jit_compile=True)
    found, expected = (
        drawn(lambda rng: rng.random(2), KEYS[:9], **x) for x in ({"backend": backend}, {})
    )
    np.testing.assert_array_equal(found, expected)


def test_a_size_gives_the_values_of_as_many_calls():
    one, other = random.Generator(KEYS[0]), random.Generator(KEYS[0])
    np.testing.assert_allclose(one.gamma(2.0, size=4), [other.gamma(2.0) for _ in range(4)])
    assert one.random() == other.random() != random.Generator(KEYS[0], stream=1).random()


def test_a_key_depends_only_on_the_seed_and_its_index():
    assert (random.keys(0, 5) == KEYS[:5]).all() and (random.keys(1, 5) != KEYS[:5]).all()
    assert random.keys(0, 0).shape == (0, 2)


def test_a_bad_parameter_fails_just_its_member():
    scaled = autobatch.batch(lambda key, x: random.Generator(key).normal(0, x), errors="status")
    _, status = scaled(KEYS[:3], [1.0, -1.0, 0.0])
    assert status.ok.tolist() == [True, False, True] and "scale < 0" in str(status.error(1))


def test_a_seed_in_place_of_a_key_is_refused():
    with pytest.raises(TypeError, match=r"random\.keys"):
        drawn(lambda rng: rng.random(), np.arange(4))
