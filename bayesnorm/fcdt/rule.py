"""An FCDT rule, and how it is set: one cut on held-out trials, and what the posterior adds."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from bayesnorm.arguments import Floats
from bayesnorm.data.columns import sizes_of
from bayesnorm.display import aligned
from bayesnorm.errors import InputError
from bayesnorm.fcdt import stages
from bayesnorm.fcdt.grid import paired, sizes
from bayesnorm.fcdt.lookup import GridLookup
from bayesnorm.fcdt.scorer import Surfaces
from bayesnorm.fcdt.surface import probit
from bayesnorm.fcdt.trials import UNSEEN
from bayesnorm.thresholds import wording
from bayesnorm.thresholds.baseline import Baseline, passing
from bayesnorm.thresholds.cuts import Aim, Cuts, find_cuts
from bayesnorm.thresholds.evidence import LABEL_OF, Evidence
from bayesnorm.thresholds.rates import percent, stated
from bayesnorm.thresholds.threshold import Threshold

_REFERENCE = 0.84  # the strictness that a fifth of impostor trials pass


@dataclass(frozen=True, eq=False, repr=False)
class FcdtRule(Threshold[GridLookup]):
    """A `Threshold` whose cuts follow a model's password length and training frames.

    `Fcdt.threshold` makes one. A table that has another site's rows is refused.

    Examples
    --------
    >>> rule = bn.fit_fcdt(adapting).threshold(fmr=0.05)
    >>> rule.accepts([99.0, -99.0], password_length=120, training_frames=1500).tolist()
    [True, False]
    """

    @property
    def level(self) -> str | None:
        """The security level, if the target was given as one."""
        return self._origin["level"]

    @property
    def site(self) -> str | None:
        """The site that it is for, if its fit has several."""
        return self._origin["site"]

    @property
    def fnmr_by_stage(self) -> pd.DataFrame:
        """The held-out FNMR at each `frames_per_length`, from `lower` to `upper`.

        Rows whose `cohort` is 0 are for the surface's rule. Any others are for enrolled models with
        a cohort of so many people at that stage.
        """
        return pd.DataFrame(self.lookup.findings.get("fnmr_by_stage"), columns=stages.FNMR_COLUMNS)

    @property
    def models(self) -> pd.DataFrame:
        """The models with thresholds of their own: `password_length`, and the `cohort` counted."""
        return self.lookup.models[["password_length", "cohort"]].copy()

    def at(
        self,
        *,
        password_length: ArrayLike,
        training_frames: ArrayLike,
        model: ArrayLike | None = None,
        group: ArrayLike | None = None,
    ) -> Floats:
        """The threshold: a float for single values, and otherwise a broadcast array.

        A `model` that is not enrolled gets the surface's threshold. With no `group`, or an unknown
        one, a rule by group gives its strictest.

        Raises
        ------
        OutOfRangeError
            If a size is more than twice beyond the calibrated range.
        """
        return self.lookup.at(*paired(password_length, training_frames, model, group))

    def table(
        self, *, password_length: ArrayLike | None = None, training_frames: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The rule as rows, for systems in other languages.

        By default the rows are the rule's own grid: interpolating it linearly in the logarithms of
        `password_length` and `frames_per_length` gives exactly `at`. Each enrolled `model` follows,
        at its own length. Given lengths and frames, there is a row for each of their combinations
        instead. A rule by group repeats all that for each `group`.
        """
        if password_length is None and training_frames is None:
            return self.lookup.exported()
        if password_length is None or training_frames is None:
            raise InputError("Give both password_length and training_frames, or neither.")
        asked = sizes(np.ravel(password_length)[:, None], np.ravel(training_frames))
        return self.lookup.exported(asked)

    def costs(self) -> list[str]:
        """What the rule costs genuine users, as lines of text."""
        if not self.fnmr:
            return [self.fnmr_basis or "FNMR is not known. Fit again to learn it."]
        columns: dict[str, dict[float, str]] = {}
        for row in self.fnmr_by_stage.itertuples():
            title = f"FNMR with a cohort of {row.cohort}" if row.cohort else "FNMR"
            cell = f"{percent(row.fnmr)} ({percent(row.lower)} to {percent(row.upper)})"
            columns.setdefault(title, {})[row.frames_per_length] = cell
        table = pd.DataFrame(columns).sort_index().fillna("")
        rows = [[f"{stage:g}", *cells] for stage, *cells in table.itertuples()]
        lines = aligned([["frames / length", *columns], *rows]).splitlines()
        return [f"Held-out FNMR {self.fnmr}", *lines]

    def __str__(self) -> str:
        return (
            f"FMR at most {stated(self.target or 0)}"
            + f" in {self.attempts} attempts" * (self.attempts > 1)
            + f" per search of {self.gallery:,} models" * (self.gallery > 1)
            + f" for each group by {' and '.join(self.by)}" * bool(self.by)
            + f" at {100 * self.confidence:g}% confidence"
            + (f" at site {self.site!r}" if self.site else "")
            + " among the same people" * (self.unit == "models")
            + f", {'extrapolated ' * self.extrapolated}from {self.units:,} {self.unit}"
            + (f"; FNMR {percent(self.fnmr.estimate)}" if self.fnmr else "")
            + " with no cohort" * bool(self.fnmr and len(self.models))
        )

    def __repr__(self) -> str:
        return f"<FcdtRule: {self}>"

    def _lines(self) -> list[str]:
        decision = f"Accept if {self.lookup.accept_if}; {len(self.models):,} enrolled models"
        return [decision, *super()._lines(), *self.costs()[1:]]


