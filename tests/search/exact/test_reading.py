"""Which models are read, and that every other one is treated as a black box, with the reason."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from scipy.special import logit
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline, make_union
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

import cf_fairness_plugin as cfp
from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.reading.boosters import _xgboost_categories
from cf_fairness_adapters.reading.forms import grid_tree
from cf_fairness_plugin._model.reading import read_structure
from worlds import LABELS, LIGHT, NUMBERS, World, check_against_enumeration, random_table

TABLE = random_table(np.random.default_rng(3))
X, Y = TABLE.drop(columns="y"), (TABLE.y > 0) * 1
TIERS = np.digitize(TABLE.y, [-0.5, 0.5])
GAPS = X.assign(b=X.b.mask(X.index % 5 == 0))
BOOSTER = LGBMClassifier(n_estimators=6, learning_rate=0.5, **LIGHT)
LOGISTIC = linear_model.LogisticRegression()
SMALL = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
VOTERS = [("trees", BOOSTER), ("none", "drop"), ("line", LOGISTIC)]


def behind(last, numbers="passthrough", labels=None):
    labels = labels or preprocessing.OneHotEncoder(sparse_output=False)
    return make_pipeline(make_column_transformer((labels, LABELS), (numbers, NUMBERS)), clone(last))


def world_of(fitted, rows=X, y=Y, target=1, threshold=None, **rules):
    rules = {"max_change": {"a": 4}} | rules
    world = World.of(rows.assign(y=y), fitted, rows, rules, target, threshold)
    return replace(world, people=world.people[:3])


def check_read(*arguments, **options):
    found = check_against_enumeration(world_of(*arguments, **options))
    assert len(found.recourse.proven)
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
        behind(ensemble.HistGradientBoostingClassifier(max_iter=6, categorical_features=[7, 9])),
        CalibratedClassifierCV(behind(BOOSTER), cv=2),
        CalibratedClassifierCV(behind(XGBClassifier(**SMALL)), method="isotonic", cv=2),
        CalibratedClassifierCV(behind(svm.LinearSVC()), cv=2, ensemble=False),
        behind(ensemble.VotingClassifier(VOTERS, voting="soft", weights=[1, 5, 3])),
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


@pytest.mark.parametrize(
    ("model", "target", "threshold"),
    [
        (BOOSTER, 2, 0.6),
        (XGBClassifier(**SMALL), frozenset([1, 2]), 0.7),
        (LOGISTIC, frozenset([0, 2]), None),
        (ensemble.RandomForestClassifier(3, min_samples_leaf=7, random_state=0), 2, 0.6),
        (ensemble.GradientBoostingClassifier(n_estimators=3, learning_rate=0.5), 0, None),
        (ensemble.HistGradientBoostingClassifier(max_iter=3, learning_rate=0.5), 1, None),
    ],
)
def test_several_classes(model, target, threshold):
    check_read(behind(model).fit(X, TIERS), y=TIERS, target=target, threshold=threshold)


@pytest.mark.parametrize("target", [0, 1])
def test_a_cutoff_that_lies_on_a_plateau_of_an_isotonic_calibration(target):
    frozen = FrozenEstimator(behind(BOOSTER).fit(X[:100], Y[:100]))
    calibrated = CalibratedClassifierCV(frozen, method="isotonic").fit(X[100:], Y[100:])
    levels, counts = np.unique(calibrated.predict_proba(X[100:])[:, 1], return_counts=True)
    plateau = levels[1:-1][counts[1:-1].argmax()]
    check_read(cfp.as_model(calibrated.predict_proba, plateau), target=target)
    # Here the plateau belongs to the first class.
    cut = FixedThresholdClassifier(FrozenEstimator(calibrated), threshold=1 - plateau, pos_label=0)
    check_read(cut.fit(X, Y), target=target)


def test_a_plateau_in_32_bits_is_one_long_tie():
    frozen = FrozenEstimator(behind(XGBClassifier(**SMALL)).fit(X[:100], Y[:100]))
    calibrated = CalibratedClassifierCV(frozen, method="isotonic").fit(X[100:], Y[100:])
    isotonic = calibrated.calibrated_classifiers_[0].calibrators[0]
    flat = np.flatnonzero(np.diff(isotonic.y_thresholds_) == 0)[1]
    world = world_of(cfp.as_model(calibrated.predict_proba, isotonic.y_thresholds_[flat]))
    (hurdle,) = read_structure(world.scorer).hurdles
    ends = logit(isotonic.X_thresholds_[flat : flat + 2].astype(float))
    assert (np.abs(ends - hurdle.low) <= hurdle.tolerance).all()
    check_against_enumeration(world)


@pytest.mark.parametrize(
    ("model", "y", "method", "cutoff"),
    [
        (BOOSTER, Y, "predict_proba", 0.7),
        (BOOSTER, Y, "predict", 0.5),
        (svm.LinearSVC(), Y, "decision_function", 0.4),
        (linear_model.Ridge(), TABLE.y, "predict", -0.2),
        (
            ensemble.VotingRegressor(
                [(name, linear_model.Ridge(len(name))) for name in ("a", "bb")]
            ),
            TABLE.y,
            "predict",
            0.3,
        ),
    ],
)
def test_a_bound_method_with_a_cutoff(model, y, method, cutoff):
    check_read(cfp.as_model(getattr(behind(model).fit(X, y), method), cutoff))


@pytest.fixture(scope="module")
def card():
    """Its variables are not in the table's order, and it has codes, gaps and rounded points."""
    optbinning = pytest.importorskip("optbinning")
    process = optbinning.BinningProcess(
        ["kind", "c", "a", "b", "level"],
        categorical_variables=LABELS,
        special_codes={"never": -2, "unknown": [7]},
        binning_fit_params={"a": {"user_splits": [3, 6, 9]}},
    )
    scaling = {"pdo": 20, "odds": 1, "scorecard_points": 600}
    card = optbinning.Scorecard(process, LOGISTIC, "pdo_odds", scaling, True, True, True)
    return card.fit(GAPS, Y, metric_special="empirical", metric_missing="empirical")


