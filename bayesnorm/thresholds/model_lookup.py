"""A cut for each enrolled model, and one for a model that was never enrolled."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Flags, Floats, Integers, some
from bayesnorm.constants import LIKE_MIX
from bayesnorm.data.roster import Roster, Unknown
from bayesnorm.errors import InputError, InsufficientDataError
from bayesnorm.io import storage
from bayesnorm.io.onnx import Graph, Value
from bayesnorm.thresholds.evidence import About
from bayesnorm.thresholds.groups import group_labels, has_columns
from bayesnorm.thresholds.lookup import Context, Lookup, Promise
from bayesnorm.thresholds.model_cuts import (
    FITTED,
    REFERENCES,
    STANDINGS,
    UNKNOWN,
    ModelCuts,
)
from bayesnorm.thresholds.rates import Rate
from bayesnorm.thresholds.scorer import ModelScorer, RawScore
from bayesnorm.trials import as_ids, is_genuine
from bayesnorm.trials.ids import positions
from bayesnorm.trials.writing import as_json

USUAL = ["impostor_usual", "genuine_usual"]
_REMEDY = "Enrol it and extend the threshold (--extend)"
BRINGS = {
    "enrolled": "a full enrolment",
    "cohort": "cohort scores alone",
    "unknown": "nothing",
}


@dataclass(frozen=True, eq=False)
class ModelLookup(Lookup):
    """The look-up of a normaliser's threshold.

    Attributes
    ----------
    models
        Each model's cut, standing, risk and reference scores. Its `relative_risk` is its expected
        rate of the kind that the promise is `about`, over the average of its group's first models.
    by_group
        A cut per group, for the models that belong to none. Any other trial takes the `strictest`.
    for_unknown
        The cuts of a model that was never enrolled: by group, and last for any other trial.
    later_fnmr
        By standing, the FNMR of the development models when replayed as later users.
    """

    kind = "threshold"

    by_group: pd.DataFrame
    for_unknown: list[float]
    rule: ModelCuts
    about: About
    per_model: bool
    later_fnmr: dict[str, Rate]

    def accepts(self, scores: Any, models: Any, unknown: Unknown, **columns: Any) -> Flags:
        self.raw_score.require_score_alone()
        if models is None or columns:
            raise InputError("Give each score's model too, or one table of trials.")
        scores, codes, rows, shape = self._roster.locate(scores, models, unknown)
        scores, limit = self.axis.acquired(scores), self._own[rows][codes]
        return (scores <= limit if self.axis.distance else scores >= limit).reshape(shape)[()]

    def limits(self, trials: pd.DataFrame, unknown: Unknown) -> Floats:
        rows = self._rows(trials, unknown)
        limit = self._own[rows]
        if self.rule.by and has_columns(trials, self.rule.by):
            labels = group_labels(trials, self.rule.by)
            group = np.append(pd.Index(self.rule.groups).get_indexer(labels.categories), -1)
            group, own = group[labels.codes], self._column("group", -1)[rows]
            other = (group != own) & (labels.codes >= 0)
            limit = np.where(other, self._strictest[rows], limit)
            slot, cuts = self._slots[rows], self._free_cuts
            free = (slot >= 0) & (group >= 0)
            limit[free] = cuts[slot[free], group[free]]
        return limit

    def covers(self, trials: pd.DataFrame) -> Flags:
        codes, rows = self._roster.find(trials["model"], "average")
        return rows[codes] < len(self.models)

    def highest_fnmr(self, trials: pd.DataFrame, overall: float) -> Floats:
        later = {name: rate.upper for name, rate in self.later_fnmr.items()}
        by_standing = np.array([overall, *(later.get(name, 1.0) for name in STANDINGS[1:])])
        return by_standing[self._column("standing", UNKNOWN)[self._rows(trials, "average")]]

    def context(self, trials: pd.DataFrame, unknown: Unknown) -> Context:
        rows, genuine = self._rows(trials, unknown), is_genuine(trials)
        cell, first = (rows, genuine.astype(int)), self._column("standing", UNKNOWN) == FITTED
        reference = np.vstack([self.models[REFERENCES], self.rule.newcomer_references["unknown"]])[
            cell
        ]
        usual = np.vstack([self.models[USUAL], [np.nan, np.nan]])[cell]
        tried = np.bincount(rows[genuine == (self.about == "fnmr")], minlength=len(first))
        return Context(
            self.axis.sign * (trials["score"].to_numpy() - reference),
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

    def enrolled_of(self, fit: Any) -> ModelScorer:
        return fit.scorer.impostor_tails if self.per_model else fit.scorer

    def take(self, rows: Integers) -> Self:
        models = self.models.iloc[rows]
        by_group = self.by_group[positions(self.by_group.index, models.index) >= 0]
        raw_score = self.raw_score.take(models.index)
        return replace(self, raw_score=raw_score, models=models, by_group=by_group)

    def require_promise_for(self, rows: Integers, promise: Promise) -> None:
        table, weights = self.models.iloc[rows], np.zeros(len(self.models))
        weights[rows] = trial_counts(table, self.about) * (table["standing"] == FITTED)
        mixes = (mix for name, mix in self.mixes(weights).items() if name not in promise.cuts.small)
        if promise.aim.target and any(mix > LIKE_MIX for mix in mixes):
            raise InputError(
                "The models that are left are riskier than the average that was promised. Set a "
                "new threshold on this normaliser."
            )

    def joined(self, newcomers: ModelScorer, promise: Promise) -> Self:
        rule, raw_score = self.rule, self.raw_score
        standings = rule.standings(newcomers.enrolled())
        if (standings == UNKNOWN).all() and "unknown" not in rule.cuts:
            raise InsufficientDataError(
                "The development data cannot support this target for a model with so few scores as "
                f"{some(newcomers.models, 3)}. Enrol more of its scores."
                if "enrolled" in rule.cuts
                else "The first models are too few to promise this target for others. Enrol these "
                "models with a probe_subject column, and then set a new threshold."
            )
        usual = dict.fromkeys(USUAL, np.nan) | {"relative_risk": 1.0}
        added, by_group = [], [self.by_group]
        for standing in np.unique(standings):
            rows = np.flatnonzero(standings == standing)
            alike = newcomers if len(rows) == len(standings) else newcomers.take(rows)
            known = rule.known(alike, standing)
            alike = alike.with_curves_of(known)  # scores that do not count still show the risk
            cuts, ungrouped = rule.tables(known, standing, rule.lowest_cuts(alike))
            cuts[REFERENCES] = rule.newcomer_references[STANDINGS[standing]]
            risk = rule.risk.table(alike.placed(cuts["threshold"].to_numpy()))
            added.append(risk.join(cuts).assign(**usual))
            by_group.append(ungrouped)
            raw_score = raw_score.joined(known.raw_score)
        models = pd.concat([self.models, pd.concat(added).loc[newcomers.models]])
        return replace(self, raw_score=raw_score, models=models, by_group=pd.concat(by_group))

    def exported(self) -> pd.DataFrame:
        """A row for each model; and for each group as well, if the model belongs to none."""
        if not self.raw_score.from_matcher:
            raise InputError(
                "No cut on one score decides a trial with a cohort, covariates or several systems. "
                "Export the whole decision with to_onnx (--onnx FILE)."
            )
        rule, rows = self.rule, self.models[["group", "threshold"]]
        if len(self.by_group):
            numbered = self.by_group.set_axis(range(len(rule.groups)), axis=1)
            further = numbered.melt(var_name="group", value_name="threshold", ignore_index=False)
            rows = pd.concat([rows, further]).loc[self.models.index]
        group = rows["group"].to_numpy(int)
        table = pd.DataFrame({"model": rows.index, "threshold": rows["threshold"].to_numpy()})
        table["accept_if"] = self.accept_if
        table["threshold_if_unknown"] = np.array(self.for_unknown)[group]
        if rule.by:
            table.insert(1, "group", np.array([*rule.groups, ""])[group])
            table["threshold_in_other_group"] = self.models["strictest"][rows.index].to_numpy()
        if (frames := self.models["training_frames"]).notna().any():
            table["training_frames"] = frames[rows.index].to_numpy()
        return self._with_failures(table).assign(model_json=as_json(rows.index))

    def as_onnx(self, graph: Graph, unknown: Unknown) -> tuple[Value, Value, Value]:
        ids, groups = self.models.index, self.rule.groups
        row = graph.input("model", object).among(ids, len(ids))
        score, known = self.raw_score.take(ids).as_onnx(row)
        if unknown == "error":
            known &= row < len(ids)
        if not np.isnan(frames := self._column("training_frames", np.nan)).all():
            known &= ~((graph.input("training_frames", float) - row.into(frames)).then("Abs") > 0.0)
        limit = row.into(self._own)
        if self.rule.by:
            group = graph.input("group", object).among([*groups, ""], -1)
            own = row.into(self._column("group", -1).astype(np.int64))
            other = ~group.equals(own) & ~group.equals(len(groups))
            limit = other.choose(row.into(self._strictest), limit)
            slot = row.into(self._slots)
            free = (slot >= 0) & (group >= 0) & (group < len(groups))
            cuts = free.choose(slot * len(groups) + group, 0).into(self._free_cuts.ravel())
            limit = free.choose(cuts, limit)
        return score, limit, known

    def notes(self) -> Iterator[str]:
        table, cuts = self.table(), self.rule.cuts
        later = {words: cuts[name] for name, words in BRINGS.items() if name in cuts}
        if covered := [words + " (EXTRAPOLATED)" * x.extrapolated for words, x in later.items()]:
            yield f"Later users like these are covered if they bring {', or '.join(covered)}."
        for name, lesser in self.rule.served_as.items():
            yield (
                f"Users who bring {BRINGS[name]} are served as if they brought {BRINGS[lesser]}, "
                "which rejects fewer of them. Their scores still cap their own FMR."
            )
        if small := {name for x in later.values() for name in x.small} - {*cuts["fitted"].small}:
            yield f"Too few models for a promise about later users: {some(sorted(small), 20)}."
        if np.isinf(self.for_unknown[-1]):
            yield "The data cannot support the target for unknown users, so none is accepted."
        elif "unknown" not in cuts:
            yield (
                "The promise does not cover unknown users. Set the threshold again for one that "
                "does."
            )
        if len(ids := table.index[table["capped"]]):
            yield f"Cuts were raised to cap the FMR of {len(ids):,} of the models: {some(ids)}."
        if len(ids := table.index[table["never_accepted"]]):
            yield f"No score can be accepted for {len(ids):,} of the models: {some(ids)}."
        if len(ids := table.index[table["standing"] == "unknown"]):
            yield (
                f"{len(ids):,} later users get an unknown user's cut, as they have too few "
                f"impostor scores that count: {some(ids)}. Enrol more, with every column that the "
                "fit uses."
            )
        counts = table["trials"][table["standing"] == "fitted"]
        if thin := int((counts < counts.median() / 4).sum() or (counts == 0).sum()):
            yield (
                f"Models with under a quarter of the usual number of impostor trials ({thin:,} "
                "here) weigh next to nothing in the average."
            )

    def to_dict(self) -> dict[str, Any]:
        table = self.table()
        listed = {name: table.index[table[name]].tolist() for name in ("capped", "never_accepted")}
        return listed | {"per_model": self.per_model, "covers": [*self.rule.cuts]}

    def saved(self) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
        settings = {name: getattr(self, name) for name in ("for_unknown", "about", "per_model")}
        models = storage.as_group(self.models.reset_index()).assign(
            ungrouped=("slot", self.models.index.get_indexer(self.by_group.index)),
            by_group=(("slot", "cut"), self.by_group.to_numpy(float)),
        )
        settings["later_fnmr"] = {name: asdict(rate) for name, rate in self.later_fnmr.items()}
        return settings | {"rule": asdict(self.rule)}, {"models": models}

    @classmethod
    def restore(cls, raw_score: RawScore, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        saved, rule = tree["models"], ModelCuts.restore(settings.pop("rule"))
        models = storage.as_frame(saved).set_index("model")
        index = models.index[np.asarray(saved["ungrouped"])]
        by_group = pd.DataFrame(np.asarray(saved["by_group"]), index, rule.groups)
        later = {name: Rate(**rate) for name, rate in settings.pop("later_fnmr").items()}
        return cls(raw_score, models, by_group, rule=rule, later_fnmr=later, **settings)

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

    @property
    def _strictest(self) -> Floats:
        return self._column("strictest", self.for_unknown[-1])

    @property
    def _free_cuts(self) -> Floats:
        """By slot and group, the cuts of the models that belong to no group."""
        return np.vstack([self.by_group, self.for_unknown[:-1]]).astype(float)


def trial_counts(table: pd.DataFrame, about: About) -> pd.Series:
    """How much each model counts in the promise."""
    return table["trials" if about == "fmr" else "genuine_trials"] + 1e-9
