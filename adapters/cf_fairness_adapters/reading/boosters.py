"""XGBoost, LightGBM and CatBoost, each from the model file that it writes itself."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit

from cf_fairness_adapters.reading.forms import (
    SINGLE,
    Estimator,
    Link,
    Reader,
    Trees,
    Unreadable,
    as_given,
    before_rounding,
    for_both_tasks,
    set_bits,
)

_LINKS: dict[Link, str] = {
    "logistic": "binary:logistic binary Logloss CrossEntropy",
    "exp": "count:poisson reg:gamma reg:tweedie poisson gamma tweedie Poisson Tweedie",
    "identity": "reg:squarederror reg:absoluteerror reg:pseudohubererror reg:quantileerror "
    "reg:squaredlogerror regression regression_l1 huber fair quantile mape "
    "RMSE MAE Quantile Huber MAPE Expectile LogCosh Lq",
}
# LightGBM takes anything this near to zero for zero.
_ZERO = float(np.float32(1e-35))


def _link(objective: str) -> Link:
    for link, objectives in _LINKS.items():
        if objective in objectives.split():
            return link
    raise Unreadable(f"it has the objective {objective!r}")


def _category_columns(given: Any) -> list[int]:
    kinds = given.dtypes if isinstance(given, pd.DataFrame) else ()
    return [at for at, kind in enumerate(kinds) if isinstance(kind, pd.CategoricalDtype)]


def _coded(categories: Mapping[int, Sequence[Any]], given: Any) -> Any:
    """The numbers of `given`, with a category as its position among those seen in training."""
    if columns := _category_columns(given):
        given = given.copy()
        for at in columns:
            column = given.iloc[:, at]
            known = pd.Index(categories.get(at) or column.cat.categories)
            codes = known.get_indexer(column.astype(object))
            given.isetitem(at, np.where(codes < 0, np.nan, codes))
    return as_given(given)


def _xgboost(model: Any, example: Any) -> Estimator:
    return _xgboost_booster(model.get_booster(), example, model.missing, stops_at_best=True)


def _xgboost_booster(
    native: Any, example: Any, missing: float = np.nan, *, stops_at_best: bool = False
) -> Estimator:
    learner = json.loads(native.save_raw("json"))["learner"]
    booster, settings = learner["gradient_booster"], learner["learner_model_param"]
    link = _link(learner["objective"]["name"])
    if booster["name"] != "gbtree" or "weight_drop" in booster:
        raise Unreadable("it has a booster other than 'gbtree'")
    if int(settings["num_target"]) > 1:
        raise Unreadable("it has several outputs")
    saved = booster["model"]
    used = saved["trees"]
    if stops_at_best and (best := learner["attributes"].get("best_iteration")) is not None:
        used = used[: saved["iteration_indptr"][int(best) + 1]]
    trees = Trees.of([_xgboost_tree(tree) for tree in used])
    # The file has the shortest digits that give each 32-bit number.
    numbers = trees.value.astype(np.float32).astype(np.float64)
    # XGBoost takes a zero that a sparse matrix leaves out for a missing value.
    blank = 0.0 if sparse.issparse(example) else missing
    blanks = {}
    if not pd.isna(blank):
        if not (pd.isna(missing) or missing == blank):
            raise Unreadable(f"it has missing={missing} and sparse inputs")
        ends = (before_rounding(np.float32(blank), strict=edge).item() for edge in (True, False))
        blanks = dict.fromkeys(range(int(settings["num_feature"])), (next(ends), next(ends)))
    start = float(np.float32(settings["base_score"].strip("[]")))
    categories = dict(enumerate(map(_xgboost_categories, saved.get("cats", {}).get("enc", ()))))
    return Estimator(
        replace(
            trees, threshold=before_rounding(numbers, strict=True), value=numbers, blanks=blanks
        ),
        {"logistic": logit, "exp": np.log, "identity": float}[link](start),
        link,
        partial(_xgboost_numbers, categories),
        SINGLE,
    )


def _xgboost_tree(tree: Mapping[str, Any]) -> dict[str, Any]:
    left, right = list(tree["left_children"]), list(tree["right_children"])
    missing_left, categories = list(tree["default_left"]), {}
    listed = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*listed, strict=True):
        # XGBoost lists the categories that go right.
        categories[node] = tree["categories"][start : start + size]
        left[node], right[node] = right[node], left[node]
        missing_left[node] = not missing_left[node]
    return {
        "left": left,
        "right": right,
        "input": tree["split_indices"],
        "threshold": tree["split_conditions"],
        "missing_left": missing_left,
        "value": tree["split_conditions"],
        "categories": categories,
    }


def _xgboost_categories(saved: Mapping[str, Any]) -> list[Any]:
    if "offsets" not in saved:
        return list(saved["values"])
    text = bytes(octet % 256 for octet in saved.get("utf8_bytes", saved.get("values", ())))
    return [text[start:stop].decode() for start, stop in pairwise(saved["offsets"])]


def _xgboost_numbers(categories: Mapping[int, Sequence[Any]], given: Any) -> Any:
    if sparse.issparse(given) and not given.data.all():
        raise Unreadable("its sparse inputs store some zeros and leave out others")
    return _coded(categories, given)


def _lightgbm(model: Any, example: Any) -> Estimator:
    if model.get_params().get("pred_early_stop"):
        raise Unreadable("it has pred_early_stop set")
    return _lightgbm_booster(model.booster_, example)


def _lightgbm_booster(native: Any, example: Any) -> Estimator:
    # The text ends at the best iteration, as `predict` does.
    head, *blocks = native.model_to_string().partition("end of trees")[0].split("\nTree=")
    objective, *options = _entries(head).get("objective", "custom").split()
    if "sqrt" in options:
        raise Unreadable("it has reg_sqrt set")
    saved = [_lightgbm_tree(_entries(block)) for block in blocks]
    trees = Trees.of(saved)
    zero_is_missing = np.concatenate([tree["zero_is_missing"] for tree in saved])
    blanks = dict.fromkeys(np.unique(trees.input[zero_is_missing]).tolist(), (-_ZERO, _ZERO))
    # The lowest value that counts as zero lies on the wrong side of this threshold.
    threshold = np.where(trees.threshold == -_ZERO, np.nextafter(-_ZERO, -1), trees.threshold)
    steepness = [float(one.partition(":")[2]) for one in options if one.startswith("sigmoid:")]
    categories = zip(_category_columns(example), native.pandas_categorical or (), strict=False)
    return Estimator(
        replace(
            trees,
            threshold=threshold,
            blanks={at: (np.nextafter(low, -1), high) for at, (low, high) in blanks.items()},
        ),
        0.0,
        _link(objective),
        partial(_lightgbm_numbers, dict(categories)),
        scale=float(np.prod(steepness)) / (len(saved) if "\naverage_output" in head else 1),
    )


def _entries(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _lightgbm_tree(saved: Mapping[str, str]) -> dict[str, Any]:
    if saved.get("is_linear", "0") != "0":
        raise Unreadable("it has linear_tree set")

    def numbers(name: str, dtype: Any = np.intp) -> Any:
        return np.fromstring(saved[name], dtype=dtype, sep=" ")

    value, threshold = numbers("leaf_value", float), numbers("threshold", float)
    kind, inner = numbers("decision_type"), len(threshold)
    left, right = numbers("left_child"), numbers("right_child")
    categorical, missing = kind & 1 > 0, kind >> 2 & 3
    categories = {}
    if categorical.any():
        words, ends = numbers("cat_threshold", np.int64), numbers("cat_boundaries")
        for node in np.flatnonzero(categorical):
            at = int(threshold[node])
            categories[node] = set_bits(words[ends[at] : ends[at + 1]])
    columns = {
        "left": np.where(left < 0, inner + ~left, left),
        "right": np.where(right < 0, inner + ~right, right),
        "input": numbers("split_feature"),
        "threshold": threshold,
        # A feature that had no missing value in training takes one for zero.
        "missing_left": ~categorical & np.where(missing == 0, threshold >= 0, kind & 2 > 0),
        "zero_is_missing": ~categorical & (missing == 1),
    }
    leaves = np.zeros(len(value), dtype=bool)
    return {
        **{name: np.concatenate([column, leaves]) for name, column in columns.items()},
        "left": np.concatenate([columns["left"], leaves - np.intp(1)]),
        "value": np.concatenate([np.zeros(inner), value]),
        "categories": categories,
    }


def _lightgbm_numbers(categories: Mapping[int, Sequence[Any]], given: Any) -> Any:
    if isinstance(given, np.ndarray) and given.dtype.kind in "iu":
        return given.astype(np.float32)
    return _coded(categories, given)


def _catboost(model: Any, example: Any) -> Estimator:
    link = _link(model.get_all_params()["loss_function"].partition(":")[0])
    with TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        saved = json.loads(path.read_bytes())
    if link == "logistic" and model.get_probability_threshold() != 0.5:
        raise Unreadable("it has its own probability threshold")
    splits = _CatBoostSplits(saved["features_info"])
    if "oblivious_trees" in saved:
        trees = [splits.oblivious(at, tree) for at, tree in enumerate(saved["oblivious_trees"])]
    else:
        trees = [splits.nested(tree) for tree in saved["trees"]]
    joined, (scale, (bias,)) = Trees.of(trees), saved["scale_and_bias"]
    return Estimator(
        replace(joined, threshold=before_rounding(joined.threshold), value=scale * joined.value),
        bias,
        link,
        partial(_catboost_numbers, model, splits.sources[: len(splits.floats)], splits.levels),
        sources=splits.sources,
        tabulated=range(len(splits.floats), len(splits.sources)),
    )


class _CatBoostSplits:
    """The inputs are the numeric columns, and then the outcome of each split on a category.

    CatBoost hashes categories, so those outcomes are read from the leaves that it reports.
    """

    def __init__(self, features: Mapping[str, Any]) -> None:
        self.floats = features.get("float_features", [])
        self.sources = [one["flat_feature_index"] for one in self.floats]
        self.levels: list[tuple[int, int]] = []
        self._categories = features.get("categorical_features", [])
        self._inputs: dict[int, int] = {}
        # Splits are numbered through the borders, the one-hot values, and then the statistics.
        self._plain = sum(len(one.get("borders") or ()) for one in self.floats)
        self._plain += sum(len(one.get("values", ())) for one in self._categories)
        self._statistics = [
            one["elements"] for one in features.get("ctrs", ()) for _ in one["borders"]
        ]

    def oblivious(self, at: int, tree: Mapping[str, Any]) -> dict[str, Any]:
        splits = [self._split(one, (at, bit)) for bit, one in enumerate(tree["splits"] or ())]
        inner = 2 ** len(splits) - 1
        # The last split is the highest bit of a leaf's number, and so the root.
        rows = np.repeat([*splits[::-1], (0, 0, 0)], 2 ** np.arange(len(splits) + 1), axis=0)
        node = np.arange(len(rows))
        return {
            "left": np.where(node < inner, 2 * node + 1, -1),
            "right": 2 * node + 2,
            **dict(zip(("input", "threshold", "missing_left"), rows.T, strict=True)),
            "value": np.concatenate([np.zeros(inner), tree["leaf_values"]]),
        }

    def nested(self, root: Mapping[str, Any]) -> dict[str, Any]:
        nodes, rows = [root], []
        for node in nodes:
            if "split" in node:
                rows.append((len(nodes), len(nodes) + 1, *self._split(node["split"], None), 0.0))
                nodes += [node["left"], node["right"]]
            else:
                rows.append((-1, -1, 0, 0.0, False, node["value"]))
        names = ("left", "right", "input", "threshold", "missing_left", "value")
        return dict(zip(names, np.transpose(rows), strict=True))

    def _split(
        self, split: Mapping[str, Any], level: tuple[int, int] | None
    ) -> tuple[int, float, bool]:
        if split["split_type"] == "FloatFeature":
            at = split["float_feature_index"]
            border = float(np.float32(split["border"]))
            return at, border, self.floats[at]["nan_value_treatment"] != "AsTrue"
        if level is None or split["split_type"] not in ("OneHotFeature", "OnlineCtr"):
            raise Unreadable("it has text features, or categories in trees that are not symmetric")
        number = split["split_index"]
        if number not in self._inputs:
            parts = [split] if number < self._plain else self._statistics[number - self._plain]
            if len(parts) > 1:
                raise Unreadable("it combines categories, which max_ctr_complexity=1 prevents")
            self._inputs[number] = len(self.sources)
            category = self._categories[parts[0]["cat_feature_index"]]
            self.sources.append(category["flat_feature_index"])
            self.levels.append(level)
        return self._inputs[number], 0.5, True


def _catboost_numbers(
    model: Any, floats: list[int], levels: list[tuple[int, int]], given: Any
) -> Any:
    given = given.toarray() if sparse.issparse(given) else given
    numbers = as_given(given.iloc[:, floats] if hasattr(given, "iloc") else given[:, floats])
    if not levels:
        return numbers
    tree, bit = np.transpose(levels)
    return np.hstack([numbers, model.calc_leaf_indexes(given, thread_count=1)[:, tree] >> bit & 1])


READERS: dict[str, Reader] = {
    "xgboost.Booster": _xgboost_booster,
    "lightgbm.Booster": _lightgbm_booster,
    **for_both_tasks(
        {
            "xgboost.XGB": _xgboost,
            "xgboost.XGBRF": _xgboost,
            "lightgbm.LGBM": _lightgbm,
            "catboost.CatBoost": _catboost,
        }
    ),
}
