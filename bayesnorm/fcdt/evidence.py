"""The rules of evidence that all thresholds share, applied to held-out residuals."""

import numpy as np
import xarray as xr

from bayesnorm.errors import InsufficientDataError
from bayesnorm.thresholds.check import SHIFT_PROB, Baseline
from bayesnorm.thresholds.tail import Tail

LANDMARK = 0.84  # the strictness that a fifth of impostor trials pass
_RUNGS_PER_DECADE = 8
_CLOSED_GROUP = "If nobody else will ever try, pass same_people=True (--same-people)."


class Evidence:
    """The held-out strictness of some sites' trials.

    The units of evidence are people, as impostors and as owners. For a claim about the
    `same_people`, what is left to chance is their passwords, and the units are the models.
    """

    def __init__(self, residuals: list[xr.Dataset], *, same_people: bool = False) -> None:
        self._rows = {
            name: np.concatenate([part[name] for part in residuals]) for name in residuals[0]
        }
        strictness, person, owner, model, weight = (
            self._rows[name] for name in ("strictness", "person", "owner", "model", "weight")
        )
        self.named, self._same_people = bool(person.all()), same_people
        if same_people:
            self.tail = Tail(strictness, model, model, weight)
            self.tail.unit = "models"
        else:
            people = person if self.named else None
            self.tail = Tail(strictness, people, owner, weight, models_sampled=True)
        self._cuts: dict[tuple[int, float], float] = {}

    def baseline(self, *, landmark: bool) -> Baseline:
        """What a later check compares its trials with."""
        above = {"impostor": self.tail.rate(LANDMARK, SHIFT_PROB)} if landmark else {}
        return Baseline(above, self._rows["key"], self._rows["person"] * (not self._same_people))

    def require(self, target: float, confidence: float, *, extrapolate: bool = False) -> None:
        """Raise `InsufficientDataError` if the data cannot support the target."""
        try:
            self.tail.cut(target, confidence, extrapolate=extrapolate)
        except InsufficientDataError as refusal:
            if self.tail.unit == "people":
                refusal.args = (f"{refusal} {_CLOSED_GROUP}",)
            raise

    def cut(self, target: float, confidence: float, *, extrapolate: bool) -> float:
        """The strictness that holds the target, which is never lower for a stricter target.

        The correlations behind a cut are estimated at its own target, so two close targets can get
        cuts in the wrong order. Cuts are therefore read from one fixed ladder of targets.
        """
        self.require(target, confidence, extrapolate=extrapolate)
        place = _RUNGS_PER_DECADE * np.log10(0.5 / target)
        rungs = np.arange(int(np.ceil(place)) + 1)
        for rung in rungs.tolist():
            if (rung, confidence) not in self._cuts:
                rate = 0.5 * 10 ** (-rung / _RUNGS_PER_DECADE)
                self._cuts[rung, confidence] = self.tail.cut(rate, confidence, extrapolate=True)
        cuts = np.maximum.accumulate([self._cuts[rung, confidence] for rung in rungs.tolist()])
        return float(np.interp(place, rungs, cuts))
