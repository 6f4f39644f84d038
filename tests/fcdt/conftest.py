import pytest


@pytest.fixture(scope="session")
def later(adapted):
    return adapted
