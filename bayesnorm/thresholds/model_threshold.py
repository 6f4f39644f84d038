"""A normaliser's threshold, and how it is set from the held-out trials."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Floats
from bayesnorm.constants import (
    CLASSICAL_COHORT,
    FULL_ENROLMENT,
    MODEL_FMR_CAP,
    POOLED_COHORT,
)
from bayesnorm.errors import InputError
from bayesnorm.thresholds import wording
from bayesnorm.thresholds.baseline import Baseline, passing
from bayesnorm.thresholds.cuts import Aim, Cuts
from bayesnorm.thresholds.evidence import LABEL_OF, Evidence, genuine_drift
from bayesnorm.thresholds.model_cuts import (
    COHORT,
    FITTED,
    REFERENCES,
    STANDINGS,
    ModelCuts,
    own_groups,
)
from bayesnorm.thresholds.model_lookup import BRINGS, USUAL, ModelLookup, trial_counts
from bayesnorm.thresholds.rates import Rate, percent
from bayesnorm.thresholds.risk import RiskModel
from bayesnorm.thresholds.safeguards import Safeguards
from bayesnorm.thresholds.scorer import ModelScorer
from bayesnorm.thresholds.standings import StandingTrials, cheapest
from bayesnorm.thresholds.threshold import Threshold

_RATES = [about + end for about in LABEL_OF for end in ("", "_lower", "_upper")]
_RISK = [*_RATES, "errors", "trials", "fmr_upper_alone"]
# The shares of impostor and of genuine trials that pass a reference score.
_IMPOSTORS_PAST, _GENUINE_PAST = 0.2, 0.5


@dataclass(frozen=True, eq=False, repr=False)
class ModelThreshold(Threshold[ModelLookup]):
    """A `Threshold` with a cut for each enrolled model. `Normalizer.threshold` makes one."""

    @property
    def per_model(self) -> bool:
        """Whether it evens FMR out across models."""
        return self.lookup.per_model

    @property
    def table(self) -> pd.DataFrame:
        """By model: `threshold`, `standing`, `group`, `capped`, `never_accepted` and its risks."""
        return self.lookup.table()

    @property
    def raw(self) -> xr.DataArray:
        """Each model's threshold in the matcher's own units, for a trial that names no group.

        With a cohort, covariates or several systems there is none, and this is an error.
        """
        if not self.lookup.raw_score.from_matcher:
            raise InputError(
                "With a cohort, covariates or several systems, no cut in the matcher's units "
                "decides a trial. Decide with accepts. The cuts on the combined LLR are in "
                'table["threshold"].'
            )
        attributes = {"accept_if": self.lookup.accept_if}
        return self._dataset(["threshold"])["threshold"].assign_attrs(attributes)

    @property
    def risk(self) -> xr.Dataset:
        """Each model's error rates.

        `fmr` and `fnmr` borrow from all models, and each has a 90% interval (`_lower`, `_upper`).
        `fnmr_upper` has the overall figure's allowance for later days. `errors` in `trials` are the
        model's own held-out false matches, and `fmr_upper_alone` is the 95% bound that those give.
        """
        return self._dataset(_RISK)

    @property
    def fnmr_by_standing(self) -> pd.DataFrame:
        """The FNMR of first and later users: its `estimate`, and the `lower` and `upper` bound.

        There is a row for each standing that the promise covers.
        """
        rates = ({"fitted": self.fnmr} if self.fnmr else {}) | self.lookup.later_fnmr
        rows = [(rate.estimate, rate.lower, rate.upper) for rate in rates.values()]
        return pd.DataFrame(rows, pd.Index(rates, name="standing"), ["estimate", "lower", "upper"])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"fnmr_by_standing": self.fnmr_by_standing.to_dict("index")}

    def _dataset(self, columns: list[str]) -> xr.Dataset:
        table = self.lookup.models
        values = {name: ("model", table[name].to_numpy(copy=True)) for name in columns}
        return xr.Dataset(values, coords={"model": table.index.to_numpy(dtype=object)})

    def _lines(self) -> list[str]:
        cuts, risk = self.lookup.models["threshold"], self.lookup.models["fmr"]
        decision = f"Accept if {self.lookup.accept_if}, which is "
        if not self.lookup.raw_score.from_matcher:
            decision = f"Decide with accepts or to_onnx, which cover {len(cuts):,} models"
        elif cuts.nunique() == 1:
            decision += f"{cuts.iloc[0]:.6g}"
        else:
            decision += f"from {cuts.min():.4g} to {cuts.max():.4g} over {len(cuts):,} models"
        at_risk = f"Most at risk: {risk.idxmax()!r}, with an FMR near {percent(risk.max())}"
        if len(risk) == 1:
            at_risk = f"The model's FMR is expected to be near {percent(risk.median())}"
        later = [
            f"FNMR of later users who bring {BRINGS[name]}: {percent(rate.estimate)}, "
            f"from {percent(rate.lower)} to {percent(rate.upper)}"
            for name, rate in self.lookup.later_fnmr.items()
        ]
        return [decision, *super()._lines(), *later, at_risk, *self.lookup.notes()]


def set_threshold(
    scorer: ModelScorer,
    aim: Aim,
    *,
    value: float,
    method: str,
    assume_independent: bool,
    origin: dict[str, Any],
) -> ModelThreshold:
    """The threshold for the aim's target or, if it has none, the one at `value`."""
    counts, evidence = scorer.enrolled(), development(scorer, assume_independent)
    safeguards = Safeguards.of(scorer.raw_score.axis, evidence.score)
    residuals = scorer.residuals().assuming(assume_independent=assume_independent)
    cap = None
    if method != "raw" and aim.target and aim.about == "fmr":  # "raw" asks for one cut for all
        target = aim.per_comparison
        cap = residuals.quantile(min(MODEL_FMR_CAP * target, target**0.5))
    first = StandingTrials(FITTED, scorer, evidence)
    later, cuts = first.later(), dict.fromkeys(STANDINGS, Cuts(value))
    if aim.target:
        error = next(x for x in later if x.standing == COHORT).cohort_error(aim)
        found = {x.name: x.cuts(aim, safeguards, cap, error) for x in (first, *later)}
        cuts = {name: x for name, x in found.items() if x}
    usual = _usual_cohort(counts)
    least = _least_amounts(counts, usual, method == "bayes")
    groups, tried = [*cuts["fitted"].by_group], trial_counts(counts, aim.about) >= 1
    of_models = bool(groups) and bool((own_groups(scorer, aim.by, groups) >= 0)[tried].all())
    references, newcomer_shares = _newcomer_references(later)
    rule = ModelCuts(cuts, least, aim.by, of_models, safeguards, cap, references)

    margins, lowest, sign = first.margins(rule), rule.lowest_cuts(scorer), safeguards.axis.sign
    table, by_group = rule.tables(scorer, FITTED, lowest)
    placed = scorer.placed(table["threshold"].to_numpy(), margins.value >= 0)
    rule = replace(rule, risk=RiskModel.of(placed, margins, residuals))
    table = rule.risk.table(placed).join(table)
    table[REFERENCES], table[USUAL], shares = _references(scorer, residuals)
    table["relative_risk"] = _relative_risk(table, aim)
    for_unknown = rule.for_unknown(scorer).tolist()
    if scorer.raw_score.from_matcher:  # a cut on an LLR says nothing of the scores' level
        raw = np.append(table["threshold"], by_group)
        rule = replace(rule, laxest=float((sign * raw).min()))
    rule, later_fnmr = cheapest(later, rule, aim, usual, pooled=method == "bayes")
    settled = rule, aim.about, scorer.per_model, later_fnmr
    return ModelThreshold.of(
        margins,
        aim,
        cuts["fitted"],
        ModelLookup(scorer.raw_score, table, by_group, for_unknown, *settled),
        Baseline.of(evidence, aim.about, shares, newcomer_shares),
        origin=origin,
        fnmr_basis=_fnmr_basis(counts, evidence.drift),
    )


