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
    Sum,
    Trees,
    Unreadable,
    as_given,
    before_rounding,
    columns_of,
    for_both_tasks,
    set_bits,
    sums_by_class,
)

_LINKS: dict[Link, str] = {
    "logistic": "binary:logistic binary Logloss CrossEntropy",
    "softmax": "multi:softprob multi:softmax multiclass MultiClass",
    "exp": "count:poisson reg:gamma reg:tweedie poisson gamma tweedie Poisson Tweedie",
    "identity": "reg:squarederror reg:absoluteerror reg:pseudohubererror reg:quantileerror "
    "reg:squaredlogerror regression regression_l1 huber fair quantile mape "
    "RMSE MAE Quantile Huber MAPE Expectile LogCosh Lq",
}
_CATEGORICAL_TYPES = ("CategoricalDtype", "Categorical", "Enum")
# LightGBM takes anything this near to zero for zero.
_ZERO = float(np.float32(1e-35))


def _link(objective: str) -> Link:
    for link, objectives in _LINKS.items():
        if objective in objectives.split():
            return link
    raise Unreadable(f"it has the objective {objective!r}")


def _category_columns(given: Any) -> list[int]:
    """The positions of the categorical columns in a frame of pandas or of polars."""
    kinds = (type(kind).__name__ for kind in getattr(given, "dtypes", ()))
    return [at for at, kind in enumerate(kinds) if kind in _CATEGORICAL_TYPES]


def _in_pandas(given: Any) -> pd.DataFrame:
    return given.copy() if isinstance(given, pd.DataFrame) else given.to_pandas()


def _coded(categories: Mapping[int, Sequence[Any]], given: Any) -> Any:
    """The numbers of `given`, with a category as its position among those seen in training."""
    if columns := _category_columns(given):
        given = _in_pandas(given)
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
    saved = booster["model"]
    used = saved["trees"]
    if int(settings["num_target"]) > 1 or int(used[0]["tree_param"]["size_leaf_vector"]) > 1:
        raise Unreadable("it has several outputs, or trees with a value for each class")
    if stops_at_best and (best := learner["attributes"].get("best_iteration")) is not None:
        used = used[: saved["iteration_indptr"][int(best) + 1]]
    # XGBoost takes a zero that a sparse matrix leaves out for a missing value.
    blank = 0.0 if sparse.issparse(example) else missing
    blanks = {}
    if not pd.isna(blank):
        if not (pd.isna(missing) or missing == blank):
            raise Unreadable(f"it has missing={missing} and sparse inputs")
        ends = (before_rounding(np.float32(blank), strict=edge).item() for edge in (True, False))
        blanks = dict.fromkeys(range(int(settings["num_feature"])), (next(ends), next(ends)))
    starts = np.array(settings["base_score"].strip("[]").split(","), np.float32).astype(float)
    biases = logit(starts) if link == "logistic" else np.log(starts) if link == "exp" else starts
    sums = []
    for at, bias in enumerate(np.broadcast_to(biases, max(int(settings["num_class"]), 1))):
        own = (tree for tree, owner in zip(used, saved["tree_info"], strict=False) if owner == at)
        trees = Trees.of(list(map(_xgboost_tree, own)))
        # The file has the shortest digits that give each 32-bit number.
        numbers = trees.value.astype(np.float32).astype(np.float64)
        threshold = before_rounding(numbers, strict=True)
        trees = replace(trees, threshold=threshold, value=numbers, blanks=blanks)
        sums.append(Sum(trees, float(bias)))
    encodings = dict(enumerate(saved.get("cats", {}).get("enc", ())))
    categories = {
        at: _xgboost_categories(encodings[at], _in_pandas(example).iloc[:, at].cat.categories)
        for at in _category_columns(example)
        if at in encodings
    }
    return Estimator(tuple(sums), link, partial(_xgboost_numbers, categories), SINGLE)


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


def _xgboost_categories(saved: Mapping[str, Any], given: pd.Index) -> list[Any]:
    """The categories seen in training, in the order of their codes."""
    if "offsets" not in saved:
        return list(saved["values"])
    text = bytes(octet % 256 for octet in saved.get("utf8_bytes", saved.get("values", ())))
    # Some versions cut the names' bytes at their lengths in characters, which garbles accents.
    names = list(map(str, given))
    has_same_lengths = np.diff(saved["offsets"]).tolist() == list(map(len, names))
    if has_same_lengths and "".join(names).encode().startswith(text):
        return list(given)
    return [text[start:stop].decode() for start, stop in pairwise(saved["offsets"])]


def _xgboost_numbers(categories: Mapping[int, Sequence[Any]], given: Any) -> Any:
    if sparse.issparse(given):
        # A zero that the matrix stores is not missing, so it moves just out of the blanks.
        given = sparse.csr_array(given, dtype=np.float64, copy=True)
        given.data[given.data == 0] = np.finfo(np.float32).smallest_subnormal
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
    count = int(_entries(head)["num_tree_per_iteration"])
    steepness = [float(one.partition(":")[2]) for one in options if one.startswith("sigmoid:")]
    rounds = len(saved) // count if "\naverage_output" in head else 1
    categories = zip(_category_columns(example), native.pandas_categorical or (), strict=False)
    return Estimator(
        tuple(Sum(_lightgbm_trees(saved[at::count]), 0.0) for at in range(count)),
        _link(objective),
        partial(_lightgbm_numbers, dict(categories)),
        scale=float(np.prod(steepness)) / rounds,
    )


def _lightgbm_trees(saved: Sequence[Mapping[str, Any]]) -> Trees:
    trees, below_zero = Trees.of(saved), float(np.nextafter(-_ZERO, -1))
    zero_is_missing = np.concatenate([tree["zero_is_missing"] for tree in saved])
    blanks = dict.fromkeys(np.unique(trees.input[zero_is_missing]).tolist(), (below_zero, _ZERO))
    # The lowest value that counts as zero lies on the wrong side of this threshold.
    threshold = np.where(trees.threshold == -_ZERO, below_zero, trees.threshold)
    return replace(trees, threshold=threshold, blanks=blanks)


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
    joined, (scale, biases) = Trees.of(trees), saved["scale_and_bias"]
    joined = replace(
        joined, threshold=before_rounding(joined.threshold), value=scale * joined.value
    )
    return Estimator(
        sums_by_class(joined, biases),
        link,
        partial(_catboost_numbers, model, splits.sources[: len(splits.floats)], splits.levels),
        sources=splits.sources,
        tabulated=dict.fromkeys(range(len(splits.floats), len(splits.sources))),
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
        node, leaves = np.arange(len(rows)), np.reshape(tree["leaf_values"], (inner + 1, -1))
        return {
            "left": np.where(node < inner, 2 * node + 1, -1),
            "right": 2 * node + 2,
            **dict(zip(("input", "threshold", "missing_left"), rows.T, strict=True)),
            "value": np.pad(leaves, [(inner, 0), (0, 0)]),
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
        *columns, values = zip(*rows, strict=True)
        values = np.broadcast_arrays(*map(np.atleast_1d, values))
        return dict(zip(names, map(np.array, (*columns, values)), strict=True))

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
    numbers = columns_of(given, floats)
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
