"""The default normaliser, and what its posterior says about models and people."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesnorm.arguments import Floats, fraction, some
from bayesnorm.errors import InputError
from bayesnorm.model.diagnosis import Convergence
from bayesnorm.normalizers.arviz_groups import Groups, Unadjusted, side_by_side, thinned
from bayesnorm.normalizers.hierarchical import BayesMethod
from bayesnorm.normalizers.normalizer import Normalizer
from bayesnorm.normalizers.scorer import ModelCurves
from bayesnorm.normalizers.summaries import Summaries
from bayesnorm.scorers.intervals import llr_interval

if TYPE_CHECKING:
    from bayesnorm.inference.schema import ArvizData

_SAMPLED = ("posterior", "sample_stats")
_OF_DATA = ("log_likelihood", "observed_data", "posterior_predictive")
_OF_PRIORS = ("log_prior", "prior", "prior_predictive")


class BayesNormalizer(Normalizer):
    """What `bayesnorm.fit` gives by default: a `Normalizer` with the posterior behind it.

    Examples
    --------
    >>> norm.convergence.ok
    True
    >>> lower, upper = norm.interval(3.0, "user07")
    >>> norm.model_parameters("user07")["mean"].dims
    ('model', 'label')
    """

    kind = "bayes-normalizer"
    method_class = BayesMethod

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
        from bayesnorm.inference.schema import as_arviz

        parts = self._parts
        methods = [cast(BayesMethod, part.method) for part in parts.values()]
        offered = _OF_DATA + _OF_PRIORS * bool(methods[0].priors)
        names = offered if groups is None else [groups] if isinstance(groups, str) else [*groups]
        if unknown := [name for name in names if name not in (*offered, *_SAMPLED)]:
            raise InputError(f"groups must be among {', '.join(offered)}, not {some(unknown)}.")
        # A system that had to be sampled again has more draws than the others.
        models = len(self.models) * len(parts) * ("log_likelihood" in names)
        count = min(thinned(x.idata, models, draws)["posterior"].sizes["draw"] for x in methods)
        each: dict[str, dict[str, xr.Dataset]] = {}
        for (system, part), method in zip(parts.items(), methods, strict=True):
            sampled = thinned(method.idata, 0, count)
            own = {name: sampled[name].to_dataset() for name in _SAMPLED}
            if len(parts) > 1:
                own = {name: x.assign_coords(draw=np.arange(count)) for name, x in own.items()}
            unadjusted = self._unadjusted(system) if "log_likelihood" in names else None
            made = Groups(
                method, part.enrolment, own["posterior"], self._origin["seed"], unadjusted
            )
            own |= {name: getattr(made, name)() for name in offered if name in names}
            for name, group in own.items():
                each.setdefault(name, {})[system] = group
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
        return self._summaries.model_draws(models, draws)

    @property
    def convergence(self) -> Convergence:
        """The worst R-hat and effective sample size, and the number of divergences."""
        return Convergence.of(self._summaries.method.idata)

    def model_parameters(self, models: ArrayLike | None = None, *, prob: float = 0.9) -> xr.Dataset:
        """Each model's posterior, by `model` and `label`, in the matcher's units.

        Returns
        -------
        xarray.Dataset
            Posterior medians of `mean`, `scale`, `gamma1` and `gamma2`, each with `_lower` and
            `_upper`; `own_mean`, the model's unpooled estimate; `population_mean`; and `trials`.
            The gammas are the learned weights of a model's own mean and variance. Where the warp
            bends, `mean` is the score's median and `scale` half of its central 68%.
        """
        return self._summaries.model_parameters(models, prob)

    def interval(
        self, scores: Any, models: ArrayLike | None = None, *, prob: float = 0.9
    ) -> tuple[Floats, Floats]:
        """A credible interval for the LLR that knowing each model's true parameters would give.

        The arguments are those of `normalize`. The interval covers that LLR both before and after
        recalibration. Far out in a tail, `normalize` can be more cautious than all of it.
        """
        prob, seed = fraction("prob", prob), self._origin["seed"]
        return llr_interval(self._summaries.scorer, scores, models, prob, seed)

    def zoo(self, *, share: float = 0.05) -> xr.Dataset:
        """Each model's posterior probability of being a `goat` or a `lamb`.

        A goat's genuine mean is in the population's worst `share`, as is a lamb's impostor mean.
        """
        return self._summaries.zoo(share)

    def wolves(self, *, share: float = 0.05) -> pd.DataFrame:
        """Impostors, most dangerous first, with the probability that each is a `wolf`.

        A wolf's average held-out residual, `strength`, is in the population's highest `share`.
        """
        return self._summaries.wolves(share)

    def _facts(self) -> dict[str, object]:
        return super()._facts() | {"Sampling": self.convergence}

    @property
    def _parts(self) -> dict[str, ModelCurves]:
        return {"score": self._summaries.scorer}

    def _unadjusted(self, system: str) -> Unadjusted | None:
        return None

    @property
    def _summaries(self) -> Summaries:
        return Summaries(cast(ModelCurves, self.scorer), self._origin["seed"])
