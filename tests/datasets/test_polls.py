import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import companion as cp
from tests.samples import assert_mean_is


@pytest.fixture(scope="module")
def study():
    return cp.datasets.simulate_polls(rng=1)


def test_it_has_the_shape_of_the_1988_study(study):
    data, asked = study.data, study.truth["asked"].unstack()
    assert (data["poll"].nunique(), data["organisation"].nunique()) == (51, 9)
    assert (len(data), len(study.items)) == (57_120, 15)
    assert (~asked["ideology"]).sum() == 10
    assert (asked[["economy", "bush_ideology", "dukakis_ideology"]].mean() < 0.5).all()


def test_the_truth_is_what_the_complete_answers_estimate(study):
    answers, poll = study.complete[study.items], study.complete["poll"]
    for name, weight in {"unweighted": poll * 0 + 1, "weighted": study.complete["weight"]}.items():
        share = weight / weight.groupby(poll).transform("sum")
        mean = answers.mul(share, axis=0).groupby(poll).sum()
        residuals = answers - mean.loc[poll].to_numpy()
        error = (residuals.mul(share, axis=0) ** 2).groupby(poll).sum() ** 0.5
        z = (mean - study.truth[name].unstack()) / error
        # Thirty means are tested, so each gets half a standard error more than the usual four.
        assert z.mean().abs().max() < 4.5 / 51**0.5
        assert_mean_is((z**2).mean(axis=1), 1)


def test_houses_code_income_differently_and_dukakis_drifts_down(study):
    truth, polls = study.truth["weighted"].unstack(), study.data.groupby("poll").first()
    by_house = truth["income"].groupby(polls["organisation"])
    assert by_house.mean().std() > 3 * by_house.std().mean()
    assert truth["dukakis_ideology"].corr(polls["day"]) < -0.8


def test_the_less_educated_are_under_sampled_and_skip_more(study):
    assert study.data["weight"].corr(study.data["education"]) < -0.5
    education = study.data["education"].groupby(study.data["vote"].isna()).mean()
    assert education[True] < education[False] - 0.5


@given(st.integers(6, 30), st.integers(2, 30), st.integers(1, 20), st.integers(0, 1000))
def test_any_size_of_study_is_consistent(polls, people, items, seed):
    study = cp.datasets.simulate_polls(polls=polls, people=people, items=items, rng=seed)
    asked = study.truth["asked"].unstack()[study.items]
    assert len(study.data) == polls * people
    assert asked.shape == (polls, items)
    assert asked.all(axis=1).sum() >= 3
    assert "ideology" not in asked or not asked.loc[study.convention, "ideology"]
    assert not (study.data.groupby("poll")[study.items].count().gt(0) & ~asked).any(axis=None)
    assert np.isfinite(study.complete[study.items]).all(axis=None)
    pd.testing.assert_frame_equal(study.data.fillna(study.complete), study.complete)


def test_a_seed_repeats(study):
    pd.testing.assert_frame_equal(cp.datasets.simulate_polls(rng=1).data, study.data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"polls": 3}, "polls must be"),
        ({"items": ["age", "wealth"]}, "not 'wealth'"),
        ({"items": []}, "items must be"),
        ({"people": 10**9}, "the limit is"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cp.datasets.simulate_polls(**options)
