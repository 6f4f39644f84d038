"""From embeddings of known people to a verifier, with every figure counted on people held out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesnorm.arguments import Flags, Floats, Integers, as_confidence, some, whole
from bayesnorm.constants import (
    FORGONE_LOGINS,
    MOST_SAMPLES,
    REPLAYED_PEOPLE,
    REPLAYED_TRIALS,
    SURFACE_REACH,
    TEMPLATE_CAPACITY,
    VERIFIER_FOLDS,
    WEIGHED_ATTEMPTS,
)
from bayesnorm.embeddings.samples import Samples, as_samples
from bayesnorm.embeddings.similarity import Metric
from bayesnorm.errors import InputError
from bayesnorm.fcdt.fcdt import fit_fcdt
from bayesnorm.fcdt.rule import set_rule
from bayesnorm.thresholds.cuts import Aim
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.groups import By, as_columns
from bayesnorm.thresholds.rates import target_of
from bayesnorm.trials import as_ids, as_trials
from bayesnorm.verifier.calibration import Calibration
from bayesnorm.verifier.matcher import Matcher
from bayesnorm.verifier.replay import Attempts, Life, histories, replay, trials_wanted
from bayesnorm.verifier.space import Space, within_scatter
from bayesnorm.verifier.verifier import Verifier
from bayesnorm.verifier.weights import Weights


def fit_verifier(
    embeddings: Any,
    subjects: Any = None,
    *,
    fmr: float | None = None,
    level: str | None = None,
    confidence: float = 0.95,
    attempts: int = 1,
    by: By = None,
    gallery: int = 1,
    metric: str | None = None,
    columns: Any = None,
    seed: int = 0,
    progress: bool = False,
) -> Verifier:
    """Learn to compare embeddings, and set cuts whose FMR for later users is at most `fmr`.

    Parameters
    ----------
    embeddings, subjects
        As `score_embeddings` takes them: a row for each sample, and who gave it. Each person needs
        several samples, in the order in which they were recorded.
    fmr, level, confidence, attempts, by
        The promise, as in `Normalizer.threshold`.
    gallery
        The promise is for a search of up to so many templates, as `identify` makes.
    metric
        "cosine", "euclidean" or "hamming": how the matcher means its embeddings to be compared.
    columns
        A table with a row for each sample. A `session` column names its recording session, and `by`
        names the columns of groups. Any other column of numbers can serve as a probe's quality.
    seed, progress
        The same seed gives the same verifier. `progress` shows the sampler's on standard error.

    Raises
    ------
    InsufficientDataError
        If the people are too few for the target. It says what they do support.
    """
    counts = {"attempts": attempts, "gallery": gallery}
    scope: dict[str, Any] = {name: whole(name, x, least=1) for name, x in counts.items()}
    aim = Aim("fmr", target_of(fmr, level), as_confidence(confidence), as_columns(by), **scope)
    samples = as_samples(embeddings, subjects, columns=columns)
    if absent := [name for name in aim.by if name not in samples.columns]:
        raise InputError(f"by names {some(absent)}, which the samples lack. Pass it in columns.")
    kind = Metric.suiting(samples.vectors, metric)
    samples = _balanced(samples, kind)
    study = _Study(samples, aim, whole("seed", seed))

    held_out, probes, weights, poisoned = study.run()
    fcdt = fit_fcdt(held_out.reset_index(drop=True), seed=seed, progress=progress)
    rule = set_rule(fcdt.surfaces, fcdt.sites[0], aim, {"same_people": False}, level)
    capacity = int(min(SURFACE_REACH * held_out["training_frames"].max(), TEMPLATE_CAPACITY))
    numbers = samples.columns.drop(columns=["session", *aim.by], errors="ignore")
    quality = numbers.select_dtypes("number").astype(float).iloc[probes]
    laxest = rule.table(password_length=1, training_frames=1)["threshold"].min()
    return Verifier(
        Matcher(kind, study.space, weights, capacity),
        Calibration.learn(held_out, quality),
        fcdt,
        rule,
        poisoned.rate(laxest, "fmr", 2 * aim.confidence - 1),
    )


def _balanced(samples: Samples, metric: Metric) -> Samples:
    """The prepared samples, without empty ones, and with no person's far outnumbering the rest.

    People are numbered, as the file keeps hashes of them, which must not be those of real ids.
    """
    numbered = as_ids(samples.people("A verifier").codes).rename_categories("person {}".format)
    samples = replace(samples, vectors=metric.prepared(samples.vectors), subjects=numbered)
    samples = samples.take(~np.isnan(samples.vectors).any(axis=1))
    counts = np.bincount(samples.people("A verifier").codes)
    if (repeated := (counts > 1).sum()) <= VERIFIER_FOLDS:
        raise InputError(
            f"A verifier needs at least {VERIFIER_FOLDS + 1} people with two or more samples each, "
            f"and there are {repeated}. Most targets need dozens."
        )
    most = max(int(MOST_SAMPLES * np.median(counts)), TEMPLATE_CAPACITY)
    return samples.take(np.concatenate(histories(samples, np.ones(len(samples), bool), most)))


class _Block(NamedTuple):
    """Two `folds` of people, and the `space` that all the others teach."""

    folds: tuple[int, int]
    space: Space


class _Study:
    """The development people, dealt into folds, and their replays.

    Every pair of people meets in one block, so all trials count, and none was learned from.
    """

    def __init__(self, samples: Samples, aim: Aim, seed: int) -> None:
        self.samples, self.aim = samples, aim
        self.random, self.person = np.random.default_rng(seed), samples.people("A verifier").codes
        people = histories(samples, np.ones(len(samples), bool))
        # Those with a single sample come last, so that every fold has owners who log in.
        order = sorted(self.random.permutation(len(people)), key=lambda x: len(people[x]) < 2)
        self.people = [people[x] for x in order[:REPLAYED_PEOPLE]]
        fold = np.full(self.person.max() + 1, -1)
        fold[[self.person[people[x][0]] for x in order]] = np.arange(len(order)) % VERIFIER_FOLDS
        self.fold = fold[self.person]
        self.blocks, self.space = self._spaces()

    def run(self) -> tuple[pd.DataFrame, Integers, Weights, Evidence]:
        """The closed loop's trials, their probes' rows, and the weights to deploy.

        Last come trials with the highest scores that any poisoning of their templates could give.
        """
        supervised = [self._replayed(block, None, REPLAYED_TRIALS[0]) for block in self.blocks]
        everyone = Attempts.joined(supervised)
        each = [self._weights(everyone, block.folds) for block in self.blocks]
        pairs = zip(each, supervised, strict=True)
        fixed, adapted = np.concatenate([w.both(x.features) for w, x in pairs]).T
        # The cuts are not known yet. They usually admit about half of the target.
        cut = self._evidence(everyone, adapted).quantile(self.aim.per_comparison / 2)
        needed = (cut - fixed)[self._genuine(everyone) & (adapted >= cut) & (fixed < cut)]
        allowance = float(np.quantile(needed, 1 - FORGONE_LOGINS)) if len(needed) else 0.0
        each = [replace(weights, allowance=allowance) for weights in each]

        wanted = trials_wanted(self.aim.per_comparison)
        closed = [self._closed(*pair, cut, wanted) for pair in zip(self.blocks, each, strict=True)]
        found = Attempts.joined([attempts for attempts, _ in closed])
        scores = np.concatenate([scores for _, scores in closed])
        table = found.table(self.samples, scores, self.aim.by)
        deployed = replace(self._weights(everyone), allowance=allowance)
        poisoned = self._evidence(everyone, fixed + allowance)
        return table, found.probe[table.index], deployed, poisoned

    def _spaces(self) -> tuple[list[_Block], Space]:
        vectors, rows = self.samples.vectors, self.random.permutation(len(self.samples))
        own = [np.flatnonzero(self.fold == fold) for fold in range(VERIFIER_FOLDS)]
        scatters = np.array([within_scatter(vectors[x], self.person[x]) for x in own])

        def without(folds: Sequence[int]) -> Space:
            kept = rows[~np.isin(self.fold[rows], folds)]
            scatter = np.delete(scatters, folds, axis=0).sum(axis=0)
            return Space.learn(vectors[kept], self.person[kept], scatter)

        pairs = {x: without(x) for x in combinations(range(VERIFIER_FOLDS), 2)}
        alone = [without([fold]).statistics(vectors[x]) for fold, x in enumerate(own)]
        held_out = np.concatenate(alone)
        blocks = [_Block(folds, space.floored(held_out)) for folds, space in pairs.items()]
        return blocks, without([]).floored(held_out).judging(held_out, vectors)

    def _replayed(
        self, block: _Block, accepts: Callable[[Attempts], Flags] | None, trials: float
    ) -> Attempts:
        """Both of the block's folds as owners, with their share of so many impostor `trials`."""
        states = (VERIFIER_FOLDS - 1) * sum(map(len, self.people))
        parts = []
        for own, other in (block.folds, block.folds[::-1]):
            turn = (other - own) % VERIFIER_FOLDS - 1  # each fold is replayed once with each other
            owners = np.arange(own, len(self.people), VERIFIER_FOLDS)
            # In its first turn, a fold's people also try one another's templates.
            pools = [self.people[x::VERIFIER_FOLDS] for x in ([other] if turn else [other, own])]
            found = replay(
                block.space,
                self.samples,
                [_life(self.people[x], turn) for x in owners],
                np.concatenate([rows for pool in pools for rows in pool]),
                each=int(np.ceil(trials / states)) * len(pools),
                capacity=TEMPLATE_CAPACITY,
                accepts=accepts,
                random=self.random,
            )
            parts.append(replace(found, life=owners[found.life] * VERIFIER_FOLDS + turn))
        return Attempts.joined(parts)

    def _closed(
        self, block: _Block, weights: Weights, cut: float, trials: float
    ) -> tuple[Attempts, Floats]:
        """A closed loop's attempts, without their features to save memory, and their scores."""
        found = self._replayed(block, lambda x: weights.scores(x.features) >= cut, trials)
        scores = weights.scores(found.features)
        return replace(found, features=np.empty((len(scores), 0))), scores

    def _weights(self, attempts: Attempts, without: Sequence[int] = ()) -> Weights:
        """Learned from the attempts in which nobody of these folds took part."""
        seen = ~np.isin(self.fold[[attempts.owner, attempts.probe]], without).any(axis=0)
        genuine = self._genuine(attempts)
        classes = (self.random.permutation(np.flatnonzero(seen & x)) for x in (genuine, ~genuine))
        rows = np.concatenate([x[:WEIGHED_ATTEMPTS] for x in classes])
        own = attempts.take(rows)
        people = len(np.unique(self.person[own.owner]))
        return Weights.learn(own.features[:, 1], genuine[rows], people)

    def _evidence(self, attempts: Attempts, scores: Floats) -> Evidence:
        table = as_trials(attempts.table(self.samples, scores, ()))
        return Evidence.of(table, table["score"]).assuming(models_sampled=True)

    def _genuine(self, attempts: Attempts) -> Flags:
        return self.person[attempts.owner] == self.person[attempts.probe]


def _life(rows: Integers, turn: int) -> Life:
    """Each turn starts at another sample. The last two enrol three samples, and all there are."""
    rows = np.roll(rows, -(turn * len(rows) // (VERIFIER_FOLDS - 1)))
    size = {VERIFIER_FOLDS - 3: 3, VERIFIER_FOLDS - 2: len(rows)}.get(turn, 1)
    return Life(rows[:size], rows[size:])
