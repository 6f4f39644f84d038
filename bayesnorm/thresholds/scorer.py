"""What thresholds, checks and reports need of any way of scoring."""

from typing import Protocol

import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data.axis import Axis
from bayesnorm.data.records import Keys
from bayesnorm.normalizers.fusion import Combiner
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.repeats import SeenTrials


class Scorer(Protocol):
    """Turns trials into values that one cut suits. Higher is more genuine."""

    @property
    def distance(self) -> bool:
        """Whether lower raw scores are more genuine."""

    def values(self, trials: pd.DataFrame) -> Floats:
        """The value of each trial of a clean frame."""

    def held_out(self) -> Evidence:
        """The development trials, each valued as if its person had not been fitted."""

    def raw_cuts(self, value: float) -> Floats:
        """The least genuine raw score that reaches `value`, for each model or node of a grid."""


class ModelScorer(Scorer, Protocol):
    """A scorer with one curve per enrolled model. The row after the last is an average model."""

    @property
    def models(self) -> pd.Index: ...

    @property
    def per_model(self) -> bool:
        """Whether values are deviates of each model's impostor tail."""

    @property
    def axis(self) -> Axis:
        """The direction, bounds and placeholders of the raw scores."""

    @property
    def combiner(self) -> Combiner | None:
        """What turns a table into the raw scores, where those are not one matcher's own."""

    @property
    def fingerprints(self) -> Keys:
        """A hash of each model's scores."""

    def replayed(self, *, impostor: bool) -> "ModelScorer":
        """The same models as if enrolled with their `impostor` scores alone, or with none.

        All their trials stay in `held_out`, which then shows how such newcomers fare.
        """

    def seen(self) -> SeenTrials:
        """The enrolled trials, to recognise them by."""

    def other_columns(self) -> tuple[Integers, pd.DataFrame]:
        """For the trials of `held_out`, if any: their model's row, and the user's other columns."""

    def enrolled(self) -> pd.DataFrame:
        """By model: its `fingerprint` and `training_frames`; its impostor `trials` and their
        `clusters`; and its `genuine_trials` and their `sittings`.
        """

    def take(self, rows: Integers) -> "ModelScorer":
        """These models alone."""

    def raw_cuts(self, value: float | Floats) -> Floats:
        """For each model and the average one, which may each be given a `value` of their own."""

    def risk(self, raw: Floats, passed: Flags | None = None) -> pd.DataFrame:
        """`enrolled`, with each model's error rates at its `raw` cut and its own false matches.

        Those are counted at `raw`, unless it is given which trials of `held_out` have `passed`.
        """

    def residuals(self) -> Evidence:
        """The held-out trials, valued as normal deviates of their model's predictive."""

    def raw_at_residuals(self, residuals: tuple[float, float]) -> Floats:
        """By model and label, the raw score that has that label's residual."""
