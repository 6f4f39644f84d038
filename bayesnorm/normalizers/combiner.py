"""From a table of trials to one LLR each: adjust every score, look it up, weigh it, and fuse."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Floats, Integers, as_scores, some
from bayesnorm.constants import FEWEST_IN_BATCH, LOW_BATCH, MOVED_COHORT
from bayesnorm.data.axis import Axis
from bayesnorm.data.columns import ONE_SYSTEM, cohort_columns, read_table
from bayesnorm.data.covariates import SHIFT, Numeric
from bayesnorm.data.partitions import is_dask
from bayesnorm.data.roster import Roster, Unknown
from bayesnorm.errors import InputError
from bayesnorm.io import storage
from bayesnorm.io.onnx import Value
from bayesnorm.model.levelling import NO_ENDS, level_in_place, levelled_in
from bayesnorm.model.warp import Warp
from bayesnorm.normalizers import tables
from bayesnorm.normalizers.adjustment import Adjustment, weighed
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.scorer import RawScore
from bayesnorm.trials import check_direction
from bayesnorm.trials.columns import SCORE_COLUMN

BySystem = Sequence[Floats] | Floats


@dataclass(frozen=True)
class Subset:
    """The LLR from some `systems`, which are positions.

    `guard` is the slope and offset of a line that caps the LLR in decisions. Under it, impostors
    pass any cut less often with these systems alone than with all of them. The LLR levels off
    beyond its `ends`, where the evidence for it runs out.
    """

    systems: Sequence[int]
    weights: Sequence[float]
    offset: float = 0.0
    guard: Sequence[float] = (1.0, 0.0)
    ends: Sequence[float] = NO_ENDS

    def llr(self, llrs: BySystem, *, guarded: bool = False) -> Floats:
        """NaN where one of the systems has no LLR."""
        first, *others = (w * llrs[k] for k, w in zip(self.systems, self.weights, strict=True))
        total = sum(others, first) + self.offset
        if guarded:
            total = np.minimum(total, self.guard[0] * total + self.guard[1])
        return self.levelled(total)

    def levelled(self, total: Floats) -> Floats:
        """`total`, levelled off beyond the ends. It may be overwritten."""
        flat, (low, high) = np.ravel(total), map(float, self.ends)
        if high < np.inf:
            tables.in_threads(lambda part: level_in_place(flat[part], low, high), len(flat))
        return flat.reshape(np.shape(total))

    def llr_in(self, llrs: Sequence[Value]) -> Value:
        """The guarded `llr`, as nodes of an ONNX graph."""
        first, *others = (
            float(w) * llrs[k] for k, w in zip(self.systems, self.weights, strict=True)
        )
        total, (slope, offset) = sum(others, first) + float(self.offset), map(float, self.guard)
        return levelled_in(total.at_most(total * slope + offset), self.ends)


def fused(subsets: Sequence[Subset], llrs: BySystem, *, guarded: bool) -> Floats:
    """Each trial's LLR from the first subset that it has all of. The first holds every system."""
    result = subsets[0].llr(llrs)
    for subset in subsets[1:]:
        if not (lacking := np.isnan(result)).any():
            break
        rows = lacking.reshape(len(result), -1).any(axis=1)  # a trial may have a row of draws
        result[rows] = subset.llr([llr[rows] for llr in llrs], guarded=guarded)
    return result


def best_choice(subsets: Sequence[Subset], llrs: BySystem) -> Floats:
    """The highest value that each trial could reach in a decision by withholding systems."""
    return np.fmax.reduce([subset.llr(llrs, guarded=True) for subset in subsets])


_COMPARED_TRIALS = 5000
_CHUNK = 2**14  # trials whose intermediate results fit in a processor's cache
# Where a system called "score" goes once that column holds the combined value.
_DISPLACED = "score_before_combining"


