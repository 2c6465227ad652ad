"""Subgroups and shared actions in sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.record import Record, numeric_features
from cf_fairness_plugin._audit.subgroups import tables as subgroups
from cf_fairness_plugin._audit.withheld import Shown, ValueWriter
from cf_fairness_plugin._audit.words import group_name, units
from cf_fairness_plugin._core.words import counted, number, percent

# A sentence names at most this many groups of a feature, traits and changes.
_GROUPS, _TRAITS, _CHANGES = 3, 3, 4
# A trait sets a subgroup apart from this contrast on: 15 points of share, or 0.3 deviations.
_TELLING = 0.15
_EXACT_DIGITS = 12
# An action does not say "at least", since going much further than told was not checked.
_VERBS = {"at least": "raise", "at most": "lower"}

NumberWords = Callable[[Any, float], str | None]
"""Writes one feature's number, or gives None for one that may not be written."""
Phrases = dict[int, list[str]]
"""Some phrases for each subgroup."""


def summary(shown: Shown, profiles: pd.DataFrame) -> pd.DataFrame:
    """One row for each subgroup that is shown. Its `description` holds no one person's value."""
    record, table, values = shown.whole, shown.subgroups.copy(), ValueWriter(shown.whole)
    profiles = profiles.reset_index()

    def column(phrases: Phrases, join: Callable[[list[str]], str]) -> pd.Series:
        return pd.Series([join(phrases[at]) for at in table.index], table.index, str)

    def exact(feature: Any, value: float) -> str:
        return number(value, _EXACT_DIGITS)

    has_actions, telling = record.info.share == "actions", _telling(record, profiles, values)
    if has_actions:
        changes, what = (_action_changes(record, to) for to in (exact, values.threshold))
    else:
        changes, what = (_point_changes(record, profiles, to) for to in (exact, values.number))
    table["make_up"] = column(_make_up(shown), "; ".join)
    table["profile"] = column(_traits(telling, exact), ", ".join)
    table["changes"] = column(changes, _in_one_sentence)
    traits, sentences = _traits(telling, values.number), {}
    for at, size, make_up in table[["size", "make_up"]].itertuples():
        change, people = _in_one_sentence(what[at]), "some people"
        if shown.totals:
            about = "; ".join(filter(None, [make_up, ", ".join(traits[at])]))
            people = counted(size, *units(record.info)) + (f" ({about})" if about else "")
        elif make_up:
            people += f" (among them {make_up})"
        sentences[at] = (
            [f"{_capitalised(change)}.", f"Taken by {people}."]
            if has_actions
            else [_capitalised(people), f"would {change}."]
        )
    table["description"] = column(sentences, " ".join)
    return table.rename_axis("subgroup")


def action_names(record: Record) -> dict[int, str]:
    """Each action in words that hold no one person's value."""
    changes = _action_changes(record, ValueWriter(record).threshold)
    return {at: _in_one_sentence(phrases) for at, phrases in changes.items()}


def _make_up(shown: Shown) -> Phrases:
    """Each subgroup's largest groups, of those that may be named."""
    phrases, sizes = defaultdict(list), shown.subgroups["size"].to_dict()
    nameable = set(shown.groups.index[shown.groups["name"]])
    counts = subgroups.against_groups(shown.whole, shown.subgroups.index)["n"].items()
    for (at, feature), own in groupby(counts, key=lambda item: item[0][:2]):
        ranked = sorted(own, key=lambda item: -item[1])
        named = [(key[2], round(n)) for key, n in ranked if key[1:] in nameable and round(n)]
        named = named if len(ranked) <= _GROUPS + 1 else named[:_GROUPS]
        is_probable = feature in shown.whole.info.group_probabilities
        parts = []
        for group, n in named:
            many = f"about {n:,}" if is_probable else "all" if n == sizes[at] > 1 else f"{n:,}"
            parts.append(f"{many} with {group_name(feature, group)}")
        others = sizes[at] - sum(n for _, n in named)
        if parts and others > 0 and not is_probable:
            parts.append(counted(others, "other"))
        if parts:
            phrases[at].append(", ".join(parts))
    return phrases


