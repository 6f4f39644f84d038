"""Errors that a Gaussian copula ties together, and the distribution of their count.

A trial errs when a standard normal deviate passes a level, and trials that have something in common
share part of that deviate. This says nothing about the scores' own distribution.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import betainc, expit, log_ndtr, logit, ndtr, ndtri, owens_t, softmax

from bayesnorm.arguments import Floats

MOST_CORRELATION = 0.999
_CORRELATIONS = np.sin(np.linspace(0, 1, 129) * np.pi / 2) ** 2 * MOST_CORRELATION
_SLOPES = np.sqrt((1 - _CORRELATIONS) / (1 + _CORRELATIONS))
# Nodes for averages over a standard normal deviate.
_FINE, _COARSE = np.linspace(-7, 7, 71), np.linspace(-5.6, 5.6, 15)
_FINE_WEIGHTS, _COARSE_WEIGHTS = softmax(-(_FINE**2) / 2), softmax(-(_COARSE**2) / 2)


class Copula:
    """Trials that each err at `rate`."""

    def __init__(self, rate: float) -> None:
        self.rate, self._level = rate, float(ndtri(rate))
        self._covariances = np.maximum(rate * (1 - rate) - 2 * owens_t(self._level, _SLOPES), 0)

    def covariance(self, correlation: ArrayLike) -> Floats:
        """Of two trials' errors, given the correlation of their deviates."""
        return np.interp(np.asarray(correlation, float), _CORRELATIONS, self._covariances)

    def correlation(self, covariance: Floats) -> Floats:
        """The inverse of `covariance`."""
        return np.interp(covariance, self._covariances, _CORRELATIONS)

    def effective_trials(self, size: float, correlation: Floats) -> Floats:
        """How many independent trials are as often free of errors as `size` correlated ones."""
        centre, spread = self.probit(correlation)
        passes = log_ndtr(-centre[:, None] - spread[:, None] * _FINE)
        no_error = np.log1p(np.maximum(np.expm1(size * passes) @ _FINE_WEIGHTS, -1 + 1e-15))
        return np.clip(no_error / np.log1p(-self.rate), 1, size)

    def probit(self, correlation: Floats) -> tuple[Floats, Floats]:
        """Mean and deviation of the probit of the error rate, given what the trials share."""
        return self._level / np.sqrt(1 - correlation), np.sqrt(correlation / (1 - correlation))


@dataclass(frozen=True)
class Count:
    """A mixture, by `weight`, of binomials in `trials` whose rate has a normal probit."""

    weight: Floats
    trials: Floats
    centre: Floats
    spread: Floats

    def at_most(self, observed: float) -> float:
        """Probability of an error rate no higher than `observed`."""
        errors = observed * self.trials
        return self._below_beta(errors + 1, np.maximum(self.trials - errors, 1e-9))

    def at_least(self, observed: float) -> float:
        errors = observed * self.trials
        return 1 - self._below_beta(np.maximum(errors, 1e-9), self.trials - errors + 1)

    def _below_beta(self, first: Floats, second: Floats) -> float:
        """Probability that the binomial's rate is below a beta variable.

        It has a closed form if the beta's probit is normal too. That leaves a small correction,
        confined to where the two overlap, so a few nodes do for any number of trials.
        """
        mean = np.clip(first / (first + second), 1e-300, 1 - 1e-15)
        middle = ndtri(mean)
        width = np.sqrt(2 * np.pi * mean * (1 - mean) / (first + second + 1))
        width *= np.exp(middle**2 / 2)
        both = np.hypot(width, self.spread)
        gap = (middle - self.centre) / both

        nodes = (gap * self.spread + width * _COARSE[:, None]) / both
        weights = width / both * np.exp((_COARSE[:, None] ** 2 - nodes**2) / 2)
        probit = self.centre + self.spread * nodes
        correction = ndtr((probit - middle) / width) - betainc(first, second, ndtr(probit))
        return float(self.weight @ (ndtr(gap) + _COARSE_WEIGHTS @ (weights * correction)))


_LOGIT_RANGE = 28.0
_TINY = 1e-15


def rate_where(rising: Callable[[float], float], probability: float, start: float) -> float:
    """The rate at which `rising` reaches `probability`; 0 or 1 if it always or never does.

    The search goes outward from `start`, on axes that make a tail probability nearly straight.
    """

    @cache
    def miss(position: float) -> float:
        reached = min(max(rising(float(expit(position))), _TINY), 1 - _TINY)
        return float(ndtri(reached) - ndtri(probability))

    near = float(np.clip(logit(start), -_LOGIT_RANGE, _LOGIT_RANGE))
    step = -0.4 if miss(near) > 0 else 0.4
    while (far := min(max(near + step, -_LOGIT_RANGE), _LOGIT_RANGE)) != near:
        if miss(near) * miss(far) <= 0:
            return float(expit(brentq(miss, near, far, xtol=1e-6)))
        near, step = far, 2 * step
    return float(step > 0)
