"""Credible intervals for the deployed LLR, were its parameters and its weights known.

Each draw takes a model's means and deviations from their posterior, and the weights from theirs,
through the same steps as `normalize`. A far score is itself evidence that a class is wider than it
seemed, which is why the deployed LLR is cautious there. So the trial counts in that posterior: as
an impostor's in half the draws, and as genuine in the rest.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.data.covariates import GAIN, OFFSET, SHIFT, design
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments
from bayesnorm.data.roster import Unknown
from bayesnorm.model.conjugate import cell_posteriors
from bayesnorm.normalizers.adjustment import weighed
from bayesnorm.normalizers.combiner import fused
from bayesnorm.normalizers.hierarchical import has_genuine
from bayesnorm.normalizers.method import log_ratio
from bayesnorm.normalizers.ratios import WEIGHTS, Ratios, corrected
from bayesnorm.normalizers.scorer import CurveScorer

_DRAWS, _TRIALS = 1000, 64


def llr_interval(
    scorer: CurveScorer, scores: Any, models: Any, unknown: Unknown, prob: float, seed: int
) -> tuple[Floats, Floats]:
    """The lower and upper ends, which are widened if need be to hold the deployed LLR."""
    ends = _central(scorer, scores, models, unknown, prob, seed)
    deployed = scorer.normalize(scores, models, unknown)
    return np.minimum(ends[0], deployed), np.maximum(ends[1], deployed)


def _central(
    scorer: CurveScorer, scores: Any, models: Any, unknown: Unknown, prob: float, seed: int
) -> Floats:
    inputs, rows, shape = scorer.inputs(scores, models, unknown)
    columns = scorer.combiner.frame(scores) if scorer.combiner else None
    terms = [
        np.nan_to_num(design(x.adjustment.covariates, columns, len(rows))) for x in scorer.systems
    ]
    count = min(_DRAWS, *(len(part.bayes.draws.mu) for part in scorer.parts))
    ranks = np.rint(np.array([1 - prob, 1 + prob]) / 2 * (count - 1)).astype(int)
    errors = _weight_errors(scorer, count, np.random.default_rng([seed, 1]))
    # Each weight of a subset is a vector of draws, which the trials' LLRs broadcast against.
    subsets = [
        replace(
            x, weights=[*(x.weights + error[:, :-1]).T], offset=cast(Any, x.offset + error[:, -1])
        )
        for x, error in zip(scorer.fusion.subsets, errors[len(inputs) :], strict=True)
    ]
    ends = np.empty((2, len(rows)))
    for row, members in pd.Series(rows).groupby(rows).indices.items():
        random = np.random.default_rng(seed)
        systems = [
            _drawn_system(x, row, error, random)
            for x, error in zip(scorer.parts, errors, strict=False)
        ]
        for trials in np.array_split(members, len(members) // _TRIALS + 1):
            llrs = [
                drawn(own[trials], effects[:, trials], x[trials])
                for drawn, (own, effects), x in zip(systems, inputs, terms, strict=True)
            ]
            ends[:, trials] = np.sort(fused(subsets, llrs, guarded=False))[:, ranks].T
    return ends.reshape(2, *shape)


def _weight_errors(scorer: CurveScorer, count: int, random: np.random.Generator) -> list[Floats]:
    """Of each system and then each subset: by draw, how far its weights lie from those deployed."""
    sizes = [2 * (len(WEIGHTS) + len(x.adjustment.shift)) for x in scorer.systems]
    sizes += [len(subset.weights) + 1 for subset in scorer.fusion.subsets]
    covariances = scorer.fusion.covariances or [np.zeros((size, size)) for size in sizes]
    return [random.multivariate_normal(np.zeros(len(x)), x, count) for x in covariances]


def _drawn_system(
    scorer: CurveScorer, row: int, errors: Floats, random: np.random.Generator
) -> Callable[[Floats, Floats, Floats], Floats]:
    """From one model's scores, with their covariates' effects and terms, to LLRs by draw."""
    method, count, is_enrolled = scorer.bayes, len(errors), row < len(scorer.models)
    moments = scorer.enrolment.moments.take(np.array([row])) if is_enrolled else Moments.empty(1)
    draws = method.draws.select(np.linspace(0, len(method.draws.mu) - 1, count).astype(int))
    cells, (kind,) = cell_posteriors(draws, moments), has_genuine(moments)
    added = np.arange(count)[:, None] % 2 == [IMPOSTOR, GENUINE]
    chi_squared, normal = random.chisquare(cells.nu + added), random.standard_normal(added.shape)
    of_weights, of_terms = np.split(errors, [2 * len(WEIGHTS)], axis=1)
    of_weights, (of_gains, of_offsets) = of_weights.reshape(count, 2, -1), np.split(of_terms.T, 2)

    def llrs(scores: Floats, effects: Floats, terms: Floats) -> Floats:
        places = (method.place(method.axis.acquired(scores)) - effects[SHIFT])[:, None]
        miss, kappa = added * (places[..., None] - cells.location), cells.kappa + added
        sd = np.sqrt((cells.scatter + miss**2 * cells.kappa / kappa) / chi_squared)
        mean = cells.location + miss / kappa + sd / np.sqrt(kappa) * normal
        curve = log_ratio(mean.reshape(-1, 2), sd.reshape(-1, 2) ** 2, monotone=True)
        llr = curve(np.repeat(places, count)).reshape(-1, count)
        if (weights := method.recalibration) is not None:
            deviate = (places - mean[..., IMPOSTOR]) / sd[..., IMPOSTOR]
            drawn = weights[kind, WEIGHTS] + of_weights[:, kind]
            summed = Ratios(llr, deviate, places, np.arange(count)).summed(drawn)
            llr = corrected(summed, kind, weights)
        effects = np.repeat(effects, count, axis=1)
        effects[GAIN] += np.ravel(terms @ of_gains)
        effects[OFFSET] += np.ravel(terms @ of_offsets)
        return weighed(llr.ravel(), effects).reshape(-1, count)

    return llrs
