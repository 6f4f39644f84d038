"""From labelled trials to a normaliser."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from bayesnorm.arguments import Floats, some, whole
from bayesnorm.data.axis import Axis, find_placeholders
from bayesnorm.data.block import Block
from bayesnorm.data.blocks import Blocks, open_blocks
from bayesnorm.data.columns import (
    COHORT_FINGERPRINT,
    COHORT_SIZE,
    COHORT_STATISTICS,
    ONE_SYSTEM,
    by_system,
    cohort_columns,
    column_names,
    decoded,
    reading_systems,
    system_names,
)
from bayesnorm.data.covariates import Covariate, design, learn_covariates
from bayesnorm.data.moments import Moments
from bayesnorm.data.products import Products, shift_draws
from bayesnorm.data.survey import Survey
from bayesnorm.errors import BayesnormError, InputError
from bayesnorm.io.storage import versions
from bayesnorm.model.priors import Priors
from bayesnorm.model.warp import Warp
from bayesnorm.normalizers.adjustment import Adjustment
from bayesnorm.normalizers.bayes import BayesNormalizer
from bayesnorm.normalizers.calibration import calibrated
from bayesnorm.normalizers.classical import OPTIONS, ClassicalMethod
from bayesnorm.normalizers.enrolment import Enrolment, place
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.normalizers.scorer import CurveScorer
from bayesnorm.normalizers.system import System

if TYPE_CHECKING:
    import pymc as pm

    from bayesnorm.model.arviz import ArvizData

Bounds = tuple[float, float]
_BAYES = dict.fromkeys(["systems", "covariates", "priors", "chains", "target_accept", "posterior"])
_DEFAULTS: dict[str, Any] = {"bayes": _BAYES | {"warp": True, "draws": 1000}} | OPTIONS
_OF_SAMPLING = ("priors", "draws", "chains", "target_accept")
_OPTION_NAMES = {name for options in _DEFAULTS.values() for name in options}
METHODS = tuple(_DEFAULTS)


@dataclass(frozen=True)
class Prepared:
    """One system's checked trials, with the few choices that a `sample` of them settles."""

    blocks: Blocks
    survey: Survey
    sample: Block
    axis: Axis
    bend: bool = True
    covariates: tuple[Covariate, ...] = ()

    @classmethod
    def of(cls, blocks: Blocks, axis: Axis, *, bend: bool = True) -> Self:
        blocks.catalogue.require_fixed_templates()
        survey = Survey.of(blocks)
        sample = survey.sample(blocks)
        axis = axis.with_codes(blocks.catalogue.failure_values)
        if codes := find_placeholders(sample.score, sample.genuine, axis.distance, axis.bounds):
            axis = axis.with_codes(codes)
            blocks = blocks.without(axis.placeholders)
            survey = Survey.of(blocks)
            sample = survey.sample(blocks)
        axis.require_inside(survey.extremes)
        survey.require_fittable(sample, blocks, axis.distance)
        axis = axis.fitted(sample.score, sample.genuine).with_best(survey.extremes)
        return cls(blocks, survey, sample, axis, bend)

    def with_covariates(self, names: Sequence[str], statistics: Sequence[str]) -> Self:
        """Those of the cohort's `statistics` that the trials have count as covariates too."""
        catalogue = self.blocks.catalogue
        attached = [name for name in statistics if name in catalogue.columns and name not in names]
        if not (names or attached):
            return self
        columns = decoded(self.sample.scored, catalogue.levels)
        return replace(self, covariates=learn_covariates(columns, names, attached))

    @cached_property
    def warp(self) -> Warp:
        return Warp.learn(self.sample, self.axis.standard(self.sample.score), bend=self.bend)

    @cached_property
    def products(self) -> Products:
        """All that the hierarchical model's likelihood needs."""
        shared = self.axis, self.warp, self.covariates, self.blocks.catalogue.levels
        return Products.of(self._gathered(partial(_products, *shared)))

    def classical(self, name: str, options: dict[str, Any]) -> ClassicalMethod:
        axis = self.axis
        moments = self._gathered(lambda block: block.moments(axis.standard(block.score)))
        return ClassicalMethod.learn(name, axis, moments, options)

    def sampled(self, priors: Priors, **sampler: Any) -> xr.DataTree:
        from bayesnorm.model.population import sample_population

        return sample_population(self.products, priors.resolve(self.products), **sampler)

    def adopted(self, posterior: Any) -> xr.DataTree:
        from bayesnorm.model.population import adopted

        return adopted(posterior, self.products)

    def bayes(self, name: str, idata: xr.DataTree, priors: Priors | None) -> System:
        """What a posterior of the population gives. The covariates' shifts are its medians."""
        shift = np.median(shift_draws(idata["posterior"]), axis=0)
        moments = self.products.adjusted(shift)
        resolved = priors.resolve(self.products) if priors else {}
        method = BayesMethod.learn(self.axis, self.warp, moments, idata, resolved)
        terms = _terms(self.covariates, self.blocks.catalogue.levels, self.sample)
        adjustment = Adjustment.learn(self.covariates, shift, method.population, self.sample, terms)
        if self.covariates:
            size = np.nan_to_num(np.fmin.reduce(self.sample.column(COHORT_SIZE)))
            cohorts = list(self.blocks.catalogue.levels.get(COHORT_FINGERPRINT, ()))
            adjustment = replace(adjustment, cohort_size=float(size), cohorts=cohorts)
        return System(name, method, adjustment)

    def _gathered(self, reduce: Callable[[Block], Moments]) -> Moments:
        keys, parts = zip(*self.blocks.map(lambda block: (block.keys, reduce(block))), strict=True)
        return Moments.merge(list(zip(parts, place(self.blocks.catalogue, keys), strict=True)))


