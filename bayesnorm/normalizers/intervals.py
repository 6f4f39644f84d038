"""Credible intervals for the LLR that knowing each model's true parameters would give.

An interval covers that LLR both as the model has it and as held-out trials recalibrate it. The two
part far out in a tail, where no trial can say which is right.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.data.covariates import SHIFT
from bayesnorm.data.moments import IMPOSTOR, Moments
from bayesnorm.data.roster import Unknown
from bayesnorm.model.conjugate import cell_posteriors, mean_and_sd
from bayesnorm.normalizers.adjustment import weighed
from bayesnorm.normalizers.combiner import fused
from bayesnorm.normalizers.hierarchical import has_genuine
from bayesnorm.normalizers.method import log_ratio
from bayesnorm.normalizers.ratios import Ratios
from bayesnorm.normalizers.scorer import CurveScorer

_DRAWS, _TRIALS = 1000, 256


def llr_interval(
    scorer: CurveScorer, scores: Any, models: Any, unknown: Unknown, prob: float, seed: int
) -> tuple[Floats, Floats]:
    """The weights of covariates and systems are taken as known."""
    inputs, rows, shape = scorer.inputs(scores, models, unknown)
    places = [
        system.method.place(system.method.axis.acquired(own)) - effects[SHIFT]
        for system, (own, effects) in zip(scorer.systems, inputs, strict=True)
    ]

    def combined(llrs: Sequence[Floats], trials: Integers) -> Floats:
        each = np.repeat(trials, llrs[0].shape[1])
        pairs = zip(llrs, inputs, strict=True)
        own = [weighed(llr.ravel(), effects.take(each, axis=1)) for llr, (_, effects) in pairs]
        return fused(scorer.fusion.subsets, own, guarded=False).reshape(len(trials), -1)

    lower, upper = _ends(scorer.parts, places, rows, combined, prob, seed).reshape(2, *shape)
    return lower, upper


def _ends(
    parts: Sequence[CurveScorer],
    places: Sequence[Floats],
    rows: Integers,
    combined: Callable[[Sequence[Floats], Integers], Floats],
    prob: float,
    seed: int,
) -> Floats:
    """`combined` takes each part's LLRs by trial and draw, and which trials those are."""
    ends, count = np.empty((2, len(rows))), min(_DRAWS, *(len(x.bayes.draws.mu) for x in parts))
    ranks = np.rint(np.array([1 - prob, 1 + prob]) / 2 * (count - 1)).astype(int)
    for row, members in pd.Series(rows).groupby(rows).indices.items():
        random = np.random.default_rng(seed)
        curves = [_drawn_curves(part, row, count, random) for part in parts]
        for trials in np.array_split(members, len(members) // _TRIALS + 1):
            both = (curve(own[trials, None]) for curve, own in zip(curves, places, strict=True))
            found = np.array(
                [np.sort(combined(x, trials))[:, ranks] for x in zip(*both, strict=True)]
            )
            ends[:, trials] = found[..., 0].min(axis=0), found[..., 1].max(axis=0)
    return ends


def _drawn_curves(
    scorer: CurveScorer, row: int, count: int, random: np.random.Generator
) -> Callable[[Floats], list[Floats]]:
    """From warped scores to their LLRs under each draw, before and after any recalibration."""
    method, is_enrolled = scorer.bayes, row < len(scorer.models)
    moments = scorer.enrolment.moments.take(np.array([row])) if is_enrolled else Moments.empty(1)
    draws = method.draws.select(np.linspace(0, len(method.draws.mu) - 1, count).astype(int))
    mean, sd = mean_and_sd(cell_posteriors(draws, moments), random)
    curve, (kind,) = log_ratio(mean, sd**2, monotone=True), has_genuine(moments)

    def llrs(places: Floats) -> list[Floats]:
        llr, deviate = curve(places), (places - mean[:, IMPOSTOR]) / sd[:, IMPOSTOR]
        return [llr, Ratios(llr, deviate, places, kind).recalibrated(method.recalibration)]

    return llrs
