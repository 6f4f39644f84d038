"""The FCDT threshold surface in PyMC, for one site and for several."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayesnorm.arguments import Floats
from bayesnorm.inference.sampling import Data, sample

# In the order of the surface's terms, and in units of the impostor scores' spread.
PRIOR_SD = np.array([5.0, 3.0, 3.0, 1.5, 1.5, 1.5, 2.0, 1.0, 1.0, 1.5])
SITE_SD = np.array([0.5, 0.12, 0.12, 0.05, 0.05, 0.05, 0.15, 0.05, 0.05, 0.08])
SITE_SD_SPREAD = 0.8
LACK_OF_FIT = 0.03


def posterior(
    estimate: Floats,
    covariance: Floats,
    freedom: Floats,
    misfit: Floats,
    misfit_variance: Floats,
    misfit_kind: np.ndarray,
    *,
    seed: int,
    progress: bool,
) -> xr.DataTree:
    """Draws of each site's `coefficients`, and with several sites those of an unseen one, last."""
    sites = len(estimate)
    data = {"estimate": estimate, "covariance": covariance, "freedom": freedom}
    if sites == 1:
        data = {
            "estimate": estimate[0],
            "factor": np.linalg.cholesky(covariance[0]),
            "freedom": freedom,
        }
    data |= {"misfit": misfit, "misfit_variance": misfit_variance}
    # The sampler magnifies a difference in the last digit, and the scores' unit must not matter.
    data = {name: np.round(values, 9) for name, values in data.items()}
    data["misfit_kind"] = misfit_kind.astype(np.int32)
    build = one_site if sites == 1 else several_sites
    idata = sample(build, data, shape=sites, seed=seed, progress=progress)
    draws = idata["posterior"].to_dataset()
    if sites == 1:
        draws = draws.drop_vars("error")
        draws["coefficients"] = draws["coefficients"].expand_dims("site", axis=2)
    else:
        draws["coefficients"] = _each_site(draws, estimate, covariance, seed)
    return xr.DataTree.from_dict({"posterior": draws, "sample_stats": idata["sample_stats"]})


def one_site(data: Data) -> pm.Model:
    """estimate ~ Normal(coefficients, inflation * covariance), sampled by way of its error."""
    with _model(data) as model:
        error = pm.Normal("error", dims="term")
        shift = pt.sqrt(model["inflation"][0]) * (model["factor"] * error).sum(axis=1)
        coefficients = pm.Deterministic("coefficients", model["estimate"] + shift, dims="term")
        pm.Potential("prior", -0.5 * ((coefficients / PRIOR_SD) ** 2).sum())
    return model


def several_sites(data: Data) -> pm.Model:
    """The sites scatter about a typical one. Their own coefficients are integrated out."""
    with _model(data) as model:
        typical = pm.Normal("typical", 0, PRIOR_SD, dims="term")
        site_sd = pm.LogNormal("site_sd", np.log(SITE_SD), SITE_SD_SPREAD, dims="term")
        between = np.eye(len(SITE_SD)) * site_sd**2
        total = model["inflation"][:, None, None] * model["covariance"] + between
        estimates = pm.logp(pm.MvNormal.dist(typical, cov=total), model["estimate"])
        pm.Potential("estimates", estimates.sum())
    return model


def _model(data: Data) -> pm.Model:
    """What both models share: doubt about each covariance, and the surface's lack of fit."""
    coords = {
        "term": range(len(PRIOR_SD)),
        "measured_site": range(len(data["freedom"])),
        "part": ["bins", "tail"],
    }
    with pm.Model(coords=coords, check_bounds=False) as model:
        given = {name: pm.Data(name, values) for name, values in data.items()}
        half = pt.specify_shape(given["freedom"], len(data["freedom"])) / 2
        pm.InverseGamma("inflation", half, half, dims="measured_site")
        lack = pm.LogNormal("lack_of_fit", np.log(LACK_OF_FIT), 1, dims="part")
        variance = given["misfit_variance"] + pt.where(given["misfit_kind"], lack[1], lack[0]) ** 2
        pm.Potential("misfits", -0.5 * (pt.log(variance) + given["misfit"] ** 2 / variance).sum())
    return model


def _each_site(draws: xr.Dataset, estimate: Floats, covariance: Floats, seed: int) -> xr.DataArray:
    """Given the rest, a site's coefficients are Gaussian: a draw of the prior, moved to the data."""
    rng = np.random.default_rng(seed)
    typical, site_sd = draws["typical"].to_numpy(), draws["site_sd"].to_numpy()
    between = np.eye(len(SITE_SD)) * site_sd[..., None] ** 2
    sites = typical + site_sd * rng.standard_normal((len(estimate) + 1, *typical.shape))
    for site, inflation in enumerate(np.moveaxis(draws["inflation"].to_numpy(), -1, 0)):
        noise = rng.standard_normal(typical.shape) @ np.linalg.cholesky(covariance[site]).T
        surprise = estimate[site] - sites[site] - np.sqrt(inflation)[..., None] * noise
        total = between + inflation[..., None, None] * covariance[site]
        sites[site] += site_sd**2 * np.linalg.solve(total, surprise[..., None])[..., 0]
    return xr.DataArray(np.moveaxis(sites, 0, 2), dims=("chain", "draw", "site", "term"))
