"""What one threshold means for each model. The promise is about their average alone."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtr, ndtri

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import GENUINE, IMPOSTOR

PROB = 0.9
_FEWEST_IN_TAIL = 10


def per_model_risk(
    counts: pd.DataFrame, deviates: Floats, kappa: Floats, nu: float, impostors: pd.DataFrame
) -> pd.DataFrame:
    """`counts` with each model's error rates, its own errors, and the bound that those give alone.

    A model's own few trials cannot show a small rate. So its cut is placed in its own predictive
    distributions, as `deviates` by label, and the rate is read from the held-out residuals of all
    models' `impostors`. `kappa` and `nu` say how well its impostor mean and spread are known.
    """
    deviate, clusters = deviates[:, IMPOSTOR], counts["clusters"].to_numpy()
    margin = ndtri((1 + PROB) / 2) * np.sqrt(1 / kappa + deviate**2 / (nu + clusters) / 2)
    with np.errstate(invalid="ignore"):  # an infinite cut has no uncertainty
        shifted = np.where(np.isinf(deviate), deviate, deviate + np.outer([0, 1, -1], margin))
    fmr, lower, upper = _survival(impostors, shifted)

    wrong, trials = impostors[impostors["wrong"]], counts["trials"].to_numpy()
    errors = np.minimum(np.bincount(wrong["model"], wrong["weight"], len(counts)), trials)
    failed = errors / np.maximum(trials, 1) * clusters
    return counts.assign(
        fmr=fmr,
        fmr_lower=lower,
        fmr_upper=upper,
        fnmr=ndtr(deviates[:, GENUINE]),
        errors=errors.astype(int),
        fmr_upper_alone=betaincinv(failed + 1, np.maximum(clusters - failed, 1e-9), (1 + PROB) / 2),
    )


def _survival(trials: pd.DataFrame, deviates: Floats) -> Floats:
    """The share of residuals above each deviate; Gaussian where too few are left to count."""
    if len(trials) <= 2 * _FEWEST_IN_TAIL:
        return ndtr(-deviates)
    ordered = trials.sort_values("residual")
    weight = ordered["weight"].to_numpy(dtype=float)
    counted = slice(_FEWEST_IN_TAIL, -_FEWEST_IN_TAIL)
    residual = ordered["residual"].to_numpy()[counted]
    probit = ndtri((np.cumsum(weight) - weight / 2) / weight.sum())[counted]
    return ndtr(-deviates - np.interp(deviates, residual, probit - residual))
