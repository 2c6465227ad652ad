"""Try candidates on rows set aside from training, and choose one to test on the holdout.

Nothing here sees the holdout. Only its size is known, to judge what it could confirm.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._alternatives import paired
from cf_fairness_plugin._alternatives.figures import (
    ACCURACY,
    APPROVAL_RATE,
)
from cf_fairness_plugin._alternatives.findings import Tolerances, approves_far_from
from cf_fairness_plugin._alternatives.paired import Decisions
from cf_fairness_plugin._alternatives.scores import UncutModel
from cf_fairness_plugin._alternatives.variants import Refitter, Variant, approving_as_many
from cf_fairness_plugin._audit.population import search_affected
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.metrics import charged_burden
from cf_fairness_plugin._search.parallel import Heartbeat, in_parallel
from cf_fairness_plugin._search.recourse import Searcher
from cf_fairness_plugin._stats.sample import Sample
from cf_fairness_plugin._stats.uncertainty import Statistic, stratum_weights, z_for

_FOLDS = 3
_ENOUGH_SET_ASIDE, _MOST_SET_ASIDE = 10_000, 30_000
"""Folds are set aside in turn until they hold the first number. None holds more than the second."""
_STRENGTHS = (0.05, 0.1, 0.17, 0.27, 0.4, 0.6, 0.9)
"""The first path of weights. At 1, the typical shift is as large as a true label's gain."""
_STEPS = ((-0.16, 0.2, 0.6), (-0.08, 0.08, 0.35))
"""Two more rounds step from the best candidate so far, by these shares of its strength."""
_PROXIES = 4
"""This many are left out one at a time, and then together. Further ones seldom matter."""
_ROUNDING = 1e-12
_NEAR = 0.04
"""Weights that differ from a tried candidate's by less than this share would tell nothing new."""
_AIM = 0.8
"""The share of each tolerance that is aimed at. A model that is fitted on all of `train` loses a
little more than those of the folds do."""
_CAUTION = 3
"""The chance of passing counts to this power in the choice, since a failure leaves nothing."""
_WINDOW = 0.15
"""Accuracy is judged over the cut-offs within this share of people on either side of the real one.
That halves its noise, by which the best of many candidates would otherwise be chosen."""


class Fold(NamedTuple):
    """Positions in `train`."""

    fitting: IntArray
    set_aside: IntArray


class Answers(NamedTuple):
    """One candidate's answers for the rows set aside, fold after fold."""

    accepted: BoolArray
    rank: FloatArray
    """Each score's rank within its fold, from 0 to 1, since each fold has its own model."""
    charged: FloatArray
    """The burden that AWB counts. It is zero unless the search narrows AWB."""


@dataclass(frozen=True)
class Trial:
    """One candidate on the rows set aside."""

    variant: Variant
    strength: float
    """The root mean square of the rows' shifts."""
    decisions: Decisions
    pair_gaps: FloatArray
    """The gap of each pair of groups. It is zero for a pair that is too small to test."""
    gap: float
    """The mean width of those gaps, with larger groups counting for more."""
    chances: Mapping[str, float]
    """For each condition of the holdout's test, the logarithm of the chance that it holds."""

    @property
    def log_chance(self) -> float:
        return sum(self.chances.values())


