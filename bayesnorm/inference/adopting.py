"""Taking on a posterior that the user sampled, from `build_model`'s model or a changed one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesnorm.data.moments import by_label
from bayesnorm.data.products import Products
from bayesnorm.errors import ConvergenceError, InputError
from bayesnorm.inference.hierarchy import model_data
from bayesnorm.inference.sampling import record_mixing
from bayesnorm.model.conjugate import Population, sample_statistics
from bayesnorm.model.diagnosis import Convergence

_SAMPLE = ("chain", "draw")
_FARTHEST = 0.25  # on the axis on which the two classes lie near -1 and +1


def adopted(given: Any, products: Products) -> xr.DataTree:
    """The `posterior` and `sample_stats` of ArviZ data, once they are known to suit `products`."""
    if not (isinstance(given, Mapping) and "posterior" in given):
        raise InputError(f"posterior must be what pm.sample returns, not a {type(given).__name__}.")
    draws, statistics, fixed = (
        _group(given, name) for name in ("posterior", "sample_stats", "constant_data")
    )
    draws = _complete(draws, fixed, products.terms)
    if not _same_scores(draws, fixed, products):
        raise InputError(
            "This posterior was sampled from other scores, or on another axis. Give fit the same "
            "trials, covariates, distance, bounds and warp as build_model."
        )
    plain = [name for name, x in statistics.items() if x.dims == _SAMPLE and x.dtype.kind in "biuf"]
    statistics = statistics[plain]
    if "diverging" not in statistics:
        statistics["diverging"] = _SAMPLE, np.zeros(draws["mu"].shape[:2], bool)
    idata = xr.DataTree.from_dict({"posterior": draws, "sample_stats": statistics}).copy(deep=True)
    record_mixing(idata)
    if not (convergence := Convergence.of(idata)).ok:
        raise ConvergenceError(
            f"This posterior has not converged: {convergence}. Sample it again with more draws, "
            "or a higher target_accept."
        )
    return idata


def _group(given: Any, name: str) -> xr.Dataset:
    if name not in given:
        return xr.Dataset()
    group = given[name]
    kept = {str(k): x for k, x in group.data_vars.items() if not str(k).endswith("__")}
    library = {k: str(x) for k, x in group.attrs.items() if k.startswith("inference_library")}
    return xr.Dataset(kept).drop_attrs().assign_attrs(library)


def _complete(draws: xr.Dataset, fixed: xr.Dataset, terms: int) -> xr.Dataset:
    """`draws` with every parameter that scoring needs. `pm.do` leaves one among the `fixed`."""
    sizes = {dim: draws.sizes.get(dim, 0) for dim in _SAMPLE}
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(Population._fields, (2,))
    shapes |= {"shift": (terms, 2)} if terms else {}
    for name, shape in shapes.items():
        if name not in draws and name in fixed:
            draws[name] = fixed[name].expand_dims(sizes).astype(float)
        if name not in draws or draws[name].shape != (*sizes.values(), *shape):
            raise InputError(
                f"The posterior needs {name!r}, with {' by '.join(map(str, shape))} values in each "
                "draw, as build_model's model has. Keep that variable, or make it a Deterministic."
            )
    positive = [draws["s"], draws["kappa"], draws["nu"], 1 - draws["rho"]]
    finite = all(np.isfinite(draws[name]).all() for name in shapes)
    if not (finite and np.min(positive) > 0 and draws["rho"].min() >= 0):
        raise InputError("In every draw, s, kappa and nu must be positive, and rho from 0 to 1.")
    return draws


def _same_scores(draws: xr.Dataset, fixed: xr.Dataset, products: Products) -> bool:
    """By the model's own data if the sampler kept them, and else by each class's mean."""
    if "row_products" in fixed:
        theirs, ours = fixed["row_products"], model_data(products, {})["row_products"]
        return theirs.shape == ours.shape and np.allclose(theirs, ours)
    means = by_label(sample_statistics(products.adjusted(np.zeros((products.terms, 2))))[0])
    return bool((abs(draws["mu"].mean(_SAMPLE) - np.nanmean(means, axis=0)) < _FARTHEST).all())
