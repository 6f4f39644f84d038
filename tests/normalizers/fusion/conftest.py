import pytest

import bayesnorm as bn
from bayesnorm.simulation.two_systems import COVARIATES, SYSTEMS, TwoSystems

WORLD = TwoSystems(models=50, seed=1)


def attached(**design):
    trials, cohort = WORLD.trials(**design)
    return bn.cohort.attach(trials, cohort_models=cohort).drop(columns="score")


@pytest.fixture(scope="session")
def table():
    return attached(people=50, repeats=2, genuine=4)


@pytest.fixture(scope="session")
def later():
    return attached(people=150, repeats=1, genuine=20, batch=1)


@pytest.fixture(scope="session")
def fused(table):
    return bn.fit(table, systems=SYSTEMS, covariates=COVARIATES)


@pytest.fixture(scope="session")
def decision(fused):
    return fused.threshold(fmr=0.02)
