"""Recalibration, covariates' gains and offsets, and fusion, all learned from held-out trials.

Each is a logistic regression in which both classes weigh as much as the rarer one, with
priors that hold it near the hierarchical model's own answer until the trials show otherwise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data.records import Keys
from bayesnorm.errors import InputError
from bayesnorm.normalizers.adjustment import weighed
from bayesnorm.normalizers.enrolment import thinned_by_class
from bayesnorm.normalizers.fusion import Subset
from bayesnorm.normalizers.ratios import Ratios
from bayesnorm.thresholds.evidence import Evidence

FOLDS = 5
_KEPT = (1000, 2000)  # the hardest trials of each class; the others are thinned
_DIGITS = 5  # so that rounding errors, as from the order of rows, leave no trace


class Prior(NamedTuple):
    """Independent Student-t priors, cut off below at `least`."""

    centre: Floats
    scale: Floats
    least: Floats
    freedom: Floats

    @classmethod
    def of(cls, rows: Sequence[tuple[float, float, float, float]]) -> Self:
        return cls(*np.array(rows, float).T)


_FREE, _NORMAL, _HEAVY = -np.inf, 1e3, 4
_RECALIBRATION = [
    (0.85, 0.25, 0.02, _NORMAL),
    (0.85, 0.25, 0.02, _NORMAL),
    (0.2, 0.4, 0, _NORMAL),
    (0, 1, 0, _NORMAL),
    (0, 0.3, _FREE, _NORMAL),
]
_OFFSET, _GAIN = (0, 0.25, _FREE, _HEAVY), (0, 0.08, _FREE, _HEAVY)
_FUSION_SCALE, _FUSION_OFFSET = 0.2, (0, 0.5, _FREE, _NORMAL)


@dataclass(frozen=True)
class Cases:
    """Held-out trials. By system: their `ratios`, NaN without a score, and their `terms`."""

    ratios: list[Ratios]
    terms: list[Floats]
    genuine: Flags
    weight: Floats
    fold: Integers

    def take(self, rows: Integers | Flags) -> Self:
        ratios = [own.select(rows) for own in self.ratios]
        others = self.genuine[rows], self.weight[rows], self.fold[rows]
        return type(self)(ratios, [terms[rows] for terms in self.terms], *others)

    def thinned(self, keys: Keys) -> Self:
        """The hard trials and a weighted few of the rest, which a hash in `keys` picks."""
        llrs = [np.nan_to_num(own.llr) for own in self.ratios]
        weight = thinned_by_class([*llrs, np.sum(llrs, axis=0)], self.genuine, _KEPT, keys)
        return replace(self, weight=self.weight * weight).take(weight > 0)

    def joined(self, other: Self) -> Self:
        def both(first: Sequence, second: Sequence) -> list:
            return list(map(np.concatenate, zip(first, second, strict=True)))

        ratios = [Ratios(*both(*pair)) for pair in zip(self.ratios, other.ratios, strict=True)]
        others = both(*([x.genuine, x.weight, x.fold] for x in (self, other)))
        return type(self)(ratios, both(self.terms, other.terms), *others)

    def llrs(self, weights: Sequence["SystemWeights"]) -> Floats:
        """By system and case."""
        return np.array(list(map(SystemWeights.llr, weights, self.ratios, self.terms)))

    def balanced(self, rows: Flags) -> Floats:
        """The weights of these rows, with both classes' totals made that of the rarer one."""
        genuine, weight = self.genuine[rows], self.weight[rows]
        totals = np.bincount(genuine, weight, 2)
        return weight * totals.min() / totals[genuine.astype(int)]


class SystemWeights(NamedTuple):
    """`recalibration` is by kind of model; `gain` and `offset` are by term."""

    recalibration: Floats
    gain: Floats
    offset: Floats

    def llr(self, ratios: Ratios, terms: Floats) -> Floats:
        none = np.zeros(len(terms))
        effects = np.array([none, terms @ self.gain, terms @ self.offset, none])
        return weighed(ratios.recalibrated(self.recalibration), effects)


def folds_of(trials: Evidence) -> Integers:
    """All of a person's trials are in one fold, or a model's where the person is unknown."""
    return (np.where(trials.person, trials.person, trials.model) % np.uint64(FOLDS)).astype(np.int8)


def label_evidence(terms: Floats, genuine: Flags, weight: Floats) -> Floats:
    """By term, the linear discriminant of the labels from the covariates alone.

    Development trials often differ by label in device or duration, which an impostor could copy. So
    this part is held fixed while the weights are learned, and is left out of every LLR.
    """
    if genuine.all() or not genuine.any() or not terms.shape[1]:
        return np.zeros(terms.shape[1])
    classes = [(terms[rows], weight[rows]) for rows in (~genuine, genuine)]
    impostor, owner = (np.average(x, axis=0, weights=w) for x, w in classes)
    covariance = sum(np.cov(x.T, aweights=w, ddof=0) for x, w in classes) / 2
    ridge = (0.02 + terms.shape[1] / genuine.sum()) * np.eye(terms.shape[1])
    return np.linalg.solve(covariance + ridge, owner - impostor)


