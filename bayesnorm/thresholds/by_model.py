"""A cut for each enrolled model, and one for a model that was never enrolled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers, some
from bayesnorm.data.roster import Roster, Unknown
from bayesnorm.errors import InputError
from bayesnorm.io import storage
from bayesnorm.normalizers.fusion import Combiner
from bayesnorm.thresholds.evidence import About
from bayesnorm.thresholds.groups import group_labels, has_columns
from bayesnorm.thresholds.lookup import Context
from bayesnorm.thresholds.model_cuts import (
    FITTED,
    REFERENCES,
    STANDINGS,
    UNKNOWN,
    ModelCuts,
)
from bayesnorm.trials import as_ids, is_genuine

USUAL = ["impostor_usual", "genuine_usual"]
_REMEDY = "Enrol it and extend the threshold (--extend)"


@dataclass(frozen=True, eq=False)
class ModelLookup:
    """A `Lookup`.

    Attributes
    ----------
    models
        Each model's cut, standing, risk and reference scores. Its `relative_risk` is its expected
        rate of the kind that the promise is `about`, over the average of its group's first models.
    by_group
        A cut per group, for the models that belong to none. Any other trial takes the `strictest`.
    for_unknown
        The cuts of a model that was never enrolled: by group, and last for any other trial.
    combiner
        For a fit with covariates or several systems, what makes one score of each trial.
    """

    models: pd.DataFrame
    by_group: pd.DataFrame
    for_unknown: list[float]
    rule: ModelCuts
    about: About
    per_model: bool
    combiner: Combiner | None = None

    @property
    def distance(self) -> bool:
        return self.rule.safeguards.axis.distance

    @property
    def accept_if(self) -> str:
        if self.combiner:
            return "combined LLR >= threshold"
        return f"score {'<=' if self.distance else '>='} threshold"

    def accepts(self, scores: Any, models: Any, unknown: Unknown) -> Flags:
        if self.combiner:
            self.combiner.require_table(models)
        scores, codes, rows, shape = self._roster.locate(scores, models, unknown)
        scores, limit = self.rule.safeguards.axis.acquired(scores), self._own[rows][codes]
        return (scores <= limit if self.distance else scores >= limit).reshape(shape)[()]

    def margins(self, trials: pd.DataFrame, unknown: Unknown) -> Floats:
        rows, axis = self._rows(trials, unknown), self.rule.safeguards.axis
        limit = self._own[rows]
        if self.rule.by and has_columns(trials, self.rule.by):
            labels = group_labels(trials, self.rule.by)
            group = np.append(pd.Index(self.rule.groups).get_indexer(labels.categories), -1)
            group, own = group[labels.codes], self._column("group", -1)[rows]
            other = (group != own) & (labels.codes >= 0)
            limit = np.where(other, self._column("strictest", self.for_unknown[-1])[rows], limit)
            slot, cuts = self._slots[rows], np.vstack([self.by_group, self.for_unknown[:-1]])
            free = (slot >= 0) & (group >= 0)
            limit[free] = cuts[slot[free], group[free]]
        return axis.sign * (axis.acquired(trials["score"].to_numpy()) - limit)

    def context(self, trials: pd.DataFrame, unknown: Unknown) -> Context:
        rows, genuine = self._rows(trials, unknown), is_genuine(trials)
        cell, first = (rows, genuine.astype(int)), self._column("standing", UNKNOWN) == FITTED
        reference = np.vstack([self.models[REFERENCES], self.rule.newcomer_references])[cell]
        usual = np.vstack([self.models[USUAL], [np.nan, np.nan]])[cell]
        tried = np.bincount(rows[genuine == (self.about == "fnmr")], minlength=len(first))
        return Context(
            self.rule.safeguards.axis.sign * (trials["score"].to_numpy() - reference),
            ~first[rows],
            usual,
            first[np.unique(rows)].sum() / max(first.sum(), 1),
            self.mixes(tried.astype(float)),
            self._groups(trials, rows),
        )

    def mixes(self, weights: Floats) -> dict[str | None, float]:
        """How many times riskier the models are than the first ones, when so weighted.

        That is over all of them (None), and in each group that models belong to. A weight after the
        last is that of models never enrolled.
        """
        group = self._column("group", -1)[: len(weights)] + 1
        risk, size = self._column("relative_risk", 1)[: len(weights)], len(self.rule.groups) + 1
        total, expected = (np.bincount(group, x, size) for x in (weights, weights * risk))
        total[0], expected[0] = total.sum(), expected.sum()
        names = [None, *self.rule.groups]
        return {names[k]: float(expected[k] / total[k]) for k in np.flatnonzero(expected)}

    def table(self) -> pd.DataFrame:
        groups = np.array([*self.rule.groups, None], object)[self.models["group"]]
        unreachable = self.rule.safeguards.unreachable(self.models["threshold"].to_numpy())
        standing = np.array(STANDINGS)[self.models["standing"]]
        table = self.models.assign(group=groups, standing=standing, never_accepted=unreachable)
        return table.copy()

    def saved(self) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
        names = "for_unknown", "about", "per_model"
        settings = {name: getattr(self, name) for name in names} | {"rule": self.rule.settings()}
        models = storage.as_group(self.models.reset_index()).assign(
            ungrouped=("slot", self.models.index.get_indexer(self.by_group.index)),
            by_group=(("slot", "cut"), self.by_group.to_numpy(float)),
        )
        groups = {"models": models}
        if self.combiner:
            settings["combiner"], more = self.combiner.saved()
            groups |= more
        return settings, groups

    @classmethod
    def restore(cls, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        saved, rule = tree["models"], ModelCuts.restore(settings.pop("rule"))
        models = storage.as_frame(saved).set_index("model")
        index = models.index[np.asarray(saved["ungrouped"])]
        by_group = pd.DataFrame(np.asarray(saved["by_group"]), index, rule.groups)
        if "combiner" in settings:
            settings["combiner"] = Combiner.restore(settings["combiner"], tree)
        return cls(models, by_group, rule=rule, **settings)

    def _rows(self, trials: pd.DataFrame, unknown: Unknown) -> Integers:
        _, codes, found, _ = self._roster.locate(trials["score"], trials["model"], unknown)
        rows = found[codes]
        if "training_frames" in trials:
            enrolled = self._column("training_frames", np.nan)[rows]
            if (retrained := np.abs(trials["training_frames"].to_numpy() - enrolled) > 0).any():
                raise InputError(
                    f"Model {some(pd.unique(trials['model'][retrained]), 3)} has other "
                    "training_frames than when it got its threshold. Enrol it again with "
                    "replace=True (--replace), and extend the threshold."
                )
        return rows

    def _groups(self, trials: pd.DataFrame, rows: Integers) -> pd.Categorical | None:
        """The group that each trial names, else its model's."""
        own = pd.Categorical.from_codes(self._column("group", -1)[rows], self.rule.groups)
        if not (self.rule.by and has_columns(trials, self.rule.by)):
            return own if self.rule.groups_of_models else None
        named = group_labels(trials, self.rule.by)
        return as_ids(np.where(named.codes < 0, own, named), missing_ok=True)

    def _column(self, name: str, for_unknown: Any) -> np.ndarray:
        return np.append(self.models[name].to_numpy(), for_unknown)

    @cached_property
    def _roster(self) -> Roster:
        return Roster(self.models.index, _REMEDY)

    @cached_property
    def _slots(self) -> Integers:
        """Each model's row in `by_group` or -1, and last that of a model never enrolled."""
        return np.append(self.by_group.index.get_indexer(self.models.index), len(self.by_group))

    @cached_property
    def _own(self) -> Floats:
        return self._column("threshold", self.for_unknown[-1])


def trial_counts(table: pd.DataFrame, about: About) -> pd.Series:
    """How much each model counts in the promise."""
    return table["trials" if about == "fmr" else "genuine_trials"] + 1e-9
