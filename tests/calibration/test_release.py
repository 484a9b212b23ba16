"""Released weights, read as a stranger would read them, against the design's own errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp
from tests.designs.test_design import village_design
from tests.samples import MODELLED, assert_mean_is, labour_force, village_jackknife, villages

COUNT = 1000
SIMULATION_ERROR = 1 / np.sqrt(2 * COUNT)
SECOND_ORDER = 0.02  # by which a calibrated bootstrap of few clusters exceeds the linearised error


def assert_same_errors(design, ask):
    file = design.release_weights(COUNT, rng=1)
    stranger = cp.Design(
        design.data.drop(columns="weight").join(file),
        weights="weight",
        replicates=file.columns[1:].tolist(),
        replicate_scale=1 / COUNT,
    )
    theirs, ours = ask(stranger), ask(design)
    assert_allclose(theirs["estimate"], ours["estimate"])
    assert_allclose(
        theirs["standard_error"],
        ours["standard_error"],
        rtol=stats.norm.isf(1e-4 / 2 / len(ours)) * SIMULATION_ERROR + SECOND_ORDER,
        atol=1e-6,
    )
    return ours


@pytest.mark.parametrize(
    "design",
    [
        village_design(),
        village_jackknife(),
        cp.Design(
            villages().query("region > 0 or village == 0"),
            weights="weight",
            strata="region",
            clusters="village",
            lonely="conservative",
        ),
    ],
    ids=["clusters", "replicates", "lonely cluster"],
)
def test_the_bootstrap_gives_a_plain_designs_errors(design):
    assert_same_errors(design, lambda x: x.total("y", by=["region", "sex"]))


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("clusters", [None, 12, 240])
def test_the_file_gives_the_errors_of_all_three_tiers(clusters, independent):
    # Income has most to gain from the cross term when the rates differ, here by 30 to 1.
    sample = labour_force(2400).assign(weight=lambda x: np.where(x["stratum"] % 2, 60.0, 2.0))
    sample = sample.assign(block=sample.index % (clusters or 1))
    design = cp.Design(sample, weights="weight", strata="stratum", clusters=clusters and "block")
    weighted = cp.calibrate(design, shares={"sex": {"Female": 51, "Male": 49}})
    draws = cp.fit_areas(weighted, MODELLED, domain="state", draws=1000, rng=1).totals
    final = cp.calibrate(weighted, draws, domain="state", independent=independent)

    def ask(x):
        tables = [x.total("hours", by="state"), x.total("employed", by="job"), x.total(by="sex")]
        return pd.concat([*tables, x.total("income", by="state"), x.mean("income", by="sex")])

    assert set(assert_same_errors(final, ask)["tier"]) == {"1-E", "2", "3-NCV"}


def test_every_replicate_meets_the_known_totals_and_a_seed_repeats():
    weighted = cp.calibrate(village_design(), known={"sex": {"M": 480, "F": 400}}, method="raking")
    final = cp.calibrate(weighted, known={"x": 6200})
    file = final.release_weights(20, rng=3)
    assert file.columns.tolist() == ["weight", *(f"replicate_{k}" for k in range(1, 21))]
    assert_allclose(file.groupby(final.data["sex"]).sum().T, [[400, 480]] * 21)
    assert_allclose(final.data["x"] @ file, 6200)
    assert file.equals(final.release_weights(20, rng=3))


def test_replicates_are_centred_on_the_weights_even_with_two_clusters_a_stratum():
    design = village_design(villages().query("village < 2"))
    assert_same_errors(design, lambda x: x.total("y"))
    final = cp.calibrate(
        design,
        cp.fit_areas(design, "y", domain="region", rng=1).totals,
        domain="region",
        bounds=(-np.inf, np.inf),
    )
    totals = final.data["y"] @ final.release_weights(200, rng=1)
    assert_mean_is(totals.drop("weight"), totals["weight"])
