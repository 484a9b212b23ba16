"""The normal model in arrays: the prior, the data, the parameters, and the blanks given them.

Person i of survey s has a normal vector y_i with mean mu_s + gamma' x_i and covariance Psi. Each
survey mean mu_sj is normal about a regression on the survey's covariates, with the coefficients
beta_j and the standard deviation sigma_j. Without the predictors x, these are (2.2) and (2.3).

People are held in blocks that carry the same items. An item that a block does not carry is
integrated out, so that its imputations cannot hold in place the parameters that produced them
(chapter 3, "Impute less, mix faster"). The blanks among the items that it carries are its *holes*.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from companion._core.arrays import (
    Booleans,
    Floats,
    Integers,
    indicators,
    inverse_root,
    row_patterns,
)

_COMMON_SHARE = 0.05  # a pattern of blanks this common is worth a block of its own


@dataclass(frozen=True)
class Prior:
    """Inverse-Wishart for Psi, half-t for sigma, and normal for beta, as in (2.5).

    Infinite scales for beta and sigma, with a zero scale and df for Psi, make the flat prior (2.4).

    The scales of Psi and of the slopes are learnt, since fixed ones would add noise to a tight
    relation. Each diagonal element of Psi's scale is a scaled chi-square with mean ``psi_scale``.
    A slope on x, given the earlier items and over the residual sd, is Student's t, with a
    half-normal scale for each item and family of terms.
    """

    psi_df: float
    psi_scale: float
    beta_sd: Floats
    sigma_scale: Floats
    sigma_df: float = 4
    family_df: float = 4
    scale_df: float = 1

    def log_density(self, sigma: Floats, item: int) -> Floats:
        """Give the prior of an item's log sigma. An infinite scale means flat in sigma squared."""
        scale, df = self.sigma_scale[item], self.sigma_df
        if np.isinf(scale):
            return 2 * np.log(sigma)
        return np.log(sigma) - (df + 1) / 2 * np.log1p((sigma / scale) ** 2 / df)


@dataclass(frozen=True)
class NormalModel:
    """The data and the prior.

    ``y`` has a row for each person and a column for each item, with NaN for a blank. ``applies``
    is false at the blanks that are to stay. ``survey`` numbers each person's survey, and
    ``covariates`` has a row for each survey. The predictors ``x`` act through their deviations from
    the survey's means, and ``families`` parts them into sets whose slopes share a scale. Item j is
    regressed on an earlier item k if ``parents[j, k]``, and otherwise is independent of it given
    the other earlier items.
    """

    y: Floats
    applies: Booleans
    parents: Booleans
    survey: Integers
    covariates: Floats
    x: sparse.csr_array
    families: list[Integers]
    prior: Prior

    @cached_property
    def by_survey(self) -> sparse.csc_array:
        """Give the matrix that adds up people's rows within each survey."""
        return indicators(self.survey, len(self.covariates)).T

    @cached_property
    def x_means(self) -> Floats:
        return (self.by_survey @ self.x).toarray() / np.bincount(self.survey)[:, None]

    @cached_property
    def applicable_offsets(self) -> Floats:
        """Find how the predictors of those to whom an item applies differ from their survey's."""
        offsets = np.zeros((self.y.shape[1], *self.x_means.shape))
        for j in np.flatnonzero(~self.applies.all(axis=0)):
            members = self.by_survey * self.applies[:, j]
            sizes = members.sum(axis=1)[:, None]
            excess = (members @ self.x).toarray() - sizes * self.x_means
            offsets[j] = excess / np.maximum(sizes, 1)
        return offsets


