"""The options that say how trials are read. `read_scores` documents them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from bayesnorm.arguments import FilePath
from bayesnorm.errors import InputError

ID_COLUMNS = (
    *("model", "probe_subject", "model_subject", "probe"),
    *("session", "enrolment", "side", "site"),
)
NUMBER_COLUMNS = ("score", "normalized", "password_length", "training_frames")
COLUMNS = (*ID_COLUMNS, "label", *NUMBER_COLUMNS)


@dataclass(frozen=True)
class Options:
    score: str | None = None
    systems: Sequence[str] | None = None
    prefer: str | None = None
    columns: Mapping[str, str] | Sequence[str] | None = None
    layout: str | None = None
    key: Any = None
    by_row: bool = False
    mated_pairs: Any = None
    genuine: Any = None
    impostor: Any = None
    subject_prefix: str | None = None
    utt2spk: FilePath | Sequence[FilePath] | None = None
    model_by_subject: bool = False
    cohort: bool = False  # internal: trials with no labels or subjects are all impostors'
    other_instances: bool = False
    failure_value: float | Sequence[float] | None = None
    allow_infinite: bool = False
    require_model: bool = True
    decimal_comma: bool = False
    encoding: str = "utf-8"
    sheet: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Make options from a user's keywords, and refuse those that are unknown or conflict."""
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            raise InputError(f"{name!r} is not a reading option. They are: {', '.join(known)}.")
        options = cls(**given)
        if isinstance(options.columns, str):
            raise InputError("columns must be a list of names, or a dict like {'model': 'user'}.")
        for name in options.named.keys() - COLUMNS:
            raise InputError(f"{name!r} is not a trial column. They are: {', '.join(COLUMNS)}.")
        if isinstance(options.systems, str) or (options.systems and "score" in options.named):
            raise InputError(
                "systems must be a list of column names, and takes the place of score."
            )
        if options.subject_prefix and options.utt2spk:
            raise InputError("Give subject_prefix or utt2spk, not both.")
        if options.key is not None and options.mated_pairs is not None:
            raise InputError("Give a key or mated pairs, not both.")
        if not all(isinstance(value, Real) for value in options.failure_values):
            raise InputError(f"failure_value must be a number, not {options.failure_value!r}.")
        return options

    @property
    def failure_values(self) -> list[Any]:
        given = [] if self.failure_value is None else self.failure_value
        return np.ravel(given).tolist()

    @property
    def needs_all_rows(self) -> bool:
        """Whether labels come from other files, so that the scores cannot be read in batches."""
        others = (self.key, self.mated_pairs, self.genuine, self.impostor)
        return self.by_row or any(other is not None for other in others)

    @property
    def named(self) -> dict[str, str]:
        """The user's own name for each trial column that has one."""
        named = dict(self.columns) if isinstance(self.columns, Mapping) else {}
        return named | ({"score": self.score} if self.score else {})

    @property
    def listed(self) -> list[str]:
        """The user's names for all the columns, in order."""
        return [] if self.columns is None or isinstance(self.columns, Mapping) else [*self.columns]
