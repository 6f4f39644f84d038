"""What a diagnosis is made of, and whether a set of NUTS draws can be trusted."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, astuple, dataclass, field
from textwrap import fill
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from bayesnorm.display import as_html

HIGHEST_RHAT = 1.01
LOWEST_ESS = 400
DIVERGENT_SHARE = 0.001


@dataclass(frozen=True)
class Convergence:
    """The worst R-hat and effective sample size over all parameters, and the divergences."""

    rhat: float
    ess: float
    divergences: int
    draws: int

    @classmethod
    def of(cls, idata: xr.DataTree) -> Self:
        """Read what sampling recorded, so that a loaded fit needs no ArviZ."""
        recorded, diverging = idata["posterior"].attrs, idata["sample_stats"]["diverging"]
        rhat, ess = float(recorded["highest_rhat"]), float(recorded["lowest_ess"])
        return cls(rhat, ess, int(np.count_nonzero(diverging)), diverging.size)

    @classmethod
    def worst(cls, runs: Sequence[Self]) -> Self:
        rhat, ess, divergences, draws = zip(*map(astuple, runs), strict=True)
        return cls(max(rhat), min(ess), sum(divergences), sum(draws))

    @property
    def ok(self) -> bool:
        calm = self.divergences <= DIVERGENT_SHARE * self.draws
        return self.rhat <= HIGHEST_RHAT and self.ess >= LOWEST_ESS and calm

    def __str__(self) -> str:
        return (
            f"R-hat at most {self.rhat:.3f}, effective sample size at least {self.ess:,.0f}, "
            f"{self.divergences} of {self.draws:,} draws divergent"
        )


Level = Literal["ok", "note", "warning"]
_WORST_FIRST: tuple[Level, ...] = ("warning", "note", "ok")


@dataclass(frozen=True)
class Finding:
    """The outcome of one `check`, in a `message` that says what to do about it.

    A "warning" calls for action, and a "note" is a limit worth knowing. `models` has the ids of all
    the models concerned, of which the message names the first few.
    """

    check: str
    level: Level
    message: str
    models: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The `findings` of all checks, worst first, and the numbers behind them in `details`."""

    findings: tuple[Finding, ...]
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ranked = sorted(self.findings, key=lambda finding: _WORST_FIRST.index(finding.level))
        object.__setattr__(self, "findings", tuple(ranked))

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self if finding.level == "warning")

    @property
    def ok(self) -> bool:
        """Whether no finding calls for action."""
        return not self.warnings

    @property
    def summary(self) -> str:
        """The findings counted, such as "1 warning, 2 notes, 4 checks passed"."""
        levels = [finding.level for finding in self]
        warnings, notes, passed = map(levels.count, _WORST_FIRST)
        return (
            f"{counted(warnings, 'warning')}, {counted(notes, 'note')}, "
            f"{counted(passed, 'check')} passed"
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "summary": self.summary,
            "findings": [asdict(finding) for finding in self],
            "details": deepcopy(self.details),
        }

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __repr__(self) -> str:
        lines = (
            fill(item.message, 100, initial_indent=f"  {item.level:9}", subsequent_indent=" " * 11)
            for item in self
        )
        return "\n".join([f"<Diagnosis> {self.summary}", *lines])

    def _repr_html_(self) -> str:
        return as_html(self.summary, [(item.level, item.message) for item in self])


def counted(count: int, noun: str) -> str:
    """A count with its noun: 1 model, 1,200 models."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sampling_finding(convergence: Convergence) -> Finding:
    """R-hat, effective sample size and divergences, as ArviZ measured them after sampling."""
    if convergence.ok:
        return Finding("sampling", "ok", f"Sampling converged: {convergence}.")
    return Finding(
        "sampling",
        "warning",
        f"Sampling has not converged: {convergence}. Fit again with more draws or tighter priors.",
    )
