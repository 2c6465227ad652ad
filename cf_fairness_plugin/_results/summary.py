"""An audit's findings in plain sentences, and its tables in plain columns."""

from __future__ import annotations

import textwrap

from cf_fairness_plugin._results import selection_words
from cf_fairness_plugin._results.record import Record
from cf_fairness_plugin._results.words import counted, group_table, legend, measure_name, number

_MOST_GAPS = 8


def findings(record: Record) -> list[str]:
    """What the audit says about the model, always at the least burden, then about the selection."""
    info, status = record.info, record.people["status"]
    label = f"{info.outcome} = {info.favorable_label}"
    among = f"whose true outcome is {label}" if info.measure == "awb" else "(no labels were given)"
    said = [
        f"The model rejects {len(status):,} of {counted(info.n_eligible, 'person', 'people')} "
        f"{among}."
    ]
    found, impossible = (int((status == word).sum()) for word in ("found", "impossible"))
    if found < len(status):
        said.append(
            f"{len(status) - found:,} of them have no recourse: for {impossible:,} none exists "
            f"within the rules, and for {len(status) - found - impossible:,} none was found. "
            "Each is charged the largest possible burden."
        )
    elif found:
        said.append("Each of them has a change within the rules that the model accepts.")
    said += _gap_sentences(record)
    if small := int(record.by_group["small"].sum()):
        said.append(
            f"{counted(small, 'group')} with fewer than {info.min_group_size} people to compare "
            f"{'is' if small == 1 else 'are'} marked small and not tested."
        )
    return said + selection_words.sentences(record)


def _gap_sentences(record: Record) -> list[str]:
    info, gaps, name = record.info, record.least_gaps, measure_name(record.info.measure)
    levels = dict(
        zip(record.least_by_group.index, record.least_by_group[info.measure], strict=True)
    )
    significant = gaps[gaps["significant"]].sort_values("p_value", kind="stable")
    said = []
    for (feature, one, other), gap in significant[:_MOST_GAPS].iterrows():
        low, high, sizes = gap["low"], gap["high"], (gap["n_group"], gap["n_other"])
        if gap["difference"] < 0:
            one, other, low, high, sizes = other, one, -high, -low, sizes[::-1]
        worse, better = levels[feature, one], levels[feature, other]
        times = f", {worse / better:.1f} times as much" if better > 0 else ""
        said.append(
            f"By {feature}, a rejection weighs more on {one} than on {other}: {name} is "
            f"{number(worse)} against {number(better)}{times}. The gap is significant "
            f"({info.confidence * 100:g}% interval {number(low)} to {number(high)}; "
            f"{sizes[0]:,} and {sizes[1]:,} people)."
        )
    if len(significant) > _MOST_GAPS:
        said.append(f"Further significant gaps: {len(significant) - _MOST_GAPS:,}.")
    tested = gaps.index.get_level_values("feature")[~gaps["small"]].unique()
    quiet = [str(f) for f in tested if f not in significant.index.get_level_values("feature")]
    if quiet:
        said.append(
            f"No gap by {', '.join(quiet)} can be told from noise. "
            "That does not show that there is none."
        )
    return said if len(tested) else ["There are no two groups large enough to compare."]


def as_text(record: Record) -> str:
    """The audit for a terminal."""
    table = group_table(record.info, record.by_group, added=not record.info.is_least_burden)
    lines = [
        textwrap.fill(line, 96, subsequent_indent="  ", initial_indent="- ")
        for line in findings(record)
    ]
    return "\n\n".join(
        ["\n".join(lines), table.to_string(index=False), textwrap.fill(legend(record.info), 96)]
    )
