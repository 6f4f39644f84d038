"""Error rates and costs that are one number each.

Every function takes `genuine=` and `impostor=` by keyword. NaN is a failure to acquire, and is left
out of every rate but its own. With `distance=True`, lower scores are more genuine.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesnorm.arguments import as_scores, fraction
from bayesnorm.errors import InputError
from bayesnorm.metrics.roc import Roc, as_threshold, roc_of_ratios
from bayesnorm.metrics.scores import SortedScores, acquired, mean_log_loss
from bayesnorm.trials.alignment import aligned


def fmr(*, impostor: ArrayLike, threshold: ArrayLike, distance: bool = False) -> Any:
    """False match rate: the share of impostor scores accepted, for each threshold given.

    A score equal to the threshold is accepted. The comparison is made in float64.
    """
    scores = SortedScores("impostor", impostor, distance)
    return scores.at_or_above(as_threshold(threshold) * (-1 if distance else 1)) / scores.total


def fnmr(*, genuine: ArrayLike, threshold: ArrayLike, distance: bool = False) -> Any:
    """False non-match rate: the share of genuine scores rejected, for each threshold given."""
    scores = SortedScores("genuine", genuine, distance)
    return scores.below(as_threshold(threshold) * (-1 if distance else 1)) / scores.total


def failure_to_acquire(*, genuine: ArrayLike = (), impostor: ArrayLike = ()) -> float:
    """The share of trials that have no score."""
    scores = np.append(as_scores("genuine", genuine), as_scores("impostor", impostor))
    if not scores.size:
        raise InputError("There are no trials. Pass genuine=, impostor= or both.")
    return float(np.isnan(scores).mean())


def wer(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    threshold: ArrayLike,
    alpha: float,
    distance: bool = False,
) -> Any:
    """Weighted error rate, alpha FMR + (1 - alpha) FNMR: eq. 13 of the MS-LLR paper."""
    return Roc(genuine=genuine, impostor=impostor, distance=distance).wer(threshold, alpha)


def hter(
    *, genuine: ArrayLike, impostor: ArrayLike, threshold: ArrayLike, distance: bool = False
) -> Any:
    """Half total error rate: the mean of FMR and FNMR at `threshold`."""
    return Roc(genuine=genuine, impostor=impostor, distance=distance).hter(threshold)


def wer_threshold(
    *, genuine: ArrayLike, impostor: ArrayLike, alpha: float, distance: bool = False
) -> float:
    """The threshold of least weighted error rate, midway between two scores."""
    roc = Roc(genuine=genuine, impostor=impostor, distance=distance)
    return float(roc.wer_threshold(fraction("alpha", alpha, closed=True)))


def eer(*, genuine: ArrayLike, impostor: ArrayLike, distance: bool = False) -> float:
    """Equal error rate: the mean of FMR and FNMR at the threshold where they are closest.

    Parameters
    ----------
    genuine, impostor : array_like
        Scores. NaN is a failure to acquire, and is left out.
    distance : bool
        Whether lower scores are more genuine.

    Raises
    ------
    InputError
        If either class has no score.
    OrientationError
        If the genuine scores lie on the wrong side of the impostor scores.

    Examples
    --------
    >>> eer(genuine=[1, 2, 2, 3], impostor=[0, 1, 1, 2])
    0.25
    """
    return Roc(genuine=genuine, impostor=impostor, distance=distance).eer()


def eer_threshold(*, genuine: ArrayLike, impostor: ArrayLike, distance: bool = False) -> float:
    """The threshold at which `eer` is taken, midway between two scores."""
    return Roc(genuine=genuine, impostor=impostor, distance=distance).eer_threshold()


def rocch_eer(*, genuine: ArrayLike, impostor: ArrayLike, distance: bool = False) -> float:
    """The rate at which FMR equals FNMR on the convex hull of the ROC."""
    return Roc(genuine=genuine, impostor=impostor, distance=distance).rocch_eer()


def fnmr_at_fmr(
    *, genuine: ArrayLike, impostor: ArrayLike, fmr: float, distance: bool = False
) -> float:
    """The lowest FNMR of any threshold whose FMR on these scores is at most `fmr`.

    The threshold is chosen in hindsight: for one to deploy, see `Normalizer.threshold`.

    Raises
    ------
    InsufficientDataError
        If `fmr` is above zero but less than one impostor score's share.
    """
    return Roc(genuine=genuine, impostor=impostor, distance=distance).fnmr_at_fmr(fmr)


def cllr(*, genuine: ArrayLike, impostor: ArrayLike, distance: bool = False) -> float:
    """The cost, in bits, of taking the scores as natural-log likelihood ratios.

    Scores that are all 0 cost 1. Scores on the wrong side are not refused here: they cost more.
    An infinite score costs nothing on the right side, and makes Cllr infinite on the wrong one.
    """
    missed = mean_log_loss(acquired("genuine", genuine, distance, infinite=True), "genuine")
    passed = mean_log_loss(acquired("impostor", impostor, distance, infinite=True), "impostor")
    return (missed + passed) / 2


def min_cllr(*, genuine: ArrayLike, impostor: ArrayLike, distance: bool = False) -> float:
    """Cllr after the best monotone calibration of these very scores."""
    return roc_of_ratios(genuine, impostor, distance).min_cllr()


def dcf(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    p_target: float = 0.01,
    c_miss: float = 1.0,
    c_fa: float = 1.0,
    distance: bool = False,
) -> float:
    """Actual detection cost, at the Bayes threshold for scores that are natural-log LRs.

    Parameters
    ----------
    p_target : float
        The prior probability of a genuine trial.
    c_miss, c_fa : float
        The costs of a false non-match and of a false match.

    Returns
    -------
    float
        The cost relative to accepting every trial or rejecting every trial, whichever is cheaper.
    """
    return roc_of_ratios(genuine, impostor, distance).dcf(p_target, c_miss, c_fa)


def min_dcf(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    p_target: float = 0.01,
    c_miss: float = 1.0,
    c_fa: float = 1.0,
    distance: bool = False,
) -> float:
    """Minimum detection cost: `dcf` at the best threshold in hindsight."""
    return roc_of_ratios(genuine, impostor, distance).min_dcf(p_target, c_miss, c_fa)


def relative_change(value: ArrayLike, *, baseline: ArrayLike) -> Any:
    """`value` / `baseline` - 1, so -0.4 is an EER lowered by 40%. NaN where the baseline is 0.

    Series, and DataArrays, are paired by their labels. The result follows the order of `value`.
    """
    value, baseline = aligned({"value": value, "baseline": baseline}).values()
    before = np.asarray(baseline, dtype=np.float64)
    return np.asarray(value, dtype=np.float64) / np.where(before == 0, np.nan, before) - 1
