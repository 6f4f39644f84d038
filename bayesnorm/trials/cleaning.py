"""Join tables of scores and keys into one clean frame."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, some
from bayesnorm.errors import InputError
from bayesnorm.trials.checks import require_consistent
from bayesnorm.trials.columns import (
    FAILURE_VALUES,
    SCORE_COLUMN,
    declared_codes,
    missing_column,
    names_distances,
    ratio_scale,
    typed_frame,
)
from bayesnorm.trials.ids import ONLY_MODEL, as_ids, compact, concatenate, count_ids, from_codes
from bayesnorm.trials.labels import (
    add_subjects,
    complete_labels,
    is_self_comparison,
    is_spoof,
    join_by_row,
    join_key,
    label_mated,
)
from bayesnorm.trials.options import ID_COLUMNS, Options
from bayesnorm.trials.table import IN_MEMORY, MAX_MODELS, Table, require_within, row_error
from bayesnorm.trials.values import UNKNOWN, as_labels


def clean(
    tables: Sequence[Table], keys: Sequence[Table], options: Options, *, labelled: bool
) -> pd.DataFrame:
    """Return the trials in `tables` as a clean frame, but indexed by their position there.

    Scores that the `keys` do not list are set aside. If `labelled`, so are spoofs and comparisons
    of a sample with itself, and the remaining trials are checked for contradictions.
    """
    frames = [typed_frame(table, options, labelled=labelled) for table in tables]
    score_column = _score_column(frames, tables)
    _require_alike(frames, tables, options)
    # Labels stay integer codes until the spoofs, which have a code of their own, are set aside.
    trials = _with_key(_stack(frames), tables, keys, options, labelled=labelled)
    set_aside: Counter[str] = Counter()
    for table in tables:
        set_aside.update(table.cells.attrs.get("set_aside", {}))
    set_aside["not in the key"] += sum(map(len, frames)) - len(trials)
    if "model" not in trials:
        trials.insert(0, "model", from_codes(np.zeros(len(trials), np.int8), [ONLY_MODEL]))
    add_subjects(trials, tables, options)
    if labelled:
        if options.cohort and not {"label", "probe_subject"} & set(trials):
            trials["label"] = np.zeros(len(trials), np.int8)
        trials["label"] = complete_labels(trials, tables)
        trials = _without(trials, is_spoof(trials), "spoof", set_aside)
        trials = _without(trials, is_self_comparison(trials, tables), "self-comparison", set_aside)
    if "label" in trials:
        trials["label"] = as_labels(trials["label"].to_numpy())
    for name in trials.columns.intersection(ID_COLUMNS):
        trials[name] = ids = compact(trials[name].array)
        if len(
            unsavable := ids.categories[ids.categories.astype(str).str.contains("\0", regex=False)]
        ):
            raise InputError(
                f"The {name} id {some(unsavable, 3)} holds a NUL character, which cannot be saved. "
                "Remove it from the ids."
            )
    require_within(tables[0].source, "models", count_ids(trials, "model"), MAX_MODELS)

    if count_ids(trials, "probe") == 1 and count_ids(trials, "probe_subject") > 1:
        del trials["probe"]  # one probe cannot come from several people: it is a placeholder
    if labelled:
        require_consistent(trials, tables, options)

    trials.attrs = {**tables[0].cells.attrs, "set_aside": dict(+set_aside)}
    declared = [*options.failure_values, *declared_codes(trials)]
    if codes := sorted({float(code) for code in declared if np.isfinite(code)}):
        trials[FAILURE_VALUES] = from_codes(np.zeros(len(trials), np.int8), [json.dumps(codes)])
    trials.attrs.pop(SCORE_COLUMN, None)
    if score_column != "score":
        trials.attrs[SCORE_COLUMN] = score_column
    sources = list(dict.fromkeys(table.source for table in tables))
    if sources != [IN_MEMORY]:
        more = f" and {len(sources) - 3} more" if len(sources) > 3 else ""
        trials.attrs["source"] = ", ".join(sources[:3]) + more
    return trials


def clean_pairs(tables: Sequence[Table], options: Options) -> pd.DataFrame:
    """Return the rows of a trial list, which has no scores. Any labels stay integer codes."""
    pairs = _stack([typed_frame(table, options, labelled=True, key=True) for table in tables])
    if "probe" not in pairs:
        raise missing_column(tables[0], "probe")
    if (missing := pairs["probe"].isna().to_numpy()).any():
        raise row_error(tables, int(missing.argmax()), "the probe id is missing.")
    return pairs


def _score_column(frames: list[pd.DataFrame], tables: Sequence[Table]) -> str:
    """Choose one of the tables' names for their scores, preferring one that gives their scale."""
    names = [frame.attrs.pop(SCORE_COLUMN) for frame in frames]
    telling = max(names, key=lambda name: bool(names_distances(name) or ratio_scale(name)))
    for name, table in zip(names, tables, strict=True):
        if ratio_scale(name) not in (None, ratio_scale(telling)):
            raise table.error(
                f"its scores are {name!r}, and another file's are {telling!r}, which is another "
                "scale. Convert one of them."
            )
    return telling


