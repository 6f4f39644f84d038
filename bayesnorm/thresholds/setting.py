"""Setting a threshold from the held-out trials of a scorer with one curve per model."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.constants import GENUINE_DRIFT, MODEL_FMR_CAP
from bayesnorm.errors import RefusalError
from bayesnorm.thresholds import wording
from bayesnorm.thresholds.baseline import Baseline, passing
from bayesnorm.thresholds.by_model import USUAL, ModelLookup, trial_counts
from bayesnorm.thresholds.cuts import Aim, Cuts, find_cuts
from bayesnorm.thresholds.evidence import LABEL_OF, Evidence, per_attempt
from bayesnorm.thresholds.model_cuts import (
    ENROLLED,
    FITTED,
    REFERENCES,
    STANDINGS,
    ModelCuts,
    as_known,
    own_groups,
)
from bayesnorm.thresholds.rates import Rate
from bayesnorm.thresholds.safeguards import Safeguards
from bayesnorm.thresholds.scorer import ModelScorer
from bayesnorm.thresholds.threshold import Threshold

# Replaying a model costs as much as enrolling it, and this many show how newcomers fare.
_REPLAYED_MODELS = 20_000
# A cohort counts from this share of the usual number of impostors, or from this many.
_POOLED_COHORT, _CLASSICAL_COHORT = (0.25, 20), (0.75, 200)
# The shares of impostor and of genuine trials that pass a reference score.
_IMPOSTORS_PAST, _GENUINE_PAST = 0.2, 0.5


def set_threshold(
    scorer: ModelScorer,
    aim: Aim,
    *,
    value: float,
    method: str,
    assume_independent: bool,
    origin: dict[str, Any],
) -> Threshold:
    """The threshold for the aim's target or, if it has none, the one at `value`."""
    counts, evidence = scorer.enrolled(), development(scorer, assume_independent)
    safeguards = Safeguards.of(scorer.axis, evidence.score)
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
    references, newcomer_shares = _newcomer_references(evidence, scorer.axis.sign)
    rule = ModelCuts(cuts, least, aim.by, of_models, safeguards, cap, references)

    margin = evidence.value - cuts["fitted"].of(evidence, aim.by)
    blocked = rule.blocked(scorer, evidence.score, scorer.other_columns()[0])
    margins = evidence.with_values(np.where(blocked & (margin >= 0), -1e-300, margin))
    table, by_group = rule.tables(scorer, FITTED)
    table = scorer.risk(table["threshold"].to_numpy(), margins.value >= 0).join(table)
    table[REFERENCES], table[USUAL], shares = _references(scorer, residuals)
    table["relative_risk"] = _relative_risk(table, aim)
    for_unknown = rule.for_unknown(scorer).tolist()
    if not scorer.combiner:  # whose cuts are on an LLR, and say nothing of the scores' level
        raw = np.append(table["threshold"], by_group)
        rule = replace(rule, laxest=float((scorer.axis.sign * raw).min()))
    settled = aim.about, scorer.per_model, scorer.combiner
    return Threshold.of(
        margins,
        aim,
        cuts["fitted"],
        ModelLookup(table, by_group, for_unknown, rule, *settled),
        Baseline.of(evidence, aim.about, shares, newcomer_shares),
        origin=origin,
        fnmr_basis=wording.fnmr_basis(counts, evidence.drift),
    )


def development(scorer: ModelScorer, assume_independent: bool) -> Evidence:
    """The held-out trials. Genuine scores of one sitting cannot show how later days differ."""
    counts = scorer.enrolled().query("genuine_trials > 0")
    drift = 0.0 if len(counts) and counts["sittings"].median() > 1 else GENUINE_DRIFT
    return replace(scorer.held_out(), assume_independent=assume_independent, drift=drift)


def _least_amounts(counts: pd.DataFrame, pooled: bool) -> list[int]:
    """The impostors and genuine scores with which a newcomer is like the models that were replayed.

    Partial pooling allows for a small cohort by itself. A classical method takes it at face value.
    """
    clusters, weights = counts["clusters"], trial_counts(counts, "fmr")
    usual = np.quantile(clusters, 0.5, weights=weights, method="inverted_cdf")
    share, plenty = _POOLED_COHORT if pooled else _CLASSICAL_COHORT
    least = min(share * usual, plenty), counts["genuine_trials"].quantile(0.1) / 2
    return np.ceil(least).astype(int).tolist()


def _relative_risk(table: pd.DataFrame, aim: Aim) -> Floats:
    group, weights = table["group"].to_numpy() + 1, trial_counts(table, aim.about)
    rate = table[aim.about].to_numpy() + 1e-300
    return rate * np.bincount(group, weights)[group] / np.bincount(group, weights * rate)[group]


def _cuts_by_standing(
    scorer: ModelScorer, evidence: Evidence, aim: Aim, safeguards: Safeguards
) -> dict[str, Cuts]:
    """Newcomers are judged by the first models, replayed with as little as a newcomer brings."""

    def cuts_of(trials: Evidence) -> Cuts:
        worst = safeguards.axis.sign * trials.score <= safeguards.worst
        if worst.sum() < 2:
            return find_cuts(trials, aim)
        floor = trials.value.min() - 1  # the worst score is rejected at every cut
        found = find_cuts(trials.with_values(np.where(worst, floor, trials.value)), aim)
        if min([found.value, *found.by_group.values()]) <= floor:
            raise RefusalError(
                "So many genuine trials have the matcher's worst score, which never passes, that "
                "no threshold can promise this FNMR. Choose a higher one."
            )
        return found

    cuts = {"fitted": (last := cuts_of(evidence))}
    if len(scorer.models) > _REPLAYED_MODELS:
        chosen = np.argsort(scorer.enrolled()["fingerprint"].to_numpy())[:_REPLAYED_MODELS]
        replayed = scorer.take(chosen)
    else:
        replayed = scorer
    for standing, name in list(enumerate(STANDINGS))[ENROLLED:]:
        trials = evidence if standing == ENROLLED else as_known(replayed, standing).held_out()
        design = {"assume_independent": evidence.assume_independent, "drift": evidence.drift}
        with suppress(RefusalError):
            found = cuts_of(replace(trials, models_sampled=True, **design))  # type: ignore[arg-type]
            cuts[name] = last = found.no_laxer_than(last, aim.sign)
    return cuts


def _references(scorer: ModelScorer, residuals: Evidence) -> tuple[Floats, Floats, dict[str, Rate]]:
    """By model and label, a reference score and the share that passed it; and overall shares."""
    levels = _levels(residuals)
    cell = scorer.other_columns()[0], residuals.genuine.astype(int)
    references = scorer.raw_at_residuals(levels)
    fitted = residuals.with_values(scorer.axis.sign * (residuals.score - references[cell]))
    passed, tried = np.zeros((2, *references.shape))
    np.add.at(passed, cell, residuals.weight * (fitted.value >= 0))
    np.add.at(tried, cell, residuals.weight)
    shares = {}
    for (about, label), level in zip(LABEL_OF.items(), levels, strict=True):
        if residuals.has(about):
            # A model's own trials vary less about it than later ones will, and held-out residuals
            # break ties that raw scores keep. The interval covers both ways of counting.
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
