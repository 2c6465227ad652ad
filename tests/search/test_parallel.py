"""Jobs on every joblib back end, and the bar in front of them."""

import io
import os
import sys
import threading
from types import SimpleNamespace

import joblib
import pytest
import sklearn

from builders import Formula, audit, jobs
from cf_fairness_plugin._search import parallel
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.parallel import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr("cf_fairness_plugin._search.parallel.DELAY", 0)


def watch(monkeypatch, on_update=lambda count: None):
    """The counts that a terminal's bar goes through."""
    counts = []

    def spied(*arguments):
        bar = progress_bar(*arguments)
        update = bar.update
        bar.update = lambda step: (update(step), counts.append(bar.n), on_update(bar.n))
        return bar

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(parallel, "progress_bar", spied)
    return counts


def run(job, count, n_jobs=None):
    effort = Effort(n_jobs=n_jobs, progress=True)
    return parallel.in_parallel("Work", job, [(at,) for at in range(count)], [10] * count, effort)


def test_the_bar_counts_shares_of_people_and_never_moves_back(monkeypatch):
    counts = watch(monkeypatch)
    run(lambda _, heartbeat: [heartbeat(share) for share in (0.5, 0.2, 0.7)], 2)
    assert counts == [5, 5, 7, 10, 15, 15, 17, 20]


def test_the_bar_moves_while_workers_are_busy(monkeypatch):
    halfway = threading.Event()
    watch(monkeypatch, lambda count: 9 <= count <= 10 and halfway.set())

    def job(_, heartbeat):
        heartbeat(0.5)
        return halfway.wait(30)

    with joblib.parallel_config(backend="threading"):
        assert run(job, 2, n_jobs=2) == [True, True]


def test_the_rate_is_all_that_is_done_over_all_the_time(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress_bar("Work", 100, "people", True) as bar:
        for second in range(1, 11):
            bar._time = lambda second=second: bar.start_t + second
            bar.update(20 * (second == 10))
        assert " 2.00 people/s" in str(bar)


@pytest.mark.parametrize(
    ("stream", "notebook", "progress", "shown"),
    [
        (Terminal, False, True, True),
        (Terminal, False, False, False),
        (io.StringIO, False, True, False),
        (io.StringIO, True, True, True),
    ],
)
def test_a_bar_shows_in_terminals_and_notebooks_only(
    monkeypatch, stream, notebook, progress, shown
):
    monkeypatch.setattr(sys, "stderr", stream())
    if notebook:
        monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=object()))
    audit(jobs(), Formula("age > 60"), jobs(20), progress=progress, budget=300)
    assert ("Searching" in sys.stderr.getvalue()) == bool(sys.stderr.getvalue()) == shown


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_workers_get_scikit_learns_settings(monkeypatch, backend):
    watch(monkeypatch)

    # Only workers that were started afresh, and not forked, can be sent a local function.
    def job(at, heartbeat):
        heartbeat(0.5)
        return at, (os.getpid(), threading.get_ident()), sklearn.get_config()["transform_output"]

    with joblib.parallel_config(backend=backend), sklearn.config_context(transform_output="pandas"):
        order, places, outputs = zip(*run(job, 3, n_jobs=2), strict=True)
    assert (order, set(outputs)) == ((0, 1, 2), {"pandas"})
    assert (os.getpid(), threading.get_ident()) not in places


def test_a_model_that_cannot_be_pickled_runs_in_this_process():
    lock = threading.Lock()
    assert run(lambda *_: (lock.locked(), os.getpid()), 2, n_jobs=2) == [(False, os.getpid())] * 2


def test_dask_gets_several_jobs_but_never_a_single_one(monkeypatch):
    distributed = pytest.importorskip("distributed")
    watch(monkeypatch)

    def job(_, heartbeat):
        heartbeat(0.5)
        return threading.get_ident(), sklearn.get_config()["transform_output"]

    here = (threading.get_ident(), "pandas")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=2, processes=False, **options
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
        sklearn.config_context(transform_output="pandas"),
    ):
        assert run(job, 1) + run(job, 2, n_jobs=1) == [here] * 3
        assert all(thread != here[0] and output == "pandas" for thread, output in run(job, 2))
