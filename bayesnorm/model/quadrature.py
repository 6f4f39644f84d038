"""A few weighted members of a large set that add up to the same as all of it."""

import numpy as np

from bayesnorm.arguments import Floats


def sparse_weights(features: Floats, totals: Floats, count: float, tolerance: float) -> Floats:
    """Non-negative weights, mostly zero, with `features @ weights` close to `totals`.

    `features` has a column per candidate, and the weights sum to `count`. Smooth features span few
    directions, and by Caratheodory's theorem one candidate per direction is enough. Directions too
    weak to move a total by `tolerance` are ignored.
    """
    from scipy.optimize import nnls

    rows, candidates = features.shape
    average = features.mean(axis=1)
    left, strength, right = np.linalg.svd(features - average[:, None], full_matrices=False)
    matters = strength * count / np.sqrt(rows * candidates) > tolerance
    matters &= strength > 1e-12 * strength[0]
    wanted = left[:, matters].T @ (totals / count - average) / strength[matters]
    even = np.full(candidates, candidates**-0.5)
    weights = nnls(np.vstack([right[matters], even]), [*wanted, even[0]], maxiter=100 * rows)[0]
    return weights * count / weights.sum()
