"""Published tables, read back from the files that they write."""

import io
import pickle
from html.parser import HTMLParser
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import companion as cp

FIGURES = ["estimate", "standard_error", "low", "high", "cv"]
AWKWARD = ["=SUM(A1)", "<b>bold</b>", "007", "#N/A", "@home", "-5 to 0", "$x^$", "Åland, Ω"]


def by_hand(labels=("sound", "shaky", "wild", "tiny"), name="cell"):
    """Four cells: sound, with a CV of 30%, with a CV of 60%, and of five people."""
    estimate, error = np.array([1000, 2000, 3333, 4444.0]), np.array([50, 600, 2000, 111.0])
    columns = {
        "estimate": estimate,
        "standard_error": error,
        "low": estimate - 2 * error,
        "high": estimate + 2 * error,
        "n": [400, 80, 40, 5],
        "cases": [200, 37, 3, 4],
        "status": ["ok", "ok", "small", "small"],
    }
    return pd.DataFrame(columns, pd.Index(labels, name=name))


@pytest.fixture(scope="module")
def design():
    rng = np.random.default_rng(1)
    sample = pd.DataFrame(
        {
            "region": pd.Categorical(np.repeat(["West", "East"], 300), ["West", "East", "Isles"]),
            "sex": rng.choice(["Female", "Male"], 600),
            "employed": rng.random(600) < 0.6,
            "astronaut": False,
            "weight": 50,
        }
    )
    return cp.Design(sample, weights="weight", strata="region")


@pytest.fixture
def awkward():
    table = pd.concat([by_hand(AWKWARD[:4], "=<i>"), by_hand(AWKWARD[4:], "=<i>")])
    crossed = pd.concat({"=1+1": table, "<u>": table}, names=["<s>"])
    return cp.publish(crossed, title="=A1 <script>", notes="=B2 <img src=x>", across="<s>")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.add(data.strip())


def test_each_flag_has_its_reason():
    published = cp.publish(by_hand())
    assert published.table["flag"].tolist() == ["", "c", "u", "n"]
    assert published.table["status"].tolist() == ["ok", "ok", "suppressed", "suppressed"]
    assert list(published.footnotes) == ["n", "u", "c"]
    assert published.table.loc["shaky", "footnotes"] == "Use with care: the CV is above 25%."


def test_a_withheld_number_is_in_no_output(tmp_path):
    published = cp.publish(by_hand())
    assert published.table.loc[["wild", "tiny"], FIGURES].isna().all(axis=None)
    assert published.table.loc[["sound", "shaky"], FIGURES].notna().all(axis=None)
    assert "cases" not in published.table
    published.to_csv(tmp_path / "t.csv")
    published.to_excel(tmp_path / "t.xlsx")
    outputs = [
        repr(published),
        published.to_html(),
        (tmp_path / "t.csv").read_text(encoding="utf-8"),
        pd.read_excel(tmp_path / "t.xlsx").to_string(),
    ]
    for output in (text.replace(",", "") for text in outputs):
        assert "3200" in output
        assert not any(str(x) in output for x in (3333, 7333, 4444, 4222, 4666, 111))


def test_a_withheld_cell_does_not_say_that_it_is_zero():
    table = by_hand().assign(status="empty")
    assert cp.publish(table).table.loc["tiny", ["flag", "status"]].tolist() == ["n", "suppressed"]


def test_the_full_grid_keeps_its_margins_and_empty_cells(design):
    table = design.total("employed", by=["region", "sex"], margins=True, level=0.9)
    before = table.copy()
    published = cp.publish(table, across="sex")
    pd.testing.assert_frame_equal(table, before)
    assert published.table.index.equals(table.index)
    assert published.table.loc[("Isles", "Male"), "status"] == "empty"
    assert published.table.loc[("All", "All"), "estimate"] == 50 * design.data["employed"].sum()
    assert [line.split()[0] for line in repr(published).splitlines()[2:6]] == [
        *["West", "East", "Isles", "All"]
    ]
    assert "90% level" in repr(published)


def test_the_label_for_blanks_is_kept_only_if_it_holds_somebody():
    table = by_hand(["a", "b", "c", "(blank)"])
    assert "(blank)" in cp.publish(table).table.index
    assert "(blank)" not in cp.publish(table.assign(n=[9, 9, 0, 0])).table.index


