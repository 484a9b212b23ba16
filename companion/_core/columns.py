"""Read a frame's columns as numbers or as labels, once each."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import pandas as pd

from companion._core import checks
from companion._core.arrays import Floats

T = TypeVar("T")


class Columns:
    """The columns that one request reads. Blanks are NaN, or have the code -1.

    ``labels`` gives columns whose levels go beyond those in the frame, as domains with no sample
    do. ``as_numbers`` and ``as_labels`` hold what has been read so far, and so say how it was used.
    """

    def __init__(
        self, frame: pd.DataFrame, labels: Mapping[str, pd.Categorical] | None = None
    ) -> None:
        self.frame, self._given = frame, labels or {}
        self.as_numbers: dict[str, Floats] = {}
        self.as_labels: dict[str, pd.Categorical] = {}
        self._kept: dict[Hashable, Any] = {}

    def numbers(self, name: str) -> Floats:
        if name not in self.as_numbers:
            self.as_numbers[name] = checks.numbers(self.frame[name], blanks=True)
        return self.as_numbers[name]

    def labels(self, name: str) -> pd.Categorical:
        if name not in self.as_labels:
            self.as_labels[name] = self._read_labels(name)
        return self.as_labels[name]

    def once(self, key: Hashable, names: Iterable[str], make: Callable[[], T]) -> T:
        """Make something from the named columns, unless it has been made before.

        Completed data sets share it, if none of those columns was imputed.
        """
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def has_blanks(self, name: str) -> bool:
        """Say whether a table by this column needs a row for blanks."""
        return bool((self.labels(name).codes < 0).any())

    def _read_labels(self, name: str) -> pd.Categorical:
        given = self._given.get(name)
        return checks.labels(self.frame[name], blanks=True) if given is None else given
