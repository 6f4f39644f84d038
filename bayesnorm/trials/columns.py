"""Find out from their names which columns of a table hold what, and convert them.

A role is the standard name of a trial column, such as "model", "label" or "score". Names are
compared after `fold`, so case, spaces and punctuation do not matter.
"""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from bayesnorm.arguments import some
from bayesnorm.errors import InputError
from bayesnorm.trials.ids import as_ids
from bayesnorm.trials.options import COLUMNS, ID_COLUMNS, NUMBER_COLUMNS, Options
from bayesnorm.trials.table import Table, as_arrow, decoded, is_arrow, is_text, quote
from bayesnorm.trials.values import (
    holds_fractions,
    is_no_number,
    numbers_if_lossless,
    read_labels,
    read_numbers,
)

# The folded names of each role. If a table has several of them, the first in this list wins.
_ALIASES = {
    "model": "model modelid bioreftemplateid biorefreferenceid claimedid claimed claimedidentity "
    "enrol enroll enrolid enrollid enrollment reference referenceid ref reffile template "
    "templateid gallery galleryid spk speaker speakerid client clientid user userid",
    "probe_subject": "probesubject probesubjectid probespeaker testspeaker realid real trueid "
    "trueidentity",
    "model_subject": "modelsubject modelsubjectid biorefsubjectid referencesubject enrolspeaker",
    "probe": "probe probeid probetemplateid probekey segmentid segment test testid comfile "
    "filename query",
    "session": "session sessionid",
    "enrolment": "enrolment imageid",
    "side": "side",
    "site": "site siteid sitename",
    "label": "label labels asvlabel targettype lab groundtruth truth isgenuine istarget ismated "
    "genuine mated target class",
    "normalized": "normalized",
    "password_length": "passwordlength",
    "training_frames": "trainingframes",
}
_SCORE_NAMES = ("score", "scores", "sc", "llr", "similarity", "cosine", "distance", "dist")
_RATIO_NAMES = ("lr", "likelihoodratio", "loglr", "lnlr", "log10lr", "loglikelihoodratio")
_ROLES = {alias: role for role, names in _ALIASES.items() for alias in names.split()}

# The column that lists the declared codes, as JSON. A merge or a file would lose `attrs`.
FAILURE_VALUES = "failure_values"
SCORE_COLUMN = "score_column"  # the key in `attrs` for the scores' name in their source
_DISTANCE = r"distance|dissimilar|euclid|hamming|manhattan|^dist(?![a-z])|dists?$|^l[12]$"
_NOT_DISTANCE = r"^neg|^inv|minus|(?<!dis)similar"
_RATIO = r"(?:lr|likelihoodratio)s?"
_SCALES = {
    "log10": rf"log10l?{_RATIO}|l{_RATIO}(?:log)?10$|^{_RATIO}log10$",
    "ln": rf"llr|(?:ln|log){_RATIO}$|^normalized$",
    "plain": rf"^{_RATIO}$",
}
_ROUNDED_ID = r"\d\.\d+[eE]\+(?:1[1-9]|[2-9]\d)"  # how spreadsheets and floats write long numbers


def fold(name: str) -> str:
    """Strip a column name of its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def role_of(name: str, options: Options) -> str | None:
    """Return the role that a column's name suggests, if there is one."""
    folded = fold(name)
    for role, own in options.named.items():
        if own and folded == fold(own):
            return role
    if folded in map(fold, options.systems or ()):
        return "score"
    return "score" if folded in (*_SCORE_NAMES, *_RATIO_NAMES) else _ROLES.get(folded)


def find_columns(table: Table, options: Options) -> dict[str, str]:
    """Map each role that the table has, apart from the score, to the name of its column."""
    named = {role: _find(table, own) for role, own in options.named.items() if own}
    found = {role: name for role, name in named.items() if name is not None}
    taken = [*found.values(), *find_systems(table, options).values()]
    free = {fold(name) for name in table.names if name not in taken}
    for role, aliases in _ALIASES.items():
        alias = next((alias for alias in aliases.split() if alias in free), None)
        if alias and role not in found and options.named.get(role, True):
            found[role] = _require(table, alias)
    found.pop("score", None)
    for stand_in in ("enrolment", "model_subject"):
        if "model" not in found and stand_in in found:
            found["model"] = found[stand_in]
    return found


def find_systems(table: Table, options: Options) -> dict[str, str]:
    """Map each of `options.systems` that the table has to the name of its column."""
    found = {system: _find(table, system) for system in options.systems or ()}
    return {system: name for system, name in found.items() if name is not None}


