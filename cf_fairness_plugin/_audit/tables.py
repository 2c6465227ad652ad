"""An audit's tables, which need no model."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from dice_ml.counterfactual_explanations import CounterfactualExplanations

from cf_fairness_adapters.results import explanations
from cf_fairness_plugin._advice import advice
from cf_fairness_plugin._advice.changes import carrying
from cf_fairness_plugin._audit.labels import in_users_words, info_in_users_words, wording_of
from cf_fairness_plugin._audit.record import AuditInfo, Record
from cf_fairness_plugin._audit.subgroups import tables as subgroups
from cf_fairness_plugin._audit.subgroups import words as subgroup_words
from cf_fairness_plugin._audit.verdict import summary
from cf_fairness_plugin._audit.withheld import Shown, withhold
from cf_fairness_plugin._core.checks import check_whole


class AuditTables:
    """The part of an `Audit` that plots and reports read. Each table is a fresh copy."""

    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def info(self) -> AuditInfo:
        """How this audit was made, with the solver's status and gap."""
        return self._record.info

    @property
    def by_group(self) -> pd.DataFrame:
        """Each group's counts, burden and intervals, indexed by (feature, group)."""
        return self._record.by_group.copy()

    @property
    def least_by_group(self) -> pd.DataFrame:
        """`by_group` at the least burden, whatever has been selected since."""
        return self._record.least_by_group.copy()

    @property
    def gaps(self) -> pd.DataFrame:
        """For each two groups of a feature: `group`'s AWB less `other`'s, and how sure that is.

        It has the columns of `disparities`. The test counts no charge for more than Tukey's
        fence, so a few people cannot make or hide a finding. `group_worse_off` is its direction.
        """
        return self._record.gaps.copy()

    @property
    def disparities(self) -> pd.DataFrame:
        """The parts of each gap at the least burden, by (feature, group, other, measure).

        The measures are ``approval_rate``, ``fnr``, ``no_recourse_rate`` and ``burden``. Each has
        both groups' values, their difference and ratio with intervals, and a corrected test.
        With `controls` these compare like with like, beside their ``unadjusted_`` twins.
        """
        return self._record.disparities.copy()

    @property
    def common_changes(self) -> pd.DataFrame:
        """By (feature, change), at the least burden: how many are asked it, and by how much."""
        return self._record.common_changes.copy()

    @property
    def people(self) -> pd.DataFrame:
        """Each affected person's status, burden, least_burden, proven_minimal and subgroup.

        `holds` says that the model also accepts going further than told. No least burden is below
        `lower_bound`. `obstacles` names the rules that make recourse impossible, if known.
        """
        return self._record.people.copy()

    @property
    def groups(self) -> pd.DataFrame:
        """Each affected person's group, with a column for each sensitive feature.

        It is missing for a feature that is known only as probabilities.
        """
        keys, table = self._record.by_group.index.tolist(), self._record.groups.copy()
        for name, positions in self._record.groups.items():
            own = [at for at, (feature, _) in enumerate(keys) if feature == name]
            labels = pd.Index([keys[at][1] for at in own], dtype=object)
            table[name] = pd.Categorical.from_codes((positions - own[0]).clip(lower=-1), labels)
        return table

    @property
    def counterfactuals(self) -> pd.DataFrame:
        """The counterfactual of each person who has one, in the table's own types."""
        return self._record.counterfactuals.copy()

    @property
    def advice(self) -> pd.DataFrame:
        """One row for each change: person, feature, from, to and burden, the dearest first.

        The index is the position in `counterfactuals`. A derived column has a burden of 0.
        """
        return _advice(self._record)

    def advice_for(self, person: Any) -> str:
        """One person's advice in words.

        Parameters
        ----------
        person
            Their label in the table's index.

        Returns
        -------
        str
            A sentence that says what to change, or that nothing helps.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes")
        >>> audit.advice_for(audit.people.index[0])  # doctest: +ELLIPSIS
        'To get approved = yes, ...'
        """
        return _advice_in_words(self._record, person)

    @property
    def knockouts(self) -> pd.DataFrame:
        """By (rule, feature, group): whom each knock-out rule declines, among all rows.

        `n_declined` people are a `share` of their group. `n_only` of them would be accepted but
        for this one rule. A model without knock-outs has no rows here.
        """
        return self._record.knockouts.copy()

    @property
    def feature_burden(self) -> pd.DataFrame:
        """Each feature's part of the burden of each person who has recourse."""
        return self._record.feature_burden[self._record.people["status"].to_numpy() == "found"]

    @property
    def explanations(self) -> CounterfactualExplanations:
        """DiCE's result object, with one entry for each row of `people`."""
        info, status = self.info, self._record.people["status"].tolist()
        found = self.counterfactuals.assign(
            **{info.outcome: self._record.outcomes["outcome"].array}
        )
        owner = np.flatnonzero([state == "found" for state in status])
        desired = [info.favorable_label] * len(status)
        queries, served = self._record.queries, self._record.people.iloc[owner]
        flags = served["holds"], served["proven_minimal"]
        result = explanations(info.outcome, queries, found, owner, status, desired, *flags)
        return carrying(result, self.advice, wording_of(self._record))

    @property
    def subgroups(self) -> pd.DataFrame:
        """For each counterfactual, who shares it and what they would change. Descriptive only."""
        return self._subgroups.copy()

    @property
    def actions(self) -> pd.DataFrame:
        """By (subgroup, feature): each shared action's `relation` and `value`. Empty for points."""
        return self._record.actions.drop(columns="code")

    @property
    def action_effects(self) -> pd.DataFrame:
        """By (subgroup, feature, group): how many each action works for, and at what burden."""
        return self._record.action_effects.copy()

    @property
    def subgroup_counterfactuals(self) -> pd.DataFrame:
        """Each subgroup's counterfactual."""
        return subgroups.shared_counterfactuals(self._record, self._record.counterfactuals)

    @property
    def subgroup_profiles(self) -> pd.DataFrame:
        """By (subgroup, feature): the typical value, its spread, the target and its burden."""
        return subgroups.profiles(self._record, subgroups.sizes_and_burdens(self._record).index)

    @property
    def subgroups_against_groups(self) -> pd.DataFrame:
        """Each subgroup's mean burden beside its groups', both from this selection."""
        return subgroups.against_groups(self._record)

    def subgroup_gaps(self, *, largest: int = 10) -> pd.DataFrame:
        """The difference in mean burden between each two of the `largest` subgroups.

        Parameters
        ----------
        largest
            How many subgroups to compare.

        Returns
        -------
        pandas.DataFrame
            By (subgroup, other): the `difference`, and both sizes.

        Examples
        --------
        >>> import cf_fairness_plugin as cfp
        >>> lending = cfp.datasets.make_lending(600)
        >>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes")
        >>> audit.subgroup_gaps(largest=2).index.tolist()
        [(1, 2)]
        """
        check_whole("largest", largest, 2, 1_000)
        return subgroups.between_subgroups(subgroups.sizes_and_burdens(self._record), largest)

    def __repr__(self) -> str:
        return summary.as_text(self._in_users_words)

    def _repr_html_(self) -> str:
        return summary.as_html(self._in_users_words)

    @cached_property
    def _in_users_words(self) -> Record:
        """The record in the user's words, from which every sentence and plot is made."""
        return in_users_words(self._record)

    def _shown(self, smallest: int, largest: int | None = None) -> Shown:
        return withhold(self._in_users_words, smallest, largest)

    @cached_property
    def _subgroups(self) -> pd.DataFrame:
        shown = self._shown(1)
        profiles = subgroups.profiles(shown.whole, shown.subgroups.index)
        return subgroup_words.summary(shown, profiles)


def _advice(record: Record) -> pd.DataFrame:
    """An audit's advice. The index is the position in its `counterfactuals`."""
    found = (record.people["status"] == "found").to_numpy()
    return advice.advice_table(
        record.before[found],
        record.after,
        record.feature_burden[found],
        record.queries[found],
        record.counterfactuals,
    )


def _advice_in_words(record: Record, person: Any) -> str:
    """The advice for the person with this index label, in words. Each of their rows has a line."""
    people, table = record.people, _advice(record)
    goal, wording = info_in_users_words(record.info).favorable_outcome, wording_of(record)
    counterfactual = np.cumsum((people["status"] == "found").to_numpy()) - 1
    lines = []
    for at in advice.rows_of(person, people.index, "the affected people"):
        own = people.iloc[at]
        changes = table[table.index == counterfactual[at]]
        lines.append(
            advice.sentence(changes, goal, wording, holds=own["holds"])
            if own["status"] == "found"
            else advice.no_recourse(own["status"], goal)
        )
    return "\n".join(lines)
