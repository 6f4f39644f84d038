"""Plots of single models: their score distributions, and what the Bayesian fit says of them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from bayesnorm.errors import InputError
from bayesnorm.plots import style
from bayesnorm.trials import require_both_classes
from bayesnorm.trials.reading import with_scores

if TYPE_CHECKING:
    from bayesnorm.normalizers.bayes import BayesNormalizer

MOST_INTERVALS = 300
MOST_VECTOR_POINTS = 2000
# Names closer than this share of the axes' width and height would overlap.
NAME_ROOM = (0.16, 0.05)
DEVIATES = np.linspace(-3.5, 3.5, 57)


def score_distributions(
    trials: Any, scores: str | ArrayLike = "score", *, most: int = 200, ax: Axes | None = None
) -> Axes:
    """A Gaussian fit to each model's genuine and impostor scores: Fig. 1 of the MS-LLR paper.

    The better a normaliser, the more the curves of one class coincide. Where a model has too few
    scores of a class for a curve (under three, or all equal), a tick marks their mean.

    Parameters
    ----------
    trials : path or DataFrame
    scores : str or array_like
        The column to show, or one score per trial, such as the result of `norm.normalize`.
    most : int
        Draw at most so many models, evenly spread from the lowest mean to the highest.
    """
    trials, (values,) = with_scores(trials, scores)
    trials = trials.assign(score=values)
    require_both_classes(trials)
    ax, peaks, extent = style.axes(ax, "Score", "Density"), [], []
    for label, colour in style.OF_CLASS.items():
        by_model = trials[trials["label"] == label].groupby("model", observed=True)["score"]
        fits = by_model.agg(["mean", "std", "count"]).dropna(subset="mean")
        mean, spread, count = fits.to_numpy()[style.spread_out(fits["mean"], most)].T
        curved = (count >= 3) & (spread > 0)
        x = mean[curved, None] + spread[curved, None] * DEVIATES
        y = np.exp(-(DEVIATES**2) / 2) / (np.sqrt(2 * np.pi) * spread[curved, None])
        alpha = float(np.clip(3 / np.sqrt(len(mean)), 0.15, 0.9))
        shown = f"{len(mean):,} of " if len(mean) < len(fits) else ""
        curves = LineCollection(list(np.stack([x, y], axis=-1)), colors=colour, linewidths=0.8)
        curves.set(alpha=alpha, label=f"{label} ({shown}{len(fits):,} models)")
        ax.add_collection(curves)
        foot = ax.get_xaxis_transform()
        ax.vlines(mean[~curved], 0, 0.06, transform=foot, color=colour, alpha=alpha)
        extent += [mean.min(), mean.max()]
        if curved.any():  # One very wide or very narrow curve must not set the scale for all.
            peaks.append(np.quantile(y.max(axis=1), 0.9))
            extent += [np.quantile(x[:, 0], 0.05), np.quantile(x[:, -1], 0.95)]
    margin = 0.03 * np.ptp(extent) or 1
    ax.set_xlim(min(extent) - margin, max(extent) + margin)
    ax.set_ylim(0, 1.4 * max(peaks, default=1))
    style.legend(ax, "upper right")
    return ax


def shrinkage(norm: "BayesNormalizer", label: str = "genuine", *, ax: Axes | None = None) -> Axes:
    """Each model's own mean score against its partially pooled estimate.

    A model on the diagonal keeps its own mean, and one on the level line gets the population's.
    Up to 300 models get their credible intervals.

    Parameters
    ----------
    norm : Normalizer
        A Bayesian fit.
    label : {"genuine", "impostor"}
    """
    _require_bayes(norm)
    if label not in ("genuine", "impostor"):
        raise InputError(f"label must be 'genuine' or 'impostor', not {label!r}.")
    found = norm.model_parameters().sel(label=label)
    found = found.isel(model=found["trials"].to_numpy() > 0)
    own, colour = found["own_mean"], style.OF_CLASS[label]
    ax = style.axes(ax, f"The model's own mean {label} score", "Partially pooled estimate")
    if len(own) <= MOST_INTERVALS:
        name = f"{100 * found.attrs['prob']:g}% interval"
        ends = found["mean_lower"], found["mean_upper"]
        ax.vlines(own, *ends, color=colour, alpha=0.2, linewidth=0.8, label=name)
    _dots(ax, own, found["mean"], colour, f"{len(own):,} models")
    average = float(found["population_mean"])
    ax.axline((average, average), slope=1, color=style.INK, linewidth=0.8, label="no pooling")
    ax.axhline(average, color=style.INK, linewidth=0.8, linestyle=":", label="complete pooling")
    style.legend(ax, "upper left")
    return ax


def zoo(norm: "BayesNormalizer", *, names: int = 6, ax: Axes | None = None) -> Axes:
    """Doddington's zoo: each model's mean impostor and genuine score, after pooling.

    A model is drawn as a goat (hard to match) or a lamb (easy to imitate) where `norm.zoo()` finds
    that more likely than not.

    Parameters
    ----------
    norm : Normalizer
        A Bayesian fit.
    names : int
        Name up to so many of the likeliest goats, and as many lambs, where there is room.
    """
    _require_bayes(norm)
    chances, means = norm.zoo(), norm.model_parameters()["mean"]
    x, y = (means.sel(label=label).to_numpy() for label in ("impostor", "genuine"))
    goat, lamb = (chances[animal].to_numpy() > 0.5 for animal in ("goat", "lamb"))
    ax = style.axes(ax, "Mean impostor score", "Mean genuine score")
    for name, members, colour, marker in (
        ("sheep", ~goat & ~lamb, style.GREY, "o"),
        ("goats", goat & ~lamb, style.BLUE, "v"),
        ("lambs", lamb & ~goat, style.VERMILION, ">"),
        ("both", goat & lamb, style.INK, "D"),
    ):
        if members.any():
            _dots(ax, x[members], y[members], colour, f"{name} ({members.sum():,})", marker)
    ax.margins(0.08)
    room, taken = np.multiply(NAME_ROOM, [np.ptp(x), np.ptp(y)]), np.empty((0, 2))
    for animal, members in (("goat", goat), ("lamb", lamb)):
        likeliest = np.argsort(-chances[animal].to_numpy(), kind="stable")[:names]
        for row in likeliest[members[likeliest]]:
            point = x[row], y[row]
            if (np.abs(taken - point) > room).any(axis=1).all():
                taken = np.vstack([taken, point])
                name = style.plain(norm.models[row])
                ax.annotate(name, point, (0, 5), textcoords="offset points", ha="center", size=7)
    style.legend(ax, "upper left")
    return ax


def _dots(ax: Axes, x: ArrayLike, y: ArrayLike, colour: str, label: str, marker: str = "o") -> None:
    """Points that shrink and fade as they grow many, and become an image inside vector files."""
    count = max(np.size(x), 1)
    ax.plot(
        x,
        y,
        linestyle="none",
        marker=marker,
        markersize=np.clip(16 / count**0.25, 1.5, 5),
        markeredgewidth=0,
        color=colour,
        alpha=np.clip(25 / np.sqrt(count), 0.1, 0.85),
        rasterized=count > MOST_VECTOR_POINTS,
        label=label,
    )


def _require_bayes(norm: object) -> None:
    if not hasattr(norm, "zoo"):
        raise InputError("This plot shows a posterior, so it needs a fit with method='bayes'.")
