"""Whole fits, in the lowest effective sample size of the population's parameters per second."""

import time
import warnings
from functools import partial
from importlib.util import find_spec

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import bayesnorm as bn
from bayesnorm.data.covariates import design
from bayesnorm.simulation.population import System
from bayesnorm.simulation.two_systems import COVARIATES, SYSTEMS, TwoSystems
from models import hierarchy

POPULATION = ["mu", "s", "kappa", "nu"]


def trials_of(models, *, unbalanced=False):
    """About 200 independent trials a model, ten of them genuine; unbalanced, from 20 to 380."""
    system = System(
        models, person_share=0, pair_share=0, session_share=0, shape="gaussian", seed=71
    )
    trials = system.trials(people=190 * (1 + unbalanced), repeats=1, genuine=10 * (1 + unbalanced))
    if unbalanced:
        random = np.random.default_rng(71)
        kept = random.uniform(0.05, 0.95, models)[trials["model"].cat.codes]
        trials = trials[random.random(len(trials)) < kept]
    return trials.drop(columns="probe_subject").assign(score=trials["score"] / 2 - 1)


def on_statistics(trials):
    """The model less its link, on each cell's count, mean and scatter. Nothing is integrated."""
    cells = trials.groupby(["model", "label"], observed=False)["score"]
    n, average, spread = (
        x.to_numpy().reshape(-1, 2) for x in (cells.size(), cells.mean(), cells.var(ddof=0))
    )
    with pm.Model() as model:
        mu, total = pm.Normal("mu", [-1, 1], 1), pm.LogNormal("spread", np.log(0.5), 1.5, shape=2)
        gamma, nu = pm.Beta("gamma", [1.5, 6], [3, 3]), pm.LogNormal("nu", np.log(20), 1, shape=2)
        s = pm.Deterministic("s", total * pm.math.sqrt(1 - gamma))
        kappa = pm.Deterministic("kappa", 1 / gamma - 1)
        variance = pm.InverseGamma("variance", nu / 2, nu * s**2 / 2, shape=n.shape)
        mean = pm.Normal("mean", mu, pm.math.sqrt(variance / kappa), shape=n.shape)
        misfit = np.nan_to_num(spread) + (np.nan_to_num(average) - mean) ** 2
        pm.Potential("scores", -(n * (pm.math.log(variance) + misfit / variance)).sum() / 2)
    return model


def with_bambi(trials):
    import bambi

    formula = bambi.Formula(
        "score ~ 0 + label + (0 + label|model)", "sigma ~ 0 + label + (0 + label|model)"
    )
    model = bambi.Model(formula, trials)
    model.build()
    return model.backend.model


def sampled(model):
    """The draws of every parameter that all models share."""
    shared = [
        v.name
        for v in model.free_RVs + model.deterministics
        if v.size.eval() <= 2 or v.name == "shift"
    ]
    compiled = nutpie.compile_pymc_model(model, var_names=shared)
    trace = nutpie.sample(compiled, chains=4, seed=0, save_warmup=False, progress_bar=False)
    return {name: trace.posterior[name].values for name in shared}


def seconds_per_thousand(work):
    start = time.perf_counter()
    draws = work()
    seconds = time.perf_counter() - start
    columns = (np.moveaxis(np.reshape(x, (*x.shape[:2], -1)), -1, 0) for x in draws.values())
    return 1000 * seconds / min(float(az.ess(column)) for group in columns for column in group)


def ours(trials):
    posterior = bn.fit(trials).idata["posterior"]
    return {name: posterior[name].values for name in POPULATION}


def rows():
    """Work, alternative, and each side's seconds per thousand effective draws."""
    warnings.simplefilter("ignore")
    small, unbalanced, large = trials_of(200), trials_of(200, unbalanced=True), trials_of(10_000)
    # Both sides have imported their libraries and filled their compile caches, as on a second day.
    for warm_up in (
        ours,
        lambda t: sampled(hierarchy.build(t)),
        lambda t: sampled(on_statistics(t)),
    ):
        warm_up(trials_of(10))
    cases = [
        ("fit, 200 models x 200 trials", small, "per-trial PyMC", hierarchy.build),
        ("the same, unbalanced", unbalanced, "per-trial PyMC", hierarchy.build),
        ("fit, 10,000 models x 200 trials", large, "PyMC on sufficient statistics", on_statistics),
    ]
    if find_spec("bambi"):
        cases.insert(1, (cases[0][0], small, "Bambi", with_bambi))
    for work, trials, alternative, build in cases:
        mine = seconds_per_thousand(partial(ours, trials))
        yield work, alternative, mine, seconds_per_thousand(lambda: sampled(build(trials)))  # noqa: B023


def fusion_rows():
    """The same for a cohort, two systems and two covariates. The script fits each system."""
    warnings.simplefilter("ignore")

    def attached(models):
        trials, cohort = TwoSystems(models, seed=73).trials(people=60, repeats=3, genuine=10)
        return bn.cohort.attach(trials, cohort_models=cohort)

    def fitted(trials):
        return bn.fit(trials, systems=SYSTEMS, covariates=COVARIATES)

    def our_draws(trials):
        norm = fitted(trials)
        posteriors = {name: norm.system(name).idata["posterior"] for name in SYSTEMS}
        names = [*POPULATION, "rho", "mean_link", "scale_link", "shift"]
        return {(key, name): x[name].values for key, x in posteriors.items() for name in names}

    def plain_draws(trials, systems):
        found = {}
        for system in systems:
            name, method, own = system.name, system.method, system.adjustment
            terms = pd.DataFrame(np.nan_to_num(design(own.covariates, trials, len(trials))))
            model = hierarchy.build(
                trials.assign(score=method.values(trials[name].to_numpy())), terms
            )
            found |= {(name, key): draws for key, draws in sampled(model).items()}
        return found

    small, trials = attached(10), attached(40)  # with 200 models, the script takes too long
    plain_draws(small, fitted(small).scorer.systems)
    systems = fitted(trials).scorer.systems
    yield (
        "fit with a cohort, 2 systems, 2 covariates",
        "per-trial PyMC",
        seconds_per_thousand(partial(our_draws, trials)),
        seconds_per_thousand(partial(plain_draws, trials, systems)),
    )
