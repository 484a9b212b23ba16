"""Spare the few people of a domain the wild weights that its modelled totals would need.

Three people who work 39, 40 and 41 hours can average 30 only with huge weights of either sign,
which would spoil the national tables too. So such a domain is topped up with people who vary as the
whole sample does, and their part of the adjustment becomes a remainder. This is ridge calibration.
"""

from dataclasses import replace

import numpy as np

from companion._core.arrays import Floats
from companion.calibration.constraints import Constraints
from companion.calibration.remainders import Remainders
from companion.designs.cell_intervals import caution

_PEOPLE_PER_TOTAL = 5
_NEGATIVE_SHARE = 0.02  # of a domain's weight. The ridge sets in here, and is whole at twice this.


def with_ridge(constraints: Constraints) -> Constraints:
    """Turn part of the modelled totals into remainders, in the domains that need it."""
    if not (added := _added_weight(constraints)).any():
        return constraints
    regression, domains, margins = constraints.regression, constraints.domains, constraints.margins
    chosen = ~regression.kept
    chosen[constraints.modelled] |= np.tile(added > 0, domains.terms.shape[1] - 1)
    remainders = Remainders.of(margins, domains, chosen)
    shared, soft = remainders.in_margins(margins, domains), regression.kept[remainders.rows]

    home, terms = remainders.domain[soft], remainders.terms[soft]
    spread = terms @ np.cov(domains.terms.T, aweights=domains.weights) @ terms.T
    ridge = spread * (home[:, None] == home) * added[home]
    # The sample's exact ties are broken last, so the new remainders must allow for that.
    untied = np.eye(len(chosen)) - constraints.shared @ constraints.left_over
    pull = ridge @ (untied @ shared[:, soft]).T @ regression.inverse @ untied
    left_over = np.zeros(shared.T.shape)
    left_over[soft] = np.linalg.solve(np.eye(len(home)) + pull @ shared[:, soft], pull)
    left_over[~soft] = constraints.left_over - constraints.left_over @ shared @ left_over
    return replace(constraints, remainders=remainders, left_over=left_over, shared=shared)


def _added_weight(constraints: Constraints) -> Floats:
    """Give the weight of the people with whom each domain is topped up."""
    regression, domains = constraints.regression, constraints.domains
    weights = regression.linear(regression.start, constraints.carried())
    people = domains.factor.sums(np.sign(domains.weights))
    negative = domains.factor.sums(-weights.clip(max=0)) / (domains.populations + domains.unsampled)
    lacking = (_PEOPLE_PER_TOTAL * domains.terms.shape[1] - people).clip(0)
    return (1 - caution(negative, _NEGATIVE_SHARE)) * lacking * domains.populations / people.clip(1)
