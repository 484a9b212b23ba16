"""A Gibbs sampler for the normal model, with its chains in the same array operations.

It takes chapter 3's three steps: fill the holes, draw the covariance, and draw the means. The last
two see only the people's sums and cross-products, so their cost does not grow with the sample.
"""

from collections.abc import Iterator

import numpy as np

from companion._core.arrays import (
    ROUNDING,
    Floats,
    indicators,
    inverse_root,
    pick,
    sd_log_likelihood,
)
from companion._core.chains import Draws
from companion.imputation.normal.model import (
    Blocks,
    Conditionals,
    NormalModel,
    Parameters,
    Respondents,
)

_OVER_RELAXATION = -0.4  # alpha in (3.7)
_GRID_POINTS = 32


class NormalSampler:
    """Draws the holes; Psi and gamma; sigma; and beta and mu, in that order."""

    def __init__(self, model: NormalModel, start: Parameters, rng: np.random.Generator) -> None:
        self.model, self.state, self.rng, self._steps = model, start, rng, 0
        self.blocks = blocks = Blocks(model)
        self._conditionals = Conditionals.of(start.root, blocks.carried)
        has_holes = blocks.holes.sum(axis=1) > 0
        self._moving, fixed = (
            Respondents(model, blocks, has_holes),
            Respondents(model, blocks, ~has_holes),
        )
        self._fixed_sums, self._fixed_products = fixed.tally(fixed.y)
        self._by_block = indicators(blocks.group_block, len(blocks.sizes)).T
        self._by_survey = indicators(blocks.group_survey, len(model.covariates)).T

        # An item's regression uses the blocks that reach it: those that carry it or a later item.
        # Filling in the others would only hold it back. This is the monotone pattern, (3.4).
        self._reach = np.logical_or.accumulate(blocks.carried.T[::-1])[::-1] * 1.0
        self._reached = self._reach @ blocks.sizes
        # Filled-in values hold Psi back, so its step is repeated where they outnumber the answers.
        together = (blocks.carried.T * blocks.sizes) @ blocks.carried
        filled_in = (self._reached[:, None] / np.maximum(together, 1))[model.parents]
        self._covariance_repeats = int(np.clip(filled_in.max(initial=0) / 2, 1, 15))
        # Holes cost the most to draw, and few of them barely hold a survey's means back.
        answers, holes = model.by_survey @ np.isfinite(model.y), model.by_survey @ blocks.holes
        answers_per_hole = (answers[holes > 0] / holes[holes > 0]).min(initial=np.inf)
        self._steps_per_filling = round(np.clip(answers_per_hole, 1, 5))

    def step(self, alpha: float = _OVER_RELAXATION) -> None:
        """Move every chain once."""
        if self._steps % self._steps_per_filling == 0:
            self._draw_holes()
        self._steps += 1
        rows = self._equivalent_rows()
        for _ in range(self._covariance_repeats):
            self._draw_covariance(self._completed_products(rows))
        self._draw_slope_precisions()
        information, score = self._likelihood_of_means()
        if len(self.model.covariates) > 1:
            self._draw_sigma(information, score)
        self._draw_means(information, score, alpha)

    def advance(self, steps: int) -> Draws:
        """Take that many steps, and return the parameters at each.

        Each mean is taken over the people to whom its item applies.
        """
        draws, state = [], self.state
        for _ in range(steps):
            self.step()
            mu = state.mu + np.einsum("jsp,cpj->csj", self.model.applicable_offsets, state.gamma)
            draws.append({"mu": mu, "beta": state.beta, "sigma": state.sigma, "psi": state.psi})
        return {name: np.stack([draw[name] for draw in draws], axis=1) for name in draws[0]}

    def completions(self, count: int, spacing: int) -> Iterator[Floats]:
        """Yield ``y`` with every blank filled, from each chain every ``spacing`` steps."""
        everyone = Respondents(self.model, self.blocks, np.ones(len(self.model.y), bool))
        places, state = np.argsort(everyone.rows), self.state
        for number in range(count):
            chain = number % len(state.mu)
            for _ in range(spacing if chain == 0 else 0):
                self.step(alpha=0)  # an over-relaxed mean may be back where it was two steps ago
            precision, slopes, root = (part[chain] for part in self._conditionals)
            expected = everyone.expected(state.mu[chain], state.gamma[chain])
            y = everyone.draw_holes(expected, precision, self.rng)
            everyone.draw_absent(y, expected, slopes, root, self.rng)
            yield y.take(places, axis=0)

    def _draw_holes(self) -> None:
        """Fill the holes, and keep the groups' means and the blocks' scatter about them."""
        state, people, tallies = self.state, self._moving, []
        for chain, precision in enumerate(self._conditionals.precision):
            expected = people.expected(state.mu[chain], state.gamma[chain])
            tallies.append(people.tally(people.draw_holes(expected, precision, self.rng)))
        sums, products = map(np.array, zip(*tallies, strict=True))
        self._means = (self._fixed_sums + sums) / self.blocks.group_sizes
        self._scatter = self._fixed_products + products - self._between_groups(self._means)

    def _between_groups(self, gaps: Floats) -> Floats:
        """Add up n d d' over each block's groups, for a row d and the group's size n."""
        weighted = self.blocks.group_sizes * gaps
        return _add_up(self._by_block, weighted[..., :, None] * gaps[..., None, :])

    def _equivalent_rows(self) -> Floats:
        """Stand in for each block's people by a few rows with the same cross-products.

        The columns are x and y, each less its survey's mean.
        """
        blocks, terms = self.blocks, self.model.x.shape[1]
        gaps = self._means.copy()
        gaps[..., :terms] -= self.model.x_means[blocks.group_survey]
        mu = self.state.mu[:, blocks.group_survey]
        gaps[..., terms:] -= mu * blocks.carried[blocks.group_block]
        products = self._scatter + self._between_groups(gaps)
        ridge = ROUNDING * (1 + products) * np.eye(gaps.shape[-1])  # absent items leave it singular
        return np.linalg.cholesky(products + ridge).mT

    def _completed_products(self, rows: Floats) -> Floats:
        """Draw each block's cross-products as if its absent items were filled in.

        Rotate its people so that all that is known of them lies in the ``rows``, and fill those in.
        The other people are then pure noise. Its cross-products are Wishart, so by Bartlett's
        decomposition a triangle of further rows stands for them.
        """
        gamma, (_, slopes, root) = self.state.gamma[:, None], self._conditionals
        terms, items = gamma.shape[2:]
        x, y = rows[..., :terms], rows[..., terms:]
        absent = ~self.blocks.carried[:, None]
        filled = x @ gamma + (y - x @ gamma) @ slopes + self.rng.standard_normal(y.shape) @ root
        rows = np.concatenate([x, np.where(absent, filled, y)], axis=-1)

        # A block that is too small for these degrees of freedom carries every item.
        df = np.maximum(self.blocks.sizes[:, None] - (terms + items) - np.arange(items), 1)
        diagonal = np.sqrt(self.rng.chisquare(df, root.shape[:-1]))
        triangle = np.triu(self.rng.standard_normal(root.shape), 1)
        noise = (triangle + diagonal[..., None] * np.eye(items)) @ root
        products = rows.mT @ rows
        products[..., terms:, terms:] += noise.mT @ noise
        return products

    def _draw_covariance(self, products: Floats) -> None:
        """Draw Psi and gamma, by each item's regression on x and the items before it, (3.5).

        Let a hold minus a regression's slopes and then a 1, all over its residual sd, and let L L'
        be its columns' cross-products plus the prior's. Then L' a is standard normal, but for the
        item's own element, whose square is chi-square.
        """
        model, state, prior = self.model, self.state, self.model.prior
        chains, items, terms = state.slope_precisions.shape
        df = prior.psi_df - items + 1 + model.parents.sum(axis=1)
        scale = np.zeros((chains, items))
        if prior.psi_scale:
            children = model.parents.sum(axis=0)
            rate = prior.scale_df / prior.psi_scale + (state.root**2).sum(axis=1)
            scale = self.rng.chisquare(prior.scale_df + df + children, rate.shape) / rate
        penalties = np.concatenate([state.slope_precisions, scale[:, None].repeat(items, 1)], 2)

        regressors = np.hstack([np.ones((items, terms), bool), model.parents])
        own, identity = np.eye(items, terms + items, terms, dtype=bool), np.eye(terms + items)
        used = (regressors | own)[:, :, None] & (regressors | own)[:, None, :]
        scatter = _add_up(self._reach, products) + penalties[..., None] * identity
        factor = np.linalg.cholesky(np.where(used, scatter, identity))

        scores = self.rng.standard_normal(penalties.shape) * regressors
        scores[:, own] = np.sqrt(self.rng.chisquare(df + self._reached, (chains, items)))
        a = np.linalg.solve(factor.mT, scores[..., None])[..., 0]
        state.root = a[..., terms:]
        state.gamma = -np.linalg.solve(state.root, a[..., :terms]).mT
        self._conditionals = Conditionals.of(state.root, self.blocks.carried)

    def _draw_slope_precisions(self) -> None:
        """Learn each family's scale. A slope is Student's t because its precision is chi-square."""
        state, rng, df = self.state, self.rng, self.model.prior.family_df
        for terms in self.model.families:
            squares = (state.root @ state.gamma[:, terms].mT) ** 2
            precisions = state.slope_precisions[..., terms]
            for _ in range(3):  # a scale and its precisions hold each other, and cost little
                rate = 1 + df * precisions.sum(axis=2, keepdims=True)
                squared_scale = rng.chisquare(1 + df * len(terms), rate.shape) / rate
                precisions = rng.chisquare(df + 1, squares.shape) / (df * squared_scale + squares)
            state.slope_precisions[..., terms] = precisions

    def _likelihood_of_means(self) -> tuple[Floats, Floats]:
        """Give each survey's log likelihood, ``score' mu - mu' information mu / 2``.

        These are the people's parts of Lambda and h in (3.6).
        """
        blocks, terms = self.blocks, self.model.x.shape[1]
        x_gaps = self._means[..., :terms] - self.model.x_means[blocks.group_survey]
        adjusted = self._means[..., terms:] - x_gaps @ self.state.gamma
        precision = self._conditionals.precision[:, blocks.group_block]
        information = blocks.group_sizes[..., None] * precision
        score = _times(information, adjusted)
        return _add_up(self._by_survey, information), _add_up(self._by_survey, score)

    def _draw_sigma(self, information: Floats, score: Floats) -> None:
        """Draw each sigma_j with item j's survey means integrated out, as (2.7) does.

        Each draw picks from a grid in log sigma, placed at random about the current value, which
        leaves the posterior exact. Each mean then moves so as to keep its standard score.
        """
        state, rng = self.state, self.rng
        chains, items = state.sigma.shape
        trend = self.model.covariates @ state.beta
        effects, sigma = state.mu - trend, state.sigma.copy()
        score = score - _times(information, trend)
        for j in range(items):
            own = information[:, :, j, j]
            own_score = score[..., j] - np.vecdot(information[:, :, j], effects)
            own_score += own * effects[..., j]  # so that only the other items' effects count
            spacing = rng.uniform(0.5, 1.5, (chains, 1)) / np.sqrt(np.count_nonzero(own[0]))
            steps = np.arange(_GRID_POINTS) - rng.integers(_GRID_POINTS, size=(chains, 1))
            grid = sigma[:, [j]] * np.exp(spacing * steps)
            fits = sd_log_likelihood(grid[..., None], own[:, None], own_score[:, None]).sum(axis=2)
            chosen = pick(fits + self.model.prior.log_density(grid, j), rng.random([chains]))
            sigma[:, j] = grid[np.arange(chains), chosen]

            before, after = (1 / (own + sd[:, [j]] ** -2) for sd in (state.sigma, sigma))
            standard = (effects[..., j] - before * own_score) / np.sqrt(before)
            effects[..., j] = after * own_score + np.sqrt(after) * standard
        state.sigma, state.mu = sigma, trend + effects

    def _draw_means(self, information: Floats, score: Floats, alpha: float) -> None:
        """Draw beta with the survey means integrated out, and then the means by (3.6)."""
        state, x = self.state, self.model.covariates
        chains, terms, items = state.beta.shape
        between = state.sigma[:, None] ** -2
        root = inverse_root(information + between[..., None] * np.eye(items))
        covariance = root.mT @ root

        # With its means integrated out, a survey tells the trend Sigma^-1 Lambda^-1 times as much.
        shrinkage = between[..., None] * covariance
        pairs = (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)
        precision = _add_up(pairs.T, shrinkage @ information)
        precision = precision.reshape(chains, terms, terms, items, items).swapaxes(2, 3)
        precision = precision.reshape(chains, terms * items, -1)
        precision += np.diag(self.model.prior.beta_sd.ravel() ** -2.0)
        beta_score = (x.T @ _times(shrinkage, score)).reshape(chains, -1, 1)
        centre = np.linalg.solve(precision, beta_score)
        normal = self.rng.standard_normal(centre.shape)
        noise = np.linalg.solve(np.linalg.cholesky(precision).mT, normal)
        centre, noise = centre.reshape(state.beta.shape), noise.reshape(state.beta.shape)
        beta = centre + _over_relaxed(state.beta - centre, noise, alpha)

        old, new = (_times(covariance, score + between * (x @ b)) for b in (state.beta, beta))
        noise = _times(root.mT, self.rng.standard_normal(state.mu.shape))
        state.beta, state.mu = beta, new + _over_relaxed(state.mu - old, noise, alpha)


def _over_relaxed(deviation: Floats, noise: Floats, alpha: float) -> Floats:
    """Give a deviation from the conditional mean with the correlation alpha with the old, (3.7)."""
    return alpha * deviation + np.sqrt(1 - alpha**2) * noise


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _add_up(weights: Floats, values: Floats) -> Floats:
    """Take weighted sums along the second axis, which follows the chains."""
    sums = np.array([weights @ chain.reshape(len(chain), -1) for chain in values])
    return sums.reshape(len(values), -1, *values.shape[2:])
