"""The population's posterior, at a cost that hardly grows with the number of models.

Near the posterior, every model's log likelihood is a smooth function of the parameters, so a
few dozen models with the right weights have the same total as a million. NUTS runs on those, and
the result is kept only once that total has been checked against all models at fresh draws.

A user may instead sample `build_model`'s model, or a changed one, and `adopted` checks the result.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import by_label
from bayesnorm.data.products import Products, shift_draws
from bayesnorm.errors import ConvergenceError, InputError
from bayesnorm.model.arviz import SAMPLE_DIMS
from bayesnorm.model.conjugate import Population, log_marginal_likelihood, sample_statistics
from bayesnorm.model.diagnosis import Convergence
from bayesnorm.model.hierarchy import build, model_data
from bayesnorm.model.quadrature import sparse_weights
from bayesnorm.model.sampling import explore, record_mixing, sample

DIRECT_MODELS = 300
_PILOT_MODELS = 100
_CANDIDATES = 1500
_PROBES, _PROBES_PER_TERM = 100, 15
_ROUNDS = 6
# Standard deviation, over the posterior, of the error in the log density.
_TOLERANCE = 0.05
# How far a user's posterior may put a class's mean from its scores', which lie near -1 and +1.
_FARTHEST = 0.25

Probes = tuple[Population, Floats]  # draws of the population and of the covariates' shifts


def sample_population(
    moments: Products, priors: dict[str, Floats], *, seed: int, **settings: Any
) -> xr.DataTree:
    """Draws of the population's parameters, given every model's statistics.

    The `settings` are those of `sampling.sample`.
    """
    if moments.models <= DIRECT_MODELS:
        return sample(build, model_data(moments, priors), seed=seed, **settings)
    return _of_a_few(moments, priors, seed, settings)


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


def adopted(given: Any, products: Products) -> xr.DataTree:
    """The `posterior` and `sample_stats` of ArviZ data, once they are known to suit `products`."""
    if not (isinstance(given, Mapping) and "posterior" in given):
        raise InputError(f"posterior must be what pm.sample returns, not a {type(given).__name__}.")
    draws, statistics, fixed = (
        _group(given, name) for name in ("posterior", "sample_stats", "constant_data")
    )
    draws = _complete(draws, fixed, products.terms)
    if not _same_scores(draws, fixed, products):
        raise InputError(
            "This posterior was sampled from other scores, or on another axis. Give fit the same "
            "trials, covariates, distance, bounds and warp as build_model."
        )
    plain = [
        name for name, x in statistics.items() if x.dims == SAMPLE_DIMS and x.dtype.kind in "biuf"
    ]
    statistics = statistics[plain]
    if "diverging" not in statistics:
        statistics["diverging"] = SAMPLE_DIMS, np.zeros(draws["mu"].shape[:2], bool)
    idata = xr.DataTree.from_dict({"posterior": draws, "sample_stats": statistics}).copy(deep=True)
    record_mixing(idata)
    if not (convergence := Convergence.of(idata)).ok:
        raise ConvergenceError(
            f"This posterior has not converged: {convergence}. Sample it again with more draws, "
            "or a higher target_accept."
        )
    return idata


def _group(given: Any, name: str) -> xr.Dataset:
    if name not in given:
        return xr.Dataset()
    group = given[name]
    kept = {str(k): x for k, x in group.data_vars.items() if not str(k).endswith("__")}
    library = {k: str(x) for k, x in group.attrs.items() if k.startswith("inference_library")}
    return xr.Dataset(kept).drop_attrs().assign_attrs(library)


def _complete(draws: xr.Dataset, fixed: xr.Dataset, terms: int) -> xr.Dataset:
    """`draws` with every parameter that scoring needs. `pm.do` leaves one among the `fixed`."""
    sizes = {dim: draws.sizes.get(dim, 0) for dim in SAMPLE_DIMS}
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(Population._fields, (2,))
    shapes |= {"shift": (terms, 2)} if terms else {}
    for name, shape in shapes.items():
        if name not in draws and name in fixed:
            draws[name] = fixed[name].expand_dims(sizes).astype(float)
        if name not in draws or draws[name].shape != (*sizes.values(), *shape):
            raise InputError(
                f"The posterior needs {name!r}, with {' by '.join(map(str, shape))} values in each "
                "draw, as build_model's model has. Keep that variable, or make it a Deterministic."
            )
    positive = [draws["s"], draws["kappa"], draws["nu"], 1 - draws["rho"]]
    finite = all(np.isfinite(draws[name]).all() for name in shapes)
    if not (finite and np.min(positive) > 0 and draws["rho"].min() >= 0):
        raise InputError("In every draw, s, kappa and nu must be positive, and rho from 0 to 1.")
    return draws


def _same_scores(draws: xr.Dataset, fixed: xr.Dataset, products: Products) -> bool:
    """By the model's own data if the sampler kept them, and else by each class's mean."""
    if "row_products" in fixed:
        theirs, ours = fixed["row_products"], model_data(products, {})["row_products"]
        return theirs.shape == ours.shape and np.allclose(theirs, ours)
    means = by_label(sample_statistics(products.adjusted(np.zeros((products.terms, 2))))[0])
    return bool((abs(draws["mu"].mean(SAMPLE_DIMS) - np.nanmean(means, axis=0)) < _FARTHEST).all())
