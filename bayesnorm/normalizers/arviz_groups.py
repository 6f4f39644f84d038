"""The groups of ArviZ's schema for a Bayesian fit, made from its closed forms when asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Floats, Integers, whole
from bayesnorm.data.moments import LABELS, Moments, by_label, cell_of
from bayesnorm.data.products import Products, shift_draws
from bayesnorm.data.records import mixed
from bayesnorm.model.conjugate import (
    Population,
    log_marginal_likelihood,
    new_models,
    sample_statistics,
)
from bayesnorm.normalizers.enrolment import Enrolment
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.scorer import CurveScorer

# Values by draw and row of moments that are worked on at a time.
CHUNK = 2**18
_STEP = 1e-4


class Unadjusted(NamedTuple):
    """For each row of a system's sample: the matcher's own score, and the covariates' terms."""

    scores: Floats
    terms: Floats


def unadjusted_of(scorer: CurveScorer, system: int) -> Unadjusted | None:
    """What one system's sample was made from, if that differs from it and the fit keeps it."""
    if scorer.enrolment.sample is None or scorer.raw_score.from_matcher:
        return None
    scores, terms = scorer.matcher_scores(system), scorer.terms(system)
    return Unadjusted(scores[~np.isnan(scores)], np.nan_to_num(terms[~np.isnan(scores)]))


