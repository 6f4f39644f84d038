"""Give trials their labels and subjects, and find the trials that belong to neither class.

A key is a table that lists trials with their labels, apart from the scores. The frames here are not
yet clean: their labels are integer codes, and their index is their position in the tables that they
came from, so that an error can name the file and row.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags
from bayesnorm.errors import ScoreFileError
from bayesnorm.trials.checks import describe_trial, require_no_repeats, same_subject
from bayesnorm.trials.columns import fold, missing_column
from bayesnorm.trials.ids import ONLY_MODEL, as_ids, codes_among, concatenate, from_codes, row_codes
from bayesnorm.trials.options import Options
from bayesnorm.trials.table import Table, quote, row_error
from bayesnorm.trials.text import read_text
from bayesnorm.trials.values import GENUINE, IMPOSTOR, SPOOF, UNKNOWN

_PAIR = ("model", "probe")
_NO_ATTACK = ("none", "nan", "-", "bonafide")


def join_key(
    scores: pd.DataFrame, tables: Sequence[Table], key: pd.DataFrame, key_tables: Sequence[Table]
) -> pd.DataFrame:
    """Keep the scores that the key lists, in their own order, and add the key's other columns."""
    for frame, table in ((scores, tables[0]), (key, key_tables[0])):
        _require_pairs(frame, table)
    shared = [
        name for name in ("model", "probe", "enrolment", "side") if name in scores and name in key
    ]
    require_no_repeats(key[shared], key_tables)
    codes = row_codes([concatenate([scores[name].array, key[name].array]) for name in shared])
    in_key = pd.Index(codes[len(scores) :]).get_indexer(codes[: len(scores)])

    scored = np.zeros(len(key) + 1, bool)
    scored[in_key] = True
    if lacking := len(key) - int(scored[:-1].sum()):
        row = int(scored.argmin())
        raise row_error(
            key_tables,
            row,
            f"{describe_trial(key, row)} has no score in {tables[0].source} ({lacking:,} of the "
            f"key's {len(key):,} trials have none). Score them, or remove them from the key.",
        )
    return _with_key_columns(scores[in_key >= 0], key.iloc[in_key[in_key >= 0]], tables)


def join_by_row(
    scores: pd.DataFrame, tables: Sequence[Table], key: pd.DataFrame, key_tables: Sequence[Table]
) -> pd.DataFrame:
    """Give each score the columns of the key's row at the same position."""
    if len(scores) != len(key):
        raise tables[0].error(
            f"it has {len(scores):,} scores, but {key_tables[0].source} lists {len(key):,} trials, "
            "so they cannot be paired row by row. Write a failed comparison as NaN."
        )
    for name in ("model", "probe"):
        if name in scores and name in key:
            differ = codes_among(scores[name].array, key[name].array) != key[name].array.codes
            if differ.any():
                message = f"its {name} is not that of the key's row. Leave out --by-row."
                raise row_error(tables, int(differ.argmax()), message)
    return _with_key_columns(scores, key, tables)


def label_mated(
    scores: pd.DataFrame, tables: Sequence[Table], mated: pd.DataFrame, lists: Sequence[Table]
) -> pd.DataFrame:
    """Label the scores as genuine where `mated` lists their pair, and as impostor elsewhere."""
    _require_pairs(scores, tables[0])
    _require_pairs(mated, lists[0])
    ids = concatenate([frame[name].array for frame in (scores, mated) for name in _PAIR])
    ends = np.cumsum([len(scores), len(scores), len(mated)])
    model, probe, first, second = np.split(ids.codes.astype(np.int64) + 1, ends)
    size, named = len(ids.categories) + 1, not _are_numbers(ids)
    if named:  # unlike a number, a name means the same sample as model and as probe
        model, probe = np.minimum(model, probe), np.maximum(model, probe)
        first, second = np.minimum(first, second), np.maximum(first, second)
    scored, listed = pd.Index(model * size + probe), pd.Index(first * size + second)
    if (lacking := ~listed.isin(scored)).any():
        row = int(lacking.argmax())
        message = f"{describe_trial(mated, row)} has no score in {tables[0].source}."
        raise row_error(lists, row, f"{message} Score it, or remove it from the list.")
    genuine = scored.isin(listed) | (named & (model == probe))
    labels = np.where(genuine, GENUINE, IMPOSTOR).astype(np.int8)
    return _with_key_columns(scores, pd.DataFrame({"label": labels}), tables)