def test_a_zero_is_not_published_as_exact(design):
    cell = cp.publish(design.total("astronaut")).table.iloc[0]
    assert (cell["estimate"], cell["flag"]) == (0, "z")
    assert np.isnan(cell["standard_error"]) and cell["high"] > 0


def test_a_difference_near_zero_is_not_withheld():
    people = {"sex": ["Female", "Male"] * 300, "employed": np.arange(600) < 361}
    gap = cp.Design(pd.DataFrame(people)).mean("employed", by="sex", minus={"sex": "Male"})
    assert gap["cv"].item() > 0.5
    assert cp.publish(gap, percent=True).table["flag"].item() == ""


def test_calibrated_cells_show_their_tier(design):
    draws = pd.DataFrame({"employed": np.random.default_rng(1).normal(18000, 300, 500)})
    table = cp.calibrate(design, draws).total("employed", by="sex", margins=True)
    published = cp.publish(table)
    assert published.table["tier"].tolist() == ["2", "2", "1-E"]
    assert {"n", "effective_n", "cv"} <= set(published.table)
    assert "Tier 2:" in repr(published) and "3-NCV" not in repr(published)


def test_a_fay_herriot_summary_is_judged_without_sample_sizes(tmp_path):
    areas = pd.DataFrame({"y": [9, 14, 0.1, 20, 5, 12, None], "se": 1.0}, list("abcdefg"))
    summary = cp.fit_fay_herriot(areas, estimate="y", standard_error="se", rng=1).summary()
    published = cp.publish(summary)
    assert published.table["flag"].tolist() == ["", "", "u", "", "", "", "u"]
    unsampled = cp.publish(summary.assign(estimate=summary["estimate"] + 100)).table.loc["g"]
    assert (unsampled["flag"], unsampled["status"]) == ("m", "model only")
    assert published.table["estimate"].dropna().equals(summary["estimate"].drop(["c", "g"]))
    assert "judged by its size" not in repr(published)
    assert "no cell is judged by its size" in repr(cp.publish(by_hand().drop(columns="n")))
    published.to_excel(tmp_path / "t.xlsx")
    assert "n" not in pd.read_excel(tmp_path / "t.xlsx", header=1)


def test_shares_are_shown_as_percentages(design):
    table = design.mean("employed")
    share = table["estimate"].item()
    assert f"{share:.1%}" in repr(cp.publish(table))
    assert f"{share:.4f}" in repr(cp.publish(table, percent=False, decimals=4))


def test_rules_can_be_edited_and_kept_in_a_file():
    table = by_hand().assign(asked=[False, True, True, True])
    rules = cp.publish(table).rules
    rules.loc["n", "limit"] = 100
    rules.loc["u", "suppress"] = False
    published = cp.publish(table, rules=rules)
    assert published.table["flag"].tolist() == ["q", "n", "n", "n"]
    assert published.footnotes["n"] == "Withheld. Fewer than 100 people in the sample."
    saved = pd.read_csv(io.StringIO(rules.to_csv()))
    pd.testing.assert_frame_equal(cp.publish(table, rules=saved).table, published.table)
    assert cp.publish(table).rules.loc["n", "limit"] == 10
    assert cp.publish(table, rules=[]).table["estimate"].notna().all()


