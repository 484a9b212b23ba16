"""Tables from imputed data, against Rubin's rules worked by hand."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import companion as cp

DESIGN = {"weights": "weight", "strata": "stratum"}
M = 4


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(1)
    stratum, age = np.repeat(np.arange(12), 60), rng.integers(18, 80, 720)
    frame = pd.DataFrame(
        {
            "stratum": stratum,
            "state": np.array(["East", "North", "West"])[stratum // 4],
            "weight": 20.0 + stratum,
            "age": age,
            "sex": rng.choice(["Female", "Male"], 720),
            "left_out": rng.integers(1, 3, 720),
            "income": rng.normal(30 + age / 4 + stratum, 10),
            "vote": rng.choice(["Blue", "Green", "Red"], 720),
            "hours": rng.normal(35, 5, 720),
        }
    ).astype({"stratum": "category"})
    for name in ("income", "vote", "hours"):
        frame[name] = frame[name].mask(rng.random(720) < 0.3)
    frame.loc[frame["age"] >= 70, "hours"] = -1
    return frame.set_axis(np.arange(720) // 2)


@pytest.fixture(scope="module")
def imputed(sample):
    model = {"items": ["income", "vote", "hours"], "predictors": ["stratum", "age", "sex"]}
    return cp.impute(sample, **model, not_applicable={"hours": -1}, m=M, rng=1)


@pytest.fixture(scope="module")
def design(imputed):
    return cp.ImputedDesign(imputed, **DESIGN).assign(rich="income > 50")


@pytest.fixture(scope="module")
def areas(design):
    return design.fit_areas(["rich", "income"], domain="state", rng=1)


def rubin(tables):
    estimates = np.array([table["estimate"] for table in tables])
    within = np.mean([table["standard_error"] ** 2 for table in tables], axis=0)
    return estimates.mean(axis=0), np.sqrt(within + (1 + 1 / M) * estimates.var(axis=0, ddof=1))


QUESTIONS = [
    lambda design: design.total("income", by="state", margins=True),
    lambda design: design.total(by=["vote", "sex"]),
    lambda design: design.mean("age", by="vote", where="income > 40 and age < 70"),
    lambda design: design.mean("hours", where={"vote": ["Red", "Green"]}),
    lambda design: design.ratio("income", "age", by="rich"),
    lambda design: design.proportion("vote", by="sex", minus={"vote": "Red"}),
    lambda design: design.proportion("rich", by="state"),
]


@pytest.mark.parametrize("ask", QUESTIONS)
def test_tables_follow_rubins_rules(ask, design, imputed):
    tables = [ask(cp.Design(x.assign(rich=x["income"] > 50), **DESIGN)) for x in imputed]
    table = ask(design)
    assert table.index.equals(tables[0].index)
    np.testing.assert_allclose(table[["estimate", "standard_error"]].T, rubin(tables))
    assert (table["low"] < table["estimate"]).all() and (table["estimate"] < table["high"]).all()


def test_the_interval_has_barnard_and_rubins_degrees_of_freedom(design, imputed):
    tables = [cp.Design(frame, **DESIGN).mean("income") for frame in imputed]
    cell = design.mean("income", level=0.9).iloc[0]
    lost = 1 - np.mean([x["standard_error"] ** 2 for x in tables]) / cell["standard_error"] ** 2
    parts = np.arange(20, 32) ** 2.0  # each stratum's part in the variance, on 59 df
    own = parts.sum() ** 2 / (parts**2 / 59).sum()  # Satterthwaite's
    df = 1 / (lost**2 / (M - 1) + (own + 3) / ((own + 1) * own * (1 - lost)))
    limits = stats.t.interval(0.9, df, cell["estimate"], cell["standard_error"])
    assert [cell["low"], cell["high"]] == pytest.approx(limits)


def test_a_table_with_nothing_imputed_is_the_plain_one(design, sample):
    plain = cp.Design(sample, **DESIGN).total(by=["state", "left_out"], margins=True)
    table = design.total(by=["state", "left_out"], margins=True)
    assert_frame_equal(table[plain.columns], plain, check_dtype=False)
    assert (table["missing_information"] == 0).all()


def test_answered_counts_people_with_nothing_imputed(design, sample):
    expected = sample.groupby("vote")["income"].count()
    assert design.mean("rich", by="vote")["answered"].tolist() == expected.tolist()


def test_by_and_where_agree(design):
    both = design.mean("income", by="vote").loc["Red"]
    for where in ({"vote": "Red"}, "vote == 'Red'", lambda frame: frame["vote"] == "Red"):
        pd.testing.assert_series_equal(
            design.mean("income", where=where).iloc[0], both, check_names=False
        )


@pytest.mark.parametrize("where", ["vote != 'Red'", "vote not in ['Red']", "stratum in [1, 2]"])
def test_labels_that_where_rules_out_get_no_row(where, design, imputed):
    by = where.split()[0]
    plain = cp.Design(next(iter(imputed)), **DESIGN).total(by=by, where=where)
    assert design.total(by=by, where=where).index.equals(plain.index) and len(plain) == 2


def test_a_condition_reaches_a_domain_with_no_sample(design, areas):
    totals = areas.totals.copy()
    for name in ("rich", "income"):
        totals[name, "Isles"] = totals[name, "East"] / 3
    calibrated = design.calibrate(totals, domain="state")
    for where, states in {
        "state == 'Isles'": ["Isles"],
        "state != 'East'": ["North", "West", "Isles"],
    }.items():
        found = calibrated.total("rich", where=where)["estimate"].item()
        assert found == pytest.approx(totals["rich"][states].mean().sum())


def test_a_column_of_lists_is_carried_along_and_named_if_used(imputed, design):
    long = imputed.to_long()
    again = cp.ImputedDesign(long.assign(tags=[["a", "b"]] * len(long)), **DESIGN)
    assert_frame_equal(again.mean("income"), design.mean("income"))
    with pytest.raises(ValueError, match="'tags' is a list"):
        again.mean("income", by="tags")


def test_a_label_in_only_some_imputations_is_aligned(design, imputed):
    person = (np.arange(720) == imputed.imputed_cells["income"].argmax()) * 1.0
    mark = person @ imputed[0]["income"]
    marked = design.assign(kind=lambda x: np.where(person * x["income"] == mark, "rare", "usual"))
    assert marked.total(by="kind").loc["rare", "n"] == 1 / M
    assert marked.proportion("kind")["estimate"].sum() == pytest.approx(1)
    assert marked.total(by="kind", minus={"kind": "rare"})["estimate"].notna().all()
    mean = marked.mean("age", by="kind").loc["rare"]
    assert np.isnan(mean["estimate"]) and mean["status"] == "empty"


def test_people_not_concerned_are_left_out_and_are_not_missing_answers(design, sample):
    table = design.assign(long_hours="hours > 40").mean("long_hours").iloc[0]
    assert (table["n"], table["blank"], table["status"]) == ((sample["age"] < 70).sum(), 0, "ok")
    assert "long_hours" not in design.designs[0].data
    assert (design.mean("hours", by="state")["status"] == "ok").all()  # the model saw no states


@pytest.mark.parametrize(
    "cross",
    [
        lambda design: design.mean("income", by="left_out"),
        lambda design: design.mean("left_out", by="vote"),
        lambda design: design.total(by=["vote", "left_out"]),
        lambda design: design.proportion("left_out", where="income > 40"),
        lambda design: design.mean("income", where={"left_out": 1}),
        lambda design: design.mean("income", where="`left_out` == 1"),
        lambda design: design.mean("income", where=lambda frame: frame.left_out == 1),
        lambda design: design.ratio("income", "left_out"),
        lambda design: design.mean("rich", by="left_out"),
        lambda design: design.assign(a="left_out + 1", b="a > 2").mean("income", by="b"),
        lambda design: design.assign(a="income / left_out").mean("a"),
        lambda design: design.assign(a=lambda x: x[["left_out"]].sum(axis=1)).mean("rich", by="a"),
        lambda design: design.fit_areas("rich", domain="left_out"),
        lambda design: design.calibrate(
            pd.DataFrame({("rich", 1): [1, 2], ("rich", 2): [1, 2]}), domain="left_out"
        ),
    ],
)
def test_crossing_with_a_variable_left_out_is_refused(cross, design):
    with pytest.raises(ValueError, match=r"left out 'left_out'.*towards no difference"):
        cross(design)


def test_a_function_that_names_no_column_makes_a_variable_of_its_own(design):
    derived = design.assign(a=lambda x: x.filter(like="left").sum(axis=1))
    with pytest.raises(ValueError, match="left out 'a'"):
        derived.mean("rich", by="a")
    copied = design.assign(a=lambda x: x.filter(like="inco").sum(axis=1))
    assert_frame_equal(copied.mean("a"), design.mean("income"))


def test_a_grouping_of_surveys_that_did_not_ask_must_be_a_covariate(sample):
    frame = sample.assign(income=sample["income"].mask(sample["stratum"].isin([0, 5])))
    imputed = cp.impute(frame, survey="stratum", items=["income", "age"], m=M, rng=1)
    design = cp.ImputedDesign(imputed, **DESIGN)
    with pytest.raises(ValueError, match="left out 'state'"):
        design.mean("income", by="state")
    table = design.mean("income", by="stratum")
    assert table.index[table["status"] == "model only"].tolist() == [0, 5]
    assert "m" in cp.publish(table).table.loc[0, "flag"]
    assert "q" in cp.publish(imputed.means()).table.loc[(0, "income"), "flag"]


def test_each_set_is_calibrated_to_its_own_draws(design, areas):
    calibrated = design.calibrate(areas.totals, domain="state")
    for own, fit in zip(calibrated.designs, areas.fits, strict=True):
        achieved = (own.weights * own.data["rich"]).groupby(own.data["state"].to_numpy()).sum()
        np.testing.assert_allclose(achieved, fit.totals["rich"].mean())
    table = calibrated.total("rich", by="state")
    expected = rubin([fit.summary().loc["rich"] for fit in areas.fits])
    np.testing.assert_allclose(table[["estimate", "standard_error"]].T, expected)
    assert (table["tier"] == "1-E").all() and (table["missing_information"] > 0).all()
    summary = areas.summary().loc["rich"]
    for limit in ("low", "high"):
        assert (abs(table[limit] - summary[limit]) < 0.3 * table["standard_error"]).all()


def test_pooled_rates_are_the_pooled_totals_over_known_populations(areas, sample):
    populations, rates = sample.groupby("state")["weight"].sum(), areas.summary(rates=True)
    figures, limits = ["estimate", "standard_error"], ["low", "high"]
    expected = areas.summary()[figures + limits].div(populations, axis=0, level=1)
    assert_frame_equal(rates[figures], expected[figures])
    # A share has binomial limits, where a count has Poisson's. An amount has Student's either way.
    assert_frame_equal(rates.loc["income", limits], expected.loc["income", limits])


def test_one_fit_cannot_serve_every_set(design, areas):
    with pytest.raises(ValueError, match="its own draws"):
        design.calibrate(areas.fits[0].totals, domain="state")
    with pytest.raises(ValueError, match="Only in the imputations: 4"):
        design.calibrate(areas.totals.loc[:3], domain="state")
    outside = design.calibrate(areas.fits[0].totals, domain="state", independent=True)
    assert (outside.total("rich", by="state")["missing_information"] == 0).all()


def test_known_totals_stay_fixed(design):
    table = design.calibrate(known={"vote": {"Blue": 6e3, "Green": 5e3, "Red": 7e3}}).total(
        by="vote"
    )
    assert table["estimate"].tolist() == pytest.approx([6e3, 5e3, 7e3])
    assert (table["status"] == "fixed").all()


@pytest.mark.parametrize("interval", ["residual", "cbi"])
def test_saved_files_give_identical_tables(interval, imputed, design, areas, tmp_path):
    imputed.to_long().sample(frac=1, random_state=1).to_csv(tmp_path / "completed.csv")
    areas.totals.to_csv(tmp_path / "totals.csv")
    long = pd.read_csv(tmp_path / "completed.csv")
    totals = pd.read_csv(tmp_path / "totals.csv", header=[0, 1], index_col=0)
    # Older versions of pandas read the last bit of a number loosely.
    same = {"check_exact": True} if np.array_equal(totals, areas.totals) else {"rtol": 1e-9}
    again = cp.ImputedDesign(long, **DESIGN).assign(rich="income > 50")
    for ask in QUESTIONS[:: 1 if interval == "residual" else 4]:
        assert_frame_equal(ask(again), ask(design), **same)
    first, second = (
        x.calibrate(draws, domain="state").total("rich", by=["state", "vote"], interval=interval)
        for x, draws in [(design, areas.totals), (again, totals)]
    )
    assert_frame_equal(first, second, **same)
    with pytest.raises(ValueError, match="left out 'left_out'"):
        again.mean("income", by="left_out")


def test_a_column_added_to_the_long_table_counts_as_imputed(imputed, design):
    long = imputed.to_long().assign(rich=lambda frame: frame["income"] > 50)
    again = cp.ImputedDesign(long, **DESIGN)
    assert again.mean("rich")["standard_error"].equals(design.mean("rich")["standard_error"])
    with pytest.raises(ValueError, match="left out 'left_out'"):
        again.mean("rich", by="left_out")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda long: long.iloc[:-1], "each row once"),
        (lambda long: long[long["imputation"] == 1], "at least 2"),
        (lambda long: long.drop(columns="imputation"), "to_long"),
        (lambda long: long.drop(columns=long.filter(like="imputed_").columns), "lost its"),
        (lambda long: long.replace({"vote": {"Red": None}}), "keep_default_na"),
        (lambda long: long.assign(weight=long["weight"] * long["imputation"]), "must be known"),
        (lambda long: [long, "long"], "list of data frames"),
    ],
)
def test_a_damaged_table_is_refused(damage, message, imputed):
    with pytest.raises(ValueError, match=message):
        cp.ImputedDesign(damage(imputed.to_long()), **DESIGN)


def test_bad_recipes_are_named(design, sample):
    with pytest.raises(ValueError, match="no column 'incme'"):
        design.assign(poor="incme < 10")
    with pytest.raises(ValueError, match="already a column 'income'"):
        design.assign(income="income * 2")
    with pytest.raises(ValueError, match="each completed data set"):
        design.mean("age", where=sample["income"] > 40)


def test_expressions_match_labels_as_tables_do(imputed):
    long = imputed.to_long()
    long["sex"] = long["sex"].astype(str) + np.tile(["", " "], len(long) // 2)
    design = cp.ImputedDesign(long, **DESIGN)
    cell = design.total("income", by=["sex", "vote"]).loc[[("Female", "Red")]].set_axis(["All"])
    for where in ("sex == 'Female' and vote == 'Red'", "sex != 'Male' & vote in ['Red']"):
        assert_frame_equal(design.total("income", where=where), cell)
    women = design.assign(woman="sex == 'Female'").total("woman")
    assert women["estimate"].item() == design.total(by="sex").loc["Female", "estimate"]
    with pytest.raises(ValueError, match="not 'Femle'"):
        design.assign(woman="sex == 'Femle'")
