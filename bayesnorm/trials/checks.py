"""Checks on a whole set of trials.

Reading runs `require_consistent` on all labelled trials. The checks of classes, variation and
direction are left to the callers that need them.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers
from bayesnorm.errors import InputError, OrientationError
from bayesnorm.trials.columns import names_distances, score_column
from bayesnorm.trials.ids import codes_among, count_ids, from_codes, row_codes
from bayesnorm.trials.options import ID_COLUMNS, Options
from bayesnorm.trials.table import IN_MEMORY, Table, locate, quote, row_error
from bayesnorm.trials.values import GENUINE, IMPOSTOR, UNKNOWN

# A trial repeats another if they agree in all these columns. Model and probe are not enough: probes
# may be numbered within a subject or session, and be scored again after adaptation.
IDENTITY = (
    "model",
    "probe",
    "enrolment",
    "side",
    "site",
    "probe_subject",
    "session",
    "password_length",
    "training_frames",
)

_OTHER_INSTANCE = "other_instance"


def is_genuine(trials: pd.DataFrame) -> Flags:
    """Tell which rows of a clean frame are genuine trials."""
    return trials["label"].array.codes == GENUINE


def require_both_classes(trials: pd.DataFrame) -> None:
    """Raise unless at least one trial of each class has a score."""
    genuine, scored = is_genuine(trials), ~np.isnan(trials["score"].to_numpy())
    for name, rows in (("genuine", genuine), ("impostor", ~genuine)):
        if not (rows & scored).any():
            raise InputError(
                f"{_source(trials)}: no {name} trial has a score, and both classes are needed. "
                "Check the labels, or pass the files of both classes together."
            )


def require_varied_scores(trials: pd.DataFrame) -> None:
    """Raise if every score is the same."""
    scores = trials["score"]
    if (lowest := scores.min()) == scores.max():
        raise InputError(
            f"{_source(trials)}: every score is {lowest:g}, so the scores are constant. "
            "Check that the right column holds them (--score)."
        )


def check_direction(trials: pd.DataFrame, *, distance: bool = False) -> None:
    """Raise `OrientationError` if the trials contradict `distance`.

    The labels decide where they can. Where they cannot, as with impostor trials alone, a score
    column with a name like "distance" is refused unless `distance` is true.
    """
    scores = trials["score"].to_numpy()
    codes = trials["label"].array.codes if "label" in trials else np.full(len(scores), UNKNOWN)
    genuine, impostor = scores[codes == GENUINE], scores[codes == IMPOSTOR]
    check_orientation(genuine=genuine, impostor=impostor, distance=distance)
    # A column of distances with no value above zero was negated after it was read.
    if distance or not names_distances(name := score_column(trials)) or not (scores > 0).any():
        return
    chance, standard_error = _chance_of_winning(genuine, impostor)
    if chance <= 0.5 + min(0.45, 3 * standard_error):
        raise OrientationError(
            f"{_source(trials)}: the scores come from a column named {name!r}, but would be taken "
            "as similarities. If lower is more genuine, pass --distance (distance=True) when you "
            "fit or evaluate. If higher is, rename that column to 'score' before it is read."
        )


def check_orientation(*, genuine: Floats, impostor: Floats, distance: bool = False) -> None:
    """Raise `OrientationError` if genuine scores lie on the wrong side of impostor scores.

    A matcher that is merely no better than chance passes. Missing scores are ignored.
    """
    classes = [np.asarray(scores, dtype=np.float64) for scores in (genuine, impostor)]
    better, worse = classes[::-1] if distance else classes
    # A sample settles the usual case without sorting millions of scores.
    sample = [scores[:: len(scores) // 20_000 + 1] for scores in (better, worse)]
    if _chance_of_winning(*sample)[0] > 0.6:
        return
    chance, standard_error = _chance_of_winning(better, worse)
    if chance < 0.5 - min(0.2, 3 * standard_error):
        side, cause = "below", "these are distances (pass --distance, or distance=True)"
        if distance:
            side, cause = "above", "these are not distances (leave out --distance or distance=True)"
        raise OrientationError(
            f"Genuine scores lie {side} impostor scores. Either {cause}, or the labels are swapped."
        )


def _chance_of_winning(first: Floats, second: Floats) -> tuple[float, float]:
    """Return Mann and Whitney's P(first > second), and its standard error under the null."""
    first, second = np.sort(first[~np.isnan(first)]), np.sort(second[~np.isnan(second)])
    pairs = len(first) * len(second)
    if not pairs:
        return 0.5, 0.0
    wins = (
        second.searchsorted(first, "left").sum() + second.searchsorted(first, "right").sum()
    ) / 2
    return wins / pairs, np.sqrt((len(first) + len(second) + 1) / (12 * pairs))


