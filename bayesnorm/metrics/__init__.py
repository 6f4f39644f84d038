"""Error rates, costs and curves, with intervals by person."""

from bayesnorm.metrics.curves import bayes_error, det, epc, pooled_det, pooled_epc
from bayesnorm.metrics.intervals import Interval, det_band, difference, interval, per_model
from bayesnorm.metrics.measures import (
    cllr,
    dcf,
    eer,
    eer_threshold,
    failure_to_acquire,
    fmr,
    fnmr,
    fnmr_at_fmr,
    hter,
    min_cllr,
    min_dcf,
    relative_change,
    rocch_eer,
    wer,
    wer_threshold,
)
from bayesnorm.metrics.roc import Roc
from bayesnorm.metrics.scores import natural_logs

__all__ = [
    "Interval",
    "Roc",
    "bayes_error",
    "cllr",
    "dcf",
    "det",
    "det_band",
    "difference",
    "eer",
    "eer_threshold",
    "epc",
    "failure_to_acquire",
    "fmr",
    "fnmr",
    "fnmr_at_fmr",
    "hter",
    "interval",
    "min_cllr",
    "min_dcf",
    "natural_logs",
    "per_model",
    "pooled_det",
    "pooled_epc",
    "relative_change",
    "rocch_eer",
    "wer",
    "wer_threshold",
]
