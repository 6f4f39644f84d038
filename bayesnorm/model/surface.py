"""The FCDT threshold surface in PyMC, for any number of sites, and its groups for ArviZ."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from bayesnorm.arguments import Flags, Floats
from bayesnorm.constants import DIVERSITY, EMPHASIS, LACK_OF_FIT, OWN_SHARE, SITE_SD, TERM_SD
from bayesnorm.model.arviz import SAMPLE_DIMS, draws_from, log_densities
from bayesnorm.model.compiling import Data
from bayesnorm.model.libraries import pm, pt, pytensor_settings
from bayesnorm.model.sampling import sample

# With less, a few draws diverge and sampling starts again.
_POOLED_ACCEPTANCE = 0.98
_POOLED = ["typical", "diversity", "emphasis"]
_PRIOR_DRAWS = 1000


def model_data(
    estimate: Floats,
    covariance: Floats,
    freedom: Floats,
    misfit: Floats,
    misfit_variance: Floats,
    in_tail: Flags,
) -> Data:
    """What the model takes. The first three have an entry per site, the others one per quantile."""
    pooled = len(estimate) > 1
    unit = SITE_SD if pooled else TERM_SD
    # The sampler magnifies a difference in the last digit, and the scores' unit must not matter.
    covariance = covariance.round(9)
    noise, directions = np.linalg.eigh(covariance / np.outer(unit, unit))
    return {
        "pools": np.ones(int(pooled)),
        "unit": unit,
        "estimate": estimate.round(6),
        "variance": covariance.diagonal(0, 1, 2).copy(),
        "directions": directions,
        "noise": np.maximum(noise, 1e-10),
        "freedom": freedom,
        "misfit": misfit.round(6),
        "misfit_variance": misfit_variance.round(9),
        "in_tail": in_tail.astype(float),
    }


def posterior(
    data: Data, *, seed: int, chains: int | None, target_accept: float | None, progress: bool
) -> xr.DataTree:
    """Draws of each site's `coefficients`, and with several sites those of an unseen one, last."""
    if target_accept is None and len(data["pools"]):
        target_accept = _POOLED_ACCEPTANCE
    idata = sample(
        build, data, seed=seed, chains=chains, target_accept=target_accept, progress=progress
    )
    draws = idata["posterior"].to_dataset().drop_vars(["step", "typical_step"])
    coefficients = draws["coefficients"]
    if len(data["pools"]):
        draws = draws.isel(pool=0, drop=True)
        draws["site_sd"] = site_sd(draws, np.ones(len(SITE_SD), bool))
        own = np.random.default_rng(seed).standard_normal(draws["typical"].shape)
        unseen = draws["typical"] + draws["site_sd"] * own
        last = unseen.expand_dims(measured_site=[len(data["freedom"])])
        coefficients = xr.concat([coefficients, last], "measured_site")
    else:
        draws = draws.drop_vars([*_POOLED, "pool"], errors="ignore")
    draws["coefficients"] = coefficients.rename(measured_site="site")
    return xr.DataTree.from_dict({"posterior": draws, "sample_stats": idata["sample_stats"]})


def site_sd(draws: xr.Dataset, terms: Flags) -> xr.DataArray:
    """How much sites differ in these terms, given draws of `diversity` and `emphasis`."""
    own, usual = (xr.Variable("term", values[terms]) for values in (OWN_SHARE, SITE_SD))
    return draws["emphasis"] * usual * (draws["diversity"] ** 2 * (1 - own) + own) ** 0.5


@pytensor_settings()
def _prior_model(freedom: Floats, terms: int, pools: Floats | None = None) -> pm.Model:
    """The parameters that set spreads. With `pools`, those of several sites have that dimension."""
    coords = {"term": range(terms), "part": ["bins", "tail"]}
    with pm.Model(coords=coords, check_bounds=False) as model:
        half = pm.Data("freedom", freedom, dims="measured_site") / 2
        pool, shape = [], []
        if pools is not None:
            pool, shape = ["pool"], [pm.Data("pools", pools, dims="pool").size]
        pm.LogNormal("lack_of_fit", np.log(LACK_OF_FIT), 1, dims="part", shape=2)
        # Sites that differ much in one term tend to differ in the others.
        pm.LogNormal("diversity", 0, DIVERSITY, dims=pool)
        pm.LogNormal("emphasis", 0, EMPHASIS, dims=[*pool, "term"], shape=[*shape, terms])
        pm.InverseGamma("inflation", half, half, dims="measured_site")
    return model


@pytensor_settings()
def build(data: Data) -> pm.Model:
    """Several sites' coefficients scatter about those of a typical site.

    With one site the dimension `pool` is empty, which leaves the weak prior alone.
    """
    with _prior_model(data["freedom"], len(TERM_SD), data["pools"]) as model:
        for name, values in data.items():
            if name not in model:
                pm.Data(name, values)
        lack, diversity = model["lack_of_fit"], model["diversity"]
        variance = model["misfit_variance"] + pt.where(model["in_tail"], lack[1], lack[0]) ** 2
        pm.Potential("misfits", _normal(model["misfit"], variance))

        shared = pt.sqrt(OWN_SHARE + (1 - OWN_SHARE) * pt.exp(2 * pt.log(diversity).sum()))
        factor = shared * pt.exp(pt.log(model["emphasis"]).sum(axis=0))
        _coefficients(model, _typical(model, factor), factor)
    return model


