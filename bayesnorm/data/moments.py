"""Sufficient statistics of each model's scores, which merge by addition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesnorm.arguments import Flags, Floats, Integers

LABELS = ("impostor", "genuine")
IMPOSTOR, GENUINE = 0, 1


def cell_of(model: Integers, label: Integers | Flags) -> Integers:
    """A cell is one class of one model. Only this module knows how cells are numbered."""
    return 2 * model + label


def by_label(per_cell: np.ndarray) -> np.ndarray:
    """Values whose last axis is the cell, with that axis split into model and label."""
    return per_cell.reshape(*per_cell.shape[:-1], per_cell.shape[-1] // 2, 2)


@dataclass(frozen=True)
class Moments:
    """Clusters of trials, summed over those of one size in one cell.

    Rows are sorted by cell, and every cell has at least one, even if it counts no cluster.
    """

    cell: Integers
    size: Floats  # trials in each cluster
    count: Floats  # clusters
    total: Floats  # sum of the clusters' means
    squares: Floats  # sum of their squared means
    within: Floats  # sum of squares about each cluster's own mean

    @classmethod
    def empty(cls, models: int) -> Self:
        return cls(np.arange(2 * models), np.ones(2 * models), *np.zeros((4, 2 * models)))

    @classmethod
    def of_clusters(cls, models: int, cell: Integers, size: Floats, *sums: Floats) -> Self:
        """`sums` are each cluster's `total`, `squares` and `within`."""
        span = int(size.max(initial=1)) + 1
        vacant = np.flatnonzero(np.bincount(cell, minlength=2 * models) == 0)
        keys = np.concatenate([cell * span + size.astype(np.int64), vacant * span + 1])
        rows, row = np.unique(keys, return_inverse=True)
        columns = (
            np.bincount(row[: len(cell)], values, len(rows)).astype(float)
            for values in (None, *sums)
        )
        return cls(rows // span, (rows % span).astype(float), *columns)

    @classmethod
    def merge(cls, parts: Sequence[tuple[Self, Integers]]) -> Self:
        """Join tables, each given with the new positions of its models."""
        moved = [
            replace(part, cell=cell_of(position[part.cell // 2], part.label))
            for part, position in parts
        ]
        columns = [np.concatenate(column) for column in zip(*map(cls.columns, moved), strict=True)]
        return cls._sorted(columns)

    def joined(self, other: Self, positions: Integers) -> Self:
        """With the models of `other` at these positions."""
        moved = replace(other, cell=cell_of(positions[other.cell // 2], other.label))
        return self._sorted(list(map(np.append, self.columns(), moved.columns())))

    @classmethod
    def _sorted(cls, columns: list[np.ndarray]) -> Self:
        if (columns[0][1:] >= columns[0][:-1]).all():
            return cls(*columns)
        order = np.argsort(columns[0], kind="stable")
        return cls(*(column[order] for column in columns))

    @classmethod
    def restore(cls, group: Any) -> Self:
        return cls(**{name: np.asarray(column) for name, column in group.items()})

    def columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]

    @property
    def models(self) -> int:
        return (int(self.cell[-1]) + 1) // 2 if len(self.cell) else 0

    @property
    def label(self) -> Integers:
        return self.cell % 2

    @property
    def cell_label(self) -> Integers:
        return np.tile([IMPOSTOR, GENUINE], self.models)

    @property
    def impostor_cell(self) -> Integers:
        """For each cell, its model's impostor cell."""
        return np.arange(IMPOSTOR, 2 * self.models, 2).repeat(2)

    @cached_property
    def _starts(self) -> Integers:
        return np.searchsorted(self.cell, np.arange(2 * self.models + 1))

    def row_of(self, cell: Integers, size: Floats) -> Integers:
        """The row that counts each of these clusters, in a table that `of_clusters` made."""
        span = self.size.max() + 1
        return np.searchsorted(self.cell * span + self.size, cell * span + size)

    def by_cell(self, values: Floats) -> Floats:
        """Sum values per row, along the last axis, into values per cell."""
        return np.add.reduceat(values, self._starts[:-1], axis=-1)

    def take(self, models: Integers) -> Self:
        """The table of these models alone, in this order."""
        first = self.cell.searchsorted(2 * models)
        lengths = self.cell.searchsorted(2 * models + 2) - first
        position = np.repeat(np.arange(len(models)), lengths)
        rows = np.arange(len(position)) + (first - np.cumsum(lengths) + lengths)[position]
        _, *others = (column[rows] for column in self.columns())
        return type(self)(cell_of(position, self.cell[rows] % 2), *others)

    def only(self, labels: Sequence[int]) -> Self:
        """The same models, without their scores of any other class."""
        kept = np.isin(self.label, labels)
        return type(self)(self.cell, self.size, *(column * kept for column in self.columns()[2:]))

    def mapped(self, slope: float, offset: Floats) -> Self:
        """The table that the scores would give, times `slope` and plus their cell's `offset`."""
        more = offset[self.cell]
        total = slope * self.total + more * self.count
        squares = slope**2 * self.squares + more * (slope * self.total + total)
        return replace(self, total=total, squares=squares, within=slope**2 * self.within)

    def chunks(self, models: int) -> Iterator[Self]:
        """Consecutive tables of at most so many models."""
        for start in range(0, self.models, models):
            yield self.take(np.arange(start, min(start + models, self.models)))

    @cached_property
    def trials(self) -> Floats:
        """Trials in each cell."""
        return self.by_cell(self.size * self.count)

    @cached_property
    def clusters(self) -> Floats:
        """Clusters in each cell."""
        return self.by_cell(self.count)
