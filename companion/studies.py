"""Repeat an analysis where the truth is known, and see how often its intervals hold it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from companion._core import checks
from companion._core.arrays import Seed
from companion._core.chains import run_each
from companion._core.display import Displayed

_COLUMNS = ["estimate", "low", "high", "truth"]


@dataclass(frozen=True, repr=False)
class CoverageStudy(Displayed):
    """The outcome of `coverage_study`.

    Attributes
    ----------
    results
        What the replications returned, stacked under the index level ``replication``.

    Examples
    --------
    >>> def guess(rng):
    ...     return pd.DataFrame({"estimate": [rng.normal()], "low": -1, "high": 1, "truth": 0})
    >>> cp.coverage_study(guess, replications=50, rng=1).results.shape
    (50, 4)
    """

    results: pd.DataFrame

    def summary(self, by: checks.Names = None) -> pd.DataFrame:
        """Summarise each cell, or groups of cells.

        Parameters
        ----------
        by
            Levels of the experiment's index, within which the cells are averaged.

        Returns
        -------
        pandas.DataFrame
            The ``coverage``, its ``monte_carlo_error``, the ``bias``, the mean ``width``, the
            ``rmse`` and the share of intervals ``answered``. A blank interval counts as a miss.

        Examples
        --------
        >>> def two_intervals(rng):
        ...     mean, margins = rng.normal(), pd.Series({"narrow": 1, "wide": 1.96})
        ...     limits = {"low": mean - margins, "high": mean + margins}
        ...     return pd.DataFrame({"estimate": mean, "truth": 0, **limits})
        >>> study = cp.coverage_study(two_intervals, replications=400, rng=1)
        >>> study.summary()[["coverage", "width"]].round(2)
                coverage  width
        cell
        narrow      0.71   2.00
        wide        0.94   3.92
        """
        # As plain floats, since pd.NA would not count as a miss.
        results = self.results[_COLUMNS].astype("Float64").astype(float)
        cell_levels = results.index.names[1:]
        levels = checks.as_list(by) or list(cell_levels)
        for name in levels:
            checks.one_of(name, cell_levels, "by")
        error = results["estimate"] - results["truth"]
        scores = pd.DataFrame(
            {
                "coverage": results["truth"].between(results["low"], results["high"]),
                "bias": error,
                "width": results["high"] - results["low"],
                "rmse": error**2,
                "answered": results[["low", "high"]].notna().all(axis=1),
            }
        ).astype(float)
        grouping = {"sort": False, "observed": True, "dropna": False}
        summary = scores.groupby(level=levels, **grouping).mean()
        summary["rmse"] **= 0.5
        # Cells of one replication share a sample, so only whole replications are independent.
        replications = scores["coverage"].groupby(level=["replication", *levels], **grouping).mean()
        summary.insert(1, "monte_carlo_error", replications.groupby(level=levels, **grouping).sem())
        return summary

    def _describe(self) -> tuple[str, pd.DataFrame]:
        return "", self.summary().round(3)


def coverage_study(
    experiment: Callable[..., pd.DataFrame],
    *inputs: Any,
    replications: int = 200,
    workers: int | None = None,
    rng: Seed = None,
) -> CoverageStudy:
    """Run an experiment many times and score its intervals against the truth.

    Each replication has its own generator, so one seed gives the same numbers on any number of
    workers.

    Parameters
    ----------
    experiment
        Called as ``experiment(*inputs, rng)``. It draws a sample, analyses it, and returns a frame
        with a row for each cell and the columns ``estimate``, ``low``, ``high`` and ``truth``.
    *inputs
        What every replication needs, such as the population. Pass large objects here, not inside
        ``experiment``, so that a cluster receives them once.
    replications
        How many times to run it.
    workers
        How many processes to use. By default ``joblib.parallel_config`` decides, which means one.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    CoverageStudy
        Every replication's estimates. It prints each cell's coverage, bias and width.

    Examples
    --------
    >>> def sample_mean(rng):
    ...     mean = rng.normal(size=25).mean()
    ...     row = {"estimate": mean, "low": mean - 0.392, "high": mean + 0.392, "truth": 0}
    ...     return pd.DataFrame(row, index=["mean"])
    >>> study = cp.coverage_study(sample_mean, replications=400, rng=1)
    >>> study.summary()[["coverage", "monte_carlo_error"]].round(2)
          coverage  monte_carlo_error
    cell
    mean      0.96               0.01
    """
    replications = checks.whole_number(replications, "replications", minimum=2)
    job = partial(_replicate, experiment)
    frames = run_each(job, [inputs] * replications, checks.generator(rng), "Replications", workers)
    names = frames[0].index.names
    if "replication" in names:
        raise ValueError("The experiment's index is called 'replication'. Give it another name.")
    levels = [name or f"cell{depth or ''}" for depth, name in enumerate(names)]
    results = pd.concat(frames, keys=range(replications), names=["replication", *levels])
    checks.numbers(results["truth"])
    return CoverageStudy(results)


def _replicate(experiment: Callable[..., pd.DataFrame], *arguments: Any) -> pd.DataFrame:
    frame = experiment(*arguments)
    checks.columns(frame, _COLUMNS, "The experiment's result")
    return frame
