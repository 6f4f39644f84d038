"""All that the reports on a normaliser and on an FCDT fit have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.errors import InputError
from bayesnorm.reporting import sections as tradeoff
from bayesnorm.reporting import summary
from bayesnorm.reporting import summary as standards
from bayesnorm.reporting.evaluation import Evaluation, acceptance
from bayesnorm.reporting.request import Choice, Request, refusal_of
from bayesnorm.thresholds.check import Check
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.rates import SECURITY_LEVELS
from bayesnorm.thresholds.threshold import Threshold


@dataclass(frozen=True, eq=False)
class Frame:
    """A request, with the threshold that was chosen and the evaluation's `trials` as read.

    `values` are those trials as the fit values them, and `check` is the threshold's or its rule's.
    """

    request: Request
    choice: Choice
    trials: pd.DataFrame | None
    values: Evidence | None
    check: Callable[..., Check] | None

    @cached_property
    def later(self) -> Evaluation | None:
        if self.trials is None or self.values is None:
            return None
        threshold, options = self.choice.threshold, self.request.options
        independent = self.request.scope(threshold).get("assume_independent", False)
        later = Evaluation(
            self.values.assuming(assume_independent=independent), "label" in self.trials
        )
        if threshold is None or self.check is None:
            return later
        # With unknown impostors only the check's counts are kept, and those assume nothing.
        design = {"assume_independent": independent or not later.bounded}
        attempts = self.request.attempts(threshold)
        check = self.check(self.trials, by=options.get("by"), attempts=attempts, **design)
        margins = self._margins(threshold, **design)
        values = later.values.assuming(models_sampled=margins.models_sampled)
        return Evaluation(values, later.labelled, margins, check)

    @property
    def prob(self) -> float:
        """That of the central interval whose upper end is the promise's one-sided bound."""
        return 2 * self.request.scope(self.choice.threshold)["confidence"] - 1

    def tradeoff(
        self, dev: Evidence, raw: Callable[[Evidence], Floats], *, llr: bool
    ) -> dict[str, Any]:
        """The error curves of the held-out `dev` trials and of the evaluation, and the DET."""
        later = self.later.values if self.later and self.later.labelled else None
        sets = {"evaluation": later, "development": dev}
        return {
            "thinned": (dev.weight > 1).any(),
            "curves": {name: x and tradeoff.curve(x, self.prob) for name, x in sets.items()},
            "det": tradeoff.det(sets, raw, llr=llr),
        }

    def levels(
        self, set_threshold: Callable[..., Threshold], **terms: Any
    ) -> Iterator[tuple[dict[str, Any], Threshold | None]]:
        """Each named level's row and its threshold, set on the same terms as the report's."""
        terms |= self.request.scope(self.choice.threshold)
        for name, level in SECURITY_LEVELS.items():
            row: dict[str, Any] = {"name": name, "target": level.target}
            row |= dict.fromkeys(("value", "fmr", "fnmr", "evaluation", "refusal"))
            try:
                own = set_threshold(level=name, **terms)
            except InputError as error:
                yield row | {"refusal": refusal_of(error)}, None
                continue
            described = own.to_dict()
            row |= {key: described[key] for key in ("value", "fmr", "fnmr")}
            yield row | {"evaluation": self.later and self.later.counts(self._margins(own))}, own

    def content(self, own: dict[str, Any]) -> dict[str, Any]:
        """The report's content, given the part that is its `own` kind's."""
        threshold, request = self.choice.threshold, self.request
        confidence, targets = request.scope(threshold)["confidence"], request.targets(threshold)
        content = {
            "title": request.title,
            "test": request.test,
            "confidence": confidence,
            "targets": targets,
            "threshold": threshold and threshold.to_dict() | {"note": self.choice.note},
            "refusal": self.choice.refusal,
            "evaluation": self.later and self.later.content,
            "acceptance": acceptance(self.later, targets, confidence, request.attempts(threshold)),
        } | own
        return content | {
            "headline": summary.headline(content),
            "notices": summary.notices(content),
            "standards": standards.coverage(content),
        }

    def _margins(self, threshold: Threshold, **design: bool) -> Evidence:
        return threshold.evidence(self.trials, unknown=self.request.unknown, **design)
