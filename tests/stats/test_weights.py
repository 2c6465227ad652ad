"""Weighted and probable groups on arrays, against other libraries and against simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._stats.comparison import compare
from cf_fairness_plugin._stats.disparities import by_group, compare_groups
from cf_fairness_plugin._stats.sample import Sample, Values

KEYS = ("g", "a"), ("g", "b"), ("g", "c")


def drawn(seed, size=900, *, probable=False, weighted=False, rejected=(0.5, 0.3, 0.3)):
    """Three groups, whose rate of rejection follows the true group."""
    rng = np.random.default_rng(seed)
    chance = rng.dirichlet([0.3, 0.5, 0.2], size)
    group = (rng.random((size, 1)) > chance.cumsum(axis=1)[:, :-1]).sum(axis=1)
    accepted, positive = rng.random(size) > np.take(rejected, group), rng.random(size) < 0.8
    burden = np.where(positive & ~accepted, rng.lognormal(-2, 0.7, size), 0)
    groups = Groups(KEYS, group[:, None], weight=rng.lognormal(size=size) if weighted else None)
    if probable:
        member = np.tile(np.arange(3), (size, 1))
        groups = replace(groups, member=member, chance=chance, probable=("g",))
    return Sample(groups, accepted, positive, burden, np.minimum(burden, 2), 2)


def taken(sample, rows, **changes):
    arrays = {n: getattr(sample, n)[rows] for n in ("accepted", "positive", "burden", "charged")}
    return replace(sample, groups=sample.groups.take(rows), **arrays, **changes)


def tables(sample):
    return by_group(sample), *compare_groups(sample)


def test_weighted_rates_equal_fairlearns():
    metrics, sample = pytest.importorskip("fairlearn.metrics"), drawn(0, weighted=True)
    rates = {"approval_rate": metrics.selection_rate, "fnr": metrics.false_negative_rate}
    expected = metrics.MetricFrame(
        metrics=rates,
        y_true=sample.positive,
        y_pred=sample.accepted,
        sensitive_features=sample.groups.member[:, 0],
        sample_params={name: {"sample_weight": sample.groups.weight} for name in rates},
    )
    np.testing.assert_allclose(by_group(sample)[list(rates)], expected.by_group)


@pytest.mark.parametrize("design", ["plain", "weights", "weights, strata and persons"])
def test_the_linear_estimate_and_its_test_are_statsmodels(design):
    sm = pytest.importorskip("statsmodels.api")
    sample = drawn(1, 3_000, probable=True, weighted="weights" in design, rejected=(0.36, 0.3, 0.3))
    columns, robust = sample.groups.chance, {"cov_type": "HC0"}
    if "strata" in design:
        stratum = (columns[:, 0] + np.resize([0, 0.4, 0.8], 3_000) > 0.7).astype(np.intp)
        person = np.arange(3_000).repeat(2)
        sample = taken(sample, person, person=person, stratum=stratum[person])
        columns = np.column_stack([sample.groups.chance, sample.stratum])
        robust = {"cov_type": "cluster", "cov_kwds": {"groups": person, "use_correction": False}}
    weight = 1 if sample.groups.weight is None else sample.groups.weight
    fitted = sm.WLS(sample.accepted.astype(float), columns, weight).fit(**robust)
    expected = fitted.t_test(np.array([1, -1, 0, 0])[: columns.shape[1]])
    gap = compare_groups(sample)[1].loc["g", "a", "b", "approval_rate"]
    assert gap.linear_difference == pytest.approx(expected.effect[0])
    # The pooled variance is taken where it is larger than the sandwich one.
    assert 0.999 * expected.pvalue <= gap.p_uncorrected <= expected.pvalue**0.85
    low, high = expected.conf_int()[0]
    assert gap.low <= low < high <= gap.high


def test_a_rate_among_some_people_is_a_ratio_of_two_estimates_over_everyone():
    sample = drawn(2, 2_000, probable=True)
    chance, parts = sample.groups.chance, compare_groups(sample)[1].loc["g", "a", "b"]
    for name, total, count in (
        ("fnr", sample.affected, sample.positive),
        ("burden", sample.burden, sample.served),
    ):
        weighted = (total @ chance) / (count @ chance)
        linear = np.divide(
            *(np.linalg.lstsq(chance, 1.0 * y, rcond=None)[0] for y in (total, count))
        )
        assert parts.difference[name] == pytest.approx(weighted[0] - weighted[1])
        assert parts.linear_difference[name] == pytest.approx(linear[0] - linear[1])


@pytest.mark.parametrize("probable", [False, True])
def test_weights_count_like_repeated_rows_and_their_scale_changes_nothing(probable):
    sample, copies = drawn(3, probable=probable), np.resize([1, 1, 2, 5, 0, 3], 900)
    sample = replace(sample, stratum=np.arange(900) % 4)
    weighted, scaled = (
        tables(replace(sample, groups=replace(sample.groups, weight=scale * copies)))
        for scale in (1.0, 1e-4)
    )
    rows = np.arange(900).repeat(copies)
    repeated = tables(taken(sample, rows, stratum=sample.stratum[rows]))
    for ours, theirs, other_scale in zip(weighted, repeated, scaled, strict=True):
        figures = ours.filter(regex="(rate|fnr|burden|awb|difference|ratio|value_.*)$").columns
        figures = figures.drop(["p_value"], errors="ignore")
        pd.testing.assert_frame_equal(ours[figures], theirs[figures])
        pd.testing.assert_frame_equal(ours, other_scale)
    assert weighted[0].n_people.sum() == pytest.approx(900)
    assert weighted[2].p_uncorrected.min() > 100 * repeated[2].p_uncorrected.min()


@pytest.mark.parametrize("probable", [False, True])
def test_each_person_twice_over_is_no_more_evidence(probable):
    once, person = drawn(4, probable=probable, weighted=True), np.arange(900).repeat(2)
    ours, theirs = (compare_groups(one)[1] for one in (once, taken(once, person, person=person)))
    pd.testing.assert_frame_equal(ours, theirs, rtol=0.02)


def test_one_heavy_row_makes_no_finding_and_counts_for_few_people():
    sample = drawn(5, rejected=(0.05, 0.05, 0.05))
    weight = np.ones(900)
    weight[np.flatnonzero(sample.affected & (sample.groups.member[:, 0] == 0))[0]] = 40
    heavy = replace(sample, groups=replace(sample.groups, weight=weight))
    gaps, parts = compare_groups(heavy)
    assert parts.difference["g", "a", "b", "approval_rate"] < -0.08
    assert (pd.concat([gaps.p_uncorrected, parts.p_uncorrected]).dropna() > 0.05).all()
    own, effective = weight[sample.groups.member[:, 0] == 0], heavy.effective_count(weight > 0)
    assert effective[0, 0] == pytest.approx(own.sum() ** 2 / (own**2).sum())


def test_probabilities_that_are_the_same_for_everyone_tell_nothing():
    sample = drawn(6, probable=True)
    flat = replace(sample.groups, chance=np.tile([0.2, 0.5, 0.3], (900, 1)))
    groups, _, parts = tables(replace(sample, groups=flat))
    assert parts.p_value.isna().all()
    assert groups[["fnr_low", "fnr_high"]].to_numpy().tolist() == [[0, 1]] * 3


@pytest.mark.parametrize("probable", [False, True])
def test_a_test_keeps_its_level_and_an_interval_its_coverage(probable):
    """The first two groups differ by 20 points in approvals, and the last two not at all."""
    false, covered = [], []
    for seed in range(900):
        sample = drawn(seed, 600, probable=probable, weighted=True)
        values = Values(sample.accepted.astype(float), 1, is_rate=True)
        result = compare(sample, values, np.array([0, 1]), np.array([1, 2]))
        covered.append(result.difference.low[0] <= -0.2 <= result.difference.high[0])
        false.append(result.p_value[1] < 0.05)
    assert np.mean(false) <= 0.07
    assert np.mean(covered) >= 0.93


def test_a_paired_interval_is_that_of_each_rows_difference():
    sample = drawn(7)
    before, after = sample.accepted.astype(float), (sample.accepted | (sample.burden > 0.3)) * 1.0
    value, _, high = sample.interval(sample.mean(after) - sample.mean(before))
    assert value == pytest.approx((after - before).mean())
    assert high - value == pytest.approx(1.96 * (after - before).std() / 30, rel=1e-3)
