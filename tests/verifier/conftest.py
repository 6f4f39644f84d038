import numpy as np
import pytest

import bayesnorm as bn


@pytest.fixture(scope="session")
def people():
    """Simulated samples, by person, sample and axis. People vary most where they differ least."""

    def draw(count, seed, samples=8):
        random, noise = np.random.default_rng(seed), np.geomspace(0.3, 3, 24)
        own = random.normal(size=(count, 1, 24))
        return 1.5 + own + noise * random.normal(size=(count, samples, 24))

    return draw


@pytest.fixture(scope="session")
def fit_to():
    def fit(samples, **options):
        subjects = np.arange(len(samples)).repeat(samples.shape[1])
        return bn.fit_verifier(np.concatenate(samples), subjects, **{"fmr": 0.02} | options)

    return fit


@pytest.fixture(scope="session")
def verifier(people, fit_to):
    return fit_to(people(80, 0))


@pytest.fixture(scope="session")
def users(people):
    return people(200, 1, samples=12)
