"""From a verifier's score to a log-likelihood ratio, given the template's samples and the quality.

Quality changes the LLR and never the decision, because an impostor can choose it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.constants import LEAST_SLOPE, VERIFIER_FOLDS
from bayesnorm.data.covariates import Covariate, design, learn_covariates, restored_covariate
from bayesnorm.model.levelling import ends_of
from bayesnorm.model.logistic import fit_fusion
from bayesnorm.trials import is_genuine


@dataclass(frozen=True, eq=False)
class Calibration:
    """A straight line, which levels off beyond its `ends`.

    Attributes
    ----------
    lines
        The slope and offset for a template of one sample, and for one of very many.
    effects
        What each term of the `quality` adds to those: relative to the slope, and to the offset.
    """

    lines: Sequence[Sequence[float]]
    ends: Sequence[float]
    quality: Sequence[Covariate]
    effects: Sequence[Sequence[float]]

    @classmethod
    def learn(cls, trials: pd.DataFrame, quality: pd.DataFrame) -> Self:
        """From held-out trials, and their probes' columns of numbers."""
        score, genuine = trials["score"].to_numpy(), is_genuine(trials)
        mature = 1 - 1 / trials["training_frames"].to_numpy()
        columns = np.column_stack([score * (1 - mature), score * mature, mature])
        weights, offset = fit_fusion(columns, genuine, rising=2)
        fresh, adapted, more = weights.tolist()

        covariates = learn_covariates(quality, [x for x in quality if quality[x].nunique() > 1], [])
        terms, llr = (
            np.nan_to_num(design(covariates, quality, len(score))),
            columns @ weights + offset,
        )
        effects, _ = fit_fusion(np.column_stack([llr, terms * llr[:, None], terms]), genuine)
        pairs = trials[["model_subject", "probe_subject"]][~genuine].drop_duplicates()
        logins = genuine.sum() / (VERIFIER_FOLDS - 2)  # each is replayed about so often
        return cls(
            [[fresh, offset], [adapted, offset + more]],
            ends_of(logins, len(pairs)),
            covariates,
            (effects[1:] / effects[0]).reshape(2, -1).tolist(),
        )

    def by_count(self, count: np.ndarray) -> Floats:
        """The slope and offset for templates of so many samples, at average quality."""
        return np.c_[1 / count, 1 - 1 / count] @ self.lines

    def for_quality(self, lines: Floats, columns: Mapping[str, np.ndarray], count: int) -> Floats:
        """Slopes and offsets for `count` probes. A missing or unusual quality counts as average."""
        gain, more = self.effects @ np.nan_to_num(design(self.quality, columns, count)).T
        return lines * np.maximum(1 + gain, LEAST_SLOPE)[:, None] + np.outer(more, [0, 1])

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, settings: dict[str, Any]) -> Self:
        quality = [*map(restored_covariate, settings["quality"])]
        return cls(settings["lines"], settings["ends"], quality, settings["effects"])
