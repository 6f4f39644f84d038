"""Work out how a file is laid out: its separator, its header, and the order of its columns.

`find_shape` looks at the first lines of a text. `name_columns` names the columns of a table with no
header, by the known layout that they fit. A score matrix and LFW's pairs.txt do not have the usual
row for each trial, and are converted.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesnorm.errors import InputError, ScoreFileError
from bayesnorm.trials.columns import fold, role_of
from bayesnorm.trials.ids import as_ids
from bayesnorm.trials.options import ID_COLUMNS, Options
from bayesnorm.trials.table import Table, distinct_names
from bayesnorm.trials.values import (
    holds_fractions,
    is_integer,
    is_label,
    is_no_number,
    is_number,
    mostly,
)

SEPARATORS = ("\t", ";", ",", "|", " ")  # a space stands for any run of blanks


@dataclass(frozen=True)
class Shape:
    """How a text splits into a table. `names` is None if it has no header."""

    separator: str
    names: list[str] | None
    width: int
    start: int  # how many lines come before the first row of data


def find_shape(lines: list[str], options: Options) -> Shape:
    """Guess the separator and the header of a table of trials from its first lines."""
    lines = _without_remarks(lines, options)
    marks = [mark for mark in SEPARATORS if mark != "," or not _is_one_column(lines, options)]
    grids = {mark: [_split(line, mark) for line in lines] for mark in SEPARATORS}
    separator = max(marks, key=lambda mark: _merit(mark, grids[mark], options))
    grid = grids[separator]
    filled = [number for number, row in enumerate(grid) if any(row)]
    if not filled:
        return Shape(separator, None, 0, len(lines))

    data = [row for row in grid if _is_data(row, options)]
    width = _usual([len(row) for row in data])
    cells = _usual([_count_filled(row) for row in data])
    first = next((n for n in filled if grid[n] in data and _count_filled(grid[n]) >= cells), None)
    above = [number for number in filled if first is None or number < first]

    if options.layout == "matrix":
        top = next((n for n in filled if _count_filled(grid[n]) >= cells - 1), filled[0])
    else:
        # In a tie the lowest line wins, because titles stand above the header.
        top = max(reversed(above), key=lambda n: _known(grid[n], options), default=filled[0])
        by_position = options.layout or options.listed
        # A header needs `enough` known names. CSV files usually have a header, so there any
        # names will do. Files separated by spaces or given a layout usually have none.
        enough = 2 if by_position or _is_data(grid[top], options) else int(separator == " ")
        if not by_position and any("score" in cell.lower() for cell in grid[top]):
            enough = 2 * _is_data(grid[top], options)
        if not data:  # a list of pairs of ids
            enough = max(enough, 1)
        if top not in above or _known(grid[top], options) < enough:
            return Shape(separator, None, width or len(grid[filled[0]]), filled[0])

    names = grid[top]
    if len(names) == width - 1:
        if not any(row[-1] for row in data):
            names = [*names, ""]
        elif separator in " \t":  # R writes no name above its row names
            names = ["", *names]
    return Shape(separator, names, len(names), top + 1)


def shape_under(lines: list[str], names: Container[str]) -> Shape | None:
    """Find the shape of a table whose header is the first line with one of these folded names."""
    for number, line in enumerate(lines):
        for mark in sorted(SEPARATORS, key=lambda mark: mark not in line):
            cells = _split(line, mark)
            width = _usual([len(_split(row, mark)) for row in lines[number + 1 :] if row.strip()])
            if len(cells) == width and any(fold(cell) in names for cell in cells):
                return Shape(mark, cells, width, number + 1)
    return None


def _is_one_column(lines: list[str], options: Options) -> bool:
    """Tell whether the lines are bare scores whose commas, the user says, are decimal marks."""
    return options.decimal_comma and mostly(is_number, (line.strip() for line in lines))


def _without_remarks(lines: list[str], options: Options) -> list[str]:
    """Empty the leading comment lines, but keep a header that NumPy wrote as a comment."""
    remarks = [line.startswith(("# ", "##", "sep=")) or line.strip() in ("#", "") for line in lines]
    count = [*remarks, False].index(False)
    header = ""
    for mark in SEPARATORS if 0 < count < len(lines) else ():
        names, below = _split(lines[count - 1][1:], mark), _split(lines[count], mark)
        if _known(names, options) >= 2 and len(names) == len(below) and _is_data(below, options):
            header = lines[count - 1][1:]
    return [*[""] * (count - 1), header, *lines[count:]] if count else lines


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell too long for the csv module: this is not the separator
        return []
    return [cell.strip() for cell in cells]


def _merit(separator: str, grid: list[list[str]], options: Options) -> tuple[int, int]:
    """Rate how well a separator splits the lines. The higher tuple wins, or else the first.

    Best is one that yields a known header. Next is one that yields 3 or more columns of values and
    is unlikely to be part of a cell. Among the other separators, more columns win.
    """
    widths = [len(row) for row in grid if len(row) > 1 and _is_data(row, options)]
    sets_values_apart = bool(widths) and 2 * len(widths) >= sum(map(any, grid)) - 3
    width = _usual(widths or [len(row) for row in grid if any(row)])
    if sets_values_apart or separator != " ":
        headers = (row for row in grid if width - 1 <= len(row) <= width)
        if width == len(options.listed) or any(_known(row, options) >= 2 for row in headers):
            return 3, 0
    if not sets_values_apart:
        return 0, max((_known(row, options) + (len(row) > 1) for row in grid), default=0)
    # Spaces are often part of a cell, and commas may be decimal marks if there are no points.
    has_points = any("." in row[-1] for row in grid if row)
    telling = separator != " " and (separator != "," or has_points)
    return (2, 0) if telling and width >= 3 else (1, width)


def _is_data(row: list[str], options: Options) -> bool:
    """Tell whether a row holds a number or a label, and is not a header."""
    values = (is_number(cell) or is_label(cell) or (cell and is_no_number(cell)) for cell in row)
    return any(values) and _known(row, options) < 2


def _known(row: list[str], options: Options) -> int:
    """Count the cells that are known column names. A row that holds a fraction has none."""
    if any(is_number(cell) and not is_integer(cell) for cell in row):
        return 0
    return sum(cell in options.listed or role_of(cell, options) is not None for cell in row[:100])


def _count_filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _usual(counts: list[int]) -> int:
    return Counter(counts).most_common(1)[0][0] if counts else 0


def _holds_ids(cells: list[str]) -> bool:
    return not mostly(lambda cell: is_number(cell) and not cell.isalnum(), cells)


def _holds_words(cells: list[str]) -> bool:
    return not mostly(is_number, cells)


def _holds_integers(cells: list[str]) -> bool:
    return mostly(is_integer, cells)


def _holds_numbers(cells: list[str]) -> bool:
    return mostly(is_number, cells) or all(map(is_no_number, cells))


def _holds_labels(cells: list[str]) -> bool:
    return mostly(is_label, cells)


_USUAL_TESTS = {**dict.fromkeys(ID_COLUMNS, _holds_ids), "label": _holds_labels}


@dataclass(frozen=True)
class Layout:
    """The order of the columns in some tool's files, and a test of whether a file has that order.

    Each column must look like what its name says: ids, labels, or else numbers. `tests` replaces
    that test for some columns, where it would not tell this layout from another.
    """

    name: str
    columns: str  # separated by spaces
    tests: Mapping[str, Callable[[list[str]], bool]] = field(default_factory=dict)

    def fits(self, samples: list[list[str]]) -> bool:
        tests = {**_USUAL_TESTS, **self.tests}
        columns = zip(self.columns.split(), samples, strict=True)
        return all(tests.get(name, _holds_numbers)(cells) for name, cells in columns)


_KEYS = (
    Layout("kaldi-key", "model probe label"),
    Layout("voxceleb-key", "label model probe", {"probe": _holds_words}),
)
_SCORES = (
    Layout("bob4", "model probe_subject probe score"),
    Layout("bob5", "model_subject model probe_subject probe score"),
    Layout("kaldi", "model probe score"),
    Layout("speechbrain", "model probe label score"),
    Layout("wespeaker", "model probe score label"),
    Layout("voxsrc", "score model probe", {"model": _holds_words, "probe": _holds_words}),
    Layout("score-label", "score label"),
    Layout("label-score", "label score", {"score": holds_fractions}),
    Layout("scores", "score"),
    Layout(
        "wespeaker", "model probe score label enrol_magnitude test_magnitude enrol_mean test_mean"
    ),
)
_PAIRS = Layout("pairs", "model probe")
_SYNONYMS = {"3d-speaker": ("speechbrain",), "voxceleb": ("kaldi", "voxsrc")}
LAYOUTS = (*dict.fromkeys(layout.name for layout in _SCORES), *_SYNONYMS, "xm2vts", "matrix")
_BOB_NO_LABEL = ("x", "None")


def name_columns(table: Table, options: Options, *, key: bool = False) -> Table:
    """Name the table's columns from the user's list, or else its header, or else its layout."""
    if options.layout not in (None, *LAYOUTS):
        raise InputError(f"Unknown layout {options.layout!r}. Use one of: {', '.join(LAYOUTS)}.")
    if options.layout == "matrix" and not key:
        return _melt(table)
    names = [] if key else options.listed
    if names and len(names) != len(table.names):
        raise table.error(f"it has {len(table.names)} columns, but {len(names)} names were given.")
    if not names and (table.has_header or table.layout):
        return table
    if not names:
        layout = _layout_of(table, options, key)
        table, names = replace(table, layout=layout.name), layout.columns.split()
    cells = table.cells.set_axis(distinct_names(names), axis="columns")
    return replace(table, cells=_with_own_models(cells) if table.layout == "bob5" else cells)


def _with_own_models(cells: pd.DataFrame) -> pd.DataFrame:
    """Make the model ids of a bob 5-column file unique.

    In the file they may be a placeholder, or be numbered within each subject.
    """
    pairs = cells[["model_subject", "model"]].astype("string[pyarrow]")
    owners, labels = pairs["model_subject"], pairs["model"]
    models = labels.mask(labels.isin(_BOB_NO_LABEL), owners)
    if pairs.assign(model=models).drop_duplicates()["model"].duplicated().any():
        models = owners + "/" + labels
    return cells.assign(model=models)


def _layout_of(table: Table, options: Options, key: bool) -> Layout:
    """Choose the layout that the user named, or else the only one that fits the table."""
    width = len(table.names)
    layouts = (*_KEYS, _PAIRS) if key else (*_SCORES, _xm2vts(width), *_KEYS)
    possible = [layout for layout in layouts if len(layout.columns.split()) == width]
    samples = [table.sample(name) for name in table.names] if possible else []
    fitting = [layout for layout in possible if layout.fits(samples)]

    has_key = options.key is not None or options.mated_pairs is not None
    wanted = options.layout or ("voxceleb" if has_key and width == 3 else None)
    if wanted and not key:
        if chosen := [one for one in possible if one.name in _SYNONYMS.get(wanted, (wanted,))]:
            only_a_key = fitting and all(layout in _KEYS for layout in fitting)
            return fitting[0] if only_a_key else max(chosen, key=lambda layout: layout in fitting)
        raise table.error(f"its {width} columns do not fit the {options.layout} layout.")
    if len(fitting) > 1 and any(layout in _KEYS for layout in fitting):
        # A first column of 0 and 1 is a VoxCeleb list's labels, and not VoxSRC's scores.
        fitting = [layout for layout in fitting if layout.name != "voxsrc"]
    if len(fitting) == 1:
        return fitting[0]
    if key:
        raise table.error(
            "a key needs a header, or rows like 'enrol test target' or '1 enrol test'."
        )
    if not fitting:
        raise table.error(
            f"it has no header, and its {width} columns fit no known layout. Name them in order, "
            "like --columns model,probe_subject,score (columns=[...] in Python)."
            + (
                " If it is one column with decimal commas, pass --decimal-comma."
                if width == 2
                else ""
            )
        )
    candidates = " or ".join(f"{layout.name} ({layout.columns})" for layout in fitting)
    raise table.error(
        f"the layout could be {candidates}. Choose with --layout NAME (layout= in Python)"
        + (", or pass a key with --key." if width == 3 else ".")
    )


def _xm2vts(width: int) -> Layout:
    ids = ["probe_subject", "model"]
    systems = [f"score{number}" for number in range(1, width - 1)] if width > 3 else ["score"]
    return Layout("xm2vts", " ".join([*ids, *systems]), dict.fromkeys(ids, _holds_integers))


def _melt(table: Table) -> Table:
    """Make a row of each cell of a matrix with models down its side and probes along its top."""
    cells = table.cells
    if not table.has_header or cells.shape[1] < 2:
        raise table.error("a matrix needs model ids in its first column and probe ids on top.")
    models, probes = as_ids(cells.iloc[:, 0], missing_ok=True), cells.columns[1:]
    row, column = np.divmod(np.arange(len(models) * len(probes)), len(probes))
    long = {
        "model": models[row],
        "probe": as_ids(probes, missing_ok=True)[column],
        "score": cells.iloc[:, 1:].to_numpy().ravel(),
    }
    return Table(
        pd.DataFrame(long),
        table.source,
        np.asarray(table.rows)[row],
        square=len(models) == len(probes),
    )


def is_lfw_pairs(data: bytes) -> bool:
    """Recognise LFW's pairs.txt: counts, then rows of `name 1 2` and of `name 1 other 2`."""
    return re.match(rb"\s*\d+([ \t]+\d+)?\s*\n[^\s\d]\S*[ \t]+\d+[ \t]+\d+\s*\n", data) is not None


