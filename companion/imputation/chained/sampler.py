"""Sweep over the items, in several chains at once, and keep well-spaced imputations."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from companion._core.arrays import Floats, Integers
from companion._core.chains import Convergence, Draws, Standard, run_chains
from companion.imputation import summaries
from companion.imputation.chained import layout
from companion.imputation.chained.coding import Coding
from companion.imputation.chained.conditional import Conditional, limits
from companion.imputation.chained.routing import Routing
from companion.imputation.items import NOT_ANSWERED
from companion.imputation.study import Fit, Study

_CHAINS = 4
_RHAT = 1.1
_SPACING = 4  # sweeps of warm-up, and at least as many between a chain's imputations
_FEWEST_SWEEPS, _MOST_SWEEPS = 20, 320
_CANDIDATES = 8  # draws of a filter, among which its follow-ups choose
_LAST_RESORT = 1e-9  # an unshifted value stays only if the follow-ups rule out the shifted ones
_MOST_TRACED_LEVELS = 15
_REMEDY = (
    "The usual cause is a set of items that nearly fix one another and are blank together. Leave "
    "one of them out and compute it afterwards, or declare their skip pattern with applies=."
)


def fit_chained(study: Study, m: int, rng: np.random.Generator) -> Fit:
    """Run the chains until the means of the imputed values have converged."""
    fills: dict[str, Floats] = {item.name: np.empty((m, 0)) for item in study.items}
    if not any(item.wanted.any() for item in study.items):
        return Fit(fills, Convergence(1, math.inf, "", "", _CHAINS, 0), traces=pd.DataFrame())
    order = np.argsort(study.survey, kind="stable")
    each = math.ceil(m / _CHAINS)
    sampler = Sampler(study.of(order), each, rng)
    steps = max(_FEWEST_SWEEPS, _SPACING * each)
    run = run_chains(
        sampler,
        warmup=_SPACING,
        steps=steps,
        most_steps=max(_MOST_SWEEPS, 2 * steps),
        most_growth=2,
        standard=Standard(rhat=_RHAT, ess=max(m, _FEWEST_SWEEPS)),
        remedy=_REMEDY,
    )
    warm = [
        fills for sweep, fills in sampler.kept if sweep > sampler.sweeps - run.convergence.steps
    ]
    warm = warm if len(warm) >= each else [fills for _, fills in sampler.kept[-each:]]
    chosen = [warm[round(k)] for k in np.linspace(len(warm) - 1, 0, each)]
    for item in study.items:
        cells = np.argsort(order[item.wanted[order]])
        fills[item.name] = np.concatenate([x.pop(item.name) for x in chosen])[:m].take(
            cells, axis=1
        )
    sweeps = range(_CHAINS), range(run.convergence.steps)
    index = pd.MultiIndex.from_product(sweeps, names=["chain", "draw"])
    traces = pd.DataFrame({label: draws.ravel() for label, draws in run.draws.items()}, index)
    return Fit(fills, run.convergence, traces=traces)


class Sampler:
    """The chains of a study whose people are sorted by survey.

    ``kept`` holds every chain's imputations at evenly spaced sweeps: at least ``each`` of them.
    """

    def __init__(self, study: Study, each: int, rng: np.random.Generator) -> None:
        self.rng, self.sweeps, self._each, self._spacing = rng, 0, each, _SPACING
        self.kept: list[tuple[int, dict[str, Floats]]] = []
        self._items = {item.name: item for item in study.items}
        self._blanks = {item.name: np.flatnonzero(item.wanted) for item in study.items}
        self._codings = {item.name: Coding(item) for item in study.items}
        self._routing = Routing(study)
        self._terms = layout.Terms(study, self._codings, _CHAINS)
        self._conditionals: dict[str, list[Conditional]] = {}
        for name, chosen, cells in layout.plan(study, self._terms, self._routing.follow_ups):
            own = Conditional(self._items[name], self._codings[name], self._terms.x, chosen, cells)
            self._conditionals.setdefault(name, []).append(own)

        # Each blank's value if the question applies, and its value given the filters.
        self._latent, start = {}, self._routing.start(rng)
        for name, item in self._items.items():
            drawn = rng.choice(item.answers[item.answered], (_CHAINS, len(self._blanks[name])))
            needed = start.get(name, item.answers)[self._blanks[name]]
            self._latent[name] = np.where(np.isnan(needed), drawn, needed)
        self._values = dict(self._latent)

    def advance(self, steps: int) -> Draws:
        """Take that many sweeps, and give the mean of each item's imputed values after each."""
        means = []
        for _ in range(steps):
            for name, conditionals in self._conditionals.items():
                for conditional in conditionals:
                    conditional.update(self.sweeps, self.rng)
                self._draw(name)
            self.sweeps += 1
            means.append(dict(self._means()))
            if self.sweeps % self._spacing == 0:
                self._keep()
        return {label: np.stack([row[label] for row in means], axis=1) for label in means[0]}

    def _draw(self, name: str, tilts: Floats | None = None) -> None:
        count = _CANDIDATES if name in self._routing.filters else 1
        drawn = np.empty((count, *self._latent[name].shape))
        for conditional in self._conditionals[name]:
            drawn[..., conditional.cells] = conditional.draw(count, self.rng, tilts)
        if tilts is not None:
            refused = self._items[name].reasons[self._blanks[name]] == NOT_ANSWERED
            drawn = np.where(refused, drawn, self._latent[name])
        self._accept(name, drawn, stay=1 if tilts is None else _LAST_RESORT)

    def _accept(self, name: str, drawn: Floats, *, stay: float = 1) -> None:
        """Take one of the draws, or keep the old value, whose chance is multiplied by ``stay``."""
        old, people, new = self._latent[name], self._blanks[name], drawn[0]
        if name in self._routing.filters:
            drawn = np.concatenate([old[None], drawn])
            weights = self._routing.weights(name, self._filters(people) | {name: drawn}, people)
            weights[0] *= stay
            totals = weights.cumsum(axis=0)
            picks = (totals < self.rng.random(old.shape) * totals[-1]).sum(axis=0)
            new = np.take_along_axis(drawn, picks[None], axis=0)[0]
        # Where the question does not apply, the value that it last had is kept for when it does.
        self._latent[name] = np.where(self._applies(name), new, old)
        for changed in [name, *self._routing.follow_ups[name]]:
            self._values[changed] = np.where(self._applies(changed), self._latent[changed], np.nan)
            self._terms.write(changed, self._blanks[changed], self._values[changed])

    def _applies(self, name: str) -> np.ndarray:
        if not self._items[name].undecided.any():
            return np.array(True)
        return self._routing.applies(name, self._filters(self._blanks[name]), self._blanks[name])

    def _filters(self, people: Integers) -> dict[str, Floats]:
        """Give the filters' values, answered or latent, for some people in each chain."""
        values = {}
        for name in self._routing.filters:
            item = self._items[name]
            values[name], blank = np.tile(item.answers[people], (_CHAINS, 1)), item.wanted[people]
            cells = np.searchsorted(self._blanks[name], people[blank])
            values[name][:, blank] = self._latent[name][:, cells]
        return values

    def _means(self) -> Iterator[tuple[str, Floats]]:
        for name in self._conditionals:
            item, values = self._items[name], self._values[name]
            counts = np.maximum((~np.isnan(values)).sum(axis=1), 1)
            if item.levels is None:
                yield name, np.nansum(values, axis=1) / counts
                continue
            for code in self._codings[name].levels[:_MOST_TRACED_LEVELS]:
                if (label := summaries.label(item, item.levels.categories[int(code)])) is not None:
                    yield label, (values == code).sum(axis=1) / counts

    def _keep(self) -> None:
        shifted = any(item.shift is not None for item in self._items.values())
        self.kept.append((self.sweeps, self._shifted() if shifted else dict(self._values)))
        if len(self.kept) > 2 * self._each + 1:
            self._spacing *= 2
            self.kept = [entry for entry in self.kept if entry[0] % self._spacing == 0]

    def _shifted(self) -> dict[str, Floats]:
        """Apply the shifts to a copy of the chains, since within them a shift would feed back."""
        twin = copy.copy(self)
        twin._latent, twin._values, twin.rng = (
            dict(self._latent),
            dict(self._values),
            _fork(self.rng),
        )
        touched: set[str] = set()
        for name in self._conditionals:
            item, coding = self._items[name], self._codings[name]
            if name in touched:
                twin._draw(name)
            if isinstance(item.shift, dict):
                tilts = [item.shift.get(level, 0.0) for level in coding.levels]
                twin._draw(name, np.array(tilts + [0.0] * coding.has_amount))
            elif item.shift is not None:
                old, refused = twin._latent[name], item.reasons[item.wanted] == NOT_ANSWERED
                moved = np.clip(old + item.shift, *limits(item))
                twin._accept(name, np.where(refused, moved, old)[None], stay=_LAST_RESORT)
            if item.shift is not None:
                touched.update(self._routing.follow_ups[name])
        for name, values in self._values.items():
            if twin._values[name] is not values:
                self._terms.write(name, self._blanks[name], values)
        return twin._values


def _fork(rng: np.random.Generator) -> np.random.Generator:
    """Branch off a generator without advancing it, so that a shift leaves the chains alone."""
    return np.random.default_rng(copy.deepcopy(rng).integers(2**63))
