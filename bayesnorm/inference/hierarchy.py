"""The hierarchical score model in PyMC, with every per-model parameter integrated out."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesnorm.arguments import Floats
from bayesnorm.data.moments import LABELS, Moments
from bayesnorm.data.products import Products, pair_weights, pairs
from bayesnorm.inference.compiling import Data
from bayesnorm.model.conjugate import TRAITS, Population, log_marginal_likelihood
from bayesnorm.model.priors import LINK_MEANS, LINK_SD, SHIFT_FREEDOM, SHIFT_SCALES

if TYPE_CHECKING:
    import pymc as pm


def model_data(moments: Moments, priors: dict[str, Floats], weight: Floats | None = None) -> Data:
    """What `build` takes. `weight` says how many cells each cell stands for."""
    products = Products.of(moments)
    return {
        "priors": np.array(list(priors.values())),
        "terms": np.arange(products.terms),
        "pairs": np.array(pairs(products.terms)),
        "row_index": np.array([moments.cell, moments.label]),
        "row_counts": np.array([moments.size, moments.count]),
        "row_products": np.array([products.total, products.squares, products.within]),
        "cell_index": np.array([moments.cell_label, moments.impostor_cell]),
        "cell_trials": moments.trials,
        "cell_weight": np.ones(2 * moments.models) if weight is None else weight,
    }


def build(data: Data) -> "pm.Model":
    """The population's parameters, and the marginal likelihood of all cells as a potential."""
    # A process that finds the compiled model in the cache never pays for these imports.
    import pymc as pm
    import pytensor.tensor as pt

    with pm.Model(coords={"hypothesis": LABELS, "trait": TRAITS}, check_bounds=False) as model:
        dims, by_term = {"terms": "term"}, ("term", "hypothesis")
        given = {name: pm.Data(name, x, dims=dims.get(name)) for name, x in data.items()}
        priors = pt.specify_shape(given["priors"], (5, 2, 2))

        # One score per model identifies the total spread and nothing else. Sampling that spread
        # and its split, rather than s and kappa, leaves NUTS no curved ridge to follow.
        mu = pm.Normal("mu", priors[0, 0], priors[0, 1], dims="hypothesis")
        spread = pm.LogNormal("spread", pt.log(priors[1, 0]), priors[1, 1], dims="hypothesis")
        gamma = pm.Beta("gamma", priors[2, 0], priors[2, 1], dims="hypothesis")
        nu = pm.LogNormal("nu", pt.log(priors[3, 0]), priors[3, 1], dims="hypothesis")
        rho = pm.Beta("rho", priors[4, 0], priors[4, 1], dims="hypothesis")
        s = pm.Deterministic("s", spread * pt.sqrt(1 - gamma), dims="hypothesis")
        kappa = pm.Deterministic("kappa", 1 / gamma - 1, dims="hypothesis")
        links = [pm.Normal(name, mean, LINK_SD, dims="trait") for name, mean in LINK_MEANS.items()]

        shift = pt.zeros((0, 2))
        if "terms" in given:
            # Each covariate's effect on impostor scores, and its further effect on genuine ones.
            steps = pm.StudentT("shift_steps", nu=SHIFT_FREEDOM, dims=by_term)
            steps *= np.array(SHIFT_SCALES)
            shift = steps + steps[:, 0, None] * np.array([0, 1])
            pm.Deterministic("shift", shift, dims=by_term)

        index, trials = given["row_index"], given["cell_trials"]
        weights = pair_weights(shift, given["pairs"], pt)
        sums = (given["row_products"] * weights[index[1]]).sum(axis=-1)
        moments = SimpleNamespace(
            size=given["row_counts"][0],
            count=given["row_counts"][1],
            total=sums[0],
            squares=sums[1],
            within=sums[2],
            label=index[1],
            cell_label=given["cell_index"][0],
            impostor_cell=given["cell_index"][1],
            trials=trials,
            by_cell=lambda values: pt.zeros_like(trials)[index[0]].inc(values),
        )
        population = Population(mu, s, kappa, nu, rho, *links)
        likelihood = log_marginal_likelihood(population, moments, pt, _gammaln)
        pm.Potential("scores", (given["cell_weight"] * likelihood).sum())
    return model


def _gammaln(x: Any) -> Any:
    """Stirling's series four steps up, good to 1e-8.

    The gradient of PyTensor's own calls into SciPy by address, which could not be cached.
    """
    up = x + 4
    series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * up**2)) / up**2) / up**2) / up
    steps = x * (x + 1) * (x + 2) * (x + 3) / np.sqrt(2 * np.pi)
    return (up - 0.5) * up.log() - up + series - steps.log()
