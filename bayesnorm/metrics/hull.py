"""The convex hull of a ROC. Its edges are the blocks that pooling adjacent violators would give.

SciPy's isotonic regression does the same, but takes longer to import than this takes to run on
millions of scores.
"""

from typing import Any

import numpy as np

from bayesnorm.arguments import Floats, Integers


def hull_vertices(missed: Floats, passed: Floats) -> Integers:
    """The positions of the lower hull's vertices, where `missed` rises and `passed` falls."""
    kept = np.arange(len(missed))
    # Dropping every dent at once about halves the points, until few are left to drop.
    while len(kept) > 50:
        x, y = missed[kept], passed[kept]
        convex = _bulges((x[:-2], y[:-2]), (x[1:-1], y[1:-1]), (x[2:], y[2:]))
        kept = kept[np.concatenate([[True], convex, [True]])]
        if convex.mean() > 0.85:
            break
    chain: list[tuple[float, float, int]] = []
    for point in zip(missed[kept].tolist(), passed[kept].tolist(), kept.tolist(), strict=True):
        while len(chain) > 1 and not _bulges(chain[-2], chain[-1], point):
            chain.pop()
        chain.append(point)
    return np.array([position for _, _, position in chain])


def _bulges(before: Any, point: Any, after: Any) -> Any:
    """Whether `point` is on the origin's side of the chord from `before` to `after`."""
    run, rise = point[0] - before[0], point[1] - before[1]
    return run * (after[1] - point[1]) > rise * (after[0] - point[0])
