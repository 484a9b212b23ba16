"""Untidy input gives the tidy result, or an error that names the cause."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import companion as cp
from tests.counts.tables import YES, fit_slovenia, two_questions

POLL = cp.datasets.slovenia()
QUESTIONS = ["secession", "attendance", "independence"]
PEOPLE = POLL.loc[POLL.index.repeat(POLL["count"]), QUESTIONS]


def with_row(*row):
    return pd.DataFrame([*POLL.to_numpy().tolist(), row], columns=POLL.columns)


def with_value(column, value):
    frame = POLL.astype({column: object})
    frame.loc[2, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (PEOPLE, {"counts": None}),
        (PEOPLE.assign(w=250.0), {"counts": None, "weights": "w"}),
        (PEOPLE.assign(id=range(2074)), {"counts": None, "questions": QUESTIONS}),
        (POLL.iloc[::-1], {}),
        (POLL.convert_dtypes(dtype_backend="pyarrow"), {}),
        (POLL.assign(row=range(27), note="x"), {"questions": QUESTIONS}),
        (POLL.replace("DK", np.nan), {"missing": None}),
        (POLL.replace("DK", " "), {}),
        (POLL.astype(dict.fromkeys(QUESTIONS, "category")), {}),
        (POLL.replace("DK", None).convert_dtypes(), {}),
        (POLL.astype({"count": str}), {}),
        (with_value("independence", "dk "), {"missing": "DK"}),
        (with_value("secession", " Yes"), {}),
        (with_value("independence", -9), {"missing": ["DK", -9, "Refused"]}),
        (with_row("Yes", "Yes", "Yes", 0), {}),
        (pd.read_csv(io.StringIO(POLL.to_csv(index=False).replace("\nNo", "\n,,,\nNo"))), {}),
        (with_row(" ", "", None, " "), {}),
        (
            PEOPLE.assign(w=2.5).reset_index(drop=True).reindex(range(-2, 2074)),
            {"counts": None, "weights": "w"},
        ),
        (
            POLL.replace({"secession": {"DK": 9}}),
            {"missing": dict.fromkeys(YES, "DK") | {"secession": 9}},
        ),
    ],
)
def test_the_same_poll_in_other_forms(slovenia, frame, options):
    before = frame.copy()
    fit = fit_slovenia(frame, **options)
    pd.testing.assert_series_equal(fit.mode, slovenia.mode)
    assert fit.bounds(YES) == pytest.approx(slovenia.bounds(YES))
    pd.testing.assert_frame_equal(frame, before)


def test_codes_belong_to_their_question_and_categories_keep_their_order():
    scale = pd.Categorical(["low", "high", "DK", "low"], ["low", "DK", "mid", "high"])
    frame = pd.DataFrame({"a": [1, 2, 9, 2], "b": [9, 1, 1, 1], "c": scale})
    fit = cp.fit_table(frame, missing={"a": 9, "c": "DK"}, prior=1, rng=1)
    assert fit.levels == {"a": [1, 2], "b": [1, 9], "c": ["low", "mid", "high"]}


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (with_value("count", -1), {}, "'count' is negative"),
        (with_value("count", "many"), {}, "must hold numbers, but has 'many'"),
        (with_value("count", None), {}, "'count' is blank"),
        (with_row("Yes", None, None, None), {}, "'count' is blank"),
        (POLL.assign(secession=[["Yes", "No"]] * 27), {}, "'secession' is a list in 27 rows"),
        (with_value("count", np.inf), {}, "infinite"),
        (with_value("count", 1.191), {}, "fractions.*design_effect"),
        (with_value("count", 1e30), {}, "people, and the limit"),
        (POLL.assign(count=0), {}, "Every count"),
        (POLL, {"counts": None}, "counts='count'"),
        (POLL.rename(columns={"count": "osebe"}), {"counts": None}, "counts='osebe'"),
        (POLL.assign(percent=POLL["count"] / 20.74), {}, "'percent' does not look like"),
        (POLL.assign(share=POLL["count"] / 2074), {}, "'share' does not look like"),
        (POLL.reset_index(), {}, "'index' does not look like"),
        (PEOPLE.assign(id=range(2074)), {"counts": None}, "levels for question 'id'"),
        (PEOPLE.assign(w=np.tile([0.7, 1.3], 1037)), {"counts": None}, "weights='w'"),
        (with_row("Total", None, None, 2074), {}, "index 27 .* total"),
        (with_row("All", "All", "All", 2074), {}, "total of other rows"),
        (with_row("Skupaj", None, None, 2074), {}, "total of other rows"),
        (with_row(None, None, None, 2074), {}, "total of other rows"),
        (
            POLL.assign(secession=POLL["secession"].drop_duplicates()),
            {},
            "'secession' seem to mean",
        ),
        (with_value("secession", "yes"), {}, "both 'Yes' and 'yes'"),
        (POLL, {"missing": ["Don't know"]}, "no label \"Don't know\".*'DK'"),
        (POLL, {"missing": {"secession": 8}}, "'secession' has no label 8.*'DK'"),
        (
            POLL.map(lambda x: {"Yes": 1, "No": 2, "DK": 9}.get(x, x)),
            {"counts": None, "missing": 9},
            "='count'",
        ),
        (POLL, {"missing": {"vote": "DK"}}, "missing: 'vote'"),
        (POLL.assign(secession="DK"), {}, "Nobody answered 'secession'"),
        (
            POLL.assign(count=POLL["count"] * (POLL["secession"] == "DK")),
            {},
            "Nobody answered 'sec",
        ),
        (POLL.assign(wave="first"), {}, "'wave' has only the level 'first'"),
        (
            two_questions({"x?": 5, "y?": 5, "?x": 5, "?y": 5}),
            {},
            r"both questions of \('a', 'b'\)",
        ),
        (POLL[["count"]], {}, "no questions"),
        (POLL.iloc[:0], {}, "no rows"),
        (POLL.to_numpy(), {}, "must be a pandas DataFrame"),
        (POLL, {"questions": ["secession", "count"]}, "named twice"),
        (POLL, {"counts": ["count"]}, "name one column"),
        (POLL, {"narrowed": {"secession": {"Maybe": ["Yes"]}}}, "nobody answered 'Maybe'"),
        (POLL, {"narrowed": {"secession": {"DK": ["Yes", "no"]}}}, "no level 'no'"),
        (POLL, {"narrowed": {"secession": ["Yes"]}}, "narrowed must look like"),
        (POLL, {"narrowed": ["secession"]}, "narrowed must look like"),
        (POLL, {"structural_zeros": {"attendance": "No", "independence": "Yes"}}, "what 16 of"),
        (POLL, {"prior": -1}, "prior must"),
        (POLL, {"prior": np.nan}, "prior must"),
        (POLL, {"design_effect": 0}, "design_effect must"),
        (POLL, {"draws": 0.5}, "draws must"),
        (POLL, {"draws": 10**9}, "stored numbers"),
        (pd.read_csv(io.StringIO(POLL.to_csv(sep=";"))), {}, "sep=';'"),
    ],
)
def test_bad_input_is_named(frame, options, message):
    with pytest.raises(ValueError, match=message):
        fit_slovenia(frame, **options)


def test_a_table_past_the_limit_is_refused_before_it_is_built():
    people = pd.DataFrame(np.random.default_rng(1).integers(5, size=(100, 40))).add_prefix("q")
    with pytest.raises(ValueError, match="cells, and the limit is 20,000"):
        cp.fit_table(people)


def test_real_answers_that_resemble_faults_are_kept():
    amounts = pd.DataFrame({"a": ["Yes", "No", "DK"], "count": [50, 30, 20]})
    assert cp.fit_table(amounts, counts="count", missing="DK").bounds(a="Yes") == (0.5, 0.7)
    letters = pd.DataFrame({"m": [1, 2, 1, 2], "n": [1, 1, 2, 2]})
    assert cp.fit_table(letters, questions=["m", "n"]).bounds(n=1) == (0.5, 0.5)
    assert fit_slovenia(with_value("count", 21.5), design_effect=1).people == 2074.5


@pytest.mark.parametrize(
    "rows",
    [
        [("Partial", "x", 30), ("Partial", "y", 25), ("Total", "x", 12), ("Total", "y", 33)],
        [("Some", "x", 30), ("Some", "y", 20), ("All", "x", 10), ("All", "y", 40)],
        [("Voted", "x", 20), ("Voted", "y", 20), ("Voted", "z", 10), ("Stayed home", None, 50)],
        [("x", "x", 20), ("x", "y", 10), ("y", "x", 5), ("y", "y", 15), ("DK", "DK", 50)],
        [("x", "x", 30), ("x", "y", 20), ("y", "x", 20), ("y", "y", 10), ("DK", "x", 20)],
        [("Total", "x", 30), ("Total", "y", 20), ("Subtotal", "x", 10), ("Sum", "y", 40)],
    ],
)
def test_a_real_row_that_resembles_a_total_is_kept(rows):
    table = pd.DataFrame(rows, columns=["a", "b", "count"])
    missing = ["DK"] * ("DK" in rows[-1])
    assert cp.fit_table(table, counts="count", missing=missing, prior=1, rng=1).people == 100


@pytest.mark.parametrize("name", ["Total", "Gesamt", "합계", "99"])
@pytest.mark.parametrize("kept", [np.s_[:, :], np.s_[:-1, :], np.s_[:, :-1], np.s_[1:-1, :]])
def test_the_margins_of_a_crosstab_are_refused(name, kept):
    crossed = pd.crosstab(PEOPLE.secession, PEOPLE.attendance, margins=True, margins_name=name)
    with pytest.raises(ValueError, match="total of other rows"):
        fit_slovenia(crossed.iloc[kept].stack().reset_index(name="count"))


@pytest.mark.parametrize("beside", ["All", None])
def test_subtotals_over_several_questions_are_refused(beside):
    subtotals = POLL.groupby("secession", as_index=False)["count"].sum()
    table = pd.concat([POLL, subtotals.assign(attendance="All", independence=beside)])
    with pytest.raises(ValueError, match="total of other rows"):
        fit_slovenia(table)


def test_totals_are_found_in_a_column_that_is_not_a_question():
    subtotals = POLL.groupby(list(YES), as_index=False)["count"].sum().assign(secession="Vsi")
    with pytest.raises(ValueError, match="total of other rows: in column 'secession'"):
        fit_slovenia(pd.concat([POLL, subtotals]), questions=list(YES))


@pytest.mark.parametrize("counts", [(60, 40, 99), (60, 40, 101), (60.25, 39.62, 99.88)])
def test_weighted_totals_may_miss_by_their_rounding(counts):
    table = pd.DataFrame({"a": ["x", "y", "Totaal"], "count": counts})
    with pytest.raises(ValueError, match="total of other rows"):
        cp.fit_table(table, counts="count", design_effect=1.5)


def test_the_remedy_for_an_ambiguous_table_works():
    table = pd.DataFrame({"a": ["All", "Some", "None"], "count": [50, 30, 20]})
    with pytest.raises(ValueError, match="one row a person"):
        cp.fit_table(table, counts="count")
    people = table.loc[table.index.repeat(table["count"]), ["a"]]
    assert cp.fit_table(people, rng=1).bounds(a="All") == (0.5, 0.5)


def test_names_mean_nothing_and_unmatched_codes_are_listed():
    people = pd.DataFrame(
        {"frequency": ["Daily", "Weekly"] * 30, "n": ["Total", "Some", "DK"] * 20}
    )
    fit = cp.fit_table(people, missing=["DK", "Refused"], rng=1)
    assert fit.levels == {"frequency": ["Daily", "Weekly"], "n": ["Some", "Total"]}
    assert fit.unmatched_codes == ["missing='Refused'"] and "missing='Refused'" in repr(fit)


def test_results_pickle_and_go_on_answering():
    fit = fit_slovenia(prior=None)
    share = fit.probability(lambda cell: cell.attendance == "Yes")
    curve = fit.sensitivity(YES, towards={"attendance": "No"})
    model = fit.nonignorable({"attendance": "attendance"})
    copies = pickle.loads(pickle.dumps([fit, share, curve, model]))
    assert copies[0].probability(YES) == fit.probability(YES)
    assert copies[1].mode == share.mode
    assert copies[2].tipping_point(0.85) == curve.tipping_point(0.85)
    assert copies[3].probability(YES) == model.probability(YES)


def test_without_counts_a_blank_row_is_a_person():
    assert cp.fit_table(pd.DataFrame({"a": ["x", "y", None, "y"]})).bounds(a="x") == (0.25, 0.5)


def test_the_order_of_the_rows_does_not_change_the_draws():
    poll, options = cp.datasets.slovenia(), {"counts": "count", "missing": "DK", "rng": 1}
    first, second = (cp.fit_table(x, **options) for x in (poll, poll.sample(27, random_state=1)))
    assert first.draws.equals(second.draws)
    assert first.bounds(pd.Series({"attendance": "Yes "})) == first.bounds(attendance="Yes")
