"""Pooled rules over many simulated sites of one matcher, at the level HIGH (0.2% to 1.5%).

Each world has a home site that is calibrated in full, and others that give a small sample of fresh
models. As many again are never seen. The paper's method is carried over from home. FMRs
are the simulator's true ones, over all of adaptation.
Run from the checkout: python -m benchmarks.fcdt_sites [WORLDS [FIRST_SEED]]
"""

import sys

import numpy as np
import pandas as pd

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.errors import InsufficientDataError
from bayesnorm.fcdt import fit_paper_fcdt
from bayesnorm.simulation.adaptation import REPETITIONS, Site

LEVEL = bn.SECURITY_LEVELS["HIGH"]
SAMPLE = {"passwords": 1, "impostors": 20, "attempts": 1, "repetitions": (3,)}
LENGTH, RATIO = np.meshgrid(np.geomspace(110, 360, 5), REPETITIONS)
SIZES = {"password_length": LENGTH, "training_frames": LENGTH * RATIO}
SITES = (2, 6, 12, 20)
# How much sites differ, and how much their rise with adaptation does, which no sample shows.
KINDS = {"ordinary": (1, 1), "far apart": (2, 2), "unlike in adapting": (0.3, 3)}
MATCHERS = Site(), Site(person=0.25, skew=0.15)


def world(seed):
    """The kind of world, a rule's name and its true FMR, for each site. A refusal is NaN."""
    rng, kind = np.random.default_rng(seed), list(KINDS)[seed % len(KINDS)]
    matcher, count = MATCHERS[seed // 12 % 2], SITES[seed % len(SITES)]
    home, *sites = (matcher.relative(rng, *KINDS[kind]) for _ in range(count + 1))
    calibration = home.trials(100 * seed, people=100, impostors=20)
    samples = {
        n: site.trials(100 * seed + n + 1, people=rng.choice([30, 100]), **SAMPLE)
        for n, site in enumerate(sites)
    }
    paper = fit_paper_fcdt(calibration).at(LEVEL.target, **SIZES)
    fcdt = bn.fit_fcdt({"home": calibration, **samples}, seed=seed)

    def ours(site):
        try:
            return fcdt.threshold(LEVEL.target, site=site).at(**SIZES)
        except InsufficientDataError:
            return np.nan

    unseen = ours(None)
    for number, site in enumerate(sites):
        cases = {
            "paper's FCDT": (site, paper),
            "ours, band's median": (site, fcdt.band(LEVEL.target, site=number, **SIZES).median),
            "ours at 95%, sampled": (site, ours(number)),
            "ours at 95%, unseen": (matcher.relative(rng, *KINDS[kind]), unseen),
        }
        for name, (where, limit) in cases.items():
            yield kind, name, where.fmr(limit, *SIZES.values()).mean()


def main(worlds=24, first=2016):
    found = [row for seed in range(first, first + worlds) for row in world(seed)]
    table = pd.DataFrame(found, columns=["kind", "rule", "fmr"])
    rows = [["worlds", "rule", "sites", "refused", "over target", "in range", "median / target"]]
    for kind, part in [("all", table), *table.groupby("kind")]:
        for rule, fmr in part.groupby("rule", sort=False)["fmr"]:
            answered = fmr.dropna()
            shares = (
                (answered > LEVEL.target).mean(),
                answered.between(LEVEL.low, LEVEL.high).mean(),
            )
            cells = len(fmr), fmr.isna().sum(), *(f"{share:.1%}" for share in shares)
            rows.append([kind, rule, *map(str, cells), f"{answered.median() / LEVEL.target:.2f}"])
    print(aligned(rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
