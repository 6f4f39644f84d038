"""Development models replayed as enrolled ones, which know only cohort scores by other people.

Each model's impostors are split in two halves. A cohort from one half predicts the level and spread
of the other's scores, at the cohort's own stage of adaptation and at later ones. That shows how far
to trust a cohort of each size, and gives the held-out trials on which an own threshold is cut.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import (
    COHORT_SIZES,
    LASTING_WEIGHT,
    LEAST_VARIANCE,
    LOWEST_DEVIATE,
    RARE_COHORT,
    SPREAD_FROM,
)
from bayesnorm.data.columns import sizes_of
from bayesnorm.fcdt import surface
from bayesnorm.thresholds.cuts import Aim
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.later_users import cohort_error, variance_between

# The columns of a replayed trial that hold its model's predicted deviates, and its own strictness.
PREDICTION = ("_level", "_spread", "_strictness")
_DEVIATES = np.linspace(LOWEST_DEVIATE, 1, 36)


class Deviates(NamedTuple):
    """Strictness as a standard normal deviate. The surface makes it one only in the upper tail."""

    knots: Floats

    def of(self, strictness: Floats) -> Floats:
        return _through(strictness, self.knots, _DEVIATES)

    def strictness(self, deviates: Floats) -> Floats:
        return _through(deviates, _DEVIATES, self.knots)


@dataclass(frozen=True, eq=False)
class Pooling:
    """How a cohort's mean and log spread are shrunk towards those of the average model.

    Both have a `centre`, a `weight`, and a rate of `decay` in the log of the frames added since.
    `between` is the variance of cohorts' means. Neither counts for lower than `least`, which few
    development cohorts were under, and no development cohort's mean was under `lowest`.
    """

    centre: Floats
    weight: Floats
    decay: Floats
    between: float
    least: Floats
    lowest: float

    def predict(self, mean: Floats, sd: Floats, gap: Floats) -> tuple[Floats, Floats]:
        """The level and the spread of a model's impostor deviates, `gap` after its cohort's."""
        level, spread = (self.weight[i] * np.exp(-self.decay[i] * gap) for i in (0, 1))
        wider = np.exp(spread * (np.maximum(_log_spread(sd), self.least[1]) - self.centre[1]))
        return level * (np.maximum(mean, self.least[0]) - self.centre[0]), self.rest(gap) * wider

    def rest(self, gap: Floats | float = 0.0) -> Floats:
        """The spread that the average model's deviates keep about their predicted level."""
        explained = (self.weight[0] * np.exp(-self.decay[0] * gap)) ** 2 * self.between
        return np.sqrt(np.maximum(1 - explained, LEAST_VARIANCE))


@dataclass(frozen=True, eq=False)
class Replayed:
    """The held-out trials under cohorts of one size, at the cohort's stage and at `later` ones."""

    size: int
    pooling: Pooling
    same_stage: Evidence
    later: Evidence | None


