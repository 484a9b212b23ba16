"""The posterior of the effects of a long list of levels, such as clusters.

A level with no case of a rare answer allows any low effect and no high one. A normal curve about
its mode would invent cases there, and push the intercept down and the effects' variance up without
end. So each level has the binomial likelihood with its own curvature and skew.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from companion._core.arrays import Floats

_NODES, _NODE_WEIGHTS = special.roots_hermitenorm(12)
_CANDIDATES = 8


class Effects(NamedTuple):
    """The ``precision`` at each mode, and the likelihood's second and third derivatives there."""

    mode: Floats
    precision: Floats
    curvature: Floats
    skew: Floats

    def moments(self) -> tuple[Floats, Floats]:
        """Give the means and variances, by quadrature."""
        moves = np.multiply.outer(_NODES, self.precision**-0.5)
        weights = special.softmax((self._misfit(moves).T + np.log(_NODE_WEIGHTS)).T, axis=0)
        shift = (weights * moves).sum(axis=0)
        variance = (weights * (moves - shift) ** 2).sum(axis=0)
        # The nodes cannot measure a density that is much narrower than the gaps between them.
        return self.mode + shift, np.maximum(variance, 0.1 / self.precision)

    def draw(self, rng: np.random.Generator) -> Floats:
        """Choose among normal draws, by importance resampling."""
        moves = rng.standard_normal((_CANDIDATES, *self.mode.shape)) / np.sqrt(self.precision)
        chosen = (self._misfit(moves) + rng.gumbel(size=moves.shape)).argmax(axis=0)
        return self.mode + np.take_along_axis(moves, chosen[None], axis=0)[0]

    def _misfit(self, moves: Floats) -> Floats:
        """Give the binomial log likelihood less the normal one."""
        share = ((1 + self.skew / (self.curvature + 1e-30)) / 2).clip(1e-12, 1 - 1e-12)
        loss = np.log1p(share * np.expm1(moves.clip(max=700))) - share * moves
        return self.curvature * (moves**2 / 2 - loss / (share * (1 - share)))
