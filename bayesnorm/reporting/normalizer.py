"""The report on a normaliser and its threshold. docs/report.md describes the content."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesnorm.data.moments import LABELS
from bayesnorm.errors import InputError
from bayesnorm.normalizers.arviz_groups import Groups, thinned
from bayesnorm.normalizers.bayes import BayesNormalizer
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.normalizers.scorer import CurveScorer
from bayesnorm.plots import report as drawings
from bayesnorm.reporting import sections
from bayesnorm.reporting.frame import Frame
from bayesnorm.reporting.page import Report
from bayesnorm.reporting.request import DEFAULT_FMR, Request
from bayesnorm.thresholds.groups import GroupRates
from bayesnorm.thresholds.model_cuts import STANDINGS
from bayesnorm.thresholds.model_threshold import ModelThreshold, development
from bayesnorm.thresholds.risk import PROB, RiskModel

_RATES = ["fmr", "fmr_lower", "fmr_upper", "fnmr", "fnmr_upper"]
_RISK = ["threshold", *_RATES, "errors", "trials", "capped"]
_REPLICATES = 50  # of each chain
_CHECKED = {
    "impostor_score": "Impostor scores",
    "genuine_score": "Genuine scores",
    "impostor_mean": "Models' mean impostor scores",
    "genuine_mean": "Models' mean genuine scores",
}


def build(norm: Normalizer, threshold: object, request: Request) -> Report:
    """What `bayesnorm.report` makes of a normaliser."""
    request.refuse({"site", "same_people"}, "This is not an FCDT fit")
    diagnosis = norm.diagnose()
    if threshold is None:
        choice = request.choose(norm.threshold, norm.scorer.other_columns()[1])
    elif isinstance(threshold, ModelThreshold):
        choice = replace(request.given(threshold), note=_belonging(norm, threshold))
    else:
        kind = type(threshold).__name__
        raise InputError(f"threshold must come from norm.threshold(), not be a {kind}.")
    chosen = cast(ModelThreshold | None, choice.threshold)
    per_model = chosen.per_model if chosen else "per_model" in request.options
    can_cut = per_model or norm.scorer.method.monotone
    scorer = norm.scorer.impostor_tails if per_model or not can_cut else norm.scorer
    frame = Frame(request, choice, scorer)

    dev = development(scorer, request.scope(chosen).get("assume_independent", False))
    levels = frame.levels(norm.threshold, per_model=per_model) if can_cut else ()
    systems = _bayesian_systems(norm)
    content = frame.content(
        frame.tradeoff(dev)
        | {
            "scale": _scale_name(scorer),
            "levels": [row for row, _ in levels],
            "standings": _by_standing(frame, chosen),
            "risk": _risk(scorer, frame, chosen),
            "shrinkage": _shrinkage(*systems.values()) if len(systems) == 1 else None,
            "fusion": _fusion(norm) if isinstance(norm, BayesNormalizer) else None,
            "posterior": _posterior(systems) if systems else None,
            "diagnostics": diagnosis.to_dict(),
            "provenance": norm.provenance,
        }
    )
    if chosen:
        content["threshold"]["raw"] = _span(chosen)
    figures = drawings.shared(content) | drawings.of_normalizer(content, *systems.values())
    return Report.of("normalizer", content, figures)


def _belonging(norm: Normalizer, threshold: ModelThreshold) -> str | None:
    """Refuse another normaliser's threshold; describe one that was extended to this one."""
    mine, theirs = norm.provenance, threshold.provenance
    if mine["population"] != theirs["population"]:
        raise InputError("This threshold was set on another normaliser. Set one on this fit.")
    fingerprints = norm.scorer.enrolled()["fingerprint"], threshold.table["fingerprint"]
    if not pd.Series.equals(*(column.sort_index() for column in fingerprints)):
        raise InputError(
            "Models have been enrolled or dropped since this threshold was set. Cover them with "
            "threshold.extend(norm) (bayesnorm threshold --extend), or set a new one."
        )
    if mine["fingerprint"] == theirs["fingerprint"]:
        return None
    return (
        f"This threshold was set on {theirs['models']:,} models, whose development rates it gives, "
        "and then extended. A model enrolled since has the cut for what it brought."
    )


def _scale_name(scorer: CurveScorer) -> str:
    if scorer.per_model:
        return "impostor-tail deviate"
    if scorer.gives_llr:
        return "log-likelihood ratio"
    if scorer.method.name == "raw":
        return "negated distance" if scorer.method.axis.distance else "raw score"
    return "normalised score"


def _span(threshold: ModelThreshold) -> dict[str, Any]:
    table = threshold.table
    raw = table["threshold"][~table["never_accepted"]]
    if_unknown = threshold.lookup.for_unknown[-1]
    return {
        "lowest": raw.min(),
        "highest": raw.max(),
        "if_unknown": if_unknown,
        "accept_if": threshold.lookup.accept_if,
    }


