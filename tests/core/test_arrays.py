"""The shared numerical steps, against SciPy, NumPy and brute force."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from companion._core import arrays, checks


def test_expit_is_scipys_even_far_out():
    log_odds = np.array([-np.inf, -1000, -40, -1, 0, 3, 1000, np.inf])
    np.testing.assert_allclose(arrays.expit(log_odds), special.expit(log_odds), rtol=1e-14)


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (4, 3, 6, 6)])
def test_batched_inverses_are_numpys(shape):
    factors = np.random.default_rng().normal(size=shape)
    matrices = factors @ factors.mT + np.eye(shape[-1])
    root = np.linalg.inv(np.linalg.cholesky(matrices))
    np.testing.assert_allclose(arrays.inverse_root(matrices), root, atol=1e-12)


def test_singularity_does_not_depend_on_units():
    x, y, z = np.random.default_rng().normal(size=(3, 50))
    assert not arrays.is_singular(np.cov([1e-9 * x, 1e9 * y, z]))
    assert arrays.is_singular(np.cov([1e-9 * x, 1e9 * y, x + y]))
    assert arrays.is_singular(np.cov([x, 0 * y]))
    assert arrays.is_singular(np.array([[np.nan]]))


@pytest.mark.parametrize(("information", "score"), [(0, 0), (4, -3), (0.1, 0.5)])
def test_likelihood_of_a_standard_deviation_is_the_integral(information, score):
    def integrand(effect, sd):
        return stats.norm.pdf(effect, 0, sd) * np.exp(score * effect - information * effect**2 / 2)

    sds = np.array([0.3, 2])
    integrals = [integrate.quad(integrand, -30, 30, (sd,), points=[0])[0] for sd in sds]
    found = arrays.sd_log_likelihood(sds, information, score)
    np.testing.assert_allclose(np.exp(found), integrals, rtol=1e-7)


def test_points_are_picked_in_proportion_to_their_weights():
    uniforms = (np.arange(100) + 0.5) / 100
    picked = arrays.pick(np.log([2, 5, 3]) - 5000, uniforms)
    assert np.bincount(picked).tolist() == [20, 50, 30]


def test_memory_has_one_budget():
    checks.within_memory(250_000_000, "draws", "Draw fewer.")
    with pytest.raises(ValueError, match=r"250,000,001 draws.*Draw fewer"):
        checks.within_memory(250_000_001, "draws", "Draw fewer.")
