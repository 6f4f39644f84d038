"""The MS-LLR paper's normalisers: fixed weights and point estimates. Numbers are its equations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers, fraction
from bayesnorm.constants import (
    FOLDS,
    LEAST_SEPARATION,
    POPULATION_MODELS,
    POPULATION_PRIOR_SD,
    SITTING_CORRELATION,
)
from bayesnorm.data.axis import Axis
from bayesnorm.data.block import Block
from bayesnorm.data.moments import GENUINE, Moments, by_label
from bayesnorm.errors import InputError
from bayesnorm.model.conjugate import Population, Sums, cell_sums
from bayesnorm.model.held_out import HeldOut
from bayesnorm.model.mode import best_population
from bayesnorm.normalizers.method import Curve, Method, log_ratio

OPTIONS: dict[str, dict[str, Any]] = {
    "raw": {},
    "z": {},
    "eer": {},
    "eer-empirical": {},
    "midpoint": {},
    "f": {"gamma": 0.5},
    "ms-llr": {  # (10)
        "gamma1_impostor": 1.0,
        "gamma2_impostor": 1.0,
        "gamma1_genuine": 0.5,
        "gamma2_genuine": 0.0,
        "monotone": True,
    },
}
_POOLED = ("pooled_mean", "pooled_variance", "within_sd")
_UNCORRELATED, _SITTING_RHO = np.zeros(2), np.array([0.0, SITTING_CORRELATION])
# In standard units: below this, a variance is only the rounding error of tied scores.
_NO_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ClassicalMethod(Method):
    """By class: the mean and variance over all models, and the deviation within a model.

    The curves use these alone. The `population` is fitted beside them, by empirical Bayes.
    """

    pooled_mean: Floats
    pooled_variance: Floats
    within_sd: Floats
    options: dict[str, Any]

    @classmethod
    def learn(cls, name: str, axis: Axis, moments: Moments, options: dict[str, Any]) -> Self:
        options = {
            key: bool(value) if key == "monotone" else fraction(key, value, closed=True)
            for key, value in options.items()
        }
        trials, _, total, squares = cell_sums(_UNCORRELATED, moments).by_label()
        mean, pooled = _mean_and_variance(trials.sum(0), total.sum(0), squares.sum(0))
        pooled = np.where(pooled > _NO_VARIANCE, pooled, 1.0)
        freedom = np.maximum(trials - 1, 0)
        within = (_mean_and_variance(trials, total, squares)[1] * freedom).sum(0)
        within /= np.maximum(freedom.sum(0), 1)
        typical = np.sqrt(np.where(within > _NO_VARIANCE, within, pooled))
        return cls(name, axis, fitted_population(moments), mean, pooled, typical, options)

    @classmethod
    def restore(cls, axis: Axis, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        population = Population(*np.array(settings["population"]))
        mean, variance, sd = (np.array(settings[name]) for name in _POOLED)
        return cls(settings["method"], axis, population, mean, variance, sd, settings["options"])

    @property
    def monotone(self) -> bool:
        return bool(self.options.get("monotone", True))

    def moments(self, block: Block, values: Floats) -> Moments:
        return block.moments(values)

    def curves(self, moments: Moments, block: Block | None = None) -> Floats:
        sums = cell_sums(_UNCORRELATED, moments).by_label()
        curve = self._curve(sums)
        if self.name == "eer-empirical" and block is not None:
            found = empirical_thresholds(block, self.axis, np.ones(len(block.score), bool))
            curve = Curve(np.where(np.isnan(found), curve.origin, found))
        elif self.name == "eer-empirical" and sums.trials.all(axis=1).any():
            raise InputError(
                "Empirical EER-norm needs all of a model's trials at once. Enrol them together, "
                "with replace=True."
            )
        return np.column_stack(np.broadcast_arrays(*curve, sums.trials[:, 0])[:-1])

    def read(self, curves: Floats, scores: Floats, codes: Integers, rows: Integers) -> Floats:
        similarity, row = self.axis.similarity(scores), rows[codes]
        if self.name == "raw":
            return similarity.copy()
        used = len(Curve._fields) if self.name == "ms-llr" else 2
        return Curve(*(column.take(row) for column in curves.T[:used]))(similarity)

    def held_out(self, trials: HeldOut, read: Callable[[Floats], Floats]) -> Floats:
        scores = trials.trials["score"].to_numpy()
        if self.name == "raw":
            return read(scores)
        if self.name != "z":  # which has no use for a model's genuine scores
            # The paper weighs a lone genuine score as much as the pooled mean: kappa is 1.
            one = np.ones(2)
            sitting = Population(self.pooled_mean, self.within_sd, one, one, _SITTING_RHO)
            scores = self.later_scores(trials, trials.predictive(sitting)[1])
        whole = cell_sums(_UNCORRELATED, trials.moments).by_label()
        sums = Sums(*(values[trials.model] for values in whole))
        for both, own in zip(sums, trials.sums(_UNCORRELATED), strict=True):
            both[np.arange(len(scores)), trials.label] = own
        curve = self._curve(sums)
        if self.name == "eer-empirical":
            crossed = trials.trials["cross_fitted"]
            lacking = crossed.isna() | ~whole.trials.all(axis=1)[trials.model]
            curve = Curve(np.where(lacking, curve.origin, crossed))
        return curve(self.axis.similarity(scores))

    def notes(self, block: Block) -> dict[str, Floats]:
        if self.name != "eer-empirical":
            return {}
        return {"cross_fitted": cross_fitted_thresholds(block, self.axis)}

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name).tolist() for name in _POOLED} | {"options": self.options}

    def _curve(self, sums: Sums) -> Curve:
        """`sums` are by model and label. What a model cannot show is taken from all models."""
        centre, unit = self.axis.centre, self.axis.unit
        mean, variance = _mean_and_variance(sums.trials, sums.total, sums.squares)
        pooled_mean = centre + unit * self.pooled_mean
        mean = np.where(sums.trials > 0, centre + unit * mean, pooled_mean)
        variance = unit**2 * np.where(variance > _NO_VARIANCE, variance, self.within_sd**2)
        (impostor, genuine), (impostor_sd, genuine_sd) = mean.T, np.sqrt(variance).T
        match self.name:
            case "raw":
                return Curve(0.0)
            case "z":  # (3)
                return Curve(impostor, 1 / impostor_sd)
            case "eer" | "eer-empirical":  # (4), which also serves where (5) lacks a class
                weight = genuine_sd / (impostor_sd + genuine_sd)
                return Curve(weight * impostor + (1 - weight) * genuine)
            case "midpoint":  # (6)
                return Curve((impostor + genuine) / 2)
            case "f":  # (7)
                adapted = _blend(self.options["gamma"], genuine, pooled_mean[GENUINE])
                least = LEAST_SEPARATION * max(np.diff(pooled_mean)[0], 0.1 * unit)
                return Curve(impostor, 1 / np.maximum(adapted - impostor, least))
        gamma1, gamma2 = (
            np.array([self.options[f"gamma{moment}_{label}"] for label in ("impostor", "genuine")])
            for moment in (1, 2)
        )
        mean = _blend(gamma1, mean, pooled_mean)  # (8)
        variance = _blend(gamma2, variance, unit**2 * self.pooled_variance)  # (9)
        return log_ratio(mean, variance, self.monotone)


def fitted_population(moments: Moments) -> Population:
    """The hierarchical model's parameters for a classical fit, by empirical Bayes."""
    some = np.unique(np.linspace(0, moments.models - 1, POPULATION_MODELS).astype(int))
    return best_population(moments.take(some), np.ones(2), POPULATION_PRIOR_SD)[0]


