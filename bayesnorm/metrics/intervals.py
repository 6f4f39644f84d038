"""Intervals that take the person, not the trial, as the unit of evidence.

An error rate at a fixed cut gets the interval of `Evidence.rate`, as in a threshold's check.

Every other figure gets that of a Bayesian bootstrap, in which each draw gives every person an
exponential weight. A model's owner is the person who enrolled it. A genuine trial takes the owner's
weight, and an impostor trial the product of the owner's and the impostor's, so a person in both
roles has one weight. Scores are sorted once, and a draw costs one cumulative sum.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, Integers, fraction, positive
from bayesnorm.errors import InputError
from bayesnorm.metrics.roc import Roc, as_threshold, cost_weights
from bayesnorm.metrics.scores import by_class, natural_logs
from bayesnorm.trials import as_ids, check_direction, is_genuine
from bayesnorm.trials.columns import ratio_scale, score_column
from bayesnorm.trials.ids import ONLY_MODEL
from bayesnorm.trials.reading import with_scores

if TYPE_CHECKING:
    from bayesnorm.thresholds.evidence import About, Evidence

AT_FIXED_CUT = ("fmr", "fnmr", "hter", "wer", "dcf")
METRICS = (*AT_FIXED_CUT, "eer", "rocch_eer", "fnmr_at_fmr", "cllr", "min_cllr", "min_dcf")
RATE_PROB = 0.9  # each end has a threshold's default confidence of 95%, as in its check
BOOTSTRAP_PROB = 0.95
FEWEST_PEOPLE = 5
_COUNTS: "dict[About, tuple[str, str]]" = {
    "fmr": ("n_impostor", "false_matches"),
    "fnmr": ("n_genuine", "false_non_matches"),
}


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
        self._owners = len(np.unique(owner[genuine]))
        self.rocs, self._ranked = [], []
        for scores, distance in zip(scorings, distances, strict=True):
            self.rocs.append(Roc(**by_class(trials, scores), distance=distance))
            order = np.argsort(-scores if distance else scores)[: np.isfinite(scores).sum()]
            self._ranked.append((pair[order[genuine[order]]], pair[order[~genuine[order]]]))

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

    def interval(
        self, statistic: Callable[[Roc], Any], prob: float, draws: int, seed: int
    ) -> tuple[Any, Any, Any]:
        """A `statistic` of errors on the first scoring, and the two ends of its interval.

        Reweighting shows only the errors that were seen. So the upper end allows for one more of
        each kind, as the exact binomial bound does. With no error at all, nothing shows how alike
        one person's trials are, so that one counts for all of an owner's.
        """
        roc = self.rocs[0]
        estimate, found = statistic(roc), self.draw(statistic, draws, seed)[:, 0]
        unseen = np.maximum(statistic(_with_two_errors(roc)) - estimate, 0)
        unseen = unseen * np.where(estimate == 0, roc.genuine.total / self._owners, 1)
        weight = np.random.default_rng([seed, 1]).standard_exponential(len(found))
        low, _ = _spread_around(estimate, found, prob)
        # A threshold chosen in hindsight flatters the sample about as much as it does the draws.
        centre = estimate + np.maximum(estimate - found.mean(axis=0), 0) + unseen
        _, high = _spread_around(centre, found + np.multiply.outer(weight, unseen), prob)
        return estimate, np.maximum(low, 0), high


def _with_two_errors(roc: Roc) -> Roc:
    """With one more trial of each class, whose score is the other class's median."""
    genuine, impostor = roc.genuine.scores, roc.impostor.scores
    return Roc(
        genuine=roc.sign * np.append(genuine, impostor[len(impostor) // 2]),
        impostor=roc.sign * np.append(impostor, genuine[len(genuine) // 2]),
        distance=roc.sign < 0,
        check=False,
    )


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
    prob: float | None = None,
    draws: int = 1000,
    seed: int = 0,
    distance: bool = False,
    assume_independent: bool = False,
    new_users: bool = False,
    **settings: float,
) -> Interval:
    """A metric, and where it would lie for other people of the same population.

    At a fixed threshold, FMR and FNMR get the intervals that `Threshold.check` gives them, and
    HTER, WER and DCF combine those two. The other metrics resample owners and impostors.

    Parameters
    ----------
    metric : str or function
        A function of `bayesnorm.metrics` that gives one number, such as `eer`, or its name.
    trials : path or DataFrame
        Labelled trials, with `probe_subject`.
    scores : str or array_like
        The column to judge, or one score per trial. A Series or DataArray is aligned by label.
    prob : float
        By default 0.9 at a fixed threshold, as in a check, and otherwise 0.95.
    assume_independent : bool
        Without `probe_subject`, take each impostor trial as a different person's.
    new_users : bool
        At a fixed threshold, the FMR is that of other users' models too, and not of these alone.
    **settings
        The metric's own arguments, such as `threshold=` or `fmr=`.
    """
    name, statistic = _statistic(metric, settings)
    trials, (values,) = _read_scorings(name, trials, scores)
    fixed = name in AT_FIXED_CUT
    prob = (RATE_PROB if fixed else BOOTSTRAP_PROB) if prob is None else fraction("prob", prob)
    if fixed:
        roc = Roc(**by_class(trials, values), distance=distance)
        threshold, weights = _cut_and_weights(name, roc, settings)
        margins = _margins(trials, values, threshold, distance, assume_independent, new_users)
        if _has_no_owners(trials):
            margins.require_people()
        return _sum_of_rates(float(statistic(roc)), margins, weights, prob)

    people = PeopleBootstrap(trials, [values], [distance], assume_independent)
    estimate, low, high = map(float, people.interval(statistic, prob, draws, seed))
    if name == "min_dcf":  # it can turn on rare false matches, by impostors who were not sampled
        threshold, weights = _cut_and_weights(name, people.rocs[0], settings)
        margins = _margins(trials, values, threshold, distance, assume_independent, True)
        high = max(high, _sum_of_rates(estimate, margins, weights, prob).high)
    return Interval(estimate, low, high if name == "cllr" else min(high, 1.0), prob, people.unit)


def difference(
    metric: str | Callable[..., Any],
    trials: Any,
    scores: str | ArrayLike,
    *,
    baseline: str | ArrayLike = "score",
    prob: float = BOOTSTRAP_PROB,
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
    prob: float = BOOTSTRAP_PROB,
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

    fnmr, low, high = people.interval(curve, prob, draws, seed)
    band = pd.DataFrame({"fmr": fmr, "fnmr": fnmr, "low": low, "high": np.minimum(high, 1)})
    band.attrs["unit"] = people.unit
    return band


def per_model(
    trials: Any,
    scores: str | ArrayLike = "score",
    *,
    threshold: float,
    prob: float = RATE_PROB,
    distance: bool = False,
) -> pd.DataFrame:
    """Each model's errors at `threshold`, judged alone, with intervals.

    The evidence for FMR is the people who tried the model, if `probe_subject` names them.
    Otherwise, and for FNMR, it is trials taken as independent: 0 errors in 4 is an interval from 0
    to 52.7%.

    Returns
    -------
    pandas.DataFrame
        By model: `n_impostor`, `false_matches`, `fmr`, `fmr_low` and `fmr_high`, and likewise
        `n_genuine`, `false_non_matches` and `fnmr`. A rate with no trials is NaN.
    """
    trials, (values,) = with_scores(trials, scores)
    if isinstance(scores, str) and scores == "score":
        check_direction(trials, distance=distance)
    fraction("prob", prob)
    margins, models = (
        _margins(trials, values, threshold, distance, True, False),
        trials["model"].cat,
    )
    # A model has one owner, so its FNMR can rest only on that person's trials.
    person = margins.person * ~margins.genuine
    parts = replace(margins, person=person).by(models.codes)
    table = pd.DataFrame(index=models.categories.rename("model"))
    for about, (count, errors) in _COUNTS.items():
        found = np.tile([0.0, 0.0, 0.0, 1.0], (len(table), 1))
        for row, part in parts.items():
            if part.has(about):
                rate = part.rate(0, about, prob)
                found[row] = rate.trials, rate.errors, rate.lower, rate.upper
        table[[count, errors]] = found[:, :2].astype(int)
        table[about] = table[errors] / table[count]
        table[[f"{about}_low", f"{about}_high"]] = found[:, 2:]
    named = "people for FMR, and for FNMR " * margins.people_known
    table.attrs["unit"] = f"{named}trials assumed independent"
    return table


def _margins(
    trials: pd.DataFrame,
    scores: Floats,
    threshold: float,
    distance: bool,
    assume_independent: bool,
    new_users: bool,
) -> "Evidence":
    from bayesnorm.thresholds.margins import at_threshold  # loads xarray and SciPy

    if (cut := as_threshold(threshold)).ndim:
        raise InputError(f"threshold must be one number, not {threshold!r}.")
    margins = at_threshold(trials, scores, float(cut), distance=distance)
    return margins.assuming(assume_independent=assume_independent, models_sampled=new_users)


def _cut_and_weights(
    name: str, roc: Roc, settings: dict[str, float]
) -> "tuple[float, dict[About, float]]":
    """The threshold at which a metric is a weighted sum of FMR and FNMR, and the two weights."""
    if name in ("dcf", "min_dcf"):
        miss, false_alarm = cost_weights(**settings)
        bayes = roc.sign * math.log(false_alarm / miss)
        threshold = bayes if name == "dcf" else roc.min_dcf_threshold(**settings)
        return threshold, {"fmr": false_alarm, "fnmr": miss}
    alpha = settings["alpha"] if name == "wer" else {"fmr": 1, "fnmr": 0, "hter": 0.5}[name]
    return settings["threshold"], {"fmr": alpha, "fnmr": 1 - alpha}


def _sum_of_rates(
    estimate: float, margins: "Evidence", weights: "dict[About, float]", prob: float
) -> Interval:
    """The interval around the `estimate` of a weighted sum of FMR and FNMR.

    On each side, the rates' distances to their own bounds add in quadrature, which is the method of
    variance estimates recovery (MOVER). One rate alone keeps its interval.
    """
    below, above, units = 0.0, 0.0, {}
    for about, weight in weights.items():
        if weight:
            rate = margins.rate(0, about, prob)
            below = math.hypot(below, weight * (rate.estimate - rate.lower))
            above = math.hypot(above, weight * (rate.upper - rate.estimate))
            assumed = " assumed independent" * (rate.unit == "trials")
            units[about] = f"{rate.units:,} {rate.unit}{assumed}"
    named = (unit + f" for {about.upper()}" * (len(units) > 1) for about, unit in units.items())
    return Interval(
        estimate, max(estimate - below, 0), estimate + above, prob, ", and ".join(named)
    )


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
