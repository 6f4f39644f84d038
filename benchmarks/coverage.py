"""Does "95% confidence" hold 95% of the time? Simulated populations, whose true FMR is known.

Every run has new models and new impostors. To make thousands of runs affordable, a design's
population is sampled once, from other trials, and each run enrols its models into that fit. With
--refit each run is a whole fit instead, which also lets the warp and the population see the people
who are later held out.

Run from the checkout: python -m benchmarks.coverage [newcomers | groups]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from multiprocessing import get_context

import numpy as np
import pandas as pd

import bayesnorm as bn
from bayesnorm.errors import InsufficientDataError
from bayesnorm.simulation.population import System

TARGETS = (0.05, 0.01, 0.001)
# People, and the models and repeats that give each design about 11,000 impostor trials.
DESIGNS = {13: (200, 4), 55: (100, 2), 200: (28, 2)}
PERSON_SHARES = (0.0, 0.1, 0.3)
SHAPES = ("gaussian", "skewed", "heavy")
NEWCOMERS = 600
SEPARATIONS = {"weak": 3.0, "usual": 4.0, "strong": 5.0}
IDS = ("model", "probe_subject")


def renamed(trials, prefix):
    """The same trials, of other models and people."""
    ids = {name: trials[name].cat.rename_categories(prefix.__add__) for name in IDS}
    return trials.assign(**ids)


def fits(make_trials, design, arguments):
    """Each run's system and normaliser."""
    population = bn.fit(make_trials(design), arguments.method)
    refit = arguments.refit or arguments.method != "bayes"
    for run in range(arguments.runs):
        system = replace(design, seed=design.seed + run + 1)
        trials = make_trials(system)
        norm = (
            bn.fit(trials, arguments.method) if refit else population.enroll(trials, replace=True)
        )
        yield system, norm


def fitted(design, size, arguments):
    """The promise for the models of the fit, before the safeguards, which only raise cuts."""
    for system, norm in fits(lambda system: system.trials(**size), design, arguments):
        scorer = norm.scorer.impostor_tails if arguments.per_model else norm.scorer
        for target in TARGETS:
            with suppress(InsufficientDataError):
                raw = scorer.raw_cuts(scorer.held_out().cut(target, 0.95))[:-1]
                yield "fitted", target, system.fmr(raw).mean()


def newcomers(design, size, arguments):
    """The promise for later users, who share a cohort of other people: half as many, or 20."""
    everyone = replace(design, models=50_000)
    for system, norm in fits(lambda system: system.trials(**size), design, arguments):
        later = replace(system, models=NEWCOMERS, seed=system.seed + 5000)
        trials = later.trials(**size | {"people": min(-(-size["people"] // 2), 20)}, batch=1)
        cohort = trials[trials["label"] == "impostor"]
        enlarged = norm.enroll(pd.concat([renamed(trials, "enrolled"), renamed(cohort, "cohort")]))
        for target in TARGETS:
            with suppress(InsufficientDataError):
                threshold = norm.threshold(target, per_model=arguments.per_model)
                if np.isfinite(cut := threshold.lookup.for_unknown[-1]):
                    yield "unknown", target, everyone.fmr(cut).mean()
                table = threshold.extend(enlarged).table
                for standing in ("enrolled", "cohort"):
                    rows = table.loc[standing + later.truth.index]
                    if (rows["standing"] == standing).all():
                        yield standing, target, later.fmr(rows["threshold"].to_numpy()).mean()


def groups(design, size, arguments):
    """The promise for three groups at once, whose owners score unlike. The worst group counts."""

    def members(system):
        alike = replace(system, models=system.models // 2)
        for number, (name, separation) in enumerate(SEPARATIONS.items()):
            yield name, replace(alike, separation=separation, seed=system.seed + 3000 * number)

    def make_trials(system):
        parts = (
            renamed(one.trials(**size), name).assign(kind=name) for name, one in members(system)
        )
        return pd.concat(parts)

    for system, norm in fits(make_trials, design, arguments):
        for target in TARGETS:
            with suppress(InsufficientDataError):
                threshold = norm.threshold(target, by="kind", per_model=arguments.per_model)
                raw = threshold.table["threshold"]
                true_fmr = [
                    one.fmr(raw[name + one.truth.index].to_numpy()).mean()
                    for name, one in members(system)
                    if name not in threshold.cuts.small
                ]
                if true_fmr:
                    yield "groups", target, max(true_fmr)


PROMISES = {promise.__name__: promise for promise in (fitted, newcomers, groups)}


def true_fmr_over_target(cell, arguments):
    """By whom the promise is for, and then by target: the ratio in each run that was answered."""
    number, (people, share, shape) = cell
    models, repeats = DESIGNS[people]
    seed = 1_000_000 * arguments.seed + 10_000 * number
    design = System(models, person_share=share, shape=shape, seed=seed)
    size, ratios = {"people": people, "repeats": repeats}, {}
    for whom, target, true_fmr in PROMISES[arguments.promise](design, size, arguments):
        ratios.setdefault(whom, {target: [] for target in TARGETS})[target].append(
            true_fmr / target
        )
    return ratios


def describe(answered, runs):
    refused = f"{1 - len(answered) / runs:4.0%}"
    if not len(answered):
        return f"     - {refused}    -"
    return f"{np.mean(answered <= 1):6.1%} {refused} {np.median(answered):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("promise", nargs="?", default="fitted", choices=PROMISES)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--method", default="bayes")
    parser.add_argument("--people", type=int, nargs="+", default=DESIGNS, choices=DESIGNS)
    parser.add_argument("--shares", type=float, nargs="+", default=PERSON_SHARES)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, choices=SHAPES)
    parser.add_argument("--per-model", action="store_true")
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    cells = list(product(arguments.people, arguments.shares, arguments.shapes))
    print("For each target: held, refused, median FMR / target")
    print("people person shape    for      " + "".join(f"| {target:^16.1%} " for target in TARGETS))
    everything = []
    with ProcessPoolExecutor(arguments.workers, get_context("spawn")) as pool:
        results = pool.map(partial(true_fmr_over_target, arguments=arguments), enumerate(cells))
        for (people, share, shape), ratios in zip(cells, results, strict=True):
            for whom, by_target in ratios.items():
                columns = [np.array(answered) for answered in by_target.values()]
                everything.extend(columns)
                line = " | ".join(describe(column, arguments.runs) for column in columns)
                print(f"{people:6} {share:6.0%} {shape:8} {whom:8} | {line}", flush=True)
    worst = min((column for column in everything if len(column)), key=lambda x: np.mean(x <= 1))
    print(
        f"Held in {np.mean(np.concatenate(everything) <= 1):.1%} of all answers, and in "
        f"{np.mean(worst <= 1):.1%} of the worst cell's {len(worst)}."
    )


if __name__ == "__main__":
    main()
