"""From blocks of trials to what a normaliser keeps of them: each model's curves, and a sample.

Thresholds and diagnostics are made from the sample. Each of its rows has a trial's `model` (a
position), `person`, `genuine` and `score`, and a `weight`, the number of trials that it stands for.
It also has the `size`, `mean` and `within` of the trial's cluster, so that the trial can be held
out at any later time. `counted` is false for a trial that serves its model but is no evidence, and
`trial` is a hash of its ids, or 0 if it names no probe.

Where systems are combined, `score` is the first that the trial has, and the others are per system:
system 0 has its own score in `score0`, that score at average covariates in `adjusted0`, and then
`size0`, `mean0` and `within0`. They are NaN where the trial lacks that system.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.constants import NEGLIGIBLE_VARIANCE
from bayesnorm.data import columns, thinning
from bayesnorm.data.block import Block
from bayesnorm.data.blocks import Blocks
from bayesnorm.data.covariates import design
from bayesnorm.data.moments import IMPOSTOR, Moments, by_label
from bayesnorm.data.records import Catalogue, Keys, hashed, mixed, resolve_owners, trial_keys
from bayesnorm.data.survey import Survey
from bayesnorm.errors import InputError
from bayesnorm.io import storage
from bayesnorm.model.conjugate import cell_posteriors
from bayesnorm.normalizers.method import Method
from bayesnorm.normalizers.system import System, are_combined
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

_CLUSTER = ("size", "mean", "within")
# By model: its impostor and genuine trials, and the impostors who lacked a covariate that matters.
COUNTS = ["impostor_trials", "genuine_trials", "incomplete"]
# Columns that start so say how unusual a later user's cohort was, so that the next can be judged.
COHORT_DEVIATE = "cohort_deviate_"


class Curves(NamedTuple):
    """One system's `moments` of each model, and the `table` of the curves that they give.

    The table has one more row at its end, for a model with no scores.
    """

    moments: Moments
    table: np.ndarray

    def take(self, rows: Integers) -> Self:
        return type(self)(self.moments.take(rows), self.table[np.append(rows, -1)])

    def joined(self, other: Self, place: Integers, method: Method) -> Self:
        """With the models of `other` at these positions, which are old ones or the next ones."""
        new, moments = place >= self.moments.models, self.moments.joined(other.moments, place)
        table = np.concatenate([self.table[:-1], other.table[np.append(new, True)]])
        if len(known := place[~new]):
            table[known] = method.curves(moments.take(known))
        return type(self)(moments, table)

    def replayed(self, method: Method, *, impostor: bool) -> Self:
        """With each model's `impostor` scores alone, or with none."""
        moments, table = self.moments.only([IMPOSTOR] * impostor), self.table.copy()
        table[:-1] = method.curves(moments) if impostor else table[-1]
        return type(self)(moments, table)

    def moved(self, method: Method, shift: float, stretch: float) -> Self:
        """With all scores higher by `shift` deviations, and their spread wider by `stretch`."""
        cells = cell_posteriors(method.population, self.moments)
        moments = self.moments.mapped(1 + stretch, shift * cells.scale - stretch * cells.location)
        return type(self)(moments, np.concatenate([method.curves(moments), self.table[-1:]]))


class _Reduced(NamedTuple):
    """What is kept of one block: by system its moments and curves, and the sample's `records`."""

    models: pd.DataFrame
    moments: list[Moments]
    curves: list[np.ndarray]
    sample: pd.DataFrame
    records: np.ndarray


