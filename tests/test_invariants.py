"""What must hold of any table, on seeded random samples under every kind of design."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import companion as cp
from tests.samples import MODELLED, draws_for, labour_force

KINDS = ["plain", "replicates", "raked", "modelled", "unsampled", "tiny state", "imputed"]
KINDS += ["imputed and modelled"]
SEXES = {"sex": {"Female": 8000, "Male": 7400}}
FIGURES = ["estimate", "standard_error", "low", "high", "n", "df"]


def everywhere(test):
    seeded = settings(max_examples=3)(given(seed=st.integers(0, 10_000))(test))
    return pytest.mark.parametrize("kind", KINDS)(seeded)


def sample_for(kind, seed):
    sample = labour_force(360, seed).assign(
        row=range(360), guess=lambda x: x["income"].shift(1, fill_value=99)
    )
    rng = np.random.default_rng(seed)
    factors = pd.DataFrame(rng.choice([0.5, 1.5], (360, 8))).add_prefix("r")
    sample = sample.join(factors.mul(sample["weight"], axis=0))
    totals = (
        draws_for(sample, draws=60, seed=seed).rename(lambda k: 1 + k % 2).rename_axis("imputation")
    )
    if kind == "unsampled":
        sample = sample[sample["state"] != "North"]
    if kind == "tiny state":
        sample = sample[(sample["state"] != "East") | (sample["row"] < 8) & ~sample["unemployed"]]
    return sample, totals


def build(kind, sample, totals):
    options = {"weights": "weight", "strata": "stratum", "lonely": "conservative"}
    if kind == "replicates":
        options |= {"replicates": [f"r{k}" for k in range(8)], "replicate_scale": 0.5}
    if kind.startswith("imputed"):
        gaps = sample["row"].to_numpy(int) % 9 == 0
        flags = {f"imputed_{name}": False for name in [*MODELLED, "weight", "state", "sex", "job"]}
        second = sample.assign(income=sample["income"].mask(gaps, sample["guess"]))
        sets = [
            x.assign(imputation=k, imputed_income=gaps, **flags)
            for k, x in enumerate([sample, second], 1)
        ]
        design = cp.ImputedDesign(pd.concat(sets), **options)
    else:
        design = cp.Design(sample, **options)
    if kind == "raked":
        return cp.calibrate(design, known=SEXES, method="raking")
    if kind in ("plain", "replicates", "imputed"):
        return design
    return cp.calibrate(design, totals, domain="state", known=SEXES, independent=True)


def design_for(kind, seed):
    return build(kind, *sample_for(kind, seed))


@everywhere
def test_cells_add_up_to_their_margins(kind, seed):
    design = design_for(kind, seed)
    for y in None, "income", "unemployed":
        for by in ["state", "sex"], ["job", "state"], ["stratum", "job"]:
            if "stratum" in by and kind.startswith("imputed"):
                continue
            shown = design.total(y, by=by, margins=True)
            table = design.total(y, by=by, margins=True, interval="residual")["estimate"]
            assert_allclose(shown["estimate"], table.mask(shown["status"] == "out of range"))
            assert "tier" not in shown or not (shown["estimate"] < -1e-6).any()
            table = table.unstack()
            assert_allclose(table.drop("All").sum(), table.loc["All"], atol=1e-6)
            assert_allclose(table.drop(columns="All").sum(axis=1), table["All"], atol=1e-6)


@everywhere
def test_a_mean_is_its_total_over_its_count(kind, seed):
    design, options = design_for(kind, seed), {"by": ["state", "sex"], "margins": True}
    for y in "income", "hours":
        total, count = (design.total(x, **options, interval="residual") for x in (y, None))
        quotient = total["estimate"] / count["estimate"]
        means = design.mean(y, **options)
        # Rubin's rules average the sets' means, whose counts may differ.
        tolerance = 1e-2 if kind == "imputed and modelled" else 1e-9
        shown = ~means["status"].isin(["empty", "out of range"])
        assert_allclose(means["estimate"][shown], quotient[shown], rtol=tolerance)


@everywhere
def test_by_agrees_with_where(kind, seed):
    design = design_for(kind, seed)
    for method in design.total, design.mean, design.quantile:
        table = method("hours", by=["state", "sex"], margins=True)
        for state, sex in ("North", "Male"), ("East", "All"):
            where = f"state == '{state}'" + f" and sex == '{sex}'" * (sex != "All")
            cell = table.loc[[(state, sex)]].set_axis(["All"])
            assert_frame_equal(method("hours", where=where), cell, atol=1e-6)


@everywhere
def test_row_order_and_dtypes_do_not_matter(kind, seed):
    sample, totals = sample_for(kind, seed)
    other = sample.sample(frac=1, random_state=seed).convert_dtypes(dtype_backend="pyarrow")
    other = other.astype({"hours": "int8", "weight": "float32", "job": "category", "income": float})
    designs = [build(kind, x, totals) for x in (sample, other)]
    for ask in (
        lambda x: x.mean("income", by=["state", "job"], where="hours * hours > 400"),
        lambda x: x.total("employed", by="state"),
        lambda x: x.quantile("hours", 0.7, by="job"),
        lambda x: x.regress("employed ~ sex + np.log(guess)", family="binomial"),
    ):
        assert_allclose(*(ask(x)[FIGURES] for x in designs), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", ["raked", "modelled", "unsampled", "imputed and modelled"])
@given(seed=st.integers(0, 10_000), scale=st.sampled_from([1e-3, 0.9, 1e4]))
@settings(max_examples=3)
def test_known_counts_make_the_scale_of_the_weights_irrelevant(kind, seed, scale):
    sample, totals = sample_for(kind, seed)
    designs = [build(kind, sample.assign(weight=x * sample["weight"]), totals) for x in (1, scale)]
    for ask in (
        lambda x: x.total("income", by=["state", "job"]),
        lambda x: x.mean("unemployed", by=["state", "sex"], margins=True),
    ):
        assert_frame_equal(*map(ask, designs), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_designs_pickle_and_their_tables_publish(kind):
    design = design_for(kind, 1).assign(long=lambda x: x["hours"] > 40, short="hours < 20")
    again = pickle.loads(pickle.dumps(design))
    for ask in (
        lambda x: x.proportion("long", by=["state", "sex"], crossed=False, margins=True),
        lambda x: x.quantile("income", [0.25, 0.5], by="sex", where="short"),
        lambda x: x.regress("income ~ hours"),
    ):
        assert_frame_equal(ask(again), ask(design))
        assert len(cp.publish(ask(again)).table) == len(ask(again))


@pytest.mark.parametrize("kind", ["plain", "modelled", "imputed"])
def test_an_interval_moves_little_when_one_small_value_is_added(kind):
    sample, totals = sample_for(kind, 1)
    sample = sample.assign(hours=sample["hours"] + 1e-3 * sample["row"])
    design = build(kind, sample, totals)
    order = sample["hours"].sort_values(ascending=False).to_numpy()
    extra = f"(hours >= {order[14]}) * (hours + 30 * (hours == {order[0]}) * hours) + 1e-6 * "
    widths = []
    for cases in [19, 20, 21, 29, 30, 31, 39, 40, 41, 99, 100, 101, 199, 200, 201]:
        table = design.assign(y=f"{extra}(hours >= {order[cases - 1]})").total("y")
        assert table["cases"].item() == cases
        widths.append(table[["low", "high"]].to_numpy()[0] / table["standard_error"].item())
    # The caution fades over at least twenty cases, so one case takes about a twentieth of it.
    steps = abs(np.diff(np.reshape(widths, (5, 3, 2)), axis=1))
    assert steps.max() < np.ptp(widths, axis=0).max() / 10


@pytest.mark.skipif(pd.__version__ < "3", reason="older pandas cannot share columns safely")
def test_memory_does_not_grow_with_unused_columns():
    def peak(unused):
        sample = labour_force(6000)
        totals = draws_for(sample)
        sample = sample.join(pd.DataFrame(np.ones((6000, unused))).add_prefix("unused"))
        tracemalloc.start()
        design = cp.Design(sample, weights="weight", strata="stratum").assign(long="hours > 40")
        cp.calibrate(design, totals, domain="state").mean(
            "long", by="job", where=lambda x: x.employed
        )
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(500) - peak(1) < 0.05 * 8 * 6000 * 500
