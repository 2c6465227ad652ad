"""Build DiCE's own result objects."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations
from dice_ml.diverse_counterfactuals import CounterfactualExamples
from dice_ml.utils.serialize import DummyDataInterface
from numpy.typing import NDArray

from cf_fairness_adapters.errors import plain

REASONS = {
    "impossible": "the model rejects everything that the rules let this person reach",
    "not_found": "the search found none; a larger budget or looser rules may",
}


class Examples(CounterfactualExamples):  # type: ignore[misc]
    """One query's counterfactuals, with a `status` and displays that show every change."""

    status: str
    holds: list[bool]
    """For each counterfactual, whether the model also accepts going further than it."""
    proven_minimal: list[bool]
    """For each, whether it is proven the cheapest way that differs from those before it."""

    def _visualize_internal(
        self,
        display_sparse_df: bool = True,
        show_only_changes: bool = False,
        is_notebook_console: bool = False,
    ) -> None:
        if self.final_cfs_df is None:
            print("\nNo counterfactuals found.")
            return
        if self.status in REASONS:
            print(f"\nNo counterfactuals found: {REASONS[self.status]}.")
            return
        print(f"\nCounterfactual set (new outcome: {self.new_outcome})")
        shown = _as_objects(self.final_cfs_df)
        if show_only_changes:
            shown = shown.mask(shown.to_numpy() == _as_objects(self.test_instance_df).values, "-")
        if is_notebook_console:
            from IPython.display import display

            display(shown if show_only_changes else self.final_cfs_df)
        else:
            print(*shown.to_numpy().tolist(), sep="\n")
        if brittle := [at for at, held in enumerate(self.holds) if not held]:
            print(f"Rows {brittle} do not hold: the model may reject going further than they say.")

    def to_json(self, serialization_version: str) -> str:
        # DiCE writes `frame.values`, which turns integers into floats and cannot write pd.NA.
        clean = copy.copy(self)
        clean.data_interface = DummyDataInterface(str(self.data_interface.outcome_name))
        if isinstance(self.desired_class, list):
            clean.desired_class = _for_schema(self.desired_class)
        clean.test_instance_df = _for_json(self.test_instance_df)
        for name in ("final_cfs_df", "final_cfs_df_sparse"):
            if (frame := getattr(self, name)) is not None:
                setattr(clean, name, _for_json(frame))
        return str(CounterfactualExamples.to_json(clean, serialization_version))


class Importances(CounterfactualExplanations):  # type: ignore[misc]
    """A result with feature importance, whose columns' names need not be text."""

    def to_json(self) -> str:
        def by_text(scores: dict[Any, float]) -> dict[str, float]:
            return {str(name): score for name, score in scores.items()}

        local, summary = self.local_importance, self.summary_importance
        written = CounterfactualExplanations(
            self.cf_examples_list,
            local_importance=local and [by_text(scores) for scores in local],
            summary_importance=summary and by_text(summary),
            version=self.metadata["version"],
        )
        return str(written.to_json())


def explanations(
    outcome: str,
    queries: pd.DataFrame,
    counterfactuals: pd.DataFrame,
    owner: NDArray[np.intp],
    status: Sequence[str],
    desired: Sequence[Any],
    holds: Iterable[Any],
    proven: Iterable[Any],
) -> CounterfactualExplanations:
    """One `CounterfactualExamples` for each query, in order.

    Both frames end with the outcome. `owner` rises, and gives each counterfactual's query.
    `desired` is each query's label or list of labels, or its (low, high) for a regressor. `holds`
    and `proven` have a flag for each counterfactual.
    """
    interface = DummyDataInterface(outcome, "dummy_data")
    edges = np.searchsorted(owner, np.arange(len(queries) + 1))
    holding, minimal = list(map(bool, holds)), list(map(bool, proven))
    # A copy gathers the columns of each type, which makes every slice of it quicker.
    counterfactuals, results = counterfactuals.copy(), []
    for query, (state, goal) in enumerate(zip(status, desired, strict=True)):
        # An empty frame stands for none, since DiCE's feature importance crashes on None.
        found = counterfactuals.iloc[edges[query] : edges[query + 1]].reset_index(drop=True)
        regression = isinstance(goal, tuple)
        examples = Examples(
            data_interface=interface,
            test_instance_df=queries.iloc[query : query + 1].copy(),
            final_cfs_df=found,
            final_cfs_df_sparse=found.copy(),
            desired_class=None if regression else "",
            desired_range=list(goal) if regression else None,
            model_type="regressor" if regression else "classifier",
        )
        examples.status = state
        examples.holds = holding[edges[query] : edges[query + 1]]
        examples.proven_minimal = minimal[edges[query] : edges[query + 1]]
        if not regression:
            # Set afterwards, because a label may itself be "opposite".
            examples.desired_class = goal if isinstance(goal, list) else _for_schema(goal)
            examples.new_outcome = goal
        results.append(examples)
    return CounterfactualExplanations(cf_examples_list=results)


def read_explanations(result: Any) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """The queries of any method's result, and the counterfactuals that it shows for each."""
    examples = result.cf_examples_list
    queries = pd.concat([one.test_instance_df for one in examples])
    return queries, [shown_counterfactuals(one) for one in examples]


def shown_counterfactuals(examples: Any) -> pd.DataFrame:
    """The counterfactuals that any method shows for one query, which may be no rows."""
    for frame in (examples.final_cfs_df_sparse, examples.final_cfs_df):
        if frame is not None:
            return frame
    return examples.test_instance_df.iloc[:0]


def _for_schema(label: Any) -> int | str:
    """DiCE's JSON schema takes only integers and strings."""
    label = plain(label)
    whole = isinstance(label, int) or (isinstance(label, float) and label.is_integer())
    return int(label) if whole else str(label)


def _for_json(frame: pd.DataFrame) -> pd.DataFrame:
    """Names as text, and cells that JSON lacks, such as intervals and dates, as text too."""

    def written(cell: Any) -> Any:
        cell = float(cell) if isinstance(cell, Decimal) else plain(cell)
        return cell if isinstance(cell, str | int | float | None) else str(cell)

    cells = [[written(cell) for cell in row] for row in _as_objects(frame).to_numpy()]
    return pd.DataFrame(cells, frame.index, [str(name) for name in frame.columns], dtype=object)


def _as_objects(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(object).where(frame.notna(), None)
