"""Random small tables, models and rules, and their least burdens by enumeration."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

import builders
import cf_fairness_plugin as cfp
from cf_fairness_plugin._core.arrays import MISSING
from cf_fairness_plugin._prepare import Problem, prepare
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.methods import searcher_for
from cf_fairness_plugin._search.recourse import Request

NUMBERS, LABELS = ["a", "b", "c"], ["level", "kind"]
LEVELS = ["low", "mid", "top"]
LIGHT = {
    "min_child_samples": 3,
    "min_data_per_group": 3,
    "cat_smooth": 1,
    "verbose": -1,
    "n_jobs": 1,
}

# By name: the classifier, the regressor, and their settings.
FAMILIES = {
    "tree": (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, {"max_depth": 6}),
    "forest": (
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        {"n_estimators": 6},
    ),
    "extra": (ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor, {"n_estimators": 4}),
    "boosting": (
        ensemble.GradientBoostingClassifier,
        ensemble.GradientBoostingRegressor,
        {"n_estimators": 12, "learning_rate": 0.5},
    ),
    "histogram": (
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
        {"max_iter": 8, "min_samples_leaf": 4, "learning_rate": 0.4},
    ),
    "lightgbm": (
        LGBMClassifier,
        LGBMRegressor,
        {"n_estimators": 10, "learning_rate": 0.4, **LIGHT},
    ),
    "xgboost": (
        XGBClassifier,
        XGBRegressor,
        {"n_estimators": 10, "max_depth": 4, "enable_categorical": True, "n_jobs": 1},
    ),
    "logistic": (linear_model.LogisticRegression, linear_model.Ridge, {}),
    "hinge": (svm.LinearSVC, linear_model.ElasticNet, {}),
}
NATIVE = ("histogram", "lightgbm", "xgboost")


def pick(rng, *options):
    return options[rng.integers(len(options))]


def random_table(rng, rows=200):
    """Whole `a`, `b` in tenths, `c` with a code of -2, an ordinal `level`, a `kind`, a target."""
    table = pd.DataFrame(
        {
            "a": rng.integers(0, 12, rows).astype(pick(rng, "int64", "int32")),
            "b": (rng.integers(-3, 5, rows) / 10).astype(pick(rng, "float64", "float32")),
            "c": rng.choice([-2, 0, 0, 1, 2, 3], rows),
            "level": rng.choice(LEVELS, rows),
            "kind": rng.choice(list("pqrs"), rows),
        }
    )
    score = rng.normal(size=3) @ [table.a / 3.5, table.b / 0.23, table.c / 2]
    score += np.sin(table.a * table.b * 10) + (table.level == "top") + rng.normal(size=rows)
    score += (table.kind == "q") * rng.normal()
    return table.assign(y=(score - score.mean()) / score.std())


def random_steps(rng, has_gaps):
    bins = partial(preprocessing.KBinsDiscretizer, 4, strategy="uniform")
    scalers = [
        "passthrough",
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(),
        preprocessing.QuantileTransformer(n_quantiles=9),
        preprocessing.PowerTransformer(),
        preprocessing.FunctionTransformer(np.negative),
        bins(encode="ordinal"),
        bins(),
        make_pipeline(preprocessing.StandardScaler(), bins(encode="onehot-dense")),
        preprocessing.SplineTransformer(n_knots=3, degree=2),
    ]
    numbers = pick(rng, *scalers)
    if has_gaps:
        numbers = make_pipeline(SimpleImputer(add_indicator=pick(rng, True, False)), numbers)
    labels = pick(
        rng,
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
        preprocessing.OneHotEncoder(drop="first", sparse_output=False),
        preprocessing.OrdinalEncoder(),
    )
    sparse = pick(rng, 0, 0, 1)
    return make_column_transformer((labels, LABELS), (numbers, NUMBERS), sparse_threshold=sparse)


def random_rules(rng):
    choices = {
        "cost": ["percentile", "range"],
        "overshoot": [0, 1, 1, 0.5, 3],
        "increase_only": [[], [], ["a"], ["a", "level"]],
        "decrease_only": [[], [], ["b"]],
        "immutable": [[], ["kind"], ["c"], ["kind", "level", "c"]],
        "max_change": [{}, {}, {"a": 3}, {"a": 1, "b": 0.1}],
        "max_relative_change": [{}, {}, {}, {"a": 0.5}],
        "bounds": [{}, {}, {"b": (-0.1, 0.3)}, {"a": (2, 15)}],
        "weights": [{}, {"a": 3, "kind": 0.2}],
        "special_values": [{}, {"c": [-2]}, {"c": [-2, 1]}],
        "max_features": [None, None, 1, 2],
    }
    rules = {name: pick(rng, *options) for name, options in choices.items()}
    listed = {"allowed_values": {"a": [0, 4, 7, 11], "kind": ["p", "q"]}}
    return rules | pick(rng, {}, {}, {"steps": {"a": 3}}, listed) | {"ordinal": {"level": LEVELS}}


@dataclass
class World:
    problem: Problem
    scorer: object
    people: np.ndarray

    @classmethod
    def of(cls, table, fitted, rows, rules=None, target=1, threshold=None, numbers=NUMBERS, **more):
        kind = "regressor" if isinstance(target, tuple) else "classifier"
        data, model = builders.wrap(table, fitted, numbers, model_type=kind)
        prepared = prepare(data, rows, cfp.Rules(**(rules or {})), argument="rows", **more)
        problem = prepared.with_model(model, data).read("rows", rows)
        scorer = problem.model_with_target(target, threshold)
        return cls(problem, scorer, problem.rows[~scorer.accepts(problem.rows)])

    def search(self, name="exact", space=None, **effort):
        problem = self.problem
        request = Request(
            space or problem.space,
            self.scorer,
            self.people,
            problem.training_rows,
            Effort(**effort),
        )
        return searcher_for("counterfair", name)(request)


def random_world(seed, family, people=12, require=()):
    rng = np.random.default_rng([seed, *family.encode()])
    table, (classifier, regressor, options) = random_table(rng), FAMILIES[family]
    if has_gaps := rng.random() < 0.4:
        table.loc[rng.random(len(table)) < 0.15, "b"] = np.nan
    target, threshold = pick(rng, 0, 1, 1, (0.5, np.inf), (-np.inf, -0.3), (0.2, 0.6)), None
    if isinstance(target, tuple):
        model = regressor(**options)
    else:
        model, table["y"] = classifier(**options), (table.y > pick(rng, -0.4, 0, 0.6)) * 1
        threshold = pick(rng, None, None, 0.7) if family != "hinge" else None
    model.set_params(
        random_state=seed,
        **({"alpha": 0.02} if hasattr(model, "l1_ratio") and hasattr(model, "alpha") else {}),
    )
    if family in NATIVE and rng.random() < 0.5:
        table[LABELS] = table[LABELS].astype("category")
    else:
        steps = random_steps(rng, has_gaps)
        sparse = family != "histogram" and steps.sparse_threshold
        model = make_pipeline(steps.set_params(sparse_threshold=int(sparse)), model)
    if not isinstance(target, tuple):
        cut = FixedThresholdClassifier(
            model, threshold=pick(rng, 0.3, 0.5), pos_label=pick(rng, 0, 1)
        )
        model = pick(rng, model, model, model, cut, GridSearchCV(model, {}, cv=2))
    fitted = model.fit(table.drop(columns="y"), table.y)
    rows = table.drop(columns="y")[:people].copy()
    # Some people stand off the grid, and some beyond the training data's range.
    rows.loc[:2, "b"] += np.array([0.05, 0.025, 0.5], dtype=rows.b.dtype)
    rules = random_rules(rng) | {"require": require}
    if isinstance(target, tuple) and np.isfinite(target).all():
        rules["overshoot"] = 0
    permitted = pick(rng, None, None, None, {"level": ["low", "top"]})
    return World.of(table, fitted, rows, rules, target, threshold, permitted_range=permitted)


RATIOS = [
    {"d": "b / (a + 1)"},
    {"d": "b / a", "e": "c / a"},
    {"d": "a / b"},
    {"d": "(a + 1) / (c - 1)", "e": "a * b"},
    {"d": "abs(a - 5) ** 2 - c", "e": "d / (b + 1)"},
    {"d": "log1p(a) * (level == 'top')", "e": "1 * (b > c / 10)"},
]
"""Their denominators reach zero or change sign, and some share a part."""
CONDITIONS = [
    "a + c <= 9",
    "a / c > 3",
    "a >= 4 and b < 0.3",
    "b * 10 != c",
    "kind == 'p' or a < 7",
    "(a + c) % 3 > 0",
    "not (level >= 'mid' and b / a <= 0)",
]


def _trees(rng):
    return pick(
        rng,
        LGBMClassifier(n_estimators=8, learning_rate=0.4, **LIGHT),
        XGBClassifier(n_estimators=6, max_depth=3, n_jobs=1),
        ensemble.RandomForestClassifier(4, random_state=0),
    )


def _either(rng):
    return pick(rng, _trees(rng), linear_model.LogisticRegression())


def _calibrated(rng, member, **options):
    return CalibratedClassifierCV(member, method=pick(rng, "sigmoid", "isotonic"), **options)


def _behind_steps(rng, model, numbers):
    scaler = pick(
        rng,
        "passthrough",
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(),
        preprocessing.QuantileTransformer(n_quantiles=9),
        preprocessing.KBinsDiscretizer(4, strategy="uniform", encode="onehot-dense"),
    )
    labels = preprocessing.OneHotEncoder(sparse_output=False)
    filled = make_pipeline(SimpleImputer(), scaler)
    return make_pipeline(make_column_transformer((labels, LABELS), (filled, numbers)), model)


def _fit_system(rng, system, rows, y):
    """A fitted model, and its favourable classes."""
    numbers = [name for name in rows if name not in LABELS]
    if system == "scorecard":
        import optbinning

        bins = optbinning.BinningProcess(list(rows), categorical_variables=LABELS, max_n_prebins=6)
        scale = {"scaling_method": "min_max", "scaling_method_params": {"min": 0, "max": 30}}
        card = optbinning.Scorecard(bins, linear_model.LogisticRegression(), rounding=True, **scale)
        return card.fit(rows, y), pick(rng, 0, 1)
    if system == "ebm":
        from interpret.glassbox import ExplainableBoostingClassifier

        rounds = {"max_rounds": 15, "smoothing_rounds": 0, "interaction_smoothing_rounds": 0}
        options = {"outer_bags": 1, "interactions": 2, "learning_rate": 0.3, "n_jobs": 1}
        return ExplainableBoostingClassifier(**rounds, **options).fit(rows, y), pick(rng, 0, 1)
    if system == "calibrated":
        member = FrozenEstimator(_behind_steps(rng, _either(rng), numbers).fit(rows[::2], y[::2]))
        return _calibrated(rng, member).fit(rows[1::2], y[1::2]), pick(rng, 0, 1)
    members = [("trees", _trees(rng)), ("linear", linear_model.LogisticRegression())]
    model = {
        "trees": _trees(rng),
        "linear": linear_model.LogisticRegression(),
        "folds": _calibrated(rng, _either(rng), cv=2),
        "voting": ensemble.VotingClassifier(members, voting="soft", weights=[1, pick(rng, 1, 3)]),
        "classes": _either(rng),
    }[system]
    several = [2, frozenset([0, 2]), frozenset([1, 2])] if system == "classes" else []
    return _behind_steps(rng, model, numbers).fit(rows, y), pick(rng, 0, 1, *several)


SYSTEMS = ["trees", "linear", "scorecard", "ebm", "calibrated", "folds", "voting", "classes"]


def random_policy(seed, system, people=6):
    """A lender's way of deciding: a system on ratios, behind knock-outs and requirements."""
    rng = np.random.default_rng([seed, *system.encode()])
    table, rules = random_table(rng), random_rules(rng)
    rules["derived"] = pick(rng, {}, {}, *RATIOS)
    rules["require"] = pick(rng, [], [], [pick(rng, *CONDITIONS, "a - @before.a <= c")])
    table["b"] = table.b.astype(float).round(1)
    if rng.random() < 0.3:
        table.loc[rng.random(len(table)) < 0.15, "b"] = np.nan
    decimals = pick(rng, 15, 15, 1)
    for name, text in rules["derived"].items():
        column = table.eval(text, engine="python").astype(float).replace([np.inf, -np.inf], np.nan)
        table[name] = column if decimals == 15 else column.round(decimals)
        table["y"] += pick(rng, -1, 1) * (column.rank(pct=True).fillna(0.5) - 0.5) * 2
    if rules["derived"] and rng.random() < 0.3:
        rules["bounds"] = rules["bounds"] | {"d": (None, float(table.d.quantile(0.8)))}
    edges = [-0.5, 0.5] if system == "classes" else [pick(rng, -0.4, 0, 0.6)]
    table["y"], rows = np.digitize(table.y, edges), table.drop(columns="y")
    fitted, target = _fit_system(rng, system, rows, table.y)
    if system != "classes" and rng.random() < 0.5:
        # The cut-off is someone's very score, so that it lies on a plateau or a tie.
        method = fitted.score if system == "scorecard" else fitted.predict_proba
        scores = np.sort(np.reshape(method(rows), (len(rows), -1))[:, -1])
        barred = pick(rng, {}, {"Barred": f"not ({pick(rng, *CONDITIONS[:-1])})"})
        classes = [1, 0] if system == "scorecard" else None
        cutoff = float(np.clip(scores[100], 0.01, np.inf if classes else 0.99))
        fitted, target = cfp.as_model(method, cutoff, classes=classes, decline_if=barred), 1
    numbers = [name for name in rows if name not in LABELS]
    world = World.of(table, fitted, rows[:60], rules, target, numbers=numbers)
    return replace(world, people=world.people[:people])


