"""Read embeddings, together with each sample's id, subject and other columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import FilePath, Flags, Integers, some, whole
from bayesnorm.errors import InputError, ScoreFileError
from bayesnorm.trials.alignment import aligned
from bayesnorm.trials.columns import fold, other_column
from bayesnorm.trials.ids import as_ids, codes_among, compact
from bayesnorm.trials.options import Options
from bayesnorm.trials.sources import existing_path, is_numpy_file, read_arrays, read_tables
from bayesnorm.trials.table import is_path
from bayesnorm.trials.text import read_text

# The folded names of each column. If there are several of them, the first in this list wins.
_NAMES = {
    "subjects": "subject subjects subjectid speaker speakers speakerid spk person identity label "
    "labels y",
    "ids": "id ids sample samples sampleid utt utterance key keys path filename",
}


@dataclass(frozen=True)
class Samples:
    """A set of samples, one to a row of `vectors`. A row with a NaN is a failure to acquire."""

    vectors: np.ndarray
    ids: pd.Categorical | None
    subjects: pd.Categorical | None
    columns: pd.DataFrame

    def __post_init__(self) -> None:
        if self.ids is not None:
            _require_distinct(self.ids)

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: Integers | Flags) -> Self:
        ids, subjects = (x if x is None else compact(x[rows]) for x in (self.ids, self.subjects))
        columns = self.columns.iloc[rows].reset_index(drop=True)
        return type(self)(self.vectors[rows], ids, subjects, columns)

    def people(self, need: str) -> pd.Categorical:
        """Return the subjects, or raise an error which says that `need` requires them."""
        if self.subjects is None:
            raise InputError(
                f"{need} needs each sample's subject. Pass subjects (--subjects FILE)."
            )
        return self.subjects

    def hashes(self) -> pd.Series:
        """Return a hash of each vector, which is the same in float32 and float64."""
        rows = pd.DataFrame(self.vectors.astype(np.float32, copy=False).view(np.uint32))
        return pd.util.hash_pandas_object(rows, index=False)

    def numbered(self) -> Self:
        """Use the row numbers as ids, if there are no ids."""
        return self if self.ids is not None else replace(self, ids=as_ids(np.arange(len(self))))

    def named(self) -> Self:
        """Make ids such as `ann/3f9a0c1d2e4b` from a hash of each vector, if there are no ids.

        Row numbers would recur in another set, whose samples would then pass for enrolled models.
        """
        if self.ids is not None:
            return self
        names = (self.hashes() % 2**48).map("{:012x}".format)
        if self.subjects is not None:
            names = np.asarray(self.subjects, object) + "/" + names
        copies = names.groupby(names).cumcount()
        return replace(self, ids=as_ids(names.mask(copies > 0, names + "-" + copies.astype(str))))

    def enrolling(self, enroll: int | Flags) -> Flags:
        """Flag the samples to enrol: each subject's first `enroll`, or those that it flags."""
        subjects = self.people("Enrolment")
        if np.ndim(enroll) == 0:
            usable = pd.Series(~np.isnan(self.vectors).any(axis=1))
            count = usable.groupby(subjects.codes).cumsum()
            return (usable & (count <= whole("enroll", enroll, least=1))).to_numpy()
        flags = np.asarray(enroll)
        if flags.dtype != bool or flags.shape != (len(self),):
            raise InputError(
                "enroll must be a number of samples, or True or False for each sample."
            )
        return flags

    def averaged(self) -> Self:
        """Merge each subject's samples: average the vectors and numbers, keep the first text."""
        subjects = compact(self.people("Enrolment"))
        vectors = pd.DataFrame(self.vectors).groupby(subjects.codes).mean().to_numpy()
        how = {n: "mean" if c.dtype.kind in "iuf" else "first" for n, c in self.columns.items()}
        columns = (
            self.columns.groupby(subjects.codes).agg(how) if how else self.columns[: len(vectors)]
        )
        names = as_ids(subjects.categories)
        return type(self)(vectors, names, names, columns)

    def split(self, shares: list[float], seed: int) -> list[Self]:
        """Split the people at random into one set for each share, and a last one for the rest."""
        subjects = compact(self.people("A split into other people"))
        count = len(subjects.categories)
        ends = np.round(np.cumsum(shares) * count)
        if np.diff([0, *ends, count]).min() < 2:
            raise InputError(f"These shares leave a part with under 2 of the {count:,} people.")
        place = np.random.default_rng(whole("seed", seed)).permutation(count)
        part = ends.searchsorted(place, side="right")[subjects.codes]
        return [self.take(part == number) for number in range(len(shares) + 1)]


