"""The verifier that a login service holds, and its answers."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesnorm.arguments import FilePath, Flags, Floats, fraction, some, whole
from bayesnorm.constants import REPLAYED_ERRORS, REPLAYED_TRIALS
from bayesnorm.display import as_html
from bayesnorm.embeddings.samples import as_samples
from bayesnorm.errors import InputError
from bayesnorm.fcdt.fcdt import Fcdt
from bayesnorm.fcdt.lookup import GridLookup
from bayesnorm.fcdt.rule import FcdtRule
from bayesnorm.io import storage
from bayesnorm.jit import jit
from bayesnorm.model.diagnosis import Diagnosis
from bayesnorm.model.levelling import level_in_place
from bayesnorm.normalizers.combiner import restore_raw_score
from bayesnorm.thresholds.check import Check
from bayesnorm.thresholds.groups import By, as_columns, group_labels, has_columns
from bayesnorm.thresholds.rates import Rate, percent
from bayesnorm.verifier.matcher import UNUSUAL, Matcher, quality_terms
from bayesnorm.verifier.replay import Attempts, Life, histories, replay
from bayesnorm.verifier.template import Template, absorbed

if TYPE_CHECKING:
    from bayesnorm.model.arviz import ArvizData

AnyTemplate = Template | bytes | bytearray | memoryview


@dataclass(frozen=True, eq=False, slots=True)
class Decision:
    """Whether a probe is `accepted`, and its natural-log likelihood ratio. Rows give arrays.

    A probe that could not be used is rejected, with an `llr` of minus infinity.
    """

    accepted: Any
    llr: Any

    def probability(self, prior: float) -> Any:
        """The chance that the probe is the owner's, given that of any attempt."""
        return expit(self.llr + logit(fraction("prior", prior)))

    def __bool__(self) -> bool:
        if type(self.accepted) is not bool and len(self.accepted) > 1:
            raise InputError("These are decisions on several probes. Read each from accepted.")
        return bool(self.accepted)


@dataclass(frozen=True, eq=False)
class Search:
    """The id of the best template that accepts a probe, or None; and every template's LLR."""

    match: Hashable | None
    llrs: dict[Hashable, float]

    def __bool__(self) -> bool:
        return self.match is not None


