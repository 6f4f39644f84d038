"""A toy GMM-UBM speaker verification system, for examples and tests. Not public API.

The background mixture's components stand for speech sounds. A voice, a password, a handset and a
recording session each move the components' means, and noise widens them. A model is the background
adapted to some frames, and a score is the mean log-likelihood ratio per frame.

With a password, impostors say it too. An adapting model learns the password as well as the voice,
so impostor scores rise with its training frames: the effect that FCDT corrects.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesnorm.arguments import Floats, Integers
from bayesnorm.gmm import DiagonalGmm, FrameStatistics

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
    """A seeded world of voices, and the matcher that verifies them.

    Parameters
    ----------
    voice, password, session : float
        The standard deviation of each kind of shift, where that of a frame is about 1.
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
