"""Logistic regression, which gives every calibration and fusion in the package its weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesnorm.arguments import Flags, Floats

_LEAST_SLOPE = 1e-6


class Prior(NamedTuple):
    """Independent Student-t priors, cut off below at `least`. A NaN `freedom` is a flat prior."""

    centre: Floats
    scale: Floats
    least: Floats
    freedom: Floats

    @classmethod
    def of(cls, rows: Sequence[tuple[float, float, float | None, float | None]]) -> Self:
        """From a row for each weight, in which None is no least value, or a flat prior."""
        centre, scale, least, freedom = np.array(rows, float).T
        return cls(centre, scale, np.nan_to_num(least, nan=-np.inf), freedom)


def cross_entropy(llr: Floats, target: Floats | Flags, weight: Floats) -> float:
    """The weighted logistic loss, in nats. `target` is 1 for a genuine trial."""
    return float(weight @ (np.logaddexp(0, llr) - target * llr))


def posterior_mode(
    llr: Callable[[Floats], tuple[Floats, Floats]],
    target: Floats | Flags,
    weight: Floats,
    prior: Prior,
) -> Floats:
    """The best weights. `llr` gives the trials' LLRs for some weights, and their derivatives."""
    from scipy.optimize import minimize

    def loss(steps: Floats) -> tuple[float, Floats]:
        values, slopes = llr(prior.centre + prior.scale * steps)
        penalty = float(np.nansum((prior.freedom + 1) / 2 * np.log1p(steps**2 / prior.freedom)))
        pull = np.nan_to_num((prior.freedom + 1) * steps / (prior.freedom + steps**2))
        gradient = (weight * (expit(values) - target)) @ slopes * prior.scale + pull
        return cross_entropy(values, target, weight) + penalty, gradient

    limits = [(least, None) for least in (prior.least - prior.centre) / prior.scale]
    start, precision = np.zeros(len(limits)), {"ftol": 1e-13, "gtol": 1e-6}
    steps = minimize(loss, start, jac=True, bounds=limits, options=precision).x
    return prior.centre + prior.scale * steps


def laplace_covariance(llr: Floats, slopes: Floats, weight: Floats, prior: Prior) -> Floats:
    """That of the weights, given the trials' LLRs and their derivatives at `posterior_mode`.

    A Student-t prior counts as a normal one of its variance, as its own curvature can be negative.
    """
    information = (slopes.T * (weight * expit(llr) * expit(-llr))) @ slopes
    covariance = np.linalg.inv(information + np.diag((1 - 2 / prior.freedom) / prior.scale**2))
    return (covariance + covariance.T).round(8) / 2 + 0.0  # the order of rows must leave no trace


def fit_logistic(
    values: Floats, genuine: Flags, weight: Floats | None = None
) -> tuple[float, float]:
    """The slope and offset with the lowest Cllr. The slope is positive, so order is kept."""
    (slope,), offset = fit_fusion(values[:, None], genuine, weight)
    return float(slope), offset


def fit_fusion(
    columns: Floats, genuine: Flags, weight: Floats | None = None, *, rising: int = 1
) -> tuple[Floats, float]:
    """The columns' weights and the offset with the lowest Cllr. The first `rising` are positive.

    Labels are softened by Laplace's rule, as in Platt scaling, so that separable classes give
    finite weights.
    """
    weight = np.ones(len(genuine)) if weight is None else weight.astype(float)
    counts = np.bincount(genuine, weight, 2)
    share = weight / counts[genuine.astype(int)] / 2
    smoothing = 1 / (counts.sum() + 2)
    target = np.where(genuine, 1 - smoothing, smoothing)
    centre = share @ columns
    unit = np.sqrt(share @ (columns - centre) ** 2)
    unit[unit == 0] = 1
    design = np.column_stack([(columns - centre) / unit, np.ones(len(columns))])

    free = design.shape[1] - rising
    flat = Prior.of(rising * [(1 / rising, 1, _LEAST_SLOPE, None)] + free * [(0, 1, None, None)])
    point = posterior_mode(lambda x: (design @ x, design), target, share * counts.sum(), flat)
    return point[:-1] / unit, float(point[-1] - point[:-1] @ (centre / unit))
