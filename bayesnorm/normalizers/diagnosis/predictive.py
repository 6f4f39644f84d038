"""Held-out predictive checks: does each class's dangerous tail hold as many scores as predicted?"""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bayesnorm.model.diagnosis import Finding
from bayesnorm.thresholds.evidence import LABEL_OF, About, Evidence
from bayesnorm.thresholds.rates import percent

PROB = 0.99
# A tail must hold so many times the predicted share, or its inverse, to be worth a finding.
MATERIAL = 1.5
_TESTED = {"impostor": (0.1, 0.01, 0.001, 0.0001), "genuine": (0.1, 0.01, 0.001)}
_ADVICE = {
    "impostor": (
        "Set thresholds with threshold(), which counts this tail, and not from the value of a "
        "normalised score. Look for mislabelled trials, duplicate identities and wolves."
    ),
    "genuine": (
        "Trust the counted FNMR rather than each model's predicted one, and look for failed "
        "captures and mislabelled trials among the lowest genuine scores."
    ),
}


def check(residuals: Evidence, *, bayes: bool) -> tuple[list[Finding], dict[str, Any]]:
    """The findings, and by label the predicted and observed shares of held-out residuals."""
    findings, details = [], {}
    # The classical methods have no predictive for genuine scores, only a Gaussian impostor shape.
    for about, label in list(LABEL_OF.items())[: 1 + bayes]:
        if residuals.has(about):
            details[label] = _shares(residuals, about, standardise=not bayes)
            source = "the model" if bayes else "a Gaussian"
            findings.append(_finding(label, details[label]["tests"], source))
    if not residuals.people_known:
        unknown = (
            "The impostors are unknown, so these checks cannot allow for people who recur. Add a "
            "probe_subject column."
        )
        findings.append(Finding("people", "note", unknown))
    return findings, details


def _shares(trials: Evidence, about: About, *, standardise: bool) -> dict[str, Any]:
    trials, sign = trials.take(trials.rows(about)), 1 if about == "fmr" else -1
    residual = trials.value
    if standardise:
        residual = residual - np.average(residual, weights=trials.weight)
        residual /= np.sqrt(np.average(residual**2, weights=trials.weight)) or 1
    # Where people are unknown, a model's trials are the best guess at what hangs together.
    trials = trials.with_values(residual, residual).assuming(
        same_people=not trials.people_known, assume_independent=True
    )
    tests: list[dict[str, Any]] = []
    for share in _TESTED[LABEL_OF[about]]:
        if share * trials.trials(about) >= 1 or not tests:
            rate = trials.rate(-sign * ndtri(share), about, PROB)
            tests.append(rate.to_dict() | {"predicted": share})
    deviates = np.linspace(0, max(-ndtri(0.3 / trials.trials(about)), 2), 60)
    return {
        "predicted": ndtr(-deviates).tolist(),
        "observed": trials.observed(sign * deviates, about).tolist(),
        "tests": tests,
    }


def _finding(label: str, tests: list[dict[str, Any]], source: str) -> Finding:
    def ratio(test: dict[str, Any]) -> float:
        return test["estimate"] / test["predicted"]

    def evidence(test: dict[str, Any]) -> str:
        return (
            f"{percent(test['estimate'])} ({test['errors']:,}/{test['trials']:,}) lie "
            f"{'above' if label == 'impostor' else 'below'} the score that should cut off "
            f"{percent(test['predicted'])}"
        )

    name, opening = f"{label}_tail", f"Held-out {label} scores"
    if heavy := [t for t in tests if t["lower"] > t["predicted"] and ratio(t) > MATERIAL]:
        fact = f"have a heavier tail than {source} predicts: {evidence(heavy[-1])}"
        return Finding(name, "warning", f"{opening} {fact}. {_ADVICE[label]}")
    if light := [t for t in tests if t["upper"] < t["predicted"] and ratio(t) < 1 / MATERIAL]:
        fact = f"have a lighter tail than {source} predicts: {evidence(light[0])}"
        return Finding(name, "note", f"{opening} {fact}. That errs on the safe side.")
    fact = f"show no clear departure from the tail that {source} predicts"
    return Finding(name, "ok", f"{opening} {fact}: {evidence(tests[:2][-1])}.")