def lfw_pairs_table(data: bytes, source: str) -> Table:
    """Read LFW's pairs as a key, with images named as in the data set, such as `Ann_Lee_0002`."""
    lines = enumerate(map(str.split, data.decode().split("\n")), 1)
    (_, counts), *rows = [(number, cells) for number, cells in lines if cells]
    folds, per_class = map(int, ["1", *counts][-2:])
    if len(rows) != 2 * folds * per_class:
        raise ScoreFileError(
            f"{source}: its first line promises {2 * folds * per_class:,} pairs, but "
            f"{len(rows):,} follow. Check that the file is whole."
        )
    pairs = []
    for position, (number, cells) in enumerate(rows):
        full = [*cells[:2], cells[0], cells[2]] if len(cells) == 3 else cells
        if len(full) != 4 or not (full[1].isdecimal() and full[3].isdecimal()):
            raise ScoreFileError(
                f"{source}, row {number}: expected 'name 1 2' or 'name 1 other 2'."
            )
        people = full[::2]
        images = [f"{name}_{image.zfill(4)}" for name, image in (full[:2], full[2:])]
        pairs.append([*images, *people, int(len(cells) == 3), position // (2 * per_class) + 1])
    names = ["model", "probe", "model_subject", "probe_subject", "label", "fold"]
    cells = pd.DataFrame(pairs, columns=names)
    return Table(cells, source, [number for number, _ in rows], has_header=False, layout="lfw")
