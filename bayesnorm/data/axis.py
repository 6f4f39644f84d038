"""The score axis: its direction, bounds, centre and unit, and the codes that stand for no score."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import CODE_DISTANCE, CODE_REPEATS, CODE_SHARE_LEFT
from bayesnorm.errors import InputError
from bayesnorm.io.onnx import Graph, Value

# Far beyond any real score, yet its square is finite.
HUGE = 1e100
_NEAREST_TO_BOUND = 1e-15
_NEAR = 0.001  # of a distance between scores: small, but more than any rounding


@dataclass(frozen=True)
class Axis:
    """How a matcher's scores become similarities, and those become standard units.

    With `bounds`, the similarity is the logit of the MS-LLR paper's eq. 11. A score on a bound is
    taken to lie `margins` inside it, which keeps it finite and beyond all other scores. With no
    upper bound, it is the logarithm.
    """

    distance: bool = False
    bounds: tuple[float, float] | None = None
    margins: tuple[float, float] = (0.0, 0.0)
    centre: float = 0.0
    unit: float = 1.0
    placeholders: tuple[float, ...] = ()  # codes that stand for no score
    best: float = np.inf  # just above every development score, signed to rise with genuineness

    def __post_init__(self) -> None:
        bounds = self.bounds
        if bounds is not None and not (
            np.shape(bounds) == (2,) and -np.inf < bounds[0] < bounds[1]
        ):
            raise InputError(f"bounds must be a finite low and a higher high, not {bounds!r}.")

    @property
    def sign(self) -> int:
        """What makes raw scores rise with genuineness."""
        return -1 if self.distance else 1

    def fitted(self, scores: Floats, genuine: Flags) -> Self:
        """The axis on which the two classes of these scores lie near -1 and +1."""
        axis = self
        if self.bounds:
            low, high = map(float, self.bounds)
            width = high - low if high < np.inf else float(np.median(scores[scores > low] - low))
            margins = _margin(scores - low, width), _margin(high - scores, width)
            axis = replace(self, bounds=(low, high), margins=margins)
        values = axis.similarity(scores)
        # Quantiles, because a matcher's placeholder such as -9999 must not set the scale.
        low, middle, high = np.array(
            [np.quantile(values[rows], [0.16, 0.5, 0.84]) for rows in (~genuine, genuine)]
        ).T
        spread = np.hypot(*(high - low)) / np.sqrt(8)
        unit = np.hypot(spread, (middle[1] - middle[0]) / 2) or np.ptp(values) / 2
        if not 1 / HUGE < unit < HUGE or abs(middle).max() > HUGE:
            raise InputError(
                f"Scores that differ by about {unit:.0e} are out of range. Rescale them."
            )
        return replace(axis, centre=float(middle.mean()), unit=float(unit))

    def with_codes(self, codes: Collection[float]) -> Self:
        """The axis that also takes these codes as failures, as float64 and float32 hold them."""
        single = (float(np.float32(code)) for code in codes if abs(code) < 1e38)
        return replace(self, placeholders=tuple(sorted({*self.placeholders, *codes, *single})))

    def with_best(self, scores: Floats) -> Self:
        """The axis whose `best` allows for these development scores."""
        return replace(self, best=float((self.sign * scores).max() + _NEAR * np.ptp(scores)))

    @cached_property
    def limit(self) -> float:
        """The most genuine score that counts, signed as `best` is.

        It is the bound, or just short of a code that is better than every development score.
        """
        codes = (self.sign * code for code in self.placeholders)
        short = [code - _NEAR * (code - self.best) for code in codes if code > self.best]
        return min([*short, max(self.sign * end for end in self.bounds or (-np.inf, np.inf))])

    def acquired(self, scores: Floats) -> Floats:
        """`scores`, with NaN for a placeholder, or a score outside the bounds or past the limit."""
        if self.placeholders:
            failed = np.isin(scores, self.placeholders) | (self.sign * scores > self.limit)
            scores = np.where(failed, np.nan, scores)
        if self.bounds:
            scores = np.where(np.clip(scores, *self.bounds) == scores, scores, np.nan)
        return scores

    def acquired_in(self, graph: Graph, column: str) -> tuple[Value, Value]:
        """`acquired` for an input of an ONNX graph: its scores, and which of them count."""
        score, (low, high) = graph.input(column, float), self.bounds or (-np.inf, np.inf)
        known = (score >= float(low)) & (score <= float(high)) & (score.then("Abs") < np.inf)
        known &= score * float(self.sign) <= float(self.limit)
        for code in self.placeholders:
            known &= ~score.equals(float(code))
        return known.choose(score, 0.0), known

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        given: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in settings.items()}
        return cls(**given)

    def require_inside(self, scores: Floats) -> None:
        if self.bounds and len(outside := scores[np.clip(scores, *self.bounds) != scores]):
            raise InputError(
                f"The score {outside[0]:g} lies outside bounds={self.bounds}. Widen them, "
                "or write a failure as a missing score."
            )

    def similarity(self, scores: Floats) -> Floats:
        """Scores on an unbounded axis on which higher is more genuine."""
        if self.bounds:
            low, high = self.bounds
            inside = np.clip(scores, low, min(high, HUGE))
            below = np.maximum(high - inside, self.margins[1]) if high < np.inf else 1
            scores = np.log(np.maximum(inside - low, self.margins[0]) / below)
        return -scores if self.distance else scores

    def standard(self, scores: Floats) -> Floats:
        return (np.clip(self.similarity(scores), -HUGE, HUGE) - self.centre) / self.unit

    def standard_in(self, score: Value) -> Value:
        """`standard`, as nodes of an ONNX graph."""
        if self.bounds:
            low, high = self.bounds
            inside = score.clipped(low, min(high, HUGE))
            below = (high - inside).at_least(self.margins[1]) if high < np.inf else 1.0
            score = ((inside - low).at_least(self.margins[0]) / below).then("Log")
        return ((score * float(self.sign) - self.centre) / self.unit).clipped(-HUGE, HUGE)

    def score(self, standard: Floats) -> Floats:
        """The inverse of `standard`."""
        values = (standard * self.unit + self.centre) * self.sign
        if self.bounds:
            low, high = self.bounds
            if high == np.inf:
                return low + np.exp(np.minimum(values, np.log(HUGE)))
            return low + (high - low) * (1 + np.tanh(values / 2)) / 2
        return values


def _margin(distances: Floats, width: float) -> float:
    """Half the nearest approach to a bound that scores do land on; otherwise next to nothing."""
    floor = _NEAREST_TO_BOUND * width
    nearest = distances[distances > floor].min(initial=width / 2)
    return float(max(nearest / 2, floor) if distances.min() <= floor else floor)


def find_placeholders(
    scores: Floats, genuine: Flags, distance: bool, bounds: tuple[float, float] | None
) -> tuple[float, ...]:
    """Values that repeat exactly, and lie outside `bounds` or far from all the others.

    On the genuine side, such a value may be a true perfect match, unless impostors get it too.
    """
    values, counts = np.unique(scores, return_counts=True)
    if len(values) < 10:
        return ()
    low, high = np.quantile(values, [0.1, 0.9], method="nearest")
    below, above = (
        values < low - CODE_DISTANCE * (high - low),
        values > high + CODE_DISTANCE * (high - low),
    )
    poor, good = (above, below) if distance else (below, above)
    odd = poor | (good & np.isin(values, scores[~genuine]))
    if bounds:
        odd = np.clip(values, *bounds) != values
    found = values[odd & (counts >= CODE_REPEATS)]
    left = np.bincount(genuine, ~np.isin(scores, found), 2)
    return (
        tuple(found.tolist())
        if (left >= CODE_SHARE_LEFT * np.bincount(genuine, None, 2)).all()
        else ()
    )


def unseen_placeholders(scores: Floats, standard: Floats) -> tuple[float, ...]:
    """Those of an enrolment's `scores` that lie absurdly far out in the fit's `standard` units."""
    return tuple(np.unique(scores[np.abs(standard) > CODE_DISTANCE**2]).tolist())
