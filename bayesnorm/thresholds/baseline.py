"""What a threshold remembers of its development trials, to tell if later ones are like them."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.data.columns import sizes_of
from bayesnorm.data.records import Keys, mixed, trial_keys
from bayesnorm.thresholds.evidence import LABEL_OF, About, Evidence
from bayesnorm.thresholds.lookup import Context
from bayesnorm.thresholds.rates import Rate, percent
from bayesnorm.thresholds.repeats import SeenTrials
from bayesnorm.thresholds.scorer import Enrolled

SHIFT_PROB = 0.95
_NEARLY_ALL_MODELS = 0.95
_SIZED = "by_size_"


@dataclass(frozen=True, eq=False)
class Baseline:
    """By label, the share of trials that passed a reference score; and the trials themselves.

    `people` are the impostors' hashes. A hash of a phone number is easily undone, so they are never
    saved. For that reason FCDT, which needs no development model's id, keeps its trials `by_size`.
    """

    first_models: dict[str, Rate]
    newcomers: dict[str, Rate]
    seen: SeenTrials
    people: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))
    by_size: SeenTrials | None = None

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        about: About,
        first_models: dict[str, Rate],
        newcomers: dict[str, Rate],
    ) -> Self:
        seen = SeenTrials.of(evidence).take(evidence.genuine == (about == "fnmr"))
        people = pd.unique(evidence.person[~evidence.genuine & (not evidence.same_people)])
        return cls(first_models, newcomers, seen, people[people != 0])

    def without_models(self, evidence: Evidence) -> Self:
        """With the impostor trials of `evidence` known by their sizes, in place of those seen."""
        by_size = _by_size(evidence.take(evidence.rows("fmr")))
        return replace(self, seen=self.seen.take(slice(0)), by_size=by_size)

    def within(self, fit: Enrolled) -> Self:
        """With only those of the trials known by their sizes that the fit still has."""
        if not self.by_size:
            return self
        kept = pd.Index(self.by_size.trial).isin(_by_size(fit.held_out()).trial)
        return replace(self, by_size=self.by_size.take(kept))

    def repeats_among(self, later: Evidence) -> int:
        """How many of these trials were fitted or enrolled."""
        count = self.seen.repeats_among(SeenTrials.of(later))
        return max(count, self.by_size.repeats_among(_by_size(later))) if self.by_size else count

    def shifts(self, evidence: Evidence, context: Context) -> dict[str, str]:
        """A sentence for each class whose scores have moved beyond chance."""
        found: dict[str, str] = {}
        past = evidence.with_values(np.where(np.isnan(evidence.value), np.nan, context.reference))
        strata = (context.newcomer, self.newcomers), (~context.newcomer, self.first_models)
        for rows, shares in strata:
            part = past if rows.all() else past.take(rows)
            part = part.assuming(models_sampled=shares is self.newcomers)
            for about, label in LABEL_OF.items():
                if not (part.has(about) and (before := shares.get(label))):
                    continue
                if shares is self.first_models and context.usual is not None:
                    usual = context.usual[rows][part.rows(about)]
                    before = _for_subset(before, usual, context.coverage)
                now = passing(part, 0, about)
                if now.lower > before.upper or now.upper < before.lower:
                    found[label] = _sentence(label, before, now)
        return {label: found[label] for label in LABEL_OF.values() if label in found}

    def saved(self) -> tuple[dict[str, Any], xr.Dataset]:
        shares = {"first_models": self.first_models, "newcomers": self.newcomers}
        settings = {
            name: {k: asdict(v) for k, v in rates.items()} for name, rates in shares.items()
        }
        group = self.seen.group()
        if self.by_size:
            sized = self.by_size.group()
            group = group.merge(sized.rename({x: f"{_SIZED}{x}" for x in (*sized, *sized.dims)}))
        return settings, group

    @classmethod
    def restore(cls, settings: dict[str, Any], group: Any) -> Self:
        first, later = (
            {k: Rate(**v) for k, v in settings[x].items()} for x in ("first_models", "newcomers")
        )
        sized = {x.removeprefix(_SIZED): group[x] for x in group if x.startswith(_SIZED)}
        by_size = SeenTrials.restore(sized) if sized else None
        return cls(first, later, SeenTrials.restore(group), by_size=by_size)


def passing(evidence: Evidence, cut: float, about: About) -> Rate:
    """The share of one class's trials that reach `cut`."""
    rate = evidence.rate(cut, about, SHIFT_PROB)
    if about == "fmr":
        return rate
    return replace(
        rate, errors=rate.trials - rate.errors, lower=1 - rate.upper, upper=1 - rate.lower
    )


def _by_size(evidence: Evidence) -> SeenTrials:
    sizes = mixed(*(np.asarray(size, float) for size in sizes_of(evidence.columns)))
    keys = trial_keys(sizes, evidence.genuine, evidence.score)
    return SeenTrials(keys, sizes, evidence.genuine, evidence.score)


def _for_subset(before: Rate, usual: np.ndarray, coverage: float) -> Rate:
    """Widened to what these models alone showed in development, which is less surely known."""
    if coverage >= _NEARLY_ALL_MODELS:
        return before
    own = float(np.where(np.isnan(usual), before.estimate, usual).mean())
    reach = (before.upper - before.lower) / 2 / np.sqrt(coverage)
    lower, upper = min(before.estimate, own) - reach, max(before.estimate, own) + reach
    return replace(before, lower=min(before.lower, lower), upper=max(before.upper, upper))


def _sentence(label: str, before: Rate, now: Rate) -> str:
    side = "acceptance" if now.estimate > before.estimate else "rejection"
    return (
        f"{label.capitalize()} scores have shifted towards {side}: {percent(now.estimate)} pass a "
        f"score that {percent(before.estimate)} passed in development. Fit again on trials from "
        "these conditions."
    )
