import os
from pathlib import Path

import matplotlib
import pytest
from threadpoolctl import threadpool_limits

import cf_fairness_plugin as cfp

matplotlib.use("Agg")
START = Path.cwd()


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tests run in several processes, in which thread pools would only fight for the cores."""
    with threadpool_limits(1):
        yield


@pytest.fixture(params=["counterfair", "pymoo"])
def method(request):
    """Tests that take this fixture form the contract that both explainers keep."""
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("CFP_DATA")
    if not folder:
        pytest.skip("set CFP_DATA to a folder with the published data sets")
    return (START / folder).resolve()


@pytest.fixture(scope="session")
def lending():
    """The inputs and options of an audit on the built-in table."""
    dataset = cfp.datasets.make_lending(2_500)
    options = {"sensitive_features": ["sex", "origin"], "favorable_label": "yes"}
    return dataset.fit(), options | {"rules": dataset.rules, "progress": False}


@pytest.fixture(scope="session")
def least(lending):
    inputs, options = lending
    return cfp.audit(*inputs, **options, budget=40_000)


@pytest.fixture(scope="session")
def shared(least):
    return least.select(alpha=0.3)
