"""DiCE's feature importance: the share of counterfactuals that change each feature."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from dice_ml.counterfactual_explanations import CounterfactualExplanations
from dice_ml.explainer_interfaces.explainer_base import ExplainerBase

from cf_fairness_adapters.results import Examples, Importances, shown_counterfactuals
from cf_fairness_plugin._core.arrays import BoolArray, in_32_bits
from cf_fairness_plugin._table.fields import read_numbers
from cf_fairness_plugin._table.labels import positions

_ENOUGH = 10
"""The counterfactuals of a query, and the queries, that DiCE asks for."""
_NO_THRESHOLD: dict[str, Any] = {"stopping_threshold": None}
"""DiCE's methods would pass on their default threshold as if the user had set it."""


class ImportanceExplainer(ExplainerBase):  # type: ignore[misc]
    """Counts changes exactly, where DiCE compares with a tolerance and takes a gap for a change."""

    def feature_importance(
        self,
        query_instances: Any,
        cf_examples_list: Sequence[Any] | None = None,
        total_CFs: int = 10,
        local_importance: bool = True,
        global_importance: bool = True,
        *args: Any,
        **options: Any,
    ) -> CounterfactualExplanations:
        """DiCE's feature importance, from this method's counterfactuals."""
        if cf_examples_list is None:
            result = self.generate_counterfactuals(query_instances, total_CFs, *args, **options)
            cf_examples_list = result.cf_examples_list
        numeric = self.data_interface.continuous_feature_names
        names = [*self.data_interface.categorical_feature_names, *numeric]
        changes = [_changes(examples, names, numeric) for examples in cf_examples_list]

        def shares(changed: Sequence[BoolArray]) -> dict[str, float]:
            counts = sum((one.sum(axis=0) for one in changed), np.zeros(len(names)))
            total = sum(map(len, changed)) or 1
            return dict(zip(names, (counts / total).tolist(), strict=True))

        return Importances(
            cf_examples_list,
            local_importance=[shares([one]) for one in changes] if local_importance else None,
            summary_importance=shares(changes) if global_importance else None,
        )

    def local_feature_importance(
        self, query_instances: Any, cf_examples_list: Any = None, *args: Any, **options: Any
    ) -> CounterfactualExplanations:
        """DiCE's local feature importance, from this method's counterfactuals."""
        if _are_complete(cf_examples_list):
            return self.feature_importance(None, cf_examples_list, global_importance=False)
        return super().local_feature_importance(
            query_instances, cf_examples_list, *args, **_NO_THRESHOLD | options
        )

    def global_feature_importance(
        self,
        query_instances: Any,
        cf_examples_list: Any = None,
        total_CFs: int = 10,
        local_importance: bool = True,
        *args: Any,
        **options: Any,
    ) -> CounterfactualExplanations:
        """DiCE's global feature importance, from this method's counterfactuals."""
        given = query_instances, cf_examples_list, total_CFs, local_importance
        if _are_complete(cf_examples_list) and len(cf_examples_list) >= _ENOUGH:
            return self.feature_importance(*given)
        return super().global_feature_importance(*given, *args, **_NO_THRESHOLD | options)


def _are_complete(cf_examples_list: Any) -> bool:
    """Whether enough were asked for. DiCE wants ten for each query, though fewer may exist."""
    return cf_examples_list is not None and all(
        getattr(examples, "n_wanted", 0) >= _ENOUGH for examples in cf_examples_list
    )


def _changes(examples: Any, names: Sequence[str], numeric: Sequence[str]) -> BoolArray:
    """Whether each of one query's counterfactuals changes each feature."""
    query, found = examples.test_instance_df, shown_counterfactuals(examples)
    # DiCE's own methods round the query to 32 bits, so their results say no more than that.
    rounded = np.asarray if isinstance(examples, Examples) else in_32_bits

    def changed(name: str) -> Any:
        if name not in numeric:
            own = query[name].dropna().tolist()
            return positions(found[name], own) != positions(query[name], own)
        before, after = (read_numbers("cf_examples_list", rows[name]) for rows in (query, found))
        return rounded(before) != rounded(after)

    return np.column_stack([changed(name) for name in names])
