"""Compiling and sampling a PyMC model, against PyMC's own evaluation and exact posteriors."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Timer

import numpy as np
import pytest
import xarray as xr

from bayesnorm.errors import InputError
from bayesnorm.model import compiling, hierarchy, sampling
from bayesnorm.model.libraries import az, pm
from bayesnorm.model.priors import Priors

pytestmark = pytest.mark.usefixtures("fresh_draws")


def regression(data):
    with pm.Model() as model:
        x = pm.Data("x", data["x"], dims=("row", "covariate"))
        slope = pm.Normal("slope", dims="covariate")
        level = pm.Normal("level")
        pm.Deterministic("doubled", 2 * slope, dims="covariate")
        pm.Normal("seen", level + (x * slope).sum(axis=1), 1, observed=pm.Data("y", data["y"]))
    return model


def data_of(rows, covariates):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, covariates))
    return {"x": x, "y": x.sum(axis=1) + rng.normal(size=rows)}


@pytest.mark.parametrize("models", [1, 60])
def test_density_and_gradient_are_pymcs(norm, models):
    moments = norm.scorer.enrolment.moments.take(np.arange(models))
    data = hierarchy.model_data(moments, Priors().resolve(moments))
    compiled, model = compiling.compiled(hierarchy.build, data), hierarchy.build(data)
    point = np.random.default_rng(0).normal(size=compiled.size(data))
    logp, gradient = compiled.density(data)(point)

    outputs, inputs = [model.logp(), model.dlogp()], model.value_vars
    reference = model.compile_fn(outputs, inputs=inputs, mode="FAST_COMPILE", point_fn=False)
    expected = reference(*point.reshape(-1, 2))
    assert logp == pytest.approx(expected[0], rel=1e-7)
    np.testing.assert_allclose(gradient, expected[1], rtol=1e-7)
    for far in (-np.inf, -1e3, 1e3, np.inf):  # a divergence, and not an exception
        assert not compiled.density(data)(point + far)[0] > logp


def test_any_number_of_covariates_gets_its_exact_posterior_from_one_compilation(capsys):
    for covariates in (1, 4, 0):
        data = data_of(30, covariates)
        posterior = sampling.sample(regression, data, seed=0)["posterior"]
        design = np.column_stack([data["x"], np.ones(30)])
        exact = np.linalg.solve(design.T @ design + np.eye(covariates + 1), design.T @ data["y"])
        means = posterior.to_dataset().mean(["chain", "draw"])
        np.testing.assert_allclose([*means["slope"], means["level"]], exact, atol=0.02)
        np.testing.assert_array_equal(posterior["doubled"], 2 * posterior["slope"])
        assert list(posterior["covariate"]) == list(range(covariates))
    printed = capsys.readouterr()
    assert printed.err.count("Compiling") <= 1
    assert not printed.out


def test_threads_that_share_a_compiled_model_get_the_draws_of_their_own_data():
    def draws(covariates):
        return sampling.explore(regression, data_of(30, covariates), seed=0, draws=100)["posterior"]

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(draws, [1, 2, 3]))
    for covariates, posterior in enumerate(together, start=1):
        xr.testing.assert_equal(posterior, draws(covariates))


@pytest.fixture
def interruptible():
    """A process that was started in the background ignores Ctrl-C."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("interruptible")
def test_an_interrupt_stops_the_sampler_and_returns_no_draws():
    data = data_of(30, 2)
    compiling.compiled(regression, data)
    Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        sampling.sample(regression, data, seed=0, draws=200_000)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.2


def test_chains_and_target_accept_reach_the_sampler():
    data = data_of(30, 2)
    usual = sampling.sample(regression, data, seed=0)["sample_stats"]
    careful = sampling.sample(regression, data, seed=0, chains=3, target_accept=0.99)
    assert dict(careful["sample_stats"].sizes) == {"chain": 3, "draw": 1000}
    assert usual["acceptance_rate"].mean() < 0.9 < careful["sample_stats"]["acceptance_rate"].mean()
    assert {"lp", "tree_depth", "energy", "diverging"} < set(usual)
    for wrong in ({"chains": 1}, {"target_accept": 1.5}):
        with pytest.raises(InputError, match=next(iter(wrong))):
            sampling.sample(regression, data, seed=0, **wrong)


def test_the_worst_mixing_is_recorded_and_a_constant_is_left_out():
    noise = np.random.default_rng(0).normal(size=(2, 4, 500))
    slow = noise[1].cumsum(axis=1)
    values = {"quick": noise[0], "slow": slow, "fixed": np.ones((4, 500))}
    posterior = xr.Dataset({name: (("chain", "draw"), x) for name, x in values.items()})
    idata = xr.DataTree.from_dict({"posterior": posterior})
    sampling.record_mixing(idata)
    assert idata["posterior"].attrs["highest_rhat"] == pytest.approx(float(az.rhat(slow)))
    assert 0 < idata["posterior"].attrs["lowest_ess"] <= float(az.ess(slow))
