"""From tables to one validated frame of trials."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags
from bayesnorm.trials import limits
from bayesnorm.trials.columns import choose_score, find_columns, fold, missing_column
from bayesnorm.trials.ids import as_ids, compact, concatenate
from bayesnorm.trials.keys import join_key, require_no_repeats
from bayesnorm.trials.options import COLUMNS, ID_COLUMNS, NUMBER_COLUMNS, Options
from bayesnorm.trials.subjects import (
    add_subjects,
    labels_from_subjects,
    require_claims_on_clients,
    require_labels_match_subjects,
)
from bayesnorm.trials.table import IN_MEMORY, Table, is_polars, row_error
from bayesnorm.trials.values import CLASSES, SPOOF, UNKNOWN, read_labels, read_numbers

_NO_ATTACK = ("none", "nan", "-", "bonafide")


def clean(
    tables: Sequence[Table], keys: Sequence[Table], options: Options, *, labelled: bool
) -> pd.DataFrame:
    """The trials in `tables`. Unless `labelled`, the frame has a row for each of their rows."""
    # Until the end, the index is each row's position in the tables, and labels are integer codes.
    trials = _stack([_interpret(table, options, labelled=labelled) for table in tables])
    set_aside: dict[str, int] = {}
    for table in tables:
        for reason, count in getattr(table.cells, "attrs", {}).get("set_aside", {}).items():
            set_aside[reason] = set_aside.get(reason, 0) + count

    def count_aside(reason: str, count: int) -> None:
        if count:
            set_aside[reason] = set_aside.get(reason, 0) + count

    if keys and labelled:
        key = _stack([_interpret(table, options, labelled=True, key=True) for table in keys])
        scored = len(trials)
        trials = join_key(trials, tables, key, keys)
        count_aside("not in the key", scored - len(trials))
    add_subjects(trials, tables, options)
    if labelled:
        trials["label"] = _complete_labels(trials, tables)
        spoof = _is_spoof(trials)
        count_aside("spoof", int(spoof.sum()))
        trials = trials[~spoof] if spoof.any() else trials
    if "label" in trials:
        codes = trials["label"].to_numpy()
        codes = codes if labelled else np.where(codes == SPOOF, UNKNOWN, codes)
        trials["label"] = pd.Categorical.from_codes(codes, dtype=CLASSES, validate=False)
    for name in trials.columns.intersection(ID_COLUMNS):
        trials[name] = compact(trials[name].array)
    limits.require_within(tables[0].source, "models", _count(trials, "model"), limits.MODELS)

    if _count(trials, "probe") == 1 and _count(trials, "probe_subject") > 1:
        del trials["probe"]  # one probe cannot come from several people: it is a placeholder
    if labelled:
        _require_impostors_ids(trials, tables)
        if "probe_subject" in trials:
            require_labels_match_subjects(trials, tables)
        if tables[0].layout == "xm2vts" and not options.layout:
            require_claims_on_clients(trials, tables[0])
        require_no_repeats(trials, tables)

    trials = trials.reset_index(drop=True)
    trials.attrs = {**getattr(tables[0].cells, "attrs", {}), "set_aside": set_aside}
    sources = list(dict.fromkeys(table.source for table in tables))
    if sources != [IN_MEMORY]:
        more = f" and {len(sources) - 3} more" if len(sources) > 3 else ""
        trials.attrs["source"] = ", ".join(sources[:3]) + more
    return trials


def _interpret(
    table: Table, options: Options, *, labelled: bool, key: bool = False
) -> pd.DataFrame:
    """One table, with trial columns under their own names and types."""
    found = find_columns(table, options)
    if "model" not in found:
        raise missing_column(table, "model")
    if not key:
        found["score"] = choose_score(table, options)
        if found.get("normalized") == found["score"]:
            del found["normalized"]

    def convert(role: str) -> Any:
        if role in NUMBER_COLUMNS:
            numbers = read_numbers(table, found[role], decimal_comma=options.decimal_comma)
            # A view of the caller's column is read-only; the column itself is copied on write.
            return numbers if numbers.flags.writeable else table.cells[found[role]].astype(float)
        if role == "label":
            return read_labels(table, found[role], strict=labelled)
        return as_ids(table.cells[found[role]], missing_ok=True)

    if is_polars(table.cells) and len(table.cells) > 100_000:
        with ThreadPoolExecutor() as threads:
            converted = dict(zip(found, threads.map(convert, found), strict=True))
    else:
        converted = {role: convert(role) for role in found}
    columns: dict[str, Any] = {}
    for name in table.names:
        if own := {role: converted[role] for role in found if found[role] == name}:
            columns |= own
        else:
            columns[f"{name}_original" if name in COLUMNS else name] = _other_column(table, name)
    if (missing := columns["model"].isna()).any():
        raise table.error("the model id is missing.", int(missing.argmax()))
    return pd.DataFrame(columns, copy=False)


def _other_column(table: Table, name: str) -> Any:
    """A column that means nothing to us. In a text file it becomes numbers if nothing is lost."""
    column = table.cells[name]
    if not is_polars(column):
        return column
    import polars as pl

    if table.from_text and column.dtype == pl.String:
        for dtype, pattern in ((pl.Int64, r"^-?[1-9]\d*$|^0$"), (pl.Float64, r"^-?(0|[1-9]\d*)\.")):
            if column.head(1).str.contains(pattern).all():
                numbers = column.cast(dtype, strict=False)
                exact = dtype == pl.Float64 or column.str.contains(pattern).all()
                if exact and numbers.null_count() == column.null_count():
                    return numbers.to_pandas()
    return column.to_pandas()


def _stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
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


def _complete_labels(trials: pd.DataFrame, tables: Sequence[Table]) -> Any:
    """The labels, from the subjects for the rows of tables that have none."""
    labels = trials["label"].to_numpy() if "label" in trials else np.full(len(trials), UNKNOWN)
    lacking = labels == UNKNOWN
    if not lacking.any():
        return labels.astype(np.int8, copy=False)
    if "probe_subject" in trials:
        labels = np.where(lacking, labels_from_subjects(trials), labels).astype(np.int8)
        subjects = trials.columns.intersection(["probe_subject", "model_subject"])
        lacking &= trials[subjects].isna().any(axis="columns").to_numpy()
    if lacking.any():
        raise row_error(
            tables,
            trials.index[lacking.argmax()],
            "no label, and no subject ids to give one. Add a label or probe_subject column, or "
            "pass --column label=NAME, --key, --subject-prefix or --utt2spk.",
        )
    return labels


def _is_spoof(trials: pd.DataFrame) -> Flags:
    spoof = trials["label"].to_numpy() == SPOOF
    for name in trials.columns:
        if fold(name) in ("probeattacktype", "cmlabel"):  # bob's and ASVspoof's own marks
            kinds = as_ids(trials[name], missing_ok=True)
            spoof |= np.append(~kinds.categories.str.lower().isin(_NO_ATTACK), False)[kinds.codes]
    return spoof


def _require_impostors_ids(trials: pd.DataFrame, tables: Sequence[Table]) -> None:
    """Raise if an impostor trial lacks an id that other trials have; drop wholly empty columns."""
    impostor = trials["label"].array.codes == 0
    for name in trials.columns.intersection(ID_COLUMNS):
        if (lacking := (trials[name].array.codes < 0) & impostor).any():
            if _count(trials, name):
                raise row_error(
                    tables,
                    trials.index[lacking.argmax()],
                    f"{name} is missing from an impostor trial. Fill it in, or remove the column.",
                )
            del trials[name]


def _count(trials: pd.DataFrame, name: str) -> int:
    return len(trials[name].array.categories) if name in trials else 0
