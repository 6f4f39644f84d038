"""The machine code for a PyMC model, against PyTensor's own evaluation of the same model."""

import ctypes

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import signal

from bayesnorm.errors import InputError
from bayesnorm.inference import mixing
from bayesnorm.model import compiling, sampling

LOGP = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 4)


def regression(data):
    with pm.Model() as model:
        x = pm.Data("x", data["x"], dims=("row", "covariate"))
        slope = pm.Normal("slope", dims="covariate")
        level = pm.Normal("level")
        pm.Deterministic("doubled", 2 * slope, dims="covariate")
        pm.Normal("seen", level + x @ slope, 1, observed=pm.Data("y", data["y"]))
    return model


def of_every_operation(data):
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        x, group = pm.Data("x", data["x"], dims=("row", "covariate")), pm.Data("g", data["g"])
        slope = pm.StudentT("slope", nu=pm.Gamma("nu", 3, 1), dims=("covariate", "side"))
        share = pm.Beta("share", 2, pm.HalfNormal("b") + 1, dims="side")
        level = pm.Uniform("level", -1, 2, shape=3)
        line = pt.dot(x, slope) * share + level[group, None]
        totals = pt.zeros((3, 2))[group].inc(pt.tanh(line)).T[:, 1:]
        joined = pt.concatenate([totals.ravel(), abs(line[-1]), slope[::-2, 0], level[-9:9:2]])
        bent = joined[0].set(level[2] ** 3)
        picked = line[pt.as_tensor([0, -1]), pt.as_tensor([1, 0])] + slope.T[[1, 1]].sum(axis=1)
        curves = pt.softplus(bent) + pt.maximum(bent, 0.1) * pt.erf(bent) + pt.clip(bent, -0.2, 1)
        pm.Potential("rest", curves.mean() + pt.log1mexp(-pt.exp(picked)).sum())
    return model


def data_of(rows, covariates):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, covariates))
    return {"x": x, "y": x.sum(axis=1) + rng.normal(size=rows)}


def evaluate(compiled, point):
    gradient, logp = np.empty_like(point), np.empty(1)
    addresses = (array.ctypes.data for array in (point, gradient, logp, compiled.user_data))
    return LOGP(compiled.compiled_logp_func.address)(len(point), *addresses), logp[0], gradient


@pytest.fixture
def compilations(monkeypatch):
    """The models that get compiled. None may need Numba."""
    built, compile_ = [], compiling._compile
    monkeypatch.setattr(compiling, "_compile", lambda *a: built.append(a[0]) or compile_(*a))
    monkeypatch.delattr(compiling, "_compile_with_numba")
    return built


@pytest.mark.usefixtures("compilations")
@pytest.mark.parametrize(("rows", "covariates"), [(5, 3), (300, 1)])
def test_density_and_gradient_are_pymcs(rows, covariates):
    data = {"x": data_of(rows, covariates)["x"], "g": np.arange(rows) % 4 - 1}
    compiled, names = compiling.compiled_with(of_every_operation, data)
    point = np.random.default_rng(0).normal(size=compiled.n_dim)
    status, logp, gradient = evaluate(compiled, point)

    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        model = of_every_operation(data)
        free = [model[name] for name in names]
        reference = model.compile_fn([model.logp(), model.dlogp(free)], inputs=model.value_vars)
    shapes = compiled.shape_info[2]
    parts = np.split(point, np.cumsum([int(np.prod(shape)) for shape in shapes])[:-1])
    values = zip(map(model.rvs_to_values.get, free), parts, shapes, strict=True)
    expected = reference({value.name: part.reshape(shape) for value, part, shape in values})
    assert status == 0
    assert logp == pytest.approx(expected[0], rel=1e-7)
    np.testing.assert_allclose(gradient, expected[1], rtol=1e-7)
    assert evaluate(compiled, point + np.inf)[0] > 0


@pytest.mark.usefixtures("compilations")
def test_an_index_out_of_range_or_a_wrong_length_reads_no_memory():
    for groups in ([0, 1, 3], [0, 1, -4], [0, 1]):
        data = {"x": np.ones((3, 2)), "g": np.array(groups)}
        compiled, _ = compiling.compiled_with(of_every_operation, data)
        assert evaluate(compiled, np.zeros(compiled.n_dim))[0] < 0


def test_any_number_of_covariates_gets_its_exact_posterior_from_one_compilation(compilations):
    for covariates in (1, 4, 0):
        data = data_of(30, covariates)
        posterior = sampling.sample(regression, data, seed=0)["posterior"]
        design = np.column_stack([data["x"], np.ones(30)])
        exact = np.linalg.solve(design.T @ design + np.eye(covariates + 1), design.T @ data["y"])
        means = posterior.to_dataset().mean(["chain", "draw"])
        np.testing.assert_allclose([*means["slope"], means["level"]], exact, atol=0.02)
        np.testing.assert_array_equal(posterior["doubled"], 2 * posterior["slope"])
        assert list(posterior["covariate"]) == list(range(covariates))
    assert len(compilations) <= 1


def test_the_cache_is_found_under_a_tilde_and_survives_damage(compilations, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BAYESNORM_CACHE", "~/kept")

    def in_a_new_process():
        monkeypatch.setattr(compiling, "_loaded", {})
        return evaluate(compiling.compiled_with(regression, data_of(5, 2))[0], np.ones(3))[1]

    assert in_a_new_process() == in_a_new_process()
    assert len(compilations) == 1
    (path,) = (tmp_path / "kept").iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    assert np.isfinite(in_a_new_process())
    assert len(compilations) == 2


def test_an_operation_that_is_not_translated_goes_to_nutpies_compiler(monkeypatch):
    def cumulative(_):
        with pm.Model() as model:
            pm.Potential("total", pm.Normal("steps", shape=3).cumsum().sum())
        return model

    monkeypatch.setattr(compiling, "compile_pymc_model", lambda model: list(model.named_vars))
    with pytest.warns(UserWarning, match="slow.*Cum"):
        assert compiling.compiled_with(cumulative, {}) == (["steps", "total"], ["steps"])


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


@pytest.mark.parametrize("length", [41, 1000])
def test_rhat_and_effective_sample_size_are_arvizs(length):
    noise = np.random.default_rng(0).normal(size=(4, length))
    chains = np.arange(4)[:, None]
    correlated = [signal.lfilter([1], [1, -rho], noise) for rho in (-0.5, 0, 0.6, 0.99)]
    draws = np.array([*correlated, noise + 0.3 * chains, noise * (1 + chains), noise.round(1)])
    posterior = xr.Dataset({"x": (("parameter", "chain", "draw"), draws)})
    sizes = az.ess(posterior, method="bulk"), az.ess(posterior, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(mixing.rhat(draws), az.rhat(posterior)["x"])
    np.testing.assert_allclose(mixing.ess(draws), np.minimum(*sizes)["x"], rtol=0.02)
