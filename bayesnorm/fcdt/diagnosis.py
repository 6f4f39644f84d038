"""Checks on a fitted threshold surface, each with what to do about it."""

import numpy as np
import xarray as xr

from bayesnorm.fcdt.scorer import Surfaces
from bayesnorm.model.diagnosis import Convergence, Diagnosis, Finding, sampling_finding
from bayesnorm.thresholds.rates import percent

# Near an FMR of 1%, a threshold that is off by this many score spreads changes it by half.
_POOR_FIT = 0.15
_FEW_PEOPLE, _FEW_SITES = 20, 5


def diagnose(surfaces: Surfaces) -> Diagnosis:
    axes, measured, idata = surfaces.axes, surfaces.measured, surfaces.idata
    evidence = surfaces.evidence
    lack = float(np.hypot(*idata["posterior"]["lack_of_fit"].median(("chain", "draw")).to_numpy()))
    findings = []
    if not axes.used[1] and np.any(axes.lengths):  # a length of 1 says that there is no password
        findings.append("The passwords are of one length, so the surface has no length terms.")
    if not axes.used[2]:
        findings.append(
            "These models show no adaptation, so the surface has no terms for it. If yours adapt, "
            "score impostors after each step and fit again."
        )
    if lack > _POOR_FIT:
        findings.append(
            "The surface misses its bins by more than chance explains. The bands allow for that; "
            "look for another cause, such as the handset, and make it the site column."
        )
    for name, site in measured.items():
        where = f"At site {name!r}, t" if len(measured) > 1 else "T"
        if (people := int(site.summary["people"])) < _FEW_PEOPLE:
            findings.append(
                f"{where}here are only {people} owners or impostors, so the bands are wide and may "
                "still be too low. More people help; more trials of the same people do not."
            )
        if _falls(site.summary):
            findings.append(
                f"{where}he threshold that holds FMR level falls as models adapt. The rule never "
                "falls, so it is stricter than needed for adapted models."
            )
    if 1 < len(measured) < _FEW_SITES:
        findings.append(
            f"{len(measured)} sites say little about how sites differ, so the band of an unseen "
            "site rests partly on the prior. Add a sample of its trials with add_site."
        )
    if codes := surfaces.axis.placeholders:
        findings.append(
            f"Scores of {', '.join(f'{code:g}' for code in codes)} lie far from all others, so "
            "they were taken as failures to acquire. No rule accepts them."
        )
    if not evidence.people_known:
        findings.append("The impostors are not named. If they recur, the bands are too narrow.")
    convergence = Convergence.of(idata)
    lowest = evidence.assuming(assume_independent=True).lowest_supported(0.95)
    fine = (
        f"The surface's lack of fit is about {lack * axes.unit:.2g} score units, and the lowest "
        f"FMR supported at 95% confidence is {percent(lowest)}."
    )
    found = [sampling_finding(convergence), Finding("surface", "ok", fine)]
    found += [Finding("surface", "warning", message) for message in findings]
    details = {"lack_of_fit": lack * axes.unit, "lowest_supported": lowest}
    return Diagnosis(tuple(found), details | {"sampling": vars(convergence)})


def _falls(summary: xr.Dataset) -> bool:
    """Whether the slope in frames is clearly negative, in the middle of the surface."""
    slope, variance = summary["estimate"][2], summary["covariance"][2, 2]
    return bool(slope + 2 * np.sqrt(variance) < 0)
