"""What the posterior says about single models and people. Models are drawn a chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from bayesnorm.arguments import Floats, Integers, fraction
from bayesnorm.data.moments import GENUINE, IMPOSTOR, LABELS, Moments, by_label
from bayesnorm.data.records import hashed
from bayesnorm.errors import InputError
from bayesnorm.model.conjugate import (
    CellPosterior,
    Population,
    cell_posteriors,
    cell_sums,
    mean_and_sd,
)
from bayesnorm.model.pooling import between_variance, pooled
from bayesnorm.normalizers.arviz_groups import SAMPLE, thinned
from bayesnorm.normalizers.lack_of_fit import LackOfFit
from bayesnorm.normalizers.scorer import CurveScorer

_CHUNK = 128


def _quantiles(samples: Floats, prob: float) -> Floats:
    """The median, lower and upper end along the first axis."""
    ranks = np.rint(np.array([1, 1 - prob, 1 + prob]) / 2 * (len(samples) - 1)).astype(int)
    ordered = np.sort(np.moveaxis(samples, 0, -1).copy())
    return np.moveaxis(ordered[..., ranks], -1, 0)


class Summaries:
    """The posterior of a Bayesian fit's models. `BayesNormalizer` describes each result."""

    def __init__(self, scorer: CurveScorer, lack_of_fit: LackOfFit, seed: int) -> None:
        self.scorer, self.method, self.seed = scorer, scorer.bayes, seed
        self.lack_of_fit = lack_of_fit

    def model_parameters(self, models: Any, prob: float) -> xr.Dataset:
        prob, method, draws = fraction("prob", prob), self.method, self._draws()
        rows = self._rows(models)
        moments = self.scorer.enrolment.moments.take(rows)
        found: dict[str, list[Floats]] = {"mean": [], "scale": [], "gamma1": [], "gamma2": []}
        for posterior, corrected in self._by_chunk(draws, moments):
            mean, sd = mean_and_sd(corrected, self._random())
            centre = method.scores(_quantiles(mean, prob))
            found["mean"].append(centre[[0, 2, 1]] if method.axis.distance else centre)
            found["scale"].append(_quantiles(self._scale(mean, sd), prob))
            found["gamma1"].append(_quantiles(1 - draws.kappa[:, None] / posterior.kappa, prob))
            found["gamma2"].append(_quantiles(1 - draws.nu[:, None] / posterior.nu, prob))

        sums = cell_sums(method.population.rho, moments)
        own = by_label(sums.total / np.where(sums.trials > 0, sums.effective, np.nan))
        columns = {"trials": by_label(sums.trials).astype(int), "own_mean": method.scores(own)}
        for name, chunks in found.items():
            names = name, f"{name}_lower", f"{name}_upper"
            columns.update(zip(names, np.concatenate(chunks, axis=1), strict=True))
        return xr.Dataset(
            {name: (("model", "label"), values) for name, values in columns.items()}
            | {"population_mean": ("label", method.scores(method.population.mu))},
            coords={"model": self.scorer.models[rows].to_numpy(), "label": list(LABELS)},
            attrs={"prob": prob},
        )

    def model_draws(self, models: Any, draws: int | None) -> xr.Dataset:
        rows, random = self._rows(models), self._random()
        posterior = thinned(self.method.idata, 4 * len(rows), draws)["posterior"]
        population = Population.of_posterior(posterior)
        found = np.empty((2, len(population.mu), len(rows), 2))
        chunks = self._by_chunk(population, self.scorer.enrolment.moments.take(rows))
        for start, (_, cells) in zip(range(0, len(rows), _CHUNK), chunks, strict=True):
            mean, sd = mean_and_sd(cells, random)
            found[:, :, start : start + _CHUNK] = self.method.scores(mean), self._scale(mean, sd)
        coords = {dim: posterior[dim].to_numpy() for dim in SAMPLE}
        mean, scale = found.reshape(2, *map(len, coords.values()), len(rows), 2)
        coords |= {"model": self.scorer.models[rows].to_numpy(), "label": np.array(LABELS)}
        return xr.Dataset({"mean": (list(coords), mean), "scale": (list(coords), scale)}, coords)

    def zoo(self, share: float) -> xr.Dataset:
        draws, side = self._draws(200), np.array([1, -1])
        reach = -stdtrit(draws.nu, fraction("share", share)) * draws.s / np.sqrt(draws.kappa)
        edge = (draws.mu + side * reach)[:, None]
        chances = []
        for _, posterior in self._by_chunk(draws, self.scorer.enrolment.moments):
            beyond = (
                side
                * (posterior.location - edge)
                / np.sqrt(posterior.scatter / posterior.nu / posterior.kappa)
            )
            chances.append(stdtr(posterior.nu, beyond).mean(axis=0))
        chance = np.concatenate(chances)
        return xr.Dataset(
            {"goat": ("model", chance[:, GENUINE]), "lamb": ("model", chance[:, IMPOSTOR])},
            coords={"model": self.scorer.models.to_numpy()},
            attrs={"share": share},
        )

    def wolves(self, share: float) -> pd.DataFrame:
        """Each person's mean over the models they tried, shrunk as a one-way random effect."""
        trials, people = (
            self.scorer.held_out_trials.query("~genuine and person != 0"),
            self.scorer.enrolment.people,
        )
        if people is None or trials["person"].nunique() < 2:
            raise InputError(
                "Naming wolves needs a probe_subject column with at least two impostors."
            )
        pairs = trials.assign(total=trials["weight"] * trials["residual"]).groupby(
            ["person", "model"]
        )
        pair = pd.DataFrame({"total": pairs["total"].sum(), "weight": pairs["weight"].sum()})
        pair["weight"] = pair["weight"].astype(float)
        person = pair.assign(squared=pair["weight"] ** 2).groupby("person").sum()
        own, effective = (
            person["total"] / person["weight"],
            person["weight"] ** 2 / person["squared"],
        )

        deviation = (pair["total"] / pair["weight"]).sub(own, level="person")
        freedom = 1 - len(person) / len(pair)
        within = (
            np.average(deviation**2, weights=pair["weight"]) / freedom if freedom else own.var()
        )
        noise, average = within / effective, np.average(own, weights=effective)
        between = between_variance(own - average, noise, effective, least=1e-6)
        above, sd = pooled(own - average, noise, between)
        edge = -ndtri(fraction("share", share)) * np.sqrt(between)
        table = pd.DataFrame(
            {
                "trials": person["weight"].round().astype(int),
                "strength": average + above,
                "wolf": ndtr((above - edge) / np.hypot(sd, 1e-6)),
            }
        )
        named = pd.Index(hashed(people)).get_indexer(table.index)  # a dropped user has no name
        table = table[named >= 0].set_axis(people[named[named >= 0]].rename("probe_subject"))
        return table.sort_values(["wolf", "strength"], ascending=False)

    def _by_chunk(
        self, draws: Population, moments: Moments
    ) -> Iterator[tuple[CellPosterior, CellPosterior]]:
        """Posteriors by draw, model and label: the hierarchy's, and that with its lack of fit."""
        for chunk in moments.chunks(_CHUNK):
            cells = cell_posteriors(draws, chunk).by_label()
            yield cells, self.lack_of_fit.corrected(cells, draws, chunk)

    def _rows(self, models: Any) -> Integers:
        everyone = np.arange(len(self.scorer.models))
        return everyone if models is None else self.scorer.roster.rows(models)

    def _scale(self, mean: Floats, sd: Floats) -> Floats:
        """Half of the central 68%, in the matcher's units."""
        return np.abs(self.method.scores(mean + sd) - self.method.scores(mean - sd)) / 2

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def _draws(self, most: int = 2000) -> Population:
        """Evenly spaced draws, fewer as the models grow many."""
        draws = self.method.draws
        count = min(max(2_000_000 // len(self.scorer.models), 100), most, len(draws.mu))
        return draws.select(np.linspace(0, len(draws.mu) - 1, count).astype(int))
