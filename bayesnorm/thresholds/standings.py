"""The development trials as they would be for users of each standing, and what those show."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesnorm.constants import REPLAYED_MODELS, TRIALS_AT_CUT
from bayesnorm.thresholds.cuts import Aim, Cuts, find_cuts
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.later_users import cohort_error, replay_cuts
from bayesnorm.thresholds.model_cuts import (
    ENROLLED,
    FITTED,
    STANDINGS,
    UNKNOWN,
    ModelCuts,
    as_known,
)
from bayesnorm.thresholds.rates import Rate
from bayesnorm.thresholds.safeguards import Safeguards
from bayesnorm.thresholds.scorer import ModelScorer


@dataclass(frozen=True, eq=False)
class StandingTrials:
    """The held-out `trials` of a `scorer` that knows only what users of this standing bring."""

    standing: int
    scorer: ModelScorer
    trials: Evidence

    @property
    def name(self) -> str:
        return STANDINGS[self.standing]

    def later(self) -> list[Self]:
        """The first models, replayed as each kind of later user."""
        scorer, found = self.scorer, []
        if len(scorer.models) > REPLAYED_MODELS:
            scorer = scorer.take(np.argsort(scorer.fingerprints)[:REPLAYED_MODELS])
        design = {name: getattr(self.trials, name) for name in ("assume_independent", "drift")}
        for standing in range(ENROLLED, len(STANDINGS)):
            known = as_known(scorer, standing)
            found.append(type(self)(standing, known, replace(known.held_out(), **design)))
        return found

    def cuts(
        self, aim: Aim, safeguards: Safeguards, cap: float | None, error: float
    ) -> Cuts | None:
        """None if the trials cannot support the target for later users of this standing.

        `error` is the `cohort_error` of those who bring a cohort.
        """
        never_pass = safeguards.is_worst(self.trials.score)
        if self.standing == UNKNOWN:
            return replay_cuts(self.trials, aim, never_pass=never_pass)
        trials = self.trials if cap is None else self._capped(cap)
        if self.standing == FITTED:
            return find_cuts(trials, aim, never_pass)
        return replay_cuts(trials, aim, never_pass=never_pass, error=error)

    def cohort_error(self, aim: Aim) -> float:
        """`later_users.cohort_error`, near the cut for this aim."""
        trials, rows = self.trials, np.flatnonzero(self.trials.rows("fmr"))
        away = np.abs(trials.value[rows] - aim.plain_cut(trials))
        effects = self.scorer.cohort_effects(rows[np.argsort(away, kind="stable")[:TRIALS_AT_CUT]])
        own = trials.residual[rows], trials.person[rows], trials.weight[rows]
        return cohort_error(*own, effects, aim.confidence)

    def margins(self, rule: ModelCuts) -> Evidence:
        """The trials valued by how far they clear their cuts, before any allowance for a cohort."""
        margin = self.trials.value - rule.cuts[self.name].of(self.trials, rule.by)
        lowest = rule.safeguards.applied(rule.lowest_cuts(self.scorer))
        if self.standing == UNKNOWN:
            lowest[:] = rule.safeguards.axis.sign * rule.safeguards.worst
        # The cap and the safeguards reject some trials whatever their values.
        short = self.trials.score - lowest[self.scorer.other_columns()[0]]
        blocked = rule.safeguards.axis.sign * short < 0
        return self.trials.with_values(np.where(blocked & (margin >= 0), -1e-300, margin))

    def fnmr(self, rule: ModelCuts, aim: Aim, usual_cohort: float) -> Rate:
        """For a cohort of the usual size, with an upper end that holds for the smallest too."""
        margins, sizes = self.margins(rule), [usual_cohort, max(rule.least_amounts[0], 1)]
        allowances = rule.cuts[self.name].allowance(np.array(sizes))
        rates = [margins.rate(x, "fnmr", 2 * aim.confidence - 1) for x in dict.fromkeys(allowances)]
        return replace(rates[0], upper=max(rate.upper for rate in rates))

    def _capped(self, cap: float) -> Evidence:
        """With the impostor trials that the cap rejects moved down, to below any cut.

        They would otherwise count as false matches, most of them on the same few models.
        """
        trials, impostor = self.trials, self.trials.rows("fmr")
        rejected = impostor & (trials.residual < cap)
        passing = np.average(~rejected[impostor], weights=trials.weight[impostor])
        lowered = np.minimum(trials.value, trials.quantile(passing))
        return trials.with_values(np.where(rejected, lowered, trials.value))


def cheapest(
    later: list[StandingTrials], rule: ModelCuts, aim: Aim, usual_cohort: float, *, pooled: bool
) -> tuple[ModelCuts, dict[str, Rate]]:
    """The rule in which no later user clearly loses by bringing more, and each standing's FNMR.

    What a user brings has a sampling error, and the margin for that can cost more than it gains.
    Such a standing is served as the next one is, and its scores can only raise a cut to the cap.
    That takes a `pooled` method: a classical one must follow a model's scores as it is defined to.
    """
    rates: dict[str, Rate] = {}
    lesser, free = None, pooled and rule.cap is not None
    for own in reversed([x for x in later if x.name in rule.cuts and x.trials.has("fnmr")]):
        rates[own.name] = own.fnmr(rule, aim, usual_cohort)
        if free and lesser and rates[lesser.name].estimate < rates[own.name].lower:
            rule = rule.serving(own.name, lesser.name)
            scorer = own.scorer.with_curves_of(lesser.scorer)
            own = replace(own, scorer=scorer, trials=lesser.trials)
            rates[own.name] = own.fnmr(rule, aim, usual_cohort)
        lesser = own
    return rule, dict(reversed(rates.items()))
