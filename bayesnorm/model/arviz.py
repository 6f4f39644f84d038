"""ArviZ's groups from a PyMC model, and draws as the installed ArviZ's own type.

That type is `InferenceData` before ArviZ 1.0, and then `DataTree`.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import xarray as xr

from bayesnorm.model.libraries import IN_NUMPY, az, pm, pytensor_settings

if TYPE_CHECKING:
    ArvizData: TypeAlias = xr.DataTree | az.InferenceData

_TAKES_TREES = int(az.__version__.split(".")[0]) >= 1
SAMPLE_DIMS = ("chain", "draw")


def labelled(model: pm.Model, variables: Sequence[Any], draws: Iterable[np.ndarray]) -> xr.Dataset:
    """The values of a model's `variables` by chain and draw, with its dimensions and labels."""
    dims = model.named_vars_to_dims
    group = xr.Dataset()
    for variable, values in zip(variables, draws, strict=True):
        group[variable.name] = (*SAMPLE_DIMS, *dims.get(variable.name, ())), values
    return group.assign_coords(
        {dim: np.array(model.coords.get(dim) or np.arange(n)) for dim, n in group.sizes.items()}
    )


def draws_from(model: pm.Model, count: int, random: np.random.Generator) -> xr.Dataset:
    """One chain of draws of every variable of a model that has priors alone."""
    variables = model.free_RVs + model.deterministics
    with pytensor_settings():
        draw = pm.compile([], variables, random_seed=int(random.integers(2**63)), mode=IN_NUMPY)
        drawn = zip(*(draw() for _ in range(count)), strict=True)
    return labelled(model, variables, (np.array([values]) for values in drawn))


def log_densities(model: pm.Model, posterior: xr.Dataset) -> xr.Dataset:
    """At each draw, the log prior density of each free variable that `posterior` has."""
    variables = [x for x in model.free_RVs if x.name in posterior]
    with pytensor_settings():
        densities = [pm.logp(x, posterior[x.name].to_numpy()) for x in variables]
        found = pm.compile([], densities, mode=IN_NUMPY)()
    names = [x.name for x in variables]
    return posterior[names].drop_attrs().copy(data=dict(zip(names, found, strict=True)))


class _Group(xr.Dataset):
    """A group that answers `to_dataset` as a tree's does, so one program suits both versions."""

    __slots__ = ()

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset(self.data_vars, self.coords, self.attrs)


def as_arviz(sampled: xr.DataTree, more: Mapping[str, xr.Dataset] | None = None) -> "ArvizData":
    """A copy of the `sampled` groups, and `more` groups, with the schema's names and attributes."""
    groups = {name: node.to_dataset().copy(deep=True) for name, node in sampled.children.items()}
    groups |= more or {}
    sampler = {k: x for k, x in groups["posterior"].attrs.items() if "inference_library" in k}
    groups = {name: _described(group, sampler) for name, group in groups.items()}
    if _TAKES_TREES:
        return xr.DataTree.from_dict(groups)
    named: dict[str, Any] = {n: _Group(g.data_vars, g.coords, g.attrs) for n, g in groups.items()}
    return az.InferenceData(**named)


def _described(group: xr.Dataset, sampler: dict[str, str]) -> xr.Dataset:
    numbered = {
        dim: np.arange(size) for dim, size in group.sizes.items() if dim not in group.coords
    }
    attributes = {
        "created_at": datetime.now(UTC).isoformat(),
        "creation_library": "bayesnorm",
        "creation_library_language": "Python",
        "arviz_version": az.__version__,
        "inference_library": "nutpie",
        "inference_library_version": version("nutpie"),
        "sample_dims": [dim for dim in SAMPLE_DIMS if dim in group.dims],
    }
    return group.assign_coords(numbered).assign_attrs(attributes | sampler | group.attrs)
