"""The options that say how score files are read, and the functions that read by them."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from bayesnorm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_READING: dict[str, dict[str, Any]] = {
    "score": {"metavar": "NAME", "help": "the score column, if there are several"},
    "column": {
        "metavar": "COLUMN=NAME",
        "action": "append",
        "help": "your name for a column, like model=user; may be repeated",
    },
    "columns": {"metavar": "NAMES", "help": "a name for every column, like model,label,score"},
    "layout": {
        "metavar": "NAME",
        "help": "of files with no header, like bob4, kaldi, voxceleb, speechbrain or matrix",
    },
    "key": {"metavar": "FILE", "action": "append", "help": "labels to join to the scores by id"},
    "by_row": {"action": "store_true", "help": "the scores follow the key row by row"},
    "mated_pairs": {
        "metavar": "FILE",
        "action": "append",
        "help": "a key that lists the genuine pairs alone",
    },
    "subject_prefix": {"metavar": "MARK", "help": "subjects are the ids up to this mark, like /"},
    "utt2spk": {"metavar": "FILE", "action": "append", "help": "subjects from a Kaldi utt2spk"},
    "model_by_subject": {"action": "store_true", "help": "make each enrolled subject one model"},
    "other_instances": {
        "action": "store_true",
        "help": "a person's other finger or eye may be an impostor",
    },
    "failure_value": {
        "metavar": "SCORE",
        "type": float,
        "action": "append",
        "help": "a score, like -1, that stands for a failure to acquire",
    },
    "decimal_comma": {"action": "store_true", "help": "1,234 is a fraction, where that is open"},
    "encoding": {"metavar": "NAME", "help": "the encoding of text files (default: utf-8)"},
    "sheet": {"metavar": "NAME", "help": "the sheet of an xlsx workbook"},
}
_CLASSES = ("genuine", "impostor")
_LABELLING = ("key", "by_row", "mated_pairs", *_CLASSES)
FILE_OPTIONS = ("files", "key", "utt2spk", "mated_pairs", *_CLASSES)


def add_score_files(parser: argparse.ArgumentParser, help: str = "score files of one set") -> None:
    """Add the positional `files` and the reading options."""
    parser.add_argument("files", nargs="*", metavar="FILE", help=help)
    for name in _CLASSES:
        parser.add_argument(f"--{name}", nargs="+", metavar="FILE", help=f"{name} scores alone")
    add_reading_options(parser)


def scores(arguments: argparse.Namespace, files: Any, **extra: Any) -> "pd.DataFrame":
    """The trials in `files`, read as the options say. `extra` goes to `read_scores`."""
    from bayesnorm.trials import read_scores

    return read_scores(files or None, **reading_options(arguments) | extra)


def log(arguments: argparse.Namespace, files: Any, **extra: Any) -> "pd.DataFrame":
    """As `scores`, for trials that may have no labels."""
    from bayesnorm.data.columns import read_log

    return read_log(files or None, **reading_options(arguments) | extra)


def batches(arguments: argparse.Namespace, files: Any, **extra: Any) -> Iterator["pd.DataFrame"]:
    """As `scores`, in batches, so that a large Parquet file is never held whole."""
    from bayesnorm.trials import trial_batches

    return trial_batches(files or None, **reading_options(arguments) | extra)


def cohort(arguments: argparse.Namespace, files: list[str] | None) -> "pd.DataFrame | None":
    """A cohort's scores, read without the options that label the trials."""
    from bayesnorm.trials import read_scores

    how = {name: x for name, x in reading_options(arguments).items() if name not in _LABELLING}
    return read_scores(files, labelled=False, **how) if files else None


def systems_of(fit: object) -> dict[str, Any]:
    """The reading option that keeps the score columns which a fit or a threshold uses."""
    from bayesnorm.data.columns import ONE_SYSTEM, reading_systems

    return reading_systems(getattr(fit, "systems", ONE_SYSTEM))


def require_no_failure_value(arguments: argparse.Namespace) -> None:
    """For a command that reads no scores, where the option would seem to change a threshold."""
    if arguments.failure_value:
        raise InputError(
            "--failure-value describes score files, and none is read here. For a threshold to "
            "reject a code, give that option with the scores that you fit."
        )


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how score files are read."""
    group = parser.add_argument_group("reading score files")
    for name, settings in _READING.items():
        group.add_argument("--" + name.replace("_", "-"), **settings)


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The reading options that were given, as keywords of `read_scores`."""
    names = (*_READING, *_CLASSES, "systems")
    given = {name: value for name in names if (value := getattr(arguments, name, None))}
    if "columns" in given:
        given["columns"] = given["columns"].split(",")
    if pairs := given.pop("column", None):
        if "columns" in given or not all("=" in pair for pair in pairs):
            raise InputError("Use either --column model=NAME or --columns NAME,NAME,NAME.")
        given["columns"] = dict(pair.split("=", 1) for pair in pairs)
        if len(given["columns"]) < len(pairs) or ("score" in given and "score" in given["columns"]):
            raise InputError("A column is named twice, by --column or --score. Keep one name.")
    return given
