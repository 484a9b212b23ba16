"""A producer's completed frames, a user's own statistic, and weights for others to use."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import companion as cp
from tests.designs.test_design import COLUMNS
from tests.samples import completed_villages, villages

FIGURES = ["estimate", "standard_error"]
LONG = completed_villages()
FRAMES = [x[list(villages())] for _, x in LONG.groupby("imputation")]
DESIGN = cp.ImputedDesign(LONG, **COLUMNS)


def mean_pay(frame, weights):
    return weights @ frame["pay"].to_numpy() / weights.sum()


def test_a_list_of_frames_gives_the_tables_of_the_long_one():
    for frames in FRAMES, [x.reset_index(drop=True) for x in FRAMES]:
        found = cp.ImputedDesign(frames, **COLUMNS).mean("pay", by="sex")
        assert_frame_equal(found, DESIGN.mean("pay", by="sex"))


def test_frames_with_weights_of_their_own_match_r():
    # MIcombine(lapply(frames, \(x) svyby(~pay, ~sex, FUN=svymean,
    #   svydesign(~village, strata=~region, weights=~weight, nest=TRUE, data=x))))
    frames = [x.assign(weight=x["weight"] + k * (x["x"] % 2)) for k, x in enumerate(FRAMES, 1)]
    table = cp.ImputedDesign(frames, **COLUMNS).mean("pay", by="sex")
    assert_allclose(table[FIGURES], [[72.629701997, 8.8310640754], [72.075998443, 7.3436164652]])


def test_blanks_that_a_producer_left_are_counted():
    frames = [x.assign(y=x["y"].mask(x["x"] == 1)) for x in FRAMES]
    assert cp.ImputedDesign(frames).mean("y")["blank"].item() == (villages()["x"] == 1).sum()


def test_stated_degrees_of_freedom_are_a_ceiling():
    assert cp.ImputedDesign(FRAMES, df=7).mean("y")["df"].item() == 7
    assert cp.ImputedDesign(FRAMES, df=7).mean("pay")["df"].item() < 7


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: x.iloc[1:].reset_index(drop=True), "Frame 1 has 119 rows"),
        (lambda x: x.set_axis(range(120)).iloc[::-1], "do not line up"),
        (lambda x: x.sample(frac=1, random_state=1), "sort each frame"),
        (lambda x: x.drop(columns="sex"), "Only in the columns of frame 0: 'sex'"),
        (lambda x: x.assign(region=x["region"].clip(1)), "strata: 'region' differs"),
        (lambda x: x.to_numpy(), "list of data frames"),
    ],
)
def test_frames_that_do_not_line_up_are_refused(damage, message):
    with pytest.raises(ValueError, match=message):
        cp.ImputedDesign([FRAMES[0], damage(FRAMES[1])], **COLUMNS)


def test_bands_whose_edges_move_between_the_sets_must_be_named():
    with pytest.raises(ValueError, match="different edges"):
        DESIGN.assign(band=lambda x: pd.qcut(x["pay"], 4))
    for band in (
        lambda x: pd.qcut(x["pay"], 4, labels=list("abcd")),
        lambda x: pd.cut(x["pay"], [-1, 30, 60, 90, 999]),
    ):
        assert len(DESIGN.assign(band=band).mean("x", by="band")) == 4


@pytest.mark.parametrize("known", [None, {"sex": {"F": 400, "M": 450}}])
def test_released_weights_and_an_own_statistic_give_the_designs_errors(known):
    shuffled, count = LONG.sample(frac=1, random_state=1), 500
    design = cp.ImputedDesign(shuffled, **COLUMNS)
    design = design.calibrate(known=known) if known else design
    weights = design.release_weights(count, rng=1)
    assert weights.index.equals(shuffled.index)
    assert (weights.groupby(shuffled["row"]).nunique() == 1).all(axis=None)  # the same samples
    # What MIcombine(with(svrepdesign(...), svymean(~pay))) does in R:
    sums = weights.mul(shuffled["pay"], axis=0).groupby(shuffled["imputation"]).sum()
    means = sums / weights.groupby(shuffled["imputation"]).sum()
    full = means.pop("weight")
    error = np.sqrt((means.sub(full, axis=0) ** 2).mean(axis=None) + 1.25 * full.var())
    own = design.estimate(mean_pay, replicates=count, rng=1).iloc[0]
    assert_allclose(own[FIGURES].tolist(), [full.mean(), error])
    assert error == pytest.approx(design.mean("pay")["standard_error"].item(), rel=4 / 1000**0.5)
    assert own["answered"] == 96


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.pay.mean(),
        lambda x: x.sort_values("x").loc[:, "pay"].mean(),
        lambda x: x.groupby("sex")["pay"].mean().sum(),
        lambda x: x.to_numpy()[:, x.columns.get_loc("pay")].mean(),
    ],
)
def test_however_a_statistic_reads_its_frame_it_sees_every_set(read):
    table = DESIGN.estimate(lambda x, w: read(x), replicates=2, rng=1)
    each = [read(x) for x in FRAMES]
    assert_allclose(table[FIGURES].iloc[0], [np.mean(each), np.sqrt(1.25) * np.std(each, ddof=1)])


def test_labels_in_another_order_are_pooled_with_their_own():
    def by_x(frame, weights):
        return frame.groupby("x")["pay"].mean().sort_values()

    expected = LONG.groupby("x")["pay"].mean()
    assert_allclose(DESIGN.estimate(by_x, replicates=2)["estimate"].sort_index(), expected)


def test_a_statistic_that_crosses_an_item_with_a_column_left_out_is_refused():
    for ask in (
        lambda: DESIGN.estimate(mean_pay, by="y", replicates=2),
        lambda: DESIGN.estimate(lambda x, w: x.iloc[1:]["pay"].corr(x["y"]), replicates=2),
        lambda: DESIGN.estimate(lambda x, w: x.groupby("y")["pay"].mean(), replicates=2),
    ):
        with pytest.raises(ValueError, match="left out 'y'"):
            ask()
