"""A table as its source holds it, the limits on its size, and conversion to and from Arrow.

Arrow reads and writes every file. Its threads start afresh in a forked process, so the workers of a
pre-forking server can read too.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesnorm.errors import InputError, ScoreFileError

IN_MEMORY = "The trials"  # what messages call a source that is not a file
SAMPLE_ROWS = 200

# These limits lie far above real use. They stop a damaged file before it fills the memory.
MAX_LINE_BYTES = 2**20
MAX_COLUMNS = 20_000
MAX_TEXT_BYTES = 2**32
FREE_BYTES = 2**26  # up to here, any compression ratio passes
MAX_COMPRESSION_RATIO = 100  # real score files shrink by less than 20 times
MAX_SHEET_CELLS = 50_000_000
MAX_TRIALS_AT_ONCE = 500_000_000
MAX_MODELS = 10_000_000


@dataclass(frozen=True)
class Table:
    """The cells of one file or frame, with what an error needs to point at one of its rows."""

    cells: pd.DataFrame
    source: str
    rows: Any  # each row's number or index label in the source
    has_header: bool = True
    from_text: bool = False
    layout: str | None = None  # the known layout that gave the columns their names
    label: int | None = None  # the label of every row, in a file given as genuine or impostor
    square: bool = False  # whether the rows are the cells of a square matrix, in order

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def sample(self, name: str) -> list[str]:
        """Return some filled cells from all over a column, as text."""
        column = self.cells[name].dropna()
        cells = column.iloc[:: len(column) // SAMPLE_ROWS + 1].to_list()
        return [str(cell).strip() for cell in cells]

    def place(self, position: int) -> str:
        return f"{self.source}, row {self.rows[position]}"

    def error(self, message: str, position: int | None = None) -> InputError:
        kind = InputError if self.source == IN_MEMORY else ScoreFileError
        return kind(f"{self.source if position is None else self.place(position)}: {message}")


def locate(tables: Sequence[Table], position: int) -> tuple[Table, int]:
    """Return the table that holds a row of the stacked `tables`, and the row's position in it."""
    for table in tables[:-1]:
        if position < len(table.cells):
            return table, position
        position -= len(table.cells)
    return tables[-1], position


def row_error(tables: Sequence[Table], position: int, message: str) -> InputError:
    """Make an error that names the file and row of a position in the stacked `tables`."""
    table, position = locate(tables, position)
    return table.error(message, position)


def distinct_names(names: Iterable[object]) -> list[str]:
    """Make column names distinct by padding repeats with spaces, which matching ignores."""
    seen: dict[str, None] = {}
    padding: dict[str, int] = {}
    for name in map(str, names):
        while (padded := name + " " * padding.get(name, 0)) in seen:
            padding[name] = padding.get(name, 0) + 1
        seen[padded] = None
    return list(seen)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_polars(value: object) -> bool:
    """Tell whether `value` is a Polars object, without importing Polars."""
    return type(value).__module__.startswith("polars.")


def quote(cell: object) -> str:
    """Quote a cell for a message, and shorten it if it is long."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Wrap an Arrow table as a DataFrame, without copying its columns or changing their types."""
    columns = zip(distinct_names(table.column_names), table.columns, strict=True)
    arrays = {name: pd.arrays.ArrowExtensionArray(column) for name, column in columns}
    return pd.DataFrame(arrays, copy=False)


def is_arrow(column: Any) -> bool:
    return isinstance(getattr(column, "dtype", None), pd.ArrowDtype)


def as_arrow(column: pd.Series) -> pa.ChunkedArray:
    """Convert a column to Arrow, with NaN as null. A column of mixed types becomes text."""
    try:
        array = pa.array(column.array if is_arrow(column) else column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        array = pa.array(column.map(str, na_action="ignore"), from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def decoded(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace the codes of a dictionary-encoded array with the values that they stand for."""
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def is_text(array: pa.Array | pa.ChunkedArray) -> bool:
    return array.type in (pa.string(), pa.large_string())


def require_within(source: str, what: str, count: int, limit: int, remedy: str = "") -> None:
    if count > limit:
        remedy = remedy or "Check that it is a score file."
        raise ScoreFileError(f"{source} is over the limit of {limit:,} {what}. {remedy}")


def require_size(source: str, *, stored: int, unpacked: int) -> None:
    """Refuse text that is too large when unpacked, or too highly compressed."""
    require_within(
        source, "bytes of text", unpacked, MAX_TEXT_BYTES, "Store the trials as Parquet."
    )
    require_ratio(source, stored=stored, unpacked=unpacked)


def require_ratio(source: str, *, stored: int, unpacked: int) -> None:
    if unpacked > FREE_BYTES + MAX_COMPRESSION_RATIO * stored:
        raise ScoreFileError(
            f"{source} unpacks to over {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If it is a score file, unpack it first."
        )
