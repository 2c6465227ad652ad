"""The kernel restates expressions and features, so it is compared with the originals."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numba import njit
from sklearn.tree import DecisionTreeClassifier

from cf_fairness_plugin._core.compiled import compiled
from cf_fairness_plugin._rules.parsing import parse_formula
from cf_fairness_plugin._search.exact.curves import Polyline
from cf_fairness_plugin._search.exact.kernel import ranges
from cf_fairness_plugin._search.exact.kernel.arrays import SIDE
from cf_fairness_plugin._search.exact.program import Program
from worlds import World

VALUES = [-2.5, -1.0, 0.0, 0.1, 1.0, 3.0]
FORMULAS = [
    "a / b",
    "(a - b) / (a + b) * 100",
    "a * b - a",
    "a // b + a % 2",
    "abs(a) ** 2 + max(a, b, 0.5) - min(a, b)",
    "log(a) + sqrt(b) + log1p(b) * exp(a)",
    "b ** a",
    "ceil(a / 2) - floor(b)",
    "(a < b) + (a >= 1 or b / a > 2) - (not (a != b and b <= 0))",
    "(a / b).isna() + (a in [0, 3])",
]


@njit(cache=False)
def bounds(steps, lookups, box, at, slopes):
    ranges.read_box(steps, box, False)
    ranges.unmet(steps, lookups, box, 0, False, False)
    return ranges.bounding_plane(steps, box, at, 1.0, np.inf, slopes)


@pytest.fixture(scope="module")
def problem():
    rows = pd.DataFrame(itertools.product(VALUES, repeat=2), columns=["a", "b"])
    fitted = DecisionTreeClassifier().fit(rows, label := (rows.a > 0) * 1)
    return World.of(rows.assign(y=label), fitted, rows, numbers=["a", "b"]).problem


@pytest.mark.parametrize("text", FORMULAS)
def test_a_range_and_a_plane_hold_every_value_in_every_box(problem, text):
    formula, points = parse_formula("formula", text, problem.codec, 0), problem.rows
    program = Program(problem.space, {"value": formula})
    at = program.steps["left"][program.steps["left"][-1]]
    steps, values, box = program.steps_for(points[:1])[0], formula.values(points), np.zeros(2, SIDE)
    intervals = list(itertools.combinations_with_replacement(VALUES, 2))
    for ends in itertools.product(intervals, repeat=2):
        box["low"], box["high"] = np.transpose(ends)
        box["at"], slopes = box["low"], np.zeros(2)
        constant, step = bounds(steps, program.lookups, box, at, slopes), steps[at]
        inside = ((points >= box["low"]) & (points <= box["high"])).all(axis=1)
        known = inside & ~np.isnan(values)
        assert ((values[known] >= step.low) & (values[known] <= step.high)).all()
        assert step.may_be_unknown or (known == inside).all()
        assert not (values[known] > constant + (points[known] - box["at"]) @ slopes).any()
        if inside.sum() == known.sum() == 1:
            assert [step.low, step.high] == pytest.approx([values[known].item()] * 2, rel=1e-12)


@pytest.mark.parametrize(
    "function",
    [np.tanh, lambda x: np.interp(x, [-1, 0.3, 0.3001, 2], [0, 0, 0.7, 1]), np.floor],
    ids=["smooth", "ramps", "stairs"],
)
def test_a_polyline_is_as_near_to_its_function_as_it_claims(function):
    start = np.linspace(-4, 4, 9)
    line = Polyline(start, function(start)[:, None], np.ones(8, dtype=bool), np.array([1e-6]))
    while len(line.wanted):
        line.learn(function(line.wanted)[:, None])
    tried = np.append(np.random.default_rng(0).uniform(-4, 4, 50_000), [0.3, 0.30005, 1.0])
    claimed = line.errors[np.searchsorted(line.values, tried, side="right") - 1, 0]
    assert (
        abs(np.interp(tried, line.values, line.heights[:, 0]) - function(tried)) <= claimed
    ).all()
    assert claimed.max() <= 1e-6


def test_a_kernel_compiles_where_it_cannot_be_cached():
    assert compiled(eval("lambda x: x + 1"))(1) == 2


def test_a_damaged_or_stale_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "kernel.py"
    source.write_text("def add(x):\n    return x + STEP\n")

    def in_a_new_process(step):
        names = {"STEP": step, "__name__": __name__}
        exec(compile(source.read_text(), source, "exec"), names)
        return compiled(names["add"])(1)

    assert in_a_new_process(1) == 2
    assert in_a_new_process(5) == 2, "a sound cache is used"
    for step, pattern in enumerate(["*.nbi", "*.nbc"], 2):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:40] + bytes(200))
        assert in_a_new_process(step) == 1 + step
    (tmp_path / "other.py").write_text("# Numba would not notice a change here.")
    assert in_a_new_process(7) == 8