@dataclass
class Parameters:
    """The parameters of several chains, which run along the first axis of every array.

    The shapes after that axis are (surveys, items) for ``mu``, (covariates, items) for ``beta`` and
    (predictors, items) for ``gamma``. ``root`` is chapter 3's lower triangular matrix A, with A' A
    the inverse of Psi. ``slope_precisions`` holds the prior precision of each element of A gamma'.
    """

    mu: Floats
    beta: Floats
    sigma: Floats
    gamma: Floats
    root: Floats
    slope_precisions: Floats

    @classmethod
    def dispersed(cls, model: NormalModel, chains: int, rng: np.random.Generator) -> "Parameters":
        """Start the chains further apart than the posterior would, so that R-hat can judge them."""
        counts = np.maximum(model.by_survey @ np.isfinite(model.y), 1)
        (surveys, items), terms = counts.shape, model.x.shape[1]
        noise = 3 * rng.standard_normal((chains, surveys, items)) / np.sqrt(counts + 25)
        sigma = np.tile(np.nanstd(model.y, axis=0), (chains, 1))
        if surveys > 1:  # with one survey, sigma stays fixed and only widens the prior of mu
            sigma *= rng.uniform(0.05, 0.5, sigma.shape)
        return cls(
            mu=model.by_survey @ np.nan_to_num(model.y) / counts + noise,
            beta=np.zeros((chains, model.covariates.shape[1], items)),
            sigma=sigma,
            gamma=np.zeros((chains, terms, items)),
            root=np.eye(items) * rng.uniform(0.8, 1.25, (chains, items, 1)),
            slope_precisions=np.full((chains, items, terms), 0.5),
        )

    @property
    def psi(self) -> Floats:
        factor = np.linalg.inv(self.root)
        return factor @ factor.mT


class Conditionals(NamedTuple):
    """Psi as each block sees it. The first two axes are chains and blocks.

    ``precision`` inverts the part of Psi that the block carries, and is zero elsewhere. A row of
    residuals e, zero in the other items, is completed as ``e + e @ slopes + noise @ root``, for
    standard normal noise. That is the conditional distribution (2.8).
    """

    precision: Floats
    slopes: Floats
    root: Floats

    @classmethod
    def of(cls, root: Floats, carried: Booleans) -> "Conditionals":
        """With K the inverse of Psi, the absent items a have the conditional precision K_aa."""
        whole = (root.mT @ root)[:, None]
        absent = ~carried[:, :, None] & ~carried[:, None, :]
        padded = np.where(absent, whole, np.eye(carried.shape[1]))
        absent_root = inverse_root(padded) * absent
        slopes = -whole @ absent_root.mT @ absent_root * carried[:, :, None]
        precision = (whole + slopes @ whole) * carried[:, :, None] * carried[:, None, :]
        return cls(precision, slopes, absent_root)


class Blocks:
    """Each person's ``block``, and the items that each block has ``carried``.

    A *group* is a block's people in one survey.
    """

    def __init__(self, model: NormalModel) -> None:
        carried, surveys = _items_to_carry(model), len(model.covariates)
        self.block = row_patterns(carried)
        _, first, self.sizes = np.unique(self.block, return_index=True, return_counts=True)
        self.carried, self.holes = carried[first], carried & np.isnan(model.y)
        groups, self.group = np.unique(self.block * surveys + model.survey, return_inverse=True)
        self.group_block, self.group_survey = np.divmod(groups, surveys)
        self.group_sizes = np.bincount(self.group)[:, None]


