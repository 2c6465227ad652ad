"""Subgroups and shared actions in sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.record import Record, numeric_features
from cf_fairness_plugin._audit.subgroups import actions
from cf_fairness_plugin._audit.subgroups import tables as subgroups
from cf_fairness_plugin._audit.subgroups.discretion import Discretion, is_one_members
from cf_fairness_plugin._audit.withheld import too_few
from cf_fairness_plugin._audit.words import group_name, units
from cf_fairness_plugin._core.groups import FEWEST
from cf_fairness_plugin._core.words import counted, number, percent

# The most groups of a feature, traits and changes that a sentence names.
_GROUPS, _TRAITS, _CHANGES = 3, 3, 4
# A trait sets a subgroup apart from this contrast on: 15 points of share, or 0.3 deviations.
_TELLING = 0.15
_EXACT_DIGITS = 12
_VERBS = {
    actions.AT_LEAST: ("raise", "at least "),
    actions.AT_MOST: ("lower", "at most "),
    actions.EQUAL: ("change", ""),
}

Figure = Callable[[str, float], str]
Phrases = dict[int, list[str]]


def summary(record: Record, profile: pd.DataFrame) -> pd.DataFrame:
    """One row for each subgroup, largest first. Its `description` holds no one person's value."""
    inside, subgroup = subgroups.members(record)
    burden = record.people["burden"][inside].reset_index(drop=True).groupby(subgroup)
    table = pd.DataFrame({"size": burden.size(), "mean_burden": burden.mean()})
    sizes, discreet = table["size"].to_dict(), Discretion.of(record)
    profile = profile.reset_index()

    def column(phrases: Phrases, join: Callable[[list[str]], str]) -> pd.Series:
        return pd.Series([join(phrases[at]) for at in table.index], table.index, str)

    def exact(feature: str, value: float) -> str:
        return number(value, _EXACT_DIGITS)

    traits = _telling(record, profile, sizes)
    has_actions = record.info.share == "actions"
    if has_actions:
        changes, what = (_action_changes(record, to) for to in (exact, discreet.threshold))
    else:
        changes, what = (_point_changes(record, profile, to) for to in (exact, discreet.figure))
    table["make_up"] = column(_make_up(record, sizes), "; ".join)
    table["profile"] = column(_traits(traits, exact), ", ".join)
    table["changes"] = column(changes, _in_one_sentence)
    who, sentences = _traits(traits, discreet.figure), {}
    for at, make_up in table["make_up"].items():
        about, change = (
            "; ".join(filter(None, [make_up, ", ".join(who[at])])),
            _in_one_sentence(what[at]),
        )
        people = counted(sizes[at], *units(record.info)) + (f" ({about})" if about else "")
        sentences[at] = (
            [f"{change[0].upper()}{change[1:]}.", f"Taken by {people}."]
            if has_actions
            else [people, f"would {change}."]
        )
    table["description"] = column(sentences, " ".join)
    return table.rename_axis("subgroup")


def action_names(record: Record) -> dict[int, str]:
    """Each action in words that hold no one person's value."""
    changes = _action_changes(record, Discretion.of(record).threshold)
    return {at: _in_one_sentence(phrases) for at, phrases in changes.items()}


def _make_up(record: Record, sizes: dict[int, int]) -> Phrases:
    """Each subgroup's largest groups. A group of one or two people is never named."""
    phrases, few = defaultdict(list), too_few(record, FEWEST)
    unnamed = set(few.index[few["eligible"]])
    counts = subgroups.against_groups(record)["n"].items()
    for (at, feature), own in groupby(counts, key=lambda item: item[0][:2]):
        ranked = sorted(own, key=lambda item: -item[1])
        named = [(key[2], n) for key, n in ranked if key[1:] not in unnamed]
        named = named if len(ranked) <= _GROUPS + 1 else named[:_GROUPS]
        parts = [
            f"{'all' if n == sizes[at] > 1 else f'{n:,}'} with {group_name(feature, group)}"
            for group, n in named
        ]
        if named and (others := sizes[at] - sum(n for _, n in named)):
            parts.append(counted(others, "other"))
        if parts:
            phrases[at].append(", ".join(parts))
    return phrases


def _telling(record: Record, profile: pd.DataFrame, sizes: dict[int, int]) -> pd.DataFrame:
    """The traits that set each subgroup apart. A label that only one member has is no trait."""
    rows = profile.assign(strength=profile["contrast"].abs().round(9))
    lone = is_one_members(record, rows, rows["subgroup"].map(sizes))
    kept = (rows["strength"] >= _TELLING) & ~lone & ~rows["feature"].isin(record.groups.columns)
    return _leading(rows[kept], "strength", _TRAITS)


def _traits(telling: pd.DataFrame, figure: Figure) -> Phrases:
    phrases = defaultdict(list)
    for row in telling.itertuples():
        if np.isnan(row.share):
            phrases[row.subgroup].append(f"median {row.feature} {figure(row.feature, row.typical)}")
        else:
            share = "" if row.share == 1 else f" for {percent(row.share)}"
            phrases[row.subgroup].append(group_name(row.feature, row.typical) + share)
    return phrases


def _point_changes(record: Record, profile: pd.DataFrame, figure: Figure) -> Phrases:
    inside, subgroup = subgroups.members(record)
    values = record.before[inside].select_dtypes("float")
    numbers, is_code = values.groupby(subgroup.to_numpy()), values.isin(numeric_features(record))
    lowest, highest = numbers.min().to_dict(), numbers.max().to_dict()
    has_code = is_code.groupby(subgroup.to_numpy()).any().to_dict()
    changed = profile[profile["burden"] > 0].round({"burden": 12})
    phrases = defaultdict(list)
    for row in _leading(changed, "burden", _CHANGES).itertuples():
        at, name, verb, target = row.subgroup, row.feature, "change", row.target
        if name in lowest:
            rises, falls = target >= highest[name][at], target <= lowest[name][at]
            if not has_code[name][at]:
                verb = "raise" if rises else "lower" if falls else "bring"
            target = figure(name, target)
        phrases[at].append(f"{verb} {name} to {target}")
    for at, count in changed["subgroup"].value_counts().items():
        if count > _CHANGES:
            phrases[at].append(f"make {counted(count - _CHANGES, 'smaller change')}")
    return phrases


def _action_changes(record: Record, figure: Figure) -> Phrases:
    """Every change of each action, the dearest first."""
    inside, subgroup = subgroups.members(record)
    paid = record.feature_burden[inside].groupby(subgroup.to_numpy()).mean().round(12).to_dict()
    rows = record.actions[["relation", "value"]].itertuples(name=None)
    phrases = defaultdict(list)
    for (at, name), relation, value in sorted(rows, key=lambda row: -paid[row[0][1]][row[0][0]]):
        verb, limit = _VERBS[relation]
        target = value if isinstance(value, str) else figure(name, value)
        phrases[at].append(f"{verb} {name} to {limit}{target}")
    return phrases


def _in_one_sentence(phrases: list[str]) -> str:
    *first, last = phrases or ["make only changes that cost nothing"]
    return f"{', '.join(first)}, and {last}" if first else last


def _leading(profile: pd.DataFrame, by: str, count: int) -> pd.DataFrame:
    return profile.sort_values(by, ascending=False, kind="stable").groupby("subgroup").head(count)