def _telling(record: Record, profiles: pd.DataFrame, values: ValueWriter) -> pd.DataFrame:
    """The traits that set each subgroup apart. A rare label is not one of them."""
    rows = profiles.assign(strength=profiles["contrast"].abs().round(9))
    rows = rows[(rows["strength"] >= _TELLING) & ~rows["feature"].isin(record.groups.columns)]
    is_rare = np.array(list(map(values.is_rare, rows["feature"], rows["typical"])), dtype=bool)
    return _leading(rows[rows["share"].isna() | ~is_rare], "strength", _TRAITS)


def _traits(telling: pd.DataFrame, write: NumberWords) -> Phrases:
    phrases = defaultdict(list)
    for row in telling.itertuples():
        if not np.isnan(row.share):
            share = "" if row.share == 1 else f" for {percent(row.share)}"
            phrase = group_name(row.feature, row.typical) + share
        elif median := write(row.feature, row.typical):
            phrase = f"median {row.feature} {median}"
        else:
            phrase = f"{'higher' if row.contrast > 0 else 'lower'} {row.feature}"
        phrases[row.subgroup].append(phrase)
    return phrases


def _point_changes(record: Record, profiles: pd.DataFrame, write: NumberWords) -> Phrases:
    members, numeric = subgroups.members(record), numeric_features(record)
    lowest, highest, has_code = {}, {}, {}
    for name, codes in numeric.items():
        own, subgroup = subgroups.of_members(record.before[name], members), members["subgroup"]
        lowest[name] = own.groupby(subgroup).min().to_dict()
        highest[name] = own.groupby(subgroup).max().to_dict()
        has_code[name] = set(subgroup[own.isin(codes)])
    changed = profiles[profiles["burden"] > 0].round({"burden": 12})
    phrases = defaultdict(list)
    for row in _leading(changed, "burden", _CHANGES).itertuples():
        at, name, verb, target = row.subgroup, row.feature, "change", row.target
        if name in numeric:
            if at not in has_code[name] and target >= highest[name][at]:
                verb = "raise"
            elif at not in has_code[name] and target <= lowest[name][at]:
                verb = "lower"
            target = write(name, target)
        phrases[at].append(_change(verb, name, target))
    for at, count in changed["subgroup"].value_counts().items():
        if count > _CHANGES:
            phrases[at].append(f"make {counted(count - _CHANGES, 'smaller change')}")
    return phrases


def _action_changes(record: Record, write: NumberWords) -> Phrases:
    """Every change of each action, the dearest first."""
    members, rows = subgroups.members(record), record.actions[["relation", "value"]]
    paid = {
        name: subgroups.weighted_mean(record.feature_burden[name], members).round(12).to_dict()
        for name in rows.index.unique("feature")
    }
    phrases = defaultdict(list)
    for (at, name), relation, value in sorted(
        rows.itertuples(name=None), key=lambda row: -paid[row[0][1]][row[0][0]]
    ):
        is_flag = value in ("yes", "no")
        verb = "change" if is_flag else _VERBS.get(relation, "change")
        target = value if isinstance(value, str) else write(name, value)
        phrases[at].append(_change(verb, name, target))
    return phrases


def _change(verb: str, feature: Any, target: str | None) -> str:
    return f"{verb} {feature}" + ("" if target is None else f" to {target}")


def _in_one_sentence(phrases: list[str]) -> str:
    *first, last = phrases or ["make only changes that cost nothing"]
    return f"{', '.join(first)}, and {last}" if first else last


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def _leading(profiles: pd.DataFrame, by: str, count: int) -> pd.DataFrame:
    return profiles.sort_values(by, ascending=False, kind="stable").groupby("subgroup").head(count)