@dataclass(frozen=True, eq=False)
class Enrolment:
    """The enrolled models. A fit saved for scoring alone has a `sketch` in place of the sample."""

    models: pd.DataFrame  # by id: owner, training_frames, `Block.per_model` and the COUNTS
    curves: Sequence[Curves]  # by system
    sample: pd.DataFrame | None = None
    columns: pd.DataFrame | None = None  # the user's other columns of the sample
    people: pd.Index | None = None  # the ids of its impostors
    sketch: SeenTrials | None = None

    @classmethod
    def of(
        cls, systems: Sequence[System], blocks: Blocks, surveys: Sequence[Survey], seed: int
    ) -> Self:
        """`surveys` are those of each system's scores."""
        catalogue, trials = blocks.catalogue, np.max([x.trials for x in surveys], axis=0)
        kept = thinning.always_kept(trials, surveys[0].blocks)
        reduced = blocks.map(partial(_reduce, systems, catalogue.levels, kept, seed))
        places = place(catalogue, [part.models.index.to_numpy() for part in reduced])
        order, curves = np.argsort(np.concatenate(places)), []
        for n, system in enumerate(systems):
            table = np.repeat(system.method.curves(Moments.empty(1)), len(order) + 1, axis=0)
            for rows, part in zip(places, reduced, strict=True):
                table[rows] = part.curves[n]
            moments = [(x.moments[n], rows) for x, rows in zip(reduced, places, strict=True)]
            curves.append(Curves(Moments.merge(moments), table))
        for rows, part in zip(places, reduced, strict=True):
            part.sample["model"] = rows[part.sample["model"]].astype(np.int32)
        models = pd.concat([part.models for part in reduced]).iloc[order]
        models = models.set_axis(catalogue.models.index).assign(
            owner=hashed(pd.Index(resolve_owners(catalogue.models))),
            training_frames=catalogue.models["max"],
        )
        sample = pd.concat([part.sample for part in reduced], ignore_index=True)
        others = columns.decoded(np.concatenate([x.records for x in reduced]), catalogue.levels)
        return cls(models, curves, sample, others, _present(catalogue.people, sample))

    @property
    def moments(self) -> Moments:
        """The first system's, which is usually the only one."""
        return self.curves[0].moments

    def system(self, number: int) -> Self:
        """One of several combined systems alone, with its scores at average covariates."""
        own, models = self.curves[number], self.models.assign(incomplete=0)
        models[COUNTS[:2]] = by_label(own.moments.trials).astype(np.int32)
        if self.sample is None or self.columns is None:
            return type(self)(models, [own])
        rows = self.sample[f"score{number}"].notna().to_numpy()
        names = {f"adjusted{number}": "score"} | {f"{x}{number}": x for x in _CLUSTER}
        sample = self.sample.loc[
            rows, ["model", "person", "genuine", "weight", "counted", "trial", *names]
        ]
        sample, others = (
            x.reset_index(drop=True) for x in (sample.rename(columns=names), self.columns[rows])
        )
        return type(self)(models, [own], sample, others, self.people)

    def replayed(self, systems: Sequence[System], *, impostor: bool) -> Self:
        """As if each model had been enrolled with its `impostor` scores alone, or with none."""
        pairs = zip(self.curves, systems, strict=True)
        curves = [own.replayed(system.method, impostor=impostor) for own, system in pairs]
        models = self.models.assign(**dict.fromkeys(["genuine_trials"] if impostor else COUNTS, 0))
        if (sample := self.sample) is not None:
            # A trial that the moments do not count has nothing to be taken out of them.
            counted = ~sample["genuine"] & impostor
            sample = sample.assign(
                **{x: sample[x] * counted for x in sample if x.startswith(_CLUSTER)}
            )
        return replace(self, models=models, curves=curves, sample=sample)

    def for_scoring(self) -> Self:
        """Without any score, impostor or owner."""
        models = self.models.assign(owner=hashed(self.models.index))
        return type(self)(models, self.curves)

    def seen(self) -> SeenTrials:
        """The trials that would be recognised if they came again."""
        return self.sketch or SeenTrials.of(self.evidence())

    def without_people(self, people: Keys) -> Self:
        """With none of these people's impostor trials. The models' moments stay as they are."""
        if self.sample is None or self.columns is None:
            return self
        stay = ~self.sample["person"].isin(people).to_numpy()
        sample, others = (x[stay].reset_index(drop=True) for x in (self.sample, self.columns))
        return replace(self, sample=sample, columns=others, people=_present(self.people, sample))

    def as_later(self) -> Self:
        """For an enrolment after the fit, whose unnamed impostors are no evidence about people."""
        sample = cast(pd.DataFrame, self.sample)
        return replace(
            self, sample=sample.assign(counted=sample["genuine"] | (sample["person"] != 0))
        )

    def take(self, rows: Integers) -> Self:
        """These models alone."""
        kept = type(self)(self.models.iloc[rows], [own.take(rows) for own in self.curves])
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

    def of_trials(self, rows: Integers) -> Self:
        """These rows of the sample alone, and their models."""
        sample, others = (cast(pd.DataFrame, x).iloc[rows] for x in (self.sample, self.columns))
        return replace(self, sample=sample, columns=others).take(sample["model"].unique())

    def joined(self, other: Self, systems: Sequence[System]) -> Self:
        """These models and `other`'s. A model in both keeps the scores of both."""
        count = len(self.models)
        place = np.full(len(other.models), -1, np.int32)
        found = positions(self.models.index, other.models.index)  # hashes the few, not the many
        place[found[found >= 0]] = np.flatnonzero(found >= 0)
        new = place < 0
        known = place[~new]
        place[new] = count + np.arange(new.sum())

        models = pd.concat([self.models, other.models[new]])
        for name in ("failures", "fingerprint", *COUNTS):
            column = models[name].to_numpy(copy=True)
            column[known] += other.models[name].to_numpy()[~new]
            models[name] = column
        if len(known):
            probes, latest = models["probes"].to_numpy(copy=True), other.models["probes"].to_numpy()
            probes[known] = np.where(latest[~new], latest[~new], probes[known])
            models["probes"] = probes
            # A model that had cohort scores alone may only now show its owner.
            owners, shown = models["owner"].to_numpy(copy=True), other.models["owner"].to_numpy()
            unnamed = owners[known] == hashed(other.models.index[~new])
            owners[known[unnamed]] = shown[~new][unnamed]
            models["owner"] = owners
            models.update(other.models.filter(like=COHORT_DEVIATE))
        each = zip(self.curves, other.curves, systems, strict=True)
        curves = [own.joined(added, place, system.method) for own, added, system in each]
        if self.sample is None or other.sample is None:
            return type(self)(models, curves, sketch=self.seen().joined(other.seen().sketch()))
        added = other.sample.assign(model=place[other.sample["model"]])
        sample = pd.concat([self.sample, added], ignore_index=True)
        others = pd.concat([self.columns, other.columns], ignore_index=True)
        people = pd.Index.append(self.people, other.people).unique()
        return type(self)(models, curves, sample, others, people)

    def evidence(self, raw: Floats | None = None) -> Evidence:
        """The sample, valued by its `raw` scores, which by default are the matcher's."""
        sample = pd.DataFrame(np.empty(0, _NO_SAMPLE)) if self.sample is None else self.sample
        row, person, genuine, score, weight = (sample[name].to_numpy() for name, _ in _NO_SAMPLE)
        score = score if raw is None else raw
        model, owner = hashed(self.models.index)[row], self.models["owner"].to_numpy()[row]
        ids = trial_keys(model, genuine, score), model, owner, np.where(genuine, owner, person)
        others = sample[[]] if self.columns is None else self.columns
        return Evidence(*ids, genuine, weight.astype(float), score, score, score, others)

    def groups(self) -> dict[str, xr.Dataset]:
        """The netCDF groups that `restore` reads."""
        groups = {"models": storage.as_group(self.models.rename_axis("id").reset_index())}
        for number, (moments, table) in enumerate(self.curves):
            groups[f"system{number}/moments"] = storage.as_group(asdict(moments))
            groups[f"system{number}/curves"] = xr.Dataset(
                {"table": (("curve", "coefficient"), table)}
            )
        if self.sketch:
            groups["sketch"] = self.sketch.group()
        if self.sample is not None:
            groups["evidence"] = storage.as_group(self.sample)
            groups["columns"] = columns.as_group(self.columns)
            groups["people"] = storage.as_group({"id": self.people})
        return groups

    @classmethod
    def restore(cls, tree: xr.DataTree, systems: int) -> Self:
        each = (tree[f"system{number}"] for number in range(systems))
        curves = [
            Curves(Moments.restore(x["moments"]), np.asarray(x["curves/table"])) for x in each
        ]
        scoring = cls(storage.as_frame(tree["models"]).set_index("id"), curves)
        if "evidence" not in tree:
            sketch = SeenTrials.restore(tree["sketch"]) if "sketch" in tree else None
            return replace(scoring, sketch=sketch)
        sample, people = storage.as_frame(tree["evidence"]), storage.as_frame(tree["people"])
        others = columns.as_frame(tree["columns"], len(sample))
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


