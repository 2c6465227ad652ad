import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import FEATURES, black_box, global_random_state, jobs, wrap

PEOPLE = jobs(1_000)
TRAIN, POOL, HOLDOUT = PEOPLE[:400], PEOPLE[400:600], PEOPLE[600:]
X, Y = TRAIN[FEATURES], TRAIN.y
FITTED = black_box(TRAIN)


def debias(estimator, people=PEOPLE, **options):
    return cfp.debias(
        estimator,
        wrap(people[:400], object())[0],
        pool=people[400:600],
        holdout=people[600:],
        sensitive_features=["sex"],
        favorable_label=1,
        rules=cfp.Rules(immutable=["age", "income", "job"]),
        rounds=1,
        batch_size=10,
        progress=False,
        **options,
    )


def weighted(rows, labels):
    return clone(FITTED).fit(rows, labels, logisticregression__sample_weight=1 - 0.75 * labels)


def test_lost_sample_weights_are_refused_and_refit_keeps_them():
    fitted = weighted(X, Y)
    with pytest.raises(cfp.InputError, match=r"(?s)is not the model that you gave.*refit="):
        debias(fitted)
    history = debias(fitted, refit=weighted).history
    assert history.approval_rate[1] == pytest.approx(history.approval_rate[0], abs=0.04)
    assert history.approval_rate[1] < np.mean(FITTED.predict(HOLDOUT)) - 0.1
    assert history.flips[1] < history.flips[0]


def test_weights_that_move_groups_but_not_the_overall_rate_are_refused():
    weight = 1 + ((TRAIN.sex == "f") == (Y == 1))
    fitted = clone(FITTED).fit(X, Y, logisticregression__sample_weight=weight)
    with pytest.raises(cfp.InputError, match="refit="):
        debias(fitted)


@pytest.mark.parametrize(
    "around",
    [
        lambda frozen: frozen,
        lambda frozen: FixedThresholdClassifier(frozen, threshold=0.6),
        lambda frozen: CalibratedClassifierCV(frozen, cv=2),
        lambda frozen: CalibratedClassifierCV(frozen, cv=2, method="isotonic"),
    ],
)
def test_a_frozen_classifier_is_refused(around):
    with pytest.raises(cfp.InputError, match=r"(?s)learns nothing.*refit="):
        debias(around(FrozenEstimator(FITTED)).fit(X, Y))


def test_a_frozen_encoder_is_no_obstacle():
    fitted = make_pipeline(FrozenEstimator(FITTED[0]), LogisticRegression()).fit(X, Y)
    flips = debias(fitted).history.flips
    assert flips[1] < flips[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [DecisionTreeClassifier(), RandomForestClassifier(5), MLPClassifier((6,), max_iter=15)],
)
def test_a_model_that_was_fitted_with_an_unknown_seed_is_accepted(estimator):
    fitted = black_box(TRAIN, clone(estimator).set_params(random_state=7))
    fitted[-1].random_state = None
    assert len(debias(fitted).added)


def test_refit_is_seeded_and_may_reuse_one_object():
    template = clone(black_box(TRAIN, DecisionTreeClassifier(max_features=2)))
    fitted = black_box(TRAIN, DecisionTreeClassifier(max_features=2, random_state=1))
    before = pickle.dumps(fitted), global_random_state()
    one = debias(fitted, refit=template.fit)
    other = debias(fitted, refit=lambda rows, labels: clone(template).fit(rows, labels))
    assert one.added.equals(other.added)
    assert (pickle.dumps(fitted), global_random_state()) == before


@pytest.mark.parametrize(
    ("refit", "message"),
    [
        ("yes", "refit='yes' cannot be used"),
        (lambda rows, labels: None, "What refit returned is a NoneType"),
        (lambda rows, labels: FITTED, "refit returned estimator itself"),
        (lambda rows, labels: black_box(TRAIN), "from refit learns nothing"),
        (lambda rows, labels: clone(FITTED).fit(rows, labels + 1), r"has the classes \[1, 2\]"),
        (lambda rows, labels: rows["weight"], "from refit could not be fitted .* KeyError"),
        (weighted, "from refit, fitted on data's unchanged rows, is not the model"),
    ],
)
def test_a_wrong_refit_is_named(refit, message):
    with pytest.raises(cfp.InputError, match=message):
        debias(FITTED, refit=refit)


def test_refit_serves_a_model_that_is_only_a_function():
    def refit(rows, labels):
        fitted = clone(FITTED).fit(rows, labels)
        return cfp.as_model(lambda rows: fitted.predict_proba(rows)[:, 1], cutoff=0.6)

    with pytest.raises(cfp.InputError, match="refit="):
        debias(refit(X, Y))
    flips = debias(refit(X, Y), refit=refit).history.flips
    assert flips[1] < flips[0]


@pytest.mark.heavy
def test_catboost_with_its_own_categories_works_as_it_is():
    fitted = pytest.importorskip("catboost").CatBoostClassifier(
        10, cat_features=["job", "sex"], verbose=0, allow_writing_files=False, thread_count=1
    )
    before = fitted.fit(X[FEATURES[::-1]], Y).predict_proba(X[FEATURES[::-1]])
    result = debias(fitted)
    assert result.history.flips[1] < result.history.flips[0]
    assert result.estimator.feature_names_ == FEATURES[::-1]
    assert len(debias(make_pipeline(fitted)).added)
    np.testing.assert_array_equal(fitted.predict_proba(X[FEATURES[::-1]]), before)


def test_xgboost_with_early_stopping_asks_for_refit_and_works_with_it():
    xgboost = pytest.importorskip("xgboost")
    people = PEOPLE.astype({"job": "category", "sex": "category"})
    check = jobs(200, 1).astype(people.dtypes)

    def refit(rows, labels):
        return xgboost.XGBClassifier(
            n_estimators=15, max_depth=3, early_stopping_rounds=2, enable_categorical=True, n_jobs=1
        ).fit(rows, labels, eval_set=[(check[FEATURES], check.y)], verbose=False)

    fitted = refit(people[FEATURES][:400], Y)
    with pytest.raises(cfp.InputError, match=r"(?s)early stopping.*refit="):
        debias(fitted, people)
    flips = debias(fitted, people, refit=refit).history.flips
    assert flips[1] < flips[0]


def test_several_favourable_classes_are_refused():
    people = PEOPLE.assign(y=PEOPLE.y * (1 + PEOPLE.age % 2))
    tables = {"pool": people[400:600], "holdout": people[600:]}
    fitted, data = black_box(people[:400]), wrap(people[:400], object())[0]
    with pytest.raises(cfp.InputError, match="names several classes"):
        cfp.debias(fitted, data, **tables, sensitive_features=["sex"], favorable_label=[1, 2])
