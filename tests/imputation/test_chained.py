"""The default model against a known truth. Each bound is about four standard errors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from scipy import linalg, special, stats

import companion as cp
from companion.imputation.chained import sampler, variances
from companion.imputation.chained.conditionals import discriminant_order
from companion.imputation.chained.multilevel import Multilevel
from companion.imputation.chained.regressions import splits
from tests.imputation.surveys import polls, with_blanks


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def blanked(values, share, rng):
    return pd.Series(values).mask(rng.random(len(values)) < share)


def assert_near(table, truth):
    assert (abs(table["estimate"] - truth) < 4 * table["standard_error"]).all(), table


def test_multilevel_draws_are_those_of_the_mixed_model_solved_whole(rng):
    surveys, terms, draws = 4, 3, 20_000
    covariates = np.column_stack([np.ones(surveys), np.linspace(-1, 1, surveys)])
    x = rng.normal(size=(surveys, 60, terms))
    hessians, gradient = x.mT @ x, rng.normal(0, 1, (surveys, terms))  # too short a step to damp
    groups, kinds = np.array([0, 1, 1]), np.zeros(terms, int)
    model = Multilevel(np.zeros(1), groups, kinds, covariates, np.arange(surveys))
    model.factor(hessians[None])
    step = model.step(np.tile(gradient[None, ..., None], draws))
    drawn = model.draw(step, None, rng).reshape(-1, draws)

    design = np.kron(covariates, np.eye(terms))
    prior = design @ np.diag(1 / model._b_precision.ravel()) @ design.T
    prior += np.diag(np.tile(1 / model._precision.ravel(), surveys))
    covariance = np.linalg.inv(np.linalg.inv(prior) + linalg.block_diag(*hessians))
    white = np.linalg.solve(
        np.linalg.cholesky(covariance), drawn - covariance @ gradient.reshape(-1, 1)
    )
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=5 / draws**0.5)
    np.testing.assert_allclose(np.cov(white), np.eye(surveys * terms), atol=7 / draws**0.5)


def test_a_learnt_variance_has_the_posterior_that_quadrature_gives(rng):
    effects, errors = rng.normal(0, 0.6, (8, 1)), np.full((8, 1), 0.3)
    found = variances.learn(errors**-2, effects / errors**2, np.ones((1, 1)), np.array([-1.0]), -2)
    grid = np.linspace(-8, 3, 2000)
    density = stats.norm.pdf(effects, 0, np.hypot(errors, np.exp(grid))).prod(axis=0)
    exact = np.average(grid, weights=density * stats.norm.pdf(grid, -2))
    assert found.mean() == pytest.approx(exact, abs=0.01)
    assert found.draw(rng, (10_000,)).mean() == pytest.approx(exact, abs=0.04)


def test_the_variances_of_duplicated_predictors_settle_and_do_not_swing(rng):
    surveys, copies = 60, 2
    x = np.ones((surveys, 400, 1 + copies))
    x[..., 1:] = rng.normal(size=(surveys, 400, 1))
    y = rng.normal(rng.normal(0, 0.5, (surveys, 1)) * x[..., 1])
    groups, asked = np.arange(1 + copies), np.arange(surveys)
    model = Multilevel(np.zeros(1), groups, 0 * groups, np.ones((surveys, 1)), asked)
    for _ in range(6):
        model.factor((x.mT @ x)[None])
        model.move(model.step((x.mT @ (y[..., None] - x @ model.theta[0, ..., None]))[None]))
        model.learn_variances(0)
    slopes = (x[..., 1] * y).sum(axis=1) / (x[..., 1] ** 2).sum(axis=1)
    total = np.exp(2 * model._log_between[0, 1:]).sum() ** 0.5
    assert total == pytest.approx(slopes.std(), rel=0.1)


@given(st.lists(st.integers(1, 500), min_size=2, max_size=12).map(np.array))
def test_the_splits_cut_once_between_each_pair_of_categories_and_first_near_the_middle(counts):
    found, below = splits(counts), counts.cumsum()[:-1]
    assert sorted(cut for _, cut, _ in found) == list(range(1, len(counts)))
    assert found[0] == (0, 1 + abs(2 * below - counts.sum()).argmin(), len(counts))


def test_the_order_is_that_of_fisher_s_discriminant():
    rng = np.random.default_rng(1)
    categories, places = rng.integers(6, size=3000), rng.permutation(6)
    x = rng.normal(size=(3000, 4)) + np.outer(places[categories], [0.5, -0.3, 0, 0.1])
    means = np.array([x[categories == k].mean(axis=0) for k in range(6)])
    axis = linalg.eigh(np.cov(means[categories].T), np.cov(x.T))[1][:, -1]
    expected = np.argsort(means @ axis).tolist()
    found = discriminant_order(categories, x, np.zeros(3000, int)).tolist()
    assert found in (expected, expected[::-1])


def test_categories_that_nothing_predicts_keep_their_order():
    categories = np.repeat(range(5), [50, 30, 11, 7, 3])
    found = discriminant_order(categories, np.ones((101, 1)), np.zeros(101, int))
    assert found.tolist() == [0, 1, 2, 3, 4]


def test_between_variance_is_that_of_the_posterior_of_a_share_and_of_a_mean(rng):
    full = pd.DataFrame({"yes": rng.random(1000) < 0.3, "y": rng.normal(size=1000)}).astype(float)
    for name in full:
        imputed = cp.impute(full[[name]].mask(full.index.to_series() >= 300), m=400, rng=rng)
        exact = full[name][:300].var() * (1 / 300 + 1 / 700)
        assert imputed.values(name).mean().var() == pytest.approx(exact, rel=4 * (2 / 400) ** 0.5)


@pytest.mark.parametrize("form", [float, pd.CategoricalDtype([1, 2, 3], ordered=True)])
def test_no_order_of_levels_is_trusted(form, rng):
    party = rng.integers(1, 4, 2000)
    pay = np.array([0, 40, 60, 40])[party] + rng.normal(0, 8, 2000)
    frame = pd.DataFrame({"pay": pay, "party": blanked(party, 0.3, rng).astype(form)})
    assert_near(cp.ImputedDesign(cp.impute(frame, rng=rng)).mean("pay", by="party"), [40, 60, 40])


@pytest.mark.parametrize("model", ["chained", "normal"])
def test_a_predictor_of_few_numbers_may_be_a_code(model, rng):
    region, means = rng.integers(5, size=2000), np.array([50, 70, 40, 70, 50])
    frame = pd.DataFrame({"region": region, "y": blanked(rng.normal(means[region], 10), 0.3, rng)})
    imputed = cp.impute(frame, predictors="region", model=model, rng=rng)
    assert_near(cp.ImputedDesign(imputed).mean("y", by="region"), means)


def test_a_subgroup_keeps_its_own_trend_and_the_plot_shows_it(rng):
    frame = pd.DataFrame({"poll": np.repeat(range(12), 1000), "young": rng.random(12_000) < 0.5})
    gaps = np.linspace(-0.3, 0.3, 12)
    yes = rng.random(12_000) < 0.5 + (frame["young"] - 0.5) * gaps[frame["poll"]]
    frame["yes"] = blanked(yes.astype("boolean"), 0.4, rng).mask(frame["poll"] == 0)
    options = {"survey": "poll", "covariates": "poll", "predictors": "young"}
    imputed = cp.impute(frame, **options, rng=rng)
    design = cp.ImputedDesign(imputed)
    table = design.mean("yes", by=["poll", "young"], minus={"young": False})
    assert_near(table, gaps)
    assert table["high"].iloc[0] < 0
    completed, _, observed = imputed.plot_means("yes", by="young").lines[3:]
    young = design.mean("yes", by="poll", where="young")["estimate"]
    np.testing.assert_allclose(completed.get_ydata(), young)
    answered = frame[frame["young"]].groupby("poll")["yes"].mean().astype(float)
    np.testing.assert_allclose(observed.get_ydata(), answered)
    plt.close("all")


def test_a_poll_that_oversampled_a_group_and_did_not_ask_keeps_the_group_s_answers(rng):
    poll = np.repeat(range(8), 800)
    member = rng.random(6400) < np.where(poll == 0, 0.8, 0.35)
    yes = pd.Series(rng.random(6400) < np.where(member, 0.9, 0.1), dtype="boolean").mask(poll == 0)
    frame = pd.DataFrame({"poll": poll, "member": member, "yes": yes})
    design = cp.ImputedDesign(cp.impute(frame, survey="poll", predictors="member", rng=rng))
    shares = design.mean("yes", by="member", where={"poll": 0})["estimate"]
    np.testing.assert_allclose(shares, [0.1, 0.9], atol=0.04)


def test_a_list_of_amounts_is_kept_to_below_a_spike_at_its_top(rng):
    x = rng.uniform(0, 30, 3000)
    brackets = 2.25 * np.where(x + rng.normal(0, 3, 3000) > 24, 40, np.minimum(x, 20).astype(int))
    frame = pd.DataFrame({"x": x, "y": np.where(x > 24, np.nan, brackets)})
    imputed = cp.impute(frame, applies={"y": None}, rng=rng)
    assert np.isin(imputed.values("y"), brackets).all()


def test_imputed_values_are_of_the_kind_that_was_observed(rng):
    x = rng.normal(size=3000)
    brackets = np.arange(1, 25) * 2.25
    full = pd.DataFrame(
        {
            "flag": (x + rng.normal(size=3000) > 1.5) * 1.0,
            "wages": np.where(rng.random(3000) < 0.7, 0, rng.lognormal(8 + x / 2, 1).round(-1)),
            "bracket": brackets[np.clip(12 + 3 * x + rng.normal(0, 4, 3000), 0, 23).astype(int)],
        }
    )
    imputed = cp.impute(with_blanks(full, list(full), 0.3).assign(x=x), rng=rng)
    flags, wages, codes = (imputed.values(name).to_numpy() for name in full)
    assert set(flags.ravel()) == {0, 1}
    assert wages.min() == 0
    assert not (wages % 10).any()
    assert (wages > 0).mean() == pytest.approx(0.3, abs=0.045)
    assert np.isin(codes, brackets).all()


@pytest.mark.parametrize(("share", "predictors"), [(0, None), (0, "age"), (0.02, None)])
def test_an_amount_may_have_a_curved_effect_although_some_of_it_is_blank(share, predictors, rng):
    age = rng.uniform(18, 85, 3000)
    skill = rng.normal(0, 10, 3000)
    pay = rng.normal(60 + skill - (age - 48) ** 2 / 20, 10)
    frame = pd.DataFrame({"skill": skill, "pay": blanked(pay, special.expit((age - 55) / 15), rng)})
    imputed = cp.impute(frame.assign(age=blanked(age, share, rng)), predictors=predictors, rng=rng)
    assert_near(cp.ImputedDesign(imputed).mean("pay", where="age > 70"), pay[age > 70].mean())


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_long_scale_is_not_pulled_to_its_middle_whatever_its_labels(shuffled, rng):
    x = rng.normal(size=(4000, 3))
    index = x.sum(axis=1) / 3**0.5
    rating = np.digitize(rng.normal(index) / 2**0.5, np.linspace(-1.65, 1.65, 10))
    labels = rng.permutation(11) if shuffled else np.arange(11)
    frame = pd.DataFrame(x).add_prefix("x")
    frame["rating"] = blanked(labels[rating], special.expit(index - 0.6), rng)
    design = cp.ImputedDesign(cp.impute(frame, rng=rng))
    design = design.assign(true=lambda frame: np.argsort(labels)[frame["rating"].astype(int)])
    assert_near(design.mean("true"), rating.mean())


@pytest.mark.parametrize(("levels", "between"), [(4, 0.4), (8, 0.4), (14, 0.3), (None, 0.1)])
def test_a_survey_that_did_not_ask_varies_about_as_much_as_the_others_do(levels, between, rng):
    poll = np.repeat(np.arange(31), 300)
    rating = rng.normal(rng.normal(0, between, 31)[poll])
    if levels:
        rating = np.digitize(rating, np.linspace(-2, 2, levels + 1)[1:-1])
    frame = pd.DataFrame({"poll": poll, "rating": pd.Series(rating).mask(poll == 0)})
    spread = frame.groupby("poll")["rating"].mean().std()
    imputed = cp.impute(frame, survey="poll", m=200, rng=rng)
    # The predictive distribution is Student's, and a matched amount adds its donors' error.
    expected = spread * np.sqrt((1 + 1 / 30) * 29 / 27 + (not levels) / 300 / spread**2)
    assert imputed.values("rating").mean().std() == pytest.approx(expected, rel=4 / np.sqrt(400))


def test_no_chain_runs_away_where_zeros_nearly_follow_from_each_other(rng):
    for _ in range(3):
        employed = rng.random(2000) < 0.6
        works = employed | (rng.random(2000) < 0.12)
        hours = works * np.where(rng.random(2000) < 0.45, 40, rng.gamma(5, 7, 2000).round())
        earns = works | (rng.random(2000) < 0.7)
        income = earns * rng.lognormal(9.5 + hours / 35, 1).round(-2)
        full = pd.DataFrame({"employed": employed * 1.0, "hours": hours, "income": income})
        imputed = cp.impute(full.mask(rng.random(full.shape) < 0.25), m=160, rng=rng)
        errors = (imputed.traces.groupby("chain").mean() - full.mean()) / full.std()
        assert (errors.abs() < 5 / np.sqrt(500)).all(axis=None)


def test_rare_heavy_tailed_amounts_that_predict_each_other_stay_in_scale(rng):
    for _ in range(5):
        wages = rng.lognormal(0, 2, 600)
        benefit = np.where(rng.random(600) < 0.08, rng.lognormal(0, 1.5, 600), 0)
        frame = pd.DataFrame({"wages": wages, "benefit": benefit})
        imputed = cp.impute(with_blanks(frame, list(frame), 0.3), m=8, rng=rng)
        assert imputed.values("wages").max(axis=None) < 30 * wages.max()


def test_one_exception_to_a_rule_does_not_blow_up_the_clusters_effects(rng):
    cluster, works = pd.Categorical(np.arange(1500) // 25), rng.random(1500) < 0.6
    hours = np.where(works ^ (np.arange(1500) == 0), rng.normal(38, 9, 1500).round(), 0)
    frame = pd.DataFrame({"cluster": cluster, "works": works * 1.0, "hours": hours})
    imputed = cp.impute(with_blanks(frame, ["works", "hours"], 0.3), predictors="cluster", rng=rng)
    assert np.mean([(x["works"] != (x["hours"] > 0)).mean() for x in imputed]) < 0.01


def test_imputations_follow_a_line_beyond_the_donors(rng):
    size = rng.gamma(2, 10, 1500)
    spend = pd.Series(3 * size + rng.normal(0, 2, 1500)).mask(size > rng.normal(30, 8, 1500))
    imputed = cp.impute(pd.DataFrame({"size": size, "spend": spend}), rng=rng)
    beyond = size > size[spend.notna()].max()
    filled = imputed.values("spend").loc[np.flatnonzero(beyond)].mean(axis=None)
    assert filled == pytest.approx(3 * size[beyond].mean(), rel=0.02)


@pytest.mark.parametrize("model", ["chained", "normal"])
@pytest.mark.parametrize("predictors", [None, "register"])
def test_the_prior_adds_no_noise_to_a_tight_relation(model, predictors, rng):
    frame = pd.DataFrame({"register": rng.normal(40_000, 10_000, 400)})
    frame["pay"] = blanked(frame["register"] + rng.normal(0, 100, 400), 0.4, rng)
    filled = cp.impute(frame, predictors=predictors, model=model, rng=rng).values("pay")
    assert filled.sub(frame["register"], axis=0).stack().std() == pytest.approx(100, abs=22)


@pytest.mark.parametrize("blank_together", [False, True])
def test_items_that_agree_for_nearly_everyone_agree_when_imputed(blank_together, rng):
    age = rng.normal(size=6000)
    labels = np.array(["retired", "unemployed", "student", "employed"])
    status = labels[np.digitize(age + rng.normal(size=6000), [-1.2, -0.9, 0])]
    paid = pd.array((status == "employed") ^ (np.arange(6000) % 333 == 0), dtype="boolean")
    blank = rng.random((2, 6000)) < special.expit(age - 1.5)
    blank[1] = blank[0] if blank_together else blank[1]
    frame = pd.DataFrame({"status": status, "paid": paid}).mask(blank.T).assign(age=age)
    imputed = cp.impute(frame, rng=rng)
    filled = pd.concat(completed[blank.any(axis=0)] for completed in imputed)
    assert ((filled["status"] == "employed") != filled["paid"]).mean() < 0.01
    assert_near(imputed.means().loc[[("all", "paid")]], paid.mean())


def test_three_items_that_nearly_fix_each_other_mix_whichever_two_are_missing(rng):
    def sweeps():
        status = rng.choice(["employed", "retired", "student"], 3000, p=[0.5, 0.3, 0.2])
        paid = (status == "employed") ^ (rng.random(3000) < 0.003)
        hours = np.where(rng.random(3000) < 0.003, 20, paid * rng.normal(38, 9, 3000).round())
        frame = pd.DataFrame({"status": status, "paid": paid * 1, "hours": hours})
        return cp.impute(frame.mask(rng.random(frame.shape) < 0.1), rng=rng).convergence.steps

    # A run is 20 sweeps, and is lengthened only if its chains disagree.
    assert np.mean([sweeps() for _ in range(16)]) < 35


def test_an_item_may_have_hundreds_of_levels_and_rare_ones_stay_rare(rng):
    job = np.where(rng.random(4000) < 0.5, 0, rng.integers(1, 200, 4000))
    pay = rng.normal(rng.normal(0, 2, 200)[job])
    frame = pd.DataFrame({"job": blanked(job, 0.1, rng).astype("category")})
    frame["pay"] = blanked(pay, 0.1, rng)
    imputed = cp.impute(frame, m=4, rng=rng)
    assert (imputed.values("job") == 0).mean(axis=None) == pytest.approx(0.5, abs=0.08)
    errors = imputed.values("pay").sub(pd.Series(pay), axis=0)[frame["job"].notna()].dropna()
    assert errors.to_numpy().std() == pytest.approx(2**0.5, abs=0.2)


def test_the_chains_do_not_inflate_a_rare_answer(rng):
    def share():
        frame = pd.DataFrame(rng.normal(size=(900, 5)))
        frame["yes"] = np.r_[np.arange(300) < 4, [np.nan] * 600]
        return cp.impute(frame, rng=rng).traces["yes"].mean()

    # Traces come before any borrowing. Normal draws about the mode would give 2.4%.
    assert np.mean([share() for _ in range(8)]) == pytest.approx(4.5 / 300, rel=0.3)


def test_a_long_list_of_clusters_keeps_their_differences(rng):
    cluster = np.repeat(np.arange(1000), 10)
    effects = rng.normal(size=1000)
    frame = pd.DataFrame({"cluster": pd.Categorical(cluster), "y": rng.normal(effects[cluster])})
    imputed = cp.impute(with_blanks(frame, ["y"], 0.4), predictors="cluster", m=4, rng=rng)
    own, completed = (x.groupby(cluster)["y"].mean().var() for x in (frame, imputed[3]))
    assert completed == pytest.approx(own, abs=0.11)


def test_a_rare_answer_that_few_clusters_give_stays_as_rare_in_a_long_run(rng):
    cluster = np.repeat(np.arange(300), 60)
    yes = rng.random(18_000) < special.expit(-7 + 2.2 * rng.normal(size=300)[cluster])
    frame = pd.DataFrame({"cluster": pd.Categorical(cluster), "yes": blanked(yes * 1, 0.3, rng)})
    filled = cp.impute(frame, predictors="cluster", m=200, rng=rng).values("yes")
    answered = frame.groupby(cluster)["yes"].mean().to_numpy()[cluster[filled.index]].sum()
    # With a flat prior on the overall rate, the predicted count is about the respondents'.
    assert filled.sum().mean() == pytest.approx(answered, abs=answered**0.5)


@pytest.mark.parametrize(("cases", "people", "sd"), [(0, 60, 2), (1, 60, 1), (9, 10, 2), (5, 9, 1)])
def test_a_level_s_effect_has_the_moments_and_draws_that_a_fine_grid_gives(cases, people, sd, rng):
    grid = np.linspace(-15, 15, 30_001)
    shares = special.expit(grid - 4)
    density = stats.binom.pmf(cases, people, shares) * stats.norm.pdf(grid, 0, sd)
    mean = np.average(grid, weights=density)
    spread = np.average((grid - mean) ** 2, weights=density) ** 0.5
    mode, share = grid[density.argmax()], shares[density.argmax()]
    curvature = people * share * (1 - share)
    effects = variances.Effects((20_000,))
    effects.mode += mode
    effects._precision = np.full(20_000, curvature + sd**-2)
    effects._curvature, effects._share = curvature, share
    found, variance = effects.moments()
    assert (found[0], variance[0] ** 0.5) == pytest.approx((mean, spread), abs=spread / 50)
    # Resampling among few candidates removes most of the normal curve's error, and not all.
    assert abs(effects.draw(rng).mean() - mean) < abs(mode - mean) / 3 + 4 * spread / 20_000**0.5


def test_an_item_that_the_stratum_fixes_takes_the_stratum_s_answer(rng):
    stratum = np.repeat(np.arange(30), 60)
    urban = pd.Series(stratum % 3 == 0, dtype="boolean")
    frame = pd.DataFrame({"stratum": pd.Categorical(stratum), "urban": blanked(urban, 0.2, rng)})
    filled = cp.impute(frame, predictors="stratum", applies={"urban": None}, rng=rng).values(
        "urban"
    )
    assert filled.eq(urban[filled.index], axis=0).mean(axis=None) > 0.95


@pytest.mark.parametrize("model", ["chained", "normal"])
def test_weights_enter_the_model_and_weight_its_means(model, rng):
    w = rng.choice([1.0, 10.0], 2000, p=[0.7, 0.3])
    y = rng.normal(50 + 10 * (w > 1), 5)
    frame = pd.DataFrame({"w": w, "y": blanked(y, 0.3, rng)})
    imputed = cp.impute(frame, weights="w", model=model, rng=rng)
    assert_near(imputed.means(), np.average(y, weights=w))
    assert imputed.variables == ["y", "w"]


def test_a_shift_is_applied_once_and_only_where_people_did_not_answer():
    frame = with_blanks(polls(4, 600), share=0.4).drop(columns="week")
    frame = frame.assign(c=pd.cut(frame["c"], [-9, -1, 1, 9], labels=list("xyz")))
    frame.loc[frame["poll"] == 0, "a"] = np.nan
    plain, shifted = (
        cp.impute(frame, survey="poll", shift=shift, rng=1) for shift in (None, {"a": 5})
    )
    gaps = (shifted.values("a") - plain.values("a")).to_numpy()
    np.testing.assert_allclose(
        gaps, 5 * (frame["poll"] > 0)[frame["a"].isna()].to_numpy()[:, None] * np.ones(20)
    )
    pd.testing.assert_frame_equal(shifted.values("b"), plain.values("b"))


def test_a_shift_multiplies_a_level_s_probability(rng):
    frame = pd.DataFrame(
        {"vote": blanked(rng.choice(list("abc"), 6000, p=[0.5, 0.3, 0.2]), 0.5, rng)}
    )
    filled = cp.impute(frame, shift={"vote": {"b": 0.7}}, rng=rng).values("vote").stack()
    tilted = frame["vote"].value_counts().sort_index() * np.exp([0, 0.7, 0])
    shares = filled.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(shares, tilted / tilted.sum(), atol=0.015)


def test_an_interaction_that_nobody_declared_is_kept(rng):
    frame = pd.DataFrame(rng.integers(0, 2, (8000, 2)), columns=["female", "married"])
    truth = np.array([[0.5, 0.9], [0.8, 0.5]])
    chance = truth[frame["female"], frame["married"]]
    frame["works"] = blanked((rng.random(8000) < chance) * 1.0, 0.4, rng)
    frame["pay"] = blanked(rng.normal(5 * chance), 0.4, rng)
    design = cp.ImputedDesign(cp.impute(frame, m=8, rng=rng))
    assert_near(design.mean("works", by=["female", "married"]), truth.ravel())
    assert_near(design.mean("pay", by=["female", "married"]), 5 * truth.ravel())


def test_a_threshold_is_kept(rng):
    income = rng.lognormal(10, 0.7, 8000)
    benefit = rng.random(8000) < np.where(income < 17_000, 0.7, 0.1)
    frame = pd.DataFrame({"income": income, "benefit": blanked(benefit * 1.0, 0.4, rng)})
    design = cp.ImputedDesign(cp.impute(frame, m=8, rng=rng)).assign(under="income < 17000")
    assert_near(design.mean("benefit", by="under", where="14000 < income < 20000"), [0.1, 0.7])


def test_an_amount_imputed_in_dollars_can_be_analysed_in_logs(rng):
    x = rng.normal(size=6000)
    pay = np.exp(10 + x + 0.6 * rng.normal(size=6000))
    y = 0.5 * np.log(pay) + 0.3 * rng.normal(size=6000)
    frame = pd.DataFrame({"x": x, "y": y, "pay": blanked(pay, special.expit(x - 0.7), rng)})
    table = cp.ImputedDesign(cp.impute(frame, rng=rng)).regress("y ~ np.log(pay) + x")
    assert_near(table.iloc[1:], [0.5, 0])


def test_a_derived_column_does_not_hold_its_source_in_place(rng):
    age = np.r_[rng.uniform(0, 2.5, 200), rng.uniform(2.5, 21, 550)]
    height = np.interp(age, [0, 0.5, 2, 4, 16, 21], [52, 68, 88, 105, 178, 183])
    height *= rng.lognormal(0, 0.04, 750)
    bmi = np.interp(age, [0, 0.5, 6, 21], [14, 17, 15.5, 22]) * rng.lognormal(0, 0.06 + age / 300)
    frame = pd.DataFrame({"age": age, "height": height, "weight": bmi * height**2, "bmi": bmi})
    blank = (age > 1.4) & (age < 2) & (rng.random(750) < 0.4)
    frame.loc[blank, ["height", "bmi"]] = np.nan
    filled = cp.impute(frame, rng=rng).values("height")
    assert filled.mean(axis=None) == pytest.approx(height[blank].mean(), abs=4)


@pytest.mark.parametrize("form", ["category", int])
def test_slopes_within_and_between_clusters_stay_apart(form, rng):
    school = np.repeat(range(400), 8)
    x = pd.Series(rng.normal(0.7 * rng.normal(size=400)[school]))
    between = x.groupby(school).transform("mean")
    y = rng.normal(0.3 * x + 1.5 * between + 0.2 * rng.normal(size=400)[school])
    frame = pd.DataFrame({"school": school, "x": x, "y": blanked(y, 0.5, rng)})
    imputed = cp.impute(frame.astype({"school": form}), predictors="school", rng=rng)
    design = cp.ImputedDesign(imputed, clusters="school")
    design = design.assign(between=lambda f: f["x"].groupby(school).transform("mean"))
    assert_near(design.regress("y ~ x + between").iloc[1:], [0.3, 1.5])


def test_an_item_of_the_cluster_has_one_value_in_each(rng):
    school, size = np.repeat(range(100), 20), rng.normal(size=100)
    frame = pd.DataFrame({"school": pd.Categorical(school), "y": rng.normal(0.5 * size[school])})
    frame["size"] = blanked(size[school], 0.2, rng).mask(school < 30)
    imputed = cp.impute(frame, predictors="school", rng=rng)
    for completed in imputed:
        assert (completed.groupby(school)["size"].nunique() == 1).all()
        np.testing.assert_array_equal(completed["size"][school >= 30], size[school[600:]])
    assert_near(cp.ImputedDesign(imputed, clusters="school").regress("y ~ size"), [0, 0.5])


def test_a_scale_keeps_its_correlations_in_a_small_sample(rng):
    def loss():
        scores = 0.84 * rng.normal(size=(80, 1)) + 0.85 * rng.normal(size=(80, 12))
        full = pd.DataFrame((3 + scores).round().clip(1, 5))
        filled = cp.impute(full.mask(rng.random(full.shape) < 0.25), m=4, rng=rng)
        return np.mean([full.corr() - completed.corr() for completed in filled])

    assert np.mean([loss() for _ in range(4)]) == pytest.approx(0, abs=0.06)


@pytest.mark.parametrize("answers", [14, 16])
def test_a_few_measurements_are_amounts_and_not_codes(answers, rng):
    def correlation():
        x = rng.normal(size=answers + 6)
        frame = pd.DataFrame({"x": x, "y": np.r_[[np.nan] * 6, rng.normal(x[6:], 0.4)]})
        return np.mean([done.corr().iloc[0, 1] for done in cp.impute(frame, m=4, rng=rng)])

    assert np.mean([correlation() for _ in range(10)]) == pytest.approx(1.16**-0.5, abs=0.06)


def test_the_gap_in_a_survey_that_did_not_ask_varies_as_the_others_gaps_do(rng):
    poll, age = np.repeat(range(21), 1000), rng.uniform(18, 90, 21_000)
    y = rng.normal(rng.normal(0, 0.01, 21)[poll] * (age - 54))
    frame = pd.DataFrame({"poll": poll, "age": age, "y": pd.Series(y).mask(poll == 0)})
    gaps = frame.groupby([age > 54, "poll"])["y"].mean().unstack().diff().iloc[1]
    filled = cp.impute(frame, survey="poll", m=100, rng=rng).values("y")
    drawn = filled.groupby(age[:1000] > 54).mean().diff().iloc[1]
    assert drawn.std() == pytest.approx(gaps.std() * (21 / 20) ** 0.5, rel=4 / 200**0.5)


def test_a_complete_column_that_never_varies_is_carried_along():
    frame = with_blanks(polls(1))[["a", "b"]]
    plain, wider = (cp.impute(x, m=2, rng=1) for x in (frame, frame.assign(year=2024, site="X")))
    pd.testing.assert_frame_equal(wider[1], plain[1].assign(year=2024, site="X"))


def test_a_failure_to_converge_names_the_items_and_levels(monkeypatch):
    monkeypatch.setattr(sampler, "_RHAT", 0.9)
    monkeypatch.setattr(sampler, "_MOST_SWEEPS", 0)
    frame = with_blanks(polls(1).assign(c=lambda x: np.where(x["c"] > 0, "up", "down")))
    with pytest.raises(cp.ConvergenceError, match=r"R-hat.*c=up"):
        cp.impute(frame[["a", "c"]], rng=1)


def test_the_result_pickles_and_has_traces_in_place_of_parameters():
    imputed = pickle.loads(pickle.dumps(cp.impute(with_blanks(polls(1))[["a", "b"]], m=3, rng=1)))
    assert len(imputed.plot_traces("a").lines) == 4
    plt.close("all")
    with pytest.raises(AttributeError, match="model='normal'"):
        _ = imputed.parameters
