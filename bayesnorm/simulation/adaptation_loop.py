"""Models that adapt online, on whatever attempts a threshold accepts. Not public API."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.simulation.gmm_system import GmmSystem, Template

IMPOSTOR_SHARE = 0.1
ENROLMENT = 3


class Users(Protocol):
    """A matcher and its people, numbered from 0. A template has the attribute `frames`."""

    models: Sequence[tuple[int, int]]  # each model's owner and password length
    people: int

    def attempt(self, model: int, person: int) -> Any:
        """A fresh recording of `person` giving this model's password."""

    def enroll(self, recordings: Sequence[Any]) -> Any: ...

    def adapt(self, template: Any, recording: Any) -> Any: ...

    def score(self, templates: Sequence[Any], recordings: Sequence[Any]) -> Floats: ...


class Speakers:
    """New speakers of a toy GMM-UBM system, each with one password."""

    def __init__(
        self, system: GmmSystem, people: int, lengths: tuple[int, int] = (80, 200)
    ) -> None:
        self._system, self.people = system, people
        self._voices = [system.new_voice() for _ in range(people)]
        frames = np.geomspace(*lengths, people).round().astype(int).tolist()
        self._passwords = [system.new_password(length) for length in frames]
        self.models: Sequence[tuple[int, int]] = list(enumerate(frames))

    def attempt(self, model: int, person: int) -> Floats:
        return self._system.speak(self._voices[person], self._passwords[model])

    def enroll(self, recordings: Sequence[Floats]) -> Template:
        return self._system.enroll(*recordings)

    def adapt(self, template: Template, recording: Floats) -> Template:
        return self._system.adapt(template, recording)

    def score(self, templates: Sequence[Template], recordings: Sequence[Floats]) -> Floats:
        return self._system.score(templates, recordings)


def adapt(
    users: Users,
    threshold: Callable[[int, int], float] | None = None,
    *,
    stages: Sequence[int] = (0, 1, 3, 6, 10, 15, 21),
    impostors: int = 40,
    attempts: int = 2,
    prefix: str = "p",
    seed: int = 0,
) -> pd.DataFrame:
    """Enrol every model, let it adapt, and test it on fixed probes after each of `stages` attempts.

    With no `threshold`, adaptation is supervised: a model learns from its owner's every attempt.
    Otherwise a tenth of the attempts are by impostors, and it learns from whatever reaches
    `threshold(password_length, training_frames)`. The column `stage` counts the attempts so far.
    """
    rng, parts = np.random.default_rng(seed), []
    for model, (owner, length) in enumerate(users.models):
        others = rng.permutation(np.delete(np.arange(users.people), owner))
        template = users.enroll([users.attempt(model, owner) for _ in range(ENROLMENT)])
        intruders = rng.choice(others, max(stages))
        speakers = np.where(rng.random(max(stages)) < IMPOSTOR_SHARE, intruders, owner)
        history = [template]
        for speaker in speakers.tolist():
            recording = users.attempt(model, owner if threshold is None else speaker)
            limit = -np.inf if threshold is None else threshold(length, template.frames)
            if users.score([template], [recording])[0, 0] >= limit:
                template = users.adapt(template, recording)
            history.append(template)

        tested = [history[stage] for stage in stages]
        claimants = np.repeat(np.r_[[owner] * 4, others[:impostors]], attempts)
        scores = users.score(
            tested, [users.attempt(model, person) for person in claimants.tolist()]
        )
        columns = {
            "model": f"{prefix}{owner}-{length}",
            "model_subject": f"{prefix}{owner}",
            "probe_subject": np.tile([f"{prefix}{person}" for person in claimants], len(stages)),
            "label": np.tile(np.where(claimants == owner, "genuine", "impostor"), len(stages)),
            "score": scores.ravel(),
            "password_length": length,
            "training_frames": np.repeat([each.frames for each in tested], len(claimants)),
            "stage": np.repeat(stages, len(claimants)),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)
