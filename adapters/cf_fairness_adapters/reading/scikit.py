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
    Sum,
    Trees,
    Unreadable,
    as_given,
    before_rounding,
    for_both_tasks,
    kind_of,
    set_bits,
    sums_by_class,
)


def _trees(members: Any, factor: float = 1.0) -> Trees:
    """With two classes, a leaf's value is the second one's share less the first one's."""
    trees = []
    for member in members:
        tree, value = member.tree_, member.tree_.value[:, 0]
        if tree.n_outputs > 1:
            raise Unreadable("it has several outputs")
        if getattr(member, "categorical_features", None) is not None:
            raise Unreadable("its trees have categorical_features")
        lead = value[:, 1] - value[:, 0] if value.shape[1] == 2 else value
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
    return Estimator(sums_by_class(_trees(members), 0), link, as_given, scale=1 / len(members))


def _boosting(model: Any, example: Any) -> Estimator:
    if model.init not in (None, "zero"):
        raise Unreadable(f"it starts from another model, {kind_of(model.init_)}")
    biases = model._raw_predict_init(np.zeros((1, model.n_features_in_), dtype=np.float32))[0]
    sums = tuple(
        sums_by_class(_trees(members, model.learning_rate), bias)[0]
        for members, bias in zip(model.estimators_.T, biases, strict=True)
    )
    link: Link = "logistic" if hasattr(model, "classes_") else "identity"
    scale = 2.0 if model.loss == "exponential" else 1.0
    return Estimator(sums, "softmax" if len(sums) > 1 else link, as_given, scale=scale)


def _histogram_boosting(model: Any, example: Any) -> Estimator:
    by_class = zip(*model._predictors, strict=True)
    sums = tuple(
        Sum(Trees.of(list(map(_histogram_tree, predictors))), float(bias))
        for predictors, bias in zip(by_class, model._baseline_prediction.ravel(), strict=True)
    )
    sources, tabulated = None, {}
    if (encoder := model._preprocessor) is not None:
        # The model's own encoder puts the categorical columns first, even if they hold numbers.
        chosen = encoder._transformer_to_input_indices
        sources = [at for name, _, _ in encoder.transformers_ for at in chosen[name]]
        for at, known in enumerate(encoder.named_transformers_["encoder"].categories_):
            tabulated[at] = known[~np.isnan(known)] if known.dtype.kind in "iuf" else None
    return Estimator(
        sums,
        _LINKS[type(model._loss.link).__name__],
        partial(model._preprocess_X, reset=False),
        sources=sources,
        tabulated=tabulated,
    )


def _histogram_tree(predictor: Any) -> dict[str, Any]:
    nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
    inner = nodes["is_leaf"] == 0
    return {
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


def linear(model: Any, example: Any) -> Estimator:
    """Read any of the linear models."""
    name = type(model).__name__
    if getattr(model, "kernel", "linear") != "linear":
        raise Unreadable(f"its {name} has the kernel {model.kernel!r}")
    weights = np.atleast_2d(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_)
    if len(weights) > 1 and name == "SVC":
        raise Unreadable("its SVC decides among several classes by the votes of their pairs")
    if len(weights) not in (1, len(getattr(model, "classes_", ()))):
        raise Unreadable("it has several outputs")
    biases = np.broadcast_to(np.ravel(model.intercept_), len(weights)).tolist()
    return Estimator(
        tuple(map(Sum, weights.astype(np.float64), biases)),
        _linear_link(model, len(weights) > 1),
        as_given,
        SINGLE if weights.dtype == np.float32 else DOUBLE,
        # A softmax over two classes counts the score twice.
        scale=2.0 if len(weights) == 1 and _multi_class(model) == "multinomial" else 1.0,
    )


def _linear_link(model: Any, has_several_scores: bool) -> Link:
    is_logistic = type(model).__name__.startswith(("Logistic", "LinearDisc"))
    if has_several_scores:
        one_against_rest = (
            _multi_class(model) == "ovr" or getattr(model, "solver", "") == "liblinear"
        )
        return "softmax" if is_logistic and not one_against_rest else "sign"
    if is_logistic or getattr(model, "loss", "") == "log_loss":
        return "logistic"
    if hasattr(model, "_base_loss"):
        return _LINKS[type(model._base_loss.link).__name__]
    return "sign" if hasattr(model, "classes_") else "identity"


def _multi_class(model: Any) -> str:
    return str(getattr(model, "multi_class", ""))


_LINKS: dict[str, Link] = {
    "LogitLink": "logistic",
    "MultinomialLogit": "softmax",
    "IdentityLink": "identity",
    "LogLink": "exp",
}
_LINEAR = (
    "LogisticRegression LogisticRegressionCV SGDClassifier RidgeClassifier RidgeClassifierCV "
    "Perceptron PassiveAggressiveClassifier LinearSVC SVC LinearDiscriminantAnalysis "
    "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV Lars LarsCV LassoLars "
    "LassoLarsCV LassoLarsIC BayesianRidge ARDRegression HuberRegressor QuantileRegressor "
    "TheilSenRegressor SGDRegressor LinearSVR SVR PoissonRegressor GammaRegressor TweedieRegressor"
)
READERS: dict[str, Reader] = {
    **{f"sklearn.{name}": linear for name in _LINEAR.split()},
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
