"""The report on an FCDT fit and its rule."""

from contextlib import suppress
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesnorm import plots
from bayesnorm.arguments import Floats
from bayesnorm.data.columns import sizes_of
from bayesnorm.errors import InputError
from bayesnorm.fcdt.closed_loop import OURS, ClosedLoop
from bayesnorm.fcdt.fcdt import Fcdt
from bayesnorm.fcdt.rule import FcdtRule
from bayesnorm.fcdt.stages import error_rates, stages_of
from bayesnorm.plots import report as drawings
from bayesnorm.plots.fcdt import RATIO
from bayesnorm.reporting import sections
from bayesnorm.reporting.frame import Frame
from bayesnorm.reporting.page import Report
from bayesnorm.reporting.request import Request
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.verifier.verifier import Verifier

_SAMPLES = "Samples in the template"
_CURVES = (0.05, 0.01, 0.002)
_CHECKED = {"misfit": "Counted thresholds less the surface's"}


def build(
    fit: Fcdt,
    rule: object,
    request: Request,
    loop: ClosedLoop | None,
    verifier: Verifier | None = None,
) -> Report:
    """What `bayesnorm.report` makes of an FCDT fit, or of the `verifier` whose cuts it sets."""
    request.refuse({"prior", "cost_fm", "cost_fnm", "per_model"}, "This is an FCDT fit")
    terms = {
        name: request.options[name] for name in request.options.keys() & {"site", "same_people"}
    }
    if isinstance(rule, FcdtRule) and rule.origin == fit.fingerprint:
        choice = request.given(rule)
        terms = {"site": rule.site if rule.site in fit.sites else None}
        terms["same_people"] = rule.unit == "models"
    elif rule is not None:
        raise InputError("threshold must be a rule from this fit's threshold().")
    else:
        if not request.options.keys() & {"fmr", "level"}:
            request.refuse({"fnmr"}, "An FCDT rule is set for an FMR, and none was given")
        choice = request.choose(fit.threshold, fit.scorer(terms.get("site")).held_out().columns)
    chosen = cast(FcdtRule | None, choice.threshold)
    scorer = fit.scorer(terms.get("site"))
    frame = Frame(request, choice, scorer, by_margin=True)

    independent = request.scope(choice.threshold).get("assume_independent", fit.assume_independent)
    dev = scorer.held_out().assuming(
        assume_independent=independent, same_people=terms.get("same_people", False)
    )
    lengths, ratios = (_some(*span) for span in fit.calibrated.values())
    if verifier:
        ratios = sorted({round(ratio) for ratio in ratios})
    stages = loop.rates if loop else _across_adaptation(fit, chosen, frame)
    content = frame.content(
        frame.tradeoff(dev)
        | {
            "terms": fit.terms,
            "calibrated": fit.calibrated,
            "lengths": lengths,
            "ratios": ratios,
            "thresholds": chosen and _thresholds(chosen, lengths, ratios),
            "levels": [
                _level(row, own, lengths[len(lengths) // 2], ratios)
                for row, own in frame.levels(fit.threshold, **terms)
            ],
            "closed_loop": loop is not None,
            "stages": None if stages is None else stages.to_dict("records"),
            "risk": {
                "counted": chosen
                and _risk(chosen, dev if fit.surfaces.keeps_scores else None, frame)
            },
            "posterior": _posterior(fit),
            "diagnostics": fit.diagnose().to_dict(),
            "provenance": fit.provenance,
        }
    )

    asked = {"site": terms.get("site"), "assume_independent": independent}
    figures = drawings.shared(content) | _surface_figures(fit, chosen, asked)
    if verifier:
        content["verifier"] = verifier.to_dict()
        figures.pop("surface", None)
        for ax in figures["curves"].axes if "curves" in figures else ():
            ax.set(xlabel=_SAMPLES, ylabel="Cut", title="")
    if chosen and stages is not None:
        figures["stages"], ax = drawings.panel()
        plots.fmr_across_adaptation(
            stages,
            chosen.target,
            ax=ax,
            **({} if loop else {"xlabel": _SAMPLES if verifier else RATIO}),
        )
    return Report.of("verifier" if verifier else "fcdt", content, figures)


def _some(low: float, high: float) -> list[float]:
    """Up to five round values across a range."""
    return sorted({float(f"{value:.2g}") for value in np.geomspace(low, high, 5)})


def _thresholds(rule: FcdtRule, lengths: list[float], ratios: list[float]) -> Floats:
    return rule.at(password_length=np.c_[lengths], training_frames=np.outer(lengths, ratios))


def _level(
    row: dict[str, Any], own: FcdtRule | None, length: float, ratios: list[float]
) -> dict[str, Any]:
    thresholds = own and _thresholds(own, [length], ratios)[0]
    return row | {"length": length, "thresholds": thresholds}


def _risk(rule: FcdtRule, dev: Evidence | None, frame: Frame) -> dict[str, Any] | None:
    """By the evaluation's false matches, or else by those of the development's unnamed models."""
    if frame.later and (margins := frame.later.margins) and margins.has("fmr"):
        return sections.counted(margins, margins.columns["model"], "evaluation")
    if dev is None:
        return None
    length, _ = sizes_of(dev.columns)
    margins = dev.with_values(rule.margins(dev.columns.assign(model="-", score=dev.score)))
    keys, first, model = np.unique(dev.model, return_index=True, return_inverse=True)
    names = [
        f"{key >> 40:06x}, length {size:.4g}"
        for key, size in zip(keys.tolist(), length[first], strict=True)
    ]
    return sections.counted(margins, np.array(names)[model], "development")


def _posterior(fit: Fcdt) -> dict[str, Any]:
    data = fit.to_arviz()
    sampled, observed, replicated = (
        data[name].to_dataset() for name in ("posterior", "observed_data", "posterior_predictive")
    )
    return {
        "ranks": sections.ranks({"": sampled}),
        "predictive": sections.predictive(observed, replicated.thin(draw=20), _CHECKED),
    }


def _surface_figures(fit: Fcdt, rule: FcdtRule | None, asked: dict[str, Any]) -> dict[str, Any]:
    """The curves and the surface, for the targets that the data can show."""
    length, ratio = (low for low, _ in fit.calibrated.values())
    shown = []
    for target in (*_CURVES, *([rule.target] if rule and rule.target else [])):
        with suppress(InputError):
            fit.band(target, password_length=length, training_frames=length * ratio, **asked)
            shown.append(target)
    if not shown:
        return {}
    curves = plots.threshold_curves(fit, [t for t in _CURVES if t in shown] or shown, **asked)
    return {
        "curves": curves.figure,
        "surface": plots.threshold_surface(fit, shown[-1], **asked).figure,
    }


def _across_adaptation(fit: Fcdt, rule: FcdtRule | None, frame: Frame) -> pd.DataFrame | None:
    """Error rates under the rule, and under the threshold that it gives each model at enrolment."""
    if not (rule and frame.later and frame.later.content["check"]) or frame.trials is None:
        return None
    trials = frame.trials[frame.trials["score"].notna()]
    fresh = trials["password_length"] * fit.calibrated["frames_per_length"][0]
    cases = {"fixed at enrolment": trials.assign(training_frames=fresh), OURS: trials}
    stage = stages_of(trials)
    rates = [
        error_rates(trials, rule.margins(sized), stage, frame.prob).assign(rule=name)
        for name, sized in cases.items()
    ]
    return pd.concat(rates, ignore_index=True)
