"""What a normalisation method must supply, and the quadratic curves that several of them use."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import LEAST_SLOPE
from bayesnorm.data.axis import HUGE, Axis
from bayesnorm.data.block import Block
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments
from bayesnorm.model.conjugate import Population
from bayesnorm.model.held_out import HeldOut


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """Turns a model's statistics into a curve, which is one row of numbers, and reads curves.

    `population` is a point estimate of the hierarchical model's parameters, on the axis of
    `values`. It gives each model a predictive distribution, for per-model thresholds and risks.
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

    def later_scores(self, trials: HeldOut, values: Floats) -> Floats:
        """The trials' raw scores, with `values` in place of those that had siblings."""
        return np.where(trials.siblings, self.scores(values), trials.trials["score"])

    @abstractmethod
    def moments(self, block: Block, values: Floats) -> Moments:
        """The statistics of the block's models, given its `values` less any covariates' shifts."""

    @abstractmethod
    def curves(self, moments: Moments, block: Block | None = None) -> np.ndarray:
        """A curve per model. `block` has the same models' trials, if they are all at hand."""

    @abstractmethod
    def read(self, curves: np.ndarray, scores: Floats, codes: Integers, rows: Integers) -> Floats:
        """Normalise each score with the curve in row `rows[code]`."""

    @abstractmethod
    def held_out(self, trials: HeldOut, read: Callable[[Floats], Floats]) -> Floats:
        """Each trial normalised by a curve made without it. `read` applies the fitted curves."""

    def notes(self, block: Block) -> dict[str, Floats]:
        """Columns that `held_out` will need, and that only the block's trials can give."""
        return {}

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What to save as JSON, beyond the name, the axis and the population."""

    def all_settings(self) -> dict[str, Any]:
        population = np.array(self.population).tolist()
        shared = {"method": self.name, "axis": asdict(self.axis), "population": population}
        return self.settings() | shared

    @classmethod
    @abstractmethod
    def restore(cls, axis: Axis, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        """The inverse of `settings` and `groups`."""

    def groups(self) -> dict[str, Any]:
        """What to save as netCDF groups."""
        return {}


class Curve(NamedTuple):
    """With d = y - origin: (a d + b) d + c between low and high, and a straight line beyond."""

    origin: Any
    b: Any = 1.0
    a: Any = 0.0
    c: Any = 0.0
    low: Any = -HUGE
    high: Any = HUGE
    beyond: Any = 0.0

    def __call__(self, similarity: Floats) -> Floats:
        offset = np.clip(similarity, -HUGE, HUGE) - self.origin
        inside = np.clip(offset, self.low, self.high)
        return (self.a * inside + self.b) * inside + self.c + self.beyond * (offset - inside)


def log_ratio(mean: Floats, variance: Floats, monotone: bool) -> Curve:
    """The MS-LLR paper's eq. 1. Held monotone, it leaves the parabola where that stops rising."""
    gap, (impostor, genuine) = mean[:, GENUINE] - mean[:, IMPOSTOR], variance.T
    a, b = (1 / impostor - 1 / genuine) / 2, gap / genuine
    c = (np.log(impostor / genuine) - gap * b) / 2
    if not monotone:
        return Curve(mean[:, IMPOSTOR], b, a, c)
    least = LEAST_SLOPE / np.sqrt(impostor)
    turn = (least - b) / np.where(a == 0, 1, 2 * a)
    # Equal variances give a line, and so does a model whose impostors outscore its owner.
    flat = (a == 0) | (gap <= 0)
    low = np.where(flat, -HUGE, np.where(a > 0, turn, -HUGE))
    high = np.where(flat, HUGE, np.where(a < 0, turn, HUGE))
    slope, level = np.where(flat, np.maximum(b, least), b), np.where(gap <= 0, np.minimum(c, 0), c)
    return Curve(mean[:, IMPOSTOR], slope, np.where(flat, 0, a), level, low, high, least)
