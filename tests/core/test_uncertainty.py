import numpy as np
import pandas as pd
import pytest
from scipy import stats

from builders import Formula, audit
from cf_fairness_plugin._core.uncertainty import Sample, holm, p_value, wilson

TRAIN = pd.DataFrame({"x": [0, 1_000], "y": [0, 1]})


def audit_of(x, groups, **options):
    rows = pd.DataFrame({"x": x, "sex": groups, "y": 1})
    return audit(TRAIN, Formula("x >= 600"), rows, ["x"], **options)


def test_intervals_match_a_plain_bootstrap_over_all_positives():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 1_000, 1_200)
    result, burden = audit_of(x, ["f"] * 500 + ["m"] * 700), np.maximum(600 - x, 0) / 1_000

    def plain(statistic, *samples):
        return stats.bootstrap(
            samples, statistic, method="percentile", vectorized=False, random_state=0
        ).confidence_interval

    row, gap = result.by_group.loc[("sex", "f")], result.gaps.iloc[0]
    assert (row.awb_low, row.awb_high) == pytest.approx(plain(np.mean, burden[:500]), abs=0.002)
    served = plain(lambda b: b[b > 0].mean(), burden[:500])
    assert (row.mean_burden_low, row.mean_burden_high) == pytest.approx(served, abs=0.002)
    difference = plain(lambda a, b: a.mean() - b.mean(), burden[:500], burden[500:])
    assert (gap.low, gap.high) == pytest.approx(difference, abs=0.003)


def test_the_false_negative_rates_noise_counts_even_where_burdens_are_equal():
    row = audit_of([500] * 20 + [900] * 80, "f").by_group.iloc[0]
    assert (row.awb_low, row.awb_high) == pytest.approx(
        stats.binom.ppf([0.025, 0.975], 100, 0.2) / 1_000, abs=0.0011
    )
    assert row.mean_burden_low == pytest.approx(row.mean_burden_high)


def test_a_small_group_is_shown_marked_and_never_significant():
    x, groups = [0] * 6 + [900] * 200, ["f"] * 6 + ["m"] * 200
    result = audit_of(x, groups)
    assert result.by_group.small.tolist() == [True, False]
    assert result.gaps.iloc[0][["n_group", "n_other", "small", "significant"]].tolist() == [
        6,
        200,
        True,
        False,
    ]
    assert audit_of(x, groups, min_group_size=5).gaps.significant.all()
    assert result.by_group.awb_high.iloc[1] > 0


def test_wilson_and_holm_agree_with_independent_answers():
    for count, size in ((0, 40), (7, 20), (9, 9)):
        expected = stats.binomtest(count, size).proportion_ci(method="wilson")
        assert np.ravel(wilson(np.array([count]), np.array([size]), 0.95)) == pytest.approx(
            expected
        )
    np.testing.assert_allclose(
        holm(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06]
    )


@pytest.mark.parametrize("sizes", [(30, 30), (30, 2_000), (300, 500)])
def test_skewed_burdens_seldom_give_a_false_finding(sizes):
    rng = np.random.default_rng(0)

    def sample(size):
        burden = rng.lognormal(sigma=1.5, size=rng.binomial(size, 0.1))
        return Sample(burden, burden > 0, size)

    assert np.mean([p_value(*map(sample, sizes)) < 0.05 for _ in range(1_000)]) <= 0.06


def test_the_planted_bias_is_found_on_the_right_side(least):
    gap = least.gaps.loc[("sex", "female", "male")]
    assert gap.significant
    assert 0 < gap.low < gap.difference < gap.high
