import inspect
import re
import subprocess
import sys
from importlib.resources import files

import cf_fairness_plugin as cfp


def test_the_public_names_are_these():
    assert sorted(cfp.__all__) == sorted(
        "Ares Audit Cloud Comparison CounterFairExplainer Debiasing Facts FairerModelSearch "
        "Fragility InputError "
        "ModelComparison ModelError PymooExplainer Rules Sensitivity ShapContext "
        "accuracy_weighted_burden advice_for as_model audit burden changes compare compare_models "
        "datasets debias find_fairer_model fragility plots reasons shap_context".split()
    )
    assert all(getattr(cfp, name).__doc__ for name in cfp.__all__)


def test_every_public_function_says_what_it_takes_and_gives():
    def sections(thing):
        return set(re.findall(r"(\w+)\n *---", inspect.getdoc(thing)))

    for module in (cfp, cfp.datasets):
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                assert {"Parameters", "Returns", "Examples"} <= sections(function), name
    plots = [getattr(cfp.plots, name) for name in cfp.plots.__all__]
    for thing in (*plots, cfp.CounterFairExplainer, cfp.PymooExplainer):
        assert "Parameters" in sections(thing), thing.__name__


def test_both_packages_are_marked_as_typed():
    for package in ("cf_fairness_plugin", "cf_fairness_adapters"):
        assert (files(package) / "py.typed").is_file()


def test_importing_loads_no_library_that_only_some_calls_need():
    script = "import sys, cf_fairness_plugin; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    )
    heavy = {
        "shap",
        "pymoo",
        "matplotlib",
        "mlxtend",
        "pulp",
        "highspy",
        "pooch",
        "torch",
        "jinja2",
        "numba",
        "statsmodels",
        "treelite",
    }
    assert not heavy & set(loaded.stdout.split())
