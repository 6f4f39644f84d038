"""Recalibration, covariates' gains and offsets, and fusion, all learned from held-out trials.

Each is a logistic regression in which both classes weigh as much as the rarer one, with
priors that hold it near the hierarchical model's own answer until the trials show otherwise.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.constants import (
    CALIBRATION_KEPT,
    CORRECTION_KNOTS,
    CORRECTION_PRIOR,
    CORRECTION_SLOPE_PRIOR,
    FOLDS,
    FUSION_FREEDOM,
    FUSION_OFFSET_PRIOR,
    FUSION_SCALE,
    GAIN_PRIOR,
    GUARD_LOW_RATES,
    GUARD_PASSES,
    GUARD_RATE,
    GUARD_SLOPES,
    OFFSET_PRIOR,
    RECALIBRATION_PRIORS,
)
from bayesnorm.data.records import Keys
from bayesnorm.data.thinning import sample_weights
from bayesnorm.errors import InputError
from bayesnorm.model.logistic import Prior, cross_entropy, laplace_covariance, posterior_mode
from bayesnorm.normalizers.adjustment import weighed
from bayesnorm.normalizers.combiner import Subset
from bayesnorm.normalizers.ratios import Ratios, stretches
from bayesnorm.thresholds.evidence import Evidence

_DIGITS = 5  # so that rounding errors, as from the order of rows, leave no trace


@dataclass(frozen=True)
class HeldOutRatios:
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

    def kept(self, keys: Keys) -> Floats:
        """Weights that keep the hard trials and a few of the rest, which a hash in `keys` picks."""
        llrs = [np.nan_to_num(own.llr) for own in self.ratios]
        orderings = [*llrs, np.sum(llrs, axis=0)]
        return self.weight * sample_weights(orderings, self.genuine, CALIBRATION_KEPT, keys)

    def weighed(self, weight: Floats) -> Self:
        """With these weights, and without the trials that have none."""
        return replace(self, weight=weight).take(weight > 0)

    def joined(self, other: Self) -> Self:
        def both(first: Sequence, second: Sequence) -> list:
            return list(map(np.concatenate, zip(first, second, strict=True)))

        ratios = [Ratios(*both(*pair)) for pair in zip(self.ratios, other.ratios, strict=True)]
        others = both(*([x.genuine, x.weight, x.fold] for x in (self, other)))
        return type(self)(ratios, both(self.terms, other.terms), *others)

    def llrs(self, weights: Sequence["SystemWeights"]) -> Floats:
        """By system and trial."""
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


class Weights(NamedTuple):
    """All that was learned from held-out trials, or from all of them but one fold."""

    systems: Sequence[SystemWeights]
    subsets: Sequence[Subset]

    def settings(self) -> dict[str, Any]:
        systems = [[values.tolist() for values in own] for own in self.systems]
        return {"systems": systems, "subsets": list(map(asdict, self.subsets))}

    @classmethod
    def restore(cls, settings: Mapping[str, Any]) -> Self:
        systems = [SystemWeights(*map(np.array, own)) for own in settings["systems"]]
        return cls(systems, [Subset(**subset) for subset in settings["subsets"]])


@dataclass(frozen=True, eq=False)
class Fusion:
    """The weights that make one LLR of the systems' own. By default, one system's stays as it is.

    For a fit that combines several columns, `folds` value each held-out trial by weights that its
    person had no part in, and `spreads` are the deviations of the fused residuals, by label.
    `covariances` are those of each system's weights and then of each subset's, if they are known.
    """

    subsets: Sequence[Subset] = (Subset([0], [1.0]),)
    folds: Sequence[Weights] = ()
    spreads: Sequence[float] = (1.0, 1.0)
    covariances: Sequence[Floats] = ()

    def settings(self) -> dict[str, Any]:
        subsets, folds = list(map(asdict, self.subsets)), [own.settings() for own in self.folds]
        lists = {"spreads": [*self.spreads], "covariances": [x.tolist() for x in self.covariances]}
        return {"subsets": subsets, "folds": folds} | lists

    @classmethod
    def restore(cls, settings: Mapping[str, Any]) -> Self:
        subsets = [Subset(**subset) for subset in settings["subsets"]]
        folds = list(map(Weights.restore, settings["folds"]))
        return cls(
            subsets, folds, settings["spreads"], list(map(np.array, settings["covariances"]))
        )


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


def system_weights(
    trials: HeldOutRatios, system: int, fixed: Floats
) -> tuple[SystemWeights, Floats]:
    """The weights, and the covariance of all but the corrections. `fixed` is `label_evidence`."""
    rows = ~np.isnan(trials.ratios[system].llr)
    design, terms = trials.ratios[system].design()[rows], trials.terms[system][rows]
    count, known = terms.shape[1], terms @ fixed
    ends = design.shape[1], design.shape[1] + count

    def llr(point: Floats) -> tuple[Floats, Floats]:
        weights, gains, offsets = np.split(point, ends)
        gain, plain = terms @ gains, design @ weights
        root = np.sqrt(1 + gain**2)
        factor = (gain + root)[:, None]
        slopes = np.hstack([design * factor, terms * factor * (plain / root)[:, None], terms])
        return plain * factor[:, 0] + terms @ offsets + known, slopes

    prior = Prior.of(2 * [*RECALIBRATION_PRIORS] + count * [GAIN_PRIOR] + count * [OFFSET_PRIOR])
    genuine, weight = trials.genuine[rows], trials.balanced(rows)
    point = _mode(llr, genuine, weight, prior)
    weights, gains, offsets = np.split(point, ends)
    summed, factor = design @ weights, np.exp(np.arcsinh(terms @ gains))
    others = terms @ offsets + known, genuine, weight
    kinds = [trials.ratios[system].kind[rows] == kind for kind in range(2)]
    corrections = [_corrections(*(x[own] for x in (summed, factor, *others))) for own in kinds]
    found = SystemWeights(np.hstack([weights.reshape(2, -1), corrections]), gains, offsets)
    return found, laplace_covariance(*llr(point), weight, prior)


def _corrections(
    summed: Floats, factor: Floats, offset: Floats, genuine: Flags, weight: Floats
) -> Floats:
    """What to add to `summed` at each knot, where an LLR is that times `factor`, plus `offset`."""
    design = np.column_stack([stretches(summed), np.ones(len(summed))]) * factor[:, None]
    prior = Prior.of((len(CORRECTION_KNOTS) - 1) * [CORRECTION_SLOPE_PRIOR] + [CORRECTION_PRIOR])
    plain = summed * factor + offset
    point = _mode(lambda x: (plain + design @ (x - prior.centre), design), genuine, weight, prior)
    return stretches(CORRECTION_KNOTS) @ (point[:-1] - 1) + point[-1]


def fusion_weights(trials: HeldOutRatios, llrs: Floats) -> list[tuple[Subset, Floats]]:
    """Given `llrs` by system and trial: all systems, then all but one, then each alone.

    Subsets of one size come in order of merit, each with the covariance of its weights and offset.
    """
    count, found = len(llrs), []
    for size in sorted({count, max(count - 1, 1), 1}, reverse=True):
        fits = [_subset(trials, llrs, systems) for systems in combinations(range(count), size)]
        found += [fit[:2] for fit in sorted(fits, key=lambda fit: fit[2])]
    return found


def guarded(subsets: Sequence[Subset], trials: HeldOutRatios, llrs: Floats) -> list[Subset]:
    """The subsets with guards, by which all of them together pass half as many impostors."""
    complete = ~trials.genuine & ~np.isnan(llrs).any(axis=0)
    if not complete.any():
        raise InputError("No impostor trial has a score from every system. Fit fewer systems.")
    weight, rarer = trials.weight[complete], 2 * max(len(subsets) - 1, 1)
    rates = np.array([GUARD_RATE, np.clip(GUARD_PASSES * rarer / weight.sum(), *GUARD_LOW_RATES)])

    def cuts(subset: Subset, passing: Floats) -> Floats:
        values = subset.llr(llrs[:, complete])
        return np.quantile(values, 1 - passing, weights=weight, method="inverted_cdf")

    result, whole = [subsets[0]], cuts(subsets[0], rates)
    for subset in subsets[1:]:
        own = cuts(subset, rates / rarer)
        slope = np.clip(np.ptp(whole) / (np.ptp(own) or 1), *GUARD_SLOPES)
        guard = np.round([slope, (whole - slope * own).min()], _DIGITS)
        result.append(replace(subset, guard=guard.tolist()))
    return result


def _subset(
    trials: HeldOutRatios, llrs: Floats, systems: tuple[int, ...]
) -> tuple[Subset, Floats, float]:
    """The subset's weights, their covariance, and the cost that they leave."""
    rows = ~np.isnan(llrs[list(systems)].sum(axis=0))
    own, genuine, weight = llrs[list(systems)][:, rows], trials.genuine[rows], trials.balanced(rows)
    design, point = np.column_stack([*own, np.ones(rows.sum())]), np.array([1.0, 0.0])
    covariance = np.zeros((2, 2))
    if len(systems) > 1:
        # Systems that are alike share one vote, so that a system given twice counts once.
        votes = 1 / np.maximum(_correlation(own, genuine, weight), 0).sum(axis=1)
        weights = [(vote, FUSION_SCALE * vote, 0, FUSION_FREEDOM) for vote in votes]
        prior = Prior.of([*weights, FUSION_OFFSET_PRIOR])
        point = _mode(lambda x: (design @ x, design), genuine, weight, prior)
        covariance = laplace_covariance(design @ point, design, weight, prior)
    cost = cross_entropy(design @ point, genuine, weight) / weight.sum() if weight.any() else np.inf
    return Subset(list(systems), point[:-1].tolist(), float(point[-1])), covariance, cost


def _correlation(llrs: Floats, genuine: Flags, weight: Floats) -> Floats:
    """Of the systems' LLRs within the classes."""
    centred = llrs.copy()
    for rows in (genuine, ~genuine):
        centred[:, rows] -= (llrs[:, rows] @ weight[rows] / (weight[rows].sum() or 1))[:, None]
    scatter = (centred * weight) @ centred.T + 1e-9 * np.eye(len(llrs))
    return scatter / np.sqrt(np.outer(np.diag(scatter), np.diag(scatter)))


def _mode(
    llr: Callable[[Floats], tuple[Floats, Floats]], genuine: Flags, weight: Floats, prior: Prior
) -> Floats:
    return np.round(posterior_mode(llr, genuine, weight, prior), _DIGITS)
