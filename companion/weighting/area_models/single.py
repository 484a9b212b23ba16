"""The normal area model of one variable, whose posterior can be drawn without a Markov chain.

With the coefficients and effects integrated out, only the standard deviations of the effects are
left: one, or two if domains have an effect. Their posterior is tabulated, and the rest is normal.
"""

import numpy as np
from scipy import sparse

from companion.arrays import Floats, Integers, indicators

_BLOCK = 200_000  # numbers in a temporary array; more would leave the processor's cache


class SingleModel:
    """Direct estimates ``y`` with known ``precision``, which is 0 for an area with no sample.

    Methods take ``sds`` with a row for each case, holding the domain effects' standard deviation
    (if there is a ``domain``) and then the area effects'. ``ridge`` is the coefficients' prior
    precision.
    """

    def __init__(
        self,
        y: Floats,
        precision: Floats,
        x: Floats,
        domain: Integers | None = None,
        ridge: float = 0.0,
    ) -> None:
        self.y, self.precision, self.x, self.domain = y, precision, x, domain
        self.columns = np.column_stack([x, y])
        # The last 1 only shifts the log likelihood, and lets an exact fit have a Cholesky factor.
        self.prior = np.diag([*[ridge] * x.shape[1], 1.0])
        self.products = np.einsum("hi,hj->hij", self.columns, self.columns).reshape(len(y), -1)
        if domain is not None:
            self.member = indicators(domain, int(domain.max()) + 1).T.tocsr()
            self.by_domain = sparse.vstack([self.member * c for c in self.columns.T], format="csr")

    def blocks(self, cases: int) -> list[slice]:
        step = max(_BLOCK // len(self.y), 1)
        return [slice(start, start + step) for start in range(0, cases, step)]

    def integrate(self, sds: Floats) -> tuple[Floats, Floats, Floats]:
        """Find the log likelihood of each case, and the coefficients' mean and covariance root."""
        parts = [self._cross_products(sds[block]) for block in self.blocks(len(sds))]
        cross, log_determinant = map(np.concatenate, zip(*parts, strict=True))
        factor = np.linalg.cholesky(cross + self.prior)
        diagonal = np.einsum("cii->ci", factor)
        log_likelihood = -0.5 * (log_determinant + diagonal[:, -1] ** 2)
        log_likelihood -= np.log(diagonal[:, :-1]).sum(axis=1)
        root = np.linalg.inv(factor[:, :-1, :-1]).mT
        return log_likelihood, np.einsum("cij,cj->ci", root, factor[:, -1, :-1]), root

    def area_means(
        self, sds: Floats, coefficients: Floats, domain_scores: Floats | float = 0
    ) -> tuple[Floats, Floats]:
        """Find the mean and sd of each area, given standard normal scores for the domains."""
        shrinkage = 1 / (1 + sds[:, -1:] ** 2 * self.precision)
        residual = self.y - coefficients @ self.x.T
        if self.domain is not None:
            weight = shrinkage * self.precision
            variance = 1 / (sds[:, :1] ** -2 + self.sum_by_domain(weight))
            effect = variance * self.sum_by_domain(weight * residual)
            residual -= (effect + np.sqrt(variance) * domain_scores)[:, self.domain]
        return self.y - shrinkage * residual, sds[:, -1:] * np.sqrt(shrinkage)

    def marginals(self, sds: Floats) -> tuple[Floats, Floats]:
        """Find the mean and variance of each area, given nothing but the standard deviations."""
        _, coefficients, root = self.integrate(sds)
        mean, sd = self.area_means(sds, coefficients)
        shrinkage = (sd / sds[:, -1:]) ** 2
        x, domain_variance = self.x, 0.0
        if self.domain is not None:
            sums = self._weighted_columns(shrinkage * self.precision)[..., self.domain]
            domain_variance = 1 / (sds[:, :1] ** -2 + sums[:, 0])
            # A domain's effect takes up part of any change in the coefficients.
            x = x - (sums[:, :-1] * domain_variance[:, None]).mT
        slopes = x @ root
        regression_variance = np.einsum("chi,chi->ch", slopes, slopes)
        return mean, sd**2 + shrinkage**2 * (domain_variance + regression_variance)

    def sum_by_domain(self, values: Floats) -> Floats:
        return (self.member @ values.T).T

    def _weighted_columns(self, weight: Floats) -> Floats:
        """Add up the weighted [x y] of each domain, into (cases, columns, domains)."""
        return (self.by_domain @ weight.T).T.reshape(len(weight), self.columns.shape[1], -1)

    def _cross_products(self, sds: Floats) -> tuple[Floats, Floats]:
        """Give [x y]' V^-1 [x y] and, up to a constant, log |V|."""
        width = self.columns.shape[1]
        inflation = 1 + sds[:, -1:] ** 2 * self.precision
        weight = self.precision / inflation
        cross = (weight @ self.products).reshape(-1, width, width)
        log_determinant = np.log(inflation).sum(axis=1)
        if self.domain is not None:
            sums = self._weighted_columns(weight)
            inflation = 1 + sds[:, :1] ** 2 * sums[:, 0]
            cross -= (sums * (sds[:, :1] ** 2 / inflation)[:, None]) @ sums.mT
            log_determinant += np.log(inflation).sum(axis=1)
        return cross, log_determinant
