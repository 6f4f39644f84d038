"""Curves of error rates: DET, EPC, their pooled forms, and the Bayes error."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, fraction
from bayesnorm.errors import InputError
from bayesnorm.metrics.roc import Roc, roc_of_ratios

# The weights of FMR are evenly spaced in log odds, so that a pooled DET reaches into both tails.
DET_ALPHAS = 1 / (1 + np.exp(-np.linspace(-12, 12, 241)))


def det(*, genuine: ArrayLike, impostor: ArrayLike, distance: bool = False) -> pd.DataFrame:
    """Detection error trade-off: `threshold`, `fmr` and `fnmr` at every distinct score.

    Rows run from accepting every trial to rejecting every trial.
    """
    roc = Roc(genuine=genuine, impostor=impostor, distance=distance)
    threshold = roc.thresholds()
    return pd.DataFrame(
        {"threshold": threshold, "fmr": roc.fmr(threshold), "fnmr": roc.fnmr(threshold)}
    )


def epc(
    *,
    dev_genuine: ArrayLike,
    dev_impostor: ArrayLike,
    genuine: ArrayLike,
    impostor: ArrayLike,
    alphas: int | ArrayLike = 51,
    distance: bool = False,
) -> pd.DataFrame:
    """Expected performance curve: errors on evaluation scores at thresholds chosen beforehand.

    Parameters
    ----------
    dev_genuine, dev_impostor : array_like
        The scores on which each threshold minimises alpha FMR + (1 - alpha) FNMR.
    genuine, impostor : array_like
        The scores on which it is judged.
    alphas : int or array_like
        The weights, or how many of them to space evenly from 0 to 1.

    Returns
    -------
    pandas.DataFrame
        `alpha`, `threshold`, and the evaluation scores' `fmr`, `fnmr`, `hter` and `wer`.
    """
    dev = Roc(genuine=dev_genuine, impostor=dev_impostor, distance=distance)
    evaluation = Roc(genuine=genuine, impostor=impostor, distance=distance)
    curve = _pooled_errors([dev], [evaluation], alphas)
    curve.insert(1, "threshold", dev.wer_threshold(curve["alpha"].to_numpy()))
    return curve


def pooled_epc(
    *,
    dev_genuine: Sequence[ArrayLike],
    dev_impostor: Sequence[ArrayLike],
    genuine: Sequence[ArrayLike],
    impostor: Sequence[ArrayLike],
    alphas: int | ArrayLike = 51,
    distance: bool = False,
) -> pd.DataFrame:
    """One `epc` for several systems, each argument holding one array per system.

    Every system gets its own threshold for each alpha, and their error counts are summed, so the
    systems need no common scale. The result has no `threshold` column.
    """
    dev = _systems(dev_genuine, dev_impostor, distance)
    return _pooled_errors(dev, _systems(genuine, impostor, distance), alphas)


def pooled_det(
    *, genuine: Sequence[ArrayLike], impostor: Sequence[ArrayLike], distance: bool = False
) -> pd.DataFrame:
    """One DET for several systems, each argument holding one array per system.

    The systems are pooled at equal alpha, as in `pooled_epc`, but like any DET its thresholds are
    chosen on the scores that it shows. Returns `alpha`, `fmr` and `fnmr`.
    """
    systems = _systems(genuine, impostor, distance)
    return _pooled_errors(systems, systems, DET_ALPHAS)[["alpha", "fmr", "fnmr"]]


def bayes_error(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    prior_log_odds: ArrayLike | None = None,
    distance: bool = False,
) -> pd.DataFrame:
    """Normalised Bayes error of natural-log LRs, across priors (by default, log odds -7 to 7).

    Returns `prior_log_odds`, `actual` (`dcf` with unit costs) and `minimum` (`min_dcf`). Their gap
    is the loss to calibration, and above 1 the scores do worse than the prior alone.
    """
    roc = roc_of_ratios(genuine, impostor, distance)
    log_odds = np.linspace(-7, 7, 141) if prior_log_odds is None else np.ravel(prior_log_odds)
    priors = 1 / (1 + np.exp(-log_odds))
    return pd.DataFrame(
        {
            "prior_log_odds": log_odds,
            "actual": [roc.dcf(prior) for prior in priors],
            "minimum": [roc.min_dcf(prior) for prior in priors],
        }
    )


def _pooled_errors(
    dev: Sequence[Roc], evaluation: Sequence[Roc], alphas: int | ArrayLike
) -> pd.DataFrame:
    """Error rates over all of `evaluation`, at each system's thresholds of least WER on `dev`."""
    if len(dev) != len(evaluation):
        raise InputError(f"There are {len(dev)} dev systems but {len(evaluation)} to evaluate.")
    alpha = _as_alphas(alphas)
    chosen = [(roc, own.wer_threshold(alpha)) for own, roc in zip(dev, evaluation, strict=True)]
    fmr = sum(roc.false_matches(threshold) for roc, threshold in chosen)
    fnmr = sum(roc.false_non_matches(threshold) for roc, threshold in chosen)
    fmr = fmr / sum(roc.impostor.total for roc in evaluation)
    fnmr = fnmr / sum(roc.genuine.total for roc in evaluation)
    weighted = alpha * fmr + (1 - alpha) * fnmr
    return pd.DataFrame(
        {"alpha": alpha, "fmr": fmr, "fnmr": fnmr, "hter": (fmr + fnmr) / 2, "wer": weighted}
    )


def _as_alphas(alphas: int | ArrayLike) -> Floats:
    if isinstance(alphas, int | np.integer):
        if alphas < 2:
            raise InputError(f"alphas must be a count of at least 2, or a list, not {alphas}.")
        return np.linspace(0, 1, alphas)
    return np.array([fraction("alpha", alpha, closed=True) for alpha in np.ravel(alphas).tolist()])


def _systems(
    genuine: Sequence[ArrayLike], impostor: Sequence[ArrayLike], distance: bool
) -> list[Roc]:
    if not 0 < len(genuine) == len(impostor) or np.ndim(genuine[0]) == 0:
        raise InputError("Pass lists of genuine and of impostor scores, with one array per system.")
    return [
        Roc(genuine=own, impostor=others, distance=distance)
        for own, others in zip(genuine, impostor, strict=True)
    ]