def require_named_columns(tables: list[Table], options: Options) -> None:
    """Raise if a column that the user named is in none of the tables."""
    for own in filter(None, options.named.values()):
        if not any(_find(table, own) is not None for table in tables):
            _require(tables[0], own)


def score_columns(table: Table, options: Options) -> list[str]:
    """List the columns that could hold a system's scores."""
    if options.systems:
        return list(find_systems(table, options).values())
    if own := options.named.get("score"):
        return [name for name in table.names if name == _find(table, own)]
    free = _unclaimed(table, options)
    return _named_like_scores(table, free) or [
        name for name in free if holds_fractions(table.sample(name))
    ]


def choose_score(table: Table, options: Options) -> str:
    """Return the name of the one score column, or raise an error that lists the candidates."""
    if options.systems:
        systems = find_systems(table, options)
        return systems.get("score") or _require(table, next(iter(systems or options.systems)))
    if own := options.named.get("score"):
        return _require(table, own)
    free = _unclaimed(table, options)
    if (found := _find(table, "score")) is not None and found in free:
        return found
    if len(named := _named_like_scores(table, free)) == 1:
        return named[0]
    if options.prefer and (found := _find(table, options.prefer)) is not None:
        return found
    candidates = score_columns(table, options)
    if len(ratios := [name for name in free if fold(name) in _RATIO_NAMES]) == 1 and not named:
        return ratios[0]
    if len(candidates) > 1:
        candidates += [name for name in table.names if fold(name) == "normalized"]
        raise table.error(
            f"several columns could hold the scores: {some(candidates, 10)}. "
            "Choose one with --score NAME (score= in Python)."
        )
    if table.layout:
        raise table.error("it lists trials, but no scores. Pass the scores, and this as --key.")
    raise missing_column(table, "score")


def has_no_ids(table: Table, options: Options) -> bool:
    """Tell whether a table with no model column has no ids, rather than ids under unknown names."""
    if options.named.get("model") == "" or not options.require_model:
        return True
    if find_columns(table, options).keys() & set(ID_COLUMNS):
        return False
    scores = score_columns(table, options)
    return all(name in scores or role_of(name, options) for name in _unclaimed(table, options))


def missing_column(table: Table, role: str) -> Exception:
    none = " If there is none, pass --column model=." if role == "model" else ""
    return table.error(
        f"no {role} column among {some(table.names, 10)}. Name it with --column {role}=NAME "
        f"(columns={{{role!r}: NAME}} in Python).{none}"
    )


def _unclaimed(table: Table, options: Options) -> list[str]:
    """List the named columns that have no role, or that may be scores."""
    claimed = find_columns(table, options).values()
    return [name for name in table.names if name not in claimed and fold(name)]


def _named_like_scores(table: Table, names: list[str]) -> list[str]:
    named = [n for n in names if fold(n) in _SCORE_NAMES or re.search("score|llr", fold(n))]
    # ASVspoof fills the columns of absent systems with dashes.
    return [name for name in named if not all(map(is_no_number, table.sample(name)))] or named


def _find(table: Table, wanted: str) -> str | None:
    folded = fold(wanted)
    matches = [name for name in table.names if fold(name) == folded]
    if len(matches) > 1:
        raise table.error(f"{len(matches)} columns are called {wanted!r}. Rename all but one.")
    return matches[0] if matches else None


def _require(table: Table, wanted: str) -> str:
    if (name := _find(table, wanted)) is None:
        raise table.error(f"no column {wanted!r} among {some(table.names, 10)}.")
    return name


def score_column(trials: pd.DataFrame) -> str:
    """Return the name that the scores of a clean frame had in their source."""
    return trials.attrs.get(SCORE_COLUMN, "score")


def names_distances(name: str) -> bool:
    """Tell whether a column's name says that it holds distances."""
    return bool(re.search(_DISTANCE, fold(name)) and not re.search(_NOT_DISTANCE, fold(name)))


def ratio_scale(name: str) -> str | None:
    """Return "ln", "log10" or "plain" if a column's name says that it holds likelihood ratios."""
    return next((scale for scale, words in _SCALES.items() if re.search(words, fold(name))), None)


