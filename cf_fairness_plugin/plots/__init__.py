"""Matplotlib plots. Each takes a result and optional axes ``ax``, and returns the axes.

Examples
--------
>>> import cf_fairness_plugin as cfp
>>> from matplotlib.figure import Figure
>>> lending = cfp.datasets.make_lending(600)
>>> audit = cfp.audit(*lending.fit(), sensitive_features=["sex"], favorable_label="yes")
>>> cfp.plots.burden(audit, ax=Figure().subplots()).get_xlabel()
'AWB, with its 95% interval'
"""

from cf_fairness_plugin._alternatives.plots import accuracy_and_disparity, candidates
from cf_fairness_plugin._audit.plots import burden, recourse_curve, sensitivity, tradeoff
from cf_fairness_plugin._audit.subgroups.plots import (
    action_effects,
    subgroup_burdens,
    subgroup_profiles,
    subgroup_sizes,
)
from cf_fairness_plugin._baselines.result import comparison
from cf_fairness_plugin._debias.plots import (
    accepted_by_round,
    changed_features,
    correlation_matrix,
    correlations_by_round,
    quality_by_round,
)
from cf_fairness_plugin._shap.plots import score_gap

__all__ = [
    "accepted_by_round",
    "accuracy_and_disparity",
    "action_effects",
    "burden",
    "candidates",
    "changed_features",
    "comparison",
    "correlation_matrix",
    "correlations_by_round",
    "quality_by_round",
    "recourse_curve",
    "score_gap",
    "sensitivity",
    "subgroup_burdens",
    "subgroup_profiles",
    "subgroup_sizes",
    "tradeoff",
]
