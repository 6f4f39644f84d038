"""Models that the population does not explain. The checks use moments, which are never thinned."""

from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from bayesnorm.arguments import Flags, Floats, some
from bayesnorm.data.moments import GENUINE, IMPOSTOR, LABELS
from bayesnorm.model.conjugate import Sums, cell_sums
from bayesnorm.model.diagnosis import Finding, Level, counted
from bayesnorm.normalizers.outliers import CellDeviates, standardised
from bayesnorm.normalizers.scorer import CurveScorer

# About the chance that any model of a well-specified set is flagged, however many there are.
FALSE_ALARM = 0.01
FEWEST_MODELS = 5
# Fewer scores than this can all be equal by chance, where scores are coarse.
_FEWEST_FOR_NARROW = 20


def check(scorer: CurveScorer) -> tuple[list[Finding], dict[str, Any]]:
    """The findings, and how many models each kind of misfit concerns."""
    sums = cell_sums(scorer.method.population.rho, scorer.enrolment.moments).by_label()
    mean = sums.total / np.where(sums.trials > 0, sums.effective, np.nan)
    findings: list[Finding] = []
    details: dict[str, Any] = {}

    def add(name: str, level: Level, flagged: Flags, badness: Floats, message: str) -> None:
        rows = np.flatnonzero(flagged)
        ids = tuple(scorer.models[rows[np.argsort(-badness[rows], kind="stable")]])
        details[name] = len(ids)
        if ids:
            who = f"{len(ids):,} of {counted(len(flagged), 'model')} ({some(ids, 3)})"
            findings.append(Finding(name, level, message.format(who), ids))

    swapped = np.zeros(len(mean), bool)
    if len(mean) >= FEWEST_MODELS:
        deviates = _deviates(scorer, sums)
        reversal, chance = deviates.pop("reversal"), FALSE_ALARM / 2 / len(mean)
        swapped = (reversal > -ndtri(chance)) & (mean[:, GENUINE] < mean[:, IMPOSTOR])
        add(
            "labels",
            "warning",
            swapped,
            reversal,
            "Genuine scores lie below impostor scores, beyond chance, in {}. Check for swapped "
            "labels, or a template of the wrong person.",
        )
        # The t allows for the population itself being estimated from these models.
        limit = -stdtrit(len(mean) - 1, chance / 2 / len(deviates))
        worst: Any = np.max(list(deviates.values()), axis=0)
        odd = (worst > limit) & ~swapped
        commonest = max(deviates, key=lambda name: (deviates[name][odd] > limit).sum())
        add(
            "misfit",
            "warning",
            odd,
            worst,
            f"The population does not explain {{}}, chiefly the {commonest}. Check the trials "
            "and templates; if those are sound, watch these models' own error rates.",
        )
        if not findings:
            fits = f"None of the {len(mean):,} models departs from the population beyond chance."
            findings.append(Finding("misfit", "ok", fits))

    reach = scorer.posterior.select((..., IMPOSTOR)).normal_score(mean[:, GENUINE])
    add(
        "weak",
        "note",
        (reach < ndtri(0.9)) & ~swapped,
        -reach,
        "In {}, over a tenth of impostors are expected to outscore the owner's average. Check the "
        "labels; if they are right, these owners need a better template.",
    )
    for side, label in enumerate(LABELS):
        add(
            f"no_{label}",
            "note",
            sums.trials[:, side] == 0,
            np.zeros(len(mean)),
            f"There are no {label} scores for {{}}, so the population stands in. Enrol some.",
        )
    return findings, details


def _deviates(scorer: CurveScorer, sums: Sums) -> dict[str, Floats]:
    """Per model, normal deviates that are large where it is unlike the others."""
    level, width = CellDeviates.of(scorer.method, scorer.enrolment.moments)
    found = {"reversal": standardised((level[:, IMPOSTOR] - level[:, GENUINE]) / np.sqrt(2))}
    for side, label in enumerate(LABELS):
        found[f"mean {label} score"] = np.abs(standardised(level[:, side]))
        wide, many = standardised(width[:, side]), sums.trials[:, side] >= _FEWEST_FOR_NARROW
        found[f"spread of {label} scores"] = np.where(many, np.abs(wide), wide)
    return found
