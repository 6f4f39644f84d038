"""A table as its source holds it, before any column has a meaning."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesnorm.errors import InputError, ScoreFileError

IN_MEMORY = "The trials"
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
    cells: pd.DataFrame
    source: str
    rows: Any  # what a message calls each row
    has_header: bool = True
    from_text: bool = False
    layout: str | None = None  # the one that named the columns
    label: int | None = None  # the class of all its rows, if it was given as one class's file
    square: bool = False  # whether the rows are the cells of a square matrix, in order

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def sample(self, name: str) -> list[str]:
        """Some filled cells from all over a column, as text."""
        column = self.cells[name].dropna()
        cells = column.iloc[:: len(column) // SAMPLE_ROWS + 1].to_list()
        return [str(cell).strip() for cell in cells]

    def place(self, position: int) -> str:
        return f"{self.source}, row {self.rows[position]}"

    def error(self, message: str, position: int | None = None) -> InputError:
        kind = InputError if self.source == IN_MEMORY else ScoreFileError
        return kind(f"{self.source if position is None else self.place(position)}: {message}")


def locate(tables: Sequence[Table], position: int) -> tuple[Table, int]:
    """The table, and the position in it, of a row of `tables` laid end to end."""
    for table in tables[:-1]:
        if position < len(table.cells):
            return table, position
        position -= len(table.cells)
    return tables[-1], position


def row_error(tables: Sequence[Table], position: int, message: str) -> InputError:
    table, position = locate(tables, position)
    return table.error(message, position)


def distinct_names(names: Iterable[object]) -> list[str]:
    """Column names, repeats padded with spaces: they stay apart, and still mean the same."""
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
    """Whether `value` is a Polars object, without importing Polars."""
    return type(value).__module__.startswith("polars.")


def quote(cell: object) -> str:
    """A cell for a message."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def as_frame(table: pa.Table) -> pd.DataFrame:
    """A frame whose columns are the table's own, uncopied and with their exact types."""
    columns = zip(distinct_names(table.column_names), table.columns, strict=True)
    arrays = {name: pd.arrays.ArrowExtensionArray(column) for name, column in columns}
    return pd.DataFrame(arrays, copy=False)


def is_arrow(column: Any) -> bool:
    return isinstance(getattr(column, "dtype", None), pd.ArrowDtype)


def as_arrow(column: pd.Series) -> pa.ChunkedArray:
    """A column in Arrow, with NaN as null. A column of mixed types becomes text."""
    try:
        array = pa.array(column.array if is_arrow(column) else column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        array = pa.array(column.map(str, na_action="ignore"), from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def decoded(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values themselves, in place of a dictionary's codes."""
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def is_text(array: pa.Array | pa.ChunkedArray) -> bool:
    return array.type in (pa.string(), pa.large_string())


def require_within(source: str, what: str, count: int, limit: int, remedy: str = "") -> None:
    if count > limit:
        remedy = remedy or "Check that it is a score file."
        raise ScoreFileError(f"{source} is over the limit of {limit:,} {what}. {remedy}")


def require_size(source: str, *, stored: int, unpacked: int) -> None:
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