def _require_alike(frames: list[pd.DataFrame], tables: Sequence[Table], options: Options) -> None:
    """Refuse or drop a `model` or `normalized` column that only some of the tables have."""
    for name in ("model", "normalized"):
        lacking = [table for frame, table in zip(frames, tables, strict=True) if name not in frame]
        if not 0 < len(lacking) < len(tables):
            continue
        if name == "model":
            raise missing_column(lacking[0], name)
        if options.prefer == name and not options.score:
            raise lacking[0].error(
                "it has no normalized column, and another of the files has. Add it with "
                "`bayesnorm score`, or judge the raw scores with --score score."
            )
        for frame in frames:
            if name in frame:
                del frame[name]


def _with_key(
    trials: pd.DataFrame,
    tables: Sequence[Table],
    keys: Sequence[Table],
    options: Options,
    *,
    labelled: bool,
) -> pd.DataFrame:
    """Add the key's columns to the trials, by ids or by row as `options` say."""
    if options.by_row and not keys:
        raise InputError("--by-row needs the list that the scores follow. Pass it with --key.")
    if not keys or not (labelled or options.by_row):
        return trials
    key = _stack([typed_frame(table, options, labelled=labelled, key=True) for table in keys])
    if key.empty:
        raise keys[0].error("it lists no trials.")
    if options.mated_pairs is not None:
        return label_mated(trials, tables, key, keys)
    has_labels = any(
        name in frame for frame in (trials, key) for name in ("label", "probe_subject")
    )
    if labelled and not (has_labels or options.subject_prefix or options.utt2spk):
        raise keys[0].error(
            "the key has no labels. If it lists the genuine pairs alone, pass it as --mated-pairs."
        )
    return (join_by_row if options.by_row else join_key)(trials, tables, key, keys)


def _without(trials: pd.DataFrame, rows: Flags, reason: str, counts: Counter[str]) -> pd.DataFrame:
    """Drop the flagged rows, and add their number to `counts` under `reason`."""
    counts[reason] += (count := int(np.count_nonzero(rows)))
    return trials.take(np.flatnonzero(~rows)) if count else trials


def _stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames whose columns, and whose categories of ids, may differ."""
    if len(frames) == 1:
        return frames[0]
    names = list(dict.fromkeys(name for frame in frames for name in frame))
    ids = [name for name in names if name in ID_COLUMNS]
    others = [frame.drop(columns=ids, errors="ignore") for frame in frames]
    stacked = pd.concat(others, ignore_index=True)
    for name in ids:
        parts = [frame[name] if name in frame else np.full(len(frame), np.nan) for frame in frames]
        stacked[name] = concatenate([as_ids(part, missing_ok=True) for part in parts])
    if "label" in stacked:
        stacked["label"] = stacked["label"].fillna(UNKNOWN).astype(np.int8)
    return stacked[names]
