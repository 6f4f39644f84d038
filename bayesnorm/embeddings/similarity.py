"""Compute cosine similarities and Euclidean distances, in blocks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesnorm.arguments import Floats, Integers
from bayesnorm.errors import InputError

METRICS = ("cosine", "euclidean")
BLOCK_SCORES = 2**21


def blocks(rows: int, width: int, cells: int | None = None) -> Iterator[slice]:
    """Cut `rows` rows of `width` cells into slices of about `cells` cells each."""
    step = max((cells or BLOCK_SCORES) // max(width, 1), 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


@dataclass(frozen=True)
class Metric:
    """The cosine or the Euclidean distance. Vectors must pass through `prepared` first."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in METRICS:
            raise InputError(f"metric must be one of {', '.join(METRICS)}, not {self.name!r}.")

    @property
    def distance(self) -> bool:
        return self.name == "euclidean"

    def prepared(self, vectors: np.ndarray) -> np.ndarray:
        """Scale vectors to unit length for the cosine. A zero vector then becomes NaN."""
        if self.distance:  # in float32, a short distance would be lost in the squares' rounding
            return vectors.astype(np.float64, copy=False)
        length = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        return vectors / np.where(length > 0, length, np.nan).astype(vectors.dtype)[:, None]

    def matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Score every row of `left` against every row of `right`."""
        scores = left @ right.T
        if self.distance:
            scores *= -2
            scores += _dots(left, left)[:, None]
            scores += _dots(right, right)
            np.sqrt(np.maximum(scores, 0, out=scores), out=scores)
        return scores

    def paired(
        self, left: np.ndarray, right: np.ndarray, rows: Integers, others: Integers
    ) -> Floats:
        """Score `left[rows]` against `right[others]`, in blocks that fit the processor's cache."""
        scores = np.empty(len(rows))
        for block in blocks(len(rows), left.shape[1], 2**16):
            first, second = left.take(rows[block], axis=0), right.take(others[block], axis=0)
            if self.distance:
                first -= second
            scores[block] = np.sqrt(_dots(first, first)) if self.distance else _dots(first, second)
        return scores

    def moments(self, vectors: np.ndarray, cohort: np.ndarray) -> Floats:
        """Return the mean and standard deviation of each vector's scores against the cohort."""
        found = np.empty((2, len(vectors)))
        if self.distance:
            for block in blocks(len(vectors), len(cohort)):
                scores = self.matrix(vectors[block], cohort)
                found[:, block] = scores.mean(axis=1), scores.std(axis=1)
            return found
        # A cosine is linear in the cohort's vector, so the cohort's mean and covariance suffice.
        centre = cohort.mean(axis=0, dtype=np.float64)
        root = np.linalg.qr((cohort - centre) / np.sqrt(len(cohort)), mode="r")
        factors = np.vstack([centre, root]).astype(vectors.dtype)
        for block in blocks(len(vectors), len(factors)):
            products = vectors[block] @ factors.T
            found[:, block] = products[:, 0], np.sqrt(_dots(products[:, 1:], products[:, 1:]))
        return found

    def top_mean(self, vectors: np.ndarray, cohort: np.ndarray, top: int) -> Floats:
        """Return the mean of each vector's `top` best scores against the cohort."""
        if not self.distance:
            vectors, cohort = (x.astype(np.float32, copy=False) for x in (vectors, cohort))
        found, best = np.empty(len(vectors)), np.s_[:top] if self.distance else np.s_[-top:]
        for block in blocks(len(vectors), len(cohort), 2 * BLOCK_SCORES):
            scores = self.matrix(vectors[block], cohort)
            scores.partition(top - 1 if self.distance else len(cohort) - top, axis=1)
            found[block] = scores[:, best].mean(axis=1)
        return found


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)
