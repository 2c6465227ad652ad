"""Print the benchmarks' tables as Markdown."""

import argparse
import os
import platform
import warnings
from importlib.metadata import version

from sklearn.exceptions import ConvergenceWarning

from benchmarks import (
    actions,
    advice,
    baselines,
    calibration,
    calls,
    exact,
    fairness,
    models,
    policies,
    quality,
    scale,
    speed,
)
from benchmarks.measure import markdown

BENCHMARKS = {
    "advice": advice.holding,
    "holding": advice.price_of_holding,
    "proofs": exact.proofs,
    "limits": exact.limits,
    "seeds": exact.seeds,
    "rivals": exact.rivals,
    "policies": policies.systems,
    "policy-rivals": policies.rivals,
    "many": exact.many,
    "waits": exact.waits,
    "false": calibration.false_findings,
    "weighted": calibration.weighted_findings,
    "probable": calibration.probable_gaps,
    "weights-time": calibration.price_of_weights,
    "found": calibration.true_findings,
    "actions": actions.against_baselines,
    "sharing-seeds": actions.seeds,
    "held-out": actions.held_out,
    "actions-growth": actions.growth,
    "fairer": models.coin_flips,
    "fairlearn": models.against_fairlearn,
    "fairer-fresh": models.on_fresh_people,
    "fairer-false": models.false_offers,
    "optimum": quality.optimum,
    "calls": calls.every_call,
    "speed": speed.against_dice,
    "applicant": speed.one_applicant,
    "select": speed.selections,
    "latency": speed.latency,
    "growth": scale.growth,
    "wide": scale.wide,
    "compare": baselines.all_methods,
    "boosted": baselines.under_the_defaults,
    "aif360": baselines.against_aif360,
    "debias": fairness.debiasing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {' '.join(BENCHMARKS)}")
    parser.add_argument("--data", default=os.environ.get("CFP_DATA"), help="else it is downloaded")
    args = parser.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {unknown.pop()}")
    warnings.simplefilter("ignore", ConvergenceWarning)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("scikit-learn", "pandas", "numpy"))
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}",
        libraries,
        sep=", ",
    )
    for name in args.names or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        for line in markdown(BENCHMARKS[name](args.data)):
            print(line, flush=True)
