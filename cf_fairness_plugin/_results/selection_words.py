"""What the summary says about a selection."""

from __future__ import annotations

from cf_fairness_plugin._results.record import Record, compared_levels
from cf_fairness_plugin._results.words import counted, measure_name, number


def sentences(record: Record) -> list[str]:
    """Nothing at the least burden, and otherwise what the selection gives and costs."""
    info, people = record.info, record.people
    served = int((people["status"] == "found").sum())
    if info.is_least_burden or not served:
        return []
    first = record.by_group.index.get_level_values("feature") == record.groups.columns[0]
    groups = record.by_group[first]
    added = (groups["added_burden"] * (groups["n_affected"] - groups["n_no_recourse"])).sum()
    said = [
        f"This selection ({info.objective}, alpha {info.alpha:g}) serves "
        f"{counted(served, 'person', 'people')} with "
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
