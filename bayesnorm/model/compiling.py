"""A PyMC model as functions of its data, so that one compilation serves data of every size.

`nutpie.compile_pymc_model` fixes the number of parameters, and repeats much of its work in each
process. Here PyTensor compiles the log density with Numba, and keeps the result in its own cache.
"""

import math
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesnorm.arguments import Floats
from bayesnorm.model.arviz import labelled
from bayesnorm.model.libraries import IN_NUMPY, pm, pt, pytensor, pytensor_settings

Data = Mapping[str, np.ndarray]
Build = Callable[[Data], pm.Model]
Density = Callable[[Floats], tuple[float, Floats]]

# The data come from `model_data` functions, so their shapes agree without checks.
_IN_NUMBA = pytensor.compile.get_mode("NUMBA").including("local_remove_all_assert")
# In PyTensor 2 this rewrite, which is for sparse matrices, searches for a BLAS library and warns.
_IN_NUMBA = _IN_NUMBA.excluding("local_usmm")
# This one takes a quarter of a later process's compiling, and makes the density no faster.
_IN_NUMBA = _IN_NUMBA.excluding("local_greedy_distributor")
_compiled: dict[Hashable, "CompiledModel"] = {}


def compiled(build: Build, data: Data) -> "CompiledModel":
    """The functions of `build`'s model, compiled once in a process for data with these names."""
    key = build, *data
    with pytensor_settings():
        if key not in _compiled:
            message = "Compiling the model. The first time on a machine, this can take a minute."
            print(f"bayesnorm: {message}", file=sys.stderr, flush=True)
            _compiled[key] = CompiledModel(build(data), data)
        return _compiled[key]


class CompiledModel:
    """A model whose `pm.Data` are arguments. A point holds its unconstrained values, end to end."""

    def __init__(self, model: pm.Model, data: Data) -> None:
        self._model, self._kept = model, model.free_RVs + model.deterministics
        self._given = {model[name]: model[name].type() for name in data}
        values = model.value_vars

        self._lengths = self._function([], list(model.dim_lengths.values()), IN_NUMPY)

        by_draw = {x: pt.tensor(shape=(None, *x.type.shape)) for x in values}
        kept = pytensor.graph.vectorize_graph(model.replace_rvs_by_values(self._kept), by_draw)
        self._constrained = self._function(list(by_draw.values()), kept, IN_NUMPY)

        logp = pm.pytensorf.rewrite_pregrad(model.logp())
        gradient = pt.concatenate([part.ravel() for part in pt.grad(logp, values)])
        # PyTensor fuses long loops only if a C++ compiler is named, though Numba never runs it.
        with pytensor_settings(cxx="g++"):
            function = self._function(values, [logp, gradient], _IN_NUMBA)
        # Numba's function, unlike PyTensor's wrapper of it, has no state for threads to share.
        self._density = function.vm.jit_fn
        self.density(data)(np.zeros(self.size(data)))  # Numba compiles at the first call

    def size(self, data: Data) -> int:
        """The length of a point."""
        return sum(map(math.prod, self._shapes_with(data)))

    def density(self, data: Data) -> Density:
        """The log density and its gradient at a point. Each chain needs a function of its own."""
        current = np.empty(self.size(data))
        arguments = *self._split(current, data), *self._arrays(data)

        def evaluate(point: Floats) -> tuple[float, Floats]:
            current[:] = point
            logp, gradient = self._density(*arguments)
            return float(logp), gradient

        return evaluate

    def posterior(self, points: Floats, data: Data) -> xr.Dataset:
        """The model's free and deterministic variables, given points by chain and draw."""
        values = self._split(points.reshape(-1, points.shape[-1]), data)
        with pytensor_settings():
            found = self._constrained(*values, *self._arrays(data))
        by_chain = [x.reshape(*points.shape[:2], *x.shape[1:]) for x in found]
        return labelled(self._model, self._kept, by_chain)

    def _function(self, inputs: list[Any], outputs: list[Any], mode: Any) -> Any:
        """A function of `inputs`, and then of the data."""
        return self._model.compile_fn(
            pytensor.graph.clone_replace(outputs, self._given),
            inputs=[*inputs, *self._given.values()],
            mode=mode,
            point_fn=False,
            on_unused_input="ignore",
        )

    def _arrays(self, data: Data) -> list[np.ndarray]:
        # Numba would compile again for another type or layout.
        return [np.array(data[x.name], x.dtype, order="C") for x in self._given]

    def _shapes_with(self, data: Data) -> list[list[int]]:
        """The shape of each free variable."""
        model, dims = self._model, self._model.named_vars_to_dims
        with pytensor_settings():
            lengths = dict(zip(model.dim_lengths, self._lengths(*self._arrays(data)), strict=True))
        return [[int(lengths[dim]) for dim in dims.get(x.name, ())] for x in model.free_RVs]

    def _split(self, points: Floats, data: Data) -> list[Floats]:
        """A view of each variable's part of the last axis."""
        shapes = self._shapes_with(data)
        parts = np.split(points, np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=-1)
        return [x.reshape((*x.shape[:-1], *shape)) for x, shape in zip(parts, shapes, strict=True)]
