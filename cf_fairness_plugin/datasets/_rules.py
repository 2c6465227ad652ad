"""For each published data set, rules under which its advice is something a person could do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cf_fairness_plugin._rules.rules import Rules
from cf_fairness_plugin.datasets._codebook import BILLS, MONTHS_LATE, PAYMENTS, SOURCES

_PAID_WORK = "Federal-gov Local-gov Private Self-emp-inc Self-emp-not-inc State-gov".split()
_WORKING_HOURS = list(range(20, 61, 5))
_TOP_CODED_GAIN = 99_999
_EDUCATION = (
    "Preschool 1st-4th 5th-6th 7th-8th 9th 10th 11th 12th HS-grad Some-college Assoc-voc "
    "Assoc-acdm Bachelors Masters Prof-school Doctorate"
).split()
"""Adult's levels, in the order of their numbers from 1."""
_LEVEL_CODES = [1, 1, 1, 1, 2, 2, 2, 2, 3, 4, 8, 9, 5, 6, 10, 7]
"""The same levels in the preprocessed file, which merges the first eight into two."""
_STUDENT_HELP = "SchoolSupport FamilySupport ExtraPaid ExtraActivities HigherEdu Internet".split()
_GERMAN_GAINS = (
    "CheckingAccountBalance_geq_0 CheckingAccountBalance_geq_200 SavingsAccountBalance_geq_100 "
    "SavingsAccountBalance_geq_500 HasGuarantor HasTelephone JobClassIsSkilled"
).split()
_GERMAN_RISKS = "OtherLoansAtBank OtherLoansAtStore YearsAtCurrentJob_lt_1".split()


def _as_coded(name: str, *columns: str) -> dict[str, list[str]]:
    """The order of categories whose codes rise with them."""
    return {column: list((SOURCES[name].categories[column] or {}).values()) for column in columns}


def _lookup(column: str, table: Mapping[Any, Any]) -> str:
    """A derived column as text, since a proof cannot see what a function reads."""
    return f"{column}.map({dict(table)!r})"


def _level_of_number(readable: bool) -> str:
    names = SOURCES["adult"].categories["EducationLevel"] or {}
    levels = [names[code] if readable else code for code in _LEVEL_CODES]
    return _lookup("EducationNumber", dict(enumerate(levels, 1)))


def _adult(education: str, gain: str, hours: str, work: str) -> Rules:
    """People may study for up to four more levels, work and invest more, and change jobs."""
    return Rules(
        increase_only=[education, gain, hours],
        max_change={education: 4, hours: 20},
        allowed_values={hours: _WORKING_HOURS, work: _PAID_WORK},
        special_values={gain: [_TOP_CODED_GAIN]},
        steps={gain: 100},
        # Someone with the top code keeps it: every ordinary value is lower.
        require=[f"{gain} >= @before.{gain}"],
    )


def _german(amount: str, fixed: str, gains: Sequence[str], risks: Sequence[str]) -> Rules:
    """People may halve the loan and its term, but never so that the instalment rises."""
    return Rules(
        # The instalment's share of income is known only as a band, so it is left as it is.
        immutable=["Age", "Single", "PurposeOfLoan", *fixed.split()],
        increase_only=gains,
        decrease_only=[amount, "LoanDuration", *risks],
        max_relative_change={amount: 0.5, "LoanDuration": 0.5},
        steps={amount: 50, "LoanDuration": 3},
        require=[f"{amount} / LoanDuration <= @before.{amount} / @before.LoanDuration"],
    )


_GERMAN_RAW = _german(
    "LoanAmount",
    "LoanRateAsPercentOfIncome ForeignWorker NumberOfLiableIndividuals OwnsHouse RentsHouse "
    "YearsAtCurrentHome Unemployed YearsAtCurrentJob_geq_4 HasCoapplicant MissedPayments "
    "NoCurrentLoan CriticalAccountOrLoansElsewhere",
    _GERMAN_GAINS,
    [*_GERMAN_RISKS, "NumberOfOtherLoansAtBank"],
)

# No one is told to grow older, to marry or to move house. Nor to make a capital loss, which in
# Adult marks the rich.
_RULES = {
    "adult": replace(
        _adult("EducationNumber", "CapitalGain", "HoursPerWeek", "WorkClass"),
        immutable=["NativeCountry", "MaritalStatus", "Relationship", "CapitalLoss"],
        derived={"EducationLevel": _level_of_number(True)},
    ),
    "adult_raw": replace(
        _adult("education", "capital_gain", "hours_per_week", "workclass"),
        immutable=["age", "marital_status", "relationship", "native_country", "capital_loss"],
        ordinal={"education": _EDUCATION},
        derived={
            "education_num": _lookup(
                "education", {level: n for n, level in enumerate(_EDUCATION, 1)}
            )
        },
    ),
    "athlete": Rules(
        immutable=["Age"],
        increase_only=["SleepHours", "TrainingTime"],
        ordinal=_as_coded("athlete", "TrainingTime"),
    ),
    # No one can undo a record. A change says how much lighter it would have had to be.
    "compas": Rules(
        immutable=["AgeGroup"],
        decrease_only=["PriorsCount", "ChargeDegree"],
        ordinal=_as_coded("compas", "ChargeDegree"),
    ),
    # The codes of the last two are not explained, so no one could act on them.
    "dutch": Rules(
        immutable=(
            "Age Country MaritalStatus HouseholdPosition HouseholdSize EconomicStatus "
            "CurEcoActivity"
        ).split(),
        increase_only=["EducationLevel"],
        ordinal=_as_coded("dutch", "EducationLevel"),
        max_change={"EducationLevel": 3},
    ),
    "german": replace(
        _german("Credit", "InstallmentRate Housing", [], ["Unemployed"]),
        ordinal=_as_coded("german", "Unemployed"),
    ),
    "german_raw": replace(
        _GERMAN_RAW,
        ordinal=_as_coded("german_raw", *_GERMAN_GAINS, *_GERMAN_RISKS),
        require=[
            *_GERMAN_RAW.require,
            "CheckingAccountBalance_geq_200 <= CheckingAccountBalance_geq_0",
            "SavingsAccountBalance_geq_500 <= SavingsAccountBalance_geq_100",
        ],
    ),
    "student": Rules(
        immutable=(
            "School SchoolReason FamilySize ParentStatus MotherEducation FatherEducation MotherJob "
            "FatherJob Nursery ClassFailures TravelTime Romantic"
        ).split(),
        decrease_only=["GoOut"],
        allowed_values=dict.fromkeys(_STUDENT_HELP, ("yes",)),
    ),
    # Only the latest month is open. The five before it are history.
    "taiwan": Rules(
        immutable=[
            *("education", "marital_status", "age", "credit_limit"),
            *(*MONTHS_LATE[1:], *BILLS[1:], *PAYMENTS[1:]),
        ],
        increase_only=["payment_sep"],
        decrease_only=["months_late_sep", "bill_sep"],
        # Like 0, these codes mean "not late". They are not numbers of months.
        special_values={"months_late_sep": [-2, -1]},
        # A bill can fall by at most its own size.
        max_relative_change={"bill_sep": 1},
        steps={"bill_sep": 100, "payment_sep": 100},
        require=[
            # No one can find more money than the bank itself would lend them.
            "payment_sep <= @before.payment_sep + credit_limit",
            # Someone with a code is not late, and keeps it: every ordinary value is higher.
            "months_late_sep <= @before.months_late_sep",
        ],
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
        derived={"EducationLevel": _level_of_number(False)} if name == "adult" else rules.derived,
    )
