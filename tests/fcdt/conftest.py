import pytest

import bayesnorm as bn
from bayesnorm.simulation.adaptation import Site


@pytest.fixture(scope="session")
def site():
    return Site()


@pytest.fixture(scope="session")
def calibration(site):
    return site.trials(0, people=40, impostors=20)


@pytest.fixture(scope="session")
def later(site):
    return site.trials(1, people=40, impostors=20)


@pytest.fixture(scope="session")
def fcdt(calibration):
    return bn.fit_fcdt(calibration)


@pytest.fixture(scope="session")
def rule(fcdt):
    return fcdt.threshold(fmr=0.02)
