"""The independent evaluation: a threshold's real decisions on trials that it was not set on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.errors import InputError
from bayesnorm.reporting import sections
from bayesnorm.thresholds.check import Check
from bayesnorm.thresholds.cuts import Aim
from bayesnorm.thresholds.evidence import LABEL_OF, About, Evidence
from bayesnorm.thresholds.rates import percent

_RATES = ("fmr", "fnmr", "far", "frr", "failure_to_acquire", "rejected")
_WORST_FIRST = ("violated", "inconclusive", "held")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The evaluation trials, and what a threshold decided on them.

    `values` holds each trial's value under the fit, and `margins` that value minus the trial's cut.
    Without a threshold, `margins` and `check` are None. Trials that are not `labelled` are all held
    as genuine ones.
    """

    values: Evidence
    labelled: bool
    margins: Evidence | None = None
    check: Check | None = None

    def __post_init__(self) -> None:
        if np.isnan(self.values.value).all():
            raise InputError("No evaluation trial has a score. Check which column holds them.")

    @property
    def bounded(self) -> bool:
        """Whether rates get intervals: the people are known, or trials are taken as independent."""
        return self.values.assume_independent or self.values.people_known

    @cached_property
    def content(self) -> dict[str, Any]:
        """The report's entry "evaluation". Its "unchecked" says why there is no verdict."""
        found: dict[str, Any] = {"provenance": self._provenance(), "findings": []}
        found |= dict.fromkeys(("check", "unchecked", "counts", "rates", "groups", "attempts"))
        if self.check is None or self.margins is None:
            return found
        check = self.check.to_dict()
        measured = {"rates": {name: check[name] for name in _RATES}, "groups": check["groups"]}
        found |= {"attempts": self.check.attempts, "counts": self.counts(self.margins)}
        if not self.bounded:
            unchecked = (
                "The trials do not say who gave each impostor sample. One person's attempts are "
                "alike, so without that there can be no interval and no verdict."
            )
            return found | self.as_supported(measured) | {"unchecked": unchecked}
        found |= measured | {"findings": [x for x in self.check.findings if "no verdict" not in x]}
        if check[self.check.about] is None:
            lacking = LABEL_OF[self.check.about]
            return found | {"unchecked": f"None of the trials is labelled {lacking}."}
        return found | {"check": check}

    def as_supported(self, rates: dict[str, Any]) -> dict[str, Any]:
        """`rates`, without their intervals if those cannot be trusted."""
        return rates if self.bounded else _without_intervals(rates)

    def counts(self, margins: Evidence) -> dict[str, Any]:
        """FMR and FNMR under the threshold that gave these `margins`, without intervals."""
        return sections.counts(margins, 0) if self.labelled else dict.fromkeys(LABEL_OF)

    def requirement(self, aim: Aim) -> dict[str, Any]:
        """Whether these trials show one rate to be within its target.

        A login with no score is a rejection, so it counts against the target for FNMR. Where the
        overall rate does not explain the verdict, the `groups` at fault or a `reason` do.
        """
        row: dict[str, Any] = {"about": aim.about, "target": aim.target, "rate": None}
        row |= {"verdict": "inconclusive", "groups": [], "reason": None}
        margins, check = self.margins, self.check
        if not (margins and check):
            return row | {"reason": "No threshold could be set."}
        if not (self.labelled and margins.has(aim.about)):
            return row | {"reason": f"No trial with a score is labelled {LABEL_OF[aim.about]}."}
        if not self.bounded:
            return row | {"reason": "The trials do not say who gave each impostor sample."}
        trials = margins.failures_rejected() if aim.about == "fnmr" else margins
        counted, target = aim.counted(trials)
        rate = counted.rate(0, aim.about, 2 * aim.confidence - 1)
        # Where retries could not be counted, one attempt's rejections overstate a login's.
        telling = aim.about == "fmr" or aim.attempts == 1 or counted is not trials
        above = telling and rate.lower > (aim.target or 0)
        verdict = "held" if rate.upper <= target else "violated" if above else "inconclusive"
        row |= {"rate": rate.to_dict(), "attempts": 1 if counted is trials else aim.attempts}
        if row["attempts"] < aim.attempts:
            row["reason"] = (
                f"Too few people made {aim.attempts} attempts, so the bound for one attempt must "
                f"be at most {percent(target)}."
            )
        if aim.about != check.about:
            return row | {"verdict": verdict}
        # The check also judges groups, repeated trials and the mix of models.
        worst = min(verdict, check.verdict, key=_WORST_FIRST.index)
        if worst == check.verdict:
            row["groups"] = [
                {"group": name, "rate": own.to_dict()}
                for name, own in check.groups_at_fault.items()
            ]
        if worst != verdict and not row["groups"]:
            row["reason"] = (
                "Some of these trials were also fitted or enrolled."
                if check.repeated_trials
                else "The overall bound does not settle it: the notes at the top say why."
            )
        return row | {"verdict": worst}

    def _provenance(self) -> dict[str, Any]:
        trials = self.values
        people = pd.unique(trials.person[~trials.genuine])
        scored = {label: int(trials.rows(about).sum()) for about, label in LABEL_OF.items()}
        return {
            "fingerprint": trials.fingerprint,
            "models": len(pd.unique(trials.model)),
            "genuine_trials": scored["genuine"] * self.labelled,
            "impostor_trials": scored["impostor"],
            "unlabelled_trials": scored["genuine"] * (not self.labelled),
            "impostor_people": len(people) if people.all() else None,
            "failures_to_acquire": int(np.isnan(trials.value).sum()),
        }


def acceptance(
    later: Evaluation | None, targets: dict[About, float], confidence: float, attempts: int
) -> dict[str, Any] | None:
    """One pass or fail, if both FMR and FNMR have a target and there is an evaluation.

    It passes only if both targets are shown to be met, so the two tests need no correction for
    multiple comparisons.
    """
    if later is None or len(targets) < len(LABEL_OF):
        return None
    aims = (Aim(about, target, confidence, attempts=attempts) for about, target in targets.items())
    rows = [later.requirement(aim) for aim in aims]
    passed = all(row["verdict"] == "held" for row in rows)
    return {"verdict": "pass" if passed else "fail", "requirements": rows}


def as_labelled(log: pd.DataFrame) -> pd.DataFrame:
    """The trials with a `label` column, in which all are genuine if they had none."""
    genuine = pd.Categorical(["genuine"], list(LABEL_OF.values())).repeat(len(log))
    return log if "label" in log else log.assign(label=genuine)


def _without_intervals(content: Any) -> Any:
    if isinstance(content, list):
        return [_without_intervals(item) for item in content]
    if not isinstance(content, dict):
        return content
    if "estimate" in content:
        return {name: content[name] for name in ("estimate", "errors", "trials")}
    return {k: {} if k == "disparity" else _without_intervals(v) for k, v in content.items()}
