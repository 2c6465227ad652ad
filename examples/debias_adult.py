"""The debiasing paper's experiment on Adult, with an audit before and after."""

import dice_ml
import pandas as pd
from matplotlib import pyplot
from paper_cases import ADULT_CATEGORIES, ADULT_NUMBERS, adult_pipeline, arguments, biased_adult
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score

import cf_fairness_plugin as cfp

args = arguments(__doc__).parse_args()
train, pool, holdout = biased_adult(args.data)
trees, rounds, batch_size, audited = (3, 1, 20, 60) if args.quick else (100, 7, 1_000, 5_000)
if args.quick:
    train, holdout = train.groupby(ADULT_CATEGORIES[:3]).head(2), holdout[:200]
data = dice_ml.Data(dataframe=train, continuous_features=ADULT_NUMBERS, outcome_name="income")
features, labels = train.drop(columns="income"), train["income"]
goal = {"sensitive_features": ["sex"], "favorable_label": ">50K"}

models = {
    name: adult_pipeline(RandomForestClassifier(trees, random_state=0), without).fit(
        features, labels
    )
    for name, without in (("original", None), ("without the sex column", "sex"))
}
runs = {}
for rule in ("twins", "paper"):
    runs[rule] = cfp.debias(
        models["original"],
        data,
        pool=pool,
        holdout=holdout,
        rounds=rounds,
        batch_size=batch_size,
        rule=rule,
        **goal,
    )
    models[f"debiased, rule={rule!r}"] = runs[rule].estimator
    print(f"rule={rule!r}\n{runs[rule]}\n")

rules, people, rows = (
    cfp.Rules(immutable=["race"], increase_only=["age", "education_num"]),
    holdout[:audited],
    {},
)
for name, estimator in models.items():
    audit = cfp.audit(
        data, dice_ml.Model(model=estimator, backend="sklearn"), people, rules=rules, **goal
    )
    groups, gap = audit.by_group.loc["sex"], audit.gaps.iloc[0]
    rows[name] = {
        "balanced accuracy": balanced_accuracy_score(people["income"], estimator.predict(people)),
        **groups["fnr"].add_prefix("FNR "),
        **groups["awb"].add_prefix("AWB "),
        **gap[["low", "high", "significant"]].add_prefix("gap "),
    }
print(pd.DataFrame.from_dict(rows, orient="index").to_string(float_format="{:.4f}".format))
print("\nFewer flips do not remove bias that proxies carry, and nor does dropping the column.")

args.output.mkdir(parents=True, exist_ok=True)
for rule, run in runs.items():
    figure, axes = pyplot.subplots(
        3, 2, figsize=(17, 14), layout=None if args.quick else "constrained"
    )
    (four, quality), (first, last), (six, seven) = axes
    cfp.plots.correlation_matrix(run, ax=four).set_title("Figure 4: the training rows")
    cfp.plots.quality_by_round(run, ax=quality).set_title("Held-out rows")
    for ax, number in ((first, 1), (last, rounds)):
        cfp.plots.changed_features(run.changed_features.loc[number], ax=ax).set_title(
            f"Figure 5: round {number}"
        )
    cfp.plots.accepted_by_round(run, ax=six).set_title("Figure 6")
    cfp.plots.correlations_by_round(run, ax=seven).set_title("Figure 7")
    figure.savefig(args.output / f"debias_{rule}.png", dpi=30 if args.quick else 100)
