"""What a threshold states of other people, who enrol later. Their rates are counted, not known."""

import warnings
from contextlib import suppress

from bayesnorm.errors import InsufficientDataError, UnexplainedScoresWarning
from bayesnorm.trials import is_genuine
from benchmarks.claims import Claim, fitted
from benchmarks.thresholds import rates


def enrolments(parts):
    """By standing: what the later users bring, and their logins."""
    later, cohort = parts["eval"], parts["cohort_probes"]
    cohort = cohort[cohort["model"].isin(later["model"])]
    yield "unknown", [], later
    yield "cohort", [cohort], later
    own = is_genuine(later) & later["probe"].str.contains("-[01]$")
    if own.sum() < is_genuine(later).sum():
        yield "enrolled", [cohort, later[own]], later[~own]


def enrolled(norm, tables):
    with warnings.catch_warnings(action="ignore", category=UnexplainedScoresWarning):
        for table in tables:
            norm = norm.enroll(table)
    return norm


def claims(name, seed):
    parts, norm = fitted("newcomers", name, seed)
    for target in (0.05, 0.01):
        with suppress(InsufficientDataError):
            threshold = norm.threshold(target)
            stated = threshold.fnmr_by_standing
            for standing, tables, logins in enrolments(parts):
                if standing in stated.index:
                    wider = threshold.extend(enrolled(norm, tables))
                    fmr, fnmr = rates(wider.accepts(logins, unknown="average"), logins)
                    under = fnmr <= stated["upper"][standing]
                    yield Claim(f"later, {standing}: FMR under the target", 0.95, fmr <= target, 1)
                    yield Claim(f"later, {standing}: FNMR under its bound", 0.95, under, 1)