def set_rule(
    surfaces: Surfaces, site: str, aim: Aim, design: dict[str, bool], level: str | None
) -> FcdtRule:
    """The rule for the surface named `site`. `design` is what `Evidence.assuming` takes."""
    if site == UNSEEN and design["same_people"]:
        raise InputError("An unseen site has other people. Name a site, or drop same_people.")
    evidence, scorer = surfaces.evidence.assuming(**design), surfaces.scorer(site)
    cuts = find_cuts(evidence, aim)
    grid, axes = scorer.grid, surfaces.axes
    caution = _caution(surfaces, site, evidence, aim, cuts)
    layers = [
        np.maximum(grid.upper(grid.centre(cut) + caution, aim.confidence), axes.floor)
        for cut in (*cuts.by_group.values(), cuts.value)
    ]
    own = _own_trials(surfaces, site, evidence)
    references = [_REFERENCE, own.quantile(0.5, "fnmr") if own.has("fnmr") else _REFERENCE]
    lookup = GridLookup.of(
        scorer.raw_score,
        scorer.table(np.array(layers)),
        scorer.table(np.array([grid.centre(value) for value in references])),
        floor=axes.raw(axes.floor, surfaces.axis.distance),
        by=aim.by,
        groups=tuple(cuts.by_group),
        site=site,
        other_sites=tuple(name for name in surfaces.measured if name != site),
    )
    shares = {
        label: passing(own, value, about)
        for (about, label), value in zip(LABEL_OF.items(), references, strict=True)
        if own.has(about) and site != UNSEEN
    }
    margins = evidence.with_values(evidence.value - cuts.of(evidence, aim.by))
    baseline = Baseline.of(own, "fmr", {}, shares).without_models(own)
    if surfaces.keeps_scores:
        margins = lookup.held_out_margins(own, scorer)
        trend = stages.Trend.of(own.with_values(own.value - _REFERENCE))
        findings = {"fnmr_by_stage": stages.fnmr_by_stage(margins, aim), "trend": trend}
        lookup = replace(lookup, findings=findings)
    origin = {
        "population": surfaces.fingerprint,
        "level": level,
        "site": site if surfaces.pooled else None,
    }
    parts = aim, cuts, lookup, baseline
    return FcdtRule.of(margins, *parts, origin=origin, fnmr_basis=_fnmr_basis(margins, site))


def _own_trials(surfaces: Surfaces, site: str, evidence: Evidence) -> Evidence:
    """The trials that a site's rule is judged on, valued about the surface that it is set on."""
    if not surfaces.pooled:
        return evidence
    scorer = surfaces.scorer(site)
    design = {name: getattr(evidence, name) for name in ("assume_independent", "same_people")}
    own = scorer.held_out().assuming(**design)
    if not surfaces.keeps_scores:
        return own
    return own.with_values(scorer.strictness(own.score, *sizes_of(own.columns)))


def _caution(surfaces: Surfaces, site: str, evidence: Evidence, aim: Aim, cuts: Cuts) -> Floats:
    """How far above the counted cut each node must lie.

    The held-out trials answer for the average model. The posterior adds how the surface's shape,
    and a site's level, may differ with other people.
    """
    grid, target = surfaces.scorer(site).grid, aim.per_model
    counted = grid.centre(cuts.value)
    if evidence.same_people and not surfaces.pooled:
        return np.zeros_like(counted)
    value = probit(target)
    if aim.by or aim.attempts > 1:
        value += cuts.value - evidence.cut(target, aim.confidence, extrapolate=True)
    # Half of the chance of a miss goes to the site's level, and half to its shape.
    bound = (1 + aim.confidence) / 2 if surfaces.pooled else aim.confidence
    least = np.maximum(counted, grid.quantiles(value, [bound])[0])
    if site == UNSEEN:
        least = least + max(_next_site(surfaces, value, aim.confidence) - least.mean(), 0)
    elif surfaces.pooled:
        own = _own_trials(surfaces, site, evidence)
        if own.supports(target, aim.confidence):
            cut = own.cut(target, aim.confidence) + value - probit(target)
            least = np.maximum(least, grid.centre(cut))
    return least - counted


def _next_site(surfaces: Surfaces, value: float, confidence: float) -> float:
    """Student's prediction bound on a new site's mean threshold, which owes nothing to a prior."""
    means = [surfaces.scorer(name).grid.centre(value).mean() for name in surfaces.measured]
    spread = np.std(means, ddof=1) * np.sqrt(1 + 1 / len(means))
    return float(np.mean(means) + stdtrit(len(means) - 1, confidence) * spread)


def _fnmr_basis(margins: Evidence, site: str) -> str:
    if not margins.has("fnmr"):
        return "FNMR is not known, as the fit holds no genuine trials. Fit with some to learn it."
    where = " of the known sites" * (site == UNSEEN)
    basis = f"FNMR rests on the development's genuine trials{where}, which are not fitted."
    return f"{basis} {wording.drift_allowance(margins.drift)}" if margins.drift else basis
