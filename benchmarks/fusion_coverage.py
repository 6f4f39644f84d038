"""Does "95%" hold with a cohort, two systems and two covariates? On simulated matchers.

Run from the checkout: python -m benchmarks.fusion_coverage [STUDIES]

Each study has 40 new models and 30 new impostors. Its true rates are those of 1,500 others.
"""

import sys

import numpy as np
import pandas as pd

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.errors import RefusalError
from bayesnorm.simulation.two_systems import COVARIATES, SYSTEMS, TwoSystems

TARGETS = (0.05, 0.01)


def attached(world, **design):
    trials, cohort = world.trials(**design)
    return bn.cohort.attach(trials, cohort_models=cohort)


def study(seed):
    """By target and kind of impostor, the true FMR over the target."""
    world = TwoSystems(40, seed=seed)
    norm = bn.fit(attached(world, people=30), systems=SYSTEMS, covariates=COVARIATES, seed=seed)
    truth = attached(world, people=1500, repeats=1, genuine=1, batch=1).query("label == 'impostor'")
    statistics = [name for name in truth if "cohort" in name]
    choices = [[], *([name] for name in SYSTEMS), COVARIATES, statistics]
    found = {}
    for target in TARGETS:
        try:
            threshold = norm.threshold(fmr=target)
        except RefusalError:
            continue
        passed = [threshold.accepts(truth.assign(**dict.fromkeys(x, np.nan))) for x in choices]
        found[target, "gives everything"] = passed[0].mean() / target
        found[target, "withholds whatever helps"] = np.any(passed, axis=0).mean() / target
    return found


def main(studies):
    rows = [["target", "impostor", "answered", "held", "median FMR over target"]]
    for (target, kind), ratios in pd.DataFrame(map(study, range(studies))).items():
        ratios = ratios.dropna()
        figures = (
            f"{len(ratios)}/{studies}",
            f"{(ratios <= 1).mean():.0%}",
            f"{ratios.median():.2f}",
        )
        rows.append([f"{target:.0%}", kind, *figures])
    print(aligned(rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
