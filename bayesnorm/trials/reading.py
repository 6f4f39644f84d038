"""The functions that read any source of trials as a clean frame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from bayesnorm.arguments import FilePath, Floats, positive
from bayesnorm.errors import InputError
from bayesnorm.trials.alignment import align_scores
from bayesnorm.trials.cleaning import clean, clean_pairs
from bayesnorm.trials.columns import (
    find_columns,
    missing_column,
    require_named_columns,
    score_columns,
)
from bayesnorm.trials.layouts import name_columns
from bayesnorm.trials.options import Options
from bayesnorm.trials.sources import as_table, is_parquet, read_tables
from bayesnorm.trials.table import Table, is_path
from bayesnorm.trials.values import GENUINE, IMPOSTOR

BATCH_ROWS = 4_000_000
Source: TypeAlias = FilePath | Sequence[FilePath] | pd.DataFrame


def read_scores(
    paths: FilePath | Sequence[FilePath] | None = None,
    *,
    labelled: bool = True,
    score: str | None = None,
    systems: Sequence[str] | None = None,
    prefer: str | None = None,
    columns: Mapping[str, str] | Sequence[str] | None = None,
    layout: str | None = None,
    key: Source | None = None,
    by_row: bool = False,
    mated_pairs: Source | None = None,
    genuine: Source | None = None,
    impostor: Source | None = None,
    subject_prefix: str | None = None,
    utt2spk: FilePath | Sequence[FilePath] | None = None,
    model_by_subject: bool = False,
    other_instances: bool = False,
    failure_value: float | Sequence[float] | None = None,
    allow_infinite: bool = False,
    require_model: bool = True,
    decimal_comma: bool = False,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read score files as one set of trials.

    Parameters
    ----------
    paths
        One path or several: delimited text (plain or gzipped), xlsx, .npy, .npz, Parquet, or a
        folder of Parquet files. A file with labels and no scores is a key to the others.
    labelled
        If false, no labels are needed or checked, and every row is kept.
    score : str, optional
        The score column, where there are several.
    systems : list of str, optional
        Several score columns. Those that exist are read as scores and keep their names, and `score`
        is a copy of the first, unless it is one of them.
    prefer : str, optional
        The column to take as the score where the file leaves the choice open.
    columns : dict or list, optional
        Your names for trial columns, like ``{"model": "user"}``, where "" means that there is
        none. Or a name for every column, in order.
    layout : str, optional
        The layout of a file with no header, such as "bob4", "kaldi", "voxceleb", "speechbrain" or
        "3d-speaker". Or "matrix", for models down the side and probes on top.
    key : path, list of paths or frame, optional
        Labels to join to the scores on the model and probe ids.
    by_row : bool, optional
        Pair the scores with the key's rows in order. Their numbers must agree.
    mated_pairs : path, list of paths or frame, optional
        The model and probe ids of the genuine trials. All other trials are impostors'.
    genuine, impostor : path, list of paths or frame, optional
        Scores that are all of that class, in place of `paths` or beside them.
    subject_prefix : str, optional
        Take the subjects from the model and probe ids, up to the first occurrence of this text.
    utt2spk : path or list of paths, optional
        Take the subjects from Kaldi `utt2spk` files.
    model_by_subject : bool, optional
        Make each enrolled subject one model. The original ids move to `enrolment`.
    other_instances : bool, optional
        Let an impostor trial compare a person with their own other finger or eye.
    failure_value : float or list, optional
        A score, such as -1, that stands for a failure to acquire. It becomes NaN, and a fit of
        these trials remembers never to accept it.
    allow_infinite : bool, optional
        Keep infinite scores, as likelihood ratios may be. No fit takes them.
    require_model : bool, optional
        If false, a table with no model column is one model's, whatever other columns it has. By
        default that holds only for bare lists of scores and labels.
    decimal_comma : bool, optional
        Settle that 1,234 is a fraction, in a column that leaves it open.
    encoding : str, optional
        The encoding of text files. The default is UTF-8.
    sheet : str, optional
        The sheet of a workbook.

    Returns
    -------
    pandas.DataFrame
        `model` (Categorical of text), `score` (float64; NaN is a failure to acquire), `label`
        (Categorical of "impostor" and "genuine"), and the file's other columns.
        ``attrs["set_aside"]`` counts the rows left out, such as spoofs and comparisons of a sample
        with itself, by reason. Scores with no ids all have the model "all".

    Raises
    ------
    ScoreFileError
        With the file, the row and the cause, if the files cannot be read without guessing.

    Examples
    --------
    >>> dev.to_csv("scores.csv", index=False)
    >>> trials = bn.read_scores("scores.csv")
    >>> len(trials) == len(dev)
    True
    """
    given = dict(locals())
    return as_trials(given.pop("paths"), **given)


