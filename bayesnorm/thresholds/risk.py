"""What one threshold means for each model. The promise is about their average alone.

models/hierarchy.md has the equations.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv, betaln, ndtr, ndtri

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import GENUINE, IMPOSTOR
from bayesnorm.data.records import mixed
from bayesnorm.thresholds.evidence import About, Evidence
from bayesnorm.thresholds.rates import Rate

PROB = 0.9
_ENDS = np.array([[1 - PROB], [1 + PROB]]) / 2
_SIDES = ndtri(_ENDS)
_FEWEST_IN_TAIL, _KNOTS = 10, 25
# The shapes tried, on at most so many models. Below the first, the upper bound would fall again.
_SHAPES, _MOST_MODELS = np.geomspace(0.1, 1000, 41), 2000
# Rates are kept this far from 0 and 1, where a beta distribution has no parameters.
_LEAST_RATE = 1e-12


class Placed(NamedTuple):
    """Each model's cut in its own predictive distributions. The arrays are by model and label.

    `counts` has what is known of each model, with its false matches as `errors`. Those are not
    `counted` if the fit keeps no trials. `kappa` and `nu` say how well a mean and spread are known.
    """

    counts: pd.DataFrame
    counted: bool
    deviate: Floats
    kappa: Floats
    nu: Floats


@dataclass(frozen=True)
class RiskModel:
    """What all the first models show, from which any one model's rates follow.

    Attributes
    ----------
    residuals, probits
        The pooled distribution of the held-out impostor residuals, at a few knots.
    worth
        As how many independent trials one impostor's trials against one model count.
    shape
        Of the beta distribution of a model's FMR about its predicted one. If it is small, models'
        tails differ much, and their own errors count for more.
    overall
        How far each overall rate's interval reaches either way. All models share that error.
    drift
        The overall FNMR's allowance for later days.
    """

    residuals: list[float] = field(default_factory=lambda: [0.0])
    probits: list[float] = field(default_factory=lambda: [0.0])
    worth: float = 1.0
    shape: float = float(_SHAPES[0])
    overall: dict[About, list[float]] = field(default_factory=dict)
    drift: float = 0.0

    @classmethod
    def of(cls, placed: Placed, margins: Evidence, residuals: Evidence) -> Self:
        """From the held-out trials, valued by their `margins` over the cuts and as `residuals`."""
        rates: dict[About, Rate] = {"fmr": margins.rate(0, "fmr", PROB)}
        if margins.has("fnmr"):
            rates["fnmr"] = replace(margins, drift=0.0).rate(0, "fnmr", PROB)
        overall = {name: [x.estimate - x.lower, x.upper - x.estimate] for name, x in rates.items()}
        worth = _worth(placed.counts, margins)
        found = cls(*_knots(residuals), worth, overall=overall, drift=margins.drift)
        some = slice(None, None, len(placed.counts) // _MOST_MODELS + 1)
        odds, wrong, right = (x[some] for x in found._odds_and_counts(placed))
        a, b = _SHAPES[:, None], _SHAPES[:, None] / odds
        likelihood = (betaln(a + wrong, b + right) - betaln(a, b)).sum(axis=1)
        # Few errors cannot show that models are alike, so take the least shape that they allow.
        allowed = likelihood >= likelihood.max() - _SIDES[1] ** 2 / 2
        return replace(found, shape=float(_SHAPES[allowed.argmax()]))

    def table(self, placed: Placed) -> pd.DataFrame:
        """The `counts` with each model's error rates, and the bound that its errors give alone."""
        counts, rates = placed.counts, {"fmr": self._fmr(placed), "fnmr": self._fnmr(placed)}
        clusters = counts["clusters"].to_numpy() * placed.counted
        failed = counts["errors"].to_numpy() / np.maximum(counts["trials"].to_numpy(), 1) * clusters
        alone = betaincinv(failed + 1, np.maximum(clusters - failed, 1e-9), _ENDS[1])
        columns = {
            about + end: values
            for about, three in rates.items()
            for end, values in zip(("", "_lower", "_upper"), three, strict=True)
        }
        return counts.assign(**columns, fmr_upper_alone=alone)

    def _odds_and_counts(self, placed: Placed) -> tuple[Floats, Floats, Floats]:
        """The predicted odds of a false match, and the effective wrong and right decisions."""
        deviate = placed.deviate[:, IMPOSTOR]
        bend = np.interp(deviate, self.residuals, np.subtract(self.probits, self.residuals))
        rate = np.clip(ndtr(-deviate - bend), _LEAST_RATE, 1 - _LEAST_RATE)
        errors, trials, clusters = placed.counts[["errors", "trials", "clusters"]].to_numpy().T
        share = np.minimum(self.worth * clusters / np.maximum(trials, 1), 1) * placed.counted
        return rate / (1 - rate), errors * share, (trials - errors) * share

    def _fmr(self, placed: Placed) -> Floats:
        odds, wrong, right = self._odds_and_counts(placed)
        a, b = self.shape + wrong, self.shape / odds + right
        rates = np.vstack([a / (a + b), betaincinv(a, b, _ENDS)])
        probits = ndtri(np.clip(rates, _LEAST_RATE / 2, 1 - _LEAST_RATE / 2))
        # The prediction was made from the same trials as the counts, so they hide its own error.
        margin = np.hypot(probits[1:] - probits[0], _SIDES * _deviate_sd(placed, IMPOSTOR))
        rates[1:] = self._widened("fmr", rates[0], ndtr(probits[0] + np.sign(_SIDES) * margin))
        deviate = placed.deviate[:, IMPOSTOR]
        return np.where(np.isinf(deviate), ndtr(-deviate), rates)

    def _fnmr(self, placed: Placed) -> Floats:
        deviate = placed.deviate[:, GENUINE]
        # A predictive distribution is wider than the model's true one by this factor.
        wider, rate = np.sqrt(1 + 1 / placed.kappa[:, GENUINE]), ndtr(deviate)
        own = ndtr(wider * deviate + _SIDES * _deviate_sd(placed, GENUINE))
        lower, upper = self._widened("fnmr", rate, own)
        rates = np.array([rate, lower, ndtr(ndtri(upper) + wider * self.drift)])
        return np.where(np.isinf(deviate), rate, rates)

    def _widened(self, about: About, rate: Floats, ends: Floats) -> Floats:
        """The `ends` of each model's interval, with the overall rate's uncertainty added."""
        margin = np.hypot(ends - rate, np.array(self.overall.get(about, [0.0]))[:, None])
        return np.clip(rate + np.sign(_SIDES) * margin, 0, 1)


