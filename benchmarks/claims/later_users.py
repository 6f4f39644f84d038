"""What a threshold states of users who enrol later.

The development people and the cohort are drawn with replacement from a population, a third of its
size each. All of that population then enrols and tries every template, so its rates are the truth.
"""

import warnings
from contextlib import suppress

import numpy as np

import bayesnorm as bn
from bayesnorm.errors import InsufficientDataError, UnexplainedScoresWarning
from bayesnorm.trials import is_genuine
from benchmarks.claims import Claim
from benchmarks.corpus import populations
from benchmarks.thresholds import rates


def trials(scores, owners, givers, owner_prefix, giver_prefix):
    """Each draw is a person of its own. Two draws of the same one never meet."""
    model, person, attempt = np.indices((len(owners), len(givers), scores.shape[2])).reshape(3, -1)
    genuine = (model == person) & (owner_prefix == giver_prefix)
    table = {
        "model": np.char.add(owner_prefix, model.astype(str)),
        "probe_subject": np.char.add(giver_prefix, person.astype(str)),
        "score": scores[owners[model], givers[person], attempt],
        "attempt": attempt,
    }
    kept = genuine | (owners[model] != givers[person])
    return bn.read_scores({name: column[kept] for name, column in table.items()})


def enrolments(cohort, later):
    """By standing: what the later users bring, and their logins."""
    yield "unknown", [], later
    yield "cohort", [cohort], later
    own = is_genuine(later) & (later["attempt"].astype(int) < 2)
    if own.sum() < is_genuine(later).sum():
        yield "enrolled", [cohort, later[own]], later[~own]


def enrolled(norm, tables):
    with warnings.catch_warnings(action="ignore", category=UnexplainedScoresWarning):
        for table in tables:
            norm = norm.enroll(table)
    return norm


def claims(name, seed):
    scores = dict(populations())[name]["score"]
    everyone = np.arange(len(scores))
    first, cohort = np.random.default_rng(seed).choice(everyone, (2, len(scores) // 3))
    norm, thresholds = bn.fit(trials(scores, first, first, "first", "first")), []
    for target in (0.05, 0.01):
        with suppress(InsufficientDataError):
            thresholds.append(norm.threshold(target))
    brought = trials(scores, everyone, cohort, "later", "cohort")
    later = trials(scores, everyone, everyone, "later", "later")
    for standing, tables, logins in enrolments(brought, later):
        larger = enrolled(norm, tables)
        for threshold in (x for x in thresholds if standing in x.fnmr_by_standing.index):
            fmr, fnmr = rates(threshold.extend(larger).accepts(logins, unknown="average"), logins)
            under = fmr <= threshold.target, fnmr <= threshold.fnmr_by_standing["upper"][standing]
            yield Claim(f"Later, {standing}: FMR is under the target", 0.95, under[0], 1)
            yield Claim(f"Later, {standing}: FNMR is under its bound", 0.95, under[1], 1)
