"""Quantiles, against R's survey 4.1.1, NumPy and a known truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp
from tests.designs.test_design import village_design
from tests.designs.test_replicates import KNOWN
from tests.samples import simulation_error, village_jackknife, villages

SHOWN = ["estimate", "low", "high", "standard_error"]


# svyquantile(~pay, <design>, c(0.25, 0.5))
# svyquantile(~pay, subset(<design>, sex == "F"), 0.5)
@pytest.mark.parametrize(
    ("design", "quartile", "median", "women"),
    [
        (
            village_design(),
            [32.29, 22.69, 38.56, 3.6418915347],
            [61.56, 51.25, 72, 4.7617674445],
            [57.69, 45.04, 87.84, 9.821862488],
        ),
        (
            village_jackknife(),
            [32.29, 21.61, 40.41, 4.3142760461],
            [61.56, 50.04, 73.96, 5.4892278204],
            [57.69, 40.96, 92.61, 11.852784988],
        ),
        (
            cp.calibrate(village_design(), known=KNOWN),
            [32.29, 22.69, 38.16, 3.5500984273],
            [61.56, 51.25, 72, 4.7617674445],
            [57.69, 45.04, 87.84, 9.821862488],
        ),
    ],
    ids=["plain", "jackknife", "calibrated"],
)
def test_quantiles_match_r(design, quartile, median, women):
    assert_allclose(design.quantile("pay", [0.25, 0.5])[SHOWN], [quartile, median], rtol=1e-9)
    assert_allclose(design.quantile("pay", by="sex").loc[["F"], SHOWN], [women], rtol=1e-9)


@given(st.integers(0, 10_000), st.sampled_from([0, 0.1, 0.25, 0.5, 0.9, 1]))
def test_whole_weights_act_as_repeated_rows(seed, q):
    rng = np.random.default_rng(seed)
    sample = pd.DataFrame(rng.integers(1, [5, 4, 30], (40, 3)), columns=["w", "group", "y"])
    table = cp.Design(sample, weights="w").quantile("y", q, by="group")
    repeated = sample.loc[sample.index.repeat(sample["w"])].groupby("group")["y"]
    assert_allclose(table["estimate"], repeated.agg(np.quantile, q, method="inverted_cdf"))


@pytest.mark.parametrize(("heap", "people"), [(0.001, 200), (0.25, 200), (0.25, 800)])
def test_medians_and_their_gaps_cover_even_where_values_are_heaped(heap, people):
    # Each of 2,000 cells is a replication. The true median lies just below the edge of a heap.
    rng, cells = np.random.default_rng(1), 2000
    y = np.ceil((rng.normal(size=cells * people) - 0.02) / heap) * heap
    sample = pd.DataFrame(
        {"cell": np.arange(len(y)) % cells, "side": np.arange(len(y)) < len(y) / 2}
    )
    design, truth = cp.Design(sample.assign(y=y)), np.ceil(-0.02 / heap - 1e-9) * heap
    table, error = design.quantile("y", by="cell"), 4 * simulation_error(0.95, cells)
    covered = ((table["low"] <= truth + 1e-9) & (truth - 1e-9 <= table["high"])).mean()
    assert 0.95 - error < covered < (0.95 + error if heap < 0.01 else 1)
    gaps = design.quantile("y", by=["cell", "side"], minus={"side": False})
    assert ((gaps["low"] <= 0) & (gaps["high"] >= 0)).mean() > 0.95 - error


def test_a_cell_too_small_for_a_limit_shows_no_false_precision():
    sample = pd.DataFrame({"group": pd.Categorical(list("abb") + ["c"] * 50, list("abcd"))})
    table = cp.Design(sample.assign(y=np.arange(53.0))).quantile("y", by="group")
    assert table["status"].tolist() == ["small", "small", "ok", "empty"]
    assert table.loc[["a", "b"], ["standard_error", "high"]].isna().all(axis=None)
    assert table.loc["c", "low"] < 27 < table.loc["c", "high"]


def test_a_median_inside_a_heap_is_not_called_fixed():
    row = cp.Design(pd.DataFrame({"y": [0] * 800 + list(range(200))})).quantile("y").iloc[0]
    assert row[["estimate", "low", "high", "status"]].tolist() == [0, 0, 0, "no variation"]


@pytest.mark.parametrize("q", [50, -0.1, [], [0.5, 2], "median", np.nan])
def test_a_share_outside_0_to_1_is_refused(q):
    with pytest.raises(ValueError, match="between 0 and 1"):
        village_design().quantile("pay", q)


def test_the_least_and_the_greatest_value_have_no_interval():
    table = village_design().quantile("pay", [0, 1])
    assert table["estimate"].tolist() == [villages()["pay"].min(), villages()["pay"].max()]
    assert table[["standard_error", "low", "high"]].isna().all(axis=None)


def test_a_quantile_with_nobody_above_it_has_a_binomial_lower_limit_and_no_error():
    row = cp.Design(pd.DataFrame({"y": np.arange(1.0, 41)})).quantile("y", 0.98).iloc[0]
    share = 1 - stats.t.ppf(0.975, 39) * np.sqrt(0.98 * 0.02 / 40)
    assert (row["estimate"], row["low"]) == (40, np.ceil(40 * share))
    assert row[["standard_error", "high"]].isna().all()


@pytest.mark.parametrize("design", [village_design(), village_jackknife()], ids=["d", "j"])
def test_the_gap_between_two_medians_allows_for_their_covariance(design):
    medians = design.quantile("pay", by="sex")
    data = design.data
    below = data["pay"] <= data["sex"].map(medians["estimate"])
    shares = design.assign(below=lambda _: below).mean("below", by="sex")
    slopes = data["sex"].map(medians["standard_error"] / shares["standard_error"])
    options = {"by": "sex", "minus": {"sex": "F"}}
    expected = design.assign(z=lambda _: slopes * below).mean("z", **options)
    assert_allclose(design.quantile("pay", **options)["standard_error"], expected["standard_error"])


def test_the_units_of_the_values_and_the_weights_do_not_matter():
    other = villages().eval("pay = pay / 1e6").eval("weight = weight / 1e6")
    first, second = (
        cp.Design(x, weights="weight").quantile("pay", by="sex", minus={"sex": "F"})[
            [*SHOWN, "unit"]
        ]
        for x in (villages(), other)
    )
    assert_allclose(second * 1e6, first)


def test_one_more_person_moves_a_median_by_about_the_gap_between_values():
    row = cp.Design(pd.DataFrame({"y": 7.0 * np.arange(1000)})).quantile("y").iloc[0]
    assert row["unit"] == pytest.approx(7, rel=1 / 60)  # the limits are 62 whole steps apart
