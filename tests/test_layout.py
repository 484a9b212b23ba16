"""The package's imports run one way, and its classes have names of their own."""

import ast
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import companion

ROOT = Path(companion.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text(encoding="utf-8"))
    )
    for path in ROOT.rglob("*.py")
}
# A subject may import those of an earlier layer, and no others.
LAYERS = [
    {"colors"},
    {"_core"},
    {"answers", "counts", "datasets", "designs", "studies"},
    {"calibration", "planning", "publishing"},
    {"areas"},
    {"imputed"},
    {"imputation"},  # whose summaries are the tables of an imputed design
]
HEIGHTS = {subject: height for height, layer in enumerate(LAYERS) for subject in layer}


def imports(module):
    """Yield the package's modules that one imports, at its top, in a function or for its types."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names if node.module in MODULES else []:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


def subject(module):
    return module.split(".")[1]


def test_no_import_runs_upwards():
    upwards = {
        (module, imported)
        for module in MODULES.keys() - {"companion"}
        for imported in imports(module)
        if imported == "companion"  # which would reach every subject
        or (
            subject(imported) != subject(module)
            and HEIGHTS[subject(imported)] >= HEIGHTS[subject(module)]
        )
    }
    assert not upwards


def test_no_import_runs_in_a_circle():
    graph = {module: set(imports(module)) for module in MODULES}
    # The sorter raises an error that lists any circle.
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("companion._core.arrays") < order.index("companion.counts.fit")


def test_no_two_classes_share_a_name():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert "TableFit" in names
    assert [name for name, count in names.items() if count > 1] == []


def test_a_plain_mean_enters_at_most_ten_modules():
    people = companion.datasets.nhanes()
    design = companion.Design(people, weights="WTMEC2YR", strata="SDMVSTRA", clusters="SDMVPSU")
    entered = set()
    sys.setprofile(lambda frame, *_: entered.add(frame.f_globals.get("__name__")))
    try:
        design.mean("HI_CHOL")
    finally:
        sys.setprofile(None)
    assert "companion.designs.variance" in entered
    assert len(entered & MODULES.keys()) <= 10
    assert {subject(module) for module in entered & MODULES.keys()} == {"_core", "designs"}
