"""FCDT as published, and the Z-norm rule that it replaced.

Both are point estimates, kept as baselines: they carry no confidence and refuse nothing.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, fraction
from bayesnorm.data.axis import Axis
from bayesnorm.errors import InputError
from bayesnorm.fcdt.grid import paired, sizes
from bayesnorm.fcdt.surface import probit
from bayesnorm.fcdt.trials import Impostors, nested_bins, sized_evidence
from bayesnorm.thresholds.rates import SECURITY_LEVELS, target_of
from bayesnorm.trials import as_trials, check_direction, is_genuine

LENGTH_BINS, SUB_BINS = 8, 10
# The paper drops its wide right-edge sub-bins by eye. Here, wide is this many times the median.
WIDE = 2.0

_FACTORS = ("1", "TFA", "APL", "ANF/APL")
_PRODUCTS = list(combinations_with_replacement(range(4), 2))
TERMS = tuple("*".join(_FACTORS[i] for i in pair if i) or "1" for pair in _PRODUCTS)


@dataclass(frozen=True, eq=False, repr=False)
class PaperFcdt:
    """T = G(TFA, APL, ANF/APL), a second-order polynomial. `fit_paper_fcdt` makes one.

    TFA is the target FMR as a fraction, APL the password length and ANF the training frames.
    """

    _coefficients: tuple[float, ...]
    _bins: pd.DataFrame

    def __repr__(self) -> str:
        return f"<PaperFcdt: 10 coefficients from {self._bins['kept'].sum()} sub-bins>"

    @property
    def coefficients(self) -> dict[str, float]:
        return dict(zip(TERMS, self._coefficients, strict=True))

    @property
    def bins(self) -> pd.DataFrame:
        """Each sub-bin's trials, APL, ANF and span of frames, and whether it was kept."""
        return self._bins.copy()

    def at(
        self,
        fmr: float | None = None,
        *,
        password_length: ArrayLike,
        training_frames: ArrayLike,
        level: str | None = None,
    ) -> Floats:
        """The polynomial's value, in the matcher's own units."""
        length, frames = sizes(*paired(password_length, training_frames))
        return _design(target_of(fmr, level), length, frames / length) @ self._coefficients


def fit_paper_fcdt(
    trials: Any, *, targets: ArrayLike | None = None, distance: bool = False
) -> PaperFcdt:
    """Fit the paper's polynomial to binned impostor quantiles by least squares.

    Parameters
    ----------
    trials
        Raw scores with `password_length` and `training_frames`.
    targets
        The FMRs at which each sub-bin's threshold is taken. By default, the five security levels'.
    distance
        Whether lower scores are more genuine.
    """
    if targets is None:
        targets = [level.target for level in SECURITY_LEVELS.values()]
    rates = np.array([fraction("Each target", target) for target in np.ravel(targets)])
    impostors = Impostors.of(sized_evidence(trials, Axis(distance)))
    length, frames = impostors.length, impostors.frames
    columns = {"score": impostors.score, "length": length, "frames": frames}
    grouped = pd.DataFrame(columns).groupby(nested_bins(length, frames, LENGTH_BINS, SUB_BINS))
    bins = grouped.agg(trials=("score", "size"), APL=("length", "mean"), ANF=("frames", "mean"))
    bins["span"] = grouped["frames"].max() - grouped["frames"].min()
    siblings = bins.groupby(bins.index // SUB_BINS)
    last = (bins["ANF"] == siblings["ANF"].transform("max")) & (siblings.cumcount() > 1)
    bins["kept"] = ~(last & (bins["span"] > WIDE * siblings["span"].transform("median")))

    kept = bins["kept"].to_numpy()
    thresholds = np.array([np.quantile(scores, 1 - rates) for _, scores in grouped["score"]])[kept]
    apl, anf = (bins[name].to_numpy()[kept, None] for name in ("APL", "ANF"))
    design = _design(rates, apl, anf / apl).reshape(-1, len(TERMS))
    # Scaled columns keep the solution accurate, and pick one where the data leave several.
    norms = np.linalg.norm(design, axis=0)
    solution = np.linalg.lstsq(design / norms, thresholds.ravel(), rcond=1e-10)[0] / norms
    return PaperFcdt(tuple((-solution if distance else solution).tolist()), bins)


def znorm_threshold(
    trials: Any, fmr: float | None = None, *, level: str | None = None, distance: bool = False
) -> pd.Series:
    """Each model's impostor mean plus the target's Gaussian quantile of standard deviations.

    This needs fresh impostor scores after every adaptation step, which is the cost that FCDT saves.
    The result is indexed by model, and also by `training_frames` if the trials have them.
    """
    z = probit(target_of(fmr, level)) * (-1 if distance else 1)
    check_direction(trials := as_trials(trials), distance=distance)
    keys = [name for name in ("model", "training_frames") if name in trials]
    scores = trials[~is_genuine(trials)].groupby(keys, observed=True)["score"]
    if not len(scores) or scores.count().min() < 2:
        raise InputError("Z-norm needs at least two impostor scores for every model and stage.")
    return (scores.mean() + z * scores.std()).rename("threshold")


def _design(*variables: Any) -> Floats:
    factors = np.broadcast_arrays(1.0, *variables)
    return np.stack([factors[i] * factors[j] for i, j in _PRODUCTS], axis=-1)