class Respondents:
    """Some ``rows`` of the data, sorted by block. Each method works on one chain."""

    def __init__(self, model: NormalModel, blocks: Blocks, chosen: Booleans) -> None:
        rows = np.flatnonzero(chosen)
        self.rows = rows[np.argsort(blocks.block[rows], kind="stable")]
        self._block, self._survey = blocks.block[self.rows], model.survey[self.rows]
        self._x, self._x_means = model.x[self.rows], model.x_means
        self.y, holes = np.nan_to_num(model.y[self.rows]), blocks.holes[self.rows]
        ends = np.searchsorted(self._block, np.arange(len(blocks.sizes) + 1))
        self._runs = [slice(*pair) for pair in pairwise(ends)]
        self._by_group = indicators(blocks.group[self.rows], len(blocks.group_sizes)).T
        # Each block's predictors get rows of their own, so that one product serves every block.
        self._x_by_block = sparse.block_diag([self._x[run].T for run in self._runs], "csr")
        self._x_sums = (self._by_group @ self._x).toarray()
        self._x_products = (self._x_by_block @ self._x).toarray()

        # People with as many holes are drawn together, and those of one pattern share a matrix.
        counts, self._holes = holes.sum(axis=1), []
        patterns = row_patterns(holes) * len(self._runs) + self._block
        for count in np.unique(counts[counts > 0]):
            people = np.flatnonzero(counts == count)
            items = np.nonzero(holes[people])[1].reshape(-1, count)
            _, first, pattern = np.unique(patterns[people], return_index=True, return_inverse=True)
            block, own = self._block[people[first]], items[first]
            among = block[:, None, None], own[:, :, None], own[:, None, :]  # picks out each K_hh
            cells = np.ravel_multi_index((people[:, None], items), holes.shape)
            self._holes.append((cells, among, pattern))

    def expected(self, mu: Floats, gamma: Floats) -> Floats:
        """Give each person's mean, mu_s + gamma' (x_i - the survey's mean of x)."""
        means = (mu - self._x_means @ gamma).take(self._survey, axis=0)
        return means + self._x @ gamma if gamma.size else means

    def draw_holes(self, expected: Floats, precision: Floats, rng: np.random.Generator) -> Floats:
        """Give ``y`` with each person's holes h drawn together, given the answers.

        With K the block's precision and e = y - expected, the holes have the precision K_hh, and
        their mean lies K_hh^-1 (K e)_h below whatever they hold.
        """
        y, residuals = self.y.copy(), self.y - expected
        scores = np.vstack([residuals[run] @ precision[b] for b, run in enumerate(self._runs)])
        for cells, among, pattern in self._holes:
            root = inverse_root(precision[among]).take(pattern, axis=0)
            centre = np.einsum("pij,pj->pi", root, scores.take(cells))
            noise = rng.standard_normal(cells.shape)
            y.put(cells, y.take(cells) + np.einsum("pji,pj->pi", root, noise - centre))
        return y

    def draw_absent(
        self, y: Floats, expected: Floats, slopes: Floats, root: Floats, rng: np.random.Generator
    ) -> None:
        """Fill in the items that the blocks do not carry."""
        for b, run in enumerate(self._runs):
            absent = np.flatnonzero(root[b].diagonal())
            mean = expected[run, absent] + (y[run] - expected[run]) @ slopes[b][:, absent]
            noise = rng.standard_normal(mean.shape)
            y[run, absent] = mean + noise @ root[b][np.ix_(absent, absent)]

    def tally(self, y: Floats) -> tuple[Floats, Floats]:
        """Give the sums of the columns [x, y] in each group, and their products in each block."""
        blocks, terms = len(self._runs), self._x.shape[1]
        xx = self._x_products.reshape(blocks, terms, terms)
        xy = (self._x_by_block @ y).reshape(blocks, terms, y.shape[1])
        yy = np.array([y[run].T @ y[run] for run in self._runs])
        return np.hstack([self._x_sums, self._by_group @ y]), np.block([[xx, xy], [xy.mT, yy]])


def _items_to_carry(model: NormalModel) -> Booleans:
    """Give each person the items that their survey has answers to, or fewer if many lack some."""
    answered = ~np.isnan(model.y)
    people, items = answered.shape
    # Drawing the cross-products of an absent item takes this many degrees of freedom.
    fewest = model.x.shape[1] + 2 * items
    carried = (model.by_survey @ answered > 0)[model.survey]
    for fewer in (carried & model.applies, answered):
        common = _people_alike(fewer) >= max(_COMMON_SHARE * people, fewest)
        carried = np.where(common, fewer, carried)
    return carried | (_people_alike(carried) < fewest)


def _people_alike(flags: Booleans) -> Integers:
    patterns = row_patterns(flags)
    return np.bincount(patterns)[patterns, None]
