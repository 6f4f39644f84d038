"""Load Parquet, xlsx, NumPy and text files, and objects in memory, as tables.

A file's first bytes give its format, whatever its name. Nothing is ever unpickled.
"""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnorm.arguments import FilePath, some
from bayesnorm.errors import InputError, ScoreFileError
from bayesnorm.trials.alignment import aligned
from bayesnorm.trials.columns import SCORE_COLUMN, role_of
from bayesnorm.trials.layouts import is_lfw_pairs, lfw_pairs_table
from bayesnorm.trials.options import ID_COLUMNS, Options
from bayesnorm.trials.table import (
    IN_MEMORY,
    MAX_COLUMNS,
    MAX_SHEET_CELLS,
    MAX_TRIALS_AT_ONCE,
    Table,
    as_frame,
    distinct_names,
    is_polars,
    require_ratio,
    require_size,
    require_within,
)
from bayesnorm.trials.text import Text, mapped_text, parse_table

_PARQUET, _ZIP = b"PAR1", b"PK\x03\x04"
_NPY = b"\x93NUMPY"
_WIDEST = 8  # a wider array is no table of ids and scores
_EMBEDDINGS = "If these are embeddings, make trials of them with `bayesnorm pairs`."
# Beside a score matrix, these columns run down its rows, and all others along its top.
_PER_MODEL = ("model", "model_subject", "password_length", "training_frames")


def read_tables(
    given: FilePath,
    options: Options,
    *,
    rows: int | None = None,
    verbatim: bool = False,
    header: Sequence[str] = (),
) -> Iterator[Table]:
    """Yield the table in a file, or the tables in a Parquet folder.

    Parquet comes `rows` rows at a time. `verbatim` and `header` are passed to `parse_table`.
    """
    path, source = existing_path(given), str(given)
    if path.is_dir():
        for part in _parquet_parts(path, source):
            yield from _read_parquet(
                part, str(part), options, rows, part.relative_to(path).parent.parts
            )
    elif (magic := _magic(path)) == _PARQUET:
        yield from _read_parquet(path, source, options, rows)
    elif is_numpy_file(path):
        yield _array_table(path, source)
    elif re.match(rb"\x80[\x02-\x05]", magic):
        raise ScoreFileError(f"{source} is a pickle, which is not safe to load. Save it as CSV.")
    elif magic == b"\x89HDF":
        raise ScoreFileError(f"{source} is an HDF5 or netCDF file. Save its trials as CSV.")
    else:
        if magic == _ZIP:
            data: Text = _sheet_as_text(path, source, options.sheet)
        else:
            data = mapped_text(path, source, options.encoding)
        if is_lfw_pairs(data[:1000]):
            yield lfw_pairs_table(bytes(data), source)
        else:
            yield parse_table(data, source, options, verbatim=verbatim, header=header)


def existing_path(given: FilePath) -> Path:
    if not (path := Path(given).expanduser()).exists():
        raise ScoreFileError(f"{given}: no such file.")
    return path


def is_parquet(given: FilePath) -> bool:
    path = Path(given).expanduser()
    return path.is_dir() or _magic(path) == _PARQUET


def _magic(path: Path, count: int = 4) -> bytes:
    if not path.is_file():  # a pipe can be read only once
        return b""
    with path.open("rb") as file:
        return file.read(count)


def _parquet_parts(folder: Path, source: str) -> list[Path]:
    parts = [
        path
        for path in folder.rglob("*")
        if not any(name.startswith(("_", ".")) for name in path.relative_to(folder).parts)
        and (_magic(path) == _PARQUET or (path.suffix == ".parquet" and path.is_file()))
    ]
    if not parts:
        raise ScoreFileError(f"{source} is a folder with no Parquet files. Name the score files.")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _read_parquet(
    path: Path, source: str, options: Options, rows: int | None, folders: tuple[str, ...] = ()
) -> Iterator[Table]:
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(path)
        require_within(source, "columns", metadata.num_columns, MAX_COLUMNS)
        step = rows or max(metadata.num_rows, 1)
        require_within(
            source, "trials at once", step, MAX_TRIALS_AT_ONCE, "Read it with trial_batches."
        )
        names = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
        ids = [name for name in names if role_of(name, options) in (*ID_COLUMNS, "label")]
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=ids) as file:
            for number, cells in enumerate(_in_steps(file, step)):
                # Arrow's own reader of folders would take model=007 for the number 7.
                for name, _, value in (unquote(f).partition("=") for f in folders if "=" in f):
                    text = None if value == "__HIVE_DEFAULT_PARTITION__" else value
                    cells = cells.select([n for n in cells.column_names if n != name])
                    column = pa.repeat(pa.scalar(text, pa.string()), len(cells))
                    cells = cells.append_column(name, column)
                first = number * step + 1
                yield Table(as_frame(cells), source, range(first, first + len(cells)))
    except (pa.ArrowException, OSError) as error:
        raise _damaged(source, "Parquet file", error) from None