def _reduce(
    systems: Sequence[System],
    levels: Mapping[str, pd.Series],
    kept: Floats,
    seed: int,
    block: Block,
) -> _Reduced:
    """`kept` is, by label, how many of the block's hardest trials are never thinned."""
    scores = [system.method.axis.acquired(block.column(system.name)) for system in systems]
    whole = block.rescored(
        reduce(lambda first, other: np.where(np.isnan(first), other, first), scores)
    )
    notes = {name: getattr(whole, name) for name in ("model", "person", "genuine", "score")}
    all_moments, all_curves = [], []
    llr, deviate, unexplained = np.zeros((3, len(whole.score)))
    for number, (system, raw) in enumerate(zip(systems, scores, strict=True)):
        method, adjustment, own = system.method, system.adjustment, whole.rescored(raw)
        present, values, adjusted = ~own.failed[~whole.failed], method.values(own.score), own.score
        if adjustment.covariates:
            terms = design(adjustment.covariates, columns.decoded(own.scored, levels), len(values))
            values = adjustment.adjusted(values, terms, own)
            adjusted = method.scores(values)
            unexplained[present] = np.maximum(
                unexplained[present],
                adjustment.unexplained(terms, own),
            )
        all_moments.append(moments := method.moments(own, values))
        all_curves.append(curves := method.curves(moments, own))
        if np.isfinite(kept).any():
            cells, rows = (
                cell_posteriors(method.population, moments),
                np.arange(len(curves), dtype=np.int32),
            )
            llr[present] += method.read(curves, adjusted, own.model, rows)
            deviate[present] += (values - cells.location[own.cell]) / cells.scale[own.cell]
        found = own.clusters_of(values) | method.notes(own)
        if are_combined(systems):
            found |= {"score": own.score, "adjusted": adjusted}
            found = {f"{name}{number}": _spread_over(x, present) for name, x in found.items()}
        notes |= found

    weight = _sample_weights(whole, llr, deviate, kept, seed)
    stay = np.flatnonzero(weight)
    sample = pd.DataFrame({name: x[stay] for name, x in notes.items()})
    sample["weight"], sample["counted"] = weight[stay].astype(np.float32), True
    sample["trial"] = whole.trial[stay]
    models = whole.per_model().assign(**_counts(whole, unexplained > NEGLIGIBLE_VARIANCE))
    return _Reduced(models, all_moments, all_curves, sample, whole.scored[stay])


def _spread_over(values: Floats, present: Flags) -> Floats:
    result = np.full(len(present), np.nan)
    result[present] = values
    return result


def _counts(block: Block, incomplete: Flags) -> dict[str, np.ndarray]:
    """The `COUNTS` of the block's models, given which of its trials are `incomplete`."""
    cells, (cluster, _, size) = 2 * len(block.keys), block.clusters
    trials = by_label(np.bincount(block.cell, minlength=cells))
    lacking = np.bincount(block.model[incomplete], 1 / size[cluster[incomplete]], len(block.keys))
    return dict(zip(COUNTS, np.rint([*trials.T, lacking]).astype(np.int32), strict=True))


def _sample_weights(block: Block, llr: Floats, deviate: Floats, kept: Floats, seed: int) -> Floats:
    """How many trials each stands for in the sample, which is 0 for those left out."""
    if np.isinf(kept).all():
        return np.ones(len(llr))
    # The hash is of the deviate, so that it is the same in any unit of the scores.
    rounded = np.rint(np.clip(deviate, -1e9, 1e9) * 1e5).astype(np.int64)
    keys = mixed(block.keys[block.model] + np.uint64(seed), block.person, rounded)
    return thinning.sample_weights([llr, deviate], block.genuine, kept, keys)
