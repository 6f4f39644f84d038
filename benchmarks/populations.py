"""Accuracy on real populations, for each kind of information, beside the best rival in hindsight.

Run from the checkout: python -m benchmarks.populations [ROW ...] [--seeds 1000 1001 1002]

A rival is a classical norm and then a class-balanced logistic regression on the development
trials, with no penalty or with scikit-learn's default one (L2), or it is plain MS-LLR. It gets the
same cohort, systems and covariates. Figures are means over the seeds.
The last three rows add useless information, and compare with the fit that lacks it.
"""

import argparse
from dataclasses import replace
from functools import cache
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import bayesnorm as bn
from bayesnorm.comparison.methods import Experiment
from bayesnorm.data.columns import read_table
from bayesnorm.data.covariates import design, learn_covariates
from bayesnorm.display import aligned
from bayesnorm.metrics.scores import by_class
from bayesnorm.trials import is_genuine
from benchmarks.corpus import populations, protocols

CLASSICAL, COHORT = ["raw", "z", "f", "ms-llr"], ["t", "s", "as"]
USELESS = ("noise covariate", "noise system", "system twice")
SYSTEMS = {"systems": ["score", "score_2"], "three systems": ["score", "score_2", "score_3"]}
ROWS = ("scores", "cohort", "newcomers", *SYSTEMS, "quality", *USELESS)
POPULATIONS = dict(populations())


def contest(row, population, seed):
    """The trials and all that this row knows of them, or None if the population lacks it."""
    covariates = [name for name in ("duration", "quality") if name in population] * (
        row == "quality"
    )
    systems = SYSTEMS.get(row, ["score"])
    repeated = population["score"].shape[2] > 2
    if not set(systems) <= set(population) or (row == "quality" and not covariates):
        return None
    if not repeated and row not in ("newcomers", *SYSTEMS):
        return None
    same = repeated and row != "newcomers"
    kept = {name: population[name] for name in [*systems, *covariates]}
    parts = (protocols().same_models if same else protocols().newcomers)(kept, seed)
    parts = {name: read_table(part, systems, labelled=True) for name, part in parts.items()}
    models = parts["cohort_models"] if row in ("cohort", "newcomers") else None
    halves = parts["dev"], parts["eval"]
    return Experiment(*halves, systems, covariates, models, parts.get("cohort_probes"))


def with_useless(row, plain, seed):
    random = np.random.default_rng(seed)
    dev, evaluation = (
        half.assign(more=half["score"] if row == "system twice" else random.normal(size=len(half)))
        for half in (plain.dev, plain.evaluation)
    )
    known = {"covariates": ["more"]} if row == "noise covariate" else {"systems": ["score", "more"]}
    return replace(plain, dev=dev, evaluation=evaluation, **known)


def penalised(trials, each):
    """`Experiment.fused` of the evaluation trials, by scikit-learn's default regression."""
    covariates = learn_covariates(trials.dev, trials.covariates, [])
    dev, later = (
        pd.DataFrame(np.column_stack([*scores, design(covariates, half, len(half))]))
        for scores, half in zip(
            zip(*each, strict=True), (trials.dev, trials.evaluation), strict=True
        )
    )
    genuine = is_genuine(trials.dev)
    usual = dev[~genuine].median()
    regression = LogisticRegression(class_weight="balanced").fit(dev.fillna(usual), genuine)
    return regression.decision_function(later.fillna(usual))


def rivals(trials):
    """Each rival's name and its LLRs of the evaluation trials."""
    methods = CLASSICAL if trials.cohort_probes is None else CLASSICAL[:2]
    for method in methods + COHORT * (trials.cohort_models is not None):
        each = [trials.normalized(method, name) for name in trials.systems]
        yield method, trials.fused(each)[1]
        yield f"{method} L2", penalised(trials, each)
        if method == "ms-llr":
            yield "ms-llr plain", trials.summed(each)[1]


def figures(llrs, trials):
    roc = bn.metrics.Roc(**by_class(trials.evaluation, llrs), check=False)
    return {"cllr": roc.cllr(), "eer": roc.eer(), "fnmr": roc.fnmr_at_fmr(0.01)}


@cache
def ours(row, name, seed):
    trials = contest(row, POPULATIONS[name], seed)
    if row in USELESS:
        trials = with_useless(row, trials, seed)
    return figures(trials.bayes()[1], trials)


def results(row, name, seeds):
    """By method, the mean figures."""
    found = []
    for seed in seeds:
        if (trials := contest(row, POPULATIONS[name], seed)) is None:
            return None
        if row in USELESS:
            others = {"without it": ours("scores", name, seed)}
        else:
            others = {method: figures(llrs, trials) for method, llrs in rivals(trials)}
        found.append(pd.DataFrame(others | {"bayes": ours(row, name, seed)}).T)
    return sum(found) / len(found)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1000, 1001, 1002])
    arguments = parser.parse_args()
    pair = ["ours", "rival"]
    table = [
        [
            "information",
            "set",
            "best rival",
            *(f"{x} {y}" for x in ("Cllr", "EER", "FNMR") for y in pair),
            "ratio",
        ]
    ]
    summary = [["information", "Cllr ratio, geometric mean", "worst set"]]
    for row in arguments.rows or ROWS:
        ratios = []
        for name in POPULATIONS:
            if (found := results(row, name, arguments.seeds)) is None:
                continue
            best = found["cllr"].drop("bayes").idxmin()
            both = found.loc[["bayes", best]]
            ratios.append(both["cllr"].iloc[0] / both["cllr"].iloc[1])
            cells = [
                *map("{:.4f}".format, both["cllr"]),
                *map("{:.2%}".format, [*both["eer"], *both["fnmr"]]),
            ]
            table.append([row, name, best, *cells, f"{ratios[-1]:.3f}"])
        summary.append([row, f"{geometric_mean(ratios):.3f}", f"{max(ratios):.3f}"])
    print(aligned(table), "FNMR is at an FMR of 1%.", aligned(summary), sep="\n\n")


if __name__ == "__main__":
    main()
