"""Whether held-out LLRs mean what they say."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import MEAN_DRIFT
from bayesnorm.data.covariates import GAIN, OFFSET
from bayesnorm.metrics.roc import Roc
from bayesnorm.model.diagnosis import Finding
from bayesnorm.model.logistic import fit_logistic
from bayesnorm.normalizers.calibration import DRIFTS, fallen, one_sitting, shows_drift
from bayesnorm.normalizers.combiner import fused
from bayesnorm.normalizers.scorer import CurveScorer
from bayesnorm.normalizers.weights import SystemWeights

FALSE_ALARM = 0.005
# Recalibration must save this share of Cllr, and so many bits, to be worth a warning.
MATERIAL_SHARE, MATERIAL_BITS = 0.1, 0.01
LARGE_DRIFT = MEAN_DRIFT * np.log(20)  # one in twenty of an exponential lies beyond it
_MEASURE = "To measure the fall, fit with genuine trials of later days and a session column."
_EDGES = np.arange(-9.0, 10, 2)
_FEWEST_IN_BIN = 3


def weighted_roc(values: Floats, genuine: Flags, weight: Floats) -> Roc:
    """The ROC of trials that each stand for `weight` others."""
    order = np.argsort(values)
    values, genuine, weight = values[order], genuine[order], weight[order].astype(float)
    roc = Roc(genuine=values[genuine], impostor=values[~genuine], check=False)
    return roc.reweighted(genuine=weight[genuine], impostor=weight[~genuine])


def check(scorer: CurveScorer) -> tuple[list[Finding], dict[str, Any]]:
    """The finding, and the costs, the best affine map and the reliability curve behind it.

    Genuine scores of one sitting are judged with the drift that their LLRs allow for.
    """
    drifts = getattr(scorer.method, "recalibration", None) is not None and one_sitting(scorer).any()
    trials = _later(scorer, DRIFTS) if drifts else scorer.held_out_trials
    llr, genuine, weight = (trials[name].to_numpy() for name in ("normalized", "genuine", "weight"))
    share = weight / np.bincount(genuine, weight)[genuine.astype(int)]
    slope, offset = fit_logistic(llr, genuine, weight)
    roc = weighted_roc(llr, genuine, weight)
    cllr = roc.cllr()
    recalibrated = min(weighted_roc(slope * llr + offset, genuine, weight).cllr(), cllr)
    details = {
        "cllr": cllr,
        "min_cllr": roc.min_cllr(),
        "recalibrated_cllr": recalibrated,
        "slope": slope,
        "offset": offset,
        "reliability": _reliability(llr, genuine, share),
    }
    costs = f"held-out Cllr is {cllr:.3f} bits, and recalibration would make it {recalibrated:.3f}"
    caveat = "" if shows_drift(scorer) else f" Genuine scores may fall later. {_MEASURE}"
    if drifts:
        none, large = (_cllr(_later(scorer, [(fall, 1.0)])) for fall in (0.0, LARGE_DRIFT))
        details |= {"cllr_without_drift": none, "cllr_after_large_drift": large}
        caveat = (
            " That assumes a fall in genuine scores, which one sitting cannot show: Cllr is "
            f"{none:.3f} with none, and {large:.3f} with one that has a 1 in 20 chance. {_MEASURE}"
        )
    material = cllr - recalibrated > max(MATERIAL_SHARE * cllr, MATERIAL_BITS)
    if material and _beyond_chance(trials, share):
        remedy = (
            "Apply that slope and offset"
            if scorer.calibrated
            else "Fit with calibrate=True (--calibrate)"
        )
        message = (
            f"The LLRs are miscalibrated: {costs} (slope {slope:.2f}, offset {offset:+.2f}). "
            f"{remedy} before reading them as odds. Thresholds set for an FMR do not depend on "
            f"calibration.{caveat}"
        )
        return [Finding("calibration", "warning", message)], details
    message = f"No clear miscalibration of the LLRs: {costs}.{caveat}"
    return [Finding("calibration", "note" if caveat else "ok", message)], details


def _later(scorer: CurveScorer, drifts: Sequence[tuple[float, float]]) -> pd.DataFrame:
    """The held-out trials, with those of one sitting spread over these falls and their shares."""
    trials, counted = scorer.held_out_trials, np.zeros(len(scorer.sample), bool)
    counted[scorer.counted] = True
    alone = one_sitting(scorer) & counted
    own, parts = trials[alone[counted]], [trials[~alone[counted]]]
    weights = [
        SystemWeights(
            cast(Floats, part.bayes.recalibration), *system.adjustment.weights[[GAIN, OFFSET]]
        )
        for system, part in zip(scorer.systems, scorer.parts, strict=True)
    ]
    for fall, share in drifts:
        llrs = fused(
            scorer.fusion.subsets, fallen(scorer, alone, fall).llrs(weights), guarded=False
        )
        parts.append(own.assign(normalized=llrs, weight=share * own["weight"]))
    return pd.concat(parts)


def _cllr(trials: pd.DataFrame) -> float:
    return weighted_roc(*(trials[x].to_numpy() for x in ("normalized", "genuine", "weight"))).cllr()


def _beyond_chance(trials: pd.DataFrame, share: Floats) -> bool:
    """A score test that slope is 1 and offset 0, with errors clustered by owner and by impostor."""
    llr, genuine = trials["normalized"].to_numpy(), trials["genuine"].to_numpy()
    owner, person = trials["model"].to_numpy(), pd.factorize(trials["person"][~genuine])[0]
    freedom = min(len(np.unique(owner[genuine])), person.max() + 1 if person.any() else np.inf) - 1
    miss = share * (expit(llr) - genuine)
    for gradient in (miss, miss * llr):
        centred = gradient - share * np.bincount(genuine, gradient)[genuine.astype(int)]
        totals = np.concatenate(
            [np.bincount(owner, centred), np.bincount(person, centred[~genuine])]
        )
        limit = -stdtrit(max(freedom, 1), FALSE_ALARM / 4) * np.sqrt(totals @ totals)
        if abs(gradient.sum()) > limit:
            return True
    return False


def _reliability(llr: Floats, genuine: Flags, share: Floats) -> dict[str, list[float]]:
    """In bins of LLR that hold both classes: the log ratio that they state, and the one counted."""
    inside = np.abs(llr) < _EDGES[-1]
    llr, genuine, share = llr[inside], genuine[inside], share[inside]
    place, size = np.digitize(llr, _EDGES), len(_EDGES)
    rows = np.bincount(2 * place + genuine, minlength=2 * size).reshape(-1, 2)
    kept = rows.min(axis=1) >= _FEWEST_IN_BIN

    def log_ratio(genuine_part: Any) -> list[float]:
        mass = [np.bincount(place, share * p, size)[kept] for p in (genuine_part, 1 - genuine_part)]
        return np.log(mass[0] / mass[1]).tolist()

    return {"stated": log_ratio(expit(llr)), "observed": log_ratio(genuine.astype(float))}