def development(scorer: ModelScorer, assume_independent: bool) -> Evidence:
    """The held-out trials, with what a promise assumes of them."""
    drift = genuine_drift(scorer.enrolled().query("genuine_trials > 0")["sittings"])
    return replace(scorer.held_out(), assume_independent=assume_independent, drift=drift)


def _usual_cohort(counts: pd.DataFrame) -> float:
    """How many impostors the model of a typical trial has met."""
    weights = trial_counts(counts, "fmr")
    return float(np.quantile(counts["clusters"], 0.5, weights=weights, method="inverted_cdf"))


def _least_amounts(counts: pd.DataFrame, usual: float, pooled: bool) -> list[int]:
    """The impostors and genuine scores with which a newcomer is like the replayed models."""
    share, plenty = POOLED_COHORT if pooled else CLASSICAL_COHORT
    least = (
        min(share * usual, plenty),
        counts["genuine_trials"].quantile(FULL_ENROLMENT[0]) * FULL_ENROLMENT[1],
    )
    return np.ceil(least).astype(int).tolist()


def _relative_risk(table: pd.DataFrame, aim: Aim) -> Floats:
    group, weights = table["group"].to_numpy() + 1, trial_counts(table, aim.about)
    rate = table[aim.about].to_numpy() + 1e-300
    return rate * np.bincount(group, weights)[group] / np.bincount(group, weights * rate)[group]


