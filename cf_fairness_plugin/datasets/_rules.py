"""For each published data set, rules under which its advice is something a person could do."""

from __future__ import annotations

from dataclasses import replace

from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin.datasets._codebook import BILLS, MONTHS_LATE, PAYMENTS, SOURCES


def _as_coded(name: str, *columns: str) -> dict[str, list[str]]:
    """The order of categories whose codes rise with them."""
    return {column: list((SOURCES[name].categories[column] or {}).values()) for column in columns}


_RULES = {
    "adult": Rules(
        immutable=["NativeCountry", "MaritalStatus", "Relationship", "EducationLevel"],
        increase_only=["EducationNumber"],
    ),
    "compas": Rules(increase_only=["AgeGroup"], ordinal=_as_coded("compas", "AgeGroup")),
    "dutch": Rules(
        immutable=["Country", "MaritalStatus"],
        increase_only=["EducationLevel", "Age"],
        ordinal=_as_coded("dutch", "EducationLevel"),
        allowed_values={"Age": [15, 16, 18, 21, 22, 27, 32, 37, 42, 47, 52, 59]},
    ),
    "german": Rules(immutable=["Single"], increase_only=["Age"]),
    "student": Rules(
        immutable=["ParentStatus", "FamilySize", "Nursery"],
        increase_only=["MotherEducation", "FatherEducation"],
    ),
    "athlete": Rules(increase_only=["Age"], ordinal=_as_coded("athlete", "TrainingTime")),
    "adult_raw": Rules(
        immutable=["education", "marital_status", "relationship", "native_country"],
        increase_only=["age", "education_num"],
    ),
    "german_raw": Rules(
        immutable=["ForeignWorker", "Single", "NumberOfLiableIndividuals"],
        increase_only=["Age", "YearsAtCurrentHome"],
    ),
    # The six months are a moving window, so advice describes the record to build up.
    "taiwan": Rules(
        immutable=["education", "marital_status", "age", "credit_limit"],
        increase_only=PAYMENTS,
        decrease_only=[*MONTHS_LATE, *BILLS],
        # Like 0, these mean "not late". They are no fewer months than none.
        special_values=dict.fromkeys(MONTHS_LATE, (-2, -1)),
        # A bill can fall to nothing, and no further.
        max_relative_change=dict.fromkeys(BILLS, 1),
        steps=dict.fromkeys([*BILLS, *PAYMENTS], 100),
    ),
}


def rules_for(name: str, readable: bool) -> Rules:
    """A data set's rules, which name categories by their labels or, unless `readable`, codes."""
    source, rules = SOURCES[name], _RULES[name]
    rules = replace(rules, immutable=[*source.sensitive, *rules.immutable])
    if readable:
        return rules

    def coded(column: str, label: object) -> object:
        codes = source.categories.get(column) or {}
        return next((code for code in codes if codes[code] == label), label)

    return replace(
        rules,
        ordinal={c: [coded(c, v) for v in values] for c, values in rules.ordinal.items()},
        allowed_values={
            c: [coded(c, v) for v in values] for c, values in rules.allowed_values.items()
        },
    )
