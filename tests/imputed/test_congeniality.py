"""What an imputed design refuses, on data whose bias is known by construction."""

import io

import numpy as np
import pandas as pd
import pytest

import companion as cp
from tests.samples import assert_mean_is

N = 3000


def people(effect, seed=0):
    """Give y, which is missing at random given x, the ``effect`` of the other columns."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=N),
            "w": rng.choice([1.0, 10.0], N, p=[0.7, 0.3]) * rng.uniform(0.9, 1.1, N),
            "code": rng.integers(0, 24, N),
        }
    )
    y = frame["x"] + effect(frame) + rng.normal(size=N)
    return frame.assign(y=y.mask(rng.logistic(size=N) < frame["x"] - 0.7))


def heavy(frame):
    return 1.5 * (frame["w"] > 5)


def zigzag(frame):
    return 2 * (frame["code"] % 2)


def weighted(frame, saved=False, **model):
    imputed = cp.impute(frame, items="y", **{"predictors": "x"} | model, m=8, rng=1)
    if saved:
        imputed = pd.read_csv(io.StringIO(imputed.to_long().to_csv(index=False)))
    return cp.ImputedDesign(imputed, weights="w")


def unweighted(frame, saved=False, **model):
    return weighted(frame.assign(w=1.0), saved, **{"predictors": ["x", "code"]} | model)


@pytest.mark.parametrize("saved", [False, True])
def test_weights_that_matter_must_be_in_the_model(saved):
    frame = people(heavy)
    design = weighted(frame, saved).assign(high="y > 1")
    for ask in (
        lambda: design.mean("y"),
        lambda: design.proportion("high"),
        lambda: design.quantile("y", 0.5),
        lambda: design.regress("y ~ x"),
        lambda: design.assign(side="x > 0").fit_areas("y", domain="side"),
    ):
        with pytest.raises(ValueError, match=r"The weights predict.*weights="):
            ask()
    assert design.mean("x")["missing_information"].item() == 0
    cell = weighted(frame, saved, weights="w").mean("y").iloc[0]
    truth = np.average(heavy(frame), weights=frame["w"])
    assert abs(cell["estimate"] - truth) < 4 * cell["standard_error"]


def test_weights_that_a_predictor_carries_are_harmless():
    frame = people(heavy).assign(stratum=lambda x: x["w"] > 5)
    assert weighted(frame, predictors=["x", "stratum"]).mean("y")["status"].item() == "ok"


@pytest.mark.parametrize("shape", [np.positive, np.round, lambda y: np.heaviside(y - 2, 0)])
def test_weights_and_numbers_that_do_no_harm_are_let_through(shape):
    frame = people(lambda frame: frame["code"] / 8)
    frame["y"] = shape(frame["y"])
    design = weighted(frame, predictors=["x", "code"]).assign(late="code >= 12")
    assert design.mean("y", by="code")["estimate"].notna().all()
    assert design.mean("y", by="late")["estimate"].is_monotonic_increasing


def test_weights_hardly_matter_when_little_is_imputed():
    frame = people(heavy).dropna()
    frame.iloc[:20, frame.columns.get_loc("y")] = np.nan
    assert weighted(frame).mean("y")["status"].item() == "ok"


def test_a_shift_is_not_taken_for_bias():
    frame = people(lambda frame: 0)
    table = weighted(frame, predictors=["x", "code"], shift={"y": 3}).mean("y", by="code")
    assert_mean_is(table["estimate"], 3 * frame["y"].isna().mean())


def test_whole_numbers_that_are_codes_need_no_declaring():
    table = unweighted(people(zigzag)).mean("y", by="code")
    errors = (table["estimate"] - 2 * (np.arange(24) % 2)) / table["standard_error"]
    assert abs(errors).max() < 4.5


def clustered(sd, size, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"cluster": np.arange(1200) // size, "x": rng.normal(size=1200)})
    y = rng.normal(0, sd, 1200)[frame["cluster"]] + frame["x"] + rng.normal(size=1200)
    return frame.assign(y=y.mask(rng.random(1200) < 0.35))


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(("sd", "size"), [(0.6, 30), (1.5, 4)])
def test_clusters_that_matter_must_be_in_the_model(sd, size, saved):
    def design(*predictors):
        frame = clustered(sd, size).astype({"cluster": "category"})
        imputed = cp.impute(frame, items="y", predictors=list(predictors), m=8, rng=1)
        if saved:
            imputed = pd.read_csv(io.StringIO(imputed.to_long().to_csv(index=False)))
        return cp.ImputedDesign(imputed, clusters="cluster")

    with pytest.raises(ValueError, match="did not take the clusters in"):
        design("x").mean("y")
    assert design("x").mean("x")["status"].item() == "ok"
    assert design("x", "cluster").mean("y")["status"].item() == "ok"


@pytest.mark.parametrize(("sd", "size"), [(0, 30), (0, 1), (0.5, 2)])
def test_clusters_that_do_little_harm_are_let_through(sd, size):
    imputed = cp.impute(clustered(sd, size), items="y", predictors="x", m=8, rng=1)
    assert cp.ImputedDesign(imputed, clusters="cluster").mean("y")["status"].item() == "ok"


def with_replicates(frame, kind):
    """Hide the clusters in calibrated replicates, as a public file does."""
    rng, cluster = np.random.default_rng(2), frame["cluster"].to_numpy()
    if kind == "jackknife":
        factors, scale = (cluster[:, None] % 40 != np.arange(40)) * 40 / 39, 39 / 40
    elif kind == "Fay":
        signs = rng.choice([-1, 1], (1200, 40))[cluster // 2] * (-1) ** cluster[:, None]
        factors, scale = 1 + signs / 2, 4 / 40
    else:
        factors, scale = rng.poisson(size=(1200, 40))[cluster], 1 / 40
    names = [f"replicate_{k}" for k in range(40)]
    replicates = pd.DataFrame(10 * factors * rng.uniform(0.95, 1.05, factors.shape), columns=names)
    layout = {"weights": "w", "replicates": names, "replicate_scale": scale}
    return frame.drop(columns="cluster").assign(w=10.0).join(replicates), layout


@pytest.mark.parametrize("kind", ["jackknife", "Fay", "bootstrap"])
def test_clusters_that_replicates_hide_are_found_and_the_remedy_works(kind):
    def mean(data, layout, *predictors):
        imputed = cp.impute(data, items="y", predictors=list(predictors), m=8, rng=1)
        return cp.ImputedDesign(imputed, **layout).mean("y")

    assert mean(*with_replicates(clustered(0, 30), kind), "x")["status"].item() == "ok"
    data, layout = with_replicates(clustered(0.6, 30), kind)
    with pytest.raises(ValueError, match="did not take the clusters in") as refusal:
        mean(data, layout, "x")
    labels = eval(str(refusal.value).split("labels are ")[1].rstrip("."), {"data": data, **layout})
    assert (labels.factorize()[0] == np.arange(1200) // 30).all()
    remedied = mean(data.assign(cluster=labels.astype("category")), layout, "x", "cluster")
    assert remedied["status"].item() == "ok"


def test_a_term_that_was_left_out_is_refused():
    with pytest.raises(ValueError, match="left out 'code'"):
        unweighted(people(zigzag), predictors="x").regress("y ~ x + code")


def test_a_column_that_merges_the_models_levels_counts_as_in_it():
    frame = people(zigzag).assign(odd=lambda x: x["code"] % 2, positive=lambda x: x["x"] > 0)
    design = unweighted(frame.astype({"code": "category"}))
    gap = design.mean("y", by="odd", minus={"odd": 0}).iloc[0]
    assert abs(gap["estimate"] - 2) < 4 * gap["standard_error"]
    with pytest.raises(ValueError, match="left out 'positive'"):  # anything is a function of x
        design.mean("y", by="positive")


def test_a_follow_up_does_not_hide_the_bias_in_its_filter():
    frame = people(heavy)
    smokes = (frame["y"] > 1).astype("boolean").mask(frame["y"].isna())
    frame = frame.assign(y=smokes, packs=(3 + frame["x"] ** 2).where(smokes.fillna(False)))
    model = {"items": ["y", "packs"], "predictors": "x", "applies": {"packs": "y"}}
    with pytest.raises(ValueError, match="The weights predict 'y'"):
        cp.ImputedDesign(cp.impute(frame, **model, m=8, rng=1), weights="w").mean("y")
    design = cp.ImputedDesign(cp.impute(frame, **model, weights="w", m=8, rng=1), weights="w")
    assert design.mean("packs")["estimate"].item() > 3


def test_a_code_with_blanks_is_imputed_as_labels():
    frame = pd.concat([people(zigzag, seed).dropna() for seed in range(3)], ignore_index=True)
    frame = frame.assign(x=frame["code"] + 3 * frame["x"], y=frame["y"] - frame["x"])
    truth = frame.groupby("code")["y"].mean()
    frame = frame[["x", "y"]].assign(code=frame["code"].mask(frame.index % 5 < 2))
    table = cp.ImputedDesign(cp.impute(frame, m=8, rng=1)).mean("y", by="code")
    assert (abs(table["estimate"] - truth) < 4 * table["standard_error"]).all()


def test_a_predictor_may_differ_between_those_who_answered_and_the_rest():
    frame = people(lambda frame: 0).assign(side=lambda x: x["x"] > 0)
    frame["y"] = (5 * frame["y"]).round()
    design = unweighted(frame, predictors=["x", "side"]).assign(high="y > 0")
    assert design.mean("x", by="high")["estimate"].is_monotonic_increasing
    assert len(design.quantile("y", by="side", where="high")) == 2
    assert design.mean("x", where={"y": 3})["estimate"].item() > 0