@dataclass(frozen=True)
class Trials:
    """Fits candidates on folds of `train`, and measures them on the rows that each sets aside."""

    refitter: Refitter
    tolerances: Tolerances
    holdout_rows: int
    searcher: Searcher
    effort: Effort

    def run(self, moves: Sequence[str], grid: Sequence[Mapping[str, Any]]) -> list[Trial]:
        """Every candidate in the order tried. The first is a plain refit of the champion."""
        trials = [self._plain]
        start = Variant(left_out=self.refitter.sensitive_inputs)
        if start.left_out:
            trials += self._try([start], "Leaving out the sensitive features")
        origin, variants = trials[-1], []
        if "weights" in moves:
            variants += self._path(origin, [self._shift_scale * step for step in _STRENGTHS])
        if "features" in moves and origin.gap > 0:
            proxies = self.refitter.proxies(tuple(self._direction(origin)))[:_PROXIES]
            sets = [[j] for j in proxies] + [proxies[:n] for n in range(2, len(proxies) + 1)]
            variants += [replace(start, left_out=(*start.left_out, *own)) for own in sets]
        if "settings" in moves:
            variants += [replace(start, settings=settings) for settings in grid]
        trials += self._try(variants, "Trying candidates")
        for steps in _STEPS if "weights" in moves and len(trials) > 1 else ():
            best = trials[choose(trials)]
            scale = best.strength or self._shift_scale * _STRENGTHS[-2]
            path = self._path(best, [scale * step for step in steps if step > 0 or best.strength])
            path = [one for one in path if not any(self._is_near(one, own) for own in trials)]
            trials += self._try(path, "Refining the best candidate")
        return trials

    @cached_property
    def folds(self) -> list[Fold]:
        """Each class is spread evenly over the folds, and a person's rows stay together."""
        people, order = self.refitter.people, self.refitter.order
        person = np.arange(len(order)) if people.person is None else people.person[order]
        person = pd.factorize(person)[0]
        label = people.true_class[order][np.unique(person, return_index=True)[1]]
        count = max(_FOLDS, -(-len(order) // _MOST_SET_ASIDE))
        fold = (np.argsort(np.argsort(label, kind="stable")) % count)[person]
        # A strict encoder must meet every category, so one person with each is never set aside.
        firsts = np.isin(order, self.refitter.trainer.one_of_each_category(order))
        fold[np.isin(person, person[firsts])] = -1
        used = min(_FOLDS, -(-_ENOUGH_SET_ASIDE * count // len(order)))
        folds = [Fold(order[fold != at], order[fold == at]) for at in range(used)]
        if not all(len(one.set_aside) for one in folds):
            raise InputError(
                "train has too few people to set any aside, since each has a category of their "
                "own. Merge rare categories, or give more rows."
            )
        return folds

    @cached_property
    def sample(self) -> Sample:
        """The rows set aside, with the champion's own decisions."""
        rows = np.concatenate([fold.set_aside for fold in self.folds])
        whole = self.refitter.people.sample()
        arrays = {
            name: own[rows] for name, own in vars(whole).items() if isinstance(own, np.ndarray)
        }
        return replace(whole, groups=whole.groups.take(rows), **arrays)

    @cached_property
    def _pair_weights(self) -> FloatArray:
        """How much each pair's gap counts, which rises with the size of both its groups."""
        sample = self.sample
        counted = sample.rows(self.refitter.measure.among)
        sizes, (one, other) = sample.groups.take(counted).weights, sample.pairs
        weights = stratum_weights(sizes[one], sizes[other])
        weights *= ~paired.too_small(sample, counted)
        if not weights.any():
            whom = "people" if self.refitter.measure.among == "people" else "actual positives"
            raise InputError(
                f"train has no two groups with min_group_size={sample.min_group_size} {whom} "
                "each to compare. Give more rows, merge small groups or use fewer controls."
            )
        shares: FloatArray = weights / weights.sum()
        return shares

    @cached_property
    def _plain_fits(self) -> list[UncutModel]:
        return [self.refitter.fit(Variant(), fold.fitting) for fold in self.folds]

    @cached_property
    def _approved(self) -> list[BoolArray]:
        """Whom a plain refit approves in each fold. The champion has seen those rows already."""
        people, approved = self.refitter.people, []
        for scorer, (fitting, set_aside) in zip(self._plain_fits, self.folds, strict=True):
            decided = self.refitter.like_champion(scorer, fitting).predict(people.rows[set_aside])
            approved.append(people.model.is_favorable(decided))
        return approved

    @cached_property
    def _plain(self) -> Trial:
        return self._measured(Variant(), self._answers(self._plain_fits, self._approved))

    @property
    def _shift_scale(self) -> float:
        """Shifting only the actual positives moves a score half as far, so shifts are doubled."""
        return 1.0 if self.refitter.measure.among == "people" else 2.0

    def _direction(self, trial: Trial) -> FloatArray:
        """The shifts, of strength 1, that favour each group as far as it is still worse off.

        For two groups, each one's shift is in inverse proportion to its share.
        """
        sample, measure = self.sample, self.refitter.measure
        behind = self._pair_weights * trial.pair_gaps * (-1 if measure.higher_is_better else 1)
        sizes = sample.groups.take(sample.rows(measure.among)).weights
        ours, theirs = (np.bincount(side, behind, len(sizes)) for side in sample.pairs)
        shifts = np.nan_to_num(ratio(ours - theirs, sizes))
        return shifts / (self._strength(tuple(shifts)) or 1)

    def _strength(self, shifts: tuple[float, ...]) -> float:
        own = self.refitter.row_shifts(shifts)[self.refitter.counted]
        return float(np.sqrt(np.sort(own**2).mean()))

    def _path(self, origin: Trial, steps: Sequence[float]) -> list[Variant]:
        """Variants of `origin` whose weights lean further against the gaps that it leaves."""
        direction = self._direction(origin)
        start = np.array(origin.variant.shifts or 0.0)
        return [
            replace(origin.variant, shifts=tuple((start + step * direction).round(6).tolist()))
            for step in steps
            if direction.any()
        ]

    def _is_near(self, variant: Variant, trial: Trial) -> bool:
        tried = trial.variant
        if (
            not tried.shifts
            or variant.left_out != tried.left_out
            or variant.settings is not tried.settings
        ):
            return False
        apart = self._strength(tuple(np.subtract(variant.shifts, tried.shifts)))
        return apart < _NEAR * trial.strength

    def _try(self, variants: Sequence[Variant], task: str) -> list[Trial]:
        # Workers are sent the folds and the refitter, and none of the trials so far.
        bare = replace(self, effort=replace(self.effort, n_jobs=1, progress=False))
        jobs = [(variant, self._approved) for variant in variants]
        answers = in_parallel(
            task, bare._fit_and_ask, jobs, [1] * len(jobs), self.effort, "candidates"
        )
        return [self._judged(self._measured(*pair)) for pair in zip(variants, answers, strict=True)]

    def _fit_and_ask(
        self, variant: Variant, approved: Sequence[BoolArray], heartbeat: Heartbeat | None
    ) -> Answers:
        fits = (self.refitter.fit(variant, fold.fitting) for fold in self.folds)
        return self._answers(fits, approved, heartbeat)

    def _answers(
        self,
        fits: Iterable[UncutModel],
        approved: Sequence[BoolArray],
        heartbeat: Heartbeat | None = None,
    ) -> Answers:
        """Ask each fold's model, at the cut-off that approves as many as `approved`."""
        parts = []
        for scorer, (_, set_aside), as_many in zip(fits, self.folds, approved, strict=True):
            cut = approving_as_many(scorer, self.refitter.people, set_aside, as_many)
            rank = pd.Series(cut.scores).rank(pct=True).to_numpy()
            parts.append((cut.accepted, rank, self._charged(scorer, cut.cutoff, set_aside)))
            if heartbeat is not None:
                heartbeat(len(parts) / len(approved))
        return Answers(*map(np.concatenate, zip(*parts, strict=True)))

    def _charged(self, scorer: UncutModel, cutoff: float, rows: IntArray) -> FloatArray:
        """The burden that AWB counts for each of these rows, if the search is to narrow AWB."""
        refitter, people = self.refitter, self.refitter.people
        charged = np.zeros(len(people.rows))
        if refitter.measure.depends_on_rules:
            model = refitter.trainer.as_model(refitter.deciding(scorer, cutoff))
            predicted = people.predicted.copy()
            predicted[rows] = model.predict(people.rows[rows])
            who = rows[people.eligible[rows] & ~model.is_favorable(predicted[rows])]
            own = replace(people, optional_model=model, predicted=predicted, affected=who)
            least = search_affected(own, self.searcher, self.effort).least
            charged[who] = charged_burden(own.space, own.rows[who], least)
        return charged[rows]

    def _measured(self, variant: Variant, answers: Answers) -> Trial:
        """A candidate's own figures, with no `chances` yet."""
        accepted, rank, charged = answers
        sample = replace(self.sample, accepted=accepted, burden=charged, charged=charged)
        correct, weights = accepted == sample.eligible, self._pair_weights
        own = Decisions(sample, rank, correct.astype(float), sample.eligible.astype(float))
        gaps = np.nan_to_num(self._gaps(self._values(own))[0]) * (weights > 0)
        strength = self._strength(variant.shifts)
        return Trial(variant, strength, own, gaps, float(weights @ np.abs(gaps)), {})

    def _values(self, decisions: Decisions) -> FloatArray:
        return decisions.sample.values(self.refitter.measure).values

    def _gaps(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each pair's gap in these values, and its standard error."""
        gap, low, high = paired.gaps_in(self.sample, values).difference
        return gap, (high - low) / (2 * z_for(self.sample.confidence))

    def _judged(self, trial: Trial) -> Trial:
        """Set a candidate against the plain refit, as the holdout will against the champion."""
        chances = self._chances_of_no_cost(trial.decisions)
        chances |= self._chances_of_fairer(trial.decisions, trial.pair_gaps)
        return replace(trial, chances=chances)

    def _error(self, statistic: Statistic) -> float:
        """A statistic's standard error on the rows set aside."""
        value, _, high = self.sample.interval(statistic)
        return float((high - value) / z_for(self.sample.confidence))

    def _chances_of_no_cost(self, own: Decisions) -> dict[str, float]:
        """The chances that the holdout finds each loss tolerable, and the approval rate near.

        The holdout allows a loss up to the tolerance, if its interval excludes twice as much. What
        it will measure differs from the estimate here by the noise of both sets of rows.
        """
        first, z = self._plain.decisions, z_for(self.sample.confidence)
        at_cutoff = own.less(first)
        estimates = at_cutoff | {ACCURACY.name: self._accuracy_change_near_cutoff(own)}
        chances = {}
        for name, tolerance in self.tolerances._asdict().items():
            holdout_error = self._error(at_cutoff[name]) * self._holdout_noise
            allowed_loss = min(_AIM * tolerance, 2 * tolerance - z * holdout_error)
            margin = allowed_loss + estimates[name].value
            if at_cutoff[name].value < -tolerance:
                # Whatever the nearby cut-offs say, a loss that is seen at the real one counts.
                margin = min(margin, tolerance + at_cutoff[name].value)
            noise = np.hypot(self._error(estimates[name]), holdout_error)
            chances[name] = float(_log_chance(margin, noise))
        rate, first_rate = (one.figures[APPROVAL_RATE.name].value for one in (own, first))
        chances[APPROVAL_RATE.name] = -np.inf if approves_far_from(rate, first_rate) else 0.0
        return chances

    def _accuracy_change_near_cutoff(self, own: Decisions) -> Statistic:
        """A candidate's accuracy less the plain refit's, averaged over cut-offs in `_WINDOW`."""
        first = self._plain.decisions
        rate = first.figures[APPROVAL_RATE.name].value
        window = max(min(_WINDOW, rate / 2, (1 - rate) / 2), 1e-9)
        # Scores are ranks here. This is the share of those cut-offs that approve a row, less 1/2.
        ours, theirs = (np.clip((one.score - 1 + rate) / window, -1, 1) / 2 for one in (own, first))
        gain_if_approved = 2 * own.good - 1
        return self.sample.mean((ours - theirs) * gain_if_approved)

    def _chances_of_fairer(self, own: Decisions, gaps: FloatArray) -> dict[str, float]:
        """The chances that the holdout finds some gap narrower, and none wider.

        It makes two tests for each pair: of the first gap less the candidate's, and of their sum.
        The gap is narrower if both are significant and have the sign of the first gap.
        """
        tested, first_gaps = self._pair_weights > 0, self._plain.pair_gaps
        corrected_alpha = (1 - self.sample.confidence) / tested.sum()
        before, after = self._values(self._plain.decisions), self._values(own)
        right_way, either_way = [], []
        for values, sides in ((before - after, 2), (before + after, 1)):
            estimate, error = self._gaps(values)
            least_significant = -ndtri(corrected_alpha / sides) * error * self._holdout_noise
            noise = error * np.hypot(1, self._holdout_noise)
            estimate = np.where(first_gaps < 0, -estimate, estimate)
            right_way.append(_log_chance(estimate - least_significant - _ROUNDING, noise))
            either_way.append(_log_chance(np.abs(estimate) - least_significant - _ROUNDING, noise))
        # Both tests must pass, so the less likely one stands for the two.
        narrower, changed = np.min(right_way, axis=0), np.min(either_way, axis=0)
        unchanged = np.log1p(-np.exp(changed).clip(max=1 - _ROUNDING))
        has_grown = tested & (np.abs(gaps) > np.abs(first_gaps))
        return {
            "narrowing": float(narrower[tested].max()),
            "widening": float(unchanged[has_grown].min(initial=0)),
        }

    @property
    def _holdout_noise(self) -> float:
        """A standard error on the holdout, over the same one on the rows set aside."""
        return float(np.sqrt(len(self.sample.accepted) / self.holdout_rows))


def choose(trials: Sequence[Trial]) -> int:
    """The candidate that narrows the gap most, after allowing for its chance of being confirmed.

    The first trial is the plain refit, which is chosen only if there is no other.
    """

    def promise(at: int) -> float:
        narrowed = max(trials[0].gap - trials[at].gap, _ROUNDING)
        return float(np.log(narrowed) + _CAUTION * trials[at].log_chance)

    return max(range(1, len(trials)), key=promise, default=0)


def _log_chance(margin: Any, noise: Any) -> FloatArray:
    """The logarithm of the chance that normal noise leaves a margin above zero."""
    chance: FloatArray = log_ndtr((margin + _ROUNDING / 2) / np.maximum(noise, _ROUNDING**2))
    return np.where(np.isnan(chance), -np.inf, chance)
