"""Intervals that take the person, not the trial, as the unit of evidence.

They come from a Bayesian bootstrap, in which each draw gives every person an exponential weight. A
model's owner is the person who enrolled it. A genuine trial takes the owner's weight, and an
impostor trial the product of the owner's and the impostor's, so a person in both roles has one
weight. Scores are sorted once, and a draw costs one cumulative sum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, Integers, fraction, positive
from bayesnorm.errors import InputError
from bayesnorm.metrics.roc import Roc, as_threshold
from bayesnorm.metrics.scores import by_class, natural_logs
from bayesnorm.trials import as_ids, check_direction, is_genuine
from bayesnorm.trials.columns import ratio_scale, score_column
from bayesnorm.trials.ids import ONLY_MODEL
from bayesnorm.trials.reading import with_scores

# These metrics are weighted means of FMR and FNMR, with this weight on FMR.
FMR_SHARE = {"fmr": 1, "fnmr": 0, "fnmr_at_fmr": 0, "hter": 0.5, "eer": 0.5, "rocch_eer": 0.5}
METRICS = (*FMR_SHARE, "wer", "cllr", "min_cllr", "dcf", "min_dcf")
FEWEST_PEOPLE = 5


@dataclass(frozen=True)
class Interval:
    """An estimate, its two-sided interval of probability `prob`, and the `unit` of evidence."""

    estimate: float
    low: float
    high: float
    prob: float
    unit: str

    def __repr__(self) -> str:
        bounds = f"{100 * self.prob:g}% interval {self.low:.4g} to {self.high:.4g}"
        return f"{self.estimate:.4g} ({bounds}, from {self.unit})"


def _has_no_owners(trials: pd.DataFrame) -> bool:
    """Whether the scores came with no ids, and so were all given one placeholder model."""
    models = trials["model"].array.categories
    return len(models) == 1 and models[0] == ONLY_MODEL


def _with_own_owners(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials, in which each genuine one has its own model if the scores came with no ids."""
    if not _has_no_owners(trials):
        return trials
    genuine, number = is_genuine(trials), np.zeros(len(trials), np.int64)
    number[genuine] = trials["score"].to_numpy()[genuine].argsort().argsort()
    return trials.assign(model=as_ids(number))


