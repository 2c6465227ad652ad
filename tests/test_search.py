"""The default search where nothing can be enumerated, and how it runs."""

import os
import signal
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import cf_fairness_plugin as cfp
from builders import audit, jobs, pipeline
from cf_fairness_plugin.search import chunks
from cf_fairness_plugin.selection import sharing
from cf_fairness_plugin.selection.program import Program
from cf_fairness_plugin.selection.solvers import solve


@pytest.mark.parametrize("width", [5, 60])
def test_a_linear_model_on_unrounded_floats_is_within_a_thousandth_of_the_exact_minimum(width):
    rng, names = np.random.default_rng(width), [f"x{j}" for j in range(width)]
    x = pd.DataFrame(rng.uniform(-1, 1, (500, width)), columns=names)
    table = x.assign(y=(x @ rng.normal(size=width) + rng.normal(size=500) > 0) * 1)
    fitted = LogisticRegression().fit(x, table.y)
    result = audit(table, fitted, x[:60].assign(sex="f"), names)
    # The exact answer: use the features up in order of their effect for each unit of burden.
    weights, span, exact = fitted.coef_[0], np.ptp(x.to_numpy(), axis=0), []
    for _, person in x.loc[result.people.index].iterrows():
        lacking, burden = -(person @ weights + fitted.intercept_[0]), 0
        room = np.where(weights > 0, x.max() - person, person - x.min())
        for j in np.argsort(-np.abs(weights) * span):
            move = min(room[j], lacking / abs(weights[j]))
            lacking, burden = lacking - move * abs(weights[j]), burden + move / span[j]
        exact.append(burden)
    assert 1 <= result.people.burden.sum() / sum(exact) < 1.001
    assert not result.people.proven_minimal.any()


@pytest.fixture
def run_in_pieces(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK", 16)
    monkeypatch.setattr(sharing, "_PEOPLE_A_BATCH", 60)
    table = jobs(900)
    fitted = pipeline(table)

    def run(n_jobs):
        least = audit(table, fitted, n_jobs=n_jobs)
        return pd.concat([least.counterfactuals, least.select(alpha=0.5).counterfactuals])

    return run


def test_two_workers_give_the_result_of_one(run_in_pieces):
    pd.testing.assert_frame_equal(run_in_pieces(2), run_in_pieces(1), check_exact=True)


def test_a_dask_cluster_does_the_work_and_gives_the_same_result(run_in_pieces):
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            result = run_in_pieces(None)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2
    pd.testing.assert_frame_equal(result, run_in_pieces(1), check_exact=True)


def test_ctrl_c_reaches_the_caller_and_stops_the_solver(monkeypatch):
    # A market-split program, which branch and bound cannot finish.
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 100, (8, 70)).astype(float)
    half, matrix = weights.sum(axis=1) // 2, sparse.csr_array(np.hstack([weights, np.eye(8)]))
    cost, high = np.repeat([0.0, 1.0], [70, 8]), np.repeat([1.0, np.inf], [70, 8])
    program = Program(cost, high, cost == 0, matrix, half, half, np.append(np.zeros(70), half))
    monkeypatch.setattr("cf_fairness_plugin.selection.solvers._node_limit", lambda _: 10**9)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        solve(program)


def test_long_work_shows_a_bar_unless_told_not_to(monkeypatch, capsys):
    monkeypatch.setattr("cf_fairness_plugin.search.progress.DELAY", 0)
    for shown in (True, False):
        audit(jobs(), pipeline(jobs()), progress=shown)
        assert ("Searching" in capsys.readouterr().err) == shown


def test_too_many_affected_people_are_refused(monkeypatch):
    monkeypatch.setattr("cf_fairness_plugin.engine.solve.MAX_AFFECTED", 5)
    with pytest.raises(cfp.InputError, match="the limit is 5"):
        audit(jobs(), pipeline(jobs()))