def _in_steps(file: Any, step: int) -> Iterator[pa.Table]:
    """Yield a Parquet file's rows `step` at a time. An empty file yields one empty table."""
    if file.metadata.num_rows <= step:
        yield file.read()
        return
    held = file.schema_arrow.empty_table()
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(step, row_groups=[group]):
            held = pa.concat_tables([held, pa.Table.from_batches([batch])])
            if len(held) >= step:
                yield held[:step]
                held = held[step:]
    if len(held):
        yield held


def _sheet_as_text(path: Path, source: str, sheet: str | None) -> bytes:
    """Convert a sheet to tab-separated text, so that its header is found as a text file's is."""
    import fastexcel

    try:
        _require_small_workbook(path, source)
        book = fastexcel.read_excel(path.read_bytes())

        names = [name for name in book.sheet_names if sheet in (None, name)]
        if len(names) > 1:
            names = [name for name in names if _holds_numbers(_sheet(book, name, "float"))]
        if len(names) != 1:
            sheets = some(book.sheet_names, 10)
            raise ScoreFileError(f"{source} has the sheets {sheets}. Choose one with --sheet NAME.")
        text, failed = _sheet(book, names[0], "string").to_arrow_with_errors()
        numbers = _sheet(book, names[0], "float").to_arrow()
    except (zipfile.BadZipFile, zlib.error, fastexcel.FastExcelError) as error:
        raise _damaged(source, "xlsx workbook", error) from None
    columns = [_exact(*both) for both in zip(text.columns, numbers.columns, strict=True)]
    for cell in failed.errors if failed else ():  # else #DIV/0! would pass for an empty cell
        row, column = cell.offset_position
        columns[column][row] = "#N/A" if "(NA)" in cell.detail else "#ERROR"
    lines = io.StringIO()
    csv.writer(lines, delimiter="\t", lineterminator="\n").writerows(zip(*columns, strict=True))
    return lines.getvalue().encode()


def _sheet(book: Any, name: str, dtype: str) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _holds_numbers(sheet: Any) -> bool:
    return any(column.null_count < len(column) for column in sheet.to_arrow().columns)


def _exact(text: pa.Array, numbers: pa.Array) -> list[str | None]:
    """Merge a column that was read as text with the same column read as numbers.

    As text, long numbers lose digits. As numbers, ids like 007 lose their zeros.
    """
    plain = pc.if_else(pc.match_substring_regex(text, r"^-?[0-9]+(\.[0-9]+)?$"), text, None)
    rounded = pc.not_equal(plain.cast(pa.float64()), numbers).fill_null(False)
    return pc.if_else(rounded, numbers.cast(text.type), text).to_pylist()


def _require_small_workbook(path: Path, source: str) -> None:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        require_size(source, stored=path.stat().st_size, unpacked=unpacked)
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if corner:  # a sheet is loaded as a full rectangle, up to its farthest cell
                width = sum((c - 64) * 26**n for n, c in enumerate(reversed(corner[1])))
                cells, remedy = width * int(corner[2]), "Delete stray cells, or save it as CSV."
                require_within(source, "cells a sheet", cells, MAX_SHEET_CELLS, remedy)


def _damaged(source: str, kind: str, error: BaseException) -> ScoreFileError:
    cause = str(error).partition("\n")[0][:200]
    return ScoreFileError(f"{source} is truncated, damaged or not a readable {kind}: {cause}")


def is_numpy_file(path: Path) -> bool:
    return path.is_file() and (_magic(path, len(_NPY)) == _NPY or _is_npz(path))