def as_samples(
    embeddings: Any,
    subjects: Any = None,
    ids: Any = None,
    columns: Any = None,
    encoding: str = "utf-8",
) -> Samples:
    """Read and check one set of samples, given as `score_embeddings` takes it."""
    if isinstance(embeddings, Samples):
        return embeddings
    vectors, given = _vectors_and_columns(embeddings)
    count = len(vectors)
    if is_path(columns):
        header = " ".join(_NAMES.values()).split()
        read = next(read_tables(columns, Options(encoding=encoding), verbatim=True, header=header))
        columns = {name.strip(): _as_read(read, name) for name in read.names if name.strip()}
    if not (columns is None or hasattr(columns, "items")):
        raise InputError("columns must be a table or a dict of named columns, or a file's path.")
    table = {} if columns is None else {str(name): values for name, values in columns.items()}
    subjects, ids = (
        _read_list(values, count, role, encoding) if is_path(values) else values
        for role, values in (("subjects", subjects), ("ids", ids))
    )
    if (name := _name_for("ids", given)) is not None:
        stored = as_ids(given[name])
        if (
            ids is not None and (codes_among(as_ids(ids), stored) >= 0).any()
        ):  # else they are new names
            listed = _joined(
                {"id": ids} | ({} if subjects is None else {"subject": subjects}), stored
            )
            ids, subjects = None, listed.get("subject")
        elif isinstance(subjects, pd.Series):
            subjects = _joined({"subject": subjects}, stored)["subject"]
    elif ids is not None and isinstance(subjects, pd.Series) and not isinstance(ids, pd.Series):
        subjects = _joined({"subject": subjects}, as_ids(ids))["subject"]
    if (own := ids if ids is not None else given.get(name or "")) is not None:
        table = _joined(table, as_ids(own))
    given |= table
    for role, values in (("subjects", subjects), ("ids", ids)):
        if (name := _name_for(role, given)) is not None and values is None:
            values = given.pop(name)
        elif name is not None and role == "subjects" and fold(name) == "subject":
            del given[name]  # the argument takes its place
        if values is not None:
            given[role] = values

    rows = pd.Series(np.arange(count), vectors.index) if isinstance(vectors, pd.DataFrame) else None
    given = {name: v for name, v in aligned({None: rows, **given}).items() if name is not None}
    for name, values in given.items():
        if (shape := np.shape(values)) != (count,):
            found = f"{shape[0]:,} values" if len(shape) == 1 else f"the shape {shape}"
            raise InputError(f"There are {count:,} embeddings, but {name} has {found}.")
    ids, subjects = (
        as_ids(given.pop(role)) if role in given else None for role in reversed(_NAMES)
    )
    return Samples(_as_vectors(vectors), ids, subjects, pd.DataFrame(given, range(count)))


def _joined(table: dict[str, Any], ids: pd.Categorical) -> dict[str, Any]:
    """Put a table's rows in the order of the samples' `ids`, if it has ids of its own.

    Those are in a column, which is then left out, or in an index that names some of the samples.
    """
    if not table:
        return table
    name, index = _name_for("ids", table), getattr(next(iter(table.values())), "index", None)
    if name is not None:
        theirs = as_ids(table[name])
    elif isinstance(index, pd.Index) and index.dtype.kind not in "iuf":
        theirs = as_ids(index)
    else:
        return table
    _require_distinct(theirs)
    codes = codes_among(ids, compact(theirs))
    if name is None and (codes < 0).all():
        return table
    if (codes < 0).any():
        raise InputError(
            f"The table of samples has no row for {some(ids[codes < 0], 3)}. Its ids, such as "
            f"{some(theirs, 3)}, must include those of the embeddings."
        )
    if uneven := [column for column, values in table.items() if len(values) != len(theirs)]:
        raise InputError(f"There are {len(theirs):,} ids, but another number of {some(uneven)}.")
    rows = np.argsort(compact(theirs).codes)[codes]
    return {x: pd.Series(values).array[rows] for x, values in table.items() if x != name}


