"""How often FCDT's bands cover the true threshold, and its rules hold the true FMR, in simulation.

Each run draws new people. Bands are judged at nine points and three targets.
Run from the checkout: python -m benchmarks.fcdt_coverage [RUNS]
"""

import sys
from contextlib import suppress

import numpy as np

import bayesnorm as bn
from bayesnorm.errors import InsufficientDataError
from bayesnorm.simulation.adaptation import Site
from bayesnorm.tables import aligned

TARGETS = (0.05, 0.01875, 0.00525)
LENGTH, RATIO = np.meshgrid([120, 200, 340], [3, 9, 24])
SIZES = {"password_length": LENGTH, "training_frames": LENGTH * RATIO}
DESIGNS = {
    "60 people": (Site(), {"people": 60, "impostors": 20}),
    "20 people": (Site(), {"people": 20, "passwords": 4}),
    "30 people, strong wolves": (Site(person=0.3, pair=0.25, skew=0.2), {"people": 30}),
    "6 people": (Site(), {"people": 6, "passwords": 20, "attempts": 6}),
}


def main(runs=50):
    rows = [["", "90% band covers", "too low", "95% rule answers", "holds", "median FMR / target"]]
    for number, (name, (site, design)) in enumerate(DESIGNS.items()):
        covered, low, excess = [], [], []
        for run in range(runs):
            fcdt = bn.fit_fcdt(site.trials(1000 * (number + 1) + run, **design), seed=run)
            for target in TARGETS:
                with suppress(InsufficientDataError):
                    band, truth = (
                        fcdt.band(target, **SIZES),
                        site.threshold(target, *SIZES.values()),
                    )
                    covered.append((band.lower <= truth) & (truth <= band.upper))
                    low.append(band.upper < truth)
                    limit = fcdt.threshold(target).at(**SIZES)
                    excess.append(site.fmr(limit, *SIZES.values()).mean() / target)
        shares = np.mean(covered), np.mean(low), len(excess) / runs / len(TARGETS)
        cells = [f"{share:.1%}" for share in (*shares, np.mean(np.array(excess) <= 1))]
        rows.append([name, *cells, f"{np.median(excess):.2f}"])
    print(aligned(rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
