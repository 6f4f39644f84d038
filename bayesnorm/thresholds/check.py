"""Did a threshold's promise hold on later trials, and are those trials like the first?"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from textwrap import indent
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesnorm.arguments import some
from bayesnorm.display import as_html
from bayesnorm.errors import InputError
from bayesnorm.thresholds.baseline import Baseline
from bayesnorm.thresholds.cuts import Aim
from bayesnorm.thresholds.evidence import LABEL_OF, About, Evidence, transactions
from bayesnorm.thresholds.groups import MISSING, GroupRates, group_labels, split
from bayesnorm.thresholds.lookup import Context
from bayesnorm.thresholds.rates import Rate, percent, stated

Verdict = Literal["held", "violated", "inconclusive"]


@dataclass(frozen=True, repr=False)
class Check:
    """A threshold on later trials.

    Attributes
    ----------
    verdict
        "held" if the rate's whole interval is at or under the target, "violated" if it is wholly
        above, and otherwise "inconclusive". A promise by group holds only if it holds in each.
    rejects_too_many
        Whether the owners' rejections, or those of a log with no labels, are clearly above the FNMR
        that the threshold states for such users.
    fmr, fnmr
        The error rates per attempt, of the trials that have a score.
    far, frr
        The same per transaction of up to so many `attempts`, with a failure to acquire counted as
        a rejection. None if too few people tried that often.
    failure_to_acquire, failures_to_acquire
        The share of trials with no score, by label, and their number.
    rejected
        For a log with no labels, the share of its attempts that were rejected.
    groups
        The rates by group, and the disparity between groups.
    shifted
        The classes whose scores have moved since development. An FCDT rule also names "adaptation"
        if impostor scores rise with the training frames unlike they did in development.
    newcomers
        How many of the models came after the threshold was set.
    set_aside
        How many rows were left out, because the threshold does not have their models.
    repeated_trials, repeated_people
        How many were also in development. A threshold from a file cannot know the people.
    findings
        All that is worth knowing, in sentences.
    """

    verdict: Verdict
    rejects_too_many: bool
    about: About
    target: float | None
    attempts: int
    fmr: Rate | None
    fnmr: Rate | None
    far: Rate | None
    frr: Rate | None
    failure_to_acquire: dict[str, Rate]
    failures_to_acquire: int
    rejected: Rate | None
    groups: GroupRates | None
    shifted: tuple[str, ...]
    newcomers: int
    set_aside: int
    repeated_trials: int
    repeated_people: int
    findings: tuple[str, ...]

    @property
    def alert(self) -> bool:
        """Whether the promise is violated or too many are rejected. A command then exits with 3."""
        return self.verdict == "violated" or self.rejects_too_many

    def to_dict(self) -> dict[str, Any]:
        plain = {item.name: getattr(self, item.name) for item in fields(self)}
        plain["alert"] = self.alert
        plain["failure_to_acquire"] = {k: v.to_dict() for k, v in self.failure_to_acquire.items()}
        return {name: x.to_dict() if hasattr(x, "to_dict") else x for name, x in plain.items()}

    def __repr__(self) -> str:
        lines = [f"{name:4} {rate}" for name, rate in self._rates().items()]
        lines += [repr(self.groups)] * bool(self.groups) + list(self.findings)
        return "\n".join([self._title(), indent("\n".join(lines), "  ")])

    def _repr_html_(self) -> str:
        groups = self.groups._repr_html_() if self.groups else ""
        return as_html(self._title(), self._rates(), notes=self.findings) + groups

    def _title(self) -> str:
        aim = f"{self.about.upper()} at most {stated(self.target)}" if self.target else "No target"
        return f"{aim}: {self.verdict}{'; too many are rejected' * self.rejects_too_many}"

    def _rates(self) -> dict[str, Rate]:
        rates = {"FMR": self.fmr, "FNMR": self.fnmr, "Rejected": self.rejected}
        if self.attempts > 1 or self.failures_to_acquire:
            per = f" in {self.attempts} attempts" * (self.attempts > 1)
            rates |= {f"FAR{per}": self.far, f"FRR{per}": self.frr}
        return {name: rate for name, rate in rates.items() if rate}


def check(
    evidence: Evidence,
    context: Context,
    baseline: Baseline,
    aim: Aim,
    *,
    own_shifts: dict[str, str],
    by: tuple[str, ...],
    attempts: int,
    unpromised: tuple[str, ...],
    labelled: bool,
    set_aside: int,
) -> Check:
    """Judge a threshold on trials whose values are their margins over its cuts.

    `own_shifts` are those that the look-up has found. The `unpromised` groups do not count in the
    verdict. Trials that are not `labelled` come as genuine ones, which most of a log's are.
    """
    if np.isnan(evidence.value).all():
        raise InputError("No trial to check has a score. Check which column holds them.")
    prob, failures = 2 * aim.confidence - 1, int(np.isnan(evidence.value).sum())
    rates = evidence.rates(0, prob)
    overall = rates
    if failures or attempts > 1:
        overall = transactions(evidence.failures_rejected(), attempts).rates(0, prob)
    groups = None
    if by or context.groups is not None:
        own = context.groups is not None and by in ((), aim.by)
        labels = context.groups if own else group_labels(evidence.columns, by)
        groups = GroupRates.of(split(evidence, labels), by or aim.by, 0, prob)
        groups = groups if labelled else groups.unlabelled()

    judged = labelled and aim.about in rates
    promised = evidence.take(evidence.rows(aim.about) & judged)
    repeated = baseline.repeats_among(promised)
    people = len(np.intersect1d(baseline.people, pd.unique(promised.person[~promised.genuine])))
    mix = context.mix() if judged else 1.0
    verdict: Verdict = "inconclusive"
    shifts = own_shifts | baseline.shifts(evidence, context)
    findings = [*shifts.values()]
    if not labelled:
        findings = [f"If nearly all of these attempts are the owners': {x}" for x in findings]
    if judged and aim.target:
        verdict, reasons = judge(evidence, context, aim, unpromised)
        verdict = "inconclusive" if repeated and verdict == "held" else verdict
        findings += reasons
    elif aim.target:
        findings.append(
            f"There is no verdict on {aim.about.upper()}, which needs trials labelled "
            f"{LABEL_OF[aim.about]}."
        )
    if groups and judged and aim.target and by and by != aim.by:
        findings += _uneven(groups, aim)
    findings += (too_many := [*_too_many_rejected(evidence, context, rates.get("fnmr"), labelled)])
    findings += _cautions(aim, repeated, people, mix, failures)
    if set_aside:
        findings.append(
            f"{set_aside:,} rows were set aside, as their models were deleted or never enrolled. "
            'To count them, extend the threshold or pass unknown="average" (--unknown average).'
        )
    return Check(
        verdict=verdict,
        rejects_too_many=bool(too_many),
        about=aim.about,
        target=aim.target,
        attempts=attempts,
        fmr=rates.get("fmr"),
        fnmr=rates.get("fnmr") if labelled else None,
        far=overall.get("fmr"),
        frr=overall.get("fnmr") if labelled else None,
        failure_to_acquire={
            label if labelled else "unlabelled": evidence.failure_to_acquire(about, prob)
            for about, label in LABEL_OF.items()
            if (evidence.genuine == (about == "fnmr")).any()
        },
        failures_to_acquire=failures,
        rejected=None if labelled else evidence.failures_rejected().rate(0, "fnmr", prob),
        groups=groups,
        shifted=tuple(label if labelled else "unlabelled" for label in shifts),
        newcomers=len(pd.unique(evidence.model[context.newcomer])),
        set_aside=set_aside,
        repeated_trials=repeated,
        repeated_people=people,
        findings=tuple(findings),
    )


def _too_many_rejected(
    evidence: Evidence, context: Context, fnmr: Rate | None, labelled: bool
) -> Iterator[str]:
    if fnmr is None or context.highest_fnmr is None:
        return
    if fnmr.lower > (highest := float(context.highest_fnmr[evidence.rows("fnmr")].mean())):
        cause = "" if labelled else " Either many attempts are by impostors, or scores have fallen."
        yield (
            f"{percent(fnmr.estimate)} of the {'genuine' if labelled else 'scored'} attempts were "
            f"rejected, and the stated FNMR for these users is at most {percent(highest)}.{cause}"
        )


def _uneven(groups: GroupRates, aim: Aim) -> Iterator[str]:
    rates = {name: found[aim.about] for name, found in groups.rates.items()}
    if above := [name for name, rate in rates.items() if rate and rate.lower > (aim.target or 1)]:
        yield (
            f"{aim.about.upper()} is above the target for {some(above)}, but the promise is not "
            "about these groups. For one that is, set a threshold with by= (--by)."
        )


def _cautions(aim: Aim, repeated: int, people: int, mix: float, failures: int) -> Iterator[str]:
    if repeated:
        yield (
            f"{repeated:,} of these trials were also fitted or enrolled, so they cannot confirm "
            "the threshold. Check on new trials alone."
        )
    elif people:
        yield (
            f"{people:,} of these impostors were also in the development data, so the rate may "
            "look better than it is. The promise is about new people."
        )
    if mix != 1:
        yield (
            f"These trials favour some models, whose {aim.about.upper()} should be {mix:.2f} times "
            "the average that the promise is about. The verdict allows for that."
        )
    if failures:
        yield f"{failures:,} trials had no score. They are rejected, and in neither FMR nor FNMR."


def judge(
    margins: Evidence, context: Context, aim: Aim, unpromised: tuple[str, ...]
) -> tuple[Verdict, list[str]]:
    """The verdict, and any sentences that it needs. The `unpromised` groups do not count."""
    overall = _verdict(margins, aim, context.mix(), tests=1)
    if overall == "violated" or not aim.by:
        return overall, []
    if context.groups is None or context.groups.isna().all():
        lacking = f"The promise is for each group, and the trials lack {some(aim.by)}."
        return "inconclusive", [lacking]

    groups = {
        name: part
        for name, part in split(margins, context.groups).items()
        if name not in (*unpromised, MISSING) and part.has(aim.about)
    }
    found = {name: _verdict(x, aim, context.mix(name), len(groups)) for name, x in groups.items()}
    if above := [name for name in found if found[name] == "violated"]:
        return "violated", [f"{aim.about.upper()} is above the target for {some(above)}."]
    if unsure := [name for name in found if found[name] == "inconclusive"]:
        too_few = f"These trials are too few to confirm the promise for {some(unsure)}."
        return "inconclusive", [too_few]
    return overall if found else "inconclusive", []


def _verdict(margins: Evidence, aim: Aim, mix: float, tests: int) -> Verdict:
    """Any one of so many `tests` can violate the promise, so they share the chance of an error.

    All must pass for it to hold, which needs no such allowance.
    """
    counted, target = aim.counted(margins)
    alpha = 2 * (1 - aim.confidence)
    rate = counted.rate(0, aim.about, 1 - alpha)
    if rate.upper <= target * min(mix, 1):
        return "held"
    # Single attempts can show that a transaction is accepted too often, but not too seldom.
    if aim.about == "fnmr" and aim.attempts > 1 and counted is margins:
        return "inconclusive"
    lower = rate.lower if tests == 1 else counted.rate(0, aim.about, 1 - alpha / tests).lower
    return "violated" if lower > (aim.target or 1) * max(mix, 1) else "inconclusive"
