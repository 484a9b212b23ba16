"""The draws and intervals, against importance sampling, theory and coverage."""

import numpy as np
import pandas as pd
import pytest

import companion as cp
from companion._core import intervals
from companion._core.chains import Standard
from companion.counts import kernels
from companion.counts.posterior import default_prior, hidden_variance
from tests.counts.tables import (
    YES,
    allowed_cells,
    chance,
    ess,
    fit_slovenia,
    importance_sample,
    two_questions,
)

COMPLETE = {"xx": 12, "xy": 3, "yx": 0, "yy": 6, "zx": 2, "zy": 4}


def test_slovenia_posterior(slovenia):
    frame = cp.datasets.slovenia().replace("DK", None)
    allowed, counts = allowed_cells(frame, slovenia.levels), frame["count"].to_numpy()
    # Plain data augmentation, with each report dealt straight to the cells.
    rng, theta, plain = np.random.default_rng(2), np.ones((200, 8)), []
    for _ in range(120):
        chances = allowed * theta[:, None]
        filled = rng.multinomial(counts, chances / chances.sum(axis=2, keepdims=True))
        theta = rng.gamma(filled.sum(axis=1) + 0.1)
        plain.append(theta[:, [3, 7]].sum(axis=1) / theta.sum(axis=1))
    plain, alpha = np.ravel(plain[20:], order="F"), slovenia.probability(YES)
    error = chance(plain.std(), ess(plain), ess(alpha.draws))
    assert alpha.estimate == pytest.approx(plain.mean(), abs=error)
    assert alpha.standard_error == pytest.approx(plain.std(), abs=error)
    assert (alpha.low, alpha.high) == pytest.approx(intervals.from_draws(plain), abs=2.7 * error)
    assert alpha.convergence.meets(Standard())
    assert len(alpha.draws) == 40_000


@pytest.mark.parametrize(
    ("partial", "zeros", "prior", "exact"),
    [
        ({"x?": 3, "y?": 4, "??": 5}, None, 0.3, True),
        ({"?x": 3, "?y": 4}, {"a": "y", "b": "x"}, 0.3, True),
        ({"x?": 3, "y?": 2, "?x": 4}, None, 0.3, False),
        ({"x?": 3, "y?": 2, "?x": 4}, None, 0.02, False),
        ({"y?": 2, "?x": 2, "Nx": 2, "N?": 3}, {"a": "y", "b": "x"}, 1, False),
    ],
)
def test_draws_match_importance_sampling(partial, zeros, prior, exact):
    table = two_questions(COMPLETE | partial)
    narrowed = {"N": ["y", "z"]} if "Nx" in partial else {}
    options = {"narrowed": {"a": narrowed}, "structural_zeros": zeros, "prior": prior}
    fit = cp.fit_table(table, counts="count", draws=40_000, rng=1, **options)
    assert (fit.convergence is None) == exact
    priors = np.where(np.arange(6) == 2, 0 if zeros else prior, prior).astype(float)
    allowed = allowed_cells(table, fit.levels, narrowed)
    theta, weights = importance_sample(allowed, table["count"].to_numpy(), priors)
    mean = weights @ theta
    sd = np.sqrt(weights @ (theta - mean) ** 2)
    least = min(ess(column) for column in fit.draws.to_numpy().T if column.any())
    error = chance(sd.max(), least, 1 / (weights @ weights))
    assert fit.draws.mean().to_numpy() == pytest.approx(mean, abs=error)
    assert fit.draws.std().to_numpy() == pytest.approx(sd, abs=error)
    if zeros:
        assert fit.mode["y", "x"] == fit.completed(rng=1).loc["y", "x"].sum() == 0
        impossible = fit.probability(zeros)
        assert (impossible.low, impossible.high, *fit.bounds(zeros)) == (0, 0, 0, 0)