@dataclass(frozen=True, eq=False, repr=False)
class Verifier:
    """Enrols users, decides their logins and adapts their templates. `fit_verifier` makes one.

    It never changes and holds no user, so any number of threads and processes can share it.

    Attributes
    ----------
    fcdt, threshold
        The FCDT fit of the held-out replay, and its rule, with the promise and the FNMR by stage.
        A template's samples are its `training_frames`, and every `password_length` is 1.
    poisoned_fmr
        The share of impostors who would pass a template that had been poisoned for each of them,
        as far as adaptation allows.
    """

    matcher: Matcher
    fcdt: Fcdt
    threshold: FcdtRule
    _calibration: Floats
    poisoned_fmr: Rate

    def enroll(self, samples: Any) -> Template:
        """A template from one embedding, or from a row for each of several.

        Raises
        ------
        InputError
            If a sample is empty, or unlike the embeddings that the verifier was fitted on.
        """
        matcher = self.matcher
        vectors = matcher.prepared(samples)
        if (unusable := ~matcher.enrollable(vectors)).any():
            row = unusable.argmax()
            fault = UNUSUAL if np.isfinite(vectors[row]).all() else "empty or not finite"
            raise InputError(f"The numbers of sample {row} are {fault}. Record another.")
        if len(vectors) > matcher.capacity:
            vectors = vectors[np.linspace(0, len(vectors) - 1, matcher.capacity).astype(int)]
        mean = vectors.sum(axis=0) / len(vectors)
        return Template.of(matcher.metric.name, (mean, mean), (len(vectors), len(vectors)))

    def verify(self, template: AnyTemplate, probe: Any, **columns: Any) -> Decision:
        """Decide on one embedding, or on a row for each of several.

        `columns` give the probe's quality and group, under the names that they had in the fit.
        Without its group, a probe gets the strictest cut.
        """
        accepted, llr = self._decided(_as_template(template), self.matcher.prepared(probe), columns)
        if len(llr) == 1 and np.asarray(probe).ndim == 1:
            return Decision(accepted.item(), llr.item())
        return Decision(accepted, llr)

    def adapt(self, template: AnyTemplate, probe: Any, **columns: Any) -> Template:
        """The template that has learned from this probe if it accepts it, and else the same one."""
        template, vector, matcher = _as_template(template), self._one(probe), self.matcher
        if not self._decided(template, vector, columns)[0][0]:
            return template
        (enrolled, mean), (first, count) = template.means, template.counts
        mean, count = absorbed(mean, count, vector[0], matcher.capacity)
        return Template.of(template.metric, (enrolled, mean), (first, count))

    def identify(self, templates: Mapping[Any, AnyTemplate], probe: Any, **columns: Any) -> Search:
        """Search templates, given by id, for the owner of one probe.

        Raises
        ------
        InputError
            If there are more templates than the `gallery` that the promise is for.
        """
        if len(templates) > (gallery := self.threshold.gallery):
            raise InputError(
                f"The promise is for a search of {gallery:,} template{'s' * (gallery > 1)}, and "
                f"these are {len(templates):,}. Fit with gallery={len(templates)} or more."
            )
        matcher, probes = self.matcher, self.matcher.space.probe_points(self._one(probe))
        if not templates:
            return Search(None, {})
        each = [*map(_as_template, templates.values())]
        points = np.concatenate([*map(matcher.template_points, each)])
        count = np.minimum([template.samples for template in each], matcher.capacity)
        accepted, llr = self._judged(matcher.scores(points, probes, columns), count, columns)
        best = [*templates][np.where(accepted, llr, -np.inf).argmax()] if accepted.any() else None
        return Search(best, dict(zip(templates, llr.tolist(), strict=True)))

    def trials(
        self,
        embeddings: Any,
        subjects: Any = None,
        *,
        columns: Any = None,
        by: By = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Later users' logins, and their samples against one another's templates, as trials.

        Each user is enrolled with their first sample, and logs in and adapts with the later ones.
        The arguments are those of `check`.
        """
        matcher, samples = self.matcher, as_samples(embeddings, subjects, columns=columns)
        vectors = matcher.prepared(samples.vectors)
        usable = matcher.enrollable(vectors)
        samples = replace(samples, vectors=vectors)
        people = histories(samples, usable)
        if len(people) < 2:
            raise InputError(
                f"A check needs two or more users whose samples are not empty, nor {UNUSUAL}."
            )
        groups = [
            x for x in dict.fromkeys(self.threshold.by + as_columns(by)) if x in samples.columns
        ]
        terms = quality_terms(matcher.quality, samples.columns, len(samples))

        def scores(attempts: Attempts) -> Floats:
            own = None if terms is None else terms[attempts.probe]
            return matcher.weights.scores(attempts.features, own)

        def accepts(attempts: Attempts) -> Flags:
            own = attempts.groups(samples, [x for x in self.threshold.by if x in groups])
            return self._judged(scores(attempts), attempts.count, own)[0]

        wanted = np.clip(REPLAYED_ERRORS / self.threshold.aim.per_comparison, *REPLAYED_TRIALS)
        found = replay(
            matcher.space,
            samples,
            [Life(rows[:1], rows[1:]) for rows in people],
            everyone := np.concatenate(people),
            each=int(np.ceil(wanted / len(everyone))),
            capacity=matcher.capacity,
            accepts=accepts,
            random=np.random.default_rng(whole("seed", seed)),
        )
        table = found.table(samples, scores(found), groups)
        return table.assign(model=table["model_subject"])

    def check(
        self,
        embeddings: Any,
        subjects: Any = None,
        *,
        columns: Any = None,
        by: By = None,
        seed: int = 0,
    ) -> Check:
        """Say whether the promise holds for later users, given their samples in recorded order.

        Include their rejected logins. The impostor trials are made here, from other users' samples.
        `columns` are as in `fit_verifier`, and `by` as in `Threshold.check`.
        """
        trials = self.trials(embeddings, subjects, columns=columns, by=by, seed=seed)
        return self.threshold.check(trials, by=by)

    def diagnose(self) -> Diagnosis:
        """Check the fit of the cuts, and say in plain sentences what to do about each finding."""
        return self.fcdt.diagnose()

    def to_arviz(self, *, seed: int = 0) -> "ArvizData":
        """The posterior of how the cut follows a template's samples, as in `Fcdt.to_arviz`."""
        return self.fcdt.to_arviz(seed=seed)

    def to_dict(self) -> dict[str, Any]:
        """The promise and what it costs, in JSON's types."""
        return self.threshold.to_dict() | {
            "metric": self.matcher.metric.name,
            "capacity": self.matcher.capacity,
            "quality": [covariate.name for covariate in self.matcher.quality],
            "poisoned_fmr": self.poisoned_fmr.to_dict(),
        }

    def save(self, path: FilePath) -> None:
        """Write one netCDF file for `bayesnorm.load`, which only its owner may read.

        It holds the cohort, which is a few hundred development embeddings, and no id or template.
        """
        settings: dict[str, Any] = {"calibration": self._calibration.tolist()}
        settings["poisoned_fmr"], groups = asdict(self.poisoned_fmr), {}
        settings["matcher"], groups["space"] = self.matcher.saved()
        for name, part in (("fcdt", self.fcdt), ("threshold", self.threshold)):
            settings[name], own = part.saved()
            groups |= {f"{name}/{key}": group for key, group in own.items()}
        storage.save(path, "verifier", settings, groups)

    @classmethod
    def restore(cls, settings: dict[str, Any], tree: Any) -> Self:
        rule, groups = settings["threshold"], tree["threshold"]
        lookup = GridLookup.restore(
            restore_raw_score(rule["raw_score"], groups), rule["lookup"], groups
        )
        return cls(
            Matcher.restore(settings["matcher"], tree["space"]),
            Fcdt.restore(settings["fcdt"], tree["fcdt"]),
            FcdtRule.restore(lookup, rule, groups),
            np.array(settings["calibration"]),
            Rate(**settings["poisoned_fmr"]),
        )

    def _one(self, probe: Any) -> np.ndarray:
        if len(vectors := self.matcher.prepared(probe)) > 1:
            raise InputError(f"Give one probe at a time, not {len(vectors):,}.")
        return vectors

    def _decided(
        self, template: Template, vectors: np.ndarray, columns: Mapping[str, Any]
    ) -> tuple[Flags, Floats]:
        matcher = self.matcher
        points = matcher.template_points(template), matcher.space.probe_points(vectors)
        count = min(template.samples, matcher.capacity)
        return self._judged(matcher.scores(*points, columns), count, columns)

    def _judged(
        self, scores: Floats, count: Any, columns: Mapping[str, Any]
    ) -> tuple[Flags, Floats]:
        """The decisions and LLRs, for templates of `count` samples."""
        accepted, llr = _decide(scores, self._by_count[count - 1].reshape(-1, 3), self._calibration)
        if columns:
            accepted = scores >= self._group_cuts(count, columns, len(scores))
        return accepted, llr

    def _group_cuts(self, count: Any, columns: Mapping[str, Any], probes: int) -> Floats:
        by, group = self.threshold.by, None
        known = [*by, "session", *(covariate.name for covariate in self.matcher.quality)]
        if unknown := [name for name in columns if name not in known]:
            raise InputError(f"This verifier was fitted with no column {some(unknown)}.")
        table = pd.DataFrame({x: np.broadcast_to(columns[x], probes) for x in by if x in columns})
        if by and has_columns(table, by):
            group = group_labels(table, by)
        return self.threshold.at(password_length=1, training_frames=count, group=group)

    @cached_property
    def _by_count(self) -> Floats:
        """For each number of samples: the strictest cut, and the LLR's slope and offset."""
        count = np.arange(1, self.matcher.capacity + 1)
        cuts = self.threshold.at(password_length=1, training_frames=count)
        return np.c_[cuts, np.c_[1 / count, 1 - 1 / count] @ self._calibration[:2]].copy()

    def _lines(self) -> list[str]:
        rule, stages = self.threshold, self.threshold.fnmr_by_stage.itertuples()
        return [
            f"Held-out FMR  {rule.fmr}, from {rule.units:,} people",
            f"Held-out FNMR {rule.fnmr}",
            "FNMR by a template's samples: "
            + ", ".join(f"{percent(x.fnmr)} at {x.frames_per_length:.0f}" for x in stages),
            f"A template poisoned to the limit admits {percent(self.poisoned_fmr.estimate)} of "
            "impostors.",
        ]

    def __repr__(self) -> str:
        return "\n  ".join([f"<Verifier> {self.threshold.promise}", *self._lines()])

    def _repr_html_(self) -> str:
        return as_html(self.threshold.promise, notes=self._lines())


def _as_template(template: AnyTemplate) -> Template:
    return template if isinstance(template, Template) else Template(template)


@jit
def _decide(scores: Floats, terms: Floats, calibration: Floats) -> tuple[Flags, Floats]:
    """`terms` are a cut, a slope and an offset: a row for each score, or one for all."""
    accepted, llr = np.empty(len(scores), np.bool_), np.empty(len(scores))
    for i, score in enumerate(scores):
        cut, slope, offset = terms[i % len(terms)]
        accepted[i], llr[i] = score >= cut, slope * score + offset
    level_in_place(llr, calibration[2, 0], calibration[2, 1])
    return accepted, np.where(np.isnan(scores), -np.inf, llr)
