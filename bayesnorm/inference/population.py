"""The population's posterior, at a cost that hardly grows with the number of models.

Near the posterior, every model's log likelihood is a smooth function of the parameters, so a
few dozen models with the right weights have the same total as a million. NUTS runs on those, and
the result is kept only once that total has been checked against all models at fresh draws.
"""

from typing import Any

import numpy as np
import xarray as xr

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import by_label
from bayesnorm.data.products import Products, shift_draws
from bayesnorm.errors import ConvergenceError
from bayesnorm.inference.hierarchy import build, model_data
from bayesnorm.inference.sampling import explore, sample
from bayesnorm.model.conjugate import Population, log_marginal_likelihood
from bayesnorm.model.quadrature import sparse_weights

DIRECT_MODELS = 300
_PILOT_MODELS = 100
_CANDIDATES = 1500
_PROBES, _PROBES_PER_TERM = 100, 15
_ROUNDS = 6
# Standard deviation, over the posterior, of the error in the log density.
_TOLERANCE = 0.05

Probes = tuple[Population, Floats]  # draws of the population and of the covariates' shifts


def sample_population(
    moments: Products, priors: dict[str, Floats], *, seed: int, **settings: Any
) -> xr.DataTree:
    """Draws of the population's parameters, given every model's statistics.

    The `settings` are those of `sampling.sample`.
    """
    direct = moments.models <= DIRECT_MODELS
    idata = (_of_all if direct else _of_a_few)(moments, priors, seed, settings)
    if not moments.terms:
        idata["posterior"] = idata["posterior"].to_dataset().drop_dims("term")
    return idata


def _of_all(moments: Products, priors: dict[str, Floats], seed: int, settings: Any) -> xr.DataTree:
    return sample(build, model_data(moments, priors), seed=seed, **settings)


def _of_a_few(
    moments: Products, priors: dict[str, Floats], seed: int, settings: Any
) -> xr.DataTree:
    count = _PROBES + _PROBES_PER_TERM * moments.terms
    pilot = model_data(moments.take(_spaced(moments.models, _PILOT_MODELS)), priors)
    rough = explore(build, pilot, seed=seed, chains=2, tune=150, maxdepth=6, draws=count)
    probes = _probes(rough, count)
    totals, oddness = _survey(probes, moments)
    for _ in range(_ROUNDS):
        oddest = np.argsort(oddness)[-_CANDIDATES // 5 :]
        candidates = moments.take(np.union1d(_spaced(moments.models, _CANDIDATES), oddest))
        features = _features(probes, candidates)
        weights = sparse_weights(features, totals, moments.models, _TOLERANCE / 10)
        chosen, weights = candidates.take(np.flatnonzero(weights)), weights[weights > 0]
        data = model_data(chosen, priors, np.repeat(weights, 2))
        idata = sample(build, data, seed=seed, **settings)

        probes = _probes(idata, count)
        totals, oddness = _survey(probes, moments)
        error = by_label(_features(probes, chosen) @ weights - totals).sum(axis=1).std()
        if error < _TOLERANCE:
            idata["posterior"].attrs["log_density_error"] = error
            return idata
    raise ConvergenceError(
        f"The summary of {moments.models:,} models did not converge: its log density is off by "
        f"{error:.2g}. Look for placeholder scores and mislabelled trials."
    )


def _spaced(length: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, length - 1, count).astype(int))


def _probes(idata: xr.DataTree, count: int) -> Probes:
    draws = Population.of_posterior(idata["posterior"])
    chosen = _spaced(len(draws.mu), count)
    return draws.select(chosen), shift_draws(idata["posterior"])[chosen]


def _features(probes: Probes, moments: Products) -> Floats:
    """Each model's log likelihood about its own average, with a row per probe and label."""
    likelihood = log_marginal_likelihood(probes[0], moments.adjusted(probes[1]))
    likelihood -= likelihood.mean(axis=0)
    return by_label(likelihood).transpose(0, 2, 1).reshape(-1, moments.models)


def _survey(probes: Probes, moments: Products) -> tuple[Floats, Floats]:
    """The features' totals over all models, and how far each model is from the ordinary."""
    totals, oddness = np.zeros(probes[0].mu.size), []
    for chunk in moments.chunks(250):
        features = _features(probes, chunk)
        totals += features.sum(axis=1)
        oddness.append(np.abs(features).max(axis=0))
    return totals, np.concatenate(oddness)
