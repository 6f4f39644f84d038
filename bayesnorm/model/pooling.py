"""Partial pooling of a few noisy estimates by a normal model, with no sampling.

Each estimate is given as its `deviation` from their common mean, with the variance of its `noise`.
"""

import numpy as np

from bayesnorm.arguments import Floats


def between_variance(deviation: Floats, noise: Floats, weights: Floats, *, least: float) -> float:
    """The variance of the true values, by the method of moments."""
    return max(float(np.average(deviation**2 - noise, weights=weights)), least)


def pooled(deviation: Floats, noise: Floats, between: float) -> tuple[Floats, Floats]:
    """The posterior mean and standard deviation of each true deviation."""
    weight = between / (between + noise)
    return weight * deviation, np.sqrt(weight * noise)