def typed_frame(
    table: Table, options: Options, *, labelled: bool, key: bool = False
) -> pd.DataFrame:
    """Return the table as a frame in which columns with a role have its name and type.

    Ids become Categoricals, numbers floats and labels integer codes. A `key` needs no scores. The
    `model` column may be absent only if the table has no ids, or is joined to a key by row.
    """
    found = find_columns(table, options)
    if "model" not in found and not options.by_row and (key or not has_no_ids(table, options)):
        raise missing_column(table, "model")
    if not key:
        found["score"] = choose_score(table, options)
        if found.get("normalized") == found["score"]:
            del found["normalized"]

    def convert(role: str) -> Any:
        if role in NUMBER_COLUMNS:
            return _numbers(table, found[role], role, options)
        if role == "label":
            return read_labels(table, found[role], strict=labelled)
        return _ids(table, found[role])

    columns: dict[str, Any] = {}
    systems = {} if key else find_systems(table, options)
    for name in table.names:
        own = {role: convert(role) for role in found if found[role] == name}
        own |= {s: _numbers(table, name, "score", options) for s in systems if systems[s] == name}
        if own:
            columns |= own
        elif not (systems and name == "score"):  # an earlier reading's copy of a system
            columns[f"{name}_original" if name in COLUMNS else name] = other_column(table, name)
    if systems and "score" in (options.systems or ()) and "score" not in systems:
        columns["score"] = np.full(len(table.cells), np.nan)  # no other system may stand in for it
    if "model" in columns and (missing := columns["model"].isna()).any():
        raise table.error("the model id is missing.", int(missing.argmax()))
    if table.label is not None:
        if "label" in columns and (wrong := columns["label"] != table.label).any():
            message = "the label contradicts the class that the file was given as."
            raise table.error(message, int(wrong.argmax()))
        columns["label"] = np.full(len(table.cells), table.label, np.int8)
    frame = pd.DataFrame(columns, copy=False)
    if not key:
        earlier = table.cells.attrs.get(SCORE_COLUMN, "score")
        name = earlier if found["score"] == "score" else found["score"].strip()
        frame.attrs[SCORE_COLUMN] = "score" if systems else name
    return frame


def _numbers(table: Table, name: str, role: str, options: Options) -> Any:
    numbers = read_numbers(table, name, decimal_comma=options.decimal_comma)
    is_score = role == "score"
    if is_score and options.failure_values:
        # A float32 column holds only the float32 nearest to the value.
        is_single = getattr(table.cells[name].dtype, "itemsize", 8) == 4
        values = np.array(options.failure_values, np.float32 if is_single else np.float64)
        numbers = np.where(np.isin(numbers, [*values, *options.failure_values]), np.nan, numbers)
    if not (is_score and options.allow_infinite) and (infinite := np.isinf(numbers)).any():
        row = int(infinite.argmax())
        advice = "Give a finite number."
        if is_score:
            advice = (
                f"If that marks a failure, pass --failure-value={numbers[row]}. If it is a "
                "likelihood ratio, `bayesnorm evaluate` takes it, but a fit needs a finite number."
            )
        raise table.error(f"{name.strip()} is infinite. {advice}", row)
    # A view of the caller's column is read-only; the column itself is copied on write.
    return numbers if numbers.flags.writeable else table.cells[name].astype(float)


def _ids(table: Table, name: str) -> pd.Categorical:
    try:
        ids = as_ids(table.cells[name], missing_ok=True)
    except InputError as error:
        raise table.error(f"in column {name.strip()!r}: {error}") from None
    if table.from_text and len(ids.categories):
        rounded = np.append(ids.categories.str.fullmatch(_ROUNDED_ID), False)
        if rounded.any():
            row = int(rounded[ids.codes].argmax())
            raise table.error(
                f"{name.strip()} {quote(ids[row])} is a long number that was rounded, so different "
                "ids may have merged. Export the ids from their source again, as text.",
                row,
            )
    return ids


def other_column(table: Table, name: str) -> Any:
    """Return a column that has no role. Text from a file becomes numbers if nothing is lost."""
    column = table.cells[name]
    if not is_arrow(column):
        return column
    cells = decoded(as_arrow(column))
    if table.from_text and is_text(cells):
        cells = numbers_if_lossless(cells)
    return cells.to_pandas()


def declared_codes(trials: pd.DataFrame) -> list[float]:
    """Return the failure codes that were declared when these trials were first read."""
    cells = trials[FAILURE_VALUES].dropna().unique() if FAILURE_VALUES in trials else ()
    try:
        return sorted({float(code) for cell in cells if cell for code in json.loads(cell)})
    except (TypeError, ValueError):
        raise InputError(
            f"The column {FAILURE_VALUES} must hold lists such as [-1]. Rename it if it is yours."
        ) from None
