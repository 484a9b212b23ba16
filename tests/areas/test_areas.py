import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import companion as cp
from companion.areas import fit as areas_module
from companion.areas.direct import Direct
from companion.areas.layout import Layout
from companion.designs.design import fixed_sums
from tests.samples import design_of, labour_force

CENSUS = cp.datasets.simulate_census(people=120_000)
STRATA = CENSUS.groupby("stratum")
KNOWN = STRATA[["past_employment", "claimant_rate"]].first()
SAMPLE = cp.draw_sample(CENSUS, strata="stratum", rate=0.05, rng=1)
MODELS = ["normal", "binomial"]


def describe(sample, **options):
    return cp.Design(sample, weights="weight", strata="stratum", population="population", **options)


def fit(sample=SAMPLE, variables="employed", clusters=None, **options):
    options = {"domain": "state", "covariates": KNOWN, "draws": 2000, "rng": 1} | options
    return cp.fit_areas(describe(sample, clusters=clusters), variables, **options)


def errors_in_sds(found):
    names, domain = found.means.columns.unique(0), found.totals.columns.names[1]
    totals = found.totals[names]
    truth = CENSUS.groupby(domain, observed=True)[names].sum().unstack()
    return (totals.mean() - truth[totals.columns].to_numpy()) / totals.std()


def reduce(design, names):
    layout = Layout(design, "state", None, None)
    return Direct(design, layout, names)


@pytest.fixture(scope="module")
def joint():
    return fit(variables=["employed", "unemployed", "hours"])


def test_totals_add_up_the_strata_and_have_converged(joint):
    people = joint.means["hours"] * STRATA.size()
    by_state = people.T.groupby(STRATA["state"].first(), observed=True).sum().T
    np.testing.assert_allclose(joint.totals["hours"], by_state)
    assert joint.totals.shape == (2000, 24)
    assert joint.convergence.rhat < 1.01
    assert joint.convergence.ess >= 400


def test_related_variables_have_correlated_totals(joint):
    assert (joint.totals["employed"].corrwith(joint.totals["hours"]) > 0.8).all()


def test_the_model_is_closer_to_the_strata_than_their_own_samples(joint):
    table = joint.area_summary().loc["employed"]
    errors = table[["estimate", "direct"]].sub(STRATA["employed"].mean(), axis=0)
    assert errors["estimate"].std() < 0.5 * errors["direct"].std()


def test_intervals_cover_and_a_rare_variable_is_not_biased():
    scores = []
    for seed in range(16):
        sample = cp.draw_sample(CENSUS, strata="stratum", rate=0.05, rng=seed)
        found = fit(sample, ["employed", "unemployed"], rng=seed)
        national = found.totals["unemployed"].sum(axis=1)
        shift = (national.mean() - sample["weight"] @ sample["unemployed"]) / national.std()
        scores.append([(errors_in_sds(found).abs() < 1.96).mean(), shift])
    coverage, shifts = np.transpose(scores)
    assert coverage.mean() > 0.95 - 4 * max(stats.sem(coverage), np.sqrt(0.95 * 0.05 / 256))
    assert abs(shifts.mean()) < 0.05 + 4 * stats.sem(shifts)  # a negligible bias, in errors


@pytest.mark.parametrize("clusters", [None, "block"])
def test_direct_errors_are_the_designs(clusters):
    sample = cp.draw_sample(CENSUS, strata="stratum", clusters=clusters, rate=0.1, rng=2)
    design = describe(
        sample.assign(weight=sample["weight"] * sample["age"] / 45), clusters=clusters
    )
    direct, table = reduce(design, ["hours"]), design.mean("hours", by="stratum")
    np.testing.assert_allclose(direct.means[:, 0], table["estimate"])
    np.testing.assert_allclose(direct.variances[:, 0], table["standard_error"] ** 2)


def test_variances_are_pooled_unless_they_really_differ():
    direct = reduce(describe(SAMPLE), ["unemployed"])
    own = direct.variances[:, 0] / direct.factor
    assert direct.smoothed_variances().std() < own.std() / own.mean() / 3
    noise = np.random.default_rng(1).normal(size=len(SAMPLE))
    uneven = SAMPLE.assign(y=noise * np.where(SAMPLE["stratum"] % 2, 1, 3))
    ratios = reduce(describe(uneven), ["y"]).smoothed_variances()
    assert ratios[1::2].mean() > 4 * ratios[::2].mean()


def test_copies_of_a_person_in_a_cluster_add_no_information():
    single = SAMPLE.assign(home=range(len(SAMPLE)))
    once = reduce(describe(single), ["employed"])
    thrice = reduce(describe(pd.concat([single] * 3), clusters="home"), ["employed"])
    np.testing.assert_allclose(
        thrice.factor * thrice.unit_covariance, once.factor * once.unit_covariance
    )
    np.testing.assert_allclose(thrice.effective_sizes(), once.effective_sizes(), rtol=0.02)


