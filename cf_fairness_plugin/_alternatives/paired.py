"""Compare models on the same people, so that what they agree on adds no noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, ratio
from cf_fairness_plugin._core.groups import FEWEST, comparable, key_index
from cf_fairness_plugin._stats import uncertainty
from cf_fairness_plugin._stats.sample import Sample


class Figure(NamedTuple):
    """A figure of one model, and each row's part in its sampling error (the delta method)."""

    value: float
    influence: FloatArray


def figures(sample: Sample, correct: BoolArray) -> dict[str, Figure]:
    """A model's accuracy and approval rate, and its two disparities where they are largest."""
    measures = sample.measures()
    approved, charged = measures["approval_rate"].values, measures[sample.level].values
    impact = [_quotient(*ends) for ends in _extremes(sample, approved)]
    gaps = [
        Figure(high.value - low.value, high.influence - low.influence)
        for low, high in _extremes(sample, charged)
    ]
    unknown = Figure(np.nan, np.full(len(correct), np.nan))
    return {
        "accuracy": _mean(correct.astype(float)),
        "approval_rate": _mean(approved),
        "adverse_impact_ratio": min(
            (one for one in impact if one is not None), key=lambda one: one.value, default=unknown
        ),
        f"{sample.level}_gap": max(gaps, key=lambda one: one.value, default=unknown),
    }


def differences(by_model: Mapping[Any, Mapping[str, Figure]], sample: Sample) -> pd.DataFrame:
    """Each later model's figures less the first's, with paired intervals."""
    (_, first), *others = by_model.items()
    person = np.arange(len(sample.accepted)) if sample.person is None else sample.person
    rows = {}
    for name, own in others:
        for measure, figure in own.items():
            parts = np.bincount(person, figure.influence - first[measure].influence)
            margin = _z(sample) * np.sqrt(np.sort(parts**2).sum())
            change = figure.value - first[measure].value
            rows[name, measure] = change, change - margin, change + margin
    index = key_index(list(rows), ["model", "measure"])
    return pd.DataFrame(list(rows.values()), index, ["difference", "low", "high"])


def gap_changes(samples: Mapping[Any, Sample], score: FloatArray) -> pd.DataFrame:
    """How each later model changes each gap between two groups, under one correction.

    `score` is the first model's, to find its gaps at other cut-offs.
    """
    (_, first), *others = samples.items()
    one, other = first.pairs
    keys = first.groups.keys
    names, parts = [], []
    for name, sample in others:
        as_many = _approving(first.accepted, score, int(sample.accepted.sum()))
        matched = _gaps(first, as_many, one, other)
        for measure, at_its_rate in (("approval_rate", matched), (first.level, np.nan)):
            names += [
                (name, *keys[a], keys[b][1], measure) for a, b in zip(one, other, strict=True)
            ]
            change = _gap_change(first, sample, measure, one, other)
            parts.append(change.assign(matched_gap=at_its_rate))
    index = key_index(names, ["model", "feature", "group", "other", "measure"])
    table = pd.concat(parts).set_axis(index).iloc[np.lexsort(index.codes[::-1])].copy()
    for prefix in ("", "relative_"):
        p = uncertainty.holm(table[f"{prefix}p_value"].mask(table["small"]).to_numpy())
        table[f"{prefix}p_value"] = p
        table[f"{prefix}trend"] = table[f"{prefix}trend"].where(p < 1 - first.confidence, "unclear")
    # The test bounds what one person counts for, and a finding must also be true of the figures.
    grown = table["gap"].abs() - table["first_gap"].abs()
    agrees = np.where(table["trend"] == "wider", grown > 0, grown < 0)
    return table.assign(trend=table["trend"].where(agrees, "unclear"))


def _approving(accepted: BoolArray, score: FloatArray, count: int) -> FloatArray:
    """Each row's chance of approval at a cut-off that approves `count`. Ties share the places."""
    ranked = np.column_stack([~accepted, -score.round(9)])
    _, level, size = np.unique(ranked, axis=0, return_inverse=True, return_counts=True)
    chance: FloatArray = np.clip((count - (np.cumsum(size) - size)) / size, 0, 1)[level.ravel()]
    return chance


