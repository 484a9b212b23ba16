import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import companion as cp
from companion.areas.results import pooled_summary


def survey(rng, shares, size=150):
    area = np.repeat(np.arange(len(shares)), size)
    frame = pd.DataFrame(
        {"area": area, "weight": 40.0, "yes": rng.random(len(area)) < shares[area]}
    )
    return frame.assign(pay=rng.gamma(4, 10, len(area)))


def fit(frame, variables="yes", **options):
    design = cp.Design(frame, weights="weight", strata="area")
    return cp.fit_areas(design, variables, domain="area", draws=2000, rng=1, **options)


def test_an_unusual_area_is_covered_by_default_and_not_by_its_credible_interval():
    rng, truth, samples = np.random.default_rng(1), np.append(3, np.zeros(29)), 150
    held = {"fab": 0, "credible": 0}
    for _ in range(samples):
        areas = pd.DataFrame({"y": rng.normal(truth), "se": 1})
        found = cp.fit_fay_herriot(areas, estimate="y", standard_error="se", draws=300, rng=rng)
        for interval in held:
            low, high = found.summary(interval=interval).loc[0, ["low", "high"]]
            held[interval] += (low <= 3 <= high) / samples
    assert held["fab"] > 0.95 - 4 * np.sqrt(0.95 * 0.05 / samples)
    assert held["credible"] < 0.7


def test_totals_and_means_have_the_same_interval_and_the_designs_direct_estimates():
    frame = survey(np.random.default_rng(2), np.linspace(0.2, 0.5, 12))
    found = fit(frame, ["yes", "pay"])
    totals, means = found.summary(), found.area_summary()
    figures, limits = ["estimate", "direct", "direct_error"], ["low", "high"]
    np.testing.assert_allclose(totals[figures], 150 * 40 * means[figures])
    np.testing.assert_allclose(found.summary(rates=True)[limits], means[limits])
    # A total's direct limits are the gamma's, and a mean's the beta's or Student's.
    gaps = (totals[limits] - 150 * 40 * means[limits]).abs().max(axis=1)
    assert (gaps < 0.05 * (totals["high"] - totals["low"])).all()
    direct = cp.Design(frame, weights="weight", strata="area").total("pay", by="area")
    np.testing.assert_allclose(
        totals.loc["pay", ["direct", "direct_error"]], direct[["estimate", "standard_error"]]
    )
    assert totals["kind"].unique().tolist() == ["count", "amount"]
    assert means["kind"].unique().tolist() == ["share", "other"]
    credible = found.summary(level=0.9, interval="credible")
    np.testing.assert_allclose(credible[["low", "high"]].T, found.totals.quantile([0.05, 0.95]))
    assert credible["estimate"].equals(totals["estimate"])
    with pytest.raises(ValueError, match="'fab', 'credible'"):
        found.summary(interval="phie")


def test_an_area_of_under_ten_people_or_of_none_keeps_its_credible_interval():
    frame = survey(np.random.default_rng(3), np.full(12, 0.4)).iloc[141:]
    found = fit(frame, sizes=pd.Series(6000, range(13)))
    table = found.summary().loc["yes"]
    assert table["interval"].tolist() == ["credible", *["fab"] * 11, "credible"]
    credible = found.summary(interval="credible").loc["yes"]
    pd.testing.assert_frame_equal(table.loc[[0, 12]], credible.loc[[0, 12]])


def test_fits_that_agree_pool_to_their_own_summary_and_others_to_a_wider_one():
    rng = np.random.default_rng(4)
    fits = [fit(survey(rng, np.linspace(0.2, 0.5, 12))) for _ in range(3)]
    alone, same = fits[0].summary(), pooled_summary([fits[0]] * 3, 0.95, "fab")
    np.testing.assert_allclose(same[["low", "high"]], alone[["low", "high"]], rtol=1e-3)
    pooled = pooled_summary(fits, 0.95, "fab")
    assert (pooled["high"] - pooled["low"]).mean() > 1.2 * (alone["high"] - alone["low"]).mean()


def test_a_fit_pickles_and_holds_nothing_of_the_sample():
    frame = survey(np.random.default_rng(5), np.full(8, 0.4))
    found, padded = fit(frame), fit(frame.assign(note="confidential"))
    assert len(pickle.dumps(found)) == len(pickle.dumps(padded))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(found)).summary(), found.summary())


def test_a_name_with_dollar_signs_plots_as_text():
    frame = survey(np.random.default_rng(6), np.full(8, 0.4)).rename(columns={"pay": "$x^$"})
    fit(frame, "$x^$").plot_shrinkage("$x^$").figure.canvas.draw()
    plt.close()


def test_an_area_counted_in_full_has_no_interval_to_speak_of():
    frame = survey(np.random.default_rng(7), np.full(8, 0.4))
    frame["population"] = np.where(frame["area"] == 0, 150, 6000)
    design = cp.Design(frame, strata="area", population="population")
    row = cp.fit_areas(design, "yes", domain="area", draws=2000, rng=1).summary().iloc[0]
    assert row["interval"] == "credible"
    np.testing.assert_allclose(row[["low", "high"]].astype(float), frame["yes"][:150].sum())


def test_pooled_limits_of_a_rare_count_stop_at_zero():
    rng = np.random.default_rng(8)
    fits = [fit(survey(rng, np.full(8, 0.004))) for _ in range(2)]
    assert pooled_summary(fits, 0.999, "credible")["low"].min() == 0
