"""The hierarchical score model in PyMC, with every per-model parameter integrated out."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import LINK_MEANS, LINK_SD, SHIFT_FREEDOM, SHIFT_SCALES
from bayesnorm.data.moments import LABELS, Moments
from bayesnorm.data.products import Products, pair_weights, pairs
from bayesnorm.model.arviz import draws_from, log_densities
from bayesnorm.model.compiling import Data
from bayesnorm.model.conjugate import (
    TRAITS,
    Population,
    log_determinant,
    log_gamma_ratio,
    log_scale_ratio,
)
from bayesnorm.model.libraries import pm, pt, pytensor_settings


def model_data(
    moments: Moments, priors: Mapping[str, Floats], weight: Floats | None = None
) -> Data:
    """What `build` takes. `weight` says how many cells each cell stands for."""
    products = Products.of(moments)
    weight = np.ones(2 * moments.models) if weight is None else weight
    return {
        **_prior_data(priors, products.terms),
        "pairs": np.array(pairs(products.terms)),
        "row_cell": moments.cell,
        "row_label": moments.label,
        "row_size": moments.size,
        "row_count": moments.count,
        "row_products": np.array([products.total, products.squares, products.within]),
        "cell_label": moments.cell_label,
        "impostor_cell": moments.impostor_cell,
        "cell_trials": moments.trials,
        "cell_weight": weight,
        **_tally("trials", moments.cell_label, moments.trials, weight),
        **_tally("size", moments.label, moments.size, moments.count * weight[moments.cell]),
    }


def _tally(name: str, label: Integers, value: Floats, weight: Floats) -> Data:
    """Each distinct pair of a label and a value, and its total weight.

    A term of the likelihood that depends on nothing else is evaluated once for each pair.
    """
    distinct, index = np.unique([label, value], axis=1, return_inverse=True)
    return {
        f"{name}_label": distinct[0].astype(int),
        name: distinct[1],
        f"{name}_weight": np.bincount(index, weight),
    }


def _prior_data(priors: Mapping[str, Floats], terms: int) -> Data:
    """The two numbers of each prior, by label, and an entry for each term of the covariates."""
    numbers = {f"{name}_prior_{i}": pair[i] for name, pair in priors.items() for i in (0, 1)}
    return numbers | ({"terms": np.arange(terms)} if terms else {})


@pytensor_settings()
def _prior_model(data: Data) -> pm.Model:
    """The population's parameters and their priors."""
    # A shape that is known when compiling makes the graph smaller.
    by_label: dict[str, Any] = {"dims": "hypothesis", "shape": 2}

    def numbers(name: str) -> list[Any]:
        keys = (f"{name}_prior_{i}" for i in (0, 1))
        return [pm.Data(key, data[key], shape=(2,)) for key in keys]

    def lognormal(name: str) -> Any:
        median, sd = numbers(name)
        return pm.LogNormal(name, pt.log(median), sd, **by_label)

    with pm.Model(coords={"hypothesis": LABELS, "trait": TRAITS}, check_bounds=False) as model:
        # One score per model identifies the total spread and nothing else. Sampling that spread
        # and its split, rather than s and kappa, leaves NUTS no curved ridge to follow.
        pm.Normal("mu", *numbers("mu"), **by_label)
        spread = lognormal("spread")
        gamma = pm.Beta("gamma", *numbers("gamma"), **by_label)
        lognormal("nu")
        pm.Beta("rho", *numbers("rho"), **by_label)
        pm.Deterministic("s", spread * pt.sqrt(1 - gamma), dims="hypothesis")
        pm.Deterministic("kappa", 1 / gamma - 1, dims="hypothesis")
        for name, mean in LINK_MEANS.items():
            pm.Normal(name, mean, LINK_SD, dims="trait", shape=len(TRAITS))

        if "terms" in data:
            # Each covariate's effect on impostor scores, and its further effect on genuine ones.
            terms, dims = pm.Data("terms", data["terms"], dims="term"), ("term", "hypothesis")
            steps = pm.StudentT("shift_steps", nu=SHIFT_FREEDOM, dims=dims, shape=(terms.size, 2))
            steps *= np.array(SHIFT_SCALES)
            pm.Deterministic("shift", steps + steps[:, 0, None] * np.array([0, 1]), dims=dims)
    return model


@pytensor_settings()
def build(data: Data) -> pm.Model:
    """The population's parameters, and the marginal likelihood of all cells as a potential.

    Data without covariates get a smaller graph, which compiles in about half the time.
    """
    with _prior_model(data) as model:
        given = {name: pm.Data(name, x) for name, x in data.items() if name not in model}
        sums = given["row_products"][..., 0]
        if "terms" in data:
            weights = pair_weights(model["shift"], given["pairs"], pt)
            sums = (given["row_products"] * weights[given["row_label"]]).sum(axis=-1)
        trials = given["cell_trials"]
        moments = SimpleNamespace(
            size=given["row_size"],
            count=given["row_count"],
            total=sums[0],
            squares=sums[1],
            within=sums[2],
            label=given["row_label"],
            cell_label=given["cell_label"],
            impostor_cell=given["impostor_cell"],
            trials=trials,
            by_cell=lambda values: pt.zeros_like(trials)[given["row_cell"]].inc(values),
        )
        population = Population(*(model[name] for name in Population._fields))
        gammas = log_gamma_ratio(population.nu, given["trials_label"], given["trials"], _gammaln)
        determinants = log_determinant(population.rho, given["size_label"], given["size"], pt)
        terms = (
            given["trials_weight"] * gammas,
            given["cell_weight"] * log_scale_ratio(population, moments, pt),
            given["size_weight"] * determinants / -2,
        )
        pm.Potential("scores", pt.add(*(term.sum() for term in terms)))
    return model


def log_prior(priors: Mapping[str, Floats], posterior: xr.Dataset) -> xr.Dataset:
    """The log prior density of each sampled parameter, at each draw."""
    model = _prior_model(_prior_data(priors, posterior.sizes.get("term", 0)))
    return log_densities(model, posterior)


def prior_draws(
    priors: Mapping[str, Floats], like: xr.Dataset, random: np.random.Generator
) -> xr.Dataset:
    """Draws from the prior, of the same variables as the one chain `like`, and as many."""
    model = _prior_model(_prior_data(priors, like.sizes.get("term", 0)))
    drawn = draws_from(model, like.sizes["draw"], random)
    return drawn[[name for name in drawn.data_vars if name in like]].assign_coords(like.coords)


def _gammaln(x: Any) -> Any:
    """Stirling's series four steps up, good to 1e-8.

    PyTensor 2 cannot cache a graph that holds the gradient of its own log-gamma.
    """
    up = x + 4
    inverse = 1 / up
    square = inverse * inverse
    series = (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) * inverse
    steps = x * (x + 1) * (x + 2) * (x + 3) / np.sqrt(2 * np.pi)
    return (up - 0.5) * up.log() - up + series - steps.log()
