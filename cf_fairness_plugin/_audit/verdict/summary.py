"""An audit in a few plain sentences: what was found, what people are asked, and who they are."""

from __future__ import annotations

import textwrap

import pandas as pd

from cf_fairness_plugin._advice.common_changes import feature_shares
from cf_fairness_plugin._audit import words
from cf_fairness_plugin._audit.record import Record, above_max_burden
from cf_fairness_plugin._audit.subgroups import selection_words
from cf_fairness_plugin._audit.verdict import findings
from cf_fairness_plugin._core.notebook import notebook_html
from cf_fairness_plugin._core.words import counted, listed, percent

_MOST_CHANGES = 3
_WIDTH = 96


def sentences(record: Record) -> list[str]:
    """What is said of the model, always at the least burden, and then of the selection."""
    return [
        *findings.sentences(record, has_outlier=bool(above_max_burden(record).any())),
        *changes(record),
        people(record),
        *caveats(record),
        *selection_words.overview(record),
        *selection_words.of_groups(record),
    ]


def as_text(record: Record) -> str:
    """The audit for a terminal."""
    tables = (
        (f"{title}:\n" if title else "") + table.to_string(index=False)
        for title, table in _tables(record).items()
    )
    legend = textwrap.fill(words.legend(record.info), _WIDTH)
    return "\n\n".join([bullets(sentences(record)), *tables, legend])


def as_html(record: Record) -> str:
    """The audit for a notebook."""
    tables = {
        title: table.set_index("group").rename_axis(None)
        for title, table in _tables(record).items()
    }
    return notebook_html(tables, lead=sentences(record), notes=[words.legend(record.info)])


def _tables(record: Record) -> dict[str, pd.DataFrame]:
    """The tables by title. Findings speak of the least burden, so a selection shows that too."""
    least = words.group_table(record.info, record.least_by_group)
    if record.info.is_least_burden:
        return {"": least}
    selected = words.selection_table(record.info, record.by_group)
    return {"At the least burden": least, "In this selection": selected}


def bullets(lines: list[str]) -> str:
    """Sentences as a list for a terminal."""
    wrapper = textwrap.TextWrapper(_WIDTH, "- ", "  ", break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, lines))


def changes(record: Record) -> list[str]:
    """Which feature carries the burden, and the commonest changes."""
    table = record.common_changes
    if table.empty:
        return []
    shares = feature_shares(table)
    part = "most" if shares.iloc[0] > 0.5 else "the largest part"
    text = (
        f"The feature {shares.index[0]} carries {part} of the burden ({percent(shares.iloc[0])})."
    )
    shown = table[:_MOST_CHANGES]
    asked = [
        f"{change} ({counted(count, *words.units(record.info))})"
        for change, count in zip(words.changes(shown), shown["n_people"], strict=True)
    ]
    said = f"People are asked to {listed(asked)}."
    # Where everyone affected has a weight of zero, there is no burden to share out.
    return [f"{text} {said}" if shares.iloc[0] > 0 else said]


def people(record: Record) -> str:
    """How many are affected, how many of them have recourse, and how much of that is proven."""
    info, people = record.info, record.people
    whom = words.units(info)
    among = f" whose true outcome is {info.favorable_outcome}"
    verb = f"gives {info.unfavorable_outcome} to" if info.has_many_classes else "rejects"
    said = [
        f"The model {verb} {len(people):,} of {counted(info.n_eligible, *whom)}"
        + (f"{among}." if info.is_labelled else ", whatever their true outcome.")
    ]
    found, impossible = (int((people["status"] == word).sum()) for word in ("found", "impossible"))
    if unserved := len(people) - found:
        cause = "none exists within the rules" if impossible else "none was found"
        if 0 < impossible < unserved:
            cause = f"for {impossible:,} {cause}, and for {unserved - impossible:,} none was found"
        charge = "the largest possible burden"
        if info.max_burden is not None:
            charge = f"a burden of {info.max_burden:g}"
        said.append(
            f"{counted(unserved, 'of them has', 'of them have')} no recourse, which "
            f"{words.measure_name(info.measure)} counts as {charge}: {cause}."
        )
        for rules, count in words.obstacles(people)[:1].items():
            said.append(
                f"What stands in the way of {counted(count, *whom)}: {rules}."
                if 2 * count >= impossible
                else "Several different sets of rules stand in their way."
            )
    elif found:
        said.append("Each of them has a change within the rules that the model accepts.")
    if found:
        said.append(f"The least burden is proven for {info.least_proven:,} of {found:,}.")
    if far := int(above_max_burden(record).sum()):
        said.append(
            f"For {far:,} it is above {info.max_burden:g}, which a mean burden counts in full, so "
            "a few can decide that figure."
        )
    if fragile := found - int(people["holds"].sum()):
        said.append(
            f"For {fragile:,} the advice does not hold: going further than told can lose the "
            "approval."
        )
    return " ".join(said)


def caveats(record: Record) -> list[str]:
    """What a reader must know about the groups and the rows to read the findings rightly."""
    info, said = record.info, []
    if probable := [name for name in record.groups if str(name) in info.group_probabilities]:
        said.append(
            f"Each person's {listed(probable)} is known only as probabilities, so counts are "
            "expected numbers. The table shows the weighted estimate, which is right if results "
            "follow the probabilities and understates a gap that follows the true group. The "
            "linear estimate is right if results follow the true group alone. Intervals span both."
        )
    if info.sample_weight:
        said.append(
            f"Rates and burdens are weighted by {info.sample_weight}, and the evidence comes from "
            "the effective number of people. Counts are not weighted."
        )
    if small := int(record.by_group["small"].sum()):
        whom, limit = "people", "are not tested"
        if info.is_labelled:
            whom, limit = "qualified people", "can be tested only on the approval rate"
        whom += ", allowing for their weights," if info.sample_weight else ""
        said.append(
            f"{counted(small, 'group')} with fewer than {info.min_group_size} {whom} "
            f"{'is' if small == 1 else 'are'} marked small. Small groups {limit}."
        )
    if info.person_id:
        said.append(f"Rows with the same {info.person_id} count as one draw.")
    if info.first_format == 1:
        said.append(
            "This audit was made by an earlier release, under the CounterFair authors' definition "
            "of burden: the range cost, with no overshoot."
        )
        if info.is_labelled:
            said[-1] += " Its approval rates were not saved, so they are not compared."
    return said
