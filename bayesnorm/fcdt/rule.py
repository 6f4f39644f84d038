"""A deployable FCDT rule: one threshold for each password length and count of training frames."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesnorm.arguments import FilePath, Flags, Floats, as_scores
from bayesnorm.data.columns import read_log
from bayesnorm.display import aligned, as_html
from bayesnorm.errors import InputError
from bayesnorm.fcdt.cohorts import Cohorts
from bayesnorm.fcdt.enrolled_cuts import Promise, extended
from bayesnorm.fcdt.grid import paired, sizes
from bayesnorm.fcdt.lookup import GridLookup
from bayesnorm.fcdt.scorer import Surfaces
from bayesnorm.fcdt.stages import FNMR_COLUMNS, Trend
from bayesnorm.thresholds.check import Check
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.groups import By
from bayesnorm.thresholds.onnx_export import write_grid_onnx
from bayesnorm.thresholds.rates import percent, stated
from bayesnorm.thresholds.threshold import Threshold
from bayesnorm.trials import write_table
from bayesnorm.trials.writing import require_no_scores


class Fit(Protocol):
    """What a rule sees of an FCDT fit."""

    @property
    def surfaces(self) -> Surfaces: ...

    @property
    def cohorts(self) -> Cohorts: ...


@dataclass(frozen=True, eq=False, repr=False)
class FcdtRule:
    """Thresholds in the matcher's own units. `Fcdt.threshold` makes one.

    Attributes
    ----------
    fmr, confidence, level, site, by, attempts
        What the rule was asked for.
    promise, assumptions
        The claim and what it takes for granted, in sentences.
    unit, units
        The unit of evidence behind it, and how many there were: "people", or "trials" if the
        impostors were unknown, or "models" if the promise is about the same people.
    extrapolated
        Whether the target lies beyond what those support.
    held_out_fmr, fnmr, fnmr_basis
        The development trials' rates per attempt, and what the second rests on.
    origin
        The `fingerprint` of the fit that it came from.
    """

    threshold: Threshold

    fmr = property(lambda self: self.threshold.target)
    confidence = property(lambda self: self.threshold.confidence)
    level = property(lambda self: self.threshold.provenance["level"])
    site = property(lambda self: self.threshold.provenance["site"])
    by = property(lambda self: self.threshold.aim.by)
    attempts = property(lambda self: self.threshold.aim.attempts)
    promise = property(lambda self: self.threshold.promise)
    assumptions = property(lambda self: self.threshold.assumptions)
    distance = property(lambda self: self.threshold.distance)
    unit = property(lambda self: self.threshold.unit)
    units = property(lambda self: self.threshold.units)
    extrapolated = property(lambda self: self.threshold.extrapolated)
    held_out_fmr = property(lambda self: self.threshold.fmr)
    fnmr = property(lambda self: self.threshold.fnmr)
    fnmr_basis = property(lambda self: self.threshold.fnmr_basis)
    origin = property(lambda self: self.threshold.provenance["population"])

    def __repr__(self) -> str:
        return f"<FcdtRule: {self}>"

    def __str__(self) -> str:
        return (
            f"FMR at most {stated(self.fmr)}"
            + f" in {self.attempts} attempts" * (self.attempts > 1)
            + f" for each group by {' and '.join(self.by)}" * bool(self.by)
            + f" at {100 * self.confidence:g}% confidence"
            + (f" at site {self.site!r}" if self.site else "")
            + " among the same people" * (self.unit == "models")
            + f", {'extrapolated ' * self.extrapolated}from {self.units:,} {self.unit}"
            + (f"; FNMR {percent(self.fnmr.estimate)}" if self.fnmr else "")
            + " with no cohort" * bool(self.fnmr and self._lookup.own)
        )

    def _repr_html_(self) -> str:
        facts = {
            "Accept if": self._lookup.accept_if,
            "Held-out FMR": self.held_out_fmr,
            "Held-out FNMR": self.fnmr,
            "Enrolled models": f"{len(self.models):,}",
        }
        table = self.fnmr_by_stage.set_index(FNMR_COLUMNS[:2]) if self.fnmr else None
        return as_html(str(self), facts, table=table, notes=filter(None, [self.fnmr_basis]))

    @property
    def fnmr_by_stage(self) -> pd.DataFrame:
        """The held-out FNMR at each `frames_per_length`, from `lower` to `upper`.

        Rows whose `cohort` is 0 are for the surface's rule. Any others are for enrolled models with
        a cohort of so many people at that stage.
        """
        return pd.DataFrame(self._lookup.findings.get("fnmr_by_stage"), columns=FNMR_COLUMNS)

    @property
    def models(self) -> pd.DataFrame:
        """The models with thresholds of their own: `password_length`, and the `cohort` counted."""
        columns, own = ["password_length", "cohort"], self._lookup.own
        return pd.DataFrame(columns=columns) if own is None else own.models[columns].copy()

    def costs(self) -> list[str]:
        """What the rule costs genuine users, as lines of text."""
        if not self.fnmr:
            return [self.fnmr_basis or "FNMR is not known. Fit again to learn it."]
        columns: dict[str, dict[float, str]] = {}
        for row in self.fnmr_by_stage.itertuples():
            title = f"FNMR with a cohort of {row.cohort}" if row.cohort else "FNMR"
            cell = f"{percent(row.fnmr)} ({percent(row.lower)} to {percent(row.upper)})"
            columns.setdefault(title, {})[row.frames_per_length] = cell
        table = pd.DataFrame(columns).sort_index().fillna("")
        rows = [[f"{stage:g}", *cells] for stage, *cells in table.itertuples()]
        lines = aligned([["frames / length", *columns], *rows]).splitlines()
        return [f"Held-out FNMR {self.fnmr}", *lines]

    def at(
        self,
        *,
        password_length: ArrayLike,
        training_frames: ArrayLike,
        model: ArrayLike | None = None,
        group: ArrayLike | None = None,
    ) -> Floats:
        """The threshold: a float for single values, and otherwise a broadcast array.

        A `model` that is not enrolled gets the surface's threshold. With no `group`, or an unknown
        one, a rule by group gives its strictest.

        Raises
        ------
        OutOfRangeError
            If a size is more than twice beyond the calibrated range.
        """
        return self._lookup.at(*paired(password_length, training_frames, model, group))

    def accepts(
        self,
        scores: Any,
        *,
        password_length: ArrayLike | None = None,
        training_frames: ArrayLike | None = None,
        model: ArrayLike | None = None,
        group: ArrayLike | None = None,
    ) -> Flags:
        """Whether each trial is accepted. A missing score, or a failure's code, never is.

        Give raw `scores` with the keywords of `at`, or a table of trials alone, which needs no
        labels. A table that has another site's rows is refused.

        Examples
        --------
        >>> rule = bn.fit_fcdt(adapting).threshold(fmr=0.05)
        >>> rule.accepts(adapting.head(2).assign(score=[99.0, -99.0])).tolist()
        [True, False]
        """
        if password_length is None or training_frames is None:
            keywords = password_length, training_frames, model, group
            if any(x is not None for x in keywords) or _are_numbers(scores):
                raise InputError(
                    "Give scores with both password_length and training_frames, or a table alone."
                )
            return self.threshold.accepts(scores)
        scores, *where = paired(scores, password_length, training_frames, model, group)
        limit, axis = self._lookup.at(*where), self._lookup.axis
        one_login = isinstance(scores, float) and abs(scores) < np.inf
        given: Any = axis.acquired(scores if one_login else as_scores("given", scores))
        try:
            return given <= limit if axis.distance else given >= limit
        except ValueError:
            raise InputError(
                "scores must have a shape that matches the lengths and frames."
            ) from None

    def margins(self, trials: Any) -> Floats:
        """How far each trial's score lies on the accepted side of its threshold.

        These are the scores after FCDT, for an EER or a DET curve.
        """
        return self._lookup.margins(read_log(trials))

    def evidence(self, trials: Any, *, assume_independent: bool | None = None) -> Evidence:
        """Later trials as `check` counts them: each is valued by its margin."""
        return self.threshold.evidence(trials, assume_independent=assume_independent)

    def check(
        self,
        trials: Any,
        *,
        by: By = None,
        attempts: int | None = None,
        assume_independent: bool | None = None,
    ) -> Check:
        """Say whether the promise held on later trials, and whether their scores have shifted.

        The keywords are those of `Threshold.check`. `shifted` also names "adaptation" if these
        models' impostor scores rise with their frames unlike the calibration's.
        """
        trials = read_log(trials)
        design = {"by": by, "attempts": attempts, "assume_independent": assume_independent}
        check = self.threshold.check(trials, **design)  # type: ignore[arg-type]
        if check.fmr is None:
            return check
        past = Evidence.of(trials, self._lookup.context(trials).reference)
        if finding := Trend.of(past).unlike(Trend(*self._lookup.findings.get("trend", ()))):
            shifted, findings = (*check.shifted, "adaptation"), (finding, *check.findings)
            return replace(check, shifted=shifted, findings=findings)
        return check

    def extend(self, fcdt: Fit) -> Self:
        """Give the models enrolled in `fcdt`, this rule's fit, thresholds of their own.

        The promise is then also about such models on average. Models that this rule has already
        keep their thresholds, unless `fcdt` has new scores of them or has dropped them.
        """
        self.require_fit(fcdt)
        design = self.unit == "trials", self.unit == "models"
        promise = Promise(self.threshold.aim, *design, self.threshold.cuts)
        cohorts = fcdt.cohorts.at(self._lookup.site, fcdt.surfaces)
        lookup, baseline = (
            extended(self._lookup, promise, cohorts, fcdt.surfaces),
            self.threshold.baseline,
        )
        if baseline.by_size:
            seen, earlier = cohorts.seen(), baseline.seen
            earlier = earlier.take(~pd.Index(earlier.trial).isin(seen.trial))
            earlier = earlier.take(~np.isin(earlier.model, cohorts.forgotten))
            baseline = replace(baseline, seen=earlier.joined(seen))
        return type(self)(replace(self.threshold, lookup=lookup, baseline=baseline))

    def require_fit(self, fit: object) -> None:
        """Refuse any fit but the one that this rule was set on."""
        if getattr(fit, "fingerprint", None) != self.origin:
            raise InputError("This rule was set on another fit. Set a rule on this one.")

    def to_dict(self) -> dict[str, Any]:
        """What the rule was asked for, what it rests on and what it costs, in JSON's types."""
        names = "fmr confidence level site distance unit units extrapolated origin"
        shared = self.threshold.to_dict()
        return (
            {name: value for name, value in shared.items() if name not in ("value", "groups")}
            | {name: getattr(self, name) for name in names.split()}
            | {"held_out_fmr": shared["fmr"], "accept_if": self._lookup.accept_if}
            | {"fnmr_by_stage": self.fnmr_by_stage.to_dict("records")}
            | {"groups": self._lookup.groups, "enrolled_models": len(self.models)}
        )

    def table(
        self, *, password_length: ArrayLike | None = None, training_frames: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The rule as rows, for systems in other languages.

        By default the rows are the rule's own grid: interpolating it linearly in the logarithms of
        `password_length` and `frames_per_length` gives exactly `at`. Each enrolled `model` follows,
        at its own length. Given lengths and frames, there is a row for each of their combinations
        instead. A rule by group repeats all that for each `group`.
        """
        if password_length is None and training_frames is None:
            return self._lookup.table()
        if password_length is None or training_frames is None:
            raise InputError("Give both password_length and training_frames, or neither.")
        asked = sizes(np.ravel(password_length)[:, None], np.ravel(training_frames))
        return self._lookup.table(asked)

    def to_csv(self, path: FilePath) -> None:
        """Write `table()` as CSV, or as TSV or Parquet if the path ends so."""
        require_no_scores(path)
        write_table(self.table(), path, private=False)

    def to_onnx(self, path: FilePath) -> None:
        """Write the whole decision as an ONNX graph, for ONNX Runtime in any language.

        Its inputs are vectors with an entry for each trial: `score`, `password_length` and
        `training_frames` (float64), and as text `model` if any are enrolled and `group` for a
        promise by groups. Its outputs are `accepted` and `margin`. A graph cannot refuse, so sizes
        out of range are rejected. It needs `bayesnorm[onnx]`.
        """
        require_no_scores(path)
        write_grid_onnx(self._lookup, path, str(self))

    def save(self, path: FilePath) -> None:
        """Write a netCDF file for `bayesnorm.load`. It names no impostor."""
        self.threshold.save(path)

    @classmethod
    def restore(cls, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        return cls(Threshold.restore(settings, tree, GridLookup.restore))

    @cached_property
    def _lookup(self) -> GridLookup:
        return cast(GridLookup, self.threshold.lookup)


def _are_numbers(given: Any) -> bool:
    listed = isinstance(given, list | tuple) and all(isinstance(x, float | int) for x in given)
    return listed or isinstance(given, float | int | np.ndarray | pd.Series)
