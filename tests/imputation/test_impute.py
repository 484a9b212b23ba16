"""Imputations against theory and a known truth."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from scipy import special, stats

import companion as cp
from tests.imputation.surveys import polls, with_blanks

ITEMS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def frame():
    frame = with_blanks(polls(8)).assign(weight=lambda x: 1 + x.index % 3)
    frame.loc[frame["poll"] == 6, "b"] = np.nan
    return frame.sample(frac=1, random_state=0)


@pytest.fixture(scope="module", params=["chained", "normal"])
def imputed(frame, request):
    return cp.impute(
        frame, survey="poll", items=ITEMS, covariates="week", model=request.param, rng=1
    )


def test_completed_frames_keep_every_answer_and_fill_every_blank(frame, imputed):
    assert len(list(imputed)) == len(imputed) == 20
    for completed in imputed:
        assert completed.notna().all(axis=None)
        pd.testing.assert_frame_equal(completed.where(frame.notna()), frame)
    pd.testing.assert_frame_equal(imputed.imputed_cells, frame[ITEMS].isna())
    assert imputed.values("b")[3].equals(imputed[3]["b"][frame["b"].isna()].rename(3))
    assert imputed.variables == ["a", "b", "c", "poll", "week"]


def test_means_are_rubins_rules_on_the_completed_frames(imputed):
    estimates, variances = [], []
    for completed in imputed:
        y, w = completed.loc[completed["poll"] == 2, ["b", "weight"]].to_numpy().T
        estimates.append(np.average(y, weights=w))
        variances.append(np.var(w * (y - estimates[-1]), ddof=1) * len(y) / w.sum() ** 2)
    row = imputed.means("weight").loc[2, "b"]
    total = np.mean(variances) + 1.05 * np.var(estimates, ddof=1)
    assert row["estimate"] == pytest.approx(np.mean(estimates))
    # A domain's variance has n / (n - 1) for the whole sample, not for its own 80 people.
    assert row["within_error"] ** 2 == pytest.approx(np.mean(variances), rel=1 / 79)
    assert row["standard_error"] ** 2 == pytest.approx(total, rel=1 / 79)


def test_an_item_that_was_not_asked_follows_the_trend_and_is_marked(imputed):
    row = imputed.means().loc[6, "b"]
    truth = polls(8).query("poll == 6")["b"].mean()
    assert abs(row["estimate"] - truth) < 4 * row["standard_error"]
    # A poll strays from the fitted trend by 0.3, which five degrees of freedom may treble.
    assert row["standard_error"] < 1
    assert (row["asked"], row["response_rate"]) == (False, 0)
    assert imputed.pattern().loc[6, "b"].tolist() == [0, 0, 80, 0]


def test_stacking_misses_that_item_and_separate_fits_leave_it_blank(frame):
    few = frame[frame["poll"].isin([0, 1, 6])]
    stacked = cp.impute(few, survey="poll", items=ITEMS, method="stacked", rng=1)
    assert stacked.means().loc[(6, "b"), "high"] < polls(8).query("poll == 6")["b"].mean()
    separate = cp.impute(few, survey="poll", items="b", method="separate", rng=1)
    assert separate[0]["b"].isna().equals(few["poll"] == 6)
    assert separate.means()["estimate"].isna().tolist() == [False, False, True]
    assert not separate.imputed_cells["b"][few["poll"] == 6].any()


def test_units_and_seed_fix_the_result(frame, imputed):
    # Powers of two keep the rounding, which could otherwise change a donor and all that follows.
    rescaled = frame.assign(a=2**20 * frame["a"], week=frame["week"] / 8 + 1988)
    again = cp.impute(
        rescaled, survey="poll", items=ITEMS, covariates="week", model=imputed.model, rng=1
    )
    np.testing.assert_allclose(again[5]["a"] / 2**20, imputed[5]["a"], rtol=1e-5)


def test_categorical_items_recover_shares_that_selection_hid():
    rng = np.random.default_rng(3)
    x = rng.normal(size=3000)
    full = pd.DataFrame(
        {
            "x": x,
            "yes": pd.array(x + rng.normal(size=3000) > 1, dtype="boolean"),
            "grade": pd.cut(x + rng.normal(size=3000), [-9, -2, 0, 0.4, 9], labels=list("dcba")),
            "party": np.array(["red", "blue", "green"])[
                np.argmax(np.outer(x, [1, 0, 0]) + rng.gumbel([0, 0, -1.5], 1, (3000, 3)), axis=1)
            ],
        }
    )
    names = ["yes", "grade", "party"]
    data = full.assign(**{n: full[n].mask(rng.random(3000) < special.expit(x - 1)) for n in names})
    imputed = cp.impute(data, rng=4)
    assert list(imputed.kinds.values()) == ["continuous"] + 3 * ["categorical"]
    assert imputed[0].dtypes.equals(data.dtypes)
    shares = imputed.proportions().loc["all"]
    for name in names:
        truth = full[name].value_counts(normalize=True)
        chance = np.sqrt(0.25 * (1 / data[name].count() - 1 / 3000))  # if blanks fell at random
        assert (data[name].value_counts(normalize=True) - truth).abs().max() > 4 * chance
        for level, share in truth.items():
            row = shares.loc[name, level]
            assert abs(row["estimate"] - share) < 4 * row["standard_error"]


def test_a_level_that_most_surveys_never_saw_converges_quickly_and_stays_where_it_was():
    rng = np.random.default_rng(0)
    poll = np.repeat(np.arange(20), 300)
    other = pd.array(rng.random(6000) < np.where(poll < 6, 0.04, 0), dtype="boolean")
    data = with_blanks(pd.DataFrame({"poll": poll, "other": other}), ["other"], share=0.1)
    imputed = cp.impute(data, survey="poll", rng=1)
    shares = imputed.values("other").astype(float).mean(axis=1)
    assert shares[poll[shares.index] < 6].mean() == pytest.approx(0.04, abs=0.025)
    assert shares[poll[shares.index] >= 6].mean() < 0.006


def test_bounds_hold_and_values_fall_on_them_only_as_the_answers_do():
    rng = np.random.default_rng(5)
    old = rng.random(3000) < 0.4
    # The old seldom earn, but earn more when they do.
    wages = rng.lognormal(old, 0.7) * (rng.random(3000) < np.where(old, 0.3, 0.9))
    full = pd.DataFrame({"old": old, "wages": wages, "share": rng.beta(0.6, 2, 3000)})
    data = with_blanks(full, ["wages", "share"], share=0.3)
    imputed = cp.impute(data, bounds={"wages": (0, None), "share": (0, 1)}, rng=6)
    shares, earned = imputed.values("share").to_numpy(), imputed.values("wages")
    assert 0 < shares.min() < shares.max() < 1
    assert stats.kstest(shares.ravel(), stats.beta(0.6, 2).cdf).statistic < 0.06
    assert earned.min(axis=None) == 0
    for group, earning in [(True, 0.3), (False, 0.9)]:
        values = earned[old[earned.index] == group].to_numpy()
        assert (values > 0).mean() == pytest.approx(earning, abs=0.07)
        assert np.log(values[values > 0]).mean() == pytest.approx(int(group), abs=0.2)


def test_predictors_carry_their_effects_into_the_imputations():
    rng = np.random.default_rng(7)
    stratum, size = rng.integers(30, size=1500), rng.normal(size=1500)
    signal = rng.normal(size=30)[stratum] + size
    data = pd.DataFrame(
        {"stratum": pd.Categorical(stratum), "size": size, "y": rng.normal(signal, 0.5)}
    )
    filled = cp.impute(with_blanks(data, ["y"], 0.3), predictors=["stratum", "size"], rng=8)
    errors = filled.values("y").sub(pd.Series(signal), axis=0).dropna()
    assert errors.to_numpy().std() == pytest.approx(0.5, abs=0.05)


def test_a_question_that_does_not_apply_is_never_imputed():
    rng = np.random.default_rng(9)
    works = pd.array(rng.random(1000) < 0.6, dtype="boolean")
    hours = np.where(works, np.where(rng.random(1000) < 0.2, -9, rng.normal(38, 5, 1000)), -8)
    data = pd.DataFrame({"works": works, "hours": hours})
    imputed = cp.impute(data, not_answered=-9, not_applicable={"hours": -8}, rng=10)
    assert (imputed[0]["hours"].isna() == ~works).all()
    row = imputed.means().loc["all", "hours"]
    assert row["n"] == works.sum()
    assert row["estimate"] == pytest.approx(hours[hours > 0].mean(), abs=0.2)


def test_monotone_order_counts_patterns_and_holes():
    answered = np.repeat([[1, 1, 1], [0, 1, 1], [0, 1, 0], [1, 0, 1]], [20, 10, 7, 3], axis=0)
    order = cp.impute(polls(1, 40)[ITEMS].where(answered == 1), rng=1).monotone_order()
    assert order.index.tolist() == ["b", "c", "a"]
    assert order["last_answered"].tolist() == [7, 10, 23]
    assert order["holes"].tolist() == [3, 0, 0]


def test_hide_and_predict_scores_the_hidden_answers(frame, imputed):
    row = imputed.hide_and_predict([(2, "a")], rng=1).loc[0, 2, "a"]
    assert row["truth"] == pytest.approx(frame.loc[frame["poll"] == 2, "a"].mean())
    assert abs(row["estimate"] - row["truth"]) < 4 * row["standard_error"]
    assert len(imputed.hide_and_predict(rounds=2, rng=1)) == 6
    assert len(cp.impute(frame[ITEMS], rng=1).hide_and_predict(rounds=1, rng=1)) == 3
    with pytest.raises(ValueError, match="nothing to hide"):
        imputed.hide_and_predict([(6, "b")])


def test_long_table_survives_a_csv_file(imputed):
    table = pd.read_csv(io.StringIO(imputed.to_long().to_csv(index=False)))
    third = table[table["imputation"] == 3]
    np.testing.assert_allclose(third[ITEMS], imputed[2][ITEMS])
    assert third["imputed_b"].tolist() == imputed.imputed_cells["b"].tolist()
    assert not table["imputed_week"].any()


def test_plots_and_printing(imputed):
    assert imputed.plot_means("b", x="week", letters="poll", weights="weight").get_ylabel() == "b"
    assert imputed.asked_together().loc["a", "b"] == len(imputed.data[["a", "b"]].dropna())
    assert imputed.plot_pattern().has_data()
    assert imputed.plot_imputed("a").has_data()
    plt.close("all")
    assert "20 imputations of 640 people in 8 surveys" in repr(imputed)
    marked = cp.impute(with_blanks(polls(1))[["a"]].rename(columns={"a": "<b>"}), rng=1)
    assert "<b>" not in marked._repr_html_()


@settings(max_examples=6)
@given(st.integers(1, 4), st.integers(25, 60), st.floats(0, 0.4), st.integers(0, 99))
def test_any_pattern_is_filled_with_legal_values(surveys, people, share, seed):
    full = polls(surveys, people, seed).assign(c=lambda x: np.where(x["c"] > 0, "yes", "no"))
    data = with_blanks(full, share=share, seed=seed)
    completed = cp.impute(data, survey="poll", items=ITEMS, m=2, rng=seed)[1]
    assert np.isfinite(completed[["a", "b"]]).all(axis=None)
    assert set(completed["c"]) == {"yes", "no"}
    pd.testing.assert_frame_equal(completed.where(data.notna()), data)
