"""How many people a study needs before its threshold can be promised."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import as_confidence, fraction, whole
from bayesnorm.constants import DESIGN_PERSON_SHARE
from bayesnorm.display import aligned, as_html
from bayesnorm.errors import InputError
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.thresholds.dependence import PAIR, PERSON, Dependence
from bayesnorm.thresholds.rates import stated

_MODELS, _REPEATS = 100, 3
# With the person's share, about what one person's attempts have in common on real faces and voices.
_PAIR_SHARE = 0.5
_LOWEST_TARGET = 1e-9


@dataclass(frozen=True, repr=False)
class Plan:
    """The size of a study: each of `people` impostors tries `models` models `repeats` times.

    Attributes
    ----------
    fmr, confidence
        The promise that the study is for.
    people, models, repeats
        The design. For a pilot's own uneven design, the last two are averages.
    person_share, pair_share
        The shares of impostor scores' variance that are assumed to come from the person, and from
        the likeness of one person and one model.
    pilot_people
        The impostors in the pilot, or None if there was none.
    """

    fmr: float
    confidence: float
    people: int
    models: int
    repeats: int
    person_share: float
    pair_share: float
    pilot_people: int | None

    @property
    def trials_per_person(self) -> int:
        return self.models * self.repeats

    @property
    def trials(self) -> int:
        """The impostor trials of the whole study."""
        return self.people * self.trials_per_person

    @cached_property
    def alternatives(self) -> pd.DataFrame:
        """This design and some others that would do: `people`, `models`, `repeats` and `trials`."""
        designs = {(max(self.models // 4, 1), self.repeats), (self.models, 1)}
        designs |= {(4 * self.models, self.repeats), (self.models, self.repeats)}
        plans = [
            self if design == (self.models, self.repeats) else self._redesigned(*design)
            for design in sorted(designs)
        ]
        columns = ["people", "models", "repeats", "trials"]
        return pd.DataFrame({name: [getattr(each, name) for each in plans] for name in columns})

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "trials_per_person": self.trials_per_person,
            "trials": self.trials,
            "alternatives": self.alternatives.to_dict("records"),
        }

    def __repr__(self) -> str:
        rows = [[f"{n:,}" for n in row] for row in self.alternatives.to_numpy()]
        table = aligned([list(self.alternatives), *rows])
        return "\n".join([self._answer, *self._notes, "Designs that would do:", table])

    def _repr_html_(self) -> str:
        return as_html(self._answer, table=self.alternatives, notes=self._notes)

    @property
    def _answer(self) -> str:
        return (
            f"An FMR of {stated(self.fmr)} at {100 * self.confidence:g}% confidence needs "
            f"{self.people:,} impostors with {self.trials_per_person:,} trials each "
            f"(models: {self.models:,}, repeats: {self.repeats:,})."
        )

    @property
    def _notes(self) -> list[str]:
        source = "Assumed"
        if self.pilot_people:
            source = f"Estimated cautiously from the pilot's {self.pilot_people:,} people"
        return [
            f"{source}: {self.person_share:.0%} of impostor scores' variance comes from the "
            f"person, and {self.pair_share:.0%} from the person and model together.",
            "Most studies of this size get a threshold. A larger one rejects fewer genuine trials.",
        ]

    def _redesigned(self, models: int, repeats: int) -> "Plan":
        correlations = np.array([[self.person_share], [0], [self.person_share + self.pair_share]])
        design = Dependence.crossed(1, models, repeats).at_least(correlations)
        people = design.units_needed(1, self.fmr, self.confidence)
        return replace(self, people=people, models=models, repeats=repeats)


def plan(
    fmr: float,
    *,
    pilot: Normalizer | None = None,
    confidence: float = 0.95,
    models: int | None = None,
    repeats: int | None = None,
    person_share: float | None = None,
    pair_share: float | None = None,
) -> Plan:
    """The impostors, and trials of each, that a threshold for `fmr` needs.

    A study of that size is answered, not refused, at least four times in five. Whatever is not
    given comes from the pilot or, where that cannot show it, from the defaults.

    Parameters
    ----------
    fmr, confidence
        The promise, as for `Normalizer.threshold`.
    pilot
        A fit to a smaller study of the same system, with `probe_subject`.
    models, repeats
        How many models each impostor tries (default 100), and how often each (default 3).
    person_share
        The share of the variance of a model's impostor scores that comes from the impostor alone
        (default 0.3). Thresholds allow for 0.3 in any case, so less saves little.
    pair_share
        The share that comes from the likeness of that impostor and that model (default 0.5). The
        rest differs from attempt to attempt.

    Examples
    --------
    >>> bn.plan(fmr=0.001, models=1, repeats=1).people
    2995
    >>> study = bn.plan(fmr=1e-4, pilot=norm)
    >>> study.people > norm.provenance["impostor_people"]
    True
    """
    fmr, confidence = fraction("fmr", fmr), as_confidence(confidence)
    if fmr < _LOWEST_TARGET:
        raise InputError(f"fmr must be at least {_LOWEST_TARGET:g} for a plan, not {fmr!r}.")
    usual = Plan(fmr, confidence, 0, _MODELS, _REPEATS, DESIGN_PERSON_SHARE, _PAIR_SHARE, None)
    if pilot is not None:
        usual = _like(pilot, usual)
        if models is repeats is person_share is pair_share is None:
            return usual
    if person_share is None:
        person_share = usual.person_share
    person_share = fraction("person_share", person_share, closed=True)
    if pair_share is None:
        pair_share = min(usual.pair_share, 1 - person_share)
    pair_share = fraction("pair_share", pair_share, closed=True)
    if person_share + pair_share > 1:
        raise InputError(
            "person_share and pair_share are shares of one variance: at most 1 in all."
        )
    return replace(usual, person_share=person_share, pair_share=pair_share)._redesigned(
        usual.models if models is None else whole("models", models, least=1),
        usual.repeats if repeats is None else whole("repeats", repeats, least=1),
    )


def _like(pilot: Normalizer, usual: Plan) -> Plan:
    """The pilot's own design, with enough people."""
    if not isinstance(pilot, Normalizer):
        raise InputError(
            f"pilot must be a fit, as from bn.fit(trials), not {type(pilot).__name__}."
        )
    evidence = pilot.scorer.held_out()
    people = len(np.unique(evidence.person[evidence.rows("fmr")]))
    if not evidence.people_known or people < 2:
        raise InputError(
            "A pilot shows how people differ only if it has several impostors, named in a "
            "probe_subject column. Plan without it, from the models and repeats that you intend."
        )
    shown = evidence.dependence(usual.fmr)
    repeats = round(shown.pair_size)
    person = shown.planned[PERSON] if shown.shares[PERSON] else usual.person_share
    pair = shown.planned[PAIR] - person if repeats > 1 else usual.pair_share
    return replace(
        usual,
        people=shown.units_needed(people, usual.fmr, usual.confidence),
        models=max(round(evidence.trials() / people / repeats), 1),
        repeats=repeats,
        person_share=float(person),
        pair_share=float(np.clip(pair, 0, 1 - person)),
        pilot_people=people,
    )
