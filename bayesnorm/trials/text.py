"""Read delimited text, plain or gzipped, as a table."""

import codecs
import csv
import gzip
import io
import mmap
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bayesnorm.arguments import Flags, some
from bayesnorm.errors import InputError, ScoreFileError
from bayesnorm.trials.columns import role_of
from bayesnorm.trials.layouts import Shape, find_shape, shape_under
from bayesnorm.trials.options import ID_COLUMNS, NUMBER_COLUMNS, Options
from bayesnorm.trials.table import (
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    MAX_TEXT_BYTES,
    Table,
    as_frame,
    decoded,
    is_text,
    require_size,
    require_within,
)
from bayesnorm.trials.values import unguarded

_HEAD_LINES = 60
_BLOCK = 2**20
_LARGE = 2**24
Text = bytes | mmap.mmap


def read_text(path: Path, source: str, encoding: str) -> bytes:
    """Return the file's text in UTF-8, with each line ending in a line feed alone."""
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


def mapped_text(path: Path, source: str, encoding: str) -> Text:
    """Read as `read_text` does, but map a large file into memory if it needs no change."""
    if encoding == "utf-8" and path.is_file() and _LARGE < path.stat().st_size <= MAX_TEXT_BYTES:
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if all(data.find(byte) < 0 for byte in (b"\0", b"\r", b'"')) and _is_ascii(data):
            return data
    return read_text(path, source, encoding)


def _is_ascii(data: Text) -> bool:
    return bool(np.frombuffer(data, np.uint8).max() < 128)


def parse_table(
    data: Text,
    source: str,
    options: Options,
    *,
    verbatim: bool = False,
    header: Sequence[str] = (),
) -> Table:
    """Parse text as a table. Unless `verbatim`, columns such as the scores are read as numbers.

    For a table of anything but trials, pass as `header` some folded names, one of which its header
    must have.
    """
    _require_short_lines(data, source)
    head = data[: 2 * MAX_LINE_BYTES].split(b"\n", _HEAD_LINES)
    if len(head) > _HEAD_LINES or len(data) > 2 * MAX_LINE_BYTES:
        head.pop()
    lines = [line.decode() for line in head]
    shape = shape_under(lines, header) if header else find_shape(lines, options)
    if shape is None:
        raise ScoreFileError(f"{source} needs a header that names a column like {some(header, 2)}.")
    require_within(source, "columns", shape.width, MAX_COLUMNS)
    if not shape.width:
        raise ScoreFileError(f"{source} is empty: it holds no trials.")
    data = _without_padding(data, shape.separator)
    # Blank rows are filled up with empty cells, which in a wide table could use up the memory.
    if shape.width > 8 and _count(data, b"\n") * shape.width > 2 * len(data) + _BLOCK:
        for _ in _rows(data, source, shape):
            pass
        raise ScoreFileError(f"{source} is almost all empty rows. Remove them.")

    cells = _parse(data, source, shape, None if verbatim or options.listed else options)
    rows: Any = range(shape.start + 1, shape.start + 1 + len(cells))
    if _is_blank(cells.columns[-1]).any():
        blanks = [_is_blank(column) for column in cells.columns]
        named = [bool(name.strip()) for name in shape.names or [""] * shape.width]
        filled = ~np.logical_and.reduce(blanks)
        kept = [number for number, blank in enumerate(blanks) if named[number] or not blank.all()]
        cells, rows = cells.select(kept).filter(filled), np.flatnonzero(filled) + rows.start
    if data.find(b"'") >= 0:
        cells = _without_formula_guards(cells)
    table = Table(as_frame(cells), source, rows, has_header=shape.names is not None, from_text=True)
    if len(cells) and _ends_inside_a_number(data, shape.separator):
        message = "the file seems cut off in this row. If the row is whole, add a line end to it."
        raise table.error(message, len(cells) - 1)
    return table


def _unpack(path: Path, source: str) -> bytes:
    """Return the bytes of a file or a pipe, gunzipped if need be, within the limits on size."""
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            if not file.seekable():
                data = file.read(MAX_TEXT_BYTES + 1)
                require_size(source, stored=len(data), unpacked=len(data))
                return data
            size = path.stat().st_size
            require_size(source, stored=size, unpacked=size)
            _require_short_lines(file.read(2 * MAX_LINE_BYTES).replace(b"\r", b"\n"), source)
            return path.read_bytes()
        packed = file if file.seekable() else io.BytesIO(file.read(MAX_TEXT_BYTES))
        text = io.BytesIO()
        try:
            with gzip.open(packed) as stream:
                while text.write(stream.read(_BLOCK)):
                    require_size(source, stored=packed.tell(), unpacked=text.tell())
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ScoreFileError(f"{source} is truncated or damaged: {error}.") from None
        return text.getvalue()


def _require_short_lines(data: Text, source: str) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            row = _count(data[:start], b"\n") + 1
            require_within(f"{source}, row {row}", "bytes a line", len(data), MAX_LINE_BYTES)
        start = end + 1


