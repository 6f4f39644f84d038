"""The models that impostors pass most easily."""

from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.thresholds.evidence import Evidence

MODELS_LISTED = 10


def worst_counted(errors: pd.Series, trials: pd.Series) -> pd.Index:
    """The models with the highest counted FMR, each drawn towards the average by one error's worth.

    So one false match in one trial does not outrank thirty in a hundred.
    """
    shrunk = (errors + 1) / (trials + trials.sum() / max(errors.sum(), 1))
    return shrunk[errors > 0].sort_index().nlargest(MODELS_LISTED).index


def false_matches(margins: Evidence, ids: Any) -> pd.DataFrame:
    """By model, its `errors` in `trials`. `ids` names each trial's model."""
    rows = margins.rows("fmr")
    counts = {"errors": margins.weight * (margins.value >= 0), "trials": margins.weight}
    table = pd.DataFrame(counts)[rows].groupby(np.asarray(ids, object)[rows]).sum()
    return table.round().astype(int)


def counted(margins: Evidence, ids: Any, source: str) -> dict[str, Any] | None:
    """The worst models by their own false matches in the `source` trials."""
    if not margins.has("fmr"):
        return None
    table = false_matches(margins, ids)
    worst = table.loc[worst_counted(table["errors"], table["trials"])]
    worst = worst.assign(estimate=worst["errors"] / worst["trials"])
    return {
        "trials": source,
        "tried": len(table),
        "without_errors": int((table["errors"] == 0).sum()),
        "models": worst.rename_axis("model").reset_index().to_dict("records"),
    }