def test_three_monotone_questions_in_any_order_agree_with_gibbs():
    poll = cp.datasets.slovenia()
    gaps = poll[["independence", "secession", "attendance"]].eq("DK").to_numpy()
    monotone = (gaps[:, :-1] <= gaps[:, 1:]).all(axis=1)
    exact = fit_slovenia(poll[monotone], draws=20_000)
    poll.loc[~monotone, "count"] = 0
    poll.loc[2, "count"] = 1  # one person who breaks the pattern
    gibbs = fit_slovenia(poll, draws=20_000)
    assert exact.convergence is None and gibbs.convergence is not None
    # The one person can move a cell by his own share.
    error = chance(exact.draws.std().max(), 20_000, gibbs.draws.apply(ess).min())
    assert (exact.draws.mean() - gibbs.draws.mean()).abs().max() < error + 1 / gibbs.people
    assert (exact.draws.std() - gibbs.draws.std()).abs().max() < error


@pytest.mark.parametrize("reported", [0, 1, 4])
def test_a_rare_event_gets_the_exact_binomial_limit(reported):
    table = two_questions({"xx": 70, "xy": 60, "yx": 70 - reported, "yy": reported})
    fit = cp.fit_table(table, counts="count", prior=1e-6, draws=40_000, rng=1)
    rare, common = fit.probability(a="y", b="y"), fit.probability([{"a": "x"}, {"b": "x"}])
    # Each limit is the exact one for some tail within simulation error of 2.5%.
    tails = 0.025 + np.array([-1, 1]) * chance(np.sqrt(0.025 * 0.975), 40_000)
    wide, narrow = (intervals.clopper_pearson(reported / 200, 200, 1 - 2 * x) for x in tails)
    for low, high in (rare.low, rare.high), (1 - common.high, 1 - common.low):
        assert wide[0] <= low <= narrow[0] and narrow[1] <= high <= wide[1]


def test_the_upper_limit_has_no_jump_where_its_correction_ends():
    def upper_limit(reported):
        table = pd.DataFrame({"a": ["x", "y"], "count": [reported, 1000 - reported]})
        return cp.fit_table(table, counts="count", draws=200_000, rng=1).probability(a="x").high

    steps = 1000 * np.diff([upper_limit(reported) for reported in range(8, 23)])
    assert steps.min() > 0.8  # about 1.15, and 0 if the prior person left all at once


def test_the_limit_for_an_unreported_event_rests_on_those_who_could_have_reported_it():
    table = two_questions({"xx": 250, "xy": 250, "yx": 3, "yy": 0, "y?": 497})
    unseen = cp.fit_table(table, counts="count", rng=1).probability(a="y", b="y")
    assert unseen.high == pytest.approx(0.5 * intervals.clopper_pearson(0, 3)[1], abs=0.04)


def test_intervals_cover_in_a_sparse_table():
    cells = pd.MultiIndex.from_product([range(3)] * 3, names=list("abc"))
    truth = pd.Series(np.random.default_rng(0).dirichlet(np.full(27, 0.7)), cells)
    events = [{"c": 0}, {"a": 1, "c": 2}, dict(zip("abc", truth.idxmin(), strict=True))]
    events.append(dict(zip("abc", (truth - 0.025).abs().idxmin(), strict=True)))
    shares = [truth.xs(tuple(x.values()), level=list(x), drop_level=False).sum() for x in events]

    def experiment(rng):
        people = cells[rng.choice(27, 80, p=truth)].to_frame(index=False)
        gap = rng.random(80) < 0.15 * (1 + people["a"])
        people = people.astype(pd.CategoricalDtype(range(3)))
        fit = cp.fit_table(people.assign(c=people["c"].mask(gap)), draws=2000, rng=rng)
        found = [fit.probability(event) for event in events]
        rows = [(x.estimate, x.low, x.high, p) for x, p in zip(found, shares, strict=True)]
        return pd.DataFrame(rows, columns=["estimate", "low", "high", "truth"])

    coverage = cp.coverage_study(experiment, replications=200, rng=1).summary()["coverage"]
    assert coverage.min() >= 0.95 - chance(np.sqrt(0.95 * 0.05), 200)


def test_a_sparse_table_converges_with_the_defaults():
    rng = np.random.default_rng(1)
    full = (rng.normal(size=(300, 1)) + rng.normal(size=(300, 8))) > 0
    people = pd.DataFrame(full, columns=list("abcdefgh")).mask(rng.random(full.shape) < 0.15)
    share = cp.fit_table(people, rng=1).probability(a=True)
    assert share.estimate == pytest.approx(full[:, 0].mean(), abs=chance(0.5, 300) * 0.15**0.5)
    assert np.sqrt(0.25 / 300) * (1 - chance(0.7, 400)) < share.standard_error < np.sqrt(0.25 / 150)


