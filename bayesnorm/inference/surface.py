"""The FCDT threshold surface in PyMC. One model serves any number of sites."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayesnorm.arguments import Flags, Floats
from bayesnorm.inference.compiling import Data
from bayesnorm.inference.sampling import sample

# In the order of the surface's terms, and in units of the impostor scores' spread.
PRIOR_SD = np.array([5.0, 3.0, 3.0, 1.5, 1.5, 1.5, 2.0, 1.0, 1.0, 1.5])
SITE_SD = np.array([0.5, 0.12, 0.12, 0.05, 0.05, 0.05, 0.15, 0.05, 0.05, 0.08])
LACK_OF_FIT = 0.03
# The spreads, on the log scale, of the factor on all of SITE_SD and of that on each term.
DIVERSITY, EMPHASIS = 0.7, 0.5

# The share of each term's variance between sites that does not follow the other terms'. Samples of
# fresh models can show that sites are alike, but not that they adapt alike.
OWN_SHARE = np.array([0, 0, 0.5, 0, 0.5, 0.5, 0, 0, 0.5, 0])
# With less, a few draws diverge and sampling starts again.
_POOLED_ACCEPTANCE = 0.95
_POOLED = ["typical", "diversity", "emphasis"]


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
    unit = SITE_SD if pooled else PRIOR_SD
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


def build(data: Data) -> pm.Model:
    """Several sites' coefficients scatter about those of a typical site.

    With one site the dimension `pool` is empty, which leaves the weak prior alone.
    """
    coords = {"term": range(len(PRIOR_SD)), "part": ["bins", "tail"]}
    dims = {"pools": "pool", "freedom": "measured_site"}
    with pm.Model(coords=coords, check_bounds=False) as model:
        given = {name: pm.Data(name, values, dims=dims.get(name)) for name, values in data.items()}
        lack = pm.LogNormal("lack_of_fit", np.log(LACK_OF_FIT), 1, dims="part")
        variance = given["misfit_variance"] + pt.where(given["in_tail"], lack[1], lack[0]) ** 2
        pm.Potential("misfits", _normal(given["misfit"], variance))

        # Sites that differ much in one term tend to differ in the others.
        diversity = pm.LogNormal("diversity", 0, DIVERSITY, dims="pool")
        emphasis = pm.LogNormal("emphasis", 0, EMPHASIS, dims=("pool", "term"))
        shared = pt.sqrt(OWN_SHARE + (1 - OWN_SHARE) * pt.exp(2 * pt.log(diversity).sum()))
        factor = shared * pt.exp(pt.log(emphasis).sum(axis=0))
        _coefficients(given, _typical(given, factor), factor)
    return model


def _typical(given: dict[str, Any], factor: Any) -> Any:
    """typical ~ Normal(0, PRIOR_SD), sampled as a step from the sites' weighted mean."""
    weight = 1 / (given["variance"] + (factor * given["unit"]) ** 2)
    precision = weight.sum(axis=0) + 1 / PRIOR_SD**2
    step = pm.Flat("typical_step", dims=("pool", "term"))
    value = (weight * given["estimate"]).sum(axis=0) / precision + step / pt.sqrt(precision)
    typical = pm.Deterministic("typical", value, dims=("pool", "term"))
    jacobian = -0.5 * pt.log(precision).sum() * given["pools"].sum()
    pm.Potential("typical_prior", _normal(typical, PRIOR_SD**2) + jacobian)
    return typical.sum(axis=0)


def _coefficients(given: dict[str, Any], mean: Any, factor: Any) -> None:
    """The coefficients, and the likelihood of their estimates.

    coefficients ~ Normal(mean, factor * unit)
    estimate ~ Normal(coefficients, inflation * covariance)

    A site's trials pin some directions down and leave others to the prior, so neither a centred nor
    a non-centred form samples well. Along each eigenvector of the covariance, NUTS takes a `step`
    from about the conditional mean, in about conditional standard deviations. The model is exact.
    """
    unit, directions, half = given["unit"], given["directions"], given["freedom"] / 2
    noise = given["noise"] * pm.InverseGamma("inflation", half, half, dims="measured_site")[:, None]

    seen = (((given["estimate"] - mean) / unit)[:, :, None] * directions).sum(axis=1)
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
