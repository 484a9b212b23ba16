"""Hold m completed data sets, and know which of their values were imputed."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans
from companion._core.columns import Columns, T
from companion._core.conditions import Expression, Recipe, work_out

_FLAG = "imputed_"
_HOW_MANY = "The number of imputations"


@dataclass(frozen=True, eq=False)
class CompletedSets:
    """Frames that differ only where values were imputed.

    ``imputed`` marks those rows, for every variable that the imputation model saw. ``sources``
    names the original columns behind each derived one. Of a model that a file's producer fitted,
    nothing is ``recorded``. ``places`` finds each row of a long table among the stacked frames.
    """

    frames: list[pd.DataFrame]
    imputed: dict[str, Booleans]
    sources: dict[str, list[str]] = field(default_factory=dict)
    recorded: bool = True
    places: pd.Series | None = None

    @classmethod
    def read(cls, imputations: Any) -> "CompletedSets":
        """Take the result of `impute`, the long table that it saves, or a list of frames."""
        if isinstance(imputations, pd.DataFrame):
            return _read_long(imputations)
        checks.whole_number(len(frames := checks.as_list(imputations)), _HOW_MANY, minimum=2)
        if not hasattr(imputations, "imputed_cells"):
            return _read_frames(frames)
        marks = imputations.imputed_cells.reindex(columns=imputations.variables, fill_value=False)
        return cls(frames, {name: rows.to_numpy(bool) for name, rows in marks.items()})

    def reading(self, labels: Mapping[str, pd.Categorical]) -> list[Columns]:
        """Read the sets with the same labels in each, so that their tables have the same rows."""
        shared: dict[Hashable, Any] = {}
        return [_SetColumns(self, k, labels, shared) for k in range(len(self.frames))]

    def deriving(
        self, name: str, recipe: Recipe, labels: Mapping[str, pd.Categorical]
    ) -> "CompletedSets":
        """Add a column to every set."""
        looked_up: dict[str, None] = {}
        if isinstance(recipe, str):
            looked_up = dict.fromkeys(
                Expression.read(recipe, self.frames[0], name).columns.values()
            )
        watched = watching(recipe, looked_up) if callable(recipe) else recipe
        made = [work_out(watched, columns, name) for columns in self.reading(labels)]
        _refuse_moving_bands(name, made)
        frames = [x.assign(**{name: y}) for x, y in zip(self.frames, made, strict=True)]
        varies, origins = _varying(pd.concat(made), len(made)), self.origins(looked_up)
        if (origins or isinstance(recipe, str)) and not (
            varies & ~self.imputed_rows(origins)
        ).any():
            return replace(self, frames=frames, sources=self.sources | {name: origins})
        # It was made in some other way, and so stands for itself.
        marks = {name: varies} if varies.any() else {}
        return replace(self, frames=frames, imputed=self.imputed | marks)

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


def watching(function: Callable[..., T], looked_up: dict[str, None]) -> Callable[..., T]:
    """Make a function note the columns that it looks up by name, in its frame or in parts of it."""

    class Watched(pd.DataFrame):  # type: ignore[misc]
        @property
        def _constructor(self) -> type:
            return Watched

        def __getitem__(self, key: Any) -> Any:
            names = key if isinstance(key, list) else [key]
            found: list[Any] = [x for x in names if isinstance(x, Hashable) and x in self.columns]
            looked_up.update(dict.fromkeys(found))
            return super().__getitem__(key)

    return lambda frame, *others: function(Watched(frame), *others)


def _refuse_moving_bands(name: str, made: list[pd.Series]) -> None:
    bands = isinstance(getattr(made[0].dtype, "categories", None), pd.IntervalIndex)
    if bands and any(x.dtype != made[0].dtype for x in made):
        raise ValueError(
            f"The bands of {name!r} have different edges in each completed data set. Name them, "
            "as pd.qcut(x, 4, labels=[1, 2, 3, 4]) does, or fix the edges."
        )


def _varying(stacked: pd.Series, m: int) -> Booleans:
    """Mark the people whose value differs between the sets, which lie end to end."""
    column = stacked.astype(str) if stacked.dtype == object else stacked  # it may hold lists
    codes = pd.factorize(column)[0].reshape(m, -1)
    return (codes != codes[0]).any(axis=0)


def _read_frames(frames: list[Any]) -> CompletedSets:
    """Take a value as imputed if it differs between the frames, and every column as modelled."""
    if not all(isinstance(frame, pd.DataFrame) for frame in frames):
        raise ValueError("Pass the result of cp.impute, its to_long(), or a list of data frames.")
    first = frames[0]
    for number, frame in enumerate(frames):
        checks.same_labels(first, frame, ("the columns of frame 0", f"frame {number}"))
        # Frames that were split from one file have row labels of their own.
        moved = not frame.index.equals(first.index) and frame.index.isin(first.index).any()
        if moved or len(frame) != len(first):
            raise ValueError(
                f"Frame {number} has {len(frame):,} rows, which do not line up with the "
                f"{len(first):,} of frame 0. Each must hold the same people, in the same order."
            )
    stacked, names = pd.concat(frames), checks.columns(first, list(first), "The frames")
    imputed = {name: _varying(stacked[name], len(frames)) for name in names}
    if not any(first[x].astype(str).nunique() > 1 for x in names if not imputed[x].any()):
        raise ValueError(
            "No column that tells people apart is the same in every frame, so their rows may not "
            "line up. Keep the column that identifies people, and sort each frame by it."
        )
    return CompletedSets([frame.assign() for frame in frames], imputed, recorded=False)


def _read_long(long: pd.DataFrame) -> CompletedSets:
    role = "The table from cp.impute(...).to_long()"
    checks.columns(long, ["imputation", "row"], f"{role}, unless you pass a list of frames")
    flags = {f"{_FLAG}{name}": name for name in long if f"{_FLAG}{name}" in long}
    if not flags:
        raise ValueError(f"{role} has lost its {_FLAG} columns, which say what the model saw.")
    which, rows = checks.labels(long["imputation"]), checks.labels(long["row"])
    m, people = len(which.categories), len(rows.categories)
    checks.whole_number(m, _HOW_MANY, minimum=2)
    places = which.codes.astype(np.int64) * people + rows.codes
    order, given = np.argsort(places), pd.Series(places, long.index)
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
    return CompletedSets(frames, imputed, places=given)


def _refuse_lost_labels(long: pd.DataFrame, marks: dict[str, Booleans]) -> None:
    # A follow-up question is blank where an imputed answer to its filter rules it out.
    alone = np.sum(list(marks.values()), axis=0) == 1
    for name, rows in marks.items():
        if long[name][rows & alone].isna().any():
            raise ValueError(
                f"Some imputed values of {name!r} are blank. If it has a label such as 'None' or "
                "'NA', read the file with keep_default_na=False, na_values=['']."
            )
