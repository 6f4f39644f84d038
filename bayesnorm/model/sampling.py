"""NUTS through nutpie, checked by ArviZ: retried, and refused if it has not converged."""

from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
import xarray as xr

from bayesnorm.arguments import fraction, whole
from bayesnorm.errors import ConvergenceError
from bayesnorm.model.compiling import Build, Data, compiled
from bayesnorm.model.diagnosis import Convergence
from bayesnorm.model.libraries import az, nutpie

# Tuning steps, target acceptance, a multiplier of the draws, and a tree depth that bounds the wait.
_ATTEMPTS = ((300, 0.8, 1, 6), (1000, 0.95, 2, 7), (3000, 0.99, 3, 8))
_CHAINS = 4
# The parameters are few and correlated, so this gives about five times the draws' worth per second.
_LOW_RANK = (
    {"adaptation": "low_rank"}
    if "adaptation" in signature(nutpie.sample).parameters
    else {"low_rank_modified_mass_matrix": True}
)
_MOST_FOR_LOW_RANK = 64  # with more parameters, its own cost is many times the sampling's
# nutpie's statistics, and their names in ArviZ's schema.
_STATISTICS = {
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    **{name: name for name in ("diverging", "energy", "energy_error", "n_steps", "step_size")},
}


def sample(
    build: Build,
    data: Data,
    *,
    seed: int,
    draws: int = 1000,
    chains: int | None = None,
    target_accept: float | None = None,
    progress: bool = False,
) -> xr.DataTree:
    """Sample `build(data)` to convergence, or raise `ConvergenceError`.

    The model must take each entry of `data` as a `pm.Data` of that name. It is compiled once for
    each `build` and set of names, so nothing else may vary. The data's lengths may, and with them
    any dimension that a `pm.Data` has among its `dims`. Every axis of a variable needs a name.

    Chains start within one unit of zero on the unconstrained scale. A second or third attempt
    never has a lower `target_accept` than the first.
    """
    chains = _CHAINS if chains is None else whole("chains", chains, least=2)
    if target_accept is not None:
        target_accept = fraction("target_accept", target_accept)
    for attempt, (tune, acceptance, length, depth) in enumerate(_ATTEMPTS):
        if target_accept is not None:
            acceptance = max(acceptance, target_accept) if attempt else target_accept
        idata = explore(
            build,
            data,
            seed=seed + attempt,  # a stuck chain would start from the same place again
            chains=chains,
            maxdepth=depth,
            draws=draws * length,
            tune=tune,
            target_accept=acceptance,
            progress_bar=progress,
        )
        record_mixing(idata)
        if Convergence.of(idata).ok:
            return idata
    raise ConvergenceError(
        f"Sampling did not converge, even with {tune:,} tuning steps: {Convergence.of(idata)}. "
        "Look for placeholder scores and mislabelled trials, or give tighter priors."
    )


def record_mixing(idata: xr.DataTree) -> None:
    """Note the worst R-hat and effective sample size, of the values that are not constant."""
    variables = idata["posterior"].data_vars.values()
    flat = [x.values.reshape(*x.shape[:2], -1) for x in variables if x.size]
    values = np.concatenate(flat, axis=2)
    varying = np.ptp(values, axis=(0, 1)) != 0
    values = values[..., varying] if varying.any() else values
    draws = xr.Dataset({"all": (("chain", "draw", "parameter"), values)})
    with np.errstate(invalid="ignore", divide="ignore"):  # a stuck chain has no variance
        rhat = az.rhat(draws)["all"]
        bulk = az.ess(draws, method="bulk")["all"]
        tail = az.ess(draws, method="tail", prob=(0.05, 0.95))["all"]
    idata["posterior"].attrs.update(highest_rhat=rhat.values.max(), lowest_ess=np.min([bulk, tail]))


def explore(build: Build, data: Data, **settings: Any) -> xr.DataTree:
    """One run of the sampler, unchecked."""
    model = compiled(build, data)
    size = model.size(data)
    target = nutpie.compiled_pyfunc.from_pyfunc(
        size,
        make_logp_fn=lambda: model.density(data),
        make_expand_fn=lambda *_: lambda point: {"point": point},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(size,)],
        expanded_names=["point"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
    )
    adaptation = _LOW_RANK if size <= _MOST_FOR_LOW_RANK else {}
    settings = {"chains": _CHAINS, "progress_bar": False} | adaptation | settings
    # The density holds Python's global lock, so chains on more cores would only wait for it.
    sampler = nutpie.sample(target, blocking=False, cores=1, save_warmup=False, **settings)
    try:
        trace = sampler.wait()  # a blocking call would answer Ctrl-C with the draws so far
    except BaseException:
        with suppress(RuntimeError, ValueError):  # it has stopped by itself
            sampler.cancel()
        raise
    statistics = {ours: trace["sample_stats"][its] for its, ours in _STATISTICS.items()}
    posterior = model.posterior(trace["posterior"]["point"].to_numpy(), data)
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": xr.Dataset(statistics)})
