"""Delimited text, plain or gzipped, as a table."""

import codecs
import csv
import gzip
import io
import operator
import re
import zlib
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bayesnorm.errors import InputError, ScoreFileError
from bayesnorm.trials import limits
from bayesnorm.trials.columns import role_of
from bayesnorm.trials.header import Shape, find_shape
from bayesnorm.trials.options import NUMBER_COLUMNS, Options
from bayesnorm.trials.table import Table, distinct_names
from bayesnorm.trials.writing import GUARDED_FORMULA

_HEAD_LINES = 60
_BLOCK = 2**20


def read_text(path: Path, source: str, encoding: str) -> bytes:
    """The file's text in UTF-8, each line ending in a line feed alone."""
    data = _unpack(path, source)
    try:
        if encoding != "utf-8" or not data.isascii():
            data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}.") from None
    except UnicodeError as error:
        row = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ScoreFileError(
            f"{source}, row {row}: the text is not {encoding}. Save the file as UTF-8, or name its "
            "encoding, like --encoding cp1252 or --encoding utf-16."
        ) from None
    if (at := data.find(b"\0")) >= 0:
        row = data.count(b"\n", 0, at) + 1
        raise ScoreFileError(
            f"{source}, row {row}: a zero byte, so the file is damaged or is not {encoding} text. "
            "If it is UTF-16, pass --encoding utf-16."
        )
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def parse_table(data: bytes, source: str, options: Options, *, verbatim: bool = False) -> Table:
    """The table in `data`. Unless `verbatim`, clean columns of numbers are read as numbers."""
    _require_short_lines(data, source)
    head = data[: 2 * limits.LINE_BYTES].split(b"\n", _HEAD_LINES)
    if len(head) > _HEAD_LINES or len(data) > 2 * limits.LINE_BYTES:
        head.pop()
    shape = find_shape([line.decode() for line in head], options)
    limits.require_within(source, "columns", shape.width, limits.COLUMNS)
    if not shape.width:
        raise ScoreFileError(f"{source} is empty: it holds no trials.")
    data = _without_padding(data, shape.separator)
    lines = _count(data, b"\n")
    if lines * shape.width > 2 * len(data) + _BLOCK:  # short rows, which Polars would fill up
        _require_whole_rows(data, source, shape)
        raise ScoreFileError(f"{source} is almost all empty rows. Remove them.")

    cells = _parse(data, source, shape, None if verbatim or options.listed else options)
    rows: Any = range(shape.start + 1, shape.start + 1 + len(cells))
    if _is_blank(cells.to_series(-1)).any():
        # Polars reads a short row as one that ends in empty cells.
        separators = (lines + (not data.endswith(b"\n"))) * (shape.width - 1)
        if b'"' in data or _count(data, shape.separator.encode()) != separators:
            _require_whole_rows(data, source, shape)
        blanks = {column.name: _is_blank(column) for column in cells}
        filled = ~reduce(operator.and_, blanks.values())
        unnamed = [name for name in blanks if not (shape.names and name.strip())]
        cells = cells.drop(name for name in unnamed if blanks[name].all()).filter(filled)
        rows = np.flatnonzero(filled.to_numpy()) + rows.start
    if b"'" in data:
        cells = _without_formula_guards(cells)
    table = Table(cells, source, rows, has_header=shape.names is not None, from_text=True)
    if len(cells) and _ends_inside_a_number(data, shape.separator):
        message = "the file seems cut off in this row. If the row is whole, add a line end to it."
        raise table.error(message, len(cells) - 1)
    return table


def _unpack(path: Path, source: str) -> bytes:
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            if not file.seekable():
                data = file.read(limits.TEXT_BYTES + 1)
                limits.require_size(source, stored=len(data), unpacked=len(data))
                return data
            size = path.stat().st_size
            limits.require_size(source, stored=size, unpacked=size)
            _require_short_lines(file.read(2 * limits.LINE_BYTES).replace(b"\r", b"\n"), source)
            return path.read_bytes()
        packed = file if file.seekable() else io.BytesIO(file.read(limits.TEXT_BYTES))
        text = io.BytesIO()
        try:
            with gzip.open(packed) as stream:
                while text.write(stream.read(_BLOCK)):
                    limits.require_size(source, stored=packed.tell(), unpacked=text.tell())
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ScoreFileError(f"{source} is truncated or damaged: {error}.") from None
        return text.getvalue()


