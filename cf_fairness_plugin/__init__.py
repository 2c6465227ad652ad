"""Fairness audits and least-burden counterfactuals for DiCE.

Importing this package adds ``method="counterfair"`` and ``method="pymoo"`` to ``dice_ml.Dice``.
"""

from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_adapters.registry import register
from cf_fairness_plugin import datasets
from cf_fairness_plugin.baselines.ares import Ares
from cf_fairness_plugin.baselines.facts import Facts
from cf_fairness_plugin.core.rules import Rules
from cf_fairness_plugin.explainers.counterfair import CounterFairExplainer
from cf_fairness_plugin.explainers.genetic import PymooExplainer
from cf_fairness_plugin.reporting import plots
from cf_fairness_plugin.search.cloud import Cloud
from cf_fairness_plugin.workflows.audit import audit
from cf_fairness_plugin.workflows.audit_result import Audit
from cf_fairness_plugin.workflows.compare import Comparison, compare
from cf_fairness_plugin.workflows.debias import Debiasing, debias
from cf_fairness_plugin.workflows.fragility import Fragility, fragility
from cf_fairness_plugin.workflows.scoring import accuracy_weighted_burden, burden
from cf_fairness_plugin.workflows.shap_context import ShapContext, shap_context

__all__ = [
    "Ares",
    "Audit",
    "Cloud",
    "Comparison",
    "CounterFairExplainer",
    "Debiasing",
    "Facts",
    "Fragility",
    "InputError",
    "ModelError",
    "PymooExplainer",
    "Rules",
    "ShapContext",
    "accuracy_weighted_burden",
    "audit",
    "burden",
    "compare",
    "datasets",
    "debias",
    "fragility",
    "plots",
    "shap_context",
]

register({"counterfair": CounterFairExplainer, "pymoo": PymooExplainer})
