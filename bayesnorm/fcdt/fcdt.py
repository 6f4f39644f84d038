"""Fitting the threshold surface, and asking it for bands and rules."""

from dataclasses import dataclass, field, replace
from secrets import token_hex
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesnorm.arguments import FilePath, as_confidence, fraction, some, whole
from bayesnorm.data.axis import Axis
from bayesnorm.data.records import hashed
from bayesnorm.display import as_html
from bayesnorm.errors import InputError, InsufficientDataError, UnknownModelError
from bayesnorm.fcdt import fit
from bayesnorm.fcdt.cohorts import Cohorts
from bayesnorm.fcdt.diagnosis import diagnose
from bayesnorm.fcdt.grid import paired
from bayesnorm.fcdt.measure import ROLES
from bayesnorm.fcdt.rule import FcdtRule, set_rule
from bayesnorm.fcdt.scorer import Surfaces, SurfaceScorer
from bayesnorm.fcdt.surface import probit
from bayesnorm.io import storage
from bayesnorm.model.diagnosis import Diagnosis
from bayesnorm.thresholds.cuts import Aim
from bayesnorm.thresholds.groups import By, as_columns
from bayesnorm.thresholds.rates import Band, target_of
from bayesnorm.trials.ids import id_index

if TYPE_CHECKING:
    from bayesnorm.model.arviz import ArvizData


def fit_fcdt(
    trials: Any,
    *,
    seed: int = 0,
    distance: bool = False,
    bounds: tuple[float, float] | None = None,
    assume_independent: bool = False,
    chains: int | None = None,
    target_accept: float | None = None,
    progress: bool = False,
) -> "Fcdt":
    """Learn how the threshold for a target FMR moves with password length and training frames.

    Parameters
    ----------
    trials
        Raw scores with `password_length`, `training_frames` and `probe_subject`, from models at
        each stage of adaptation. Impostor trials are fitted, and genuine ones give a rule's FNMR.
        For several databases of one matcher, add a `site` column or pass a dict of site names to
        trials.
    distance
        Whether lower scores are more genuine.
    bounds
        The scores' possible range. A score outside it is a failure, and is never accepted.
    assume_independent
        Whether, where `probe_subject` is missing, every trial is by another impostor.
    seed, chains, target_accept, progress
        The sampler's seed, its number of chains (4), its first target acceptance rate (0.8, or
        0.95 for several sites), and whether to show its progress.

    Examples
    --------
    >>> rule = bn.fit_fcdt(adapting).threshold(fmr=0.05)
    >>> bool(rule.accepts(99.0, password_length=120, training_frames=1500))
    True
    """
    sampling = fit.Sampling(seed, chains, target_accept, progress)
    return Fcdt(fit.fit(trials, Axis(bool(distance), bounds), sampling), bool(assume_independent))


