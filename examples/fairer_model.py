"""Search for a less discriminatory alternative to a model of raw Adult that never sees sex."""

import dice_ml
from paper_cases import arguments
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier

import cf_fairness_plugin as cfp

args = arguments(__doc__).parse_args()
adult = cfp.datasets.load("adult_raw", folder=args.data)
table = adult.table.sample(3_000 if args.quick else len(adult.table), random_state=0)
table = table.astype({name: "category" for name in table if name not in adult.continuous_features})
# Proxies are looked for on other people than those on whom the models are compared.
half, most = len(table) // 2, len(table) * 6 // 10
train, explore, holdout = table[:half], table[half:most], table[most:]
features = [name for name in table if name not in ("sex", "race", "income")]
data = dice_ml.Data(
    dataframe=train[[*features, "income"]],
    continuous_features=adult.continuous_features,
    outcome_name="income",
)
options = {"sensitive_features": ["sex"], "favorable_label": ">50K", "rules": adult.rules}


def fit(without=(), weights=None):
    columns = [name for name in features if name not in without]
    model = HistGradientBoostingClassifier(max_iter=20 if args.quick else 100, random_state=0)
    return model.fit(train[columns], train["income"], sample_weight=weights)


def share(*columns):
    """For each training row, the share of rows that are like it in these columns."""
    return train.groupby(list(columns), observed=True)["age"].transform("size") / len(train)


champion = fit()
audit = cfp.audit(data, dice_ml.Model(model=champion, backend="sklearn"), explore, **options)
context = cfp.shap_context(audit)
print(audit, context, sep="\n\n", end="\n\n")

proxies = list(context.table[context.score_gaps.index[0]].abs().nlargest(2).index)
# Kamiran and Calders' weights, under which sex and income are independent.
weights = share("sex") * share("income") / share("sex", "income")
stricter = FixedThresholdClassifier(FrozenEstimator(champion), threshold=0.7)
models = {
    "champion": champion,
    **{f"without {name}": fit([name]) for name in proxies},
    "without both": fit(proxies),
    "reweighted": fit(weights=weights),
    "half reweighted": fit(weights=weights**0.5),
    "cut-off 0.7": stricter.fit(train[features], train["income"]),
}
result = cfp.compare_models(data, models, holdout, **options)
print(result)

args.output.mkdir(parents=True, exist_ok=True)
cfp.plots.accuracy_and_disparity(result).figure.savefig(args.output / "fairer_model.png")
result.to_html(args.output / "fairer_model.html")
