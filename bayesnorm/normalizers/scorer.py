"""The scorer behind every normaliser: a curve for each enrolled model and system, and their fusion.

In the simple case there is one system and no covariate, and a trial's raw score is the matcher's.
Otherwise no cut in any one system's units could decide a trial, so its raw score is the fused LLR.
A model's residuals then run along the trials in which every system lies the same number of
deviations out, at average covariates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data.axis import Axis
from bayesnorm.data.columns import scores_and_models
from bayesnorm.data.covariates import SHIFT, design
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments, by_label
from bayesnorm.data.records import Keys
from bayesnorm.data.roster import Roster, Unknown
from bayesnorm.errors import InputError, RefusalError
from bayesnorm.model.conjugate import CellPosterior, cell_posteriors
from bayesnorm.model.held_out import HeldOut
from bayesnorm.normalizers import tables
from bayesnorm.normalizers.combiner import Combiner, SystemTable, best_choice, fused
from bayesnorm.normalizers.enrolment import COUNTS, Enrolment
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.method import Method
from bayesnorm.normalizers.ratios import Ratios
from bayesnorm.normalizers.system import System, are_combined
from bayesnorm.normalizers.weights import Fusion, HeldOutRatios, folds_of
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.repeats import SeenTrials
from bayesnorm.thresholds.risk import Placed
from bayesnorm.thresholds.scorer import RawScore

_LARGEST = np.float64(1e300).view(np.int64)
_FARTHEST, _BISECTIONS = 16.0, 20
_STEP = 0.1


class _HeldOut(NamedTuple):
    """Each trial of the sample, had its cluster been left out of the fit."""

    normalized: Floats
    value: Floats  # by which it counts towards a promise
    raw: Floats
    residual: Floats


@dataclass(frozen=True, eq=False)
class CurveScorer:
    """A `ModelScorer`. The members that speak of one method describe the first system."""

    systems: Sequence[System]
    enrolment: Enrolment
    fusion: Fusion = field(default_factory=Fusion)
    per_model: bool = False

    @property
    def method(self) -> Method:
        return self.systems[0].method

    @property
    def bayes(self) -> BayesMethod:
        """`method`, for callers that know it to be the hierarchical one."""
        assert isinstance(self.method, BayesMethod)
        return self.method

    @cached_property
    def combiner(self) -> Combiner | None:
        """What makes one raw score of a trial's columns, if it has more than a score."""
        if not are_combined(self.systems):
            return None
        parts = [
            SystemTable(x.name, x.method.axis, part.bayes.warp, x.adjustment, part.table)
            for x, part in zip(self.systems, self.parts, strict=True)
        ]
        return Combiner(Axis(), self.models, parts, self.fusion.subsets)

    @cached_property
    def raw_score(self) -> RawScore:
        return self.combiner or RawScore(self.method.axis)

    @property
    def parts(self) -> Sequence[Self]:
        """Each system as the simple case, on its scores as they would be at average covariates."""
        return self._separated if are_combined(self.systems) else [self]

    @property
    def table(self) -> np.ndarray:
        """Each model's curve, and last an average model's."""
        return self.enrolment.curves[0].table

    @cached_property
    def calibrated(self) -> bool:
        """Whether the LLRs end in weights that were learned from held-out trials."""
        return self._is_affine or getattr(self.method, "recalibration", None) is not None

    @property
    def gives_llr(self) -> bool:
        return (self.method.name in ("bayes", "ms-llr") or self.calibrated) and not self.per_model

    @cached_property
    def impostor_tails(self) -> Self:
        return replace(self, per_model=True)

    @property
    def models(self) -> pd.Index:
        return self.roster.ids

    @cached_property
    def roster(self) -> Roster:
        return Roster(self.enrolment.models.index)

    @property
    def sample(self) -> pd.DataFrame:
        if self.enrolment.sample is None:
            raise InputError(
                "This fit was saved for scoring alone. Thresholds, diagnostics and reports need "
                "the full fit."
            )
        return self.enrolment.sample

    @property
    def fingerprints(self) -> Keys:
        return self.enrolment.models["fingerprint"].to_numpy()

    @cached_property
    def posterior(self) -> CellPosterior:
        """Each model's predictive distributions on the method's axis, by model and label."""
        return cell_posteriors(self.method.population, self.enrolment.moments).by_label()

    def values(self, trials: pd.DataFrame, unknown: Unknown = "error") -> Floats:
        scored = self.raw_score.scored(trials, unknown)
        return self._of_scores(scored["score"], scored["model"], unknown)

    def normalize(self, scores: Any, models: Any = None, unknown: Unknown = "error") -> Floats:
        if models is not None:
            self.raw_score.require_score_alone()
        elif self.combiner:
            return self.combiner.values(scores, unknown, guarded=False)
        else:
            scores, models = scores_and_models(scores, self.method.axis.distance)
        return self._of_scores(scores, models, unknown)

    def inputs(
        self, scores: Any, models: Any, unknown: Unknown
    ) -> tuple[list[tuple[Floats, Floats]], Integers, tuple[int, ...]]:
        """The arguments of `normalize`, taken apart.

        That gives each system's scores and covariates' effects, each trial's row, and their shape.
        """
        if models is not None:
            self.raw_score.require_score_alone()
        elif self.combiner:
            frame = self.combiner.frame(scores)
            each = [(x.adjustment, *x.inputs(frame, len(frame))) for x in self.combiner.parts]
            found = [(own, x.effects(encoded, slice(0, len(frame)))) for x, own, encoded in each]
            codes, rows = self.roster.find(frame["model"], unknown)
            return found, rows[codes], (len(frame),)
        else:
            scores, models = scores_and_models(scores, self.method.axis.distance)
        numbers, codes, rows, shape = self.roster.locate(scores, models, unknown)
        return [(numbers, np.zeros((4, len(numbers))))], rows[codes], shape

    def read(self, raw: Floats, codes: Integers, rows: Integers | None = None) -> Floats:
        """The values of flat raw scores whose models are at positions `codes`, or `rows[codes]`."""
        rows = self._every_row if rows is None else rows
        if self.per_model:
            return self._residuals(raw, rows[codes], IMPOSTOR)
        return (
            raw if self.combiner else self._affine(self.method.read(self.table, raw, codes, rows))
        )

    def raw_cuts(self, value: float | Floats) -> Floats:
        sign, rows = self.raw_score.axis.sign, self._every_row
        if not self.combiner:
            return sign * _lowest_passing(lambda x: self.read(sign * x, rows) >= value, len(rows))
        cuts = np.full(len(rows), value, float)
        if self.per_model:
            return np.where(
                np.abs(cuts) < _FARTHEST, self._raw_at(rows, IMPOSTOR)(cuts), cuts * np.inf
            )
        return cuts

    def raw_at_residuals(self, residuals: tuple[float, float]) -> Floats:
        rows = self._every_row[:-1]
        return np.column_stack([self._raw_at(rows, label)(x) for label, x in enumerate(residuals)])

    def enrolled(self) -> pd.DataFrame:
        """A model counts as knowing no more than its least known system does.

        Its impostors do not count where they lack a covariate that matters.
        """
        models, moments = self.enrolment.models, [own.moments for own in self.enrolment.curves]
        trials = by_label(np.min([x.trials for x in moments], axis=0)).astype(int)
        clusters = by_label(np.min([x.clusters for x in moments], axis=0)).astype(int)
        columns = {
            "fingerprint": self.fingerprints,
            "training_frames": models["training_frames"].to_numpy(float),
            "trials": trials[:, IMPOSTOR],
            "clusters": np.maximum(clusters[:, IMPOSTOR] - models["incomplete"].to_numpy(), 0),
            "genuine_trials": trials[:, GENUINE],
            "sittings": clusters[:, GENUINE],
        }
        return pd.DataFrame(columns, self.models)

    def speaks_for(self, models: pd.Index) -> Flags:
        return np.ones(len(models), bool)

    def take(self, rows: Integers) -> Self:
        return replace(self, enrolment=self.enrolment.take(rows))

    def replayed(self, *, impostor: bool) -> Self:
        return replace(self, enrolment=self.enrolment.replayed(self.systems, impostor=impostor))

    def with_curves_of(self, other: Self) -> Self:
        if other is self or not self.combiner:
            return self
        pairs = zip(self.enrolment.curves, other.enrolment.curves, strict=True)
        curves = [own._replace(table=given.table) for own, given in pairs]
        return replace(self, enrolment=replace(self.enrolment, curves=curves))

    def cohort_effects(self, trials: Integers) -> Floats:
        few, values = (
            self.enrolment.of_trials(np.arange(len(self.sample))[self.counted][trials]),
            [],
        )
        for step in (0, 0), (_STEP, 0), (0, _STEP):
            pairs = zip(few.curves, self.systems, strict=True)
            curves = [own.moved(system.method, *step) for own, system in pairs]
            moved = replace(self, enrolment=replace(few, curves=curves))
            values.append(moved.read(moved._raw, moved._model).mean())
        return (values[0] - np.array(values[1:])) / _STEP

    def seen(self) -> SeenTrials:
        return (
            self.enrolment.seen() if self.enrolment.sample is None else SeenTrials.of(self._trials)
        )

    def other_columns(self, *, every: bool = False) -> tuple[Integers, pd.DataFrame]:
        if self.enrolment.sample is None or self.enrolment.columns is None:
            return np.zeros(0, int), pd.DataFrame()
        rows = slice(None) if every else self.counted
        return self._model[rows], self.enrolment.columns.iloc[rows]

    def held_out(self) -> Evidence:
        if not (self.per_model or self.method.monotone):
            raise RefusalError(
                "The literal MS-LLR is not monotone, so no raw threshold matches it. Fit with "
                "monotone=True."
            )
        return self._evidence

    def residuals(self) -> Evidence:
        return self._evidence.with_values(self.held_out_trials["residual"].to_numpy())

    def raw_scores(self) -> Evidence:
        raw = self.raw_score.axis.sign * self._held_out.raw[self.counted]
        return self._evidence.with_values(raw)

    def placed(self, raw: Floats, passed: Flags | None = None) -> Placed:
        counts, rows = self.enrolled().assign(errors=0), self._every_row[:-1]
        if counted := self.enrolment.sample is not None:
            wrong = self.raw_score.axis.sign * (self._raw - raw[self._model]) >= 0
            if passed is not None:
                wrong[self.counted] = passed
            wrong &= ~self.sample["genuine"].to_numpy()
            errors = np.bincount(self._model[wrong], self._weight[wrong], len(counts))
            counts["errors"] = np.minimum(errors, counts["trials"]).astype(int)
        deviates = np.column_stack([self._residuals(raw, rows, x) for x in (IMPOSTOR, GENUINE)])
        known = np.mean([(x.posterior.kappa, x.posterior.nu) for x in self.parts], axis=0)
        return Placed(counts, counted, deviates, *known)

    @cached_property
    def held_out_trials(self) -> pd.DataFrame:
        """The table that `Normalizer.held_out` describes."""
        table = self.sample[["model", "person", "genuine"]].assign(
            score=self._raw,
            normalized=self._held_out.normalized,
            residual=self._held_out.residual,
            weight=self._weight,
        )
        return table.iloc[self.counted].reset_index(drop=True)

    def held_out_ratios(self, fall: float = 0.0) -> HeldOutRatios:
        """A Bayesian fit's held-out trials before any learned weight, to learn those from.

        The scores first `fall` by so many deviations of the models' genuine means.
        """
        count, ratios, all_terms = len(self.sample), [], []
        for number, (system, part) in enumerate(zip(self.systems, self.parts, strict=True)):
            scores, terms = self.matcher_scores(number), np.nan_to_num(self.terms(number))
            rows, trials = np.flatnonzero(~np.isnan(scores)), part._left_out
            # The part's scores have their own class's shifts taken out, which no login can know.
            shift = trials.values - system.method.values(scores[rows])
            shift += terms[rows] @ system.adjustment.weights[SHIFT]
            shift += fall * (part.method.population.s / part.method.population.kappa**0.5)[GENUINE]
            table = part.table, part.bayes.warp.table, system.method.axis
            read = partial(
                tables.read, *table, codes=trials.model, rows=self._every_row, shift=shift
            )
            found = Ratios(
                np.full(count, np.nan), np.zeros(count), np.zeros(count), np.zeros(count, int)
            )
            for whole, values in zip(
                found, part.bayes.held_out_ratios(trials, read, shift), strict=True
            ):
                whole[rows] = values
            ratios.append(found)
            all_terms.append(terms)
        evidence = self.enrolment.evidence()
        return HeldOutRatios(ratios, all_terms, evidence.genuine, self._weight, folds_of(evidence))

    def matcher_scores(self, system: int) -> Floats:
        """One system's own scores of the sample's trials."""
        return self.sample[f"score{system}" if self.combiner else "score"].to_numpy()

    def terms(self, system: int) -> Floats:
        """The terms of one system's covariates, by trial of the sample. NaN is an unknown one."""
        return design(
            self.systems[system].adjustment.covariates, self.enrolment.columns, len(self.sample)
        )

    def settings(self) -> dict[str, Any]:
        """All that the models share, in JSON's types."""
        return {"systems": [x.settings() for x in self.systems], "fusion": self.fusion.settings()}

    def groups(self) -> dict[str, Any]:
        """The netCDF groups that `restore` reads."""
        return self.enrolment.groups() | {
            f"system{number}/{name}": group
            for number, system in enumerate(self.systems)
            for name, group in system.method.groups().items()
        }

    @classmethod
    def restore(cls, settings: dict[str, Any], tree: Any) -> Self:
        systems = [System.restore(x, tree[f"system{n}"]) for n, x in enumerate(settings["systems"])]
        return cls(
            systems, Enrolment.restore(tree, len(systems)), Fusion.restore(settings["fusion"])
        )

    def _of_scores(self, scores: Any, models: Any, unknown: Unknown) -> Floats:
        numbers, codes, rows, shape = self.roster.locate(scores, models, unknown)
        return self.read(self.raw_score.axis.acquired(numbers), codes, rows).reshape(shape)[()]

    @cached_property
    def _is_affine(self) -> bool:
        return (*self.fusion.subsets[0].weights, self.fusion.subsets[0].offset) != (1, 0)

    def _affine(self, values: Floats) -> Floats:
        """One system's values after its calibration, which is a fusion of that system alone."""
        subset = self.fusion.subsets[0]
        return subset.llr([values]) if self._is_affine else subset.levelled(values)

    @cached_property
    def _separated(self) -> list[Self]:
        each = enumerate(self.systems)
        return [type(self)([System("score", x.method)], self.enrolment.system(n)) for n, x in each]

    @cached_property
    def _every_row(self) -> Integers:
        return np.arange(len(self.models) + 1, dtype=np.int32)

    @cached_property
    def _cells(self) -> CellPosterior:
        """`posterior`, with one more row for an average model."""
        average = cell_posteriors(self.method.population, Moments.empty(1))
        return CellPosterior(*map(np.vstack, zip(self.posterior, average, strict=True)))

    def _raw_at(self, rows: Integers, label: Any) -> Callable[[Any], Floats]:
        """From residuals in the distributions of these models and labels to raw scores."""
        cells = [part._cells.select((rows, label)) for part in self.parts]

        def raw(residual: Any) -> Floats:
            if not self.combiner:
                return self.method.scores(cells[0].from_normal_score(residual))
            normal = np.clip(residual, -_FARTHEST, _FARTHEST) * np.take(self.fusion.spreads, label)
            pairs = zip(self.combiner.parts, cells, strict=True)
            llrs = [x.at(own.from_normal_score(normal), rows, self._every_row) for x, own in pairs]
            return self.fusion.subsets[0].llr(llrs)

        return raw

    def _residuals(self, raw: Floats, rows: Integers, label: Any) -> Floats:
        """The inverse of `_raw_at`. Where it has no closed form, it is rounded up."""
        if not self.combiner:
            return self._cells.select((rows, label)).normal_score(self.method.place(raw))
        above, raw_at = np.full(len(raw), _FARTHEST), self._raw_at(rows, label)
        for step in _FARTHEST / 2.0 ** np.arange(_BISECTIONS):
            above -= step * (raw_at(above - step) > raw)
        return np.where(np.isnan(raw), np.nan, above)

    @property
    def _model(self) -> Integers:
        return self.sample["model"].to_numpy()

    @cached_property
    def _raw(self) -> Floats:
        """The raw scores that the sample's trials would get if they came again."""
        if not self.combiner:
            return self.sample["score"].to_numpy()
        return self.combiner.combined(self._columns, self._model, self._every_row, guarded=True)

    @cached_property
    def _columns(self) -> pd.DataFrame:
        scores = {
            x.name: self.matcher_scores(n) for n, x in enumerate(self.systems) if self.combiner
        }
        return pd.DataFrame(self.enrolment.columns).assign(**scores)

    @cached_property
    def _trials(self) -> Evidence:
        """The sample, with its raw scores as values."""
        return replace(
            self.enrolment.evidence(self._raw), weight=self._weight, columns=self._columns
        )

    @cached_property
    def counted(self) -> Flags | slice:
        """The rows of the sample that are evidence.

        An impostor trial that lacks a system is not, as it hides what its impostor could reach.
        """
        whole = ~np.isnan([self.matcher_scores(n) for n in range(len(self.systems))]).any(axis=0)
        rows = (whole | self.sample["genuine"].to_numpy()) & self.sample["counted"].to_numpy()
        return slice(None) if rows.all() else rows

    def with_evidence(self) -> Self:
        """Without the models that only unnamed cohorts have tried, which are later users."""
        if (counted := self.sample["counted"].to_numpy()).all():
            return self
        tried = self._model[counted & ~self.sample["genuine"].to_numpy()]
        later = np.setdiff1d(self._model[~counted], tried)
        if len(later) == len(self.models):
            raise RefusalError(
                "Only models with unnamed cohort scores are left, and those are no evidence for a "
                "threshold. Enrol them again with a probe_subject column, and replace=True."
            )
        return self.take(np.delete(np.arange(len(self.models)), later))

    @cached_property
    def _weight(self) -> Floats:
        """The sample's weights, scaled so that each class adds up to exactly its trials."""
        weight, label = self.sample["weight"].to_numpy(float), self.sample["genuine"].to_numpy(int)
        thinned, trials = weight > 1, self.enrolment.models[COUNTS[:2]].to_numpy().sum(axis=0)
        wanted = trials - np.bincount(label[~thinned], None, 2)
        found = np.maximum(np.bincount(label, weight * thinned, 2), 1)
        return np.where(thinned, weight * np.where(wanted > 0, wanted / found, 1)[label], 1)

    @cached_property
    def _left_out(self) -> HeldOut:
        values = self.method.values(self.sample["score"].to_numpy())
        return HeldOut(self.sample, values, self.enrolment.moments)

    @cached_property
    def _held_out(self) -> _HeldOut:
        if self.combiner:
            llr, value = self._cross_fitted()
            label = self.sample["genuine"].to_numpy(int)
            return _HeldOut(llr, value, value, self._residuals(value, self._model, label))
        trials, method = self._left_out, self.method
        read = partial(method.read, self.table, codes=trials.model, rows=self._every_row)
        normalized = self._affine(method.held_out(trials, read))
        posterior, values = trials.predictive(method.population)
        return _HeldOut(normalized, normalized, self._raw, posterior.normal_score(values))

    def _cross_fitted(self) -> tuple[Floats, Floats]:
        """Each trial's fused LLR and its value, by weights that its person had no part in.

        An impostor counts with the best value that withholding systems could give.
        """
        trials = self.held_out_ratios()
        llr, value = np.empty((2, len(trials.genuine)))
        for fold, (systems, subsets) in enumerate(self.fusion.folds):
            own = trials.take(rows := trials.fold == fold)
            llrs = own.llrs(systems)
            llr[rows], as_given = (fused(subsets, llrs, guarded=x) for x in (False, True))
            value[rows] = np.where(own.genuine, as_given, best_choice(subsets, llrs))
        terms = np.hstack([self.terms(number) for number in range(len(self.systems))])
        unknown = trials.genuine & np.isnan(terms).any(axis=1)
        return llr, np.where(unknown, np.minimum(value, self._raw), value)

    @cached_property
    def _evidence(self) -> Evidence:
        (_, value, raw, residual), genuine = self._held_out, self._trials.genuine
        if self.per_model:
            value = residual.copy()
            value[genuine] = self.read(raw[genuine], self._model[genuine])
        # Tied scores pass or fail together once deployed, so none may look safer than it is there.
        value = np.where(genuine, value, np.maximum(value, self.read(self._raw, self._model)))
        # Holding out widens a sitting's scores, which hides that they belong together.
        residual = np.where(genuine, self.raw_score.axis.sign * self._raw, residual)
        evidence = self._trials.with_values(value, residual).take(self.counted)
        return evidence if self.per_model else replace(evidence, ends=self.fusion.subsets[0].ends)


def _lowest_passing(passes: Callable[[Floats], np.ndarray], count: int) -> Floats:
    """Bisect over the floats themselves, so that the result is exact to the last bit."""

    def as_float(position: Integers) -> Floats:
        return np.copysign(np.abs(position).view(np.float64), position)

    failing, passing = np.full(count, -_LARGEST - 1), np.full(count, _LARGEST + 1)
    for _ in range(64):
        middle = (failing >> 1) + (passing >> 1) + (failing & passing & 1)
        passed = passes(as_float(middle))
        failing, passing = np.where(passed, failing, middle), np.where(passed, middle, passing)
    return np.where(np.abs(passing) < _LARGEST, as_float(passing), np.copysign(np.inf, passing))