def _deviate_sd(placed: Placed, label: int) -> Floats:
    """The uncertainty of a cut's deviate that is due to its model's mean and spread."""
    deviate = np.nan_to_num(placed.deviate[:, label], posinf=0, neginf=0)
    return np.sqrt(1 / placed.kappa[:, label] + deviate**2 / placed.nu[:, label] / 2)


def _knots(residuals: Evidence) -> tuple[list[float], list[float]]:
    """Residuals and their probits, as far out as enough are left to count."""
    rows = residuals.rows("fmr")
    if rows.sum() <= 2 * _FEWEST_IN_TAIL:
        return [0.0], [0.0]
    order = np.argsort(residuals.value[rows])
    value, weight = residuals.value[rows][order], residuals.weight[rows][order]
    below = (np.cumsum(weight) - weight / 2) / weight.sum()
    first, last = ndtri(below[[_FEWEST_IN_TAIL, -_FEWEST_IN_TAIL - 1]])
    probits = np.linspace(first, last, _KNOTS)
    return np.interp(ndtr(probits), below, value).tolist(), probits.tolist()


def _worth(counts: pd.DataFrame, margins: Evidence) -> float:
    """The trials of a cluster, over the false matches that come together with any one."""
    size = max(counts["trials"].sum() / max(counts["clusters"].sum(), 1), 1)
    wrong = margins.rows("fmr") & (margins.value >= 0)
    person, weight = margins.person[wrong], margins.weight[wrong]
    pair = pd.factorize(mixed(margins.model[wrong], person))[0]
    together = np.where(person, np.bincount(pair, weight)[pair], size * weight)
    # One more false match is taken to come with its whole cluster, as there may be none to count.
    return float(size * (weight.sum() + 1) / (weight @ together + size))
