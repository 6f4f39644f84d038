"""Is a study of the size that `plan` gives answered? Simulated, with new people in every run.

A plan is made from the system's true shares of variance, or from a new pilot of 15 people in each
run. "Half" is how often half as many people are answered, which shows what the plan wastes.

Run from the checkout: python -m benchmarks.planning
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.simulation.population import System

DESIGNS = ((0.05, 10, 2), (0.01, 30, 3), (0.001, 100, 2), (0.0001, 300, 1))
SYSTEMS = (("skewed", 0.1), ("heavy", 0.1), ("skewed", 0.3), ("heavy", 0.3))
PILOT_PEOPLE = 15


def one_run(population, system, target, repeats):
    """For each source of a plan: its people, and whether all and half of them are answered."""

    def fitted(people, batch):
        trials = system.trials(people=people, repeats=repeats, batch=batch)
        return population.enroll(trials, replace=True)

    def answered(people):
        return fitted(people, 1).scorer.held_out().supports(target, 0.95)

    shares = {"person_share": system.person_share, "pair_share": system.pair_share}
    plans = (
        bn.plan(target, models=system.models, repeats=repeats, **shares),
        bn.plan(target, pilot=fitted(PILOT_PEOPLE, 0)),
    )
    return [(plan.people, answered(plan.people), answered(plan.people // 2)) for plan in plans]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    columns = ["people", "answered", "half"]
    rows = [["shape", "person", "target", "design", *columns, "pilot: people", *columns[1:]]]
    for (target, models, repeats), (shape, share) in product(DESIGNS, SYSTEMS):
        design = System(models, person_share=share, shape=shape, seed=10_000 * arguments.seed)
        population = bn.fit(design.trials(repeats=repeats))
        systems = (replace(design, seed=design.seed + 1 + run) for run in range(arguments.runs))
        runs = np.array([one_run(population, system, target, repeats) for system in systems])
        rows.append([shape, f"{share:.0%}", f"{target:.2%}", f"{models} x {repeats}"])
        for people, whole, half in runs.transpose(1, 2, 0):
            rows[-1] += [f"{np.median(people):.0f}", f"{whole.mean():.0%}", f"{half.mean():.0%}"]
    print(aligned(rows))


if __name__ == "__main__":
    main()
