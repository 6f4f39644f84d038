"""What a report is asked for, and the threshold that answers it or the reason that none does."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from functools import partial
from typing import Any, cast

from bayesnorm.arguments import as_confidence, fraction, whole
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import InputError, InsufficientDataError, RefusalError
from bayesnorm.thresholds.evidence import About
from bayesnorm.thresholds.groups import as_columns, has_columns
from bayesnorm.thresholds.rates import stated, target_of
from bayesnorm.thresholds.threshold import Threshold

DEFAULT_FMR = 0.01
_AIMS = ("fmr", "level", "fnmr", "prior")
_OF_CHECKS = {"by", "attempts", "assume_independent"}
_LAXEST_FMR = 0.5


@dataclass(frozen=True)
class Choice:
    """A `threshold` with a `note` on how it was chosen, or else the `refusal` to set one."""

    threshold: Threshold | None
    note: str | None = None
    refusal: dict[str, Any] | None = None


@dataclass(frozen=True)
class Request:
    """The arguments of `bayesnorm.report`.

    `test` holds the free text that describes the test. `options` holds those keywords of the fit's
    `threshold` method that the caller gave.
    """

    evaluation: Any
    unknown: Unknown
    title: str | None
    test: dict[str, str | None]
    options: dict[str, Any]

    def refuse(self, names: set[str], reason: str) -> None:
        """Raise an error that gives `reason`, if any of these options was given."""
        if extra := sorted(self.options.keys() & names):
            raise InputError(f"{reason}, so {', '.join(extra)} cannot be used.")

    def given(self, threshold: Threshold) -> Choice:
        """Accept the caller's own threshold, unless the options ask for another.

        A target for the other error rate is allowed, as a requirement that the evaluation must
        meet.
        """
        other = {"fnmr"} if threshold.about == "fmr" else {"fmr", "level"}
        if extra := self.options.keys() - _OF_CHECKS - (other if threshold.target else set()):
            raise InputError(f"Give either a threshold or {', '.join(sorted(extra))}, not both.")
        return Choice(threshold)

    def choose(self, set_threshold: Callable[..., Threshold], fitted_columns: Any) -> Choice:
        """The threshold that the options ask for, or the default one.

        It is set for the FMR where both rates have a target, and by group if the fit knows them.
        """
        options, notes = dict(self.options), []
        if options.keys() & {"fmr", "level"}:
            options.pop("fnmr", None)
        by = as_columns(options.get("by"))
        if self.evaluation is not None and not has_columns(fitted_columns, by):
            self.refuse({"one_cut"}, f"The development trials lack a column of by={list(by)}")
            del options["by"]
            notes.append("The development trials name no such groups, so the promise is overall.")
        try:
            if options.keys() & _AIMS:
                return Choice(set_threshold(**options), " ".join(notes) or None)
            threshold, note = _default(partial(set_threshold, **options), self.unknown)
            return Choice(threshold, " ".join([note, *notes]))
        except RefusalError as error:
            return Choice(None, refusal=refusal_of(error))

    def targets(self, threshold: Threshold | None) -> dict[About, float]:
        """The highest rates that are promised or required."""
        found: dict[About, float] = {}
        if self.options.keys() & {"fmr", "level"}:
            found["fmr"] = target_of(self.options.get("fmr"), self.options.get("level"))
        if "fnmr" in self.options:
            found["fnmr"] = fraction("fnmr", self.options["fnmr"])
        if threshold and threshold.target:
            found[threshold.about] = threshold.target
        return dict(sorted(found.items()))

    def scope(self, threshold: Threshold | None) -> dict[str, Any]:
        """The keywords that set another target's threshold on the same terms."""
        if threshold is None:
            confidence = as_confidence(self.options.get("confidence", 0.95))
            return {"confidence": confidence, "attempts": self.attempts(threshold)} | self._design
        aim, design = threshold.aim, {"assume_independent": threshold.unit == "trials"}
        names = "confidence", "by", "one_cut", "attempts", "gallery"
        return {name: getattr(aim, name) for name in names} | design | self._design

    def attempts(self, threshold: Threshold | None) -> int:
        """How many attempts a login is allowed when the evaluation is judged."""
        usual = threshold.aim.attempts if threshold else 1
        return whole("attempts", self.options.get("attempts", usual), least=1)

    @property
    def _design(self) -> dict[str, bool]:
        return {"assume_independent": True} if self.options.get("assume_independent") else {}


def refusal_of(error: InputError) -> dict[str, Any]:
    """Why a threshold was refused and, if data were too few, how much it would need."""
    numbers = {name: getattr(error, name, None) for name in ("lowest_supported", "needed", "unit")}
    return {"reason": str(error), **numbers}


def _default(set_at: Callable[[float], Threshold], unknown: Unknown) -> tuple[Threshold, str]:
    """The threshold for an FMR of 1%, or else the strictest that the data support, and a note.

    If unknown models are to be scored, the target is relaxed until the threshold can accept them.
    Where none can, the strictest is kept.
    """
    target, strictest, refusal = DEFAULT_FMR, None, None
    step = 0.03
    while target < _LAXEST_FMR:
        try:
            threshold = set_at(target)
        except InsufficientDataError as error:
            # The lowest supported rate depends on the target, so it may be refused in its turn.
            refusal, target = refusal or error, 1.001 * max(target, error.lowest_supported)
        else:
            strictest = strictest or threshold
            if unknown == "error" or "unknown" in threshold.to_dict().get("covers", ["unknown"]):
                return threshold, _default_note(target, refusal, threshold is not strictest)
            target, step = target * (1 + step), 1.3 * step
        target = float(Context(2, ROUND_UP).create_decimal(target))
    if strictest is None:
        raise cast(InsufficientDataError, refusal)
    return strictest, _default_note(strictest.target or 0, refusal, False)


def _default_note(target: float, refusal: InsufficientDataError | None, for_new: bool) -> str:
    if target == DEFAULT_FMR:
        return f"No target was given, so this report set one at an FMR of {stated(target)}."
    need = (
        f"would need about {refusal.needed:,} {refusal.unit}" if refusal else "admits no new user"
    )
    about, whom = ("about ", " for users who were never enrolled") if for_new else ("", "")
    return (
        f"No target was given, and {stated(DEFAULT_FMR)} {need}. So this report set {about}the "
        f"strictest that the data support{whom}, {stated(target)}."
    )
