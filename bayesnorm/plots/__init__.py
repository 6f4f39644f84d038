"""Plots of scores, error curves and models.

Each draws on `ax` if given, or else on a new figure, and returns the axes. None touches pyplot or
Matplotlib's settings: keep a result with `save(ax.figure, path)`.
"""

from bayesnorm.plots.error_curves import (
    bayes_error,
    det,
    epc,
    pooled_det,
    pooled_epc,
    relative_change,
)
from bayesnorm.plots.fcdt import fmr_across_adaptation, threshold_curves, threshold_surface
from bayesnorm.plots.models import score_distributions, shrinkage, zoo
from bayesnorm.plots.style import panels, save

__all__ = [
    "bayes_error",
    "det",
    "epc",
    "fmr_across_adaptation",
    "panels",
    "pooled_det",
    "pooled_epc",
    "relative_change",
    "save",
    "score_distributions",
    "shrinkage",
    "threshold_curves",
    "threshold_surface",
    "zoo",
]
