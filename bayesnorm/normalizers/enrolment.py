"""From blocks of trials to what a normaliser keeps of them: per-model state, and a sample.

Thresholds and diagnostics are made from the sample. Each of its rows has a trial's `model` (a
position), `person`, `genuine` and `score`; its cluster's statistics, so that it can be held out at
any later time; and a `weight`, the number of trials that it stands for.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.data import columns, thinning
from bayesnorm.data.block import Block
from bayesnorm.data.blocks import Blocks
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments
from bayesnorm.data.records import Catalogue, Keys, hashed, mixed, resolve_owners, trial_keys
from bayesnorm.data.survey import Survey
from bayesnorm.errors import InputError
from bayesnorm.io import storage
from bayesnorm.model.conjugate import cell_posteriors
from bayesnorm.normalizers.method import Method
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.repeats import SeenTrials
from bayesnorm.trials.ids import positions

_NO_SAMPLE = [
    ("model", "i4"),
    ("person", "u8"),
    ("genuine", "?"),
    ("score", "f8"),
    ("weight", "f4"),
]


class Tabulating(Protocol):
    def curves(self, moments: Moments) -> np.ndarray:
        """A curve for each model."""


class Reduced(NamedTuple):
    """What is kept of one block."""

    models: pd.DataFrame
    moments: Moments
    curves: np.ndarray
    sample: pd.DataFrame
    records: np.ndarray

    @classmethod
    def of(
        cls,
        block: Block,
        moments: Moments,
        curves: np.ndarray,
        weight: Floats,
        notes: dict[str, Floats],
    ) -> Self:
        """The sample has the trials with any `weight`, and their `notes` as further columns."""
        own = {name: getattr(block, name) for name in ("model", "person", "genuine", "score")}
        rows, every = np.flatnonzero(weight), own | notes | {"weight": weight.astype(np.float32)}
        sample = pd.DataFrame({name: column[rows] for name, column in every.items()})
        return cls(block.per_model(), moments, curves, sample, block.scored[rows])


@dataclass(frozen=True, eq=False)
class Enrolment:
    """The enrolled models. A fit saved for scoring alone has a `sketch` in place of the sample."""

    models: pd.DataFrame  # by id: owner, failures, fingerprint, training_frames
    moments: Moments
    curves: np.ndarray  # with one more row at the end, for a model with no scores
    sample: pd.DataFrame | None = None
    columns: pd.DataFrame | None = None  # the user's other columns of the sample
    people: pd.Index | None = None  # the ids of its impostors
    sketch: SeenTrials | None = None

    @classmethod
    def of(cls, method: Method, blocks: Blocks, survey: Survey, seed: int) -> Self:
        reduced = blocks.map(partial(_reduce, method, kept_per_block(survey), seed))
        return cls.assembled(blocks.catalogue, method, reduced)

    @classmethod
    def assembled(
        cls, catalogue: Catalogue, method: Tabulating, reduced: Sequence[Reduced]
    ) -> Self:
        tables, moments, curves, samples, records = zip(*reduced, strict=True)
        places = place(catalogue, [table.index.to_numpy() for table in tables])
        all_curves = np.repeat(method.curves(Moments.empty(1)), len(catalogue.models) + 1, axis=0)
        for rows, part, trials in zip(places, curves, samples, strict=True):
            all_curves[rows] = part
            trials["model"] = rows[trials["model"]].astype(np.int32)
        models = pd.concat(tables).iloc[np.argsort(np.concatenate(places))]
        models = models.set_axis(catalogue.models.index).assign(
            owner=hashed(pd.Index(resolve_owners(catalogue.models))),
            training_frames=catalogue.models["max"],
        )
        merged = Moments.merge(list(zip(moments, places, strict=True)))
        sample = pd.concat(samples, ignore_index=True)
        others = columns.decoded(np.concatenate(records), catalogue.levels)
        return cls(models, merged, all_curves, sample, others, _present(catalogue.people, sample))

    def for_scoring(self) -> Self:
        """Without any score, impostor or owner."""
        models = self.models.assign(owner=hashed(self.models.index))
        return type(self)(models, self.moments, self.curves)

    def seen(self) -> SeenTrials:
        """The trials that would be recognised if they came again."""
        return self.sketch or SeenTrials.of(self.evidence())

    def anonymous(self, people: Keys) -> Self:
        """With these people's impostor trials kept, but no longer linked to their ids."""
        if self.sample is None or not (rows := self.sample["person"].isin(people)).any():
            return self
        sample, own = self.sample.copy(), self.sample[rows]
        scores = pd.Series(mixed(own["score"].to_numpy()), own.index)
        sample.loc[rows, "person"] = scores.groupby(own["person"]).transform("sum")
        others = cast(pd.DataFrame, self.columns).copy()
        for name in others.select_dtypes(exclude="number"):  # such as an address
            others[name] = others[name].mask(rows).astype("category").cat.remove_unused_categories()
        return replace(self, sample=sample, columns=others, people=_present(self.people, sample))

    def take(self, rows: Integers) -> Self:
        """These models alone."""
        curves = self.curves[np.append(rows, -1)]
        kept = type(self)(self.models.iloc[rows], self.moments.take(rows), curves)
        if self.sketch:
            theirs = np.isin(self.sketch.model, hashed(kept.models.index))
            return replace(kept, sketch=self.sketch.take(theirs))
        if self.sample is None or self.columns is None:
            return kept
        moved = np.full(len(self.models), -1, np.int32)
        moved[rows] = np.arange(len(rows))
        stay = np.flatnonzero(moved[self.sample["model"].to_numpy()] >= 0)
        sample, others = (x.iloc[stay].reset_index(drop=True) for x in (self.sample, self.columns))
        sample["model"] = moved[sample["model"]]
        return replace(kept, sample=sample, columns=others, people=_present(self.people, sample))

    def joined(self, other: Self, method: Tabulating) -> Self:
        """These models and `other`'s. A model in both keeps the scores of both."""
        count = len(self.models)
        place = np.full(len(other.models), -1, np.int32)
        found = positions(self.models.index, other.models.index)  # hashes the few, not the many
        place[found[found >= 0]] = np.flatnonzero(found >= 0)
        new = place < 0
        known = place[~new]
        place[new] = count + np.arange(new.sum())

        models = pd.concat([self.models, other.models[new]])
        for name in ("failures", "fingerprint"):
            column = models[name].to_numpy(copy=True)
            column[known] += other.models[name].to_numpy()[~new]
            models[name] = column
        if len(known):  # a model that had cohort scores alone may only now show its owner
            owners, shown = models["owner"].to_numpy(copy=True), other.models["owner"].to_numpy()
            unnamed = owners[known] == hashed(other.models.index[~new])
            owners[known[unnamed]] = shown[~new][unnamed]
            models["owner"] = owners
        moments = self.moments.joined(other.moments, place)
        curves = np.concatenate([self.curves[:-1], other.curves[np.append(new, True)]])
        if len(known):
            curves[known] = method.curves(moments.take(known))
        if self.sample is None or other.sample is None:
            return type(self)(
                models, moments, curves, sketch=self.seen().joined(other.seen().sketch())
            )
        added = other.sample.assign(model=place[other.sample["model"]])
        sample = pd.concat([self.sample, added], ignore_index=True)
        others = pd.concat([self.columns, other.columns], ignore_index=True)
        people = pd.Index.append(self.people, other.people).unique()
        return type(self)(models, moments, curves, sample, others, people)

    def evidence(self) -> Evidence:
        """The sample, with its raw scores as values."""
        sample = pd.DataFrame(np.empty(0, _NO_SAMPLE)) if self.sample is None else self.sample
        row, person, genuine, score, weight = (sample[name].to_numpy() for name, _ in _NO_SAMPLE)
        model, owner = hashed(self.models.index)[row], self.models["owner"].to_numpy()[row]
        ids = trial_keys(model, genuine, score), model, owner, np.where(genuine, owner, person)
        others = sample[[]] if self.columns is None else self.columns
        return Evidence(*ids, genuine, weight.astype(float), score, score, score, others)

    def groups(self) -> dict[str, xr.Dataset]:
        """The netCDF groups that `restore` reads."""
        models = storage.as_group(self.models.rename_axis("id").reset_index())
        groups = {
            "models": models.assign(curves=(("curve", "coefficient"), self.curves)),
            "moments": storage.as_group(asdict(self.moments)),
        }
        if self.sketch:
            groups["sketch"] = self.sketch.group()
        if self.sample is not None:
            groups["evidence"] = storage.as_group(self.sample)
            groups["columns"] = columns.as_group(self.columns)
            groups["people"] = storage.as_group({"id": self.people})
        return groups

    @classmethod
    def restore(cls, tree: xr.DataTree) -> Self:
        models = storage.as_frame(tree["models"]).set_index("id")
        scoring = cls(models, Moments.restore(tree["moments"]), np.asarray(tree["models/curves"]))
        if "evidence" not in tree:
            return replace(
                scoring, sketch=SeenTrials.restore(tree["sketch"]) if "sketch" in tree else None
            )
        sample, people = storage.as_frame(tree["evidence"]), storage.as_frame(tree["people"])
        others = columns.as_frame(tree["columns"], len(sample)) if "columns" in tree else sample[[]]
        return replace(scoring, sample=sample, columns=others, people=pd.Index(people["id"]))


