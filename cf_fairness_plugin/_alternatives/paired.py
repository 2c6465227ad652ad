"""Compare models on the same people, so that what they agree on adds no noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._alternatives.figures import (
    AUC,
    figures_for,
)
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.groups import FEWEST, comparable, key_index
from cf_fairness_plugin._stats import uncertainty
from cf_fairness_plugin._stats.comparison import compare
from cf_fairness_plugin._stats.disparities import small_pairs
from cf_fairness_plugin._stats.measures import APPROVAL, MEASURES, Measure
from cf_fairness_plugin._stats.sample import Sample, Values
from cf_fairness_plugin._stats.uncertainty import Statistic

TRENDS = ["trend", "relative_trend"]
"""The columns that say whether a gap changes in itself, and as a ratio."""


@dataclass(frozen=True)
class Decisions:
    """One model's answers for the people compared. Arrays have an entry for each row."""

    sample: Sample
    score: FloatArray
    """It rises with the model's favour, and is minus infinity where a knock-out applies."""
    correct: FloatArray
    """1 where the model gives the true label, 0 where it does not, and NaN without a label."""
    good: FloatArray
    """1 where the true label is favourable, 0 where it is not, and NaN without a label."""

    @cached_property
    def has_scores(self) -> bool:
        """Whether the scores say more than yes or no."""
        return len(np.unique(self.score[np.isfinite(self.score)])) > 2

    @property
    def approved(self) -> FloatArray:
        return self.sample.accepted.astype(np.float64)

    @cached_property
    def figures(self) -> dict[str, Statistic]:
        """The model's own figures, by name."""
        return {figure.name: figure.of(self) for figure in figures_for(self.sample.gap_measure)}

    def lowest_ratio(self, measure: Measure) -> Statistic:
        """One group's mean over another's, for the pair where that is lowest."""
        ratios = (low / high for low, high in _extremes(self.sample, measure) if high.value)
        return min(ratios, key=lambda one: one.value, default=self._unknown)

    def widest_gap(self, measure: Measure) -> Statistic:
        """One group's mean less another's, for the pair where that is highest."""
        gaps = (high - low for low, high in _extremes(self.sample, measure))
        return max(gaps, key=lambda one: one.value, default=self._unknown)

    @property
    def _unknown(self) -> Statistic:
        return self.sample.mean(np.full(len(self.score), np.nan))

    def auc(self, score: FloatArray) -> Statistic:
        """The chance that a good case scores above a bad one, with DeLong's influence."""
        weight = self.sample.groups.weight
        levels, level = np.unique(score, return_inverse=True)
        order = self.sample.groups.order_by(score)

        def share_below(rows: BoolArray) -> FloatArray:
            """For each row, the share of `rows` with a lower score. A tie counts as half."""
            mass = rows * (1.0 if weight is None else weight)
            mass = np.bincount(level[order], mass[order], len(levels))
            share: FloatArray = (np.cumsum(mass) - mass / 2)[level] / (mass.sum() or np.nan)
            return share

        good, bad = self.good == 1, self.good == 0
        of_good = self.sample.mean(np.where(good, share_below(bad), np.nan))
        of_bad = self.sample.mean(np.where(bad, 1 - share_below(good), np.nan))
        return Statistic(of_good.value, of_good.influence + of_bad.influence)

    def less(self, first: Decisions) -> dict[str, Statistic]:
        """Each figure less the first model's.

        If either model has no scores, the AUC of both is that of their decisions.
        """
        changes = {name: own - first.figures[name] for name, own in self.figures.items()}
        if self.has_scores != first.has_scores:
            ours, theirs = (one.auc(one.approved) for one in (self, first))
            changes[AUC.name] = ours - theirs
        return changes

    def swaps(self, first: Decisions) -> dict[str, BoolArray]:
        """The swap set: who is approved only by this model, and who only by the first."""
        now, before = self.sample.accepted, first.sample.accepted
        return {"swapped_in": now & ~before, "swapped_out": before & ~now}


def differences(models: Mapping[Any, Decisions]) -> pd.DataFrame:
    """Each later model's figures less the first's, with paired intervals."""
    (_, first), *others = models.items()
    rows = {
        (name, measure): tuple(first.sample.interval(change))
        for name, own in others
        for measure, change in own.less(first).items()
    }
    index = key_index(list(rows), ["model", "measure"])
    return pd.DataFrame(list(rows.values()), index, ["difference", "low", "high"])


def gap_changes(
    samples: Mapping[Any, Sample], score: FloatArray, families: Sequence[Sequence[str]]
) -> pd.DataFrame:
    """How each later model changes each gap between two groups.

    Each of `families` lists measures that share one correction. `score` is the first model's,
    from which its gaps at other cut-offs are found.
    """
    (_, first), *others = samples.items()
    keys, (one, other) = first.groups.keys, first.pairs
    measures = [name for name in MEASURES if any(name in family for family in families)]
    names, parts = [], []
    for name, sample in others:
        as_many = gaps_in(first, _approving_as_many(first, score, sample)).difference.value
        for measure in measures:
            names += [
                (name, *keys[a], keys[b][1], measure) for a, b in zip(one, other, strict=True)
            ]
            matched = as_many if measure == APPROVAL.name else np.nan
            parts.append(gap_change(first, sample, measure).assign(matched_gap=matched))
    index = key_index(names, ["model", "feature", "group", "other", "measure"])
    table = pd.concat(parts).set_axis(index).iloc[np.lexsort(index.codes[::-1])].copy()
    for prefix in ("", "relative_"):
        p = table[f"{prefix}p_value"].mask(table["small"]).to_numpy(copy=True)
        for family in families:
            own = table.index.get_level_values("measure").isin(family)
            p[own] = uncertainty.holm(p[own])
        table[f"{prefix}p_value"] = p
        table[f"{prefix}trend"] = table[f"{prefix}trend"].where(p < 1 - first.confidence, "unclear")
    # The test bounds what one person counts for, and a finding must also be true of the figures.
    grown = table["gap"].abs() - table["first_gap"].abs()
    agrees = np.where(table["trend"] == "wider", grown > 0, grown < 0)
    return table.assign(trend=table["trend"].where(agrees, "unclear"))


