"""From trials to what an FCDT fit holds: its surfaces, and its enrolled models' cohorts."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import some
from bayesnorm.constants import REFUSED_BATCH
from bayesnorm.data.axis import Axis
from bayesnorm.data.columns import read_log
from bayesnorm.data.moments import LABELS
from bayesnorm.errors import InputError, InsufficientDataError
from bayesnorm.fcdt.cohorts import Cohorts
from bayesnorm.fcdt.measure import Measurement, measure
from bayesnorm.fcdt.scorer import Surfaces
from bayesnorm.fcdt.surface import TERMS, Axes
from bayesnorm.fcdt.trials import (
    UNNAMED,
    UNSEEN,
    Impostors,
    by_site,
    sized_evidence,
    sized_trials,
    with_best,
    with_placeholders,
)
from bayesnorm.thresholds.later_users import warn_of_unexplained

_MODEL_TAKES = ("estimate", "covariance", "freedom", "misfit", "misfit_variance", "in_tail")


class Sampling(NamedTuple):
    seed: int
    chains: int | None
    target_accept: float | None
    progress: bool


def fit(trials: Any, axis: Axis, sampling: Sampling) -> Surfaces:
    sites = by_site(trials)
    axis = with_best(with_placeholders(axis, sites.values()), sites.values())
    return sampled(axis, *measurements(sites, axis), sampling)


def measurements(sites: dict[str, pd.DataFrame], axis: Axis) -> tuple[Axes, dict[str, Measurement]]:
    scored = {name: sized_evidence(trials, axis) for name, trials in sites.items()}
    axes = Axes.of([Impostors.of(evidence) for evidence in scored.values()])
    return axes, {name: measure(evidence, axes, name) for name, evidence in scored.items()}


def with_site(surfaces: Surfaces, name: str, source: Any, sampling: Sampling) -> Surfaces:
    if name in surfaces.measured:
        raise InputError(f"Site {name!r} is in this fit already. Choose another name.")
    trials = _of_one_site(by_site(sized_trials(source)), name)
    axis, axes = with_placeholders(surfaces.axis, [trials]), surfaces.axes
    axis = replace(axis, best=max(axis.best, with_best(axis, [trials]).best))
    evidence = sized_evidence(trials, axis)
    return sampled(axis, axes, surfaces.measured | {name: measure(evidence, axes, name)}, sampling)


def sampled(
    axis: Axis, axes: Axes, measured: dict[str, Measurement], sampling: Sampling
) -> Surfaces:
    from bayesnorm.model.surface import model_data, posterior

    if UNSEEN in measured:
        raise InputError(f"The site name {UNSEEN!r} is reserved. Choose another.")
    data = observed(measured, axes)
    given = model_data(**{name: data[name].to_numpy() for name in _MODEL_TAKES})
    found = posterior(given, **sampling._asdict())
    sites = [*measured, UNSEEN] if len(measured) > 1 else [*measured]
    labels = {"term": list(TERMS), "site": sites, "measured_site": list(measured)}
    draws = found["posterior"].to_dataset().assign_coords(labels).isel(term=axes.terms)
    idata = xr.DataTree.from_dict({"posterior": draws, "sample_stats": found["sample_stats"]})
    return Surfaces.sampled(axis, axes, measured, idata)


def observed(measured: dict[str, Measurement], axes: Axes) -> xr.Dataset:
    """All sites' measurements as the model sees them, with the quantiles laid end to end."""
    summary = xr.concat([site.summary for site in measured.values()], "measured_site")
    bins = xr.concat([site.bins for site in measured.values()], "row").rename(row="bin_quantile")
    rows = [site.bins.sizes["row"] for site in measured.values()]
    return summary.assign(
        misfit=bins["misfit"],
        misfit_variance=bins["variance"],
        in_tail=bins["x"].isnull(),
        site_number=("bin_quantile", np.repeat(np.arange(len(rows)), rows)),
        used=("term", axes.terms),
    ).assign_coords(measured_site=list(measured), term=list(TERMS))


def enrolled(
    surfaces: Surfaces,
    cohorts: Cohorts,
    source: Any,
    site: str | None,
    assume_independent: bool,
    afresh: bool,
) -> tuple[Surfaces, Cohorts]:
    """`cohorts` with those of these trials, and `surfaces` knowing their failure codes."""
    trials = read_log(source)
    if "label" not in trials:
        trials["label"] = pd.Categorical.from_codes(np.zeros(len(trials), np.int8), LABELS)
    if not len(surfaces.replay.sizes):
        raise InsufficientDataError(
            "Enrolled models are judged on the development models, and most of those met only one "
            "impostor at a stage. Fit on trials of several people against each model."
        )
    sites = _placed(trials, site, surfaces)
    if (axis := with_placeholders(surfaces.axis, sites.values())) != surfaces.axis:
        surfaces = replace(surfaces, axis=axis)
    for name, part in sites.items():
        evidence = sized_evidence(part, axis)
        if not evidence.has("fmr"):
            raise InputError("A model is enrolled with impostor scores, and there are none here.")
        evidence = evidence.take(evidence.rows("fmr"))
        evidence.assuming(assume_independent=assume_independent).require_people()
        added = Cohorts.of(evidence, name, surfaces)
        if len(added.rows):
            guard = cohorts.guard(name, added, surfaces)
            if guard.batch > REFUSED_BATCH and guard.added > 1:
                raise InputError(
                    f"These cohort scores lie {guard.batch:.1f} standard errors below the "
                    "development impostors', so thresholds set on them would admit too many. The "
                    "cohort must come from the same matcher, and be recorded as real attempts are."
                )
            added = added.take(~added.rows["model"].isin(added.models[guard.unexplained]))
        tried = pd.Index(evidence.columns["model"].unique().astype(object))
        if len(set_aside := tried.difference(added.models)):
            warn_of_unexplained(set_aside)
        cohorts = (cohorts.without(evidence, name) if afresh else cohorts).joined(added)
    return surfaces, cohorts


def _placed(trials: pd.DataFrame, site: str | None, surfaces: Surfaces) -> dict[str, pd.DataFrame]:
    """Cohort trials by the site that their models belong to."""
    sites = by_site(trials)
    if site is not None:
        sites = {str(site): _of_one_site(sites, str(site))}
    if not surfaces.pooled:
        own = surfaces.name(None)
        return {own: trials if own == UNNAMED else _of_one_site(sites, own)}
    if site is None and "site" not in trials:
        raise InputError(
            f"This fit has several sites: {some(surfaces.measured)}. Say where these models are, "
            "with a site column or site= (--site). Any other name is a site that it has not seen."
        )
    return sites


def _of_one_site(sites: dict[str, pd.DataFrame], name: str) -> pd.DataFrame:
    if sites.keys() not in ({name}, {UNNAMED}):
        raise InputError(
            f"These trials should be of site {name!r}, but their site column has {some(sites, 3)}. "
            "Give that site's trials alone."
        )
    return next(iter(sites.values()))