def test_estimated_populations_put_their_error_into_the_totals():
    sample = cp.draw_sample(CENSUS, strata="stratum", clusters="block", rate=0.1, rng=3)
    estimated = fit(sample, clusters="block")
    given = fit(sample, clusters="block", sizes=STRATA.size())
    table = estimated.summary()
    # A small state's own error rests on a handful of blocks, so compare them over all states.
    modelled, direct = np.linalg.norm(table[["standard_error", "direct_error"]], axis=0)
    assert modelled == pytest.approx(direct, rel=0.1)
    assert np.linalg.norm(given.totals.std()) < 0.5 * modelled
    assert errors_in_sds(given).abs().max() < 4.5


def test_estimated_populations_of_crossing_domains_keep_their_covariance():
    totals = fit(domain="sex", covariates=None).totals["employed"].sum(axis=1)
    direct = describe(SAMPLE).total("employed")["standard_error"].item()
    assert totals.std() == pytest.approx(direct, rel=0.1)


def test_uneven_weights_in_one_state_leave_the_other_populations_exact():
    uneven = SAMPLE["weight"] * np.where(SAMPLE["state"] == "Elm", SAMPLE["age"] / 45, 1)
    found = fit(SAMPLE.assign(weight=uneven))
    people = found.means["employed"] * STRATA.size()
    by_state = people.T.groupby(STRATA["state"].first(), observed=True).sum().T
    exact = np.isclose(found.totals["employed"], by_state).all(axis=0)
    assert by_state.columns[~exact].tolist() == ["Elm"]


@pytest.mark.parametrize("group", ["state", "stratum", "sex"])
def test_the_sums_called_fixed_are_those_that_repeat_from_sample_to_sample(group):
    sizes = pd.Series(20, KNOWN.index)
    sizes[[7, 30]] = STRATA.size()[7], 1
    sums = []
    for seed in range(3):
        sample = cp.draw_sample(CENSUS, strata="stratum", size=sizes, rng=seed)
        sample["weight"] *= np.where(sample["stratum"] == 7, sample["age"] / 45, 1)
        sums.append(sample.groupby(group, observed=True)["weight"].sum())
    codes, labels = pd.factorize(sample[group], sort=True)
    found = fixed_sums(describe(sample, lonely="conservative"), codes, len(labels))
    np.testing.assert_array_equal(found, np.ptp(sums, axis=0) < 1e-6)


def test_strata_of_one_person_each_fix_nothing():
    sample = cp.draw_sample(CENSUS, strata="stratum", size=1, rng=1)
    design = describe(sample, lonely="conservative")
    assert not fixed_sums(design, pd.factorize(sample["sex"])[0], 2).any()


@pytest.mark.parametrize("model", MODELS)
def test_a_state_with_no_cases_is_not_taken_as_exact(model):
    sample = SAMPLE.assign(unemployed=SAMPLE["unemployed"].where(SAMPLE["state"] != "Willow", 0))
    found = fit(sample, "unemployed", model=model)
    draws, one_case = (
        found.totals["unemployed", "Willow"],
        sample.groupby("state", observed=True)["weight"].mean(),
    )
    assert draws.median() > 0
    assert draws.quantile(0.975) > one_case["Willow"]
    assert (found.means >= 0).all(axis=None)


def test_the_binomial_model_answers_when_nobody_is_a_case():
    found = fit(SAMPLE.assign(rare=False), "rare", model="binomial", covariates=None)
    assert 0 < found.totals.sum(axis=1).quantile(0.975) < 3.7 / 0.05


def test_the_binomial_model_answers_when_a_kind_of_stratum_has_no_cases():
    remote = pd.DataFrame({"remote": KNOWN.index % 4 == 0}, KNOWN.index)
    sample = SAMPLE.assign(unemployed=SAMPLE["unemployed"].where(SAMPLE["stratum"] % 4 > 0, 0))
    shares = fit(sample, "unemployed", covariates=remote, model="binomial").means["unemployed"]
    rule_of_three = 3 / (SAMPLE["stratum"] % 4 == 0).sum()
    assert 0 < shares.loc[:, remote["remote"]].mean(axis=1).quantile(0.95) < rule_of_three


@pytest.mark.parametrize("model", MODELS)
def test_unsampled_strata_and_a_whole_unsampled_state_are_predicted(model):
    sample = SAMPLE[(SAMPLE["state"] != "Larch") & (SAMPLE["stratum"] != 5)]
    covariates = KNOWN.assign(state=STRATA["state"].first())
    found = fit(sample, covariates=covariates, sizes=STRATA.size(), model=model)
    table = found.summary().loc["employed"]
    assert errors_in_sds(found).abs().max() < 4
    assert table.loc["Larch", "cv"] > table["cv"].median()
    assert table.loc["Larch", "n"] == 0
    assert np.isnan(found.area_summary().loc[("employed", 5), "direct"])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("domain", ["stratum", "sex"])
def test_domains_may_be_the_strata_or_cut_across_them(domain, model):
    found = fit(domain=domain, covariates=None, model=model)
    assert found.spreads.columns.tolist() == [("employed", "area")]
    table = found.summary().loc["employed"]
    truth = CENSUS.groupby(domain, observed=True)["employed"].sum()[table.index]
    missed = ~truth.between(table["low"], table["high"])
    assert missed.sum() <= stats.binom.isf(1e-4, len(table), 0.05)
    assert (abs(table["estimate"] - truth) < 4.5 * table["direct_error"].max()).all()


