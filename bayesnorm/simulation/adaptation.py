"""Simulated scores of adapting models, with a known true threshold."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayesnorm.arguments import Floats

REPETITIONS = (3, 4, 6, 9, 13, 18, 24)


@dataclass(frozen=True)
class Site:
    """One deployment of a matcher whose models adapt.

    An impostor's score is a skewed function of a standard normal variable. Of that variable's
    variance, the share `person` is due to the impostor, `owner` to the model's owner, `pair` to the
    two together and `model` to the model. The mean score rises with adaptation towards a limit of
    `rise`, so no polynomial fits it exactly.
    """

    offset: float = 0.0
    spread: float = 1.0
    rise: float = 1.2
    length_slope: float = -0.5
    skew: float = 0.08
    person: float = 0.1
    owner: float = 0.08
    pair: float = 0.2
    model: float = 0.03

    def relative(self, rng: np.random.Generator, apart: float = 1, adapting: float = 1) -> Self:
        """Another site of the same matcher, with its own language, handsets and passwords.

        `adapting` scales how much its rise with adaptation differs, and `apart` all the rest.
        """
        return replace(
            self,
            offset=self.offset + rng.normal(0, 0.35 * apart),
            spread=self.spread * rng.lognormal(0, 0.08 * apart),
            rise=self.rise * rng.lognormal(0, 0.12 * adapting),
            length_slope=self.length_slope + rng.normal(0, 0.08 * apart),
            skew=self.skew + rng.normal(0, 0.02),
        )

    def threshold(self, fmr: float, length: Any, frames: Any) -> Floats:
        """The threshold that gives exactly this FMR."""
        return self._score(-ndtri(fmr), length, frames)

    def fmr(self, threshold: Any, length: Any, frames: Any) -> Floats:
        """The true FMR at a threshold."""
        mean, scale = self._shape(length, frames)
        warped = np.maximum(self.skew * (threshold - mean) / scale, -1 + 1e-12)
        return ndtr(-np.log1p(warped) / self.skew)

    def trials(
        self,
        seed: int = 0,
        *,
        people: int = 60,
        impostors: int = 30,
        attempts: int = 2,
        passwords: int = 2,
        lengths: tuple[float, float] = (100, 400),
        repetitions: tuple[int, ...] = REPETITIONS,
    ) -> pd.DataFrame:
        """Each person owns `passwords` models, and each model meets `impostors` of the others.

        The same probes are scored again after each count of training `repetitions`. Every model
        also gets genuine trials. Each seed gives other people.
        """
        rng = np.random.default_rng(seed)
        claimants = 1 + min(impostors, people - 1)
        shape = (people, passwords, claimants, attempts, len(repetitions))

        def effect(share: float, *axes: int) -> Floats:
            sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
            return rng.normal(0, np.sqrt(share), sizes)

        owner, password, _, _, stage = np.indices(shape)
        others = rng.permuted(np.tile(np.arange(1, people), (people, 1)), axis=1)
        steps = np.c_[np.zeros(people, int), others[:, : claimants - 1]]
        person = (owner + steps[:, None, :, None, None]) % people
        noise = 1 - self.person - self.owner - self.pair - self.model
        latent = (
            rng.normal(0, np.sqrt(self.person), people)[person]
            + effect(self.owner, 0)
            + effect(self.model, 0, 1)
            + effect(self.pair, 0, 2)
            + effect(0.8 * noise, 0, 1, 2, 3)
            + effect(0.2 * noise, 0, 1, 2, 3, 4)
        )
        length = np.exp(rng.uniform(np.log(lengths[0]), np.log(lengths[1]), shape[:2])).round()[
            owner, password
        ]
        frames = length * np.array(repetitions)[stage]
        genuine = person == owner
        score = self._score(latent, length, frames) + genuine * (2.5 + np.log(frames / 100) / 2)
        names = [f"p{seed}-{number:03}" for number in range(people)]
        models = [f"{name}-{number}" for name in names for number in range(passwords)]
        return pd.DataFrame(
            {
                "model": pd.Categorical.from_codes((owner * passwords + password).ravel(), models),
                "model_subject": pd.Categorical.from_codes(owner.ravel(), names),
                "probe_subject": pd.Categorical.from_codes(person.ravel(), names),
                "label": pd.Categorical.from_codes(genuine.ravel() * 1, ["impostor", "genuine"]),
                "score": score.ravel(),
                "password_length": length.ravel(),
                "training_frames": frames.ravel(),
            }
        )

    def _shape(self, length: Any, frames: Any) -> tuple[Floats, Floats]:
        """The location and scale of impostor scores at these password lengths and frames."""
        repetitions, longer = np.divide(frames, length), np.log(np.divide(length, 200))
        learned = repetitions / (repetitions + 6)
        mean = self.offset + self.rise * learned + self.length_slope * longer
        return mean, self.spread * np.exp(-0.15 * longer) * (0.85 + 0.25 * learned)

    def _score(self, latent: Any, length: Any, frames: Any) -> Floats:
        mean, scale = self._shape(length, frames)
        return mean + scale * np.expm1(self.skew * latent) / self.skew
