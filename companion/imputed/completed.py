"""Hold m completed data sets, and know which of their values were imputed."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans
from companion._core.columns import Columns, T
from companion._core.conditions import Expression, Recipe, work_out

_FLAG = "imputed_"


@dataclass(frozen=True, eq=False)
class CompletedSets:
    """Frames that differ only where values were imputed.

    ``imputed`` marks those rows, for every variable that the imputation model saw. ``sources``
    names the original columns behind each derived one.
    """

    frames: list[pd.DataFrame]
    imputed: dict[str, Booleans]
    sources: dict[str, list[str]]

    @classmethod
    def read(cls, imputations: Any) -> "CompletedSets":
        """Take the result of `impute`, or the long table that it saves."""
        if isinstance(imputations, pd.DataFrame):
            return _read_long(imputations)
        if not hasattr(imputations, "imputed_cells"):
            raise ValueError(
                "Pass the result of cp.impute, or the table from its to_long(), not a "
                f"{type(imputations).__name__}: they record what the imputation model saw."
            )
        marks = imputations.imputed_cells
        none = np.zeros(len(marks), bool)
        imputed = {
            x: marks[x].to_numpy(bool) if x in marks else none for x in imputations.variables
        }
        return cls(list(imputations), imputed, {})

    def reading(self, labels: Mapping[str, pd.Categorical]) -> list[Columns]:
        """Read the sets with the same labels in each, so that their tables have the same rows."""
        shared: dict[Hashable, Any] = {}
        return [_SetColumns(self, k, labels, shared) for k in range(len(self.frames))]

    def deriving(
        self, name: str, recipe: Recipe, labels: Mapping[str, pd.Categorical]
    ) -> "CompletedSets":
        """Add a column to every set."""
        reads, made = self.reading(labels), []
        looked_up: dict[str, None] = {}
        for columns in reads:
            watched = _watching(recipe, looked_up) if callable(recipe) else recipe
            made.append(work_out(watched, columns, name))
        frames = [x.assign(**{name: y}) for x, y in zip(self.frames, made, strict=True)]
        if isinstance(recipe, str):
            looked_up = dict.fromkeys(
                Expression.read(recipe, self.frames[0], name).columns.values()
            )
        derived = replace(
            self, frames=frames, sources=self.sources | {name: self.origins(looked_up)}
        )
        varies = _varying(pd.concat(made), len(made))
        if (looked_up or isinstance(recipe, str)) and not (
            varies & ~derived.imputed_rows([name])
        ).any():
            return derived
        # It was made in some other way, and so stands for itself.
        return replace(
            self, frames=frames, imputed=self.imputed | ({name: varies} if varies.any() else {})
        )

    def origins(self, names: Iterable[str]) -> list[str]:
        """Replace derived variables by the columns that they came from."""
        return list(dict.fromkeys(x for name in names for x in self.sources.get(name, [name])))

    def is_imputed(self, names: Iterable[str]) -> bool:
        return any(self.imputed[x].any() for x in self.origins(names) if x in self.imputed)

    def imputed_rows(self, names: Iterable[str]) -> Booleans:
        """Mark the people for whom any of these variables rests on an imputed value."""
        marks = [self.imputed[name] for name in self.origins(names) if name in self.imputed]
        return np.any([np.zeros(len(self.frames[0]), bool), *marks], axis=0)


class _SetColumns(Columns):
    def __init__(
        self,
        sets: CompletedSets,
        number: int,
        labels: Mapping[str, pd.Categorical],
        shared: dict[Hashable, Any],
    ) -> None:
        super().__init__(sets.frames[number], labels)
        self._sets, self._number, self._kept = sets, number, shared

    def once(self, key: Hashable, names: Iterable[str], make: Callable[[], T]) -> T:
        return make() if self._sets.is_imputed(names) else super().once(key, names, make)

    def has_blanks(self, name: str) -> bool:
        return self.once(("blanks", name), [], lambda: any(x.isna().any() for x in self._all(name)))

    def _read_labels(self, name: str) -> pd.Categorical:
        return self._all(name)[self._number]

    def _all(self, name: str) -> list[pd.Categorical]:
        return self.once(("labels", name), [], lambda: self._read_all(name))

    def _read_all(self, name: str) -> list[pd.Categorical]:
        frames, people = self._sets.frames, len(self.frame)
        if not self._sets.is_imputed([name]):
            return [super()._read_labels(name)] * len(frames)
        labels = checks.labels(pd.concat([frame[name] for frame in frames]), blanks=True)
        if name in self.given:
            labels = labels.set_categories(self.given[name].categories)
        return [labels[k : k + people] for k in range(0, len(labels), people)]


def _watching(function: Callable[[pd.DataFrame], Any], looked_up: dict[str, None]) -> Recipe:
    """Make a function note the columns that it looks up by name."""

    class Watched(pd.DataFrame):  # type: ignore[misc]
        def __getitem__(self, key: Any) -> Any:
            names = key if isinstance(key, list) else [key]
            found: list[Any] = [x for x in names if isinstance(x, Hashable) and x in self.columns]
            looked_up.update(dict.fromkeys(found))
            return super().__getitem__(key)

    return lambda frame: function(Watched(frame))


def _varying(stacked: pd.Series, m: int) -> Booleans:
    """Mark the people whose value differs between the sets, which lie end to end."""
    column = stacked.astype(str) if stacked.dtype == object else stacked  # it may hold lists
    codes = pd.factorize(column)[0].reshape(m, -1)
    return (codes != codes[0]).any(axis=0)


def _read_long(long: pd.DataFrame) -> CompletedSets:
    role = "The table from cp.impute(...).to_long()"
    checks.columns(long, ["imputation", "row"], role)
    flags = {f"{_FLAG}{name}": name for name in long if f"{_FLAG}{name}" in long}
    if not flags:
        raise ValueError(f"{role} has lost its {_FLAG} columns, which say what the model saw.")
    which, rows = checks.labels(long["imputation"]), checks.labels(long["row"])
    m, people = len(which.categories), len(rows.categories)
    checks.whole_number(m, "The number of imputations", minimum=2)
    places = which.codes.astype(np.int64) * people + rows.codes
    order = np.argsort(places)
    if len(long) != m * people or (places[order] != np.arange(len(long))).any():
        raise ValueError(f"{role} must hold each row once in every imputation. Is it complete?")
    long = long.iloc[order].drop(columns=["imputation", "row"]).reset_index(drop=True)
    marks = {name: checks.numbers(long[flag]) != 0 for flag, name in flags.items()}
    _refuse_lost_labels(long, marks)
    imputed = {name: rows[:people] for name, rows in marks.items()}
    long = long.drop(columns=list(flags))
    # A column that was added to the table, and differs between the sets, came from imputed items.
    for name in long.columns.difference(list(imputed), sort=False):
        if (varies := _varying(long[name], m)).any():
            imputed[name] = varies
    index = pd.Index(rows.categories, name="row")
    frames = [long.iloc[k * people : (k + 1) * people].set_axis(index) for k in range(m)]
    return CompletedSets(frames, imputed, {})


def _refuse_lost_labels(long: pd.DataFrame, marks: dict[str, Booleans]) -> None:
    # A follow-up question is blank where an imputed answer to its filter rules it out.
    alone = np.sum(list(marks.values()), axis=0) == 1
    for name, rows in marks.items():
        if long[name][rows & alone].isna().any():
            raise ValueError(
                f"Some imputed values of {name!r} are blank. If it has a label such as 'None' or "
                "'NA', read the file with keep_default_na=False, na_values=['']."
            )
