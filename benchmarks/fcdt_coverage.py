"""How often FCDT's bands cover the true threshold, and its rules hold the true FMR, in simulation.

Each run draws new people. Bands are judged at nine points and three targets. Rules for enrolled
models are judged at MEDIUM-HIGH.
Run from the checkout: python -m benchmarks.fcdt_coverage [RUNS]
"""

import sys
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.errors import InsufficientDataError
from bayesnorm.simulation.adaptation import REPETITIONS, Site

TARGETS = (0.05, 0.01875, 0.00525)
LENGTH, RATIO = np.meshgrid([120, 200, 340], [3, 9, 24])
SIZES = {"password_length": LENGTH, "training_frames": LENGTH * RATIO}
DESIGNS = {
    "60 people": (Site(), {"people": 60, "impostors": 20}),
    "20 people": (Site(), {"people": 20, "passwords": 4}),
    "30 people, strong wolves": (Site(person=0.3, pair=0.25, skew=0.2), {"people": 30}),
    "6 people": (Site(), {"people": 6, "passwords": 20, "attempts": 6}),
}


def cohort(site, seed, people, models=200):
    """One cohort's scores against new models, and their true FMR under a rule's `at`."""
    rng, shared = np.random.default_rng([seed, people]), site.owner + site.model
    model, person, stage = np.indices((models, people, len(REPETITIONS)))
    effect, noise = rng.normal(0, np.sqrt(shared), models), 1 - shared - site.person - site.pair
    latent = effect[model] + rng.normal(0, np.sqrt(site.person), people)[person]
    latent += rng.normal(0, np.sqrt(site.pair + 0.8 * noise), (models, people, 1))
    latent += rng.normal(0, np.sqrt(0.2 * noise), model.shape)
    length = np.geomspace(110, 360, models).round()[model]
    frames = length * np.array(REPETITIONS)[stage]
    columns = {
        "model": model,
        "probe_subject": person + models,
        "score": site.threshold(ndtr(-latent), length, frames),
        "password_length": length,
        "training_frames": frames,
    }

    def true_fmr(at):
        sizes = length[:, 0], frames[:, 0]
        limit = at(password_length=sizes[0], training_frames=sizes[1], model=model[:, 0])
        needed = -ndtri(site.fmr(limit, *sizes))
        return ndtr((effect[:, None] - needed) / np.sqrt(1 - shared)).mean()

    scores = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return scores.assign(label="impostor"), true_fmr


def enrolled(runs):
    """New models all enrol with one new cohort, and then meet other people."""
    rows = [["models' share of the variance", "cohort", "stages", "holds", "median FMR / target"]]
    for site in (Site(), Site(owner=0.3, model=0.1, person=0.2, pair=0.15)):
        excess = {}
        for run in range(runs):
            fcdt = bn.fit_fcdt(site.trials(9000 + run, people=40, attempts=1), seed=run)
            rule = fcdt.threshold(TARGETS[1])
            for people in (3, 15):
                scores, true_fmr = cohort(site, run, people)
                first = scores[scores.training_frames == 3 * scores.password_length]
                for stages, given in (("all", scores), ("first", first)):
                    own = rule.extend(fcdt.enroll(given))
                    excess.setdefault((people, stages), []).append(true_fmr(own.at) / TARGETS[1])
        for (people, stages), ratios in excess.items():
            cells = f"{np.mean(np.array(ratios) <= 1):.1%}", f"{np.median(ratios):.2f}"
            rows.append([f"{site.owner + site.model:.0%}", str(people), stages, *cells])
    return rows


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
    print(aligned(rows), aligned(enrolled(runs)), sep="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