def fit(
    trials: Any,
    method: str = "bayes",
    *,
    systems: Sequence[str] | None = None,
    covariates: Sequence[str] | None = None,
    seed: int = 0,
    distance: bool | Mapping[str, bool] = False,
    bounds: Bounds | Mapping[str, Bounds] | None = None,
    calibrate: bool | None = None,
    progress: bool = False,
    priors: Priors | Mapping[str, Any] | None = None,
    warp: bool | None = None,
    draws: int | None = None,
    chains: int | None = None,
    target_accept: float | None = None,
    posterior: "ArvizData | None" = None,
    gamma: float | None = None,
    gamma1_genuine: float | None = None,
    gamma2_genuine: float | None = None,
    gamma1_impostor: float | None = None,
    gamma2_impostor: float | None = None,
    monotone: bool | None = None,
) -> Normalizer:
    """Fit a normaliser to labelled trials.

    Parameters
    ----------
    trials
        A path, a frame, or anything else that `read_scores` takes; or a Dask DataFrame.
    method
        "bayes", the hierarchical model; one of the MS-LLR paper's "z", "eer", "eer-empirical",
        "midpoint", "f" and "ms-llr"; or "raw", which leaves scores as they are.
    systems
        For "bayes": the score columns of several systems, which are fused into one LLR.
    covariates
        For "bayes": columns that describe a trial or its model, such as a duration or a device.
        Text is a category, as are whole numbers with at most 8 values. The columns that
        `bayesnorm.cohort.attach` adds are used without being named.
    seed
        The same seed gives the same result.
    distance
        Lower scores are more genuine. With `systems`, this and `bounds` may be dicts by system.
    bounds
        The lowest and highest possible score. Scores then pass through a logit first, or through a
        logarithm if the highest is infinite.
    calibrate
        End with a logistic calibration on held-out scores, so that any method gives LLRs. By
        default only "bayes" does. With False, it gives the plain posterior-predictive ratio.
    progress
        Show the sampler's progress on standard error.
    priors, warp
        For "bayes": overrides of its priors, and False for no warp.
    draws, chains, target_accept
        For "bayes": the draws per chain (1000), the chains (4) and NUTS's acceptance rate (0.8).
    posterior
        For "bayes": use these draws in place of sampling. They are what `pm.sample` gave for the
        model of `build_model`, changed or not, with the same trials and arguments.
    gamma
        For "f": the weight of a model's own genuine mean (0.5).
    gamma1_genuine, gamma2_genuine, gamma1_impostor, gamma2_impostor, monotone
        For "ms-llr": the weights of a model's own means and variances (0.5, 0, 1 and 1), and False
        for the literal quadratic.

    Returns
    -------
    Normalizer
        For "bayes", a `BayesNormalizer`.

    Raises
    ------
    ConvergenceError
        If sampling has not converged after two more tries with longer tuning.

    References
    ----------
    N. Poh and J. Kittler, "On the Use of Log-Likelihood Ratio Based Model-Specific Score
    Normalisation in Biometric Authentication".

    Examples
    --------
    >>> bn.fit(dev, "f", gamma=0.7).method
    'f'
    """
    given = {name: x for name, x in locals().items() if name in _OPTION_NAMES and x is not None}
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    if unexpected := sorted(given.keys() - _DEFAULTS[method].keys()):
        takes = ", ".join(_DEFAULTS[method]) or "no options"
        raise InputError(f"Method {method!r} takes {takes}, not {', '.join(unexpected)}.")
    seed, options = whole("seed", seed), _DEFAULTS[method] | given
    names, others = system_names(systems), column_names("covariates", covariates)
    if posterior is not None and (len(names) > 1 or given.keys() & _OF_SAMPLING):
        raise InputError(
            f"A posterior is sampled already, for one system. Leave out {', '.join(_OF_SAMPLING)}."
        )
    if both := set(others) & {*names, "model", "label", "probe_subject", "probe"}:
        raise InputError(f"{some(both)} cannot be a covariate. Name columns such as a duration.")
    axes = list(
        map(_axis, by_system("distance", distance, names), by_system("bounds", bounds, names))
    )
    needed = [
        *names,
        *others,
        COHORT_SIZE,
        COHORT_FINGERPRINT,
        *(column for name in names for column in cohort_columns(name)),
    ]
    with open_blocks(trials, needed, **reading_systems(names)) as blocks:
        if method == "bayes":
            prepared = _prepared(blocks, names, axes, others, bend=options["warp"])
            sampler = {name: options[name] for name in ("chains", "target_accept")}
            sampler |= {"draws": whole("draws", options["draws"], least=10), "progress": progress}
            own = Priors.of(priors) if posterior is None else None
            learned = [
                x.bayes(
                    name, x.sampled(own, seed=seed, **sampler) if own else x.adopted(posterior), own
                )
                for name, x in prepared.items()
            ]
        else:
            prepared = {"score": Prepared.of(blocks, axes[0])}
            learned = [System("score", prepared["score"].classical(method, options))]
        enrolment = Enrolment.of(learned, blocks, [x.survey for x in prepared.values()], seed)
    scorer = CurveScorer(learned, enrolment)
    if calibrate or (calibrate is None and method == "bayes"):
        scorer = calibrated(scorer)
    elif not scorer.raw_score.from_matcher:
        raise InputError(
            "A cohort, covariates and systems are weighed by calibration. Leave out calibrate."
        )
    kind, libraries = (
        (BayesNormalizer, ["pymc", "nutpie"]) if method == "bayes" else (Normalizer, [])
    )
    origin = {
        "seed": seed,
        "versions": versions(*libraries),
        "set_aside": blocks.catalogue.set_aside,
    }
    return kind.of(scorer, origin)


