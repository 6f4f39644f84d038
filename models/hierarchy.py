"""The hierarchical score model, one term per trial. hierarchy.md has the mathematics.

Nothing is integrated out here, so it is slow, and easy to change. Run it from the checkout:
python models/hierarchy.py
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

LABELS = ["impostor", "genuine"]
TRAITS = ["impostor_mean", "impostor_log_sd"]
SAMPLER = {"chains": 4, "draws": 4000, "target_accept": 0.9}


def build(trials: pd.DataFrame, terms: pd.DataFrame | None = None) -> pm.Model:
    """`trials` has `model`, `label`, a standardised `score` and, optionally, `probe_subject`.

    `terms` has each trial's covariates and cohort statistics, standardised too.
    """
    model_index, models = pd.factorize(trials["model"], sort=True)
    label_index = (trials["label"] == "genuine").to_numpy(dtype=int)
    # An impostor's trials against one model are a cluster, and so are its owner's.
    person = trials.get("probe_subject", np.where(label_index, -1, np.arange(len(trials))))
    cluster = trials.groupby([model_index, np.asarray(person)]).ngroup().to_numpy()
    size, score = np.bincount(cluster)[cluster], trials["score"].to_numpy()
    coords = {"model": list(models), "hypothesis": LABELS, "trait": TRAITS}
    cell = ("model", "hypothesis")

    with pm.Model(coords=coords) as model:
        mu = pm.Normal("mu", [-1, 1], 1, dims="hypothesis")
        spread = pm.LogNormal("spread", np.log(0.5), 1.5, dims="hypothesis")
        gamma = pm.Beta("gamma", [1.5, 6], [3, 3], dims="hypothesis")
        nu = pm.LogNormal("nu", np.log(20), 1, dims="hypothesis")
        # Clusters show their correlation only if a model has several, and some have repeats.
        shown = size[label_index == 0].max() > 1
        rho = pm.Beta("rho", [2 if shown else 100, 100], [2 if shown else 300, 300], dims=cell[1])
        s = pm.Deterministic("s", spread * pt.sqrt(1 - gamma), dims="hypothesis")
        kappa = pm.Deterministic("kappa", 1 / gamma - 1, dims="hypothesis")

        effect = pt.zeros(len(trials))
        if terms is not None:
            model.add_coord("term", list(terms))
            steps = pm.StudentT("shift_steps", nu=4, dims=("term", "hypothesis"))
            shifts = pt.cumsum(steps * np.array([0.25, 0.07]), axis=1)
            shift = pm.Deterministic("shift", shifts, dims=("term", cell[1]))
            effect = (terms.to_numpy() * shift.T[label_index]).sum(axis=1)

        # The link: each model's genuine prior follows what its impostor scores say of it.
        impostor = label_index == 0
        residual = (score - effect - mu[0])[impostor]
        traits = impostor_traits(
            residual,
            model_index[impostor],
            cluster[impostor],
            len(models),
            s[0],
            kappa[0],
            nu[0],
            rho[0],
        )
        mean_link = pm.Normal("mean_link", [0.5, 0], 0.3, dims="trait")
        scale_link = pm.Normal("scale_link", [0, 0.3], 0.3, dims="trait")
        prior_mean = mu + (mean_link @ traits)[:, None] * [0, 1]
        prior_scale = s * pt.exp(pt.tanh(scale_link @ traits)[:, None] * [0, 1])

        # A scaled inverse chi-squared is this inverse gamma, times the squared scale.
        ratio = pm.InverseGamma("variance_ratio", nu / 2, nu / 2, dims=cell)
        variance = pm.Deterministic("variance", prior_scale**2 * ratio, dims=cell)
        mean = pm.Normal("mean", prior_mean, pt.sqrt(variance / kappa), dims=cell)

        sd, correlation = pt.sqrt(variance)[model_index, label_index], rho[label_index]
        shared = pm.Normal("shared", shape=int(cluster.max()) + 1)[cluster]
        centre = mean[model_index, label_index] + effect + sd * pt.sqrt(correlation) * shared
        pm.Normal("score", centre, sd * pt.sqrt(1 - correlation), observed=score)
    return model


def impostor_traits(residual, model, cluster, models, s, kappa, nu, rho):
    """By trait and model: its expected impostor mean less mu, and its log deviation over s."""
    cluster = pd.factorize(cluster)[0]
    size = np.bincount(cluster)[cluster]
    mean = pt.zeros(int(cluster.max()) + 1)[cluster].inc(residual / size)[cluster]
    weight = 1 / (1 + (size - 1) * rho)

    def total(values):
        return pt.zeros(models)[model].inc(values)

    strength = kappa + total(weight)
    level = total(weight * mean) / strength
    squares = total(weight * mean**2 + (residual - mean) ** 2 / (1 - rho)) - strength * level**2
    variance = (nu + squares / s**2) / (nu + np.bincount(model, minlength=models))
    return pt.stack([level, pt.log(variance) / 2])


if __name__ == "__main__":
    import arviz as az

    import bayesnorm as bn

    trials, _ = bn.simulate(models=30, people=15, shape="gaussian")
    low, high = trials.groupby("label", observed=True)["score"].median()
    trials["score"] = (trials["score"] - (low + high) / 2) / ((high - low) / 2)
    idata = pm.sample(model=build(trials), nuts_sampler="nutpie", random_seed=0, **SAMPLER)
    names = ["mu", "s", "kappa", "nu", "rho", "mean_link", "scale_link"]
    print(az.summary(idata, var_names=names))
    print(int(idata["sample_stats"]["diverging"].sum()), "divergences")
