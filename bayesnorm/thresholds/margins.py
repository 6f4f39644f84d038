"""Trials under a cut that is already fixed, as every count of their errors takes them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.data.records import mixed
from bayesnorm.thresholds.evidence import Evidence

LARGEST = 1e300  # stands for an infinite margin


def at_threshold(
    trials: pd.DataFrame, scores: Floats, threshold: float, *, distance: bool = False
) -> Evidence:
    """A clean frame of labelled trials, each valued by its margin over one threshold."""
    margins = threshold - scores if distance else scores - threshold
    return centred(Evidence.of(trials, np.clip(margins, -LARGEST, LARGEST)))


def centred(margins: Evidence) -> Evidence:
    """With residuals from these trials alone, so that no interval depends on who set the cut.

    An impostor's residual is the margin less the mean of other people's at that model. Their own
    trials stay out of that mean, which would hide a strong impostor of a model that few have tried.
    A genuine residual is the margin itself, as a model's difference is then its owner's.
    """
    residual = margins.value.copy()
    rows = np.flatnonzero(~margins.genuine & (np.abs(residual) < LARGEST))
    if len(rows):
        value, model = residual[rows] - np.median(residual[rows]), margins.model[rows]
        pair = pd.factorize(mixed(model, margins.person[rows]))[0]
        model = pd.factorize(model)[0]
        total, count = (
            np.bincount(model, x)[model] - np.bincount(pair, x)[pair] for x in (value, None)
        )
        residual[rows] = value - np.where(count, total, 0) / np.maximum(count, 1)
    return replace(margins, residual=residual)
