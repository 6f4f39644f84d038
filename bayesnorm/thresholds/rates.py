"""An error rate with its interval, and how rates are written for people."""

from dataclasses import asdict, dataclass
from typing import Any


def percent(rate: float) -> str:
    """A rate with two or three significant digits: 25.9%, 1.00%, 0.10%, 0.0042%."""
    value = 100 * rate
    if value >= 10:
        return f"{value:.1f}%"
    return f"{value:.2f}%" if value >= 0.095 or value == 0 else f"{value:.2g}%"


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
