"""The completed sets share what was not imputed, and nothing else."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from tests.samples import labour_force

ITEMS = ["income", "job", "hours", "employed"]
QUESTIONS = {
    "by": lambda x: x.mean("income", by="job"),
    "where": lambda x: x.mean("income", by="sex", where="hours > 20"),
    "where a function": lambda x: x.total("income", by="sex", where=lambda y: y["job"] == "a"),
    "outcome": lambda x: x.regress("income ~ sex + hours"),
    "predictor": lambda x: x.regress("hours ~ sex + job"),
    "rows": lambda x: x.regress("income ~ sex", where="job != 'a'"),
}


@pytest.mark.parametrize("item", ITEMS[:3])
@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_a_pooled_table_is_made_of_each_sets_own(ask, item):
    sample, rng = labour_force(300)[[*ITEMS, "sex"]], np.random.default_rng(1)
    gaps = np.arange(300) % 4 == 0
    sets = [
        sample.assign(**{item: sample[item].mask(gaps, rng.permutation(sample[item]))})
        for _ in "abc"
    ]
    flags = {f"imputed_{name}": gaps & (name == item) for name in sample}
    long = pd.concat(x.assign(imputation=k, row=range(300), **flags) for k, x in enumerate(sets))
    each = [ask(cp.Design(x)) for x in sets]
    pooled = cp.pool([x["estimate"] for x in each], [x["standard_error"] ** 2 for x in each])
    found = ask(cp.ImputedDesign(long))
    assert_allclose(found["estimate"], pooled.estimate)
    assert_allclose(found["standard_error"], pooled.standard_error)
