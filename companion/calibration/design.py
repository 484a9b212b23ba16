"""A design whose weights have been calibrated."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from companion._core import checks
from companion.calibration.draws import Draws
from companion.calibration.estimator import CalibratedEstimator, solved
from companion.calibration.margins import Margin
from companion.calibration.modelled import ModelledEstimator
from companion.calibration.reweighting import Households
from companion.designs.design import Design


class Given(NamedTuple):
    """What a calibration was given, which a later one keeps."""

    margins: list[Margin]
    households: Households = None
    draws: Draws | None = None
    fix_population: bool = True
    independent: bool = False


class CalibratedDesign(Design):
    """The outcome of `calibrate`, which does all that a `Design` does.

    Attributes
    ----------
    weights : pandas.Series
        The weights to publish, which meet the known totals and the posterior means.
    constraints : pandas.DataFrame
        Each constraint's ``source``, ``target``, ``direct`` estimate, ``achieved`` total and
        ``status``. The weights meet it if that is ``"met"`` or ``"redundant"``. A domain's total is
        ``"empty"`` if nobody sampled adds to it, ``"inconsistent"`` if its few people tie it to
        another, and ``"shared"`` if the domain is small. So is a known total of which part falls to
        such domains. Tables give all these in full, but adding up the weights does not.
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

    estimator: CalibratedEstimator

    def __init__(self, design: Design, estimator: CalibratedEstimator, given: Given) -> None:
        self.design, self.estimator, self.given = design, estimator, given
        self.data, self.columns, self.strata = design.data, design.columns, design.strata
        self.plan, self.replicates, self.df = design.plan, design.replicates, design.df
        self.clustered, self._clusters = design.clustered, design._clusters
        self.weights = pd.Series(estimator.weights, self.data.index, name="calibrated_weight")
        self.negative_weights = int((estimator.weights < 0).sum())
        left_over = isinstance(estimator, ModelledEstimator) and estimator.synthetic.left_over
        self.constraints = estimator.constraints.describe(estimator.weights, left_over)

    @property
    def modelled(self) -> list[str]:
        return [x.name for x in self.given.draws.variables] if self.given.draws else []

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
        block, estimator = checks.whole_number(block, "block"), self.estimator
        if not isinstance(estimator, ModelledEstimator):
            raise ValueError("replicate_weights needs posterior draws, and these totals are known.")
        constraints, shifts = estimator.constraints, estimator.posterior.shifts
        numbers = min(block, len(shifts)) * len(self.data)
        checks.within_memory(numbers, "weights at once", "Use a smaller block.")
        direct = estimator.start.weights @ constraints.reweighting.y

        def frame(start: int) -> pd.DataFrame:
            drawn = constraints.drawn(shifts[start : start + block])
            targets, adjustment = estimator.synthetic.carried(drawn, direct), estimator.adjustment
            if adjustment is None:
                weights = solved(constraints, targets, None)
            else:
                weights = np.array([solved(constraints, row, adjustment) for row in targets])
            names = [f"posterior_draw_{draw}" for draw in range(start, start + len(targets))]
            return pd.DataFrame(weights.T, self.data.index, names, copy=False)

        return map(frame, range(0, len(shifts), block))

    def __repr__(self) -> str:
        rows, draws = self.constraints, len(self.estimator.constraints.margins[-1].draws)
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
        ends = weights.min(), weights.max()
        low, high = (format(x, ",.0f" if abs(x) >= 100 else ".3g") for x in ends)
        lines = [
            super().__repr__(),
            f"Calibrated to {', '.join(parts)}",
            f"Weights from {low} to {high}; design effect from weighting {effect:.2f}",
        ]
        for status in ("empty", "inconsistent", "shared"):
            if len(named := rows.index[rows["status"] == status]):
                lines.append(f"{status.capitalize()}, so not met: {checks.listed(named)}")
        if self.negative_weights:
            lines.append(f"Negative weights: {self.negative_weights:,}; bounds= can prevent them")
        return "\n".join(lines)
