"""Read the sensitive groups from the user's table."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.arrays import distinct_rows
from cf_fairness_plugin._core.checks import as_names
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._table.categories import Category
from cf_fairness_plugin._table.codec import Codec
from cf_fairness_plugin._table.labels import in_order, positions
from cf_fairness_plugin._table.tables import check_table, read_table

MISSING_GROUP = "(missing)"
EVERYONE = ("(all)", "(all)")
MAX_GROUPS = 500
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
) -> Groups:
    """The groups of every row. With no names, everyone is in one. Errors name `argument`."""
    if not names:
        return Groups((EVERYONE,), np.zeros((len(table), 1), dtype=np.intp))
    table = read_table(table_argument, table, levels=names)
    check_table(table_argument, table, names)
    categories = {f.name: f.labels for f in codec.fields if isinstance(f, Category)}
    keys: list[tuple[str, Any]] = []
    member = []
    for name in names:
        column = table[name]
        labels = categories.get(name) or _own_labels(argument, column)
        used, codes = np.unique(positions(column, labels) % (len(labels) + 1), return_inverse=True)
        present = [labels[code] if code < len(labels) else MISSING_GROUP for code in used]
        _check_labels(argument, name, present, has_gaps=len(labels) in used)
        member.append(codes + len(keys))
        keys += [(name, label) for label in present]
    return Groups(_told_apart(keys), np.column_stack(member))


def with_intersections(groups: Groups) -> Groups:
    """The same groups, then those of every pair of features, and of all features together."""
    count = groups.member.shape[1]
    sets = [*combinations(range(count), 2), *([tuple(range(count))] if count > 2 else [])]
    keys, member = list(groups.keys), [groups.member]
    for columns in sets:
        first, codes = distinct_rows(groups.member[:, columns])
        member.append(codes[:, None] + len(keys))
        for row in groups.member[first][:, columns]:
            names, labels = zip(*(groups.keys[group] for group in row), strict=True)
            keys.append((" & ".join(map(str, names)), " & ".join(map(str, labels))))
        if len(keys) - len(groups.keys) > MAX_GROUPS:
            raise InputError(
                f"intersections=True gives more than {MAX_GROUPS} groups, which is the limit. "
                "Name fewer sensitive_features, or merge rare values."
            )
    return Groups(tuple(keys), np.hstack(member))


def _own_labels(argument: str, column: pd.Series) -> list[Any]:
    labels = in_order(column.dropna().unique())
    numbers = all(isinstance(label, int | float) for label in labels)
    if numbers and len(labels) > _MOST_NUMERIC_GROUPS and column.dtype != "category":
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
    return [label if isinstance(label, str | int | float) else str(label) for label in labels]


def _told_apart(keys: list[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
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
