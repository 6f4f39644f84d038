"""Simulation-based calibration: is the sampled posterior the posterior of the stated model?

Each run draws the population from its prior, simulates single trials as models/hierarchy.md
describes, and samples the posterior as a fit does. If all is right, the rank of each true value
among its draws is uniform. The scores are made on the model's own axis, so the warp is not tested.

Run from the checkout: python -m benchmarks.sbc [--runs 400] [--models 30] [--seed 1000]
"""

import argparse

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayesnorm.data.block import Block
from bayesnorm.data.products import Products
from bayesnorm.data.records import encode
from bayesnorm.errors import ConvergenceError
from bayesnorm.model.hierarchy import prior_draws
from bayesnorm.model.population import sample_population
from bayesnorm.model.priors import Priors
from bayesnorm.trials import as_trials

# By label, each model's clusters and the trials in each.
DESIGN = {"impostor": (8, 3), "genuine": (2, 2)}
DRAWS, KEPT, BINS = 500, 99, 10


def trials_of(models):
    rows = [
        (f"user{model}", label, f"{label}{cluster}")
        for label, (clusters, size) in DESIGN.items()
        for model in range(models)
        for cluster in np.arange(clusters).repeat(size)
    ]
    return as_trials(pd.DataFrame(rows, columns=["model", "label", "session"]).assign(score=0.0))


def class_scores(random, mu, s, kappa, nu, rho, shape):
    """By model, cluster and trial."""
    sd = s * np.sqrt(nu / random.chisquare(nu, shape[0]))
    mean = mu + sd / np.sqrt(kappa) * random.standard_normal(shape[0])
    shared, own = random.standard_normal((*shape[:2], 1)), random.standard_normal(shape)
    return mean[:, None, None] + sd[:, None, None] * (rho**0.5 * shared + (1 - rho) ** 0.5 * own)


def traits(scores, mu, s, kappa, nu, rho):
    """What each model's impostor scores say of it, written out apart from the package's forms."""
    _, clusters, size = scores.shape
    means, weight = scores.mean(axis=2), size / (1 + (size - 1) * rho)
    location = (kappa * mu + weight * means.sum(axis=1)) / (kappa + weight * clusters)
    scatter = nu * s**2 + kappa * (location - mu) ** 2
    scatter += weight * ((means - location[:, None]) ** 2).sum(axis=1)
    scatter += ((scores - means[..., None]) ** 2).sum(axis=(1, 2)) / (1 - rho)
    return np.array([location - mu, np.log(scatter / (nu + clusters * size) / s**2) / 2])


def simulated(random, truth, models):
    """Scores in the order of `trials_of`, before any covariate's shift."""
    impostor, genuine = np.transpose([truth[name] for name in ("mu", "s", "kappa", "nu", "rho")])
    first = class_scores(random, *impostor, (models, *DESIGN["impostor"]))
    known, (mu, s, *rest) = traits(first, *impostor), genuine
    linked = mu + truth["mean_link"] @ known, s * np.exp(np.tanh(truth["scale_link"] @ known))
    return np.append(first, class_scores(random, *linked, *rest, (models, *DESIGN["genuine"])))


def ranks(seeds, models):
    """A row for each run that converged, and a column for each parameter."""
    block, rows = Block(encode(trials_of(models), {})), []
    covariate = np.random.default_rng(0).standard_normal((len(block.score), 1))

    def sampled(scores, seed):
        products = Products.of_block(block, block.moments(scores), scores, covariate)
        idata = sample_population(products, priors, seed=seed, draws=DRAWS)
        return idata["posterior"].to_dataset()

    priors = Priors().resolve(block.moments(block.score))
    layout = sampled(np.random.default_rng(2).normal(2 * block.genuine - 1), 0)
    for run in seeds:
        random = np.random.default_rng([1, run])
        drawn = prior_draws(priors, layout.isel(chain=[0], draw=[0]), random).isel(chain=0, draw=0)
        truth = {name: values.to_numpy() for name, values in drawn.items()}
        shifts = covariate[:, 0] * truth["shift"][0, block.genuine.astype(int)]
        try:
            posterior = sampled(simulated(random, truth, models) + shifts, run)
        except ConvergenceError:
            continue
        draws = posterior.stack(sample=("chain", "draw"))
        kept = draws.isel(sample=np.linspace(0, draws.sizes["sample"] - 1, KEPT).astype(int))
        rows.append(_flat((kept < drawn.drop_vars(["chain", "draw"])).sum("sample")))
    return pd.DataFrame(rows)


def _flat(values: xr.Dataset):
    return {
        f"{name}[{place}]": rank
        for name, variable in values.drop_vars("shift_steps").squeeze(drop=True).items()
        for place, rank in variable.to_series().items()
    }


def summary(table):
    counts = table.apply(lambda rank: np.bincount(rank * BINS // (KEPT + 1), minlength=BINS)).T
    inside = table.apply(lambda rank: rank.between(5, KEPT - 5).mean())
    return counts.assign(p=stats.chisquare(counts, axis=1).pvalue, inside_90=inside)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--models", type=int, default=30, help="over 300 tests the weighted subset")
    parser.add_argument("--seed", type=int, default=1000, help="that of the first run")
    arguments = parser.parse_args()
    table = ranks(range(arguments.seed, arguments.seed + arguments.runs), arguments.models)
    found = summary(table)
    print("Runs in each tenth of the ranks, a chi-squared test, and the 90% intervals' coverage")
    print(found.round(3).to_string())
    print(f"{len(table)} of {arguments.runs} runs converged; a fit refuses the others.")
    # The parameters of one run miss together, so the run is the unit.
    inside = table.apply(lambda rank: rank.between(5, KEPT - 5)).mean(axis=1)
    print(f"Average coverage {inside.mean():.1%}, with a standard error of {inside.sem():.2%}")
    print(f"Smallest p, times {len(found)} parameters: {min(found['p'].min() * len(found), 1):.3f}")


if __name__ == "__main__":
    main()
