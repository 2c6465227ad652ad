"""The CounterFair paper's six experiments, with its own search and with ours."""

from matplotlib import pyplot
from paper_cases import AUTHORS_CLOUD, COLUMNS, arguments, counterfair_case

import cf_fairness_plugin as cfp

args = arguments(__doc__).parse_args()
names = ["compas"] if args.quick else list(COLUMNS)
alphas = 0.1, 0.5, 1.0
three, burdens = pyplot.subplots(
    len(names), 2, figsize=(17, 3.4 * len(names)), layout="constrained", squeeze=False
)
thirty_two, panels = pyplot.subplots(
    len(names), 3, figsize=(19, 3.6 * len(names)), layout="constrained", squeeze=False
)

print(
    "| case | search | no recourse | Z1 at 0.1 | at 0.5 | at 1 "
    "| AWB gap | after parity | effectiveness | after Z3 |"
)
print("|---" * 10 + "|")
for name, pair, row in zip(names, burdens, panels, strict=True):
    case, cloud = counterfair_case(name, args.data), AUTHORS_CLOUD.get(name, cfp.Cloud())
    for ax, (label, search) in zip(
        pair, {"Algorithm 1": cloud, "default": "auto"}.items(), strict=True
    ):
        audit = cfp.audit(*case.inputs, **case.options, search=search)
        z1 = [f"{audit.select(alpha=alpha).info.objective_value:.4f}" for alpha in alphas]
        equal, widest = audit.select(objective="parity"), audit.select(objective="effectiveness")
        gaps = [f"{gap:.4f}" for gap in (equal.info.gap_before, equal.info.gap_after)]
        reach = []
        for groups in (audit.by_group, widest.by_group):
            served = groups["n_affected"] - groups["n_no_recourse"]
            reach.append(f"{(groups['effectiveness'] * served).sum() / served.sum():.3f}")
        unserved = f"{audit.by_group['n_no_recourse'].sum()} of {len(audit.people):,}"
        print("|", " | ".join([name, label, unserved, *z1, *gaps, *reach]), "|", flush=True)
        # The paper's figure 3 shows every sensitive feature.
        if case.all_sensitive != ["Sex"]:
            options = case.options | {"sensitive_features": case.all_sensitive}
            audit = cfp.audit(*case.inputs, **options, search=search)
        cfp.plots.tradeoff(audit.sweep(alphas, parity=True), ax=ax).set_title(f"{name}, {label}")

    methods = {"counterfair": "counterfair", "Algorithm 1": cloud, "FACTS": "facts", "AReS": "ares"}
    result = cfp.compare(*case.inputs, **case.options, methods=methods)
    for ax, column in zip(row, (None, "effectiveness", "seconds"), strict=True):
        cfp.plots.comparison(result, column=column, ax=ax).set_title(name)

args.output.mkdir(parents=True, exist_ok=True)
key = "Sex: 1 male, 2 female (Athlete: 0, 1). Race: 1 white, 2 not (COMPAS: 1 African-American)."
for figure in (three, thirty_two):
    figure.suptitle(key)
three.savefig(args.output / "figure_3.png")
thirty_two.savefig(args.output / "figure_32.png")

# The authors solve once for each sensitive feature, and publish COMPAS's result at alpha 0.1.
case = counterfair_case("compas", args.data)
for feature in case.all_sensitive:
    options = case.options | {"sensitive_features": [feature]}
    shared = cfp.audit(*case.inputs, **options).select(alpha=0.1)
    print(f"\n{shared.by_group[['n_affected', 'awb', 'n_counterfactuals']]}")
