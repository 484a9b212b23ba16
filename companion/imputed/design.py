"""Carry imputed data through a survey design, to tables that are pooled by Rubin's rules."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from companion._core import checks
from companion._core.arrays import Seed
from companion._core.chains import run_each
from companion._core.conditions import Recipe
from companion.areas.fit import fit_areas
from companion.areas.results import AreaFit
from companion.calibration.calibrate import calibrate
from companion.designs.cells import Cells, combine
from companion.designs.custom import Custom, rewinding
from companion.designs.design import Design, refuse_taken_name
from companion.designs.tables import Request, Tables
from companion.imputed.completed import CompletedSets, watching
from companion.imputed.congeniality import refuse_bias
from companion.imputed.pooling import ImputedAreas, pool_cells


class ImputedDesign(Tables):
    """A `Design` for data with imputed values, whose tables include the imputations' variance.

    Each table is made from every completed data set, and the results are pooled by Rubin's rules.
    The interval is then formed as a `Design` forms it, so shares stay between 0 and 1 and small
    cells stay covered.

    Counts such as ``n`` are averages over the completed sets, and a cell that some set leaves empty
    has no mean. A mean is the average of the sets' means, so where their counts differ it is not
    exactly the pooled total over the pooled count. Tables have three more columns: ``answered``,
    the people in the cell who had nothing imputed; ``within_error``, the standard error that it
    would have with nothing missing; and ``missing_information``, the fraction that the missing
    answers took away. A cell in which nobody answered has the status ``"model only"``. ``where``
    cannot be a Series.

    An imputation model treats its items as unrelated to whatever it did not see. So a table or a
    regression that relates an imputed item to a variable left out of that model is refused, unless
    that variable is made by `assign` from the model's own, or only merges their levels. So is one
    that the data show to be biased, by weights or clusters that the model did not take in. That
    includes the clusters that replicate weights stand for.

    Parameters
    ----------
    imputations
        The result of `impute`, or the table from its ``to_long()``. That table may be saved and
        read back, and gives the same results. A CSV file keeps no order of categories, so its
        labels come out sorted unless you read it with ``dtype=``.

        Or a list of the completed frames that a file's producer made, with the same people in the
        same order. A value then counts as imputed if it differs between the frames. Nothing
        records what the producer's model saw, so no table is refused: read the file's guide.
    weights, strata, clusters, population, lonely, replicates, replicate_scale, df
        As for `Design`. These columns must not have been imputed, but a producer's frames may each
        have their own weights and replicate weights.

    Attributes
    ----------
    designs : list
        The design of each completed data set. After `calibrate`, each has its own ``weights`` and
        ``constraints``.

    See Also
    --------
    impute, Design, pool

    Examples
    --------
    >>> people = cp.datasets.nhanes().astype({"HI_CHOL": "boolean"})
    >>> imputed = cp.impute(people, items=["HI_CHOL"], predictors=["agecat"], rng=1)
    >>> design = cp.ImputedDesign(
    ...     imputed, weights="WTMEC2YR", strata="SDMVSTRA", clusters="SDMVPSU"
    ... )
    >>> design.mean("HI_CHOL", by="agecat")[["estimate", "n", "answered"]].round(2)
              estimate       n  answered
    agecat
    (0,19]        0.01  2532.0      2150
    ...
    >>> design.mean("HI_CHOL", by="race")
    Traceback (most recent call last):
    ValueError: 'HI_CHOL' was imputed by a model that left out 'race', ...

    Completed frames that somebody else made:

    >>> frames = [pd.DataFrame({"id": range(4), "debt": [2, 4, 6, x]}) for x in (6, 8, 10)]
    >>> cp.ImputedDesign(frames).mean("debt")[["estimate", "answered"]]
         estimate  answered
    All       5.0         3
    """

    def __init__(
        self,
        imputations: Any,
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
        self._sets = CompletedSets.read(imputations)
        roles: dict[str, Any] = {
            "weights": weights,
            "strata": strata,
            "clusters": clusters,
            "population": population,
            "replicates": replicates,
        }
        layout: dict[str, Any] = dict(roles, lonely=lonely, replicate_scale=replicate_scale, df=df)
        design = Design(self._sets.frames[0], **layout)
        for role, names in roles.items():
            may_differ = role in ("weights", "replicates") and not self._sets.recorded
            for name in checks.as_list(names):
                if self._sets.is_imputed([name]) and not may_differ:
                    raise ValueError(
                        f"{role}: {name!r} differs between the completed data sets, and a design "
                        "must be known."
                    )
        self._strata = checks.as_list(strata)
        self._clusters = None if clusters is None else design.plan.clusters
        if design.replicates:
            self._clusters = design.replicates.clusters(design.weights)
        self._unseen_weights = None if weights in self._sets.imputed else design.weights
        shared = not self._sets.is_imputed(checks.as_list(weights) + checks.as_list(replicates))
        self.designs: list[Any] = [
            _holding(design, x) if shared else Design(x, **layout) for x in self._sets.frames
        ]

    def assign(self, **recipes: Recipe) -> Self:
        """Return the design with new variables, worked out afresh in each completed data set.

        Parameters
        ----------
        **recipes
            For each new name, an expression as for `Design.assign`, or a function of one completed
            frame. A function's result rests on the columns that it looks up by name.

        Returns
        -------
        ImputedDesign
            A new design. This one is unchanged.

        Examples
        --------
        >>> rng = np.random.default_rng(1)
        >>> sample = pd.DataFrame({"state": np.arange(400) % 8, "pay": rng.normal(50, 9, 400)})
        >>> sample.loc[:39, "pay"] = np.nan
        >>> imputed = cp.impute(sample, predictors="state", m=3, rng=1)
        >>> design = cp.ImputedDesign(imputed, strata="state")
        >>> design.assign(high="pay > 60").mean("high")["answered"].item()
        360
        """
        derived = copy.copy(self)
        for name, recipe in recipes.items():
            refuse_taken_name(derived._sets.frames[0], name)
            derived._sets = derived._sets.deriving(name, recipe, self.designs[0].estimator.labels)
        derived.designs = list(map(_holding, self.designs, derived._sets.frames))
        return derived

    def fit_areas(
        self,
        variables: checks.Names,
        *,
        domain: str,
        draws: int = 1000,
        rng: Seed = None,
        **options: Any,
    ) -> ImputedAreas:
        """Fit the area model to each completed data set.

        One fit would take the imputed values for answers, and its intervals would be too narrow.

        Parameters
        ----------
        variables, domain, rng, **options
            As for `fit_areas`.
        draws
            How many draws to take from each fit.

        Returns
        -------
        ImputedAreas
            The fits, and their ``totals`` for `calibrate`.

        Examples
        --------
        >>> rng = np.random.default_rng(1)
        >>> sample = pd.DataFrame({"state": np.arange(400) % 8, "pay": rng.normal(50, 9, 400)})
        >>> sample.loc[:39, "pay"] = np.nan
        >>> imputed = cp.impute(sample, predictors="state", m=3, rng=1)
        >>> design = cp.ImputedDesign(imputed, strata="state")
        >>> design.fit_areas("pay", domain="state", rng=1).totals.shape
        (3000, 8)
        """
        names = checks.columns(self.designs[0].data, variables, "variables")
        checks.column(self.designs[0].data, domain, "domain")
        for name in names:
            self._refuse_bias(self._sets, [name], [domain])

        def fit_one(design: Design, own: np.random.Generator) -> AreaFit:
            return fit_areas(design, names, domain=domain, draws=draws, rng=own, **options)

        inputs = [(design,) for design in self.designs]
        fits = run_each(fit_one, inputs, checks.generator(rng), "Area models")
        numbered = {k: fit.totals for k, fit in enumerate(fits, start=1)}
        return ImputedAreas(pd.concat(numbered, names=["imputation"]).droplevel(1), fits)

    def calibrate(
        self, totals: pd.DataFrame | None = None, *, domain: str | None = None, **options: Any
    ) -> Self:
        """Calibrate each completed data set, to known totals or to its own draws.

        Parameters
        ----------
        totals
            Draws, under an index called ``imputation`` that says which set, from 1 to m, gave each.
            Without it one posterior serves every set, which is allowed only if its variables were
            not imputed, or if the draws are ``independent`` of the sample.
        domain, **options
            As for `calibrate`.

        Returns
        -------
        ImputedDesign
            A new design, whose ``designs`` are calibrated.

        Examples
        --------
        >>> rng = np.random.default_rng(1)
        >>> sample = pd.DataFrame({"state": np.arange(400) % 8, "pay": rng.normal(50, 9, 400)})
        >>> sample.loc[:39, "pay"] = np.nan
        >>> imputed = cp.impute(sample, predictors="state", m=3, rng=1)
        >>> design = cp.ImputedDesign(imputed, strata="state")
        >>> weighted = design.calibrate(known={"state": dict.fromkeys(range(8), 500)})
        >>> weighted.total()["estimate"].round().item()
        4000.0
        """
        own = self._split(totals, domain, options.get("independent", False))
        calibrated = copy.copy(self)
        calibrated.designs = [
            calibrate(design, draws, domain=domain, **options)
            for design, draws in zip(self.designs, own, strict=True)
        ]
        return calibrated

    def release_weights(self, replicates: int = 200, *, rng: Seed = None) -> pd.DataFrame:
        """Make bootstrap weights for every completed data set, from the same bootstrap samples.

        With the completed data, they let R's survey and mitools give this design's standard errors,
        within the simulation error and with the limits that `Design.release_weights` states::

            sets <- imputationList(split(file, file$imputation))
            design <- svrepdesign(data = sets, weights = ~weight, repweights = "replicate_",
                                  type = "other", scale = 1/200, rscales = 1, mse = TRUE)
            MIcombine(with(design, svymean(~pay)))

        Parameters
        ----------
        replicates
            How many sets of weights to draw.
        rng
            A seed or a NumPy generator.

        Returns
        -------
        pandas.DataFrame
            The columns ``weight``, ``replicate_1`` and so on, row for row with ``to_long()``, with
            the long table that was given, or with the given frames laid end to end.

        Examples
        --------
        >>> rng = np.random.default_rng(1)
        >>> sample = pd.DataFrame({"state": np.arange(400) % 8, "pay": rng.normal(50, 9, 400)})
        >>> sample.loc[:39, "pay"] = np.nan
        >>> imputed = cp.impute(sample, predictors="state", m=3, rng=1)
        >>> weights = cp.ImputedDesign(imputed, strata="state").release_weights(200, rng=1)
        >>> imputed.to_long().join(weights).shape
        (1200, 207)
        """
        count, rewound = checks.whole_number(replicates, "replicates", minimum=2), rewinding(rng)
        size = count * sum(map(len, self._sets.frames))
        checks.within_memory(size, "weights", "Use fewer replicates, or fewer imputations.")
        each = (design.release_weights(count, rng=rewound()) for design in self.designs)
        stacked, places = pd.concat(each, ignore_index=True), self._sets.places
        return stacked if places is None else stacked.iloc[places].set_axis(places.index)

    def __repr__(self) -> str:
        counts = [f"{x} ({rows.sum():,})" for x, rows in self._sets.imputed.items() if rows.any()]
        imputed = (
            f"{len(self.designs)} completed data sets; imputed: {', '.join(counts) or 'nothing'}"
        )
        return "\n".join([imputed, repr(self.designs[0])])

    def _answer(self, request: Request) -> tuple[pd.Index, Cells]:
        sets, labels = self._sets, self.designs[0].estimator.labels
        if callable(where := request.where):
            sets = sets.deriving("(where)", where, labels)
            request = replace(request, where="`(where)`")
        elif isinstance(where, pd.Series | np.ndarray | list):
            raise ValueError(
                "where: give an expression, such as 'age >= 65', that can be worked out in each "
                f"completed data set, not a {type(where).__name__}."
            )
        looked_up: dict[str, None] = {}
        watched = request
        if isinstance(request, Custom):
            watched = replace(request, function=watching(request.function, looked_up))
        reads, estimators = sets.reading(labels), [design.estimator for design in self.designs]
        index, first = watched.answer(estimators[0], reads[0])
        amounts, groups = list(reads[0].as_numbers), list(reads[0].as_labels)
        for name in reads[0].frame.columns.intersection(list(looked_up)):
            (amounts if is_numeric_dtype(reads[0].frame[name]) else groups).append(name)
        self._refuse_bias(sets, amounts, groups)
        imputed = sets.imputed_rows([*amounts, *groups])
        each = [first]  # a function may read columns unnoticed, so it is asked of every set
        for estimator, columns in zip(estimators[1:], reads[1:], strict=True):
            alike = estimator is estimators[0] and not imputed.any() and watched is request
            each.append(first if alike else _in_order(index, *request.answer(estimator, columns)))
        cells = pool_cells(each, request.people(estimators[0], reads[0], ~imputed), request.level)
        unseen = [x for x in sets.origins([*amounts, *groups]) if x not in sets.imputed]
        if sets.recorded and not any(reads[0].frame[x].hasnans for x in unseen):
            # Every missing answer was imputed, so a blank is a question that does not apply.
            cells = replace(cells, blank=0 * cells.blank)
        return index, cells

    def _refuse_bias(
        self, sets: CompletedSets, amounts: Iterable[str], groups: Iterable[str]
    ) -> None:
        if sets.recorded:
            weights, strata, clusters = self._unseen_weights, self._strata, self._clusters
            refuse_bias(sets, amounts, groups, weights=weights, strata=strata, clusters=clusters)

    def _split(self, totals: Any, domain: str | None, independent: bool) -> list[Any]:
        """Give each completed set its draws."""
        m = len(self.designs)
        if not isinstance(totals, pd.DataFrame):
            return [totals] * m
        variables, domains = totals.columns.unique(0).tolist(), checks.as_list(domain)
        known = self.designs[0].data.columns
        for name in known.intersection(variables):
            self._refuse_bias(self._sets, [name], known.intersection(domains))
        if "imputation" in totals.index.names:
            which = checks.labels(totals.index.get_level_values("imputation").to_series())
            checks.same_labels(which.categories, range(1, m + 1), ("totals", "the imputations"))
            return [totals[which == k] for k in range(1, m + 1)]
        if not independent and self._sets.is_imputed([*variables, *domains]):
            raise ValueError(
                "These totals rest on imputed values, so each completed data set needs its own "
                "draws, under an index called 'imputation'. Use this design's fit_areas, and read "
                "saved totals with header=[0, 1], index_col=0."
            )
        return [totals] * m


def _in_order(wanted: pd.Index, index: pd.Index, cells: Cells) -> Cells:
    """Give one set's cells the rows that the first set's have."""
    if index.equals(wanted):
        return cells
    if len(rare := index.symmetric_difference(wanted)):
        raise ValueError(
            f"Only some completed data sets have {checks.listed(rare)}. Merge that label with "
            "another."
        )
    return combine([cells], lambda arrays: arrays[0][..., index.get_indexer(wanted)])


def _holding(design: Design, data: pd.DataFrame) -> Design:
    """Share a design's weights and structure with another completed data set."""
    twin = copy.copy(design)
    twin.data = data
    return twin
