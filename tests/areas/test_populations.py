"""The domains' populations travel with the draws, and turn them into rates."""

import io

import numpy as np
import pandas as pd
import pytest

import companion as cp

AREAS = pd.Series(1000, range(40))


def households(seed, homes=160):
    rng = np.random.default_rng(seed)
    area = np.r_[AREAS.index, rng.integers(0, len(AREAS), homes - len(AREAS))]
    frame = pd.DataFrame({"home": np.repeat(range(homes), 2), "area": np.repeat(area, 2)})
    frame["employed"], frame["old"] = rng.random((2, len(frame))) < [[0.9], [0.5]]
    return frame.assign(w=AREAS.sum() / len(frame))


def fit(design, **options):
    return cp.fit_areas(design, "employed", domain="area", draws=1000, rng=1, **options)


def test_populations_that_the_strata_fix_are_left_out_unless_others_are_given():
    design = cp.Design(households(1), weights="w", strata="area")
    sums = design.data.groupby("area")["w"].sum()
    assert "(people)" not in fit(design).totals
    assert "(people)" not in fit(design, sizes=sums).totals
    np.testing.assert_array_equal(fit(design, sizes=AREAS).totals["(people)"], 1000)


def test_known_populations_are_constants_and_the_others_are_drawn_about_their_estimates():
    frame = households(2).assign(first=lambda x: x["area"] == 0)
    design = cp.calibrate(cp.Design(frame, weights="w", clusters="home"), known={"first": 900})
    saved = io.StringIO(fit(design).totals.to_csv())
    people = pd.read_csv(saved, header=[0, 1], index_col=0)["(people)"]
    assert np.ptp(people["0"]) == 0
    assert people["0"].iloc[0] == pytest.approx(900)
    direct = design.total(by="area").iloc[1:]
    np.testing.assert_allclose(people.mean()[1:], direct["estimate"], rtol=0.25)
    errors = people.std()[1:].to_numpy() / direct["standard_error"]
    assert errors.median() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("model", ["normal", "binomial"])
@pytest.mark.parametrize("sizes", [None, AREAS])
def test_rates_are_the_totals_over_the_populations_and_stay_in_range(sizes, model):
    design = cp.Design(households(3), weights="w", clusters="home")
    areas = fit(design, sizes=sizes, model=model)
    draws, table = areas.totals["employed"] / areas.totals["(people)"], areas.summary(rates=True)
    assert draws.min(axis=None) >= 0
    assert draws.max(axis=None) <= 1
    np.testing.assert_allclose(table["estimate"], draws.mean())
    np.testing.assert_allclose(table["direct"], design.mean("employed", by="area")["estimate"])
    assert table[["low", "high"]].stack().between(0, 1).all()
    assert set(table["kind"]) == {"share"}
    assert areas.summary().index.unique("variable").tolist() == ["employed"]


def test_an_area_with_no_sample_has_the_models_rate_and_its_own_population():
    rng, x = np.random.default_rng(4), pd.DataFrame({"x": np.linspace(0.05, 0.6, 40)})
    frame = pd.DataFrame({"area": np.repeat(range(1, 39), 50), "w": 100.0})
    frame["employed"] = rng.random(len(frame)) < x["x"].to_numpy()[frame["area"]]
    sizes = pd.Series(5000, x.index).mask(x.index == 39, 300)
    areas = fit(cp.Design(frame, weights="w", strata="area"), covariates=x, sizes=sizes)
    ends = areas.summary(rates=True).loc["employed"].loc[[0, 39]]
    assert (abs(ends["estimate"] - [0.05, 0.6]) < 4 * ends["standard_error"]).all()
    assert ends["direct"].isna().all()
    np.testing.assert_array_equal(areas.totals["(people)"].mean(), sizes)


def test_given_sizes_weight_the_strata_of_a_domain_whatever_the_weights():
    rng, sizes = np.random.default_rng(5), pd.Series([9000, 1000] * 4)
    frame = pd.DataFrame({"stratum": np.repeat(range(8), 60)})
    frame["area"] = frame["stratum"] // 2
    frame["employed"] = rng.random(len(frame)) < 0.8 - 0.6 * (frame["stratum"] % 2)
    table = fit(cp.Design(frame, strata="stratum"), sizes=sizes).summary()
    right = cp.Design(
        frame.assign(w=frame["stratum"].map(sizes) / 60), weights="w", strata="stratum"
    )
    expected = right.total("employed", by="area")[["estimate", "standard_error"]]
    np.testing.assert_allclose(table[["direct", "direct_error"]], expected)
