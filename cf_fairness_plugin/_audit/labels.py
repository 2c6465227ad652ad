"""Put an audit into the user's own words, once, before any sentence, table or plot is made."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import pandas as pd

from cf_fairness_plugin._advice.advice import yes_or_no
from cf_fairness_plugin._advice.common_changes import LOWER, RAISE
from cf_fairness_plugin._audit.record import AuditInfo, Record
from cf_fairness_plugin._core.groups import key_index

# The tables whose index has a level `feature`, and those that have a column for each feature.
_BY_FEATURE = (
    "by_group least_by_group gaps least_gaps disparities common_changes knockouts actions "
    "action_effects"
).split()
_OF_FEATURES = ("groups", "before", "after", "feature_burden")
# In an expression: quoted text, a name in backticks, or a bare name that is not a function's.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|\b([^\W\d]\w*)\b(?!\()""")


def labelled(record: Record) -> Record:
    """A copy in which each column goes by its label, and a 0/1 feature reads as no or yes.

    A sensitive group keeps its value, since a sex of 1 does not mean yes.
    """
    record = _with_yes_and_no(record)
    labels = record.info.labels
    if not labels:
        return record
    names = feature_labels(record)
    obstacles = record.people["obstacles"]
    in_words = {text: _obstacles(text, labels) for text in obstacles.unique()}
    tables = {
        **{name: relabelled(getattr(record, name), names) for name in _BY_FEATURE},
        **{name: getattr(record, name).rename(columns=names) for name in _OF_FEATURES},
        "special_values": record.special_values.replace({"feature": names}),
        "people": record.people.assign(obstacles=obstacles.map(in_words)),
    }
    return replace(record, info=labelled_info(record.info), **tables)


def labelled_info(info: AuditInfo) -> AuditInfo:
    """The same for what an audit says about itself."""
    labels = info.labels

    def label(name: Any) -> Any:
        return labels.get(name, name)

    favorable, others = info.favorable_label, info.unfavorable_labels
    if info.outcome in labels and {yes_or_no(one) for one in (favorable, *others)} == {"yes", "no"}:
        favorable, others = yes_or_no(favorable), [yes_or_no(one) for one in others]
    return replace(
        info,
        outcome=label(info.outcome),
        favorable_label=favorable,
        unfavorable_labels=others,
        controls=[label(name) for name in info.controls],
        person_id=label(info.person_id),
        sample_weight=label(info.sample_weight),
        reference={label(name): group for name, group in info.reference.items()},
        group_probabilities={label(name): own for name, own in info.group_probabilities.items()},
        knockouts={name: in_expression(text, labels) for name, text in info.knockouts.items()},
        labels={},
    )


def feature_labels(record: Record) -> dict[Any, str]:
    """The label of each feature that has one, and of each intersection of sensitive features."""
    labels, sensitive = record.info.labels, [str(name) for name in record.groups]
    columns = (*record.groups, *record.before)
    names = {name: labels[str(name)] for name in columns if str(name) in labels}
    for parts in (*combinations(sensitive, 2), sensitive):
        if len(parts) > 1:
            names[" & ".join(parts)] = " & ".join(labels.get(part, part) for part in parts)
    return names


def relabelled(table: pd.DataFrame, names: Mapping[Any, str]) -> pd.DataFrame:
    """A table with these names in the level `feature` of its index."""
    if not names:
        return table
    features = table.index.levels[table.index.names.index("feature")]
    renamed = pd.Index([names.get(name, name) for name in features], dtype=object)
    return table.set_axis(table.index.set_levels(renamed, level="feature"))


def in_expression(text: str, labels: Mapping[str, str]) -> str:
    """An expression with each column's label in place of its name."""
    return _TOKEN.sub(lambda token: labels.get(token[1] or token[2], token[0]), text)


def _obstacles(text: str, labels: Mapping[str, str]) -> str:
    """One person's obstacles. Each is a requirement, a feature's limit or a knock-out's name."""
    said = []
    for obstacle in text.split("; "):
        condition = obstacle.removesuffix(" is required")
        if condition != obstacle:
            said.append(f"{in_expression(condition, labels)} is required")
        elif (limit := re.fullmatch(r"(.+?)( (?:may|must) .*)", obstacle)) and limit[1] in labels:
            said.append(labels[limit[1]] + limit[2])
        else:
            said.append(obstacle)
    return "; ".join(said)


def _with_yes_and_no(record: Record) -> Record:
    flags = [name for name in record.before if str(name) in record.info.flags]
    if not flags:
        return record

    def in_words(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        for name in flags:
            frame[name] = frame[name].map(lambda v: str(yes_or_no(v)), "ignore").astype(object)
        return frame

    def change(kind: str) -> str:
        target = {RAISE: 1, LOWER: 0}.get(kind, kind.removeprefix("to "))
        return f"to {yes_or_no(target)}" if yes_or_no(target) != target else kind

    changes, actions = record.common_changes, record.actions
    keys = [(name, change(kind) if name in flags else kind) for name, kind in changes.index]
    is_flag = actions.index.isin(flags, level="feature")
    return replace(
        record,
        before=in_words(record.before),
        after=in_words(record.after),
        common_changes=changes.set_axis(key_index(keys, changes.index.names)),
        actions=actions.assign(
            value=actions["value"].mask(is_flag, actions["value"].map(yes_or_no))
        ),
    )
