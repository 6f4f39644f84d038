"""Cuts by password length and training frames, for models that adapt."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Floats, some
from bayesnorm.data.axis import Axis
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import InputError
from bayesnorm.fcdt.cohorts import LIKE_LENGTH
from bayesnorm.fcdt.grid import Table, locate, sizes
from bayesnorm.fcdt.surface import coordinates
from bayesnorm.fcdt.trials import SIZES, UNNAMED, UNSEEN, sized_trials, sizes_of
from bayesnorm.io import storage
from bayesnorm.thresholds.groups import group_labels, has_columns
from bayesnorm.thresholds.lookup import Context
from bayesnorm.trials import as_ids, is_genuine
from bayesnorm.trials.writing import as_json


@dataclass(frozen=True, eq=False)
class OwnCuts:
    """How far enrolled models' thresholds lie from the surface's, by model, group and node of y.

    `models` has each one's `password_length`, `cohort` size, `hash` and scores' `fingerprint`.
    """

    models: pd.DataFrame
    offsets: Floats

    def at(self, rows: Any, group: Any, length: Floats, frames: Floats, nodes: Floats) -> Floats:
        """Zero for row -1, and for another password than the enrolled one."""
        j, up = locate(nodes, coordinates(length, frames)[1])
        low, high = self.offsets[rows, group, j], self.offsets[rows, group, j + 1]
        alike = np.abs(np.log(length / self._lengths[rows])) <= np.log(LIKE_LENGTH)
        return np.where((rows >= 0) & alike, low + up * (high - low), 0)

    @cached_property
    def _lengths(self) -> Floats:
        return self.models["password_length"].to_numpy()


@dataclass(frozen=True, eq=False)
class GridLookup:
    """A `Lookup` whose `cuts` have a layer for each of the `groups`, and a last for other trials.

    Attributes
    ----------
    reference
        By label, scores that a fifth of the impostor and half of the genuine trials passed.
    floor
        The laxest raw cut, which still rejects the worst score.
    site, other_sites
        Whose trials this is for, and the fit's other sites.
    findings
        What the development trials showed under these cuts, in JSON's types.
    """

    cuts: Table
    reference: Table
    axis: Axis
    floor: float
    by: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    site: str = UNNAMED
    other_sites: tuple[str, ...] = ()
    findings: dict[str, Any] = field(default_factory=dict)
    own: OwnCuts | None = None

    @property
    def distance(self) -> bool:
        return self.axis.distance

    @property
    def accept_if(self) -> str:
        return f"score {'<=' if self.distance else '>='} threshold"

    def at(self, length: Any, frames: Any, model: Any = None, group: Any = None) -> Any:
        """The raw cut. A model or a group that is not known here gets the general one."""
        layer = -1 if group is None else _rows(self._groups, group)
        rows = -1 if model is None else _rows(self._models, model)
        if type(layer) is not int or type(rows) is not int:
            asked = *sizes(length, frames), layer, rows
            try:
                length, frames, layer, rows = np.broadcast_arrays(*asked)
            except ValueError as error:
                raise InputError(
                    "model and group must have shapes that match the sizes."
                ) from error
        limit = self.cuts.at(length, frames, layer)
        if self.own is None or (type(rows) is int and rows < 0):
            return limit
        limit = limit + self.own.at(rows, layer, *sizes(length, frames), self.cuts.y)
        limit = (np.minimum if self.distance else np.maximum)(limit, self.floor)
        return limit if limit.ndim else float(limit)

    def margins(self, trials: pd.DataFrame, unknown: Unknown = "average") -> Floats:
        self._require_site(trials)
        scored = sized_trials(trials, labelled=False)["score"].notna().to_numpy()
        rows = trials if scored.all() else trials[scored]
        limit = np.full(len(trials), np.nan)
        limit[scored] = self.at(*sizes_of(rows), rows["model"].array, self.labels(rows))
        return self.axis.sign * (self.axis.acquired(trials["score"].to_numpy()) - limit)

    def context(self, trials: pd.DataFrame, unknown: Unknown = "average") -> Context:
        past = self.axis.acquired(trials["score"].to_numpy()).copy()
        scored = ~np.isnan(past)
        layer = np.minimum(is_genuine(trials)[scored], len(self.reference.values) - 1)
        past[scored] -= self.reference.at(*sizes_of(trials.loc[scored, list(SIZES)]), layer)
        newcomers = np.ones(len(trials), bool)
        return Context(self.axis.sign * past, newcomers, groups=self.labels(trials))

    def table(self, asked: tuple[Floats, Floats] | None = None) -> pd.DataFrame:
        """The cuts at the grid's nodes, then each enrolled model's; or those at `asked` sizes."""
        length, ratio = np.meshgrid(np.exp(self.cuts.x), np.exp(self.cuts.y), indexing="ij")
        length, frames = (x.ravel() for x in asked or (length, length * ratio))
        model = np.full(len(length), "", object)
        if self.own is not None and asked is None:
            lengths = self.own.models["password_length"].repeat(len(self.cuts.y))
            own_frames = lengths * np.tile(ratio[0], len(self.own.models))
            length, frames = np.r_[length, lengths], np.r_[frames, own_frames]
            model, ratio = (
                np.r_[model, lengths.index],
                np.r_[ratio.ravel(), np.tile(ratio[0], len(self.own.models))],
            )
        columns = {
            **({"model": model} if model.any() else {}),
            "password_length": length,
            "frames_per_length": frames / length if asked else ratio.ravel(),
            "training_frames": frames,
        }
        parts = [
            pd.DataFrame(({"group": group} if self.by else {}) | columns).assign(
                threshold=self.at(length, frames, model, group)
            )
            for group in (*self.groups, "")
        ]
        table = pd.concat(parts, ignore_index=True).assign(accept_if=self.accept_if)
        if self.axis.bounds:
            table["score_limit"] = self.axis.bounds[not self.distance]
        if self.site != UNNAMED:
            table["site"] = self.site
        return table.assign(model_json=as_json(pd.Index(table["model"]))) if model.any() else table

    def saved(self) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
        names = "floor", "by", "groups", "site", "other_sites", "findings"
        settings = {name: getattr(self, name) for name in names} | {"axis": asdict(self.axis)}
        grid = {
            "x": ("i", self.cuts.x),
            "y": ("j", self.cuts.y),
            "threshold": (("group", "i", "j"), self.cuts.values),
            "reference": (("label", "i", "j"), self.reference.values),
        }
        groups = {"grid": xr.Dataset(grid)}
        if self.own is not None:
            offsets = ("row", "group", "j"), self.own.offsets
            groups["own"] = storage.as_group(self.own.models.reset_index()).assign(offsets=offsets)
        return settings, groups

    @classmethod
    def restore(cls, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        x, y, cuts, marks = (
            np.asarray(tree["grid"][n]) for n in ("x", "y", "threshold", "reference")
        )
        given: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in settings.items()}
        if "own" in tree.children:
            models = storage.as_frame(tree["own"]).set_index("model")
            given["own"] = OwnCuts(models, np.asarray(tree["own"]["offsets"]))
        axis = Axis.restore(given.pop("axis"))
        return cls(Table(x, y, cuts), Table(x, y, marks), axis, **given)

    @cached_property
    def _models(self) -> pd.Index:
        return pd.Index([], object) if self.own is None else self.own.models.index

    @cached_property
    def _groups(self) -> pd.Index:
        return pd.Index(self.groups, object)

    def labels(self, trials: pd.DataFrame) -> pd.Categorical | None:
        """Each trial's group, if the cuts are by group and the trials say."""
        return group_labels(trials, self.by) if self.by and has_columns(trials, self.by) else None

    def _require_site(self, trials: pd.DataFrame) -> None:
        if "site" not in trials:
            return
        sites = as_ids(trials["site"], missing_ok=True).remove_unused_categories()
        named = self.site not in (UNNAMED, UNSEEN)
        foreign = [
            x for x in sites.categories if (named and x != self.site) or x in self.other_sites
        ]
        if foreign:
            whose = (
                "sites that its fit has not seen" if self.site == UNSEEN else f"site {self.site!r}"
            )
            raise InputError(
                f"This rule is for {whose}, and these trials come from {some(foreign, 3)}. Give "
                "each site's trials to its own rule: fcdt.threshold(..., site=NAME) (--site NAME)."
            )
        if (named or self.other_sites) and (sites.codes < 0).any():
            raise InputError("Some of these trials have no site. Fill it in, or leave them out.")


def _rows(known: pd.Index, ids: Any) -> Any:
    """Where each id stands among the `known`, or -1."""
    if isinstance(ids, str):
        return int(known.get_loc(ids)) if ids in known else -1
    shape = np.shape(ids)
    flat = as_ids(ids if len(shape) == 1 else np.ravel(np.asarray(ids, object)), missing_ok=True)
    return np.append(known.get_indexer(flat.categories), -1)[flat.codes].reshape(shape)
