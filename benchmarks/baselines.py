"""All eight methods on the paper's six cases."""

from __future__ import annotations

import cf_fairness_plugin as cfp
from benchmarks.measure import Rows, cases


def all_methods(folder: str | None) -> Rows:
    """Each method's usable share, and its burden on the people whom every method served."""
    for name, case in cases(folder):
        result = cfp.compare(*case.inputs, **case.options, time_limit=40)
        table, burdens = result.table, result.burdens
        row = {
            "case": f"{name} ({table['attempted'].max():,})",
            "served by all": table["n_common"].iloc[0],
        }
        for method, own in table.iterrows():
            part = f" of {own['attempted']}" if own["attempted"] < len(burdens) else ""
            row[f"`{method}`"] = f"{own['common_burden']:.3g}, {own['usable']:.0%}{part}"
        both = burdens[["pymoo", "genetic"]].dropna().mean()
        yield row | {"`pymoo` over `genetic`": float(both["pymoo"] / both["genetic"])}
