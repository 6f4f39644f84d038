"""Both error rates of one set of trials, at any cut, with the intervals that thresholds use."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bayesnorm.arguments import Floats
from bayesnorm.normalizers.diagnosis.calibration import weighted_roc
from bayesnorm.thresholds.evidence import LABEL_OF, About, Evidence

_POINTS = 80
_ANCHORS = 10
_NONE = 1e-15


def classes(evidence: Evidence) -> list[About]:
    return [about for about in LABEL_OF if evidence.has(about)]


def counts(evidence: Evidence, cut: float) -> dict[str, Any]:
    """The errors of each class, without an interval."""
    found: dict[str, Any] = {"fmr": None, "fnmr": None}
    for about in classes(evidence):
        share, trials = float(evidence.observed(cut, about)), evidence.trials(about)
        found[about] = {"estimate": share, "errors": round(share * trials), "trials": trials}
    return found


def curve(evidence: Evidence, prob: float | None = None) -> dict[str, Any]:
    """Each rate at a series of cuts; with `prob`, also its pointwise band if people are known."""
    series = []
    for about in classes(evidence):
        reach = -ndtri(0.5 / evidence.trials(about))
        own = [evidence.quantile(x, about) for x in ndtr(np.linspace(-reach, reach, _POINTS))]
        series += [*own, np.nextafter(own[0], _no_errors(about))]
    cuts = np.unique(series)
    found: dict[str, Any] = {"cut": cuts, "fmr": None, "fnmr": None}
    bounded = evidence.assume_independent or evidence.people_known
    for about in classes(evidence):
        observed = evidence.observed(cuts, about)
        band = _band(evidence, about, cuts, prob) if prob and bounded else None
        found[about] = {"estimate": observed, "trials": evidence.trials(about), "band": band}
    return found


def det(
    trials: Mapping[str, Evidence | None], raw: Callable[[Evidence], Floats], *, llr: bool
) -> dict[str, Any] | None:
    """The first of these sets that has both classes, in figures and beside its `raw` scores."""
    for name, shown in trials.items():
        if shown and len(classes(shown)) == len(LABEL_OF):
            plain = shown.with_values(raw(shown))
            return {
                "trials": name,
                "normalized": _figures(shown, llr=llr),
                "raw": _figures(plain, llr=False),
                "raw_curve": curve(plain),
            }
    return None


def _figures(evidence: Evidence, *, llr: bool) -> dict[str, float | None]:
    """The single figures that sum up the curve. Cllr is for LLRs alone."""
    scored = evidence.take(~np.isnan(evidence.value))
    roc = weighted_roc(scored.value, scored.genuine, scored.weight)
    return {"eer": roc.eer(), "min_cllr": roc.min_cllr(), "cllr": roc.cllr() if llr else None}


def _no_errors(about: About) -> float:
    return np.inf if about == "fmr" else -np.inf


def _band(evidence: Evidence, about: About, cuts: Floats, prob: float) -> dict[str, Any]:
    """An interval's ends are smooth in the observed rate, so a few exact ones give them all."""
    shares = [0, *np.geomspace(min(1 / evidence.trials(about), 0.1), 0.5, _ANCHORS), 0.9, 1]
    observed = evidence.observed(cuts, about)
    anchors = {_no_errors(about), *(evidence.quantile(share, about) for share in shares)}
    exact = [evidence.rate(cut, about, prob) for cut in sorted(anchors, reverse=about == "fmr")]
    at, *ends = np.log(np.maximum([(r.estimate, r.lower, r.upper) for r in exact], _NONE)).T
    lower, upper = (np.exp(np.interp(np.log(observed + _NONE), at, end)) for end in ends)
    # With few errors, the bound also depends on how near the other trials come to the cut.
    few = np.flatnonzero(observed * evidence.trials(about) < 3)
    for row in few[:: 1 if about == "fmr" else -1][:_ANCHORS]:
        upper[row] = evidence.rate(cuts[row], about, prob).upper
    return {
        "lower": np.minimum(lower, observed),
        "upper": np.maximum(upper, observed),
        "prob": prob,
        "unit": exact[0].unit,
        "units": exact[0].units,
    }