def _require_short_lines(data: bytes, source: str) -> None:
    start = 0
    while len(data) - start > limits.LINE_BYTES:
        end = data.rfind(b"\n", start, start + limits.LINE_BYTES + 1)
        if end < 0:
            row = data.count(b"\n", 0, start) + 1
            limits.require_within(
                f"{source}, row {row}", "bytes a line", len(data), limits.LINE_BYTES
            )
        start = end + 1


def _count(data: bytes, byte: bytes) -> int:
    """`data.count(byte)`, several times as fast."""
    codes = np.frombuffer(data, np.uint8)
    blocks = (codes[start : start + _BLOCK] for start in range(0, len(codes), _BLOCK))
    return sum(int(np.count_nonzero(block == byte[0])) for block in blocks)


def _without_padding(data: bytes, separator: str) -> bytes:
    """Remove the blanks that Polars would take for cells, or that hide a cell's quotes."""
    if separator == " ":
        data = data.replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
        return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
    if b'"' in data and (b' "' in data or b'" ' in data):
        mark = re.escape(separator.encode())
        return re.sub(rb'(?<![^\n%b]) *+((?:"[^"]*+")++) *' % mark, rb"\1", data)
    return data


def _parse(data: bytes, source: str, shape: Shape, options: Options | None) -> pl.DataFrame:
    names = distinct_names(shape.names or range(1, shape.width + 1))
    schemas: list[dict[str, Any]] = [dict.fromkeys(names, pl.String)]
    if options and options.layout != "matrix" and shape.names:
        numbers = [name for name in names if role_of(name, options) in NUMBER_COLUMNS]
        schemas.insert(0, schemas[0] | dict.fromkeys(numbers, pl.Float64))
    for schema in schemas:
        try:
            return pl.read_csv(
                data,
                has_header=False,
                skip_lines=shape.start,
                separator=shape.separator,
                schema=schema,
                missing_columns="insert",
                raise_if_empty=False,
            )
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0][:200]
    _require_whole_rows(data, source, shape)
    raise ScoreFileError(f"{source}: {cause}. Put cells that hold a quote mark in quotes.")


def _is_blank(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_null()
    return column.str.strip_chars().fill_null("") == ""


def _require_whole_rows(data: bytes, source: str, shape: Shape) -> None:
    """Name the first row that has too few cells or too many. Polars gives no row number."""
    stream = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    for _ in range(shape.start):
        stream.readline()
    needed = shape.width - (shape.names is not None and not shape.names[-1])
    number = shape.start
    try:
        for row in csv.reader(stream, delimiter=shape.separator, strict=True):
            number += 1
            if len(row) > shape.width or (len(row) < needed and "".join(row).strip()):
                cause = "The row is incomplete, or the file is truncated."
                if len(row) > shape.width:
                    cause = "Put quotes around cells that hold the separator."
                raise ScoreFileError(
                    f"{source}, row {number}: expected {shape.width} cells, found {len(row)}. "
                    + cause
                )
    except csv.Error:
        raise ScoreFileError(
            f"{source}, row {number + 1}: a quote is misplaced or never closed. Correct it, and "
            "check that the file is not truncated."
        ) from None


def _without_formula_guards(cells: pl.DataFrame) -> pl.DataFrame:
    guarded = f"^'({GUARDED_FORMULA})"
    cells = cells.with_columns(
        column.str.replace(guarded, "$1") for column in cells if column.dtype == pl.String
    )
    cells.columns = distinct_names(re.sub(guarded, r"\1", name) for name in cells.columns)
    return cells


def _ends_inside_a_number(data: bytes, separator: str) -> bool:
    """Whether the text stops short of the last cell that every row before it has."""
    if data.endswith(b"\n"):
        return False
    lines = data[-(2**16) :].split(b"\n")[1:]
    *before, last = [line.rpartition(separator.encode())[2] for line in lines] or [b""]
    numbers = [re.fullmatch(rb"-?\d+\.(\d+)", cell) for cell in before]
    if not numbers or not all(numbers) or not lines[-1].strip(b" " + separator.encode()):
        return False
    decimals = {len(number[1]) for number in numbers if number}
    fixed_format = len(before) >= 100 and len(decimals) == 1
    return last in (b"", b"-") or (fixed_format and len(last.partition(b".")[2]) < min(decimals))
