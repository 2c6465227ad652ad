"""Fairness audits and least-burden counterfactuals for DiCE.

Importing this package adds ``method="counterfair"`` and ``method="pymoo"`` to ``dice_ml.Dice``.
"""

from cf_fairness_adapters.errors import InputError, ModelError
from cf_fairness_adapters.registry import register
from cf_fairness_plugin import datasets, plots
from cf_fairness_plugin._advice.changes import advice_for, changes
from cf_fairness_plugin._advice.reasons import reasons
from cf_fairness_plugin._alternatives.compare import ModelComparison, compare_models
from cf_fairness_plugin._alternatives.search import FairerModelSearch, find_fairer_model
from cf_fairness_plugin._audit.audit import audit
from cf_fairness_plugin._audit.evaluation import accuracy_weighted_burden, burden
from cf_fairness_plugin._audit.result import Audit
from cf_fairness_plugin._audit.verdict.sensitivity import Sensitivity
from cf_fairness_plugin._baselines.ares import Ares
from cf_fairness_plugin._baselines.compare import compare
from cf_fairness_plugin._baselines.facts import Facts
from cf_fairness_plugin._baselines.result import Comparison
from cf_fairness_plugin._debias.debias import debias
from cf_fairness_plugin._debias.fragility import Fragility, fragility
from cf_fairness_plugin._debias.rounds import Debiasing
from cf_fairness_plugin._dice.explainers import CounterFairExplainer, PymooExplainer
from cf_fairness_plugin._model.policy import as_model
from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin._search.cloud import Cloud
from cf_fairness_plugin._shap.context import shap_context
from cf_fairness_plugin._shap.result import ShapContext

__all__ = [
    "Ares",
    "Audit",
    "Cloud",
    "Comparison",
    "CounterFairExplainer",
    "Debiasing",
    "Facts",
    "FairerModelSearch",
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
    "find_fairer_model",
    "fragility",
    "plots",
    "reasons",
    "shap_context",
]

register({"counterfair": CounterFairExplainer, "pymoo": PymooExplainer})
