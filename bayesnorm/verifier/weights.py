"""How a pair's features become one score, and how far a template may move from its enrolment."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import FEATURE_PRIOR, LOGINS_PER_PERSON, SCORE_QUANTILES
from bayesnorm.jit import summing_jit
from bayesnorm.model.logistic import Prior, posterior_mode
from bayesnorm.verifier.space import COHORT_LEVEL, MATURITY, S_NORM


@dataclass(frozen=True, eq=False)
class Weights:
    """A linear score, on which half of the impostors reach 0 and one in a hundred reaches 1.

    Adaptation raises no score by more than the `allowance` over that against the enrolment.
    """

    features: Floats
    offset: float
    allowance: float = np.inf

    @classmethod
    def learn(cls, features: Floats, genuine: Flags, people: int) -> Self:
        """By logistic regression on the attempts of so many `people`, with a ridge prior."""
        unit = features.std(axis=0)
        unit[unit < 1e-9] = np.inf
        standard = np.c_[(features - features.mean(axis=0)) / unit, np.ones(len(features))]
        weight = LOGINS_PER_PERSON * people / np.bincount(genuine, None, 2)[genuine.astype(int)]
        prior = Prior.of([FEATURE_PRIOR] * len(unit) + [(0, 1, None, None)])
        prior.least[[COHORT_LEVEL, S_NORM]] = 0  # to resemble the cohort must never help
        mode = posterior_mode(lambda x: (standard @ x, standard), genuine, weight, prior)
        found = mode[:-1] / unit
        impostors, mature = features[~genuine], features[~genuine, MATURITY]
        # An FCDT rule never falls, so neither may the impostors' scores as a template matures.
        fresh, adapted = (
            np.quantile(impostors[x] @ found, SCORE_QUANTILES[1]) for x in (mature == 0, mature > 0)
        )
        found[MATURITY] += (fresh - adapted) / mature[mature > 0].mean()
        middle, high = np.quantile(impostors @ found, SCORE_QUANTILES)
        found, offset = found / (high - middle or 1), -middle / (high - middle or 1)
        return cls(found, float(offset))

    def both(self, features: Floats) -> Floats:
        """By attempt, the scores against the enrolment and against the present template."""
        return _both(features, self.features, self.offset)

    def scores(self, features: Floats) -> Floats:
        """The score that decides each attempt."""
        return _scores(features, self.features, self.offset, self.allowance)

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        return cls(np.array(settings["features"]), settings["offset"], settings["allowance"])


@summing_jit
def _both(features: Floats, weights: Floats, offset: float) -> Floats:
    scores = np.full((len(features), 2), offset)
    for i, state, k in np.ndindex(features.shape):
        scores[i, state] += weights[k] * features[i, state, k]
    return scores


@summing_jit
def _scores(features: Floats, weights: Floats, offset: float, allowance: float) -> Floats:
    both = _both(features, weights, offset)
    return np.minimum(both[:, 0] + allowance, both[:, 1])
