"""Correct a normal approximation, by Gauss-Hermite quadrature."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from companion._core.arrays import Floats

_rule = functools.cache(special.roots_hermitenorm)


def tilted_moments(misfit: Callable[[Floats], Floats], points: int) -> tuple[Floats, Floats]:
    """Give the means and variances of standard normal densities times ``exp(misfit)``.

    ``misfit`` takes a vector of standard scores, and gives an array with a first axis for them.
    """
    nodes, node_weights = _rule(points)
    weights = special.softmax((np.log(node_weights) + misfit(nodes).T).T, axis=0)
    shift = np.tensordot(nodes, weights, 1)
    # The nodes cannot measure a density that is much narrower than the gaps between them.
    return shift, np.maximum(np.tensordot(nodes**2, weights, 1) - shift**2, 0.1)
