"""The priors as distributions, to draw from and to weigh draws by, without PyMC."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesnorm.arguments import Floats
from bayesnorm.model.priors import LINK_MEANS, LINK_SD, SHIFT_FREEDOM, SHIFT_SCALES

LOGNORMAL = ("spread", "nu")


def distributions(priors: Mapping[str, Floats], posterior: xr.Dataset) -> dict[str, Any]:
    """SciPy's distribution of each parameter that was sampled, given `Priors.resolve`'s numbers."""
    from scipy import stats

    def lognormal(median: Floats, sd: Floats) -> Any:
        return stats.lognorm(sd, scale=median)

    family = {"mu": stats.norm} | dict.fromkeys(LOGNORMAL, lognormal)
    found = {name: family.get(name, stats.beta)(*pair) for name, pair in priors.items()}
    found |= {name: stats.norm(mean, LINK_SD) for name, mean in LINK_MEANS.items()}
    found["shift_steps"] = stats.t(SHIFT_FREEDOM)
    return {name: prior for name, prior in found.items() if name in posterior}


def log_prior(priors: Mapping[str, Floats], posterior: xr.Dataset) -> xr.Dataset:
    """The log prior density of each sampled parameter, at each draw."""
    return xr.Dataset(
        {
            name: posterior[name].copy(data=prior.logpdf(posterior[name]))
            for name, prior in distributions(priors, posterior).items()
        }
    )


def prior_draws(
    priors: Mapping[str, Floats], like: xr.Dataset, random: np.random.Generator
) -> xr.Dataset:
    """Draws from the prior, as many as the posterior `like` has and of the same variables."""
    drawn = xr.Dataset(
        {
            name: like[name].copy(data=prior.rvs(like[name].shape, random))
            for name, prior in distributions(priors, like).items()
        }
    )
    if "shift_steps" in drawn:
        drawn["shift"] = (drawn["shift_steps"] * np.array(SHIFT_SCALES)).cumsum("hypothesis")
    return drawn.assign(s=drawn.spread * np.sqrt(1 - drawn.gamma), kappa=1 / drawn.gamma - 1)
