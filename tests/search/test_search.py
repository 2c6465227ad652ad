"""The batched search where nothing can be enumerated, and how it runs."""

import os
import signal
import threading

import dice_ml
import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier

import cf_fairness_plugin as cfp
from builders import (
    AUTHORS,
    Formula,
    audit,
    black_box,
    explainer,
    found,
    jobs,
    pipeline,
    rejected,
    wrap,
)
from cf_fairness_plugin._search import chunks
from cf_fairness_plugin._search.seeds import survey
from cf_fairness_plugin._selection.points import sharing
from cf_fairness_plugin._selection.solvers import Program, solve
from worlds import World

BLACK_BOX = {"search": "batched", "rules": cfp.Rules(**AUTHORS)}


@pytest.mark.parametrize("width", [5, 30])
def test_a_linear_model_on_unrounded_floats_is_within_a_thousandth_of_the_exact_minimum(width):
    rng, names = np.random.default_rng(width), [f"x{j}" for j in range(width)]
    x = pd.DataFrame(rng.uniform(-1, 1, (500, width)), columns=names)
    table = x.assign(y=(x @ rng.normal(size=width) + rng.normal(size=500) > 0) * 1)
    fitted = LogisticRegression().fit(x, table.y)
    result = audit(table, fitted, x[:20].assign(sex="f"), names, **BLACK_BOX)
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


def test_stumps_on_many_features_come_near_the_exact_minimum():
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(40)]
    x = pd.DataFrame(rng.uniform(-1, 1, (2_000, 40)), columns=names)
    table = x.assign(y=(x.sum(axis=1) + rng.normal(size=2_000) > 0) * 1)
    fitted = LGBMClassifier(n_estimators=600, max_depth=1, learning_rate=0.5, verbose=-1)
    fitted.fit(x, table.y)
    result = audit(
        table, fitted, rejected(table, fitted, 8).assign(sex="f"), names, budget=80_000, **BLACK_BOX
    )
    # Stumps add up, so the exact answer picks at most one split to cross for each feature.
    splits = fitted.booster_.trees_to_dataframe().dropna(subset="threshold")
    feature = np.repeat([names.index(name) for name in splits.split_feature], 2)
    value = (splits.threshold.to_numpy()[:, None] + [0, 1e-9]).ravel()
    one_each, exact = LinearConstraint(feature == np.arange(40)[:, None], 0, 1), 0
    for person in x.loc[result.people.index].to_numpy():
        moved = np.tile(person, (len(value) + 1, 1))
        moved[np.arange(len(value)), feature] = value
        *after, before = fitted.predict(pd.DataFrame(moved, columns=names), raw_score=True)
        cost = np.abs(value - person[feature]) / np.ptp(x.to_numpy(), axis=0)[feature]
        enough = LinearConstraint(after - before, -before)
        exact += milp(cost, integrality=1, bounds=(0, 1), constraints=[one_each, enough]).fun
    assert 0.999 < result.people.burden.sum() / exact < 1.05


