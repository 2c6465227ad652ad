"""Run one of DiCE's own methods, under as many of the rules as it can be told."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cf_fairness_adapters.native import NativeMethod
from cf_fairness_plugin._advice.counterfactuals import without_rounding
from cf_fairness_plugin._baselines.job import Answer, Job, failure_words, is_defined, on_grid
from cf_fairness_plugin._core.arrays import MISSING, FloatArray, sorted_order
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Meter
from cf_fairness_plugin._search.parallel import progress_bar
from cf_fairness_plugin._search.recourse import Recourse
from cf_fairness_plugin._search.seeds import survey

# DiCE makes a column of each category. So it is not given a fixed feature with more than this many.
_MOST_FIXED_CATEGORIES = 50
# This many training rows are used to learn where the model starts to accept.
_SURVEYED_ROWS = 500
_FAILURES_NOTED = 3


def run_dice(method: str, job: Job) -> Answer:
    """Ask DiCE about one person at a time, until the time limit."""
    space, people, seed = job.population.space, job.people, job.effort.seed
    rng = np.random.default_rng(seed)
    scorer, training = job.population.model, job.training
    job.meter.boundary = survey(
        space, Meter(scorer), training, people, _SURVEYED_ROWS, rng
    ).boundary
    shown = _shown_features(space)
    decimals = {at: f.decimals for at, j in enumerate(shown) if not (f := space.features[j]).coded}
    dice = NativeMethod(method, space.filled(training)[:, shown], decimals)
    asked = space.filled(_without_unseen(space, training, people))

    points, found, attempted = people.copy(), *np.zeros((2, len(people)), dtype=bool)
    failures: Counter[str] = Counter()
    # People go in random order, so that the time limit leaves a fair sample.
    order = rng.permutation(sorted_order(people))
    with progress_bar(f"DiCE {method}", len(people), "people", job.effort.progress) as bar:
        for turn, at in enumerate(order):
            if turn and job.clock.over():
                break
            query = _Query(space, job.meter, shown, people[at], asked[at])
            try:
                point = query.answer(dice, seed + turn)
            except Exception as error:
                point = None
                failures[failure_words(error)] += 1
            if point is not None:
                points[at], found[at] = point, True
            attempted[at] = True
            bar.update(1)
    if failures.total() == attempted.sum():
        # Failing for everyone is a crash. It does not show that they have no recourse.
        attempted[:] = False
    for why, count in failures.most_common(_FAILURES_NOTED):
        job.clock.note(f"{count} failed: {why}")
    return Answer(Recourse.unproven(people, points, found), job.meter.spent, attempted)


def _shown_features(space: FeatureSpace) -> list[int]:
    """The features that DiCE gets. The model gets the others from the person, or derives them."""
    return [
        j
        for j, feature in enumerate(space.features)
        if not feature.derived
        and (feature.mutable or not feature.coded or len(feature.trained) <= _MOST_FIXED_CATEGORIES)
    ]


def _without_unseen(space: FeatureSpace, training: FloatArray, people: FloatArray) -> FloatArray:
    """The people, with each category that training lacks made missing. DiCE refuses both."""
    known = np.column_stack(
        [
            np.isin(own, trained) | (not feature.coded)
            for feature, own, trained in zip(space.features, people.T, training.T, strict=True)
        ]
    )
    return np.where(known, people, MISSING)


@dataclass(frozen=True)
class _Query:
    """One person, and the row that DiCE is `asked` about in their place.

    That row has stand-ins for missing cells and unseen categories. The model never sees them.
    """

    space: FeatureSpace
    meter: Meter
    shown: list[int]
    person: FloatArray
    asked: FloatArray

    def answer(self, dice: NativeMethod, seed: int) -> FloatArray | None:
        """DiCE's counterfactual, if it finds one."""
        permitted = self._permitted()
        if not permitted:
            return None
        point = dice.explain(self.asked[self.shown], permitted, self._margin, seed)
        return None if point is None else self._as_points(point[None])[0]

    def _permitted(self) -> dict[int, list[float]]:
        """The person's constraints as DiCE takes them: two ends, or a list of categories."""
        low, high, stay = (limit[0] for limit in self.space.limits(self.person[None]))
        permitted = {}
        for at, j in enumerate(self.shown):
            feature, own = self.space.features[j], [self.asked[j]] * int(stay[j])
            if low[j] > high[j]:
                continue
            if feature.coded and feature.values is not None:
                within = feature.values[(feature.values >= low[j]) & (feature.values <= high[j])]
                permitted[at] = sorted({*within, *own})
            else:
                # The person's own value may lie short of their first step.
                permitted[at] = [min([low[j], *own]), max([high[j], *own])]
        return permitted

    def _margin(self, rows: FloatArray) -> FloatArray:
        points = self._as_points(rows)
        # Where a derived column is left undefined, the person stays as rejected as they were.
        points[~is_defined(self.person, points)] = self.person
        return self.meter.margin(points)

    def _as_points(self, rows: FloatArray) -> FloatArray:
        """DiCE's rows as whole points, without DiCE's rounding and on the features' grids."""
        people = np.tile(self.person, (len(rows), 1))
        points, rows = people.copy(), without_rounding(rows, self.asked[self.shown])
        for j, given in zip(self.shown, rows.T, strict=True):
            new = on_grid(self.space.features[j], given)
            # Rounding must not turn a small move one way into a move the other way.
            moved = np.sign(new - self.asked[j]) * np.sign(given - self.asked[j]) > 0
            points[moved, j] = new[moved]
        return self.space.complete(people, points)
