"""What the summary says about a selection."""

from __future__ import annotations

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.record import Record, above_max_burden, compared_figures
from cf_fairness_plugin._audit.subgroups.words import action_names
from cf_fairness_plugin._audit.withheld import effective_affected
from cf_fairness_plugin._audit.words import group_name, measure_name, units
from cf_fairness_plugin._core.words import counted, number, percent, whole
from cf_fairness_plugin._stats.disparities import FOUR_FIFTHS
from cf_fairness_plugin._stats.uncertainty import Tally, exact_test, holm

# The largest actions are examined, and the most uneven of those are named.
_EXAMINED, _NAMED = 10, 3


def overview(record: Record, *, with_burden: bool = True) -> list[str]:
    """How many people a selection serves, and at what burden. The least burden needs no words."""
    info, people = record.info, record.people
    served = people["status"] == "found"
    if info.is_least_burden or not served.any():
        return []
    if info.share == "actions":
        return [_served_by_actions(record, with_burden)]
    said = (
        f"This selection ({info.objective}, alpha {info.alpha:g}) serves "
        f"{counted(served.sum(), *units(info))} with "
        f"{counted(people['subgroup'].nunique(), 'counterfactual')}."
    )
    if with_burden:
        burden, least = _mean_burdens(record, served)
        said += (
            f" It adds {number(burden - least)} to the mean burden, which is now {number(burden)}."
        )
    return [said]


def of_groups(record: Record) -> list[str]:
    """What a selection does to the groups: the gap that parity leaves, or the uneven actions."""
    if record.info.share == "actions":
        return _uneven_actions(record)
    return _parity(record) if record.info.objective == "parity" and len(record.after) else []


def _mean_burdens(record: Record, people: pd.Series) -> tuple[float, float]:
    """These people's weighted mean burden in this selection, and at the least."""
    among = people.to_numpy(dtype=bool)
    weight = record.rows["weight"].to_numpy()[: len(among)][among]
    burden, least = weight @ record.people[["burden", "least_burden"]].to_numpy()[among]
    return (burden / weight.sum(), least / weight.sum()) if weight.any() else (np.nan, np.nan)


def _parity(record: Record) -> list[str]:
    info = record.info
    caution = "Parity gives the better-off dearer advice. It does not change the model."
    if np.isnan(info.gap_before):
        return [caution]
    figure = "mean_burden" if info.parity_by == "distance" else info.measure
    name = "mean burden" if info.parity_by == "distance" else measure_name(info.measure)
    compared = compared_figures(record.least_by_group, record.groups.columns, figure)
    aim = info.parity_tolerance * compared.max()
    said = [
        f"The gap in {name} was {number(info.gap_before)} before parity, and is "
        f"{number(info.gap_after)} after"
        + (". " if info.gap_after <= aim * 1.001 + 1e-12 else ", the least that was found. ")
        + caution
    ]
    small = record.least_by_group["small"]
    own = small.index.isin(record.groups.columns, level="feature")
    if left_out := int(small[own & ~small.index.isin(compared.index)].sum()):
        said.append(f"Parity and that gap leave out {counted(left_out, 'small group')}.")
    return said


def _served_by_actions(record: Record, with_burden: bool) -> str:
    info, subgroup = record.info, record.people["subgroup"]
    if not (takers := int(subgroup.count())):
        return "This selection has no shared action, so everyone keeps their own advice."
    found = len(record.after)
    rest = found - takers
    serve = counted(subgroup.nunique(), "shared action serves", "shared actions serve")
    part = f"{takers:,} of the" if rest else "all" if found > 1 else "the"
    said = f"{serve} {part} {counted(found, *units(info))} with recourse"
    usual = subgroup.notna() & ~above_max_burden(record)
    burden, least = _mean_burdens(record, usual)
    if with_burden and least > 0:
        said += f", at a mean burden of {number(burden)}, or {burden / least:.2f} times their least"
        if far := takers - int(usual.sum()):
            said += f" (without {far:,} whose least is above {info.max_burden:g})"
    if rest:
        said += f". The other {'keeps' if rest == 1 else f'{rest:,} keep'} their own advice"
    if first := action_names(record).get(1):
        said += f". Action 1, which {(subgroup == 1).sum():,} take, is to {first}"
    checked = f"up to {1 + info.overshoot:g} times each change"
    further = f"was checked only {checked}" if info.overshoot else "was not checked"
    return f"{said}. An action moves only those who fall short, and going further {further}."


def _uneven_actions(record: Record) -> list[str]:
    """The actions that work under four fifths as often for one large group as for another.

    Only a difference beyond chance counts, by the effective number of people.
    """
    table = record.action_effects.assign(effective=effective_affected(record))
    table = table.dropna(subset="n_works").reset_index()
    large = table["effective"] >= record.info.min_group_size
    table = table[large & (table["subgroup"] <= _EXAMINED)]
    pairs = table.merge(table, on=["subgroup", "feature"], suffixes=("", "_other"))
    pairs = pairs[pairs["share"] > pairs["share_other"]]

    def tally(side: str) -> Tally:
        count, share = (
            pairs[[name + side]].to_numpy(np.float64) for name in ("effective", "share")
        )
        return Tally(count, count * share, count * share)

    beyond_chance = holm(exact_test(tally(""), tally("_other"))[1]) < 1 - record.info.confidence
    found = pairs[beyond_chance & (pairs["share_other"] < FOUR_FIFTHS * pairs["share"])]
    found = found.assign(gap=found["share_other"] - found["share"])
    found, names = found.sort_values("gap", kind="stable"), action_names(record)
    return [
        f"Action {row.subgroup} ({names[row.subgroup]}) works for "
        f"{whole(row.n_works)} of the {whole(row.n_affected)} with "
        f"{group_name(row.feature, row.group)} ({percent(row.share)}), but for "
        f"{whole(row.n_works_other)} of the {whole(row.n_affected_other)} with "
        f"{group_name(row.feature, row.group_other)} ({percent(row.share_other)})."
        for row in found.drop_duplicates("subgroup")[:_NAMED].itertuples()
    ]
