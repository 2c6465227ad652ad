"""What FACTS and AReS share: bins, frequent itemsets, trials of actions, and rules in words."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._baselines.job import Clock, Job, is_defined, on_grid
from cf_fairness_plugin._core.arrays import (
    MISSING,
    BoolArray,
    FloatArray,
    IntArray,
    sorted_order,
)
from cf_fairness_plugin._core.checks import check_number, check_whole
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._core.words import number
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.cloud import bin_edges
from cf_fairness_plugin._table.fields import Number

Itemset = tuple[tuple[int, int], ...]
"""Pairs of a feature and one of its bins, in the order of the features."""

# mlxtend's FP-growth is pure Python. These two limits keep one call of it to seconds.
_MOST_EXTENSIONS = 400_000
_MOST_ROWS_MINED = 3_000
# The cost of each pair of an action and a person is kept, so their number is limited.
_MOST_TRIALS = 3_000_000
# Trials wait until their points have this many cells, and then go to the model together.
_CELLS_A_CALL = 2_000_000
# Mining and trials stop at these shares of the time limit, to leave time for what follows.
_MINING_TIME, _TRIAL_TIME = 0.3, 0.9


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


@dataclass(frozen=True)
class Bins:
    """The bins of each feature. They are its values if it has few, or equal-frequency ranges."""

    lower: list[FloatArray]
    upper: list[FloatArray]
    typical: list[FloatArray]
    """The value that an action sets: the training median within the bin, rounded to any step."""
    coded: list[bool]

    @classmethod
    def of(cls, space: FeatureSpace, training: FloatArray, count: int) -> Bins:
        lower, upper, typical = [], [], []
        for feature, column in zip(space.features, training.T, strict=True):
            known = np.sort(column[column != MISSING]) if (column != MISSING).any() else np.zeros(1)
            tops = np.unique(known)
            if not feature.coded and len(tops) > count:
                # The lowest value is a bin of its own only where it fills one, as zero often does.
                tops = bin_edges(known, count)[int(np.mean(known == known[0]) < 1 / count) :]
            ends = np.searchsorted(known, tops, side="right")
            starts = np.append(0, ends[:-1])
            lower.append(known[starts])
            upper.append(tops)
            typical.append(on_grid(feature, known[(starts + ends) // 2]))
        return cls(lower, upper, typical, [feature.coded for feature in space.features])

    def label(self, rows: FloatArray) -> IntArray:
        """Each cell's bin, or -1 where it is missing or a category that training lacks."""
        columns = []
        for tops, coded, own in zip(self.upper, self.coded, rows.T, strict=True):
            label = np.searchsorted(tops[:-1], own)
            columns.append(np.where(coded & (tops[label] != own), -1, label))
        return np.where(rows == MISSING, -1, np.column_stack(columns))


