from pathlib import Path

import pytest
from hypothesis import settings

import bayesnorm as bn
from bayesnorm.simulation.population import System

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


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
