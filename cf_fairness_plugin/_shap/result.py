"""What `shap_context` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.shap_tables import ShapTables
from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.notebook import notebook_html


@dataclass(frozen=True)
class Answer:
    """The parts of a `shap.Explanation`. shap takes seconds to import, so it waits until asked."""

    values: FloatArray
    base: FloatArray
    data: Any
    features: Sequence[str]
    rows: Sequence[Any]

    def explanation(self) -> Any:
        import shap

        return shap.Explanation(
            self.values,
            base_values=self.base,
            data=self.data,
            feature_names=list(self.features),
            instance_names=[str(row) for row in self.rows],
        )


@dataclass(frozen=True, eq=False, repr=False)
class ShapContext(ShapTables):
    """Three `shap.Explanation` objects, and a table that sums them up.

    Attributes
    ----------
    rejection
        A row for each of `people`. The values sum to their score less the background's mean.
    recourse
        A row for each of `people` who has a counterfactual. They sum to the change in score.
    gap
        A row for each of `score_gaps`: one group's mean score less another's. They sum to that.
    table
        By feature: the means of `rejection` and `recourse`, each gap, and the share of the burden.
        Features that carry most of a gap come first, leaving aside the gaps of small groups.
    counts
        For each column of `table`: `n`, the people behind it (for a gap, its smaller group), and
        whether that is `small`, or below the audit's `min_group_size`.
    people
        Who was explained: whether they have a counterfactual, and their subgroup.
    notes
        What the score is, and what was sampled or estimated.
    origin
        For an audit: the fingerprints of its model and table, and its rules.
    pairs, labels
        The (feature, group, other) of each of `score_gaps`, and an audit's words for its features.
    """

    answers: Mapping[str, Answer]
    people: pd.DataFrame

    @cached_property
    def rejection(self) -> Any:
        return self.answers["rejection"].explanation()

    @cached_property
    def recourse(self) -> Any:
        return self.answers["recourse"].explanation()

    @cached_property
    def gap(self) -> Any:
        return self.answers["gap"].explanation()

    def subgroup(self, number: int) -> Any:
        """The rows of `rejection` for the members of one subgroup.

        Parameters
        ----------
        number
            A label in the index of the audit's `subgroups`.

        Returns
        -------
        shap.Explanation
            One row for each member who was explained.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(300)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes")
        >>> members = audit.people.index[audit.people["subgroup"] == 1]
        >>> len(cfp.shap_context(audit, people=members).subgroup(1)) == len(members)
        True
        """
        rows = np.flatnonzero((self.people["subgroup"] == number).to_numpy(bool, na_value=False))
        if not len(rows):
            raise InputError(
                f"No one in subgroup {number!r} was explained. Pass its members as people=."
            )
        return self.rejection[rows]

    def __repr__(self) -> str:
        table = self._with_counts().to_string(float_format="{:.3g}".format)
        return "\n".join([table, "", *self.notes])

    def _repr_html_(self) -> str:
        return notebook_html({"": self._with_counts()}, notes=self.notes)

    def _with_counts(self) -> pd.DataFrame:
        header = [f"{name} (n={n:,})" for name, n in self.counts["n"].items()]
        return self.table.set_axis(header, axis=1)