def why_no_intervals(trials: pd.DataFrame, assume_independent: bool) -> str | None:
    """The reason that `trials` cannot be resampled by person, if there is one."""
    from bayesnorm.data.records import model_owners  # loads xarray, which only intervals need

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
    """The bootstrap of one or more arrays of scores for the same trials, under shared weights.

    Attributes
    ----------
    rocs : list of Roc
        One for each array in `scorings`, unweighted.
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
        owner, claimant, self.unit = _people(_with_own_owners(trials), scorings[0])
        if _has_no_owners(trials):
            self.unit = f"{len(trials):,} trials assumed independent"
        self._people = int(max(owner.max(), claimant.max())) + 1
        # A genuine trial's second person is a placeholder whose weight is always 1.
        second = np.where(genuine, self._people, claimant)
        pairs, pair = np.unique(owner * (self._people + 1) + second, return_inverse=True)
        self._first, self._second = np.divmod(pairs, self._people + 1)
        self.rocs, self._ranked = [], []
        for scores, distance in zip(scorings, distances, strict=True):
            self.rocs.append(Roc(**by_class(trials, scores), distance=distance))
            order = np.argsort(-scores if distance else scores)[: np.isfinite(scores).sum()]
            self._ranked.append((pair[order[genuine[order]]], pair[order[~genuine[order]]]))

    def pairs(self) -> tuple[int, int]:
        """The numbers of owners with genuine trials, and of distinct owner-impostor pairs."""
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
    """Each trial's owner and claimant as numbers, and the unit of evidence in words.

    The numbers do not depend on the order of the rows.
    """
    from bayesnorm.data.records import model_owners

    impostor = ~is_genuine(trials)
    owners, subjects = model_owners(trials), trials.get("probe_subject")
    names = pd.Index(sorted({*owners, *(() if subjects is None else subjects.cat.categories)}))
    owner = names.get_indexer(owners)[trials["model"].cat.codes]
    if subjects is not None:
        claimant = names.get_indexer(subjects.cat.categories)[subjects.cat.codes]
        return owner, claimant, f"{len(names):,} people"
    claimant = len(names) + np.lexsort((scores, owner, ~impostor)).argsort()
    unit = f"{len(names):,} owners, and {impostor.sum():,} impostor trials assumed independent"
    return owner, claimant, unit


def interval(
    metric: str | Callable[..., Any],
    trials: Any,
    scores: str | ArrayLike = "score",
    *,
    prob: float = 0.95,
    draws: int = 1000,
    seed: int = 0,
    distance: bool = False,
    assume_independent: bool = False,
    **settings: float,
) -> Interval:
    """A metric, and where it would lie for other people of the same population.

    Parameters
    ----------
    metric : str or function
        A function of `bayesnorm.metrics` that gives one number, such as `eer`, or its name.
    trials : path or DataFrame
        Labelled trials, with `probe_subject`.
    scores : str or array_like
        The column to judge, or one score per trial. A Series or DataArray is aligned by label.
    assume_independent : bool
        Without `probe_subject`, take each impostor trial as a different person's.
    **settings
        The metric's own arguments, such as `threshold=` or `fmr=`.
    """
    name, statistic = _statistic(metric, settings)
    trials, scorings = _read_scorings(name, trials, scores)
    people = PeopleBootstrap(trials, scorings, [distance], assume_independent)
    estimate = float(statistic(people.rocs[0]))
    low, high = _spread_around(estimate, people.draw(statistic, draws, seed)[:, 0], prob)
    share = settings.get("alpha", FMR_SHARE.get(name))
    if share is not None:
        low, high = _at_least_binomial(estimate, low, high, share, people, prob)
    return Interval(estimate, max(float(low), 0.0), float(high), prob, people.unit)


def difference(
    metric: str | Callable[..., Any],
    trials: Any,
    scores: str | ArrayLike,
    *,
    baseline: str | ArrayLike = "score",
    prob: float = 0.95,
    draws: int = 1000,
    seed: int = 0,
    distance: bool = False,
    baseline_distance: bool = False,
    assume_independent: bool = False,
    **settings: float,
) -> Interval:
    """The metric of `scores` minus that of `baseline`, with a paired interval.

    Both are judged under the same reweighting of people, so what they share cancels. An interval
    below zero says that `scores` is the better. `distance` describes `scores` and
    `baseline_distance` describes `baseline`. The other parameters are those of `interval`.
    """
    name, statistic = _statistic(metric, settings)
    trials, scorings = _read_scorings(name, trials, scores, baseline)
    people = PeopleBootstrap(trials, scorings, [distance, baseline_distance], assume_independent)
    estimate = float(statistic(people.rocs[0]) - statistic(people.rocs[1]))
    low, high = _spread_around(estimate, people.draw(statistic, draws, seed) @ [1, -1], prob)
    return Interval(estimate, float(low), float(high), prob, people.unit)


def det_band(
    trials: Any,
    scores: str | ArrayLike = "score",
    *,
    prob: float = 0.95,
    draws: int = 500,
    seed: int = 0,
    distance: bool = False,
    assume_independent: bool = False,
) -> pd.DataFrame:
    """A DET curve with pointwise intervals: `fmr`, `fnmr`, `low` and `high`.

    The parameters are those of `interval`, and `attrs["unit"]` names the evidence.
    """
    trials, scorings = with_scores(trials, scores)
    people = PeopleBootstrap(trials, scorings, [distance], assume_independent)
    fmr = np.geomspace(1 / people.rocs[0].impostor.total, 0.9, 80)

    def curve(roc: Roc) -> Floats:
        return roc.genuine.below(roc.impostor.threshold_for(fmr)) / roc.genuine.total

    fnmr = curve(people.rocs[0])
    low, high = _spread_around(fnmr, people.draw(curve, draws, seed)[:, 0], prob)
    low, high = _at_least_binomial(fnmr, low, high, 0, people, prob)
    band = pd.DataFrame({"fmr": fmr, "fnmr": fnmr, "low": low, "high": high})
    band.attrs["unit"] = people.unit
    return band


def per_model(
    trials: Any,
    scores: str | ArrayLike = "score",
    *,
    threshold: float,
    prob: float = 0.9,
    distance: bool = False,
) -> pd.DataFrame:
    """Each model's errors at `threshold`, judged alone, with exact binomial intervals.

    The evidence is trials taken as independent: 0 errors in 4 is an interval from 0 to 52.7%.

    Returns
    -------
    pandas.DataFrame
        By model: `n_impostor`, `false_matches`, `fmr`, `fmr_low` and `fmr_high`, and likewise
        `n_genuine`, `false_non_matches` and `fnmr`. A rate with no trials is NaN.
    """
    trials, (values,) = with_scores(trials, scores)
    if isinstance(scores, str) and scores == "score":
        check_direction(trials, distance=distance)
    genuine, models = is_genuine(trials), trials["model"].cat
    cut = as_threshold(threshold)
    wrong = (values <= cut if distance else values >= cut) != genuine
    table = pd.DataFrame(index=models.categories.rename("model"))
    for rows, count, errors, rate in (
        (~genuine & ~np.isnan(values), "n_impostor", "false_matches", "fmr"),
        (genuine & ~np.isnan(values), "n_genuine", "false_non_matches", "fnmr"),
    ):
        table[count] = np.bincount(models.codes[rows], minlength=len(table))
        table[errors] = np.bincount(models.codes[rows & wrong], minlength=len(table))
        table[rate] = table[errors] / table[count]
        table[f"{rate}_low"], table[f"{rate}_high"] = _binomial(table[errors], table[count], prob)
    table.attrs["unit"] = "trials assumed independent"
    return table


def _read_scorings(
    metric: str, source: Any, *scorings: str | ArrayLike
) -> tuple[pd.DataFrame, list[Floats]]:
    """The trials, and an array for each of `scorings`: a column's name or a score per trial.

    Cllr and DCF need natural logs, so a column with a name such as `log10_lr` is converted.
    """
    trials, values = with_scores(source, *scorings)
    for number, name in enumerate(scorings):
        if metric in ("cllr", "dcf") and isinstance(name, str):
            scale = ratio_scale(score_column(trials) if name == "score" else name)
            values[number] = natural_logs(values[number], scale or "ln")
    return trials, values


def _spread_around(estimate: ArrayLike, draws: Floats, prob: float) -> Floats:
    """The central `prob` of the draws, moved so that their mean is the estimate.

    A metric that picks its threshold in hindsight is optimistic on the sample, and more so on each
    draw. Moving the draws takes out that extra bias.
    """
    tail = (1 - fraction("prob", prob)) / 2
    return np.quantile(draws - draws.mean(axis=0), [tail, 1 - tail], axis=0) + np.asarray(estimate)


def _at_least_binomial(
    rate: Any, low: Any, high: Any, fmr_share: float, people: PeopleBootstrap, prob: float
) -> tuple[Any, Any]:
    """Widen a rate's interval so that it contains the exact binomial one.

    The bootstrap only reweights the errors that were seen, so it is too narrow when they are few.
    With no error at all, nothing shows how alike one person's trials are, so they count as one.
    """

    def effective(genuine: float, impostor: float) -> float:
        return 1 / (fmr_share**2 / impostor + (1 - fmr_share) ** 2 / genuine)

    roc = people.rocs[0]
    trials = effective(roc.genuine.total, roc.impostor.total)
    count = np.where(rate == 0, effective(*people.pairs()), trials)
    exact_low, exact_high = _binomial(rate * count, count, prob)
    return np.clip(low, 0, exact_low), np.clip(high, exact_high, 1)


def _binomial(errors: Any, count: Any, prob: float) -> tuple[Floats, Floats]:
    """The Clopper-Pearson interval."""
    from scipy.special import betaincinv

    tail = (1 - fraction("prob", prob)) / 2
    low = np.where(errors > 0, betaincinv(errors, count - errors + 1, tail), 0.0)
    return low, np.where(errors < count, betaincinv(errors + 1, count - errors, 1 - tail), 1.0)


def _statistic(metric: object, settings: dict[str, float]) -> tuple[str, Callable[[Roc], float]]:
    """The metric's name, and the method of `Roc` that computes it with these settings."""
    name = str(getattr(metric, "__name__", metric))
    if name not in METRICS:
        raise InputError(f"metric must be one of {', '.join(METRICS)}, not {name!r}.")
    try:
        signature(getattr(Roc, name)).bind(None, **settings)
    except TypeError as error:
        raise InputError(f"Wrong settings for {name}: {error}.") from None
    return name, partial(getattr(Roc, name), **settings)
