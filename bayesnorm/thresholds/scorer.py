"""What thresholds, checks and reports need of any way of scoring.

A scorer gives each trial two numbers. Its raw score is what a deployed cut is compared with. Its
value is that score on a scale on which one cut suits every model, such as an LLR.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data.axis import Axis
from bayesnorm.data.columns import ONE_SYSTEM
from bayesnorm.data.records import Keys
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import InputError
from bayesnorm.io.onnx import Value
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.repeats import SeenTrials
from bayesnorm.thresholds.risk import Placed
from bayesnorm.trials import check_direction


@dataclass(frozen=True, eq=False)
class RawScore:
    """How a trial gets its raw score. A threshold keeps this, and so decides without its fit.

    Here it is the matcher's own score. A scorer that makes one score of several columns gives a
    subclass, which is not `from_matcher`.
    """

    from_matcher: ClassVar[bool] = True
    name: ClassVar[str] = "score"

    axis: Axis

    @property
    def systems(self) -> tuple[str, ...]:
        """The score columns."""
        return ONE_SYSTEM

    @property
    def columns(self) -> list[str]:
        """The score columns, and then any others that a trial needs."""
        return list(self.systems)

    def scored(self, trials: pd.DataFrame, unknown: Unknown = "error") -> pd.DataFrame:
        """The trials with their raw scores in the column `score`."""
        check_direction(trials[["score"]], distance=self.axis.distance)
        return trials

    def matcher_similarity(self, trials: Evidence) -> Floats:
        """The first matcher's own scores, signed so that higher is more genuine."""
        return self.axis.sign * self.axis.acquired(trials.score)

    def require_score_alone(self) -> None:
        """Refuse a score and a model, unless they are all that a trial needs."""
        if not self.from_matcher:
            raise InputError(
                "This fit uses more than a score and a model, so give it one table, with the "
                f"columns {', '.join(['model', *self.columns])}."
            )

    def require_fitted_conditions(self, trials: pd.DataFrame) -> None:
        """Refuse to decide on trials that together cannot come from the development's conditions.

        A matcher's scores alone cannot show that, as any mix of owners and impostors may try.
        """

    def take(self, models: pd.Index) -> Self:
        """The same for these models alone, in this order."""
        return self

    def joined(self, other: Self) -> Self:
        """The same for these models and then those of `other`."""
        return self

    @property
    def codes(self) -> set[tuple[str, float]]:
        """Each failure code, with its system."""
        return {(self.systems[0], code) for code in self.axis.placeholders}

    def with_codes_of(self, other: Self) -> Self:
        """The same, which also takes the failure codes of `other` as such."""
        return replace(self, axis=self.axis.with_codes(other.axis.placeholders))

    def as_onnx(self, row: Value) -> tuple[Value, Value]:
        """The raw scores as nodes of a graph, given each model's `row`, and which of them count."""
        return self.axis.acquired_in(row.graph, "score")

    def saved(self) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
        """The settings and groups of a saved file."""
        return {"axis": asdict(self.axis)}, {}


class Scorer(Protocol):
    """Turns trials into values that one cut suits. A higher value is more genuine."""

    @property
    def raw_score(self) -> RawScore: ...

    @property
    def gives_llr(self) -> bool:
        """Whether the values are natural-log likelihood ratios."""

    def values(self, trials: pd.DataFrame, unknown: Unknown = "error") -> Floats:
        """The value of each trial."""

    def held_out(self) -> Evidence:
        """The development trials, each valued as if its person had not been fitted."""


class Enrolled(Protocol):
    """The models that a fit has enrolled, as a threshold needs them to cover later users."""

    @property
    def raw_score(self) -> RawScore: ...

    @property
    def models(self) -> pd.Index: ...

    @property
    def fingerprints(self) -> Keys:
        """A hash of each model's scores."""

    def speaks_for(self, models: pd.Index) -> Flags:
        """Which of these models the fit has, or has dropped. It knows nothing of the others."""

    def take(self, rows: Integers) -> Self:
        """These models alone."""

    def seen(self) -> SeenTrials:
        """The enrolled trials, so that a check can recognise them."""

    def held_out(self) -> Evidence:
        """The development trials that the fit still has."""


class ModelScorer(Scorer, Enrolled, Protocol):
    """A scorer with a curve for each enrolled model. The row after the last is an average model.

    A residual is a score's normal deviate in its own model's predictive distribution.
    """

    @property
    def per_model(self) -> bool:
        """Whether the values are impostor residuals, which evens FMR out across models."""

    @property
    def impostor_tails(self) -> Self:
        """The same scorer with `per_model` set."""

    def replayed(self, *, impostor: bool) -> Self:
        """The same models as if enrolled with their `impostor` scores alone, or with none.

        All their trials stay in `held_out`, which then shows how such later users fare.
        """

    def with_curves_of(self, other: Self) -> Self:
        """The same distributions, of the raw scores that `other` gives for the same models."""

    def cohort_effects(self, trials: Integers) -> Floats:
        """How far the values of these trials of `held_out` follow their models' impostor scores.

        That is how far they fall on average: as those scores rise by one deviation, and as the
        logarithm of their spread rises by one.
        """

    def other_columns(self, *, every: bool = False) -> tuple[Integers, pd.DataFrame]:
        """For each trial of `held_out`, if any: its model's row, and the user's other columns.

        With `every`, that includes the trials which are no evidence.
        """

    def enrolled(self) -> pd.DataFrame:
        """What is known of each model.

        The columns are its `fingerprint` and `training_frames`, its impostor `trials` and their
        `clusters`, and its `genuine_trials` and their `sittings`.
        """

    def raw_cuts(self, value: float | Floats) -> Floats:
        """The least genuine raw score that reaches `value`, for each model and the average one."""

    def placed(self, raw: Floats, passed: Flags | None = None) -> Placed:
        """Where each model's `raw` cut lies among its scores, and its own false matches.

        Those are counted at `raw`, unless it is given which trials of `held_out` have `passed`.
        """

    def residuals(self) -> Evidence:
        """The held-out trials, valued by their residuals."""

    def raw_scores(self) -> Evidence:
        """The held-out trials, valued by their raw scores, signed to rise with genuineness."""

    def raw_at_residuals(self, residuals: tuple[float, float]) -> Floats:
        """By model and label, the raw score that has that label's residual."""
