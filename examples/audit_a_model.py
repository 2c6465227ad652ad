"""Audit a lending model, look for subgroups, and write the report."""

from pathlib import Path

from sklearn.ensemble import HistGradientBoostingClassifier

import cf_fairness_plugin as cfp

lending = cfp.datasets.make_lending()
# As is usual in lending, the model never sees the sensitive columns.
data, model, test = lending.fit(
    HistGradientBoostingClassifier(max_iter=40), hidden=["sex", "origin"]
)

audit = cfp.audit(
    data,
    model,
    test,
    sensitive_features=["sex", "origin"],
    favorable_label="yes",
    rules=lending.rules,
)
print(audit, end="\n\n")

shared = audit.select(alpha=0.1)
print(*shared.subgroups["description"][:3], sep="\n")

output = Path("output")
output.mkdir(exist_ok=True)
shared.to_html(output / "audit.html", sweep=audit.sweep([0.1, 0.5, 1], parity=True))
shared.save(output / "audit.json")
print(f"\nWrote {output / 'audit.html'} and {output / 'audit.json'}")