def _present(people: pd.Index, sample: pd.DataFrame) -> pd.Index:
    impostors = sample["person"][~sample["genuine"]].unique()
    return people[np.isin(hashed(people), impostors)].sort_values()


def place(catalogue: Catalogue, keys: Sequence[np.ndarray]) -> list[Integers]:
    """Each block's models as positions in the catalogue."""
    known = pd.Index(hashed(catalogue.models.index))
    if not known.is_unique:
        raise InputError("Two model ids share a 64-bit hash, against all odds. Rename either.")
    return [known.get_indexer(block) for block in keys]


def kept_per_block(survey: Survey) -> Floats:
    """By label, how many of a block's hardest trials are never thinned."""
    return np.where(
        survey.trials > thinning.WHOLE_CLASS, thinning.KEPT_TAIL / survey.blocks, np.inf
    )


def orderings(
    method: Method,
    block: Block,
    moments: Moments,
    curves: np.ndarray,
    values: Floats,
    scores: Floats,
) -> tuple[Floats, Floats]:
    """The normalised scores, and their deviates in their own cells."""
    normalized = method.read(curves, scores, block.model, np.arange(len(curves), dtype=np.int32))
    posterior = cell_posteriors(method.population, moments)
    return normalized, (values - posterior.location[block.cell]) / posterior.scale[block.cell]


