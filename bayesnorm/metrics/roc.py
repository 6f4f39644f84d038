"""The ROC: the trade-off between the two error rates, and every measure that is read off it."""

from bisect import bisect_right
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, Integers, fraction, positive
from bayesnorm.errors import InputError, InsufficientDataError
from bayesnorm.metrics.scores import SortedScores, bounded
from bayesnorm.trials import check_orientation


class Hull(NamedTuple):
    """Vertices of the ROC's convex hull, from accepting everything to rejecting everything."""

    lowest_accepted: Floats
    fmr: Floats
    fnmr: Floats


class Roc:
    """Genuine and impostor scores, sorted once, for asking several questions of the same trials.

    Each method answers as the function of its name in `bayesnorm.metrics` does. Thresholds go in
    and come out in the scores' own units.

    Parameters
    ----------
    genuine, impostor : array_like
        Scores. NaN is a failure to acquire, and is left out.
    distance : bool
        Whether lower scores are more genuine.
    check : bool
        Whether to refuse genuine scores that lie on the wrong side of the impostor scores.
    """

    def __init__(
        self, *, genuine: ArrayLike, impostor: ArrayLike, distance: bool = False, check: bool = True
    ) -> None:
        self.genuine = SortedScores("genuine", genuine, distance)
        self.impostor = SortedScores("impostor", impostor, distance)
        self.sign = -1.0 if distance else 1.0
        self._hull: Hull | None = None
        self._unweighted: dict[str, Any] = {}  # Shared with every reweighted copy.
        if check:
            check_orientation(
                genuine=-self.genuine.scores if distance else self.genuine.scores,
                impostor=-self.impostor.scores if distance else self.impostor.scores,
                distance=distance,
            )

    def reweighted(self, *, genuine: Floats, impostor: Floats) -> Self:
        """The same trials under positive weights, given in order from least to most genuine."""
        other = copy(self)
        other.genuine = self.genuine.reweighted(genuine)
        other.impostor = self.impostor.reweighted(impostor)
        other._hull = None
        return other

    def false_matches(self, threshold: ArrayLike) -> Any:
        return self.impostor.at_or_above(self._oriented(threshold))

    def false_non_matches(self, threshold: ArrayLike) -> Any:
        return self.genuine.below(self._oriented(threshold))

    def fmr(self, threshold: ArrayLike) -> Any:
        return self.false_matches(threshold) / self.impostor.total

    def fnmr(self, threshold: ArrayLike) -> Any:
        return self.false_non_matches(threshold) / self.genuine.total

    def wer(self, threshold: ArrayLike, alpha: float) -> Any:
        alpha = fraction("alpha", alpha, closed=True)
        return alpha * self.fmr(threshold) + (1 - alpha) * self.fnmr(threshold)

    def hter(self, threshold: ArrayLike) -> Any:
        return self.wer(threshold, 0.5)

    def eer(self) -> float:
        return float(self.hter(self.eer_threshold()))

    def eer_threshold(self) -> float:
        genuine, impostor = self.genuine, self.impostor

        def gap(threshold: float) -> float:
            """FNMR - FMR, scaled so that whole counts stay exact. It rises with the threshold."""
            return (
                genuine.below(threshold) * impostor.total
                - impostor.at_or_above(threshold) * genuine.total
            )

        lower, upper = -np.inf, self._above_all()
        for scores in (genuine.scores, impostor.scores):
            crossing = bisect_right(scores, 0.0, key=gap)
            if crossing > 0:
                lower = max(lower, scores[crossing - 1])
            if crossing < len(scores):
                upper = min(upper, scores[crossing])
        # As in bob.measure, a tie goes to the stricter threshold unless it rejects a whole class.
        inside = upper <= min(genuine.scores[-1], impostor.scores[-1])
        stricter = gap(upper) <= -gap(lower) if inside else gap(upper) < -gap(lower)
        return float(self._midway_below(upper if stricter else lower))

    def fnmr_at_fmr(self, fmr: float) -> float:
        fmr, count = fraction("fmr", fmr, closed=True), len(self.impostor.scores)
        if not self.resolves(fmr):
            supported = 1 - 0.05 ** (1 / count)
            needed = int(np.ceil(np.log(0.05) / np.log1p(-fmr)))
            raise InsufficientDataError(
                f"{count:,} impostor scores cannot show an FMR of {100 * fmr:g}%. At 95% confidence"
                f" they support {supported:.1%}, and it takes {needed:,} independent trials.",
                supported,
                needed,
                "trials",
            )
        return float(self.genuine.below(self.impostor.threshold_for(fmr)) / self.genuine.total)

    def last_rejected(self, fmr: float) -> float:
        """The impostor score that a trial must beat for `fnmr_at_fmr` to accept it."""
        lowest = self.impostor.threshold_for(fraction("fmr", fmr, closed=True))
        return float(self.sign * np.nextafter(lowest, -np.inf))

    def resolves(self, fmr: float) -> bool:
        """Whether there are enough impostor scores to tell `fmr` from zero."""
        return not 0 < fmr * len(self.impostor.scores) < 1 - 1e-12

    def hull(self) -> Hull:
        if self._hull is None:
            edges, genuine_below, impostor_below = self._corners()
            missed = self.genuine.weight_of_lowest(genuine_below)
            passed = self.impostor.total - self.impostor.weight_of_lowest(impostor_below)
            vertices = _hull_vertices(missed, passed)
            self._hull = Hull(
                edges[vertices],
                passed[vertices] / self.impostor.total,
                missed[vertices] / self.genuine.total,
            )
        return self._hull

    def rocch_eer(self) -> float:
        _, fmr, fnmr = self.hull()
        return float(np.interp(0, fnmr - fmr, fmr))

    def cllr(self) -> float:
        return (self.genuine.mean_log_loss() + self.impostor.mean_log_loss()) / 2

    def min_cllr(self) -> float:
        _, fmr, fnmr = self.hull()
        shares = np.stack([np.diff(fnmr), -np.diff(fmr)])
        shares = shares[:, (shares > 0).all(axis=0)]  # A block of one class costs nothing.
        return float((shares * np.log2(shares.sum(axis=0) / shares)).sum() / 2)

    def wer_threshold(self, alpha: ArrayLike) -> Any:
        """The threshold of least WER for each `alpha`; the strictest, if several tie."""
        hull = self.hull()
        # At alpha = 1, FNMR keeps a trace of weight, or rejecting everyone would tie for best.
        weight = np.minimum(alpha, 1 - 1e-15)[..., None]
        cost = weight * hull.fmr + (1 - weight) * hull.fnmr
        best = cost <= cost.min(axis=-1, keepdims=True) * (1 + 1e-12)
        return self._midway_below(hull.lowest_accepted[::-1][best[..., ::-1].argmax(axis=-1)])

    def dcf(self, p_target: float = 0.01, c_miss: float = 1.0, c_fa: float = 1.0) -> float:
        miss, false_alarm = cost_weights(p_target, c_miss, c_fa)
        threshold = self.sign * np.log(false_alarm / miss)
        return float(miss * self.fnmr(threshold) + false_alarm * self.fmr(threshold))

    def min_dcf(self, p_target: float = 0.01, c_miss: float = 1.0, c_fa: float = 1.0) -> float:
        miss, false_alarm = cost_weights(p_target, c_miss, c_fa)
        _, fmr, fnmr = self.hull()
        return float((miss * fnmr + false_alarm * fmr).min())

    def min_dcf_threshold(
        self, p_target: float = 0.01, c_miss: float = 1.0, c_fa: float = 1.0
    ) -> float:
        miss, false_alarm = cost_weights(p_target, c_miss, c_fa)
        return float(self.wer_threshold(false_alarm / (miss + false_alarm)))

    def thresholds(self) -> Floats:
        """Every distinct score and one threshold past them all, from lenient to strict."""
        distinct = np.union1d(self.genuine.scores, self.impostor.scores)
        return self.sign * np.append(distinct, self._above_all())

    def _corners(self) -> tuple[Floats, Integers, Integers]:
        """The thresholds that can be on the hull, and the scores of each class below each.

        Besides the two ends, these are the genuine scores that come next after an impostor score.
        """
        if "corners" not in self._unweighted:
            genuine, impostor = self.genuine.scores, self.impostor.scores
            below = impostor.searchsorted(genuine)
            first = np.flatnonzero(np.diff(below, prepend=0))
            self._unweighted["corners"] = (
                np.r_[min(genuine[0], impostor[0]), genuine[first], self._above_all()],
                np.r_[0, first, len(genuine)],
                np.r_[0, below[first], len(impostor)],
            )
        return self._unweighted["corners"]

    def _oriented(self, threshold: ArrayLike) -> Floats:
        return self.sign * as_threshold(threshold)

    def _above_all(self) -> float:
        return np.nextafter(max(self.genuine.scores[-1], self.impostor.scores[-1]), np.inf)

    def _midway_below(self, lowest_accepted: Any) -> Any:
        """The threshold halfway down to the next lower score, which makes the same decisions."""
        rejected = np.full(np.shape(lowest_accepted), -np.inf)
        for scores in (self.genuine.scores, self.impostor.scores):
            count = scores.searchsorted(lowest_accepted)
            rejected = np.maximum(rejected, np.where(count > 0, scores[count - 1], -np.inf))
        middle = rejected / 2 + lowest_accepted / 2
        return self.sign * np.where(middle > rejected, middle, lowest_accepted)