def gap_change(first: Sample, sample: Sample, measure: str) -> pd.DataFrame:
    """For each pair of groups: one measure's gap under both models, and the tests of its change."""
    before, after = (own.values(MEASURES[measure]) for own in (first, sample))
    first_gap, gap = (gaps_in(first, own.values).difference.value for own in (before, after))
    change = gaps_in(first, after.values - before.values).difference
    tested = [before.values, after.values]
    if before.scores is not None and after.scores is not None:
        # Both are cut to one fence, so that a large burden can neither make nor hide a finding.
        fence = np.nan_to_num([before.scores, after.scores]).max()
        tested = [np.minimum(values, fence) for values in tested]
    relative = [_over_their_mean(first, values, is_rate=before.is_rate) for values in tested]
    columns = {
        "first_gap": first_gap,
        "gap": gap,
        "difference": gap - first_gap,
        "low": change.low,
        "high": change.high,
    }
    for prefix, (was, now) in (("", tested), ("relative_", relative)):
        columns[f"{prefix}p_value"], columns[f"{prefix}trend"] = _trend(first, was, now)
    small = too_small(first, ~np.isnan(before.values))
    return pd.DataFrame(columns).assign(small=small)


def too_small(sample: Sample, counted: BoolArray) -> BoolArray:
    """Which pairs of groups have too few of these rows to be tested."""
    return small_pairs(sample, sample.effective_count(counted, sample.stratum), sample.stratum)


def gaps_in(sample: Sample, values: FloatArray) -> uncertainty.PairMeans:
    """The gap in these values for each pair of groups, among people alike in any controls."""
    return compare(sample, Values(values), *sample.pairs, sample.stratum)


def _approving_as_many(first: Sample, score: FloatArray, other: Sample) -> FloatArray:
    """Each row's chance of approval if the first model approved as many as the other.

    Rows with the same score share the places that are left.
    """
    weight = np.ones(len(score)) if first.groups.weight is None else first.groups.weight
    _, level = np.unique(np.column_stack([~first.accepted, -score]), axis=0, return_inverse=True)
    level, order = level.ravel(), np.argsort(weight, kind="stable")
    size = np.bincount(level[order], weight[order])
    left = np.sort(weight[other.accepted]).sum() - (np.cumsum(size) - size)
    chance: FloatArray = np.clip(left / np.where(size > 0, size, np.inf), 0, 1)[level]
    return chance


def _trend(sample: Sample, before: FloatArray, after: FloatArray) -> tuple[FloatArray, Any]:
    """The p-value that two gaps are equally wide, whichever way each runs, and how they differ.

    A gap b is narrower than a gap a when a - b and a + b have the same sign, so both are tested.
    A model that only turns a gap around is then no fairer. The first test fixes the sign that the
    second must show, so for a narrowing the second is one-sided.
    """
    less, plus = gaps_in(sample, before - after), gaps_in(sample, before + after)
    narrower = less.excess * plus.excess > 0
    p = np.maximum(less.p_value, np.where(narrower, plus.p_value / 2, plus.p_value))
    return np.nan_to_num(p, nan=1), np.where(narrower, "narrower", "wider")


def _over_their_mean(sample: Sample, values: FloatArray, *, is_rate: bool) -> FloatArray:
    """Values over their mean, so that gaps compare as ratios do. A rate takes its rarer side."""
    mean = np.nan_to_num(sample.mean(values).value)
    mean = min(mean, 1 - mean) if is_rate else mean
    return values / mean if mean > 0 else values * 0


def _extremes(sample: Sample, measure: Measure) -> list[tuple[Statistic, Statistic]]:
    """The lower and the higher mean of each pair of groups that could be the furthest apart.

    Those are a feature's lowest and highest group, or each of them with a named reference. A group
    of one or two people never counts, since the figure would be theirs.
    """
    groups, values = sample.groups, sample.values(measure).values
    people = sample.effective_count(~np.isnan(values))[:, 0].round(6)
    used = comparable(groups.keys, people >= FEWEST, people < sample.min_group_size)
    means, pairs = groups.mean(values), []
    for everyone in groups.features.values():
        own: IntArray = everyone[used[everyone]]
        if len(own) > 1:
            lowest, *_, highest = own[np.argsort(means[own], kind="stable")]
            reference = sample.references[lowest]
            if reference not in sample.named_references:
                pairs.append((lowest, highest))
            elif used[reference]:
                pairs += [(lowest, reference), (reference, highest)]
    return [(sample.mean(values, low), sample.mean(values, high)) for low, high in pairs]
