"""Priors of the population's parameters, on the standardised, warped score axis."""

from dataclasses import astuple, dataclass, field, fields, replace
from typing import Self

import numpy as np

from bayesnorm.arguments import Floats, positive
from bayesnorm.constants import (
    ASSUMED_RHO,
    GAMMA_PRIORS,
    LEARNED_RHO,
    MEAN_PRIORS,
    NU_PRIOR,
    SPREAD_PRIOR,
)
from bayesnorm.data.moments import Moments, by_label
from bayesnorm.errors import InputError

Pair = tuple[float, float]

# The parameters whose priors are normal on their logarithms.
LOGNORMAL = ("spread", "nu")


@dataclass(frozen=True)
class ClassPriors:
    """Priors for one class of scores. Each is a pair of numbers; None keeps the default.

    Scores are standardised first, so that the two classes lie near -1 and +1.

    Parameters
    ----------
    mu
        Mean and standard deviation of a normal prior on the average model's mean.
    spread
        Median and log-scale deviation of a lognormal prior on the scores' total spread.
    gamma
        Beta prior on the share of that variance that lies between models, 1 / (1 + kappa). It is
        also the weight that a model's first score gets in its mean.
    nu
        Median and log-scale deviation of a lognormal prior on how alike the models' variances are.
    rho
        Beta prior on the correlation inside a cluster.
    """

    mu: Pair | None = None
    spread: Pair | None = None
    gamma: Pair | None = None
    nu: Pair | None = None
    rho: Pair | None = None

    def __post_init__(self) -> None:
        for name, pair in self._given().items():
            if np.shape(pair) != (2,) or not np.isfinite(pair).all():
                raise InputError(f"The prior for {name} must be a pair of numbers, not {pair!r}.")
            for value in pair[name == "mu" :]:
                positive(f"Each number of the prior for {name}", value)

    def _given(self) -> dict[str, Pair]:
        return {name: pair for name, pair in vars(self).items() if pair is not None}


@dataclass(frozen=True)
class Priors:
    """Overrides of the default priors, such as `Priors(genuine=ClassPriors(gamma=(8, 2)))`."""

    impostor: ClassPriors = field(default_factory=ClassPriors)
    genuine: ClassPriors = field(default_factory=ClassPriors)

    @classmethod
    def of(cls, given: object) -> Self:
        """`given` as priors. It may also be None, or nested dicts with the same names."""
        if isinstance(given, cls):
            return given
        try:
            nested = dict(given or {})  # type: ignore[call-overload]
            return cls(**{label: ClassPriors(**pairs) for label, pairs in nested.items()})
        except (TypeError, ValueError) as error:
            raise InputError(
                f"priors must be like {{'genuine': {{'gamma': (8, 2)}}}} or a Priors: {error}"
            ) from None

    def resolve(self, moments: Moments) -> dict[str, Floats]:
        """Every prior as an array of (number, label), with defaults that suit this design."""
        clusters = moments.clusters
        repeated = (clusters > 1) & (moments.trials > clusters)
        shows_rho = [column.any() for column in by_label(repeated).T]
        rho = [LEARNED_RHO if shown else ASSUMED_RHO for shown in shows_rho]
        shared = ClassPriors(spread=SPREAD_PRIOR, nu=NU_PRIOR)
        defaults = (
            replace(shared, mu=MEAN_PRIORS[0], gamma=GAMMA_PRIORS[0], rho=rho[0]),
            replace(shared, mu=MEAN_PRIORS[1], gamma=GAMMA_PRIORS[1], rho=rho[1]),
        )
        chosen = [
            astuple(replace(default, **given._given()))
            for default, given in zip(defaults, (self.impostor, self.genuine), strict=True)
        ]
        table = np.array(chosen, dtype=float).transpose(1, 2, 0)
        return {item.name: row for item, row in zip(fields(ClassPriors), table, strict=True)}
