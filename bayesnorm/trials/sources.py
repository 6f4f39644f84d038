"""From paths to tables. A file's first bytes give its format, whatever its name."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from bayesnorm.arguments import FilePath, some
from bayesnorm.errors import ScoreFileError
from bayesnorm.trials import limits
from bayesnorm.trials.options import Options
from bayesnorm.trials.table import Table
from bayesnorm.trials.text import parse_table, read_text

_PARQUET, _ZIP = b"PAR1", b"PK\x03\x04"


def read_tables(
    given: FilePath, options: Options, *, rows: int | None = None, verbatim: bool = False
) -> Iterator[Table]:
    """The table in a file, or those in a Parquet folder. Parquet comes `rows` rows at a time."""
    path, source = Path(given).expanduser(), str(given)
    if not path.exists():
        raise ScoreFileError(f"{source}: no such file.")
    if path.is_dir():
        for part in _parquet_parts(path, source):
            yield from _read_parquet(part, str(part), rows, part.relative_to(path).parent.parts)
    elif (magic := _magic(path)) == _PARQUET:
        yield from _read_parquet(path, source, rows)
    else:
        if magic == _ZIP:
            data = _sheet_as_text(path, source, options.sheet)
        else:
            data = read_text(path, source, options.encoding)
        yield parse_table(data, source, options, verbatim=verbatim)


def is_parquet(given: FilePath) -> bool:
    path = Path(given).expanduser()
    return path.is_dir() or _magic(path) == _PARQUET


def _magic(path: Path) -> bytes:
    if not path.is_file():  # a pipe can be read only once
        return b""
    with path.open("rb") as file:
        return file.read(4)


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
    path: Path, source: str, rows: int | None, folders: tuple[str, ...] = ()
) -> Iterator[Table]:
    try:
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        limits.require_within(source, "columns", len(scan.collect_schema()), limits.COLUMNS)
        total = scan.select(pl.len()).collect().item()
        step = rows or max(total, 1)
        limits.require_within(
            source, "trials at once", step, limits.TRIALS_AT_ONCE, "Read it with trial_batches."
        )
        # Polars would read the folder model=007 as the number 7.
        for name, _, value in (
            unquote(folder).partition("=") for folder in folders if "=" in folder
        ):
            text = None if value == "__HIVE_DEFAULT_PARTITION__" else value
            scan = scan.with_columns(pl.lit(text, pl.String).alias(name))
        for start in range(0, max(total, 1), step):
            cells = scan.slice(start, step).collect()
            yield Table(cells, source, range(start + 1, start + 1 + len(cells)))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise _damaged(source, "Parquet file", error) from None


def _sheet_as_text(path: Path, source: str, sheet: str | None) -> bytes:
    """A sheet as tab-separated text, so that titles and headers are found in one way."""
    import fastexcel

    try:
        _require_small_workbook(path, source)
        book = fastexcel.read_excel(path.read_bytes())

        names = [name for name in book.sheet_names if sheet in (None, name)]
        if len(names) > 1:
            names = [name for name in names if any(c.count() for c in _cells(book, name, "float"))]
        if len(names) != 1:
            sheets = some(book.sheet_names, 10)
            raise ScoreFileError(f"{source} has the sheets {sheets}. Choose one with --sheet NAME.")
        text, numbers = _cells(book, names[0], "string"), _cells(book, names[0], "float")
    except (zipfile.BadZipFile, zlib.error, fastexcel.FastExcelError) as error:
        raise _damaged(source, "xlsx workbook", error) from None
    # Read as text, numbers lose digits; read as numbers, ids like 007 lose zeros.
    exact = text.with_columns(
        pl.when(cells.cast(pl.Float64, strict=False) != values)
        .then(values.cast(pl.String))
        .otherwise(cells)
        .alias(cells.name)
        for cells, values in zip(text, numbers, strict=True)
    )
    return exact.write_csv(separator="\t", include_header=False).encode()


def _cells(book: Any, name: str, dtype: str) -> pl.DataFrame:
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
    if dtype != "string":
        return sheet.to_polars()
    batch, failed = sheet.to_arrow_with_errors()
    cells = pl.DataFrame(batch)
    for cell in failed.errors if failed else ():  # else #DIV/0! would pass for an empty cell
        cells[cell.offset_position] = "#N/A" if "(NA)" in cell.detail else "#ERROR"
    return cells


def _require_small_workbook(path: Path, source: str) -> None:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.require_size(source, stored=path.stat().st_size, unpacked=unpacked)
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if corner:  # a sheet is loaded as a full rectangle, up to its farthest cell
                width = sum((c - 64) * 26**n for n, c in enumerate(reversed(corner[1])))
                cells, remedy = width * int(corner[2]), "Delete stray cells, or save it as CSV."
                limits.require_within(source, "cells a sheet", cells, limits.SHEET_CELLS, remedy)


def _damaged(source: str, kind: str, error: BaseException) -> ScoreFileError:
    cause = str(error).partition("\n")[0][:200]
    return ScoreFileError(f"{source} is truncated, damaged or not a readable {kind}: {cause}")
