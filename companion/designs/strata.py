"""Read a sample's strata, clusters and populations, and what users say of each stratum."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Floats, Integers
from companion.designs.variance import Plan

PerStratum: TypeAlias = float | pd.Series | Mapping[Any, float]

PEOPLE = "(people)"
"""The variable under which draws of totals hold each domain's population."""


def by_label(table: Any, name: str) -> Any:
    """Tidy the index of a Series or frame as labels in the data are tidied, and refuse repeats."""
    if isinstance(table, Mapping):
        table = pd.Series(table)
    if not isinstance(table, pd.Series | pd.DataFrame) or table.index.nlevels > 1:
        raise ValueError(f"{name} must be a pandas object with one level of labels as its index.")
    labels = checks.labels(pd.Series(table.index, name=f"index of {name}"))
    index = labels.categories[labels.codes]
    if index.has_duplicates:
        repeated = checks.listed(index[index.duplicated()].unique())
        raise ValueError(f"{name} has several rows for {repeated}. Keep one for each.")
    return table.set_axis(index)


def for_each(labels: pd.Index, values: PerStratum, name: str) -> Floats:
    """Spread one number over the labels, or line up numbers that were given by label."""
    if np.isscalar(values):
        return np.repeat(checks.numbers(pd.Series([values], name=name)), len(labels))
    series = by_label(values, name)
    if not isinstance(series, pd.Series):
        raise ValueError(f"{name} must be one number or a Series. Pick one column of the frame.")
    checks.same_labels(labels, series.index, ("the data", name))
    return checks.numbers(series.reindex(labels).rename(name))


def read_strata(data: pd.DataFrame, names: list[str]) -> pd.Categorical:
    """Label each row's stratum. With several columns, a label is a tuple."""
    if len(names) < 2:
        return checks.groups(data, names[0] if names else None)
    each = pd.MultiIndex.from_arrays([checks.groups(data, name) for name in names])
    found, codes = np.unique(np.ravel_multi_index(each.codes, each.levshape), return_inverse=True)
    labels = pd.MultiIndex(each.levels, np.unravel_index(found, each.levshape))
    return pd.Categorical.from_codes(codes, labels.to_flat_index())


def read_plan(
    data: pd.DataFrame, strata: pd.Categorical, clusters: str | None, population: str | None
) -> Plan:
    people, cluster_strata = _nest(data, clusters, strata.codes.astype(np.int64))
    sizes = _read_population(data, population, strata, np.bincount(cluster_strata))
    return Plan(people, cluster_strata, sizes)


def refuse_lonely_clusters(plan: Plan, strata: pd.Categorical, unit: str) -> None:
    if (lonely := (plan.sampled == 1) & (plan.unsampled > 0)).any():
        raise ValueError(
            f"Stratum {checks.listed(strata.categories[lonely])} has only one sampled {unit}, so "
            "its variance cannot be estimated. Merge it with a similar stratum; or, if it was "
            "taken with certainty, give it a population of 1; or pass lonely='conservative'."
        )


def within_certainty_clusters(plan: Plan, weights: Floats) -> Plan:
    """Make each cluster that was taken with certainty a stratum, in which people were sampled.

    Its weights add up to its population. If they add up to less than its sample they are only
    relative, and earn no finite-population correction.
    """
    certain = (plan.unsampled == 0)[plan.strata]
    if not certain.any():
        return plan
    people = np.arange(len(weights))
    strata = np.where(certain, len(plan.population) + plan.clusters, plan.strata)
    kept, strata = np.unique(strata, return_inverse=True)
    units = np.where(certain, len(plan.cluster_strata) + people, plan.clusters)
    _, first, units = np.unique(units, return_index=True, return_inverse=True)
    sizes = np.bincount(strata, weights).astype(float)
    sizes[sizes < np.bincount(strata, weights > 0)] = np.inf
    sizes = np.maximum(sizes, np.bincount(strata))
    sampled = kept < len(plan.population)
    sizes[sampled] = plan.population[kept[sampled]]
    return Plan(units, strata[first], sizes)


def _nest(data: pd.DataFrame, name: str | None, strata: Integers) -> tuple[Integers, Integers]:
    """Number the clusters across strata. Return each person's cluster and each one's stratum."""
    if name is None:
        return np.arange(len(data)), strata
    labels = checks.labels(data[name])
    count = len(labels.categories)
    pairs, clusters = np.unique(strata * count + labels.codes, return_inverse=True)
    return clusters, pairs // count


def _read_population(
    data: pd.DataFrame, name: str | None, strata: pd.Categorical, sampled: Integers
) -> Floats:
    sizes = np.full(len(sampled), np.inf)
    if name is None:
        return sizes
    values = checks.numbers(data[name])
    sizes[strata.codes] = values
    if (varies := values != sizes[strata.codes]).any():
        raise ValueError(
            f"population: {name!r} varies within stratum {checks.listed(strata[varies].unique())}. "
            "It must hold the size of the whole stratum in every row."
        )
    if (too_few := sizes < sampled).any():
        raise ValueError(
            f"population: {name!r} is below the sample size in stratum "
            f"{checks.listed(strata.categories[too_few])}. It must count the population's clusters "
            "(or its people, if there are no clusters), not give a sampling fraction."
        )
    return sizes