def as_trials(
    source: Any, *, labelled: bool = True, allow_empty: bool = False, **options: Any
) -> pd.DataFrame:
    """Return any source of trials as a clean frame. It takes the options of `read_scores`.

    A clean frame is what every reading function returns and the rest of the package relies on. It
    is a DataFrame with a row for each trial, whose columns have standard names and types: `score`
    is float64, `model` and the other ids are Categoricals of text, and `label` is a Categorical of
    "impostor" and "genuine". If `labelled`, every trial has a label that agrees with its ids.

    Parameters
    ----------
    source
        A path; a pandas, Polars or Arrow table; an xarray Dataset or DataArray; a dict of arrays,
        whose "score" may be a models x probes matrix; an array or a tuple of arrays, with
        `columns`; or a list of paths or frames. It is never changed.
    labelled
        If false, no labels are needed or checked, and every row is kept.
    allow_empty
        Accept a source with no trials, such as one partition of a larger set.
    """
    settings = Options.of(options)
    trials = clean(*_scores_and_keys(source, settings), settings, labelled=labelled)
    if not allow_empty:
        _require_trials(len(trials), trials)
    return trials.reset_index(drop=True)


def with_scores(source: Any, *scorings: str | ArrayLike) -> tuple[pd.DataFrame, list[Floats]]:
    """Read the trials of `source`, and line up scores that are given apart from them.

    Each of `scorings`, such as a normaliser's output, becomes one number for each trial. It is a
    column's name, an array that follows the rows, or a Series or DataArray, which is aligned by its
    index. Reading sets some rows aside, and a scoring may cover those or not.
    """
    tables, keys = _scores_and_keys(source, Options())
    trials = clean(tables, keys, Options(), labelled=True)
    _require_trials(len(trials), trials)
    count = sum(len(table.cells) for table in tables)
    rows, trials = trials.index.to_numpy(), trials.reset_index(drop=True)
    return trials, [align_scores(scoring, trials, source, rows, count) for scoring in scorings]


def read_pairs(source: Any, **options: Any) -> pd.DataFrame:
    """Read a list of trials that has no scores: `model`, `probe`, and any other columns."""
    settings = Options.of(options)
    tables = list(_named_tables(source, settings, key=True))
    require_named_columns(tables, settings)
    return clean_pairs(tables, settings)


def read_systems(source: Any, *, labelled: bool = True, **options: Any) -> dict[str, pd.DataFrame]:
    """Read each score column as the trials of one system, by the column's name.

    The sources and options are those of `as_trials`; `score` picks a single system.
    """
    settings = Options.of(options)
    tables, keys = _scores_and_keys(source, settings)
    names = score_columns(tables[0], settings)
    if not names:
        raise missing_column(tables[0], "score")
    systems = {}
    for name in names:
        trials = clean(tables, keys, replace(settings, score=name), labelled=labelled)
        _require_trials(len(trials), trials)
        others = [other for other in [*names, "score_original"] if other != "score"]
        systems[name] = trials.drop(columns=others, errors="ignore").reset_index(drop=True)
    return systems


def trial_batches(
    source: Any, *, labelled: bool = True, rows: int = BATCH_ROWS, **options: Any
) -> Iterator[pd.DataFrame]:
    """Yield the trials of `source` as clean frames, holding only `rows` rows of Parquet at a time.

    Other sources, and scores with a key, come as one frame. Each frame has categories and
    set-aside counts of its own, and repeated trials are sought within each frame.
    """
    for _, trials in tables_with_trials(source, Options.of(options), labelled=labelled, rows=rows):
        yield trials