class Replay:
    """Replays of the rows that `measure.as_evidence` gives. `nodes` are the grid's values of y."""

    def __init__(self, kept: Evidence, nodes: Floats) -> None:
        self._kept, self._replayed = kept, dict[int, Replayed]()
        counted = kept.take(kept.rows("fmr") & (kept.weight > 0))
        knots = np.quantile(
            counted.value, ndtr(_DEVIATES), weights=counted.weight, method="inverted_cdf"
        )
        self.deviates = Deviates(knots + 1e-6 * _DEVIATES)  # ties must not make the map flat
        self._values = self.deviates.of(kept.value)

        # A stage is a model at one node. Stages are numbered by model, and within it by node.
        model = pd.factorize(kept.model, sort=True)[0]
        node = nearest_node(nodes, *sizes_of(kept.columns))
        self._stage, stages = pd.factorize(model * len(nodes) + node, sort=True)
        self._half = kept.columns["_place"].to_numpy() % 2
        first = pd.Series(np.arange(len(stages))).groupby(stages // len(nodes)).transform("min")
        self._first, y = first.to_numpy(), nodes[stages % len(nodes)]
        self._gap = y - y[self._first]

        rows = kept.columns["_in_cohort"].to_numpy()
        self._cohort = pd.DataFrame(
            {
                "side": (2 * self._stage + self._half)[rows],
                "place": kept.columns["_place"].to_numpy()[rows],
                "person": kept.person[rows],
                "value": np.maximum(self._values[rows], LOWEST_DEVIATE),
            }
        )
        cell, cells = pd.factorize(
            self._cohort["side"].to_numpy() * 2**32 + self._cohort["place"].to_numpy(), sort=True
        )
        order = pd.Series(cells).groupby(cells >> 32).cumcount().to_numpy()
        self._cohort = self._cohort.assign(cell=cell, order=order[cell])
        self._people = np.bincount(cells >> 32, minlength=2 * len(stages))

    @cached_property
    def sizes(self) -> Integers:
        """The cohort sizes that at least half of the impostor trials can be replayed with."""
        rows = ~self._kept.genuine
        available = self._people[(2 * self._stage + 1 - self._half)[rows]]
        return np.array([size for size in COHORT_SIZES if size <= np.median(available)], int)

    def size_for(self, people: Integers, trials: Integers) -> Integers:
        """The largest replayed cohort that is no better than each real one; 0 if there is none."""
        between, within, attempts = self._noise
        real = (between / people + within / trials)[:, None]
        replayed = (between + within / attempts) / self.sizes
        fitting = (self.sizes <= people[:, None]) & (real <= 1.05 * replayed)
        return (fitting * self.sizes).max(axis=1, initial=0)

    def at(self, size: int) -> Replayed:
        """The development models, each with a cohort of `size` people."""
        if size not in self._replayed:
            cohorts, whole = self._summaries(size), self._summaries(None)
            sides = np.arange(len(self._people))
            later, first = self._gap[sides // 2] > 0, 2 * self._first[sides // 2] + sides % 2
            pooling = _pooling(cohorts, whole[sides ^ 1], size)
            own, at_first = 2 * self._stage + 1 - self._half, None
            if (later & ~np.isnan(cohorts[first, 0])).any():
                weight = _weights(cohorts[first][later], whole[sides ^ 1][later])
                left = np.clip(weight / np.maximum(pooling.weight, 1e-9), *LASTING_WEIGHT)
                decay = -np.log(left) / self._gap[self._gap > 0].mean()
                pooling, gap = replace(pooling, decay=decay), self._gap[self._stage]
                earlier = np.where(gap[:, None] > 0, cohorts[first[own]], np.nan)
                at_first = self._evidence(pooling, earlier, gap)
            same_stage = self._evidence(pooling, cohorts[own], np.zeros(len(own)))
            self._replayed[size] = Replayed(size, pooling, same_stage, at_first)
        return self._replayed[size]

    def cohort_error(self, replayed: Replayed, aim: Aim) -> float:
        """`later_users.cohort_error`, for the pooling of this replay."""
        stage = self._cohort.groupby(self._cohort["side"] // 2)["value"]
        spread = np.sqrt(stage.transform("var", ddof=0) + LEAST_VARIANCE)
        standard = ((self._cohort["value"] - stage.transform("mean")) / spread).to_numpy()
        trials = standard, self._cohort["person"].to_numpy(), np.ones(len(standard))
        effects = replayed.pooling.weight * [1, aim.plain_cut(replayed.same_stage)]
        return cohort_error(*trials, effects, aim.confidence)

    def variances(self, people: int) -> tuple[float, float]:
        """The variance of a cohort's mean deviate, and the part that all its models share."""
        between, within, _ = self._noise
        shared = (between + within) / people
        return max(1 - between - within, 0.1) + shared, shared

    @cached_property
    def _noise(self) -> tuple[float, float, float]:
        """Within a model's stage: the variance between people and within one, and their trials."""
        cohort = self._cohort
        about_stage = cohort["value"] - cohort.groupby(cohort["side"] // 2)["value"].transform(
            "mean"
        )
        between, cells = variance_between(
            about_stage.to_numpy(), cohort["cell"].to_numpy(), np.ones(len(cohort))
        )
        return between, max(float(about_stage.var()) - between, 0), len(cohort) / cells

    def _summaries(self, size: int | None) -> Floats:
        """By stage and half, the mean and spread of the first `size` people, or of all of them."""
        rows = self._cohort if size is None else self._cohort[self._cohort["order"] < size]
        values = rows.groupby("side")["value"]
        found = pd.concat([values.mean(), values.std(ddof=0)], axis=1)
        enough = self._people >= (size or 1)
        return np.where(enough[:, None], found.reindex(range(len(self._people))), np.nan)

    def _evidence(self, pooling: Pooling, cohorts: Floats, gap: Floats) -> Evidence:
        level, spread = pooling.predict(cohorts[:, 0], cohorts[:, 1], gap)
        values = (self._values - level) / spread
        rows = ~np.isnan(values) & (self._kept.weight > 0)
        prediction = dict(zip(PREDICTION, (level, spread, self._kept.value), strict=True))
        trials = replace(self._kept, columns=self._kept.columns.assign(**prediction))
        return trials.with_values(values, values).take(rows)


def nearest_node(nodes: Floats, length: Floats, frames: Floats) -> Integers:
    return ((nodes[1:] + nodes[:-1]) / 2).searchsorted(surface.coordinates(length, frames)[1])


def _pooling(cohorts: Floats, others: Floats, size: int) -> Pooling:
    """Regress the other half's mean and log spread on the cohort's."""
    mean, sd = cohorts[~np.isnan(cohorts[:, 0])].T
    weight = _weights(cohorts, others) * [1, size >= SPREAD_FROM]
    both = np.c_[mean, _log_spread(sd)]
    least = np.quantile(both, RARE_COHORT, axis=0)
    return Pooling(both.mean(axis=0), weight, np.zeros(2), mean.var(), least, mean.min())


def _weights(cohorts: Floats, others: Floats) -> Floats:
    both = ~np.isnan(cohorts[:, 0] + others[:, 0])
    given, found = (np.c_[x[both, 0], _log_spread(x[both, 1])] for x in (cohorts, others))
    given = given - given.sum(axis=0) / max(len(given), 1)
    return np.clip((given * found).sum(axis=0) / np.maximum((given**2).sum(axis=0), 1e-9), 0, 1)


def _log_spread(sd: Floats) -> Floats:
    return np.log(sd**2 + LEAST_VARIANCE) / 2


def _through(values: Floats, knots: Floats, levels: Floats) -> Floats:
    """Interpolate, and go on with a slope of one beyond both ends."""
    return np.interp(values, knots, levels) + values - np.clip(values, knots[0], knots[-1])
