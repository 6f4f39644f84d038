"""What a comparison found: its figures, paired intervals, plots and text."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesnorm import metrics
from bayesnorm.arguments import Floats, some
from bayesnorm.display import aligned, as_html
from bayesnorm.errors import InputError
from bayesnorm.metrics.intervals import why_no_intervals
from bayesnorm.metrics.scores import by_class

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GIVES_LLRS = ("ms-llr", "bayes")
DRAWS = 500


@dataclass(frozen=True, eq=False)
class SystemScores:
    """One system's trials, and each method's scores of them.

    `scores` and `llrs` are for the evaluation trials. For every method but "bayes", the LLRs come
    from a logistic calibration on the development trials.
    """

    dev: pd.DataFrame
    evaluation: pd.DataFrame
    dev_scores: dict[str, Floats]
    scores: dict[str, Floats]
    llrs: dict[str, Floats]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. Printed, it is the paper's Table 1 with Cllr and intervals."""

    systems: dict[str, SystemScores]
    methods: tuple[str, ...]
    seed: int
    assume_independent: bool

    @cached_property
    def table(self) -> pd.DataFrame:
        """The figures on the evaluation set, by system and method."""
        rows = {}
        for name, system in self.systems.items():
            for method in self.methods:
                dev = metrics.Roc(**by_class(system.dev, system.dev_scores[method]), check=False)
                roc = metrics.Roc(**by_class(system.evaluation, system.scores[method]), check=False)
                rows[name, method] = {
                    "eer": roc.eer(),
                    "hter": float(roc.hter(dev.eer_threshold())),
                    "fnmr_at_1pct_fmr": roc.fnmr_at_fmr(0.01) if roc.resolves(0.01) else np.nan,
                    "cllr": metrics.cllr(**by_class(system.evaluation, system.llrs[method])),
                    "cllr_uncalibrated": roc.cllr() if method in GIVES_LLRS else np.nan,
                    "min_cllr": roc.min_cllr(),
                }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["system", "method"])
        raw = table["eer"].to_numpy()[:: len(self.methods)].repeat(len(self.methods))
        table.insert(1, "eer_change", metrics.relative_change(table["eer"], baseline=raw))
        return table

    @property
    def eer(self) -> pd.DataFrame:
        """The paper's Table 1: a posteriori EER, with a row per system and a column per method."""
        return self._wide("eer")

    @property
    def counts(self) -> list[dict[str, Any]]:
        """For each system's development and evaluation set, the rows used and left out."""
        return [
            {"system": name, "set": half, "n_trials": len(trials)}
            | {"n_failures_to_acquire": int(trials["score"].isna().sum())}
            | {"set_aside": trials.attrs.get("set_aside", {})}
            for name, system in self.systems.items()
            for half, trials in (("dev", system.dev), ("evaluation", system.evaluation))
        ]

    def difference(
        self,
        method: str,
        baseline: str = "raw",
        *,
        metric: str = "eer",
        system: str | None = None,
        **settings: Any,
    ) -> metrics.Interval:
        """`metric` of `method` minus that of `baseline`, with a paired 95% interval by person.

        `settings` are the metric's own, such as `fmr=` for "fnmr_at_fmr".
        """
        own = self._system(system)
        scores = own.llrs if metric in ("cllr", "dcf") else own.scores
        if metric == "cllr" and "ms-llr" in scores:
            scores = scores | {"ms-llr plain": own.scores["ms-llr"]}
        if unknown := {method, baseline} - scores.keys():
            raise InputError(f"{some(unknown)} was not compared, only {some(scores, 10)}.")
        return metrics.difference(
            metric,
            own.evaluation,
            scores[method],
            baseline=scores[baseline],
            draws=DRAWS,
            seed=self.seed,
            assume_independent=self.assume_independent,
            **settings,
        )

    def summary_figure(self) -> "Figure":
        """The paper's Fig. 2 over all the systems: change of EER, pooled DET and pooled EPC."""
        from bayesnorm import plots

        figure, (box, det, epc) = plots.panels(1, 3)
        plots.relative_change(self.eer, ax=box)
        for method in self.methods:
            pooled: dict[str, Any] = {}
            for system in self.systems.values():
                dev = by_class(system.dev, system.dev_scores[method])
                for label, scores in by_class(system.evaluation, system.scores[method]).items():
                    pooled.setdefault(label, []).append(scores)
                    pooled.setdefault(f"dev_{label}", []).append(dev[label])
            genuine, impostor = pooled["genuine"], pooled["impostor"]
            plots.pooled_det(genuine=genuine, impostor=impostor, label=method, ax=det)
            plots.pooled_epc(**pooled, label=method, ax=epc)
        return figure

    def distributions_figure(self, system: str | None = None) -> "Figure":
        """The paper's Fig. 1 for one system, and the Bayes error of each method's LLRs."""
        from bayesnorm import plots

        own, count = self._system(system), len(self.methods)
        figure, grid = plots.panels(count // 3 + 1, 3)
        for method, ax in zip(self.methods, grid, strict=False):
            plots.score_distributions(own.evaluation, own.scores[method], ax=ax).set_title(method)
            llrs = by_class(own.evaluation, own.llrs[method])
            plots.bayes_error(**llrs, label=method, ax=grid[count])
        for ax in grid[count + 1 :]:
            ax.remove()
        return figure

    @cached_property
    def verdicts(self) -> list[dict[str, Any]]:
        """The last method against raw scores and against its best rival, system by system.

        Each entry has an `interval`, or the `reason` that there is none.
        """
        *_, last = self.methods
        verdicts = []
        tables = {"eer": self.eer, "cllr": self._cllr()}
        for name, system in self.systems.items():
            reason = why_no_intervals(system.evaluation, self.assume_independent)
            best = {m: table.loc[name].drop(last).idxmin() for m, table in tables.items()}
            for metric, rival in dict.fromkeys([("eer", "raw"), *best.items()]):
                figures = tables[metric].loc[name]
                found = None if reason else self.difference(last, rival, metric=metric, system=name)
                verdicts.append(
                    {"system": name, "metric": metric, "method": last, "baseline": rival}
                    | {"difference": figures[last] - figures[rival]}
                    | {"interval": found, "reason": reason}
                )
        return verdicts

    def __repr__(self) -> str:
        change = self._wide("eer_change").mean()
        mean = ["mean change", "", *("" if np.isnan(c) else f"{c:+.0%} " for c in change.iloc[1:])]
        paired = [["system", "figure", "minus", "difference", "95% interval", "evidence"]]
        for verdict in self.verdicts:
            scale, form = (100, "+.2f") if verdict["metric"] == "eer" else (1, "+.4f")
            cells = ["none", ""]
            if found := verdict["interval"]:
                cells = [f"{scale * found.low:{form}} to {scale * found.high:{form}}", found.unit]
            figure = "EER (%)" if verdict["metric"] == "eer" else "Cllr"
            estimate = f"{scale * verdict['difference']:{form}}"
            paired.append([verdict["system"], figure, verdict["baseline"], estimate, *cells])
        parts = [
            "A posteriori EER (%) on the evaluation set; * is the lowest in its row",
            aligned([*_starred(100 * self.eer, 2), mean]),
            "Cllr (bits), after logistic calibration on dev except for bayes and ms-llr plain",
            aligned(_starred(self._cllr(), 4)),
            f"{self.methods[-1]} minus raw scores and minus its best rival; below zero is a gain",
            aligned(paired),
            *dict.fromkeys(verdict["reason"] for verdict in self.verdicts if verdict["reason"]),
        ]
        for count in self.counts:
            unused = {"failure to acquire": count["n_failures_to_acquire"], **count["set_aside"]}
            if listed := ", ".join(f"{n:,} ({reason})" for reason, n in unused.items() if n):
                parts.append(f"Rows left out of {count['system']}, {count['set']}: {listed}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return as_html("Normalisers on the evaluation set", table=self.table)

    def _wide(self, column: str) -> pd.DataFrame:
        """One column of `table`, with a row per system and a column per method."""
        return self.table[column].unstack().loc[list(self.systems), list(self.methods)]

    def _cllr(self) -> pd.DataFrame:
        table = self._wide("cllr")
        if "ms-llr" in self.methods:
            plain = self._wide("cllr_uncalibrated")["ms-llr"]
            table.insert(self.methods.index("ms-llr") + 1, "ms-llr plain", plain)
        return table

    def _system(self, name: str | None) -> SystemScores:
        if name is None and len(self.systems) == 1:
            (name,) = self.systems
        if name is None or name not in self.systems:
            raise InputError(f"system must be one of {some(self.systems)}, not {name!r}.")
        return self.systems[name]


def _starred(table: pd.DataFrame, decimals: int) -> list[list[str]]:
    """The table's cells as text, with a star on the lowest of each row."""
    rows = [["system", *(f"{method} " for method in table)]]
    for name, row in table.round(decimals).iterrows():
        cells = (f"{value:.{decimals}f}" + ("*" if value == row.min() else " ") for value in row)
        rows.append([str(name), *cells])
    return rows
