"""Decide which samples are compared with which, and score those pairs as trials."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import FilePath, Integers, some
from bayesnorm.cohort.statistics import fingerprint, top_count
from bayesnorm.data.columns import COHORT_FINGERPRINT, cohort_columns
from bayesnorm.data.records import Keys, hashed
from bayesnorm.embeddings.samples import Samples, as_samples
from bayesnorm.embeddings.similarity import Metric, blocks
from bayesnorm.errors import InputError
from bayesnorm.trials.columns import SCORE_COLUMN
from bayesnorm.trials.ids import codes_among
from bayesnorm.trials.reading import read_pairs
from bayesnorm.trials.table import MAX_TRIALS_AT_ONCE, require_within
from bayesnorm.trials.values import CLASSES, SPOOF, as_labels

Embeddings: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | FilePath

_LARGEST_IMPLIED_COHORT = 10_000  # its statistics cost the square of its size
Scored = tuple[Integers, Integers, np.ndarray]  # rows of the models and of the probes, and scores


def score_embeddings(
    embeddings: Embeddings,
    subjects: ArrayLike | FilePath | None = None,
    *,
    ids: ArrayLike | FilePath | None = None,
    columns: Mapping[str, ArrayLike] | pd.DataFrame | FilePath | None = None,
    metric: Literal["cosine", "euclidean", "hamming"] | None = None,
    pairs: ArrayLike | pd.DataFrame | FilePath | None = None,
    enroll: int | ArrayLike | None = None,
    probes: Embeddings | None = None,
    cohort: Embeddings | None = None,
) -> pd.DataFrame:
    """Compare embeddings, and return the trials. By default, each distinct pair is one trial.

    Parameters
    ----------
    embeddings
        An array with a row for each sample, or a .npy file. Or a dict or .npz file that holds such
        an array, with `subject`, `id` and other columns beside it. A row that has a NaN, or only
        zeros, is a failure to acquire.
    subjects
        Who gave each sample. Without them, the trials have only the labels that `pairs` gives.
    ids
        Each sample's name. The default is its subject and a hash of its vector, or with `pairs` its
        row number.
    columns
        More about each sample. A column `duration` becomes `model_duration` and `probe_duration`.
        If both this and the embeddings have ids, the rows are matched by them.
    metric
        The default is "cosine". "hamming" is the share of bits that differ, for bits or packed
        bytes. It and "euclidean" are distances: pass ``distance=True`` to what takes the trials.
    pairs
        Score only these pairs of model and probe ids: two columns, or a trial list with labels.
    enroll
        Make one model for each subject, named after them, from the mean of their first `enroll`
        samples, or of the samples for which `enroll` is true. The other samples are the probes.
    probes
        Other embeddings, in any form that `embeddings` takes, to compare each model with. With
        `enroll`, up to 10,000 samples of other people are also taken as the `cohort`, which gives
        the trials that a later user enrols with.
    cohort
        Embeddings of other people. Adds the probe's statistics that `bayesnorm.cohort.attach`
        does, and the model's as `model_cohort_mean` and `model_cohort_sd`. If they are the `probes`
        too, each one's statistics leave its own person out.

    Returns
    -------
    pandas.DataFrame
        `model`, `probe`, `model_subject`, `probe_subject`, `label`, `score` and the columns above.

    Examples
    --------
    >>> vectors = [[1, 0], [4, 3], [0, 1]]
    >>> trials = bn.score_embeddings(vectors, ["ann", "ann", "bob"], ids=["a1", "a2", "b1"])
    >>> trials[["model", "probe", "label", "score"]]
      model probe     label  score
    0    a1    a2   genuine    0.8
    1    b1    a1  impostor    0.0
    2    a2    b1  impostor    0.6
    """
    return pair_up(
        samples := as_samples(embeddings, subjects, ids, columns),
        Metric.suiting(samples.vectors, metric),
        pairs=None if pairs is None else read_pairs(pairs),
        enroll=enroll,
        probes=None if probes is None else as_samples(probes),
        cohort=None if cohort is None else as_samples(cohort),
    ).trials()


@dataclass(frozen=True)
class Pairing:
    """The pairs of models and probes that are to be scored.

    These are the rows of `listed`, whose `model` and `probe` are row numbers of the samples. With
    no list, every model meets every probe, and if `models` is `probes`, each distinct pair meets
    once. The samples must have ids, and vectors from `metric.prepared`.
    """

    metric: Metric
    models: Samples
    probes: Samples
    cohort: Samples | None = None
    listed: pd.DataFrame | None = None
    members: Keys | None = None  # the hashes of the cohort's vectors, as they were given

    def __len__(self) -> int:
        if self.listed is not None:
            return len(self.listed)
        count = len(self.models)
        return count * (count - 1) // 2 if self.models is self.probes else count * len(self.probes)

    def trials(self) -> pd.DataFrame:
        """Score all the pairs, and return them as one frame of trials."""
        remedy = "List fewer, or write them to a file in blocks with `bayesnorm pairs -o`."
        require_within("The set of pairs", "trials at once", len(self), MAX_TRIALS_AT_ONCE, remedy)
        narrow = np.min_scalar_type(max(len(self.models), len(self.probes)))
        model, probe, score = (np.empty(len(self), kind) for kind in (narrow, narrow, np.float64))
        start = 0
        for part in self._scored():
            rows = slice(start, start := start + len(part[0]))
            model[rows], probe[rows], score[rows] = part
        return self._table(model, probe, score)

    def batches(self) -> Iterator[pd.DataFrame]:
        """Yield the same trials as `trials`, a few million at a time."""
        return (self._table(*part) for part in self._scored())

    def against_cohort(self) -> "Pairing":
        """Pair the models with the cohort as their probes, which gives the scores for enrolment."""
        if self.cohort is None:
            raise InputError("Scores against a cohort need --cohort or --cohort-share.")
        cohort = self.cohort.named()
        return Pairing(self.metric, self.models, cohort, cohort, members=self.members)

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
        """The columns that trials take from their model and their probe, with a row a sample."""
        of_models, of_probes = _described(self.models, "model"), _described(self.probes, "probe")
        if self.cohort is not None:
            cohort = self.cohort.vectors
            mean, spread, top = cohort_columns("score")
            if self.cohort is self.probes:
                subjects = self.cohort.subjects
                people = np.arange(len(cohort)) if subjects is None else subjects.codes
                moments = self.metric.among_others(cohort, people, int(top_count(len(cohort))))
            else:
                moments = np.vstack(
                    [self.metric.moments(self.probes.vectors, cohort), self._top_means(cohort)]
                )
            of_probes |= dict(zip((mean, spread, top), moments, strict=True))
            if self.models is not self.probes:
                moments = self.metric.moments(self.models.vectors, cohort)
            of_models |= {f"model_{mean}": moments[0], f"model_{spread}": moments[1]}
        if self.members is not None:
            of_probes[COHORT_FINGERPRINT] = fingerprint(self.members, len(self.probes))
        return of_models, of_probes

    def _top_means(self, cohort: np.ndarray) -> np.ndarray:
        """Compute `cohort_top` for the probes in use alone, since it needs every cohort score."""
        used = ~np.isnan(self.probes.vectors).any(axis=1)
        if self.listed is not None:
            used &= np.bincount(self.listed["probe"], minlength=len(used)) > 0
        found, top = np.full(len(used), np.nan), int(top_count(len(cohort)))
        found[used] = self.metric.top_mean(self.probes.vectors[used], cohort, top)
        return found


def pair_up(
    samples: Samples,
    metric: Metric,
    *,
    pairs: pd.DataFrame | None = None,
    enroll: Any = None,
    probes: Samples | None = None,
    cohort: Samples | None = None,
) -> Pairing:
    """Choose the pairs that `score_embeddings` scores, without scoring them yet."""
    for name, other in (("probes", probes), ("cohort", cohort)):
        if other is not None and other.vectors.shape[1] != samples.vectors.shape[1]:
            raise InputError(
                f"The embeddings have {samples.vectors.shape[1]} dimensions, but those of the "
                f"{name} have {other.vectors.shape[1]}."
            )

    def prepared(some_samples: Samples) -> Samples:
        return replace(some_samples, vectors=metric.prepared(some_samples.vectors))

    name_all = Samples.named if pairs is None else Samples.numbered
    models = prepared(name_all(samples))
    tested = models if probes is None else prepared(name_all(probes))
    if enroll is not None:
        enrolling = models.enrolling(enroll)
        tested = tested.take(~enrolling) if probes is None else tested
        if not enrolling.any() or np.isnan(models.vectors[enrolling]).any(axis=1).all():
            raise InputError(
                "No sample can be enrolled: each one is a failure to acquire, with a NaN or only "
                "zeros, or none was chosen. Capture them again."
            )
        models = models.take(enrolling).averaged()
        models = replace(models, vectors=metric.rescaled(models.vectors))
    if cohort is None and enroll is not None and pairs is None and _is_cohort(probes, models):
        cohort = probes
    members = None
    if cohort is not None and probes is not None and pairs is None and _are_same(cohort, probes):
        members = _members(cohort, metric)
        tested = cohort = _usable_cohort(tested, models)
    elif cohort is not None:
        members = _members(cohort, metric)
        cohort = _usable_cohort(prepared(cohort), models, tested)
    listed = None if pairs is None else _located(pairs, models, tested)
    pairing = Pairing(metric, models, tested, cohort, listed, members)
    if not len(pairing):
        raise InputError(f"There are no trials: {len(models):,} models, {len(tested):,} probes.")
    return pairing


def _is_cohort(probes: Samples | None, models: Samples) -> bool:
    """Tell whether the probes are a few samples of several people who own none of the models."""
    if probes is None or probes.subjects is None or len(probes) > _LARGEST_IMPLIED_COHORT:
        return False
    usable = probes.subjects[probes.vectors.any(axis=1) & ~np.isnan(probes.vectors).any(axis=1)]
    owners = codes_among(probes.subjects, models.people("Enrolment"))
    return len(usable.unique()) > 1 and bool((owners < 0).all())


def _are_same(first: Samples, second: Samples) -> bool:
    return len(first) == len(second) and set(first.hashes()) == set(second.hashes())


def _members(cohort: Samples, metric: Metric) -> Keys:
    return cohort.hashes().to_numpy() + hashed(pd.Index([metric.name]))


def _usable_cohort(cohort: Samples, *sides: Samples) -> Samples:
    """Refuse a cohort that shares people with the trials, and drop its failures to acquire."""
    for side in sides:
        if cohort.subjects is not None and side.subjects is not None:
            shared = cohort.subjects[codes_among(cohort.subjects, side.subjects) >= 0]
            if len(shared):
                raise InputError(
                    f"The cohort must be other people, but has {some(shared.unique(), 3)}, who "
                    "are in the trials too. Leave them out of the cohort."
                )
    cohort = cohort.take(~np.isnan(cohort.vectors).any(axis=1))
    if len(cohort) < 2:
        raise InputError("A cohort needs at least 2 embeddings.")
    return cohort


def _located(pairs: pd.DataFrame, models: Samples, probes: Samples) -> pd.DataFrame:
    """Replace a trial list's ids with row numbers, and set aside spoofs and self-comparisons."""
    rows: dict[str, Any] = {}
    for side, samples in (("model", models), ("probe", probes)):
        ids: Any = samples.ids
        codes = codes_among(pairs[side].array, ids)
        if (codes < 0).any():
            raise InputError(
                f"The pairs name the {side} {some(pairs[side][codes < 0].unique(), 3)}, with no "
                f"embedding. The samples' ids (ids=, --ids FILE) are {some(ids, 3)}."
            )
        rows[side] = np.argsort(ids.codes)[codes]
    aside = {"self-comparison": (rows["model"] == rows["probe"]) & (models is probes)}
    if "label" in pairs:
        aside["spoof"] = pairs["label"].to_numpy() == SPOOF
        rows["label"] = as_labels(pairs["label"].to_numpy())
    listed = pairs.assign(**rows)[~np.logical_or.reduce(list(aside.values()))]
    listed.attrs["set_aside"] = {
        why: int(flags.sum()) for why, flags in aside.items() if flags.any()
    }
    return listed


def _described(samples: Samples, side: str) -> dict[str, Any]:
    """Return the samples' ids and columns, named for the "model" or the "probe" of a trial."""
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
    """Return `values[rows]`, without the 64-bit copy of `rows` that pandas would make."""
    if isinstance(values, pd.Categorical):
        return pd.Categorical.from_codes(values.codes[rows], dtype=values.dtype, validate=False)
    return values[rows]
