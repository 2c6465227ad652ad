import io
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import FEATURES, global_random_state, jobs, pipeline, wrap

PEOPLE = jobs(2_400).assign(y=lambda t: t.y.map({0: "no", 1: "yes"}))
POOL, HOLDOUT = PEOPLE[FEATURES][600:1_500], PEOPLE[1_500:]
# Most approvals of women are missing from the training rows.
TRAIN = PEOPLE[:600].query("sex == 'm' or y == 'no' or index % 5 == 0")


def debias(estimator, **options):
    options = {
        "pool": POOL,
        "holdout": HOLDOUT,
        "sensitive_features": ["sex"],
        "rounds": 3,
        "batch_size": 300,
    } | options
    return cfp.debias(
        estimator, wrap(TRAIN, object())[0], favorable_label="yes", progress=False, **options
    )


@pytest.fixture(scope="module")
def run():
    return debias(pipeline(TRAIN))


def test_the_history_matches_what_the_returned_estimator_does(run):
    last, decided = run.history.iloc[-1], run.estimator.predict(HOLDOUT)
    other = run.estimator.predict(HOLDOUT.assign(sex=HOLDOUT.sex.map({"f": "m", "m": "f"})))
    assert last.flips == np.mean(decided != other)
    assert last.balanced_accuracy == pytest.approx(balanced_accuracy_score(HOLDOUT.y, decided))
    assert last["approval_rate: sex=f"] == np.mean(decided[HOLDOUT.sex == "f"] == "yes")
    rows = pd.concat([TRAIN, run.added])
    for name, values in (("sex", rows.sex == "m"), ("age", rows.age)):
        assert last[f"correlation: {name}"] == pytest.approx(
            np.corrcoef(values, rows.y == "yes")[0, 1]
        )
    assert run.added.index.value_counts().to_dict() == run.history.added[1:].to_dict()
    np.testing.assert_allclose(
        clone(run.estimator).fit(rows[FEATURES], rows.y)[-1].coef_, run.estimator[-1].coef_
    )


@pytest.mark.parametrize(
    ("estimator", "sensitive"),
    [
        (LinearSVC(), ["sex"]),
        (DecisionTreeClassifier(), ["sex"]),
        (LogisticRegression(), ["job"]),
        (LogisticRegression(), ["sex", "job"]),
    ],
)
def test_flips_fall_while_the_model_stays_useful(estimator, sensitive):
    history = debias(clone(pipeline(TRAIN, estimator)), sensitive_features=sensitive).history
    first, last = history.iloc[0], history.iloc[-1]
    assert last.flips < 0.45 * first.flips
    assert last.balanced_accuracy > first.balanced_accuracy - 0.02
    assert abs(last.approval_rate - first.approval_rate) < 0.05


def test_the_users_objects_are_untouched_and_held_out_rows_never_reach_training():
    fitted, pool = pipeline(TRAIN, DecisionTreeClassifier()), PEOPLE[1_200:1_800]
    before = pickle.dumps(fitted), pool.copy(), global_random_state()
    one, other = debias(fitted, pool=pool), debias(fitted, pool=pool[::-1])
    assert (pickle.dumps(fitted), global_random_state()) == (before[0], before[2])
    pd.testing.assert_frame_equal(pool, before[1])
    pd.testing.assert_frame_equal(one.history, other.history)
    person = ["age", "income", "job"]
    taught, known = (
        set(rows[person].itertuples(index=False)) for rows in (one.added, PEOPLE[:1_500])
    )
    assert taught <= known
    assert "300 rows of pool are also in holdout" in str(one)
    with pytest.raises(cfp.InputError, match="pool has 0 rows that are not in holdout"):
        debias(fitted, pool=HOLDOUT)


def test_the_papers_rule_adds_the_original_rows_under_the_flipped_label():
    fitted, steps = pipeline(TRAIN), {"income": 1}
    result = debias(fitted, rule="paper", rounds=1, pool=POOL[:200], steps=steps)
    fragile = POOL[:200][
        cfp.fragility(*wrap(TRAIN, fitted), POOL[:200], steps=steps).people.fragile
    ]
    expected = fragile.assign(y=np.where(fitted.predict(fragile) == "yes", "no", "yes"))
    assert sorted(result.added.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
    assert result.history.accepted.tolist() == [0, len(fragile)]


def test_a_model_that_ignores_the_sensitive_feature_is_said_to_and_left_alone():
    blind = pipeline(TRAIN.drop(columns="sex"))
    result = debias(blind)
    assert (len(result.added), result.history.flips.tolist()) == (0, [0])
    assert "nothing to remove" in str(result)
    assert result.estimator is not blind
    assert result.estimator.predict(HOLDOUT).tolist() == blind.predict(HOLDOUT).tolist()


def test_the_papers_figures_show_the_history(run):
    def drawn(plot, result):
        ax = plot(result, ax=Figure().subplots())
        ax.figure.savefig(io.BytesIO(), format="png")
        return ax

    history, changed = run.history, run.changed_features.loc[1]
    assert f"{history['correlation: sex'][0]:.2f}" in [
        text.get_text() for text in drawn(cfp.plots.correlation_matrix, run).texts
    ]
    assert (
        sum(bar.get_width() for bar in drawn(cfp.plots.changed_features, changed).patches)
        == changed.sum(axis=None).sum()
    )
    assert [bar.get_height() for bar in drawn(cfp.plots.accepted_by_round, run).patches][
        3:
    ] == history.accepted[1:].tolist()
    assert history["correlation: sex"].tolist() in [
        line.get_ydata().tolist() for line in drawn(cfp.plots.correlations_by_round, run).lines
    ]
    assert (
        drawn(cfp.plots.quality_by_round, run).lines[0].get_ydata().tolist()
        == history.flips.tolist()
    )
