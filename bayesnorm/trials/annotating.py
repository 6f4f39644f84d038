"""A source's own rows, with columns of results added."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from bayesnorm.arguments import FilePath
from bayesnorm.trials.columns import choose_score, fold
from bayesnorm.trials.options import Options
from bayesnorm.trials.reading import tables_with_trials
from bayesnorm.trials.table import Table, is_polars

_RESULTS = ("normalized", "accepted")


def annotated(
    paths: list[FilePath],
    results_of: Callable[[pd.DataFrame], Mapping[str, np.ndarray]],
    *,
    numeric_scores: bool = False,
    **options: Any,
) -> Iterator[pl.DataFrame]:
    """Yield the files' rows as they were, in batches, with the columns of `results_of(trials)`.

    Cells of text files stay the text that they were, apart from the scores if `numeric_scores`.
    """
    settings = Options.of(options)
    for tables, trials in tables_with_trials(paths, settings, labelled=False, verbatim=True):
        scores = np.split(trials["score"].to_numpy(), np.cumsum([len(t.cells) for t in tables]))
        parts = [
            _own_rows(table, settings, numbers if numeric_scores else None)
            for table, numbers in zip(tables, scores, strict=False)
        ]
        rows = pl.concat(parts, how="diagonal_relaxed")
        results = results_of(trials)
        yield rows.hstack([pl.Series(name, results[name], nan_to_null=True) for name in results])


def _own_rows(table: Table, options: Options, scores: np.ndarray | None) -> pl.DataFrame:
    cells = table.cells
    if not is_polars(cells):
        cells = pl.from_pandas(cells)
    if scores is not None and cells[name := choose_score(table, options)].dtype == pl.String:
        cells = cells.with_columns(pl.Series(name, scores, nan_to_null=True))
    # An earlier run's results are kept, under names that nobody takes for this run's.
    for name in [name for name in cells.columns if fold(name) in _RESULTS]:
        earlier = f"{name}_earlier"
        while earlier in cells.columns:
            earlier += "_earlier"
        cells = cells.rename({name: earlier})
    return cells