def build_model(
    trials: Any,
    *,
    covariates: Sequence[str] | None = None,
    distance: bool = False,
    bounds: tuple[float, float] | None = None,
    priors: Priors | Mapping[str, Any] | None = None,
    warp: bool = True,
) -> "pm.Model":
    """The PyMC model whose posterior `fit` samples, with the same arguments, for one system.

    Change it, sample it, and give the result to `fit` as `posterior`.

    Examples
    --------
    >>> [variable.name for variable in bn.build_model(dev).free_RVs]
    ['mu', 'spread', 'gamma', 'nu', 'rho', 'mean_link', 'scale_link']
    """
    from bayesnorm.model.hierarchy import build, model_data

    others = column_names("covariates", covariates)
    with open_blocks(trials, [*others, *COHORT_STATISTICS]) as blocks:
        axes = [_axis(distance, bounds)]
        products = _prepared(blocks, ONE_SYSTEM, axes, others, bend=warp)["score"].products
    return build(model_data(products, Priors.of(priors).resolve(products)))


def _axis(distance: Any, bounds: Any) -> Axis:
    return Axis(bool(distance), bounds)


def _prepared(
    blocks: Blocks,
    names: Sequence[str],
    axes: Sequence[Axis],
    covariates: Sequence[str],
    *,
    bend: bool,
) -> dict[str, Prepared]:
    found, columns = {}, blocks.catalogue.columns
    if absent := [name for name in names if name not in [*columns, "score"]]:
        raise InputError(f"The trials have no column {some(absent)}, which systems names.")
    for name, axis in zip(names, axes, strict=True):
        try:
            own = Prepared.of(blocks.of_system(name), axis, bend=bend)
        except BayesnormError as error:
            error.args = (f"System {name!r}: {error}",) if len(names) > 1 else error.args
            raise
        found[name] = own.with_covariates(covariates, cohort_columns(name))
    attached = [name for name in columns if name.endswith(COHORT_STATISTICS[0])]
    used = {covariate.name for own in found.values() for covariate in own.covariates}
    others = {cohort_columns(name)[0] for name in columns}  # of systems that are not being fitted
    if attached and not used & set(attached) and not others >= set(attached):
        raise InputError(
            f"The trials have the cohort statistic {attached[0]!r}, which belongs to none of the "
            f"systems {some(names)}. Give bn.cohort.attach and bn.fit the same systems (--systems)."
        )
    return found


def _terms(covariates: Sequence[Covariate], levels: Any, block: Block) -> Floats:
    columns = decoded(block.scored, levels) if covariates else {}
    return design(covariates, columns, len(block.score))


def _products(
    axis: Axis, warp: Warp, covariates: Sequence[Covariate], levels: Any, block: Block
) -> Moments:
    moments = warp.moments(block, standard := axis.standard(block.score))
    if not covariates:
        return moments
    terms = np.nan_to_num(_terms(covariates, levels, block))
    return Products.of_block(block, moments, warp.values(standard), terms)
