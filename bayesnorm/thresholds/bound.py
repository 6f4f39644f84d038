"""The rules of evidence behind every threshold: bounds on a rate, the cut that holds, refusal."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import (
    COMMON_RATE,
    EXTRAPOLATED_VALUES,
    PROBED_ERRORS,
    PROBED_RATES,
    SMOOTHED_VALUES,
)
from bayesnorm.errors import InsufficientDataError
from bayesnorm.thresholds.copula import MOST_CORRELATION, rate_where
from bayesnorm.thresholds.dependence import Dependence, Groups
from bayesnorm.thresholds.rates import Rate, percent, stated


def _beyond(values: Floats, level: float) -> Integers:
    """The rows above `level`, or those tied with it if it is the highest."""
    return np.flatnonzero(values > level if level < values.max() else values >= level)


class Tail:
    """Held-out values of one class of trials. A trial is an error when its value reaches the cut.

    A cut must pass two bounds. One counts its errors, with the correlation that ordinary scores
    show. The other also allows for wolves, seen or not. That one may count along a fitted tail
    instead, so that a sample which has already met a wolf is not charged for it twice.

    Parameters
    ----------
    values
        One per trial. For false non-matches, pass the negated scores.
    person
        Who gave each trial, as any ids. None takes the trials as independent.
    model
        Whom each trial was scored against. If both are hashes, equal ones are one person.
    weight
        How many trials each row stands for, if the rows are a sample.
    models_sampled
        Whether claims are also about models not seen here, which makes them a unit of evidence too.
    residuals
        The same trials with the models' differences taken out, which shows the people's better.
    """

    def __init__(
        self,
        values: ArrayLike,
        person: ArrayLike | None,
        model: ArrayLike,
        weight: ArrayLike | None = None,
        *,
        models_sampled: bool = False,
        residuals: ArrayLike | None = None,
    ) -> None:
        values = np.asarray(values, dtype=float)
        order = np.argsort(-values)
        self.values = values[order]
        self.weight = np.ones(len(order)) if weight is None else np.asarray(weight, float)[order]
        self._person = None if person is None else np.asarray(person)[order]
        self._residuals = self.values if residuals is None else np.asarray(residuals)[order]
        self._model = np.asarray(model)[order]
        self._hashed = np.asarray(person).dtype == self._model.dtype == np.uint64
        self._models_sampled = models_sampled
        self._counts = np.concatenate([[0], np.cumsum(self.weight)])
        self._shown: dict[float, Floats] = {}
        self.trials = round(self._counts[-1])
        self.unit = "trials" if person is None else "people"

    @cached_property
    def _coded(self) -> list[tuple[Integers, np.ndarray]]:
        """Of people and of models: each trial's as a small integer, and the ids of those."""
        people = np.arange(len(self.values)) if self._person is None else self._person
        return [pd.factorize(people), pd.factorize(self._model)]

    @cached_property
    def _groups(self) -> Groups:
        (person, _), (model, _) = self._coded
        couple = pair = pd.factorize(person * (model.max() + 1) + model)[0]
        if self._hashed:
            # In a table of everyone against everyone, a trial and its mirror image are one event.
            couple = pd.factorize(self._model + self._person)[0]
        return Groups(person, model, couple, pair, self.weight)

    @property
    def units(self) -> int:
        """How many people there are, or trials if those are the unit of evidence."""
        return self.trials if self._person is None else self._groups.people

    def observed(self, cut: float | Floats) -> Floats:
        """The share of trials at or above `cut`."""
        return self._counts[np.searchsorted(-self.values, -cut, side="right")] / self._counts[-1]

    def quantile(self, rate: float) -> float:
        """The highest value that more than `rate` of the trials reach."""
        return float(self.values[self._allowed_rows(rate)])

    def rate(self, cut: float, prob: float = 0.9) -> Rate:
        """The error rate at `cut`. Each end of its interval holds at confidence (1 + prob) / 2."""
        observed, alpha = float(self.observed(cut)), (1 - prob) / 2
        ordinary, full = self._ordinary(observed), self.dependence(observed)
        start, smoothed = max(observed, 1 / self.trials), min(observed, self._smoothed_rate(cut))

        def upper_bound(dependence: Dependence, seen: float) -> float:
            return rate_where(lambda f: 1 - dependence.count_at(f).at_most(seen), 1 - alpha, start)

        lower, upper = 0.0, 1.0
        if observed > 0:
            lower = rate_where(lambda f: full.count_at(f).at_least(observed), alpha, start)
        if observed < 1:
            upper = upper_bound(full, smoothed)
            if smoothed < observed and ordinary.count_at(upper).at_most(observed) > alpha:
                upper = upper_bound(ordinary, observed)
        errors = round(observed * self._counts[-1])
        lower, upper = min(lower, observed), max(upper, observed)
        return Rate(errors, self.trials, lower, upper, prob, self.unit, self.units)

    def supports(self, target: float, confidence: float) -> bool:
        """Whether any cut inside these data can promise `target`."""
        return self.dependence(target).chance_of_no_errors(target) <= 1 - confidence

    def lowest_supported(self, confidence: float) -> float:
        """The lowest target that `cut` answers without extrapolating."""
        return rate_where(
            lambda rate: 1 - self.dependence(rate).chance_of_no_errors(rate),
            confidence,
            min(10 / self.trials, 0.5),
        )

    def cut(self, target: float, confidence: float, *, extrapolate: bool = False) -> float:
        """The lowest cut whose true error rate is at most `target`, with that confidence.

        Raises `InsufficientDataError` if the data cannot support it, unless `extrapolate` is set.
        """
        if not self.supports(target, confidence):
            lowest = max(self.lowest_supported(confidence), target)
            if extrapolate and lowest < 0.5 and self.values[0] > self.values[-1]:
                return self._just_above(0) + self._decay(confidence) * np.log(lowest / target)
            raise self._refusal(target, confidence, lowest)
        ordinary, full = (
            rate_where(dependence.count_at(target).at_most, 1 - confidence, target / 2)
            for dependence in (self._ordinary(target), self.dependence(target))
        )
        lowest, highest = (self._just_above(self._allowed_rows(x)) for x in (ordinary, full))
        return max(lowest, min(self._smoothed_cut(full), highest))

    def failing_cut(self, target: float, confidence: float) -> float:
        """The highest cut whose true error rate is at least `target`, with that confidence."""
        count = self.dependence(target).count_at(target)
        return self.quantile(rate_where(lambda x: 1 - count.at_least(x), confidence, target))

    def dependence(self, rate: float) -> Dependence:
        """The design and the strongest correlations that errors show, down to `rate`."""
        dependence = replace(self._ordinary(rate), unseen=True)
        for share in PROBED_RATES:
            if share >= rate and share * self.trials >= PROBED_ERRORS and dependence.shares.any():
                dependence = dependence.at_least(self._probed(share))
        return dependence

    def _allowed_rows(self, rate: float) -> int:
        rows = np.searchsorted(self._counts, rate * self._counts[-1], side="right") - 1
        return min(int(rows), len(self.values) - 1)

    def _just_above(self, row: int) -> float:
        """A cut that rejects this row and its ties, with a little room for rounding."""
        value = self.values[row]
        step = 1e-6 * (self.quantile(0.01) - self.quantile(0.9) or abs(value) or 1)
        if higher := np.searchsorted(-self.values, -value):
            step = min(step, (self.values[higher - 1] - value) / 2)
        return float(max(value + step, np.nextafter(value, np.inf)))

    def _ordinary(self, rate: float) -> Dependence:
        """The design and the correlations in the top fifth of residuals, for errors near `rate`."""
        rows = self._allowed_rows(rate) + 1
        # A thinned sample is only as informative as its rows in the part that is counted.
        thinning = self.weight[:rows] @ self.weight[:rows] / self._counts[rows]
        return replace(self._common, trials=self._counts[-1] / thinning, unseen=False)

    @cached_property
    def _design(self) -> Dependence:
        if self._person is None and not self._models_sampled:
            return Dependence.crossed(self.trials, 1, 1)
        together = self._groups.together
        return Dependence.of(self.trials, together, models_sampled=self._models_sampled)

    @cached_property
    def _common(self) -> Dependence:
        if not self._design.shares.any():
            return self._design
        order = np.argsort(self._residuals)
        passed = np.cumsum(self.weight[order]).searchsorted((1 - COMMON_RATE) * self._counts[-1])
        errors = _beyond(self._residuals, self._residuals[order[passed]])
        common = self._design.at_least(self._shown_by(errors))
        if not self._models_sampled:
            return common
        errors = _beyond(self.values, self.quantile(COMMON_RATE))  # residuals hide models' errors
        if self._hashed:
            (_, people), (_, owners) = self._coded
            overlap = self._groups.overlap(errors, pd.Index(people).get_indexer(owners))
            common = replace(common, overlap=overlap)
        return common.at_least(self._shown_by(errors))

    def _probed(self, share: float) -> Floats:
        if share not in self._shown:
            self._shown[share] = self._shown_by(_beyond(self.values, self.quantile(share)))
        return self._shown[share]

    def _shown_by(self, errors: Integers) -> Floats:
        if len(errors) == len(self.values):  # scores that are all equal rule no correlation out
            unknown = MOST_CORRELATION * (self._design.shares[:, None] > 0)
            return self._design.correlations + unknown
        return self._design.shown_by(*self._groups.spread(errors))

    @cached_property
    def _exponential(self) -> tuple[float, float, float]:
        """A value below the highest few, the trials above it, and their mean excess over it."""
        firsts = np.flatnonzero(self.values[1:] < self.values[:-1]) + 1
        count = min(SMOOTHED_VALUES, (len(firsts) + 1) // 5)
        if not count or np.isinf(self.values[0]):
            return np.inf, 1.0, 1.0
        rows = firsts[count - 1]
        base, above = self.values[rows], self._counts[rows]
        return base, above, self.weight[:rows] @ (self.values[:rows] - base) / above

    def _smoothed_rate(self, cut: float) -> float:
        """The rate at `cut` by the exponential tail; 1 where that does not reach.

        The value that k errors exceed is the (k + 1)th highest, so one trial is taken off.
        """
        base, above, scale = self._exponential
        if cut <= base:
            return 1.0
        return float(max(above * np.exp((base - cut) / scale) - 1, 0) / self._counts[-1])

    def _smoothed_cut(self, rate: float) -> float:
        """The inverse of `_smoothed_rate`."""
        base, above, scale = self._exponential
        ratio = above / (rate * self._counts[-1] + 1)
        return float(base + scale * np.log(ratio)) if ratio > 1 else np.inf

    def _decay(self, confidence: float) -> float:
        """Upper bound on the scale of an exponential tail through the highest distinct values."""
        top = np.unique(self.values)[::-1]
        count = max(1, min(EXTRAPOLATED_VALUES, len(top) // 5))
        return float((top[:count] - top[count]).sum() / gammaincinv(count, 1 - confidence))

    def _refusal(self, target: float, confidence: float, lowest: float) -> InsufficientDataError:
        dependence = self.dependence(target)
        needed = max(dependence.units_needed(self.units, target, confidence), self.units + 1)
        unit, design = "independent trials", ""
        if self._person is not None:
            each = self.trials / self.units
            unit, design = self.unit, f", with {each:,.0f} trial{'s' * (each >= 1.5)} each as here"
        return InsufficientDataError(
            f"{self.units:,} {unit} cannot support a target of {stated(target)} at "
            f"{100 * confidence:g}% confidence. The lowest they support is "
            f"{percent(lowest, round_up=True)}; the target needs about {needed:,} {unit}, "
            f"{needed - self.units:,} more{design}.",
            lowest,
            needed,
            self.unit,
        )