def test_a_stratum_counted_in_full_is_exact():
    rates = pd.Series(0.05, KNOWN.index).mask(KNOWN.index == 7, 1)
    means = fit(cp.draw_sample(CENSUS, strata="stratum", rate=rates, rng=1)).means
    np.testing.assert_allclose(means["employed", 7], STRATA["employed"].mean()[7])


def test_the_log_weight_removes_the_bias_of_rates_that_follow_the_variable():
    employment = STRATA["employed"].mean()
    rates = (employment > employment.median()).map({True: 0.02, False: 0.15})
    sample = cp.draw_sample(CENSUS, strata="stratum", rate=rates, rng=1)
    guarded, plain = (
        fit(sample, covariates=None, log_weight=choice).totals.sum(axis=1).mean()
        for choice in (True, False)
    )
    direct = sample["weight"] @ sample["employed"]
    assert abs(guarded - direct) < 0.25 * (direct - plain)


def test_row_order_and_units_do_not_matter_and_the_input_is_unchanged():
    sample, covariates = SAMPLE[::-1].assign(hours=SAMPLE["hours"] * 60), KNOWN[::-1] * 100
    before = sample.copy(), covariates.copy()
    minutes = fit(sample, "hours", covariates=covariates).totals
    np.testing.assert_allclose(minutes / 60, fit(variables="hours").totals, rtol=1e-6)
    pd.testing.assert_frame_equal(sample, before[0])
    pd.testing.assert_frame_equal(covariates, before[1])


def test_chains_that_have_not_converged_raise(monkeypatch):
    monkeypatch.setattr(areas_module, "_FEWEST_STEPS", 10)
    monkeypatch.setattr(areas_module, "_MOST_STEPS", 20)
    with pytest.raises(cp.ConvergenceError, match="the totals"):
        fit(draws=10)


def test_it_prints_and_plots():
    found = fit(SAMPLE.assign(state=SAMPLE["state"].cat.rename_categories({"Elm": "<b>"})))
    assert "&lt;b&gt;" in found._repr_html_()
    assert "R-hat" in repr(found)
    direct, model = found.plot_shrinkage("employed").lines
    np.testing.assert_allclose(direct.get_ydata(), SAMPLE.groupby("stratum")["employed"].mean())
    np.testing.assert_allclose(model.get_ydata(), found.means.mean())
    plt.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "Hours"}, "Did you mean 'hours'"),
        ({"variables": []}, "at least 1"),
        ({"variables": "sex"}, "must hold numbers"),
        ({"variables": "past_employment"}, "does not vary"),
        ({"variables": ["employed", "idle"]}, "'idle' follows from 'employed'"),
        ({"variables": "hours", "model": "binomial"}, "0 or 1"),
        ({"variables": "gappy"}, "'gappy' is blank"),
        ({"covariates": KNOWN.reset_index(drop=True)}, "100.*Only in covariates: 0"),
        ({"covariates": KNOWN.assign(same=1)}, "'same' is constant"),
        ({"covariates": pd.concat([KNOWN, KNOWN])}, "several rows"),
        ({"covariates": ["age"]}, "pandas object"),
        ({"sizes": STRATA.size().iloc[1:]}, "Only in the data: 1"),
        ({"sizes": pd.concat([STRATA.size(), pd.Series({101: 5})])}, "column 'state'"),
        ({"sizes": STRATA.size() * 0}, "no population"),
        ({"draws": 10**8}, "limit"),
    ],
)
def test_bad_input_is_named(options, message):
    sample = SAMPLE.assign(
        idle=1 - SAMPLE["employed"], gappy=SAMPLE["age"].where(SAMPLE["age"] > 20)
    )
    with pytest.raises(ValueError, match=message):
        fit(sample, **options)


def test_covariates_by_position_and_sizes_as_shares_are_refused():
    design = design_of(labour_force())
    known = pd.DataFrame({"stratum": [5, 4, 3, 2, 1, 0], "x": [3, 1, 4, 1, 5, 9]})
    with pytest.raises(ValueError, match="set_index"):
        cp.fit_areas(design, "hours", domain="state", covariates=known)
    with pytest.raises(ValueError, match="must count people"):
        cp.fit_areas(design, "hours", domain="state", sizes=pd.Series(1 / 6, range(6)))


def test_hundreds_of_areas_of_two_people_converge_quickly(monkeypatch):
    monkeypatch.setattr(areas_module, "_MOST_STEPS", 2000)
    rng = np.random.default_rng(1)
    area, truth = np.arange(500) % 250, rng.normal(0, 0.3, 250)
    frame = pd.DataFrame({"area": area, "y": rng.normal(truth[area])})
    found = cp.fit_areas(cp.Design(frame, strata="area"), "y", domain="area", draws=500, rng=rng)
    errors = found.area_summary()[["estimate", "direct"]].sub(truth, axis=0)
    assert errors["estimate"].std() < 0.6 * errors["direct"].std()
    assert found.spreads.min().item() < 0.3 < found.spreads.max().item()
