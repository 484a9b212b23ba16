"""An estimate and each person's influence on it, for which the delta method is arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from companion._core.arrays import Booleans, Floats, Integers
from companion.designs.variance import Sparse, scale_columns


@dataclass(frozen=True)
class Linearised:
    """Estimates of several cells, with what a small change would do to each.

    To first order a cell is the weighted total of its column of ``influence``, and moves with the
    targets by its column of ``slopes``. ``replicates`` holds each replicate's estimates,
    and ``moved(shifts, cells)`` those cells without approximation for each row of shifts in the
    modelled totals, which come last. A design without replicates, or without a model, has no rows
    of them.

    ``exact`` cells are made only of totals that are known or modelled. ``unsampled`` is the share
    of a cell's population that lives in domains with no sample. If a cell or its numerator is one
    domain's modelled total, ``domain`` holds that domain's code, and otherwise -1.
    """

    estimate: Floats
    influence: Sparse
    replicates: Floats
    slopes: Floats
    exact: Booleans
    unsampled: Floats
    domain: Integers
    moved: Callable[[Floats, Integers], Floats]

    @classmethod
    def linear(
        cls, estimate: Floats, influence: Sparse, replicates: Floats, slopes: Floats
    ) -> "Linearised":
        def moved(shifts: Floats, cells: Integers) -> Floats:
            # Each cell's draws lie together in memory.
            return estimate[cells] + (slopes[-shifts.shape[1] :, cells].T @ shifts.T).T

        none = np.zeros(len(estimate))
        return cls(
            estimate, influence, replicates, slopes, none > 0, none, np.full(len(none), -1), moved
        )

    def __truediv__(self, base: "Linearised") -> "Linearised":
        defined = base.estimate != 0
        inverse = np.divide(1, base.estimate, out=np.zeros(len(defined)), where=defined)
        ratio = np.divide(self.estimate, base.estimate, out=np.zeros(len(defined)), where=defined)
        return Linearised(
            np.where(defined, ratio, np.nan),
            scale_columns(self.influence - scale_columns(base.influence, ratio), inverse),
            # A replicate that drops the whole cell says nothing about its ratio.
            self.replicates / np.where(base.replicates != 0, base.replicates, np.nan),
            (self.slopes - base.slopes * ratio) * inverse,
            # That everyone sampled said yes is never a matter of design.
            self.exact & base.exact & defined & (self.estimate != base.estimate),
            base.unsampled,
            self.domain,
            lambda shifts, cells: self.moved(shifts, cells) / base.moved(shifts, cells),
        )

    def __sub__(self, other: "Linearised") -> "Linearised":
        return replace(
            self,
            estimate=self.estimate - other.estimate,
            influence=self.influence - other.influence,
            replicates=self.replicates - other.replicates,
            slopes=self.slopes - other.slopes,
            exact=self.exact & other.exact,
            unsampled=np.maximum(self.unsampled, other.unsampled),
            domain=np.full_like(self.domain, -1),
            moved=lambda shifts, cells: self.moved(shifts, cells) - other.moved(shifts, cells),
        )
