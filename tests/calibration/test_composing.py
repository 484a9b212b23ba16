"""Known totals beside a model: their order, benchmarks, and domains with no sample."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from tests.samples import assert_mean_is, design_of, draws_for, draws_with, labour_force

SAMPLE = labour_force()
DESIGN, TOTALS = design_of(SAMPLE), draws_for(SAMPLE)
SEXES = {"sex": SAMPLE.groupby("sex")["weight"].sum() + np.array([300, -300])}
FIGURES = ["estimate", "standard_error", "low", "high"]


def test_a_second_calibration_keeps_the_first_ones_totals():
    jobs = {"job": {"a": 25_000, "b": 15_000, "c": 8_000, "d": 3_000}}
    first = cp.calibrate(DESIGN, known=SEXES, method="raking")
    final = cp.calibrate(cp.calibrate(first, known=jobs), TOTALS, domain="state", independent=True)
    for name, counts in (SEXES | jobs).items():
        assert_allclose(final.weights.groupby(SAMPLE[name]).sum(), pd.Series(counts))
        assert set(final.total(by=name)["status"]) == {"fixed"}
    assert_allclose(final.total("hours", by="state")["estimate"], TOTALS["hours"].mean())
    assert "tier" not in first.mean("income")


def test_raking_twice_is_raking_once():
    hours = {"hours": 1.02 * DESIGN.weights @ SAMPLE["hours"]}
    twice = cp.calibrate(
        cp.calibrate(DESIGN, known=SEXES, method="raking"), known=hours, method="raking"
    )
    assert_allclose(
        twice.weights, cp.calibrate(DESIGN, known=SEXES | hours, method="raking").weights
    )


def test_known_totals_after_the_draws_join_them():
    modelled = cp.calibrate(DESIGN, TOTALS, domain="state").assign(long="hours > 40")
    both = cp.calibrate(DESIGN.assign(long="hours > 40"), TOTALS, domain="state", known=SEXES)
    after = cp.calibrate(modelled, known=SEXES)
    assert_allclose(*(x.mean("long", by="job")[FIGURES] for x in (after, both)))
    with pytest.raises(ValueError, match="already calibrated to draws"):
        cp.calibrate(modelled, TOTALS, domain="state")


@pytest.mark.parametrize("by", ["state", "sex", ["stratum", "job", "sex"]])
def test_a_model_of_weights_that_fall_short_is_refused_in_every_order(by):
    sample = labour_force(6000)
    design, draws = design_of(sample), draws_for(sample)
    known = {by if isinstance(by, str) else tuple(by): sample.groupby(by)["weight"].sum() / 0.9}
    weighted = cp.calibrate(design, known=known)
    for wrong in (
        lambda: cp.calibrate(design, draws, domain="state", known=known),
        lambda: cp.calibrate(cp.calibrate(design, draws, domain="state"), known=known),
        lambda: cp.calibrate(weighted, draws, domain="state"),
    ):
        with pytest.raises(ValueError, match="Weight first, then model"):
            wrong()
    right = cp.calibrate(
        weighted, cp.fit_areas(weighted, "employed", domain="state", rng=1).totals, domain="state"
    )
    rate = right.mean("employed").iloc[0]
    assert (
        abs(rate["estimate"] - design.mean("employed")["estimate"].item()) < rate["standard_error"]
    )


@pytest.mark.parametrize("form", ["total", "labels", "crossed"])
def test_a_known_total_conditions_the_draws(form):
    benchmark, people = 1.01 * TOTALS["employed"].sum(axis=1).mean(), DESIGN.weights.sum()
    split = pd.Series({True: benchmark, False: people - benchmark})
    known = {
        "total": {"employed": benchmark},
        "labels": {"employed": split},
        "crossed": {("sex", "employed"): pd.concat({"Female": split / 2, "Male": split / 2})},
    }[form]
    a, covariance = (TOTALS.columns.get_level_values(0) == "employed") * 1.0, TOTALS.cov()
    expected = TOTALS + np.outer(benchmark - TOTALS @ a, covariance @ a / (a @ covariance @ a))
    final = cp.calibrate(DESIGN, TOTALS, domain="state", known=known)
    for name in "employed", "hours":
        table = final.total(name, by="state")
        assert_allclose(table[FIGURES[:2]].T, expected[name].agg(["mean", "std"]))
    assert final.total("employed")[["estimate", "status"]].iloc[0].tolist() == [
        pytest.approx(benchmark),
        "fixed",
    ]
    assert set(final.constraints["status"]) == {"met", "redundant"}
    assert_allclose(final.constraints["achieved"], final.constraints["target"])


def test_which_cells_keep_the_models_own_interval():
    def kinds(sample, **options):
        final = cp.calibrate(design_of(sample), TOTALS, domain="state", **options)
        return final.mean("employed", by="state", margins=True)["interval"].tolist()

    assert kinds(SAMPLE) == kinds(SAMPLE, fix_population=False) == ["fab"] * 4
    assert kinds(SAMPLE, independent=True) == ["credible"] * 4
    few = SAMPLE[(SAMPLE["state"] != "East") | (SAMPLE.index < 24)]
    assert (
        kinds(few.assign(weight=few["weight"] * np.where(few["state"] == "East", 50, 1)))[0]
        == "credible"
    )


def test_a_flat_prior_gives_the_direct_interval():
    direct, rng = DESIGN.total("income", by="state"), np.random.default_rng(1)
    noise = np.linalg.qr(np.insert(rng.normal(size=(500, 3)), 0, 1, axis=1))[0][:, 1:] * 499**0.5
    draws = direct["estimate"].to_numpy() + direct["standard_error"].to_numpy() * noise
    totals = pd.concat({"income": pd.DataFrame(draws, columns=direct.index)}, axis=1)
    table = cp.calibrate(DESIGN, totals, domain="state").total("income", by="state")
    assert_allclose(table[FIGURES], direct[FIGURES], rtol=0.02)


def schools(seed):
    rng = np.random.default_rng(seed)
    county = np.repeat(range(30), [600] * 5 + [50] * 25)
    kind = rng.choice(["E", "H"], len(county))
    score = rng.normal(560 + 80 * (kind == "H"), 60)
    return pd.DataFrame({"county": county, "region": county // 15, "kind": kind, "score": score})


@pytest.mark.parametrize("counties_known", [False, True])
def test_known_populations_of_unsampled_counties_are_no_sign_of_the_wrong_order(counties_known):
    population = schools(1).assign(county=lambda x: x.index // 15)
    sample = cp.draw_sample(population, strata="kind", size=200, rng=1)
    design = cp.Design(sample, weights="weight", strata="kind", population="population")
    sizes = population.groupby("county").size()
    totals = cp.fit_areas(design, "score", domain="county", sizes=sizes, draws=200, rng=1).totals
    known = {"county": sizes} if counties_known else {"kind": population["kind"].value_counts()}
    mean = cp.calibrate(design, totals, domain="county", known=known).mean("score").iloc[0]
    assert abs(mean["estimate"] - population["score"].mean()) < 4 * mean["standard_error"] < 20


@pytest.mark.parametrize("counties_known", [False, True])
def test_counties_with_no_sample_leave_the_other_estimates_right(counties_known):
    population, rng = schools(1), np.random.default_rng(2)
    sample = cp.draw_sample(population, strata="kind", size=50, rng=1)
    design = cp.Design(sample, weights="weight", strata="kind", population="population")
    true = population.groupby("county")["score"].sum()
    totals = pd.concat({"score": pd.DataFrame(rng.normal(true, true / 100, (200, 30)))}, axis=1)
    known = {x: population.groupby(x).size() for x in ["kind", "county"][: 1 + counties_known]}
    final = cp.calibrate(design, totals, domain="county", known=known, independent=True)

    means, counts = final.mean("score", by="kind"), final.total(by="kind")
    gaps = means["estimate"] - population.groupby("kind")["score"].mean()
    assert (abs(gaps) < 4 * means["standard_error"]).all()
    assert (means["standard_error"] < 2 * design.mean("score", by="kind")["standard_error"]).all()
    assert_allclose(counts["estimate"], known["kind"])
    assert set(counts["status"]) == {"fixed"}
    absent = ~true.index.isin(sample["county"])
    assert_allclose(counts["unsampled"], 50 * absent.sum() / len(population), rtol=0.05)
    assert set(final.constraints.loc["kind", "status"]) == {"shared"}

    by_county = final.mean("score", by="county").sort_index()
    assert (by_county["status"] == "model only").tolist() == absent.tolist()
    assert (by_county["high"] - by_county["low"]).min() > 1  # even with one person
    assert by_county["low"].isna().tolist() == (absent & (not counties_known)).tolist()
    regions = final.total("score", by="region")["estimate"]
    assert regions["(not sampled)"] == pytest.approx(totals["score"].mean()[absent].sum())
    some = final.total("score", where="county >= 20 or county == 0")["estimate"].item()
    assert some == pytest.approx(totals["score"].mean().iloc[[0, *range(20, 30)]].sum())
    with pytest.raises(ValueError, match="weights do not meet"):
        final.release_weights()


@pytest.mark.parametrize("names", [["sex"], ["sex", "state"]])
def test_counts_never_force_a_domain_with_no_sample_to_vanish(names):
    sample = SAMPLE.query("state != 'North'")
    counted = SAMPLE if names == ["sex"] else sample
    weighted = cp.calibrate(
        design_of(sample), known={x: counted.groupby(x)["weight"].sum() for x in names}
    )
    final = cp.calibrate(weighted, TOTALS, domain="state", independent=True)
    table = final.total("hours", by="state").sort_index()
    assert_allclose(table["estimate"], TOTALS["hours"].mean())
    # The domain holds a third of the people, and its size is only inferred from its totals.
    assert final.total()["estimate"].item() == pytest.approx(SAMPLE["weight"].sum(), rel=1 / 6)


def test_one_sampled_school_fixes_nothing_but_the_known_count():
    sample = pd.DataFrame(
        {"county": [0] * 20 + [1], "score": np.arange(21.0), "sex": ["F", "M"] * 10 + ["F"]}
    )
    known = {"county": {0: 200, 1: 50}, "sex": {"F": 150, "M": 100}, "score": 3000}
    final = cp.calibrate(cp.Design(sample), known=known)
    assert set(final.total(by="county")["status"]) == {"fixed"}
    for table in (
        final.total("score", by="county"),
        final.mean("score", by="county"),
        final.total(by=["county", "sex"]),
    ):
        assert (table["high"] > table["low"]).all()


def test_tiny_domains_do_not_hide_the_sampling_error():
    # Each of 100 variables is a replication. Two totals use up two of each domain's four people.
    rng, names = np.random.default_rng(1), [f"y{k}" for k in range(100)]
    sample = pd.DataFrame(rng.normal(size=(400, 100)), columns=names)
    sample = sample.assign(domain=np.arange(400) // 4, x=rng.normal(10, 2, 400), weight=50)
    direct = 50 * sample.groupby("domain")["x"].sum()
    totals = pd.concat({"x": pd.DataFrame([direct - 1e-3, direct + 1e-3])}, axis=1)
    design = cp.Design(sample, weights="weight", strata="domain")
    final = cp.calibrate(design, totals, domain="domain", independent=True)
    # The design's own n / (n - 1) already makes up for the domains' populations.
    inflation = final.total("y0")["inflation"].item()
    assert inflation == pytest.approx(3 / 2)
    assert_mean_is(inflation * final.variances(sample[names].to_numpy()), 400 * 50**2)


@pytest.mark.parametrize("seed", range(3))
def test_known_totals_that_agree_are_neither_refused_nor_taken_for_a_benchmark(seed):
    # Equal weights add up with a steady rounding error, which the last small place inherits.
    rng = np.random.default_rng(seed)
    home = np.sort(rng.integers(0, 20_000, 45_000))
    place = np.where(home % 97 < 12, 1 + home % 97, 0)
    people = pd.DataFrame({"home": home, "place": place, "region": home % 6, "w": 111_301 / 19_700})
    people = people.assign(band=rng.integers(0, 4, len(home)), poor=rng.random(len(home)) < 0.2)
    known = {x: people[x].value_counts() * 6 for x in ("band", "region", "place")}
    design = cp.Design(people, weights="w", clusters="home")
    weighted = cp.calibrate(
        design, known={x: known[x] for x in ("band", "region")}, same_within="home"
    )
    truth = 6 * people.groupby("place")[["poor"]].sum().unstack()
    draws = pd.DataFrame(truth.to_numpy() * rng.normal(1, 0.03, (50, 13)), columns=truth.index)
    final = cp.calibrate(
        weighted, draws, domain="place", known={"place": known["place"]}, independent=True
    )
    assert_allclose(final.total("poor", by="place")["estimate"], draws["poor"].mean())


def test_a_confident_model_that_differs_from_the_weighted_sample_by_chance_is_not_refused():
    sample = labour_force(6000).assign(
        weight=lambda x: x["weight"] * np.where(x["sex"] == "Male", 0.8, 1)
    )
    known = {"sex": labour_force(6000).groupby("sex")["weight"].sum()}
    weighted = cp.calibrate(design_of(sample), known=known)
    direct = weighted.total("unemployed", by="state")
    means = direct["estimate"] - 2 * direct["standard_error"]  # which is near the uncorrected total
    draws = pd.concat({"unemployed": draws_with(means, direct["standard_error"] / 5)}, axis=1)
    table = cp.calibrate(weighted, draws, domain="state").total("unemployed", by="state")
    assert_allclose(table["estimate"], means)
