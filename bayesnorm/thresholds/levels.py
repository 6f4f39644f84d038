"""The FCDT paper's five named security levels."""

from typing import NamedTuple

from bayesnorm.arguments import fraction
from bayesnorm.errors import InputError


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
