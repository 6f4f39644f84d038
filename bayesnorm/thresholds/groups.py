"""Error rates by group, and the disparity between groups."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import some
from bayesnorm.display import aligned, as_html
from bayesnorm.errors import InputError
from bayesnorm.thresholds.evidence import LABEL_OF, About, Evidence
from bayesnorm.thresholds.rates import Rate, percent
from bayesnorm.trials.columns import fold
from bayesnorm.trials.ids import from_codes

MOST_GROUPS = 1000
MISSING = "(missing)"
_SEPARATOR = ", "
_TITLES = {
    "fmr": "FMR",
    "fnmr": "FNMR",
    "rejected": "rejections",
    "failure_to_acquire": "failure to acquire",
}
By = str | Sequence[str] | None


def as_columns(by: By) -> tuple[str, ...]:
    """`by` as a tuple of column names."""
    names = [] if by is None else [by] if isinstance(by, str) else by
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError('by takes the names of columns, such as by="gender", not their values.')
    return tuple(dict.fromkeys(names))


def has_columns(table: pd.DataFrame, by: Sequence[str]) -> bool:
    return {*map(fold, by)} <= {fold(str(name)) for name in table}


def group_labels(table: pd.DataFrame, by: Sequence[str]) -> pd.Categorical:
    """Each row's group, such as "f, India". It is missing if any of its columns is."""
    if not has_columns(table, by):
        others = some(table, 20) or "none"
        raise InputError(f"The trials lack a column of by={list(by)}. Their others are: {others}.")
    names = {fold(str(name)): name for name in table}
    columns = (table[name if name in table else names[fold(name)]] for name in by)
    return reduce(_crossed, map(_as_text, columns))


def _crossed(first: pd.Categorical, second: pd.Categorical) -> pd.Categorical:
    width, known = len(second.categories) or 1, (first.codes >= 0) & (second.codes >= 0)
    codes, pairs = pd.factorize(np.where(known, first.codes * float(width) + second.codes, np.nan))
    left, right = np.divmod(pairs.astype(int), width)
    names = zip(first.categories[left], second.categories[right], strict=True)
    return from_codes(codes, pd.Index([_SEPARATOR.join(pair) for pair in names], dtype=object))


def _as_text(column: pd.Series) -> pd.Categorical:
    """Values that a file would write alike are alike, whatever their type in memory."""
    codes, values = pd.factorize(column)
    if column.dtype.kind == "f":
        values = [value if float(value).is_integer() else f"{value:.7g}" for value in values]
    ids = from_codes(codes, pd.Index(values, dtype=object))
    return from_codes(ids.codes, ids.categories.astype(str).str.removesuffix(" 00:00:00"))


def split(evidence: Evidence, labels: pd.Categorical) -> dict[str, Evidence]:
    """The trials of each group. Those with none come last, as `MISSING`."""
    if (count := len(np.unique(labels.codes))) > MOST_GROUPS:
        raise InputError(f"by= makes {count:,} groups, and the limit is {MOST_GROUPS:,}.")
    names, parts = [*labels.categories, MISSING], evidence.by(labels.codes)
    return {names[code]: parts[code] for code in sorted(parts, key=lambda code: code % len(names))}


@dataclass(frozen=True)
class Disparity:
    """How far apart the groups with the `highest` and the `lowest` error rate are.

    The intervals hold over all groups at once, so picking the two extremes does not bias them. They
    are wide, rather than narrow, where a group is small.
    """

    highest: str
    lowest: str
    difference: float
    difference_lower: float
    difference_upper: float
    ratio: float
    ratio_lower: float
    ratio_upper: float
    prob: float

    @classmethod
    def of(cls, rates: Mapping[str, Rate], prob: float) -> Self:
        """From intervals that together have probability `prob`."""
        ends = [(rate.estimate, rate.lower, rate.upper) for rate in rates.values()]
        estimate, lower, upper = np.transpose(ends)
        least_other = np.where(np.eye(len(rates), dtype=bool), np.inf, lower).min(axis=1)
        # The two extremes as estimated, as near as they could be, and as far apart.
        pairs = (estimate.max(), estimate.min()), (lower.max(), upper.min()), (upper, least_other)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = [float(np.fmax(np.max(high / low), 1)) for high, low in pairs]
        differences = [float(max(np.max(high - low), 0)) for high, low in pairs]
        names = [*rates]
        return cls(names[estimate.argmax()], names[estimate.argmin()], *differences, *ratios, prob)  # type: ignore[call-arg]

    def __str__(self) -> str:
        return (
            f"{percent(self.difference)} between {self.highest!r} and {self.lowest!r}, "
            f"{100 * self.prob:g}% interval {percent(self.difference_lower)} to "
            f"{percent(self.difference_upper)}; a ratio of at least {self.ratio_lower:.2f}"
        )


