"""What a system's covariates do to its scores and to its LLRs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.constants import LEAST_COHORT, LEAST_WITHIN_MODEL
from bayesnorm.data.block import Block
from bayesnorm.data.columns import COHORT_FINGERPRINT, COHORT_SIZE, as_numbers
from bayesnorm.data.covariates import (
    GAIN,
    GAIN_RANGE,
    OFFSET,
    SHIFT,
    Covariate,
    restored_covariate,
)
from bayesnorm.data.moments import GENUINE, IMPOSTOR
from bayesnorm.errors import InputError
from bayesnorm.io.onnx import Graph, Value
from bayesnorm.jit import jit
from bayesnorm.model.conjugate import Population
from bayesnorm.model.warp import on_grain
from bayesnorm.trials import as_ids
from bayesnorm.trials.ids import compact


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The effects of one system's covariates. By default there are none.

    Attributes
    ----------
    shift
        What each term adds to a warped score, by term and label.
    weights
        The shift, gain and offset that scoring applies, by effect and term.
    within
        The terms' covariance over one model's impostor trials, over the impostor variance.
    of_model
        Whether each term describes the model, rather than the trial.
    cohort_size, cohorts
        The smallest cohort that the fitted cohort statistics came from, and their fingerprints.
    """

    covariates: tuple[Covariate, ...] = ()
    shift: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    weights: Floats = field(default_factory=lambda: np.zeros((3, 0)))
    within: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    of_model: Sequence[bool] = ()
    cohort_size: float = 0.0
    cohorts: Sequence[str] = ()

    @classmethod
    def learn(
        cls,
        covariates: tuple[Covariate, ...],
        shift: Floats,
        population: Population,
        sample: Block,
        terms: Floats,
    ) -> Self:
        """With no gain or offset yet. `terms` are those of a `sample` of whole cells."""
        known = pd.DataFrame(np.nan_to_num(terms[~sample.genuine]))
        deviations = (known - known.groupby(sample.model[~sample.genuine]).transform("mean")).values
        within = np.round(deviations.T @ deviations / len(known), 6)
        of_model = np.diag(within) < LEAST_WITHIN_MODEL * known.var(ddof=0).to_numpy()

        # One curve serves both classes, so a score moves as the point between them does.
        impostor_sd = population.s[IMPOSTOR]
        genuine_sd = (population.s * np.sqrt(1 + 1 / population.kappa))[GENUINE]
        weights = np.zeros((3, len(shift)))
        weights[SHIFT] = shift @ [genuine_sd, impostor_sd] / (genuine_sd + impostor_sd)
        return cls(covariates, shift, weights, within / impostor_sd**2, of_model.tolist())

    def adjusted(self, values: Floats, terms: Floats, block: Block) -> Floats:
        """The block's warped scores as they would be at average covariates."""
        missing = np.isnan(terms)
        effects = np.nan_to_num(terms) @ self.shift
        for covariate, own in self.by_covariate():
            # A model's missing covariate takes the extreme that makes its impostors look strongest.
            if any(self.of_model[own]):
                effects[missing[:, own.start]] += (covariate.extremes @ self.shift[own]).min(axis=0)
        values = values - np.where(block.genuine, effects[:, GENUINE], effects[:, IMPOSTOR])
        if missing.any():  # effects that are unknown cannot be taken out, but their variance can
            mean = pd.Series(values).groupby(block.cell).transform("mean").to_numpy()
            values = mean + (values - mean) / np.sqrt(1 + self.unexplained(terms, block))
        return on_grain(values)

    def unexplained(self, terms: Floats, block: Block) -> Floats:
        """By trial, the variance that its missing terms add to an impostor's, as a share of it."""
        unknown = (np.isnan(terms) & ~block.genuine[:, None]) * self.shift[:, IMPOSTOR]
        return ((unknown @ self.within) * unknown).sum(axis=1)

    def effects(self, encoded: Mapping[str, np.ndarray], part: slice) -> Floats:
        """By effect and trial, for that `part` of the encoded columns."""
        out = np.zeros((4, part.stop - part.start))
        for covariate, effects in self.tabulated:
            covariate.add_effects(encoded[covariate.name][part], effects, out)
        return out

    @cached_property
    def tabulated(self) -> list[tuple[Any, Floats]]:
        """Each covariate, and its `effects` under these weights."""
        return [(c, c.effects(self.weights[:, own])) for c, own in self.by_covariate()]

    def encoded(self, columns: Any, count: int) -> dict[str, np.ndarray]:
        absent = np.broadcast_to(np.nan, count)
        return {c.name: c.encode(columns.get(c.name, absent)) for c in self.covariates}

    def require_fitted_cohort(self, columns: Mapping[str, Any]) -> None:
        """Refuse statistics that say they come from another cohort than the fitted ones."""
        if self.cohort_size and COHORT_SIZE in columns:
            sizes = as_numbers(columns[COHORT_SIZE], COHORT_SIZE)
            if (size := np.fmin.reduce(sizes, initial=np.inf)) < LEAST_COHORT * self.cohort_size:
                raise InputError(
                    f"These statistics come from a cohort of {size:,.0f}, and the fitted ones from "
                    f"{self.cohort_size:,.0f}. Attach the same cohort."
                )
        if self.cohorts and COHORT_FINGERPRINT in columns:
            given = as_ids(columns[COHORT_FINGERPRINT], missing_ok=True)
            if len(compact(given).categories.difference(self.cohorts)):
                raise InputError(
                    "These statistics come from another cohort than the fitted ones. Use the very "
                    "same one (cohort= or cohort_models=, with a row for each of its models even "
                    "if the score is missing), or fit again with this one."
                )

    def fitted_cohort_in(self, graph: Graph) -> Value:
        """The trials that `require_fitted_cohort` would take, as nodes of an ONNX graph."""
        known = graph.value(True)
        if self.cohort_size:
            known &= ~(graph.input(COHORT_SIZE, float) < LEAST_COHORT * float(self.cohort_size))
        if self.cohorts:
            known &= graph.input(COHORT_FINGERPRINT, object).among([*self.cohorts, ""], -1) >= 0
        return known

    def by_covariate(self) -> Iterator[tuple[Any, slice]]:
        """Each covariate, and the place of its terms."""
        start = 0
        for covariate in self.covariates:
            yield covariate, slice(start, start := start + len(covariate.terms))

    def settings(self) -> dict[str, Any]:
        return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in asdict(self).items()}

    @classmethod
    def restore(cls, settings: Mapping[str, Any]) -> Self:
        terms = len(settings["of_model"])
        shapes = {"shift": (terms, 2), "weights": (3, terms), "within": (terms, terms)}
        shift, weights, within = (np.reshape(settings[k], shape) for k, shape in shapes.items())
        covariates = tuple(map(restored_covariate, settings["covariates"]))
        others = (settings[name] for name in ("of_model", "cohort_size", "cohorts"))
        return cls(covariates, shift, weights, within, *others)


@jit
def weighed(llr: Floats, effects: Floats) -> Floats:
    """The LLRs with their gains and offsets. An uncertain gain is its less favourable end."""
    out, gains, offsets, ranges = (
        np.empty(len(llr)),
        effects[GAIN],
        effects[OFFSET],
        effects[GAIN_RANGE],
    )
    for i in range(np.uint64(len(llr))):
        gain = gains[i] - np.copysign(ranges[i], llr[i])
        out[i] = llr[i] * (gain + np.sqrt(1 + gain * gain)) + offsets[i]
    return out
