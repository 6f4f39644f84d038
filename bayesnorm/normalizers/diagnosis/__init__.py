"""The checks that apply to a normaliser.

A check warns only of what is both beyond chance, allowing for clustered trials and for the number
of tests, and large enough to matter.
"""

from dataclasses import replace
from typing import Any

from bayesnorm.model.diagnosis import Convergence, Diagnosis, Finding, sampling_finding
from bayesnorm.normalizers.diagnosis import (
    calibration,
    identities,
    models,
    predictive,
    priors,
    sensitivity,
)
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.scorer import ModelCurves
from bayesnorm.scorers.fusion import Fusion


def diagnose(scorer: ModelCurves | Fusion) -> Diagnosis:
    return _of_curves(scorer) if isinstance(scorer, ModelCurves) else _of_fusion(scorer)


def _of_fusion(scorer: Fusion) -> Diagnosis:
    """Each system's checks, and the calibration of the result. The details are the first system's,
    with every system's under "systems".
    """
    each = {name: _of_curves(part, calibrated=False) for name, part in scorer.parts.items()}
    findings = [
        replace(found, message=f"System {name!r}: " * (len(each) > 1) + found.message)
        for name, diagnosis in each.items()
        for found in diagnosis
    ]
    systems = {name: diagnosis.details for name, diagnosis in each.items()}
    details = next(iter(systems.values())) | {"systems": systems}
    if scorer.held_out_trials["genuine"].nunique() == 2:
        found, details["calibration"] = calibration.check(scorer.held_out_trials, calibrated=True)
        findings += found
    return Diagnosis(tuple(findings), details)


def _of_curves(scorer: ModelCurves, *, calibrated: bool = True) -> Diagnosis:
    method, residuals = scorer.method, scorer.residuals()
    results: dict[str, tuple[list[Finding], Any]] = {}
    if isinstance(method, BayesMethod):
        convergence = Convergence.of(method.idata)
        results["sampling"] = [sampling_finding(convergence)], vars(convergence)
        if method.priors:  # those of a user's own posterior are not known here
            results["parameters"] = priors.check(method, scorer.enrolment.moments)
            results["sensitivity"] = sensitivity.check(method, scorer.enrolment.moments)
    results["predictive"] = predictive.check(residuals, bayes=isinstance(method, BayesMethod))
    if calibrated and scorer.gives_llr and residuals.has("fmr") and residuals.has("fnmr"):
        done = scorer.calibration is not None or getattr(method, "recalibration", None) is not None
        results["calibration"] = calibration.check(scorer.held_out_trials, calibrated=done)
    results["models"] = models.check(scorer)
    results["identities"] = identities.check(scorer)
    findings = tuple(finding for found, _ in results.values() for finding in found)
    if codes := scorer.axis.placeholders:
        message = (
            f"The score {', '.join(f'{code:g}' for code in codes)} repeats far from all others, so "
            "it is taken as the matcher's code for a failure: counted, not fitted, never accepted."
        )
        findings += (Finding("placeholders", "note", message),)
    return Diagnosis(findings, {name: numbers for name, (_, numbers) in results.items()})
