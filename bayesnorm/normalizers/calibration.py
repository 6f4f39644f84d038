"""Giving a scorer the weights that its own held-out trials call for."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.constants import CALIBRATION_MODELS, FOLDS
from bayesnorm.data.covariates import GAIN, OFFSET
from bayesnorm.data.moments import Moments
from bayesnorm.data.records import hashed, mixed
from bayesnorm.model.logistic import fit_logistic
from bayesnorm.normalizers import weights
from bayesnorm.normalizers.combiner import Subset
from bayesnorm.normalizers.enrolment import Curves
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.scorer import CurveScorer
from bayesnorm.normalizers.system import System
from bayesnorm.normalizers.weights import Fusion, HeldOutRatios, Weights


def calibrated(scorer: CurveScorer) -> CurveScorer:
    """The scorer with its systems recalibrated, its covariates weighed and its fusion learned.

    A classical method gets a slope and an offset alone.
    """
    if not isinstance(scorer.method, BayesMethod):
        held_out = (scorer.held_out_trials[name] for name in ("normalized", "genuine", "weight"))
        slope, offset = fit_logistic(*map(np.asarray, held_out))
        return replace(scorer, fusion=Fusion([Subset([0], [slope], offset)]))

    trials, fixed = _training_set(_some(scorer))
    learned, systems, curves = _weights(trials, fixed), [], []
    for system, part, own in zip(scorer.systems, scorer.parts, learned.systems, strict=True):
        method, moments = (
            replace(part.bayes, recalibration=own.recalibration),
            part.enrolment.moments,
        )
        table = method.recalibrated(part.table[:-1], moments), method.curves(Moments.empty(1))
        effects = system.adjustment.weights.copy()
        effects[GAIN], effects[OFFSET] = own.gain, own.offset
        systems.append(System(system.name, method, replace(system.adjustment, weights=effects)))
        curves.append(Curves(moments, np.concatenate(table)))
    scorer = CurveScorer(systems, replace(scorer.enrolment, curves=curves))
    if scorer.raw_score.from_matcher:
        return scorer

    subsets = weights.guarded(learned.subsets, trials, trials.llrs(learned.systems))
    guards, folds = {tuple(subset.systems): subset.guard for subset in subsets}, []
    for fold in range(FOLDS):
        rest = _weights(trials.take(trials.fold != fold), fixed)
        folds.append(
            rest._replace(subsets=[replace(x, guard=guards[*x.systems]) for x in rest.subsets])
        )
    scorer = replace(scorer, fusion=Fusion(subsets, folds))
    return replace(scorer, fusion=Fusion(subsets, folds, _spreads(_some(scorer))))


def _some(scorer: CurveScorer) -> CurveScorer:
    """As many of the models that have genuine scores as calibration needs."""
    rows = np.flatnonzero(scorer.enrolment.models["genuine_trials"])
    if len(rows) == len(scorer.models) <= CALIBRATION_MODELS:
        return scorer
    return scorer.take(rows[:: -(-len(rows) // CALIBRATION_MODELS)])


def _training_set(scorer: CurveScorer) -> tuple[HeldOutRatios, list[Floats]]:
    """The trials as they are and as if no model had genuine scores, and their `label_evidence`."""
    full, newcomers = scorer.held_out_ratios(), scorer.replayed(impostor=True).held_out_ratios()
    fixed = [weights.label_evidence(terms, full.genuine, full.weight) for terms in full.terms]
    # The hash is of a trial's rank in its cluster, which no unit of scores and no seed changes.
    ids = mixed(hashed(scorer.models)[scorer.sample["model"]], scorer.sample["person"].to_numpy())
    deviates = pd.Series(np.sum([own.deviate for own in full.ratios], axis=0))
    keys = mixed(ids, deviates.groupby(ids).rank(method="first").to_numpy())
    # A genuine score that is held out mostly shares its sitting with those that stay.
    full = replace(full, weight=full.weight / 2)
    return full.thinned(keys).joined(newcomers.thinned(keys)), fixed


def _weights(trials: HeldOutRatios, fixed: list[Floats]) -> Weights:
    systems = [weights.system_weights(trials, number, own) for number, own in enumerate(fixed)]
    return Weights(systems, weights.fusion_weights(trials, trials.llrs(systems)))


def _spreads(scorer: CurveScorer) -> list[float]:
    """By label, half the width of the middle 68% of the held-out residuals."""
    trials, spreads = scorer.held_out_trials, [1.0, 1.0]
    for genuine, own in trials.groupby("genuine"):
        residual, weight = own["residual"], own["weight"]
        ends = np.quantile(residual, [0.16, 0.84], weights=weight, method="inverted_cdf")
        spreads[int(genuine)] = round(float(np.clip(np.ptp(ends) / 2, 0.3, 2)), 3)
    return spreads
