"""Names for the columns of files that have no header, and the score matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesnorm.errors import InputError
from bayesnorm.trials.ids import as_ids
from bayesnorm.trials.options import Options
from bayesnorm.trials.table import Table, distinct_names, is_polars
from bayesnorm.trials.values import is_integer, is_label, is_no_number, is_number, mostly

_LOOKS: dict[str, Callable[[list[str]], bool]] = {
    "i": lambda cells: not mostly(lambda c: is_number(c) and not c.isalnum(), cells),  # any id
    "d": lambda cells: mostly(is_integer, cells),  # an id of digits
    "n": lambda cells: mostly(is_number, cells) or all(map(is_no_number, cells)),
    "l": lambda cells: mostly(is_label, cells),
    "w": lambda cells: not mostly(is_number, cells),  # an id with letters
}


@dataclass(frozen=True)
class Layout:
    name: str
    columns: str
    looks: str  # one key of _LOOKS a column

    def fits(self, samples: list[list[str]]) -> bool:
        return all(_LOOKS[look](cells) for look, cells in zip(self.looks, samples, strict=True))


_KEYS = (
    Layout("kaldi-key", "model probe label", "iil"),
    Layout("voxceleb-key", "label model probe", "liw"),
)
_SCORES = (
    Layout("bob4", "model probe_subject probe score", "iiin"),
    Layout("bob5", "model_subject model probe_subject probe score", "iiiin"),
    Layout("kaldi", "model probe score", "iin"),
    Layout("speechbrain", "model probe label score", "iiln"),
    Layout("wespeaker", "model probe score label", "iinl"),
    Layout(
        "wespeaker",
        "model probe score label enrol_magnitude test_magnitude enrol_mean test_mean",
        "iinlnnnn",
    ),
)
LAYOUTS = (*dict.fromkeys(layout.name for layout in _SCORES), "voxceleb", "xm2vts", "matrix")


def name_columns(table: Table, options: Options, *, key: bool = False) -> Table:
    """`table` with a name for each column: the user's, the header's or those of its layout."""
    if options.layout not in (None, *LAYOUTS):
        raise InputError(f"Unknown layout {options.layout!r}. Use one of: {', '.join(LAYOUTS)}.")
    if options.layout == "matrix" and not key:
        return _melt(table)
    names = [] if key else options.listed
    if names and len(names) != len(table.names):
        raise table.error(f"it has {len(table.names)} columns, but {len(names)} names were given.")
    if not names and table.has_header:
        return table
    if not names:
        layout = _layout_of(table, options, key)
        table, names = replace(table, layout=layout.name), layout.columns.split()
    renamed = dict(zip(table.names, distinct_names(names), strict=True))
    cells = table.cells
    cells = cells.rename(renamed) if is_polars(cells) else cells.rename(columns=renamed)
    return replace(table, cells=cells)


def _layout_of(table: Table, options: Options, key: bool) -> Layout:
    width = len(table.names)
    layouts = _KEYS if key else (*_SCORES, _xm2vts(width), *_KEYS)
    possible = [layout for layout in layouts if len(layout.looks) == width]
    samples = [table.sample(name) for name in table.names] if possible else []
    fitting = [layout for layout in possible if layout.fits(samples)]

    wanted = options.layout or ("kaldi" if options.key is not None and width == 3 else None)
    if wanted and not key:
        wanted = "kaldi" if wanted == "voxceleb" else wanted
        if chosen := [layout for layout in possible if layout.name == wanted]:
            only_a_key = fitting and all(layout in _KEYS for layout in fitting)
            return fitting[0] if only_a_key else chosen[0]
        raise table.error(f"its {width} columns do not fit the {options.layout} layout.")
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
        )
    candidates = " or ".join(f"{layout.name} ({layout.columns})" for layout in fitting)
    raise table.error(
        f"the layout could be {candidates}. Choose with --layout NAME (layout= in Python)"
        + (", or pass a key with --key." if width == 3 else ".")
    )


def _xm2vts(width: int) -> Layout:
    systems = [f"score{number}" for number in range(1, width - 1)] if width > 3 else ["score"]
    return Layout(
        "xm2vts", " ".join(["probe_subject", "model", *systems]), "dd" + "n" * len(systems)
    )


def _melt(table: Table) -> Table:
    """One row for each cell of a matrix with models down its side and probes along its top."""
    cells = table.cells.to_pandas() if is_polars(table.cells) else table.cells
    if not table.has_header or cells.shape[1] < 2:
        raise table.error("a matrix needs model ids in its first column and probe ids on top.")
    models, probes = as_ids(cells.iloc[:, 0], missing_ok=True), cells.columns[1:]
    row, column = np.divmod(np.arange(len(models) * len(probes)), len(probes))
    long = {
        "model": models[row],
        "probe": as_ids(probes, missing_ok=True)[column],
        "score": cells.iloc[:, 1:].to_numpy().ravel(),
    }
    return Table(pd.DataFrame(long), table.source, np.asarray(table.rows)[row])
