"""What a fit keeps of enrolled models: a summary of their cohort scores at each stage."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, some
from bayesnorm.constants import LIKE_LENGTH, LOWEST_DEVIATE, RECENT_COHORTS
from bayesnorm.data.columns import SIZES, sizes_of
from bayesnorm.data.records import Keys, hashed, mixed
from bayesnorm.errors import InputError
from bayesnorm.fcdt.grid import require_in_range
from bayesnorm.fcdt.replay import nearest_node
from bayesnorm.fcdt.scorer import Surfaces
from bayesnorm.fcdt.trials import UNSEEN
from bayesnorm.io import storage
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.later_users import CohortGuard
from bayesnorm.thresholds.repeats import SeenTrials

_SKETCH = [f"trial{number}" for number in range(4)]  # some hashes, to know a stage's trials again
_COLUMNS = {
    **dict.fromkeys(("site", "model"), object),
    **dict.fromkeys(("model_hash", "owner", "model_key", "stage_key", *_SKETCH), np.uint64),
    **dict.fromkeys((*SIZES, "low", "high"), float),
    **dict.fromkeys(("people", "trials"), int),
}


def _no_rows() -> pd.DataFrame:
    return pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS)


@dataclass(frozen=True, eq=False)
class Cohorts:
    """A row for each site, model and stage, which says nothing of who was in the cohort.

    `low` and `high` are the raw scores one standard deviation either side of the mean deviate. They
    keep their meaning when another site joins the fit and moves the surface. `forgotten` has the
    hashes of models whose rows were replaced, so that a rule forgets those rows too.
    """

    rows: pd.DataFrame = field(default_factory=_no_rows)
    forgotten: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def of(cls, evidence: Evidence, site: str, surfaces: Surfaces) -> Self:
        """Summarise one site's impostor trials."""
        scorer, deviates = surfaces.scorer(_surface(site, surfaces)), surfaces.replay.deviates
        length, frames = sizes_of(evidence.columns)
        require_in_range(scorer.grid.x, scorer.grid.y, length, frames)
        node = nearest_node(scorer.grid.y, length, frames)
        key = _keys(evidence, site)
        values = deviates.of(scorer.strictness(evidence.score, length, frames))
        trials = evidence.columns[["model", *SIZES]].assign(
            model_hash=evidence.model,
            owner=evidence.owner,
            trial=evidence.trial,
            model_key=key,
            stage_key=mixed(key, node),
            person=evidence.person if evidence.people_known else evidence.trial,
            value=np.maximum(values, LOWEST_DEVIATE),
            score=evidence.score,
        )
        # A score more than the development scores' whole range below their worst is a failure code.
        trials = trials[scorer.axes.standard(evidence.value) > 2 * scorer.axes.floor]
        stages = trials.groupby("stage_key")
        rows = (
            stages[["model", "model_hash", "owner", "model_key"]]
            .first()
            .join(stages[list(SIZES)].mean())
        )
        mean, sd = stages["value"].mean().to_numpy(), stages["value"].std(ddof=0).to_numpy()
        for name, deviate in (("low", mean - sd), ("high", mean + sd)):
            rows[name] = scorer.scores(deviates.strictness(deviate), *sizes_of(rows))
        rows = rows.assign(site=site, people=stages["person"].nunique(), trials=stages.size())
        hashes = trials["trial"].to_numpy()[np.lexsort((trials["trial"], trials["stage_key"]))]
        for number, name in enumerate(_SKETCH):
            position = rows["trials"].cumsum() - rows["trials"] + number
            rows[name] = hashes.take(position, mode="clip") * (number < rows["trials"])
        # Equal scores come from a template that did not work, and would lower its threshold.
        rows = rows[(stages["score"].nunique() > 1) | (rows["trials"] == 1)]
        return cls(rows.reset_index()[list(_COLUMNS)].astype(_COLUMNS))

    @cached_property
    def models(self) -> pd.Index:
        return pd.Index(self.rows["model"].unique(), name="model")

    def seen(self) -> SeenTrials:
        """A few of each stage's trials, with no score."""
        trial = self.rows[_SKETCH].to_numpy().ravel()
        model = self.rows["model_hash"].to_numpy().repeat(len(_SKETCH))
        blank = np.zeros(len(trial), bool), np.full(len(trial), np.nan)
        return SeenTrials(trial, model, *blank).take(trial != 0)

    def take(self, rows: Flags) -> Self:
        return replace(self, rows=self.rows[rows])

    def without_ids(self, keys: Keys) -> Self:
        """With no trace of the models that have these hashes, or whose owners have."""
        theirs = self.rows["model_hash"].isin(keys) | self.rows["owner"].isin(keys)
        gone = np.union1d(keys, self.rows["model_hash"][theirs])
        return type(self)(self.rows[~theirs], np.setdiff1d(self.forgotten, gone))

    def at(self, name: str, surfaces: Surfaces) -> Self:
        """The rows that the surface of that name answers for."""
        if not surfaces.pooled:
            return self
        sites = self.rows["site"]
        return self.take(~sites.isin(surfaces.measured) if name == UNSEEN else sites == name)

    def without(self, evidence: Evidence, site: str) -> Self:
        """With no row of the models that these trials try."""
        rest = self.take(~self.rows["model_key"].isin(np.unique(_keys(evidence, site))))
        return replace(rest, forgotten=np.union1d(self.forgotten, evidence.model))

    def joined(self, added: Self) -> Self:
        """With `added` in place of any rows of the same stages."""
        kept = self.rows[~self.rows["stage_key"].isin(added.rows["stage_key"])]
        rows = pd.concat([kept, added.rows]) if len(kept) else added.rows
        touched = rows[rows["model_key"].isin(added.rows["model_key"])]
        lengths = touched.groupby("model_key")["password_length"]
        if (unlike := lengths.transform("max") > LIKE_LENGTH * lengths.transform("min")).any():
            raise InputError(
                f"password_length changes within model {some(touched['model'][unlike].unique(), 3)}"
                ". Give each password a model id of its own. If the model was trained afresh, pass "
                "replace=True (--replace)."
            )
        return replace(self, rows=rows.reset_index(drop=True))

    def summaries(self, name: str, surfaces: Surfaces) -> tuple[Floats, Floats]:
        """Each row's mean deviate about that surface, and their standard deviation."""
        scorer, sizes = surfaces.scorer(name), sizes_of(self.rows)
        low, high = (
            surfaces.replay.deviates.of(scorer.strictness(self.rows[end].to_numpy(), *sizes))
            for end in ("low", "high")
        )
        return (low + high) / 2, (high - low) / 2

    def guard(self, site: str, added: Self, surfaces: Surfaces) -> CohortGuard:
        """The guard on the mean scores of the `added` models, after this site's latest ones."""
        name, replay = _surface(site, surfaces), surfaces.replay
        earlier = self.at(name, surfaces).rows.tail(RECENT_COHORTS)
        earlier = earlier[~earlier["model_key"].isin(added.rows["model_key"])]
        latest = type(self)(pd.concat([earlier, added.rows]) if len(earlier) else added.rows)
        means = pd.Series(latest.summaries(name, surfaces)[0])
        means = means.groupby(latest.rows["model_key"].to_numpy(), sort=False).mean().to_numpy()
        own, shared = replay.variances(int(latest.rows["people"].median()))
        shared += surfaces.scorer(name).grid.level_sd ** 2
        return CohortGuard(means / np.sqrt(own), added.rows["model_key"].nunique(), shared / own)

    def saved(self) -> dict[str, xr.Dataset]:
        tables = {"cohorts": self.rows, "forgotten": pd.DataFrame({"model": self.forgotten})}
        return {name: storage.as_group(table) for name, table in tables.items() if len(table)}

    @classmethod
    def restore(cls, tree: Any) -> Self:
        found = cls()
        if "cohorts" in tree.children:
            found = cls(storage.as_frame(tree["cohorts"]).astype(_COLUMNS))
        if "forgotten" in tree.children:
            found = replace(found, forgotten=tree["forgotten"]["model"].values)
        return found


def _keys(evidence: Evidence, site: str) -> Keys:
    """Two sites may use the same id for different models."""
    return mixed(evidence.model, hashed(pd.Index([site])).repeat(len(evidence)))


def _surface(site: str, surfaces: Surfaces) -> str:
    return site if site in surfaces.measured else UNSEEN