def by_model(
    method: BayesMethod, enrolment: Enrolment, posterior: Any, unadjusted: Unadjusted | None
) -> Floats:
    """The log likelihood by draw and model.

    Where the fit keeps its trials, it is a density of the matcher's own scores, so that fits with
    different warps compare. Where it keeps them all, each draw has its own covariates' shifts.
    """
    draws, sample = Population.of_posterior(posterior), enrolment.sample
    products = Products.of(enrolment.moments)
    if sample is not None and unadjusted and len(sample) == enrolment.moments.trials.sum():
        values = method.values(sample["score"].to_numpy())
        products = Products.of_block(_block(sample), enrolment.moments, values, unadjusted.terms)
    # The moments are of scores from which the median shifts have been taken already.
    further = shift_draws(posterior) - np.median(shift_draws(method.idata["posterior"]), axis=0)

    found, start = np.empty((len(draws.mu), products.models)), 0
    for chunk in products.chunks(max(CHUNK // len(found) // 2, 1)):
        moments = chunk.adjusted(further if chunk.terms else np.zeros((0, 2)))
        cells = log_marginal_likelihood(draws, moments) - chunk.trials * np.log(np.pi) / 2
        found[:, start : start + chunk.models] = by_label(cells).sum(axis=-1)
        start += chunk.models
    if sample is not None:
        slopes = _log_slopes(
            method, unadjusted.scores if unadjusted else sample["score"].to_numpy()
        )
        found += np.bincount(sample["model"], sample["weight"] * slopes, products.models)
    return found


def clusters_of(sample: pd.DataFrame) -> np.ndarray:
    """Number the clusters that a sample's trials belong to."""
    alone = np.where(sample["size"] == 1, np.arange(len(sample)), -1)
    ids = (sample[name].to_numpy().astype(np.uint64) for name in ("model", "genuine", "person"))
    return pd.factorize(mixed(alone, *ids, *sample[["mean", "within"]].to_numpy(float).T))[0]


def _block(sample: pd.DataFrame) -> Any:
    cluster = clusters_of(sample)
    first = sample.iloc[np.unique(cluster, return_index=True)[1]]
    cell = cell_of(first["model"].to_numpy(int), first["genuine"].to_numpy())
    return SimpleNamespace(clusters=(cluster, cell, np.bincount(cluster).astype(float)))


def _log_slopes(method: BayesMethod, scores: Floats) -> Floats:
    """The log of the rate at which each score's place on the warped axis moves with it."""
    place = method.values(scores)
    step = np.abs(method.scores(place + _STEP) - method.scores(place - _STEP))
    return np.log(2 * _STEP / np.maximum(step, np.spacing(np.abs(scores) + 1e-30)))


# Values by draw and model that one variable holds by default: 256 MB.
_MOST_VALUES = 2**25
_FEWEST_DRAWS = 25
# Predictive checks compare distributions, which this many models or scores of a class show well.
CHECKED = 500
SAMPLE = ("chain", "draw")
_SHARED_DIMS = {*SAMPLE, "hypothesis", "trait", "model"}


def thinned(sampled: xr.DataTree, models: int, draws: int | None) -> xr.DataTree:
    """Evenly spaced `draws` of each chain; by default all, or as many as memory allows."""
    chains, length = (sampled["posterior"].sizes[dim] for dim in SAMPLE)
    if draws is None:
        draws = max(_MOST_VALUES // (chains * max(models, 1)), _FEWEST_DRAWS)
    return sampled.isel(draw=spaced(length, whole("draws", draws, least=1)))


def side_by_side(name: str, systems: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """One group for several systems, which were sampled apart. Their names prefix the variables."""
    if len(systems) == 1:
        return next(iter(systems.values()))
    if name in ("log_likelihood", "sample_stats"):  # of all systems together
        stacked = xr.concat(list(systems.values()), "system", "all")
        if name == "log_likelihood":
            return stacked.sum("system")
        totals = stacked[["lp", "energy", "n_steps"]].sum("system")
        return totals.assign(diverging=stacked["diverging"].any("system"))
    renamed = (
        group.rename({x: f"{system}_{x}" for x in {*group.data_vars, *group.dims} - _SHARED_DIMS})
        for system, group in systems.items()
    )
    return xr.merge(renamed, join="exact", compat="equals", combine_attrs="drop")


def spaced(length: int, most: int) -> Integers:
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


@dataclass(frozen=True, eq=False)
class Groups:
    """Each public method gives the group of its name, at the draws of `posterior`."""

    method: BayesMethod
    enrolment: Enrolment
    posterior: xr.Dataset
    seed: int
    unadjusted: Unadjusted | None = None

    def log_likelihood(self) -> xr.Dataset:
        found = by_model(self.method, self.enrolment, self.posterior, self.unadjusted)
        coords = {"model": self.enrolment.models.index.to_numpy()}
        return _by_draw(self.posterior, {"scores": ("model", found)}).assign_coords(coords)

    def log_prior(self) -> xr.Dataset:
        from bayesnorm.model.hierarchy import log_prior

        return log_prior(self.method.priors, self.posterior)

    def prior(self) -> xr.Dataset:
        from bayesnorm.model.hierarchy import prior_draws

        random = np.random.default_rng([self.seed, 0])
        return prior_draws(self.method.priors, self.posterior.isel(chain=[0]), random)

    def observed_data(self) -> xr.Dataset:
        scores = self.method.values(self._trials["score"].to_numpy())
        return xr.Dataset(self._variables(self._design, scores), self._coords)

    def posterior_predictive(self) -> xr.Dataset:
        return self._replicated(self.posterior)

    def prior_predictive(self) -> xr.Dataset:
        return self._replicated(self.prior())

    def _replicated(self, population: xr.Dataset) -> xr.Dataset:
        """The observed variables, for new models that are tried as the enrolled ones were."""
        draws, random = _draws_of(population), np.random.default_rng([self.seed, 1])
        trials, count, parts = self._trials, len(draws.mu), []
        label = trials["genuine"].to_numpy(int)
        cell = cell_of(trials["model"].to_numpy(), label)
        cluster = clusters_of(trials)
        for rows in np.array_split(np.arange(count), count * len(self._design.cell) // CHUNK + 1):
            some = draws.select(rows)
            moments, mean, sd = new_models(some, self._design, random)
            shared, own = random.standard_normal((2, len(rows), len(cell)))
            rho = some.rho[:, label]
            deviate = np.sqrt(rho) * shared[:, cluster] + np.sqrt(1 - rho) * own
            parts.append(self._variables(moments, mean[:, cell] + sd[:, cell] * deviate))
        joined = {
            name: (dim, np.concatenate([part[name][1] for part in parts]))
            for name, (dim, _) in parts[0].items()
        }
        return _by_draw(population, joined).assign_coords(self._coords)

    def _variables(self, moments: Moments, scores: Floats) -> dict[str, tuple[str, Floats]]:
        """By class: single scores, and the mean and deviation of each model that has enough."""
        found, genuine = {}, self._trials["genuine"].to_numpy()
        mean, sd = map(by_label, sample_statistics(moments))
        for side, label in enumerate(LABELS):
            found[f"{label}_score"] = f"{label}_trial", scores[..., genuine == side]
            found[f"{label}_mean"] = "model", mean[..., side]
            found[f"{label}_sd"] = "model", sd[..., side]
        return {name: pair for name, pair in found.items() if not np.isnan(pair[1]).all()}

    @cached_property
    def _checked(self) -> Enrolment:
        return self.enrolment.take(spaced(len(self.enrolment.models), CHECKED))

    @property
    def _design(self) -> Moments:
        return self._checked.moments

    @property
    def _coords(self) -> dict[str, np.ndarray]:
        return {"model": self._checked.models.index.to_numpy()}

    @cached_property
    def _trials(self) -> pd.DataFrame:
        """A fair sample of those models' trials. A fit saved for scoring alone has none."""
        sample = self._checked.sample
        if sample is None:
            numbers = dict.fromkeys(("model", "person", "score", "size", "mean", "within"), int)
            return pd.DataFrame(columns=[*numbers, "genuine"]).astype(numbers | {"genuine": bool})
        shuffled, chosen = sample.sample(frac=1, random_state=self.seed % 2**32), []
        for _, own in shuffled.groupby("genuine"):
            reached, count = own["weight"].to_numpy(float).cumsum(), min(len(own), CHECKED)
            chosen.append(
                own.iloc[reached.searchsorted((np.arange(count) + 0.5) * reached[-1] / count)]
            )
        return pd.concat(chosen) if chosen else sample


def _draws_of(group: xr.Dataset) -> Population:
    return Population.of_posterior(xr.DataTree(group))


def _by_draw(like: xr.Dataset, variables: dict[str, tuple[str, Floats]]) -> xr.Dataset:
    """Variables whose first axis joins the chains of `like`, with those split again."""
    shape = [like.sizes[dim] for dim in SAMPLE]
    split = {name: ((*SAMPLE, dim), x.reshape(*shape, -1)) for name, (dim, x) in variables.items()}
    return xr.Dataset(split, {dim: like[dim] for dim in SAMPLE})
