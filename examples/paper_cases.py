"""The two papers' experiments: their splits, models and rules. The benchmarks use these too."""

from __future__ import annotations

import argparse
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dice_ml
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier as Forest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier as Network
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import cf_fairness_plugin as cfp

AUTHORS_SEED = 54321

# CounterFair's setups. The order of columns matters, since it decides how a seeded model trains.
# "!" marks an immutable feature, and "+" one that only increases. Numbers follow the bar.
COLUMNS = {
    "athlete": "Sex! Diet Sport TrainingTime | Age+ SleepHours",
    "german": "Sex! Single! Unemployed PurposeOfLoan InstallmentRate Housing "
    "| Age+ Credit LoanDuration",
    "student": "School Sex! AgeGroup! FamilySize ParentStatus! SchoolSupport FamilySupport "
    "ExtraPaid ExtraActivities Nursery HigherEdu Internet Romantic MotherJob FatherJob "
    "SchoolReason | MotherEducation+ FatherEducation+ TravelTime ClassFailures GoOut",
    "compas": "Race! Sex! ChargeDegree | PriorsCount AgeGroup+",
    "dutch": "Sex! HouseholdPosition HouseholdSize Country! EconomicStatus CurEcoActivity "
    "MaritalStatus! | EducationLevel+ Age+",
    "adult": "Sex! NativeCountry! Race! WorkClass MaritalStatus! Occupation Relationship "
    "| EducationLevel+ AgeGroup! EducationNumber+ CapitalGain CapitalLoss HoursPerWeek",
}
MODELS = {
    "athlete": Network((20, 50, 10), activation="tanh", solver="sgd"),
    "german": Forest(100, max_depth=5),
    "student": Forest(200, max_depth=2, min_samples_leaf=5),
    "compas": Network((20, 10, 10), activation="tanh"),
    "dutch": Forest(50, max_depth=10, min_samples_leaf=3, min_samples_split=5),
    "adult": Network((100, 2), activation="tanh"),
}
# The authors aim at the unfavourable class on these two. We follow them, so that figures compare.
AUTHORS_TARGET = {"german": 0, "dutch": 1}
DUTCH_AGES = [15, 16, 18, 21, 22, 27, 32, 37, 42, 47, 52, 59]
AUTHORS_CLOUD = {"adult": cfp.Cloud(omega=0.3, bins=5), "dutch": cfp.Cloud(omega=0.3, bins=5)}


def arguments(description: str | None) -> argparse.ArgumentParser:
    """The options that the examples on real data share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", default=os.environ.get("CFP_DATA"), help="else it is downloaded")
    parser.add_argument("--output", type=Path, default=Path("output"), help="for the pictures")
    parser.add_argument("--quick", action="store_true", help="run a small part")
    return parser


@dataclass(frozen=True)
class Case:
    """What `cfp.audit` and `cfp.compare` take, as ``*case.inputs, **case.options``."""

    inputs: tuple[Any, Any, pd.DataFrame]
    options: dict[str, Any]
    all_sensitive: list[str]


def counterfair_case(name: str, folder: str | None, estimator: Any = None) -> Case:
    """A 70% training split, undersampled to equal classes, with Sex as the sensitive feature."""
    dataset = cfp.datasets.load(name, folder=folder, readable=False)
    categories, numbers = (
        [c.rstrip("!+") for c in part.split()] for part in COLUMNS[name].split("|")
    )
    features, outcome = categories + numbers, dataset.outcome
    table = dataset.table[[*features, outcome]]
    train, test = train_test_split(table, train_size=0.7, random_state=AUTHORS_SEED)
    smaller = train[outcome].value_counts().min()
    classes = [
        rows.sample(smaller, random_state=AUTHORS_SEED) for _, rows in train.groupby(outcome)
    ]
    train = pd.concat(classes).sample(frac=1, random_state=AUTHORS_SEED)

    encoder = make_column_transformer(
        (OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False), categories),
        (MinMaxScaler(clip=True), numbers),
    )
    estimator = MODELS[name] if estimator is None else estimator
    pipeline = make_pipeline(encoder, estimator.set_params(random_state=AUTHORS_SEED))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        pipeline.fit(train[features], train[outcome])
    marked = COLUMNS[name].split()
    rules = cfp.Rules(
        immutable=[column[:-1] for column in marked if column.endswith("!")],
        increase_only=[column[:-1] for column in marked if column.endswith("+")],
        allowed_values={"Age": DUTCH_AGES} if name == "dutch" else {},
        cost="range",
        overshoot=0,
    )
    data = dice_ml.Data(dataframe=train, continuous_features=numbers, outcome_name=outcome)
    label = AUTHORS_TARGET.get(name, dataset.favorable_label)
    return Case(
        (data, dice_ml.Model(model=pipeline, backend="sklearn"), test),
        {
            "sensitive_features": ["Sex"],
            "favorable_label": label,
            "rules": rules,
            "progress": False,
        },
        dataset.sensitive_features,
    )


ADULT_NUMBERS = ["age", "education_num", "hours_per_week"]
ADULT_CATEGORIES = ["workclass", "education", "occupation", "race", "sex"]


def biased_adult(
    folder: str | None, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The debiasing paper's setting: training rows picked to favour men, a pool and a holdout."""
    table = cfp.datasets.load("adult_raw", folder=folder).table
    table = table[[*ADULT_NUMBERS, *ADULT_CATEGORIES, "income"]].fillna("unknown")
    counts = {
        ("Male", ">50K"): 900,
        ("Male", "<=50K"): 600,
        ("Female", ">50K"): 50,
        ("Female", "<=50K"): 1_450,
    }
    parts = table.groupby(["sex", "income"])
    train = pd.concat(
        parts.get_group(key).sample(n, random_state=seed) for key, n in counts.items()
    )
    rest = table.drop(index=train.index).sample(frac=1, random_state=seed)
    for name in ADULT_CATEGORIES:
        rest = rest[rest[name].isin(train[name])]
    return train, rest[:7_000].drop(columns="income"), rest[7_000:12_000]


def adult_pipeline(estimator: Any, without: str | None = None) -> Any:
    """An unfitted pipeline for `biased_adult`, that may ignore one category."""
    categories = [name for name in ADULT_CATEGORIES if name != without]
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
        (StandardScaler(), ADULT_NUMBERS),
    )
    return make_pipeline(encoder, estimator)
