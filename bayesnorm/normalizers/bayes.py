"""The default normaliser, and what its posterior says about models and people."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, fraction, some
from bayesnorm.data.covariates import GAIN, OFFSET
from bayesnorm.data.products import shift_draws
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import InputError
from bayesnorm.model.diagnosis import Convergence
from bayesnorm.normalizers.arviz_groups import (
    Groups,
    side_by_side,
    thinned,
    unadjusted_of,
)
from bayesnorm.normalizers.intervals import llr_interval
from bayesnorm.normalizers.lack_of_fit import LackOfFit
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.normalizers.summaries import Summaries

if TYPE_CHECKING:
    from bayesnorm.model.arviz import ArvizData

_SAMPLED = ("posterior", "sample_stats")
_OF_DATA = ("log_likelihood", "observed_data", "posterior_predictive")
_OF_PRIORS = ("log_prior", "prior", "prior_predictive")


class BayesNormalizer(Normalizer):
    """What `bayesnorm.fit` gives by default: a `Normalizer` with the posterior behind it.

    A fit with a cohort, covariates or several systems scores tables alone. With several systems,
    `model_parameters`, `model_draws` and `zoo` gain the dimension `system`.

    Examples
    --------
    >>> norm.convergence.ok
    True
    >>> lower, upper = norm.interval(3.0, "user07")
    >>> norm.model_parameters("user07")["mean"].dims
    ('model', 'label')
    >>> timed = dev.assign(duration=np.random.default_rng(0).uniform(2, 20, len(dev)))
    >>> bn.fit(timed, covariates=["duration"]).effects().index.tolist()
    [('score', 'duration')]
    """

    kind = "bayes-normalizer"

    @property
    def weights(self) -> pd.Series:
        """Each system's weight in the fused LLR of a trial that has them all."""
        return pd.Series(
            self.scorer.fusion.subsets[0].weights, pd.Index(self.systems, name="system")
        )

    def system(self, name: str) -> Self:
        """One system alone, for its scores as they would be at average covariates."""
        if name not in self.systems:
            raise InputError(f"The systems are {some(self.systems, 20)}, not {name!r}.")
        number, origin = self.systems.index(name), self._origin
        if "lack_of_fit" in origin:
            origin = origin | {"lack_of_fit": [origin["lack_of_fit"][number]]}
        return self.of(self.scorer.parts[number], origin)

    def effects(self, *, prob: float = 0.9) -> pd.DataFrame:
        """What one deviation of each covariate does, by `system` and `term`.

        `impostor` and `genuine` are the shifts of each class's scores, in deviations of a typical
        model's impostor scores, each with a credible interval (`_lower`, `_upper`). `gain` is the
        factor on the LLR, and `offset` is added to it.
        """
        levels, tables = (1 + np.array([0, -1, 1]) * fraction("prob", prob)) / 2, {}
        names = [f"{x}{end}" for x in ("impostor", "genuine") for end in ("", "_lower", "_upper")]
        for system, part in zip(self.scorer.systems, self.scorer.parts, strict=True):
            name, method, own = system.name, part.bayes, system.adjustment
            draws = shift_draws(method.idata["posterior"]) / method.population.s[0]
            shifts = np.quantile(draws, levels, axis=0).transpose(1, 2, 0).reshape(-1, len(names))
            terms = [term for covariate in own.covariates for term in covariate.terms]
            gain, offset = np.exp(np.arcsinh(own.weights[GAIN])), own.weights[OFFSET]
            tables[name] = pd.DataFrame(shifts, terms, names).assign(gain=gain, offset=offset)
        return pd.concat(tables, names=["system", "term"])

    @property
    def idata(self) -> "ArvizData":
        """The population's `posterior` and `sample_stats`, as the installed ArviZ takes them."""
        return self.to_arviz(())

    def to_arviz(
        self, groups: str | Iterable[str] | None = None, *, draws: int | None = None
    ) -> "ArvizData":
        """`idata` with the groups that LOO, predictive checks and prior sensitivity need.

        Parameters
        ----------
        groups
            Some of "log_likelihood", "observed_data", "posterior_predictive", "log_prior", "prior"
            and "prior_predictive". By default, all.
        draws
            How many to keep of each chain, evenly spaced. By default all, or with over 8,000 models
            as many as keep the likelihood to 256 MB.

        Returns
        -------
        xarray.DataTree, or arviz.InferenceData before ArviZ 1

        Notes
        -----
        The unit is the model. `log_likelihood` has the density of all of each enrolled model's
        scores, so LOO tells how well the population predicts a new model. The predictive groups
        hold new models, tried as up to 500 of the enrolled ones were: each one's sample mean and
        deviation by class, and up to 500 single scores of each class. These and the parameters are
        on the standardised, warped axis. With several systems, each one's name prefixes its
        variables, and the likelihood is their sum.

        Examples
        --------
        >>> norm.to_arviz("log_likelihood")["log_likelihood"]["scores"].dims
        ('chain', 'draw', 'model')
        """
        from bayesnorm.model.arviz import as_arviz

        parts = self.scorer.parts
        methods = [part.bayes for part in parts]
        offered = _OF_DATA + _OF_PRIORS * bool(methods[0].priors)
        names = offered if groups is None else [groups] if isinstance(groups, str) else [*groups]
        if unknown := [name for name in names if name not in (*offered, *_SAMPLED)]:
            raise InputError(f"groups must be among {', '.join(offered)}, not {some(unknown)}.")
        # A system that had to be sampled again has more draws than the others.
        models = len(self.models) * len(parts) * ("log_likelihood" in names)
        count = min(thinned(x.idata, models, draws)["posterior"].sizes["draw"] for x in methods)
        each: dict[str, dict[str, xr.Dataset]] = {}
        for number, (part, method) in enumerate(zip(parts, methods, strict=True)):
            sampled = thinned(method.idata, 0, count)
            own = {name: sampled[name].to_dataset() for name in _SAMPLED}
            if len(parts) > 1:
                own = {name: x.assign_coords(draw=np.arange(count)) for name, x in own.items()}
            unadjusted = unadjusted_of(self.scorer, number) if "log_likelihood" in names else None
            made = Groups(
                method, part.enrolment, own["posterior"], self._origin["seed"], unadjusted
            )
            own |= {name: getattr(made, name)() for name in offered if name in names}
            for name, group in own.items():
                each.setdefault(name, {})[self.systems[number]] = group
        joined = {name: side_by_side(name, systems) for name, systems in each.items()}
        return as_arviz(xr.DataTree.from_dict({x: joined.pop(x) for x in _SAMPLED}), joined)

    def model_draws(
        self, models: ArrayLike | None = None, *, draws: int | None = None
    ) -> xr.Dataset:
        """Posterior draws of each model's `mean` and `scale`, in the matcher's units.

        They are by `chain`, `draw`, `model` and `label`, and go with the population's draws of the
        same number in `idata`. `draws` keeps so many of each chain: by default all, or with over
        2,000 models as many as fit in 256 MB. `model_parameters` sums the same posterior up.

        Examples
        --------
        >>> mean = norm.model_draws(["user07", "user12"])["mean"].sel(label="genuine")
        >>> chance = (mean.sel(model="user07") > mean.sel(model="user12")).mean()
        """
        return self._summaries(lambda own: own.model_draws(models, draws)).dropna("draw")

    @property
    def convergence(self) -> Convergence:
        """The worst R-hat and effective sample size, and the number of divergences."""
        return Convergence.worst([Convergence.of(part.bayes.idata) for part in self.scorer.parts])

    def model_parameters(self, models: ArrayLike | None = None, *, prob: float = 0.9) -> xr.Dataset:
        """Each model's posterior, by `model` and `label`, in the matcher's units.

        Returns
        -------
        xarray.Dataset
            Posterior medians of `mean`, `scale`, `gamma1` and `gamma2`, each with `_lower` and
            `_upper`; `own_mean`, the model's unpooled estimate; `population_mean`; and `trials`.
            The gammas are the learned weights of a model's own mean and variance. Where the warp
            bends, `mean` and `scale` are those of a Gaussian on the warped axis: its median, and
            half of its central 68%. Those of impostors allow for the hierarchy's lack of fit.
        """
        return self._summaries(lambda own: own.model_parameters(models, prob))

    def interval(
        self,
        scores: Any,
        models: ArrayLike | None = None,
        *,
        prob: float = 0.9,
        unknown: Unknown = "error",
    ) -> tuple[Floats, Floats]:
        """A credible interval for the LLR, had the model's parameters and the weights been known.

        The arguments are those of `normalize`, whose LLR always lies inside the interval. The
        weights are those of recalibration, covariates and fusion.
        """
        prob, seed = fraction("prob", prob), self._origin["seed"]
        return llr_interval(self.scorer, scores, models, unknown, prob, seed)

    def zoo(self, *, share: float = 0.05) -> xr.Dataset:
        """Each model's posterior probability of being a `goat` or a `lamb`.

        A goat's genuine mean is in the population's worst `share`, as is a lamb's impostor mean.
        """
        return self._summaries(lambda own: own.zoo(share))

    def wolves(self, *, share: float = 0.05) -> pd.DataFrame:
        """Impostors, most dangerous first, with the probability that each is a `wolf`.

        A wolf's average held-out residual, `strength`, is in the population's highest `share`.
        """
        if len(self.systems) > 1:
            raise InputError(
                "Each system has a posterior of its own. Ask one of them, as in "
                f"norm.system({self.systems[0]!r})."
            )
        return Summaries(self.scorer.parts[0], LackOfFit(), self._origin["seed"]).wolves(share)

    def _facts(self) -> dict[str, object]:
        return super()._facts() | {"Sampling": self.convergence}

    @cached_property
    def _lack_of_fit(self) -> list[LackOfFit]:
        """Each system's."""
        if self.scorer.enrolment.sample is not None:
            return [LackOfFit.of(part) for part in self.scorer.parts]
        return [LackOfFit(*x) for x in self._origin.get("lack_of_fit", [()] * len(self.systems))]

    def _from_trials(self) -> dict[str, Any]:
        return {"lack_of_fit": self._lack_of_fit}

    def _summaries(self, ask: Callable[[Summaries], xr.Dataset]) -> xr.Dataset:
        """The answer of each system's posterior, along `system` if there are several."""
        each = zip(self.scorer.parts, self._lack_of_fit, strict=True)
        views = [ask(Summaries(*system, self._origin["seed"])) for system in each]
        if len(views) == 1:
            return views[0]
        return xr.concat(views, pd.Index(self.systems, object, name="system"), "all", join="outer")
