"""Frame count dependent thresholding: thresholds that follow a model as it adapts."""

from bayesnorm.fcdt.closed_loop import simulate_closed_loop
from bayesnorm.fcdt.fcdt import Fcdt, fit_fcdt
from bayesnorm.fcdt.paper import PaperFcdt, fit_paper_fcdt, znorm_threshold
from bayesnorm.fcdt.rule import FcdtRule
from bayesnorm.thresholds.rates import Band

__all__ = [
    "Band",
    "Fcdt",
    "FcdtRule",
    "PaperFcdt",
    "fit_fcdt",
    "fit_paper_fcdt",
    "simulate_closed_loop",
    "znorm_threshold",
]
