"""Studies and chains in other processes, and on a real Dask cluster started on this machine."""

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import companion as cp
from tests.imputation.surveys import polls, with_blanks


class CountedFrame(pd.DataFrame):
    """A population that counts how often this process packs it for sending."""

    times_sent = 0

    def __reduce_ex__(self, protocol):
        CountedFrame.times_sent += 1
        return pd.DataFrame, (self.to_dict("series"),)


def sample_mean(population, rng):
    mean = population["y"].sample(100, random_state=rng).mean()
    row = {"estimate": mean, "low": mean - 0.2, "high": mean + 0.2, "truth": 0}
    return pd.DataFrame(row, index=["mean"])


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as local, Client(local) as client:
        yield client


def test_a_study_gives_the_serial_results_and_sends_the_population_once(cluster):
    population = CountedFrame({"y": np.random.default_rng(1).normal(size=100_000)})
    serial = cp.coverage_study(sample_mean, population, replications=60, rng=1)
    with joblib.parallel_config(backend="dask"):
        spread = cp.coverage_study(sample_mean, population, replications=60, rng=1)
    pd.testing.assert_frame_equal(spread.results, serial.results)
    # Dask packs it once more to compute its hash.
    assert 1 <= CountedFrame.times_sent <= 2


def table(rng):
    fit = cp.fit_table(cp.datasets.slovenia(), counts="count", missing=["DK"], rng=rng)
    return fit.probability(independence="Yes").draws


def large_imputation(rng):
    """Its arrays pass the size at which workers may be given them read-only."""
    frame = with_blanks(polls(2, 20_000), share=0.3)
    return cp.impute(frame, survey="poll", items=["a", "b", "c"], m=2, rng=rng)[1]


def hidden_answers(rng):
    imputed = cp.impute(polls(3, 40), survey="poll", items=["a", "b"], m=2, rng=rng)
    return imputed.hide_and_predict(rounds=2, rng=rng)["estimate"]


def areas_of_estimated_size(rng):
    """The areas' sizes are drawn after the chains, from the same generator."""
    design = cp.Design(polls(8).assign(home=lambda x: x.index // 4), strata="poll", clusters="home")
    return cp.fit_areas(design, "a", domain="poll", rng=rng).totals


def areas_of_each_imputation(rng):
    imputed = cp.impute(with_blanks(polls(8)), survey="poll", items="a", m=2, rng=rng)
    return cp.ImputedDesign(imputed, strata="poll").fit_areas("a", domain="poll", rng=rng).totals


@pytest.mark.parametrize(
    "job",
    [table, large_imputation, hidden_answers, areas_of_estimated_size, areas_of_each_imputation],
)
def test_chains_give_the_serial_draws_and_leave_the_generator_in_the_same_state(cluster, job):
    def run(**config):
        rng = np.random.default_rng(1)
        with joblib.parallel_config(**config):
            return np.append(job(rng), rng.random())

    serial = run()
    np.testing.assert_array_equal(run(backend="dask"), serial)
    np.testing.assert_array_equal(run(n_jobs=2), serial)