def test_a_scorecard_decides_by_its_estimator_or_by_its_points(card):
    check_read(card, GAPS)
    # Some people's points are exactly the cut-off.
    cutoff = np.sort(card.score(GAPS))[120]
    for target in (0, 1):
        check_read(cfp.as_model(card.score, cutoff), GAPS, target=target)
    check_read(cfp.as_model(card.score, cutoff), GAPS, special_values={"c": [-2]}, cost="range")


@pytest.mark.parametrize(
    "rest", [[LOGISTIC], [preprocessing.StandardScaler(), LOGISTIC], [BOOSTER]]
)
def test_a_binning_process_in_a_pipeline(card, rest):
    binned = card.binning_process_.transform(GAPS)
    fitted = make_pipeline(*map(clone, rest)).fit(binned, Y)
    check_read(make_pipeline(card.binning_process_, fitted), GAPS)


def test_an_unknown_version_or_binning_is_named(card, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("optbinning.__version__", "2.0.0")
        reason = world_of(card, GAPS).search("auto", budget=50).reason
    assert "its Scorecard is from optbinning 2.0.0" in reason
    binning = card.binning_process_.get_binned_variable("a")
    monkeypatch.setattr(binning, "__class__", type("Smoothed", (type(binning),), {}))
    assert "it bins 'a' with Smoothed" in world_of(card, GAPS).search("auto", budget=50).reason


@pytest.mark.parametrize(("y", "pairs"), [(Y, [(0, 1), (1, 4)]), (TIERS, 0)])
def test_an_explainable_boosting_machine(y, pairs):
    glassbox = pytest.importorskip("interpret.glassbox")
    quick = {"max_rounds": 20, "smoothing_rounds": 0, "interaction_smoothing_rounds": 0}
    model = glassbox.ExplainableBoostingClassifier(
        interactions=pairs, outer_bags=1, learning_rate=0.3, n_jobs=1, **quick
    )
    rows = GAPS.astype(dict.fromkeys(LABELS, object))
    check_read(model.fit(rows, y), rows, y)


def test_a_table_as_a_tree_has_the_tables_values():
    rng = np.random.default_rng(0)
    edges = [np.arange(5.0), np.arange(3.0), np.zeros(0)]
    values = rng.integers(0, 2, (4, 5, 2, 2)).repeat([1, 3, 1, 2], axis=0)
    tree = grid_tree([0, 1, 2], edges, values)
    for at in np.ndindex(values.shape[:-1]):
        point, node = [[*own, 99, np.nan][k] for own, k in zip(edges, at, strict=True)], 0
        while tree["left"][node] >= 0:
            goes_left = point[tree["input"][node]] <= tree["threshold"][node]
            node = tree["left" if goes_left else "right"][node]
        assert tree["value"][node].tolist() == values[at].tolist()


def test_a_sampler_takes_no_part_in_a_prediction():
    # It fails to import beside a scikit-learn that is newer than itself.
    imblearn = pytest.importorskip("imblearn", exc_type=ImportError)
    sampler = imblearn.over_sampling.SMOTE(random_state=0)
    steps = behind(LOGISTIC)[0], sampler, preprocessing.StandardScaler(), clone(LOGISTIC)
    check_read(imblearn.pipeline.make_pipeline(*steps).fit(X, Y))


@pytest.mark.parametrize("last", [LOGISTIC, XGBClassifier(**SMALL)])
def test_steps_that_give_polars_frames(last):
    pytest.importorskip("polars")
    check_read(behind(last).set_output(transform="polars").fit(X, Y))


def test_zeros_that_a_sparse_matrix_stores_are_not_missing_for_xgboost():
    steps = behind(LOGISTIC, labels=preprocessing.OneHotEncoder())[0].set_params(sparse_threshold=1)
    filled = SimpleImputer(strategy="constant", fill_value=0)
    assert not make_pipeline(steps, filled).fit_transform(GAPS).data.all()
    check_read(make_pipeline(steps, filled, XGBClassifier(**SMALL)).fit(GAPS, Y), GAPS)


def test_xgboosts_categories_with_accents():
    names = {"p": "Zürich", "q": "東京", "r": "Genève", "s": "Bern"}
    rows = X.assign(kind=X.kind.map(names)).astype(dict.fromkeys(LABELS, "category"))
    check_read(XGBClassifier(enable_categorical=True, **SMALL).fit(rows, Y), rows)
    # This is how XGBoost 3.1 saves them: the bytes, cut at the lengths in characters.
    saved = {"offsets": [0, 4, 10], "values": list("BernZürich".encode()[:10])}
    assert _xgboost_categories(saved, pd.Index(["Bern", "Zürich"])) == ["Bern", "Zürich"]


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
