"""How far an observed error rate can fall from the true one when the same people give many trials.

A bootstrap over people knows only the people it was given, and is most sure of itself exactly when
no strong impostor was sampled. So the question is put the other way round: if the true rate were
`f`, how likely is a count as low as the one seen? The answer needs the correlation between trials,
which ordinary scores reveal long before a rare strong impostor turns up.

There is one correlation for trials of the same person, one for trials of the same model where
models are sampled too, and one for trials of the same person against the same model (a pair).
With none, everything here is the binomial distribution. models/thresholds.md has the equations.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtri

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import (
    CAUTIOUS_SCENARIO,
    COMMON_RATE,
    DESIGN_PERSON_SHARE,
    INFLATION_FROM,
    LEAST_FREEDOM,
    SCENARIO_EDGES,
    TYPICAL_SCENARIO,
    UNSEEN_WOLF_POWER,
    UNSEEN_WOLF_SCALE,
)
from bayesnorm.thresholds.copula import MOST_CORRELATION, Copula, Count, rate_where

PERSON, MODEL, PAIR = range(3)
_EDGES = np.array(SCENARIO_EDGES)
_SCENARIOS, _SCENARIO_WEIGHTS = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)
_MIDDLE, _HIGH = np.searchsorted(_EDGES, [TYPICAL_SCENARIO, CAUTIOUS_SCENARIO]) - 1
# For each of the first three kinds of `Groups`, the next smaller kind inside it: a person's trials
# and a model's fall into pairs, and a couple's into single trials.
_INNER = [3, 3, 4]
# A planned study must be answered even if its estimate of each variance is this unlucky,
_PLANNED_BAD_LUCK = 0.1
# and has this many times the people that that takes, as rare errors make estimates noisier still.
# Below 0.1%, where heavy tails tell most, each further decade adds a third as much again.
_PLANNED_MARGIN = 1.5


class Groups:
    """Each trial's groups, as small integers, and its sampling weight.

    A couple is a pair together with its mirror image, in which the two people change places.
    """

    def __init__(
        self, person: Integers, model: Integers, couple: Integers, pair: Integers, weight: Floats
    ) -> None:
        self._kinds, self._weight = (person, model, couple, pair), weight / weight.sum()
        self._sizes = [np.bincount(group, self._weight) for group in self._kinds]
        self.people, self.models = len(self._sizes[PERSON]), len(self._sizes[MODEL])
        # The chance that two random trials fall in one group of each kind, or are one trial.
        self.together = np.array([size @ size for size in (*self._sizes, self._weight)])

    def spread(self, errors: Integers) -> tuple[float, Floats]:
        """The rate of these rows, and the sums of squares of its groups' totals about it."""
        weight = self._weight[errors]
        rate, misses = float(weight.sum()), self._misses(errors)
        by_trial = (1 - 2 * rate) * (weight @ weight) + rate**2 * self.together[-1]
        return rate, np.array([*(miss @ miss for miss in misses), by_trial])

    def overlap(self, errors: Integers, owner: Integers) -> float:
        """How far wolves are also lambs: the correlation of people's errors with their models'.

        `owner` is each model's owner among the people, or -1.
        """
        person, model = self._misses(errors)[:PAIR]
        size = np.sqrt((person @ person) * (model @ model))
        return max(float(np.append(person, 0)[owner] @ model / size), 0) if size else 0

    def _misses(self, errors: Integers) -> list[Floats]:
        """By kind, each group's share of errors less what their overall rate would give it."""
        weight = self._weight[errors]
        return [
            np.bincount(group[errors], weight, len(size)) - weight.sum() * size
            for group, size in zip(self._kinds, self._sizes, strict=True)
        ]


