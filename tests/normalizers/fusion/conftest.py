import pytest


@pytest.fixture(scope="session")
def later(later_table):
    return later_table
