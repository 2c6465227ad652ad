"""Print the benchmarks' tables as Markdown."""

import argparse
import os
import platform
import warnings
from importlib.metadata import version

from sklearn.exceptions import ConvergenceWarning

from benchmarks import baselines, fairness, quality, scale, speed
from benchmarks.measure import markdown

BENCHMARKS = {
    "optimum": quality.optimum,
    "linear": quality.linear,
    "speed": speed.against_dice,
    "select": speed.selections,
    "models": speed.models,
    "latency": speed.latency,
    "compare": baselines.all_methods,
    "aif360": baselines.against_aif360,
    "calibration": fairness.calibration,
    "debias": fairness.debiasing,
    "growth": scale.growth,
    "large": scale.large,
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
