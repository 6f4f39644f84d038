"""Two simulated matchers that score the same trials, with a cohort and covariates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesnorm.simulation.population import System

SYSTEMS, COVARIATES = ["face", "voice"], ["duration", "device"]
_DEVICES = {"phone": 0.0, "laptop": 0.6, "kiosk": -0.4}
_SEPARATIONS = (3.4, 2.8)
_PROBE_SD, _SHARED_SD, _PER_LOG_SECOND = 0.7, 0.4, 1.0


@dataclass(frozen=True)
class TwoSystems:
    """A face and a voice matcher, each a Gaussian `System`, whose scores share some noise.

    Each probe has an offset in all its scores, which its scores against the `cohort` reveal. Its
    `device` shifts both classes, and a longer `duration` raises genuine scores alone.
    """

    models: int = 100
    cohort: int = 20
    seed: int = 0

    def trials(
        self, *, people: int = 40, repeats: int = 3, genuine: int = 3, batch: int = 0
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The trials, as `System.trials` designs them, and the cohort's scores of their probes."""
        random = np.random.default_rng([self.seed, 2, batch])
        alone = [
            System(self.models, separation, shape="gaussian", seed=2 * self.seed + number).trials(
                people=people, repeats=repeats, genuine=genuine, batch=batch
            )
            for number, separation in enumerate(_SEPARATIONS)
        ]
        trials = alone[0].drop(columns="score")
        attempt = trials.groupby(["model", "probe_subject"], observed=True).cumcount()
        probe = trials.groupby(["probe_subject", attempt], observed=True).ngroup().to_numpy()
        names = pd.Index([f"probe{batch}-{number}" for number in range(probe.max() + 1)])
        seconds, device = random.normal(0, 0.6, len(names)), random.integers(3, size=len(names))
        trials["probe"] = pd.Categorical.from_codes(probe, names)
        trials["duration"] = 8 * np.exp(seconds[probe])
        trials["device"] = pd.Categorical.from_codes(device[probe], [*_DEVICES])

        shared = np.array([*_DEVICES.values()])[device][probe]
        shared += _PER_LOG_SECOND * seconds[probe] * (trials["label"] == "genuine").to_numpy()
        shared += random.normal(0, _SHARED_SD, len(trials))
        cohort = pd.DataFrame(
            {
                "model": np.tile([f"cohort{number}" for number in range(self.cohort)], len(names)),
                "probe": names.repeat(self.cohort),
            }
        )
        for name, scores in zip(SYSTEMS, alone, strict=True):
            level = random.normal(0, _PROBE_SD, len(names))
            trials[name] = scores["score"] + shared + level[probe]
            cohort[name] = level.repeat(self.cohort) + random.standard_normal(len(cohort))
        return trials, cohort
