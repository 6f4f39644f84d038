"""Thresholds set on real development scores, judged on evaluation scores by other impostors.

The rivals are the empirical quantile of raw scores and a 95% bootstrap over subjects on them.
Run from the checkout: python -m benchmarks.thresholds
"""

from statistics import geometric_mean

import numpy as np

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.errors import InsufficientDataError
from bayesnorm.trials import is_genuine
from benchmarks.corpus import normalisation_sets

TARGETS = (0.05, 0.01, 0.001)


def bootstrap_threshold(dev, target, resamples=2000):
    """The 95th percentile of the raw threshold under a Bayesian bootstrap over probe subjects."""
    impostors = dev[~is_genuine(dev)].sort_values("score", ascending=False)
    known = "probe_subject" in dev
    person = impostors.probe_subject.factorize()[0] if known else np.arange(len(impostors))
    sizes, random = np.bincount(person), np.random.default_rng(0)
    highest = person[: int(10 * target * len(person)) + 100]  # lower scores never matter
    rows = []
    for _ in range(resamples):
        weight = random.exponential(size=len(sizes))
        rows.append(np.cumsum(weight[highest]).searchsorted(target * (weight @ sizes)))
    return np.nextafter(np.quantile(impostors.score.to_numpy()[rows], 0.95), np.inf)


def rates(accepted, trials):
    genuine = is_genuine(trials)
    return accepted[~genuine].mean(), 1 - accepted[genuine].mean() if genuine.any() else np.nan


def main():
    header = ["set", "target", "FMR/target", "FNMR", "bootstrap", "its FNMR", "empirical"]
    rows, excess, savings = [header], [], []
    for name, dev, evaluation in normalisation_sets():
        norm, scores = bn.fit(dev), evaluation.score.to_numpy()
        for target in TARGETS:
            rival = rates(scores >= bootstrap_threshold(dev, target), evaluation)
            usual = rates(scores > dev.score[~is_genuine(dev)].quantile(1 - target), evaluation)
            others = [f"{rival[0] / target:.2f}", f"{rival[1]:.2%}", f"{usual[0] / target:.2f}"]
            try:
                threshold = norm.threshold(target, assume_independent="probe_subject" not in dev)
            except InsufficientDataError as refusal:
                floor = f"({refusal.lowest_supported:.2%})"
                rows.append([name, f"{target:.1%}", "refused", floor, *others])
                continue
            fmr, fnmr = rates(threshold.accepts(scores, evaluation.model), evaluation)
            rows.append([name, f"{target:.1%}", f"{fmr / target:.2f}", f"{fnmr:.2%}", *others])
            excess.append(fmr / target)
            if name != "xm2vts-sys1":  # it has almost no errors to compare
                savings.append(fnmr / rival[1])
    print(aligned(rows))
    print(
        f"{len(excess)} of {len(rows) - 1} answered; {sum(ratio > 1 for ratio in excess)} over the "
        f"target, at worst {max(excess):.2f} times; FNMR {geometric_mean(savings):.3f} of the "
        "bootstrap's."
    )


if __name__ == "__main__":
    main()
