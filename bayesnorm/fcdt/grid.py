"""The surface on a grid of password length and training frames, and the look-up between nodes."""

from bisect import bisect_right
from math import log
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats
from bayesnorm.constants import SURFACE_DRIFT, SURFACE_REACH, TREND_RATE
from bayesnorm.errors import InputError, OutOfRangeError
from bayesnorm.fcdt import surface
from bayesnorm.fcdt.surface import Axes, coordinates
from bayesnorm.trials.alignment import aligned

_TREND_AT = surface.probit(TREND_RATE)


class Grid:
    """Standardised thresholds, with a row for each password length and a column for each ratio.

    The polynomial is trusted only where there were data. Beyond them the edge's value is kept, the
    polynomial may only add caution, and a margin grows with the distance.
    """

    def __init__(
        self, axes: Axes, centre: Floats, coefficients: Floats, lack_of_fit: Floats
    ) -> None:
        self.x, self.y = axes.nodes()
        x, y = np.meshgrid(self.x, self.y, indexing="ij")
        near_x, near_y = axes.nearest(x, y)
        points, index = np.unique((near_x + 1j * near_y).ravel(), return_inverse=True)
        self._design, self._index = axes.design(points.real, points.imag), index.reshape(x.shape)
        self._coefficients, self.estimate = coefficients.T, centre
        self.level_sd = float(coefficients[:, 0].std() / np.exp(centre[surface.SCALE][0]))
        self._misfit = lack_of_fit * np.random.default_rng(0).standard_normal(len(lack_of_fit))

        def trend(y: Floats) -> Floats:
            beyond = surface.threshold(self.estimate, axes.design(x, y), _TREND_AT)
            return beyond - self.centre(_TREND_AT)

        # Fewer frames never need a higher threshold, so on that side only the lower edge moves.
        above = np.maximum(y, near_y)
        self._rise, self._fall = np.maximum(trend(above), 0), np.minimum(trend(y), 0)
        self._drift_up, self._drift_down = (
            SURFACE_DRIFT * np.hypot(x - near_x, asked - near_y) for asked in (above, y)
        )

    def centre(self, z: float) -> Floats:
        """The point estimate of the surface, at the nearest calibrated points."""
        return surface.threshold(self.estimate, self._design, z)[self._index]

    def quantiles(self, z: float, levels: list[float]) -> Floats:
        """Posterior quantiles of the true threshold, at the nearest calibrated points."""
        draws = surface.threshold(self._coefficients, self._design, z) + self._misfit
        return np.quantile(draws, levels, axis=1)[:, self._index]

    def upper(self, values: Floats, confidence: float) -> Floats:
        """Carry an upper bound outwards, and never let it fall as frames are added."""
        margin = max(surface.probit(1 - confidence), 0) * self._drift_up
        rising = np.maximum.accumulate(values, axis=1)
        return np.maximum.accumulate(rising + self._rise + margin, axis=1)

    def lower(self, values: Floats, confidence: float) -> Floats:
        """Carry a lower bound outwards."""
        return values + self._fall - surface.probit(1 - confidence) * self._drift_down


ROUNDING = 1e-9
_PLAIN = (float, int, str, type(None))


class Table:
    """Bilinear in x, the log of the password length, and y, the log of frames over length.

    `values` has one such grid, or several layers of them.
    """

    def __init__(self, x: Floats, y: Floats, values: Floats) -> None:
        self.x, self.y = np.array(x, float), np.array(y, float)
        self.values = np.array(values, float, ndmin=3)
        for array in (self.x, self.y, self.values):
            array.flags.writeable = False
        # One login asks for one value, where Python's own floats beat arrays many times over.
        self._lists = self.x.tolist(), self.y.tolist(), self.values.tolist()

    def at(self, length: ArrayLike, frames: ArrayLike, layer: Any = -1) -> Any:
        """A float for numbers, and otherwise an array of the arguments' broadcast shape."""
        number = (int, float, np.integer)
        if isinstance(length, number) and isinstance(frames, number) and length > 0 and frames > 0:
            xs, ys, layers = self._lists
            x, y = log(length), log(frames / length or 5e-324)
            if xs[0] <= x < xs[-1] and ys[0] <= y < ys[-1] and type(layer) is int:
                i, j, values = bisect_right(xs, x) - 1, bisect_right(ys, y) - 1, layers[layer]
                corners = values[i][j], values[i][j + 1], values[i + 1][j], values[i + 1][j + 1]
                across, up = (x - xs[i]) / (xs[i + 1] - xs[i]), (y - ys[j]) / (ys[j + 1] - ys[j])
                return _blend(*corners, across, up)
        place = require_in_range(self.x, self.y, *sizes(length, frames))
        (row, right), (column, top) = locate(self.x, place[0]), locate(self.y, place[1])
        a, b, c, d = (self.values[layer, row + i, column + j] for i in (0, 1) for j in (0, 1))
        found = _blend(a, b, c, d, right, top)
        return found if found.ndim else float(found)


def require_in_range(
    x_nodes: Floats, y_nodes: Floats, length: Floats, frames: Floats
) -> tuple[Floats, Floats]:
    """The x and y of these sizes, which must lie on the grid."""
    x, y = coordinates(length, frames)
    names = "password_length", "training_frames / password_length"
    for name, asked, nodes in zip(names, (x, y), (x_nodes, y_nodes), strict=True):
        outside = (asked < nodes[0] - ROUNDING) | (asked > nodes[-1] + ROUNDING)
        if outside.any():
            low, high = np.exp(nodes[[0, -1]])
            raise OutOfRangeError(
                f"{name} is {np.exp(asked[outside][0]):.4g}, far outside the calibrated "
                f"{low * SURFACE_REACH:.4g} to {high / SURFACE_REACH:.4g}. Answers reach from "
                f"{low:.4g} to {high:.4g}; for more, fit on trials of such models."
            )
    return x, y


def paired(*arguments: Any) -> Any:
    """The arguments, with Series and DataArrays paired by their labels."""
    if all(isinstance(argument, _PLAIN) for argument in arguments):
        return arguments
    return tuple(aligned(dict(enumerate(arguments))).values())


def sizes(length: ArrayLike, frames: ArrayLike) -> tuple[Floats, Floats]:
    """A query's password lengths and training frames, checked and broadcast."""
    try:
        first, second = np.broadcast_arrays(np.asarray(length, float), np.asarray(frames, float))
    except (TypeError, ValueError):
        raise InputError(
            "password_length and training_frames must be numbers, or arrays of matching shapes."
        ) from None
    for name, values in (("password_length", first), ("training_frames", second)):
        if (bad := ~((values > 0) & (values < np.inf))).any():
            raise InputError(f"{name} must be a positive number, not {values[bad][0]:g}.")
    return first, second


def locate(nodes: Floats, asked: Floats) -> tuple[Any, Floats]:
    """The node below each value, and how far towards the next it lies."""
    index = np.clip(np.searchsorted(nodes, asked, side="right") - 1, 0, len(nodes) - 2)
    return index, np.clip((asked - nodes[index]) / (nodes[index + 1] - nodes[index]), 0, 1)


def _blend(a: Any, b: Any, c: Any, d: Any, across: Any, up: Any) -> Any:
    """Across first, so that rounding never makes a level stretch of frames dip."""
    low, high = a + across * (c - a), b + across * (d - b)
    return low + up * (high - low)
