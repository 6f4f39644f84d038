"""The Bayesian normaliser of a fit with a cohort, covariates or several systems."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, fraction, some
from bayesnorm.data.blocks import open_blocks
from bayesnorm.data.columns import reading_systems
from bayesnorm.data.covariates import GAIN, OFFSET
from bayesnorm.data.products import shift_draws
from bayesnorm.data.survey import Survey
from bayesnorm.errors import InputError
from bayesnorm.model.diagnosis import Convergence
from bayesnorm.normalizers.arviz_groups import Unadjusted
from bayesnorm.normalizers.bayes import BayesNormalizer
from bayesnorm.normalizers.scorer import ModelCurves
from bayesnorm.normalizers.summaries import Summaries
from bayesnorm.scorers.fusion import Fusion
from bayesnorm.scorers.intervals import fused_interval
from bayesnorm.scorers.joint import JointEnrolment, JointMethod


class FusedNormalizer(BayesNormalizer):
    """What `bayesnorm.fit` gives for trials with a cohort, covariates or several systems.

    It scores tables. With several systems, `model_parameters`, `model_draws` and `zoo` gain the
    dimension `system`, and `wolves` is asked of `system(name)`.

    Examples
    --------
    >>> short = dev.assign(duration=np.random.default_rng(0).uniform(2, 20, len(dev)))
    >>> fused = bn.fit(short, covariates=["duration"])
    >>> fused.normalize({"model": "user07", "score": 3.1, "duration": 4.0}).shape
    (1,)
    >>> fused.effects().index.tolist()
    [('score', 'duration')]
    """

    kind = "fused-normalizer"
    scorer: Fusion

    @property
    def columns(self) -> list[str]:
        """The columns that a table needs besides `model`."""
        return self.scorer.combiner.columns

    @property
    def weights(self) -> pd.Series:
        """Each system's weight in the fused LLR of a trial that has them all."""
        return pd.Series(
            self.scorer.method.subsets[0].weights, pd.Index(self.systems, name="system")
        )

    @property
    def provenance(self) -> dict[str, Any]:
        covariates = self.columns[len(self.systems) :]
        return super().provenance | {"systems": list(self.systems), "covariates": covariates}

    def system(self, name: str) -> BayesNormalizer:
        """One system alone, for its scores as they would be at average covariates."""
        if name not in self.systems:
            raise InputError(f"The systems are {some(self.systems, 20)}, not {name!r}.")
        return BayesNormalizer.of(self.scorer.parts[name], self._origin)

    def effects(self, *, prob: float = 0.9) -> pd.DataFrame:
        """What one deviation of each covariate does, by `system` and `term`.

        `impostor` and `genuine` are the shifts of each class's scores, in deviations of a typical
        model's impostor scores, each with a credible interval (`_lower`, `_upper`). `gain` is the
        factor on the LLR, and `offset` is added to it.
        """
        levels, tables = (1 + np.array([0, -1, 1]) * fraction("prob", prob)) / 2, {}
        names = [f"{x}{end}" for x in ("impostor", "genuine") for end in ("", "_lower", "_upper")]
        joint = self.scorer.method
        for name, method, own in zip(self.systems, joint.methods, joint.adjustments, strict=True):
            draws = shift_draws(method.idata["posterior"]) / method.population.s[0]
            shifts = np.quantile(draws, levels, axis=0).transpose(1, 2, 0).reshape(-1, len(names))
            terms = [term for covariate in own.covariates for term in covariate.terms]
            gain, offset = np.exp(np.arcsinh(own.weights[GAIN])), own.weights[OFFSET]
            tables[name] = pd.DataFrame(shifts, terms, names).assign(gain=gain, offset=offset)
        return pd.concat(tables, names=["system", "term"])

    @property
    def convergence(self) -> Convergence:
        return Convergence.worst([self.system(name).convergence for name in self.systems])

    def model_parameters(self, models: ArrayLike | None = None, *, prob: float = 0.9) -> xr.Dataset:
        return self._stacked(lambda norm: norm.model_parameters(models, prob=prob))

    def model_draws(
        self, models: ArrayLike | None = None, *, draws: int | None = None
    ) -> xr.Dataset:
        return self._stacked(lambda norm: norm.model_draws(models, draws=draws)).dropna("draw")

    def zoo(self, *, share: float = 0.05) -> xr.Dataset:
        return self._stacked(lambda norm: norm.zoo(share=share))

    def interval(
        self, scores: Any, models: ArrayLike | None = None, *, prob: float = 0.9
    ) -> tuple[Floats, Floats]:
        self.scorer.combiner.require_table(models)
        return fused_interval(self.scorer, scores, fraction("prob", prob), self._origin["seed"])

    @classmethod
    def _scorer_of(cls, settings: dict[str, Any], tree: xr.DataTree) -> Fusion:
        return Fusion(JointMethod.restore(settings, tree), JointEnrolment.restore(tree))

    def _enrolment_of(self, trials: Any) -> JointEnrolment:
        joint, reading = self.scorer.method, reading_systems(self.systems)
        with open_blocks(trials, self.columns, cohort=True, **reading) as blocks:
            blocks.catalogue.require_fixed_templates()
            for name, method in zip(self.systems, joint.methods, strict=True):
                own = blocks.of_system(name).without(method.axis.placeholders)
                method.axis.require_inside(Survey.of(own).extremes)
            return JointEnrolment.of(joint, blocks, self._origin["seed"])

    @property
    def _parts(self) -> dict[str, ModelCurves]:
        return self.scorer.parts

    def _unadjusted(self, system: str) -> Unadjusted | None:
        return self.scorer.unadjusted(system)

    @property
    def _summaries(self) -> Summaries:
        if len(self.systems) > 1:
            raise InputError(
                "Each system has a posterior of its own. Ask one of them, as in "
                f"norm.system({self.systems[0]!r})."
            )
        return self.system(self.systems[0])._summaries

    def _stacked(self, view: Callable[[BayesNormalizer], xr.Dataset]) -> xr.Dataset:
        views = [view(self.system(name)) for name in self.systems]
        if len(views) == 1:
            return views[0]
        return xr.concat(views, pd.Index(self.systems, object, name="system"), "all", join="outer")
