"""Run jobs here or through joblib, behind a progress bar."""

from __future__ import annotations

import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import BACKENDS, get_active_backend
from sklearn import config_context, get_config
from tqdm import tqdm

from cf_fairness_plugin._search.effort import Effort

T = TypeVar("T")
Heartbeat = Callable[[float], None]

_SECONDS_BETWEEN_READS = 0.2
_STEPS = 255
"""A worker reports its share as one byte, which cannot be read half written."""
DELAY = 2
"""Seconds before a bar appears, so that quick calls show none."""


def progress_bar(task: str, total: int, unit: str, shown: bool) -> Any:
    """A bar for a terminal or a notebook, never a log. It redraws on `update(0)` too."""
    return tqdm(
        desc=task,
        total=total,
        unit=f" {unit}",
        disable=not (shown and _is_watched()),
        delay=DELAY,
        leave=False,
        miniters=0,
        # The rate since the start. A recent rate would count only the time since the last redraw.
        smoothing=0,
    )


def _is_watched() -> bool:
    """Whether standard error is a terminal, or belongs to a notebook."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(getattr(sys.stderr, "isatty", bool)())


def in_parallel(
    task: str,
    run: Callable[..., T],
    jobs: Sequence[Any],
    people: Sequence[int],
    effort: Effort,
    unit: str = "people",
) -> list[T]:
    """`run(*job, heartbeat)` for each job, in order.

    Unless it is None, a job calls `heartbeat` with the share of its work that is done.
    """
    with progress_bar(task, int(sum(people)), unit, effort.progress) as bar:
        tally, config = _Tally(bar, people), get_config()
        # joblib's Dask back end would send even a single job away.
        parallel = _workers(run, effort.n_jobs) if len(jobs) > 1 and effort.n_jobs != 1 else None
        if parallel is None:
            return [
                _run(run, job, None if bar.disable else partial(tally.note, at), config)
                for at, job in enumerate(jobs)
            ]
        # Threads that each suppress warnings for a moment can leave them suppressed for good.
        with warnings.catch_warnings(), _heartbeats_from_workers(tally) as heartbeats:
            calls = zip(jobs, heartbeats, strict=True)
            results: list[T] = []
            for result in parallel(delayed(_run)(run, job, beat, config) for job, beat in calls):
                if (heartbeat := heartbeats[len(results)]) is not None:
                    heartbeat(1.0)
                results.append(result)
            return results


def _workers(run: Callable[..., Any], n_jobs: int | None) -> Any:
    """joblib's `Parallel` for the active back end, or None if the work must stay here."""
    if (count := effective_n_jobs(n_jobs)) == 1:
        return None
    backend = get_active_backend()[0]
    if not getattr(backend, "uses_threads", False) and not _can_be_sent(run):
        return None
    if type(backend) is BACKENDS["multiprocessing"]:
        # A forked worker hangs in a model that has used OpenMP, as boosters do.
        return Parallel(count, backend="loky", return_as="generator")
    return Parallel(n_jobs, return_as="generator" if backend.supports_return_generator else "list")


def _can_be_sent(run: Callable[..., Any]) -> bool:
    """Whether it pickles, which an ONNX session, a TorchScript module or a lock does not."""
    try:
        pickle.dumps(wrap_non_picklable_objects(run))
    except Exception:
        return False
    return True


def _run(
    run: Callable[..., T], job: Sequence[Any], heartbeat: Heartbeat | None, config: dict[str, Any]
) -> T:
    """One job, under the caller's scikit-learn settings, which belong to a single thread."""
    with config_context(**config):
        result = run(*job, heartbeat)
    if heartbeat is not None:
        heartbeat(1.0)
    return result


class _Tally:
    """Turns each job's share done into people on the bar, which never moves back."""

    def __init__(self, bar: Any, people: Sequence[int]) -> None:
        self.bar, self.people, self.shares = bar, np.asarray(people), np.zeros(len(people))

    def note(self, jobs: int | slice, share: Any = 0.0) -> None:
        self.shares[jobs] = np.clip(share, self.shares[jobs], 1)
        self.bar.update(int(self.shares @ self.people) - self.bar.n)


@dataclass
class _Report:
    """A heartbeat that can go to another process: it writes its job's byte of a shared file."""

    path: Path
    job: int
    written: int = 0

    def __call__(self, share: float = 0.0) -> None:
        if (step := int(min(share, 1) * _STEPS)) > self.written:
            self.written = step
            # A worker on another machine has no such file, and is heard only when it ends.
            with suppress(OSError), self.path.open("r+b") as file:
                file.seek(self.job)
                file.write(bytes([step]))


@contextmanager
def _heartbeats_from_workers(tally: _Tally) -> Iterator[Sequence[Heartbeat | None]]:
    """A heartbeat for each job, and a thread that moves the bar while joblib waits."""
    count, finished = len(tally.people), Event()
    if tally.bar.disable:
        yield [None] * count
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "progress")
        path.write_bytes(bytes(count))

        def follow() -> None:
            while not finished.wait(_SECONDS_BETWEEN_READS):
                tally.note(slice(None), np.fromfile(path, np.uint8) / _STEPS)

        follower = Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield [_Report(path, job) for job in range(count)]
        finally:
            finished.set()
            follower.join()
