"""Setting a rule: one cut on the held-out trials, and what the posterior adds to it."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from bayesnorm.arguments import Floats
from bayesnorm.constants import GENUINE_DRIFT
from bayesnorm.errors import InputError, InsufficientDataError
from bayesnorm.fcdt import stages
from bayesnorm.fcdt.lookup import GridLookup
from bayesnorm.fcdt.scorer import Surfaces
from bayesnorm.fcdt.surface import probit
from bayesnorm.fcdt.trials import UNSEEN, sizes_of
from bayesnorm.thresholds.baseline import Baseline, passing
from bayesnorm.thresholds.cuts import Aim, Cuts, find_cuts
from bayesnorm.thresholds.evidence import LABEL_OF, Evidence
from bayesnorm.thresholds.threshold import Threshold

_REFERENCE = 0.84  # the strictness that a fifth of impostor trials pass


def set_rule(
    surfaces: Surfaces, site: str, aim: Aim, design: dict[str, bool], level: str | None
) -> Threshold:
    """The rule for the surface named `site`. `design` is what `Evidence.assuming` takes."""
    if site == UNSEEN and design["same_people"]:
        raise InputError("An unseen site has other people. Name a site, or drop same_people.")
    evidence, scorer = surfaces.evidence.assuming(**design), surfaces.scorer(site)
    try:
        cuts = find_cuts(evidence, aim)
    except InsufficientDataError as refusal:
        advice = " If nobody else will ever try, pass same_people=True (--same-people)."
        refusal.args = (f"{refusal}{advice * (refusal.unit == 'people')}",)
        raise

    grid, axes = scorer.grid, surfaces.axes
    caution = _caution(surfaces, site, evidence, aim, cuts)
    layers = [
        np.maximum(grid.upper(grid.centre(cut) + caution, aim.confidence), axes.floor)
        for cut in (*cuts.by_group.values(), cuts.value)
    ]
    own = _own_trials(surfaces, site, evidence)
    references = [_REFERENCE, own.quantile(0.5, "fnmr") if own.has("fnmr") else _REFERENCE]
    lookup = GridLookup(
        scorer.table(np.array(layers)),
        scorer.table(np.array([grid.centre(value) for value in references])),
        surfaces.axis,
        axes.raw(axes.floor, scorer.distance),
        aim.by,
        tuple(cuts.by_group),
        site,
        tuple(name for name in surfaces.measured if name != site),
    )
    shares = {
        label: passing(own, value, about)
        for (about, label), value in zip(LABEL_OF.items(), references, strict=True)
        if own.has(about) and site != UNSEEN
    }
    margins = evidence.with_values(evidence.value - cuts.of(evidence, aim.by))
    baseline = Baseline.of(own, "fmr", {}, shares).without_models(own)
    if not np.isnan(own.score).any():  # format 1 kept none
        limits = lookup.at(*sizes_of(own.columns), group=lookup.labels(own.columns))
        margin = own.value - scorer.strictness(limits, *sizes_of(own.columns))
        margins = replace(own, value=margin, drift=drift(own))
        trend = stages.Trend.of(own.with_values(own.value - _REFERENCE))
        findings = {"fnmr_by_stage": stages.fnmr_by_stage(margins, aim), "trend": trend}
        lookup = replace(lookup, findings=findings)
    origin = {
        "population": surfaces.fingerprint,
        "level": level,
        "site": site if surfaces.pooled else None,
    }
    parts = aim, cuts, lookup, baseline
    return Threshold.of(margins, *parts, origin=origin, fnmr_basis=_fnmr_basis(margins, site))


def drift(evidence: Evidence) -> float:
    """Genuine scores of one sitting cannot show how later days differ."""
    if "session" not in evidence.columns or not evidence.has("fnmr"):
        return GENUINE_DRIFT
    sessions = evidence.columns["session"][evidence.genuine]
    several = sessions.groupby(evidence.model[evidence.genuine]).nunique().median() > 1
    return 0.0 if several else GENUINE_DRIFT


def _own_trials(surfaces: Surfaces, site: str, evidence: Evidence) -> Evidence:
    """The trials that a site's rule is judged on, valued about the surface that it is set on."""
    if not surfaces.pooled:
        return evidence
    scorer = surfaces.scorer(site)
    design = {name: getattr(evidence, name) for name in ("assume_independent", "same_people")}
    own = scorer.held_out().assuming(**design)
    if np.isnan(own.score).any():  # format 1 kept no scores
        return own
    return own.with_values(scorer.strictness(own.score, *sizes_of(own.columns)))


def _caution(surfaces: Surfaces, site: str, evidence: Evidence, aim: Aim, cuts: Cuts) -> Floats:
    """How far above the counted cut each node must lie.

    The held-out trials answer for the average model. The posterior adds how the surface's shape,
    and a site's level, may differ with other people.
    """
    grid, target = surfaces.scorer(site).grid, aim.target or 0.0
    counted = grid.centre(cuts.value)
    if evidence.same_people and not surfaces.pooled:
        return np.zeros_like(counted)
    value = probit(target)
    if aim.by or aim.attempts > 1:
        value += cuts.value - evidence.cut(target, aim.confidence, extrapolate=True)
    # Half of the chance of a miss goes to the site's level, and half to its shape.
    bound = (1 + aim.confidence) / 2 if surfaces.pooled else aim.confidence
    least = np.maximum(counted, grid.quantiles(value, [bound])[0])
    if site == UNSEEN:
        least = least + max(_next_site(surfaces, value, aim.confidence) - least.mean(), 0)
    elif surfaces.pooled:
        own = _own_trials(surfaces, site, evidence)
        if own.supports(target, aim.confidence):
            cut = own.cut(target, aim.confidence) + value - probit(target)
            least = np.maximum(least, grid.centre(cut))
    return least - counted


def _next_site(surfaces: Surfaces, value: float, confidence: float) -> float:
    """Student's prediction bound on a new site's mean threshold, which owes nothing to a prior."""
    means = [surfaces.scorer(name).grid.centre(value).mean() for name in surfaces.measured]
    spread = np.std(means, ddof=1) * np.sqrt(1 + 1 / len(means))
    return float(np.mean(means) + stdtrit(len(means) - 1, confidence) * spread)


def _fnmr_basis(margins: Evidence, site: str) -> str:
    if not margins.has("fnmr"):
        return "FNMR is not known, as the fit holds no genuine trials. Fit with some to learn it."
    where = " of the known sites" * (site == UNSEEN)
    return f"FNMR rests on the development's genuine trials{where}, which are not fitted." + (
        f" With no sessions to show how days differ, its upper bound assumes that genuine scores "
        f"may fall by {margins.drift:g} of their standard deviation."
    ) * bool(margins.drift)
