"""scikit-learn's trees, forests, boosters and linear models."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from cf_fairness_adapters.reading.forms import (
    DOUBLE,
    SINGLE,
    Estimator,
    Link,
    Reader,
    Trees,
    Unreadable,
    as_given,
    before_rounding,
    for_both_tasks,
    kind_of,
    set_bits,
)


def _trees(members: Any, factor: float = 1.0) -> Trees:
    """A classifier's leaf counts for the second class's share less the first's."""
    trees = []
    for member in members:
        tree, value = member.tree_, member.tree_.value[:, 0]
        if tree.n_outputs > 1:
            raise Unreadable("it has several outputs")
        if getattr(member, "categorical_features", None) is not None:
            raise Unreadable("its trees have categorical_features")
        lead = value[:, 1] - value[:, 0] if value.shape[1] > 1 else value[:, 0]
        trees.append(
            {
                "left": tree.children_left,
                "right": tree.children_right,
                "input": tree.feature,
                "threshold": tree.threshold,
                "missing_left": tree.missing_go_to_left,
                "value": factor * lead,
            }
        )
    joined = Trees.of(trees)
    return replace(joined, threshold=before_rounding(joined.threshold))


def _forest(model: Any, example: Any) -> Estimator:
    members = getattr(model, "estimators_", [model])
    link: Link = "vote" if hasattr(model, "classes_") else "identity"
    return Estimator(_trees(members), 0.0, link, as_given, scale=1 / len(members))


def _boosting(model: Any, example: Any) -> Estimator:
    if model.init not in (None, "zero"):
        raise Unreadable(f"it starts from another model, {kind_of(model.init_)}")
    bias = model._raw_predict_init(np.zeros((1, model.n_features_in_), dtype=np.float32)).item()
    return Estimator(
        _trees(model.estimators_[:, 0], model.learning_rate),
        bias,
        "logistic" if hasattr(model, "classes_") else "identity",
        as_given,
        scale=2.0 if model.loss == "exponential" else 1.0,
    )


def _histogram_boosting(model: Any, example: Any) -> Estimator:
    trees = []
    for (predictor,) in model._predictors:
        nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
        inner = nodes["is_leaf"] == 0
        trees.append(
            {
                "left": np.where(inner, nodes["left"].astype(np.intp), -1),
                "right": nodes["right"],
                "input": nodes["feature_idx"],
                "threshold": nodes["num_threshold"],
                "missing_left": nodes["missing_go_to_left"],
                "value": nodes["value"],
                "categories": {
                    node: set_bits(bitsets[nodes["bitset_idx"][node]])
                    for node in np.flatnonzero(inner & (nodes["is_categorical"] > 0))
                },
            }
        )
    # The model's own encoder moves the categorical columns.
    sources = None
    if (encoder := model._preprocessor) is not None:
        chosen = encoder._transformer_to_input_indices
        sources = [at for name, _, _ in encoder.transformers_ for at in chosen[name]]
    return Estimator(
        Trees.of(trees),
        model._baseline_prediction.item(),
        _LINKS[type(model._loss.link).__name__],
        partial(model._preprocess_X, reset=False),
        sources=sources,
    )


def _linear(model: Any, example: Any) -> Estimator:
    name = type(model).__name__
    if getattr(model, "kernel", "linear") != "linear":
        raise Unreadable(f"its {name} has the kernel {model.kernel!r}")
    weights = model.coef_.toarray() if sparse.issparse(model.coef_) else np.asarray(model.coef_)
    if weights.size != weights.shape[-1]:
        raise Unreadable("it has several outputs")
    link: Link = "sign" if hasattr(model, "classes_") else "identity"
    if name.startswith(("Logistic", "LinearDisc")) or getattr(model, "loss", "") == "log_loss":
        link = "logistic"
    elif hasattr(model, "_base_loss"):
        link = _LINKS[type(model._base_loss.link).__name__]
    return Estimator(
        weights.ravel().astype(np.float64),
        float(np.ravel(model.intercept_)[0]),
        link,
        as_given,
        SINGLE if weights.dtype == np.float32 else DOUBLE,
        # A softmax over two classes counts the score twice.
        scale=2.0 if getattr(model, "multi_class", "") == "multinomial" else 1.0,
    )


_LINKS: dict[str, Link] = {"LogitLink": "logistic", "IdentityLink": "identity", "LogLink": "exp"}
_LINEAR = (
    "LogisticRegression LogisticRegressionCV SGDClassifier RidgeClassifier RidgeClassifierCV "
    "Perceptron PassiveAggressiveClassifier LinearSVC SVC LinearDiscriminantAnalysis "
    "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV Lars LarsCV LassoLars "
    "LassoLarsCV LassoLarsIC BayesianRidge ARDRegression HuberRegressor QuantileRegressor "
    "TheilSenRegressor SGDRegressor LinearSVR SVR PoissonRegressor GammaRegressor TweedieRegressor"
)
READERS: dict[str, Reader] = {
    **{f"sklearn.{name}": _linear for name in _LINEAR.split()},
    **for_both_tasks(
        {
            "sklearn.DecisionTree": _forest,
            "sklearn.ExtraTree": _forest,
            "sklearn.RandomForest": _forest,
            "sklearn.ExtraTrees": _forest,
            "sklearn.GradientBoosting": _boosting,
            "sklearn.HistGradientBoosting": _histogram_boosting,
        }
    ),
}
