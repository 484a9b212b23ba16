"""Decide what the areas are, which domain each lies in, its population and its covariates."""

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans, Floats, Integers, batches, indicators, sum_by
from companion._core.regressors import collinear, design_matrix
from companion.designs.design import Design, fixed_sums
from companion.designs.strata import PerStratum, by_label, for_each

# Areas' log weights have a smaller standard deviation than this if they differ only because sizes
# are rounded, or because calibration has made up for chance. They would add nothing but noise.
_UNEQUAL_WEIGHTS = 0.1


class Layout:
    """The areas, which are the strata if those lie within domains, and otherwise the domains.

    ``labels`` has the sampled areas first. Each has a ``domain``, a population in ``sizes``, and
    ``n`` people sampled, whose weights add up to ``weight_sums``. ``row_area`` and ``row_domain``
    place each row of the sample.
    """

    def __init__(
        self, design: Design, domain: str, covariates: pd.DataFrame | None, sizes: PerStratum | None
    ) -> None:
        domains = checks.groups(design.data, domain)
        nested = _domain_of_each(design.strata.codes, domains.codes)
        self.are_strata = nested is not None
        areas = design.strata if self.are_strata else domains
        name = design.columns["strata"] if self.are_strata else domain
        labels = areas.categories
        homes = domains.categories if nested is None else domains.categories[nested]
        if sizes is not None and len(absent := by_label(sizes, "sizes").index.difference(labels)):
            labels = labels.append(absent)
            homes = homes.append(absent if name == domain else _homes(absent, covariates, domain))
        self.labels = labels.rename(name)
        unsampled_domains = homes.unique().difference(domains.categories)
        self.domains = domains.categories.append(unsampled_domains).rename(domain)
        self.domain: Integers = self.domains.get_indexer(homes)
        self.row_area = areas.codes.astype(np.int64)
        self.row_domain = self.domain[self.row_area]

        weights = np.asarray(design.weights)
        self.n = np.bincount(self.row_area[weights != 0], minlength=len(labels))
        self.weight_sums: Floats = np.bincount(self.row_area, weights, len(labels)).astype(float)
        if sizes is None:
            self.sizes = self.weight_sums
            self.size_known = fixed_sums(design, self.row_area, len(labels))
        else:
            self.sizes = for_each(labels, sizes, "sizes")
            self.size_known = np.ones(len(labels), dtype=bool)
            if (too_few := (self.sizes > 0) & (self.sizes < self.n)).any():
                raise ValueError(
                    f"sizes is below the sample size in area {checks.listed(labels[too_few])}. It "
                    "must count people, and not give shares or thousands."
                )
        if (empty := (self.sizes <= 0) | (self.weight_sums < 0)).any():
            raise ValueError(
                f"Area {checks.listed(labels[empty])} has no population. Correct its size or its "
                "weights."
            )

    @property
    def effects(self) -> Integers | None:
        """Each area's domain, unless an effect of domains could not be told from the others."""
        return self.domain if 1 < len(self.domains) < len(self.labels) else None

    def by_domain(self, numbers: Floats) -> Floats:
        """Add up each domain's areas, which run along the last axis."""
        return sum_by(indicators(self.domain, len(self.domains)).T, numbers)

    def totals(self, means: Floats, people: Floats) -> Floats:
        """Turn many draws of the areas' means into draws of the domains' totals."""
        if np.array_equal(self.domain, np.arange(len(self.domains))):
            return means * people
        totals = np.empty((*means.shape[:-1], len(self.domains)))
        people = np.broadcast_to(people, means.shape)
        for batch in batches(len(means), means[0].size):
            totals[batch] = self.by_domain(means[batch] * people[batch])
        return totals


def _homes(unsampled: pd.Index, covariates: pd.DataFrame | None, domain: str) -> pd.Index:
    if covariates is None or domain not in covariates:
        raise ValueError(
            f"sizes lists strata with no sample: {checks.listed(unsampled)}. To predict them, give "
            f"covariates a row for each and a column {domain!r} that says where it lies."
        )
    return pd.Index(np.asarray(checks.labels(covariates[domain].reindex(unsampled))))


def _domain_of_each(stratum: Integers, domain: Integers) -> Integers | None:
    """Give each stratum's domain from the codes of the rows, or None if some stratum has two."""
    found = np.zeros(int(stratum.max()) + 1, dtype=np.int64)
    found[stratum] = domain
    return found if (found[stratum] == domain).all() else None


def regressors(covariates: pd.DataFrame | None, layout: Layout, log_weight: bool) -> Floats:
    """Give an intercept and the standardised covariates, with the log mean weight if it varies."""
    sampled = layout.n > 0
    x = covariate_matrix(_line_up(covariates, layout), sampled).to_numpy()
    logs = np.log(layout.weight_sums[sampled] / layout.n[sampled])
    # With too few areas to spare, one more coefficient would undo all the shrinkage.
    if log_weight and logs.std() > _UNEQUAL_WEIGHTS and len(logs) > x.shape[1] + 2:
        wider = np.column_stack([x, np.full(len(x), logs.mean())])
        wider[sampled, -1] = logs
        if not len(collinear(wider[sampled])):
            x = wider
    slopes = x[:, 1:] - x[sampled, 1:].mean(axis=0)
    return np.column_stack([x[:, 0], slopes / slopes[sampled].std(axis=0)])


def covariate_matrix(covariates: pd.DataFrame, sampled: Booleans) -> pd.DataFrame:
    """Put an intercept beside the numeric columns and indicators for the others' levels."""
    if "intercept" in covariates:
        raise ValueError("The model adds its own 'intercept'. Leave yours out, or rename it.")
    matrix = design_matrix(covariates).to_frame()
    if len(matrix.columns) > sampled.sum():
        raise ValueError(
            f"{len(matrix.columns)} coefficients cannot be estimated from {sampled.sum()} sampled "
            "areas. Use fewer covariates."
        )
    if len(related := collinear(matrix.to_numpy()[sampled])):
        raise ValueError(
            f"Covariate {matrix.columns[related[-1]]!r} is constant in the sampled areas, or "
            "follows from the covariates before it. Leave it out."
        )
    return matrix


def _line_up(covariates: pd.DataFrame | None, layout: Layout) -> pd.DataFrame:
    """Put the rows in the areas' order, and drop the columns that only say where they are."""
    if covariates is None:
        return pd.DataFrame(index=layout.labels)
    area = layout.labels.name
    # Areas numbered from 0 would otherwise be matched to the rows by position.
    if area in covariates and any(
        checks.as_text(label) != checks.as_text(row) for row, label in covariates[area].items()
    ):
        raise ValueError(f"covariates must be indexed by area. Use .set_index({area!r}).")
    checks.same_labels(
        layout.labels, covariates.index, ("the areas (sampled, or listed in sizes)", "covariates")
    )
    places = [area, layout.domains.name]
    return covariates.reindex(layout.labels).drop(columns=places, errors="ignore")
