"""The threshold surface: its axes, its ten coefficients, and the range in which it may be asked.

With x the log of the password length, y the log of training frames over password length, and z the
probit of the target, the threshold is

    location(x, y) + exp(log_scale(x, y)) * bend(z - 2, skew)

The location is quadratic and the log scale linear. `bend` rises for every skew, so a stricter
target never gets a lower threshold, and a score can be mapped back to the z that would accept it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from bayesnorm.arguments import Floats
from bayesnorm.constants import LEAST_VARIATION, MOST_SKEW, SURFACE_REACH
from bayesnorm.data.axis import HUGE
from bayesnorm.errors import InputError
from bayesnorm.fcdt.trials import Impostors, equal_bins

TERMS = (
    *("level", "length", "frames", "length^2", "length*frames", "frames^2"),
    *("scale", "scale:length", "scale:frames", "skew"),
)
LOCATION, SCALE, SKEW = slice(0, 6), slice(6, 9), 9
COMMON = [0, 6, 9]  # the terms that move all models' thresholds alike
PIVOT = 2.0

_PARENTS = ((), (), (), (1,), (1, 2), (2,))
_NODES = 21
_OUTER_NODES = np.log(SURFACE_REACH) * np.arange(1, 5) / 4


def probit(fmr: Any) -> Any:
    return -ndtri(fmr)


def bend(t: Any, skew: Any) -> Floats:
    """A hyperbola through zero whose slope goes from 1 - skew to 1 + skew."""
    return t + np.clip(skew, -MOST_SKEW, MOST_SKEW) * (np.sqrt(1 + t * t) - 1)


def threshold(coefficients: Floats, design: Floats, z: Any) -> Floats:
    """The surface at each row of `design`. Several draws of the coefficients give a column each."""
    scale = np.exp(design[..., :3] @ coefficients[SCALE])
    return design @ coefficients[LOCATION] + scale * bend(z - PIVOT, coefficients[SKEW])


def strictness(location: Any, log_scale: Any, skew: float, score: Floats) -> Floats:
    """The z at which the threshold equals `score`."""
    skew = np.clip(skew, -MOST_SKEW, MOST_SKEW)
    shifted = (score - location) * np.exp(-log_scale) + skew
    return PIVOT + (shifted - skew * np.sqrt(shifted**2 + 1 - skew**2)) / (1 - skew**2)


def coordinates(length: Any, frames: Any) -> tuple[Floats, Floats]:
    return np.log(length), np.log(frames / length)


def _monomials(x: Floats, y: Floats) -> Floats:
    return np.stack(np.broadcast_arrays(1.0, x, y, x * x, x * y, y * y), axis=-1)


@dataclass(frozen=True)
class Axes:
    """How sizes and scores become the surface's coordinates, and where there were data.

    `outline` has a row for each bin of password length: its mean x, and its lowest and highest y.
    `floor` is a standardised score just above the worst that an impostor got.
    """

    offset: float
    unit: float
    centre: list[float]
    means: list[float]
    used: list[bool]
    lengths: list[float]
    outline: list[list[float]]
    floor: float = -HUGE

    @classmethod
    def of(cls, sites: list[Impostors]) -> Self:
        score, length, frames = (
            np.concatenate([getattr(site, name) for site in sites])
            for name in ("score", "length", "frames")
        )
        # The upper tail sets the unit, so that stray scores far below it change nothing.
        middle, offset = np.quantile(score, [0.5, 0.975])
        unit = (offset - middle) / PIVOT or score.std()
        if not np.ptp(score):
            raise InputError("Every impostor score is the same. Check the score column.")
        x, y = coordinates(length, frames)
        centre = [x.mean(), y.mean()]
        monomials = _monomials(x - centre[0], y - centre[1])
        means = monomials.mean(axis=0) - [1, 0, 0, 0, 0, 0]
        bins = equal_bins(x, 4)
        worst = score.min()
        parts = [bins == number for number in range(bins.max() + 1)]
        return cls(
            float(offset),
            float(unit),
            [float(value) for value in centre],
            means.tolist(),
            _supported(monomials - means),
            [float(x.min()), float(x.max())],
            [[float(v) for v in (x[part].mean(), y[part].min(), y[part].max())] for part in parts],
            float(((worst + score[score > worst].min()) / 2 - offset) / unit),
        )

    @property
    def terms(self) -> list[bool]:
        """Which of `TERMS` the data support."""
        return [*self.used, *self.used[:3], True]

    @property
    def ratios(self) -> list[float]:
        return [min(row[1] for row in self.outline), max(row[2] for row in self.outline)]

    def design(self, x: Floats, y: Floats) -> Floats:
        """The location's six columns. The first three are also the log scale's."""
        return (_monomials(x - self.centre[0], y - self.centre[1]) - self.means) * self.used

    def standard(self, score: Floats) -> Floats:
        return (score - self.offset) / self.unit

    def raw(self, standard: Any, distance: bool) -> Any:
        return (self.offset + self.unit * standard) * (-1 if distance else 1)

    def shape(self, terms: Floats, length: Any, frames: Any) -> tuple[Floats, Floats]:
        """The location and the log scale, at the calibrated point next to these sizes."""
        design = self.design(*self.nearest(*coordinates(length, frames)))
        return design @ terms[LOCATION], design[..., :3] @ terms[SCALE]

    def nearest(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The calibrated point next to each query."""
        knots, lowest, highest = np.transpose(self.outline)
        x = np.clip(x, self.lengths[0], self.lengths[1])
        return x, np.clip(y, np.interp(x, knots, lowest), np.interp(x, knots, highest))

    def nodes(self) -> tuple[Floats, Floats]:
        """The x and y of a grid over everything that may be asked."""
        x, y = (
            np.r_[
                low - _OUTER_NODES[::-1],
                np.linspace(low, high, _NODES if high - low > 1e-6 else 1),
                high + _OUTER_NODES,
            ]
            for low, high in (self.lengths, self.ratios)
        )
        return x, y


def _supported(design: Floats) -> list[bool]:
    """Take each column in turn, if it varies in a way that the columns before it do not."""
    moments, used = design.T @ design / len(design), [0]
    for term in range(1, 6):
        shared = moments[used, term]
        own = moments[term, term] - shared @ np.linalg.solve(moments[np.ix_(used, used)], shared)
        if own > LEAST_VARIATION[term] ** 2 and set(_PARENTS[term]) <= set(used):
            used.append(term)
    return [term in used for term in range(6)]
