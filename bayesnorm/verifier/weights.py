"""How a pair's features become one score, and how far a template may move from its enrolment."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import FEATURE_PRIOR, LOGINS_PER_PERSON, SCORE_QUANTILES
from bayesnorm.jit import summing_jit
from bayesnorm.model.logistic import Prior, posterior_mode
from bayesnorm.verifier.space import FEATURES, MATURITY, S_NORM

_AVERAGE = np.zeros((1, 2))


@dataclass(frozen=True, eq=False)
class Weights:
    """A linear score, on which half of the impostors reach 0 and one in a hundred reaches 1.

    `quality` has two rows of weights for the probe's quality terms: alone, and times the S-norm.
    Adaptation raises no score by more than the `allowance` over that against the enrolment.
    """

    features: Floats
    offset: float
    quality: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    allowance: float = np.inf

    @classmethod
    def learn(cls, features: Floats, terms: Floats, genuine: Flags, people: int) -> Self:
        """By logistic regression on the attempts of so many `people`, with a ridge prior."""
        design = np.hstack([features, terms, terms * features[:, [S_NORM]]])
        unit = design.std(axis=0)
        unit[unit < 1e-9] = np.inf
        standard = np.column_stack([(design - design.mean(axis=0)) / unit, np.ones(len(design))])
        weight = LOGINS_PER_PERSON * people / np.bincount(genuine, None, 2)[genuine.astype(int)]
        prior = Prior.of([FEATURE_PRIOR] * len(unit) + [(0, 1, None, None)])
        found = (
            posterior_mode(lambda x: (standard @ x, standard), genuine, weight, prior)[:-1] / unit
        )
        impostors, mature = design[~genuine], features[~genuine, MATURITY]
        # An FCDT rule never falls, so neither may the impostors' scores as a template matures.
        fresh, adapted = (
            np.quantile(impostors[x] @ found, SCORE_QUANTILES[1]) for x in (mature == 0, mature > 0)
        )
        found[MATURITY] += (fresh - adapted) / mature[mature > 0].mean()
        middle, high = np.quantile(impostors @ found, SCORE_QUANTILES)
        found, offset = found / (high - middle or 1), -middle / (high - middle or 1)
        return cls(found[:FEATURES], float(offset), found[FEATURES:].reshape(2, -1))

    def both(self, features: Floats, terms: Floats | None) -> Floats:
        """By attempt, the scores against the enrolment and against the present template."""
        return _both(features, self.features, self.offset, self._effects(terms))

    def scores(self, features: Floats, terms: Floats | None) -> Floats:
        """The score that decides each attempt. Without `terms`, a probe is of average quality."""
        return _scores(features, self.features, self.offset, self._effects(terms), self.allowance)

    def _effects(self, terms: Floats | None) -> Floats:
        return _AVERAGE if terms is None else terms @ self.quality.T

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        arrays: dict[str, Any] = {
            name: np.array(settings[name]) for name in ("features", "quality")
        }
        return cls(**settings | arrays)


@summing_jit
def _both(features: Floats, weights: Floats, offset: float, effects: Floats) -> Floats:
    """`effects` are those of the probe's quality: a row for each attempt, or one for all."""
    scores = np.empty((len(features), 2))
    for i in range(len(features)):
        level, gain = effects[i % len(effects)]
        for state in range(2):
            total = offset + level + gain * features[i, state, S_NORM]
            for k in range(FEATURES):
                total += weights[k] * features[i, state, k]
            scores[i, state] = total
    return scores


@summing_jit
def _scores(
    features: Floats, weights: Floats, offset: float, effects: Floats, allowance: float
) -> Floats:
    both = _both(features, weights, offset, effects)
    return np.minimum(both[:, 0] + allowance, both[:, 1])
