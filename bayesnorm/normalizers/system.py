"""One matcher's part in a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import xarray as xr

from bayesnorm.data.axis import Axis
from bayesnorm.data.columns import ONE_SYSTEM
from bayesnorm.normalizers.adjustment import Adjustment
from bayesnorm.normalizers.classical import ClassicalMethod
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.method import Method


@dataclass(frozen=True, eq=False)
class System:
    """A score column by `name`, the `method` that normalises it, and its covariates' effects."""

    name: str
    method: Method
    adjustment: Adjustment = field(default_factory=Adjustment)

    def settings(self) -> dict[str, Any]:
        method, adjustment = self.method.all_settings(), self.adjustment.settings()
        return {"name": self.name, "method": method, "adjustment": adjustment}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], tree: xr.DataTree) -> Self:
        own = settings["method"]
        kind = BayesMethod if own["method"] == "bayes" else ClassicalMethod
        method = kind.restore(Axis.restore(own["axis"]), own, tree)
        return cls(settings["name"], method, Adjustment.restore(settings["adjustment"]))


def are_combined(systems: Sequence[System]) -> bool:
    """Whether a trial's LLR needs more than its model and the one column `score`."""
    return tuple(x.name for x in systems) != ONE_SYSTEM or bool(systems[0].adjustment.covariates)
