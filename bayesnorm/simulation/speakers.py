"""A toy GMM-UBM speaker verification system, whose models adapt online. Not public API.

The background mixture's components stand for speech sounds. A voice, a password, a handset and a
recording session each move the components' means, and noise widens them. A model is the background
adapted to some frames, and a score is the mean log-likelihood ratio per frame.

With a password, impostors say it too. An adapting model learns the password as well as the voice,
so impostor scores rise with its training frames: the effect that FCDT corrects.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.cohort.gmm import DiagonalGmm, FrameStatistics

IMPOSTOR_SHARE = 0.1  # of the attempts that a model may adapt to
ENROLMENT_RECORDINGS = 3
FRAMES_PER_SOUND = 20
BATCH = 16  # Recordings scored at once: few enough to stay in the processor's cache.


@dataclass(frozen=True, eq=False)
class Password:
    """The components that a phrase passes through, and how the phrase moves each."""

    sounds: Integers
    shift: Floats
    frames: int


@dataclass(frozen=True, eq=False)
class Template:
    """An enrolled model, with the statistics of all the frames that it has seen."""

    gmm: DiagonalGmm
    statistics: FrameStatistics
    frames: int


class GmmSystem:
    """A seeded generator of voices and recordings, and the matcher that verifies them.

    Parameters
    ----------
    voice, password, session : float
        The standard deviation of each kind of shift. A frame's own is about 1.
    traits : int
        The dimensions in which voices differ. With few, some people sound much alike.
    relevance : float
        The MAP relevance factor: the higher, the more slowly a model adapts.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        components: int = 16,
        features: int = 8,
        traits: int = 20,
        voice: float = 0.25,
        password: float = 0.25,
        session: float = 0.15,
        relevance: float = 16.0,
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self._shape = (components, features)
        self.background = DiagonalGmm(
            np.ones(components),
            self.rng.normal(0, 2, self._shape),
            self.rng.uniform(0.7, 1.3, self._shape),
        )
        self._traits = self.rng.normal(0, voice / np.sqrt(traits), (*self._shape, traits))
        self._password, self._session, self._relevance = password, session, relevance

    def new_voice(self) -> Floats:
        """A person, as a shift of the background's means."""
        return self._traits @ self.rng.standard_normal(self._traits.shape[-1])

    def new_shift(self, size: float) -> Floats:
        """A shift for whatever else recordings may share, such as a handset or an accent."""
        return self.rng.normal(0, size, self._shape)

    def new_password(self, frames: int) -> Password:
        """A phrase that takes about `frames` frames to say. A longer one has more sounds."""
        count = np.clip(round(frames / FRAMES_PER_SOUND), 1, self._shape[0])
        sounds = self.rng.choice(self._shape[0], count, replace=False)
        return Password(sounds, self.new_shift(self._password), frames)

    def speak(
        self,
        voice: Floats,
        text: Password | int,
        *,
        channel: Floats | float = 0.0,
        noise: float = 0.0,
    ) -> Floats:
        """One recording: of a password, or of `text` frames of free speech."""
        means = self.background.means + voice + channel + self.new_shift(self._session)
        variances = self.background.variances + noise**2
        if isinstance(text, Password):
            count = max(1, round(text.frames * self.rng.uniform(0.9, 1.1)))
            means, variances = (means + text.shift)[text.sounds], variances[text.sounds]
        else:
            count = text
        return DiagonalGmm(np.ones(len(means)), means, variances).sample(count, self.rng)

    def enroll(self, *recordings: Floats) -> Template:
        frames = np.concatenate(recordings)
        return self._template(self.background.statistics(frames), len(frames))

    def adapt(self, template: Template, recording: Floats) -> Template:
        """`template` as if `recording` had been among its enrolment recordings."""
        statistics = template.statistics + self.background.statistics(recording)
        return self._template(statistics, template.frames + len(recording))

    def score(self, templates: Sequence[Template], recordings: Sequence[Floats]) -> Floats:
        """Every template against every recording, as a templates x recordings matrix."""
        if len(recordings) > BATCH:
            batches = range(0, len(recordings), BATCH)
            return np.hstack([self.score(templates, recordings[i : i + BATCH]) for i in batches])
        frames = np.concatenate(recordings)
        lengths = np.array([len(recording) for recording in recordings])
        starts, background = lengths.cumsum() - lengths, self.background.log_likelihood(frames)
        totals = [
            np.add.reduceat(template.gmm.log_likelihood(frames) - background, starts)
            for template in templates
        ]
        return np.array(totals) / lengths

    def _template(self, statistics: FrameStatistics, frames: int) -> Template:
        return Template(self.background.adapted(statistics, self._relevance), statistics, frames)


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
        template = users.enroll([users.attempt(model, owner) for _ in range(ENROLMENT_RECORDINGS)])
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
