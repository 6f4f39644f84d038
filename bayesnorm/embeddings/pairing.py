"""Which models meet which probes, and the table of trials that results."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import Integers, some
from bayesnorm.cohort.statistics import top_count
from bayesnorm.data.columns import cohort_columns
from bayesnorm.embeddings.samples import Samples
from bayesnorm.embeddings.similarity import Metric, blocks
from bayesnorm.errors import InputError
from bayesnorm.trials import limits
from bayesnorm.trials.ids import codes_among
from bayesnorm.trials.meanings import SCORE_COLUMN
from bayesnorm.trials.values import CLASSES

Scored = tuple[Integers, Integers, np.ndarray]  # rows of the models and of the probes, and scores


@dataclass(frozen=True)
class Pairing:
    """Every model against every probe, or each distinct pair if they are the same, or a list.

    The samples have ids, and their vectors are as `metric` has prepared them. `listed` has a row
    for each trial, with `model` and `probe` as row numbers of the samples.
    """

    metric: Metric
    models: Samples
    probes: Samples
    cohort: Samples | None = None
    listed: pd.DataFrame | None = None

    def __len__(self) -> int:
        if self.listed is not None:
            return len(self.listed)
        count = len(self.models)
        return count * (count - 1) // 2 if self.models is self.probes else count * len(self.probes)

    def trials(self) -> pd.DataFrame:
        """All the trials as one table."""
        remedy = "List fewer, or write them to a file in blocks with `bayesnorm pairs -o`."
        limits.require_within(
            "The set of pairs", "trials at once", len(self), limits.TRIALS_AT_ONCE, remedy
        )
        narrow = np.min_scalar_type(max(len(self.models), len(self.probes)))
        model, probe, score = (np.empty(len(self), kind) for kind in (narrow, narrow, np.float64))
        start = 0
        for part in self._scored():
            rows = slice(start, start := start + len(part[0]))
            model[rows], probe[rows], score[rows] = part
        return self._table(model, probe, score)

    def batches(self) -> Iterator[pd.DataFrame]:
        """The same trials, a few million at a time."""
        return (self._table(*part) for part in self._scored())

    def against_cohort(self) -> "Pairing":
        """The same models with the cohort as their probes: the scores that enrolment takes."""
        if self.cohort is None:
            raise InputError("Scores against a cohort need --cohort or --cohort-share.")
        return Pairing(self.metric, self.models, self.cohort.named())

    def _scored(self) -> Iterator[Scored]:
        left, right = self.models.vectors, self.probes.vectors
        if self.listed is not None:
            model, probe = (self.listed[side].to_numpy() for side in ("model", "probe"))
            yield model, probe, self.metric.paired(left, right, model, probe)
            return
        for block in blocks(len(left), len(right)):
            first = block.start if self.models is self.probes else 0
            scores = self.metric.matrix(left[block], right[first:])
            rows, others = (
                np.arange(*ends, dtype=np.int32)
                for ends in ((block.start, block.stop), (first, len(right)))
            )
            model, probe = np.broadcast_arrays(rows[:, None], others)
            if self.models is not self.probes:
                yield model.ravel(), probe.ravel(), scores.ravel()
                continue
            above = model < probe
            model, probe = model[above], probe[above]
            # Roles alternate, so that every sample is the model in half of its pairs.
            swap = (probe - model) * (~(model + probe) & 1)
            yield model + swap, probe - swap, scores[above]

    def _table(self, model: Integers, probe: Integers, score: np.ndarray) -> pd.DataFrame:
        of_models, of_probes = self._columns
        columns = {name: _rows(values, model) for name, values in of_models.items()}
        columns |= {name: _rows(values, probe) for name, values in of_probes.items()}
        columns["score"] = score.astype(np.float64, copy=False)
        if "model_subject" in columns and "probe_subject" in columns:
            owners = codes_among(self.models.subjects, self.probes.subjects)
            same = owners[model] == columns["probe_subject"].codes
            columns["label"] = pd.Categorical.from_codes(
                same.view(np.int8), dtype=CLASSES, validate=False
            )
        if self.listed is not None:
            own = self.listed.columns.difference(["model", "probe", *columns], sort=False)
            columns |= {
                name: self.listed[name].array for name in self.listed if name in [*own, "label"]
            }
        first = ["model", "probe", "model_subject", "probe_subject", "label", "score"]
        trials = pd.DataFrame(
            {n: columns[n] for n in [*first, *columns] if n in columns}, copy=False
        )
        trials.attrs["set_aside"] = {} if self.listed is None else self.listed.attrs["set_aside"]
        if self.metric.distance:
            trials.attrs[SCORE_COLUMN] = "distance"
        return trials

    @cached_property
    def _columns(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a trial takes from its model, and from its probe: one value for each sample."""
        of_models, of_probes = _described(self.models, "model"), _described(self.probes, "probe")
        if self.cohort is not None:
            cohort, (mean, spread, top) = (
                self.cohort.vectors,
                cohort_columns("score"),
            )
            moments = self.metric.moments(self.probes.vectors, cohort)
            of_probes |= {mean: moments[0], spread: moments[1], top: self._top_means(cohort)}
            if self.models is not self.probes:
                moments = self.metric.moments(self.models.vectors, cohort)
            of_models |= {f"model_{mean}": moments[0], f"model_{spread}": moments[1]}
        return of_models, of_probes

    def _top_means(self, cohort: np.ndarray) -> np.ndarray:
        """The one statistic that takes a product with the whole cohort, for the probes in use."""
        used = ~np.isnan(self.probes.vectors).any(axis=1)
        if self.listed is not None:
            used &= np.bincount(self.listed["probe"], minlength=len(used)) > 0
        found, top = np.full(len(used), np.nan), int(top_count(len(cohort)))
        found[used] = self.metric.top_mean(self.probes.vectors[used], cohort, top)
        return found


def _described(samples: Samples, side: str) -> dict[str, Any]:
    columns = {side: samples.ids}
    if samples.subjects is not None:
        columns[f"{side}_subject"] = samples.subjects
    for name, values in samples.columns.items():
        # A trial's session and site are its probe's.
        title = name if side == "probe" and name in ("session", "site") else f"{side}_{name}"
        if title in columns:
            raise InputError(f"The column {some([name])} would replace {title}. Rename or drop it.")
        columns[title] = (
            values.to_numpy() if values.dtype.kind in "fiub" else pd.Categorical(values)
        )
    return columns


def _rows(values: Any, rows: Integers) -> Any:
    if isinstance(values, pd.Categorical):
        return pd.Categorical.from_codes(values.codes[rows], dtype=values.dtype, validate=False)
    return values[rows]
