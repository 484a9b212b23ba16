"""A Gibbs sampler for the normal area model of several variables at once.

It is (10.1) with the domain effect of (10.4), and with vectors in place of numbers:

    direct = B'x + u + v + e

That is a regression, an effect of the domain, an effect of the area, and a sampling error of known
covariance. Each step draws B, u and v in one block, and then the effects' covariances.

Arrays put the chains first and the areas last, so that each operation on the small matrices between
them runs along all areas at once.
"""

import numpy as np
from scipy import sparse

from companion._core.arrays import Floats, Integers, indicators, sum_by
from companion._core.chains import Draws

# The prior's scale for an effect, in standard deviations between people, is this times the cube
# root of the number of units: the finer a population is cut, the more its parts differ. It is 0.06
# for eight states, and 0.19 for 250 districts. Its tails are heavy.
_PRIOR_SCALE = 0.03
_PRIOR_DF = 3


class Effect:
    """Effects ``A z`` with ``z ~ N(0, Omega)``, ``A`` normal and ``Omega`` inverse-Wishart.

    This is parameter expansion: only ``A Omega A'`` matters, but updating ``Omega`` mixes well when
    the effects are well measured, and updating the loading ``A`` when they are not. ``root`` is a
    square root of ``Omega``, and ``factors`` holds each unit's ``z``.
    """

    def __init__(self, units: int, variables: int, chains: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.prior_sd = _PRIOR_SCALE * units ** (1 / 3) / np.sqrt(variables)
        self.loading = rng.normal(0, self.prior_sd, (chains, variables, variables))
        self.root = np.tile(np.eye(variables), (chains, 1, 1))
        self.factors = np.zeros((chains, variables, units))

    def covariance(self) -> Floats:
        root = self.loading @ self.root
        return root @ root.mT

    def values(self) -> Floats:
        return self.loading @ self.factors

    def draw_from_prior(self) -> Floats:
        self.factors = self.root @ self.rng.standard_normal(self.factors.shape)
        return self.values()

    def condition(self, score: Floats) -> None:
        """Turn a draw from the prior into one from the posterior. The score is V^-1 residual."""
        self.factors += self.root @ (self.loading @ self.root).mT @ score

    def draw_loading(self, precision: Floats, weighted_residual: Floats) -> None:
        """Regress the residuals on the factors. ``precision`` is (variables, variables, units)."""
        chains, k, units = self.factors.shape
        products = (self.factors[:, :, None] * self.factors[:, None]).reshape(-1, units)
        blocks = (products @ precision.reshape(-1, units).T).reshape(chains, k, k, k, k)
        information = blocks.transpose(0, 3, 1, 4, 2).reshape(chains, k * k, k * k)
        information = information + np.eye(k * k) / self.prior_sd**2
        target = (weighted_residual @ self.factors.mT).reshape(chains, -1, 1)
        target += np.linalg.cholesky(information) @ self.rng.standard_normal(target.shape)
        self.loading = np.linalg.solve(information, target).reshape(chains, k, k)

    def draw_root(self) -> None:
        """Draw a square root of ``Omega`` by Bartlett's decomposition."""
        chains, k, units = self.factors.shape
        diagonal = np.arange(k)
        bartlett = self.rng.standard_normal((chains, k, k)) * (diagonal[:, None] > diagonal)
        df = _PRIOR_DF + k - 1 + units - diagonal
        bartlett[:, diagonal, diagonal] = np.sqrt(self.rng.chisquare(df, (chains, k)))
        scatter = self.factors @ self.factors.mT + _PRIOR_DF * np.eye(k)
        self.root = np.linalg.solve(bartlett, np.linalg.cholesky(scatter).mT).mT


class MultivariateSampler:
    """Several chains that move together.

    ``direct`` is (areas, variables) and ``covariance`` (areas, variables, variables). The first
    column of ``covariates`` is 1. Without ``domain`` there is no domain effect. The sampler works
    in units where ``unit_covariance``, the covariance between people times any design effect, is
    the identity, so its priors do not depend on the variables' units or order.
    """

    def __init__(
        self,
        direct: Floats,
        covariance: Floats,
        unit_covariance: Floats,
        covariates: Floats,
        domain: Integers | None,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        areas, variables = direct.shape
        self.rng, self.x, self.domain = rng, covariates, domain
        self.units = np.linalg.cholesky(unit_covariance)
        whiten = np.linalg.inv(self.units)
        self.direct, covariance = whiten @ direct.T, whiten @ covariance @ whiten.T
        self.covariance = np.ascontiguousarray(covariance.transpose(1, 2, 0))
        self.error_root = np.ascontiguousarray(np.linalg.cholesky(covariance).transpose(1, 2, 0))
        self.precision = _inverse(self.covariance[None])[0]
        self.x_products = (covariates[:, :, None] * covariates[:, None]).reshape(areas, -1)
        self.area = Effect(areas, variables, chains, rng)
        self.effects = [self.area]
        if domain is not None:
            self.member = indicators(domain, int(domain.max()) + 1).T.tocsr()
            self.x_by_domain = sparse.vstack([self.member * x for x in covariates.T], format="csr")
            self.domain_precision = sum_by(self.member, self.precision)
            self.shared = Effect(self.member.shape[0], variables, chains, rng)
            self.effects.insert(0, self.shared)

    def advance(self, steps: int) -> Draws:
        """Return the area ``means`` and the effects' ``sds``, (levels, variables) for each step."""
        means, roots = [], []
        for _ in range(steps):
            means.append(self._draw_loadings(self._draw_effects()))
            for effect in self.effects:
                effect.draw_root()
            roots.append([effect.loading @ effect.root for effect in self.effects])
        sds = np.linalg.norm(self.units @ np.transpose(roots, (2, 0, 1, 3, 4)), axis=-1)
        return {"means": self.units @ np.stack(means, axis=1), "sds": sds}

    def _draw_effects(self) -> Floats:
        """Draw the coefficients and all effects in one block, and return the regression.

        Simulate effects and errors from the prior, and add the best linear prediction from what
        they leave unexplained (Matheron's rule). The sum is a draw from the posterior.
        """
        chains, k, _ = self.area.factors.shape
        noise = self.rng.standard_normal(self.area.factors.shape)
        residual = self.direct - self.area.draw_from_prior() - _times(self.error_root, noise)
        weight = _inverse(self.covariance + self.area.covariance()[..., None])
        products = (weight.reshape(-1, len(self.x)) @ self.x_products).reshape(chains, k, k, -1)
        p = self.x.shape[1]
        information = products.reshape(chains, k, k, p, p).swapaxes(2, 3).reshape(chains, k * p, -1)
        if self.domain is not None:
            residual -= self.shared.draw_from_prior()[..., self.domain]
        score = _times(weight, residual)
        target = (score @ self.x).reshape(chains, -1, 1)

        if self.domain is None:
            regression = np.linalg.solve(information, target).reshape(chains, k, p) @ self.x.T
            self.area.condition(_times(weight, residual - regression))
            return regression

        # Eliminate each domain's effect: `gain` is its covariance given the coefficients.
        cross = sum_by(self.x_by_domain, weight).reshape(chains, k, k * p, -1)
        domain_weight, domain_score = cross[:, :, ::p], sum_by(self.member, score)
        gain = _inverse(domain_weight + np.linalg.inv(self.shared.covariance())[..., None])
        absorbed = np.einsum("cijd,cjad->caid", gain, cross).reshape(chains, k * p, -1)
        information -= absorbed @ cross.swapaxes(2, 3).reshape(chains, -1, k * p)
        target -= absorbed @ domain_score.reshape(chains, -1, 1)
        coefficients = np.linalg.solve(information, target)
        regression = coefficients.reshape(chains, k, p) @ self.x.T
        domain_score -= np.einsum("ciad,ca->cid", cross, coefficients[..., 0])
        shift = _times(gain, domain_score)
        self.shared.condition(domain_score - _times(domain_weight, shift))
        self.area.condition(_times(weight, residual - regression - shift[..., self.domain]))
        return regression

    def _draw_loadings(self, regression: Floats) -> Floats:
        """Rescale each level's effects with the rest held still, and return the area means."""
        if self.domain is not None:
            score = _times(self.precision, self.direct - regression - self.area.values())
            self.shared.draw_loading(self.domain_precision, sum_by(self.member, score))
            regression = regression + self.shared.values()[..., self.domain]
        self.area.draw_loading(self.precision, _times(self.precision, self.direct - regression))
        return regression + self.area.values()


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("...iju,...ju->...iu", matrices, vectors)


def _inverse(matrices: Floats) -> Floats:
    """Invert positive definite matrices (chains, k, k, units) at once, by the sweep operator.

    With the units last, each step is one long vector operation. Factorising each matrix instead
    would make a whole fit take half as long again.
    """
    swept = -matrices
    for j in range(swept.shape[1]):
        pivot = -1 / swept[:, j, j]
        row = swept[:, j] * pivot[:, None]
        swept += row[:, :, None] * swept[:, None, j]
        swept[:, j] = swept[:, :, j] = row
        swept[:, j, j] = pivot
    return swept
