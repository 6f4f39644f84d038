"""How a promise extends to users who enrol after it was made, for every kind of fit.

No trial of theirs has been seen. So the development models are replayed: each is stripped down to
what a later user brings, and its held-out trials show which cut such users need.

That holds only while their cohort scores are like the development's. Scores that are too low or too
alike, as a bad recording gives, would earn a lax cut. `CohortGuard` finds them at enrolment.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from bayesnorm.arguments import Flags, Floats, Integers, some
from bayesnorm.constants import LOW_BATCH, RARE_ALARM, RECENT_COHORTS
from bayesnorm.data.records import Keys, hashed
from bayesnorm.errors import RefusalError, UnexplainedScoresWarning
from bayesnorm.model.pooling import between_variance
from bayesnorm.thresholds.cuts import Aim, Cuts, find_cuts
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.lookup import AnyLookup, Promise
from bayesnorm.thresholds.repeats import SeenTrials
from bayesnorm.thresholds.scorer import Enrolled
from bayesnorm.trials.ids import positions


def replay_cuts(
    replayed: Evidence, aim: Aim, *, never_pass: Flags | None = None, error: float = 0.0
) -> Cuts | None:
    """The cuts for later users like the `replayed` models, or None if those cannot support any.

    `never_pass` is as in `find_cuts`, and `error` is their `cohort_error`.
    """
    try:
        cuts = find_cuts(replayed.assuming(models_sampled=True), aim, never_pass)
    except RefusalError:
        return None
    return replace(cuts, cohort_error=aim.sign * error)


def cohort_error(
    deviates: Floats, person: Keys, weight: Floats, effects: Floats, confidence: float
) -> float:
    """A bound on how far one person, as the cohort of all models, would move their cuts together.

    Some people score low against every model. In a replay that averages out, but later users all
    meet the same cohort. The error falls with the square root of the cohort's size.

    The impostor trials' `deviates` are standardised within each model. `effects` say how far a cut
    follows the mean of its cohort's deviates, and the logarithm of their spread.
    """
    if not person.all():
        return 0.0
    influence = effects @ [deviates, (deviates**2 - 1) / 2]
    variance, people = variance_between(influence, person, weight)
    return float(stdtrit(max(people - 1, 1), confidence) * np.sqrt(variance))


def variance_between(values: Floats, groups: np.ndarray, weight: Floats) -> tuple[float, int]:
    """The variance between groups, by one-way analysis of variance, and how many there are."""
    group = pd.factorize(groups)[0]
    total, rows = np.bincount(group, weight), len(values)
    means, count = np.bincount(group, weight * values) / total, len(total)
    within = np.average((values - means[group]) ** 2, weights=weight) * rows / max(rows - count, 1)
    deviation = (means - np.average(means, weights=total)) * np.sqrt(count / max(count - 1, 1))
    noise = within * np.bincount(group, weight**2) / total**2
    return between_variance(deviation, noise, total.astype(float), least=0), count


@dataclass(frozen=True)
class CohortGuard:
    """Judges a statistic of each model's cohort scores, such as their mean.

    `deviates` give it as a standard normal deviate among sound cohorts. The last `added` are being
    enrolled, and the others were enrolled just before. `shared` is the variance that all of them
    have in common, because they met the same cohort and are judged by the same fit. A deviate
    has so many degrees of `freedom`, and is no surprise above the `lowest` that is enrolled.
    """

    deviates: Floats
    added: int
    shared: float
    freedom: float = np.inf
    lowest: float = np.inf

    @property
    def batch(self) -> float:
        """How many standard errors below the development's the latest models lie together."""
        if not self.added or self.deviates[-self.added :].mean() >= 0:
            return 0.0
        # No one model can make a batch of sound ones look low.
        latest = self.deviates[::-1][: max(self.added, RECENT_COHORTS)].clip(-LOW_BATCH, LOW_BATCH)
        count = np.arange(1, len(latest) + 1)
        below = -latest.cumsum() / np.sqrt(count + count**2 * self.shared)
        return float(below[self.added - 1 :].max())

    @property
    def unexplained(self) -> Flags:
        """Which of the added models' scores must not lower a cut, alone or as part of a batch."""
        own = self.deviates[len(self.deviates) - self.added :]
        alone = (self.added * stdtr(self.freedom, own) < RARE_ALARM) & (own < self.lowest)
        return alone | (self.batch > LOW_BATCH)


def warn_of_unexplained(models: Iterable[str]) -> None:
    """Tell whoever called `enroll` that these models' impostor scores do not count."""
    warnings.warn(
        f"The impostor scores of {some(models)} are lower or more alike than the fitted population "
        "explains, alone or together with the latest enrolments. They were set aside, so that they "
        "lower no threshold. Score a cohort that is recorded as real attempts are, with the same "
        "matcher, and enrol those scores in one call. If earlier enrolments had the same fault, "
        "include them and pass replace=True (--replace).",
        UnexplainedScoresWarning,
        stacklevel=4,
    )


def changes(known: pd.DataFrame, enrolled: Enrolled) -> tuple[Integers, Flags]:
    """For each enrolled model: its row among the `known` or -1, and whether its scores are new."""
    rows = np.arange(len(enrolled.models))
    if enrolled.models[: len(known)].equals(known.index):  # as after plain enrolment
        rows[len(known) :] = -1
    else:
        rows[:] = positions(enrolled.models, known.index)
    fingerprints = np.append(known["fingerprint"].to_numpy(), np.uint64(0))[rows]
    return rows, (rows < 0) | (fingerprints != enrolled.fingerprints)


def extended(
    lookup: AnyLookup, seen: SeenTrials, fit: Any, promise: Promise, *, erased: bool
) -> tuple[AnyLookup, SeenTrials]:
    """A look-up and the trials that it has `seen`, brought up to date with the fit's models.

    If someone has been `erased` from the fit, nothing is kept that the fit does not have.
    """
    enrolled, ids = lookup.enrolled_of(fit), lookup.models.index
    rows, changed = changes(lookup.models, enrolled)
    absent = np.delete(np.arange(len(ids)), rows[rows >= 0])
    dropped = enrolled.speaks_for(ids[absent]) | erased
    kept = np.r_[absent[~dropped], rows[~changed]]
    if erased:
        seen = seen.take(pd.Index(seen.trial).isin(enrolled.seen().trial))
    elif dropped.any():
        seen = seen.take(~np.isin(seen.model, hashed(ids[absent[dropped]])))
    if len(kept) < len(ids):
        lookup.require_promise_for(kept, promise)
    lookup = _taken(lookup, kept)
    lookup = replace(lookup, raw_score=lookup.raw_score.with_codes_of(enrolled.raw_score))
    if not changed.any():
        return lookup, seen

    newcomers = enrolled.take(np.flatnonzero(changed))
    added = newcomers.seen()
    added = added.take(added.genuine == (promise.aim.about == "fnmr"))
    if (rows[changed] >= 0).any():
        seen = seen.take(~pd.Index(seen.trial).isin(added.trial))
    # The result lists the enrolled models in their fit's order, after any others.
    others = np.count_nonzero(~dropped)
    order = others + np.argsort(np.argsort(changed, kind="stable"), kind="stable")
    lookup = _taken(lookup.joined(newcomers, promise), np.r_[np.arange(others), order])
    return lookup, seen.joined(added)


def _taken(lookup: AnyLookup, rows: Integers) -> AnyLookup:
    """`lookup.take(rows)`, which copies nothing if that would change nothing."""
    return lookup if np.array_equal(rows, np.arange(len(lookup.models))) else lookup.take(rows)
