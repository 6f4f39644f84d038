"""The FCDT paper's Figure 7 in closed loop, on a simulated GMM-UBM system and on real typing.

Each rule is set on one group of people. Another group then adapts on whatever the rule accepts, a
tenth of the attempts being by impostors. The figures are FMRs before and after, at MEDIUM-HIGH.
The typing rule is then set again on the loop's own models, and fresh templates adapt under it.
Run from the checkout: python -m benchmarks.fcdt_online
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.fcdt.closed_loop import closed_loop, simulate_closed_loop
from bayesnorm.simulation.speakers import adapt
from bayesnorm.thresholds.rates import percent
from benchmarks.corpus import FOLDER

TARGET = bn.SECURITY_LEVELS["MEDIUM-HIGH"].target
DESIGN = {"stages": (0, 1, 3, 7, 13, 21, 29), "attempts": 12}
# Whether the new rule is for the same people, who types under it, and from which repetition on.
RERUNS = (True, "own", 50), (True, "own", 200), (False, "own", 50), (False, "other", 50)


class Rhythm(NamedTuple):
    samples: np.ndarray
    frames: int


class Typists:
    """People typing the first keys of one password, and a scaled Manhattan matcher."""

    def __init__(self, timings, spread, seed, first=50):
        self._timings, self._spread, self.people = timings, spread, len(timings)
        self._first = first
        self.models = [(owner, keys) for owner in range(self.people) for keys in (4, 6, 8, 11)]
        self._rng, self._used = np.random.default_rng(seed), Counter()

    def attempt(self, model, person):
        """Owners type in the order in which they were recorded, and impostors on any day."""
        owner, keys = self.models[model]
        repetition = self._first + self._used[model] if person == owner else self._rng.integers(400)
        self._used[model] += person == owner
        return self._timings[person, repetition, : 3 * keys - 2]

    def enroll(self, recordings):
        return Rhythm(np.array(recordings), len(recordings) * (len(recordings[0]) + 2) // 3)

    def adapt(self, template, recording):
        return self.enroll([*template.samples, recording])

    def score(self, templates, recordings):
        probes, scores = np.array(recordings), []
        for samples, _ in templates:
            mean = samples.mean(axis=0)
            # Three repetitions cannot show a spread, so the typical one counts as a fourth.
            total = np.abs(samples - mean).sum(axis=0) + self._spread[: len(mean)]
            distance = np.abs(probes - mean) * (len(samples) + 1) / total
            scores.append(-np.log(distance.mean(axis=1)))
        return np.array(scores)


def typing_loop(seed):
    """The closed loop, and what makes its own typists and the calibration's."""
    table = pd.read_csv(FOLDER / "raw" / "cmu-keystroke.csv.gz")
    timings = table.iloc[:, 3:].to_numpy().reshape(table["subject"].nunique(), 400, -1)
    known, new = np.array_split(np.random.default_rng(seed).permutation(timings), 2)
    spread = np.median(np.abs(known - known.mean(axis=1, keepdims=True)), axis=(0, 1))
    calibration = adapt(Typists(known, spread, seed), prefix="c", seed=seed, **DESIGN)
    loop = closed_loop(calibration, Typists(new, spread, seed), TARGET, 0.95, seed, **DESIGN)
    return loop, {"own": (new, spread), "other": (known, spread)}


def recalibrated(loop, typists, seed):
    """Fit again on the loop's own models, and let fresh templates adapt under the new rule."""
    yield "supervised", "own", loop.rule, loop.trials
    fcdt = bn.fit_fcdt(loop.trials, seed=seed)
    for closed, who, first in RERUNS:
        rule = fcdt.threshold(TARGET, same_people=closed)

        def limit(length, frames, rule=rule):
            return rule.at(password_length=length, training_frames=frames)

        users = Typists(*typists[who], seed + 100, first)
        trials = adapt(users, limit, prefix="n", seed=seed + 100, **DESIGN)
        yield (
            "the loop's" + ", same people" * closed,
            who + ", later days" * (first > 50),
            rule,
            trials,
        )


def main():
    rows = [["", "rule", "FMR before", "after", "growth", "FNMR before", "after"]]
    mended = [["split", "calibration", "typists", "FMR / target", "at the end", "FNMR", "flagged"]]
    for seed in range(3):
        typing, typists = typing_loop(seed)
        speech = simulate_closed_loop(TARGET, seed=seed)
        for title, loop in (("real typing, split", typing), ("simulated speech, seed", speech)):
            for rule, growth in loop.growth().items():
                ends = loop.rates[loop.rates["rule"] == rule].iloc[[0, -1]]
                fmr, fnmr = (map(percent, ends[rate]) for rate in ("fmr", "fnmr"))
                rows.append([f"{title} {seed}", rule, *fmr, f"{growth:.2f}", *fnmr])
        for calibration, who, rule, trials in recalibrated(typing, typists, seed):
            whole, last = rule.check(trials), rule.check(trials[trials.stage == trials.stage.max()])
            ratios = (f"{check.fmr.estimate / TARGET:.2f}" for check in (whole, last))
            cells = *ratios, percent(last.fnmr.estimate), str("adaptation" in whole.shifted)
            mended.append([str(seed), calibration, who, *cells])
    print(aligned(rows), aligned(mended), sep="\n\n")


if __name__ == "__main__":
    main()