def system_weights(cases: Cases, system: int, fixed: Floats) -> SystemWeights:
    """`fixed` is the system's `label_evidence`."""
    rows = ~np.isnan(cases.ratios[system].llr)
    design, terms = cases.ratios[system].design()[rows], cases.terms[system][rows]
    count, known = terms.shape[1], terms @ fixed
    ends = design.shape[1], design.shape[1] + count

    def llr(point: Floats) -> tuple[Floats, Floats]:
        weights, gains, offsets = np.split(point, ends)
        gain, plain = terms @ gains, design @ weights
        root = np.sqrt(1 + gain**2)
        factor = (gain + root)[:, None]
        slopes = np.hstack([design * factor, terms * factor * (plain / root)[:, None], terms])
        return plain * factor[:, 0] + terms @ offsets + known, slopes

    prior = Prior.of(2 * _RECALIBRATION + count * [_GAIN] + count * [_OFFSET])
    point = _mode(llr, cases.genuine[rows], cases.balanced(rows), prior)
    weights, gains, offsets = np.split(point, ends)
    return SystemWeights(weights.reshape(2, -1), gains, offsets)


def fusion_weights(cases: Cases, llrs: Floats) -> list[Subset]:
    """Given `llrs` by system and case: all systems, then all but one, then each alone.

    Subsets of one size come in order of merit.
    """
    count, found = len(llrs), []
    for size in sorted({count, max(count - 1, 1), 1}, reverse=True):
        fits = [_subset(cases, llrs, systems) for systems in combinations(range(count), size)]
        found += [subset for subset, _ in sorted(fits, key=lambda fit: fit[1])]
    return found


def guarded(subsets: Sequence[Subset], cases: Cases, llrs: Floats) -> list[Subset]:
    """The subsets with guards, by which all of them together pass half as many impostors."""
    complete = ~cases.genuine & ~np.isnan(llrs).any(axis=0)
    if not complete.any():
        raise InputError("No impostor trial has a score from every system. Fit fewer systems.")
    weight, rarer = cases.weight[complete], 2 * max(len(subsets) - 1, 1)
    rates = np.array([0.1, np.clip(20 * rarer / weight.sum(), 0.002, 0.03)])

    def cuts(subset: Subset, passing: Floats) -> Floats:
        values = subset.llr(llrs[:, complete])
        return np.quantile(values, 1 - passing, weights=weight, method="inverted_cdf")

    result, whole = [subsets[0]], cuts(subsets[0], rates)
    for subset in subsets[1:]:
        own = cuts(subset, rates / rarer)
        slope = np.clip(np.ptp(whole) / (np.ptp(own) or 1), 0.1, 10)
        guard = np.round([slope, (whole - slope * own).min()], _DIGITS)
        result.append(replace(subset, guard=guard.tolist()))
    return result


def _subset(cases: Cases, llrs: Floats, systems: tuple[int, ...]) -> tuple[Subset, float]:
    """The subset's weights, and the cost that they leave."""
    rows = ~np.isnan(llrs[list(systems)].sum(axis=0))
    own, genuine, weight = llrs[list(systems)][:, rows], cases.genuine[rows], cases.balanced(rows)
    design, point = np.column_stack([*own, np.ones(rows.sum())]), np.array([1.0, 0.0])
    if len(systems) > 1:
        # Systems that are alike share one vote, so that a system given twice counts once.
        votes = 1 / np.maximum(_correlation(own, genuine, weight), 0).sum(axis=1)
        weights = [(vote, _FUSION_SCALE * vote, 0, _HEAVY) for vote in votes]
        point = _mode(
            lambda x: (design @ x, design), genuine, weight, Prior.of([*weights, _FUSION_OFFSET])
        )
    cost = _cost(design @ point, genuine, weight) / weight.sum() if weight.any() else np.inf
    return Subset(list(systems), point[:-1].tolist(), float(point[-1])), cost


def _correlation(llrs: Floats, genuine: Flags, weight: Floats) -> Floats:
    """Of the systems' LLRs within the classes."""
    centred = llrs.copy()
    for rows in (genuine, ~genuine):
        centred[:, rows] -= (llrs[:, rows] @ weight[rows] / (weight[rows].sum() or 1))[:, None]
    scatter = (centred * weight) @ centred.T + 1e-9 * np.eye(len(llrs))
    return scatter / np.sqrt(np.outer(np.diag(scatter), np.diag(scatter)))


def _cost(llr: Floats, genuine: Flags, weight: Floats) -> float:
    return float(weight @ np.logaddexp(0, np.where(genuine, -llr, llr)))


def _mode(
    llr: Callable[[Floats], tuple[Floats, Floats]], genuine: Flags, weight: Floats, prior: Prior
) -> Floats:
    """The posterior's mode. `llr` gives the trials' LLRs at a point, and their derivatives."""
    from scipy.optimize import minimize

    def loss(steps: Floats) -> tuple[float, Floats]:
        values, slopes = llr(prior.centre + prior.scale * steps)
        penalty = float((prior.freedom + 1) / 2 @ np.log1p(steps**2 / prior.freedom))
        pull = (prior.freedom + 1) * steps / (prior.freedom + steps**2)
        gradient = (weight * (expit(values) - genuine)) @ slopes * prior.scale + pull
        return _cost(values, genuine, weight) + penalty, gradient

    limits = [(least, None) for least in (prior.least - prior.centre) / prior.scale]
    start, precision = np.zeros(len(limits)), {"ftol": 1e-13, "gtol": 1e-6}
    steps = minimize(loss, start, jac=True, bounds=limits, options=precision).x
    return np.round(prior.centre + prior.scale * steps, _DIGITS)
