"""A threshold, its promise, and all that is needed to deploy, audit and check it."""

from copy import deepcopy
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Generic, Protocol, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesnorm import constants
from bayesnorm.arguments import FilePath, Flags, Floats, some, whole
from bayesnorm.data.columns import are_scores, read_log, read_table, reading_systems
from bayesnorm.data.moments import LABELS
from bayesnorm.data.partitions import by_partition, is_dask
from bayesnorm.data.roster import Unknown, require_choice
from bayesnorm.display import as_html
from bayesnorm.errors import InputError
from bayesnorm.io import storage
from bayesnorm.io.onnx import Graph
from bayesnorm.thresholds import later_users, wording
from bayesnorm.thresholds.baseline import Baseline
from bayesnorm.thresholds.check import Check, check
from bayesnorm.thresholds.cuts import Aim, Cuts
from bayesnorm.thresholds.evidence import About, Evidence, transactions
from bayesnorm.thresholds.groups import By, as_columns
from bayesnorm.thresholds.lookup import AnyLookup, Context, Promise
from bayesnorm.thresholds.margins import LARGEST, centred
from bayesnorm.thresholds.rates import Band, Rate
from bayesnorm.trials import write_table


class Fit(Protocol):
    """A normaliser or an FCDT fit."""

    @property
    def provenance(self) -> dict[str, Any]:
        """Its `population` is a hash of all that the fit's models share."""


