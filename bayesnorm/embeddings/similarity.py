"""Compute cosine similarities and Euclidean or Hamming distances, in blocks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnorm.arguments import Floats, Integers
from bayesnorm.errors import InputError
from bayesnorm.jit import summing_jit

METRICS = ("cosine", "euclidean", "hamming")
BLOCK_SCORES = 2**21


def blocks(rows: int, width: int, cells: int | None = None) -> Iterator[slice]:
    """Cut `rows` rows of `width` cells into slices of about `cells` cells each."""
    step = max((cells or BLOCK_SCORES) // max(width, 1), 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


@dataclass(frozen=True)
class Metric:
    """A way to compare vectors, which must pass through `prepared` first.

    The Hamming distance is the share of bits that differ. Bits are held as -1 and +1, so that it
    follows from a product, and the mean of several codes gives the mean of their distances.
    """

    name: str

    def __post_init__(self) -> None:
        if self.name not in METRICS:
            raise InputError(f"metric must be one of {', '.join(METRICS)}, not {self.name!r}.")

    @classmethod
    def suiting(cls, vectors: np.ndarray, name: str | None) -> Self:
        """Return the metric of that name. The default is the cosine, unless it may be wrong."""
        is_bytes = vectors.dtype.kind == "u" or vectors.dtype == np.int8
        if not is_bytes and vectors.dtype.kind == "i":  # as bytes are after a trip through text
            is_bytes = vectors.min() >= 0 and 127 < vectors.max() <= 255
        if name is None and is_bytes and (vectors.max() > 1 or vectors.min() < -1):
            raise InputError(
                f"These embeddings are {vectors.dtype}, so they may be packed bits or quantised "
                'numbers. Name the metric: "hamming" for bits, else "cosine" or "euclidean" '
                "(metric=, --metric)."
            )
        return cls(name or "cosine")

    @property
    def distance(self) -> bool:
        return self.name != "cosine"

    @property
    def _is_euclidean(self) -> bool:
        return self.name == "euclidean"

    def prepared(self, vectors: np.ndarray) -> np.ndarray:
        """Return the vectors as this metric compares them, with NaN in place of an empty one."""
        if not self.distance:
            return _unit_rows(as_floats(vectors))
        empty = ~np.any(vectors, axis=1, keepdims=True)
        # In float32, a short Euclidean distance would be lost in rounding.
        vectors = _signs(vectors) if self.name == "hamming" else vectors.astype(float, copy=False)
        return np.where(empty, np.nan, vectors) if empty.any() else vectors

    def rescaled(self, vectors: np.ndarray) -> np.ndarray:
        """Scale prepared vectors, or their means, to unit length if this is the cosine."""
        return vectors if self.distance else _unit_rows(vectors)

    def _of_products(self, scores: np.ndarray, bits: int) -> np.ndarray:
        return (bits - scores) / np.float64(2 * bits) if self.name == "hamming" else scores

    def matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Score every row of `left` against every row of `right`."""
        scores = left @ right.T
        if self._is_euclidean:
            scores *= -2
            scores += _dots(left, left)[:, None]
            scores += _dots(right, right)
            np.sqrt(np.maximum(scores, 0, out=scores), out=scores)
        return self._of_products(scores, left.shape[1])

    def paired(
        self, left: np.ndarray, right: np.ndarray, rows: Integers, others: Integers
    ) -> Floats:
        """Score `left[rows]` against `right[others]`, in blocks that fit the processor's cache."""
        scores = np.empty(len(rows))
        for block in blocks(len(rows), left.shape[1], 2**16):
            first, second = left.take(rows[block], axis=0), right.take(others[block], axis=0)
            if self._is_euclidean:
                first -= second
                scores[block] = np.sqrt(_dots(first, first))
            else:
                scores[block] = _dots(first, second)
        return self._of_products(scores, left.shape[1])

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

    def among_others(self, cohort: np.ndarray, people: Integers, top: int) -> Floats:
        """Return each cohort vector's `moments` and `top_mean` against other people's vectors."""
        found, sign = np.empty((3, len(cohort))), 1 if self.distance else -1
        for block in blocks(len(cohort), len(cohort)):
            scores = self.matrix(cohort[block], cohort).astype(np.float64)
            scores[people[block, None] == people] = np.nan
            best = sign * np.partition(sign * scores, top - 1, axis=1)[:, :top]  # NaN sorts last
            found[:, block] = np.nanmean(scores, 1), np.nanstd(scores, 1), np.nanmean(best, 1)
        return found


@summing_jit
def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    """A row of zeros becomes NaN."""
    rows = np.empty(vectors.shape, vectors.dtype)
    for i in range(len(rows)):
        squares = 0.0
        for k in range(rows.shape[1]):
            squares += np.float64(vectors[i, k]) ** 2
        scale = 1 / np.sqrt(squares)
        for k in range(rows.shape[1]):
            rows[i, k] = vectors[i, k] * scale
    return rows


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)


def as_floats(vectors: np.ndarray) -> np.ndarray:
    return vectors.astype(np.float32 if vectors.itemsize <= 4 else np.float64, copy=False)


def _signs(codes: np.ndarray) -> np.ndarray:
    """Return bits as -1 and +1, given as 0 and 1, as -1 and +1, or packed into integers."""
    values = set(np.unique(codes[codes.any(axis=1, keepdims=True) & ~np.isnan(codes)]).tolist())
    if not (values <= {0, 1} or values <= {-1, 1}):
        if codes.dtype.kind == "f":
            raise InputError("The Hamming distance needs bits, or integers that hold packed bits.")
        is_byte = 0 <= min(values) <= max(values) < 256 and codes.dtype.kind == "i"
        codes = np.unpackbits(codes.astype(np.uint8) if is_byte else codes.view(np.uint8), axis=1)
    return np.where(np.isnan(codes), np.nan, np.where(codes > 0, 1, -1)).astype(np.float32)
