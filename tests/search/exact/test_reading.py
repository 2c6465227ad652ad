"""Which models are read, and that every other one is treated as a black box, with the reason."""

from dataclasses import replace

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline, make_union
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

from cf_fairness_adapters.errors import InputError
from worlds import LABELS, LIGHT, NUMBERS, World, check_against_enumeration, random_table

TABLE = random_table(np.random.default_rng(3))
X, Y = TABLE.drop(columns="y"), (TABLE.y > 0) * 1
GAPS = X.assign(b=X.b.mask(X.index % 5 == 0))
BOOSTER = LGBMClassifier(n_estimators=6, learning_rate=0.5, **LIGHT)
SMALL = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}


def behind(last, numbers="passthrough", labels=None):
    labels = labels or preprocessing.OneHotEncoder(sparse_output=False)
    return make_pipeline(make_column_transformer((labels, LABELS), (numbers, NUMBERS)), clone(last))


def world_of(fitted, rows=X, y=Y, target=1):
    world = World.of(rows.assign(y=y), fitted, rows, {"max_change": {"a": 4}}, target)
    return replace(world, people=world.people[:3])


def check_read(*arguments, **options):
    found = check_against_enumeration(world_of(*arguments, **options))
    assert found.recourse.proven.all()


@pytest.mark.parametrize(
    "model",
    [
        behind(linear_model.SGDClassifier(loss="log_loss", random_state=0)),
        behind(linear_model.RidgeClassifier()),
        behind(LinearDiscriminantAnalysis()),
        behind(svm.SVC(kernel="linear")),
        behind(ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=9)),
        behind(XGBRFClassifier(**SMALL)),
        behind(XGBClassifier(missing=0, **SMALL)),
        behind(clone(BOOSTER).set_params(zero_as_missing=True, sigmoid=2)),
        behind(clone(BOOSTER).set_params(boosting_type="dart")),
        behind(clone(BOOSTER).set_params(boosting_type="rf", subsample=0.6, subsample_freq=1)),
        behind(BOOSTER, labels=preprocessing.TargetEncoder()),
        behind(BOOSTER, labels=preprocessing.OneHotEncoder(max_categories=3, sparse_output=False)),
        behind(BOOSTER, make_pipeline(preprocessing.MaxAbsScaler(), SelectKBest(k=2))),
        behind(BOOSTER, make_union(preprocessing.Binarizer(), preprocessing.StandardScaler())),
        behind(BOOSTER, SimpleImputer(missing_values=-2)),
        behind(BOOSTER, preprocessing.StandardScaler()).set_output(transform="pandas"),
        behind(linear_model.LogisticRegression(), preprocessing.MinMaxScaler(clip=True)),
        behind(linear_model.LogisticRegression(), preprocessing.FunctionTransformer(np.tanh)),
        TunedThresholdClassifierCV(
            behind(BOOSTER), scoring="balanced_accuracy", cv=2, thresholds=9
        ),
    ],
)
def test_classifiers(model):
    check_read(model.fit(X, Y))


@pytest.mark.parametrize(
    "model",
    [
        linear_model.PoissonRegressor(alpha=0.01),
        ensemble.HistGradientBoostingRegressor(loss="gamma", max_iter=8, learning_rate=0.5),
        LGBMRegressor(objective="poisson", n_estimators=8, learning_rate=0.5, **LIGHT),
        XGBRegressor(objective="reg:tweedie", **SMALL),
    ],
)
def test_regressors_with_a_logarithmic_link(model):
    y = np.exp(TABLE.y / 2)
    check_read(behind(model).fit(X, y), y=y, target=(1.3, np.inf))


def test_a_frozen_model_with_labels_of_text():
    y = Y.map({0: "yes", 1: "no"})
    check_read(FrozenEstimator(behind(BOOSTER).fit(X, y)), y=y)


def test_only_the_trees_before_early_stopping_count():
    rows = GAPS.astype(dict.fromkeys(LABELS, "category"))
    watched = {"eval_set": [(rows[100:], Y[100:])]}
    options = {"n_estimators": 40, "learning_rate": 0.7}
    xgboost = XGBClassifier(early_stopping_rounds=8, enable_categorical=True, n_jobs=1, **options)
    xgboost.fit(rows[:100], Y[:100], verbose=False, **watched)
    assert xgboost.best_iteration + 1 < xgboost.get_booster().num_boosted_rounds()
    check_read(xgboost, rows)
    lightgbm = LGBMClassifier(**options, **LIGHT)
    lightgbm.fit(rows[:100], Y[:100], callbacks=[early_stopping(8, verbose=False)], **watched)
    check_read(lightgbm, rows)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "options",
    [
        {"one_hot_max_size": 9},
        {"one_hot_max_size": 3, "max_ctr_complexity": 1, "nan_mode": "Max"},
        {"grow_policy": "Depthwise", "cat_features": None},
    ],
)
def test_catboost(options):
    catboost = pytest.importorskip("catboost")
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(8, 0.5, 3, **quiet, **{"cat_features": LABELS} | options)
    check_read((model if model.get_param("cat_features") else behind(model)).fit(GAPS, Y), GAPS)


class Stricter(linear_model.LogisticRegression):
    def predict(self, rows):
        return (self.predict_proba(rows)[:, 1] > 0.6) * 1


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (behind(Stricter()), "Stricter is not one of the models that can be read"),
        (behind(BOOSTER, PCA()), "its step PCA is not known to treat each column on its own"),
        (behind(BOOSTER, preprocessing.PolynomialFeatures()), "its step PolynomialFeatures"),
        (behind(BOOSTER, preprocessing.Normalizer()), "its step Normalizer"),
        (behind(BOOSTER, KNNImputer()), "its step KNNImputer"),
        (behind(BOOSTER, preprocessing.FunctionTransformer(np.fliplr)), "its step fliplr"),
        (behind(svm.SVC()), "its SVC has the kernel 'rbf'"),
        (behind(clone(BOOSTER).set_params(linear_tree=True)), "linear_tree"),
        (CalibratedClassifierCV(behind(svm.SVC()), cv=2), "its SVC has the kernel 'rbf'"),
        (behind(ensemble.VotingClassifier([("a", BOOSTER)])), "has voting='hard'"),
    ],
)
def test_what_is_in_doubt_is_a_black_box(model, reason):
    world = world_of(model.fit(X, Y))
    found = world.search("auto", budget=100)
    assert found.search == "batched"
    assert reason in found.reason
    with pytest.raises(InputError, match=f"search='exact' cannot read the model.*{reason}"):
        world.search("exact")


def test_a_method_replaced_on_the_object_is_seen():
    fitted = behind(linear_model.LogisticRegression()).fit(X, Y)
    fitted[-1].predict = lambda rows: (fitted[-1].decision_function(rows) > 1) * 1
    assert "has had predict replaced" in world_of(fitted).search("auto", budget=100).reason


def test_a_model_that_differs_from_its_parameters_is_caught_by_asking_it(monkeypatch):
    world = world_of(behind(linear_model.LogisticRegression()).fit(X, Y))
    scores = linear_model.LogisticRegression.decision_function
    monkeypatch.setattr(
        linear_model.LogisticRegression, "decision_function", lambda *a: scores(*a) + 1e-3
    )
    assert "does not predict what its parameters say" in world.search("auto", budget=100).reason
