"""All that an audit found, as plain tables. Nothing here needs the model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.advice import Numeric
from cf_fairness_plugin._core.arrays import BoolArray, row_keys
from cf_fairness_plugin._core.groups import Groups, comparable
from cf_fairness_plugin._selection.options import Goal, Objective, Share
from cf_fairness_plugin._stats.measures import AWB
from cf_fairness_plugin._stats.sample import Sample

FORMAT_VERSION = 3
NOT_KNOWN = -1
"""Stands in `Record.groups` for the group of a feature that is known only as probabilities."""


@dataclass(frozen=True)
class AuditInfo:
    """How an audit was made.

    Attributes
    ----------
    measure
        ``"awb"``, or ``"burden_per_person"`` where everyone rejected is affected.
    date
        The day of the audit, as in ``"2025-03-31"``. It is None in files from before format 3.
        Two infos that differ only in it are equal.
    reference, sample_weight, group_probabilities, labels
        As given to `audit`. The column `is_reference` of `by_group` marks every reference.
    flags
        The features whose training values are 0 and 1. Sentences call those no and yes.
    rules, listed_rules
        The rules in words, and as a ``[feature, kind, value]`` for each. Files from before format
        3 have only the words.
    listed_obstacles
        The same lists for each text in the column `obstacles` of `people`, since format 3.
    cost, overshoot, max_burden
        The definition of burden. `max_burden` is None under the range cost.
    search, search_reason
        Which search ran, and why that one.
    least_proven
        How many least burdens are proven minimal.
    favorable_label, unfavorable_labels
        The favourable class, or a list of several, and a list of the model's other classes.
    model, cutoff, cutoff_kind
        The kind of estimator and its cut-off, which is None unless it is known and agrees with
        the model's decisions. With the kind ``"probability"``, the model accepts from that
        probability of the favourable outcome. Otherwise the cut-off is in the model's own units,
        and it accepts a ``"score at least"`` that high or a ``"score below"`` it.
    knockouts
        The condition of each knock-out rule, by its name.
    accuracy, n_labelled, n_labelled_rejected
        The weighted share of right decisions among the rows that have a label, their number, and
        how many of them the model rejects. With none, the accuracy is from booked loans alone.
    model_fingerprint, table_fingerprint, training_fingerprint
        Digests of the model's scores on the table, of the table, and of the training rows.
        The order of rows and columns does not change them.
    first_format
        The format version of the release that made the audit. What version 1 did not record
        is None or empty.
    solver_status, solver_gap
        ``"optimal"`` or ``"feasible"``, and how far above the best choice the selection may be,
        as a share of its objective. For shared points, both speak of the candidates found.
    gap_before, gap_after
        The highest group's figure less the lowest's, at the least burden and in this selection.
        The figure is the `measure`, or the mean burden for ``parity_by="distance"``.
        Small groups are left out, unless no feature has two others.
    model_rows
        The rows that the search and this selection showed to the model.
    """

    outcome: str
    favorable_label: Any
    unfavorable_labels: list[Any]
    measure: str
    n_rows: int
    n_eligible: int
    rules: str
    listed_rules: list[list[Any]] | None
    listed_obstacles: dict[str, list[list[Any]]]
    search: str
    budget: int | None
    random_state: int
    confidence: float
    min_group_size: int
    objective: Objective
    alpha: float
    parity_by: str
    parity_tolerance: float
    objective_value: float
    solver: str
    solver_status: str
    solver_gap: float
    gap_before: float
    gap_after: float
    least_proven: int
    model_rows: int
    versions: dict[str, str]
    cost: str
    overshoot: float
    max_burden: float | None
    search_reason: str
    controls: list[str]
    person_id: str | None
    reference: dict[str, Any]
    sample_weight: str | None
    group_probabilities: dict[str, dict[str, str]]
    labels: dict[str, str]
    flags: list[str]
    date: str | None = field(compare=False)
    model: str | None
    cutoff: float | None
    cutoff_kind: str | None
    knockouts: dict[str, str]
    accuracy: float | None
    n_labelled: int | None
    n_labelled_rejected: int | None
    n_training: int | None
    model_fingerprint: str | None
    table_fingerprint: str | None
    training_fingerprint: str | None
    share: Share
    max_subgroups: int | None
    max_changes: int
    first_format: int = FORMAT_VERSION

    @property
    def favorable_outcome(self) -> str:
        """The favourable outcome in words, such as "decision = approve or refer"."""
        several = isinstance(self.favorable_label, list)
        labels = self.favorable_label if several else [self.favorable_label]
        return f"{self.outcome} = {' or '.join(map(str, labels))}"

    @property
    def unfavorable_outcome(self) -> str:
        """The other outcomes in words, such as "decision = decline or refer"."""
        return f"{self.outcome} = {' or '.join(map(str, self.unfavorable_labels))}"

    @property
    def is_labelled(self) -> bool:
        """Whether the labels decided who is affected, so that the measure is AWB."""
        return self.measure == AWB.name

    @property
    def has_many_classes(self) -> bool:
        """Whether the model has more outcomes than a yes and a no."""
        return isinstance(self.favorable_label, list) or len(self.unfavorable_labels) > 1

    @property
    def is_least_burden(self) -> bool:
        return Goal(self.alpha, self.objective, share=self.share).is_least_burden


@dataclass(frozen=True)
class Record:
    """The tables from `people` on have a row for each affected person, in the user's order.

    `counterfactuals` and `after` have only those with recourse. `before` and `after` hold
    features, so a one-hot group is one column; `queries` and `counterfactuals` hold the user's.
    """

    info: AuditInfo
    by_group: pd.DataFrame
    gaps: pd.DataFrame
    least_by_group: pd.DataFrame
    least_gaps: pd.DataFrame
    disparities: pd.DataFrame
    common_changes: pd.DataFrame
    special_values: pd.DataFrame
    """A `feature` and a `code` for each number that is no quantity."""
    knockouts: pd.DataFrame
    """By (rule, feature, group), over every row of the table."""
    rows: pd.DataFrame
    """`accepted`, `eligible`, `weight`, `person` and `stratum` for every row, with no labels.

    The affected come first, in the order of `people`, and the others' order tells nothing.
    """
    row_groups: pd.DataFrame
    row_chances: pd.DataFrame
    """The `member` and any `chance` of each of `rows`. `groups_of` reads them."""
    row_knockouts: pd.DataFrame
    """Whether each knock-out applies to each of `rows`, for the check of what a report tells."""
    people: pd.DataFrame
    groups: pd.DataFrame
    """A position in `by_group`, or `NOT_KNOWN`, with a column for each sensitive feature."""
    queries: pd.DataFrame
    counterfactuals: pd.DataFrame
    outcomes: pd.DataFrame
    """The `outcome` that the model gives each counterfactual."""
    before: pd.DataFrame
    after: pd.DataFrame
    feature_burden: pd.DataFrame
    actions: pd.DataFrame
    action_effects: pd.DataFrame
    """Both are empty for shared points."""
    reasons: pd.DataFrame
    """Each person's first reasons, by position in `people`. They are added when first needed."""