@dataclass(frozen=True, eq=False, repr=False)
class Threshold(Generic[AnyLookup]):
    """A promise about an error rate, and the cuts on raw scores that keep it.

    The `threshold` method of every fit gives one. A normaliser's can also list its cuts by model
    (`ModelThreshold`), and an FCDT fit's by password length and training frames (`FcdtRule`).

    Attributes
    ----------
    unit, units
        The unit of evidence, and how many there were. It is "people"; or "trials" if the impostors
        were unknown; or "models" if the promise is about the same people.
    fmr, fnmr
        The held-out development rates per attempt. `fnmr_basis` says what the second rests on.
    transactions
        The same two per transaction, where the development trials could show them.

    Examples
    --------
    >>> threshold = norm.threshold(fmr=0.05)
    >>> threshold.accepts([9.0, 0.0], "user07").tolist()
    [True, False]
    >>> threshold.check(later).verdict
    'held'
    """

    aim: Aim
    cuts: Cuts
    lookup: AnyLookup
    baseline: Baseline
    unit: str
    units: int
    fmr: Rate | None
    fnmr: Rate | None
    transactions: dict[About, Rate]
    fnmr_basis: str
    _assumptions: tuple[str, ...]
    _origin: dict[str, Any]

    @classmethod
    def of(
        cls,
        margins: Evidence,
        aim: Aim,
        cuts: Cuts,
        lookup: AnyLookup,
        baseline: Baseline,
        *,
        origin: dict[str, Any],
        fnmr_basis: str = "",
    ) -> Self:
        """A threshold, given the held-out trials valued by their `margins` over its cuts."""
        prob = 2 * aim.confidence - 1
        rates = margins.rates(0, prob)
        logins = transactions(margins, aim.attempts).rates(0, prob) if aim.attempts > 1 else {}
        promised = rates if aim.attempts == 1 else logins
        if aim.target and not cuts.extrapolated and (rate := promised.get(aim.about)):
            # The cut was chosen so that the target is itself a bound.
            upper = max(min(rate.upper, aim.per_model), rate.estimate)
            promised[aim.about] = replace(rate, upper=upper)
        fmr, origin = rates["fmr"], origin | {"constants": constants.recorded()}
        sentences = tuple(wording.assumptions(aim, cuts, margins, fmr))
        measured = fmr.unit, fmr.units, fmr, rates.get("fnmr"), logins, fnmr_basis
        return cls(aim, cuts, lookup, baseline, *measured, sentences, origin)

    @property
    def about(self) -> About:
        """The rate that the promise is about."""
        return self.aim.about

    @property
    def target(self) -> float | None:
        """The highest rate promised. A Bayes threshold has none."""
        return self.aim.target

    @property
    def confidence(self) -> float:
        return self.aim.confidence

    @property
    def value(self) -> float:
        """The cut on the fit's common scale, such as the LLR.

        With groups it is the highest of their cuts. Decide with `accepts`, not with this.
        """
        return self.cuts.value

    @property
    def band(self) -> Band | None:
        """Where one cut for all fitted models gives the target exactly, on the scale of `value`.

        Each end holds with the threshold's confidence, and the promise takes the safe one. A narrow
        band means that a larger study would gain little. A Bayes threshold has none.
        """
        return self.cuts.band

    @property
    def extrapolated(self) -> bool:
        """Whether the promise rests on an assumed tail."""
        return self.cuts.extrapolated

    @property
    def by(self) -> tuple[str, ...]:
        """The columns whose groups each have the promise."""
        return self.aim.by

    @property
    def attempts(self) -> int:
        """The attempts of a transaction that the target allows for."""
        return self.aim.attempts

    @property
    def gallery(self) -> int:
        """The models of a search that the target allows for."""
        return self.aim.gallery

    @property
    def distance(self) -> bool:
        return self.lookup.axis.distance

    @property
    def systems(self) -> tuple[str, ...]:
        """The score columns that it decides on."""
        return self.lookup.raw_score.systems

    @property
    def promise(self) -> str:
        """The claim, as a sentence."""
        return wording.promise(self.aim, self.cuts)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the promise takes for granted, and whom it leaves out."""
        return tuple(dict.fromkeys([*self._assumptions, *self.lookup.notes()]))

    @property
    def origin(self) -> str:
        """The hash by which it knows the fit that it was set on."""
        return self._origin["population"]

    @property
    def provenance(self) -> dict[str, Any]:
        """What this was made from, and the constants that its confidence rests on."""
        return deepcopy(self._origin) | {"unit_of_evidence": self.unit}

    def accepts(
        self,
        scores: Any,
        models: ArrayLike | None = None,
        *,
        unknown: Unknown = "error",
        **columns: Any,
    ) -> Flags:
        """Whether each trial is accepted. One with no score, or with a failure's code, never is.

        Parameters
        ----------
        scores, models
            Raw scores and their models' ids; or a table of trials alone, which needs no labels.
            With a cohort, covariates or several systems, only a table.
        unknown
            "average" gives a model that was never enrolled the cut for a user with no trials. An
            FCDT rule has a cut for every model anyway.
        columns
            For an FCDT rule that is given raw scores, the keywords of its `at`.
        """
        if is_dask(scores):
            return by_partition(self.accepts, scores, models, bool, unknown=unknown, **columns)
        if models is not None or columns or are_scores(scores):
            return self.lookup.accepts(scores, models, unknown, **columns)
        table = read_table(scores, self.systems, labelled=False)
        margins = self._margins(self.lookup.raw_score.scored(table, "average"), unknown)
        self.lookup.raw_score.require_fitted_conditions(table)
        return margins >= 0

    def margins(self, trials: Any, *, unknown: Unknown = "error") -> Floats:
        """How far each trial of a table lies on the accepted side of its cut. A failure is NaN."""
        table = read_table(trials, self.systems, labelled=False)
        return self._margins(self.lookup.raw_score.scored(table, "average"), unknown)

    def check(
        self,
        trials: Any,
        *,
        by: By = None,
        unknown: Unknown | None = None,
        attempts: int | None = None,
        assume_independent: bool | None = None,
    ) -> Check:
        """Say whether the promise held on later trials, and whether their scores have shifted.

        Parameters
        ----------
        trials
            With both classes, with one, or a log with no labels. Only impostor trials can give a
            verdict on FMR.
        by
            Columns whose groups get rates of their own.
        unknown
            As in `accepts`. By default, the rows of models that the threshold does not have, such
            as deleted users', are set aside and counted.
        attempts, assume_independent
            The attempts of a transaction, for `far` and `frr`; and whether unknown impostors are
            all different people. Both default to what the threshold was set with.
        """
        log = read_log(trials, **reading_systems(self.systems))
        known = np.ones(len(log), bool) if unknown else self.lookup.covers(log)
        if known.any() and not known.all():
            log = log[known].reset_index(drop=True)
        labelled = "label" in log
        evidence, context = self._examined(log, unknown or "error", assume_independent)
        attempts = self.aim.attempts if attempts is None else whole("attempts", attempts, least=1)
        return check(
            evidence,
            context,
            self.baseline,
            self.aim,
            own_shifts=self.lookup.shifts(evidence),
            by=as_columns(by),
            attempts=attempts,
            unpromised=self.cuts.small,
            labelled=labelled,
            set_aside=int((~known).sum()),
        )

    def evidence(
        self, trials: Any, *, unknown: Unknown = "error", assume_independent: bool | None = None
    ) -> Evidence:
        """Later trials as `check` counts them: each is valued by its margin over its cut."""
        log = read_log(trials, **reading_systems(self.systems))
        return centred(self._examined(log, unknown, assume_independent)[0])

    def extend(self, fit: Fit) -> Self:
        """Cover the models of this threshold's own fit, after `enroll` or `drop`.

        Unchanged models keep their cuts. A new or changed one gets the cut for what it brings: a
        full enrolment, cohort scores alone, or too little to count on. The promise is then also
        about such later users on average. Of anyone who was dropped, nothing is kept.

        Raises
        ------
        InsufficientDataError
            If the development data support the target for none of the new models.
        """
        erasure = self._provenance_of(fit).get("last_erasure")
        erased = erasure not in (None, self._origin.get("last_erasure"))
        promise = Promise(self.aim, self.cuts, self.unit)
        lookup, seen = later_users.extended(
            self.lookup, self.baseline.seen, fit, promise, erased=erased
        )
        baseline, origin = replace(self.baseline, seen=seen), self._origin
        if erased:
            baseline = baseline.within(self.lookup.enrolled_of(fit))
            origin = origin | {"last_erasure": erasure}
        return replace(self, lookup=lookup, baseline=baseline, _origin=origin)

    def require_fit(self, fit: Fit) -> None:
        """Refuse a fit that this was not set on, or whose models or failure codes have changed."""
        self._provenance_of(fit)
        enrolled = self.lookup.enrolled_of(fit)
        rows, changed = later_users.changes(self.lookup.models, enrolled)
        if len(stale := enrolled.models[changed & (rows >= 0)]):
            raise InputError(
                f"Model {some(stale, 3)} has been enrolled again since this threshold was set. "
                "Cover it with threshold.extend(fit) (--extend)."
            )
        if codes := enrolled.raw_score.codes - self.lookup.raw_score.codes:
            raise InputError(
                f"The fit has learned the failure code {min(codes)[1]:g} since this threshold was "
                "set. Pass it on with threshold.extend(fit) (--extend)."
            )

    def to_csv(self, path: FilePath) -> None:
        """Write the cuts as CSV, or as TSV or Parquet if the path ends so.

        A login in any language is then one look-up and one comparison.
        """
        write_table(self.lookup.exported(), path, private=False)

    def to_onnx(self, path: FilePath, *, unknown: Unknown = "error") -> None:
        """Write the whole decision as an ONNX graph, for ONNX Runtime in any language.

        Its inputs are vectors with an entry for each trial, named as the columns of a table are:
        numbers as float64 with NaN for none, and `model` and other text with "" for none. A promise
        `by` groups adds `group`. Its outputs are `accepted`, and the `margin` by
        which each trial clears its cut. It needs `bayesnorm[onnx]`.

        A graph cannot raise an error, so it rejects a trial that `accepts` would refuse. That
        includes a model that was never enrolled, unless `unknown` is "average".
        """
        require_choice(unknown)
        score, limit, known = self.lookup.as_onnx(graph := Graph(), unknown)
        margin = known.choose((score - limit) * float(self.lookup.axis.sign), np.nan)
        graph.write(
            path, {"accepted": (margin >= 0.0, bool), "margin": (margin, float)}, self.promise
        )

    def to_dict(self) -> dict[str, Any]:
        """All but the cuts themselves, in JSON's types."""
        names = "promise about target confidence extrapolated distance fnmr_basis assumptions"
        plain = {
            name: getattr(self, name)
            for name in (*names.split(), "provenance", "by", "attempts", "gallery")
        }
        return plain | {
            "value": None if np.isnan(self.value) else self.value,
            "band": self.band and self.band._asdict(),
            "fmr": self.fmr and self.fmr.to_dict(),
            "fnmr": self.fnmr and self.fnmr.to_dict(),
            "transactions": {about: rate.to_dict() for about, rate in self.transactions.items()},
            "one_cut": self.aim.one_cut,
            "groups": dict(self.cuts.by_group),
            "small_groups": self.cuts.small,
            **self.lookup.to_dict(),
        }

    def save(self, path: FilePath) -> None:
        """Write one netCDF file, atomically, that `bayesnorm.load` opens.

        It holds development scores, by which `check` knows them again, but not who gave them.
        """
        storage.save(path, self.lookup.kind, *self.saved(), private=False)

    def saved(self) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
        """The settings and groups that `restore` reads."""
        settings = {item.name.lstrip("_"): getattr(self, item.name) for item in fields(self)}
        settings |= {x: settings[x] and asdict(settings[x]) for x in ("aim", "cuts", "fmr", "fnmr")}
        settings["transactions"] = {about: asdict(x) for about, x in self.transactions.items()}
        settings["lookup"], groups = self.lookup.saved()
        settings["baseline"], groups["baseline"] = self.baseline.saved()
        settings["raw_score"], more = self.lookup.raw_score.saved()
        return settings, groups | more

    @classmethod
    def restore(cls, lookup: AnyLookup, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        return cls(
            Aim.restore(settings["aim"]),
            Cuts.restore(settings["cuts"]),
            lookup,
            Baseline.restore(settings["baseline"], tree["baseline"]),
            settings["unit"],
            settings["units"],
            settings["fmr"] and Rate(**settings["fmr"]),
            settings["fnmr"] and Rate(**settings["fnmr"]),
            {about: Rate(**rate) for about, rate in settings["transactions"].items()},
            settings["fnmr_basis"],
            tuple(settings["assumptions"]),
            settings["origin"],
        )

    def _examined(
        self, trials: pd.DataFrame, unknown: Unknown, assume_independent: bool | None
    ) -> tuple[Evidence, Context]:
        if "label" not in trials:
            trials["label"] = pd.Categorical.from_codes(np.ones(len(trials), np.int8), LABELS)
        trials = self.lookup.raw_score.scored(trials, "average")
        margins = np.clip(self._margins(trials, unknown), -LARGEST, LARGEST)
        context = self.lookup.context(trials, unknown)
        if self.fnmr:
            context = context._replace(
                highest_fnmr=self.lookup.highest_fnmr(trials, self.fnmr.upper)
            )
        independent = self.unit == "trials" if assume_independent is None else assume_independent
        evidence = Evidence.of(trials, margins, context.reference).assuming(
            assume_independent=independent, models_sampled=bool(context.newcomer.any())
        )
        return evidence, context

    def _margins(self, scored: pd.DataFrame, unknown: Unknown) -> Floats:
        axis, limits = self.lookup.axis, self.lookup.limits(scored, unknown)
        return axis.sign * (axis.acquired(scored["score"].to_numpy()) - limits)

    def _provenance_of(self, fit: Fit) -> dict[str, Any]:
        """The fit's provenance, if it is the fit that this was set on."""
        if (provenance := getattr(fit, "provenance", {})).get("population") != self.origin:
            raise InputError(
                "This is not the one that the threshold was set on, but another fit. Set a new one."
            )
        return provenance

    def _lines(self) -> list[str]:
        """What the threshold shows of itself, under its promise."""
        per = f"in {self.attempts} attempts"
        return [
            *([wording.band(self.band, self.aim)] if self.band else []),
            f"Held-out FMR  {self.fmr}, from {self.units:,} {self.unit}",
            *[f"Held-out FNMR {self.fnmr}"] * bool(self.fnmr),
            *(f"Held-out {about.upper()} {per} {x}" for about, x in self.transactions.items()),
        ]

    def __repr__(self) -> str:
        return "\n  ".join([f"<Threshold> {self.promise}", *self._lines()])

    def _repr_html_(self) -> str:
        return as_html(self.promise, notes=self._lines())
