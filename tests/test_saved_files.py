"""Files that version 0.3.0 saved still open whole, and give the estimates that it gave.

It made those in format_1/ from the invented sample there. They are never to be made again.
"""

from pathlib import Path

import pandas as pd
from numpy.testing import assert_allclose

import companion as cp

FOLDER = Path(__file__).parent / "format_1"
OPTIONS = {"weights": "weight", "strata": "area"}
DESIGN = cp.Design(pd.read_csv(FOLDER / "sample.csv"), **OPTIONS)


def test_totals_without_populations():
    totals = pd.read_csv(FOLDER / "totals.csv", header=[0, 1], index_col=0)
    table = cp.calibrate(DESIGN, totals, domain="area").total("works", by="sex", margins=True)
    assert_allclose(table["estimate"], [201.925704, 228.547296, 430.473])
    assert_allclose(table.loc["All", "standard_error"], totals.sum(axis=1).std())


def test_completed_data_sets():
    design = cp.ImputedDesign(pd.read_csv(FOLDER / "completed.csv"), **OPTIONS)
    table = design.mean("pay", by="sex")[["estimate", "standard_error", "answered"]]
    assert_allclose(table, [[31.916017, 2.855036, 25], [35.276557, 2.621101, 36]], rtol=1e-6)


def test_rules_with_labels_among_their_limits():
    saved = pd.read_csv(FOLDER / "rules.csv")
    published = cp.publish(DESIGN.mean("pay", by="area"), rules=saved)
    assert published.table["flag"].tolist() == ["n"] * 5 + ["s b"]
    assert published.rules.index.tolist() == saved["flag"].tolist()
