"""Sweep over the items, in several chains at once, and finish some well-spaced sweeps."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from companion._core.arrays import Booleans, Floats, Integers, varying_groups
from companion._core.chains import Convergence, Draws, Standard, run_chains
from companion._core.regressors import MOST_CODES
from companion.imputation.chained.conditionals import Conditional, plan
from companion.imputation.chained.regressions import Coefficients
from companion.imputation.chained.terms import ChainTerms
from companion.imputation.items import NOT_ANSWERED, Item
from companion.imputation.skips import Routing
from companion.imputation.study import Fit, Study

_CHAINS = 4
_RHAT = 1.1
_SPACING = 4  # sweeps of warm-up, and at least as many between a chain's imputations
_FEWEST_SWEEPS, _MOST_SWEEPS = 20, 320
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
    sampler = Sweeps(study.of(order), each, rng)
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
    sets = sampler.finish(run.convergence.steps)
    for item in study.items:
        cells = np.argsort(order[item.wanted[order]])
        fills[item.name] = np.concatenate([x.pop(item.name) for x in sets])[:m].take(cells, axis=1)
    sweeps = range(_CHAINS), range(run.convergence.steps)
    index = pd.MultiIndex.from_product(sweeps, names=["chain", "draw"])
    traces = pd.DataFrame({label: draws.ravel() for label, draws in run.draws.items()}, index)
    shifts = {name: float(np.mean(moves)) for name, moves in sampler.moves.items()}
    return Fit(fills, run.convergence, traces=traces, shifts=shifts)


class _Sweep(NamedTuple):
    """The chains after a sweep: each blank's value, and every conditional's coefficients."""

    number: int
    latent: dict[str, Floats]
    drawn: list[list[Coefficients]]


class _Sharing(NamedTuple):
    """Who shares a value of an item: each person alone, or everyone in a cluster.

    ``respondents`` has one row for each answer that counts. A blank takes the value that is
    ``known`` from its cluster, or else the one that is drawn for the blank at its ``leader``.
    ``within`` lists the predictor whose levels are the clusters.
    """

    respondents: Integers
    leader: Integers | slice = slice(None)
    known: Floats | float = np.nan
    within: tuple[int, ...] = ()

    @classmethod
    def of(cls, item: Item, labels: Mapping[int, Integers]) -> "_Sharing":
        """Find the coarsest clusters within which the answers agree, beyond any luck."""
        rows = np.flatnonzero(item.answered)
        answers = item.answers[rows]
        luck = ((np.unique(answers, return_counts=True)[1] / len(rows)) ** 2).sum()
        for group, codes in sorted(labels.items(), key=lambda pair: pair[1].max()):
            first = np.sort(np.unique(codes[rows], return_index=True)[1])
            if varying_groups(answers, codes[rows]).size or luck ** (len(rows) - len(first)) > 1e-6:
                continue
            known = np.full(codes.max() + 1, np.nan)
            known[codes[rows]] = answers
            _, leaders, own = np.unique(codes[item.wanted], return_index=True, return_inverse=True)
            return cls(rows[first], leaders[own], known[codes[item.wanted]], (group,))
        return cls(rows)

    def shared(self, drawn: Floats) -> Floats:
        return np.where(np.isnan(self.known), drawn[..., self.leader], self.known)


class Sweeps:
    """The chains of a study whose people are sorted by survey.

    It keeps evenly spaced sweeps, at least ``each`` of them. ``moves`` lists what each amount's
    shift has added on average, within its limits.
    """

    def __init__(self, study: Study, each: int, rng: np.random.Generator) -> None:
        self.rng, self._sweeps, self._each, self._spacing = rng, 0, each, _SPACING
        self.moves: dict[str, list[float]] = {}
        self._kept: list[_Sweep] = []
        self._items = {item.name: item for item in study.items}
        self._blanks = {item.name: np.flatnonzero(item.wanted) for item in study.items}
        self._routing = Routing(study)
        self._terms = terms = ChainTerms(study, _CHAINS)
        self._sharing = {item.name: _Sharing.of(item, terms.labels) for item in study.items}
        self._conditionals: dict[str, list[Conditional]] = {}
        for item, chosen, cells in plan(study.items, terms.x, self._routing.follow_ups):
            sharing = self._sharing[item.name]
            chosen += [group for group in terms.others if group not in sharing.within]
            own = Conditional(item, terms.x, chosen, sharing.respondents, cells)
            self._conditionals.setdefault(item.name, []).append(own)

        # Each blank's value if the question applies, and its value given the filters.
        self._latent, start = {}, self._routing.start(rng)
        for name, item in self._items.items():
            drawn = rng.choice(item.answers[item.answered], (_CHAINS, len(self._blanks[name])))
            needed = start.get(name, item.answers)[self._blanks[name]]
            drawn = self._sharing[name].shared(drawn)
            self._latent[name] = np.where(np.isnan(needed), drawn, needed)
        self._values = dict(self._latent)

    def advance(self, steps: int) -> Draws:
        """Take that many sweeps, and give the mean of each item's imputed values after each."""
        means = []
        for _ in range(steps):
            for name, conditionals in self._conditionals.items():
                for conditional in conditionals:
                    conditional.update(self._sweeps, self.rng)
                self._accept(name, self._draw(name, {}))
            self._sweeps += 1
            means.append(dict(self._means()))
            if self._sweeps % self._spacing == 0:
                self._keep()
        return {label: np.stack([row[label] for row in means], axis=1) for label in means[0]}

    def finish(self, steps: int) -> list[dict[str, Floats]]:
        """Make imputations from sweeps among the last ``steps``, by borrowing and then shifting.

        Both come after the chains have stopped: within them a shift would feed back.
        """
        for conditional in self._all_conditionals():
            conditional.start_borrowing(self.rng)
        warm = max(sum(x.number > self._sweeps - steps for x in self._kept), self._each)
        places = np.linspace(-1, -warm, self._each).round().astype(int)
        sets = []
        # With a generator for each set, a shift leaves the other sets' random numbers alone.
        for place, seed in zip(places, self.rng.integers(2**63, size=self._each), strict=True):
            self.rng = np.random.default_rng(seed)
            self._restore(self._kept[place])
            for name in self._conditionals:
                self._accept(name, self._draw(name, {}))
            self._shift()
            sets.append(dict(self._values))
        return sets

    def _all_conditionals(self) -> list[Conditional]:
        return [own for each in self._conditionals.values() for own in each]

    def _keep(self) -> None:
        drawn = [conditional.drawn for conditional in self._all_conditionals()]
        self._kept.append(_Sweep(self._sweeps, dict(self._latent), drawn))
        if len(self._kept) > 2 * self._each + 1:
            self._spacing *= 2
            self._kept = [sweep for sweep in self._kept if sweep.number % self._spacing == 0]

    def _restore(self, sweep: _Sweep) -> None:
        self._latent = dict(sweep.latent)
        for conditional, drawn in zip(self._all_conditionals(), sweep.drawn, strict=True):
            conditional.drawn = drawn
        for name in self._conditionals:
            self._write(name)

    def _draw(self, name: str, tilts: Mapping[float, float]) -> Floats:
        """Draw a value for each chain and blank, or for a filter eight to choose among."""
        count = 8 if name in self._routing.filters else 1
        drawn = np.empty((count, *self._latent[name].shape))
        for conditional in self._conditionals[name]:
            drawn[..., conditional.cells] = conditional.draw(count, tilts, self.rng)
        return self._sharing[name].shared(drawn)

    def _accept(self, name: str, drawn: Floats, *, stay: float = 1) -> None:
        """Take one of the draws, or keep the old value, whose chance is multiplied by ``stay``."""
        old, people, new = self._latent[name], self._blanks[name], drawn[0]
        if name in self._routing.filters:
            drawn = np.concatenate([old[None], drawn])
            weights = self._routing.weights(name, self._filters(people) | {name: drawn}, people)
            weights[0] *= stay
            totals = weights.cumsum(axis=0)
            points = self.rng.random(old.shape)[:, self._sharing[name].leader] * totals[-1]
            new = np.take_along_axis(drawn, (totals < points).sum(axis=0)[None], axis=0)[0]
        # Where the question does not apply, the value that it last had is kept for when it does.
        self._latent[name] = np.where(self._applies(name), new, old)
        for changed in [name, *self._routing.follow_ups[name]]:
            self._write(changed)

    def _write(self, name: str) -> None:
        self._values[name] = np.where(self._applies(name), self._latent[name], np.nan)
        self._terms.write(name, self._blanks[name], self._values[name])

    def _applies(self, name: str) -> Booleans:
        if not self._items[name].undecided.any():
            return np.array(True)
        return self._routing.applies(name, self._filters(self._blanks[name]), self._blanks[name])

    def _filters(self, people: Integers) -> dict[str, Floats]:
        """Give the filters' values, answered or latent, for some people in each chain."""
        values = {}
        for name in self._routing.filters:
            everyone = np.tile(self._items[name].answers, (_CHAINS, 1))
            everyone[:, self._blanks[name]] = self._latent[name]
            values[name] = everyone[:, people]
        return values

    def _means(self) -> Iterator[tuple[str, Floats]]:
        for name in self._conditionals:
            item, values = self._items[name], self._values[name]
            counts = np.maximum((~np.isnan(values)).sum(axis=1), 1)
            if item.levels is None:
                yield name, np.nansum(values, axis=1) / counts
                continue
            own = self._terms.items[name]
            for code in own.coding.levels[own.commonest[:MOST_CODES]]:
                if (label := item.label(item.levels.categories[int(code)])) is not None:
                    yield label, (values == code).sum(axis=1) / counts

    def _shift(self) -> None:
        """Shift the values of those who did not answer, and redraw shifted filters' follow-ups."""
        touched: set[str] = set()
        for item in map(self._items.__getitem__, self._conditionals):
            name = item.name
            if name in touched:
                self._accept(name, self._draw(name, {}))
            if item.shift is None:
                continue
            old, refused = self._values[name], item.reasons[item.wanted] == NOT_ANSWERED
            if isinstance(item.shift, dict):
                moved = self._draw(name, item.shift)
            else:
                moved = np.clip(self._latent[name] + item.shift, *item.limits)[None]
            # An unshifted value stays only if the follow-ups rule out the shifted ones.
            self._accept(name, np.where(refused, moved, self._latent[name]), stay=1e-9)
            touched.update(self._routing.follow_ups[name])
            if isinstance(item.shift, float) and (counted := refused & ~np.isnan(old)).any():
                self.moves.setdefault(name, []).append((self._values[name] - old)[counted].mean())