def _source(trials: pd.DataFrame) -> str:
    return trials.attrs.get("source", IN_MEMORY)


def require_consistent(trials: pd.DataFrame, tables: Sequence[Table], options: Options) -> None:
    """Raise if the ids and labels of the trials contradict each other.

    The index of `trials` is their position in `tables`. The frame is changed in place: id columns
    that are wholly empty are dropped, and `other_instance` or `enrolment` may be added.
    """
    _require_impostors_ids(trials, tables)
    if "model_subject" in trials and "site" not in trials:
        _require_one_owner(trials, tables)
    if "probe_subject" in trials:
        _require_labels_match_subjects(trials, tables, options)
    if tables[0].layout == "xm2vts" and not options.layout:
        _require_claims_on_clients(trials, tables[0])
    if "probe" in trials and [table.layout for table in tables] == ["bob4"]:
        _number_templates(trials)
    require_no_repeats(trials, tables)


def _require_impostors_ids(trials: pd.DataFrame, tables: Sequence[Table]) -> None:
    """Raise if an impostor trial lacks an id that other trials have; drop wholly empty columns."""
    impostor = trials["label"].array.codes == IMPOSTOR
    for name in trials.columns.intersection(ID_COLUMNS):
        if (lacking := (trials[name].array.codes < 0) & impostor).any():
            if count_ids(trials, name):
                raise row_error(
                    tables,
                    trials.index[lacking.argmax()],
                    f"{name} is missing from an impostor trial. Fill it in, or remove the column.",
                )
            del trials[name]


def _require_one_owner(trials: pd.DataFrame, tables: Sequence[Table]) -> None:
    """Raise if one model id stands for several people's models, which would be pooled."""
    models, owners = trials["model"].array, trials["model_subject"].array
    known = owners.codes >= 0
    last = np.full(len(models.categories), -1, owners.codes.dtype)
    last[models.codes[known]] = owners.codes[known]
    if (other := (last[models.codes] != owners.codes) & known).any():
        row = int(other.argmax())
        raise row_error(
            tables,
            trials.index[row],
            f"model {quote(models[row])} belongs to {quote(owners[row])} here, and elsewhere to "
            f"{quote(owners.categories[last[models.codes[row]]])}. Give each model an id of its "
            "own, or pass --model-by-subject.",
        )


def _require_labels_match_subjects(
    trials: pd.DataFrame, tables: Sequence[Table], options: Options
) -> None:
    """Raise unless the genuine trials are just those whose probe is from the model's owner."""
    same, comparable = same_subject(trials)
    if not comparable:
        return
    genuine = is_genuine(trials)
    owner = _owner(trials)
    known = (trials[owner].array.codes >= 0) & (trials["probe_subject"].array.codes >= 0)
    wrong = (same != genuine) & known
    if options.other_instances:
        # The column lets these trials pass when they are read again without the option.
        trials[_OTHER_INSTANCE] = wrong & same
    if _OTHER_INSTANCE in trials:
        wrong &= ~(same & trials[_OTHER_INSTANCE].astype(str).str.lower().eq("true").to_numpy())
    if wrong.any():
        trial = trials.iloc[int(wrong.argmax())]
        remedy = "" if owner == "model_subject" else ", or add a model_subject column"
        if trial["label"] == "impostor":
            remedy = ". If this is the same person's other finger or eye, pass --other-instances"
        raise row_error(
            tables,
            trial.name,
            f"the label is {trial['label']}, which contradicts {owner} {quote(trial[owner])} and "
            f"probe_subject {quote(trial['probe_subject'])}. Correct the label or the ids{remedy}.",
        )


