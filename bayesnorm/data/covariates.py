"""Columns that describe a trial or its model, as the centred terms of a regression.

Each term has three effects: a `SHIFT` of the warped score, and a `GAIN` and an `OFFSET` of the
LLR. A value that is missing, unseen or far outside the fit gets the least favourable of each.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats, Integers, some
from bayesnorm.constants import COVARIATE_MARGIN, COVARIATE_REACH
from bayesnorm.data.columns import as_numbers
from bayesnorm.errors import InputError
from bayesnorm.io.onnx import Graph, Value
from bayesnorm.jit import jit
from bayesnorm.trials import as_ids

# Rows of a table of effects. `GAIN_RANGE` is how far the gain may be off, either way.
SHIFT, GAIN, OFFSET, GAIN_RANGE = range(4)
MOST_TERMS = 32
# Whole numbers with no more values than this are codes, such as a device's.
_MOST_CODES = 8
# Sums of terms on this grid are exact, so they do not depend on the order of rows.
_GRAIN = 2.0**-12
_TILE = 128


@dataclass(frozen=True)
class Numeric:
    """One term: the number or its log, less `centre`, in `unit`s, held from `low` to `high`."""

    name: str
    log: bool
    centre: float
    unit: float
    low: float
    high: float

    @classmethod
    def learn(cls, name: str, numbers: Floats, *, may_log: bool) -> Self:
        numbers = np.sort(numbers[np.isfinite(numbers)])
        log = may_log and numbers[len(numbers) // 1000] > 0
        log = log and _skewness(np.log(numbers[numbers > 0])) < _skewness(numbers) - 0.05
        numbers = np.log(numbers[numbers > 0]) if log else numbers
        least, lower, middle, upper, most = np.quantile(numbers, [0.001, 0.16, 0.5, 0.84, 0.999])
        reach = 4 * (upper - lower) or np.inf  # a placeholder such as -999 must not set the scale
        inside = numbers[(numbers >= middle - reach) & (numbers <= middle + reach)]
        centre, unit = inside.mean(), inside.std() or 1.0
        low, high = (np.clip([least, most], inside[0], inside[-1]) - centre) / unit
        return cls(name, bool(log), *map(float, (centre, unit, low, high)))

    @property
    def terms(self) -> list[str]:
        return [f"log {self.name}" if self.log else self.name]

    @property
    def extremes(self) -> Floats:
        """The terms of the values between which every effect lies."""
        return np.array([[self.low], [self.high]])

    def encode(self, column: Any) -> Floats:
        return as_numbers(column, self.name)

    def design(self, numbers: np.ndarray) -> Floats:
        """The terms of encoded values, with NaN for those that cannot be used."""
        term = (self._transformed(numbers) - self.centre) / self.unit
        usable = (term >= self.low - COVARIATE_MARGIN) & (term <= self.high + COVARIATE_MARGIN)
        return np.where(usable, np.clip(term, self.low, self.high), np.nan)[:, None]

    def effects(self, weights: Floats) -> Floats:
        """Given the `weights` by effect and term: those of the term, and of an unusable value."""
        return np.array([[*weights[:, 0], 0], least_favourable(self, weights)])

    def add_effects(self, numbers: Floats, effects: Floats, out: Floats) -> None:
        """Add what the encoded values do to `out`, which is by effect and trial."""
        scale = self.centre, self.unit, self.low, self.high
        _add_numeric(self._transformed(numbers), *scale, effects, out[0], out[1], out[2], out[3])

    def effects_in(self, graph: Graph, effects: Floats) -> list[Value]:
        """What `add_effects` adds, as nodes of an ONNX graph."""
        number = graph.input(self.name, float)
        term = ((number.then("Log") if self.log else number) - self.centre) / self.unit
        usable = (term >= self.low - COVARIATE_MARGIN) & (term <= self.high + COVARIATE_MARGIN)
        term = term.then("IsNaN").choose(0.0, term).clipped(-COVARIATE_REACH, COVARIATE_REACH)
        held = term.clipped(self.low, self.high)
        shift, *others = (usable.choose(held * weight, worst) for weight, worst in effects.T)
        return [shift.at_least(term * effects[0, SHIFT]), *others]

    def _transformed(self, numbers: Floats) -> Floats:
        if not self.log:
            return numbers
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(numbers)


@dataclass(frozen=True)
class Categorical:
    """A term for each of the `levels` but the first, which is the commonest."""

    name: str
    levels: Sequence[str]
    shares: Sequence[float]

    @classmethod
    def learn(cls, name: str, ids: pd.Categorical) -> Self:
        counts = np.bincount(ids.codes[ids.codes >= 0], minlength=len(ids.categories))
        order = np.argsort(-counts, kind="stable")
        return cls(name, ids.categories[order].tolist(), (counts[order] / counts.sum()).tolist())

    @property
    def terms(self) -> list[str]:
        return [f"{self.name} {level}" for level in self.levels[1:]]

    @property
    def extremes(self) -> Floats:
        """The terms of each level. Two equally common ones lie at -1 and +1."""
        return 2 * (np.eye(len(self.levels)) - self.shares)[:, 1:]

    def encode(self, column: Any) -> Integers:
        """Each value's position among the levels, or -1."""
        ids = as_ids(column, missing_ok=True)
        return np.append(pd.Index(self.levels).get_indexer(ids.categories), -1).astype("i1")[
            ids.codes
        ]

    def design(self, codes: np.ndarray) -> Floats:
        return np.vstack([self.extremes, np.full(len(self.terms), np.nan)])[codes]

    def effects(self, weights: Floats) -> Floats:
        """By level and effect, with a last row for any other value."""
        known = np.pad(self.extremes @ weights.T, ((0, 0), (0, 1)))
        return np.vstack([known, least_favourable(self, weights)])

    def add_effects(self, codes: Integers, effects: Floats, out: Floats) -> None:
        _add_rows(codes, effects, out)

    def effects_in(self, graph: Graph, effects: Floats) -> list[Value]:
        code = graph.input(self.name, object).among(self.levels, len(self.levels))
        return [code.into(column) for column in effects.T]


