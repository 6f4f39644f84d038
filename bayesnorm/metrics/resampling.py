"""A Bayesian bootstrap over people.

Each draw gives every person an exponential weight. A genuine trial takes its owner's weight, and an
impostor trial the product of its owner's and its impostor's, so someone in both roles moves both.
Scores are sorted once, and a draw costs one cumulative sum.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, Integers, positive
from bayesnorm.data.records import model_owners
from bayesnorm.errors import InputError
from bayesnorm.metrics.roc import Roc
from bayesnorm.trials import as_ids, is_genuine
from bayesnorm.trials.ids import ONLY_MODEL

FEWEST_PEOPLE = 5


def _has_no_owners(trials: pd.DataFrame) -> bool:
    """Whether the scores came with no ids, so that their one model stands for many."""
    models = trials["model"].array.categories
    return len(models) == 1 and models[0] == ONLY_MODEL


def _with_own_owners(trials: pd.DataFrame) -> pd.DataFrame:
    """If the scores came with no ids, the trials with a model of its own for each genuine one."""
    if not _has_no_owners(trials):
        return trials
    genuine, number = is_genuine(trials), np.zeros(len(trials), np.int64)
    number[genuine] = trials["score"].to_numpy()[genuine].argsort().argsort()
    return trials.assign(model=as_ids(number))


def why_no_intervals(trials: pd.DataFrame, assume_independent: bool) -> str | None:
    """The reason that `trials` cannot be resampled by person, if there is one."""
    named = "probe_subject" in trials
    if not named and not assume_independent:
        return (
            "Intervals resample people, so they need a probe_subject column. Add one (--column, "
            "--subject-prefix, --utt2spk), or pass assume_independent=True (--assume-independent)."
        )
    fewest = model_owners(_with_own_owners(trials)).nunique()
    if named:
        fewest = min(fewest, trials["probe_subject"][~is_genuine(trials)].nunique())
    if fewest < FEWEST_PEOPLE:
        return (
            f"Intervals resample people, and need at least {FEWEST_PEOPLE} owners and as many "
            f"impostors, not {fewest}. For one model's error rates, see metrics.per_model."
        )
    return None


class PeopleBootstrap:
    """Several scorings of the same trials, reweighted together.

    Attributes
    ----------
    rocs : list of Roc
        One for each scoring, unweighted.
    unit : str
        What is resampled, in words.
    """

    def __init__(
        self,
        trials: pd.DataFrame,
        scorings: Sequence[Floats],
        distances: Sequence[bool],
        assume_independent: bool = False,
    ) -> None:
        if reason := why_no_intervals(trials, assume_independent):
            raise InputError(reason)
        genuine = is_genuine(trials)
        owner, prober, self.unit = _people(_with_own_owners(trials), scorings[0])
        if _has_no_owners(trials):
            self.unit = f"{len(trials):,} trials assumed independent"
        self._people = int(max(owner.max(), prober.max())) + 1
        # A genuine trial's second person is a placeholder whose weight is always 1.
        second = np.where(genuine, self._people, prober)
        pairs, pair = np.unique(owner * (self._people + 1) + second, return_inverse=True)
        self._first, self._second = np.divmod(pairs, self._people + 1)
        self.rocs, self._ranked = [], []
        for scores, distance in zip(scorings, distances, strict=True):
            self.rocs.append(
                Roc(genuine=scores[genuine], impostor=scores[~genuine], distance=distance)
            )
            order = np.argsort(-scores if distance else scores)[: np.isfinite(scores).sum()]
            self._ranked.append((pair[order[genuine[order]]], pair[order[~genuine[order]]]))

    def pairs(self) -> tuple[int, int]:
        """How many owners gave the genuine trials, and how many pairs of people the others."""
        genuine, impostor = self._ranked[0]
        return len(np.unique(genuine)), len(np.unique(impostor))

    def draw(self, statistic: Callable[[Roc], ArrayLike], draws: int, seed: int) -> Floats:
        """`statistic` under each reweighting, with shape (draws, scorings, ...)."""
        rng, values = np.random.default_rng(seed), []
        for _ in range(int(positive("draws", draws))):
            person = np.append(rng.standard_exponential(self._people), 1.0)
            pair = person[self._first] * person[self._second]
            values.append(
                [
                    statistic(roc.reweighted(genuine=pair.take(own), impostor=pair.take(others)))
                    for roc, (own, others) in zip(self.rocs, self._ranked, strict=True)
                ]
            )
        return np.array(values)


def _people(trials: pd.DataFrame, scores: Floats) -> tuple[Integers, Integers, str]:
    """Each trial's owner and impostor, numbered so that the order of rows does not matter."""
    impostor = ~is_genuine(trials)
    owners, subjects = model_owners(trials), trials.get("probe_subject")
    names = pd.Index(sorted({*owners, *(() if subjects is None else subjects.cat.categories)}))
    owner = names.get_indexer(owners)[trials["model"].cat.codes]
    if subjects is not None:
        prober = names.get_indexer(subjects.cat.categories)[subjects.cat.codes]
        return owner, prober, f"{len(names):,} people"
    prober = len(names) + np.lexsort((scores, owner, ~impostor)).argsort()
    unit = f"{len(names):,} owners, and {impostor.sum():,} impostor trials assumed independent"
    return owner, prober, unit
