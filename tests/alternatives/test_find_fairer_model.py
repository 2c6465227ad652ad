import pickle
from html import escape

import dice_ml
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from matplotlib.figure import Figure
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import cf_fairness_plugin as cfp
from builders import global_random_state, picture_text
from cf_fairness_adapters.refitting import Weighting, fitted_copy, trainable
from cf_fairness_plugin._alternatives import trials

FEATURES = ["income", "debt", "area"]


def loans(rows, seed):
    """Group b's labels are worse at the same income and debt, and `area` gives the group away."""
    rng = np.random.default_rng(seed)
    b = rng.random(rows) < 0.4
    table = pd.DataFrame(
        {
            "income": rng.normal(50, 15, rows).round(1),
            "debt": rng.uniform(0, 30, rows).round(1),
            "area": (rng.normal(size=rows) + 4 * b).round(1),
            "g": np.where(b, "b", "a"),
        }
    )
    merit = (table.income - table.debt - 32) / 10
    return table.assign(y=1 * (merit - 1.2 * b + rng.logistic(size=rows) > 0))


def logistic():
    return LogisticRegression(solver="newton-cholesky")


TRAIN, HOLDOUT, FRESH = loans(1_500, 0), loans(3_000, 1), loans(20_000, 2)
X, Y = TRAIN[FEATURES], TRAIN.y
CHAMPION = logistic().fit(X, Y)
FROZEN = cfp.Rules(immutable=FEATURES)
"""Nobody has recourse, which saves the audits' search where burden is beside the point."""


def data_of(columns=FEATURES):
    rows = TRAIN[[*columns, "y"]]
    return dice_ml.Data(dataframe=rows, continuous_features=FEATURES, outcome_name="y")


def find(model=CHAMPION, columns=FEATURES, **options):
    defaults = {"train": TRAIN, "holdout": HOLDOUT, "sensitive_features": ["g"], "rules": FROZEN}
    options = defaults | {"favorable_label": 1, "progress": False} | options
    return cfp.find_fairer_model(data_of(columns), model, **options)


def gap(model, people=FRESH, columns=FEATURES):
    approved = pd.Series(model.predict(people[columns]) == 1, people.index)
    return np.ptp(approved.groupby(people.g).mean())


@pytest.fixture(scope="module")
def search():
    before = pickle.dumps((CHAMPION, TRAIN, HOLDOUT)), global_random_state()
    found = find(labels={"area": "<b>$Area^$"})
    assert (pickle.dumps((CHAMPION, TRAIN, HOLDOUT)), global_random_state()) == before
    return found


@pytest.fixture
def short_path(monkeypatch):
    """One candidate with weights is enough to see how a kind of model is refitted."""
    monkeypatch.setattr(trials, "_STRENGTHS", (0.17,))
    monkeypatch.setattr(trials, "_STEPS", ())


def test_the_model_found_is_fairer_and_as_good_on_fresh_people(search):
    found = pickle.loads(pickle.dumps(search.estimator))
    assert gap(found) < 0.75 * gap(CHAMPION)
    rows, models = FRESH[FEATURES], (CHAMPION, found)
    approved = [np.mean(model.predict(rows)) for model in models]
    accuracy = [np.mean(model.predict(rows) == FRESH.y) for model in models]
    auc = [roc_auc_score(FRESH.y, model.predict_proba(rows)[:, 1]) for model in models]
    assert max(np.ptp(approved), np.ptp(accuracy), np.ptp(auc)) < 0.01
    assert b"cf_fairness" not in pickle.dumps(found)
    assert str(search).startswith("A fairer model was confirmed")
    assert search.comparison.table.verdict["chosen"] == "fairer at no real cost"