def _require_pairs(frame: pd.DataFrame, table: Table) -> None:
    if len(table.names) == 1:
        raise table.error(
            "it has no ids to join on. If its rows follow those of the key, pass --by-row."
        )
    for name in _PAIR:
        if name not in frame:
            raise missing_column(table, name)


def _with_key_columns(
    joined: pd.DataFrame, key: pd.DataFrame, tables: Sequence[Table]
) -> pd.DataFrame:
    key = key.set_axis(joined.index)
    if "label" in joined and "label" in key and (differ := joined["label"] != key["label"]).any():
        raise row_error(tables, differ.idxmax(), "the label contradicts the key's. Correct one.")
    return pd.concat([joined, key.drop(columns=joined.columns, errors="ignore")], axis="columns")


def add_subjects(trials: pd.DataFrame, tables: Sequence[Table], options: Options) -> None:
    """Add subject columns in place from id prefixes or utt2spk files, if `options` ask for it.

    With `model_by_subject`, each model's subject then takes the place of its id.
    """
    if options.subject_prefix or options.utt2spk:
        if "probe" not in trials:
            raise missing_column(tables[0], "probe")
        speakers = _read_utt2spk(options) if options.utt2spk else None
        for name in ("model", "probe"):
            ids = trials[name].array
            if speakers is None:
                found = ids.categories.str.split(options.subject_prefix, n=1, regex=False).str[0]
                found = found.where(found != ids.categories)
                cause = f"has no {options.subject_prefix!r} to end its subject's prefix"
            else:
                found, cause = speakers.reindex(ids.categories), "is not in the utt2spk file"
            subjects = from_codes(ids.codes, found)
            if name == "model" and not len(subjects.categories):
                continue  # these models are speakers already, as in Kaldi's SRE recipes
            if (lacking := subjects.isna()).any():
                row = int(lacking.argmax())
                raise row_error(tables, trials.index[row], f"{name} {quote(ids[row])} {cause}.")
            trials[f"{name}_subject"] = subjects
    elif options.model_by_subject and "model_subject" not in trials:
        raise tables[0].error(
            "the models' subjects are unknown. Pass --subject-prefix or --utt2spk."
        )
    if options.model_by_subject and "model_subject" in trials:
        if "enrolment" not in trials:
            trials["enrolment"] = trials["model"]
        trials["model"] = trials["model_subject"]


def _read_utt2spk(options: Options) -> pd.Series:
    """Read Kaldi's utt2spk files as a Series of speakers, indexed by utterance."""
    given = options.utt2spk or []
    speakers: dict[str, str] = {}
    for path in [given] if isinstance(given, str | os.PathLike) else given:
        text = read_text(Path(path).expanduser(), str(path), options.encoding).decode()
        for number, line in enumerate(text.split("\n"), 1):
            if not (cells := line.split()):
                continue
            if len(cells) != 2 or speakers.setdefault(*cells) != cells[1]:
                raise ScoreFileError(
                    f"{path}, row {number}: utt2spk needs rows of 'utterance speaker', with one "
                    "speaker for each utterance."
                )
    lookup = pd.Series(speakers.values(), np.asarray(as_ids(list(speakers))))
    return lookup[~lookup.index.duplicated()]


