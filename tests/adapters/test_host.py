"""Facts about DiCE that the adapters rely on, and that DiCE itself is left as it was."""

import copy
import importlib
import pickle
import sys
from unittest import mock

import dice_ml
import numpy as np
import pandas as pd
import pytest
from dice_ml.diverse_counterfactuals import CounterfactualExamples
from raiutils.exceptions import UserConfigValidationException
from sklearn.tree import DecisionTreeClassifier

import cf_fairness_plugin as cfp
from builders import explainer, found, jobs, pipeline, rejected, wrap
from cf_fairness_adapters.data import LOST
from cf_fairness_adapters.seeding import borrowed_global_state


def test_dice_keeps_a_lossy_copy_of_the_training_rows():
    table = pd.DataFrame({"n": [3_000_000_000, 1], "x": [0.1, 0.2], "c": [1, 2], "y": [0, 1]})
    kept = wrap(table, object(), ["n", "x"])[0].data_df
    assert kept["n"][0] < 0
    assert kept["x"].dtype == np.float32
    assert kept["c"].tolist() == ["1", "2"]


def test_dice_displays_through_the_hook_that_our_results_override():
    calls = []

    class Spy(CounterfactualExamples):
        def _visualize_internal(self, **options):
            calls.append(options["is_notebook_console"])

    table = jobs()
    spy = Spy(wrap(table, object())[0], table[:1], table[:1], desired_class=1)
    spy.visualize_as_list()
    spy.visualize_as_dataframe()
    assert calls == [False, True]


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_dices_own_method_gives_the_same_answer_with_and_without_the_plugin():
    table = jobs(99)[["age", "income", "y"]]
    fitted = DecisionTreeClassifier(random_state=0).fit(table[["age", "income"]], table.y)

    def answer(host):
        data = host.Data(dataframe=table, continuous_features=["age", "income"], outcome_name="y")
        dice = host.Dice(data, host.Model(model=fitted, backend="sklearn"), method="random")
        with borrowed_global_state(0):
            result = dice.generate_counterfactuals(table[["age", "income"]][:1], 2, random_seed=1)
        return hasattr(data, LOST), repr(type(dice)), found(result).values.tolist()

    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.partition(".")[0] == "dice_ml"]:
            del sys.modules[name]
        is_patched, *without = answer(importlib.import_module("dice_ml"))
    assert not is_patched
    assert answer(dice_ml) == (True, *without)


def test_an_unknown_method_lists_ours_too():
    with pytest.raises(UserConfigValidationException, match=r"kdtree, or counterfair or pymoo"):
        dice_ml.Dice(*wrap(jobs(), object()), method="counterfare")


def test_an_explainer_is_a_dice_explainer_that_pickles_and_copies(method):
    table = jobs()
    fitted = pipeline(table)
    rules = cfp.Rules(increase_only=["age"])
    original = explainer(method, table, fitted, rules=rules, budget=300)
    assert type(original) is {"pymoo": cfp.PymooExplainer}.get(method, cfp.CounterFairExplainer)
    queries = rejected(table, fitted, 2)
    expected = found(original.generate_counterfactuals(queries, 1))
    for twin in (pickle.loads(pickle.dumps(original)), copy.deepcopy(original)):
        pd.testing.assert_frame_equal(found(twin.generate_counterfactuals(queries, 1)), expected)
