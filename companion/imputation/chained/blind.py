"""Draw how a survey with no answers departs from what its covariates predict.

Its coefficients are a random blend of the other surveys' departures, with a share from the prior,
scaled to be Student's t. One blend serves all of an item's regressions, so the coefficients move
together as they do in real surveys. Independent draws would cancel, and leave a mean too sure.

That is not enough for a long scale, each of whose logits is too noisy to show that all of them
slide together. So the slide has a variance of its own, which is learnt from them all.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from companion._core.arrays import Floats, Integers
from companion.imputation.chained.variances import LogSd, learn

_PRIOR_SURVEYS = 2


class Blend(NamedTuple):
    """Each chain's weights for the blind ``surveys``, and the chances that give their tails."""

    surveys: Integers
    weights: Floats
    chances: Floats

    @classmethod
    def draw(cls, surveys: Integers, among: int, chains: int, rng: np.random.Generator) -> "Blend":
        weights = rng.standard_normal((chains, among, len(surveys)))
        return cls(surveys, weights, rng.random((chains, len(surveys))))

    def of(
        self,
        departures: Floats,
        informed: Integers,
        spread: LogSd,
        members: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """Blend (regressions, informed surveys, terms) into (regressions, blind, terms, chains)."""
        # The modes give the directions in which surveys differ, but are shrunk: restore the size.
        squares = (departures**2).mean(axis=1) @ members / members.sum(axis=0)
        directions = departures / np.sqrt(squares @ members.T + 1e-20)[:, None]
        new = directions.mT @ self.weights[:, None, informed]
        new += _PRIOR_SURVEYS**0.5 * rng.standard_normal(new.shape)
        new *= (np.exp(spread.draw(rng, new.shape[:1])) @ members.T)[..., None]
        new /= np.sqrt(special.chdtri(len(informed) + _PRIOR_SURVEYS, self.chances))[:, None, None]
        return new.transpose(1, 3, 2, 0)


class Slide:
    """How far surveys slide along an item's order, as one more regression with only an intercept.

    A unit slide ``moves`` the logits' intercepts, and ``reading`` recovers it from them.
    """

    def __init__(self, moves: Floats, reading: Floats) -> None:
        self._moves, self._reading, self._members = moves, reading, np.ones((1, 1))

    def learn(self, precision: Floats, pull: Floats, typical: float) -> None:
        """Add up what the data say of each intercept's departures, in the terms of `learn`."""
        precision, pull = (
            (self._moves**2 @ precision)[None, :, None],
            (self._moves @ pull)[None, :, None],
        )
        rough = learn(precision, pull, self._members, np.full((1, 1), typical), typical)
        self._spread = learn(precision, pull, self._members, rough.mean(), typical)
        self._departures = pull / (precision + np.exp(-2 * self._spread.mean()))

    def impose(
        self, intercepts: Floats, blend: Blend, informed: Integers, rng: np.random.Generator
    ) -> None:
        """Draw a slide, in place of the one that the intercepts' departures make by themselves."""
        slide = blend.of(self._departures, informed, self._spread, self._members, rng)[0, :, 0]
        intercepts += np.multiply.outer(
            self._moves, slide - np.tensordot(self._reading, intercepts, 1)
        )
