"""Pairs of ids that look like one person: one scores on the other's model as its owner does."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, ndtri

from bayesnorm.arguments import Floats, some
from bayesnorm.data.moments import GENUINE, IMPOSTOR
from bayesnorm.data.records import hashed, mixed
from bayesnorm.model.diagnosis import Finding, Level, counted
from bayesnorm.normalizers.scorer import CurveScorer

FALSE_ALARM = 0.01
# A trial is like the owner's if it beats all but this share of impostors, and this share of owners.
_SHARE = 0.05
_TOP = 50
_LISTED = 20


def check(scorer: CurveScorer) -> tuple[list[Finding], list[dict[str, Any]]]:
    """The findings, and a row for each of the likeliest pairs."""
    pairs = _pairs(scorer)
    if not len(pairs):
        return [], []
    findings: list[Finding] = []

    def add(level: Level, rows: pd.DataFrame, verdict: str) -> None:
        if len(rows):
            named = "; ".join(
                f"{some([row['model']])} and {some([row['person']])}, in {row['like_owner']:,} of "
                f"{row['trials']:,} trials"
                for row in rows.head(3).to_dict("records")
            )
            message = (
                f"In {counted(len(rows), 'pair')} of ids, one scores as the other's owner does "
                f"({named}). {verdict} Compare their recordings, and give one person one id: "
                "until then, these trials count as false matches and make thresholds stricter."
            )
            findings.append(Finding("identities", level, message, tuple(rows["model"].unique())))

    add("warning", pairs[pairs["beyond_chance"]], "Chance likeness does not explain that.")
    add("note", pairs[~pairs["beyond_chance"]], "They may be one person, or look-alikes.")
    return findings, pairs.head(_LISTED).to_dict("records")


def _pairs(scorer: CurveScorer) -> pd.DataFrame:
    """Pairs that are very alike, or are alike in most of many trials and like nobody else."""
    evidence, sample, people = scorer.residuals(), scorer.enrolment.sample, scorer.enrolment.people
    rows = evidence.rows("fmr") & (evidence.person != 0)
    if sample is None or people is None or not rows.any():
        return pd.DataFrame()
    sample = sample.iloc[scorer.counted]
    model, residual = sample["model"].to_numpy()[rows], evidence.value[rows]
    owner, person, score = evidence.owner[rows], evidence.person[rows], evidence.score[rows]
    edges = scorer.raw_at_residuals((-ndtri(_SHARE), ndtri(_SHARE))) * scorer.method.axis.sign
    known = scorer.enrolled()["genuine_trials"].to_numpy().any()
    like = (
        score * scorer.method.axis.sign
        >= edges[:, [IMPOSTOR, GENUINE][: 1 + known]].max(axis=1)[model]
    )

    # Both directions are one pair. A row stands for its cluster, of which thinning may keep few.
    pair = pd.factorize(mixed(np.minimum(owner, person), np.maximum(owner, person)))[0]
    firsts = ~pd.Index(mixed(evidence.model[rows], person)).duplicated()
    kept, alike = np.bincount(pair), np.bincount(pair, like)
    trials = np.maximum(np.bincount(pair, sample["size"].to_numpy()[rows] * firsts), kept)
    strength, rho = np.bincount(pair, residual) / kept, scorer.method.population.rho[IMPOSTOR]

    # A wolf or a lamb is like many others. One person under two ids is like one other.
    best, giver = pd.Series(residual).groupby(pair).idxmax().to_numpy(), pd.factorize(person)[0]
    weight = evidence.weight[rows]
    sums, counts = (np.bincount(giver, x)[giver[best]] for x in (weight * residual, weight))
    elsewhere = np.maximum(sums - strength * kept, 0) / (counts + trials)
    deviate = (strength - elsewhere) / np.sqrt(rho + (1 - rho) / trials)
    whole = (kept == trials) & (trials > 1) & (alike > trials / 2)
    gaussian, exponential = _limits(deviate, np.bincount(pair, weight) / trials)
    beyond = whole & (deviate > max(gaussian, exponential))

    theirs = np.maximum(*(np.bincount(side, like)[side[best]] for side in (model, giver)))
    steady = (bdtrc(alike - 1, trials.astype(int), 0.5) < FALSE_ALARM) & (alike > theirs / 2)
    found = np.flatnonzero(steady | (whole & (deviate > gaussian)))
    found = found[np.argsort(-strength[found])]
    named = pd.Index(hashed(people)).get_indexer(person[best[found]])
    table = {
        "model": scorer.models[model[best[found]]],
        "person": people[named],
        "trials": trials[found].astype(int),
        "like_owner": alike[found].astype(int),
        "residual": strength[found],
        "beyond_chance": beyond[found],
    }
    return pd.DataFrame(table)[named >= 0]  # a dropped user has no name


def _limits(deviate: Floats, weight: Floats) -> tuple[float, float]:
    """What no pair should reach if all are Gaussian, and if their top is exponential."""
    top = np.sort(deviate)[-_TOP:]
    mean_excess = np.median(top - top[0]) / np.log(2)
    exponential = top[0] + mean_excess * np.log(len(top) / FALSE_ALARM)
    return -ndtri(FALSE_ALARM / weight.sum()), exponential
