"""What FACTS and AReS share: bins, frequent itemsets, and trying actions on people."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    distinct_rows,
    sorted_order,
)
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._core.recourse import Scorer
from cf_fairness_plugin._core.space import FeatureSpace

Itemset = tuple[tuple[int, int], ...]
"""(feature, bin) pairs, in order of feature."""

_MOST_EXTENSIONS = 400_000
_MOST_ROWS_MINED = 3_000
_MOST_TRIALS = 3_000_000


@dataclass(frozen=True, kw_only=True)
class Mining:
    """The settings that both rule miners have."""

    support: float = 0.05
    bins: int = 5

    def __post_init__(self) -> None:
        check_number("support", self.support, 1e-4, 1)
        check_whole("bins", self.bins, 2, 100)


def require_mlxtend(method: str) -> None:
    """Refuse early where the optional dependency is missing."""
    try:
        import mlxtend  # noqa: F401
    except ImportError:
        raise InputError(
            f"methods names {method!r}, which needs mlxtend. Install the 'baselines' extra, "
            "or run: pip install mlxtend"
        ) from None


@dataclass
class Clock:
    """A time limit, and notes on what it or another limit cut short."""

    seconds: float
    started: float = field(default_factory=time.perf_counter)
    notes: list[str] = field(default_factory=list)

    def over(self, share: float = 1.0) -> bool:
        late = time.perf_counter() - self.started > share * self.seconds
        if late:
            self.note("stopped by the time limit")
        return late

    def note(self, words: str) -> None:
        if words not in self.notes:
            self.notes.append(words)


@dataclass(frozen=True)
class Bins:
    """Each feature's bins: its own values if it has few, and else equal-frequency ranges."""

    lower: list[FloatArray]
    upper: list[FloatArray]
    typical: list[FloatArray]
    """The value that an action sets: the training median within the bin."""

    @classmethod
    def of(cls, space: FeatureSpace, training: FloatArray, count: int) -> Bins:
        lower, upper, typical = [], [], []
        for feature, column in zip(space.features, training.T, strict=True):
            known = np.sort(column[column != MISSING]) if (column != MISSING).any() else np.zeros(1)
            tops = np.unique(known)
            if not feature.coded and len(tops) > count:
                tops = np.unique(
                    np.quantile(known, np.arange(1, count + 1) / count, method="lower")
                )
            ends = np.searchsorted(known, tops, side="right")
            starts = np.append(0, ends[:-1])
            lower.append(known[starts])
            upper.append(tops)
            typical.append(known[(starts + ends) // 2])
        return cls(lower, upper, typical)

    def label(self, rows: FloatArray) -> IntArray:
        """Each cell's bin, or -1 where it is missing."""
        columns = [
            np.searchsorted(top[:-1], own) for top, own in zip(self.upper, rows.T, strict=True)
        ]
        return np.where(rows == MISSING, -1, np.column_stack(columns))


def frequent(
    binned: IntArray, features: list[int], support: float, longest: int, clock: Clock
) -> set[Itemset]:
    """The itemsets over `features` that at least `support` of the rows have."""
    from mlxtend.frequent_patterns import fpgrowth

    binned = binned[sorted_order(binned)]
    binned = binned[:: -(-len(binned) // _MOST_ROWS_MINED) or 1]
    items = [
        (j, int(label))
        for j in features
        for label, count in zip(*np.unique(binned[:, j], return_counts=True), strict=True)
        if label >= 0 and count >= support * len(binned) - 1e-9
    ]
    has = pd.DataFrame({at: binned[:, j] == label for at, (j, label) in enumerate(items)})
    found: set[Itemset] = set()
    # FP-growth cannot be interrupted, so it goes one length further only while that is safe.
    for length in range(1, longest + 1 if items else 0):
        mined = fpgrowth(has, min_support=support, max_len=length)["itemsets"]
        found = {tuple(sorted(items[at] for at in itemset)) for itemset in mined}
        newest = sum(len(itemset) == length for itemset in found)
        if not newest or length == longest or clock.over(0.3):
            break
        if newest * len(items) > _MOST_EXTENSIONS:
            clock.note(f"itemsets of at most {length} features")
            break
    return found


@dataclass(frozen=True)
class Trial:
    """The actions on one condition's features, tried on the people who meet the condition."""

    condition: Itemset
    actions: list[Itemset]
    who: IntArray
    cost: FloatArray
    works: BoolArray
    """Like `cost`, a row for each action and a column for each of `who`."""


def act(bins: Bins, people: FloatArray, condition: Itemset, actions: list[Itemset]) -> FloatArray:
    """Each action applied to each person. A feature that stays in its bin keeps its value."""
    points = np.repeat(people[None], len(actions), axis=0)
    for place, (j, label) in enumerate(condition):
        wanted = np.array([action[place][1] for action in actions], dtype=np.intp)
        points[wanted != label, :, j] = bins.typical[j][wanted[wanted != label], None]
    return points


def trials(
    space: FeatureSpace,
    scorer: Scorer,
    bins: Bins,
    people: FloatArray,
    conditions: set[Itemset],
    targets: set[Itemset],
    clock: Clock,
    *,
    obey_rules: bool,
) -> Iterator[Trial]:
    """Try every target with the same features on each condition, the shortest conditions first."""
    binned, by_features = bins.label(people), dict[tuple[int, ...], list[Itemset]]()
    for target in sorted(targets):
        by_features.setdefault(tuple(j for j, _ in target), []).append(target)
    waiting: list[tuple[Trial, FloatArray]] = []
    held, total = 0, 0

    def scored() -> Iterator[Trial]:
        points = np.vstack([people[:0], *(own for _, own in waiting)])
        first, inverse = distinct_rows(points)
        edges = np.cumsum([len(own) for _, own in waiting])
        answers = np.split(scorer.accepts(points[first])[inverse], edges)
        for (trial, _), accepted in zip(waiting, answers, strict=False):
            trial.works[trial.works] = accepted
            yield trial
        waiting.clear()

    for condition in sorted(conditions, key=lambda itemset: (len(itemset), itemset)):
        features, labels = map(list, zip(*condition, strict=True))
        actions = [target for target in by_features.get(tuple(features), []) if target != condition]
        if obey_rules:
            fixed = [at for at, j in enumerate(features) if not space.features[j].mutable]
            actions = [a for a in actions if all(a[at] == condition[at] for at in fixed)]
        who = np.flatnonzero((binned[:, features] == labels).all(axis=1))
        if not actions or not len(who):
            continue
        if clock.over(0.9):
            break
        if total and total + len(actions) * len(who) > _MOST_TRIALS:
            clock.note(f"stopped at {_MOST_TRIALS:,} trials")
            break
        points = act(bins, people[who], condition, actions)
        allowed = np.ones(points.shape[:2], dtype=bool)
        if obey_rules:
            own = np.tile(people[who], (len(actions), 1))
            allowed = space.feasible(own, points.reshape(own.shape)).reshape(allowed.shape)
        cost = space.burden(people[who], points)
        waiting.append((Trial(condition, actions, who, cost, allowed), points[allowed]))
        held, total = held + points.size, total + allowed.size
        if held > 2_000_000:
            yield from scored()
            held = 0
    yield from scored()