@dataclass(frozen=True, eq=False)
class SystemTable:
    """What scoring needs of one system. The last of its `curves` is an average model's."""

    name: str
    axis: Axis
    warp: Warp
    adjustment: Adjustment
    curves: np.ndarray

    def inputs(self, columns: pd.DataFrame, count: int) -> tuple[Floats, dict[str, np.ndarray]]:
        """Its scores and its encoded covariates. A column that is absent counts as empty."""
        scores = as_scores(repr(self.name), columns.get(self.name, np.broadcast_to(np.nan, count)))
        return np.ascontiguousarray(scores), self.adjustment.encoded(columns, count)

    def read(self, scores: Floats, codes: Integers, rows: Integers, shift: Floats) -> Floats:
        return tables.read(self.curves, self.warp.table, self.axis, scores, codes, rows, shift)

    def at(self, places: Floats, codes: Integers, rows: Integers) -> Floats:
        """The LLRs of scores that are warped already."""
        origin = np.zeros(len(places))
        shift = self.warp(origin[:1]) - places
        return tables.read(self.curves, self.warp.table, Axis(), origin, codes, rows, shift)

    def as_onnx(self, row: Value) -> tuple[Value, Value]:
        """Each trial's weighed LLR as nodes of a graph, and whether it has a score."""
        graph = row.graph
        score, known = self.axis.acquired_in(graph, self.name)
        effects = [graph.value(0.0)] * 4
        for covariate, own in self.adjustment.tabulated:
            effects = list(map(Value.__add__, effects, covariate.effects_in(graph, own)))
        shift, gain, offset, gain_range = effects
        llr = tables.read_in(
            self.curves, self.warp.applied_in(self.axis.standard_in(score)) - shift, row
        )
        gain -= llr.then("Sign") * gain_range
        return llr * (gain + (gain * gain + 1.0).then("Sqrt")) + offset, known

    def settings(self) -> dict[str, Any]:
        parts = {"axis": asdict(self.axis), "warp": asdict(self.warp)}
        return {"name": self.name, **parts, "adjustment": self.adjustment.settings()}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], curves: np.ndarray) -> Self:
        axis, warp = Axis.restore(settings["axis"]), Warp.restore(settings["warp"])
        return cls(settings["name"], axis, warp, Adjustment.restore(settings["adjustment"]), curves)