def test_the_record_of_the_chosen_candidate_is_enough_to_make_it_again(search):
    table = search.candidates
    chosen = table[table.chosen].squeeze()
    shift = TRAIN.g.map({group: value for (_, group), value in chosen.shifts.items()})
    shares = TRAIN.g.value_counts()
    assert shift[TRAIN.g == "b"].mean() * shares["b"] == pytest.approx(
        -shift[TRAIN.g == "a"].mean() * shares["a"], rel=0.01
    )
    weights = (2 * Y - 1 + shift).abs()
    again = logistic().fit(X, Y, sample_weight=weights / weights.mean())
    np.testing.assert_allclose(again.predict_proba(X), search.estimator.predict_proba(X), atol=1e-4)
    assert table.group_in_training.tolist() == (table.strength > 0).tolist()
    assert table.left_out[table.strength == 0].iloc[1] == ("area",)


def test_neither_the_order_of_rows_nor_workers_nor_the_holdouts_labels_steer_the_search(search):
    shuffled = HOLDOUT.assign(y=HOLDOUT.y.to_numpy()[::-1], g=HOLDOUT.g.to_numpy()[::-1])
    with parallel_config(backend="threading"):
        other = find(train=TRAIN[::-1], holdout=shuffled, labels=search.comparison.labels, n_jobs=2)
    pd.testing.assert_frame_equal(other.candidates, search.candidates)
    assert other.estimator is None
    for text in (str(other), other.to_html()):
        assert "No fairer model was confirmed" in text
        assert "could have missed" in text


def test_a_gap_in_awb_that_a_proxy_carries_falls_by_three_quarters(monkeypatch):
    monkeypatch.setattr(trials, "_STRENGTHS", (0.05, 0.14, 0.27))
    monkeypatch.setattr(trials, "_STEPS", ())
    train, rules = loans(6_000, 3), cfp.Rules(immutable=["area", "debt"], overshoot=0)
    champion = logistic().fit(train[FEATURES], train.y)
    options = {"train": train, "holdout": FRESH[:8_000], "rules": rules, "moves": ["weights"]}
    found = find(champion, narrow="awb", **options)

    def awb_gap(model, coefficients):
        """Only income can change, so a burden is the share of training incomes that it passes."""
        people = FRESH[8_000:][FRESH.y[8_000:] == 1]
        cutoff = logit(getattr(model, "threshold", 0.5))
        lacking = np.maximum(cutoff - model.decision_function(people[FEATURES]), 0)
        ends = people.income, people.income + lacking / coefficients[0, 0]
        start, end = (np.searchsorted(np.sort(TRAIN.income), own) / len(TRAIN) for own in ends)
        return np.ptp(pd.Series(end - start, people.index).groupby(people.g).mean())

    after = awb_gap(found.estimator, found.estimator.estimator.coef_)
    assert after < awb_gap(champion, champion.coef_) / 4
    assert "It narrows the approval gap" in str(found)


def test_only_the_groups_that_are_behind_gain_with_many_groups_weights_and_probabilities(
    short_path,
):
    def described(table):
        rng = np.random.default_rng(len(table))
        chance = 1 / (1 + np.exp(8 - 4 * table.area))
        coin, weight = rng.choice(list("xyz"), len(table)), rng.uniform(1, 2, len(table))
        return table.drop(columns="g").assign(p=chance, coin=coin, w=weight)

    found = find(
        train=described(TRAIN),
        holdout=described(HOLDOUT),
        sensitive_features=["g", "coin"],
        group_probabilities={"g": {"b": "p"}},
        reference={"coin": "x"},
        sample_weight="w",
        narrow="fnr",
        moves=["weights"],
    )
    shifts = found.candidates.shifts[1]
    assert max(shifts, key=shifts.get) == ("g", "b")
    assert min(shifts, key=shifts.get) == ("g", "(other)")
    assert gap(found.estimator) < gap(CHAMPION)


def test_a_sensitive_input_is_left_out_and_the_model_keeps_its_proofs():
    columns = [*FEATURES, "g"]
    encoder = make_column_transformer((OneHotEncoder(), [3]), remainder=StandardScaler())
    champion = make_pipeline(encoder, logistic()).fit(TRAIN[columns], Y)
    found = find(
        champion,
        columns,
        moves=["settings"],
        param_grid={"logisticregression__C": [0.5]},
        rules=cfp.Rules(immutable=["area"], overshoot=0),
        accuracy_tolerance=0.03,
        auc_tolerance=0.03,
    )
    assert found.candidates.group_in_training.tolist() == [True, False, False]
    assert found.candidates.made.iloc[-1] == "without g; logisticregression__C=0.5"
    scores = found.estimator.predict_proba
    np.testing.assert_array_equal(scores(FRESH[columns]), scores(FRESH[FEATURES]))
    assert found.comparison.audits["chosen"].people.proven_minimal.all()