def tables_with_trials(
    source: Any,
    options: Options,
    *,
    labelled: bool,
    rows: int = BATCH_ROWS,
    verbatim: bool = False,
) -> Iterator[tuple[list[Table], pd.DataFrame]]:
    """Yield each batch of `trial_batches` together with the tables that it came from."""
    rows = max(1, int(positive("rows", rows)))
    batches: Iterable[tuple[list[Table], list[Table]]]
    if _can_stream(source, options):
        batches = (
            (tables, []) for tables in _in_batches(_named_tables(source, options, rows=rows), rows)
        )
    else:
        batches = [_scores_and_keys(source, options, verbatim=verbatim)]
    total = 0
    for tables, keys in batches:
        require_named_columns([*tables, *keys], options)
        trials = clean(tables, keys, options, labelled=labelled)
        total += len(trials)
        if len(trials) or trials.attrs["set_aside"]:
            yield tables, trials.reset_index(drop=True)
    _require_trials(total, trials)


def _require_trials(count: int, trials: pd.DataFrame) -> None:
    if not count:
        aside = ", ".join(f"{n:,} {reason}" for reason, n in trials.attrs["set_aside"].items())
        cause = f"every row was set aside ({aside})" if aside else "it is empty"
        raise InputError(f"No trials in {trials.attrs.get('source', 'the table')}: {cause}.")


def _scores_and_keys(
    source: Any, options: Options, *, verbatim: bool = False
) -> tuple[list[Table], list[Table]]:
    """Load all the sources as tables, and separate the tables of scores from the keys."""
    tables, seen = [], set[Path]()
    for given, label in ((source, None), (options.genuine, GENUINE), (options.impostor, IMPOSTOR)):
        if given is not None:
            found = _named_tables(given, options, seen=seen, verbatim=verbatim)
            tables += [replace(table, label=label) for table in found]
    if not tables:
        raise InputError("No trials were given. Name a score file, or --genuine and --impostor.")
    is_key = [len(tables) > 1 and _is_key(table, options) for table in tables]
    keys = [table for table, key in zip(tables, is_key, strict=True) if key and not all(is_key)]
    tables = [table for table in tables if not any(table is key for key in keys)]
    for given in (options.key, options.mated_pairs):
        if given is not None:
            keys += _named_tables(
                given, replace(options, layout=None, columns=options.named), key=True
            )
    require_named_columns([*tables, *keys], options)
    return tables, keys


def _named_tables(
    source: Any, options: Options, *, key: bool = False, seen: set[Path] | None = None, **how: Any
) -> Iterator[Table]:
    """Yield the tables of `source` with their columns named. `how` goes to `read_tables`.

    `seen` collects the paths, so that a file which is given twice is refused.
    """
    seen = set() if seen is None else seen
    for item in _items(source):
        if not is_path(item):
            yield name_columns(as_table(item, options), options, key=key)
            continue
        if (path := Path(item).expanduser().resolve()) in seen:
            raise InputError(f"{item} is given twice, which would count its trials twice.")
        seen.add(path)
        for table in read_tables(item, options, **how):
            yield name_columns(table, options, key=key)


def _items(source: Any) -> list[Any]:
    """List the paths or frames in a collection of them. Anything else is a single source."""
    if isinstance(source, Iterator | set):
        source = sorted(source) if isinstance(source, set) else list(source)
    if not isinstance(source, list | tuple):
        return [source]
    if not source:
        raise InputError("No trials were given: the list is empty.")
    several = all(is_path(item) or hasattr(item, "columns") for item in source)
    return list(source) if several else [source]


def _is_key(table: Table, options: Options) -> bool:
    found = find_columns(table, options)
    if not {"label", "probe"} <= found.keys() or "normalized" in found:
        return False
    return not score_columns(table, options)


def _can_stream(source: Any, options: Options) -> bool:
    """Tell whether the source can be read in batches, which takes Parquet files and no key."""
    if isinstance(source, Iterator) or options.needs_all_rows:
        return False
    items = _items(source)
    if not (all(map(is_path, items)) and all(map(is_parquet, items))):
        return False
    heads = (next(_named_tables(item, options, rows=100)) for item in items)
    return len(items) == 1 or not any(_is_key(head, options) for head in heads)


def _in_batches(tables: Iterator[Table], rows: int) -> Iterator[list[Table]]:
    """Group tables up to `rows` rows, so that a folder of many small files makes few batches."""
    group: list[Table] = []
    count = 0
    for table in tables:
        if group and count + len(table.cells) > rows:
            yield group
            group, count = [], 0
        group.append(table)
        count += len(table.cells)
        if count == rows:
            yield group
            group, count = [], 0
    if group:
        yield group
