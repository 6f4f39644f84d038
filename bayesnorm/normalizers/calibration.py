"""Giving a scorer the weights that its own held-out trials call for."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import CALIBRATION_MODELS, FOLDS, MEAN_DRIFT
from bayesnorm.data.covariates import GAIN, OFFSET
from bayesnorm.data.moments import Moments
from bayesnorm.data.records import hashed, mixed
from bayesnorm.model.levelling import ends_of
from bayesnorm.model.logistic import fit_logistic
from bayesnorm.normalizers import weights
from bayesnorm.normalizers.combiner import Subset
from bayesnorm.normalizers.enrolment import Curves
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.scorer import CurveScorer
from bayesnorm.normalizers.system import System, are_combined
from bayesnorm.normalizers.weights import Fusion, HeldOutRatios, Weights
from bayesnorm.thresholds.evidence import genuine_drift

# The falls of genuine scores, each with its share, that stand for their exponential prior.
DRIFTS = [(MEAN_DRIFT * x, share) for x, share in np.transpose(np.polynomial.laguerre.laggauss(3))]


def calibrated(scorer: CurveScorer) -> CurveScorer:
    """The scorer with its systems recalibrated, its covariates weighed and its fusion learned.

    A classical method gets a slope and an offset alone.
    """
    if not isinstance(scorer.method, BayesMethod):
        held_out = (scorer.held_out_trials[name] for name in ("normalized", "genuine", "weight"))
        slope, offset = fit_logistic(*map(np.asarray, held_out))
        return replace(scorer, fusion=Fusion([Subset([0], [slope], offset)]))

    trials, fixed = _training_set(_some(scorer))
    (learned, covariances), systems, curves = _weights(trials, fixed), [], []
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
    # An impostor's tries at one model count once, as a look-alike passes in all of them.
    ends = ends_of(*scorer.enrolled()[["genuine_trials", "clusters"]].sum())
    enrolment = replace(scorer.enrolment, curves=curves)
    subsets, folds = learned.subsets, []
    if combined := are_combined(systems):
        subsets = weights.guarded(subsets, trials, trials.llrs(learned.systems))
        guards = {tuple(subset.systems): subset.guard for subset in subsets}
        for fold in range(FOLDS):
            rest, _ = _weights(trials.take(trials.fold != fold), fixed)
            own_subsets = [replace(x, guard=guards[*x.systems], ends=ends) for x in rest.subsets]
            folds.append(rest._replace(subsets=own_subsets))
    fusion = Fusion([replace(x, ends=ends) for x in subsets], folds, covariances=covariances)
    scorer = CurveScorer(systems, enrolment, fusion)
    if combined:
        return replace(scorer, fusion=replace(fusion, spreads=_spreads(_some(scorer))))
    return scorer


def shows_drift(scorer: CurveScorer) -> bool:
    """Whether most models have several sittings, so that a held-out trial is of another day."""
    return not genuine_drift(scorer.enrolled().query("genuine_trials > 0")["sittings"])


def one_sitting(scorer: CurveScorer) -> Flags:
    """The trials of the sample that get the drift's prior: genuine ones from a model's one sitting.

    Lone scores do not, as they cannot show how far models' means differ, which is the drift's unit.
    """
    models = scorer.enrolled()
    alone = ((models["sittings"] == 1) & (models["genuine_trials"] > 1)).to_numpy()
    alone = alone & (not shows_drift(scorer))
    return scorer.sample["genuine"].to_numpy() & alone[scorer.sample["model"]]


def fallen(scorer: CurveScorer, rows: Flags, fall: float) -> HeldOutRatios:
    """These trials of the sample, held out, had their scores fallen so far.

    All of a trial's systems fall together, so that fusion sees a drift as the one event that it is.
    """
    columns = pd.DataFrame(scorer.enrolment.columns)[rows]
    enrolment = replace(scorer.enrolment, sample=scorer.sample[rows], columns=columns)
    return replace(scorer, enrolment=enrolment).held_out_ratios(fall)


def _some(scorer: CurveScorer) -> CurveScorer:
    """As many of the models that have genuine scores as calibration needs."""
    rows = np.flatnonzero(scorer.enrolment.models["genuine_trials"])
    if len(rows) == len(scorer.models) <= CALIBRATION_MODELS:
        return scorer
    return scorer.take(rows[:: -(-len(rows) // CALIBRATION_MODELS)])


def _training_set(scorer: CurveScorer) -> tuple[HeldOutRatios, list[Floats]]:
    """The trials as they are and as if no model had genuine scores, and their `label_evidence`.

    Those of `one_sitting` are spread over the `DRIFTS`.
    """
    full, newcomers = scorer.held_out_ratios(), scorer.replayed(impostor=True).held_out_ratios()
    fixed = [weights.label_evidence(terms, full.genuine, full.weight) for terms in full.terms]
    # The hash is of a trial's rank in its cluster, which no unit of scores and no seed changes.
    ids = mixed(hashed(scorer.models)[scorer.sample["model"]], scorer.sample["person"].to_numpy())
    deviates = pd.Series(np.sum([own.deviate for own in full.ratios], axis=0))
    keys = mixed(ids, deviates.groupby(ids).rank(method="first").to_numpy())
    # A genuine score that is held out mostly shares its sitting with those that stay.
    weight, alone = full.kept(keys) / 2, one_sitting(scorer)
    found = full.weighed(weight * ~alone).joined(newcomers.weighed(newcomers.kept(keys)))
    for fall, share in DRIFTS * bool(alone.any()):
        found = found.joined(fallen(scorer, alone, fall).weighed(share * weight[alone]))
    return found, fixed


def _weights(trials: HeldOutRatios, fixed: list[Floats]) -> tuple[Weights, list[Floats]]:
    """The weights, and their `Fusion.covariances`."""
    each = (weights.system_weights(trials, number, own) for number, own in enumerate(fixed))
    systems, of_systems = zip(*each, strict=True)
    subsets, of_subsets = zip(*weights.fusion_weights(trials, trials.llrs(systems)), strict=True)
    return Weights(systems, subsets), [*of_systems, *of_subsets]


def _spreads(scorer: CurveScorer) -> list[float]:
    """By label, half the width of the middle 68% of the held-out residuals."""
    trials, spreads = scorer.held_out_trials, [1.0, 1.0]
    for genuine, own in trials.groupby("genuine"):
        residual, weight = own["residual"], own["weight"]
        ends = np.quantile(residual, [0.16, 0.84], weights=weight, method="inverted_cdf")
        spreads[int(genuine)] = round(float(np.clip(np.ptp(ends) / 2, 0.3, 2)), 3)
    return spreads