@pytest.mark.usefixtures("short_path")
def test_knockouts_and_monotone_constraints_are_kept_where_low_scores_are_good():
    booster = HistGradientBoostingClassifier(
        max_iter=6, learning_rate=0.5, max_depth=3, max_bins=16, monotonic_cst=[-1, 1, 0]
    )
    risk = booster.fit(X, 1 - Y).predict_proba
    policy = cfp.as_model(risk, 0.5, classes=[1, 0], decline_if={"Debt": "debt > 27"})
    found = find(policy, moves=["weights"], accuracy_tolerance=0.03, auc_tolerance=0.03).estimator
    assert not found.predict(FRESH[FEATURES][FRESH.debt > 27]).any()
    assert (found.scores(X.assign(income=X.income + 5)) <= found.scores(X)).all()
    assert gap(found) < gap(policy.declining(1))


@pytest.mark.usefixtures("short_path")
def test_a_frozen_model_under_a_calibration_and_a_cutoff_approves_as_many():
    inner = FrozenEstimator(logistic().fit(X[:1_000], Y[:1_000]))
    calibrated = CalibratedClassifierCV(inner, method="isotonic", cv=2).fit(X[1_000:], Y[1_000:])
    champion = FixedThresholdClassifier(FrozenEstimator(calibrated), threshold=0.7).fit(X, Y)
    table = find(champion, moves=["weights"]).comparison.table
    assert table.approval_rate["chosen"] == pytest.approx(
        table.approval_rate["champion"], abs=0.002
    )
    assert table.adverse_impact_ratio["chosen"] > table.adverse_impact_ratio["champion"]


def test_weights_reach_the_classifier_in_a_calibrated_pipeline_and_spare_the_calibration():
    champion = CalibratedClassifierCV(make_pipeline(StandardScaler(), logistic()), cv=2).fit(X, Y)
    weights = np.where((TRAIN.g == "b") == (Y == 1), 4.0, 1.0) * (1 + Y.to_numpy())
    fitted = fitted_copy(trainable(champion), X, Y, 0, Weighting(Y, weights))
    assert all(
        own.estimator.estimator[-1].coef_[0, 2] > 0 for own in fitted.calibrated_classifiers_
    )
    assert fitted.predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), abs=0.01)


@pytest.mark.heavy
@pytest.mark.usefixtures("short_path")
def test_a_scorecard_gives_a_scorecard_with_a_cutoff_in_points():
    optbinning = pytest.importorskip("optbinning")
    bins = optbinning.BinningProcess(FEATURES, max_n_prebins=6)
    scale = {"scaling_method": "min_max", "scaling_method_params": {"min": 300, "max": 850}}
    card = optbinning.Scorecard(bins, logistic(), **scale).fit(X, 1 - Y)
    tolerances = {"accuracy_tolerance": 0.03, "auc_tolerance": 0.03}
    found = find(cfp.as_model(card.score, 575), moves=["weights"], **tolerances).estimator
    assert isinstance(found.owner, optbinning.Scorecard)
    assert 300 < found.cutoff < 850
    assert gap(found) < gap(cfp.as_model(card.score, 575))


@pytest.mark.usefixtures("short_path")
def test_refit_serves_a_model_that_is_only_a_function_and_never_sees_the_holdout():
    seen = set()

    def refit(rows, labels, sample_weight):
        seen.update(rows.itertuples(index=False))
        fitted = logistic().fit(rows, labels, sample_weight=sample_weight)
        return cfp.as_model(lambda rows: fitted.predict_proba(rows)[:, 1], 0.6)

    champion = refit(X, Y, None)
    with pytest.raises(cfp.InputError, match=r"model is a function.*refit="):
        find(champion)
    assert gap(find(champion, refit=refit, moves=["weights"]).estimator) < gap(champion)
    assert seen == set(X.itertuples(index=False))


