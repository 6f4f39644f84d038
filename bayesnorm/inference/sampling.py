"""NUTS through nutpie: retried and refused if not converged."""

from collections.abc import Sequence
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
import nutpie
import pyarrow as pa
import xarray as xr

from bayesnorm.arguments import fraction, whole
from bayesnorm.errors import ConvergenceError
from bayesnorm.inference import mixing
from bayesnorm.inference.compiling import Build, Data, compiled_with
from bayesnorm.model.diagnosis import Convergence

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
    each `build`, so nothing else may vary. The data's lengths may, and with them any dimension that
    a `pm.Data` has among its `dims`.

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
    parameters = np.ascontiguousarray(np.concatenate(flat, axis=2).transpose(2, 0, 1))
    varying = np.ptp(parameters, axis=(1, 2)) != 0
    parameters = parameters[varying] if varying.any() else parameters
    with np.errstate(invalid="ignore", divide="ignore"):  # a stuck chain has no variance
        rhat, ess = mixing.rhat(parameters), mixing.ess(parameters)
    idata["posterior"].attrs.update(highest_rhat=rhat.max(), lowest_ess=ess.min())


def explore(build: Build, data: Data, **settings: Any) -> xr.DataTree:
    """One run of the sampler, unchecked."""
    compiled, names = compiled_with(build, data)
    adaptation = _LOW_RANK if compiled.n_dim <= _MOST_FOR_LOW_RANK else {}
    settings = {"chains": _CHAINS, "progress_bar": False} | adaptation | settings
    sampler = nutpie.sample(compiled, blocking=False, return_raw_trace=True, **settings)
    try:
        trace = sampler.wait()  # a blocking call would answer Ctrl-C with the draws so far
    except BaseException:
        with suppress(RuntimeError, ValueError):  # it has stopped by itself
            sampler.cancel()
        raise
    draws, statistics = trace.get_arrow_trace()
    tuning = int(_column(statistics, "tuning")[0].sum())

    def variable(chains: list[Any], name: str, shape: Sequence[int] = ()) -> xr.Variable:
        dims = compiled.dims.get(name) or [f"{name}_dim_{axis}" for axis in range(len(shape))]
        values = _column(chains, name).reshape(len(chains), chains[0].num_rows, *shape)
        return xr.Variable(("chain", "draw", *dims), values[:, tuning:])

    groups = {
        "posterior": {name: variable(draws, name, compiled.shapes[name]) for name in names},
        "sample_stats": {ours: variable(statistics, its) for its, ours in _STATISTICS.items()},
    }
    labelled = {}
    for name, group in zip(groups, map(xr.Dataset, groups.values()), strict=True):
        coords = {dim: compiled.coords.get(dim, np.arange(n)) for dim, n in group.sizes.items()}
        labelled[name] = group.assign_coords(coords)
    return xr.DataTree.from_dict(labelled)


def _column(chains: list[Any], name: str) -> np.ndarray:
    """One row for each of these Arrow batches."""
    columns = [pa.array(chain.column(name)) for chain in chains]
    flat = [column.flatten() if pa.types.is_nested(column.type) else column for column in columns]
    return np.stack([values.to_numpy(zero_copy_only=False) for values in flat])
