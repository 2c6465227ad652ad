"""Fairness audits and least-burden counterfactuals for DiCE.

Importing this package adds ``method="counterfair"`` and ``method="pymoo"`` to ``dice_ml.Dice``.
"""

from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_adapters.registry import register
from cf_fairness_plugin import datasets
from cf_fairness_plugin.core.rules import Rules
from cf_fairness_plugin.explainers.counterfair import CounterFairExplainer
from cf_fairness_plugin.explainers.genetic import PymooExplainer
from cf_fairness_plugin.reporting import plots
from cf_fairness_plugin.search.cloud import Cloud
from cf_fairness_plugin.workflows.audit import audit
from cf_fairness_plugin.workflows.audit_result import Audit
from cf_fairness_plugin.workflows.scoring import accuracy_weighted_burden, burden

__all__ = [
    "Audit",
    "Cloud",
    "CounterFairExplainer",
    "InputError",
    "ModelError",
    "PymooExplainer",
    "Rules",
    "accuracy_weighted_burden",
    "audit",
    "burden",
    "datasets",
    "plots",
]

register({"counterfair": CounterFairExplainer, "pymoo": PymooExplainer})
