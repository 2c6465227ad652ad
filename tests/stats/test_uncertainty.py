import numpy as np
import pytest
from scipy import stats

from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._stats import uncertainty
from cf_fairness_plugin._stats.uncertainty import Tally


def tally(values, stratum=None, person=None):
    """Of one group."""
    size = len(values)
    groups = Groups((("g", 0),), np.zeros((size, 1), dtype=np.intp))
    stratum = np.zeros(size, dtype=np.intp) if stratum is None else stratum
    person = np.arange(size) if person is None else person
    return Tally.of(np.asarray(values, float), groups, stratum, stratum.max() + 1, person)


def cases(count, size):
    return tally(np.arange(size) < count)


@pytest.mark.parametrize(("count", "size"), [(0, 40), (1, 8), (7, 20), (9, 9), (300, 90_000)])
def test_a_rates_interval_is_clopper_and_pearsons(count, size):
    value, *ends = np.ravel(uncertainty.mean(cases(count, size), 1, 0.9))
    assert value == count / size
    assert ends == pytest.approx(stats.binomtest(count, size).proportion_ci(0.9), abs=1e-9)


def test_a_means_interval_is_the_bayesian_bootstraps_with_one_more_person():
    rng = np.random.default_rng(0)
    values = rng.beta(1, 4, 150) * (rng.random(150) < 0.4)
    weights = rng.dirichlet(np.ones(151), 20_000)
    expected = [np.quantile(weights @ [*values, end], q) for end, q in ((0, 0.025), (1, 0.975))]
    assert np.ravel(uncertainty.mean(tally(values), 1, 0.95))[1:] == pytest.approx(expected, 0.02)


@pytest.mark.parametrize("counts", [(12, 40, 30, 300), (3, 200, 19, 210), (50, 60, 41, 70)])
def test_the_exact_test_is_fishers_with_the_mid_p(counts):
    a, n, b, m = counts
    tails = [stats.fisher_exact([[a, n - a], [b, m - b]], side)[1] for side in ("less", "greater")]
    excess, p = uncertainty.exact_test(cases(a, n), cases(b, m))
    observed = sum(tails) - 1
    assert (excess[0] > 0, p[0]) == (a / n > b / m, pytest.approx(2 * min(tails) - observed))


def test_one_row_is_never_a_higher_rate():
    assert stats.fisher_exact([[1, 1], [2, 2_998]])[1] < 0.01
    assert uncertainty.exact_test(cases(1, 2), cases(2, 3_000))[1] == 1
    assert uncertainty.exact_test(cases(2_998, 3_000), cases(1, 2))[1] == 1
    assert np.isnan(uncertainty.exact_test(cases(1, 2), cases(0, 3_000))[1])


def test_the_score_test_on_ranks_is_mann_and_whitneys():
    one, other = np.random.default_rng(0).poisson([[3], [4]], (2, 40))
    ranks = stats.rankdata([*one, *other])
    expected = stats.mannwhitneyu(one, other, use_continuity=False, method="asymptotic").pvalue
    assert uncertainty.score_test(tally(ranks[:40]), tally(ranks[40:]))[1] == pytest.approx(
        expected
    )


def test_within_strata_the_test_and_the_ratio_are_mantel_and_haenszels():
    tables = pytest.importorskip("statsmodels.stats.contingency_tables")
    stratum = np.repeat([0, 1, 2], [20, 50, 90])
    rates = np.array([[0.3, 0.5, 0.8], [0.2, 0.3, 0.7]])[:, stratum]
    one, other = np.random.default_rng(0).random(rates.shape) < rates
    expected = tables.StratifiedTable(
        [[np.bincount(~rows[stratum == s]) for rows in (one, other)] for s in range(3)]
    )
    a, b = tally(one, stratum), tally(other, stratum)
    assert uncertainty.score_test(a, b)[1] == pytest.approx(expected.test_null_odds().pvalue)
    means = (
        uncertainty.mean(t, 1, 0.95, uncertainty.stratum_weights(a.count, b.count)) for t in (a, b)
    )
    assert uncertainty.quotient(*means).value == pytest.approx(expected.riskratio_pooled)


def test_someone_with_many_rows_is_one_draw():
    values = np.random.default_rng(0).random(30)
    thrice = tally(values.repeat(3), person=np.arange(30).repeat(3))
    np.testing.assert_allclose(
        *([one.count, one.total, one.squares] for one in (thrice, tally(values)))
    )
    crowd = tally([1] * 500 + [0] * 100, person=np.array([0] * 500 + [*range(1, 101)]))
    assert crowd.total[0, 0] < 3


def test_holms_correction_by_hand():
    np.testing.assert_allclose(
        uncertainty.holm(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06]
    )


@pytest.mark.parametrize("sizes", [(30, 30), (30, 2_000), (300, 500)])
def test_skewed_burdens_seldom_give_a_false_finding(sizes):
    rng = np.random.default_rng(0)

    def runs(size):
        values = rng.lognormal(0, 1.5, (1_000, size)) * (rng.random((1_000, size)) < 0.1)
        return Tally(*((values**power).sum(axis=1, keepdims=True) for power in range(3)))

    assert np.mean(uncertainty.score_test(*map(runs, sizes))[1] < 0.05) <= 0.06