Covariate = Numeric | Categorical


def learn_covariates(
    columns: pd.DataFrame, names: Sequence[str], statistics: Sequence[str]
) -> tuple[Covariate, ...]:
    """The covariates that a sample shows: the user's `names`, and a cohort's `statistics`."""
    found: list[Covariate] = []
    for name in [*statistics, *names]:
        known = columns[name].dropna() if name in columns else pd.Series()
        if known.empty:
            raise InputError(
                f"The covariate {name!r} is absent or empty, or is an id. The trials have "
                f"{some(columns, 10) or 'no other columns'}."
            )
        numeric = known.dtype.kind == "f"
        codes = numeric and name in names and known.nunique() <= _MOST_CODES
        if numeric and not (codes and (known % 1 == 0).all()):
            found.append(Numeric.learn(name, known.to_numpy(), may_log=name in names))
        else:
            found.append(Categorical.learn(name, as_ids(known)))
    if (count := sum(len(covariate.terms) for covariate in found)) > MOST_TERMS:
        widest = max(found, key=lambda covariate: len(covariate.terms)).name
        raise InputError(
            f"The covariates make {count:,} terms, and the limit is {MOST_TERMS}. A number is one "
            f"term, and so is each category but one. Merge some categories of {widest!r}, or use "
            "fewer covariates."
        )
    return tuple(found)


def design(covariates: Sequence[Covariate], columns: Any, count: int) -> Floats:
    """By trial and term. NaN marks what `columns` lack, or hold beyond use."""
    parts = [c.design(c.encode(columns.get(c.name, np.full(count, np.nan)))) for c in covariates]
    return np.rint(np.hstack([np.empty((count, 0)), *parts]) / _GRAIN) * _GRAIN


def least_favourable(covariate: Covariate, weights: Floats) -> Floats:
    """The four effects of a value that could be any of the fitted ones."""
    shift, gain, offset = weights @ covariate.extremes.T
    return np.array([shift.max(), (gain.max() + gain.min()) / 2, offset.min(), np.ptp(gain) / 2])


def restored_covariate(settings: Mapping[str, Any]) -> Covariate:
    return Categorical(**settings) if "levels" in settings else Numeric(**settings)


def _skewness(numbers: Floats) -> float:
    low, middle, high = np.quantile(numbers, [0.05, 0.5, 0.95])
    return float(abs(high + low - 2 * middle) / (high - low or 1))


@jit
def _add_numeric(
    numbers: Floats,
    centre: float,
    unit: float,
    low: float,
    high: float,
    effects: Floats,
    shift: Floats,
    gain: Floats,
    offset: Floats,
    gain_range: Floats,
) -> None:
    # The first loop is the common case, and is plain enough for the processor's vector units.
    per_shift, per_gain, per_offset = effects[0, SHIFT], effects[0, GAIN], effects[0, OFFSET]
    worst, inverse = effects[1], 1 / unit
    for start in range(0, len(numbers), _TILE):
        tile, outside = numbers[start : start + _TILE], 0
        shifts, gains, offsets = shift[start:], gain[start:], offset[start:]
        for i in range(np.uint64(len(tile))):
            term = (tile[i] - centre) * inverse
            inside = (term >= low) & (term <= high)
            outside += not inside
            term = term if inside else 0.0
            shifts[i] += per_shift * term
            gains[i] += per_gain * term
            offsets[i] += per_offset * term
        for i in range(np.uint64(len(tile) if outside else 0)):
            term = (tile[i] - centre) * inverse
            if low <= term <= high:
                continue
            usable = low - COVARIATE_MARGIN <= term <= high + COVARIATE_MARGIN
            term = 0.0 if np.isnan(term) else min(max(term, -COVARIATE_REACH), COVARIATE_REACH)
            held = min(max(term, low), high)
            # Beyond the fitted range, the shift goes on only where that is the stricter choice.
            shifts[i] += max(per_shift * held if usable else worst[SHIFT], per_shift * term)
            gains[i] += per_gain * held if usable else worst[GAIN]
            offsets[i] += per_offset * held if usable else worst[OFFSET]
            gain_range[start + np.int64(i)] += 0.0 if usable else worst[GAIN_RANGE]


@jit
def _add_rows(codes: Integers, table: Floats, out: Floats) -> None:
    for i in range(np.uint64(len(codes))):
        row = table[codes[i]]
        out[SHIFT, i] += row[SHIFT]
        out[GAIN, i] += row[GAIN]
        out[OFFSET, i] += row[OFFSET]
        if codes[i] < 0:
            out[GAIN_RANGE, i] += row[GAIN_RANGE]
