"""Gaussian mixtures with diagonal covariances, for D-norm and the simulated speakers."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, positive
from bayesnorm.errors import InputError


@dataclass(frozen=True, eq=False)
class FrameStatistics:
    """Each component's soft count and sum of frames. Add two to pool their frames."""

    counts: Floats
    sums: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts, self.sums + other.sums)


class DiagonalGmm:
    """A Gaussian mixture.

    Parameters
    ----------
    weights : array_like, shape (components,)
    means, variances : array_like, shape (components, features)
    """

    def __init__(self, weights: ArrayLike, means: ArrayLike, variances: ArrayLike) -> None:
        self.weights, self.means, self.variances = (
            np.asarray(values, dtype=np.float64) for values in (weights, means, variances)
        )
        shape = self.means.shape
        if len(shape) != 2 or self.variances.shape != shape or self.weights.shape != shape[:1]:
            raise InputError(
                "A GMM needs one weight, one row of means and one row of variances per component."
            )
        if not ((self.variances > 0).all() and (self.weights > 0).all()):
            raise InputError("A GMM's weights and variances must be positive.")
        self.weights = self.weights / self.weights.sum()

    def log_likelihood(self, frames: ArrayLike) -> Floats:
        """The log density of each row of `frames`."""
        peak, relative = self._joint(frames)
        return peak + np.log(relative.sum(axis=0))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """`count` independent frames."""
        component = rng.choice(len(self.weights), count, p=self.weights)
        noise = rng.standard_normal((count, self.means.shape[1]))
        return self.means[component] + np.sqrt(self.variances[component]) * noise

    def statistics(self, frames: ArrayLike) -> FrameStatistics:
        """The sufficient statistics of `frames`, which `adapted` takes."""
        _, relative = self._joint(frames)
        share = relative / relative.sum(axis=0)
        return FrameStatistics(share.sum(axis=1), share @ np.asarray(frames))

    def adapted(self, statistics: FrameStatistics, relevance: float = 16.0) -> Self:
        """The mixture with MAP-adapted means. Each present mean weighs as `relevance` frames."""
        prior = positive("relevance", relevance)
        means = (statistics.sums + prior * self.means) / (statistics.counts[:, None] + prior)
        return type(self)(self.weights, means, self.variances)

    def _joint(self, frames: ArrayLike) -> tuple[Floats, Floats]:
        """Each frame's highest log joint density, and every component's density relative to it."""
        centre = self.weights @ self.means  # Expanding the square loses digits far from the origin.
        points, means = (np.asarray(frames) - centre).T, self.means - centre
        precision = 1 / self.variances
        constant = (means**2 * precision + np.log(2 * np.pi * self.variances)).sum(axis=1)
        joint = np.hstack([means * precision, -precision / 2]) @ np.vstack([points, points**2])
        joint += (np.log(self.weights) - constant / 2)[:, None]
        peak = joint.max(axis=0)
        joint -= peak
        return peak, np.exp(joint, out=joint)


class _ScikitMixture:
    """A fitted scikit-learn mixture, of any covariance type, behind `DiagonalGmm`'s methods."""

    def __init__(self, mixture: Any) -> None:
        if not (hasattr(mixture, "score_samples") and hasattr(mixture, "sample")):
            raise InputError(
                "A GMM must be a DiagonalGmm, or have scikit-learn's score_samples and sample; "
                f"{type(mixture).__name__} does not."
            )
        self._mixture = copy(mixture)

    def log_likelihood(self, frames: ArrayLike) -> Floats:
        return self._mixture.score_samples(frames)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        self._mixture.random_state = int(rng.integers(2**32))
        return self._mixture.sample(count)[0]


def symmetric_kl(first: Any, second: Any, *, samples: int = 5000, seed: int = 0) -> float:
    """KL(first, second) + KL(second, first), by Monte Carlo.

    Parameters
    ----------
    first, second : DiagonalGmm or a fitted scikit-learn GaussianMixture
    samples : int
        Frames drawn from each.
    """
    rng, count = np.random.default_rng(seed), int(positive("samples", samples))
    p, q = (gmm if isinstance(gmm, DiagonalGmm) else _ScikitMixture(gmm) for gmm in (first, second))
    drawn = p.sample(count, rng), q.sample(count, rng)
    if drawn[0].shape != drawn[1].shape:
        raise InputError("The two GMMs have different numbers of features.")
    frames = np.concatenate(drawn)
    log_ratio = p.log_likelihood(frames) - q.log_likelihood(frames)
    # The integral of (p - q) log(p / q), sampled from (p + q) / 2. No term is negative, whereas
    # the difference of two plain averages can be when the mixtures are close.
    return float(np.mean(2 * np.tanh(log_ratio / 2) * log_ratio))
