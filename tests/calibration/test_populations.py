"""Small domains of households, and the populations that travel with the draws."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from companion._core import fab
from tests.calibration.test_domain_intervals import LIMITS, evidence_from
from tests.samples import assert_mean_is, draws_with

AREAS, PEOPLE = 60, 1000
CHILDREN = {"child": {True: 0.4 * AREAS * PEOPLE, False: 0.6 * AREAS * PEOPLE}}


def households(rng, count=200, area=None):
    """Half are two adults and two children, 25% of them poor. The rest live alone, 8% poor."""
    area = rng.integers(0, AREAS, count) if area is None else area
    family = rng.random(len(area)) < 0.5
    homes = pd.DataFrame({"home": range(len(area)), "area": area, "region": area % 3})
    homes["poor"] = rng.random(len(area)) < np.where(family, 0.25, 0.08)
    people = homes.loc[homes.index.repeat(np.where(family, 4, 1))].reset_index(drop=True)
    people["child"], people["w"] = (
        people.groupby("home").cumcount() >= 2,
        AREAS * PEOPLE / 2.5 / len(area),
    )
    return cp.Design(people, weights="w", clusters="home")


def totals(people=PEOPLE):
    poor = draws_with(pd.Series(0.216 * PEOPLE, range(AREAS)), 10)
    sizes = poor * 0 + np.broadcast_to(people, AREAS)
    return pd.concat({"poor": poor * sizes / PEOPLE, "(people)": sizes}, axis=1)


EVERYWHERE = households(np.random.default_rng(1), area=np.arange(360) % AREAS)


def test_a_small_domain_keeps_its_weights_and_shares_the_whole_samples_regression():
    final, data = cp.calibrate(EVERYWHERE, totals(), domain="area"), EVERYWHERE.data
    slope, intercept = np.polyfit(data["poor"] * 1.0, data["child"] * 1.0, 1)
    sums = data.assign(one=1).groupby("area")[["one", "poor", "child"]].sum() * data["w"].iloc[0]
    expected = sums["child"] + intercept * (PEOPLE - sums["one"]) + slope * (216 - sums["poor"])
    assert_allclose(final.weights, data["w"])
    assert_allclose(final.total("child", by="area")["estimate"], expected)
    with pytest.raises(ValueError, match="too small a sample"):
        final.release_weights()


def test_one_small_domain_among_large_ones_still_releases_weights():
    area = np.repeat(range(3), [30, 300, 300])
    design = households(np.random.default_rng(1), area=area)
    direct = design.total("poor", by="area")
    draws = pd.concat(
        {"poor": draws_with(direct["estimate"], direct["standard_error"] / 9)}, axis=1
    )
    file = cp.calibrate(design, draws, domain="area").release_weights(2, rng=1)
    assert_allclose(file["weight"], design.weights)


def test_many_small_domains_leave_a_national_rate_unbiased():
    rng, shared, separate = np.random.default_rng(2), [], []
    for _ in range(25):
        design = households(rng, area=np.arange(480) % AREAS)
        weighted = cp.calibrate(design, known=CHILDREN, same_within="home")
        for found, bounds in (shared, None), (separate, (-np.inf, np.inf)):
            final = cp.calibrate(weighted, totals(), domain="area", bounds=bounds, independent=True)
            found.append(final.mean("poor", where="child")["estimate"].item())
    assert_mean_is(shared, 0.25)
    with pytest.raises(AssertionError):
        assert_mean_is(separate, 0.25)


def test_a_saved_file_gives_every_area_its_rate_and_its_population():
    saved = pd.read_csv(io.StringIO(totals().to_csv()), header=[0, 1], index_col=0)
    design = households(np.random.default_rng(3), 120)
    final = cp.calibrate(design, saved, domain="area")
    assert design.data["area"].nunique() < AREAS
    assert_allclose(final.mean("poor", by="area")["estimate"], 0.216)
    assert_allclose(final.total(by="area")["estimate"], PEOPLE)
    assert final.modelled == ["poor"]


def test_without_populations_no_rate_leaves_its_range():
    table = cp.calibrate(EVERYWHERE, 4 * totals()[["poor"]], domain="area").mean("poor", by="area")
    others = EVERYWHERE.assign(other="not poor").total("other", by="area")["estimate"]
    assert_allclose(table["estimate"], 864 / (864 + others))


@pytest.mark.parametrize("noise", [0, 30])
def test_known_counts_scale_the_populations_and_their_totals_together(noise):
    draws = totals(1.04 * PEOPLE)
    draws *= np.tile(1 + np.random.default_rng(1).normal(0, noise / PEOPLE, (len(draws), AREAS)), 2)
    regions = {"region": {0: 19_000, 1: 20_000, 2: 21_000}}
    weighted = cp.calibrate(EVERYWHERE, known=regions | CHILDREN)
    final = cp.calibrate(weighted, draws, domain="area", independent=True)
    tolerance = 1e-7 + noise / PEOPLE / 2
    assert_allclose(final.total(by="area")["estimate"], [950, 1000, 1050] * 20, tolerance)
    assert_allclose(final.mean("poor", by="area")["estimate"], 0.216, tolerance)
    assert_allclose(final.total(by="region")["estimate"], [19_000, 20_000, 21_000])


def test_an_unsampled_area_is_placed_in_the_region_that_lacks_its_people():
    design = cp.Design(EVERYWHERE.data.query("area not in [0, 3]"), weights="w", clusters="home")
    weighted = cp.calibrate(design, known={"region": dict.fromkeys(range(3), 20 * PEOPLE)})
    final = cp.calibrate(weighted, totals(), domain="area")
    assert_allclose(final.total(by="area")["estimate"], PEOPLE)
    regions = final.total("poor", by="region")
    assert_allclose(regions["estimate"], 20 * 216)
    assert_allclose(regions["unsampled"], [0.1, 0, 0], atol=1e-9)


def test_a_small_domains_direct_estimate_is_its_population_times_its_rate():
    final = cp.calibrate(EVERYWHERE, totals(), domain="area")
    direct = cp.calibrate(EVERYWHERE, known={"area": dict.fromkeys(range(AREAS), PEOPLE)})
    table, direct = final.total("poor", by="area"), partial(direct.total, "poor", by="area")
    expected = fab.limits(evidence_from(table, direct)).clip(0, PEOPLE).T
    enough = table["n"] >= 10
    assert_allclose(table[LIMITS][enough], expected[enough], atol=1e-6)
    assert set(table["interval"][~enough]) == {"credible"}


def test_an_impossible_count_shows_the_direct_interval_and_no_estimate():
    draws = totals()
    draws["poor"] /= 4  # so that the regression takes more poor children than some areas have
    final = cp.calibrate(EVERYWHERE, draws, domain="area")
    direct = cp.calibrate(EVERYWHERE, known={"area": dict.fromkeys(range(AREAS), PEOPLE)})
    table, direct = (x.total(by=["area", "poor", "child"]) for x in (final, direct))
    negative = final.total(by=["area", "poor", "child"], interval="residual")["estimate"] < 0
    assert negative.any()
    assert negative.equals(table["status"] == "out of range")
    assert negative.equals(table["estimate"].isna())
    assert_allclose(table[LIMITS][negative], direct[LIMITS][negative], atol=1e-6)


def test_known_regions_do_not_shrink_the_weights_of_small_domains():
    # The regions' counts follow from the areas' populations, so the weights have nothing to do.
    regions = {"region": dict.fromkeys(range(3), AREAS * PEOPLE / 3)}
    weighted = cp.calibrate(households(np.random.default_rng(2), 240), known=regions)
    final = cp.calibrate(weighted, totals(), domain="area")
    assert_allclose(final.weights, weighted.weights)
