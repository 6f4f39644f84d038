"""Trials as plain numbers, so that they can be split, spilled and shuffled without their ids.

An id becomes its 64-bit hash, which every batch and worker agrees on. Zero means unknown.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnorm.arguments import some
from bayesnorm.data.columns import FIELD, MOST_LEVELS
from bayesnorm.errors import InputError
from bayesnorm.trials import is_genuine
from bayesnorm.trials.checks import IDENTITY
from bayesnorm.trials.columns import SCORE_COLUMN, declared_codes
from bayesnorm.trials.ids import ONLY_MODEL

Keys = NDArray[np.uint64]
RECORD = np.dtype(
    [("model", "u8"), ("person", "u8"), ("cluster", "u8"), ("score", "f8"), ("genuine", "?")]
)


def hashed(names: pd.Index) -> Keys:
    return pd.util.hash_array(names.to_numpy(dtype=object), categorize=False)


def mixed(*columns: np.ndarray) -> Keys:
    """One hash per row of these 64-bit columns."""
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        key = pd.util.hash_array(key + column.view(np.uint64) + np.uint64(1))
    return key


def trial_keys(model: Keys, genuine: np.ndarray, score: np.ndarray) -> Keys:
    """A hash of what any file of the same trial would hold."""
    return mixed(model + genuine, np.nan_to_num(score, nan=np.inf) + 0.0)


def _keys(trials: pd.DataFrame, column: str) -> Keys:
    return _hashes(trials[column].array) if column in trials else np.zeros(len(trials), np.uint64)


def _hashes(ids: pd.Categorical) -> Keys:
    return np.append(hashed(ids.categories), np.uint64(0))[ids.codes]


def _identities(trials: pd.DataFrame) -> Keys:
    ids = [trials[name].array for name in IDENTITY if name in trials]
    keys = [_hashes(x) if isinstance(x, pd.Categorical) else np.asarray(x, float) for x in ids]
    return mixed(*keys) * (trials["probe"].array.codes >= 0)


def _first_known(*candidates: Any) -> Keys:
    known = candidates[0]
    for fallback in candidates[1:]:
        known = np.where(known == 0, fallback, known)
    return known


def encode(
    trials: pd.DataFrame, columns: Mapping[str, Any], *, identified: bool = False
) -> np.ndarray:
    """One record per row of a clean frame, with a further field for each of its other `columns`.

    An impostor's cluster is the person, else the session, else the trial alone. A model's genuine
    scores are one cluster unless sessions part them, and their person is the model's owner.
    Scores with no model ids are of many owners, so genuine ones then cluster as impostors' do.
    With `identified`, trials that name their probes also get a hash of their ids, as `trial`.
    """
    genuine = is_genuine(trials)
    model, prober, session = (_keys(trials, name) for name in ("model", "probe_subject", "session"))
    others = {FIELD + k: v if v.dtype.kind == "f" else _hashes(v) for k, v in columns.items()}
    if identified and "probe" in trials:
        others["trial"] = _identities(trials)
    records = np.empty(len(trials), [*RECORD.descr, *((k, v.dtype) for k, v in others.items())])
    for name, values in others.items():
        records[name] = values
    records["model"], records["score"], records["genuine"] = model, trials["score"], genuine
    records["person"], records["cluster"] = prober, _first_known(prober, session)
    owner = _keys(trials, "model_subject")[genuine]
    records["person"][genuine] = _first_known(owner, prober[genuine], model[genuine])
    if list(trials["model"].array.categories) != [ONLY_MODEL]:
        records["cluster"][genuine] = _first_known(session[genuine], np.uint64(1))
    return records


@dataclass(frozen=True)
class Catalogue:
    """What records leave out: the ids behind the hashes, and what was set aside on reading."""

    models: pd.DataFrame  # by id: the least and most training frames seen, and `owner_claims`
    people: pd.Index
    levels: dict[str, pd.Series]  # the values of each other column of text, by hash
    columns: Sequence[str]  # the names of all the other columns
    set_aside: Counter[str]
    origin: dict[str, str]  # the `attrs` that name the source and its score column
    failure_values: tuple[float, ...]  # the codes that were declared
    batches: tuple[int, ...] = ()  # a hash of each

    @classmethod
    def of(cls, trials: pd.DataFrame, columns: Mapping[str, Any]) -> Self:
        ids, models = trials["model"].array, owner_claims(trials).assign(min=np.nan, max=np.nan)
        if "training_frames" in trials:
            frames = trials["training_frames"].groupby(ids.codes).agg(["min", "max"])
            models[["min", "max"]] = frames.to_numpy(float)
        known = "probe_subject" in trials
        people = trials["probe_subject"].array.categories if known else ids.categories[:0]
        names = {k: v.categories for k, v in columns.items() if v.dtype.kind != "f"}
        levels = {name: pd.Series(values, hashed(values)) for name, values in names.items()}
        set_aside = Counter(trials.attrs.get("set_aside", {}))
        origin = {key: trials.attrs[key] for key in ("source", SCORE_COLUMN) if key in trials.attrs}
        return cls(
            models,
            people,
            levels,
            list(columns),
            set_aside,
            origin,
            tuple(declared_codes(trials)),
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The catalogue of all `parts`, with its models in order of id."""
        if len(parts) == 1:
            return parts[0]
        models = pd.concat([part.models for part in parts]).groupby(level=0)
        models = models.agg({"stated": "first", "shown": "first", "min": "min", "max": "max"})
        people = parts[0].people.append([part.people for part in parts[1:]]).unique()
        levels = {
            name: pd.concat([part.levels.get(name) for part in parts]).drop_duplicates()
            for name in {name for part in parts for name in part.levels}
        }
        levels = {name: x.sort_values() for name, x in levels.items() if len(x) <= MOST_LEVELS}
        set_aside = sum((part.set_aside for part in parts), Counter[str]())
        codes = tuple({code for part in parts for code in part.failure_values})
        batches = tuple(key for part in parts for key in part.batches)
        columns = list(dict.fromkeys(name for part in parts for name in part.columns))
        return cls(models, people, levels, columns, set_aside, parts[0].origin, codes, batches)

    def require_fixed_templates(self) -> None:
        adapted = self.models.index[self.models["min"] < self.models["max"]]
        if len(adapted):
            raise InputError(
                f"training_frames changes within model {some(adapted, 3)}, so its scores come from "
                "several templates. Use fit_fcdt, or give each template a model id of its own."
            )


def model_owners(trials: pd.DataFrame) -> pd.Series:
    """The owner of each model of a clean frame, by model id."""
    return resolve_owners(owner_claims(trials))


def owner_claims(trials: pd.DataFrame) -> pd.DataFrame:
    """By model id, the owner that is `stated` and the one that genuine trials have `shown`."""
    models = trials["model"].array
    claims = pd.DataFrame(None, models.categories, ["stated", "shown"], object)
    genuine = is_genuine(trials) if "label" in trials else False
    for claim, column, rows in (
        ("stated", "model_subject", True),
        ("shown", "probe_subject", genuine),
    ):
        if column in trials:
            people = trials[column].array
            rows = rows & (people.codes >= 0)
            first = np.full(len(claims), len(people.categories))
            np.minimum.at(first, models.codes[rows], people.codes[rows].astype(int))
            claims[claim] = np.array([*people.categories.tolist(), None], object)[first]
    return claims


def resolve_owners(claims: pd.DataFrame) -> pd.Series:
    """Each model's owner, given the `owner_claims` of all its trials."""
    owners = claims.index.to_numpy(object)
    for claim in ("shown", "stated"):
        owners = np.where(claims[claim].isna(), owners, claims[claim])
    return pd.Series(owners, claims.index, object)
