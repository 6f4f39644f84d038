"""NUTS through nutpie: compiled once per model shape, retried, and refused if not converged."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import xarray as xr

from bayesnorm.errors import ConvergenceError
from bayesnorm.statistics.convergence import Convergence

Data = Mapping[str, np.ndarray]

# Tuning steps, target acceptance, and a multiplier of the draws.
_ATTEMPTS = ((300, 0.8, 1), (1000, 0.95, 2), (3000, 0.99, 4))
_CHAINS = 4
_compiled: dict[Hashable, Any] = {}


def sample(
    build: Callable[[Data], pm.Model],
    data: Data,
    *,
    shape: Hashable = (),
    seed: int,
    draws: int = 1000,
    progress: bool = False,
) -> xr.DataTree:
    """Sample `build(data)` to convergence, or raise `ConvergenceError`.

    The model must take each entry of `data` as a `pm.Data` of that name. It is compiled once for
    each `build` and `shape`, so `shape` must cover all else that varies, such as parameter sizes.
    """
    for tune, acceptance, length in _ATTEMPTS:
        idata = explore(
            build,
            data,
            shape=shape,
            seed=seed,
            draws=draws * length,
            tune=tune,
            target_accept=acceptance,
            progress_bar=progress,
        )
        posterior = idata["posterior"].to_dataset()
        with np.errstate(invalid="ignore", divide="ignore"):  # a stuck chain has no variance
            rhat = _flat(az.rhat(posterior))
            ess = np.concatenate([_flat(az.ess(posterior, method=m)) for m in ("bulk", "tail")])
        idata["posterior"].attrs.update(highest_rhat=rhat.max(), lowest_ess=ess.min())
        if Convergence.of(idata).ok:
            return idata
    raise ConvergenceError(
        f"Sampling did not converge, even with {tune:,} tuning steps: {Convergence.of(idata)}. "
        "Look for placeholder scores and mislabelled trials, or give tighter priors."
    )


def explore(
    build: Callable[[Data], pm.Model], data: Data, *, shape: Hashable = (), **settings: Any
) -> xr.DataTree:
    """One run of the sampler, unchecked."""
    if (build, shape) not in _compiled:
        model = build(data)
        names = [variable.name for variable in model.free_RVs + model.deterministics]
        _compiled[build, shape] = nutpie.compile_pymc_model(model), names
    compiled, names = _compiled[build, shape]
    settings = {"chains": _CHAINS, "progress_bar": False} | settings
    trace = nutpie.sample(compiled.with_data(**data), save_warmup=False, **settings)
    tree = trace if isinstance(trace, xr.DataTree) else trace.to_datatree()
    kept = ["diverging", "energy", "logp", "n_steps", "step_size"]
    groups = {
        "posterior": tree["posterior"].to_dataset()[names],
        "sample_stats": tree["sample_stats"].to_dataset()[kept],
    }
    return xr.DataTree.from_dict({name: group.drop_attrs() for name, group in groups.items()})


def _flat(statistic: xr.Dataset) -> np.ndarray:
    return np.concatenate([np.ravel(values) for values in statistic.data_vars.values()])
