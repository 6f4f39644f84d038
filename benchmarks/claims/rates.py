"""The intervals of `bn.metrics`, which for a rate at a fixed cut are also those of a check.

Scores are raw, so nothing is fitted. The truth is the figure of the whole population from which a
study draws its people, with replacement.
"""

from functools import lru_cache

import numpy as np
from sklearn.linear_model import LogisticRegression

import bayesnorm as bn
from benchmarks.claims import STUDY_PEOPLE, Claim
from benchmarks.corpus import populations, protocols

PROB, DRAWS = 0.9, 300
RATES = (0.1, 0.01, 0.001)


def claims(name, seed):
    yield from _new_impostors(name, seed)
    yield from _new_people(name, seed)


def _ends(what, low, high, truth):
    for end, held in (("lower", low <= truth), ("upper", truth <= high)):
        yield Claim(f"{what}: {end} end", (1 + PROB) / 2, np.sum(held), np.size(held))


def _new_impostors(name, seed):
    """The models are fixed, and a study draws its impostors."""
    parts = protocols().study(_population(name), seed, STUDY_PEOPLE)
    trials, everyone = bn.read_scores(parts["dev"]), parts["truth"].query("label == 'impostor'")
    for rate in RATES:
        cut = everyone["score"].quantile(1 - rate)
        passed = everyone["score"] >= cut
        found = bn.metrics.interval("fmr", trials, threshold=cut, prob=PROB)
        yield from _ends(f"FMR of {100 * rate:g}%", found.low, found.high, passed.mean())
        if rate == 0.01:
            table = bn.metrics.per_model(trials, threshold=cut, prob=PROB)
            truth = passed.groupby(everyone["model"]).mean()[table.index]
            yield from _ends("One model's FMR", table["fmr_low"], table["fmr_high"], truth)


def _new_people(name, seed):
    """A study draws its people, who are then scored everyone against everyone."""
    llrs, z = _scorings(name)
    roc = _roc(llrs)
    drawn = np.random.default_rng(seed).integers(len(llrs), size=STUDY_PEOPLE)
    people = np.arange(STUDY_PEOPLE)

    def kept(genuine, giver, _):  # someone who was drawn twice is not their own impostor
        return genuine | (drawn[giver] != np.repeat(drawn, len(giver) // len(drawn)))

    scores = {"score": llrs[np.ix_(drawn, drawn)], "z": z[np.ix_(drawn, drawn)]}
    study = protocols().trials(scores, people, people, kept)
    trials, at = bn.read_scores(study), {"threshold": roc.last_rejected(0.01)}
    options = {"prob": PROB, "draws": DRAWS, "seed": seed}
    for what, metric, settings in (
        ("New users' FMR of 1%", "fmr", at),
        ("New users' FNMR at that cut", "fnmr", at),
        ("New users' HTER at that cut", "hter", at),
        ("FNMR at 1% FMR", "fnmr_at_fmr", {"fmr": 0.01}),
        ("EER", "eer", {}),
        ("Cllr", "cllr", {}),
        ("minCllr", "min_cllr", {}),
        ("minDCF", "min_dcf", {}),
    ):
        found = bn.metrics.interval(metric, trials, new_users=True, **options, **settings)
        yield from _ends(what, found.low, found.high, getattr(roc, metric)(**settings))
    found = bn.metrics.difference("eer", trials, "z", **options)
    yield from _ends("Z-norm's EER minus raw", found.low, found.high, _roc(z).eer() - roc.eer())


@lru_cache(maxsize=1)
def _population(name):
    return {"score": dict(populations())[name]["score"]}


@lru_cache(maxsize=1)
def _scorings(name):
    """The scores under a linear calibration and under Z-norm, both taken as the matcher's own."""
    scores = _population(name)["score"]
    genuine = np.broadcast_to(np.eye(len(scores), dtype=bool)[..., None], scores.shape)
    column = ((scores - scores.mean()) / scores.std()).reshape(-1, 1)
    line = LogisticRegression(class_weight="balanced").fit(column, genuine.ravel())
    others = np.where(genuine, np.nan, scores)
    mean, sd = (f(others, axis=(1, 2), keepdims=True) for f in (np.nanmean, np.nanstd))
    return line.decision_function(column).reshape(scores.shape), (scores - mean) / sd


def _roc(scores):
    own = np.eye(len(scores), dtype=bool)
    return bn.metrics.Roc(genuine=scores[own], impostor=scores[~own])
