"""Find the cheapest sample sizes n for which ``loads @ (1 / n) <= 1`` in every row of ``loads``.

By Lagrange's method the answer is ``sqrt(prices @ loads / cost)``, kept within its limits, where
each target has a price that is zero unless the target binds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from companion._core.arrays import Floats

_MOST_STARTS = 20


@dataclass(frozen=True)
class Problem:
    """Targets by strata, and each stratum's cost and limits. The upper limits meet every target."""

    loads: Floats
    cost: Floats
    low: Floats
    high: Floats

    def neyman(self) -> Floats:
        """Meet each target alone at least cost, and take the largest size in each stratum."""
        return self._sizes(self._lone_prices()[:, None] * self.loads).max(axis=0)

    def bethel(self) -> Floats:
        """Meet all targets together at least cost, by maximising the dual over the prices."""
        unit = self._lone_prices()
        budget = self.cost @ self.low

        def negative_dual(relative: Floats) -> tuple[float, Floats]:
            sizes = self._sizes(relative * unit @ self.loads)
            excess = unit * (self.loads @ (1 / sizes) - 1)
            return -float((self.cost @ sizes + relative @ excess) / budget), -excess / budget

        prices, options = np.full(len(unit), 0.5), {"ftol": 0, "gtol": 1e-12, "maxcor": 30}
        # The optimiser can stall where strata reach their limits, and a fresh start frees it.
        for _ in range(_MOST_STARTS):
            found = optimize.minimize(
                negative_dual, prices, jac=True, bounds=optimize.Bounds(1e-14), options=options
            )
            prices = found.x
            sizes = self._stretched(prices * unit @ self.loads)
            if self.cost @ sizes <= -found.fun * budget * (1 + 1e-7):  # no cost is below the dual
                break
        return sizes

    def _stretched(self, demand: Floats) -> Floats:
        """Scale the demand so that no target is unmet, however close the optimiser came."""
        factor = _least_factor(lambda f: (self.loads @ (1 / self._sizes(f * demand))).max(), ())
        return self._sizes(factor * demand)

    def _sizes(self, demand: Floats) -> Floats:
        return np.clip(np.sqrt(demand / self.cost), self.low, self.high)

    def _lone_prices(self) -> Floats:
        def load(prices: Floats) -> Floats:
            return (self.loads / self._sizes(prices[:, None] * self.loads)).sum(axis=1)

        return _least_factor(load, (len(self.loads),))


def _least_factor(load: Callable[[Floats], Floats], shape: tuple[int, ...]) -> Floats:
    """Bisect for the least factors at which a falling ``load`` is at most 1."""
    exponent, step = np.zeros(shape), 64.0
    while step > 1e-13:
        step /= 2
        exponent += np.where(load(np.exp(exponent)) > 1, step, -step)
    return np.exp(exponent + step)
