"""A threshold, its promise, and all that is needed to deploy, audit and check it."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Protocol, Self, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesnorm import constants
from bayesnorm.arguments import FilePath, Flags, some, whole
from bayesnorm.data.columns import ONE_SYSTEM, read_log, read_table, reading_systems
from bayesnorm.data.moments import LABELS
from bayesnorm.data.partitions import by_partition, is_dask
from bayesnorm.data.roster import Unknown
from bayesnorm.display import as_html
from bayesnorm.errors import InputError
from bayesnorm.io import storage
from bayesnorm.normalizers.fusion import Combiner
from bayesnorm.normalizers.scorer import ModelCurves
from bayesnorm.scorers.fusion import Fusion
from bayesnorm.thresholds import csv_export, extension, format1, onnx_export, wording
from bayesnorm.thresholds.baseline import Baseline
from bayesnorm.thresholds.by_model import ModelLookup
from bayesnorm.thresholds.check import Check, check
from bayesnorm.thresholds.cuts import Aim, Cuts
from bayesnorm.thresholds.evidence import About, Evidence, transactions
from bayesnorm.thresholds.groups import By, as_columns
from bayesnorm.thresholds.lookup import Context, Lookup
from bayesnorm.thresholds.rates import Rate
from bayesnorm.trials import check_direction, write_table
from bayesnorm.trials.writing import require_no_scores

_RISK = ["fmr", "fmr_lower", "fmr_upper", "fnmr", "errors", "trials", "fmr_upper_alone"]
_LARGEST = 1e300


class Fit(Protocol):
    """What a threshold sees of a normaliser."""

    @property
    def scorer(self) -> ModelCurves | Fusion: ...

    @property
    def population(self) -> str: ...


@dataclass(frozen=True, eq=False, repr=False)
class Threshold:
    """A promise about an error rate, and the cuts in raw scores that keep it.

    Attributes
    ----------
    unit, units
        The unit of evidence, and how many there were.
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
    lookup: Lookup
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
        lookup: Lookup,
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
            upper = max(min(rate.upper, aim.target), rate.estimate)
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
        """The cut on normalised scores or, with `per_model`, on impostor-tail deviates.

        With groups it is the highest of their cuts. Decide with `accepts`, not with this.
        """
        return self.cuts.value

    @property
    def extrapolated(self) -> bool:
        """Whether the promise rests on an assumed tail."""
        return self.cuts.extrapolated

    @property
    def distance(self) -> bool:
        return self.lookup.distance

    @property
    def systems(self) -> tuple[str, ...]:
        """The score columns that it decides on."""
        return self._combiner.systems if self._combiner else ONE_SYSTEM

    @property
    def per_model(self) -> bool:
        return self._by_model.per_model

    @property
    def promise(self) -> str:
        """The claim, as a sentence."""
        return wording.promise(self.aim, self.cuts)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the promise takes for granted, and whom it leaves out."""
        own = wording.about_models(self.lookup) if isinstance(self.lookup, ModelLookup) else ()
        return tuple(dict.fromkeys([*self._assumptions, *own]))

    @property
    def provenance(self) -> dict[str, Any]:
        """What this was made from, and the constants that its confidence rests on."""
        return deepcopy(self._origin) | {"unit_of_evidence": self.unit}

    @property
    def table(self) -> pd.DataFrame:
        """By model: `threshold`, `standing`, `group`, `capped`, `never_accepted` and its risks."""
        return self.lookup.table()

    @property
    def raw(self) -> xr.DataArray:
        """Each model's threshold in the matcher's own units, for a trial that names no group.

        With a cohort, covariates or several systems there is none, and this is its cut on the LLR.
        """
        attributes = {"accept_if": self._by_model.accept_if}
        return self._dataset(["threshold"])["threshold"].assign_attrs(attributes)

    @property
    def risk(self) -> xr.Dataset:
        """Per model: `fmr` with a 90% interval and `fnmr`, which borrow from all models; and its
        own held-out `errors` in `trials`, with the 95% bound `fmr_upper_alone` that those give.
        """
        return self._dataset(_RISK)

    def accepts(
        self, scores: Any, models: ArrayLike | None = None, *, unknown: Unknown = "error"
    ) -> Flags:
        """Whether each trial is accepted. One with no score, or one outside the bounds, never is.

        Parameters
        ----------
        scores, models
            Raw scores and their models' ids; or a table of trials alone, which needs no labels.
            With a cohort, covariates or several systems, only a table.
        unknown
            "average" gives a model that was never enrolled the cut for a user with no trials.
        """
        if is_dask(scores):
            return by_partition(self.accepts, scores, models, bool, unknown=unknown)
        if models is not None:
            return self._by_model.accepts(scores, models, unknown)
        trials = self._scored(read_table(scores, self.systems, labelled=False))
        return self.lookup.margins(trials, unknown) >= 0

    def check(
        self,
        trials: Any,
        *,
        by: By = None,
        unknown: Unknown = "error",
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
            As in `accepts`.
        attempts, assume_independent
            The attempts of a transaction, for `far` and `frr`; and whether unknown impostors are
            all different people. Both default to what the threshold was set with.
        """
        evidence, context, labelled = self._examined(trials, unknown, assume_independent)
        attempts = self.aim.attempts if attempts is None else whole("attempts", attempts, least=1)
        return check(
            evidence,
            context,
            self.baseline,
            self.aim,
            by=as_columns(by),
            attempts=attempts,
            unpromised=self.cuts.small,
            labelled=labelled,
        )

    def evidence(
        self, trials: Any, *, unknown: Unknown = "error", assume_independent: bool | None = None
    ) -> Evidence:
        """Later trials as `check` counts them: each is valued by its margin over its cut."""
        return self._examined(trials, unknown, assume_independent)[0]

    def extend(self, norm: Fit) -> Self:
        """Cover the models of `norm`: this threshold's normaliser after `enroll` or `drop`.

        Unchanged models keep their thresholds. A new or changed one gets the cut for what it
        brings: a full enrolment, cohort scores alone, or too little to count on. The promise is
        then about such newcomers on average.

        Raises
        ------
        InsufficientDataError
            If the development data support the target for none of the newcomers.
        """
        scorer, seen = self._scorer_of(norm), self.baseline.seen
        rows, changed = extension.changes(self._by_model, scorer)
        lookup = extension.reduced(self._by_model, rows[~changed], promised=bool(self.target))
        if changed.any():
            newcomers = scorer.take(np.flatnonzero(changed))
            lookup, added = extension.enlarged(lookup, newcomers), newcomers.seen()
            seen = seen.joined(added.take(added.genuine == (self.about == "fnmr")))
        if not lookup.models.index.equals(scorer.models):
            lookup = replace(lookup, models=lookup.models.loc[scorer.models])
        return replace(self, lookup=lookup, baseline=replace(self.baseline, seen=seen))

    def require_fit(self, norm: Fit) -> None:
        """Refuse a normaliser that this was not set on, or in which one of its models changed."""
        rows, changed = extension.changes(self._by_model, scorer := self._scorer_of(norm))
        if len(stale := scorer.models[changed & (rows >= 0)]):
            raise InputError(
                f"Model {some(stale, 3)} has been enrolled again since this threshold was set. "
                "Cover it with threshold.extend(norm) (bayesnorm threshold --extend)."
            )

    def to_csv(self, path: FilePath) -> None:
        """Write each model's threshold, so that a login is one look-up and one comparison."""
        require_no_scores(path)
        write_table(csv_export.exported(self._by_model), path, private=False)

    def to_onnx(self, path: FilePath, *, unknown: Unknown = "error") -> None:
        """Write the whole decision as an ONNX graph, for ONNX Runtime in any language.

        Its inputs are vectors with an entry for each trial: `model` (text), each system's scores
        (float64, NaN for none), each covariate (float64, or text for a category) and, for a
        promise `by` groups, `group` (text as in `table`, "" for none). Its outputs are `accepted`,
        and the `margin` by which each trial clears its cut. It needs `bayesnorm[onnx]`.

        A graph cannot refuse, so a model that was never enrolled is rejected, unless `unknown` is
        "average".
        """
        onnx_export.write_onnx(self._by_model, path, self.promise, unknown)

    def to_dict(self) -> dict[str, Any]:
        """All but the per-model numbers, in JSON's types."""
        names = "promise value about target confidence extrapolated distance fnmr_basis assumptions"
        plain = {name: getattr(self, name) for name in (*names.split(), "provenance")}
        plain |= {
            name: rate and rate.to_dict() for name, rate in (("fmr", self.fmr), ("fnmr", self.fnmr))
        }
        plain |= {"by": self.aim.by, "one_cut": self.aim.one_cut, "attempts": self.aim.attempts}
        plain |= {"groups": dict(self.cuts.by_group), "small_groups": self.cuts.small}
        plain["transactions"] = {about: rate.to_dict() for about, rate in self.transactions.items()}
        if isinstance(self.lookup, ModelLookup):
            table = self.table
            plain |= {
                name: table.index[table[name]].tolist() for name in ("capped", "never_accepted")
            }
            plain |= {"per_model": self.per_model, "covers": [*self.lookup.rule.cuts]}
        return plain

    def save(self, path: FilePath) -> None:
        """Write one netCDF file, atomically, that `bayesnorm.load` opens.

        It holds development scores, by which `check` knows them again, but not who gave them.
        """
        settings = {item.name.lstrip("_"): getattr(self, item.name) for item in fields(self)}
        settings |= {x: settings[x] and asdict(settings[x]) for x in ("aim", "cuts", "fmr", "fnmr")}
        settings["transactions"] = {about: asdict(x) for about, x in self.transactions.items()}
        settings["lookup"], groups = self.lookup.saved()
        settings["baseline"], groups["baseline"] = self.baseline.saved()
        kind = "threshold" if isinstance(self.lookup, ModelLookup) else "fcdt-rule"
        storage.save(path, kind, settings, groups, private=False)

    @classmethod
    def restore(
        cls,
        settings: dict[str, Any],
        tree: xr.DataTree,
        lookup: Callable[[dict[str, Any], xr.DataTree], Lookup] = ModelLookup.restore,
    ) -> Self:
        saved, tree = format1.upgraded(settings, tree)
        return cls(
            Aim.restore(saved["aim"]),
            Cuts.restore(saved["cuts"]),
            lookup(saved["lookup"], tree),
            Baseline.restore(saved["baseline"], tree["baseline"]),
            saved["unit"],
            saved["units"],
            saved["fmr"] and Rate(**saved["fmr"]),
            saved["fnmr"] and Rate(**saved["fnmr"]),
            {about: Rate(**rate) for about, rate in saved["transactions"].items()},
            saved["fnmr_basis"],
            tuple(saved["assumptions"]),
            saved["origin"],
        )

    def _examined(
        self, source: Any, unknown: Unknown, assume_independent: bool | None
    ) -> tuple[Evidence, Context, bool]:
        trials = read_log(source, **reading_systems(self.systems))
        if not (labelled := "label" in trials):
            trials["label"] = pd.Categorical.from_codes(np.ones(len(trials), np.int8), LABELS)
        trials = self._scored(trials)
        margins = np.clip(self.lookup.margins(trials, unknown), -_LARGEST, _LARGEST)
        context = self.lookup.context(trials, unknown)
        independent = self.unit == "trials" if assume_independent is None else assume_independent
        evidence = Evidence.of(trials, margins, context.reference).assuming(
            assume_independent=independent, models_sampled=bool(context.newcomer.any())
        )
        return evidence, context, labelled

    def _scored(self, trials: pd.DataFrame) -> pd.DataFrame:
        """The trials with the scores that the cuts apply to. The look-up refuses unknown models."""
        if self._combiner:
            return self._combiner.scored(trials, "average")
        check_direction(trials[["score"]], distance=self.distance)
        return trials

    @property
    def _combiner(self) -> Combiner | None:
        return self.lookup.combiner if isinstance(self.lookup, ModelLookup) else None

    def _scorer_of(self, norm: Fit) -> ModelCurves | Fusion:
        if norm.population != self._origin["population"]:
            raise InputError(
                "This normaliser is not the one that the threshold was set on. Set a new one."
            )
        return norm.scorer.impostor_tails if self.per_model else norm.scorer

    @property
    def _by_model(self) -> ModelLookup:
        return cast(ModelLookup, self.lookup)

    def _dataset(self, columns: list[str]) -> xr.Dataset:
        table = self._by_model.models
        values = {name: ("model", table[name].to_numpy(copy=True)) for name in columns}
        return xr.Dataset(values, coords={"model": table.index.to_numpy(dtype=object)})

    def _lines(self) -> list[str]:
        lookup = self._by_model
        per = f"in {self.aim.attempts} attempts"
        return [
            wording.decision(lookup),
            f"Held-out FMR  {self.fmr}, from {self.units:,} {self.unit}",
            *[f"Held-out FNMR {self.fnmr}"] * bool(self.fnmr),
            *(f"Held-out {about.upper()} {per} {x}" for about, x in self.transactions.items()),
            wording.most_at_risk(lookup),
            *wording.about_models(lookup),
        ]

    def __repr__(self) -> str:
        return "\n  ".join([f"<Threshold> {self.promise}", *self._lines()])

    def _repr_html_(self) -> str:
        return as_html(self.promise, notes=self._lines())