def enumerate_least(space, scorer, person):
    """The least burden that holds, or else the least that is accepted, and whether it holds."""
    axes = []
    for feature, own in zip(space.features, person, strict=True):
        fine, values = feature.without_step, []
        if feature.mutable and own != MISSING:
            first, last = fine.index_span(np.array(fine.low), np.array(fine.high))
            values = fine.value_at(np.arange(first, last + 1))
            values = values[fine.possible(values)]
        axes.append(np.union1d(values, [own]))
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    people = np.tile(person, (len(grid), 1))
    grid = space.complete(people, grid)
    accepted = scorer.accepts(grid)
    burden = np.where(accepted & space.feasible(people, grid), space.burden(people, grid), np.inf)
    low, high = space.overshoot_box(people, grid)
    rejected, parts = grid[~accepted], ~space.derived
    for at in np.argsort(burden)[: np.isfinite(burden).sum()]:
        inside = (rejected >= low[at]) & (rejected <= high[at])
        # Going further need not hold where it leaves a derived column undefined.
        inside[:, ~parts] = (rejected[:, ~parts] != MISSING) | (grid[at, ~parts] == MISSING)
        if not inside.all(axis=1).any():
            return burden[at], True
    return burden.min(), False


def check_against_enumeration(world, space=None, **effort):
    """Assert that no point, bound or proof is wrong, and return what the search found."""
    space, people = space or world.problem.space, world.people
    found = world.search(space=space, **effort)
    result = found.recourse
    least, holds = np.transpose([enumerate_least(space, world.scorer, one) for one in people])
    burden = np.where(result.found, space.burden(people, result.points), np.inf)
    assert world.scorer.accepts(result.points[result.found]).all()
    assert space.feasible(people[result.found], result.points[result.found]).all()
    assert (result.lower_bound <= least * (1 + 1e-9)).all()
    assert (result.lower_bound <= burden).all()
    assert np.allclose(burden[result.proven], least[result.proven], rtol=1e-3)
    assert (result.holds == holds)[result.proven].all()
    assert [bool(words) for words in found.obstacles] == list(result.proven & ~result.found)
    return found
