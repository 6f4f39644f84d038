"""The hierarchical normaliser: log ratios of posterior-predictive densities."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesnorm.arguments import Floats, Integers
from bayesnorm.data.axis import Axis
from bayesnorm.data.block import Block
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments, by_label
from bayesnorm.model.conjugate import Population, cell_posteriors
from bayesnorm.model.held_out import HeldOut
from bayesnorm.model.warp import Warp
from bayesnorm.normalizers import tables
from bayesnorm.normalizers.method import Method
from bayesnorm.normalizers.ratios import Ratios


@dataclass(frozen=True, eq=False)
class BayesMethod(Method):
    """`population` is the posterior's median, and `mixture` stands for all its draws.

    `recalibration` has the weights for a model without genuine scores, and for one with some.
    """

    warp: Warp
    mixture: tables.Mixture
    idata: xr.DataTree
    priors: dict[str, Floats]
    recalibration: Floats | None = None

    @classmethod
    def learn(
        cls, axis: Axis, warp: Warp, moments: Moments, idata: xr.DataTree, priors: dict[str, Floats]
    ) -> Self:
        draws = Population.of_posterior(idata["posterior"])
        typical = Population(*np.median(draws, axis=1))
        mixture = tables.Mixture.condense(draws, typical, moments)
        return cls("bayes", axis, typical, warp, mixture, idata, priors)

    @cached_property
    def draws(self) -> Population:
        return Population.of_posterior(self.idata["posterior"])

    def values(self, scores: Floats) -> Floats:
        return self.warp.values(self.axis.standard(scores))

    def place(self, scores: Floats) -> Floats:
        return self.warp(self.axis.standard(scores))

    def scores(self, places: Floats) -> Floats:
        return self.axis.score(self.warp.inverse(places))

    def moments(self, block: Block, values: Floats) -> Moments:
        return self.warp.moments(block, self.axis.standard(block.score), values)

    def curves(self, moments: Moments, block: Block | None = None) -> np.ndarray:
        return self.recalibrated(tables.tabulate(self.mixture, self.population, moments), moments)

    def recalibrated(self, curves: np.ndarray, moments: Moments) -> np.ndarray:
        """The curves of the models of `moments`, given their posterior-predictive ones."""
        if self.recalibration is None:
            return curves
        impostor = cell_posteriors(self.population, moments).by_label().select((..., IMPOSTOR))
        return tables.recalibrated(curves, impostor, has_genuine(moments), self.recalibration)

    def read(self, curves: np.ndarray, scores: Floats, codes: Integers, rows: Integers) -> Floats:
        return tables.read(curves, self.warp.table, self.axis, scores, codes, rows)

    def held_out(self, trials: HeldOut, read: Callable[[Floats], Floats]) -> Floats:
        return self.held_out_ratios(trials, read).recalibrated(self.recalibration)

    def held_out_ratios(
        self, trials: HeldOut, read: Callable[[Floats], Floats], shift: Floats | float = 0.0
    ) -> Ratios:
        """`held_out` before recalibration, where `read` takes `shift` off each warped score.

        Leaving a cluster out changes its own class's density, and next to nothing else.
        """
        without, values = trials.predictive(self.population)
        llr, values = read(self.later_scores(trials, values)), values - shift
        fitted, genuine = cell_posteriors(self.population, trials.moments), trials.genuine
        both, kind = (
            fitted.by_label().select(trials.model),
            has_genuine(trials.moments)[trials.model],
        )
        impostor = both.select((..., IMPOSTOR))
        deviate = (values - impostor.location) / impostor.scale
        llr = Ratios(llr, deviate, values, kind).restored(self.recalibration)
        # Beyond a class's own mean, on its safe side, the curve is a repair rather than a ratio.
        inner = np.maximum(values, impostor.location)
        inner = np.where(genuine, np.minimum(inner, both.location[:, GENUINE]), inner)
        gain = fitted.select(trials.cell).log_density(inner) - without.log_density(inner)
        deviate = np.where(genuine, deviate, (values - without.location) / without.scale)
        return Ratios(llr + np.where(genuine, -gain, gain), deviate, values, kind)

    def settings(self) -> dict[str, Any]:
        priors = {name: pairs.tolist() for name, pairs in self.priors.items()}
        weights = None if self.recalibration is None else self.recalibration.tolist()
        return {"warp": asdict(self.warp), "priors": priors, "recalibration": weights}

    def groups(self) -> dict[str, Any]:
        mixture = self.mixture.draws._asdict() | {"weight": self.mixture.weight}
        return {
            "idata": self.idata,
            "mixture": xr.Dataset({k: (("draw", "label"), v) for k, v in mixture.items()}),
        }

    @classmethod
    def restore(cls, axis: Axis, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        saved, typical = tree["mixture"], Population(*np.array(settings["population"]))
        mixture = tables.Mixture(Population.of_posterior(saved), np.asarray(saved["weight"]))
        groups = {name: group.to_dataset() for name, group in tree["idata"].children.items()}
        priors = {name: np.array(pairs) for name, pairs in settings["priors"].items()}
        warp = Warp.restore(settings["warp"])
        weights = settings["recalibration"] and np.array(settings["recalibration"])
        idata = xr.DataTree.from_dict(groups)
        return cls("bayes", axis, typical, warp, mixture, idata, priors, weights)


def has_genuine(moments: Moments) -> Integers:
    """By model, 1 if it has genuine scores and otherwise 0."""
    return (by_label(moments.trials)[:, GENUINE] > 0).astype(np.intp)