def _references(scorer: ModelScorer, residuals: Evidence) -> tuple[Floats, Floats, dict[str, Rate]]:
    """By model and label, a reference score and the share that passed it; and overall shares."""
    levels = _levels(residuals)
    cell = scorer.other_columns()[0], residuals.genuine.astype(int)
    references = scorer.raw_at_residuals(levels)
    fitted = residuals.with_values(
        scorer.raw_score.axis.sign * (residuals.score - references[cell])
    )
    passed, tried = np.zeros((2, *references.shape))
    np.add.at(passed, cell, residuals.weight * (fitted.value >= 0))
    np.add.at(tried, cell, residuals.weight)
    shares = {}
    for (about, label), level in zip(LABEL_OF.items(), levels, strict=True):
        if residuals.has(about):
            # Raw scores lie closer to their fitted model than later ones will. Held-out residuals
            # do not, but they break ties. So passes are counted both ways, and the interval spans
            # both results.
            seen, unseen = passing(fitted, 0, about), passing(residuals, level, about)
            lower, upper = min(seen.lower, unseen.lower), max(seen.upper, unseen.upper)
            shares[label] = replace(seen, lower=lower, upper=upper)
    return references, passed / np.where(tried, tried, np.nan), shares


def _newcomer_references(
    later: list[StandingTrials],
) -> tuple[dict[str, list[float]], dict[str, Rate]]:
    """By standing and label, a raw reference score; and by label, the share that passed those."""
    raw_score = later[0].scorer.raw_score
    # A matcher's own scores do not depend on what is known of a model, as fused LLRs do.
    each = [x.scorer.raw_scores() for x in later[: 1 if raw_score.from_matcher else None]]
    levels = np.broadcast_to([*map(_levels, each)], (len(later), 2))
    raw = each[0].assuming(
        assume_independent=later[0].trials.assume_independent, models_sampled=True
    )
    pairs = zip(LABEL_OF, levels[0], strict=True)
    shares = {LABEL_OF[x]: passing(raw, level, x) for x, level in pairs if raw.has(x)}
    references = (raw_score.axis.sign * levels).tolist()
    return dict(zip((x.name for x in later), references, strict=True)), shares


def _levels(evidence: Evidence) -> tuple[float, float]:
    genuine = evidence.quantile(1 - _GENUINE_PAST, "fnmr") if evidence.has("fnmr") else 0.0
    return evidence.quantile(_IMPOSTORS_PAST), genuine


def _fnmr_basis(models: pd.DataFrame, drift: float) -> str:
    if not drift:
        return "FNMR rests on genuine scores, each judged with its whole session left out."
    allowance = wording.drift_allowance(drift)
    if models["genuine_trials"][models["genuine_trials"] > 0].median() > 1:
        return f"FNMR rests on genuine scores of the same sitting, each held out. {allowance}"
    return (
        "Most models have one genuine score, so FNMR rests on those scores judged as if their "
        f"model had none. {allowance}"
    )
