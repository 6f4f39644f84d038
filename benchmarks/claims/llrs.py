"""At most one in R of the wrong class passes a true ratio of R, and an LLR is in its interval."""

import numpy as np

from bayesnorm.trials import is_genuine
from benchmarks.claims import Claim, fitted
from benchmarks.corpus import populations

RATIOS = (100, 10_000)
WITH_INTERVALS = 200


def claims(name, seed):
    if dict(populations())[name]["score"].shape[2] <= 2:  # no genuine trial is left for later
        return
    parts, norm = fitted("same_models", name, seed)
    later = parts["eval"]
    for label, sign in (("impostor", 1), ("genuine", -1)):
        trials = later[is_genuine(later) == (label == "genuine")]
        llrs = norm.normalize(trials)
        for ratio in RATIOS:
            passed = (sign * llrs >= np.log(ratio)).sum()
            what = f"{label} trials pass a wrong ratio of {ratio:,}, at most"
            yield Claim(what, 1 / ratio, passed, len(llrs))
        some = slice(None, None, len(trials) // WITH_INTERVALS + 1)
        lower, upper = norm.interval(trials.iloc[some])
        # Strictly, as an interval that had to be widened ends at the LLR.
        inside = (lower < llrs[some]) & (llrs[some] < upper)
        yield Claim(f"{label} LLRs are inside their intervals", None, inside.sum(), len(inside))
