"""The last step of a Bayesian LLR, which held-out trials set. `models/fusion.md` defines it.

Real scores have heavier tails than the model's, so a large ratio overstates the evidence. The
result is a weighted sum of the ratio, softened above and below zero; of the score's impostor
deviate, which is Z-norm; and of the warped score itself. No weight is negative, so the sum rises
with the score. A piecewise-linear correction, which also rises, then takes out the error that is
left.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import CORRECTION_KNOTS, LLR_KNEE

# A row of weights holds these, and then the correction at each knot.
ABOVE, BELOW, DEVIATE, PLACE, OFFSET = WEIGHTS = range(5)
CORRECTIONS = slice(len(WEIGHTS), None)
# About where decisions fall, so that the deviate's weight and the offset hardly interact.
_USUAL_DEVIATE = 2.5


class Ratios(NamedTuple):
    """Trials before recalibration. `kind` is 1 where the model has genuine scores, else 0."""

    llr: Floats
    deviate: Floats
    place: Floats
    kind: Integers

    def select(self, rows: Any) -> Self:
        return type(self)(self.llr[rows], self.deviate[rows], self.place[rows], self.kind[rows])

    def recalibrated(self, weights: Floats | None) -> Floats:
        """`weights` are by kind. With none, the ratios stay as they are."""
        if weights is None:
            return self.llr
        return corrected(self.summed(weights), self.kind, weights)

    def summed(self, weights: Floats) -> Floats:
        """`recalibrated` before its correction."""
        softened = 2 * LLR_KNEE * (np.sqrt(1 + np.abs(self.llr, dtype=float) / LLR_KNEE) - 1)
        slope = np.where(self.llr > 0, weights[self.kind, ABOVE], -weights[self.kind, BELOW])
        return slope * softened + self._linear(weights)

    def restored(self, weights: Floats | None) -> Floats:
        """The inverse of `recalibrated`, for ratios whose `llr` has been through it."""
        if weights is None:
            return self.llr
        added = [np.interp(self.llr, CORRECTION_KNOTS + x, x) for x in weights[:, CORRECTIONS]]
        rest = self.llr - np.choose(self.kind, added) - self._linear(weights)
        softened = rest / weights[self.kind, np.where(rest > 0, ABOVE, BELOW)]
        return softened * (1 + np.abs(softened) / (4 * LLR_KNEE))

    def design(self) -> Floats:
        """The matrix that gives `summed` when it multiplies the flattened `WEIGHTS`."""
        units = np.eye(2 * len(WEIGHTS))
        return np.column_stack([self.summed(unit.reshape(2, -1)) for unit in units])

    def _linear(self, weights: Floats) -> Floats:
        deviate, place, offset = (weights[self.kind, x] for x in (DEVIATE, PLACE, OFFSET))
        return deviate * (self.deviate - _USUAL_DEVIATE) + place * self.place + offset


def corrected(summed: Floats, kind: Integers, weights: Floats) -> Floats:
    added = [np.interp(summed, CORRECTION_KNOTS, own) for own in weights[:, CORRECTIONS]]
    return summed + np.choose(kind, added)


def stretches(summed: Floats) -> Floats:
    """By value and pair of neighbouring knots, how much of the way from zero lies between them."""
    ends = CORRECTION_KNOTS[:-1], CORRECTION_KNOTS[1:]
    return np.clip(summed[:, None], *ends) - np.clip(0, *ends)
