"""Other tools that search tree ensembles, each asked for the least sum of distances.

They run in a process without the plugin, since OR-Tools and highspy bring clashing copies of HiGHS.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

Explain = Callable[[Any], tuple[Any, bool]]
SECONDS = 3
"""For one person. OCEAN gets ten times as long."""


def _treecf(backend: str, model: Any, training: pd.DataFrame) -> Explain:
    from treecf import Explainer, Range, Target

    low, high = training.min(), training.max()
    explainer = Explainer(
        model,
        training.to_numpy(),
        [Range(f, low[f], high[f]) for f in training],
        normalizers=np.ones(len(low)),
    )

    def explain(person: Any) -> tuple[Any, bool]:
        target = Target.raw(op=">=", value=1e-9)
        found = explainer.explain(person, target, backend, time_budget_s=SECONDS, seed=0)
        return getattr(found, "x_cf", person * np.nan), found.proof == "optimal"

    return explain


def _ocean(model: Any, training: pd.DataFrame) -> Explain:
    from ocean import ConstraintProgrammingExplainer
    from ocean.feature import parse_features

    explainer = ConstraintProgrammingExplainer(
        model, mapper=parse_features(training, scale=False)[1]
    )

    def explain(person: Any) -> tuple[Any, bool]:
        found = explainer.explain(person, y=1, norm=1, max_time=10 * SECONDS, num_workers=1)
        point = person * np.nan if found is None else found.to_numpy()
        return point, explainer.get_solving_status() == "OPTIMAL"

    return explain


TOOLS: dict[str, tuple[Callable[..., Explain], int, tuple[str, ...]]] = {
    "`treecf`, exact": (partial(_treecf, "exact"), 12, ("LightGBM", "XGBoost")),
    "`treecf`, genetic": (partial(_treecf, "genetic"), 12, ("LightGBM", "XGBoost")),
    "`oceanpy`, CP": (_ocean, 3, ("XGBoost",)),
}
"""How to set each up, how many people it is given, and the models that it reads."""


def in_own_process(tool: str, *arguments: Any) -> Any:
    """For a model, training rows and people: points, proofs, seconds each."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "job")
        path.write_bytes(pickle.dumps((tool, *arguments)))
        subprocess.run([sys.executable, "-P", __file__, str(path)], check=True)
        return pickle.loads(path.read_bytes())


def _run(
    tool: str, model: Any, training: pd.DataFrame, people: pd.DataFrame
) -> tuple[pd.DataFrame, pd.Series, float]:
    explain = TOOLS[tool][0](model, training)
    started = time.process_time()
    points, proven = zip(*map(explain, people.to_numpy()), strict=True)
    seconds = (time.process_time() - started) / len(people)
    frame = pd.DataFrame(np.array(points), people.index, people.columns)
    return frame, pd.Series(proven, people.index), seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = Path(sys.argv[1])
    job.write_bytes(pickle.dumps(_run(*pickle.loads(job.read_bytes()))))