def _is_npz(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix == ".npz"


def read_arrays(path: Path, source: str) -> dict[str, np.ndarray]:
    """Return the arrays of a .npz file by name, or a .npy file's array under the name ""."""
    try:
        if not _is_npz(path):
            # Mapping checks the stated shape against the file's size before memory is spent.
            return {"": np.array(np.lib.format.open_memmap(path, "r"))}
        with np.load(path) as archive:
            unpacked = sum(member.file_size for member in archive.zip.infolist())
            require_ratio(source, stored=path.stat().st_size, unpacked=unpacked)
            return {name: np.asarray(archive[name]) for name in archive.files}
    except ScoreFileError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "object" in str(error).lower():
            raise ScoreFileError(
                f"{source} holds Python objects, which cannot be loaded safely. Save numbers as "
                "floats, and ids as np.array(ids, dtype=str)."
            ) from None
        raise ScoreFileError(
            f"{source} is truncated, damaged or not a .npy or .npz file: {error}"
        ) from None


def _array_table(path: Path, source: str) -> Table:
    """Read the arrays of a NumPy file as the columns of a table."""
    arrays = read_arrays(path, source)
    if len(arrays) == 1:
        (array,) = arrays.values()
        array = np.atleast_1d(array.squeeze())
        if array.ndim > 2 or (array.ndim == 2 and array.shape[1] > _WIDEST):
            raise ScoreFileError(
                f"{source} holds an array of shape {array.shape}, not a score for each trial. "
                + _EMBEDDINGS
            )
        cells, has_header = pd.DataFrame(array).rename(columns=str), bool(array.dtype.names)
    elif len({array.shape for array in arrays.values()}) == 1 and all(
        array.ndim == 1 for array in arrays.values()
    ):
        cells, has_header = pd.DataFrame(arrays), True
    else:
        shapes = some(f"{name} {array.shape}" for name, array in arrays.items())
        raise ScoreFileError(f"{source} holds {shapes}, not columns of one length. {_EMBEDDINGS}")
    return Table(cells, source, range(1, len(cells) + 1), has_header)


def as_table(source: Any, options: Options) -> Table:
    """Convert a frame, an xarray object or arrays to a table."""
    frame = _as_frame(source)
    rows = frame.index
    levels = [name for name in rows.names if name is not None and name not in frame.columns]
    if options.layout == "matrix" and isinstance(source, pd.DataFrame):
        if levels or not isinstance(rows, pd.RangeIndex) or frame.dtypes.iloc[0].kind == "f":
            frame = frame.reset_index(allow_duplicates=True)
        has_header = True
    else:
        frame = frame.reset_index(levels) if levels else frame
        has_header = frame.columns.inferred_type != "integer"
    cells = frame.reset_index(drop=True).set_axis(distinct_names(frame.columns), axis="columns")
    name = frame.attrs.get("source", IN_MEMORY)
    return Table(cells, name, rows, has_header, square=_is_square(source))


def _is_square(source: Any) -> bool:
    if isinstance(source, Mapping):  # a dict of arrays, or an xarray Dataset
        shape = np.shape(source.get("score", 0))
    else:
        shape = source.shape if hasattr(source, "dims") else ()
    return len(shape) == 2 and shape[0] == shape[1]


def _as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if is_polars(source) and hasattr(source, "lazy"):
        source = source.lazy().collect().to_arrow()
    if isinstance(source, pa.Table | pa.RecordBatch):
        return as_frame(pa.table(source))
    if hasattr(source, "data_vars"):
        return source.to_dataframe().reset_index()
    if hasattr(source, "dims"):
        frame = source.to_dataframe("score").reset_index()
        frame.attrs[SCORE_COLUMN] = str(source.name or "score")
        return frame
    if hasattr(source, "compute"):
        return _as_frame(source.compute())
    try:
        if isinstance(source, Mapping):
            return _from_arrays(source)
        if isinstance(source, tuple):
            return _from_arrays(dict(enumerate(source)))
        if isinstance(source, list | np.ndarray):
            return pd.DataFrame(source)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The arrays do not make a table of trials: {error}") from None
    raise InputError(
        "Trials must be a path, a list of paths, a frame, an xarray object or a dict of arrays, "
        f"not {type(source).__name__}."
    )


def _from_arrays(arrays: Mapping[Any, Any]) -> pd.DataFrame:
    """Make a frame of equally long arrays, or of a score matrix and arrays along its sides."""
    columns = aligned({n: v.to_pandas() if is_polars(v) else v for n, v in arrays.items()})
    if np.ndim(columns.get("score", 0)) == 2:
        shape = np.shape(columns["score"])
        for name, values in columns.items():
            side = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
            side = side[:, None] if side.ndim == 1 and name in _PER_MODEL else side
            columns[name] = np.broadcast_to(side, shape).ravel()
    return pd.DataFrame(columns, copy=False)
