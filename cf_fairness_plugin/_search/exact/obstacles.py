"""Name the rules that make recourse impossible, by finding a point that breaks few of them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import MISSING, FloatArray
from cf_fairness_plugin._rules.cost import Interval
from cf_fairness_plugin._rules.feature import Feature
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.exact.single import Solver, Structure
from cf_fairness_plugin._search.exact.solvers import solver_for

_MOST_LABELS = 255
"""A frozen column with more labels, such as an identifier, is not offered as an obstacle."""
_EFFORT = 0.05
"""Any accepted point names a true set of rules. More work would only shorten the list."""
TOGETHER = "the rules taken together"


def obstacles(structure: Structure, space: FeatureSpace, people: FloatArray) -> list[str]:
    """For people who have no recourse: rules without which they would have some, in words."""
    words, todo = np.full(len(people), TOGETHER, dtype=object), np.arange(len(people))
    lifted = FeatureSpace(tuple(map(_lifted, space.features)))
    stages = [lifted]
    if space.max_features is not None:
        stages.insert(0, replace(lifted, max_features=space.max_features))
    if space.max_features is not None or space.caps:
        stages.insert(0, FeatureSpace(space.features))
    with suppress(Unreadable):
        for stage in stages:
            if not len(todo):
                break
            own = people[todo]
            solver = solver_for(structure, stage, own, effort=_EFFORT)
            solved = solver.solve(stage, own, {}, lambda: None)
            if (found := solved.found).any():
                points = _mended(structure, solver, space, own[found], solved.points[found])
                words[todo[found]] = _broken(space, own[found], points)
            if stage is lifted:
                for person in todo[solved.bound == np.inf]:
                    gaps = (people[person] == MISSING).any()
                    words[person] = (
                        "the model accepts no values within the training data's range"
                        + (" while the missing ones stay missing" if gaps else "")
                    )
            todo = todo[~found]
    return list(words)


def joint_obstacles(space: FeatureSpace) -> str:
    """For people who would have recourse but for the rules that link features."""
    if space.derivations:
        return TOGETHER if space.requirements else "rules.derived"
    return "; ".join(rule.words for rule in space.requirements) or TOGETHER


@dataclass(frozen=True)
class _Breach:
    """1 for a value that lies beyond what the feature's rules allow."""

    feature: Feature

    def cost(self, own: FloatArray, new: FloatArray) -> FloatArray:
        if self.feature.categorical:
            return np.where((own != new) & ~self.feature.allows(own, new), 1.0, 0.0)
        low, high = self.feature.limits(own)
        return np.where((new < np.minimum(low, own)) | (new > np.maximum(high, own)), 1.0, 0.0)

    def reach(self, own: FloatArray, budget: FloatArray) -> Interval:
        return own - np.inf, own + np.inf


def _lifted(feature: Feature) -> Feature:
    """The feature with no rule but the training data's range."""
    if feature.derived or (
        feature.coded and not feature.mutable and len(feature.trained) > _MOST_LABELS
    ):
        return feature
    regular = feature.trained[~np.isin(feature.trained, feature.special)]
    listed = feature.values if feature.mutable and feature.values is not None else regular
    return Feature(
        feature.name,
        feature.categorical,
        float(regular.min(initial=feature.low)),
        float(regular.max(initial=feature.high)),
        _Breach(feature),
        feature.trained,
        feature.coded,
        np.union1d(feature.trained, listed) if feature.discrete else None,
        feature.decimals,
        feature.unrounded,
        special=feature.special,
    )


def _mended(
    structure: Structure,
    solver: Solver,
    space: FeatureSpace,
    people: FloatArray,
    points: FloatArray,
) -> FloatArray:
    """The points, with each value moved within its rules where the model does not mind."""
    for j in np.flatnonzero(~space.derived):
        feature, own = space.features[j], people[:, j]
        if len(at := np.flatnonzero(~feature.allows(own, points[:, j]))):
            tried = points[at]
            tried[:, j] = feature.snap(tried[:, j], *feature.limits(own[at]), own[at])
            scores = solver.scores(tried)
            good = (scores > structure.low + solver.slack) & (scores < structure.high)
            good &= feature.allows(own[at], tried[:, j])
            points[at[good]] = tried[good]
    return points


def _broken(space: FeatureSpace, people: FloatArray, points: FloatArray) -> list[str]:
    rules: list[list[str]] = [[] for _ in people]
    for j in np.flatnonzero(~space.derived):
        feature = space.features[j]
        for at in np.flatnonzero(~feature.allows(people[:, j], points[:, j])):
            rules[at] += _rules_against(feature, people[at, j], points[at, j])
    for cap in space.caps:
        (low, high), new = cap.interval(people), points[:, cap.feature]
        for at in np.flatnonzero((new < low) | (new > high)):
            rules[at].append(cap.words)
    if (most := space.max_features) is not None:
        for at in np.flatnonzero(((people != points) & ~space.derived).sum(axis=1) > most):
            rules[at].append(f"max_features is {most}")
    return ["; ".join(some) or TOGETHER for some in rules]


def _rules_against(feature: Feature, own: float, new: float) -> list[str]:
    name, change = feature.name, abs(new - own)
    if not feature.mutable:
        return [f"{name} may not change"]
    way, share = "increase" if feature.direction > 0 else "decrease", feature.max_relative_change
    unlisted = feature.values is not None and new not in feature.values
    outside = not feature.required[0] <= new <= feature.required[1]
    broken = {
        f"{name} may only {way}": (new - own) * feature.direction < 0,
        f"{name} may change by at most {feature.max_change:,g}": change > feature.max_change,
        f"{name} may change by at most {100 * share:g}%": share < np.inf
        and change > share * abs(own),
        f"{name} must lie within its bounds": outside,
        f"{name} must take one of its allowed values": unlisted and not outside,
    }
    return [rule for rule, breaks in broken.items() if breaks] or [f"{name} must keep to its steps"]
