"""What the published files hold, and whom to credit for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_COUNTERFAIR = (
    "https://raw.githubusercontent.com/alku7660/CounterFair/"
    "995fdc5ef66d5449499cabe54928370876567428/Datasets/"
)
_ACTIONABLE_RECOURSE = (
    "https://raw.githubusercontent.com/ustunb/actionable-recourse/"
    "e851de05ad32c077daf037a231addd271fcb1aac/examples/paper/data/"
)
_UCI, _PREPROCESSED = "UCI Machine Learning Repository", "preprocessed by Kuratomi et al."


@dataclass(frozen=True, kw_only=True)
class Source:
    """One file. Its features are the `numbers` and the `categories`."""

    base_url: str = _COUNTERFAIR
    path: str
    sha256: str
    outcome: str
    outcomes: Mapping[Any, str]
    favorable: Any
    numbers: Sequence[str]
    categories: Mapping[str, Mapping[int, str] | None]
    """Each code's label, or None for a column that stays as published."""
    sensitive: Sequence[str]
    credit: str
    header: Sequence[str] | None = None
    """The columns of a file that does not name them."""
    published_names: Mapping[str, str] = field(default_factory=dict)
    """What the file calls each column that is given a readable name."""


def _codes(labels: str, first: int = 1) -> dict[int, str]:
    return dict(enumerate(labels.split(", "), first))


_SEX, _NO_YES, _YES_NO = _codes("Male, Female"), _codes("no, yes", 0), _codes("yes, no")
_PARENT_JOB = _codes("at home, health, services, teacher, other")
_ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
).split()
_GERMAN_FLAGS = (
    "ForeignWorker Single HasTelephone CheckingAccountBalance_geq_0 CheckingAccountBalance_geq_200 "
    "SavingsAccountBalance_geq_100 SavingsAccountBalance_geq_500 MissedPayments NoCurrentLoan "
    "CriticalAccountOrLoansElsewhere OtherLoansAtBank OtherLoansAtStore HasCoapplicant "
    "HasGuarantor OwnsHouse RentsHouse Unemployed YearsAtCurrentJob_lt_1 YearsAtCurrentJob_geq_4 "
    "JobClassIsSkilled"
).split()
_STUDENT_FLAGS = (
    "SchoolSupport FamilySupport ExtraPaid ExtraActivities Nursery HigherEdu Internet Romantic"
).split()
_MONTHS = "sep aug jul jun may apr".split()
MONTHS_LATE, BILLS, PAYMENTS = (
    [f"{figure}_{month}" for month in _MONTHS] for figure in ("months_late", "bill", "payment")
)

