"""Each model's score distributions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from bayesnorm.plots import style
from bayesnorm.trials import require_both_classes
from bayesnorm.trials.reading import with_scores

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
    for label, colour in (("impostor", style.IMPOSTOR), ("genuine", style.GENUINE)):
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
