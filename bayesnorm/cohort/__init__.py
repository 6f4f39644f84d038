"""Normalisers that need more than trials: cohort scores, or the matcher's GMMs.

`attach` adds the cohort's statistics for `bayesnorm.fit` to weigh. Each classical norm returns the
trials with `score` normalised, ready for `bayesnorm.fit` or the metrics.
"""

from bayesnorm.cohort.gmm import DiagonalGmm, symmetric_kl
from bayesnorm.cohort.norms import adaptive_s_norm, d_norm, h_norm, s_norm, t_norm, zt_norm
from bayesnorm.cohort.statistics import attach

__all__ = [
    "DiagonalGmm",
    "adaptive_s_norm",
    "attach",
    "d_norm",
    "h_norm",
    "s_norm",
    "symmetric_kl",
    "t_norm",
    "zt_norm",
]