Origin = tuple[str | None, str | None, str]
"""The fingerprints of an audit's model and table, and its rules."""


def origin_of(info: AuditInfo) -> Origin:
    """What all selections of one audit have in common."""
    return info.model_fingerprint, info.table_fingerprint, info.rules


def row_tables(sample: Sample, knocked_out: BoolArray | None = None) -> dict[str, pd.DataFrame]:
    """A record's `rows`, `row_groups`, `row_chances` and `row_knockouts`."""
    groups, size = sample.groups, len(sample.accepted)
    knocked_out = np.zeros((size, 0), dtype=bool) if knocked_out is None else knocked_out
    keys = sample.accepted, sample.eligible, groups.rows, sample.person, sample.stratum, knocked_out
    order = np.argsort(row_keys(np.column_stack([k for k in keys if k is not None]).astype(float)))
    order = np.append(np.flatnonzero(sample.affected), order[~sample.affected[order]])
    groups = groups.take(order)
    rows = {
        "accepted": sample.accepted[order],
        "eligible": sample.eligible[order],
        "weight": np.ones(size) if groups.weight is None else groups.weight,
        "person": np.arange(size) if sample.person is None else sample.person[order],
        "stratum": np.zeros(size, np.intp) if sample.stratum is None else sample.stratum[order],
    }
    return {
        "rows": pd.DataFrame(rows),
        "row_groups": pd.DataFrame(groups.member),
        "row_chances": pd.DataFrame(
            np.zeros((size, 0)) if groups.chance is None else groups.chance
        ),
        "row_knockouts": pd.DataFrame(knocked_out[order]),
    }


def groups_of(record: Record) -> Groups:
    """The matrix of all of `rows` by the groups of `by_group`."""
    keys, member = tuple(record.by_group.index), record.row_groups.to_numpy(dtype=np.intp)
    features, weight = [keys[at][0] for at in member[0]], record.rows["weight"].to_numpy()
    return Groups(
        keys,
        member,
        record.row_chances.to_numpy() if record.row_chances.size else None,
        None if (weight == 1).all() else weight,
        tuple(name for name in dict.fromkeys(features) if features.count(name) > 1),
    )


def affected_groups(record: Record) -> Groups:
    """The matrix of `people` by the groups of `by_group`."""
    return groups_of(record).take(np.arange(len(record.people)))


def special_values(codes: Mapping[Any, Iterable[float]]) -> pd.DataFrame:
    """A record's `special_values`, from the codes of each numeric feature."""
    rows = [(name, code) for name, own in codes.items() for code in own]
    return pd.DataFrame(rows, columns=["feature", "code"], dtype=object).astype({"code": float})


def numeric_features(record: Record) -> Numeric:
    """The features that are numbers, with their special values."""
    table = record.special_values
    names = record.before.select_dtypes("float")
    return {name: tuple(table["code"][table["feature"] == name]) for name in names}


def above_max_burden(record: Record) -> pd.Series:
    """Whose least burden is more than AWB counts. One such person can decide a plain mean."""
    return record.people["least_burden"] > (record.info.max_burden or float("inf"))


def compared_figures(by_group: pd.DataFrame, features: Iterable[str], figure: str) -> pd.Series:
    """The `figure` of each group that parity equalises. Intersections are never among them."""
    own = by_group[by_group.index.get_level_values("feature").isin(list(features))]
    figures = own[figure]
    return figures[comparable(own.index, figures.notna().to_numpy(), own["small"].to_numpy())]
