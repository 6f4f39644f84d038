"""A simulated verification system with goats, lambs, wolves, skew and repeated impostors."""

from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers
from bayesnorm.trials import as_trials

_STUDENT_DF = 5


@dataclass(frozen=True)
class System:
    """Enrolled models whose true score distributions are known.

    A model's impostor scores have a deviation near 1. Of their variance, `person_share` is due to
    the impostor (wolves), `pair_share` to the likeness of that impostor and that model, and the
    rest to the attempt. Models differ in both means (lambs and goats) and in both variances.
    The shape "skewed" passes the scores through an exponential curve, and "heavy" draws every
    effect from a Student-t.
    """

    models: int = 100
    separation: float = 4.0
    person_share: float = 0.1
    pair_share: float = 0.35
    session_share: float = 0.25
    shape: Literal["gaussian", "skewed", "heavy"] = "skewed"
    seed: int = 0
    prefix: str = "user"  # of the models' ids

    @cached_property
    def truth(self) -> pd.DataFrame:
        """Each model's means and standard deviations, before the scores are skewed."""
        random = np.random.default_rng([self.seed, 0])
        sd = np.sqrt(np.array([[25], [15]]) / random.chisquare([[25], [15]], (2, self.models)))
        mean = [[0], [self.separation]] + sd * [[0.6], [0.9]] * random.standard_normal(sd.shape)
        columns = ["impostor_mean", "genuine_mean", "impostor_sd", "genuine_sd"]
        width = len(str(self.models - 1))
        ids = pd.Index(
            [f"{self.prefix}{number:0{width}}" for number in range(self.models)], name="model"
        )
        return pd.DataFrame(np.vstack([mean, sd]).T, ids, columns)

    def trials(
        self, *, people: int = 40, repeats: int = 3, genuine: int = 3, batch: int = 0
    ) -> pd.DataFrame:
        """`people` new impostors try each model `repeats` times; its owner tries `genuine` times.

        Each `batch` has other impostors, and another session of the owners.
        """
        random = np.random.default_rng([self.seed, 1, batch])
        model, person, _ = np.indices((self.models, people, repeats), np.int32).reshape(3, -1)
        owner = np.repeat(np.arange(self.models, dtype=np.int32), genuine)
        deviate = self._impostor_deviates(random, (self.models, people, repeats)).ravel()
        own = np.sqrt(self.session_share) * self._effects(random, self.models)[owner]
        own += np.sqrt(1 - self.session_share) * self._effects(random, len(owner))
        ids = self.truth.index.rename(None)
        names = ids.append(pd.Index([f"impostor{batch}-{number}" for number in range(people)]))
        scores = self._scores("genuine", owner, own), self._scores("impostor", model, deviate)
        columns = {
            "model": pd.Categorical.from_codes(np.concatenate([owner, model]), ids),
            "probe_subject": pd.Categorical.from_codes(
                np.concatenate([owner, person + self.models]), names
            ),
            "label": pd.Categorical.from_codes(
                np.repeat(np.array([1, 0], np.int8), [len(owner), len(model)]),
                ["impostor", "genuine"],
            ),
            "score": np.concatenate(scores),
        }
        return as_trials(pd.DataFrame(columns))

    def fmr(self, thresholds: Any) -> Floats:
        """Each model's true FMR against new impostors, at its threshold on the score axis."""
        latent = np.asarray(thresholds, float)
        if self.shape == "skewed":
            latent = 8 * np.log(np.maximum(1 + latent / 8, 1e-300))
        deviate = (latent - self.truth["impostor_mean"]) / self.truth["impostor_sd"]
        grid, survival = _survival(self._shares, self.shape == "heavy")
        return np.interp(deviate, grid, survival)

    @property
    def _shares(self) -> tuple[float, float, float]:
        return self.person_share, self.pair_share, 1 - self.person_share - self.pair_share

    def _impostor_deviates(self, random: np.random.Generator, size: tuple[int, int, int]) -> Floats:
        sizes = (1, size[1], 1), (*size[:2], 1), size
        parts = zip(self._shares, sizes, strict=True)
        return np.sum(
            np.broadcast_arrays(*(w**0.5 * self._effects(random, n) for w, n in parts)), 0
        )

    def _effects(self, random: np.random.Generator, size: Any) -> Floats:
        if self.shape == "heavy":
            return random.standard_t(_STUDENT_DF, size) * np.sqrt(1 - 2 / _STUDENT_DF)
        return random.standard_normal(size)

    def _scores(self, label: str, model: Integers, deviate: Floats) -> Floats:
        mean, sd = (self.truth[f"{label}_{name}"].to_numpy()[model] for name in ("mean", "sd"))
        latent = mean + sd * deviate
        return 8 * np.expm1(latent / 8) if self.shape == "skewed" else latent


@cache
def _survival(shares: tuple[float, ...], heavy: bool) -> tuple[Floats, Floats]:
    """The tail of a sum of effects with these variances, by convolving their distributions."""
    from scipy import signal, stats

    edges = np.linspace(-100.005, 100.005, 20_002)
    effect = stats.t(_STUDENT_DF, 0, np.sqrt(1 - 2 / _STUDENT_DF)) if heavy else stats.norm()
    masses = [np.diff(effect.cdf(edges / np.sqrt(share))) for share in shares if share > 0]
    mass = reduce(lambda first, second: signal.fftconvolve(first, second, "same"), masses)
    return edges[:-1], np.cumsum(np.maximum(mass, 0)[::-1])[::-1]


def simulate(
    models: int = 100, people: int = 40, *, repeats: int = 3, genuine: int = 3, **system: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulated development and evaluation trials of the same models, by different impostors.

    Each of `people` impostors tries each model `repeats` times. Development has `genuine` trials
    per model and evaluation ten. Other keywords, such as `seed` and `shape`, describe the `System`.
    """
    matcher = System(models, **system)
    return (
        matcher.trials(people=people, repeats=repeats, genuine=genuine),
        matcher.trials(people=people, repeats=repeats, genuine=10, batch=1),
    )
