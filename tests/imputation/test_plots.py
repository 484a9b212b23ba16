import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from companion.imputation import plots


@pytest.fixture(autouse=True)
def _every_figure_can_be_drawn():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def survey_means(labels=("a", "b", "c")):
    columns = {
        "estimate": [1.0, 2, 3],
        "standard_error": [0.2, 0.3, 1],
        "within_error": [0.2, 0.1, 0.25],
        "response_rate": [1, 0.5, 0],
        "asked": [True, True, False],
    }
    return pd.DataFrame(columns, index=labels)


def texts(labels):
    return [label.get_text() for label in labels]


def test_the_pattern_puts_the_fullest_surveys_and_items_first():
    answered = pd.DataFrame({"rare": [np.nan, 0.9], "$1_$": [1, 1]}, index=["short", "long"])
    ax = plots.pattern(answered)
    assert texts(ax.get_xticklabels()) == ["long", "short"]
    assert texts(ax.get_yticklabels()) == [r"\$1_\$", "rare"]
    rare_answers = ax.patches[5].get_path()
    assert rare_answers.contains_point((0, 1))
    assert not rare_answers.contains_point((1, 1))


def test_means_have_two_bars_a_ring_and_a_sized_letter_matched_by_label():
    x = pd.Series({"c": 30, "a": 10, "b": 20})
    ax = plots.means(survey_means(), x=x, marks=pd.Series({"b": "CNN", "c": "ABC", "a": "CBS"}))
    outer, inner, rings = ax.collections[:3]
    assert_allclose(outer.get_segments()[2], [[30, 2], [30, 4]])
    assert_allclose(inner.get_segments()[2], [[30, 2.75], [30, 3.25]])
    assert_allclose(rings.get_offsets(), [[30, 3]])
    assert texts(ax.texts) == ["C", "N", "A"]
    assert ax.texts[0].get_size() > ax.texts[1].get_size() > ax.texts[2].get_size()
    assert "N: CNN" in texts(ax.get_legend().get_texts())


@pytest.mark.parametrize("labels", [list("abc"), [1, 2, 5], pd.date_range("2020", periods=3)])
def test_surveys_may_be_labelled_by_text_numbers_or_dates(labels):
    ax = plots.means(survey_means(labels), marks=pd.Series(list("xyx"), labels))
    places = [segment[0, 0] for segment in ax.collections[0].get_segments()]
    assert (np.diff(places) > 0).all()


def test_traces_draw_a_line_for_each_chain_on_the_given_axes():
    draws, ax = np.arange(12.0).reshape(3, 4), plt.subplots()[1]
    assert plots.traces(pd.DataFrame(draws).stack().to_frame(), label="x", ax=ax) is ax
    assert_allclose([line.get_ydata() for line in ax.lines], draws)


@pytest.mark.parametrize(
    ("observed", "imputed"),
    [
        ([1, 1, 1, 2, None], [0.8, 2.3]),
        (["no", "no", "no", "yes", None], ["no", "yes"]),
        ([False, False, False, True], [False, True]),
    ],
)
def test_observed_and_imputed_shares_use_the_same_bins(observed, imputed):
    ax = plots.observed_and_imputed(pd.Series(observed), [pd.Series(imputed)] * 2)
    shares = [patch.get_data().values for patch in ax.patches]
    assert_allclose(shares, [[0.75, 0.25], [0.5, 0.5], [0.5, 0.5]])


@pytest.fixture(scope="module")
def imputed():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"party": rng.choice(["Blue", "Green", "Red"], 300), "age": rng.normal(50, 9, 300)}
    )
    frame = frame.mask(rng.random((300, 2)) < 0.2).assign(
        poll=np.arange(300) % 3, town=rng.normal(size=300)
    )
    return cp.impute(frame, survey="poll", m=4, rng=1)


def test_traces_take_a_categorical_item_by_name(imputed):
    ax = imputed.plot_traces("party")
    assert sorted(texts(ax.texts)) == ["party=Blue", "party=Green", "party=Red"]
    red = imputed.plot_traces("party=Red").lines
    assert_allclose([x.get_ydata() for x in ax.lines[8:]], [x.get_ydata() for x in red])
    with pytest.raises(ValueError, match="'town' has no blanks"):
        imputed.plot_traces("town")


def test_subgroup_lines_pass_through_the_completed_means(imputed):
    ax = imputed.plot_means("age", by="party")
    means = np.mean([x.groupby(["party", "poll"])["age"].mean() for x in imputed], axis=0)
    assert_allclose(np.ravel([line.get_ydata() for line in ax.lines[::3]]), means)
