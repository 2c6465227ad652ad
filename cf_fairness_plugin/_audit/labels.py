"""Put an audit into the user's own words, once, before any sentence, table or plot is made."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._advice.advice import Wording, yes_or_no
from cf_fairness_plugin._advice.common_changes import LOWER, RAISE
from cf_fairness_plugin._audit.record import AuditInfo, Record, numeric_features
from cf_fairness_plugin._core.groups import key_index
from cf_fairness_plugin._rules.words import Rule, obstacle_words

# The tables whose index has a level `feature`, and those that have a column for each feature.
_BY_FEATURE = (
    "by_group least_by_group gaps least_gaps disparities common_changes knockouts actions "
    "action_effects"
).split()
_OF_FEATURES = ("groups", "before", "after", "feature_burden")
# In an expression: quoted text, a name in backticks, or a bare name that is not a function's.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|\b([^\W\d]\w*)\b(?!\()""")


def in_users_words(record: Record) -> Record:
    """A copy in which each column goes by its label, and a 0/1 feature reads as no or yes.

    A sensitive group keeps its value, since a sex of 1 does not mean yes.
    """
    record = _with_values_in_words(record)
    labels = record.info.labels
    if not labels:
        return record
    names = feature_labels(record)
    in_words = {"": ""} | {
        text: obstacle_words(_rule(rule, labels) for rule in rules)
        for text, rules in record.info.listed_obstacles.items()
    }
    tables = {
        **{name: relabelled(getattr(record, name), names) for name in _BY_FEATURE},
        **{name: getattr(record, name).rename(columns=names) for name in _OF_FEATURES},
        "special_values": _renamed(record.special_values, names),
        "reasons": _renamed(record.reasons, names),
        "people": record.people.assign(obstacles=record.people["obstacles"].map(in_words)),
    }
    return replace(record, info=info_in_users_words(record.info), **tables)


def info_in_users_words(info: AuditInfo) -> AuditInfo:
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
        listed_rules=info.listed_rules
        and [list(_rule(rule, labels)) for rule in info.listed_rules],
        labels={},
    )


def wording_of(record: Record) -> Wording:
    """What a sentence of advice needs to know about an audit's features."""
    one_hot = {name for name in record.before if name not in record.queries}
    return Wording(numeric_features(record), record.info.flags, record.info.labels, one_hot)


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


def _renamed(table: pd.DataFrame, names: Mapping[Any, str]) -> pd.DataFrame:
    """A table with these names in its column `feature`."""
    return table.assign(feature=table["feature"].map(lambda name: names.get(name, name)))


def in_expression(text: str, labels: Mapping[str, str]) -> str:
    """An expression with each column's label in place of its name."""
    return _TOKEN.sub(lambda token: labels.get(token[1] or token[2], token[0]), text)


def _rule(rule: list[Any], labels: Mapping[str, str]) -> Rule:
    feature, kind, value = rule
    if kind in ("require", "derived"):
        value = in_expression(value, labels)
    if kind == "nothing_accepted":
        value = value | {"frozen": [labels.get(name, name) for name in value["frozen"]]}
    parts = [] if feature is None else feature.split(", ") if kind == "one_hot" else [str(feature)]
    return Rule(", ".join(labels.get(name, name) for name in parts) or None, kind, value)


def _with_values_in_words(record: Record) -> Record:
    """A 0/1 feature becomes a category of no and yes, and one-hot columns go by their labels."""
    wording = wording_of(record)
    names = [name for name in record.before if str(name) in wording.flags]
    names += wording.one_hot if wording.labels else []
    if not names:
        return record

    def word(name: Any, value: Any) -> Any:
        return str(wording.value(name, value)) if name in names and pd.notna(value) else value

    def frame(values: pd.DataFrame) -> pd.DataFrame:
        values = values.copy()
        for name in names:
            values[name] = values[name].map(partial(word, name)).astype(object)
        return values

    def change(name: Any, kind: str) -> str:
        target = {RAISE: "1", LOWER: "0"}.get(kind, kind.removeprefix("to "))
        return kind if word(name, target) == target else f"to {word(name, target)}"

    changes, actions = record.common_changes, record.actions
    keys = [(name, change(name, kind)) for name, kind in changes.index]
    targets = [word(name, value) for (_, name), value in actions["value"].items()]
    return replace(
        record,
        before=frame(record.before),
        after=frame(record.after),
        common_changes=changes.set_axis(key_index(keys, list(changes.index.names))),
        actions=actions.assign(value=np.array(targets, dtype=object)),
    )