def frequent(
    binned: IntArray, features: list[int], support: float, longest: int, clock: Clock
) -> set[Itemset]:
    """The itemsets over `features` that at least `support` of the rows have."""
    from mlxtend.frequent_patterns import fpgrowth

    binned = binned[sorted_order(binned)]
    binned = binned[:: -(-len(binned) // _MOST_ROWS_MINED) or 1]
    # 7% of 100 rows is 7.000000000000001, so the support is turned into a count once.
    least = max(math.ceil(support * len(binned) - 1e-9), 1)
    items = [
        (j, int(label))
        for j in features
        for label, count in zip(*np.unique(binned[:, j], return_counts=True), strict=True)
        if label >= 0 and count >= least
    ]
    has = pd.DataFrame({at: binned[:, j] == label for at, (j, label) in enumerate(items)})
    found: set[Itemset] = set()
    # FP-growth cannot be interrupted, so it goes one length further only while that is safe.
    for length in range(1, longest + 1 if items else 0):
        mined = fpgrowth(has, min_support=(least - 0.5) / len(binned), max_len=length)["itemsets"]
        found = {tuple(sorted(items[at] for at in itemset)) for itemset in mined}
        newest = sum(len(itemset) == length for itemset in found)
        if not newest or length == longest or clock.over(_MINING_TIME):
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
    """This and `cost` have a row for each action and a column for each person in `who`."""


@dataclass(frozen=True)
class Miner:
    """The affected people in bins, with the itemsets that actions may aim for."""

    job: Job
    bins: Bins
    people: FloatArray
    groups: Groups
    support: float
    longest: int
    targets: set[Itemset]
    """The itemsets that are frequent among the accepted training rows."""

    @classmethod
    def of(cls, job: Job, settings: Mining, longest: int) -> Miner:
        population = job.population
        space, groups = population.space, population.groups.take(population.affected)
        bins = Bins.of(space, job.training, settings.bins)
        sensitive = {j for name in population.sensitive for j in population.fields_of(name)}
        features = [j for j in np.flatnonzero(~space.derived).tolist() if j not in sensitive]
        accepted = bins.label(job.accepted(job.training))
        targets = frequent(accepted, features, settings.support, longest, job.clock)
        return cls(job, bins, job.people, groups, settings.support, longest, targets)

    def conditions(self, among: BoolArray | slice = slice(None)) -> set[Itemset]:
        """The itemsets that are frequent among these people, in features that have a target."""
        # This leaves out identifiers and free text, whose every value is frequent in a small group.
        features = sorted({j for target in self.targets for j, _ in target})
        binned = self.bins.label(self.people[among])
        return frequent(binned, features, self.support, self.longest, self.job.clock)

    def act(self, who: IntArray, condition: Itemset, actions: list[Itemset]) -> FloatArray:
        """Each action applied to each of `who`. A feature that stays in its bin keeps its value."""
        people = np.repeat(self.people[who][None], len(actions), axis=0)
        points, flat = people.copy(), (-1, people.shape[-1])
        for place, (j, label) in enumerate(condition):
            wanted = np.array([action[place][1] for action in actions], dtype=np.intp)
            points[wanted != label, :, j] = self.bins.typical[j][wanted[wanted != label], None]
        complete = self.job.population.space.complete(people.reshape(flat), points.reshape(flat))
        return complete.reshape(points.shape)

    def follow(self, rules: Mapping[int, tuple[Itemset, Itemset]]) -> FloatArray:
        """The people, after each of those who have a (condition, action) has followed it."""
        points, followers = self.people.copy(), dict[tuple[Itemset, Itemset], list[int]]()
        for person, rule in rules.items():
            followers.setdefault(rule, []).append(person)
        for (condition, action), who in followers.items():
            points[who] = self.act(np.array(who), condition, [action])[0]
        return points

    def trials(self, conditions: set[Itemset], *, obey_rules: bool) -> Iterator[Trial]:
        """Try every target with the same features on each condition, the shortest first."""
        space, clock = self.job.population.space, self.job.clock
        waiting: list[tuple[Trial, FloatArray]] = []
        cells, total = 0, 0
        for condition, actions, who in self._matched(conditions, obey_rules):
            if clock.over(_TRIAL_TIME):
                break
            if total and total + len(actions) * len(who) > _MOST_TRIALS:
                clock.note(f"stopped at {_MOST_TRIALS:,} trials")
                break
            people, points = self.people[who], self.act(who, condition, actions)
            allowed = is_defined(people, points)
            if obey_rules:
                own = np.broadcast_to(people, points.shape)
                allowed[allowed] = space.feasible(own[allowed], points[allowed])
            trial = Trial(condition, actions, who, space.burden(people, points), allowed)
            waiting.append((trial, points[allowed]))
            cells, total = cells + points.size, total + allowed.size
            if cells > _CELLS_A_CALL:
                yield from self._scored(waiting)
                waiting, cells = [], 0
        yield from self._scored(waiting)

    def _matched(
        self, conditions: set[Itemset], obey_rules: bool
    ) -> Iterator[tuple[Itemset, list[Itemset], IntArray]]:
        """Each condition that has actions, with those and with the people who meet it."""
        binned, by_features = self.bins.label(self.people), dict[tuple[int, ...], list[Itemset]]()
        for target in sorted(self.targets):
            by_features.setdefault(tuple(j for j, _ in target), []).append(target)
        movable = set(self.job.population.space.movable)
        for condition in sorted(conditions, key=lambda itemset: (len(itemset), itemset)):
            features, labels = map(list, zip(*condition, strict=True))
            kept = {item for item in condition if obey_rules and item[0] not in movable}
            targets = by_features.get(tuple(features), [])
            actions = [one for one in targets if one != condition and kept.issubset(one)]
            who = np.flatnonzero((binned[:, features] == labels).all(axis=1))
            if actions and len(who):
                yield condition, actions, who

    def _scored(self, waiting: list[tuple[Trial, FloatArray]]) -> Iterator[Trial]:
        """Ask the model about the allowed points, and mark in each trial which it accepts."""
        points = np.vstack([self.people[:0], *(own for _, own in waiting)])
        edges = np.cumsum([len(own) for _, own in waiting], dtype=np.intp)
        answers = np.split(self.job.meter.accepts(points), edges)
        for (trial, _), accepted in zip(waiting, answers, strict=False):
            trial.works[trial.works] = accepted
            yield trial


def readable_rules(miner: Miner, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """A baseline's rows as a table that starts with ``if``, ``then``, ``feature`` and ``group``."""
    codec, bins, groups = miner.job.population.codec, miner.bins, miner.groups

    @cache
    def words(j: int, label: int, is_action: bool) -> str:
        field, low, high = codec.fields[j], bins.lower[j][label], bins.upper[j][label]
        if not isinstance(field, Number):
            return f"{field.name} = {field.labels[int(low)]}"
        if is_action or low == high:
            return f"{field.name} = {number(bins.typical[j][label], 7)}"
        return f"{field.name} from {number(low, 7)} to {number(high, 7)}"

    table = []
    for row in rows:
        condition, (feature, group) = row["condition"], groups.keys[row["group"]]
        said = {"if": " and ".join(words(*item, False) for item in codec.in_given_order(condition))}
        if "action" in row:
            action = codec.in_given_order(row["action"])
            changes = (words(*item, True) for item in action if item not in condition)
            said["then"] = " and ".join(changes)
        measures = {k: v for k, v in row.items() if k not in ("condition", "action", "group")}
        table.append({**said, "feature": feature, "group": group, **measures})
    return pd.DataFrame(table)
