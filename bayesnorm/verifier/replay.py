"""A login service's life, replayed on recorded samples: enrolments, logins and intrusions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.constants import INTRUSIONS, REPLAYED_ERRORS, REPLAYED_LOGINS, REPLAYED_TRIALS
from bayesnorm.embeddings.samples import Samples
from bayesnorm.verifier.space import Space
from bayesnorm.verifier.template import absorbed


class Life(NamedTuple):
    """The rows of the samples that one template is enrolled with, and of its owner's logins."""

    enrolment: Integers
    logins: Integers


@dataclass(frozen=True)
class Attempts:
    """Replayed trials.

    Attributes
    ----------
    life, owner, probe
        The template's number, and the rows of its first enrolled sample and of the probe.
    count
        How many samples the template counted then.
    features
        Against the enrolment, and against the template as it was then.
    """

    life: Integers
    owner: Integers
    probe: Integers
    count: Integers
    features: Floats

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(x, f.name) for x in parts]) for f in fields(cls)))

    def take(self, rows: Integers | Flags) -> Self:
        return type(self)(*(getattr(self, item.name)[rows] for item in fields(self)))

    def groups(self, samples: Samples, by: Sequence[str]) -> dict[str, Any]:
        """A column that never varies within a person describes the owner, and else the probe."""
        by_person = samples.columns[list(by)].groupby(samples.people("A replay").codes)
        varies = by_person.nunique().max() > 1
        return {x: samples.columns[x].array[self.probe if varies[x] else self.owner] for x in by}

    def table(self, samples: Samples, score: Floats, by: Sequence[str]) -> pd.DataFrame:
        """The trials as FCDT takes them, with samples for frames. The index is their row here."""
        subjects, columns = samples.people("A replay"), samples.columns
        genuine = subjects.codes[self.owner] == subjects.codes[self.probe]
        table = {
            "model": self.life,
            "model_subject": subjects[self.owner],
            "probe_subject": subjects[self.probe],
            "label": pd.Categorical.from_codes(genuine.astype(int), ["impostor", "genuine"]),
            "score": score,
            "password_length": 1.0,
            "training_frames": self.count.astype(float),
            **self.groups(samples, by),
        }
        if "session" not in columns:
            return pd.DataFrame(table)
        # Logins of the enrolment's own session are too easy, if their owner has any others.
        session = pd.factorize(columns["session"])[0]  # its names may hold people's
        table["session"] = session[self.probe]
        later = session[self.owner] != session[self.probe]
        has_later = np.isin(self.life, self.life[genuine & later])
        return pd.DataFrame(table)[~genuine | later | ~has_later]


def trials_wanted(fmr: float) -> float:
    """How many impostor trials to replay, so that enough false matches show at this rate."""
    return float(np.clip(REPLAYED_ERRORS / fmr, *REPLAYED_TRIALS))


def histories(samples: Samples, usable: Flags, most: int = REPLAYED_LOGINS + 1) -> list[Integers]:
    """The rows of each person's samples in order, from the first that is `usable`.

    If they are more than the `most`, so many are taken at even steps.
    """
    person = samples.people("A replay").codes
    rows = np.flatnonzero(pd.Series(usable).groupby(person).cummax())
    own = pd.Series(rows).groupby(person[rows]).indices.values()
    return [evenly(rows[x], most) for x in own]


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, most).astype(int)] if len(rows) > most else rows


def replay(
    space: Space,
    samples: Samples,
    lives: Sequence[Life],
    impostors: Integers,
    *,
    each: int,
    capacity: int,
    accepts: Callable[[Attempts], Flags] | None,
    random: np.random.Generator,
) -> Attempts:
    """The owners' logins, and the attempts of `each` of the `impostors` on every new template.

    A template learns from what it `accepts`, and now and then that is offered an impostor's sample.
    With None, it learns from all its owner's logins and from nothing else.
    """
    vectors, person = samples.vectors, samples.people("A replay").codes
    used = np.unique(np.concatenate([impostors, *(life.logins for life in lives)]))
    probes = space.probe_points(vectors[used])
    owner = np.array([life.enrolment[0] for life in lives])
    count = np.array([len(life.enrolment) for life in lives])
    mean = np.array([vectors[life.enrolment].mean(axis=0) for life in lives])
    points = space.points(mean, count).repeat(2, axis=0)
    impostors, each = random.permutation(impostors), min(each, len(impostors))

    def attempts(life: Integers, probe: Integers) -> Attempts:
        features = space.features(points, probes, life, used.searchsorted(probe))
        return Attempts(life, owner[life], probe, count[life], features)

    def attacks(life: Integers, number: int) -> Attempts:
        drawn = random.integers(len(impostors), size=(len(life), 1)) + np.arange(number)
        life, probe = life.repeat(number), impostors[drawn.ravel() % len(impostors)]
        others = person[owner[life]] != person[probe]
        return attempts(life[others], probe[others])

    def learn(offered: Attempts) -> Integers:
        taken = offered.take(accepts(offered)) if accepts else offered
        life, sample = taken.life, vectors[taken.probe]
        mean[life], count[life] = absorbed(mean[life], count[life], sample, capacity)
        points[2 * life + 1] = space.points(mean[life], count[life])
        return life

    def steps() -> Iterator[Attempts]:
        yield attacks(np.arange(len(lives)), each)
        for step in range(max(len(life.logins) for life in lives)):
            active = np.flatnonzero([step < len(life.logins) for life in lives])
            logins = attempts(active, np.array([lives[x].logins[step] for x in active.tolist()]))
            yield logins
            changed = learn(logins)
            if accepts:
                intruded = active[random.random(len(active)) < INTRUSIONS]
                changed = np.union1d(changed, learn(attacks(intruded, 1)))
            yield attacks(changed, each)

    return Attempts.joined([*steps()])
