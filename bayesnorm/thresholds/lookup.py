"""What a threshold deploys: a way to find each trial's cut on its raw score."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.constants import LIKE_MIX
from bayesnorm.data.axis import Axis
from bayesnorm.data.roster import Unknown
from bayesnorm.io.onnx import Graph, Value
from bayesnorm.thresholds.cuts import Aim, Cuts
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.scorer import Enrolled, RawScore


class Context(NamedTuple):
    """What a check needs to know of each trial, besides its margin.

    Attributes
    ----------
    reference
        How far its score lies on the accepted side of its class's reference score.
    newcomer
        Whether its model came after the threshold was set.
    usual, coverage
        The share of its model's development trials of that class that passed the reference, and
        the share of the first models that these trials try.
    mixes
        How many times riskier these trials' models are expected to be than the first ones:
        over all (None), and by group.
    groups
        The group of the promise that it belongs to.
    highest_fnmr
        What `Lookup.highest_fnmr` gives, if the threshold states an FNMR.
    """

    reference: Floats
    newcomer: Flags
    usual: Floats | None = None
    coverage: float = 1.0
    mixes: Mapping[str | None, float] = MappingProxyType({})
    groups: pd.Categorical | None = None
    highest_fnmr: Floats | None = None

    def mix(self, group: str | None = None) -> float:
        """The entry of `mixes` for a group, or for all trials. One that is near 1 counts as 1."""
        mix = self.mixes.get(group, self.mixes.get(None, 1.0))
        return mix if max(mix, 1 / mix) >= LIKE_MIX else 1.0


class Promise(NamedTuple):
    """What a threshold was asked for, the cuts on values that keep it, and its unit of evidence."""

    aim: Aim
    cuts: Cuts
    unit: str


@dataclass(frozen=True, eq=False)
class Lookup(ABC):
    """The base of every kind of look-up. `Threshold` does all its work through these members.

    `models` has a row, with a `fingerprint`, for each model that has cuts of its own.
    """

    kind: ClassVar[str]  # of a saved file

    raw_score: RawScore
    models: pd.DataFrame

    @property
    def axis(self) -> Axis:
        return self.raw_score.axis

    @property
    def accept_if(self) -> str:
        return f"{self.raw_score.name} {'<=' if self.axis.distance else '>='} threshold"

    @abstractmethod
    def accepts(self, scores: Any, models: Any, unknown: Unknown, **columns: Any) -> Flags:
        """Decide on arrays or single values, which is quicker for one login than a table."""

    @abstractmethod
    def limits(self, trials: pd.DataFrame, unknown: Unknown) -> Floats:
        """Each trial's cut."""

    def covers(self, trials: pd.DataFrame) -> Flags:
        """Which trials get a cut without being taken as an unknown user's."""
        return np.ones(len(trials), bool)

    @abstractmethod
    def highest_fnmr(self, trials: pd.DataFrame, overall: float) -> Floats:
        """For each trial, the upper bound that was stated on the FNMR of trials like it.

        `overall` is that of the development trials.
        """

    @abstractmethod
    def context(self, trials: pd.DataFrame, unknown: Unknown) -> Context:
        """What a check needs to know of these labelled trials."""

    def shifts(self, evidence: Evidence) -> dict[str, str]:
        """A sentence for each shift since development that only this kind of look-up can see."""
        return {}

    @abstractmethod
    def enrolled_of(self, fit: Any) -> Enrolled:
        """The fit's models that this look-up can give cuts of their own."""

    @abstractmethod
    def take(self, rows: Integers) -> Self:
        """The look-up with the models in these rows alone, in this order."""

    def require_promise_for(self, rows: Integers, promise: Promise) -> None:  # noqa: B027
        """Refuse if the promise would no longer hold for the models in these rows alone."""

    @abstractmethod
    def joined(self, newcomers: Any, promise: Promise) -> Self:
        """The look-up with further rows for some of the models that `enrolled_of` gave."""

    @abstractmethod
    def exported(self) -> pd.DataFrame:
        """The rows that a system in another language needs."""

    def _with_failures(self, table: pd.DataFrame) -> pd.DataFrame:
        """An exported table, with the columns by which its reader rejects failures."""
        if self.axis.limit < np.inf:
            table["score_limit"] = self.axis.sign * self.axis.limit
        if self.axis.placeholders:
            table["failure_values"] = json.dumps(self.axis.placeholders)
        return table

    @abstractmethod
    def as_onnx(self, graph: Graph, unknown: Unknown) -> tuple[Value, Value, Value]:
        """Each trial's raw score, its cut, and whether it may pass at all, as nodes of `graph`."""

    def notes(self) -> Iterable[str]:
        """Sentences on whom the promise covers, and on models that stand out."""
        return ()

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What this kind of look-up adds to `Threshold.to_dict`."""

    @abstractmethod
    def saved(self) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
        """The settings and groups that `restore` reads."""

    @classmethod
    @abstractmethod
    def restore(cls, raw_score: RawScore, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        """The inverse of `saved`."""


AnyLookup = TypeVar("AnyLookup", bound=Lookup)
