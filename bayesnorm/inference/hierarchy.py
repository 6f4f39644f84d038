"""The hierarchical score model in PyMC, with every per-model parameter integrated out."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesnorm.arguments import Floats
from bayesnorm.inference.sampling import Data
from bayesnorm.statistics.conjugate import Population, log_evidence
from bayesnorm.statistics.moments import LABELS, Moments


def model_data(moments: Moments, priors: dict[str, Floats], weight: Floats | None = None) -> Data:
    """What `build` takes. `weight` says how many cells each cell stands for."""
    return {
        "priors": np.array(list(priors.values())),
        "row_index": np.array([moments.cell, moments.label]),
        "row_sums": np.array(moments.columns()[1:]),
        "cell_label": np.tile([0, 1], moments.models),
        "cell_trials": moments.trials,
        "cell_weight": np.ones(2 * moments.models) if weight is None else weight,
    }


def build(data: Data) -> pm.Model:
    """The population's ten parameters, and the marginal likelihood of all cells as a potential."""
    with pm.Model(coords={"label": LABELS}, check_bounds=False) as model:
        given = {name: pm.Data(name, values) for name, values in data.items()}
        priors = pt.specify_shape(given["priors"], (5, 2, 2))

        # One score per model identifies the total spread and nothing else. Sampling that spread
        # and its split, rather than s and kappa, leaves NUTS no curved ridge to follow.
        mu = pm.Normal("mu", priors[0, 0], priors[0, 1], dims="label")
        spread = pm.LogNormal("spread", pt.log(priors[1, 0]), priors[1, 1], dims="label")
        gamma = pm.Beta("gamma", priors[2, 0], priors[2, 1], dims="label")
        nu = pm.LogNormal("nu", pt.log(priors[3, 0]), priors[3, 1], dims="label")
        rho = pm.Beta("rho", priors[4, 0], priors[4, 1], dims="label")
        s = pm.Deterministic("s", spread * pt.sqrt(1 - gamma), dims="label")
        kappa = pm.Deterministic("kappa", 1 / gamma - 1, dims="label")

        index, sums, trials = given["row_index"], given["row_sums"], given["cell_trials"]
        moments = SimpleNamespace(
            **{name: sums[row] for row, name in enumerate(Moments.__match_args__[1:])},
            label=index[1],
            trials=trials,
            by_cell=lambda values: pt.zeros_like(trials)[index[0]].inc(values),
        )
        population = Population(mu, s, kappa, nu, rho)
        evidence = log_evidence(population, moments, given["cell_label"], pt.log, pt.gammaln)
        pm.Potential("scores", (given["cell_weight"] * evidence).sum())
    return model
