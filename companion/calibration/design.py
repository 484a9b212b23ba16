"""A design whose weights have been calibrated."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Floats
from companion.calibration.constraints import Constraints
from companion.calibration.estimator import CalibratedEstimator, ModelledEstimator
from companion.calibration.margins import for_each
from companion.calibration.propagation import Propagation
from companion.calibration.reweighting import Adjustment
from companion.designs.design import MOST_WEIGHTS, Design


class CalibratedDesign(Design):
    """The outcome of `calibrate`, which does all that a `Design` does.

    Attributes
    ----------
    weights : pandas.Series
        The weights to publish, which meet the known totals and the posterior means.
    constraints : pandas.DataFrame
        Each constraint's ``source``, ``target``, ``direct`` estimate, ``achieved`` total and
        ``status``. The weights meet it if that is ``"met"`` or ``"redundant"``. A modelled total is
        ``"empty"`` or ``"inconsistent"`` if its domain has too few people to meet it. A known total
        is ``"shared"`` if part of it falls to such domains. Tables give these in full.
    negative_weights : int
        How many of the weights are below zero.
    design : Design
        The design that was calibrated.

    Examples
    --------
    >>> poll = pd.DataFrame({"sex": ["Female"] * 40 + ["Male"] * 60})
    >>> cp.calibrate(cp.Design(poll), shares={"sex": {"Female": 51, "Male": 49}})
    Design: 100 people, representing 100; 99 degrees of freedom
    Calibrated to 2 shares, 1 sum of weights
    Weights from 0.817 to 1.28; design effect from weighting 1.05
    """

    calibrated = True

    def __init__(
        self,
        design: Design,
        constraints: Constraints,
        adjustment: Adjustment | None,
        independent: bool,
        fix_population: bool,
    ) -> None:
        vars(self).update(vars(design))
        self.design, self.fix_population, self._adjustment = design, fix_population, adjustment
        start, regression, factor = (
            design.estimator,
            constraints.regression,
            constraints.domains.factor,
        )
        weights = _solved(constraints, constraints.carried(), adjustment)
        self.weights = pd.Series(weights, self.data.index, name="calibrated_weight")
        self.negative_weights = int((weights < 0).sum())
        self.constraints = constraints.describe(weights)

        seen = (
            design.propagation.constraints.margins if isinstance(design, CalibratedDesign) else []
        )
        given = [
            any(x is y for y in seen) or (x.source == "known" and x.name == factor.name)
            for x in constraints.margins
        ]
        self.propagation: Propagation = Propagation(
            start, constraints, weights, for_each(constraints.margins, given), independent
        )
        if replicates := start.replicates:
            sums, direct = constraints.sources == "sum", replicates.totals(regression.y)
            targets = np.where(sums, direct, constraints.carried(direct=direct))
            pairs = zip(replicates.weights, targets, strict=True)
            rows = [regression.repeat(own, goal, adjustment) for own, goal in pairs]
            replicates = replace(replicates, weights=np.array(rows))
        self.estimator = CalibratedEstimator(start.plan, weights, replicates, self.propagation)
        if self.modelled:
            labels = {}
            if factor.name is not None:
                column, levels = (
                    self.data[factor.name],
                    pd.Index(factor.levels, tupleize_cols=False),
                )
                ordered = getattr(column.dtype, "ordered", False)
                labels[factor.name] = pd.Categorical.from_codes(factor.codes, levels, ordered)
            self.estimator = ModelledEstimator(
                start.plan, weights, replicates, self.propagation, self.modelled, labels
            )

    @property
    def modelled(self) -> list[str]:
        return [x.name for x in self.propagation.constraints.margins if x.source == "modelled"]

    def replicate_weights(self, block: int = 100) -> Iterator[pd.DataFrame]:
        """Yield the weights that meet each posterior draw.

        These are not jackknife or bootstrap replicates. No factor applies to them, and their spread
        is the ``"phie"`` interval's, which leaves out the sampling variance of every cell outside
        Tier 1-E. For a file that others can use, see `release_weights`.

        Parameters
        ----------
        block
            How many draws to yield at a time.

        Returns
        -------
        iterator of pandas.DataFrame
            Each frame has a row for each person, and a column for each draw.

        Examples
        --------
        >>> design = cp.Design(pd.DataFrame({"employed": [1, 1, 0, 0], "w": 25}), weights="w")
        >>> calibrated = cp.calibrate(design, pd.DataFrame({"employed": [40, 60]}))
        >>> next(calibrated.replicate_weights()).iloc[0].round().tolist()
        [20.0, 30.0]
        """
        block, constraints = checks.whole_number(block, "block"), self.propagation.constraints
        if not self.modelled:
            raise ValueError(
                "replicate_weights needs posterior draws, and every total here is known."
            )
        numbers = min(block, len(constraints.shifts)) * len(self.data)
        checks.within_limit(numbers, MOST_WEIGHTS, "weights at once", "Use a smaller block.")

        def frame(start: int) -> pd.DataFrame:
            targets = constraints.carried(constraints.shifts[start : start + block])
            if self._adjustment is None:
                weights = _solved(constraints, targets, None)
            else:
                weights = np.array([_solved(constraints, row, self._adjustment) for row in targets])
            names = [f"posterior_draw_{draw}" for draw in range(start, start + len(targets))]
            return pd.DataFrame(weights.T, self.data.index, names, copy=False)

        return map(frame, range(0, len(constraints.shifts), block))

    def __repr__(self) -> str:
        rows, draws = self.constraints, len(self.propagation.constraints.shifts)
        origins = {
            "modelled": f"modelled total{{s}} ({draws:,} draws)",
            "known": "known total{s}",
            "share": "share{s}",
            "sum": "sum{s} of weights",
            "design": "population{s} that the design fixes",
        }
        counts = rows["source"].value_counts().reindex(list(origins)).dropna().astype(int)
        parts = [f"{k:,} {origins[source].format(s='s' * (k > 1))}" for source, k in counts.items()]
        weights = self.estimator.weights[self.estimator.weights != 0]
        effect = len(weights) * (weights @ weights) / weights.sum() ** 2
        low, high = (
            f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}" for x in (weights.min(), weights.max())
        )
        lines = [
            super().__repr__(),
            f"Calibrated to {', '.join(parts)}",
            f"Weights from {low} to {high}; design effect from weighting {effect:.2f}",
        ]
        for status in ("empty", "inconsistent"):
            if len(named := rows.index[rows["status"] == status]):
                lines.append(f"{status.capitalize()}, so not met: {checks.listed(named)}")
        if self.negative_weights:
            lines.append(f"Negative weights: {self.negative_weights:,}; bounds= can prevent them")
        return "\n".join(lines)


def before_draws(calibrated: CalibratedDesign) -> Design:
    """Go back to the design that was calibrated, with any columns that were assigned since."""
    design = copy.copy(calibrated.design)
    design.data = calibrated.data
    return design


def _solved(constraints: Constraints, targets: Floats, adjustment: Adjustment | None) -> Floats:
    if (weights := constraints.regression.solve(targets, adjustment)) is None:
        raise ValueError(
            "No weights within the bounds meet the totals (raking's lower bound is 0). Widen the "
            "bounds, or merge the domains or labels that have few people."
        )
    return weights
