"""Every public name has a complete page in the reference."""

import inspect
import re
from collections.abc import Callable, Mapping

import pandas as pd
import pytest
from numpy.typing import ArrayLike
from numpydoc.validate import validate

import companion as cp
from companion._core.arrays import Floats
from tools import public_names, reference, type_names
from tools.public_names import Entry

ENTRIES = public_names.entries()
LIBRARIES = {"numpy", "pandas", "scipy", "joblib", "formulaic", "matplotlib"}
Where = str | pd.Series


@pytest.mark.parametrize("name", ENTRIES)
def test_a_page_has_its_parameters_returns_and_an_example(name):
    # numpydoc's codes for parameters missing or unknown, Returns missing or bare, and no example.
    checks = {"PR01", "PR02", "PR07", "RT01", "RT03", "EX01"}
    if ENTRIES[name].is_only_returned:
        checks.remove("PR01")
    assert [error for error in validate(f"companion.{name}")["errors"] if error[0] in checks] == []


@pytest.mark.parametrize("name", ENTRIES)
def test_a_page_gives_every_type_and_sends_readers_to_pages_that_exist(name):
    doc = reference.typed(ENTRIES[name])
    typed = [*doc["Parameters"], *doc["Returns"], *doc["Attributes"]]
    assert [item.name for item in typed if not item.type] == []
    others = [other for names, _ in doc["See Also"] for other, _ in names]
    ours = [other for other in others if other.split(".")[0] not in LIBRARIES]
    assert [other for other in ours if not public_names.find(other, name)] == []


def test_every_public_function_class_and_method_has_a_page():
    documented = {entry.value for entry in ENTRIES.values()}
    for module in cp, cp.datasets:
        for value in filter(callable, (getattr(module, name) for name in module.__all__)):
            assert value in documented
            for name, method in inspect.getmembers(value, inspect.isfunction):
                assert name.startswith("_") or method in documented


@pytest.mark.parametrize("name", [name for name in ENTRIES if ENTRIES[name].kind != "class"])
def test_a_class_of_ours_that_a_call_returns_is_public(name):
    ours = {
        kind.__name__
        for kind in vars(inspect.getmodule(ENTRIES[name].value)).values()
        if inspect.isclass(kind) and kind.__module__.startswith("companion")
    }
    returned = set(re.findall(r"\w+", ENTRIES[name].type_of("return"))) & ours
    assert returned <= {entry.short_name for entry in ENTRIES.values()}


def test_publish_has_a_table_of_its_flags():
    assert re.search(r"^=+( +=+)+$", inspect.getdoc(cp.publish), re.MULTILINE)


def weigh(low: float, high: float, names: str | None) -> pd.Series:
    """Weigh things.

    Parameters
    ----------
    low, high, names
        What they share.
    """


def test_parameters_that_share_a_line_keep_their_own_types():
    assert reference.typed(Entry("weigh", weigh))["Parameters"] == [
        ("low, high", "float", []),
        ("names", "str or None", ["What they share."]),
    ]


@pytest.mark.parametrize(
    ("spelling", "within", "meant"),
    [
        ("test", "publish", None),
        ("test", "Pooled", "Pooled.test"),
        ("total", "Design.mean", "Design.total"),
        ("CalibratedDesign.mean", "", "Design.mean"),
        ("hide_and_predict", "", "Imputations.hide_and_predict"),
        ("pool()", "", None),
    ],
)
def test_a_plain_word_names_a_method_only_beside_its_class(spelling, within, meant):
    assert public_names.find(spelling, within) == ENTRIES.get(meant)


@pytest.mark.parametrize(
    ("annotation", "words"),
    [
        (Mapping[str, float] | None, "Mapping[str, float] or None"),
        (Floats, "ndarray"),
        (Callable[[pd.DataFrame], float] | None, "Callable or None"),
        (ArrayLike | None, "array-like or None"),
        ("Where | None", "str or Series or None"),
        ("list[Axes]", "list[Axes]"),
    ],
)
def test_types_are_spelt_out(annotation, words, monkeypatch):
    monkeypatch.setattr(weigh, "__annotations__", {"low": annotation})
    assert type_names.of("low", weigh) == words
