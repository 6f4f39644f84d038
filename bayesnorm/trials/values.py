"""Read numbers and labels as people write them, and keep text from running as a formula."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnorm.arguments import Floats, Integers
from bayesnorm.trials.ids import as_ids, compact, translated
from bayesnorm.trials.table import Table, as_arrow, decoded, is_arrow, quote

CLASSES = pd.CategoricalDtype(["impostor", "genuine"])
IMPOSTOR, GENUINE, SPOOF, UNKNOWN = 0, 1, 2, -1

_SPELLINGS = {
    GENUINE: "genuine gen client target tar tgt mated mate match same positive 1 +1 true yes",
    IMPOSTOR: "impostor imposter imp nontarget non nontar nonmated nonmate nonmatch different "
    "negative 0 -1 false no",
    SPOOF: "spoof spoofed attack",
}
_LABELS = {word: code for code, words in _SPELLINGS.items() for word in words.split()}
_NO_NUMBER = ("", "-", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
_MINUS_SIGN = "\N{MINUS SIGN}"
NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_WHOLE = r"(?:0|-?[1-9][0-9]{0,17})"
_FRACTION = r"-?(?:(?:0|[1-9][0-9]{0,14})(?:[.,][0-9]*(?:e[+-]?[0-9]+)?|e[+-][0-9]+)|inf)"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"

_NEEDS_GUARD = r"'|\s*[=+\-@]"
_HARMLESS = rf"^\s*(?:{NUMBER}|-)\s*$"


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell.replace(_MINUS_SIGN, "-")) is not None


def is_integer(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[0-9]+", cell) is not None


def is_label(cell: str) -> bool:
    return label_code(cell) != UNKNOWN


def is_no_number(cell: str) -> bool:
    """Tell whether a cell is empty or spells a missing value, such as "NA"."""
    return cell.lower() in _NO_NUMBER


def mostly(test: Callable[[str], bool], cells: Iterable[str]) -> bool:
    """Tell whether most filled cells pass. A few bad cells are left for an error with their row."""
    passed = [test(cell) for cell in cells if not is_no_number(cell)]
    return 2 * sum(passed) > len(passed)


def holds_fractions(cells: list[str]) -> bool:
    """Tell whether the cells are mostly numbers, and not all of them whole."""
    return mostly(is_number, cells) and not all(map(is_integer, cells))


def label_code(cell: str) -> int:
    word = re.sub(r"(?<=[a-z])[\s_-]+|(?<=[0-9])(?:[.,]0+)?(?:e[+-]?0+)?$", "", cell.lower())
    return _LABELS.get(word.replace(_MINUS_SIGN, "-"), UNKNOWN)


def read_labels(table: Table, name: str, *, strict: bool) -> Integers:
    """Read a column as label codes. An unknown label is an error if `strict`, or else UNKNOWN."""
    words = as_ids(table.cells[name], missing_ok=True)
    meanings = np.array([*map(label_code, words.categories), UNKNOWN], np.int8)
    codes = translated(words.codes, meanings)
    if strict and np.count_nonzero(meanings == IMPOSTOR) > 1:
        numbers = {
            float(x.replace(",", ".")) for x in compact(words).categories if re.fullmatch(NUMBER, x)
        }
        if {0, -1} <= numbers:
            raise table.error(
                "the labels have both 0 and -1. Either may mean an impostor, and the other no "
                "trial at all. Keep only the rows that are trials."
            )
    if strict and len(codes) and codes.min() == UNKNOWN:
        row = int(codes.argmin())
        cause = "the label is missing"
        if words.codes[row] >= 0:
            cause = f"unknown label {quote(words[row])}"
        raise table.error(f"{cause}. Use genuine or impostor, target or nontarget, 1 or 0.", row)
    return codes


def as_labels(codes: Integers) -> pd.Categorical:
    """Return label codes as the `label` column of a clean frame, in which a spoof is missing."""
    if (spoof := codes == SPOOF).any():
        codes = np.where(spoof, UNKNOWN, codes)
    return pd.Categorical.from_codes(codes, dtype=CLASSES, validate=False)


def read_numbers(table: Table, name: str, *, decimal_comma: bool) -> Floats:
    """Read a column as float64, with NaN where it is empty."""
    column = table.cells[name]
    if is_arrow(column):
        if (numbers := _cast(decoded(as_arrow(column)))) is not None:
            return numbers
    elif column.dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    return _parse(column.astype("string[pyarrow]"), table, name, decimal_comma)


def numbers_if_lossless(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert text to numbers if every cell is one, and none looks like an id (007, 1e5)."""

    def all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
        # The first cell settles most columns, without a pass over all of them.
        matches = (
            pc.match_substring_regex(c, pattern, ignore_case=True) for c in (cells[:1], cells)
        )
        return all(pc.all(match, min_count=0).as_py() for match in matches)

    missing = "|".join(map(re.escape, _NO_NUMBER))
    if not all_match(text, rf"^\s*(?:{_WHOLE}|{_FRACTION}|{missing})\s*$"):
        return text
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    cells = pc.if_else(pc.is_in(cells, pa.array(_NO_NUMBER)), None, cells)
    if cells.null_count == len(cells):
        return text
    if all_match(cells, f"^{_WHOLE}$"):
        return cells.cast(pa.int64())
    commas = cells.filter(pc.match_substring(cells, ","))
    if len(commas) and (all_match(commas, f"^{_THOUSANDS}$") or not all_match(cells, "^[^.]*$")):
        return text
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def _cast(column: pa.ChunkedArray) -> Floats | None:
    if pa.types.is_boolean(column.type):
        return None
    try:
        numbers = column.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        return None
    parts = [chunk.to_numpy(zero_copy_only=False) for chunk in numbers.chunks]
    return np.concatenate([np.empty(0), *parts])


def _parse(cells: pd.Series, table: Table, name: str, decimal_comma: bool) -> Floats:
    def refuse(rows: pd.Series, cause: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            raise table.error(f"{name.strip()} {quote(cells.iloc[row])} {cause}", row)

    text = cells.fillna("").str.strip().str.lower().str.replace(_MINUS_SIGN, "-")
    text = text.mask(text.isin(_NO_NUMBER), "nan")
    refuse(
        ~text.str.fullmatch(f"(?:{NUMBER}|nan|[+-]?inf|[+-]?infinity)"),
        "is not a plain number. Write it like -1234.5, or leave it empty for a failure to acquire.",
    )
    commas = text.str.contains(",", regex=False)
    if commas.any():
        if text.str.contains(".", regex=False).any():
            refuse(commas, "has a comma where other rows have a point. Use one decimal mark.")
        if not decimal_comma and text[commas].str.fullmatch(_THOUSANDS).all():
            refuse(commas, "could hold a thousands separator. Remove it, or pass --decimal-comma.")
        text = text.str.replace(",", ".")
    return np.array(
        text.str.lstrip("+").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    )


def guarded(text: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Text that starts with an apostrophe gets one more, so a program can always take one off.
    """
    risky = pc.match_substring_regex(text, f"^(?:{_NEEDS_GUARD})")
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def unguarded(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Remove the apostrophes that `guarded` adds."""
    return pc.replace_substring_regex(text, f"^'({_NEEDS_GUARD})", r"\1", max_replacements=1)