def _require_claims_on_clients(trials: pd.DataFrame, table: Table) -> None:
    """Raise if the id columns of an XM2VTS file seem swapped, as some loaders have them."""
    genuine = is_genuine(trials)
    clients, impostors = trials["model"][genuine].unique().tolist(), trials[~genuine]
    if (
        not impostors["model"].isin(clients).any()
        and impostors["probe_subject"].isin(clients).any()
    ):
        raise table.error(
            "its ids seem to be (claimed, true), where XM2VTS has (true, claimed). Name the "
            "columns, like --columns model,probe_subject,score1,score2, or pass --layout xm2vts."
        )


def _number_templates(trials: pd.DataFrame) -> None:
    """Tell apart a subject's templates, which bob's 4-column files all list under the subject.

    The nth score of a probe against a subject is taken as that of the nth template, if all of a
    subject's probes have as many. Other repeats, and copies, are left for `require_no_repeats`.
    """
    pairs = _identities(trials)
    repeats = pd.Index(pairs).duplicated().sum()
    if not repeats or repeats <= 2 * trials[["score"]].assign(pair=pairs).duplicated().sum():
        return
    by_pair = trials["score"].groupby(pairs)
    if by_pair.transform("size").groupby(trials["model"].array.codes).nunique().max() == 1:
        number = by_pair.cumcount().to_numpy()
        trials["enrolment"] = from_codes(
            number, [f"template {n + 1}" for n in range(number.max() + 1)]
        )


def require_no_repeats(trials: pd.DataFrame, tables: Sequence[Table]) -> None:
    """Raise if a probe was scored twice against one model."""
    if "probe" not in trials:
        return
    named = np.flatnonzero(trials["probe"].array.codes >= 0)
    codes = _identities(trials)[named]
    ordered = np.sort(codes)
    if (ordered[1:] == ordered[:-1]).any():
        again = pd.Index(codes).duplicated().argmax()
        first = (codes == codes[again]).argmax()
        table, position = locate(tables, trials.index[named[first]])
        raise row_error(
            tables,
            trials.index[named[again]],
            f"{describe_trial(trials, named[again])} repeats {table.place(position)}. "
            "Remove one, or pass --column probe= if that column does not identify probes.",
        )


def _identities(trials: pd.DataFrame) -> Integers:
    """Number the trials, so that two have the same number only if one repeats the other."""
    return row_codes([trials[name].array for name in IDENTITY if name in trials])


def same_subject(trials: pd.DataFrame) -> tuple[Flags, bool]:
    """Tell which probes come from their model's owner, and whether the ids can show that at all.

    They cannot if there is no `model_subject` and no model id occurs as a `probe_subject`. The
    model ids then name templates, and say nothing about their owners.
    """
    owners, subjects = trials[_owner(trials)].array, trials["probe_subject"].array
    as_owner = codes_among(subjects, owners)
    return as_owner == owners.codes, "model_subject" in trials or bool((as_owner >= 0).any())


def _owner(trials: pd.DataFrame) -> str:
    return "model_subject" if "model_subject" in trials else "model"


def describe_trial(trials: pd.DataFrame, row: int) -> str:
    """Name the trial in a row by its model and probe, for a message."""
    trial = trials.iloc[row]
    model = trial.get("enrolment", trial["model"])
    return f"the trial of model {quote(model)} and probe {quote(trial['probe'])}"