@dataclass(frozen=True, eq=False)
class Combiner(RawScore):
    """The raw score of a fit with covariates or several systems, which is the fused LLR."""

    from_matcher = False
    name = "combined LLR"

    models: pd.Index
    parts: Sequence[SystemTable]
    subsets: Sequence[Subset]

    @property
    def systems(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)

    @property
    def columns(self) -> list[str]:
        covariates = (c.name for part in self.parts for c in part.adjustment.covariates)
        return list(dict.fromkeys([*self.systems, *covariates]))

    def values(self, table: Any, unknown: Unknown = "error", *, guarded: bool = True) -> Floats:
        """Each row's LLR. For decisions it is `guarded`, and so lower where a system is absent."""
        frame = self.frame(table)
        codes, rows = self._roster.find(frame["model"], unknown)
        return self.combined(frame, codes, rows, guarded=guarded)

    def frame(self, table: Any) -> pd.DataFrame:
        """The table's rows, once it is sure that no covariate's column was forgotten."""
        frame = _undisplaced(table if self._is_ready(table) else self._read(table))
        if self.systems == ONE_SYSTEM:
            check_direction(frame[["score"]], distance=self.parts[0].axis.distance)
        for part in self.parts:
            _require_covariates(part, frame)
        return frame

    def scored(self, trials: pd.DataFrame, unknown: Unknown = "error") -> pd.DataFrame:
        kept = (
            {_DISPLACED: trials.get(_DISPLACED, trials["score"])} if "score" in self.systems else {}
        )
        trials = trials.assign(**kept, score=self.values(trials, unknown))
        trials.attrs.pop(SCORE_COLUMN, None)
        return trials

    def matcher_similarity(self, trials: Evidence) -> Floats:
        part = self.parts[0]
        scores, _ = part.inputs(_undisplaced(trials.columns), len(trials))
        return part.axis.sign * part.axis.acquired(scores)

    def require_fitted_conditions(self, trials: pd.DataFrame) -> None:
        some_trials = trials.iloc[:: len(trials) // _COMPARED_TRIALS + 1]
        people = some_trials.filter(["model", "probe_subject"]).nunique().replace(0, np.nan).min()
        for part in self.parts:
            attached = trials.columns.intersection(cohort_columns(part.name))
            for statistic in part.adjustment.covariates:
                if not (isinstance(statistic, Numeric) and statistic.name in attached):
                    continue
                values = pd.Series(statistic.encode(some_trials[statistic.name])).dropna().unique()
                if (count := min(people, len(values))) < FEWEST_IN_BATCH:
                    continue
                moved = (np.median(values) - statistic.centre) / statistic.unit
                if abs(moved) > MOVED_COHORT + LOW_BATCH / np.sqrt(count):
                    raise InputError(
                        f"The {statistic.name} of these trials lies {abs(moved):.1f} standard "
                        "deviations from the fitted trials', so the promise does not cover them. "
                        "If the matcher or the recordings have changed, score the cohort anew and "
                        "fit again."
                    )

    def combined(
        self, columns: pd.DataFrame, codes: Integers, rows: Integers, *, guarded: bool
    ) -> Floats:
        """`values`, for the models in `rows[codes]`."""
        out, inputs = (
            np.empty(len(codes)),
            [(x, *x.inputs(columns, len(codes))) for x in self.parts],
        )

        def fill(span: slice) -> None:
            for start in range(span.start, span.stop, _CHUNK):
                chunk, llrs = slice(start, min(start + _CHUNK, span.stop)), []
                for part, scores, encoded in inputs:
                    effects = part.adjustment.effects(encoded, chunk)
                    acquired = part.axis.acquired(scores[chunk])
                    llr = part.read(acquired, codes[chunk], rows, effects[SHIFT])
                    llrs.append(weighed(llr, effects))
                out[chunk] = fused(self.subsets, llrs, guarded=guarded)

        tables.in_threads(fill, len(out))
        return out

    def take(self, models: pd.Index) -> Self:
        rows = np.append(self.models.get_indexer(models), -1)
        return self._with(models, (part.curves[rows] for part in self.parts))

    def joined(self, other: Self) -> Self:
        pairs = zip(self.parts, other.parts, strict=True)
        curves = (np.concatenate([a.curves[:-1], b.curves[:-1], a.curves[-1:]]) for a, b in pairs)
        return self._with(self.models.append(other.models), curves)

    @property
    def codes(self) -> set[tuple[str, float]]:
        pairs = zip(self.systems, self.parts, strict=True)
        return {(name, code) for name, part in pairs for code in part.axis.placeholders}

    def with_codes_of(self, other: Self) -> Self:
        pairs = zip(self.parts, other.parts, strict=True)
        parts = [
            replace(own, axis=own.axis.with_codes(new.axis.placeholders)) for own, new in pairs
        ]
        return replace(self, parts=parts)

    def as_onnx(self, row: Value) -> tuple[Value, Value]:
        llrs, present = zip(*(part.as_onnx(row) for part in self.parts), strict=True)
        result, known = row.graph.value(0.0), row.graph.value(False)
        for subset in reversed(self.subsets):
            whole = row.graph.value(True)
            for system in subset.systems:
                whole &= present[system]
            result, known = whole.choose(subset.llr_in(llrs), result), known | whole
        for part in self.parts:
            known &= part.adjustment.fitted_cohort_in(row.graph)
        return result, known

    def saved(self) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
        parts, subsets = [part.settings() for part in self.parts], list(map(asdict, self.subsets))
        curves = ("system", "curve", "coefficient"), np.array([part.curves for part in self.parts])
        group = storage.as_group({"id": self.models}).assign(curves=curves)
        return {"parts": parts, "subsets": subsets}, {"combiner": group}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], tree: xr.DataTree) -> Self:
        group = tree["combiner"]
        parts = list(map(SystemTable.restore, settings["parts"], np.asarray(group["curves"])))
        subsets = [Subset(**subset) for subset in settings["subsets"]]
        return cls(Axis(), pd.Index(storage.as_frame(group)["id"]), parts, subsets)

    def _with(self, models: pd.Index, curves: Iterable[np.ndarray]) -> Self:
        parts = [replace(part, curves=own) for part, own in zip(self.parts, curves, strict=True)]
        return replace(self, models=models, parts=parts)

    def _is_ready(self, table: Any) -> bool:
        """Whether a frame can be used as it is, which saves most of the time."""
        if not (isinstance(table, pd.DataFrame) and table.columns.is_unique and "model" in table):
            return False
        return all(name in table and table[name].dtype.kind == "f" for name in self.systems)

    def _read(self, source: Any) -> pd.DataFrame:
        return read_table(
            source.compute() if is_dask(source) else source, self.systems, labelled=False
        )

    @cached_property
    def _roster(self) -> Roster:
        return Roster(self.models)


def _undisplaced(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(score=frame[_DISPLACED]) if _DISPLACED in frame else frame


def _require_covariates(part: SystemTable, frame: pd.DataFrame) -> None:
    part.adjustment.require_fitted_cohort(frame)
    absent = [c.name for c in part.adjustment.covariates if c.name not in frame]
    if absent and part.name in frame and frame[part.name].notna().any():
        attach = (
            "Add them with bn.cohort.attach (bayesnorm attach), for the same systems (--systems)"
        )
        remedy = attach if absent[0] in cohort_columns(part.name) else "Add it"
        raise InputError(
            f"This fit needs the column {some(absent)}, which the trials lack. {remedy}. An empty "
            "cell is allowed, and counts against the trial."
        )


def restore_raw_score(settings: Mapping[str, Any], tree: xr.DataTree) -> RawScore:
    """The inverse of `RawScore.saved`."""
    if "parts" in settings:
        return Combiner.restore(settings, tree)
    return RawScore(Axis.restore(settings["axis"]))
