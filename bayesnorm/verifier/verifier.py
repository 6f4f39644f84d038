"""The verifier that a login service holds, and its answers."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesnorm.arguments import FilePath, Flags, Floats, fraction, some, whole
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
from bayesnorm.thresholds.groups import By, as_columns, group_labels
from bayesnorm.thresholds.rates import Rate, percent
from bayesnorm.verifier.calibration import Calibration
from bayesnorm.verifier.matcher import UNUSUAL, Matcher
from bayesnorm.verifier.replay import Attempts, Life, evenly, histories, replay, trials_wanted
from bayesnorm.verifier.template import Template, absorbed

if TYPE_CHECKING:
    from bayesnorm.model.arviz import ArvizData

AnyTemplate = Template | bytes | bytearray | memoryview
_REMEMBERED_GROUPS = 2000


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
    calibration: Calibration
    fcdt: Fcdt
    threshold: FcdtRule
    poisoned_fmr: Rate
    _group_cuts: dict[Any, Floats] = field(default_factory=dict, init=False)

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
        vectors = evenly(vectors, matcher.capacity)
        mean = vectors.sum(axis=0) / len(vectors)
        return Template.of(matcher.metric.name, (mean, mean), (len(vectors), len(vectors)))

    def verify(self, template: AnyTemplate, probe: Any, **columns: Any) -> Decision:
        """Decide on one embedding, or on a row for each of several.

        `columns` give the probe's quality and group, under the names that they had in the fit.
        Quality changes the LLR alone. Without its group, a probe gets the strictest cut.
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
        if not hasattr(templates, "items"):
            raise InputError("Give the templates by id, as in {'ann': template}.")
        templates = dict(templates.items())
        if len(templates) > (gallery := self.threshold.gallery):
            raise InputError(
                f"The promise is for a search of {gallery:,} template{'s' * (gallery > 1)}, and "
                f"these are {len(templates):,}. Fit with gallery={len(templates)} or more."
            )
        matcher, vector = self.matcher, self._one(probe)
        if not templates:
            return Search(None, {})
        each = [*map(_as_template, templates.values())]
        points = np.concatenate([*map(matcher.template_points, each)])
        count = np.minimum([template.samples for template in each], matcher.capacity)
        accepted, llr = self._judged(matcher.scores(points, vector), count, columns)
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
        samples = replace(samples, vectors=matcher.prepared(samples.vectors))
        given, usual = ~np.isnan(samples.vectors[:, 0]), matcher.enrollable(samples.vectors)
        # A user who cannot enrol with any sample stays in, and all their logins count as rejected.
        shut_out = ~pd.Series(usual).groupby(samples.people("A check").codes).transform("any")
        if len(people := histories(samples, usual | (given & shut_out.to_numpy()))) < 2:
            raise InputError("A check needs the samples of two or more users.")
        groups = [x for x in self.threshold.by if x in samples.columns]

        def accepts(attempts: Attempts) -> Flags:
            scores = matcher.weights.scores(attempts.features)
            return self._judged(scores, attempts.count, attempts.groups(samples, groups))[0]

        wanted = trials_wanted(self.threshold.aim.per_comparison)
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
        # An empty sample is a failure to acquire, but an unusual one is this verifier's rejection.
        scores = matcher.weights.scores(found.features)
        scores[np.isnan(scores) & given[found.probe]] = self.threshold.lookup.floor - 1
        others = [x for x in as_columns(by) if x in samples.columns]
        table = found.table(samples, scores, [*dict.fromkeys(groups + others)])
        return table.assign(model=table["model_subject"]).reset_index(drop=True)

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
            "quality": [covariate.name for covariate in self.calibration.quality],
            "poisoned_fmr": self.poisoned_fmr.to_dict(),
        }

    def save(self, path: FilePath) -> None:
        """Write one netCDF file for `bayesnorm.load`, which only its owner may read.

        It holds the cohort, which is a few hundred development embeddings, and no id or template.
        """
        settings: dict[str, Any] = {"calibration": self.calibration.settings()}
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
            Calibration.restore(settings["calibration"]),
            Fcdt.restore(settings["fcdt"], tree["fcdt"]),
            FcdtRule.restore(lookup, rule, groups),
            Rate(**settings["poisoned_fmr"]),
        )

    def _one(self, probe: Any) -> np.ndarray:
        if len(vectors := self.matcher.prepared(probe)) > 1:
            raise InputError(f"Give one probe at a time, not {len(vectors):,}.")
        return vectors

    def _decided(
        self, template: Template, vectors: np.ndarray, columns: Mapping[str, Any]
    ) -> tuple[Flags, Floats]:
        scores = self.matcher.scores(self.matcher.template_points(template), vectors)
        return self._judged(scores, min(template.samples, self.matcher.capacity), columns)

    def _judged(
        self, scores: Floats, count: Any, columns: Mapping[str, Any]
    ) -> tuple[Flags, Floats]:
        """The decisions and LLRs, for templates of `count` samples."""
        terms = self._by_count[count - 1].reshape(-1, 3)
        if columns:
            terms = self._with_columns(terms, count, columns, len(scores))
        return _decide(scores, terms, *self.calibration.ends)

    def _with_columns(
        self, terms: Floats, count: Any, columns: Mapping[str, Any], size: int
    ) -> Floats:
        """The rows of `_by_count` for each of `size` probes, given their groups and quality."""
        by, quality = self.threshold.by, [covariate.name for covariate in self.calibration.quality]
        if unknown := [name for name in columns if name not in (*by, *quality, "session")]:
            raise InputError(f"This verifier was fitted with no column {some(unknown)}.")
        if uneven := [name for name, x in columns.items() if np.shape(x) not in ((), (size,))]:
            raise InputError(f"Give {some(uneven)} one value, or one for each probe.")
        terms, columns = (
            np.resize(terms, (size, 3)),
            {k: np.resize(x, size) for k, x in columns.items()},
        )
        if by and all(name in columns for name in by):
            groups = zip(*(columns[name].tolist() for name in by), strict=True)
            terms[:, 0] = np.array([*map(self._cuts_of, groups)])[np.arange(size), count - 1]
        if columns.keys() & quality:
            terms[:, 1:] = self.calibration.for_quality(terms[:, 1:], columns, size)
        return terms

    def _cuts_of(self, values: tuple[Any, ...] | None) -> Floats:
        """A group's cut for each number of samples. None gets the strictest."""
        if (cuts := self._group_cuts.get(values)) is None:
            rule, count = self.threshold, np.arange(1, self.matcher.capacity + 1)
            group = values and group_labels(pd.DataFrame([values], columns=rule.by), rule.by)
            cuts = rule.at(password_length=1, training_frames=count, group=group)
            if len(self._group_cuts) < _REMEMBERED_GROUPS:
                self._group_cuts[values] = cuts
        return cuts

    @cached_property
    def _by_count(self) -> Floats:
        """For each number of samples: the strictest cut, and the LLR's slope and offset."""
        count = np.arange(1, self.matcher.capacity + 1)
        return np.c_[self._cuts_of(None), self.calibration.by_count(count)].copy()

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
def _decide(scores: Floats, terms: Floats, low: float, high: float) -> tuple[Flags, Floats]:
    """`terms` are a cut, a slope and an offset: a row for each score, or one for all."""
    accepted, llr = np.empty(len(scores), np.bool_), np.empty(len(scores))
    for i, score in enumerate(scores):
        cut, slope, offset = terms[i % len(terms)]
        accepted[i], llr[i] = score >= cut, slope * score + offset
    level_in_place(llr, low, high)
    return accepted, np.where(np.isnan(scores), -np.inf, llr)