def test_slow_chains_run_longer_and_past_the_cap_they_raise(monkeypatch):
    # Almost nobody answered both, so the association between the questions mixes slowly.
    both = {"xx": 12, "xy": 12, "yx": 12, "yy": 12}
    table = two_questions(both | {"x?": 100, "y?": 100, "?x": 100, "?y": 100})
    fit = cp.fit_table(table, counts="count", draws=2000, rng=1)
    joint = fit.probability(a="x", b="x")
    assert len(joint.draws) >= 4000 and joint.convergence.meets(Standard())
    assert joint.standard_error == pytest.approx(joint.mode_standard_error, rel=chance(0.7, 400))
    assert fit.probability(a="x", b="x") == joint
    monkeypatch.setattr(kernels, "_MOST_THINNING", 1)
    with pytest.raises(cp.ConvergenceError, match=r"P\(a=x, b=x\).*fewer questions"):
        fit.probability(a="x", b="x")


def test_a_run_that_just_falls_short_is_extended_and_thinned():
    both = {"xx": 12, "xy": 12, "yx": 12, "yy": 12}
    table = two_questions(both | {"x?": 80, "y?": 80, "?x": 1})
    # About half of all runs fall short.
    fits = (cp.fit_table(table, counts="count", prior=1, draws=2000, rng=x) for x in range(30))
    fit = next(x for x in fits if x.convergence.chains * x.convergence.steps > 2000)
    assert len(fit.draws) == 2000
    spread = fit.draws["x"].sum(axis=1).std()
    assert spread == pytest.approx(np.sqrt(0.25 / 213), rel=chance(0.7, 400))


def test_equally_many_draws_of_two_events_are_paired():
    both = {"xx": 40, "xy": 10, "yx": 10, "yy": 40}
    table = two_questions(both | {"x?": 150, "y?": 150, "?x": 150, "?y": 150})
    lengths = set()
    for seed in range(8):
        fit = cp.fit_table(table, counts="count", draws=2000, rng=seed)
        same = fit.probability([{"a": "x", "b": "x"}, {"a": "y", "b": "y"}]).draws
        for a, b in both:
            cell = fit.probability(a=a, b=b).draws
            lengths.add(len(cell) == len(same))
            if len(cell) == len(same):
                assert abs(np.corrcoef(cell, same)[0, 1]) > 0.3
        if lengths == {True, False}:
            break
    assert lengths == {True, False}


def test_a_design_effect_multiplies_the_variance(slovenia):
    plain = slovenia.probability(YES)
    clustered = fit_slovenia(design_effect=2.2, draws=40_000).probability(YES)
    error = chance(clustered.standard_error, ess(clustered.draws), ess(plain.draws))
    # Against fewer people the prior counts for more, and pulls by 0.0003.
    assert clustered.estimate == pytest.approx(plain.estimate - 0.0003, abs=error)
    assert clustered.standard_error == pytest.approx(plain.standard_error * 2.2**0.5, abs=error)
    assert clustered.mode_standard_error == pytest.approx(clustered.standard_error, abs=error)
    published = pytest.approx((0.859, 0.904), abs=0.0005 + 2.7 * error)  # BDA3, rounded
    assert (clustered.low, clustered.high) == published


def test_weights_count_for_their_effective_size_whatever_their_scale():
    rng = np.random.default_rng(1)
    weight = rng.lognormal(size=500)
    people = pd.DataFrame({"a": rng.random(500) < 0.3 + 0.3 * (weight > 1), "w": 1e4 * weight})
    fit = cp.fit_table(people, weights="w", prior=0, draws=20_000, rng=1)
    share, size = np.average(people["a"], weights=weight), weight.sum() ** 2 / (weight @ weight)
    found = fit.probability(a=True)
    assert (found.mode, fit.people / fit.design_effect) == pytest.approx((share, size))
    assert found.standard_error == pytest.approx(
        np.sqrt(share * (1 - share) / (size + 2)), rel=chance(0.7, 20_000)
    )
    assert cp.fit_table(people, weights="w", design_effect=4).design_effect == 4