@pytest.mark.usefixtures("short_path")
def test_people_who_are_equal_by_chance_are_no_overlap():
    train, holdout = (one.round({"income": -1, "debt": -1, "area": 0}) for one in (TRAIN, HOLDOUT))
    champion = logistic().fit(train[FEATURES], Y)
    assert len(find(champion, train=train, holdout=holdout, moves=["weights"]).candidates) == 2
    # An index of groups names no row, so equal rows that share its labels are still no copies.
    by_group = {"train": train.set_index("g"), "holdout": holdout.set_index("g")}
    assert len(find(champion, **by_group, moves=["weights"]).candidates) == 2
    with pytest.raises(cfp.InputError, match="both train and holdout: 5 have"):
        find(champion, train=train, holdout=pd.concat([holdout[1_500:], train[:5]]))


def test_the_plot_and_the_report_show_every_candidate_and_keep_names_as_text(search, tmp_path):
    table = search.candidates
    ax = cfp.plots.candidates(search, quality="auc", ax=Figure().subplots())
    champion, *rest, chosen = (line.get_xydata() for line in ax.lines)
    points = table[["gap", "auc"]] * [100, 1]
    np.testing.assert_allclose([*champion, *chosen], points[table.chosen | (table.index == 0)])
    assert sum(map(len, rest)) == len(table) - 1
    page = search.to_html(tmp_path / "search.html", details={"<i>Period": "Q3"})
    assert (tmp_path / "search.html").read_text("utf-8") == page
    assert "champion, refitted" in picture_text(page)
    assert escape("<i>Period") in page
    assert escape("income, debt and <b>$Area^$: never change") in page
    for text in (page, search._repr_html_()):
        assert "<b>$" not in text
        assert all(escape(made) in text for made in table.made)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": TRAIN[-1:]}, "both train and holdout: 1 have.*row 1499"),
        ({"holdout": pd.concat([HOLDOUT, TRAIN[:80]], ignore_index=True)}, "both train and hold"),
        (
            {"train": TRAIN.reset_index(), "holdout": HOLDOUT.reset_index(), "person_id": "index"},
            "both train and holdout: 1,500 by person_id",
        ),
        ({"model": KNeighborsClassifier().fit(X, Y)}, r"(?s)with sample_weight.*moves=\['feat"),
        ({"refit": lambda X, y, sample_weight: logistic().fit(X, y)}, "ignores sample_weight"),
        ({"refit": lambda X, y: logistic().fit(X, y)}, "(?s)Give refit=lambda X, y, sample_weight"),
        ({"model": FrozenEstimator(CHAMPION)}, "learns nothing"),
        ({"model": logistic().fit(X, Y, 1 + 4 * Y * (X.area > 2))}, "not the model that you gave"),
        ({"model": logistic().fit(X, Y + (X.debt > 20) * Y)}, "model has 3 classes"),
        ({"holdout": HOLDOUT.assign(y=HOLDOUT.y[1:])}, "holdout has 1 row with no label"),
        ({"train": TRAIN.drop(columns="g")}, "train has no column 'g'"),
        ({"model": cfp.as_model(CHAMPION.predict_proba, 1e-9)}, "approves everyone in train"),
        ({"train": TRAIN[:40]}, "at least 30 of each class"),
        ({"min_group_size": 1_000}, "train has no two groups"),
        ({"narrow": "accuracy"}, "narrow='accuracy' is not known"),
        ({"moves": ["weight"]}, "Did you mean 'weights'"),
        ({"moves": ["settings"]}, "leaves nothing to try"),
        ({"moves": "weights", "param_grid": {"C": [1]}}, "param_grid has no part"),
        ({"param_grid": {"C": 1}}, "param_grid cannot be used"),
        ({"param_grid": {"depth": [1]}, "moves": "settings"}, "Invalid parameter 'depth'"),
    ],
)
def test_bad_input_is_refused_with_the_way_out(options, message):
    with pytest.raises(cfp.InputError, match=message):
        find(**options)