@dataclass(frozen=True, eq=False, repr=False)
class Fcdt:
    """A fitted threshold surface, and the models enrolled on it. `fit_fcdt` makes one."""

    surfaces: Surfaces
    assume_independent: bool
    cohorts: Cohorts = field(default_factory=Cohorts)
    last_erasure: str | None = None  # a random mark, by which a rule notices `drop`
    _seen: storage.Revisions = field(default_factory=dict)

    def __repr__(self) -> str:
        sites = f", {len(self.sites)} sites" * (len(self.sites) > 1)
        enrolled = f", {len(self.models):,} enrolled" * bool(len(self.models))
        trials = self.provenance["impostor_trials"]
        return (
            f"<Fcdt: {trials:,} impostor trials{sites}, {len(self.terms)} coefficients{enrolled}>"
        )

    def _repr_html_(self) -> str:
        lengths, ratios = (f"{low:.4g} to {high:.4g}" for low, high in self.calibrated.values())
        facts = {
            "Impostor trials": f"{self.provenance['impostor_trials']:,}",
            "Sites": some(self.sites, 20) if len(self.sites) > 1 else None,
            "Password lengths": lengths,
            "Frames per length": ratios,
            "Terms": ", ".join(self.terms),
            "Enrolled models": f"{len(self.models):,}",
        }
        notes = [finding.message for finding in self.diagnose().findings]
        return as_html("FCDT threshold surface", facts, notes=notes)

    @property
    def distance(self) -> bool:
        return self.surfaces.axis.distance

    @property
    def idata(self) -> "ArvizData":
        """The posterior in ArviZ's own type, in units of the impostor scores' spread."""
        from bayesnorm.model.arviz import as_arviz

        return as_arviz(self.surfaces.idata)

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(self.surfaces.measured)

    @property
    def models(self) -> pd.Index:
        """The ids of the enrolled models."""
        return self.cohorts.models

    @property
    def fingerprint(self) -> str:
        """A hash of the surface, which tells this fit from any other. Enrolment leaves it alone."""
        return self.surfaces.fingerprint

    @property
    def provenance(self) -> dict[str, Any]:
        """What the fit was made from, in JSON's types."""
        summaries = [site.summary for site in self.surfaces.measured.values()]
        return {
            "population": self.fingerprint,
            "sites": list(self.sites),
            "impostor_trials": sum(int(summary["trials"]) for summary in summaries),
            "people": sum(int(summary["people"]) for summary in summaries),
            "enrolled_models": len(self.models),
            "distance": self.distance,
            "bounds": self.surfaces.axis.bounds,
            "placeholders": list(self.surfaces.axis.placeholders),
        } | ({"last_erasure": self.last_erasure} if self.last_erasure else {})

    @property
    def terms(self) -> tuple[str, ...]:
        """The coefficients that the data could identify."""
        return tuple(self.surfaces.idata["posterior"]["term"].to_numpy().tolist())

    @property
    def bins(self) -> pd.DataFrame:
        """The paper's points: each bin's mean sizes, and its empirical threshold for some FMRs."""
        parts = {name: site.bins.to_dataframe() for name, site in self.surfaces.measured.items()}
        rows = pd.concat(parts, names=["site"]).dropna().reset_index()
        return rows[["site", "fmr"]].assign(
            password_length=np.exp(rows["x"]),
            training_frames=np.exp(rows["x"] + rows["y"]),
            threshold=self.surfaces.axes.raw(rows["height"], self.distance),
        )

    @property
    def calibrated(self) -> dict[str, tuple[float, float]]:
        """The range of password lengths, and of training frames over password length."""
        axes = self.surfaces.axes
        spans = {"password_length": axes.lengths, "frames_per_length": axes.ratios}
        return {name: tuple(np.exp(span).round(9).tolist()) for name, span in spans.items()}

    def band(
        self,
        fmr: float | None = None,
        *,
        password_length: ArrayLike,
        training_frames: ArrayLike,
        prob: float = 0.9,
        level: str | None = None,
        site: str | None = None,
        assume_independent: bool = False,
    ) -> Band:
        """Where the threshold lies that gives exactly this FMR. To deploy one, use `threshold`.

        Parameters
        ----------
        fmr, level
            The target, as a fraction or as the name of a security level.
        password_length, training_frames
            Numbers or arrays, which broadcast.
        prob
            The central interval's probability.
        site
            One of `sites`. If there are several, the default is a site that was never seen.
        """
        target, tail = _target(fmr, level), (1 - fraction("prob", prob)) / 2
        independent = assume_independent or self.assume_independent
        # This refuses a target that no trial bears on.
        self.surfaces.evidence.assuming(assume_independent=independent).cut(target, 0.5)
        scorer, sizes = self.scorer(site), paired(password_length, training_frames)
        grid = scorer.grid
        low, middle, high = grid.quantiles(probit(target), [tail, 0.5, 1 - tail])
        edges = grid.lower(low, 1 - tail), grid.upper(middle, 0.5), grid.upper(high, 1 - tail)
        found = [scorer.table(edge).at(*sizes) for edge in edges]
        return Band(*(found[::-1] if self.distance else found))

    def threshold(
        self,
        fmr: float | None = None,
        *,
        confidence: float = 0.95,
        level: str | None = None,
        site: str | None = None,
        by: By = None,
        one_cut: bool = False,
        attempts: int = 1,
        gallery: int = 1,
        same_people: bool = False,
        extrapolate: bool = False,
        assume_independent: bool = False,
    ) -> FcdtRule:
        """A rule whose FMR on new people is at most the target, with one-sided `confidence`.

        Models that are enrolled get thresholds of their own.

        Parameters
        ----------
        fmr, level
            The target, as a fraction or as the name of a security level.
        site
            One of `sites`. If there are several, the default is a site that was never seen.
        by, one_cut
            Columns whose groups must each meet the target, and whether all get the strictest rule.
        attempts, gallery
            How many tries a login allows, and how many models a search may try. The target is then
            for all of them together.
        same_people
            Whether the calibration's people are all who will ever enrol or try, as in a household.
            The promise is then about their new passwords, and says nothing about strangers.
        extrapolate
            Whether to answer a target that the people are too few for, by extending the tail.

        Raises
        ------
        InsufficientDataError
            If the data cannot support the target. It says what they do support.
        """
        promise = "fmr", _target(fmr, level), as_confidence(confidence)
        scope = as_columns(by), bool(one_cut), whole("attempts", attempts, least=1)
        aim = Aim(*promise, *scope, bool(extrapolate), whole("gallery", gallery, least=1))  # type: ignore[arg-type]
        design = {
            "assume_independent": bool(assume_independent or self.assume_independent),
            "same_people": bool(same_people),
        }
        try:
            rule = set_rule(self.surfaces, self.surfaces.name(site), aim, design, level)
        except InsufficientDataError as refusal:
            advice = " If nobody else will ever try, pass same_people=True (--same-people)."
            refusal.args = (f"{refusal}{advice * (refusal.unit == 'people')}",)
            raise
        return rule.extend(self)

    def enroll(self, trials: Any, *, site: str | None = None, replace: bool = False) -> Self:
        """A new fit that knows these models' own impostor scores. Nothing is sampled.

        Parameters
        ----------
        trials
            Scores of a cohort of other people against each model, at any stages of adaptation, with
            `password_length`, `training_frames` and `probe_subject`. They take the place of a
            model's earlier scores at the same stage. Genuine trials are ignored.
        site
            Where the models are, if the fit has several sites and the trials no `site` column.
        replace
            Whether to forget all of these models' earlier scores, as a retrained template needs.

        Examples
        --------
        >>> fcdt = bn.fit_fcdt(adapting)
        >>> cohort_scores = adapting[adapting.model == adapting.model[0]].assign(model="new")
        >>> rule = fcdt.threshold(fmr=0.05).extend(fcdt.enroll(cohort_scores))
        >>> rule.models.index.tolist()
        ['new']
        """
        given = trials, site, self.assume_independent, replace
        return self._with(*fit.enrolled(self.surfaces, self.cohorts, *given))

    def drop(self, ids: ArrayLike | set[str]) -> Self:
        """A new fit from which these models or people are erased, enrolled or of the development.

        The surface stays as it is. Extend your rules afterwards: each then keeps only the models
        that this fit has.
        """
        keys, sites = hashed(names := id_index(ids)), self.surfaces.measured
        held = [site.residuals[role].to_numpy() for site in sites.values() for role in ROLES]
        held += [self.cohorts.rows[role].to_numpy() for role in ("model_hash", "owner")]
        if len(unknown := names[~np.isin(keys, np.concatenate([*held, self.cohorts.forgotten]))]):
            raise UnknownModelError(f"This fit has no model or person {some(unknown)}.")
        surfaces = self.surfaces
        if any(site.involving(keys).any() for site in sites.values()):
            surfaces = replace(
                surfaces, measured={n: site.without(keys) for n, site in sites.items()}
            )
        return replace(
            self._with(surfaces, self.cohorts.without_ids(keys)), last_erasure=token_hex(8)
        )

    def add_site(
        self,
        name: str,
        trials: Any,
        *,
        seed: int = 0,
        chains: int | None = None,
        target_accept: float | None = None,
        progress: bool = False,
    ) -> Self:
        """A new fit that also knows the site `name`, from a sample of its impostor trials.

        The sample may be small, and of freshly enrolled models only: what it does not show is
        borrowed from the other sites. The calibrated range stays as it is.
        """
        sampling = fit.Sampling(seed, chains, target_accept, progress)
        surfaces = fit.with_site(self.surfaces, str(name), trials, sampling)
        return self._with(surfaces, self.cohorts)

    def diagnose(self) -> Diagnosis:
        """Check the fit, and say in plain sentences what to do about each finding."""
        return diagnose(self.surfaces)

    def to_arviz(self, *, seed: int = 0) -> "ArvizData":
        """The posterior, with every group that ArviZ's checks and comparisons need.

        What is observed is each site's `estimate` of the coefficients, and the `misfit` of each of
        its quantiles. The unit of `log_likelihood` is the quantile, with an equal share of its
        site's estimate. `seed` is that of the prior and predictive draws.
        """
        from bayesnorm.model.arviz import as_arviz
        from bayesnorm.model.surface import groups

        surfaces = self.surfaces
        data = fit.observed(surfaces.measured, surfaces.axes)
        more = groups(surfaces.idata["posterior"].to_dataset(), data, whole("seed", seed))
        return as_arviz(surfaces.idata, more)

    def scorer(self, site: str | None = None) -> SurfaceScorer:
        """One site's surface, with its held-out trials; for an unseen site, those of all."""
        return self.surfaces.scorer(self.surfaces.name(site))

    def save(self, path: FilePath) -> None:
        """Write a netCDF file for `bayesnorm.load`, which only its owner may read."""
        storage.save(path, "fcdt", *self.saved(), seen=self._seen, lost=self._lost_from)

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings and groups that `restore` reads."""
        settings, groups = self.surfaces.saved()
        settings |= {name: getattr(self, name) for name in ("assume_independent", "last_erasure")}
        return settings, groups | self.cohorts.saved()

    @classmethod
    def restore(cls, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        surfaces = Surfaces.restore(settings, tree)
        return cls(
            surfaces,
            settings["assume_independent"],
            Cohorts.restore(tree),
            settings["last_erasure"],
        )

    def _with(self, surfaces: Surfaces, cohorts: Cohorts) -> Self:
        return replace(self, surfaces=surfaces, cohorts=cohorts, _seen=dict(self._seen))

    def _lost_from(self, old: Any, descends: bool) -> str | None:
        """What saving this over the `old` file would lose, as `storage.save` asks."""
        if descends or "cohorts" not in old:
            return None
        kept = np.isin(old["cohorts/stage_key"], self.cohorts.rows["stage_key"])
        return None if kept.all() else "later enrolments"


def _target(fmr: float | None, level: str | None) -> float:
    if (target := target_of(fmr, level)) > 0.5:
        raise InputError(f"FCDT models targets up to 50%, not fmr={target:g} (0.01 is 1%).")
    return target