def _gaps(sample: Sample, values: FloatArray, one: IntArray, other: IntArray) -> FloatArray:
    tally = sample.tally(values)
    means = ratio(tally.total, tally.count)[:, 0]
    gaps: FloatArray = means[one] - means[other]
    return gaps


def _gap_change(
    first: Sample, sample: Sample, measure: str, one: IntArray, other: IntArray
) -> pd.DataFrame:
    before, after = (own.measures()[measure] for own in (first, sample))
    first_gap, gap = (_gaps(first, own.values, one, other) for own in (before, after))
    change = first.tally(after.values - before.values)
    spread = change.spread(np.nan_to_num(ratio(change.total, change.count)))
    variance = ratio(spread, change.count * (change.count - 1))[:, 0]
    margin = _z(first) * np.sqrt(variance[one] + variance[other])

    tested = [before.values, after.values]
    if before.scores is not None and after.scores is not None:
        # Both are capped alike, so that one large burden can neither make nor hide a finding.
        cap = np.nan_to_num([before.scores, after.scores]).max()
        tested = [np.minimum(values, cap) for values in tested]
    relative = [_per_level(values, is_rate=before.scores is None) for values in tested]
    people = first.head_count(~np.isnan(before.values))[:, 0].round(6)
    columns = {
        "first_gap": first_gap,
        "gap": gap,
        "difference": gap - first_gap,
        "low": gap - first_gap - margin,
        "high": gap - first_gap + margin,
    }
    for prefix, (was, now) in (("", tested), ("relative_", relative)):
        columns[f"{prefix}p_value"], columns[f"{prefix}trend"] = _trend(first, was, now, one, other)
    small = np.minimum(people[one], people[other]) < first.min_group_size
    return pd.DataFrame(columns).assign(small=small)


def _trend(
    sample: Sample, before: FloatArray, after: FloatArray, one: IntArray, other: IntArray
) -> tuple[FloatArray, Any]:
    """The p-value that two gaps are equally wide, whichever way each runs, and how they differ.

    A gap b is narrower than a gap a when a - b and a + b have the same sign, so both are tested.
    A model that only turns a gap around is then no fairer.
    """
    (less, p_less), (plus, p_plus) = (
        uncertainty.score_test(tally.take(one), tally.take(other))
        for tally in (sample.tally(before - after), sample.tally(before + after))
    )
    p = np.nan_to_num(np.maximum(p_less, p_plus), nan=1)
    return p, np.where(less * plus > 0, "narrower", "wider")


def _per_level(values: FloatArray, *, is_rate: bool) -> FloatArray:
    """Values over their mean, so that gaps compare as ratios do. A rate takes its rarer side."""
    level = np.nan_to_num(_mean(values).value)
    level = min(level, 1 - level) if is_rate else level
    return values / level if level > 0 else values * 0


def _mean(values: FloatArray) -> Figure:
    """The mean of the values that are not NaN."""
    known = np.sort(values[~np.isnan(values)])
    value = float(known.mean()) if len(known) else np.nan
    return Figure(value, np.nan_to_num(values - value) / max(len(known), 1))


def _quotient(low: Figure, high: Figure) -> Figure | None:
    if not high.value:
        return None
    value = low.value / high.value
    return Figure(value, (low.influence - value * high.influence) / high.value)


def _extremes(sample: Sample, values: FloatArray) -> list[tuple[Figure, Figure]]:
    """For each sensitive feature, the means of its lowest and its highest group.

    A group of one or two people never counts, since the figure would be theirs.
    """
    groups, tally = sample.groups, sample.tally(values)
    people = sample.head_count(~np.isnan(values))[:, 0].round(6)
    used = comparable(groups.keys, people >= FEWEST, people < sample.min_group_size)
    means, ends = ratio(tally.total, tally.count)[:, 0], []
    for member in groups.member.T:
        own = np.intersect1d(member, np.flatnonzero(used))
        if len(own) > 1:
            lowest, *_, highest = own[np.argsort(means[own], kind="stable")]
            low, high = (_mean(np.where(member == at, values, np.nan)) for at in (lowest, highest))
            ends.append((low, high))
    return ends


def _z(sample: Sample) -> float:
    return float(ndtri((1 + sample.confidence) / 2))
