"""All that a fit has learned: each site's surface, as a `Scorer`, and the posterior behind them."""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Floats, some
from bayesnorm.data.axis import Axis
from bayesnorm.data.columns import sizes_of
from bayesnorm.data.roster import Unknown
from bayesnorm.errors import InputError, RefusalError
from bayesnorm.fcdt import surface
from bayesnorm.fcdt.grid import Grid, Table
from bayesnorm.fcdt.measure import Measurement, as_evidence
from bayesnorm.fcdt.replay import Replay
from bayesnorm.fcdt.surface import TERMS, Axes
from bayesnorm.fcdt.trials import UNSEEN, sized_trials
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.scorer import RawScore


@dataclass(frozen=True, eq=False)
class SurfaceScorer:
    """One site's surface as a `Scorer`. Its `evidence` may be that of several sites.

    A trial's value is its strictness: the probit of the strictest target that would accept it.
    """

    axes: surface.Axes
    grid: Grid
    evidence: Evidence
    axis: Axis

    gives_llr = False

    @property
    def raw_score(self) -> RawScore:
        return RawScore(self.axis)

    def values(self, trials: pd.DataFrame, unknown: Unknown = "error") -> Floats:
        sizes = sizes_of(sized_trials(trials, labelled=False))
        return self.strictness(self.axis.acquired(trials["score"].to_numpy()), *sizes)

    def held_out(self) -> Evidence:
        return self.evidence

    def strictness(self, scores: Floats, length: Any, frames: Any) -> Floats:
        """The value of raw scores at these sizes."""
        terms, standard = self.grid.estimate, self.axes.standard(self.axis.sign * scores)
        shape = self.axes.shape(terms, length, frames)
        return surface.strictness(*shape, terms[surface.SKEW], standard)

    def scores(self, values: Any, length: Any, frames: Any) -> Floats:
        """The inverse of `strictness`."""
        location, log_scale = self.axes.shape(self.grid.estimate, length, frames)
        bent = surface.bend(values - surface.PIVOT, self.grid.estimate[surface.SKEW])
        return self.axes.raw(location + np.exp(log_scale) * bent, self.axis.distance)

    def table(self, standard: Floats) -> Table:
        """Standardised thresholds on the grid, as a look-up in the matcher's units."""
        return Table(self.grid.x, self.grid.y, self.axes.raw(standard, self.axis.distance))


@dataclass(frozen=True, eq=False)
class Surfaces:
    """A surface for each site and, if there are several, one for an unseen site."""

    axis: Axis
    axes: Axes
    measured: dict[str, Measurement]
    idata: xr.DataTree
    fingerprint: str
    _scorers: dict[str, SurfaceScorer] = field(default_factory=dict, init=False)

    @classmethod
    def sampled(
        cls, axis: Axis, axes: Axes, measured: dict[str, Measurement], idata: xr.DataTree
    ) -> Self:
        # Rescaled scores give the same draws but other cuts, so the units are hashed too.
        units = repr((axes.offset, axes.unit, axis.distance)).encode()
        draws = idata["posterior"]["coefficients"].to_numpy().tobytes()
        return cls(axis, axes, measured, idata, sha256(draws + units).hexdigest()[:16])

    @property
    def pooled(self) -> bool:
        return len(self.measured) > 1

    @property
    def keeps_scores(self) -> bool:
        """Whether the held-out trials have their raw scores and sizes, besides their strictness."""
        return not any(site.residuals["score"].isnull().any() for site in self.measured.values())

    @cached_property
    def evidence(self) -> Evidence:
        """The held-out trials of all sites, each about its own site's estimate."""
        return self._counted(list(self.measured))

    @cached_property
    def replay(self) -> Replay:
        if not self.keeps_scores:
            raise RefusalError(
                "This fit kept too little of its trials to judge enrolled models on. Fit again."
            )
        kept = as_evidence((x.residuals, x.columns) for x in self.measured.values())
        return Replay(kept, self.axes.nodes()[1])

    def name(self, site: str | None) -> str:
        """The name of the surface that answers for `site`."""
        if site is None:
            return UNSEEN if self.pooled else next(iter(self.measured))
        if str(site) not in self.measured:
            raise InputError(
                f"Site {site!r} is not in this fit, which has {some(self.measured)}. Add a sample "
                "of its trials with add_site, or fit several sites and name none for an unseen one."
            )
        return str(site)

    def scorer(self, name: str) -> SurfaceScorer:
        if name not in self._scorers:
            draws = self.idata["posterior"].to_dataset()
            chosen = draws["coefficients"].sel(site=name).reindex(term=list(TERMS), fill_value=0)
            lack_of_fit = np.hypot(*draws["lack_of_fit"].to_numpy().reshape(-1, 2).T)
            coefficients = chosen.to_numpy().reshape(-1, len(TERMS))
            centre = np.median(coefficients, axis=0)
            if not self.pooled:  # the very surface that the residuals were taken about
                centre = self.measured[name].summary["estimate"].to_numpy()
            grid = Grid(self.axes, centre, coefficients, lack_of_fit)
            own = self._counted([name]) if self.pooled and name != UNSEEN else self.evidence
            self._scorers[name] = SurfaceScorer(self.axes, grid, own, self.axis)
        return self._scorers[name]

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        settings = {
            "axis": asdict(self.axis),
            "axes": asdict(self.axes),
            "sites": list(self.measured),
            "fingerprint": self.fingerprint,
        }
        groups = {
            f"site{number}/{part}": dataset
            for number, site in enumerate(self.measured.values())
            for part, dataset in vars(site).items()
        }
        return settings, dict(self.idata.children) | groups

    @classmethod
    def restore(cls, settings: dict[str, Any], tree: xr.DataTree) -> Self:
        idata = xr.DataTree.from_dict(
            {name: tree[name].to_dataset() for name in ("posterior", "sample_stats")}
        )
        measured = {}
        for number, name in enumerate(settings["sites"]):
            parts = {k: group.to_dataset() for k, group in tree[f"site{number}"].children.items()}
            measured[name] = Measurement(*(parts[part.name] for part in fields(Measurement)))
        axes = Axis.restore(settings["axis"]), Axes(**settings["axes"])
        return cls(*axes, measured, idata, settings["fingerprint"])

    def _counted(self, names: list[str]) -> Evidence:
        sites = [self.measured[name] for name in names]
        kept = as_evidence((site.residuals, site.columns) for site in sites)
        kept = replace(kept, columns=kept.columns.drop(columns=["_place", "_in_cohort"]))
        return kept if kept.weight.all() else kept.take(kept.weight > 0)
