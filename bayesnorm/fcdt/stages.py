"""Error rates at each stage of adaptation, and how impostor scores move from stage to stage."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayesnorm.arguments import Floats
from bayesnorm.data.columns import sizes_of
from bayesnorm.fcdt.surface import coordinates
from bayesnorm.fcdt.trials import equal_bins, sized_trials
from bayesnorm.thresholds.cuts import Aim
from bayesnorm.thresholds.evidence import Evidence, genuine_drift

FNMR_COLUMNS = ["cohort", "frames_per_length", "fnmr", "lower", "upper", "errors", "trials"]
_FALSE_ALARM = 0.01
# A smaller change, for each doubling of the frames, is not worth a recalibration.
_LEAST_CHANGE = 0.08
_FEWEST_PASSES = 30


class Trend(NamedTuple):
    """How the share of impostor trials that pass grows within a model, as its frames double.

    `change` is relative to that share, with a standard `error` from so many `people`.
    """

    change: float = 0.0
    error: float = 0.0
    people: int = 0

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """From trials that pass at zero. With too few, or no adaptation, there are no `people`."""
        trials = evidence.take(evidence.rows("fmr"))
        weight, passed = trials.weight, trials.value >= 0
        model = pd.factorize(trials.model)[0]

        def within(values: Any) -> Floats:
            return (
                values - (np.bincount(model, weight * values) / np.bincount(model, weight))[model]
            )

        doublings = within(coordinates(*sizes_of(trials.columns))[1] / np.log(2))
        if passed.sum() < _FEWEST_PASSES or (spread := weight @ doublings**2) < 1e-3 * weight.sum():
            return cls()
        relative = within(passed / np.average(passed, weights=weight))
        change = weight @ (doublings * relative) / spread
        influence = weight * doublings * (relative - change * doublings) / spread
        roles = trials.owner, trials.person if trials.people_known else trials.trial
        totals = [np.bincount(pd.factorize(role)[0], influence) for role in roles]
        variance = sum(x @ x * len(x) / max(len(x) - 1, 1) for x in totals)
        return cls(float(change), float(np.sqrt(variance)), min(map(len, totals)))

    def unlike(self, before: Self) -> str | None:
        """A sentence, if these models adapt unlike those of `before`."""
        difference, error = self.change - before.change, np.hypot(self.error, before.error)
        if self.people < 2:
            return None
        if abs(difference) < max(
            stdtrit(self.people - 1, 1 - _FALSE_ALARM / 2) * error, _LEAST_CHANGE
        ):
            return None
        way, harm = (
            ("more", "admits more impostors") if difference > 0 else ("less", "rejects more owners")
        )
        return (
            f"These models adapt unlike the calibration's: their impostor scores rise {way} as "
            f"frames are added, so the rule {harm} than it should. Score impostors against these "
            "models at each stage, and fit again on those trials."
        )


def stages_of(trials: pd.DataFrame, count: int = 8) -> Floats:
    """Bins of training frames over password length, each named by its median."""
    ratio = (trials["training_frames"] / trials["password_length"]).round(1)
    return ratio.groupby(equal_bins(ratio.to_numpy(), count)).transform("median").to_numpy()


def fnmr_by_stage(margins: Evidence, aim: Aim, cohort: int = 0) -> list[dict[str, Any]]:
    """Rows of `FNMR_COLUMNS`, for trials that pass at zero."""
    genuine, rows = margins.take(margins.rows("fnmr")), []
    for stage, part in genuine.by(stages_of(genuine.columns)).items() if len(genuine) else ():
        rate = part.rate(0, "fnmr", 2 * aim.confidence - 1)
        found = (
            cohort,
            float(stage),
            rate.estimate,
            rate.lower,
            rate.upper,
            rate.errors,
            rate.trials,
        )
        rows.append(dict(zip(FNMR_COLUMNS, found, strict=True)))
    return rows


def error_rates(
    trials: pd.DataFrame, margin: Floats, stage: Floats, prob: float = 0.9
) -> pd.DataFrame:
    """A row for each stage: its FMR with an interval over people, and its FNMR if it has one.

    `margin` is how far each score lies on the accepted side of its threshold.
    """
    evidence, rows = Evidence.of(sized_trials(trials), margin), []
    for value, part in (
        evidence.assuming(models_sampled=True, assume_independent=True).by(stage).items()
    ):
        if part.has("fmr"):
            rate = part.rate(0, "fmr", prob)
            fnmr = part.observed(0, "fnmr") if part.has("fnmr") else np.nan
            rows.append(
                (value, rate.estimate, rate.lower, rate.upper, rate.errors, rate.trials, fnmr)
            )
    names = ["stage", "fmr", "lower", "upper", "false_matches", "impostor_trials", "fnmr"]
    return pd.DataFrame(rows, columns=names)


def with_drift(evidence: Evidence) -> Evidence:
    """These trials, with the drift of genuine scores that their sessions leave to be assumed."""
    sessions = evidence.columns.get("session", pd.Series(0, evidence.columns.index))
    sittings = sessions[evidence.genuine].groupby(evidence.model[evidence.genuine]).nunique()
    return replace(evidence, drift=genuine_drift(sittings))
