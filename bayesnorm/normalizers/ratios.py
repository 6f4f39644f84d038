"""The last step of a Bayesian LLR, which held-out trials set. `models/fusion.md` defines it.

Real scores have heavier tails than the model's, so a large ratio overstates the evidence. The
result is a weighted sum of the ratio, softened above and below zero; of the score's impostor
deviate, which is Z-norm; and of the warped score itself. No weight is negative, so the result
rises with the score.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import LLR_KNEE

ABOVE, BELOW, DEVIATE, PLACE, OFFSET = WEIGHTS = range(5)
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
        own = weights[self.kind]
        softened = 2 * LLR_KNEE * (np.sqrt(1 + np.abs(self.llr, dtype=float) / LLR_KNEE) - 1)
        return np.where(self.llr > 0, own[..., ABOVE], -own[..., BELOW]) * softened + self._linear(
            own
        )

    def restored(self, weights: Floats | None) -> Floats:
        """The inverse of `recalibrated`, for ratios whose `llr` has been through it."""
        if weights is None:
            return self.llr
        own = weights[self.kind]
        rest = self.llr - self._linear(own)
        softened = rest / np.where(rest > 0, own[..., ABOVE], own[..., BELOW])
        return softened * (1 + np.abs(softened) / (4 * LLR_KNEE))

    def design(self) -> Floats:
        """The matrix that gives `recalibrated` when it multiplies the flattened weights."""
        units = np.eye(2 * len(WEIGHTS))
        return np.column_stack([self.recalibrated(unit.reshape(2, -1)) for unit in units])

    def _linear(self, own: Floats) -> Floats:
        deviate = self.deviate - _USUAL_DEVIATE
        return own[..., DEVIATE] * deviate + own[..., PLACE] * self.place + own[..., OFFSET]
