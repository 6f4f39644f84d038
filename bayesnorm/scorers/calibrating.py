"""Giving a Bayesian scorer the weights that its own held-out trials call for."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.data.covariates import GAIN, OFFSET
from bayesnorm.data.moments import Moments
from bayesnorm.data.records import hashed, mixed
from bayesnorm.normalizers import calibration
from bayesnorm.normalizers.calibration import Cases
from bayesnorm.normalizers.enrolment import Enrolment
from bayesnorm.normalizers.hierarchical import BayesMethod, has_genuine
from bayesnorm.normalizers.scorer import ModelCurves
from bayesnorm.scorers.fusion import Fusion
from bayesnorm.scorers.joint import Weights

_MOST_MODELS = 2000
Scorer = TypeVar("Scorer", ModelCurves, Fusion)


def recalibrated(scorer: ModelCurves) -> ModelCurves:
    """The scorer with its posterior-predictive curves recalibrated."""
    cases, fixed = _cases(_some(scorer))
    weights = calibration.system_weights(cases, 0, fixed[0])
    return ModelCurves(*_with_weights(scorer, weights.recalibration))


def weighted(scorer: Fusion) -> Fusion:
    """The scorer with its systems recalibrated, its covariates weighed and its fusion learned."""
    cases, fixed = _cases(_some(scorer))
    weights = _weights(cases, fixed)
    subsets = calibration.guarded(weights.subsets, cases, cases.llrs(weights.systems))
    guards = {tuple(subset.systems): subset.guard for subset in subsets}
    folds = []
    for fold in range(calibration.FOLDS):
        own = _weights(cases.take(cases.fold != fold), fixed)
        folds.append(
            own._replace(subsets=[replace(x, guard=guards[*x.systems]) for x in own.subsets])
        )

    methods, parts, adjustments = [], [], []
    each = zip(scorer.parts.values(), scorer.method.adjustments, weights.systems, strict=True)
    for part, adjustment, (recalibration, gain, offset) in each:
        method, enrolment = _with_weights(part, recalibration)
        effects = adjustment.weights.copy()
        effects[GAIN], effects[OFFSET] = gain, offset
        methods.append(method)
        parts.append(enrolment)
        adjustments.append(replace(adjustment, weights=effects))
    joint = replace(
        scorer.method, methods=methods, adjustments=adjustments, subsets=subsets, folds=folds
    )
    scorer = Fusion(joint, replace(scorer.enrolment, parts=parts))
    return replace(scorer, method=replace(joint, spreads=_spreads(_some(scorer))))


def _some(scorer: Scorer) -> Scorer:
    """Enough of the models that have genuine scores."""
    rows = np.flatnonzero(has_genuine(scorer.enrolment.moments))
    if len(rows) == len(scorer.models) <= _MOST_MODELS:
        return scorer
    return scorer.take(rows[:: -(-len(rows) // _MOST_MODELS)])


def _cases(scorer: ModelCurves | Fusion) -> tuple[Cases, list[Floats]]:
    """The trials as they are and as if no model had genuine scores, and their `label_evidence`."""
    full, newcomers = scorer.cases(), scorer.replayed(impostor=True).cases()
    fixed = [calibration.label_evidence(terms, full.genuine, full.weight) for terms in full.terms]
    # The hash is of a trial's rank in its cluster, which no unit of scores and no seed changes.
    ids = mixed(hashed(scorer.models)[scorer.sample["model"]], scorer.sample["person"].to_numpy())
    deviates = pd.Series(np.sum([own.deviate for own in full.ratios], axis=0))
    keys = mixed(ids, deviates.groupby(ids).rank(method="first").to_numpy())
    # A genuine score that is held out mostly shares its sitting with those that stay.
    full = replace(full, weight=full.weight / 2)
    return full.thinned(keys).joined(newcomers.thinned(keys)), fixed


def _weights(cases: Cases, fixed: list[Floats]) -> Weights:
    systems = [calibration.system_weights(cases, number, own) for number, own in enumerate(fixed)]
    return Weights(systems, calibration.fusion_weights(cases, cases.llrs(systems)))


def _with_weights(scorer: ModelCurves, weights: Floats) -> tuple[BayesMethod, Enrolment]:
    method, enrolment = replace(scorer.bayes, recalibration=weights), scorer.enrolment
    curves = method.recalibrated(enrolment.curves[:-1], enrolment.moments)
    curves = np.concatenate([curves, method.curves(Moments.empty(1))])
    return method, replace(enrolment, curves=curves)


def _spreads(scorer: Fusion) -> list[float]:
    """By label, half the width of the middle 68% of the held-out residuals."""
    trials, spreads = scorer.held_out_trials, [1.0, 1.0]
    for genuine, own in trials.groupby("genuine"):
        residual, weight = own["residual"], own["weight"]
        ends = np.quantile(residual, [0.16, 0.84], weights=weight, method="inverted_cdf")
        spreads[int(genuine)] = round(float(np.clip(np.ptp(ends) / 2, 0.3, 2)), 3)
    return spreads