def complete_labels(trials: pd.DataFrame, tables: Sequence[Table]) -> Any:
    """Return every trial's label code, and derive those that are missing from the subjects."""
    labels = trials["label"].to_numpy() if "label" in trials else np.full(len(trials), UNKNOWN)
    lacking = labels == UNKNOWN
    if not lacking.any():
        return labels.astype(np.int8, copy=False)
    if "probe_subject" in trials and list(trials["model"].array.categories) != [ONLY_MODEL]:
        probes = trials["probe_subject"].array  # bob calls a spoof's subject "attack"
        attacks = np.append(probes.categories.str.lower().isin(["attack", "spoof"]), False)
        others = np.where(attacks[probes.codes], SPOOF, IMPOSTOR)
        derived = np.where(same_subject(trials)[0], GENUINE, others)
        labels = np.where(lacking, derived, labels).astype(np.int8)
        subjects = trials.columns.intersection(["probe_subject", "model_subject"])
        lacking &= trials[subjects].isna().any(axis="columns").to_numpy()
    if lacking.any():
        raise row_error(
            tables,
            trials.index[lacking.argmax()],
            "no label, and no subject ids to give one. Add a label or probe_subject column, or "
            "pass --column label=NAME, --key, --subject-prefix or --utt2spk. For a file per class, "
            "pass --genuine FILE --impostor FILE.",
        )
    return labels


def is_spoof(trials: pd.DataFrame) -> Flags:
    """Tell which trials are spoofs, by their label or by a column that names the attack."""
    spoof = trials["label"].to_numpy() == SPOOF
    for name in trials.columns:
        if fold(name) in ("probeattacktype", "cmlabel"):  # bob's and ASVspoof's own marks
            kinds = as_ids(trials[name], missing_ok=True)
            spoof |= np.append(~kinds.categories.str.lower().isin(_NO_ATTACK), False)[kinds.codes]
    return spoof


def is_self_comparison(trials: pd.DataFrame, tables: Sequence[Table]) -> Flags:
    """Tell which trials compare a sample with itself. No real login scores as well as these."""
    genuine = trials["label"].to_numpy() == GENUINE
    found = _same_sample(trials, genuine) if "probe" in trials else np.zeros(len(trials), bool)
    start = 0
    for table in tables:
        if table.square:
            rows = slice(*trials.index.searchsorted([start, start + len(table.cells)]))
            if rows.stop - rows.start == len(table.cells):
                found[rows] |= _own_diagonal(trials["score"].to_numpy()[rows], genuine[rows])
        start += len(table.cells)
    return found


def _same_sample(trials: pd.DataFrame, genuine: Flags) -> Flags:
    """Flag the trials whose model and probe have the same id because they are one sample.

    Equal ids may also name a person, or come from two separate numberings.
    """
    enrolled = trials["enrolment" if "enrolment" in trials else "model"].array
    probes = trials["probe"].array
    as_enrolled = codes_among(probes, enrolled)
    same, none = as_enrolled == enrolled.codes, np.zeros(len(trials), bool)
    if not same.any() or (same & ~genuine).any():  # the two sides are numbered separately
        return none
    others = genuine & ~same
    if "probe_subject" in trials:
        same &= codes_among(trials["probe_subject"].array, probes) != probes.codes
    if _are_numbers(probes):
        # Both sides share one numbering if other genuine probes also occur as models.
        return same if (others & (as_enrolled >= 0)).any() else none
    # If every genuine trial has equal ids and no subjects are given, they name people, as in BSSR1.
    return same if others.any() or "probe_subject" in trials else none


def _are_numbers(ids: pd.Categorical) -> bool:
    """Tell whether the ids are all digits, in which case two unrelated lists may share them."""
    return bool(ids.categories.str.isdigit().all())


def _own_diagonal(scores: np.ndarray, genuine: Flags) -> Flags:
    """Flag the diagonal of a symmetric matrix, which has the same samples on both sides."""
    side = round(len(scores) ** 0.5)
    matrix, diagonal = scores.reshape(side, side), np.zeros(len(scores), bool)
    if side > 1 and genuine[:: side + 1].all():
        rounding = 1e-5 * np.nanmax(np.abs(scores), initial=0)
        # Row 0 settles the usual case at once.
        pairs = ((matrix[0], matrix[:, 0]), (matrix, matrix.T))
        diagonal[:: side + 1] = all(
            np.allclose(a, b, 0, rounding, equal_nan=True) for a, b in pairs
        )
    return diagonal
