"""What a normalisation method must supply, once the choices that all models share are made."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesnorm.arguments import Floats, Integers
from bayesnorm.statistics.axis import Axis
from bayesnorm.statistics.block import Block
from bayesnorm.statistics.conjugate import Belief, Population, update
from bayesnorm.statistics.moments import Moments

# Nats per impostor deviation. A repaired stretch still rises, so every threshold can be reached.
LEAST_SLOPE = 0.05


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """Turns a model's statistics into a curve, which is one row of numbers, and reads curves.

    `population` is one set of the hierarchical model's parameters, on the axis of `values`. It
    gives every method a predictive distribution per model, for per-model thresholds and risks.
    """

    name: str
    axis: Axis
    population: Population

    @property
    def monotone(self) -> bool:
        return True

    def place(self, scores: Floats) -> Floats:
        """Scores on the axis that the statistics are kept on."""
        return self.axis.standard(scores)

    def scores(self, places: Floats) -> Floats:
        """The inverse of `place`."""
        return self.axis.score(places)

    def values(self, scores: Floats) -> Floats:
        """`place` as the statistics count it, which may rein in the wildest scores."""
        return self.place(scores)

    @abstractmethod
    def moments(self, block: Block) -> Moments:
        """The statistics of the block's models."""

    @abstractmethod
    def curves(self, moments: Moments, block: Block | None = None) -> np.ndarray:
        """A curve per model. `block` has the same models' trials, if they are all at hand."""

    @abstractmethod
    def read(self, curves: np.ndarray, scores: Floats, codes: Integers, rows: Integers) -> Floats:
        """Normalise each score with the curve in row `rows[code]`."""

    @abstractmethod
    def optimism(self, held_out: "HeldOut") -> Floats:
        """How each normalised score would change had the curve been made without its cluster."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What to save as JSON, beyond the fields of this base class."""

    def groups(self) -> dict[str, Any]:
        """What to save as netCDF groups."""
        return {}


@dataclass(frozen=True)
class HeldOut:
    """Some trials of a block, and what their models would look like without them."""

    block: Block
    rows: Integers
    values: Floats  # of all the block's trials
    normalized: Floats  # of `rows`
    moments: Moments

    def belief(self, population: Population) -> Belief:
        """Per trial, the belief about its own class of its own model."""
        sums = self.block.held_out_sums(self.values, self.moments, population.rho, self.rows)
        return update(population.select(self.block.cell[self.rows] % 2), sums)