def thinned(block: Block, normalized: Floats, deviate: Floats, kept: Floats, seed: int) -> Floats:
    """How many trials each stands for in the sample, which is 0 for those left out."""
    # The hash is of the deviate, so that it is the same in any unit of the scores.
    rounded = np.rint(np.clip(deviate, -1e9, 1e9) * 1e5).astype(np.int64)
    keys = mixed(block.keys[block.model] + np.uint64(seed), block.person, rounded)
    return thinned_by_class([normalized, deviate], block.genuine, kept, keys)


def _reduce(method: Method, kept: Floats, seed: int, block: Block) -> Reduced:
    moments, values = method.moments(block), method.values(block.score)
    curves, weight = method.curves(moments, block), np.ones(len(values))
    if np.isfinite(kept).any():
        hardness = orderings(method, block, moments, curves, values, block.score)
        weight = thinned(block, *hardness, kept, seed)
    notes = block.clusters_of(values) | method.notes(block)
    return Reduced.of(block, moments, curves, weight, notes)


def thinned_by_class(
    values: Sequence[Floats], genuine: Flags, kept: Sequence[float] | Floats, keys: Keys
) -> Floats:
    """Weights that keep high impostor and low genuine `values`, in each of their orderings."""
    weight = np.zeros(len(keys))
    for label, sign in ((IMPOSTOR, -1), (GENUINE, 1)):
        own = np.flatnonzero(genuine == label)
        rows, stands_for = thinning.thinned([sign * x[own] for x in values], kept[label], keys[own])
        weight[own[rows]] = stands_for
    return weight
