"""Find the proxy that carries a gap, and see why one person was rejected."""

from pathlib import Path

import shap
from matplotlib import pyplot

import cf_fairness_plugin as cfp

lending = cfp.datasets.make_lending(2_000)
audit = cfp.audit(
    *lending.fit(hidden=["sex"]),
    sensitive_features=["sex"],
    favorable_label="yes",
    rules=lending.rules,
)
context = cfp.shap_context(audit)
print(context)

output = Path("output")
output.mkdir(exist_ok=True)
shap.plots.waterfall(context.rejection[0], show=False)
pyplot.savefig(output / "why_rejected.png", bbox_inches="tight")
cfp.plots.score_gap(context)
pyplot.savefig(output / "score_gap.png")
audit.to_html(output / "audit_with_shap.html", shap=context)