@pytest.mark.parametrize("estimator", [LogisticRegression(), MLPClassifier(16, random_state=0)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_float32_model_accepts_each_counterfactual_alone_too(method, estimator):
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(6)]
    x = pd.DataFrame(rng.normal(size=(600, 6)), columns=names, dtype="float32")
    table = x.assign(y=(x.sum(axis=1) + rng.normal(size=600) > 0) * 1)
    fitted = estimator.fit(x, table.y)
    dice = explainer(method, table, fitted, names, budget=8_000)
    rows = found(dice.generate_counterfactuals(rejected(table, fitted, 15), 2, desired_class=1))
    assert len(rows) == 30
    assert all(fitted.predict(rows[at : at + 1])[0] == 1 for at in range(30))


def test_a_point_that_ties_with_the_end_of_a_range_is_inside_it_alone_too(method):
    names = list("abcdefghi")
    x = pd.DataFrame(np.random.default_rng(0).integers(0, 20, (300, 9)), columns=names)
    table = x.assign(y=x @ np.array([1, 2, 3, 1, 2, 3, 1, 2, 5]) * 0.1)
    fitted = LinearRegression().fit(x, table.y)
    dice = dice_ml.Dice(*wrap(table, fitted, names, model_type="regressor"), method=method)
    rows = found(dice.generate_counterfactuals(x[table.y < 20][:8], 1, desired_range=[25, 40]))
    assert len(rows) == 8
    assert min(fitted.predict(rows[at : at + 1])[0] for at in range(8)) >= 25


def test_a_further_way_is_found_in_a_pocket_that_no_single_change_leads_to():
    rng, names = np.random.default_rng(0), list("abcd")
    x = pd.DataFrame(rng.uniform(0, 100, (300, 4)), columns=names)
    pocket = "(c > 10) & (c < 15) & (d > 10) & (d < 15)"
    fitted, x = Formula(f"(a > 5) | (b > 25) | {pocket}"), x[~x.eval(pocket)]
    rules = cfp.Rules(**AUTHORS)
    dice = explainer("counterfair", x.assign(y=fitted.predict(x)), fitted, names, rules=rules)
    ways = found(dice.generate_counterfactuals(pd.DataFrame([[2.0] * 4], columns=names), 2))
    np.testing.assert_allclose(ways, [[5, 2, 2, 2], [2, 2, 10, 10]], atol=0.1)


@pytest.mark.parametrize(
    ("estimator", "is_smooth"),
    [(LogisticRegression(), True), (LGBMClassifier(n_estimators=50, verbose=-1), False)],
)
def test_the_survey_tells_a_smooth_margin_from_one_with_steps(estimator, is_smooth):
    table = jobs()
    world = World.of(table, black_box(table, estimator), table[:5], numbers=["age", "income"])
    space, rows, rng = world.problem.space, world.problem.training_rows, np.random.default_rng(0)
    assert survey(space, world.scorer, rows, world.people, 200, rng).is_smooth == is_smooth


@pytest.fixture
def run_in_pieces(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK", 16)
    monkeypatch.setattr(sharing, "_PEOPLE_A_BATCH", 20)
    table = jobs(300)
    fitted = black_box(table)

    def run(n_jobs):
        least = audit(table, fitted, n_jobs=n_jobs, search="batched", budget=10_000)
        return pd.concat([least.counterfactuals, least.select(alpha=0.5).counterfactuals])

    return run


def test_workers_and_a_dask_cluster_give_the_result_of_one(run_in_pieces):
    alone = run_in_pieces(1)
    with joblib.parallel_config(backend="threading"):
        pd.testing.assert_frame_equal(run_in_pieces(2), alone, check_exact=True)
    distributed = pytest.importorskip("distributed")
    # Over TCP, workers in this process get pickled copies, as remote ones do.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    options |= {"n_workers": 2, "threads_per_worker": 1, "processes": False}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            result = run_in_pieces(None)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2
    pd.testing.assert_frame_equal(result, alone, check_exact=True)


def test_ctrl_c_reaches_the_caller_and_stops_the_solver(monkeypatch, request):
    # A job in the background inherits an order to ignore Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    # A market-split program, which branch and bound cannot finish.
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 100, (8, 70)).astype(float)
    half, matrix = weights.sum(axis=1) // 2, sparse.csr_array(np.hstack([weights, np.eye(8)]))
    cost, high = np.repeat([0.0, 1.0], [70, 8]), np.repeat([1.0, np.inf], [70, 8])
    program = Program(cost, high, cost == 0, matrix, half, half, np.append(np.zeros(70), half))
    monkeypatch.setattr("cf_fairness_plugin._selection.solvers._node_limit", lambda _: 10**9)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        solve(program)


def test_too_many_affected_people_are_refused(monkeypatch):
    monkeypatch.setattr("cf_fairness_plugin._solve.MAX_AFFECTED", 5)
    with pytest.raises(cfp.InputError, match="the limit is 5"):
        audit(jobs(), pipeline(jobs()))
