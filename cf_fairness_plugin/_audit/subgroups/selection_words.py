"""What the summary says about a selection."""

from __future__ import annotations

import numpy as np

from cf_fairness_plugin._audit.record import Record, beyond_the_cap, compared_levels
from cf_fairness_plugin._audit.subgroups.discretion import COMMON
from cf_fairness_plugin._audit.subgroups.words import action_names
from cf_fairness_plugin._audit.withheld import rows_a_draw, rows_for
from cf_fairness_plugin._audit.words import group_name, measure_name, units
from cf_fairness_plugin._core.groups import FEWEST
from cf_fairness_plugin._core.words import counted, number, percent
from cf_fairness_plugin._stats.uncertainty import Tally, exact_test, holm

# An action is uneven where it works for one group under four fifths as often as for another,
# which is the usual line for adverse impact.
_UNEVEN = 0.8
# The largest actions are examined, and the most uneven of those are named.
_EXAMINED, _NAMED = 10, 3


def sentences(record: Record) -> list[str]:
    """Nothing at the least burden, and otherwise what the selection gives and costs."""
    info, people = record.info, record.people
    served = int((people["status"] == "found").sum())
    if info.is_least_burden or not served:
        return []
    if info.share == "actions":
        names = action_names(record)
        return [_served_by_actions(record, names), *_uneven_actions(record, names)]
    first = record.by_group.index.get_level_values("feature") == record.groups.columns[0]
    groups = record.by_group[first]
    added = (groups["added_burden"] * (groups["n_affected"] - groups["n_no_recourse"])).sum()
    said = [
        f"This selection ({info.objective}, alpha {info.alpha:g}) serves "
        f"{counted(served, *units(info))} with "
        f"{counted(people['subgroup'].nunique(), 'counterfactual')}. It adds "
        f"{number(added / served)} to the mean burden, which is now "
        f"{number(people['burden'].mean())}."
    ]
    if info.objective == "parity":
        level = "mean_burden" if info.parity_by == "distance" else info.measure
        name = "mean burden" if info.parity_by == "distance" else measure_name(info.measure)
        compared = compared_levels(record.least_by_group, record.groups.columns, level)
        aim = info.parity_tolerance * compared.max()
        said.append(
            f"The gap in {name} was {number(info.gap_before)} before parity, and is "
            f"{number(info.gap_after)} after"
            + (". " if info.gap_after <= aim * 1.001 + 1e-12 else ", the least that was found. ")
            + "Parity gives the better-off dearer advice. It does not change the model."
        )
        levels = record.least_by_group[level].dropna()
        own = levels.index.get_level_values("feature").isin(record.groups.columns)
        if left_out := int(own.sum()) - len(compared):
            said.append(f"Parity and that gap leave out {counted(left_out, 'small group')}.")
    return said


def _served_by_actions(record: Record, names: dict[int, str]) -> str:
    people, inside = record.people, record.people.dropna(subset="subgroup")
    if not names:
        return "This selection has no shared action, so everyone keeps their own advice."
    found = int((people["status"] == "found").sum())
    rest = found - len(inside)
    serve = counted(len(names), "shared action serves", "shared actions serve")
    part = f"{len(inside):,} of the" if rest else "all" if found > 1 else "the"
    said = f"{serve} {part} {counted(found, *units(record.info))} with recourse"
    usual = people[~beyond_the_cap(record).to_numpy()].dropna(subset="subgroup")
    burden, least = usual["burden"].mean(), usual["least_burden"].mean()
    if len(usual) >= rows_for(record, FEWEST) and least > 0:
        said += f", at a mean burden of {number(burden)}, or {burden / least:.2f} times their least"
        if far := len(inside) - len(usual):
            said += f" (without {far:,} whose least is above {record.info.max_burden:g})"
    if rest:
        said += f". The other {'keeps' if rest == 1 else f'{rest:,} keep'} their own advice"
    if (largest := int((inside["subgroup"] == 1).sum())) >= rows_for(record, COMMON):
        said += f". Action 1, which {largest:,} take, is to {names[1]}"
    return f"{said}."


def _uneven_actions(record: Record, names: dict[int, str]) -> list[str]:
    """The actions that work far less often for one large group than another, beyond chance."""
    table = record.action_effects.dropna(subset="n_works").reset_index()
    draw = rows_a_draw(record)
    large = table["n_affected"] / draw >= max(record.info.min_group_size, FEWEST)
    table = table[large & (table["subgroup"] <= _EXAMINED)]
    pairs = table.merge(table, on=["subgroup", "feature"], suffixes=("", "_other"))
    pairs = pairs[pairs["share"] > pairs["share_other"]]

    def tally(side: str) -> Tally:
        count, works = (
            pairs[[name + side]].to_numpy(np.float64) / draw for name in ("n_affected", "n_works")
        )
        return Tally(count, works, works)

    beyond_chance = holm(exact_test(tally(""), tally("_other"))[1]) < 1 - record.info.confidence
    uneven = pairs["share_other"] < _UNEVEN * pairs["share"]
    found = pairs[beyond_chance & uneven & (pairs["n_works"] >= rows_for(record, COMMON))]
    found = found.assign(gap=found["share_other"] - found["share"])
    found = found.sort_values("gap", kind="stable")
    return [
        f"Action {row.subgroup} ({names[row.subgroup]}) works for "
        f"{row.n_works:,} of the {row.n_affected:,} with "
        f"{group_name(row.feature, row.group)} ({percent(row.share)}), but for "
        f"{row.n_works_other:,} of the {row.n_affected_other:,} with "
        f"{group_name(row.feature, row.group_other)} ({percent(row.share_other)})."
        for row in found.drop_duplicates("subgroup")[:_NAMED].itertuples()
    ]
