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
    REPLAYED_MODELS,
)
from bayesnorm.errors import InputError
from bayesnorm.thresholds import wording
from bayesnorm.thresholds.baseline import Baseline, passing
from bayesnorm.thresholds.cuts import Aim, Cuts, find_cuts
from bayesnorm.thresholds.evidence import LABEL_OF, Evidence, genuine_drift, per_attempt
from bayesnorm.thresholds.later_users import replay_cuts
from bayesnorm.thresholds.model_cuts import (
    ENROLLED,
    FITTED,
    REFERENCES,
    STANDINGS,
    ModelCuts,
    as_known,
    own_groups,
)
from bayesnorm.thresholds.model_lookup import USUAL, ModelLookup, trial_counts
from bayesnorm.thresholds.rates import Rate, percent
from bayesnorm.thresholds.safeguards import Safeguards
from bayesnorm.thresholds.scorer import ModelScorer
from bayesnorm.thresholds.threshold import Threshold

_RISK = ["fmr", "fmr_lower", "fmr_upper", "fnmr", "errors", "trials", "fmr_upper_alone"]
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

        `fmr`, with a 90% interval, and `fnmr` borrow from all models. `errors` in `trials` are the
        model's own held-out false matches, and `fmr_upper_alone` is the 95% bound that those give.
        """
        return self._dataset(_RISK)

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
        if self.per_model or len(risk) == 1:
            at_risk = f"Each model's FMR is expected to be near {percent(risk.median())}"
        return [decision, *super()._lines(), at_risk, *self.lookup.notes()]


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
    if aim.target is None:
        cuts = dict.fromkeys(STANDINGS, Cuts(value))
    else:
        cuts = _cuts_by_standing(scorer, evidence, aim, safeguards)
    residuals = scorer.residuals().assuming(assume_independent=assume_independent)
    cap = None
    if method != "raw" and aim.target and aim.about == "fmr":  # "raw" asks for one cut for all
        target = per_attempt(aim.target, "fmr", aim.attempts)
        cap = residuals.quantile(min(MODEL_FMR_CAP * target, target**0.5))
    least = _least_amounts(counts, method == "bayes")
    groups, tried = [*cuts["fitted"].by_group], trial_counts(counts, aim.about) >= 1
    of_models = bool(groups) and bool((own_groups(scorer, aim.by, groups) >= 0)[tried].all())
    references, newcomer_shares = _newcomer_references(evidence, scorer.raw_score.axis.sign)
    rule = ModelCuts(cuts, least, aim.by, of_models, safeguards, cap, references)

    margin = evidence.value - cuts["fitted"].of(evidence, aim.by)
    lowest, sign = rule.lowest_cuts(scorer), safeguards.axis.sign
    # The cap and the safeguards reject some trials whatever their values.
    blocked = sign * (evidence.score - safeguards.applied(lowest)[scorer.other_columns()[0]]) < 0
    margins = evidence.with_values(np.where(blocked & (margin >= 0), -1e-300, margin))
    table, by_group = rule.tables(scorer, FITTED, lowest)
    table = scorer.risk(table["threshold"].to_numpy(), margins.value >= 0).join(table)
    table[REFERENCES], table[USUAL], shares = _references(scorer, residuals)
    table["relative_risk"] = _relative_risk(table, aim)
    for_unknown = rule.for_unknown(scorer).tolist()
    if scorer.raw_score.from_matcher:  # a cut on an LLR says nothing of the scores' level
        raw = np.append(table["threshold"], by_group)
        rule = replace(rule, laxest=float((sign * raw).min()))
    settled = rule, aim.about, scorer.per_model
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


def _cuts_by_standing(
    scorer: ModelScorer, evidence: Evidence, aim: Aim, safeguards: Safeguards
) -> dict[str, Cuts]:
    """The first models' cuts, and those of each kind of later user that a replay supports."""
    cuts = {"fitted": (last := find_cuts(evidence, aim, safeguards.is_worst(evidence.score)))}
    if len(scorer.models) > REPLAYED_MODELS:
        scorer = scorer.take(np.argsort(scorer.fingerprints)[:REPLAYED_MODELS])
    for standing, name in list(enumerate(STANDINGS))[ENROLLED:]:
        trials = evidence if standing == ENROLLED else as_known(scorer, standing).held_out()
        trials = replace(
            trials, assume_independent=evidence.assume_independent, drift=evidence.drift
        )
        if found := replay_cuts(trials, aim, never_pass=safeguards.is_worst(trials.score)):
            cuts[name] = last = found.no_laxer_than(last, aim.sign)
    return cuts


def _least_amounts(counts: pd.DataFrame, pooled: bool) -> list[int]:
    """The impostors and genuine scores with which a newcomer is like the replayed models."""
    clusters, weights = counts["clusters"], trial_counts(counts, "fmr")
    usual = np.quantile(clusters, 0.5, weights=weights, method="inverted_cdf")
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


def _newcomer_references(evidence: Evidence, sign: int) -> tuple[list[float], dict[str, Rate]]:
    """By label, one raw reference score for all newcomers, and the share that passed it."""
    raw = replace(evidence, value=sign * evidence.score, models_sampled=True, drift=0.0)
    levels = dict(zip(LABEL_OF, _levels(raw), strict=True))
    shares = {LABEL_OF[x]: passing(raw, level, x) for x, level in levels.items() if raw.has(x)}
    return [sign * level for level in levels.values()], shares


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
