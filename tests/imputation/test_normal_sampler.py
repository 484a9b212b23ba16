"""The sampler against its own model: a joint-distribution test, and exact answers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from companion.imputation.normal.model import Conditionals, NormalModel, Parameters, Prior
from companion.imputation.normal.sampler import NormalSampler

SURVEYS, PEOPLE, WIDTH, TERMS = 4, 14, 4, 3
FAMILIES = [np.array([0]), np.array([1, 2])]
PRIOR = Prior(
    psi_df=8,
    psi_scale=4.0,
    beta_sd=np.full((2, WIDTH), 0.4),
    sigma_scale=np.full(WIDTH, 0.3),
    scale_df=4,
)


def draw_slopes(rng):
    """Draw one column's slopes and their precisions."""
    precisions = rng.chisquare(PRIOR.family_df, TERMS) / PRIOR.family_df
    for family in FAMILIES:
        precisions[family] /= rng.normal() ** 2
    return rng.normal(0, precisions**-0.5), precisions


def draw_parameters(linked, covariates, rng):
    """Draw from the prior, written without the package's conditionals."""
    root = np.zeros((WIDTH, WIDTH))
    for j in range(WIDTH):
        parents = np.flatnonzero(linked[j, :j])
        root[j, j] = np.sqrt(rng.chisquare(PRIOR.psi_df - WIDTH + 1 + len(parents)))
        root[j, parents] = rng.normal(size=len(parents))
    scale = PRIOR.psi_scale * rng.chisquare(PRIOR.scale_df, WIDTH) / PRIOR.scale_df
    root /= np.sqrt(scale)
    beta = rng.normal(0, PRIOR.beta_sd)
    sigma = PRIOR.sigma_scale * np.abs(rng.standard_t(PRIOR.sigma_df, WIDTH))
    slopes, precisions = np.transpose([draw_slopes(rng) for _ in range(WIDTH)], (1, 0, 2))
    gamma = np.linalg.solve(root, slopes).T
    mu = rng.normal(covariates @ beta, sigma)
    return Parameters(mu[None], beta[None], sigma[None], gamma[None], root[None], precisions[None])


def draw_data(model, state, blank, rng):
    x = model.x.toarray() - model.x_means[model.survey]
    noise = np.linalg.solve(state.root[0], rng.normal(size=blank.shape))
    z = (state.mu[0, model.survey] + x @ state.gamma[0]).T + noise
    return replace(model, y=np.where(blank, np.nan, z).T), z


def summary(state):
    psi = state.psi[0]
    return np.concatenate(
        [
            np.log(np.diag(psi)),
            psi[np.triu_indices(WIDTH, 1)],
            np.log(state.sigma[0]),
            state.beta.ravel(),
            state.gamma.ravel(),
            np.log(state.slope_precisions[0]).ravel(),
            state.mu[0, [0, -1]].ravel(),
        ]
    )


def joint_test_scores(unlinked, replications, steps, rng):
    """Start at the truth, which is an exact posterior draw, and see that it stays one.

    The parameters and the completed data before and after the steps have one joint distribution,
    so any function of them changes by zero on average. This gives each change's z score.
    """
    survey = np.repeat(np.arange(SURVEYS), PEOPLE)
    covariates = np.column_stack([np.ones(SURVEYS), np.linspace(-1, 1, SURVEYS)])
    x = rng.normal(size=(len(survey), TERMS))
    blank = rng.random((WIDTH, len(survey))) < 0.2
    blank[3, survey < 2] = blank[2, survey == 3] = True
    linked = ~np.eye(WIDTH, dtype=bool)
    for j, k in unlinked:
        linked[j, k] = linked[k, j] = False
    means = x.reshape(SURVEYS, PEOPLE, TERMS).mean(axis=1)
    everyone = np.ones_like(blank.T)
    predictors, parents = sparse.csr_array(x), np.tril(linked, -1)
    design = NormalModel(
        everyone * 0.0, everyone, parents, survey, covariates, predictors, FAMILIES, PRIOR
    )

    def features(state, z):
        gaps = z.T - state.mu[0, survey] - (x - means[survey]) @ state.gamma[0]
        white = gaps @ state.root[0].T
        shifts = (state.mu[0] - covariates @ state.beta[0]) / state.sigma
        fit = [(white.T @ white)[np.triu_indices(WIDTH)], white.sum(axis=0), x[:, 0] @ white]
        slopes = (state.root @ state.gamma.mT) ** 2 * state.slope_precisions
        fit.append(np.log([*slopes[0].sum(axis=1), slopes.sum()]))
        spread = np.tanh(summary(state)) ** 2
        return np.concatenate([np.arcsinh(summary(state)), spread, *fit, (shifts**2).sum(axis=0)])

    changes = []
    for _ in range(replications):
        state = draw_parameters(linked, covariates, rng)
        model, z = draw_data(design, state, blank, rng)
        before = features(state, z)
        sampler = NormalSampler(model, state, rng)
        for _ in range(steps):
            sampler.step()
        completed = next(sampler.completions(1, 0))
        changes.append(features(sampler.state, completed.T) - before)
    changes = np.array(changes)[:, np.any(changes, axis=0)]
    return changes.mean(axis=0) / stats.sem(changes, axis=0)


@pytest.mark.parametrize("unlinked", [[(3, 1)], []])
def test_steps_keep_the_joint_distribution_of_parameters_and_data(unlinked):
    scores = joint_test_scores(unlinked, 150, 3, np.random.default_rng(1))
    assert np.abs(scores).max() < stats.norm.isf(1e-4 / 2 / len(scores))


@given(st.integers(0, 1000), st.integers(1, 6))
def test_each_block_gets_the_inverse_of_its_own_part_of_psi(seed, width):
    rng = np.random.default_rng(seed)
    root, carried = np.tril(rng.normal(size=(width, width)), -1), rng.random((3, width)) < 0.6
    root += np.eye(width)
    psi = np.linalg.inv(root.T @ root)
    precisions = Conditionals.of(root[None], carried).precision[0]
    for found, own in zip(precisions, carried, strict=True):
        expected = np.zeros_like(psi)
        expected[np.ix_(own, own)] = np.linalg.inv(psi[np.ix_(own, own)])
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_cross_products_of_an_absent_item_match_those_of_filled_rows():
    rng = np.random.default_rng(3)
    chains, people = 2000, 12
    seen = rng.normal(size=people) + 1
    y = np.column_stack([seen, np.full(people, np.nan)])
    survey, no_x = np.zeros(people, int), sparse.csr_array((people, 0))
    model = NormalModel(
        y, ~np.isinf(y), np.tri(2, k=-1) > 0, survey, np.ones((1, 1)), no_x, [], PRIOR
    )
    state = Parameters.dispersed(replace(model, y=np.nan_to_num(y)), chains, rng)
    state.root[:] = np.linalg.inv(np.linalg.cholesky([[1, 0.6], [0.6, 1]]))
    rows = np.tile(np.diag([np.sqrt(seen @ seen), 0]), (chains, 1, 1, 1))
    drawn = NormalSampler(model, state, rng)._completed_products(rows)[:, 0]
    filled = rng.normal(0.6 * seen, 0.8, (chains, people))
    np.testing.assert_allclose(drawn[:, 0, 0], seen @ seen)
    assert stats.ks_2samp(drawn[:, 1, 0], filled @ seen).pvalue > 1e-4
    assert stats.ks_2samp(drawn[:, 1, 1], (filled**2).sum(axis=1)).pvalue > 1e-4
