"""The posterior of the effects of a long list of levels, such as clusters.

A level with no case of a rare answer allows any low effect and no high one. A normal curve about
its mode would invent cases there, and push the intercept down and the effects' variance up without
end. So each level has the binomial likelihood with its own curvature and skew.
"""

from typing import NamedTuple

import numpy as np

from companion._core.arrays import Floats
from companion._core.quadrature import tilted_moments

_NODES = 12
_CANDIDATES = 8


class Effects(NamedTuple):
    """The ``precision`` at each mode, and the likelihood's second and third derivatives there."""

    mode: Floats
    precision: Floats
    curvature: Floats
    skew: Floats

    def moments(self) -> tuple[Floats, Floats]:
        """Give the means and variances, by quadrature."""
        sd = self.precision**-0.5
        shift, narrowing = tilted_moments(lambda z: self._misfit(np.multiply.outer(z, sd)), _NODES)
        return self.mode + sd * shift, narrowing / self.precision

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
