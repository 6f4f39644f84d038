import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import bayesnorm as bn
from bayesnorm.simulation.adaptation import Site
from bayesnorm.simulation.population import System
from bayesnorm.simulation.two_systems import COVARIATES, SYSTEMS, TwoSystems

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    # Numba and ArviZ write to their caches without a lock, so each process has its own.
    cache = Path(__file__).parents[1] / ".pytest_cache" / worker
    os.environ["XDG_CACHE_HOME"] = str(cache)
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir='{cache}'"


@pytest.fixture(scope="session", autouse=True)
def shared_draws():
    """Fits that give the sampler the same bytes and settings share one run of it."""
    from bayesnorm.model import sampling  # PyTensor reads its flags, set above, on import

    explore, runs = sampling.explore, {}

    def once(build, data, **options):
        arrays = {name: np.asarray(values) for name, values in data.items()}
        contents = [(name, x.shape, x.dtype, x.tobytes()) for name, x in arrays.items()]
        key = build, *contents, *options.items()
        if key not in runs:
            runs[key] = explore(build, data, **options)
        return runs[key].copy(deep=True)

    sampling.explore = once
    yield explore
    sampling.explore = explore


@pytest.fixture
def fresh_draws(shared_draws, monkeypatch):
    """Every fit runs the sampler, for tests of whether it repeats itself."""
    monkeypatch.setattr("bayesnorm.model.sampling.explore", shared_draws)


@pytest.fixture(scope="session")
def corpus():
    folder = Path(__file__).parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of real scores is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def system():
    """A simulated matcher whose true error rates are known."""
    return System(models=60, seed=1)


@pytest.fixture(scope="session")
def dev(system):
    return system.trials(people=40)


@pytest.fixture(scope="session")
def evaluation(system):
    return system.trials(people=40, genuine=10, batch=1)


@pytest.fixture(scope="session")
def norm(dev):
    return bn.fit(dev)


@pytest.fixture(scope="session")
def threshold(norm):
    return norm.threshold(fmr=0.01)


@pytest.fixture(scope="session")
def site():
    return Site()


@pytest.fixture(scope="session")
def calibration(site):
    return site.trials(0, people=40, impostors=20)


@pytest.fixture(scope="session")
def adapted(site):
    return site.trials(1, people=40, impostors=20)


@pytest.fixture(scope="session")
def fcdt(calibration):
    return bn.fit_fcdt(calibration)


@pytest.fixture(scope="session")
def rule(fcdt):
    return fcdt.threshold(fmr=0.02)


def attached(**design):
    """Trials of two simulated systems, with cohort statistics and covariates."""
    trials, cohort = TwoSystems(models=50, seed=1).trials(**design)
    return bn.cohort.attach(trials, cohort_models=cohort).drop(columns="score")


@pytest.fixture(scope="session")
def table():
    return attached(people=50, repeats=2, genuine=4)


@pytest.fixture(scope="session")
def later_table():
    return attached(people=150, repeats=1, genuine=20, batch=1)


@pytest.fixture(scope="session")
def fused(table):
    return bn.fit(table, systems=SYSTEMS, covariates=COVARIATES)


@pytest.fixture(scope="session")
def decision(fused):
    return fused.threshold(fmr=0.02)
