"""An error rate with its interval, how rates are written, and the named security levels."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from bayesnorm.arguments import fraction
from bayesnorm.errors import InputError


def percent(rate: float, *, round_up: bool = False) -> str:
    """A rate with two or three significant digits: 25.9%, 1.00%, 0.10%, 0.0042%."""
    value = 100 * rate
    decimals = 1 - math.floor(math.log10(value)) if 0 < value < 0.095 else 2 - (value >= 10)
    if round_up:
        value = math.ceil(round(value * 10**decimals, 6)) / 10**decimals
    return f"{value:.{decimals}f}%"


def stated(target: float) -> str:
    """A target, which must not be rounded into another promise: 1.00%, but 0.125%."""
    short = percent(target)
    return short if math.isclose(float(short[:-1]), 100 * target) else f"{100 * target:.6g}%"


@dataclass(frozen=True)
class Rate:
    """`errors` out of `trials`, with a central interval of probability `prob` for the true rate.

    `unit` names the unit of evidence, "people" or "trials", and `units` counts them.
    """

    errors: int
    trials: int
    lower: float
    upper: float
    prob: float
    unit: str
    units: int

    @property
    def estimate(self) -> float:
        return self.errors / self.trials

    def to_dict(self) -> dict[str, Any]:
        return {"estimate": self.estimate} | asdict(self)

    def __str__(self) -> str:
        return (
            f"{percent(self.estimate)} ({self.errors:,}/{self.trials:,}), "
            f"{100 * self.prob:g}% interval {percent(self.lower)} to {percent(self.upper)}"
        )


class Band(NamedTuple):
    """The threshold that meets a target exactly: its median estimate and a central interval."""

    lower: Any
    median: Any
    upper: Any


class Level(NamedTuple):
    """A range of false-match rates."""

    low: float
    high: float

    @property
    def target(self) -> float:
        """A quarter of the way up the range, as in the paper."""
        return round(self.low + (self.high - self.low) / 4, 10)


SECURITY_LEVELS = {
    "VERY-HIGH": Level(0.001, 0.002),
    "HIGH": Level(0.002, 0.015),
    "MEDIUM-HIGH": Level(0.015, 0.03),
    "MEDIUM": Level(0.03, 0.05),
    "MEDIUM-LOW": Level(0.05, 0.07),
}


def target_of(fmr: float | None, level: str | None) -> float:
    """The target FMR, given either as a rate or as a level's name."""
    if (fmr is None) == (level is None):
        raise InputError("Give either a target, such as fmr=0.01, or a level, such as 'HIGH'.")
    if level is None:
        return fraction("fmr", fmr)
    name = str(level).upper().replace("_", "-").replace(" ", "-")
    if name not in SECURITY_LEVELS:
        raise InputError(f"level must be one of {', '.join(SECURITY_LEVELS)}, not {level!r}.")
    return SECURITY_LEVELS[name].target
