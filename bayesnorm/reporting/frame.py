"""All that the reports on a normaliser and on an FCDT fit have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd

from bayesnorm.data.columns import read_log, reading_systems
from bayesnorm.errors import InputError
from bayesnorm.reporting import sections, summary
from bayesnorm.reporting.evaluation import Evaluation, acceptance, as_labelled
from bayesnorm.reporting.request import Choice, Request, refusal_of
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.margins import centred
from bayesnorm.thresholds.rates import SECURITY_LEVELS
from bayesnorm.thresholds.scorer import Scorer
from bayesnorm.thresholds.threshold import Threshold

AnyThreshold = TypeVar("AnyThreshold", bound=Threshold)


@dataclass(frozen=True, eq=False)
class Frame:
    """A request, with the threshold that was chosen for it and the fit's scorer.

    The evaluation's curves are drawn on the scorer's values or, with `by_margin`, on the trials'
    margins over the threshold.
    """

    request: Request
    choice: Choice
    scorer: Scorer
    by_margin: bool = False

    @cached_property
    def trials(self) -> pd.DataFrame | None:
        """The evaluation's trials, as read."""
        source, systems = self.request.evaluation, self.scorer.raw_score.systems
        return None if source is None else read_log(source, **reading_systems(systems))

    @cached_property
    def later(self) -> Evaluation | None:
        if self.trials is None:
            return None
        threshold, options = self.choice.threshold, self.request.options
        independent = self.request.scope(threshold).get("assume_independent", False)
        trials, unknown = self.trials, self.request.unknown
        valued = (
            threshold.margins(trials)
            if threshold and self.by_margin
            else self.scorer.values(trials, unknown)
        )
        values = Evidence.of(as_labelled(self.scorer.raw_score.scored(trials, unknown)), valued)
        values = centred(values).assuming(assume_independent=independent)
        later = Evaluation(values, "label" in trials)
        if threshold is None:
            return later
        # With unknown impostors only the check's counts are kept, and those assume nothing.
        design = {"assume_independent": independent or not later.bounded}
        attempts = self.request.attempts(threshold)
        check = threshold.check(
            trials, by=options.get("by"), unknown=unknown, attempts=attempts, **design
        )
        margins = self._margins(threshold, **design)
        values = later.values.assuming(models_sampled=margins.models_sampled)
        return Evaluation(values, later.labelled, margins, check)

    @property
    def prob(self) -> float:
        """That of the central interval whose upper end is the promise's one-sided bound."""
        return 2 * self.request.scope(self.choice.threshold)["confidence"] - 1

    def tradeoff(self, dev: Evidence) -> dict[str, Any]:
        """The error curves of the held-out `dev` trials and of the evaluation, and the DET."""
        later = self.later.values if self.later and self.later.labelled else None
        sets = {"evaluation": later, "development": dev}
        return {
            "thinned": (dev.weight > 1).any(),
            "curves": {name: x and sections.curve(x, self.prob) for name, x in sets.items()},
            "det": sections.det(
                sets, self.scorer.raw_score.matcher_similarity, llr=self.scorer.gives_llr
            ),
        }

    def levels(
        self, set_threshold: Callable[..., AnyThreshold], **terms: Any
    ) -> Iterator[tuple[dict[str, Any], AnyThreshold | None]]:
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
            "standards": summary.coverage(content),
        }

    def _margins(self, threshold: Threshold, **design: bool) -> Evidence:
        return threshold.evidence(self.trials, unknown=self.request.unknown, **design)
