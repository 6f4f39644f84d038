"""Scores as the metrics take them: split by class, sorted, and likelihood ratios as logs."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, as_scores
from bayesnorm.errors import InputError
from bayesnorm.trials import is_genuine

SCALES = ("ln", "log10", "plain")
_LARGEST = 1e300
_PIECE = 8192


def by_class(trials: pd.DataFrame, scores: Floats) -> dict[str, Any]:
    """One score per trial, split into the keywords `genuine` and `impostor` of the metrics."""
    genuine = is_genuine(trials)
    return {"genuine": scores[genuine], "impostor": scores[~genuine]}


def natural_logs(ratios: ArrayLike, scale: str) -> Floats:
    """Likelihood ratios as the natural logarithms that `cllr` and `dcf` take.

    Parameters
    ----------
    ratios : array_like
    scale : {"ln", "log10", "plain"}
        How they are given. A plain ratio of 0 becomes minus infinity.

    Examples
    --------
    >>> bn.metrics.natural_logs([0, 2], "log10").round(2)
    array([0.  , 4.61])
    """
    if scale not in SCALES:
        raise InputError(f"scale must be one of {', '.join(SCALES)}, not {scale!r}.")
    values = as_ratios("given", ratios)
    if scale != "plain":
        return values * np.log(10) if scale == "log10" else values
    if (values < 0).any():
        raise InputError(
            "Some scores are negative, so they are not plain likelihood ratios. If they are "
            'logarithms, say so with --lr ln or --lr log10 ("ln" or "log10" in Python).'
        )
    with np.errstate(divide="ignore"):
        return np.log(values)


def from_natural_log(value: float, scale: str) -> float:
    """The inverse of `natural_logs`, for one value."""
    return float(
        {"ln": value, "log10": value / np.log(10), "plain": np.exp(min(value, 700))}[scale]
    )


def as_ratios(name: str, values: ArrayLike) -> Floats:
    """As `as_scores`, but a likelihood ratio may be infinite."""
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        return as_scores(name, values)  # raises an error that names the cause


def bounded(name: str, values: ArrayLike) -> Floats:
    """The ratios with each infinity replaced by a huge number, which keeps their order."""
    return np.clip(as_ratios(name, values), -_LARGEST, _LARGEST)


def acquired(name: str, values: ArrayLike, distance: bool, *, infinite: bool = False) -> Floats:
    """A copy of the scores that are not missing, with higher meaning more genuine."""
    scores = (as_ratios if infinite else as_scores)(name, values).ravel()
    missing = np.isnan(scores)
    scores = scores[~missing] if missing.any() else scores.copy()
    if not scores.size:
        raise InputError(f"There are no {name} scores, so their error rate is undefined.")
    return np.negative(scores, out=scores) if distance else scores


def log_loss(scores: Floats, label: str) -> Iterator[Floats]:
    """Each LLR's cost in bits, without overflow, in pieces that stay in the processor's cache."""
    for start in range(0, len(scores), _PIECE):
        wrong_way = scores[start : start + _PIECE] * (-1 if label == "genuine" else 1)
        yield (np.maximum(wrong_way, 0) + np.log1p(np.exp(-np.abs(wrong_way)))) / np.log(2)


def mean_log_loss(scores: Floats, label: str) -> float:
    """The mean cost in bits of one class's LLRs. Cllr is the average over the two classes."""
    return float(sum(piece.sum() for piece in log_loss(scores, label)) / len(scores))


class SortedScores:
    """One class's scores in ascending order, so that any count is a binary search.

    Each score has a weight of 1, unless the object came from `reweighted`.
    """

    def __init__(self, name: str, values: ArrayLike, distance: bool) -> None:
        self.name = name
        self.scores = acquired(name, values, distance)
        self.scores.sort()
        self.total: float = len(self.scores)
        self._weights: Floats | None = None
        self._cumulative: Floats | None = None
        self._shared: dict[str, Floats] = {}  # Shared with every reweighted copy.

    def reweighted(self, weights: Floats) -> Self:
        """The same scores under positive `weights`, given in ascending order of score."""
        other = copy(self)
        cumulative = np.zeros(len(weights) + 1)
        np.cumsum(weights, out=cumulative[1:])
        other._weights, other._cumulative, other.total = weights, cumulative, cumulative[-1]
        return other

    def below(self, threshold: ArrayLike) -> Any:
        """The weight of the scores under each threshold."""
        return self.weight_of_lowest(self.scores.searchsorted(threshold))

    def weight_of_lowest(self, count: Any) -> Any:
        return count if self._cumulative is None else self._cumulative[count]

    def at_or_above(self, threshold: ArrayLike) -> Any:
        """The weight of the scores at or over each threshold."""
        return self.total - self.below(threshold)

    def threshold_for(self, share: ArrayLike) -> Any:
        """The lowest threshold that at most `share` of the weight reaches."""
        # The slack keeps 0.29 x 100 from rounding down to 28 scores.
        rejected = self.total * (1 - np.asarray(share) * (1 + 1e-12))
        if self._cumulative is None:
            count = np.ceil(rejected).astype(np.intp)
        else:
            count = self._cumulative.searchsorted(rejected)
        return np.where(count > 0, np.nextafter(self.scores[count - 1], np.inf), -np.inf)

    def mean_log_loss(self) -> float:
        if self._weights is None:
            return mean_log_loss(self.scores, self.name)
        if "loss" not in self._shared:
            self._shared["loss"] = np.concatenate(list(log_loss(self.scores, self.name)))
        return float(self._shared["loss"] @ self._weights / self.total)
