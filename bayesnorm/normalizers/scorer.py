"""The scorer behind every normaliser: one curve for each enrolled model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.data.axis import Axis
from bayesnorm.data.columns import scores_and_models
from bayesnorm.data.moments import IMPOSTOR, Moments
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import RefusalError
from bayesnorm.model.conjugate import CellPosterior, cell_posteriors
from bayesnorm.model.held_out import HeldOut
from bayesnorm.normalizers import tables
from bayesnorm.normalizers.calibration import Cases
from bayesnorm.normalizers.enrolment import Enrolment
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.method import Method
from bayesnorm.normalizers.ratios import Ratios
from bayesnorm.scorers.enrolled import Enrolled
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.repeats import SeenTrials

_LARGEST = np.float64(1e300).view(np.int64)


@dataclass(frozen=True, eq=False)
class ModelCurves(Enrolled):
    """A `ModelScorer`. `calibration` is the slope and offset of a last affine map."""

    method: Method
    enrolment: Enrolment
    calibration: tuple[float, float] | None = None
    per_model: bool = False

    combiner = None

    @property
    def bayes(self) -> BayesMethod:
        return cast(BayesMethod, self.method)

    @property
    def axis(self) -> Axis:
        return self.method.axis

    @property
    def gives_llr(self) -> bool:
        calibrated = self.method.name in ("bayes", "ms-llr") or self.calibration is not None
        return calibrated and not self.per_model

    @cached_property
    def posterior(self) -> CellPosterior:
        """Each model's predictive distributions on the method's axis, by model and label."""
        return cell_posteriors(self.method.population, self.enrolment.moments).by_label()

    @cached_property
    def all_posteriors(self) -> CellPosterior:
        """`posterior`, with one more row for an average model."""
        average = cell_posteriors(self.method.population, Moments.empty(1))
        return CellPosterior(*map(np.vstack, zip(self.posterior, average, strict=True)))

    def values(self, trials: pd.DataFrame, unknown: Unknown = "error") -> Floats:
        return self.normalize(trials["score"], trials["model"], unknown)

    def normalize(self, scores: Any, models: Any = None, unknown: Unknown = "error") -> Floats:
        if models is None:
            scores, models = scores_and_models(scores, self.distance)
        numbers, codes, rows, shape = self.roster.locate(scores, models, unknown)
        return self.read(self.axis.acquired(numbers), codes, rows).reshape(shape)[()]

    def replayed(self, *, impostor: bool) -> Self:
        moments, sample = self.enrolment.moments.only([IMPOSTOR] * impostor), self.enrolment.sample
        if impostor:
            curves = np.concatenate([self.method.curves(moments), self.enrolment.curves[-1:]])
        else:
            curves = np.repeat(self.enrolment.curves[-1:], len(self.models) + 1, axis=0)
        if sample is not None:  # a trial that the sums do not count has nothing to be held out
            counted = ~sample["genuine"] & impostor
            sample = sample.assign(**{x: sample[x] * counted for x in ("size", "mean", "within")})
        enrolment = replace(self.enrolment, moments=moments, curves=curves, sample=sample)
        return replace(self, enrolment=enrolment)

    def seen(self) -> SeenTrials:
        return self.enrolment.seen()

    def read(self, scores: Floats, codes: Integers, rows: Integers | None = None) -> Floats:
        """The values of flat scores whose models are at positions `codes`, or `rows[codes]`."""
        rows = np.arange(len(self.models) + 1, dtype=np.int32) if rows is None else rows
        if self.per_model:
            impostors = self.all_posteriors.select((rows[codes], IMPOSTOR))
            return impostors.normal_score(self.method.place(scores))
        return self._calibrated(self.method.read(self.enrolment.curves, scores, codes, rows))

    def raw_cuts(self, value: float | Floats) -> Floats:
        sign, rows = self.method.axis.sign, np.arange(len(self.models) + 1)
        return sign * _lowest_passing(lambda x: self.read(sign * x, rows) >= value, len(rows))

    def raw_at_residuals(self, residuals: tuple[float, float]) -> Floats:
        return self.method.scores(self.posterior.from_normal_score(np.array(residuals)))

    def held_out(self) -> Evidence:
        if not (self.per_model or self.method.monotone):
            raise RefusalError(
                "The literal MS-LLR is not monotone, so no raw threshold matches it. Fit with "
                "monotone=True."
            )
        return self._evidence

    @cached_property
    def left_out(self) -> HeldOut:
        values = self.method.values(self.sample["score"].to_numpy())
        return HeldOut(self.sample, values, self.enrolment.moments)

    @cached_property
    def held_out_trials(self) -> pd.DataFrame:
        trials, method = self.left_out, self.method
        rows = np.arange(len(self.models), dtype=np.int32)
        normalized = method.held_out(
            trials, lambda scores: method.read(self.enrolment.curves, scores, trials.model, rows)
        )
        posterior, values = trials.predictive(method.population)
        return self.sample[["model", "person", "genuine", "score"]].assign(
            normalized=self._calibrated(normalized),
            residual=posterior.normal_score(values),
            weight=self.sample_weight,
        )

    def held_out_ratios(self, shift: Floats) -> Ratios:
        """A Bayesian fit's held-out trials before recalibration, less `shift` once warped."""
        trials, rows = self.left_out, np.arange(len(self.models), dtype=np.int32)
        table = self.enrolment.curves, self.bayes.warp.table, self.axis
        return self.bayes.held_out_ratios(
            trials, lambda scores: tables.read(*table, scores, trials.model, rows, shift), shift
        )

    def cases(self) -> Cases:
        """Those trials, to learn a recalibration from."""
        none, genuine = np.zeros(len(self.sample)), self.left_out.genuine
        ratios, terms = self.held_out_ratios(none), np.empty((len(none), 0))
        return Cases([ratios], [terms], genuine, self.sample_weight, none.astype(np.int8))

    @cached_property
    def _evidence(self) -> Evidence:
        model, _, genuine, score, normalized, residual, weight = (
            column.to_numpy() for _, column in self.held_out_trials.items()
        )
        fitted, held_out = self.read(score, model), residual if self.per_model else normalized
        # Tied scores pass or fail together once deployed, so none may look safer than it is there.
        impostor = np.maximum(held_out, fitted)
        value = np.where(genuine, fitted if self.per_model else held_out, impostor)
        # Widening a sitting's scores hides that they belong together. Their raw scores show it.
        residual = np.where(genuine, self.method.axis.sign * score, residual)
        return replace(self.enrolment.evidence(), weight=weight, value=value, residual=residual)

    def _at_cuts(self, raw: Floats) -> tuple[Floats, Floats, float]:
        deviates = self.posterior.normal_score(self.method.place(raw)[:, None])
        return deviates, self.posterior.kappa[:, IMPOSTOR], self.method.population.nu[IMPOSTOR]

    def _calibrated(self, values: Floats) -> Floats:
        return values * self.calibration[0] + self.calibration[1] if self.calibration else values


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
