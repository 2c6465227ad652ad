"""Fairness audits and least-burden counterfactuals for DiCE.

Importing this package adds ``method="counterfair"`` and ``method="pymoo"`` to ``dice_ml.Dice``.
"""

from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_adapters.registry import register
from cf_fairness_plugin import datasets, plots
from cf_fairness_plugin._audit.audit import audit
from cf_fairness_plugin._audit.metrics import accuracy_weighted_burden, burden
from cf_fairness_plugin._audit.result import Audit
from cf_fairness_plugin._compare.ares import Ares
from cf_fairness_plugin._compare.compare import compare
from cf_fairness_plugin._compare.facts import Facts
from cf_fairness_plugin._compare.models import ModelComparison, compare_models
from cf_fairness_plugin._debias.debias import debias
from cf_fairness_plugin._debias.fragility import fragility
from cf_fairness_plugin._explainers.counterfair import CounterFairExplainer
from cf_fairness_plugin._explainers.genetic import PymooExplainer
from cf_fairness_plugin._inputs.functions import as_model
from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin._results.changes import advice_for, changes
from cf_fairness_plugin._results.comparison import Comparison
from cf_fairness_plugin._results.debiasing import Debiasing
from cf_fairness_plugin._results.fragility import Fragility
from cf_fairness_plugin._results.sensitivity import Sensitivity
from cf_fairness_plugin._results.shap_context import ShapContext
from cf_fairness_plugin._search.cloud import Cloud
from cf_fairness_plugin._shap.context import shap_context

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
    "ModelComparison",
    "ModelError",
    "PymooExplainer",
    "Rules",
    "Sensitivity",
    "ShapContext",
    "accuracy_weighted_burden",
    "advice_for",
    "as_model",
    "audit",
    "burden",
    "changes",
    "compare",
    "compare_models",
    "datasets",
    "debias",
    "fragility",
    "plots",
    "shap_context",
]

register({"counterfair": CounterFairExplainer, "pymoo": PymooExplainer})
