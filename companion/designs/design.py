"""Describe how a sample was drawn."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, Seed, indicators
from companion._core.columns import Columns
from companion._core.conditions import Recipe, work_out
from companion.designs.estimator import Estimator
from companion.designs.replicates import Replicates
from companion.designs.strata import (
    read_plan,
    read_strata,
    refuse_lonely_clusters,
    within_certainty_clusters,
)
from companion.designs.tables import Tables
from companion.designs.variance import Sparse


class Design(Tables):
    """A sample with its weights, and its strata and clusters or its replicate weights.

    Standard errors come from the spread of the clusters' weighted totals within each stratum,
    after linearising the statistic, or else from the spread of the replicates' estimates. They are
    those of R's ``survey`` package. In a sample of several stages, name the first-stage clusters.

    Parameters
    ----------
    data
        One row for each sampled person.
    weights
        The column of design weights. Without it, a weight is the stratum's ``population`` over its
        sample size, or 1 if there is no ``population`` either.
    strata, clusters
        Columns of labels. Several ``strata`` columns are crossed. The same cluster label in two
        strata means two clusters.
    population
        The column that gives the number of clusters (or of people, if there are no clusters) in the
        population of each row's stratum, for the finite-population correction. Where every cluster
        was taken, each is treated as a stratum of people, whose weights add up to its size.
        Elsewhere the correction applies to the later stages too, so leave it out if a large share
        of the clusters was taken and only a small share of their people.
    lonely
        A stratum with one sampled cluster shows no spread, and by default is refused.
        ``"conservative"`` measures that cluster from zero, which overstates the variance.
    replicates
        Columns of replicate weights, in place of ``clusters`` and ``population``. They may be
        negative. Any ``strata`` then only name the areas for `fit_areas`.
    replicate_scale
        The variance is the sum of scale × (replicate estimate − full estimate)². Give one number,
        or one for each of the R replicates:

        ==================================================  ==================
        Successive differences, as in the ACS               4 / R
        Jackknife                                           (R − 1) / R
        Stratified jackknife, in a stratum of n clusters    (n − 1) / n
        Fay's method with coefficient k, which is 0 in BRR  1 / (R (1 − k)²)
        Bootstrap, and the file from ``release_weights``    1 / R
        ==================================================  ==================
    df
        The degrees of freedom that a file's maker states. No estimate then gets more.

    Attributes
    ----------
    data : pandas.DataFrame
        The sample, with any columns that `assign` added.
    weights : numpy.ndarray
        Each person's weight.
    df : int
        The design's degrees of freedom: as stated, or clusters minus strata, or the replicates'
        rank minus 1.

    See Also
    --------
    calibrate, ImputedDesign, publish

    Examples
    --------
    >>> sample = pd.DataFrame({
    ...     "region": ["North"] * 4 + ["South"] * 4,
    ...     "weight": [10] * 4 + [30] * 4,
    ...     "hours": [40, 35, 0, 20, 45, 0, 38, 40],
    ... })
    >>> design = cp.Design(sample, weights="weight", strata="region")
    >>> design
    Design: 8 people in 2 strata, representing 160; 6 degrees of freedom
    """

    calibrated: ClassVar[bool] = False
    weights: Any

    def __init__(
        self,
        data: pd.DataFrame,
        *,
        weights: str | None = None,
        strata: checks.Names = None,
        clusters: str | None = None,
        population: str | None = None,
        lonely: str = "refuse",
        replicates: checks.Names = None,
        replicate_scale: float | Sequence[float] | None = None,
        df: int | None = None,
    ) -> None:
        checks.one_of(lonely, ["refuse", "conservative"], "lonely")
        self.columns = {"weights": weights, "clusters": clusters, "population": population}
        checks.optional_columns(data, **self.columns)
        names = checks.columns(data, strata, "strata")
        self.columns["strata"] = (
            " × ".join(map(str, names)) if names[1:] else next(iter(names), None)
        )
        self.data = data.assign()  # a copy, which pandas 3 makes only of what is later changed
        replicated = replicates is not None or replicate_scale is not None
        self.clustered = clusters is not None or replicated
        if replicated and (weights is None or clusters is not None or population is not None):
            raise ValueError(
                "replicates= goes with weights=, and replaces clusters= and population=."
            )
        self.strata = read_strata(data, names)
        self.plan = plan = read_plan(data, self.strata, clusters, population)
        if lonely == "refuse" and not replicated:
            refuse_lonely_clusters(plan, self.strata, "cluster" if self.clustered else "person")
        if weights is not None:
            self.weights = checks.weights(data[weights])
        elif population is not None:
            self.weights = (plan.population / plan.sampled)[plan.strata]
        else:
            self.weights = np.ones(len(data))
        self._clusters = len(plan.cluster_strata) if clusters is not None else 0
        if clusters is not None:
            self.plan = within_certainty_clusters(plan, self.weights)
        self.df, self.replicates = len(self.plan.cluster_strata) - len(self.plan.population), None
        if replicated:  # as given: a calibrated design's own are in its estimator
            self.replicates = Replicates.read(self.data, replicates, replicate_scale, self.weights)
            self.df = self.replicates.df
        self.df = self.df if df is None else checks.whole_number(df, "df")
        self.estimator = Estimator(self.plan, self.weights, self.replicates, max(self.df, 1))

    @property
    def modelled(self) -> list[str]:
        """The variables whose totals come from a model."""
        return []

    def assign(self, **recipes: Recipe) -> Self:
        """Return the design with new variables.

        An expression has arithmetic, comparisons, ``in``, ``and``, ``or`` and ``not``, with
        backticks around a name that holds spaces. It is blank wherever its value depends on a
        blank. It may call ``abs``, ``ceil``, ``exp``, ``floor``, ``log``, ``log10``, ``log1p``,
        ``round`` and ``sqrt``; the methods ``between``, ``clip``, ``fillna``, ``isin``, ``isna``
        and ``notna``; ``str.contains``, ``str.startswith`` and ``str.endswith``; and ``dt.year``,
        ``dt.month`` and ``dt.day``. The conditions of ``where=`` are expressions too.

        Parameters
        ----------
        **recipes
            For each new name, an expression, or a function that takes the frame.

        Returns
        -------
        Design
            A design of the same kind. This one is unchanged.

        Examples
        --------
        >>> design = cp.Design(pd.DataFrame({"wages": [0, 300, 500, 0]}))
        >>> design.assign(earner="wages > 0").total("earner")["estimate"].item()
        2.0
        """
        derived = copy.copy(self)
        for name, recipe in recipes.items():
            refuse_taken_name(derived.data, name)
            columns = Columns(derived.data, self.estimator.labels)
            derived.data = derived.data.assign(**{name: work_out(recipe, columns, name)})
        return derived

    def release_weights(self, replicates: int = 200, *, rng: Seed = None) -> pd.DataFrame:
        """Make bootstrap weights that carry the sampling variance, and any model's too.

        Anyone with R, Stata or SAS then gets honest intervals from the file, with the scale
        1 / ``replicates`` and deviations from the full estimate. In R that is ``svrepdesign(weights
        = ~weight, repweights = "replicate_", type = "other", scale = 1/200, rscales = 1, mse =
        TRUE)``. Add ``degf =`` this design's ``df`` if that is small.

        Each replicate is a bootstrap sample by Rao and Wu's method, calibrated by the linear method
        to every total that the weights meet. Its modelled totals move with its own direct estimates
        as the model's would, plus noise that makes up the posterior's variance. So the file gives
        the standard errors of the ``"residual"`` interval, within a simulation error of 5% for 200
        replicates. A small cell's mean varies somewhat more, as it does in any bootstrap of few
        clusters. The file does not give the interval that covers each domain. Some replicate
        weights may be negative. The limit is 250 million weights.

        Parameters
        ----------
        replicates
            How many sets of weights to draw.
        rng
            A seed or a NumPy generator.

        Returns
        -------
        pandas.DataFrame
            A row for each person, with the columns ``weight``, ``replicate_1`` and so on.

        Examples
        --------
        >>> design = cp.Design(pd.DataFrame({"weight": [10, 10, 30, 30]}), weights="weight")
        >>> design.release_weights(2, rng=1).columns.tolist()
        ['weight', 'replicate_1', 'replicate_2']
        """
        count = checks.whole_number(replicates, "replicates", minimum=2)
        checks.within_memory(count * len(self.data), "weights", "Use fewer replicates.")
        rows = self.estimator.released(count, checks.generator(rng))
        drawn = np.fromiter(rows, np.dtype((float, len(self.data))), count)
        names = [f"replicate_{k}" for k in range(1, count + 1)]
        frame = pd.DataFrame(drawn.T, self.data.index, names, copy=False)
        frame.insert(0, "weight", self.estimator.weights)
        return frame

    def covariance(self, values: Floats | Sparse) -> Floats:
        """Find the covariance matrix of the weighted totals of an array's columns.

        Parameters
        ----------
        values
            A dense or sparse array with a row for each person.

        Returns
        -------
        numpy.ndarray
            The design covariance, which allows for any calibration.

        Examples
        --------
        >>> cp.Design(pd.DataFrame({"id": range(3)})).covariance(np.array([[1.0], [2], [3]]))
        array([[3.]])
        """
        return self.estimator.covariance(self.estimator.weighted(sparse.csc_array(values)))

    def variances(self, values: Floats | Sparse) -> Floats:
        """Find the diagonal of `covariance` alone, which suits many columns.

        Parameters
        ----------
        values
            A dense or sparse array with a row for each person.

        Returns
        -------
        numpy.ndarray
            The variance of each column's weighted total.

        Examples
        --------
        >>> cp.Design(pd.DataFrame({"id": range(3)})).variances(np.array([[1.0], [2], [3]]))
        array([3.])
        """
        return self.estimator.variance(self.estimator.weighted(sparse.csc_array(values)))

    def __repr__(self) -> str:
        strata, replicates = len(self.strata.categories), self.estimator.replicates
        return (
            f"Design: {len(self.data):,} people"
            + f" in {self._clusters:,} clusters" * (self._clusters > 0)
            + f" in {strata:,} strata" * (strata > 1)
            + (f" with {len(replicates.scales):,} replicates" if replicates else "")
            + f", representing {self.weights.sum():,.0f}; {self.df:,} degrees of freedom"
        )


def refuse_taken_name(data: pd.DataFrame, name: str) -> None:
    if name in data:
        raise ValueError(f"There is already a column {name!r}. Give the new one another name.")


def fixed_sums(design: Design, groups: Integers, count: int) -> Booleans:
    """Mark the groups of people whose sum of weights would be the same in every sample.

    A stratum adds the same amount each time if it is counted in full, or if it lies within one
    group and its weights are equal. Clusters of equal size may be luck, so they fix nothing.
    Calibrated and replicate weights show for themselves what was controlled.
    """
    if design.calibrated or design.replicates:
        return design.variances(indicators(groups, count)) == 0
    if design.clustered:
        return np.zeros(count, dtype=bool)
    plan, weights = design.plan, design.weights
    first = np.unique(plan.strata, return_index=True)[1][plan.strata]
    differs = (groups != groups[first]) | ~np.isclose(weights, weights[first], atol=0)
    random = (np.bincount(plan.strata, differs) > 0) & (plan.unsampled > 0)
    # One person cannot show a difference, so such a stratum is taken to be like the others.
    others = random[(plan.sampled > 1) & (plan.unsampled > 0)]
    random[(plan.sampled == 1) & (plan.unsampled > 0)] = others.any() or not others.size
    return np.bincount(groups, random[plan.strata], count) == 0
