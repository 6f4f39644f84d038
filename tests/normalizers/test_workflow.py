"""The Bayesian workflow on a normaliser: ArviZ's groups, and what they are good for."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import bayesnorm as bn
from bayesnorm.errors import ConvergenceError, InputError
from bayesnorm.normalizers import arviz_groups
from tests.arviz_tools import GROUPS, az, despite_deprecations, pointwise, run_workflow

pytestmark = pytest.mark.filterwarnings("ignore:PyTensor could not link to a BLAS")


@pytest.fixture(scope="module")
def data(norm):
    return norm.to_arviz()


def likelihood_of(norm, **options):
    return norm.to_arviz("log_likelihood", **options)["log_likelihood"]["scores"]


def test_arviz_takes_the_fit_as_it_is(norm, data):
    loo = run_workflow(data, "gamma", "genuine_score")
    assert len(pointwise(loo)) == len(norm.models)
    assert 4 < (loo.p if hasattr(loo, "elpd_i") else loo.p_loo) < 16  # about the free parameters
    with despite_deprecations():
        whole = az.summary(norm.idata)
        pd.testing.assert_frame_equal(whole, az.summary(norm.idata["posterior"].to_dataset()))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # the refits are the judge
def test_loo_agrees_with_real_refits():
    trials = bn.simulate(models=25, people=8, shape="gaussian", seed=2)[0]
    norm = bn.fit(trials, warp=False)
    with despite_deprecations():
        loo = pointwise(az.loo(norm.to_arviz("log_likelihood"), pointwise=True))
    fitted = special.logsumexp(likelihood_of(norm), axis=(0, 1)) - np.log(4000)
    rows = np.argsort(fitted - loo)[[0, 12, -1]]  # from the least influential model to the most
    for row, model in zip(rows, norm.models[rows], strict=True):
        own = trials["model"] == model
        refit = bn.fit(trials[~own], warp=False).enroll(trials[own])
        unseen = likelihood_of(refit).sel(model=model)
        exact = special.logsumexp(unseen) - np.log(unseen.size)
        assert loo[row] == pytest.approx(exact, abs=0.05 + 0.2 * (fitted[row] - exact))
    assert fitted[row] - exact > 0.5


def test_the_likelihood_is_a_density_of_the_matchers_scores(norm):
    scores = np.linspace(-7.9, 30, 2001)
    lone = pd.DataFrame({"model": [f"at{x:04}" for x in range(2001)], "score": scores})
    enrolled = norm.enroll(lone.assign(label="genuine")).drop(norm.models)
    density = np.exp(likelihood_of(enrolled, draws=1)[0, 0])
    assert np.trapezoid(density, scores) == pytest.approx(1, abs=0.01)


def test_the_priors_are_those_of_the_pymc_model(dev, data):
    model, draw = bn.build_model(dev), data["posterior"].isel(chain=0, draw=0)
    import pymc as pm

    for variable in model.free_RVs:
        name, prior = variable.name, data["prior"][variable.name].to_numpy()[0]
        expected = pm.logp(variable, draw[name].to_numpy()).eval(mode="FAST_COMPILE")
        np.testing.assert_allclose(data["log_prior"][name][0, 0], expected, atol=1e-6)
    prior = data["prior"].sel(hypothesis="genuine")
    assert stats.kstest(prior["gamma"][0], stats.beta(6, 3).cdf).pvalue > 0.01
    assert set(data["prior"].data_vars) == set(data["posterior"].data_vars)


def test_replicates_resemble_data_that_fit_the_model(norm, dev, data):
    observed, replicated = data["observed_data"], data["posterior_predictive"]
    warped = dev.assign(score=norm.scorer.method.values(dev["score"].to_numpy()))
    own = warped.query("label == 'genuine'").groupby("model", observed=True)["score"]
    np.testing.assert_allclose(observed["genuine_mean"], own.mean(), atol=1e-6)
    np.testing.assert_allclose(observed["genuine_sd"], own.std(), atol=1e-3)
    for name in observed.data_vars:
        for statistic in (np.mean, np.std):
            beyond = statistic(replicated[name].values, axis=-1) > statistic(observed[name].values)
            assert 0.01 < beyond.mean() < 0.99, name


def test_replicates_expose_models_of_two_kinds(dev):
    trials = dev.assign(score=dev["score"] + 6 * (dev["model"].cat.codes % 2))
    data = bn.fit(trials, warp=False).to_arviz(["observed_data", "posterior_predictive"], draws=50)
    real, replicated = (data[g]["impostor_mean"] for g in ("observed_data", "posterior_predictive"))
    assert (stats.kurtosis(replicated, axis=-1) > stats.kurtosis(real)).all()


def test_saved_files_give_the_same_groups(norm, tmp_path):
    whole = norm.to_arviz(draws=10)
    norm.save(tmp_path / "full.nc")
    norm.save(tmp_path / "light.nc", scoring_only=True)
    full, light = (bn.load(tmp_path / f"{x}.nc").to_arviz(draws=10) for x in ("full", "light"))
    for name in whole:
        xr.testing.assert_equal(full[name].to_dataset(), whole[name].to_dataset())
    assert "genuine_score" not in light["observed_data"]
    assert light["posterior_predictive"]["genuine_mean"].shape == (4, 10, 60)
    apart = light["log_likelihood"]["scores"] - whole["log_likelihood"]["scores"]
    assert apart.std(("chain", "draw")).max() < 1e-9


def test_many_models_thin_the_draws_and_keep_every_model(norm, monkeypatch):
    many = norm.enroll(bn.simulate(3000, 3, repeats=1, genuine=1)[0])
    monkeypatch.setattr(arviz_groups, "_MOST_VALUES", 2**19)
    tracemalloc.start()
    data = many.to_arviz()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data["log_likelihood"]["scores"].shape == (4, 42, 3060)
    assert data["posterior"].sizes["draw"] == 42
    assert peak < 4000 * 3060 * 8 / 2


def test_model_draws_are_the_posterior_that_model_parameters_sums_up(norm):
    models = ["user12", "user07"]
    draws, summary = norm.model_draws(models), norm.model_parameters(models)
    assert draws["mean"].dims == ("chain", "draw", "model", "label")
    for name in ("mean", "scale"):
        for level, end in ((0.05, "_lower"), (0.5, ""), (0.95, "_upper")):
            below = (draws[name] < summary[name + end]).mean(("chain", "draw"))
            assert (abs(below - level) < 0.07 * np.sqrt(level * (1 - level))).all()
    assert norm.model_draws("user07", draws=5)["scale"].shape == (4, 5, 1, 2)


@pytest.fixture(scope="module")
def two_systems():
    trials = bn.simulate(models=25, people=8, seed=5)[0]
    noise = np.random.default_rng(0).normal(size=(3, len(trials)))
    face, finger = trials["score"] + 0.5 * noise[0], trials["score"] + noise[1]
    trials = trials.assign(face=face, finger=np.where(noise[2] < 1.5, finger, np.nan))
    return trials.assign(quality=noise[0]).drop(columns="score")


def test_the_likelihood_follows_each_draw_of_a_covariates_shift(two_systems):
    fit = bn.fit(two_systems, systems=["face"], covariates=["quality"])
    data = fit.to_arviz(["log_likelihood", "log_prior"], draws=50)
    draws = data["posterior"]
    jacobians = np.log(draws["spread"] * draws["nu"])
    jacobians += sum(np.log(draws[name] * (1 - draws[name])) for name in ("gamma", "rho"))
    terms = [jacobians, *data["log_prior"].data_vars.values(), data["log_likelihood"]["scores"]]
    total = sum(x.sum(set(x.dims) - {"chain", "draw"}) for x in terms)
    assert (total - data["sample_stats"]["lp"]).std() < 0.01


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # the models are few
def test_several_systems_come_side_by_side(two_systems):
    fit = bn.fit(two_systems, systems=["face", "finger"], covariates=["quality"])
    data = fit.to_arviz(draws=250)
    assert len(pointwise(run_workflow(data, "face_shift", "finger_genuine_score"))) == 25
    assert set(data["prior"].data_vars) == set(fit.idata["posterior"].data_vars)
    alone = [bn.fit(two_systems, systems=[x], covariates=["quality"]) for x in fit.systems]
    total = sum(likelihood_of(each, draws=250).mean(("chain", "draw")) for each in alone)
    np.testing.assert_allclose(
        data["log_likelihood"]["scores"].mean(("chain", "draw")), total, atol=0.3
    )
    assert fit.model_draws("user03")["mean"].dims == ("system", "chain", "draw", "model", "label")


def test_a_fits_own_posterior_gives_that_fit_again(dev, norm, tmp_path):
    again = bn.fit(dev, posterior=norm.idata)
    again.save(tmp_path / "own.nc")
    loaded = bn.load(tmp_path / "own.nc")
    np.testing.assert_array_equal(loaded.normalize(dev), norm.normalize(dev))
    assert "log_prior" not in loaded.to_arviz(draws=5)
    assert "sensitivity" not in loaded.diagnose().details


def test_a_posterior_that_does_not_suit_is_refused(dev, norm):
    draws = norm.idata["posterior"].to_dataset()
    stuck = draws.assign(nu=draws["nu"] + 30 * (draws["chain"] == 0))
    others = xr.Dataset({"row_products": ("row", np.zeros(3))})
    for error, match, groups_given in (
        (InputError, "needs 'kappa'", {"posterior": draws.drop_vars("kappa")}),
        (InputError, "positive", {"posterior": draws.assign(s=-draws["s"])}),
        (InputError, "another axis", {"posterior": draws.assign(mu=3 * draws["mu"])}),
        (InputError, "other scores", {"posterior": draws, "constant_data": others}),
        (ConvergenceError, "more draws", {"posterior": stuck}),
    ):
        with pytest.raises(error, match=match):
            bn.fit(dev, posterior=xr.DataTree.from_dict(groups_given))
    with pytest.raises(InputError, match="sampled already"):
        bn.fit(dev, posterior=norm.idata, chains=2)


def test_a_fit_of_format_1_has_every_group():
    old = bn.load(Path(__file__).parents[1] / "saved" / "format-1" / "bayes-normalizer.nc")
    data = old.to_arviz(draws=10)
    assert set(data) == GROUPS
    assert "lp" in data["sample_stats"]
    assert "sensitivity" in old.diagnose().details


def test_a_group_that_does_not_exist_is_refused(norm):
    with pytest.raises(InputError, match="log_likelihood"):
        norm.to_arviz("loglik")
