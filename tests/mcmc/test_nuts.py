import math

import numpy as np
import pytest

import autobatch
from autobatch import mcmc

SCALES = np.array([0.01, 1.0, 100.0])
CORRELATION = np.array([[1, 0.9, 0], [0.9, 1, -0.3], [0, -0.3, 1]])
PRECISION = np.linalg.inv(CORRELATION * np.outer(SCALES, SCALES))
# Rubin's (1981) estimates of the effect of coaching in eight schools, and their standard errors.
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def gaussian(q):
    gradient = -(PRECISION @ q)
    return 0.5 * (q @ gradient), gradient


def standard(q):
    return -0.5 * (q @ q), -q


def eight_schools(q):
    """Non-centred, with a normal prior on the mean and a half-Cauchy one on the spread."""
    mean, spread, offsets = q[0], np.exp(q[1]), q[2:]
    misfit = (EFFECTS - mean - spread * offsets) / ERRORS
    log_prior = q[1] - np.log1p(spread**2 / 25) - mean**2 / 50 - 0.5 * (offsets @ offsets)
    pull = misfit / ERRORS
    to_spread = spread * (pull @ offsets) + 1 - 2 * spread**2 / (25 + spread**2)
    gradient = np.concatenate([[pull.sum() - mean / 25, to_spread], spread * pull - offsets])
    return log_prior - 0.5 * (misfit @ misfit), gradient


def test_a_badly_scaled_correlated_gaussian_is_recovered():
    samples = mcmc.nuts(gaussian, np.ones((64, 3)), seed=0, draws=500, warmup=400)
    assert samples.draws.shape == (64, 500, 3) and not samples.divergences.any()
    scaled = samples.draws.reshape(-1, 3) / SCALES
    np.testing.assert_allclose(scaled.mean(axis=0), 0, atol=0.05)
    np.testing.assert_allclose(np.cov(scaled.T), CORRELATION, atol=0.06)
    np.testing.assert_allclose(np.median(samples.inverse_mass, axis=0), SCALES**2, rtol=0.3)
    assert 0.75 < samples.stats["acceptance_rate"].mean() < 0.95


def test_eight_schools_has_the_posterior_that_quadrature_gives():
    mean, spread = np.meshgrid(np.linspace(-20, 30, 200), np.linspace(0.025, 60, 1200))
    variances = ERRORS**2 + spread[..., None] ** 2
    misfit = ((EFFECTS - mean[..., None]) ** 2 / variances + np.log(variances)).sum(axis=-1)
    weights = np.exp(-misfit / 2 - mean**2 / 50) / (25 + spread**2)
    draws = mcmc.nuts(eight_schools, np.zeros((64, 10)), seed=1, target_accept=0.95).draws
    found = draws[..., 0].mean(), np.exp(draws[..., 1]).mean()
    np.testing.assert_allclose(
        found, [np.average(x, weights=weights) for x in (mean, spread)], atol=0.1
    )


def test_a_chain_does_not_depend_on_the_others():
    few, many = (mcmc.nuts(standard, np.ones((n, 2)), seed=3, draws=70, warmup=40) for n in (2, 50))
    assert (few.draws == many.draws[:2]).all() and (many.draws[0] != many.draws[1]).any()


def test_divergences_are_counted_and_reported(caplog):
    samples = mcmc.nuts(standard, np.ones((4, 2)), seed=0, draws=20, warmup=0, step_size=50.0)
    assert samples.divergences.min() > 15 and "diverged" in caplog.text


def test_an_overflow_in_the_target_is_a_divergence():
    def steep(q):
        return q[0] - math.exp(q[0]), np.array([1 - math.exp(q[0])])

    samples = mcmc.nuts(steep, np.zeros((4, 1)), seed=0, draws=5, warmup=0, step_size=2000.0)
    assert samples.divergences.all() and np.isfinite(samples.draws).all()


def rows(q):
    return -0.5 * (q * q).sum(axis=1), -q


@pytest.mark.parametrize("kind", ["primitive", "tensorflow", "torch", "jax.numpy"])
def test_every_kind_of_target_gives_the_same_chains(kind):
    if kind == "primitive":
        target = autobatch.primitive(rows)
    else:
        library = pytest.importorskip(kind)
        total = library.reduce_sum if kind == "tensorflow" else library.sum
        target = lambda q: -0.5 * total(q * q)  # noqa: E731
    found, expected = (
        mcmc.nuts(x, np.ones((3, 2), np.float32), seed=0, draws=4, warmup=0, step_size=0.4).draws
        for x in (target, standard)
    )
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_samples_convert_to_arviz():
    arviz = pytest.importorskip("arviz")
    data = mcmc.nuts(standard, np.ones((8, 2)), seed=0, draws=300, warmup=100).to_arviz(["a", "b"])
    assert arviz.rhat(data)["b"] < 1.02 and data.sample_stats["diverging"].shape == (8, 300)


def test_a_bar_counts_the_iterations_on_request(capsys):
    mcmc.nuts(standard, np.ones((2, 2)), seed=0, draws=30, warmup=10, progress=True)
    assert "40/40" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        (np.ones(2), r"\(chains, dimension\)"),
        ([[0.0, 0.0], [np.inf, 0.0]], "chain 1 is not finite"),
    ],
)
def test_a_bad_start_is_named(initial, message):
    with pytest.raises(ValueError, match=message):
        mcmc.nuts(standard, initial, seed=0)
