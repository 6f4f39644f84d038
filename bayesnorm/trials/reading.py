"""From any source of trials to one clean frame."""

import os
from collections.abc import Iterator
from typing import Any

import pandas as pd

from bayesnorm.trials.ids import as_ids

IDS = ("model", "probe_subject", "model_subject", "probe", "session")


def as_trials(source: Any, *, labelled: bool = True, **options: Any) -> pd.DataFrame:
    """Return `source` as a validated frame of trials."""
    if isinstance(source, str | os.PathLike):
        source = [source]
    if isinstance(source, list | tuple):
        source = pd.concat([pd.read_csv(p, dtype=dict.fromkeys(IDS, str)) for p in source])
    frame = pd.DataFrame(source).reset_index(drop=True)
    for name in frame.columns.intersection(IDS):
        frame[name] = as_ids(frame[name], missing_ok=name != "model")
    for name in frame.columns.intersection(["score", "password_length", "training_frames"]):
        frame[name] = frame[name].astype(float)
    if labelled:
        frame["label"] = pd.Categorical(frame["label"].astype(str), ["impostor", "genuine"])
    frame.attrs.setdefault("set_aside", {})
    return frame


def read_scores(paths: Any, *, labelled: bool = True, **options: Any) -> pd.DataFrame:
    """Read one or more score files as one set of trials."""
    return as_trials(paths, labelled=labelled, **options)


def trial_batches(
    source: Any, *, labelled: bool = True, rows: int = 4_000_000, **options: Any
) -> Iterator[pd.DataFrame]:
    """Yield clean frames of trials."""
    yield as_trials(source, labelled=labelled, **options)
