"""The one monotone warp that makes every model's scores as Gaussian as it can.

Taken at face value, a pile is a class with no variance, and everything else an outlier. Here the
pile moves to where its scores would lie on average, and keeps the variance that they would have.

It is a Yeo-Johnson transform of the standardised score. Its power is estimated before sampling
and then frozen, because the sufficient statistics depend on it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numba
import numpy as np
from scipy.special import ndtri

from bayesnorm.arguments import Floats
from bayesnorm.constants import (
    FINEST_RESOLUTION,
    LEAST_PILE,
    LEAST_PILE_SHARE,
    MOST_PILE_SHARE,
    PILE_WIDTH,
    USUAL_CLASS_SD,
    WARP_POWER_SD,
    WARP_POWERS,
)
from bayesnorm.data.axis import HUGE
from bayesnorm.data.block import Block
from bayesnorm.data.moments import Moments
from bayesnorm.io.onnx import Value
from bayesnorm.jit import jit
from bayesnorm.model.mode import best_population


class Pile(NamedTuple):
    """Scores beyond `edge` move by `shift`, which points outward, and hide `variance`."""

    edge: float
    shift: float
    variance: float

    def holds(self, standard: Floats) -> np.ndarray:
        return (standard - self.edge) * self.shift >= 0


def find_pile(scores: Floats, extreme: float, side: int, step: float) -> Pile | None:
    """One class's pile at the `extreme` of all scores, on the high (+1) or low (-1) `side`.

    Its edge is a multiple of `step`.
    """
    outward, end = side * scores, side * extreme
    edge = np.floor((end - PILE_WIDTH) / step) * step
    piled = outward >= edge
    if piled.mean() < LEAST_PILE_SHARE or piled.sum() < LEAST_PILE:
        return None
    share, sd = min(piled.mean(), MOST_PILE_SHARE), USUAL_CLASS_SD
    depth = -ndtri(share)
    if share < MOST_PILE_SHARE:
        sd = (end - np.median(outward[~piled])) / (depth - ndtri((1 - share) / 2))
    mills = np.exp(-(depth**2) / 2) / np.sqrt(2 * np.pi) / share
    shift, variance = sd * (mills - depth), sd**2 * (1 - mills * (mills - depth))
    return Pile(float(side * edge), float(side * shift), float(variance))


# Standard units. A score further out counts in a fit as if it lay here.
REACH = 10.0
_KNOTS = np.linspace(-REACH, REACH, 2561)
_PER_UNIT = (len(_KNOTS) - 1) / (2 * REACH)
# Sums of values on this grid are exact, so row order and the scores' unit leave no rounding error
# for the sampler to amplify.
_GRAIN = 2.0**-16


@numba.njit(inline="always")
def interpolate(table: Floats, first: np.uint64, steps: int, position: float) -> float:
    """Linear interpolation in `table[first : first + steps + 1]`, at 0 <= position <= steps."""
    step = min(int(position), steps - 1)
    index = first + np.uint64(step)  # unsigned, which spares Numba the test for a negative index
    left = np.float64(table[index])
    return left + (position - step) * (np.float64(table[index + np.uint64(1)]) - left)


@jit
def warp_in_place(table: Floats, values: Floats, scratch: Floats) -> None:
    """Warp standardised scores."""
    trials = range(np.uint64(len(values)))
    for i in trials:
        inside = np.fmin(np.fmax(values[i], -REACH), REACH)
        scratch[i] = (inside + REACH) * _PER_UNIT
        values[i] -= inside
    for i in trials:
        beyond = values[i]
        values[i] = interpolate(table, np.uint64(0), len(table) - 1, scratch[i])
        if beyond:  # a wild score must not buy a wild LLR
            values[i] += np.copysign(np.log1p(abs(beyond)), beyond)


@dataclass(frozen=True)
class Warp:
    """`power` 1 is no bend. `resolution` is the step between tied or integer scores."""

    power: float
    resolution: float
    piles: tuple[Pile, ...]

    @classmethod
    def learn(cls, sample: Block, standard: Floats, *, bend: bool = True) -> Self:
        """Maximise the model's marginal likelihood, with the two classes given equal weight.

        Counted trial by trial, the impostors would outvote the genuine scores a hundred to one.
        """
        from scipy.interpolate import CubicSpline

        standard = on_grain(np.clip(standard, -REACH, REACH))
        gaps = np.diff(np.unique(standard))
        resolution = max(float(np.median(gaps)) if len(gaps) else 0, FINEST_RESOLUTION)
        piles = (
            find_pile(standard[~sample.genuine], standard.min(), -1, 1 / _PER_UNIT),
            find_pile(standard[sample.genuine], standard.max(), 1, 1 / _PER_UNIT),
        )
        straight = cls(1.0, resolution, tuple(filter(None, piles)))
        if not bend:
            return straight
        counts, moved = np.bincount(sample.genuine), straight._moved(standard)
        weight = counts.min() / counts
        stretch = weight @ np.bincount(sample.genuine, np.sign(moved) * np.log1p(np.abs(moved)))
        log_posterior = [
            best_population(replace(straight, power=power).moments(sample, standard), weight)[1]
            + (power - 1) * stretch
            - ((power - 1) / WARP_POWER_SD) ** 2 / 2
            for power in WARP_POWERS
        ]
        powers = np.linspace(WARP_POWERS[0], WARP_POWERS[-1], 61).round(2)
        return replace(
            straight, power=float(powers[CubicSpline(WARP_POWERS, log_posterior)(powers).argmax()])
        )

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        piles = tuple(Pile(*pile) for pile in settings["piles"])
        return cls(settings["power"], settings["resolution"], piles)

    @cached_property
    def table(self) -> Floats:
        """The transform at even knots. Looking it up costs a tenth of raising to a power."""
        knots = self._moved(_KNOTS)
        power = np.maximum(np.where(knots > 0, self.power, 2 - self.power), 1e-12)
        return np.sign(knots) * np.expm1(power * np.log1p(np.abs(knots))) / power

    def __call__(self, standard: Floats) -> Floats:
        values = np.array(standard, float, order="C").ravel()
        warp_in_place(self.table, values, np.empty_like(values))
        return values.reshape(np.shape(standard))

    def applied_in(self, standard: Value) -> Value:
        """The warp, as nodes of an ONNX graph."""
        graph, inside = standard.graph, standard.clipped(-REACH, REACH)
        beyond, position = standard - inside, (inside + REACH) * _PER_UNIT
        warped = position.interpolated(graph.value(self.table), graph.value(0), len(_KNOTS) - 1)
        return warped + beyond.then("Sign") * (beyond.then("Abs") + 1.0).then("Log")

    def inverse(self, warped: Floats) -> Floats:
        inside = np.clip(warped, self.table[0], self.table[-1])
        beyond = np.expm1(np.minimum(np.abs(warped - inside), np.log(HUGE)))
        return np.interp(inside, self.table, _KNOTS) + np.copysign(beyond, warped)

    def values(self, standard: Floats) -> Floats:
        """The warped scores as a fit counts them."""
        return on_grain(self(np.clip(standard, -REACH, REACH)))

    def moments(self, block: Block, standard: Floats, adjusted: Floats | None = None) -> Moments:
        """The block's statistics, with the variance that rounding and saturation hid put back.

        They are of its `values`, unless those have been `adjusted` for covariates.
        """
        values = self.values(standard) if adjusted is None else adjusted
        hidden = np.full(len(standard), self.resolution**2 / 12)
        for pile in self.piles:
            centre = pile.edge + pile.shift
            slope = (1 + abs(centre)) ** (np.sign(centre) * (self.power - 1))
            hidden[pile.holds(standard)] += pile.variance * slope**2
        return block.moments(values, np.ceil(hidden / _GRAIN**2) * _GRAIN**2)

    def _moved(self, standard: Floats) -> Floats:
        return standard + sum(pile.shift * pile.holds(standard) for pile in self.piles)


def on_grain(values: Floats) -> Floats:
    return np.rint(values / _GRAIN) * _GRAIN
