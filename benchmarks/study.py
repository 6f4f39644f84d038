"""Does "95% confidence" hold on real people? Each study draws its impostors from a real population.

The population's own FMR is the truth. The rival is a 95% bootstrap over subjects on raw scores. It
never refuses, so its FNMR is taken over the studies that we answer. To save time, --share-fit N
samples the hierarchical model once in N studies, and enrols the others into that fit.

Run from the checkout: python -m benchmarks.study
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.errors import InsufficientDataError, UnexplainedScoresWarning
from benchmarks.corpus import populations, protocols
from benchmarks.thresholds import bootstrap_threshold, rates

TARGETS = (0.01, 0.001)
# Below this FNMR a ratio is that of a handful of trials.
LEAST_FNMR = 0.01


def studies(population, arguments):
    """A row for each study and target. Our rates are missing where it was refused."""
    for number in range(arguments.studies):
        parts = protocols().study(population, arguments.seed + number, arguments.people)
        dev, truth = (bn.read_scores(parts[name]) for name in ("dev", "truth"))
        if number % arguments.share_fit == 0:
            norm = fitted = bn.fit(dev)
        else:
            with warnings.catch_warnings(action="ignore", category=UnexplainedScoresWarning):
                norm = fitted.enroll(dev, replace=True)
        scores = truth["score"].to_numpy()
        for target in TARGETS:
            rival = rates(scores >= bootstrap_threshold(dev, target), truth)
            try:
                ours = rates(norm.threshold(target).accepts(scores, truth["model"]), truth)
            except InsufficientDataError:
                ours = np.nan, np.nan
            yield target, *ours, *rival


def summary(runs):
    answered, target = runs.dropna(subset="fmr"), runs.name
    return pd.Series(
        {
            "answered": len(answered) / len(runs),
            "held": (answered["fmr"] <= target).mean(),
            "FMR/target": answered["fmr"].median() / target,
            "FNMR": answered["fnmr"].mean(),
            "bootstrap held": (runs["rival_fmr"] <= target).mean(),
            "its FNMR": answered["rival_fnmr"].mean(),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--people", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="that of the first study")
    parser.add_argument("--share-fit", type=int, default=1, metavar="N")
    parser.add_argument("--only", nargs="+", metavar="POPULATION")
    arguments = parser.parse_args()

    columns, cells = ["target", "fmr", "fnmr", "rival_fmr", "rival_fnmr"], {}
    for name, population in populations():
        if name in (arguments.only or [name]):
            runs = pd.DataFrame(studies({"score": population["score"]}, arguments), columns=columns)
            cells[name] = runs.groupby("target", sort=False)[columns[1:]].apply(summary)
    table = pd.concat(cells)

    rows = [["population", "target", *table]]
    for (name, target), cell in table.iterrows():
        shown = (f"{x:.2f}" if key == "FMR/target" else f"{x:.1%}" for key, x in cell.items())
        rows.append([name, f"{target:.1%}", *("-" if "nan" in text else text for text in shown)])
    print(aligned(rows))
    held = (table["held"] * table["answered"]).sum() / table["answered"].sum()
    compared = table[table["its FNMR"] > LEAST_FNMR]
    ratio = np.exp(np.log(compared["FNMR"] / compared["its FNMR"]).mean())
    print(
        f"{table['answered'].mean():.1%} answered; {held:.1%} of answers held, and "
        f"{table['held'].min():.1%} in the worst cell; FNMR {ratio:.3f} of the bootstrap's."
    )


if __name__ == "__main__":
    main()
