"""Audit a lending model, read its advice, find five actions to share, and write the report."""

from pathlib import Path

from sklearn.ensemble import HistGradientBoostingClassifier

import cf_fairness_plugin as cfp

lending = cfp.datasets.make_lending(2_000)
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

print(audit.advice_for(audit.people.index[0]), end="\n\n")

shared = audit.select(share="actions", max_subgroups=5)
print(*shared.subgroups["description"], sep="\n")

output = Path("output")
output.mkdir(exist_ok=True)
shared.to_html(output / "audit.html")
shared.save(output / "audit.json")
print(f"\nWrote {output / 'audit.html'} and {output / 'audit.json'}")
