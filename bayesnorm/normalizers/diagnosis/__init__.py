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
from bayesnorm.normalizers.scorer import CurveScorer


def diagnose(scorer: CurveScorer) -> Diagnosis:
    """Each system's checks, and the calibration of the result.

    The details are the first system's. Where systems are combined, each one's are under "systems".
    """
    each = {x.name: _of_system(part) for x, part in zip(scorer.systems, scorer.parts, strict=True)}
    findings = [
        replace(found, message=f"System {name!r}: " * (len(each) > 1) + found.message)
        for name, diagnosis in each.items()
        for found in diagnosis
    ]
    systems, trials = {name: found.details for name, found in each.items()}, scorer.held_out_trials
    details = dict(next(iter(systems.values())))
    if not scorer.raw_score.from_matcher:
        details["systems"] = systems
    if scorer.gives_llr and trials["genuine"].nunique() == 2:
        found, details["calibration"] = calibration.check(scorer)
        findings += found
    return Diagnosis(tuple(findings), details)


def _of_system(scorer: CurveScorer) -> Diagnosis:
    method, residuals = scorer.method, scorer.residuals()
    results: dict[str, tuple[list[Finding], Any]] = {}
    if isinstance(method, BayesMethod):
        convergence = Convergence.of(method.idata)
        results["sampling"] = [sampling_finding(convergence)], vars(convergence)
        if method.priors:  # those of a user's own posterior are not known here
            results["parameters"] = priors.check(method, scorer.enrolment.moments)
            results["sensitivity"] = sensitivity.check(method, scorer.enrolment.moments)
    results["predictive"] = predictive.check(residuals, bayes=isinstance(method, BayesMethod))
    results["models"] = models.check(scorer)
    results["identities"] = identities.check(scorer)
    findings = tuple(finding for found, _ in results.values() for finding in found)
    if codes := method.axis.placeholders:
        message = (
            f"The score {', '.join(dict.fromkeys(f'{code:g}' for code in codes))} was declared a "
            "failure, or repeats far from all others. It is taken as the matcher's code for a "
            "failure: counted, not fitted, never accepted."
        )
        findings += (Finding("placeholders", "note", message),)
    return Diagnosis(findings, {name: numbers for name, (_, numbers) in results.items()})