@dataclass(frozen=True)
class Dependence:
    """The design of a set of trials, and their correlations in each scenario.

    The arrays have a row each for two trials that have in common only the `PERSON`, only the
    `MODEL`, or the `PAIR`. A share is the chance that two random trials are so related, and
    `groups` is the effective number of such groups. `overlap` is that of `Groups`, and `unseen` is
    False to leave unseen wolves out.
    """

    trials: float
    shares: Floats
    groups: Floats
    correlations: Floats
    overlap: float = 0.0
    unseen: bool = True

    @classmethod
    def of(cls, trials: float, together: Floats, *, models_sampled: bool = False) -> Self:
        """A design, from its `Groups.together`, with no correlation yet."""
        shares = together[:3] - together[_INNER]
        shares[shares < 1e-9 * together[:3]] = 0
        shares[MODEL] *= models_sampled
        return cls(trials, shares, 1 / together[:3], np.zeros((3, len(_SCENARIOS))))

    @classmethod
    def crossed(cls, people: float, models: float, repeats: float) -> Self:
        """The design in which everyone tries each model `repeats` times."""
        pairs = float(people * models)
        return cls.of(
            pairs * repeats, 1 / np.array([people, models, pairs, pairs, pairs * repeats])
        )

    def shown_by(self, rate: float, spread: Floats) -> Floats:
        """The correlations, by scenario, that the `Groups.spread` of some errors shows."""
        # Centring on the sample's own rate hid one group's worth of the variance.
        excess = spread[:3, None] * self._uncertainty() - spread[_INNER, None]
        shown = Copula(rate).correlation(
            excess / np.where(self.shares, self.shares, np.inf)[:, None]
        )
        # One group cannot show that its trials differ from another's.
        shown[(self.shares > 0) & (self._freedom == LEAST_FREEDOM)] = MOST_CORRELATION
        return shown

    def at_least(self, correlations: Floats | float) -> Self:
        """With these correlations wherever they are stronger."""
        stronger = np.maximum(self.correlations, correlations)
        stronger[PAIR] = stronger.max(axis=0)
        return replace(self, correlations=stronger)

    def count_at(self, rate: float) -> Count:
        """The distribution of the errors, if the true rate is `rate`.

        The effective number of trials gives the right probability that a pair has no error.
        Whatever variance remains goes into the sample's own rate, which is probit-normal.
        """
        copula, pair_size = Copula(rate), self.pair_size
        trials = (
            self.trials / pair_size * copula.effective_trials(pair_size, self.correlations[PAIR])
        )

        inflation = (1 + self._freedom / (self._freedom + INFLATION_FROM))[:PAIR, None]
        covariance = copula.covariance(self.correlations)
        if self.unseen:
            wolf = (UNSEEN_WOLF_SCALE * rate**UNSEEN_WOLF_POWER) ** 2 / self.groups[:PAIR, None]
            least = np.minimum(wolf / inflation, copula.covariance(DESIGN_PERSON_SHARE))
            covariance[:PAIR] = np.maximum(covariance[:PAIR], least)
        covariance[:PAIR] *= inflation
        person, model, pair = self.shares[:, None] * covariance
        variance = person + model + 2 * self.overlap * np.sqrt(person * model)
        variance += pair + rate * (1 - rate) * (1 / self.trials - 1 / trials)
        return Count(_SCENARIO_WEIGHTS, trials, *copula.probit(copula.correlation(variance)))

    def chance_of_no_errors(self, rate: float) -> float:
        """If this is above 1 - confidence, no cut inside the data can promise `rate`.

        Were it judged by the sample's correlation alone, a design too small for its population
        would be answered just when its people happened to look alike, which is when the answer is
        wrong. So the design must also be large enough for people who differ markedly.
        """
        marked = self.correlations[:, [_MIDDLE] * len(_SCENARIOS)]
        marked[PERSON] = DESIGN_PERSON_SHARE
        marked[PAIR] = np.maximum(marked[PAIR], DESIGN_PERSON_SHARE)
        cases = self, replace(self, correlations=marked)
        return max(case.count_at(rate).at_most(0) for case in cases)

    @property
    def pair_size(self) -> float:
        """How many trials a random trial's pair has."""
        return float(1 + self.shares[PAIR] * self.trials)

    @property
    def planned(self) -> Floats:
        """The three correlations to plan with: likelier too high than too low."""
        return self.correlations[:, _HIGH]

    def units_needed(self, units: int, target: float, confidence: float) -> int:
        """To how many these `units` must grow for `target` to be answered in most studies.

        Every new one brings as many trials, with the same repeats.
        """
        copula = Copula(COMMON_RATE)
        covariance = copula.covariance(self.planned)[:, None]

        def no_errors(share: float) -> float:
            design = self.trials / share, self.shares * share, self.groups / share
            study = Dependence(*design, 0 * self.correlations, self.overlap)
            freedom = study._freedom[:, None]
            estimate = covariance * chdtri(freedom, _PLANNED_BAD_LUCK) / (1 + freedom)
            study = study.at_least(copula.correlation(estimate * study._uncertainty()))
            return study.chance_of_no_errors(target)

        # The solver searches between 0 and 1, so it is asked for the reciprocal of the number.
        needed = 1 / max(rate_where(lambda x: no_errors(x * units), 1 - confidence, target), 1e-12)
        margin = _PLANNED_MARGIN * max(1, -math.log10(target) / 3)
        return math.ceil(needed * (margin if self.shares.any() else 1))

    @property
    def _freedom(self) -> Floats:
        return np.maximum(self.groups - 1, LEAST_FREEDOM)

    def _uncertainty(self) -> Floats:
        """By scenario, a variance between groups over its estimate from a sum of squares."""
        freedom = self._freedom[:, None]
        return (1 + freedom) / chdtri(freedom, 1 - _SCENARIOS)
