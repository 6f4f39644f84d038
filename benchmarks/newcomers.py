"""Does a threshold hold for real people who enrol after the fit?

Development, evaluation and cohort are different people. A newcomer brings nothing, or scores
against the cohort alone. FMR is counted on the evaluation people, which adds chance errors.

Run from the checkout: python -m benchmarks.newcomers
"""

import argparse

import numpy as np

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.errors import InsufficientDataError
from benchmarks.corpus import populations, protocols
from benchmarks.thresholds import rates

BRINGS = ("nothing", "cohort scores")


def one_split(population, seed, target):
    """FMR over the target and FNMR, for each of `BRINGS`; NaN where newcomers were refused."""
    parts = protocols().newcomers(population, seed)
    later, cohort = bn.read_scores(parts["eval"]), parts["cohort_probes"]
    norm, results = bn.fit(parts["dev"]), np.full((len(BRINGS), 2), np.nan)
    try:
        threshold = norm.threshold(target)
        if np.isfinite(threshold.lookup.for_unknown[-1]):
            results[0] = rates(threshold.accepts(later, unknown="average"), later)
        wider = threshold.extend(norm.enroll(cohort[cohort["model"].isin(later["model"])]))
        results[1] = rates(wider.accepts(later), later)
    except InsufficientDataError:
        pass
    return results / [target, 1]


def described(results):
    ratio, fnmr = results[~np.isnan(results[:, 0])].T
    counts = [f"{len(results) - len(ratio)}/{len(results)}", f"{(ratio > 1).sum()}/{len(ratio)}"]
    if not len(ratio):
        return [*counts, "-", "-", "-"]
    return [*counts, f"{np.median(ratio):.2f}", f"{ratio.max():.2f}", f"{fnmr.mean():.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="that of the first split")
    parser.add_argument("--target", type=float, default=0.05)
    arguments = parser.parse_args()

    seeds, results = range(arguments.seed, arguments.seed + arguments.splits), {}
    for name, population in populations():
        scores = {"score": population["score"]}
        results[name] = np.array([one_split(scores, seed, arguments.target) for seed in seeds])
    results["all"] = np.concatenate([*results.values()])
    rows = [["population", "brings", "refused", "over", "median FMR/target", "worst", "FNMR"]]
    for column, brings in enumerate(BRINGS):
        rows += [[name, brings, *described(runs[:, column])] for name, runs in results.items()]
    print(aligned(rows))


if __name__ == "__main__":
    main()
