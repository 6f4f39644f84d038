"""The hierarchical score model, one term per trial. hierarchy.md has the mathematics.

Nothing is integrated out here, so it is slow, and easy to change. Run it from the checkout:
python models/hierarchy.py
"""

import numpy as np
import pandas as pd
import pymc as pm

LABELS = ["impostor", "genuine"]


def build(trials: pd.DataFrame) -> pm.Model:
    """`trials` has `model`, `label`, a standardised `score` and, optionally, `probe_subject`."""
    model_index, models = pd.factorize(trials["model"], sort=True)
    label_index = (trials["label"] == "genuine").to_numpy(dtype=int)
    cell = ("model", "hypothesis")

    with pm.Model(coords={"model": list(models), "hypothesis": LABELS}) as model:
        mu = pm.Normal("mu", [-1, 1], 1, dims="hypothesis")
        spread = pm.LogNormal("spread", np.log(0.5), 1.5, dims="hypothesis")
        gamma = pm.Beta("gamma", [1.5, 6], [3, 3], dims="hypothesis")
        nu = pm.LogNormal("nu", np.log(20), 1, dims="hypothesis")
        s = pm.Deterministic("s", spread * pm.math.sqrt(1 - gamma), dims="hypothesis")
        kappa = pm.Deterministic("kappa", 1 / gamma - 1, dims="hypothesis")

        # A scaled inverse chi-squared is this inverse gamma.
        variance = pm.InverseGamma("variance", nu / 2, nu * s**2 / 2, dims=cell)
        mean = pm.Normal("mean", mu, pm.math.sqrt(variance / kappa), dims=cell)
        centre = mean[model_index, label_index]
        sd = pm.math.sqrt(variance)[model_index, label_index]

        if "probe_subject" in trials:
            # An owner's scores are one cluster, which cannot show its own correlation.
            rho = pm.Beta("rho", [2, 100], [2, 300], dims="hypothesis")[label_index]
            cluster = trials.groupby(["model", "probe_subject"], observed=True).ngroup().to_numpy()
            shared = pm.Normal("shared", shape=int(cluster.max()) + 1)
            centre += sd * pm.math.sqrt(rho) * shared[cluster]
            sd *= pm.math.sqrt(1 - rho)

        pm.Normal("score", centre, sd, observed=trials["score"].to_numpy())
    return model


if __name__ == "__main__":
    import arviz as az

    import bayesnorm as bn

    trials, _ = bn.simulate(models=30, people=15, shape="gaussian")
    low, high = trials.groupby("label", observed=True)["score"].median()
    trials["score"] = (trials["score"] - (low + high) / 2) / ((high - low) / 2)
    idata = pm.sample(model=build(trials), nuts_sampler="nutpie", random_seed=0)
    print(az.summary(idata, var_names=["mu", "s", "kappa", "nu", "rho"]))