def _by_standing(frame: Frame, threshold: ModelThreshold | None) -> list[dict[str, Any]] | None:
    """The evaluation's rates by what was known of each user, if some came after the fit."""
    later = frame.later
    if not (threshold and later and later.margins and later.check and later.check.newcomers):
        return None
    models = later.margins.columns["model"].to_numpy(object)
    parts = later.margins.by(threshold.table["standing"].reindex(models).fillna(STANDINGS[-1]))
    ordered = {name: parts[name] for name in STANDINGS if name in parts}
    rows = GroupRates.of(ordered, ["standing"], 0, frame.prob).to_dict()["groups"]
    counts = ({"models": len(pd.unique(part.model))} for part in ordered.values())
    return [later.as_supported(row) | count for row, count in zip(rows, counts, strict=True)]


def _risk(scorer: CurveScorer, frame: Frame, threshold: ModelThreshold | None) -> dict[str, Any]:
    """The models with the highest FMR. With no promise, at the cut that passes 1% of impostors."""
    later = frame.later
    if threshold:
        table, margins = threshold.table.loc[scorer.models], later and later.margins
    else:
        cut = float(np.nextafter(scorer.held_out().quantile(DEFAULT_FMR), np.inf))
        raw, own = scorer.raw_cuts(cut)[:-1], scorer.held_out()
        own = own.with_values(own.value - cut).assuming(assume_independent=True)
        placed = scorer.placed(raw, own.value >= 0)
        table = RiskModel.of(placed, own, scorer.residuals()).table(placed)
        table = table.assign(threshold=raw, capped=False)
        margins = later and later.values.with_values(later.values.value - cut)
    table, others = table[_RISK].assign(evaluation_errors=None, evaluation_trials=None), None
    if margins:
        ids = margins.columns["model"]
        found = sections.false_matches(margins, ids).reindex(table.index, fill_value=0)
        table[["evaluation_errors", "evaluation_trials"]] = found
        unknown = ~ids.isin(table.index).to_numpy()
        others = sections.counted(margins.take(unknown), ids[unknown], "evaluation")

    if scorer.per_model:  # the cuts then aim at one rate, and only counts tell models apart
        errors, trials = (
            table[x] + table[f"evaluation_{x}"] if margins else table[x]
            for x in ("errors", "trials")
        )
        worst = table.loc[sections.worst_counted(errors, trials)]
    else:  # capped models have the same estimate, but for rounding
        order = table.assign(fmr=table["fmr"].round(7)).sort_index()
        worst = table.loc[order.nlargest(sections.MODELS_LISTED, ["fmr", "errors"]).index]
    target = threshold.target if threshold and threshold.about == "fmr" else None
    comparable = target and threshold and threshold.aim.attempts == 1
    return {
        "prob": PROB,
        "reference_fmr": None if threshold else DEFAULT_FMR,
        "median_fmr": table["fmr"].median(),
        "above_target": int((table["fmr"] > target).sum()) if comparable else None,
        "ranked_by": "counts" if scorer.per_model else "estimate",
        "models": worst.rename_axis("model").reset_index().to_dict("records"),
        "counted": others,
    }


def _bayesian_systems(norm: Normalizer) -> dict[str, BayesNormalizer]:
    """Each system that has a posterior, by a prefix that tells it from the others."""
    if not isinstance(norm, BayesNormalizer):
        return {}
    return {f"{name}: " * (len(norm.systems) > 1): norm.system(name) for name in norm.systems}


def _posterior(systems: dict[str, BayesNormalizer]) -> dict[str, Any]:
    sampled, checks = {}, []
    for prefix, norm in systems.items():
        method, enrolment = norm.scorer.bayes, norm.scorer.enrolment
        sampled[prefix] = (
            method.idata["posterior"]
            .to_dataset()
            .drop_vars(["s", "kappa", "shift_steps"], errors="ignore")
        )
        some = thinned(method.idata, 0, _REPLICATES)["posterior"].to_dataset()
        groups = Groups(method, enrolment, some, norm.provenance["seed"])
        names = {name: prefix + title for name, title in _CHECKED.items()}
        checks += sections.predictive(groups.observed_data(), groups.posterior_predictive(), names)
    return {"ranks": sections.ranks(sampled), "predictive": checks}


def _shrinkage(norm: BayesNormalizer) -> dict[str, Any]:
    """By label, the weights that the typical model gives its own mean and variance."""
    scorer = norm.scorer
    population, cells = scorer.method.population, scorer.posterior
    per_model = {
        "trials": norm.counts.to_numpy(),
        "gamma1": 1 - population.kappa / cells.kappa,
        "gamma2": 1 - population.nu / cells.nu,
    }
    return {
        label: {name: np.median(values[:, side]) for name, values in per_model.items()}
        for side, label in enumerate(LABELS)
    }


def _fusion(norm: BayesNormalizer) -> dict[str, Any] | None:
    if norm.scorer.raw_score.from_matcher:
        return None
    effects = norm.effects(prob=sections.PROB).reset_index().to_dict("records")
    return {"weights": norm.weights.to_dict(), "effects": effects, "prob": sections.PROB}