@dataclass(frozen=True, repr=False)
class GroupRates:
    """By group: `fmr`, `fnmr` and `failure_to_acquire`, each a `Rate` or None; and `disparity`.

    A log with no labels has the share `rejected` in place of the first two.
    """

    by: tuple[str, ...]
    rates: dict[str, dict[str, Rate | None]]
    disparity: dict[str, Disparity]

    @classmethod
    def of(cls, groups: Mapping[str, Evidence], by: Sequence[str], cut: float, prob: float) -> Self:
        """The rates at `cut` of the groups that `split` gives."""
        rates: dict[str, dict[str, Rate | None]] = {
            name: {
                about: part.rate(cut, about, prob) if part.has(about) else None
                for about in LABEL_OF
            }
            | {"failure_to_acquire": part.failure_to_acquire(prob=prob)}
            for name, part in groups.items()
        }
        disparity: dict[str, Disparity] = {}
        for about in LABEL_OF:
            if len(together := _simultaneous(groups, cut, about, prob)) > 1:
                disparity[about] = Disparity.of(together, prob)
        return cls(tuple(by), rates, disparity)

    def unlabelled(self) -> Self:
        """For trials that were counted as genuine, though nothing says that they are."""
        rates = {
            group: {"rejected": found["fnmr"], "failure_to_acquire": found["failure_to_acquire"]}
            for group, found in self.rates.items()
        }
        return type(self)(
            self.by, rates, dict(zip(["rejected"], self.disparity.values(), strict=False))
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each group: each rate with its `_lower`, `_upper`, `_errors` and `_trials`."""
        parts = "estimate", "lower", "upper", "errors", "trials"
        rows = {
            group: {
                f"{name}_{part}".removesuffix("_estimate"): getattr(rate, part, np.nan)
                for name, rate in rates.items()
                for part in parts
            }
            for group, rates in self.rates.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(_SEPARATOR.join(self.by))

    def to_dict(self) -> dict[str, Any]:
        groups = [
            {"group": group} | {name: rate and rate.to_dict() for name, rate in rates.items()}
            for group, rates in self.rates.items()
        ]
        disparity = {about: asdict(found) for about, found in self.disparity.items()}
        return {"by": list(self.by), "groups": groups, "disparity": disparity}

    def __repr__(self) -> str:
        return "\n".join([aligned(self._cells()), *self._sentences()])

    def _repr_html_(self) -> str:
        header, *rows = self._cells()
        table = pd.DataFrame(rows, columns=header).set_index(header[0])
        return as_html("Error rates by group", table=table, notes=self._sentences())

    def _cells(self) -> list[list[str]]:
        def cell(rate: Rate | None) -> str:
            if rate is None:
                return "no trials"
            return f"{percent(rate.estimate)} ({percent(rate.lower)} to {percent(rate.upper)})"

        header = [
            _SEPARATOR.join(self.by),
            *(_TITLES[name] for name in next(iter(self.rates.values()))),
        ]
        return [header, *([name, *map(cell, rates.values())] for name, rates in self.rates.items())]

    def _sentences(self) -> list[str]:
        prob = next(x.prob for rates in self.rates.values() for x in rates.values() if x)
        return [
            f"In brackets are {100 * prob:g}% intervals.",
            *(f"Disparity in {_TITLES[about]}: {gap}." for about, gap in self.disparity.items()),
        ]


def _simultaneous(
    groups: Mapping[str, Evidence], cut: float, about: About, prob: float
) -> dict[str, Rate]:
    """Each named group's rate, with intervals that hold all at once (Bonferroni)."""
    tried = {name: part for name, part in groups.items() if part.has(about) and name != MISSING}
    return {
        name: part.rate(cut, about, 1 - (1 - prob) / len(tried)) for name, part in tried.items()
    }
