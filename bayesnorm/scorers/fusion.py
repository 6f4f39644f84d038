"""The scorer of a fit with covariates or several systems.

No cut in any one system's units could decide a trial. So to thresholds, its raw score is the value
that its `combiner` gives, and a model's own scale runs along the trials in which every system lies
the same number of deviations out, at average covariates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data.axis import Axis
from bayesnorm.data.covariates import SHIFT, design
from bayesnorm.data.moments import GENUINE, IMPOSTOR, by_label
from bayesnorm.data.records import trial_keys
from bayesnorm.data.roster import Unknown
from bayesnorm.normalizers.arviz_groups import Unadjusted
from bayesnorm.normalizers.calibration import Cases, folds_of
from bayesnorm.normalizers.fusion import Combiner, System, best_choice, fused
from bayesnorm.normalizers.ratios import Ratios
from bayesnorm.normalizers.scorer import ModelCurves
from bayesnorm.scorers.enrolled import Enrolled
from bayesnorm.scorers.joint import JointEnrolment, JointMethod
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.repeats import SeenTrials

_FARTHEST, _BISECTIONS = 16.0, 20
_IMPLAUSIBLE = 0.002
_COUNTS = ["trials", "clusters", "genuine_trials", "sittings"]


@dataclass(frozen=True, eq=False)
class Fusion(Enrolled):
    """A `ModelScorer` whose trials are the rows of a table."""

    method: JointMethod
    enrolment: JointEnrolment
    per_model: bool = False

    calibration = None

    @property
    def axis(self) -> Axis:
        return Axis()

    @property
    def gives_llr(self) -> bool:
        return not self.per_model

    @cached_property
    def parts(self) -> dict[str, ModelCurves]:
        """Each system alone, on its scores as they would be at average covariates."""
        curves = map(ModelCurves, self.method.methods, self.enrolment.parts)
        return dict(zip(self.method.systems, curves, strict=True))

    @cached_property
    def combiner(self) -> Combiner:
        joint = self.method
        systems = [
            System(name, method.axis, method.warp, adjustment, part.curves)
            for name, method, adjustment, part in zip(
                joint.systems, joint.methods, joint.adjustments, self.enrolment.parts, strict=True
            )
        ]
        return Combiner(self.models, systems, joint.subsets)

    def enrolled(self) -> pd.DataFrame:
        """A model counts as knowing no more than its least known system does.

        The evidence for newcomers is of fitted models, so impostors do not count where they lack a
        covariate that those had, or lie far lower than any model's should, as bad captures do.
        """
        table = super().enrolled()
        table[_COUNTS] = np.min([part.enrolled()[_COUNTS] for part in self.parts.values()], axis=0)
        moments = self.enrolment.moments
        lacking = np.rint(by_label(moments.by_cell(moments.total))[:, IMPOSTOR]).astype(int)
        plausible = np.all([_is_plausible(part) for part in self.parts.values()], axis=0)
        return table.assign(clusters=np.maximum(table["clusters"] - lacking, 0) * plausible)

    def values(self, trials: pd.DataFrame, unknown: Unknown = "error") -> Floats:
        values = self.combiner.values(trials, unknown)
        if not self.per_model:
            return values
        codes, rows = self.roster.find(trials["model"], unknown)
        return self._residuals(values, rows[codes], IMPOSTOR)

    def normalize(self, scores: Any, models: Any = None, unknown: Unknown = "error") -> Floats:
        self.combiner.require_table(models)
        return self.combiner.values(scores, unknown, guarded=False)

    def replayed(self, *, impostor: bool) -> Self:
        parts = [part.replayed(impostor=impostor).enrolment for part in self.parts.values()]
        moments = self.enrolment.moments.only([IMPOSTOR] * impostor)
        return replace(self, enrolment=replace(self.enrolment, moments=moments, parts=parts))

    def seen(self) -> SeenTrials:
        """By their values, as a check will meet them."""
        return self.enrolment.sketch or SeenTrials.of(self._scored)

    def raw_cuts(self, value: float | Floats) -> Floats:
        rows = np.arange(len(self.models) + 1)
        cuts = np.broadcast_to(np.asarray(value, float), len(rows)).copy()
        if self.per_model:
            cuts = np.where(np.abs(cuts) < _FARTHEST, self._at(cuts, rows, IMPOSTOR), cuts * np.inf)
        return cuts

    def raw_at_residuals(self, residuals: tuple[float, float]) -> Floats:
        rows = np.arange(len(self.models))
        return np.column_stack([self._at(x, rows, label) for label, x in enumerate(residuals)])

    def cases(self) -> Cases:
        """The held-out trials before any learned weight. An unknown covariate is average."""
        count = len(self.sample)
        ratios, terms = [], [np.nan_to_num(own) for own in self._terms]
        for part, system, own in zip(self.parts.values(), self.combiner.parts, terms, strict=True):
            scores = self._columns[system.name].to_numpy()
            rows = np.flatnonzero(~np.isnan(scores))
            # The part's scores have their own class's effects taken out, which no login can know.
            adjusted = part.left_out.values
            shift = (
                adjusted
                - part.method.values(scores[rows])
                + own[rows] @ system.adjustment.weights[SHIFT]
            )
            found = Ratios(
                np.full(count, np.nan), np.zeros(count), np.zeros(count), np.zeros(count, int)
            )
            for whole, values in zip(found, part.held_out_ratios(shift), strict=True):
                whole[rows] = values
            ratios.append(found)
        genuine = self.sample["genuine"].to_numpy()
        return Cases(
            ratios, terms, genuine, self.sample_weight, folds_of(self.enrolment.evidence())
        )

    def other_columns(self) -> tuple[Integers, pd.DataFrame]:
        rows, columns = super().other_columns()
        return (rows[self._counted], columns[self._counted]) if len(rows) else (rows, columns)

    @cached_property
    def held_out_trials(self) -> pd.DataFrame:
        llr, value = self._cross_fitted
        table = self.sample[["model", "person", "genuine"]]
        residual = self._residuals(value, table["model"].to_numpy(), table["genuine"].to_numpy(int))
        table = table.assign(score=self._scored.score, normalized=llr, residual=residual)
        return table.assign(weight=self.sample_weight)[self._counted].reset_index(drop=True)

    @cached_property
    def _evidence(self) -> Evidence:
        trials = replace(self._scored, weight=self.sample_weight).take(self._counted)
        value, table = self._cross_fitted[1][self._counted], self.held_out_trials
        # Tied scores pass or fail together once deployed, so none may look safer than it is there.
        value = np.where(trials.genuine, value, np.maximum(value, trials.score))
        if self.per_model:
            value = self._residuals(value, table["model"].to_numpy(), IMPOSTOR)
        return trials.with_values(value, np.where(trials.genuine, trials.score, table["residual"]))

    @cached_property
    def _counted(self) -> Flags:
        """An impostor trial that lacks a system hides what its impostor could have reached."""
        scores = self._columns[list(self.method.systems)]
        return (self.sample["genuine"] | scores.notna().all(axis=1)).to_numpy()

    @cached_property
    def _cross_fitted(self) -> tuple[Floats, Floats]:
        """Each trial's held-out LLR, and the value by which it counts towards a promise.

        An impostor counts with the best that withholding systems could give.
        """
        cases, genuine = self.cases(), self._scored.genuine
        llr, value = np.empty((2, len(genuine)))
        for fold, (systems, subsets) in enumerate(self.method.folds):
            own = cases.take(rows := cases.fold == fold)
            llrs = own.llrs(systems)
            llr[rows], as_given = (fused(subsets, llrs, guarded=x) for x in (False, True))
            value[rows] = np.where(own.genuine, as_given, best_choice(subsets, llrs))
        unknown = genuine & np.isnan(np.hstack(self._terms)).any(axis=1)
        return llr, np.where(unknown, np.minimum(value, self._scored.score), value)

    @cached_property
    def _scored(self) -> Evidence:
        """The sample, with the values that it would get if it came again as its scores."""
        rows, trials = np.arange(len(self.models), dtype=np.int32), self.enrolment.evidence()
        model = self.sample["model"].to_numpy()
        score = self.combiner.combined(self._columns, model, rows, guarded=True)
        keys = trial_keys(trials.model, trials.genuine, score)
        return replace(
            trials, trial=keys, score=score, value=score, residual=score, columns=self._columns
        )

    def unadjusted(self, name: str) -> Unadjusted | None:
        """What one system's sample was made from, if the fit keeps it."""
        if self.enrolment.sample is None:
            return None
        scores, terms = self._columns[name].to_numpy(), self._terms[[*self.parts].index(name)]
        return Unadjusted(scores[~np.isnan(scores)], np.nan_to_num(terms[~np.isnan(scores)]))

    @cached_property
    def _columns(self) -> pd.DataFrame:
        scores = {name: self.sample[f"score{n}"] for n, name in enumerate(self.method.systems)}
        return super().other_columns()[1].assign(**scores)

    @cached_property
    def _terms(self) -> list[Floats]:
        adjustments, count = self.method.adjustments, len(self.sample)
        return [design(own.covariates, self._columns, count) for own in adjustments]

    def _at_cuts(self, raw: Floats) -> tuple[Floats, Floats, float]:
        rows, parts = np.arange(len(raw)), self.parts.values()
        deviates = np.column_stack([self._residuals(raw, rows, x) for x in (IMPOSTOR, GENUINE)])
        kappa = np.mean([part.posterior.kappa[:, IMPOSTOR] for part in parts], axis=0)
        return deviates, kappa, float(np.mean([x.method.population.nu[IMPOSTOR] for x in parts]))

    def _at(self, residual: Any, rows: Integers, label: Any) -> Floats:
        """The value of a trial with this residual, for the models in `rows`."""
        return self._along(rows, label)(residual)

    def _along(self, rows: Integers, label: Any) -> Callable[[Any], Floats]:
        every, spread = (
            np.arange(len(self.models) + 1, dtype=np.int32),
            np.take(self.method.spreads, label),
        )
        cells = [part.all_posteriors.select((rows, label)) for part in self.parts.values()]

        def value(residual: Any) -> Floats:
            normal, llrs = np.clip(residual, -_FARTHEST, _FARTHEST) * spread, []
            for system, cell in zip(self.combiner.parts, cells, strict=True):
                llrs.append(system.at(cell.from_normal_score(normal), rows, every))
            return self.method.subsets[0].llr(llrs)

        return value

    def _residuals(self, values: Floats, rows: Integers, label: Any) -> Floats:
        """The inverse of `_at`, rounded up."""
        above, value = np.full(len(values), _FARTHEST), self._along(rows, label)
        for step in _FARTHEST / 2.0 ** np.arange(_BISECTIONS):
            above -= step * (value(above - step) > values)
        return np.where(np.isnan(values), np.nan, above)


def _is_plausible(part: ModelCurves) -> Flags:
    """Whether each model's impostor mean is above the lowest that the population allows."""
    mu, s, kappa, nu = (values[IMPOSTOR] for values in part.method.population[:4])
    return part.posterior.location[:, IMPOSTOR] > mu + stdtrit(nu, _IMPLAUSIBLE) * s / np.sqrt(
        kappa
    )