def _typical(model: pm.Model, factor: Any) -> Any:
    """typical ~ Normal(0, TERM_SD), sampled as a step from the sites' weighted mean."""
    weight = 1 / (model["variance"] + (factor * model["unit"]) ** 2)
    precision = weight.sum(axis=0) + 1 / TERM_SD**2
    step = pm.Flat("typical_step", dims=("pool", "term"))
    value = (weight * model["estimate"]).sum(axis=0) / precision + step / pt.sqrt(precision)
    typical = pm.Deterministic("typical", value, dims=("pool", "term"))
    jacobian = -0.5 * pt.log(precision).sum() * model["pools"].sum()
    pm.Potential("typical_prior", _normal(typical, TERM_SD**2) + jacobian)
    return typical.sum(axis=0)


def _coefficients(model: pm.Model, mean: Any, factor: Any) -> None:
    """The coefficients, and the likelihood of their estimates.

    coefficients ~ Normal(mean, factor * unit)
    estimate ~ Normal(coefficients, inflation * covariance)

    A site's trials pin some directions down and leave others to the prior, so neither a centred nor
    a non-centred form samples well. Along each eigenvector of the covariance, NUTS takes a `step`
    from about the conditional mean, in about conditional standard deviations. The model is exact.
    """
    unit, directions = model["unit"], model["directions"]
    noise = model["noise"] * model["inflation"][:, None]

    seen = (((model["estimate"] - mean) / unit)[:, :, None] * directions).sum(axis=1)
    allowed = ((factor**2)[:, None] * directions**2).sum(axis=1)
    trust = allowed / (allowed + noise)
    step = pm.Flat("step", dims=("measured_site", "term"))
    along = trust * seen + pt.sqrt(trust * noise) * step
    departure = (directions * along[:, None, :]).sum(axis=2)
    pm.Deterministic("coefficients", mean + unit * departure, dims=("measured_site", "term"))
    jacobian = 0.5 * pt.log(trust * noise).sum()
    prior = _normal(departure, factor**2)
    pm.Potential("estimates", prior + _normal(seen - along, noise) + jacobian)


def _normal(error: Any, variance: Any) -> Any:
    return -0.5 * (pt.log(variance) + error**2 / variance).sum()


def groups(posterior: xr.Dataset, data: xr.Dataset, seed: int) -> dict[str, xr.Dataset]:
    """`data` has what `model_data` takes, by site, term and quantile, and each quantile's site."""
    rng, used = np.random.default_rng(seed), data["used"].to_numpy()
    data = data.isel(term=used, other_term=used)
    pooled = "typical" in posterior
    model = _prior_model(data["freedom"].to_numpy(), data.sizes["term"])
    # The sampled model has the weak prior inside a potential, where PyMC cannot draw from it.
    weak, weakly_held = stats.norm(0, TERM_SD[used]), "typical" if pooled else "coefficients"
    # No other parameter enters these priors, so they are the ones to test for sensitivity.
    log_prior = log_densities(model, posterior)
    log_prior[weakly_held] = posterior[weakly_held].copy(data=weak.logpdf(posterior[weakly_held]))

    like = posterior.isel(chain=[0], draw=slice(_PRIOR_DRAWS)).drop_attrs()
    drawn = draws_from(model, like.sizes["draw"], rng)
    prior = drawn.assign_coords(like.coords)[[name for name in drawn.data_vars if name in like]]
    prior[weakly_held] = like[weakly_held].copy(data=weak.rvs(like[weakly_held].shape, rng))
    if pooled:
        prior["site_sd"] = site_sd(prior, used)
        own = like["coefficients"].copy(data=rng.standard_normal(like["coefficients"].shape))
        prior["coefficients"] = own * prior["site_sd"] + prior["typical"]
    return {
        "prior": prior,
        "prior_predictive": _predictive(prior, data, rng),
        "posterior_predictive": _predictive(posterior, data, rng),
        "observed_data": data[["estimate", "misfit"]],
        "log_likelihood": _log_likelihood(posterior, data),
        "log_prior": log_prior,
    }


def _parts(draws: xr.Dataset, data: xr.Dataset) -> tuple[np.ndarray, ...]:
    """By draw: the measured sites' coefficients, their errors' scale, and each misfit's spread."""
    coefficients = draws["coefficients"].to_numpy()[:, :, : data.sizes["measured_site"]]
    lack = draws["lack_of_fit"].to_numpy()[..., data["in_tail"].to_numpy().astype(int)]
    spread = np.sqrt(data["misfit_variance"].to_numpy() + lack**2)
    return coefficients, np.sqrt(draws["inflation"].to_numpy())[..., None], spread


def _predictive(draws: xr.Dataset, data: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    coefficients, scale, spread = _parts(draws, data)
    factor = np.linalg.cholesky(data["covariance"].to_numpy())
    error = np.einsum("sij,cdsj->cdsi", factor, rng.standard_normal(coefficients.shape))
    found = {"estimate": coefficients + scale * error, "misfit": rng.normal(0, spread)}
    return _labelled(found, data)


def _log_likelihood(draws: xr.Dataset, data: xr.Dataset) -> xr.Dataset:
    """A site's estimate is made from all its quantiles, so each takes an equal share of it."""
    coefficients, scale, spread = _parts(draws, data)
    factor = np.linalg.cholesky(data["covariance"].to_numpy())
    error = data["estimate"].to_numpy() - coefficients
    white = np.einsum("sij,cdsj->cdsi", np.linalg.inv(factor), error)
    by_site = (stats.norm.logpdf(white, 0, scale) - np.log(factor.diagonal(0, 1, 2))).sum(axis=-1)
    site = data["site_number"].to_numpy()
    share = (by_site / np.bincount(site))[..., site]
    return _labelled({"misfit": stats.norm.logpdf(data["misfit"], 0, spread) + share}, data)


def _labelled(values: dict[str, np.ndarray], data: xr.Dataset) -> xr.Dataset:
    variables = {name: ((*SAMPLE_DIMS, *data[name].dims), x) for name, x in values.items()}
    return xr.Dataset(variables, data[list(values)].coords)
