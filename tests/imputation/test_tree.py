"""The tree of splits against brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from companion.imputation.chained.tree import Tree, discriminant_order

COUNTS = st.lists(st.integers(1, 500), min_size=3, max_size=12).map(np.array)


def logits(tree, shares):
    return np.log(tree.below @ shares / (tree.above @ shares))


@given(COUNTS, st.integers(0, 99))
def test_the_splits_chances_give_back_any_shares(counts, seed):
    tree, shares = Tree(counts), np.random.default_rng(seed).dirichlet(np.ones(len(counts)))
    upper = 1 / (1 + np.exp(logits(tree, shares)))
    np.testing.assert_allclose(tree.beyond(upper[None, :, None]).ravel(), 1 - shares.cumsum()[:-1])


@given(COUNTS)
def test_a_slide_moves_the_logits_as_a_tilt_by_rank_does(counts):
    tree, ranks = Tree(counts), counts.cumsum() - counts / 2
    tilt = 1e-6 * ranks / (2 * np.repeat(ranks, counts).std())
    moves, reading = tree.slide()
    change = logits(tree, counts * np.exp(tilt)) - logits(tree, counts)
    np.testing.assert_allclose(moves, change / 1e-6, rtol=1e-4)
    np.testing.assert_allclose(reading @ moves, 1)


def test_the_order_is_that_of_fisher_s_discriminant():
    rng = np.random.default_rng(1)
    categories, places = rng.integers(6, size=3000), rng.permutation(6)
    x = rng.normal(size=(3000, 4)) + np.outer(places[categories], [0.5, -0.3, 0, 0.1])
    means = np.array([x[categories == k].mean(axis=0) for k in range(6)])
    axis = linalg.eigh(np.cov(means[categories].T), np.cov(x.T))[1][:, -1]
    expected = np.argsort(means @ axis).tolist()
    found = discriminant_order(categories, x, np.zeros(3000, int)).tolist()
    assert found in (expected, expected[::-1])


def test_categories_that_nothing_predicts_keep_their_order():
    categories = np.repeat(range(5), [50, 30, 11, 7, 3])
    found = discriminant_order(categories, np.ones((101, 1)), np.zeros(101, int))
    assert found.tolist() == [0, 1, 2, 3, 4]