RULE = {"flag": "*", "column": "n", "test": "<", "limit": 9, "suppress": True, "reason": "Few."}


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 500), st.sampled_from(["<", "<=", ">", ">="]))
def test_a_rule_withholds_just_what_it_says(limit, test):
    table = by_hand()
    cells = cp.publish(table, rules=[RULE | {"test": test, "limit": limit}]).table
    assert cells["estimate"].isna().tolist() == table.eval(f"n {test} {limit}").tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": [RULE | {"column": "CV"}]}, "Did you mean 'cv'"),
        ({"rules": [RULE | {"test": "under"}]}, "The test of rule"),
        ({"rules": [RULE | {"limit": "0,3"}]}, "decimal=','"),
        ({"rules": [RULE | {"suppress": "no"}]}, "suppress, in rule"),
        ({"rules": [RULE | {"reason": "Under {n}"}]}, "braces"),
        ({"rules": [RULE | {"reason": None}]}, "'reason' is blank"),
        ({"rules": [RULE, RULE]}, "used twice"),
        ({"rules": {"cv": 0.3}}, "list of dicts"),
        ({"across": "sex"}, "across must be one of"),
        ({"decimals": -1}, "decimals"),
        ({"decimals": {"snd": 1}}, "Each label in decimals must be one of 'sound'"),
        ({"percent": "yes"}, "percent must be"),
        ({"round_to": 0}, "positive number"),
        ({"round_to": "100"}, "positive number"),
        ({"round_to": 5, "percent": True}, "would erase a share"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cp.publish(by_hand(), **options)


def test_bad_tables_are_named():
    with pytest.raises(ValueError, match="no column 'low'"):
        cp.publish(by_hand().drop(columns="low"))
    with pytest.raises(ValueError, match="index_col"):
        cp.publish(by_hand().reset_index())
    with pytest.raises(ValueError, match="several rows for 'a'"):
        cp.publish(by_hand(list("aabc")))


def test_text_stays_text_in_a_page(awkward, tmp_path):
    awkward.to_html(tmp_path / "t.html")
    page = Page((tmp_path / "t.html").read_text(encoding="utf-8"))
    assert {*AWKWARD, "=A1 <script>", "=B2 <img src=x>", "<u>", "<s>", "=<i>"} <= page.texts
    assert not page.tags & {"b", "i", "u", "s", "script", "img"}
    assert "[c] Use with care: the CV is above 25%." in page.texts


def test_text_stays_text_in_a_workbook(awkward, tmp_path):
    awkward.to_excel(tmp_path / "t.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert workbook.sheetnames == ["Table", "Cells"]
    for sheet in workbook:
        cells = [cell for row in sheet.iter_rows() for cell in row]
        texts = {cell.value for cell in cells if cell.data_type == "s"}
        assert {*AWKWARD, "=A1 <script>", "=B2 <img src=x>", "=1+1", "=<i>"} <= texts
        assert "[c] Use with care: the CV is above 25%." in texts
    assert [cell.value for cell in workbook["Table"][4]] == ["<b>bold</b>", 2000, "c", 2000, "c"]


def test_text_stays_text_in_a_csv_file(awkward, tmp_path):
    awkward.to_csv(tmp_path / "t.csv")
    back = pd.read_csv(tmp_path / "t.csv", keep_default_na=False, na_values=[""])
    assert [x.removeprefix("'") for x in back["'=<i>"][:8]] == AWKWARD
    assert not any(str(x)[0] in "=+-@" for x in back.select_dtypes(exclude="number").stack())
    np.testing.assert_allclose(back[FIGURES], awkward.table[FIGURES])
    assert back.loc[1, "footnotes"] == awkward.footnotes["c"]
    assert "=B2" in back.loc[0, "notes"]


@pytest.mark.parametrize("margins", [False, True])
@pytest.mark.parametrize("across", ["band", "employed", "day"])
def test_labels_need_not_be_text(design, across, margins, tmp_path):
    people = design.data.assign(
        band=pd.cut(np.arange(600), 2), day=pd.to_datetime(np.arange(600) % 2, unit="D")
    )
    table = cp.Design(people).total(by=["band", "employed", "day"], margins=margins)
    published = cp.publish(table, across=across)
    published.to_excel(tmp_path / "t.xlsx")
    sheet = pd.read_excel(tmp_path / "t.xlsx", header=1)
    assert sheet.iloc[:, 2::2].sum().sum() == table["estimate"].sum()
    assert f"{table['estimate'].iloc[-1]:.0f}" in published.to_html()
    assert len(published.plot().get_yticks()) == 4
    plt.close("all")


def test_a_variable_may_share_a_name_with_a_column(tmp_path):
    published = cp.publish(by_hand(name="status"))
    published.to_csv(tmp_path / "t.csv")
    published.to_excel(tmp_path / "t.xlsx")
    assert pd.read_csv(tmp_path / "t.csv").iloc[0, 0] == "sound"


def test_the_plot_draws_only_published_intervals(awkward):
    ax = cp.publish(by_hand()).plot()
    assert [line[:, 0].tolist() for line in ax.collections[0].get_segments()] == [
        [900, 1100],
        [800, 3200],
    ]
    assert [text.get_text() for text in ax.texts] == ["[c]", "not shown [u]", "not shown [n]"]
    ax = awkward.plot()
    ax.figure.canvas.draw()  # "$x^$" would fail here if it were taken for mathematics
    assert [label.get_text() for label in ax.get_yticklabels()] == AWKWARD
    plt.close("all")


SAVED_RULES = """\
flag,column,test,limit,suppress,reason
n,n,<,10,True,Fewer than {limit} people in the sample.
u,cv,>,0.5,True,Unreliable: the CV is above {limit:.0%}.
c,cv,>,0.25,False,Use with care: the CV is above {limit:.0%}.
s,status,is,small,False,"Few cases, so the interval is less dependable."
z,status,is,empty,False,"No case in the sample, though some may exist."
v,status,is,no variation,False,The sample shows no variation here.
m,status,is,model only,False,From the model: nobody here reported it.
q,asked,is,False,False,From the model: the question was not asked.
i,missing_information,>,0.5,False,Over {limit:.0%} of the variance is imputed.
b,blank,>,0,False,People with no answer are left out.
"""


def test_rules_saved_by_version_0_2_still_work():
    saved = pd.read_csv(io.StringIO(SAVED_RULES))
    published = cp.publish(by_hand(), rules=saved)
    pd.testing.assert_frame_equal(published.table, cp.publish(by_hand()).table)
    assert len(published.rules) == 10
    assert cp.publish(by_hand().drop(columns="n"), rules=saved).table.loc["tiny", "flag"] == "s"


def test_the_docstring_lists_every_default_flag():
    for flag, column in cp.publish(by_hand()).rules["column"].items():
        assert f"{flag}    ``{column}``" in cp.publish.__doc__


@pytest.mark.parametrize("statistic", ["mean", "total", "proportion"])
def test_what_is_left_of_a_small_cell_does_not_depend_on_its_answers(statistic):
    def published(yes):
        rows = [("few", i < yes) for i in range(6)] + [("many", i % 2 == 0) for i in range(500)]
        frame = pd.DataFrame(rows, columns=["g", "y"]).assign(w=10.0 + np.arange(506) % 3)
        return cp.publish(getattr(cp.Design(frame, weights="w"), statistic)("y", by="g"))

    first, *others = (published(yes).table.loc[["few"]] for yes in range(7))
    assert (first["flag"] == "n").all()
    for other in others:
        pd.testing.assert_frame_equal(other, first)


def test_size_is_the_reason_given_whatever_the_order_of_the_rules():
    rules = cp.publish(by_hand()).rules[::-1]
    assert cp.publish(by_hand().assign(n=5), rules=rules).table["flag"].tolist() == ["n"] * 4


@pytest.mark.parametrize("mark", [{"direct": 1.0}, {"interval": "credible"}, {"tier": "1-E"}])
def test_a_model_estimate_is_judged_by_its_precision(mark):
    table = by_hand().assign(n=3, status="ok", **mark)
    assert cp.publish(table).table["flag"].tolist() == ["", "c", "u", ""]
    assert (cp.publish(table, rules=[RULE]).table["flag"] == "*").all()
    assert (cp.publish(table.assign(standard_error=0.0)).table["flag"] == "n").all()


@pytest.mark.parametrize("rules", [None, []])
def test_raw_phie_limits_are_not_shown(rules):
    table = by_hand().assign(n=99, interval=["credible", "phie", "residual", "phie"])
    published = cp.publish(table, rules=rules)
    raw = published.table.loc[["shaky", "tiny"]]
    assert raw["estimate"].notna().all() and raw[FIGURES[1:]].isna().all(axis=None)
    assert published.table.loc["sound", "low"] == 900
    assert repr(published).count("leave out the sampling error") == 1


@pytest.fixture
def measures():
    def measure(kind, estimate, error):
        figures = [estimate, error, estimate - 2 * error, estimate + 2 * error]
        row = dict(zip(FIGURES, figures, strict=False), n=500, kind=kind)
        return pd.DataFrame(row, pd.Index(["F", "M"], name="sex"))

    parts = {
        "Count": measure("count", 123_456.7, 31.4),
        "Rate": measure("share", 0.6012, 0.011),
        "Lead": measure("share difference", -0.0423, 0.02),
        "Age": measure("other", 41.234, 0.3),
        "Pay": measure("other", 38_123.4, 400),
    }
    return pd.concat(parts, names=["what"])


def test_each_measure_has_its_own_format(measures, tmp_path):
    published = cp.publish(measures, across="what")
    shown = {"123,457", "60.1%", "-4.2 pts", "(-8.2 to -0.2)", "41.2", "38,123"}
    assert shown <= Page(published.to_html()).texts
    assert (published.table["flag"] == "").all()
    published.to_excel(tmp_path / "t.xlsx")
    row = openpyxl.load_workbook(tmp_path / "t.xlsx")["Table"][3][1::2]
    formats = ["#,##0", "#,##0.0%", '#,##0.0" pts"', "#,##0.0", "#,##0"]
    assert [cell.number_format for cell in row] == formats
    assert [cell.value for cell in row] == pytest.approx([123456.7, 0.6012, -4.23, 41.234, 38123.4])
    own = cp.publish(measures, decimals={"Rate": 0}, percent={"Lead": False})
    assert {"60%", "-0.042", "41.2"} <= Page(own.to_html()).texts
    assert repr(pickle.loads(pickle.dumps(published))) == repr(published)


def test_measures_are_plotted_on_axes_of_their_own(measures):
    published = cp.publish(measures.drop("Lead"), across="what")
    names = [ax.get_xlabel().split(":")[0] for ax in published.plot().figure.axes]
    assert names == ["Count", "Rate", "Age", "Pay"]
    with pytest.raises(ValueError, match="its own axes"):
        published.plot(ax=plt.gca())
    plt.close("all")


def test_rounding_reaches_every_export(measures, tmp_path):
    published = cp.publish(measures, round_to=100, across="what")
    assert published.table.loc[("Count", "F"), FIGURES].tolist() == [123500, 100, 123300, 123600, 0]
    assert published.table.loc[("Rate", "F"), "estimate"] == 0.6012
    published.to_csv(tmp_path / "t.csv")
    published.to_excel(tmp_path / "t.xlsx")
    sheets = pd.read_excel(tmp_path / "t.xlsx", sheet_name=None).values()
    outputs = [repr(published), published.to_html(), (tmp_path / "t.csv").read_text("utf-8")]
    for text in [*outputs, *(sheet.to_csv() for sheet in sheets)]:
        assert "123500" in text.replace(",", "") and "12345" not in text.replace(",", "")
        assert "Totals are rounded to the nearest 100" in text
    own = cp.publish(measures, round_to={"Pay": 500, "Rate": 0.005})
    assert own.table.xs("F", level="sex")["estimate"].tolist() == [
        *[123_456.7, 0.6, -0.0423, 41.234, 38_000]
    ]
    assert "60.0%" in repr(own)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(-1e6, 1e6, width=32), st.floats(1e-3, 1e4), st.sampled_from([0.05, 1, 5, 100]))
def test_a_rounded_interval_holds_the_exact_one(estimate, error, step):
    exact = [estimate, error, estimate - error, estimate + error]
    table = pd.DataFrame([exact], ["a"], FIGURES[:4])
    cell = cp.publish(table, rules=[], round_to=step).table.iloc[0]
    assert abs(cell["estimate"] - estimate) <= step / 2 + 1e-6 and cell["standard_error"] >= step
    assert cell["low"] - 1e-6 <= exact[2] and exact[3] <= cell["high"] + 1e-6


def test_no_column_keeps_the_digits_that_rounding_hid():
    table = by_hand().assign(effective_n=123.456, estimate=1234.5)
    cell = cp.publish(table, round_to=100).table.loc["sound"]
    assert cell[["estimate", "cv", "effective_n"]].tolist() == [1200, 0.041, 123]


@pytest.mark.parametrize("name", ["t.xlsx", "t.csv", "t.html"])
def test_a_failed_write_leaves_the_old_file_whole(name, tmp_path, monkeypatch):
    path = tmp_path / name
    method = {".xlsx": "to_excel", ".csv": "to_csv", ".html": "to_html"}[path.suffix]
    getattr(cp.publish(by_hand()), method)(path)
    before = path.read_bytes()

    def fill_the_disk(workbook, draft):
        Path(draft).write_bytes(b"PK")
        raise OSError("No space left on device")

    monkeypatch.setattr(openpyxl.Workbook, "save", fill_the_disk)
    with pytest.raises((OSError, UnicodeError)):
        getattr(cp.publish(by_hand(), title="\ud800"), method)(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("across", [None, "when", "where"])
def test_labels_that_excel_cannot_hold_become_text(across, tmp_path):
    days = pd.date_range("2024-03-01", periods=4, tz="Europe/Oslo")
    table = pd.concat({"North\x0bEast": by_hand(days, "when")}, names=["where"])
    cp.publish(table, across=across, title="A\x00B").to_excel(tmp_path / "t.xlsx")
    texts = {x for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active.values for x in row}
    assert {"North East", "2024-03-01 00:00:00+01:00", "A B"} <= texts


@pytest.mark.parametrize("across", [None, "$a^$", "$b^$"])
@pytest.mark.parametrize("keys", [["$c^$"], ["$c^$", "_d"]])
def test_dollar_signs_plot_as_text(across, keys):
    table = pd.concat(dict.fromkeys(keys, by_hand(AWKWARD[4:], "$a^$")), names=["$b^$"])
    figure = cp.publish(table, title="$t^$", across=across).plot().figure
    figure.canvas.draw()  # which fails on bad mathematics
    texts = " ".join(text.get_text() for text in figure.findobj(plt.Text))
    assert all(label in texts for label in [*keys, "$x^$", "$t^$"])
    plt.close("all")


@pytest.mark.parametrize("form", ["parquet", "csv", "excel"])
def test_edited_rules_come_back_whole_from_a_file(form, tmp_path):
    table = by_hand().assign(asked=[False, True, None, True], late=[0, 1, 0, 0], zone=list("abcd"))
    own = [("l", "late", True), ("1", "late", 1), ("k", "zone", "b")]
    rules = cp.publish(table).rules
    rules.loc["u", "limit"] = 0.7
    for flag, column, label in own:
        rules.loc[flag] = [column, "is", label, False, "It is {limit}."]
    published = cp.publish(table, rules=rules)
    assert published.table["flag"].tolist() == ["q", "c l 1 k", "c s", "n"]
    rules, path = published.rules, tmp_path / "rules.xlsx"
    rules.loc["n", "limit"] = 6
    getattr(rules, f"to_{form}")(path)
    again = cp.publish(table, rules=getattr(pd, f"read_{form}")(path))
    pd.testing.assert_frame_equal(again.rules, rules)
    assert again.footnotes == published.footnotes | {
        "n": "Withheld. Fewer than 6 people in the sample."
    }


def test_a_sheet_speaks_of_intervals_only_if_it_shows_them(design, tmp_path):
    table = design.total("employed", by=["region", "sex"]).assign(status="small")
    cp.publish(table, across="sex", round_to=100).to_excel(tmp_path / "t.xlsx")
    first, second = (x.to_csv() for x in pd.read_excel(tmp_path / "t.xlsx", None).values())
    assert "nearest 100" in first and "[s]" in first
    assert "interval" not in first.lower() and "limits" not in first
    assert "Intervals are at the 95% level" in second and "limits are rounded outwards" in second


def test_a_cell_is_judged_by_the_error_that_its_interval_rests_on():
    table = by_hand().assign(estimate=100, standard_error=10, n=99, status="ok", low=0, high=200)
    table = table.assign(interval=["fab", "residual", None, "fab"], inflation=[1, 9, None, 9])
    table.attrs["level"] = 0.9
    cv = cp.publish(table, rules=[]).table["cv"]
    assert cv.tolist() == pytest.approx([1 / 1.644854, 0.3, 0.1, 1 / 1.644854])
    assert cp.publish(table).table["flag"].tolist() == ["u", "c", "", "u"]
    assert cp.publish(table.assign(n=5)).table["flag"].tolist() == ["n"] * 4


@pytest.mark.parametrize(("saved", "flag"), [(None, "o"), (SAVED_RULES, "")])
def test_an_impossible_estimate_leaves_its_interval_with_a_note(saved, flag):
    table = by_hand().assign(estimate=np.nan, standard_error=np.nan, status="out of range")
    published = cp.publish(table, rules=saved and pd.read_csv(io.StringIO(saved)), round_to=100)
    assert published.table.loc["sound", ["flag", "low", "high"]].tolist() == [flag, 900, 1100]
    assert "the sample's own" in repr(published)
