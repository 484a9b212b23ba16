"""Domains with too few people to carry their modelled totals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from tests.samples import assert_mean_is

DOMAINS, PEOPLE, WEIGHT = 60, 3, 100
TRUE_TOTALS = {"hours": 40 * PEOPLE * WEIGHT, "age": 45 * PEOPLE * WEIGHT}


def tiny_sample(rng):
    count = DOMAINS * PEOPLE
    hours = rng.normal(40, 10, count)
    return pd.DataFrame(
        {
            "domain": np.arange(count) // PEOPLE,
            "sex": rng.choice(["F", "M"], count),
            "hours": hours,
            "age": rng.normal(45, 12, count),
            "pay": 20 * hours + rng.normal(0, 200, count),
            "weight": WEIGHT,
        }
    )


def tight_draws(rng):
    columns = pd.MultiIndex.from_product([TRUE_TOTALS, range(DOMAINS)])
    means = np.repeat(list(TRUE_TOTALS.values()), DOMAINS)
    return pd.DataFrame(rng.normal(means, 1, (50, len(means))), columns=columns)


def calibrated(sample, totals, **options):
    design = cp.Design(sample, weights="weight", strata="domain")
    return cp.calibrate(design, totals, domain="domain", independent=True, **options)


RNG = np.random.default_rng(1)
SAMPLE, TOTALS = tiny_sample(RNG), tight_draws(RNG)
SEXES = {"sex": {"F": 9_100, "M": 8_900}}


def test_three_people_with_nearly_the_same_hours_get_no_wild_weights():
    sample = SAMPLE.assign(
        hours=SAMPLE["hours"].mask(SAMPLE["domain"] == 0, [49, 50, 51] * DOMAINS)
    )
    final = calibrated(sample, TOTALS[["hours"]])
    # Meeting the total alone would take the weights 1,600, 100 and -1,400.
    assert_allclose(final.weights[:PEOPLE], WEIGHT, rtol=0.1)
    assert final.constraints.loc[("hours", 0), "status"] == "shared"


@pytest.mark.parametrize("known", [None, SEXES])
def test_tables_still_meet_every_total_and_add_up(known):
    final = calibrated(SAMPLE, TOTALS, known=known)
    for name in TRUE_TOTALS:
        table = final.total(name, by="domain")
        assert_allclose(table["estimate"], TOTALS[name].mean(), rtol=1e-5)
        assert_allclose(table["standard_error"], TOTALS[name].std(), rtol=1e-3)
        parts = final.total(name, by=["domain", "sex"], interval="residual")["estimate"]
        assert_allclose(parts.groupby("domain").sum(), table["estimate"])
    assert_allclose(final.total(by="domain")["estimate"], PEOPLE * WEIGHT)
    if known:
        assert_allclose(final.total(by="sex")["estimate"], list(SEXES["sex"].values()))


def test_more_totals_than_people_never_pass_for_a_benchmark():
    # Nearly collinear people magnify rounding, which can hide that 182 totals bind 180 weights.
    rng = np.random.default_rng(4)
    for _ in range(30):
        table = calibrated(tiny_sample(rng), TOTALS, known=SEXES).total("hours", by="domain")
        assert_allclose(table["estimate"], TOTALS["hours"].mean(), rtol=1e-4)


def test_replicates_leave_the_modelled_totals_their_posterior_error():
    rng = np.random.default_rng(2)
    replicates = pd.DataFrame(WEIGHT * rng.choice([0.5, 1.5], (len(SAMPLE), 12))).add_prefix("r")
    design = cp.Design(
        SAMPLE.join(replicates),
        weights="weight",
        replicates=list(replicates),
        replicate_scale=1 / 3,
    )
    known = {"domain": dict.fromkeys(range(DOMAINS), PEOPLE * WEIGHT)}
    final = cp.calibrate(design, TOTALS, domain="domain", known=known, independent=True)
    assert (final.constraints["status"] == "shared").any()
    found = final.total("hours", by="domain")["standard_error"]
    assert_allclose(found, TOTALS["hours"].std(), rtol=1e-5)


def test_bounds_still_mean_that_the_weights_meet_the_totals():
    with pytest.raises(ValueError, match="No weights within the bounds"):
        calibrated(SAMPLE, TOTALS, bounds=(0, 5))


def test_a_national_mean_stays_accurate_and_covered():
    rng, tables, direct = np.random.default_rng(3), [], []
    for _ in range(120):
        sample = tiny_sample(rng)
        tables.append(calibrated(sample, TOTALS).mean("pay").iloc[0])
        direct.append(sample["pay"].mean())
    found = pd.DataFrame(tables)
    assert_mean_is(found["estimate"], 800)
    # Exact calibration has errors with no finite variance here.
    assert found["estimate"].std() < 1.2 * np.std(direct)
    missed = ((found["low"] > 800) | (found["high"] < 800)).mean()
    assert missed < 0.05 + 4 * np.sqrt(0.05 * 0.95 / len(found))


def test_a_covariance_matrix_is_as_cautious_as_the_variances():
    final, values = calibrated(SAMPLE, TOTALS), SAMPLE[["pay"]].assign(f=SAMPLE["sex"] == "F")
    values = values.to_numpy(float)
    assert_allclose(np.diag(final.covariance(values)), final.variances(values))