def roc_of_ratios(genuine: ArrayLike, impostor: ArrayLike, distance: bool = False) -> Roc:
    """The `Roc` of likelihood ratios, which may be infinite."""
    genuine, impostor = bounded("genuine", genuine), bounded("impostor", impostor)
    return Roc(genuine=genuine, impostor=impostor, distance=distance)


def as_threshold(threshold: ArrayLike) -> Floats:
    values = np.asarray(threshold)
    if values.dtype.kind not in "fiu" or np.isnan(values).any():
        raise InputError(f"threshold must be a number, not {threshold!r}.")
    return values.astype(np.float64, copy=False)


def cost_weights(
    p_target: float = 0.01, c_miss: float = 1.0, c_fa: float = 1.0
) -> tuple[float, float]:
    """The weights of FNMR and FMR in the DCF, scaled so that the smaller is 1."""
    prior = fraction("p_target", p_target)
    miss, false_alarm = prior * positive("c_miss", c_miss), (1 - prior) * positive("c_fa", c_fa)
    trivial = min(miss, false_alarm)
    return miss / trivial, false_alarm / trivial


def _hull_vertices(missed: Floats, passed: Floats) -> Integers:
    """The positions of the lower convex hull's vertices, as `missed` rises and `passed` falls.

    Its edges are the blocks of an isotonic regression. SciPy's takes longer to import than this
    takes to run on millions of scores.
    """
    kept = np.arange(len(missed))
    # Each vectorised pass drops about half of the points. Andrew's monotone chain does the rest.
    while len(kept) > 50:
        x, y = missed[kept], passed[kept]
        convex = _is_convex((x[:-2], y[:-2]), (x[1:-1], y[1:-1]), (x[2:], y[2:]))
        kept = kept[np.concatenate([[True], convex, [True]])]
        if convex.mean() > 0.85:
            break
    chain: list[tuple[float, float, int]] = []
    for point in zip(missed[kept].tolist(), passed[kept].tolist(), kept.tolist(), strict=True):
        while len(chain) > 1 and not _is_convex(chain[-2], chain[-1], point):
            chain.pop()
        chain.append(point)
    return np.array([position for _, _, position in chain])


def _is_convex(before: Any, point: Any, after: Any) -> Any:
    """Whether `point` is on the origin's side of the chord from `before` to `after`."""
    run, rise = point[0] - before[0], point[1] - before[1]
    return run * (after[1] - point[1]) > rise * (after[0] - point[0])