def _count(data: Text, byte: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    blocks = (codes[start : start + _BLOCK] for start in range(0, len(codes), _BLOCK))
    return sum(int(np.count_nonzero(block == byte[0])) for block in blocks)


def _without_padding(data: Text, separator: str) -> Text:
    """Remove the blanks that would pass for cells, or that hide a cell's quotes."""
    if separator == " ":
        data = bytes(data).replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
        return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
    if data.find(b'"') >= 0 and (data.find(b' "') >= 0 or data.find(b'" ') >= 0):
        mark = re.escape(separator.encode())
        return re.sub(rb'(?<![^\n%b]) *+((?:"[^"]*+")++) *' % mark, rb"\1", data)
    return data


def _parse(data: Text, source: str, shape: Shape, options: Options | None) -> pa.Table:
    """Parse each line under the header as one row, even a blank one, so that rows keep count.

    Arrow tries the expected types, then plain text. If it cannot split the rows, the csv module
    either mends them or names the row at fault.
    """
    names = shape.names or [str(number) for number in range(1, shape.width + 1)]
    text = [pa.string()] * shape.width
    typed = [_type_of(name, options) for name in names] if options and shape.names else text
    start = 0
    for _ in range(shape.start):
        start = data.find(b"\n", start) + 1 or len(data)
    quoted = data.find(b'"', start) >= 0
    for types in [typed] if typed == text else [typed, text]:
        try:
            cells = _read(pa.py_buffer(data)[start:], shape.separator, types, quoted)
        except pa.ArrowInvalid:
            continue
        if not quoted:
            return cells.rename_columns(names)
        lines = _count(data, b"\n") - shape.start + (data[-1:] != b"\n")
        if len(cells) == lines and _count(data, b'"') % 2 == 0:  # no quote swallowed a row
            return cells.rename_columns(names)
        break
    whole = io.StringIO()
    padded = (row + [""] * (shape.width - len(row)) for row in _rows(data, source, shape))
    csv.writer(whole, lineterminator="\n").writerows(padded)
    return _read(pa.py_buffer(whole.getvalue().encode()), ",", text, True).rename_columns(names)


def _type_of(name: str, options: Options) -> pa.DataType:
    role = None if options.layout == "matrix" else role_of(name, options)
    if role in (*ID_COLUMNS, "label"):
        return pa.dictionary(pa.int32(), pa.string())
    return pa.float64() if role in NUMBER_COLUMNS else pa.string()


def _read(body: pa.Buffer, separator: str, types: list[pa.DataType], quoted: bool) -> pa.Table:
    schema = pa.schema((str(number), kind) for number, kind in enumerate(types))
    if not body.size:
        return schema.empty_table()
    return arrow_csv.read_csv(
        pa.BufferReader(body),
        arrow_csv.ReadOptions(column_names=schema.names, block_size=8 * MAX_LINE_BYTES),
        arrow_csv.ParseOptions(
            delimiter=separator,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
        ),
        arrow_csv.ConvertOptions(
            column_types=schema, null_values=[""], strings_can_be_null=True, check_utf8=False
        ),
    )


def _is_blank(column: pa.ChunkedArray) -> Flags:
    if not is_text(column := decoded(column)):
        return column.is_null().to_numpy()
    return pc.utf8_is_space(column).fill_null(True).to_numpy()


def _rows(data: Text, source: str, shape: Shape) -> Iterator[list[str]]:
    """Yield the rows one by one. This is slow, but names a row with too few or too many cells."""
    stream = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    for _ in range(shape.start):
        stream.readline()
    needed = shape.width - (shape.names is not None and not shape.names[-1])
    number = shape.start
    try:
        for row in csv.reader(stream, delimiter=shape.separator, strict=True):
            number += 1
            if not "".join(row).strip():
                row = []
            elif not needed <= len(row) <= shape.width:
                cause = "The row is incomplete, or the file is truncated."
                if len(row) > shape.width:
                    cause = "Put quotes around cells that hold the separator."
                raise ScoreFileError(
                    f"{source}, row {number}: expected {shape.width} cells, found {len(row)}. "
                    + cause
                )
            yield row
    except csv.Error:
        raise ScoreFileError(
            f"{source}, row {number + 1}: a quote is misplaced or never closed. Correct it, and "
            "check that the file is not truncated."
        ) from None


def _without_formula_guards(cells: pa.Table) -> pa.Table:
    columns = [unguarded(c) if is_text(c) else c for c in map(decoded, cells.columns)]
    return pa.table(columns, unguarded(pa.array(cells.column_names, pa.string())).to_pylist())


def _ends_inside_a_number(data: Text, separator: str) -> bool:
    """Tell whether the text stops before the end of a number that the rows above all end with."""
    if data[-1:] == b"\n":
        return False
    lines = data[-(2**16) :].split(b"\n")[1:]
    *before, last = [line.rpartition(separator.encode())[2] for line in lines] or [b""]
    numbers = [re.fullmatch(rb"-?\d+\.(\d+)", cell) for cell in before]
    if not numbers or not all(numbers) or not lines[-1].strip(b" " + separator.encode()):
        return False
    decimals = {len(number[1]) for number in numbers if number}
    fixed_format = len(before) >= 100 and len(decimals) == 1
    return last in (b"", b"-") or (fixed_format and len(last.partition(b".")[2]) < min(decimals))
