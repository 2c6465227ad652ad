"""Read the sensitive groups from the user's table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import FloatArray, distinct_rows
from cf_fairness_plugin._core.checks import as_names, suggestion
from cf_fairness_plugin._core.groups import MISSING_GROUP, Groups
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.labels import as_key, in_order, position_of, positions
from cf_fairness_plugin._table.tables import check_table, read_table
from cf_fairness_plugin._table.weights import Probabilities, read_chances

EVERYONE = ("(all)", "(all)")
MAX_GROUPS = 500
MAX_PROBABLE_GROUPS = 60
MAX_PROBABILITIES = 50_000_000
"""Rows times the groups of one probable feature. This many need a few gigabytes."""
MAX_SENSITIVE_FEATURES = 10
_MOST_NUMERIC_GROUPS = 20


def sensitive_names(given: Any, *, required: bool) -> tuple[str, ...]:
    """The names in `sensitive_features`."""
    names = () if given is None else as_names("sensitive_features", given)
    if not required <= len(names) <= MAX_SENSITIVE_FEATURES:
        raise InputError(
            f"sensitive_features={given!r} cannot be used. "
            f"Name from 1 to {MAX_SENSITIVE_FEATURES} columns."
        )
    return names


def read_groups(
    codec: Codec,
    table_argument: str,
    table: Any,
    names: Sequence[str],
    argument: str = "sensitive_features",
    probabilities: Probabilities | None = None,
) -> Groups:
    """The groups of every row. With no names, everyone is in one. Errors name `argument`.

    A name in `probabilities` is read from its columns of probabilities.
    """
    if not names:
        return Groups((EVERYONE,), np.zeros((len(table), 1), dtype=np.intp))
    probabilities = probabilities or {}
    columns = [name for name in names if name not in probabilities]
    table = read_table(table_argument, table, levels=columns)
    check_table(table_argument, table, columns)
    categories = {f.name: f.labels for f in codec.fields if isinstance(f, Category)}
    features = []
    for name in names:
        if name in probabilities:
            features.append(_probable_groups(name, *read_chances(table, name, probabilities[name])))
            continue
        column = table[name]
        labels = categories.get(name) or _own_labels(argument, column)
        used, codes = np.unique(positions(column, labels) % (len(labels) + 1), return_inverse=True)
        present = [labels[code] if code < len(labels) else MISSING_GROUP for code in used]
        _check_labels(argument, name, present, has_gaps=len(labels) in used)
        features.append(Groups(tuple((name, label) for label in present), codes[:, None]))
    groups = _side_by_side(features)
    return replace(groups, keys=_told_apart(groups.keys))


def with_intersections(groups: Groups) -> Groups:
    """The same groups, then those of every pair of features, and of all features together."""
    if len(groups.probable) > 1:
        raise InputError(
            "intersections=True cannot be used with group_probabilities for "
            f"{list(groups.probable)}, since the chance of being in two groups does not follow "
            "from the chance of each. Give the combined groups' probabilities as one feature."
        )
    features = _each_feature(groups)
    sets = [*combinations(features, 2), *([tuple(features)] if len(features) > 2 else [])]
    parts = [groups]
    for crossed in sets:
        parts.append(_crossed(crossed))
        if sum(len(part.keys) for part in parts[1:]) > MAX_GROUPS:
            raise InputError(
                f"intersections=True gives more than {MAX_GROUPS} groups, which is the limit. "
                "Name fewer sensitive_features, or merge rare values."
            )
    return replace(_side_by_side(parts), weight=groups.weight)


def read_references(given: Any, groups: Groups, sensitive: Sequence[str]) -> tuple[int, ...]:
    """The positions of the groups that `reference` names, and of their intersections."""
    if given is None:
        return ()
    if not isinstance(given, Mapping):
        raise InputError(
            f"reference={given!r} cannot be used. Give a dict from a sensitive feature to one of "
            f"its groups, such as {dict(groups.keys[:1])!r}."
        )
    named = {}
    for feature, label in given.items():
        if feature not in sensitive:
            raise InputError(
                f"reference names {feature!r}, which is not in sensitive_features. "
                f"{suggestion(feature, sensitive)}"
            )
        labels = [groups.keys[at][1] for at in groups.features[feature]]
        at = position_of(f"reference[{feature!r}]", label, labels, "a group in this table")
        named[feature] = feature, labels[at]
    keys = [named[feature] for feature in sensitive if feature in named]
    crossed = (_joined(own) for size in range(2, len(keys) + 1) for own in combinations(keys, size))
    wanted = {*keys, *crossed}
    return tuple(at for at, key in enumerate(groups.keys) if key in wanted)


def _probable_groups(name: str, labels: list[Any], chance: FloatArray) -> Groups:
    keys = tuple((name, label) for label in labels)
    _check_labels("group_probabilities", name, labels, has_gaps=False)
    if (chance.max(axis=1) == 1).all():
        # With probabilities of only 0 and 1, everyone's group is known.
        return Groups(keys, chance.argmax(axis=1)[:, None])
    _check_size(name, *chance.shape)
    return Groups(keys, np.tile(np.arange(len(keys)), (len(chance), 1)), chance, probable=(name,))


def _side_by_side(parts: Sequence[Groups]) -> Groups:
    """One matrix with the columns of all these."""
    starts = np.cumsum([0, *(len(part.keys) for part in parts)])
    probable = tuple(name for part in parts for name in part.probable)
    return Groups(
        tuple(key for part in parts for key in part.keys),
        np.hstack([part.member + start for part, start in zip(parts, starts, strict=False)]),
        np.hstack([part.unweighted.cells for part in parts]) if probable else None,
        probable=probable,
    )


def _each_feature(groups: Groups) -> list[Groups]:
    """A matrix for each feature. None of the features may be an intersection."""
    features, start = [], 0
    for name, own in groups.features.items():
        probable = (name,) if name in groups.probable else ()
        places = slice(start, start := start + (len(own) if probable else 1))
        chance = groups.unweighted.cells[:, places] if probable else None
        keys = tuple(groups.keys[at] for at in own)
        features.append(Groups(keys, groups.member[:, places] - own[0], chance, probable=probable))
    return features


def _crossed(features: Sequence[Groups]) -> Groups:
    """The groups of several features together, of which at most one is probable."""
    codes = np.stack(np.broadcast_arrays(*(feature.member for feature in features)), axis=-1)
    first, member = distinct_rows(codes.reshape(-1, len(features)))
    keys = tuple(
        _joined([feature.keys[code] for feature, code in zip(features, row, strict=True)])
        for row in codes.reshape(-1, len(features))[first]
    )
    chance = next((feature.chance for feature in features if feature.probable), None)
    if chance is None:
        return Groups(keys, member[:, None])
    _check_size(keys[0][0], len(chance), len(keys))
    return Groups(keys, member.reshape(chance.shape), chance, probable=(keys[0][0],))


def _check_size(feature: str, rows: int, groups: int) -> None:
    if groups > MAX_PROBABLE_GROUPS or rows * groups > MAX_PROBABILITIES:
        raise InputError(
            f"group_probabilities gives {feature!r} {groups:,} groups in each of {rows:,} rows. "
            f"The limits are {MAX_PROBABLE_GROUPS} groups and {MAX_PROBABILITIES:,} probabilities. "
            "Merge rare groups, leave out intersections, or give a random sample of the rows."
        )


def _joined(keys: Sequence[tuple[str, Any]]) -> tuple[str, str]:
    names, labels = zip(*keys, strict=True)
    return " & ".join(map(str, names)), " & ".join(map(str, labels))


def _own_labels(argument: str, column: pd.Series) -> list[Any]:
    labels = in_order(column.dropna().unique())
    numbers = all(isinstance(label, int | float) for label in labels)
    if numbers and len(labels) > _MOST_NUMERIC_GROUPS and column.dtype != "category":
        if argument == "sensitive_features" and 0 <= min(labels) <= max(labels) <= 1:
            raise InputError(
                f"{argument} names {column.name!r}, which is continuous, with numbers from 0 to 1. "
                "If they are probabilities of being in a group, name the feature instead, as in "
                "sensitive_features=['race'], group_probabilities={'race': {'Black': "
                f"{column.name!r}}}}}. Otherwise add a column of bands with pandas.cut."
            )
        frozen = (
            f" With bands, if the model takes {column.name!r} itself, also give "
            f"Rules(immutable=[{column.name!r}]), or counterfactuals will change it."
        )
        raise InputError(
            f"{argument} names {column.name!r}, which is continuous: it has "
            f"{len(labels):,} different numbers. Add a column of bands with pandas.cut and name "
            "that, or use astype('category') if the numbers are codes."
            + (frozen if argument == "sensitive_features" else "")
        )
    whole = numbers and all(isinstance(label, float) and label.is_integer() for label in labels)
    # One missing value turns a column of codes into floats.
    labels = [int(label) for label in labels] if whole else labels
    return list(map(as_key, labels))


def _told_apart(keys: Sequence[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
    """One index cannot hold both True and 1, so beside such numbers booleans become text."""
    clash = any(not isinstance(label, bool) and label in (0, 1) for _, label in keys)
    return tuple(
        (name, str(label) if clash and isinstance(label, bool) else label) for name, label in keys
    )


def _check_labels(argument: str, name: str, labels: list[Any], *, has_gaps: bool) -> None:
    if len(labels) > MAX_GROUPS:
        raise InputError(
            f"{argument} names {name!r}, which has {len(labels):,} different values, and "
            f"the limit is {MAX_GROUPS}. Merge rare values, or drop it if it is an identifier."
        )
    kind = "Sensitive column" if argument == "sensitive_features" else "Column"
    seen: dict[str, Any] = {}
    for label in labels:
        folded = "".join(str(label).split()).casefold()
        if folded in seen and has_gaps and folded == MISSING_GROUP:
            raise InputError(
                f"{kind} {name!r} has both the text {seen[folded]!r} and missing values, "
                f"whose group is called {MISSING_GROUP!r}. Fill them in, or rename that value."
            )
        if folded in seen:
            raise InputError(
                f"{kind} {name!r} has both {seen[folded]!r} and {label!r}, which differ "
                "only by letter case, spaces or type, and would split one group. Spell them alike."
            )
        seen[folded] = label
