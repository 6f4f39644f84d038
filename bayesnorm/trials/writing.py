"""Write tables that are safe to open in a spreadsheet, and that read back the same.

`annotated` adds results to the rows of score files.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnorm.arguments import FilePath, some
from bayesnorm.errors import InputError
from bayesnorm.io.files import replacing, require_kind
from bayesnorm.trials.columns import choose_score, fold
from bayesnorm.trials.options import Options
from bayesnorm.trials.reading import tables_with_trials
from bayesnorm.trials.sources import is_parquet
from bayesnorm.trials.table import (
    Table,
    as_arrow,
    as_frame,
    decoded,
    distinct_names,
    is_polars,
    is_text,
)
from bayesnorm.trials.values import guarded

_OTHER_FORMATS = (".xlsx", ".xls", ".json", ".nc", ".zip", ".bz2", ".xz", ".zst")
_ROWS_AT_ONCE = 200_000
_RESULTS = ("normalized", "accepted")
# Columns that every table of thresholds has, and those of every comparison.
_CUTS, _COMPARISON = frozenset({"accept_if"}), frozenset({"system", "method", "eer"})


def write_table(frames: Any, path: FilePath, *, private: bool = True) -> None:
    """Write a frame, or a stream of frames with the same columns, as one file.

    The file appears whole or not at all, and replaces only a table with the same columns. Floats
    keep every digit. In a text file, a cell that a spreadsheet would run as a formula gets a
    leading apostrophe, and so does one that starts with an apostrophe. `cell.removeprefix("'")`
    therefore gives back any text exactly.

    Parameters
    ----------
    frames
        A pandas or Polars DataFrame, or an iterable of them. A pandas index is not written.
    path
        Ending in .parquet, .tsv or .tsv.gz for those formats. Otherwise CSV, gzipped for .gz.
    private
        Make the file readable by its owner alone, as one that names people should be.
    """
    name = Path(path).name.lower()
    plain = name.removesuffix(".gz")
    if plain.endswith(_OTHER_FORMATS) or (plain != name and is_parquet_name(plain)):
        raise InputError(f"Cannot write {path}: use .csv, .tsv, .csv.gz, .tsv.gz or .parquet.")
    separator = "\t" if plain.endswith(".tsv") else ","

    def kind_of(table: Path) -> frozenset[str]:
        kind = _kind_of(table)  # normalised scores may gain decisions, but never lose them
        return kind | (_kind_of(scratch) & {"accepted"}) if "normalized" in kind else kind

    with replacing(path, kind_of, private=private) as scratch, scratch.open("wb") as file:
        if is_parquet_name(name):
            _write_parquet(frames, file)
        elif plain == name:
            write_text(frames, file, separator)
        else:
            with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as packed:
                write_text(frames, packed, separator)


def require_room_for_comparison(path: FilePath) -> None:
    """Refuse now, before the long work, if `write_table` would refuse a comparison later."""
    require_kind(path, _kind_of, _COMPARISON)


def as_json(ids: Iterable[str]) -> list[str]:
    """Encode each id as a JSON string, such as `"@alice"` with its quotes, for a look-up table.

    A spreadsheet shows such a cell as text, even `"007"`, and any language can decode it exactly.
    """
    return [json.dumps(name, ensure_ascii=False) for name in ids]


def is_parquet_name(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq")


def write_text(frames: Any, file: IO[bytes] | gzip.GzipFile, separator: str = ",") -> None:
    """Write `frames` to an open binary file."""
    for number, table in enumerate(_as_tables(frames)):
        if not number:
            names = _cells(pa.array(table.column_names), separator).to_pylist()
            file.write((separator.join(names) + "\n").encode())
        for batch in table.to_batches(_ROWS_AT_ONCE):
            cells = [_cells(column, separator) for column in batch.columns]
            rows = _joined(_joined(*cells, mark=separator), _large(""), mark="\n")
            if len(rows):  # the rows lie end to end in the array's buffer of characters
                _, offsets, characters = rows.buffers()
                file.write(characters[: np.frombuffer(offsets, np.int64)[len(rows)]])


def _cells(column: pa.Array, separator: str) -> pa.Array:
    """Convert a column to the text of its cells, in quotes where that is needed."""
    if pa.types.is_dictionary(column.type):
        return _cells(column.dictionary, separator).take(column.indices)
    if pa.types.is_primitive(column.type):
        return column.cast(pa.large_string())
    if isinstance(column.type, pa.BaseExtensionType):  # such as a UUID
        column = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()])
    try:
        text = guarded(column.cast(pa.large_string()))
    except pa.ArrowException:
        raise InputError(f"Cannot write a column of {column.type} as text. Use Parquet.") from None
    # Some spreadsheets split at semicolons whatever the file's name, and would run what follows.
    special = pc.match_substring_regex(text, f'[{separator};\t"\r\n]')
    if not pc.any(special).as_py():
        return text
    quoted = _joined(_large('"'), pc.replace_substring(text, '"', '""'), _large('"'))
    return pc.if_else(special, quoted, text)


def _joined(*parts: pa.Array | pa.Scalar, mark: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, _large(mark), null_handling="replace")


def _large(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _write_parquet(frames: Any, file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    tables = map(_with_wide_codes, _as_tables(frames))
    first = next(tables)
    if not len(first):  # an empty column of objects shows no type
        first = next(filter(len, tables), first)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for table in tables:
            try:
                writer.write_table(table.cast(first.schema))
            except (ValueError, NotImplementedError) as error:
                raise InputError(f"The tables differ in a column's type: {error}") from None


def _with_wide_codes(table: pa.Table) -> pa.Table:
    """Give all categorical columns 32-bit codes, so that every batch has the same schema."""
    types = [
        pa.dictionary(pa.int32(), kind.value_type) if pa.types.is_dictionary(kind) else kind
        for kind in table.schema.types
    ]
    return table.cast(pa.schema(zip(table.column_names, types, strict=True)))


def _as_tables(frames: Any) -> Iterator[pa.Table]:
    """Yield the frames as Arrow tables with the same columns in the same order."""
    stream: Iterable[Any] = [frames] if hasattr(frames, "columns") else frames
    names = None
    for frame in stream:
        if is_polars(frame):
            table = frame.to_arrow()
        else:
            columns = [as_arrow(column) for _, column in frame.items()]
            table = pa.table(columns, distinct_names(frame.columns))
        names = names or table.column_names
        if differing := set(names) ^ set(table.column_names):
            raise InputError(f"Only some of the tables have {some(sorted(differing))}.")
        yield table.select(names)
    if names is None:
        raise InputError("There is no table to write.")


def annotated(
    paths: list[FilePath],
    results_of: Callable[[pd.DataFrame], Mapping[str, np.ndarray]],
    *,
    numeric_scores: bool = False,
    **options: Any,
) -> Iterator[pd.DataFrame]:
    """Yield the files' rows as they were, in batches, with the columns of `results_of(trials)`.

    Cells of text files stay the text that they were, apart from the scores if `numeric_scores`.
    """
    settings = Options.of(options)
    for tables, trials in tables_with_trials(
        paths or None, settings, labelled=False, verbatim=True
    ):
        scores = np.split(trials["score"].to_numpy(), np.cumsum([len(t.cells) for t in tables]))
        parts = [
            _own_rows(table, settings, numbers if numeric_scores else None)
            for table, numbers in zip(tables, scores, strict=False)
        ]
        yield as_frame(_end_to_end(parts)).assign(**results_of(trials))


def _end_to_end(parts: list[pa.Table]) -> pa.Table:
    """Concatenate `parts`. A column that is text in any of them becomes text in all."""
    text = {name for part in parts for name in part.column_names if is_text(part[name])}
    schemas = [
        pa.schema(f.with_type(pa.large_string()) if f.name in text else f for f in part.schema)
        for part in parts
    ]
    try:
        alike = [part.cast(schema) for part, schema in zip(parts, schemas, strict=True)]
        return pa.concat_tables(alike, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files differ in a column's type: {error}") from None


def _own_rows(table: Table, options: Options, scores: np.ndarray | None) -> pa.Table:
    """Return the table's cells as they were read, with `scores` in place of scores as text."""
    cells = {name: decoded(as_arrow(column)) for name, column in table.cells.items()}
    if scores is not None and is_text(cells[name := choose_score(table, options)]):
        cells[name] = pa.array(scores, from_pandas=True)
    names = list(cells)
    # An earlier run's results are kept, under names that nobody takes for this run's.
    for number, name in enumerate(names):
        while fold(name) in _RESULTS and names[number] in cells:
            names[number] += "_earlier"
    return pa.table(list(cells.values()), names)


def _kind_of(path: Path) -> frozenset[str]:
    """Return a table's column names. Tables of cuts are all of one kind, as are comparisons."""
    if is_parquet(path):
        import pyarrow.parquet as pq

        names = set(pq.read_schema(path).names)
    else:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            names = set(re.split("[,\t]", file.readline(2**20).decode().rstrip("\n")))
    summaries = () if "score" in names else (_CUTS, _COMPARISON)
    return next((summary for summary in summaries if summary <= names), frozenset(names))
