"""Recognising trials that were seen before, also after their scores were rounded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammainc

from bayesnorm.arguments import Flags, Floats
from bayesnorm.data.records import Keys, mixed, trial_keys
from bayesnorm.thresholds.evidence import Evidence

Rounding = Callable[[Floats], Floats]
_COLUMNS = ("trial", "model", "genuine", "score")
_FALSE_ALARM = 1e-4
# One model's scores tie more often than any two scores do.
_TIES_WITHIN_MODEL = 3
# So many new values would be expected that finding none is no accident.
_MANY_UNSEEN = 10
_SKETCHED = 4


@dataclass(frozen=True, eq=False)
class SeenTrials:
    """Trials without the people who gave them. A `score` may be NaN, with only its hash kept.

    `tie_rates` are then, by label, the chance that two scores are equal.
    """

    trial: Keys
    model: Keys
    genuine: Flags
    score: Floats
    tie_rates: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, evidence: Evidence, *, by_person: bool = False) -> Self:
        """With `by_person`, a trial is the same only if its person is. That must not be saved."""
        model = mixed(evidence.model, evidence.person) if by_person else evidence.model
        seen = cls(evidence.trial, model, evidence.genuine, evidence.score)
        return seen.take(~np.isnan(evidence.value))

    def take(self, rows: Any) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def joined(self, other: Self) -> Self:
        columns = {name: np.r_[getattr(self, name), getattr(other, name)] for name in _COLUMNS}
        return replace(self, **columns)

    def sketch(self) -> Self:
        """The hashes of a few trials of each model and class, and no score."""
        order = np.argsort(self.trial)
        cells = pd.Series(order).groupby((self.model + self.genuine)[order], sort=False)
        few = self.take(order[cells.cumcount() < _SKETCHED])
        impostor, genuine = self._tie_rates(self.score)
        return replace(few, score=np.full(len(few.trial), np.nan), tie_rates=(impostor, genuine))

    def repeats_among(self, later: Self) -> int:
        """How many of `later` are among these, if more than tied scores would explain."""
        if not len(self.trial) or not len(later.trial):
            return 0
        rounding = _coarsest(self.score, later.score)
        first, second = (pd.Index(seen._keys(rounding)) for seen in (self, later))
        matches = int(second.isin(first).sum())
        if not matches:
            return 0

        # The chance that a new score ties by accident is the share of its cell's scores that tie
        # with each other (the Good-Turing estimate).
        known = self.model.any()  # some files have the trials' hashes alone
        own, other = ((seen.model + seen.genuine) * known for seen in (self, later))
        cells = pd.Series(first.duplicated(keep=False)).groupby(own).agg(["mean", "size"])
        tied, size = cells.reindex(other, fill_value=0).to_numpy(float).T
        rate = self._tie_rates(rounding(self.score))[later.genuine.astype(int)]
        by_chance = np.maximum(tied, 1 - (1 - rate) ** size).sum()
        if gammainc(matches, _TIES_WITHIN_MODEL * by_chance) < _FALSE_ALARM:
            return matches
        counts = second.value_counts()
        contained = (counts <= first.value_counts().reindex(counts.index, fill_value=0)).all()
        surprising = (1 - tied).sum() >= _MANY_UNSEEN or len(second) == len(first) >= _MANY_UNSEEN
        return matches if contained and surprising else 0

    def group(self) -> xr.Dataset:
        columns = {name: ("row", getattr(self, name)) for name in _COLUMNS}
        return xr.Dataset(columns | {"tie_rates": ("label", np.array(self.tie_rates))})

    @classmethod
    def restore(cls, group: Any) -> Self:
        trial, model, genuine, score = (group[name].values for name in _COLUMNS)
        return cls(trial, model, genuine, score, tuple(group["tie_rates"].values.tolist()))

    def _keys(self, rounding: Rounding) -> Keys:
        rounded = trial_keys(self.model, self.genuine, rounding(self.score))
        return np.where(np.isnan(self.score), self.trial, rounded)

    def _tie_rates(self, scores: Floats) -> Floats:
        least, rates = 2 / max(len(scores), 2) ** 2, []
        for label in (False, True):
            counts = pd.Series(scores[self.genuine == label]).value_counts().to_numpy(float)
            rates.append(counts @ (counts - 1) / max(counts.sum() * (counts.sum() - 1), 1))
        return np.maximum(np.maximum(rates, self.tie_rates), 0 if any(self.tie_rates) else least)


def _single(scores: Floats) -> Floats:
    return np.clip(scores, -1e38, 1e38).astype(np.float32).astype(float)


def _significant(scores: Floats, digits: int) -> Floats:
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.maximum(np.abs(scores), 1e-200))))
    return np.rint(scores * scale) / scale


_ROUNDINGS: list[Any] = [
    *(partial(np.round, decimals=decimals) for decimals in range(13)),
    *(partial(_significant, digits=digits) for digits in range(2, 13)),
]


def _coarsest(*sets: Floats) -> Rounding:
    """The coarsest of the usual roundings that either set of scores has been through."""
    found: list[tuple[float, Rounding]] = [(0.0, np.asarray)]
    for scores in sets:
        some = scores[:: len(scores) // 200 + 1]
        if not len(some := some[np.abs(some) < 1e30]):
            continue
        fitting = [r for r in _ROUNDINGS if np.allclose(r(some), some, rtol=1e-15, atol=0)]
        written = some.astype(np.float32).astype(str).astype(float)
        fitting += [_single] * bool(np.all((_single(some) == some) | (written == some)))
        moved = some + np.pi / 1000 * (1 + np.abs(some))
        found += [(float(np.abs(r(moved) - moved).mean()), r) for r in fitting]
    return max(found, key=lambda pair: pair[0])[1]
