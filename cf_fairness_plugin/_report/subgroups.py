"""The report's section on subgroups."""

from __future__ import annotations

from functools import partial

import pandas as pd

from cf_fairness_plugin import plots
from cf_fairness_plugin._report.rendering import render, svg
from cf_fairness_plugin._results import words
from cf_fairness_plugin._results.audit import AuditTables
from cf_fairness_plugin._results.record import Record
from cf_fairness_plugin.plots._style import rows_height

_MOST_SUBGROUPS = 10


def section(audit: AuditTables, record: Record, smallest: int) -> str:
    """The section as HTML. Subgroups of fewer than `smallest` people are only counted."""
    subgroups = audit.subgroups
    shown = subgroups[subgroups["size"] >= smallest][:_MOST_SUBGROUPS]
    table = {
        "subgroup": shown.index,
        "who they are, and what they would change": shown["description"],
        "mean burden": shown["mean_burden"].map(words.number),
    }
    pictures = [
        svg(partial(plot, audit, min_size=smallest), rows_height(rows))
        for plot, rows in (
            (plots.subgroup_sizes, len(shown) + 1),
            (plots.subgroup_burdens, len(shown)),
            (plots.subgroup_profiles, min(record.before.shape[1], 14) + 1),
        )
        if len(shown)
    ]
    return render(
        "subgroups.html",
        info=record.info,
        subgroups=pd.DataFrame(table),
        others=len(subgroups) - len(shown),
        smallest=smallest,
        pictures=pictures,
    )