def _mean_and_variance(trials: Floats, total: Floats, squares: Floats) -> Sequence[Floats]:
    mean = total / np.maximum(trials, 1)
    return mean, np.where(trials > 1, (squares - mean * total) / np.maximum(trials - 1, 1), 0)


def _blend(gamma: Any, own: Floats, pooled: Any) -> Floats:
    return gamma * own + (1 - gamma) * pooled


def empirical_thresholds(block: Block, axis: Axis, used: Flags) -> Floats:
    """Per model, the midpoint between scores at which FMR and FNMR are closest; else NaN."""
    values = axis.similarity(block.score[used])
    order = np.lexsort((values, block.model[used]))
    values, model, genuine = values[order], block.model[used][order], block.genuine[used][order]
    counts = by_label(np.bincount(block.cell[used], minlength=2 * len(block.keys)))
    before = np.cumsum(counts, axis=0) - counts
    rejected, totals = np.cumsum([~genuine, genuine], axis=1).T - before[model], counts[model]
    # |FMR - FNMR| times both totals: whole numbers, so that ties are exact.
    imbalance = np.abs((rejected * totals[:, ::-1]).sum(axis=1) - totals.prod(axis=1))
    gaps = np.flatnonzero((np.diff(values) > 0) & (np.diff(model) == 0) & totals[1:].all(axis=1))
    gaps = gaps[np.lexsort((imbalance[gaps], model[gaps]))]
    best = gaps[np.unique(model[gaps], return_index=True)[1]]
    thresholds = np.full(len(block.keys), np.nan)
    thresholds[model[best]] = (values[best] + values[best + 1]) / 2
    return thresholds


def cross_fitted_thresholds(block: Block, axis: Axis) -> Floats:
    """Per trial, its model's threshold without the trial's fold. An impostor is in one fold."""
    rank = np.lexsort((block.score, block.cell)).argsort().astype(np.uint64)
    fold = np.where(block.genuine | (block.cluster_key == 0), rank, block.cluster_key) % FOLDS
    by_fold = np.array([empirical_thresholds(block, axis, fold != k) for k in range(FOLDS)])
    return by_fold[fold.astype(int), block.model]
