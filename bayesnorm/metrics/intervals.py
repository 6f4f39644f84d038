"""Intervals that take the person, not the trial, as the unit of evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, fraction
from bayesnorm.errors import InputError
from bayesnorm.metrics.ratios import natural_logs
from bayesnorm.metrics.resampling import PeopleBootstrap
from bayesnorm.metrics.roc import Roc, as_threshold
from bayesnorm.trials import check_direction, is_genuine
from bayesnorm.trials.columns import ratio_scale, score_column
from bayesnorm.trials.reading import with_scores

# How much of each error rate is FMR; the rest is FNMR.
FMR_SHARE = {"fmr": 1, "fnmr": 0, "fnmr_at_fmr": 0, "hter": 0.5, "eer": 0.5, "rocch_eer": 0.5}
METRICS = (*FMR_SHARE, "wer", "cllr", "min_cllr", "dcf", "min_dcf")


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
        A single figure of this module, such as `eer`, or its name.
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
    trials, scorings = _judged(name, trials, scores)
    people = PeopleBootstrap(trials, scorings, [distance], assume_independent)
    estimate = float(statistic(people.rocs[0]))
    low, high = spread_around(estimate, people.draw(statistic, draws, seed)[:, 0], prob)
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
    trials, scorings = _judged(name, trials, scores, baseline)
    people = PeopleBootstrap(trials, scorings, [distance, baseline_distance], assume_independent)
    estimate = float(statistic(people.rocs[0]) - statistic(people.rocs[1]))
    low, high = spread_around(estimate, people.draw(statistic, draws, seed) @ [1, -1], prob)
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
    low, high = spread_around(fnmr, people.draw(curve, draws, seed)[:, 0], prob)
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


def _judged(
    metric: str, source: Any, *scorings: str | ArrayLike
) -> tuple[pd.DataFrame, list[Floats]]:
    """The trials and scorings, with columns such as `log10_lr` as natural logs where it matters."""
    trials, values = with_scores(source, *scorings)
    for number, name in enumerate(scorings):
        if metric in ("cllr", "dcf") and isinstance(name, str):
            scale = ratio_scale(score_column(trials) if name == "score" else name)
            values[number] = natural_logs(values[number], scale or "ln")
    return trials, values


def spread_around(estimate: ArrayLike, draws: Floats, prob: float) -> Floats:
    """The central `prob` of the draws, moved so that their mean is the estimate.

    A figure that picks its threshold in hindsight is optimistic on the sample, and more so on each
    draw. Moving the draws takes out that extra bias.
    """
    tail = (1 - fraction("prob", prob)) / 2
    return np.quantile(draws - draws.mean(axis=0), [tail, 1 - tail], axis=0) + np.asarray(estimate)


def _at_least_binomial(
    rate: Any, low: Any, high: Any, fmr_share: float, people: PeopleBootstrap, prob: float
) -> tuple[Any, Any]:
    """Widen a rate's interval to the exact binomial one: reweighting sees no unobserved error.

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
    name = str(getattr(metric, "__name__", metric))
    if name not in METRICS:
        raise InputError(f"metric must be one of {', '.join(METRICS)}, not {name!r}.")
    try:
        signature(getattr(Roc, name)).bind(None, **settings)
    except TypeError as error:
        raise InputError(f"Wrong settings for {name}: {error}.") from None
    return name, partial(getattr(Roc, name), **settings)
