"""Cuts by password length and training frames, for models that adapt."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers, as_scores, some
from bayesnorm.constants import LIKE_LENGTH
from bayesnorm.data.columns import SIZES, sizes_of
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import InputError
from bayesnorm.fcdt.enrolled_cuts import EnrolledModels, offsets_of, replayed_shifts
from bayesnorm.fcdt.grid import ROUNDING, Table, locate, paired, sizes
from bayesnorm.fcdt.scorer import SurfaceScorer
from bayesnorm.fcdt.stages import FNMR_COLUMNS, Trend, fnmr_by_stage, with_drift
from bayesnorm.fcdt.surface import coordinates
from bayesnorm.fcdt.trials import UNNAMED, UNSEEN, sized_trials
from bayesnorm.io import storage
from bayesnorm.io.onnx import Graph, Value
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.groups import group_labels, has_columns
from bayesnorm.thresholds.lookup import Context, Lookup, Promise
from bayesnorm.thresholds.scorer import RawScore
from bayesnorm.trials import as_ids, is_genuine
from bayesnorm.trials.writing import as_json


@dataclass(frozen=True, eq=False)
class GridLookup(Lookup):
    """The look-up of an FCDT rule.

    Attributes
    ----------
    models, offsets
        The table of `EnrolledModels`, and how far those models' cuts lie from the surface's, by
        model, layer and node of y.
    cuts
        The surface's cuts, with a layer for each of the `groups` and a last one for other trials.
    reference
        By label, scores that a fifth of the impostor and half of the genuine trials passed.
    floor
        The laxest raw cut, which still rejects the worst score.
    site, other_sites
        Whose trials this is for, and the fit's other sites.
    findings
        What the development trials showed under these cuts, in JSON's types.
    """

    kind = "fcdt-rule"

    offsets: Floats
    cuts: Table
    reference: Table
    floor: float
    by: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    site: str = UNNAMED
    other_sites: tuple[str, ...] = ()
    findings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, raw_score: RawScore, cuts: Table, reference: Table, **settings: Any) -> Self:
        """The surface's cuts, with no enrolled model."""
        models = pd.DataFrame(
            {"password_length": 0.0, "cohort": 0, "fingerprint": np.uint64(0)},
            pd.Index([], object, name="model"),
        )
        offsets = np.zeros((0, len(cuts.values), len(cuts.y)))
        return cls(raw_score, models, offsets, cuts, reference, **settings)

    def at(self, length: Any, frames: Any, model: Any = None, group: Any = None) -> Any:
        """The raw cut. A model or a group that is not known here gets the general one."""
        layer = -1 if group is None else _rows(self._groups, group)
        rows = -1 if model is None else _rows(self.models.index, model)
        if type(layer) is not int or type(rows) is not int:
            asked = *sizes(length, frames), layer, rows
            try:
                length, frames, layer, rows = np.broadcast_arrays(*asked)
            except ValueError as error:
                raise InputError(
                    "model and group must have shapes that match the sizes."
                ) from error
        limit = self.cuts.at(length, frames, layer)
        if not len(self.models) or (type(rows) is int and rows < 0):
            return limit
        limit = limit + self._offset(rows, layer, *sizes(length, frames))
        limit = (np.minimum if self.axis.distance else np.maximum)(limit, self.floor)
        return limit if limit.ndim else float(limit)

    def accepts(self, scores: Any, models: Any, unknown: Unknown, **columns: Any) -> Flags:
        where = [columns.pop(name, None) for name in SIZES]
        where += [columns.pop("model", models), columns.pop("group", None)]
        if columns or where[0] is None or where[1] is None:
            raise InputError(
                "Give scores with both password_length and training_frames, and optionally model "
                "and group; or a table alone."
            )
        scores, *where = paired(scores, *where)
        limit, one_login = self.at(*where), isinstance(scores, float) and abs(scores) < np.inf
        given: Any = self.axis.acquired(scores if one_login else as_scores("given", scores))
        try:
            return given <= limit if self.axis.distance else given >= limit
        except ValueError:
            raise InputError(
                "scores must have a shape that matches the lengths and frames."
            ) from None

    def limits(self, trials: pd.DataFrame, unknown: Unknown) -> Floats:
        self._require_site(trials)
        scored = sized_trials(trials, labelled=False)["score"].notna().to_numpy()
        rows = trials if scored.all() else trials[scored]
        limit = np.full(len(trials), np.nan)
        limit[scored] = self.at(*sizes_of(rows), rows["model"].array, self._labels(rows))
        return limit

    def highest_fnmr(self, trials: pd.DataFrame, overall: float) -> Floats:
        """The highest bound at each trial's stage, for models with a cohort or without."""
        stages = pd.DataFrame(self.findings.get("fnmr_by_stage"), columns=FNMR_COLUMNS)
        y = coordinates(*sizes_of(trials))[1]
        each = [
            np.interp(y, np.log(rows["frames_per_length"]), rows["upper"])
            for _, rows in stages.groupby("cohort")
        ]
        return np.max(each or [np.full(len(trials), overall)], axis=0)

    def context(self, trials: pd.DataFrame, unknown: Unknown) -> Context:
        past = self.axis.acquired(trials["score"].to_numpy()).copy()
        scored = ~np.isnan(past)
        layer = np.minimum(is_genuine(trials)[scored], len(self.reference.values) - 1)
        past[scored] -= self.reference.at(*sizes_of(trials.loc[scored, list(SIZES)]), layer)
        newcomers = np.ones(len(trials), bool)
        return Context(self.axis.sign * past, newcomers, groups=self._labels(trials))

    def shifts(self, evidence: Evidence) -> dict[str, str]:
        if not evidence.has("fmr"):
            return {}
        now, before = (
            Trend.of(evidence.with_values(evidence.residual)),
            self.findings.get("trend", ()),
        )
        return {"adaptation": found} if (found := now.unlike(Trend(*before))) else {}

    def enrolled_of(self, fit: Any) -> EnrolledModels:
        return EnrolledModels.of(fit.surfaces, self.site, fit.cohorts)

    def take(self, rows: Integers) -> Self:
        return replace(self, models=self.models.iloc[rows], offsets=self.offsets[rows])

    def joined(self, newcomers: EnrolledModels, promise: Promise) -> Self:
        models = pd.concat([self.models, newcomers.table]) if len(self.models) else newcomers.table
        offsets = np.concatenate([self.offsets, offsets_of(newcomers, promise, self.groups)])
        size, known = (
            int(np.bincount(models["cohort"]).argmax()),
            self.findings.get("fnmr_by_stage"),
        )
        findings = self.findings
        if known and all(row["cohort"] != size for row in known):
            trials, shift = replayed_shifts(newcomers.surfaces.replay, size, promise)
            margins = self.held_out_margins(trials, newcomers.surfaces.scorer(self.site))
            rows = fnmr_by_stage(margins.with_values(margins.value - shift), promise.aim, size)
            findings = findings | {"fnmr_by_stage": [x for x in known if not x["cohort"]] + rows}
        return replace(self, models=models, offsets=offsets, findings=findings)

    def held_out_margins(self, trials: Evidence, scorer: SurfaceScorer) -> Evidence:
        """Development trials valued by how far their strictness exceeds the surface's cuts."""
        where = sizes_of(trials.columns)
        limits = self.at(*where, group=self._labels(trials.columns))
        return with_drift(trials.with_values(trials.value - scorer.strictness(limits, *where)))

    def exported(self, asked: tuple[Floats, Floats] | None = None) -> pd.DataFrame:
        """The cuts at the grid's nodes, then each enrolled model's; or those at `asked` sizes."""
        if asked:
            length, frames = (x.ravel() for x in asked)
            model, ratio = np.full(len(length), "", object), frames / length
        else:
            lengths = pd.concat(
                [
                    pd.Series(np.exp(self.cuts.x), [""] * len(self.cuts.x)),
                    self.models["password_length"],
                ]
            )
            ratio, lengths = (
                np.tile(np.exp(self.cuts.y), len(lengths)),
                lengths.repeat(len(self.cuts.y)),
            )
            model, length = lengths.index.to_numpy(object), lengths.to_numpy()
            frames = length * ratio
        columns = {
            **({"model": model} if model.any() else {}),
            "password_length": length,
            "frames_per_length": ratio,
            "training_frames": frames,
        }
        parts = [
            pd.DataFrame(({"group": group} if self.by else {}) | columns).assign(
                threshold=self.at(length, frames, model, group)
            )
            for group in (*self.groups, "")
        ]
        table = pd.concat(parts, ignore_index=True).assign(accept_if=self.accept_if)
        table = self._with_failures(table)
        if self.site != UNNAMED:
            table["site"] = self.site
        return table.assign(model_json=as_json(pd.Index(table["model"]))) if model.any() else table

    def as_onnx(self, graph: Graph, unknown: Unknown) -> tuple[Value, Value, Value]:
        cuts, nodes = self.cuts, len(self.cuts.y)
        score, known = self.axis.acquired_in(graph, "score")
        length, frames = (graph.input(name, float) for name in SIZES)
        x, layer = length.then("Log"), graph.value(0)
        across, x_inside = _position(x, cuts.x)
        up, y_inside = _position((frames / length).then("Log"), cuts.y)
        if self.by:
            layer = graph.input("group", object).among(self.groups, len(self.groups))
        step, table = (
            across.then("Floor").clipped(0, len(cuts.x) - 2),
            graph.value(cuts.values.ravel()),
        )
        first = (layer * len(cuts.x) + step.cast(np.int64)) * nodes
        left, right = (up.interpolated(table, first + k, nodes - 1) for k in (0, nodes))
        limit = left + (across - step) * (right - left)
        if len(self.models):
            row = graph.input("model", object).among(self.models.index, -1)
            alike = (x - row.into(np.log(self._lengths))).then("Abs") <= np.log(LIKE_LENGTH)
            first = (row.at_least(0) * len(cuts.values) + layer) * nodes
            offset = up.interpolated(graph.value(self.offsets.ravel()), first, nodes - 1)
            limit += ((row >= 0) & alike).choose(offset, 0.0)
        limit = (limit.at_most if self.axis.distance else limit.at_least)(float(self.floor))
        return score, limit, known & x_inside & y_inside

    def to_dict(self) -> dict[str, Any]:
        return {
            "accept_if": self.accept_if,
            "fnmr_by_stage": deepcopy(self.findings.get("fnmr_by_stage", [])),
            "enrolled_models": len(self.models),
        }

    def saved(self) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
        names = "floor", "by", "groups", "site", "other_sites", "findings"
        grid = {
            "x": ("i", self.cuts.x),
            "y": ("j", self.cuts.y),
            "threshold": (("group", "i", "j"), self.cuts.values),
            "reference": (("label", "i", "j"), self.reference.values),
        }
        groups = {"grid": xr.Dataset(grid)}
        if len(self.models):
            offsets = ("row", "group", "j"), self.offsets
            groups["own"] = storage.as_group(self.models.reset_index()).assign(offsets=offsets)
        return {name: getattr(self, name) for name in names}, groups

    @classmethod
    def restore(cls, raw_score: RawScore, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        x, y, cuts, marks = (
            np.asarray(tree["grid"][n]) for n in ("x", "y", "threshold", "reference")
        )
        given: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in settings.items()}
        lookup = cls.of(raw_score, Table(x, y, cuts), Table(x, y, marks), **given)
        if "own" not in tree.children:
            return lookup
        models = storage.as_frame(tree["own"]).set_index("model")
        return replace(lookup, models=models, offsets=np.asarray(tree["own"]["offsets"]))

    def _offset(self, rows: Any, layer: Any, length: Floats, frames: Floats) -> Floats:
        """The models' `offsets` at these sizes: zero for row -1, and for another password."""
        j, up = locate(self.cuts.y, coordinates(length, frames)[1])
        low, high = self.offsets[rows, layer, j], self.offsets[rows, layer, j + 1]
        alike = np.abs(np.log(length / self._lengths[rows])) <= np.log(LIKE_LENGTH)
        return np.where((rows >= 0) & alike, low + up * (high - low), 0)

    @cached_property
    def _lengths(self) -> Floats:
        return self.models["password_length"].to_numpy()

    @cached_property
    def _groups(self) -> pd.Index:
        return pd.Index(self.groups, object)

    def _labels(self, trials: pd.DataFrame) -> pd.Categorical | None:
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


def _position(value: Value, nodes: Floats) -> tuple[Value, Value]:
    """Each value's position along the `nodes`, as `locate` finds it, and whether it is in range."""
    inside = (value >= nodes[0] - ROUNDING) & (value <= nodes[-1] + ROUNDING)
    value = inside.choose(value, nodes[0])
    parts = (((value - low) / (high - low)).clipped(0, 1) for low, high in pairwise(nodes))
    return sum(parts, value.graph.value(0.0)), inside
