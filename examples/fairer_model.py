"""Search for a fairer alternative to a model of raw Adult that never sees sex."""

import dice_ml
from paper_cases import arguments
from sklearn.ensemble import HistGradientBoostingClassifier

import cf_fairness_plugin as cfp

args = arguments(__doc__).parse_args()
adult = cfp.datasets.load("adult_raw", folder=args.data)
table = adult.table.sample(1_200 if args.quick else len(adult.table), random_state=0)
table = table.astype({name: "category" for name in table if name not in adult.continuous_features})
train, holdout = table[: len(table) * 2 // 3], table[len(table) * 2 // 3 :]
features = [name for name in table if name not in ("sex", "race", "income")]
data = dice_ml.Data(
    dataframe=train[[*features, "income"]],
    continuous_features=adult.continuous_features,
    outcome_name="income",
)
settings = {"max_iter": 5, "max_depth": 3, "learning_rate": 0.5} if args.quick else {}
champion = HistGradientBoostingClassifier(early_stopping=False, **settings)
champion.fit(train[features], train["income"])

search = cfp.find_fairer_model(
    data,
    champion,
    train=train,
    holdout=holdout,
    sensitive_features=["sex"],
    favorable_label=">50K",
    rules=adult.rules,
    moves=["settings"] if args.quick else ["weights", "features", "settings"],
    param_grid={"max_leaf_nodes": [4, 15]},
)
print(search, end="\n\n")
print(search.candidates[["made", "accuracy", "auc", "gap", "assessment"]].round(3).to_string())

args.output.mkdir(parents=True, exist_ok=True)
cfp.plots.candidates(search).figure.savefig(args.output / "fairer_model.png")
search.to_html(args.output / "fairer_model.html")
