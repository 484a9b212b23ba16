"""The rules that decide which cells of a published table are flagged or withheld."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans

Rules: TypeAlias = pd.DataFrame | Sequence[Mapping[str, Any]]

SIZES = ["n", "direct_n", "answered"]
"""The columns that count people, and say nothing of their answers."""

NO_INTERVAL = "No error or interval is given where the model's draws leave out the sampling error."

_FIELDS = ["flag", "column", "test", "limit", "suppress", "reason"]
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DEFAULTS = [
    ("n", "direct_n", "<", 10, True, "Fewer than {limit} people in the sample."),
    ("u", "cv", ">", 0.5, True, "Unreliable: the CV is above {limit:.0%}."),
    ("c", "cv", ">", 0.25, False, "Use with care: the CV is above {limit:.0%}."),
    ("s", "status", "is", "small", False, "Few cases, so the precision is uncertain."),
    ("z", "status", "is", "empty", False, "No case in the sample, though some may exist."),
    ("v", "status", "is", "no variation", False, "The sample shows no variation here."),
    ("m", "status", "is", "model only", False, "From the model: nobody here reported it."),
    ("q", "asked", "is", "False", False, "From the model: the question was not asked."),
    ("i", "missing_information", ">", 0.5, False, "Over {limit:.0%} of the variance is imputed."),
    ("a", "unsampled", ">", 0, False, "Includes areas with no sample, from the model alone."),
    ("o", "status", "is", "out of range", False, "The model gives no possible value here."),
    ("p", "interval", "is", "phie", False, NO_INTERVAL),
    ("b", "blank", ">", 0, False, "People with no answer are left out."),
]


@dataclass(frozen=True)
class Rule:
    """A test of one column of a table, and what becomes of the cells that meet it."""

    flag: str
    column: str
    test: str
    limit: Any
    suppress: bool
    reason: str

    @classmethod
    def read(
        cls, flag: str, column: str, test: str, limit: Any, suppress: Any, reason: str
    ) -> "Rule":
        """Check a row of the user's rules."""
        if test.startswith("is "):
            test, limit = "is", test.removeprefix("is ") if pd.isna(limit) else limit
        checks.one_of(test, [*_COMPARISONS, "is"], f"The test of rule {flag!r}")
        checks.one_of(suppress, [True, False], f"suppress, in rule {flag!r},")
        if test != "is":
            limit = checks.numbers(pd.Series([limit], [flag], name="limit")).item()
        # A footnote should say 15, and not 15.0.
        return cls(flag, column, test, checks.tidied(limit), bool(suppress), reason)

    @property
    def footnote(self) -> str:
        try:
            return "Withheld. " * self.suppress + self.reason.format(limit=self.limit)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise ValueError(
                f"The reason of rule {self.flag!r} may have braces only around its limit, as in "
                "'{limit}' or '{limit:.0%}'."
            ) from None

    def is_met(self, table: pd.DataFrame) -> Booleans:
        # One set of rules serves all of the package's tables, though not all have the same columns.
        if self.column not in table and self.column in [*SIZES, *(x[1] for x in _DEFAULTS)]:
            return np.zeros(len(table), bool)
        column = table[checks.column(table, self.column, f"Rule {self.flag!r}")]
        if self.test != "is":
            return _COMPARISONS[self.test](checks.numbers(column, blanks=True), self.limit)
        # A file gives a label as text, and False may be a word there and a boolean here.
        meaning = {"True": True, "False": False}.get(self.limit, self.limit)
        return checks.has_code(column, [self.limit, meaning])


def read(rules: "Rules | None") -> list[Rule]:
    """Check a set of rules."""
    if rules is None:
        return [Rule(*row) for row in _DEFAULTS]
    if isinstance(rules, str | Mapping):
        raise ValueError(
            f"rules must be a frame, or a list of dicts, with {checks.listed(_FIELDS)}."
        )
    if (frame := pd.DataFrame(rules)).empty:
        return []
    frame = frame if "flag" in frame else frame.reset_index()
    checks.columns(frame, _FIELDS, "rules")
    text = {name: checks.labels(frame[name]).astype(str) for name in ("flag", "test", "reason")}
    frame = frame[_FIELDS].assign(**text)
    if (repeated := frame["flag"].duplicated()).any():
        twice = checks.listed(frame["flag"][repeated])
        raise ValueError(f"rules: give each rule its own flag; {twice} is used twice.")
    return [Rule.read(*row) for row in frame.itertuples(index=False)]


def to_frame(rules: list[Rule]) -> pd.DataFrame:
    """Lay rules out with one type to a column, as Parquet needs: a label joins its test."""
    rows = [
        replace(x, test=f"is {x.limit}", limit=None) if isinstance(x.limit, str | bool) else x
        for x in rules
    ]
    frame = pd.DataFrame(map(astuple, rows), columns=_FIELDS, dtype=object).set_index("flag")
    return frame.astype({"column": str, "test": str, "suppress": bool, "reason": str})


def broken(table: pd.DataFrame, rules: list[Rule]) -> Booleans:
    """Mark the rules that each cell breaks, with a row for each cell and a column for each rule.

    A withheld cell keeps one reason, its size if possible: the others would hint at its value.
    """
    table = table.assign(direct_n=table["n"].mask(_from_model(table))) if "n" in table else table
    marks = np.array([rule.is_met(table) for rule in rules], bool).reshape(-1, len(table)).T
    for k in sorted(range(len(rules)), key=lambda k: rules[k].column not in SIZES):
        if rules[k].suppress:
            marks[marks[:, k]] = np.arange(len(rules)) == k
    return marks


def _from_model(table: pd.DataFrame) -> Booleans:
    """Mark an area model's estimates. One with no error is the sample's own figure, and is not."""
    labels = table.reindex(columns=["interval", "tier"])
    modelled = labels["interval"].isin(["credible"]) | labels["tier"].isin(["1-E"])
    return ((modelled | ("direct" in table)) & (table["standard_error"] > 0)).to_numpy()
