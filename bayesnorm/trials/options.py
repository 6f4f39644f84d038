"""The options that say how trials are read. `read_scores` documents them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from bayesnorm.arguments import FilePath
from bayesnorm.errors import InputError

ID_COLUMNS = ("model", "probe_subject", "model_subject", "probe", "session", "enrolment", "side")
NUMBER_COLUMNS = ("score", "normalized", "password_length", "training_frames")
COLUMNS = (*ID_COLUMNS, "label", *NUMBER_COLUMNS)


@dataclass(frozen=True)
class Options:
    score: str | None = None
    prefer: str | None = None
    columns: Mapping[str, str] | Sequence[str] | None = None
    layout: str | None = None
    key: Any = None
    subject_prefix: str | None = None
    utt2spk: FilePath | Sequence[FilePath] | None = None
    model_by_subject: bool = False
    decimal_comma: bool = False
    encoding: str = "utf-8"
    sheet: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            raise InputError(f"{name!r} is not a reading option. They are: {', '.join(known)}.")
        options = cls(**given)
        if isinstance(options.columns, str):
            raise InputError("columns must be a list of names, or a dict like {'model': 'user'}.")
        for name in options.named.keys() - COLUMNS:
            raise InputError(f"{name!r} is not a trial column. They are: {', '.join(COLUMNS)}.")
        if options.subject_prefix and options.utt2spk:
            raise InputError("Give subject_prefix or utt2spk, not both.")
        return options

    @property
    def named(self) -> dict[str, str]:
        """The user's own name for each trial column that has one."""
        named = dict(self.columns) if isinstance(self.columns, Mapping) else {}
        return named | ({"score": self.score} if self.score else {})

    @property
    def listed(self) -> list[str]:
        """The user's names for all the columns, in order."""
        return [] if self.columns is None or isinstance(self.columns, Mapping) else [*self.columns]