def _vectors_and_columns(source: Any) -> tuple[Any, dict[str, Any]]:
    """Separate the array of vectors in a source from the columns stored beside it."""
    where = str(source) if is_path(source) else "The embeddings"
    if is_path(source):
        if not is_numpy_file(path := existing_path(source)):
            raise ScoreFileError(
                f"{where} is not a .npy or .npz file. Save embeddings with np.save."
            )
        source = read_arrays(path, where)
    if not isinstance(source, Mapping):
        source = {"": source if hasattr(source, "shape") else _as_vectors(source)}
    matrices = [name for name, array in source.items() if np.ndim(array) == 2]
    if len(matrices) == 1:
        return source[matrices[0]], {str(n): v for n, v in source.items() if n != matrices[0]}
    if len(source) > 1 and not matrices:  # a vector under each sample's id
        return _as_vectors(list(source.values())), {"ids": list(source)}
    shapes = some(f"{name} {np.shape(array)}".strip() for name, array in source.items())
    raise InputError(f"{where}: expected one array of samples x dimensions, and found {shapes}.")


def _as_vectors(values: Any) -> np.ndarray:
    try:
        vectors = np.asarray(values)
    except ValueError:
        raise InputError("The embeddings must all have the same length.") from None
    if vectors.dtype.kind not in "fiub" or vectors.ndim != 2 or not vectors.size:
        raise InputError(
            "The embeddings must be numbers, with a row for each sample, and not "
            f"{vectors.dtype} of shape {vectors.shape}."
        )
    if (infinite := np.isinf(vectors).any(axis=1)).any():
        raise InputError(f"Embedding {infinite.argmax()} is infinite. Write a failure as NaN.")
    return np.ascontiguousarray(vectors)


def _name_for(role: str, names: Any) -> str | None:
    """Return the one of `names` that holds the "subjects" or the "ids", if there is one."""
    by_fold = {fold(name): name for name in names}
    return next((by_fold[alias] for alias in _NAMES[role].split() if alias in by_fold), None)


def _as_read(table: Any, name: str) -> Any:
    """Return a column of a table of samples. Ids stay text, and others may become numbers."""
    is_id = name in [_name_for(role, table.names) for role in _NAMES]
    return (table.cells[name] if is_id else other_column(table, name)).array


def _read_list(given: FilePath, count: int, role: str, encoding: str) -> Any:
    """Read the values of a .npy file, or the lines of a text file that may have a header."""
    path = existing_path(given)
    if is_numpy_file(path):
        return next(iter(read_arrays(path, str(given)).values()))
    lines = [line.strip() for line in read_text(path, str(given), encoding).decode().split("\n")]
    lines = [line[1:-1] if line[:1] == line[-1:] == '"' else line for line in lines if line]
    if lines and _name_for(role, lines[:1]) and lines[0] not in lines[1:]:
        del lines[0]
    if len(lines) != count or (role == "subjects" and len(set(lines)) == count > 2):
        found = f"{len(lines):,} lines" if len(lines) != count else "no line twice"
        raise ScoreFileError(
            f"{given} should hold just the {role} of the {count:,} embeddings, one a line, but has "
            f"{found}. Pass a table of several columns, with a header, as --samples (columns=)."
        )
    return lines


def _require_distinct(ids: pd.Categorical) -> None:
    if len(compact(ids).categories) < len(ids):
        repeated = some(ids[pd.Index(ids.codes).duplicated()], 3)
        raise InputError(f"Each sample needs an id of its own, but {repeated} repeats.")
