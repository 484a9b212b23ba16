"""What is known of each cell of a table, as arrays, and the frame that shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion._core import fab
from companion._core.arrays import Floats
from companion.designs import cell_intervals
from companion.designs.cell_intervals import Support
from companion.designs.estimator import Errors
from companion.designs.linearised import Linearised
from companion.designs.variance import Sparse


class Estimated(NamedTuple):
    """What a statistic gives for some cells. ``limits`` are any that it forms for itself."""

    cells: Linearised
    support: Support
    members: Sparse
    limits: Floats | None = None


@dataclass(frozen=True)
class Cells:
    """The estimates of a table, with all that their intervals need.

    A regression adds the ``covariance`` matrix, and the formula's term that each row belongs to.
    ``columns`` holds whatever else the table is to show.
    """

    kind: str
    estimate: Floats
    errors: Errors
    support: Support
    effective_n: Floats
    columns: dict[str, Any]
    covariance: Floats | None = None
    terms: tuple[int, ...] = ()

    def to_frame(self, index: pd.Index, level: float) -> pd.DataFrame:
        errors, support, estimate = self.errors, self.support, self.estimate
        error = np.where(np.isnan(estimate), np.nan, np.sqrt(errors.variance))
        limits, status = cell_intervals.limits_and_status(
            self.kind, estimate, error, support, level
        )
        extra = dict(errors.columns)
        if errors.limits is not None:
            own = ~np.isnan(errors.limits).all(axis=0) | (self.kind == "quantile")
            limits = np.where(own, errors.limits, limits)
        if errors.evidence is not None:
            covering = np.array(fab.limits(errors.evidence, level))
            limits = np.where(np.isnan(covering), limits, covering)
            extra["interval"] = np.where(np.isnan(covering[0]), extra["interval"], "fab")
        if "tier" in extra and self.kind == "other":
            # One person's value must not look like a model's most precise estimate.
            error = np.where(status == "no variation", support.unit * np.sqrt(support.cases), error)
        unsampled = (extra.get("unsampled", 0) == 1) & ~np.isnan(estimate) & (status != "fixed")
        unanswered = (self.columns.get("answered", 1) == 0) & (support.n > 0) & (error > 0)
        status = np.where(unsampled | unanswered, "model only", status)
        table = {
            "estimate": estimate,
            "standard_error": error,
            "low": limits[0],
            "high": limits[1],
            "cv": error / np.where(estimate != 0, abs(estimate), np.nan),
            "n": support.n,
            "effective_n": self.effective_n,
            "df": support.df,
            "status": status,
            **self.columns,
            "cases": support.cases,
            "blank": support.blank,
            "unit": support.unit,
            "kind": self.kind,
        }
        frame = pd.DataFrame(table | extra, index)
        frame.attrs["level"] = level
        return frame


def combine(parts: Sequence[Any], join: Callable[[list[Any]], Any]) -> Any:
    """Join the arrays of several `Cells`, or of their parts. Anything else comes from the first."""
    first = parts[0]
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first)]
        return replace(first, **{x: combine([getattr(y, x) for y in parts], join) for x in names})
    if isinstance(first, dict):
        return {key: combine([part[key] for part in parts], join) for key in first}
    return join(list(parts)) if isinstance(first, np.ndarray) else first