SOURCES = {
    "adult": Source(
        path="adult/preprocessed_adult.csv",
        sha256="a9812750173d520656096b38a3b4d7fd585af85c0d484d44db1e51495b318bc6",
        outcome="label",
        outcomes={0: "<=50K", 1: ">50K"},
        favorable=1,
        numbers=["EducationNumber", "CapitalGain", "CapitalLoss", "HoursPerWeek"],
        categories={
            "Sex": _SEX,
            "Race": _codes("White, Non-white"),
            "AgeGroup": _codes("<25, 25-60, >60"),
            "NativeCountry": _codes("US, other"),
            "WorkClass": _codes(
                "Federal-gov, Local-gov, Private, Self-emp-inc, Self-emp-not-inc, State-gov, "
                "Without-pay"
            ),
            "EducationLevel": _codes(
                "up to middle school, some high school, HS-grad, Some-college, Bachelors, "
                "Masters, Doctorate, Assoc-voc, Assoc-acdm, Prof-school"
            ),
            "MaritalStatus": _codes(
                "Divorced, Married-AF-spouse, Married-civ-spouse, Married-spouse-absent, "
                "Never-married, Separated, Widowed"
            ),
            "Occupation": _codes(
                "Adm-clerical, Armed-Forces, Craft-repair, Exec-managerial, Farming-fishing, "
                "Handlers-cleaners, Machine-op-inspct, Other-service, Priv-house-serv, "
                "Prof-specialty, Protective-serv, Sales, Tech-support, Transport-moving"
            ),
            "Relationship": _codes(
                "Husband, Not-in-family, Other-relative, Own-child, Unmarried, Wife"
            ),
        },
        sensitive=["Sex", "Race", "AgeGroup"],
        credit=f"Adult, {_UCI}; {_PREPROCESSED}",
    ),
    "compas": Source(
        path="compass/preprocessed_compass.csv",
        sha256="532b0666df7608453a4472ca50412bae0ff64fb536bd55d891f82ab59382d72e",
        outcome="TwoYearRecid (label)",
        outcomes={0: "no new offence", 1: "new offence"},
        favorable=0,
        numbers=["PriorsCount"],
        categories={
            "Race": _codes("African-American, Caucasian"),
            "Sex": _SEX,
            "AgeGroup": _codes("<25, 25-45, >45"),
            "ChargeDegree": _codes("misdemeanour, felony"),
        },
        sensitive=["Race", "Sex"],
        credit=f"ProPublica; {_PREPROCESSED}",
    ),
    "dutch": Source(
        path="dutch/preprocessed_dutch.csv",
        sha256="c4b2490fdd77e74487ad882f4792f4ccb30f45c1ea2f48132fed6065050b2036",
        outcome="Occupation",
        # The share of 1 falls as education rises, so it is taken to be the low-level jobs.
        outcomes={0: "high-level", 1: "low-level"},
        favorable=0,
        numbers=["Age", "HouseholdSize"],
        categories={
            "Sex": _SEX,
            "EducationLevel": _codes(
                "pre-primary, primary, lower secondary, upper secondary, post-secondary, tertiary"
            ),
            "Country": _codes("Netherlands, rest of Europe, rest of world"),
            "MaritalStatus": _codes("single, married, widowed, divorced"),
            **dict.fromkeys(["HouseholdPosition", "EconomicStatus", "CurEcoActivity"]),
        },
        sensitive=["Sex"],
        credit=f"The 2001 census, Statistics Netherlands; {_PREPROCESSED}",
    ),
    "german": Source(
        path="german/preprocessed_german.csv",
        sha256="b1b0f8fdfcd097c8d59e6f206302e68c5dc26244c281161e2bf61e0669fc74b4",
        outcome="Label",
        outcomes={0: "bad credit", 1: "good credit"},
        favorable=1,
        numbers=["Age", "Credit", "LoanDuration", "InstallmentRate"],
        categories={
            "Sex": _SEX,
            "Single": _NO_YES,
            "Unemployed": _NO_YES,
            "PurposeOfLoan": _codes(
                "Business, Education, Electronics, Furniture, HomeAppliances, NewCar, Other, "
                "Repairs, Retraining, UsedCar"
            ),
            "Housing": _codes("owns, rents, other"),
        },
        sensitive=["Sex"],
        credit=f"German Credit, {_UCI}; {_PREPROCESSED}",
    ),
    "student": Source(
        path="student/preprocessed_student.csv",
        sha256="e4ff4ab2a3a3ffb76889dffefeaa46ea673aaa086c03d86cde9237d12d974863",
        outcome="Grade",
        outcomes={0: "fail", 1: "pass"},
        favorable=1,
        numbers=["MotherEducation", "FatherEducation", "TravelTime", "ClassFailures", "GoOut"],
        categories={
            "Sex": _SEX,
            "AgeGroup": _codes("<18, 18 or over"),
            "School": _codes("GP, MS"),
            "FamilySize": _codes("up to 3, over 3"),
            "ParentStatus": _codes("together, apart"),
            **dict.fromkeys(_STUDENT_FLAGS, _YES_NO),
            "MotherJob": _PARENT_JOB,
            "FatherJob": _PARENT_JOB,
            "SchoolReason": _codes("course, home, reputation, other"),
        },
        sensitive=["Sex", "AgeGroup"],
        credit=f"Student Performance, {_UCI}; {_PREPROCESSED}",
    ),
    "athlete": Source(
        path="synthetic_athlete/preprocessed_synthetic_athlete.csv",
        sha256="cd1cf78e9abde2d516da69fa256448789dfd528bc8aba3f02109e0fee73e463d",
        outcome="Label",
        outcomes=_NO_YES,
        favorable=1,
        numbers=["Age", "SleepHours"],
        categories={
            "Sex": _codes("Male, Female", 0),
            "Sport": _codes("Football, Running, Swimming, Shooting"),
            "Diet": _codes("Vegan, Vegetarian, Pescetarian, Omnivore"),
            "TrainingTime": _codes("3 a week, 4 a week, 5 a week, 6 a week"),
        },
        sensitive=["Sex"],
        credit="Made up by Kuratomi et al.",
    ),
    "adult_raw": Source(
        path="adult/adult.data",
        sha256="514af2f91df62e565f6d1dbf6236de3ac8cb5bc266dda1feb7f4970a32cc3d99",
        header=_ADULT_COLUMNS,
        outcome="income",
        outcomes={"<=50K": "<=50K", ">50K": ">50K"},
        favorable=">50K",
        numbers=["age", "education_num", "capital_gain", "capital_loss", "hours_per_week"],
        categories=dict.fromkeys(
            "workclass education marital_status occupation relationship race sex "
            "native_country".split()
        ),
        sensitive=["sex", "race"],
        credit=f"Adult, {_UCI}",
    ),
    "german_raw": Source(
        path="german/german_raw.csv",
        sha256="cc25e3a2de0ee89b818bf9cf1abc3b154c0765934cc06cf25747e039bd8b26aa",
        outcome="GoodCustomer",
        outcomes={-1: "bad credit", 1: "good credit"},
        favorable=1,
        # Credit is a copy of LoanAmount, and is left out.
        numbers=(
            "Age LoanDuration LoanAmount LoanRateAsPercentOfIncome YearsAtCurrentHome "
            "NumberOfOtherLoansAtBank NumberOfLiableIndividuals"
        ).split(),
        categories={"Gender": None, "PurposeOfLoan": None, **dict.fromkeys(_GERMAN_FLAGS, _NO_YES)},
        sensitive=["Gender"],
        credit=f"German Credit, {_UCI}",
    ),
    "taiwan": Source(
        base_url=_ACTIONABLE_RECOURSE,
        path="credit/credit_raw.csv",
        sha256="de8697332fe130109f8bddc5d2dc8a6a681a6ef866168f6f24f7261fac5d88d3",
        outcome="next_month",
        outcomes=_codes("pays, defaults", 0),
        favorable=0,
        numbers=["age", "credit_limit", *MONTHS_LATE, *BILLS, *PAYMENTS],
        categories={
            "sex": _codes("male, female"),
            "education": _codes("graduate school, university, high school, other")
            | dict.fromkeys([0, 5, 6], "unknown"),
            "marital_status": _codes("unknown, married, single, other", 0),
        },
        sensitive=["sex"],
        credit=f"Default of Credit Card Clients (Yeh and Lien, 2009), {_UCI}; CC BY 4.0",
        published_names={
            "next_month": "default payment next month",
            "sex": "SEX",
            "education": "EDUCATION",
            "marital_status": "MARRIAGE",
            "age": "AGE",
            "credit_limit": "LIMIT_BAL",
            **{name: f"PAY_{n}" for name, n in zip(MONTHS_LATE, "023456", strict=True)},
            **{name: f"BILL_AMT{n}" for n, name in enumerate(BILLS, 1)},
            **{name: f"PAY_AMT{n}" for n, name in enumerate(PAYMENTS, 1)},
        },
    ),
}
