"""What a raw cut must respect, whatever value it came from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import FEWEST_TIES, MOST_TIES
from bayesnorm.data.axis import Axis


@dataclass(frozen=True)
class Safeguards:
    """The matcher's `worst` score never passes, and a cut lies midway between scores that recur.

    All scores here are signed so that higher is more genuine. None can exceed `ceiling`. If all
    are `worst` plus a multiple of a `step`, that is set. Otherwise `ties` has each score that
    recurs, with the point midway to the next.
    """

    axis: Axis
    worst: float = -np.inf
    ceiling: float = np.inf
    step: float = 0.0
    ties: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(cls, axis: Axis, scores: Floats) -> Self:
        """From a matcher's development scores."""
        values, counts = np.unique(axis.sign * scores, return_counts=True)
        ceiling = axis.limit
        if counts[-1] >= max(FEWEST_TIES, 10 * np.median(counts)):
            ceiling = values[-1]
        ends, gaps = (axis, float(values[0]), float(ceiling)), np.diff(values)
        if len(gaps) and len(values) <= len(scores) / 2:
            step = (values[-1] - values[0]) / np.rint((values[-1] - values[0]) / gaps.min())
            if np.abs(gaps / step - np.rint(gaps / step)).max() < 0.01:
                return cls(*ends, float(step))
        if len(gaps) and (values == np.rint(values)).all():
            return cls(*ends, 1.0)
        tied = np.flatnonzero(counts[:-1] >= FEWEST_TIES)
        tied = np.sort(tied[np.argsort(-counts[tied], kind="stable")[:MOST_TIES]])
        midway = values[tied] + gaps[tied] / 2
        return cls(*ends, 0.0, tuple(zip(values[tied].tolist(), midway.tolist(), strict=True)))

    def applied(self, raw: Floats) -> Floats:
        """`raw` cuts in the matcher's units, moved as little as it takes."""
        cuts = np.maximum(self.axis.sign * raw, np.nextafter(self.worst, np.inf))
        if self.step:
            steps = np.maximum(np.ceil((cuts - self.worst) / self.step), 1)
            cuts = self.worst + (steps - 0.5) * self.step
        elif self.ties:
            tied, midway = np.transpose(self.ties)
            cuts = np.maximum(cuts, np.r_[-np.inf, midway][tied.searchsorted(cuts)])
        return self.axis.sign * cuts

    def is_worst(self, scores: Floats) -> Flags:
        return self.axis.sign * scores <= self.worst

    def unreachable(self, raw: Floats) -> np.ndarray:
        """Which cuts no score can pass."""
        return (self.axis.sign * raw > self.ceiling) | (self.axis.sign * raw == np.inf)

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings | {"axis": Axis.restore(settings["axis"])})  # type: ignore[arg-type]
