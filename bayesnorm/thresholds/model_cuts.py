"""How a model gets its raw cut, when a threshold is set and whenever one enrols later.

A model's standing says how much was known of it. It was "fitted"; or it came later, and is
"enrolled" with scores of both classes, has "cohort" scores alone, or is "unknown".
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import FEWEST_IMPOSTORS
from bayesnorm.data.moments import IMPOSTOR
from bayesnorm.thresholds.cuts import Cuts
from bayesnorm.thresholds.groups import group_labels, has_columns
from bayesnorm.thresholds.risk import RiskModel
from bayesnorm.thresholds.safeguards import Safeguards
from bayesnorm.thresholds.scorer import ModelScorer

STANDINGS = ("fitted", "enrolled", "cohort", "unknown")
FITTED, ENROLLED, COHORT, UNKNOWN = range(4)
REFERENCES = ["impostor_reference", "genuine_reference"]
AMOUNTS = ["clusters", "genuine_trials"]


def as_known(scorer: ModelScorer, standing: int) -> ModelScorer:
    """`scorer` with only as much of each model as this standing counts on."""
    return scorer if standing <= ENROLLED else scorer.replayed(impostor=bool(standing == COHORT))


def own_groups(scorer: ModelScorer, by: tuple[str, ...], groups: list[str]) -> Integers:
    """Each model's position in `groups`, if all its trials that name one agree; else -1."""
    rows, columns = scorer.other_columns(every=True)
    low, high = np.full(len(scorer.models), len(groups)), np.full(len(scorer.models), -1)
    if by and has_columns(columns, by):
        labels = group_labels(columns, by)
        known = labels.codes >= 0
        codes = pd.Index(groups).get_indexer(labels.categories)[labels.codes[known]]
        np.minimum.at(low, rows[known], codes)
        np.maximum.at(high, rows[known], codes)
    return np.where(low == high, high, -1)


@dataclass(frozen=True)
class ModelCuts:
    """The `cuts` of each standing that the development data could support.

    Attributes
    ----------
    least_amounts
        The impostors and genuine scores that make a newcomer like the first models.
    by, groups_of_models
        The columns that name the groups, and whether those describe models rather than trials.
    cap
        The impostor residual that every cut must reach, which bounds each model's FMR.
    newcomer_references
        By standing and label, the raw scores by which a check sees if newcomers are like the first
        models.
    laxest
        The first models' laxest cut, signed to rise with strictness. No later model gets a laxer
        one, which a faulty capture of its cohort scores would otherwise earn it.
    served_as
        For a standing that gets the curves and cuts of a lesser one, the name of that one.
    risk
        What gives a model's own error rates at its cut.
    """

    cuts: dict[str, Cuts]
    least_amounts: list[int]
    by: tuple[str, ...]
    groups_of_models: bool
    safeguards: Safeguards
    cap: float | None
    newcomer_references: dict[str, list[float]]
    laxest: float = -np.inf
    served_as: dict[str, str] = field(default_factory=dict)
    risk: RiskModel = field(default_factory=RiskModel)

    @property
    def groups(self) -> list[str]:
        return [*self.cuts["fitted"].by_group]

    def serving(self, name: str, lesser: str) -> Self:
        """With the standing of that `name` served as the `lesser` one is."""
        return replace(
            self,
            cuts=self.cuts | {name: self.cuts[lesser]},
            newcomer_references=self.newcomer_references | {name: self.newcomer_references[lesser]},
            served_as=self.served_as | {name: self.served_as.get(lesser, lesser)},
        )

    def known(self, scorer: ModelScorer, standing: int) -> ModelScorer:
        """`scorer` with only as much of each model as the cuts of this standing count on."""
        name = STANDINGS[standing]
        return as_known(scorer, STANDINGS.index(self.served_as.get(name, name)))

    def standings(self, counts: pd.DataFrame) -> Integers:
        """The best standing with a cut that each newcomer's scores are enough for."""
        enough = counts[AMOUNTS].to_numpy() >= np.maximum(self.least_amounts, [1, 0])
        earned = (
            enough.all(axis=1) & ("enrolled" in self.cuts),
            enough[:, 0] & ("cohort" in self.cuts),
        )
        return np.select(earned, [ENROLLED, COHORT], UNKNOWN)

    def tables(
        self, known: ModelScorer, standing: int, least: Floats
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each model's `threshold`; and a column per group for the models that have no group.

        `known` comes from the method of that name, and `least` from `lowest_cuts`.
        """
        values, cuts = self._values(standing), self.cuts.get(STANDINGS[standing], Cuts(np.inf))
        more = cuts.allowance(np.maximum(known.enrolled()["clusters"].to_numpy(), 1))

        def raw(scorer: ModelScorer, value: Floats) -> Floats:
            return scorer.raw_cuts(np.append(value, np.inf))[:-1]

        group = own_groups(known, self.by if self.groups_of_models else (), self.groups)
        uncapped = raw(known, values[group] + more)
        own = self._raised(uncapped, least)
        columns = {
            "threshold": own,
            "strictest": self._raised(raw(known, values[-1] + more), least) if self.by else own,
            "group": group,
            "standing": np.int8(standing),
            "capped": own != self.safeguards.applied(uncapped),
        }
        rows = np.flatnonzero((group < 0) & bool(self.by))
        by_group = pd.DataFrame(np.nan, known.models[rows], self.groups)
        if len(rows):
            rest = known.take(rows)
            each = [self._raised(raw(rest, x + more[rows]), least[rows]) for x in values[:-1]]
            by_group[:] = np.transpose(each)
        return pd.DataFrame(columns, known.models), by_group

    def for_unknown(self, scorer: ModelScorer) -> Floats:
        """The raw cut of a model with no scores: by group, and last for any other trial."""
        one = scorer.take(np.zeros(1, int))
        raw = [one.raw_cuts(value)[-1] for value in self._values(UNKNOWN)]
        return self.safeguards.applied(np.array(raw))

    def lowest_cuts(self, scorer: ModelScorer) -> Floats:
        """Each model's raw score at the cap, or an unknown user's cut if hardly anyone tried it."""
        sign = self.safeguards.axis.sign
        if self.cap is None:
            return np.full(len(scorer.models), -sign * np.inf)
        at_cap = scorer.raw_at_residuals((self.cap, 0.0))[:, IMPOSTOR]
        least = np.maximum(sign * at_cap, self.laxest)
        untried = scorer.enrolled()["clusters"].to_numpy() < np.clip(
            self.least_amounts[0], 1, FEWEST_IMPOSTORS
        )
        if untried.any():
            least[untried] = np.maximum(least[untried], (sign * self.for_unknown(scorer)).min())
        return sign * least

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        settings["cuts"] = {name: Cuts.restore(cuts) for name, cuts in settings["cuts"].items()}
        settings["safeguards"] = Safeguards.restore(settings["safeguards"])
        settings["risk"] = RiskModel(**settings["risk"])
        settings["by"] = tuple(settings["by"])
        return cls(**settings)

    def _values(self, standing: int) -> Floats:
        return np.array(self.cuts.get(STANDINGS[standing], Cuts(np.inf)).for_groups(self.groups))

    def _raised(self, raw: Floats, least: Floats) -> Floats:
        sign = self.safeguards.axis.sign
        return self.safeguards.applied(sign * np.maximum(sign * raw, sign * least))