def test_completed_tables_keep_what_was_seen_and_pool_to_the_posterior(slovenia):
    tables = slovenia.completed(2000, rng=1)
    seen = cp.datasets.slovenia().set_index(list(slovenia.levels))["count"].loc[tables.index]
    assert (tables.sum() == 2074).all() and tables.ge(seen, axis=0).all(axis=None)
    shares = tables.xs(("Yes", "Yes"), level=list(YES)).sum() / 2074
    total = (shares * (1 - shares)).mean() / 2074 + shares.var()
    assert total**0.5 == pytest.approx(
        slovenia.probability(YES).standard_error, rel=chance(0.7, 2000)
    )


def test_one_seed_gives_one_answer():
    pd.testing.assert_frame_equal(fit_slovenia().draws, fit_slovenia().draws)


def test_answers_copied_from_single_donors_do_not_count_twice():
    # In each of 100 groups one person answered and one did not, so only 100 answers exist.
    answers = np.random.default_rng(1).random(100) < 0.5
    people = pd.DataFrame({"group": [*range(100)] * 2, "b": [*answers, *[None] * 100]})
    variance = answers.var()
    fit = cp.fit_table(people, questions=["group", "b"], rng=1)
    corrected = fit.probability(b=True)
    assert corrected.standard_error == pytest.approx(np.sqrt(variance / 100), rel=chance(0.7, 4000))
    unshifted = fit.sensitivity(b=True, towards={"b": False}, values=1).table["standard_error"]
    assert unshifted.item() == pytest.approx(np.sqrt(variance / 100), rel=chance(0.7, 2000, 4000))
    # A prior that the caller chose is left as it is.
    stated = cp.fit_table(people, prior=1 / 200, rng=1).probability(b=True)
    assert stated.standard_error == pytest.approx(np.sqrt(variance / 202), rel=chance(0.7, 4000))


def test_people_who_resemble_nobody_are_not_pulled_towards_equal_shares():
    answers = [True] * 5 + [False] * 45 + [None] * 50  # each person is alone in a group
    people = pd.DataFrame({"group": range(100), "b": answers})
    fit = cp.fit_table(people, questions=["group", "b"], rng=1)
    assert fit.probability(b=True).estimate == pytest.approx(0.1, abs=0.015)  # and not 0.3


def test_the_hidden_variance_is_its_formula():
    # In groups x and y, d = 2 answer and u = 3 do not. Half of those six are imputed an x.
    counts = two_questions({"xx": 2, "x?": 3, "yy": 2, "y?": 3, "zy": 10})
    table = cp.fit_table(counts, counts="count", rng=1)._table
    event = table.event({"b": "x"}, None, {})
    draws = np.tile([0.25, 0, 0, 0.25, 0, 0.5], (80, 1))
    d, u, v, n = 2, 3, 1 / 4, 20
    each_group = 2 * v * u * (d + u) / (d * (d + 1))
    found = hidden_variance(table.reports, event, draws, np.random.default_rng(1))
    assert found == pytest.approx(2 * each_group / n**2)


@pytest.mark.parametrize(
    ("counts", "weights"),
    [({"xx": 7, "yy": 1}, [1, 1, 1, 1]), ({"xx": 3, "yy": 1}, [4 * 4, 4 * 2, 2 * 4, 2 * 2])],
)
def test_the_default_prior_is_even_at_two_people_a_cell_and_follows_margins_at_one(counts, weights):
    table = cp.fit_table(two_questions(counts), counts="count", rng=1)._table
    prior = default_prior(table.reports, table.possible)
    assert prior == pytest.approx(np.divide(weights, sum(weights)))


def test_a_fraction_of_a_person_is_imputed_in_one_piece():
    """Spread over its cells, it would add nothing to the variance between imputations."""
    counts = two_questions({"xx": 5, "xy": 5, "yy": 5, "x?": 0.5})
    tables = cp.fit_table(counts, counts="count", design_effect=1, rng=1).completed(100, rng=1)
    assert set(tables.loc[("x", "x")]) == {5, 5.5}
