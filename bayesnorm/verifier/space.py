"""The space in which embeddings are compared, learned from people. models/verifier.md defines it.

No one amount of whitening suits every matcher, so a pair is compared under three. All of them only
scale the axes of the covariance within a person, so one product with a matrix serves them all.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import COHORT_TAIL, RARE_COHORT, USUAL_MARGINS, VERIFIER_COHORT, WHITENING
from bayesnorm.embeddings.similarity import blocks
from bayesnorm.jit import summing_jit

# A point is a vector's coordinates, followed by these. The first four show if it is usual.
_LENGTHS, _ALONG_MEAN, _COHORT_MEAN, _COHORT_SD, _COUNT = 0, 3, 4, 5, 6
_JUDGED, _EXTRA = 4, 7
# A pair's features: a cosine, a distance and the lengths under each whitening; and then these.
COHORT_LEVEL, S_NORM, MATURITY = range(9, 12)
FEATURES = 12


@dataclass(frozen=True, eq=False)
class Space:
    """Describes vectors as points, and pairs of points by their features.

    Attributes
    ----------
    centre
        The mean embedding.
    matrix
        Takes a centred vector to its coordinates, its component along the mean, and its products
        with the cohort.
    scales
        By whitening, the weight of each coordinate in a product.
    usual
        The least and the greatest lengths and component along the mean: of a probe, and then of an
        enrolled sample.
    floor
        No vector's best cohort scores count as lower or narrower than this.
    """

    centre: np.ndarray
    matrix: np.ndarray
    scales: np.ndarray
    usual: Floats = field(default_factory=lambda: np.tile([[-np.inf], [np.inf]], (2, 1, _JUDGED)))
    floor: Floats = field(default_factory=lambda: np.array([-np.inf, 1e-6]))

    @classmethod
    def learn(cls, vectors: np.ndarray, person: Integers, scatter: Floats) -> Self:
        """`scatter` is what `within_scatter` gives for these samples, which are in random order."""
        centre, size = vectors.mean(axis=0, dtype=float), vectors.shape[1]
        variances, axes = np.linalg.eigh(scatter)
        # The posterior mean under an isotropic prior that weighs as many samples as there are axes.
        freedom, usual = len(person) - len(np.unique(person)), np.trace(scatter) / size or 1.0
        variances = np.maximum(variances, 0) + usual * size / max(freedom, 1)
        scales = (variances / variances.mean()) ** -np.array(WHITENING)[:, None]
        turn = pd.Series(person).groupby(person).cumcount()  # so that few people repeat
        cohort = (vectors[np.argsort(turn, kind="stable")[:VERIFIER_COHORT]] - centre) @ axes
        cohort /= np.sqrt(cohort**2 @ scales[1] + 1e-300)[:, None]
        along = centre / (np.linalg.norm(centre) or 1)
        matrix = np.column_stack([axes, along, axes @ (cohort * scales[1]).T])
        return cls(centre.astype(np.float32), matrix.astype(np.float32), scales.astype(np.float32))

    def statistics(self, vectors: np.ndarray) -> Floats:
        """What `floored` and `judging` take, of samples that this space was not learned from."""
        parts = (self.probe_points(vectors[rows]) for rows in blocks(*vectors.shape))
        return np.concatenate([points[:, -_EXTRA:].astype(float) for points in parts])

    def floored(self, statistics: Floats) -> Self:
        """A vector unlike the cohort scores low against it, and must gain little by that."""
        cohort = statistics[:, [_COHORT_MEAN, _COHORT_SD]]
        return replace(self, floor=np.nanquantile(cohort, RARE_COHORT, axis=0))

    def judging(self, statistics: Floats, vectors: np.ndarray) -> Self:
        """The space that takes as usual what lies near those samples, or among its own `vectors`.

        Whitening shortens the samples that it was learned from, and their people must pass too.
        """
        judged = [x[:, :_JUDGED] for x in (statistics, self.statistics(vectors))]
        margins = np.outer(USUAL_MARGINS, np.nanmax(judged[0], 0) - np.nanmin(judged[0], 0) + 1e-3)
        low, high = (end(np.concatenate(judged), axis=0) for end in (np.nanmin, np.nanmax))
        return replace(self, usual=np.stack([low - margins, high + margins], axis=1))

    def points(self, vectors: np.ndarray, counts: Integers) -> np.ndarray:
        """A row for each mean of so many enrolled samples. It is NaN for one that is not usual."""
        centred = np.subtract(vectors, self.centre, dtype=np.float32)
        # For a template's two rows, BLAS is several times quicker with one at a time.
        products = (
            (centred[:, None] @ self.matrix)[:, 0] if len(counts) == 2 else centred @ self.matrix
        )
        return _points(products, counts, self.scales, self.usual, self.floor)

    def probe_points(self, vectors: np.ndarray) -> np.ndarray:
        """`points` of probes, which have a count of 0."""
        return self.points(vectors, np.zeros(len(vectors), int))

    def features(
        self, templates: np.ndarray, probes: np.ndarray, rows: Integers, others: Integers
    ) -> Floats:
        """Of the templates at `rows` against the probes at `others`: by pair, state and feature.

        A template has two points in a row, those of its enrolment and of its present state.
        """
        return _features(templates, probes, rows, others, self.scales)

    def all_features(self, templates: np.ndarray, probes: np.ndarray) -> Floats:
        """`features` of every template against every probe."""
        return _all_features(templates, probes, self.scales)


def within_scatter(vectors: np.ndarray, person: Integers) -> Floats:
    """The sum of the outer products of the samples' departures from their person's mean."""
    means = pd.DataFrame(vectors, copy=False).groupby(person).mean()
    row, scatter = means.index.get_indexer(person), np.zeros((vectors.shape[1],) * 2)
    for block in blocks(*vectors.shape):
        departures = vectors[block] - means.to_numpy()[row[block]].astype(float)
        scatter += departures.T @ departures
    return scatter


@summing_jit
def _points(
    products: np.ndarray, counts: Integers, scales: np.ndarray, usual: Floats, floor: Floats
) -> np.ndarray:
    size = scales.shape[1]
    points = np.empty((len(products), size + _EXTRA), np.float32)
    for i in range(len(products)):
        own, extra, cohort = points[i, :size], points[i, size:], products[i, size + 1 :]
        for k in range(size):
            own[k] = products[i, k]
        for j in range(len(scales)):
            extra[_LENGTHS + j] = np.log(_product(own, own, scales[j])) / 2
        extra[_ALONG_MEAN], extra[_COUNT] = products[i, size], counts[i]
        mean, sd = _moments_above(cohort, np.float32(-np.inf))
        top, spread = _moments_above(cohort, np.float32(mean + COHORT_TAIL * sd))
        length = np.exp(extra[_LENGTHS + 1])
        extra[_COHORT_MEAN] = max(top / length, floor[0])
        extra[_COHORT_SD] = max(spread / length, floor[1])
        low, high = usual[min(counts[i], 1)]
        for j in range(_JUDGED):
            is_mean = counts[i] > 1 and j < _ALONG_MEAN  # which is shorter than a sample
            if not (extra[j] <= high[j] and (is_mean or extra[j] >= low[j])):
                points[i] = np.nan
    return points


@summing_jit
def _moments_above(values: np.ndarray, level: Any) -> tuple[Any, Any]:
    """The mean and deviation of the values that reach `level`, or of none."""
    count = total = squares = np.float32(0)
    for k in range(len(values)):
        counted = np.float32(values[k] >= level)
        count += counted
        total += counted * values[k]
        squares += counted * values[k] * values[k]
    if not count:
        return level, 0.0
    return total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))


@summing_jit
def _product(first: np.ndarray, second: np.ndarray, scale: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(scale)):
        total += first[k] * second[k] * scale[k]
    return total


@summing_jit
def _features(
    templates: np.ndarray, probes: np.ndarray, rows: Integers, others: Integers, scales: np.ndarray
) -> Floats:
    size, found = scales.shape[1], np.empty((len(rows), 2, FEATURES))
    for i in range(len(rows)):
        for state in range(2):
            template, probe, out = (
                templates[2 * rows[i] + state],
                probes[others[i]],
                found[i, state],
            )
            first, second = template[size:], probe[size:]
            for j in range(len(scales)):
                both, gap = first[j] + second[j], first[j] - second[j]
                out[j] = cosine = _product(template, probe, scales[j]) * np.exp(-both)
                # The floor keeps a sample that is compared with itself finite.
                out[3 + j] = -both - np.log(2 * (np.cosh(gap) - cosine) + 1e-4)
                out[6 + j] = both
            out[COHORT_LEVEL] = -first[_COHORT_MEAN] - second[_COHORT_MEAN]
            out[S_NORM] = (out[1] - first[_COHORT_MEAN]) / first[_COHORT_SD]
            out[S_NORM] += (out[1] - second[_COHORT_MEAN]) / second[_COHORT_SD]
            out[MATURITY] = 1 - 1 / first[_COUNT]
    return found


@summing_jit
def _all_features(templates: np.ndarray, probes: np.ndarray, scales: np.ndarray) -> Floats:
    pairs = np.arange(len(templates) // 2 * len(probes))
    return _features(templates, probes, pairs // len(probes), pairs % len(probes), scales)
