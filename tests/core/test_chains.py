import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st

from companion._core.chains import ConvergenceError, diagnose, run_chains


class Autoregression:
    """Four chains with a standard normal target and a known autocorrelation."""

    def __init__(self, correlation, rng, start=0.0):
        self.correlation, self.x, self.rng = correlation, start, rng

    def advance(self, steps):
        path = self.rng.normal(size=(steps, 4)) * np.sqrt(1 - self.correlation**2)
        for step in range(steps):
            self.x = path[step] = self.correlation * self.x + path[step]
        return {"x": path.T}


def run(correlation, most_steps=50_000, start=0.0):
    sampler = Autoregression(correlation, np.random.default_rng(0), start)
    return run_chains(sampler, warmup=50, steps=200, most_steps=most_steps, remedy="Simplify.")


def test_ess_matches_theory():
    sampler = Autoregression(0.6, np.random.default_rng(0))
    sizes = [diagnose(sampler.advance(2000)).ess for _ in range(16)]
    # Summing L autocorrelations has a relative variance of 2 (2L + 1) / draws. L stays under 25.
    error = np.sqrt(2 * 51 / 8000 / len(sizes))
    assert np.mean(sizes) == pytest.approx(8000 * 0.4 / 1.6, rel=4 * error)


@given(st.integers(0, 1000), st.integers(20, 101), st.sampled_from([1, 8, 2**24]))
def test_the_diagnosis_equals_arviz_with_and_without_ties(seed, steps, parts):
    # The draws are exact in binary, or rounding would decide the ties in ArviZ's ranks.
    draws = np.random.default_rng(seed).normal(size=(4, steps, 3)).cumsum(axis=1)
    draws = np.rint(draws * parts) / parts
    found, axes = diagnose({"x": draws}), {"chain_axis": 0, "draw_axis": 1}
    assert found.rhat == pytest.approx(max(array_stats.rhat(draws, **axes).max(), 1))
    assert found.ess == pytest.approx(array_stats.ess(draws, **axes).min())


@pytest.mark.parametrize("place", [0, 77, 199])
def test_one_chain_with_the_wrong_spread_is_found_among_many_quantities(place):
    draws = np.random.default_rng(place).normal(0, 2**20, (4, 200, 200)).round()
    draws[0, :, place] *= 4
    assert diagnose({"x": draws}).rhat == pytest.approx(array_stats.rhat(draws[..., place]))


def test_the_kept_draws_are_the_last_of_each_chain():
    class Counter:
        taken = 0

        def advance(self, steps):
            self.taken += steps
            return {"step": np.arange(self.taken - steps, self.taken)[None]}

    def monitor(draws):
        steps = draws["step"].shape[1]
        return {"x": np.random.default_rng(0).normal(size=(4, steps))}

    found = run_chains(Counter(), warmup=7, steps=10, most_steps=999, monitor=monitor, remedy="")
    steps = found.convergence.steps
    assert steps > 10
    np.testing.assert_array_equal(found.draws["step"][0], round(0.7 * steps) + np.arange(steps))


def test_a_slow_chain_runs_longer_and_forgets_its_start():
    slow = run(0.97, start=500.0)
    assert slow.convergence.steps > 200
    assert slow.convergence.ess >= 400
    assert slow.convergence.rhat < 1.01
    assert np.abs(slow.draws["x"]).max() < 6


def test_chains_that_never_converge_raise():
    with pytest.raises(ConvergenceError, match=r"400 draws did not converge.* for x .*Simplify"):
        run(0.999, most_steps=400)


def test_chains_stuck_apart_fail_and_constants_are_ignored():
    stuck = np.repeat(np.arange(4.0)[:, None], 100, axis=1)
    found = diagnose({"fixed": np.ones((4, 100)), "stuck": stuck})
    assert (found.worst_rhat, found.rhat > 2) == ("stuck", True)


def test_draws_that_are_not_finite_raise():
    with pytest.raises(ConvergenceError, match="not finite"):
        diagnose({"x": np.full((2, 10), np.nan)})


@pytest.mark.parametrize("people", [None, 50])
def test_the_diagnosis_does_not_turn_on_the_last_bit(people):
    rng = np.random.default_rng(1)
    for _ in range(30):
        draws = rng.binomial(people, 0.3, (4, 20)) / people if people else rng.normal(size=(4, 20))
        moved = np.nextafter(draws, rng.choice([-np.inf, np.inf], draws.shape))
        assert diagnose({"x": moved}) == diagnose({"x": draws})
