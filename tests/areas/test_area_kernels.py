"""The samplers, against posteriors found by brute force from the models' definitions."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import expit, roots_hermitenorm, softmax

from companion.areas.binomial import BinomialSampler
from companion.areas.normal import MultivariateSampler

DOMAIN = np.array([0, 1, 0, 2, 1, 2, 0])
X = np.column_stack([np.ones(7), np.linspace(-1.5, 1.5, 7)])
TOGETHER = (DOMAIN[:, None] == DOMAIN).astype(float)


def pooled(draws):
    return draws[:, 50:].reshape(-1, *draws.shape[2:])


def prior_covariances(units, count, rng):
    loading = rng.normal(0, 0.03 * np.cbrt(units) / np.sqrt(2), (count, 2, 2))
    return loading @ stats.invwishart(4, 3 * np.eye(2)).rvs(count, rng) @ loading.mT


@pytest.mark.parametrize("domain", [DOMAIN, None])
def test_the_normal_sampler_matches_importance_sampling_from_its_prior(domain):
    rng = np.random.default_rng(2)
    roots = rng.normal(0, 0.02, (7, 2, 2)) + 0.06 * np.eye(2)
    errors = roots @ roots.mT
    y = rng.normal(0, 0.08, (7, 2)) + 0.08 * DOMAIN[:, None] * [1, -1]

    sampling = np.einsum("hg,hij->higj", np.eye(7), errors).reshape(14, 14)
    total = sampling + np.kron(np.eye(7), prior_covariances(7, 45_000, rng))
    if domain is not None:
        total += np.kron(TOGETHER, prior_covariances(3, 45_000, rng))
    x, inverse = np.kron(X, np.eye(2)), np.linalg.inv(total)
    information = x.T @ inverse @ x
    projection = inverse - inverse @ x @ np.linalg.solve(information, x.T @ inverse)
    pull = projection @ y.ravel()
    weights = softmax(
        -(pull @ y.ravel() + np.log(np.linalg.det(total) * np.linalg.det(information))) / 2
    )
    means = y.ravel() - pull @ sampling
    mean = weights @ means
    covariance = sampling - sampling @ np.tensordot(weights, projection, 1) @ sampling
    covariance += np.cov(means.T, aweights=weights, ddof=0)

    sampler = MultivariateSampler(y, errors, np.eye(2), X, domain, 192, rng)
    draws = pooled(sampler.advance(450)["means"]).mT.reshape(-1, 14)
    sd = np.sqrt(np.diag(covariance))
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 0.04
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 0.04


@pytest.mark.parametrize("domain", [DOMAIN, None])
@pytest.mark.parametrize(
    ("cases", "centre", "spread"), [([0, 3, 0, 1, 2.5, 0, 0], [-2, 0], 0.8), ([0] * 7, [-7], 3)]
)
def test_the_binomial_sampler_matches_importance_sampling(domain, cases, centre, spread):
    rng = np.random.default_rng(3)
    cases, trials = np.array(cases, float), np.array([9, 8, 12, 6, 10.5, 0, 7])
    count = 400_000
    sds = np.abs(rng.normal(size=(2, count, 1)))
    terms, proposal = len(centre), stats.t(4, centre, spread)
    coefficients = proposal.rvs((count, terms), rng)
    log_prior = (stats.norm.logpdf(coefficients, 0, 5) - proposal.logpdf(coefficients)).sum(axis=1)
    log_odds = coefficients @ X[:, :terms].T
    log_odds += sds[1] * rng.normal(size=(count, 7))
    if domain is not None:
        log_odds += (sds[0] * rng.normal(size=(count, 3)))[:, domain]
    weights = softmax(log_prior + log_odds @ cases - np.logaddexp(0, log_odds) @ trials)
    mean = weights @ expit(log_odds)
    sd = np.sqrt(weights @ (expit(log_odds) - mean) ** 2)

    found = BinomialSampler(cases[None], trials[None], X[:, :terms], domain, 64, rng).advance(450)
    draws = {"means": found["means"][:, :, 0], "sds": found["sds"][..., 0]}
    assert np.abs((pooled(draws["means"]).mean(axis=0) - mean) / sd).max() < 0.06
    levels = draws["sds"].shape[-1]
    expected = sds[-levels:, :, 0] @ weights
    by_chain = draws["sds"][:, 50:].mean(axis=1)
    importance = (sds[-levels:, :, 0] - expected[:, None]) ** 2 @ weights**2
    error = np.sqrt(importance + stats.sem(by_chain) ** 2)
    assert (abs(by_chain.mean(axis=0) - expected) < 4 * error).all()


@pytest.mark.parametrize(
    ("areas", "people", "centre", "spread"),
    [(3000, 40, -3, 0.5), (3000, 3, -1.5, 1), (1000, 20, -3, 2), (1000, 60, -6, 0.8)],
    ids=["usual", "tiny samples", "wide spread", "rare"],
)
def test_with_many_areas_the_binomial_sampler_mixes_and_matches_quadrature(
    areas, people, centre, spread
):
    rng = np.random.default_rng(4)
    cases = rng.binomial(people, expit(rng.normal(centre, spread, areas)))
    counts, repeats = np.unique(cases, return_counts=True)
    intercept, sd = np.meshgrid(centre + np.linspace(-0.8, 0.8, 81), np.arange(0.005, 2.6, 0.01))
    nodes, node_weights = roots_hermitenorm(60)
    log_odds = intercept[..., None] + sd[..., None] * nodes
    none = np.exp(-people * np.logaddexp(0, log_odds))
    log_posterior = -(intercept**2) / 50 - sd**2 / 2
    for count, times in zip(counts, repeats, strict=True):
        log_posterior += times * np.log((none * np.exp(count * log_odds)) @ node_weights)
    mean = np.average(sd, weights=softmax(log_posterior))
    error = np.sqrt(np.average((sd - mean) ** 2, weights=softmax(log_posterior)))

    trials, x = np.full(areas, float(people)), np.ones((areas, 1))
    sampler = BinomialSampler(cases[None] * 1.0, trials[None], x, None, 8, rng)
    draws = sampler.advance(450)["sds"][:, 50:, 0, 0]
    effective = array_stats.ess(draws)
    # A tenth of the draws count, by an estimate that sums some 30 noisy autocorrelations.
    assert effective > 0.1 * draws.size * np.exp(-4 * np.sqrt(2 * 61 / draws.size))
    assert abs(draws.mean() - mean) < 4 * error / np.sqrt(effective)
    assert draws.std() == pytest.approx(error, rel=3 / np.sqrt(effective))
