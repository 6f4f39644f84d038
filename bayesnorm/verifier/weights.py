"""How a pair's features become one score, and how far a template may move from its enrolment."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import FEATURE_PRIOR, LOGINS_PER_PERSON, SCORE_QUANTILES
from bayesnorm.model.logistic import Prior, posterior_mode
from bayesnorm.verifier.space import FEATURES, MATURITY, S_NORM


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
        scores = features @ self.features + self.offset
        if terms is not None:
            level, gain = (self.quality @ terms.T)[..., None]
            scores += level + gain * features[..., S_NORM]
        return scores

    def scores(self, features: Floats, terms: Floats | None) -> Floats:
        """The score that decides each attempt. Without `terms`, a probe is of average quality."""
        both = self.both(features, terms)
        return np.minimum(both[:, 0] + self.allowance, both[:, 1])

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        arrays = {name: np.array(settings[name]) for name in ("features", "quality")}
        return cls(**settings | arrays)
