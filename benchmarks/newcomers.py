"""What a threshold costs real people who enrol after the fit, and bring only cohort scores.

Development, evaluation and cohort are different people. The rival is adaptive S-norm on the same
cohort, cut by a 95% bootstrap over the people on both sides of the development trials. The targets
are 1%, and the lowest of a few that a split supports. FMR is counted on the evaluation people,
which adds chance errors. An alarm is a check that finds a shift or gives an alert.

Run from the checkout: python -m benchmarks.newcomers [SET ...] [--splits 16] [--seed 1000]
"""

import argparse
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

import bayesnorm as bn
from bayesnorm.errors import InsufficientDataError, UnexplainedScoresWarning
from bayesnorm.trials import is_genuine
from benchmarks.corpus import FOLDER, populations, protocols
from benchmarks.thresholds import rates

TARGETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
EMBEDDINGS = "facenet-embeddings"
SETS = [EMBEDDINGS, *(name for name, _ in populations())]


def from_embeddings(seed):
    """The development trials, the enrolment and the later trials; and the rival's two halves."""
    data = dict(np.load(FOLDER / "raw" / f"{EMBEDDINGS}.npz"))
    people = np.random.default_rng(seed).permutation(np.unique(data["subject"]))
    cohort, *halves = (
        {name: x[np.isin(data["subject"], part)] for name, x in data.items()}
        for part in np.split(people, [len(people) // 5, 3 * len(people) // 5 + 1])
    )
    dev, later = (bn.score_embeddings(x, enroll=1, cohort=cohort) for x in halves)
    enrolment = bn.score_embeddings(halves[1], enroll=1, probes=cohort)
    return dev, enrolment, later, *(embeddings_s_norm(x, cohort["embedding"]) for x in halves)


def embeddings_s_norm(users, cohort):
    vectors, cohort = (x / np.linalg.norm(x, axis=1)[:, None] for x in (users["embedding"], cohort))
    top = np.sort(vectors @ cohort.T)[:, -min(300, len(cohort) // 3) :]
    owners, first = np.unique(users["subject"], return_index=True)
    probes = np.delete(np.arange(len(vectors)), first)
    model, probe = (x.ravel() for x in np.meshgrid(first, probes))
    cosine = (vectors[probes] @ vectors[first].T).ravel()
    score = sum((cosine - top.mean(1)[x]) / top.std(1)[x] for x in (model, probe)) / 2
    names = {"model": np.tile(owners, len(probes)), "probe_subject": users["subject"][probe]}
    return bn.read_scores(names | {"score": score})


def from_scores(name, seed):
    """As `from_embeddings`, for a population's first system."""
    parts = protocols().newcomers({"score": dict(populations())[name]["score"]}, seed)
    dev, later, models, probes = map(bn.read_scores, parts.values())
    enrolment = probes[probes["model"].isin(later["model"])]
    cohorts = {"cohort_models": models, "cohort_probes": probes}
    top = max(models["model"].nunique() // 3, 5)
    return (
        *(bn.cohort.attach(x, cohort_models=models) for x in (dev, enrolment, later)),
        *(bn.cohort.adaptive_s_norm(x, **cohorts, top=top) for x in (dev, later)),
    )


def bootstrap_cut(dev, target, resamples=1000):
    """The 95th percentile of the cut, when each person has one weight as owner and as impostor."""
    impostors = dev[~is_genuine(dev)].sort_values("score", ascending=False)
    sides, people = pd.factorize(impostors[["model", "probe_subject"]].to_numpy(str).ravel("F"))
    owner, giver = sides.reshape(2, -1)
    trials = np.zeros((len(people), len(people)))
    np.add.at(trials, (owner, giver), 1)
    top, random, rows = slice(int(10 * target * len(owner)) + 100), np.random.default_rng(0), []
    for _ in range(resamples):
        weight = random.exponential(size=len(people))
        passed = np.cumsum(weight[owner[top]] * weight[giver[top]])
        rows.append(passed.searchsorted(target * (weight @ trials @ weight)))
    return np.nextafter(np.quantile(impostors["score"].to_numpy()[rows], 0.95), np.inf)


def one_split(name, seed):
    dev, enrolment, later, *rival = (
        from_embeddings(seed) if name == EMBEDDINGS else from_scores(name, seed)
    )
    norm, found = bn.fit(dev), {}
    with warnings.catch_warnings(action="ignore", category=UnexplainedScoresWarning):
        larger = norm.enroll(enrolment)
    for target in TARGETS:
        if found and target != 0.01:
            continue
        with suppress(InsufficientDataError):
            threshold = norm.threshold(target)
            if "cohort" in threshold.fnmr_by_standing.index:
                check = threshold.extend(larger).check(later)
                theirs = rates(rival[1]["score"] >= bootstrap_cut(rival[0], target), rival[1])
                found[target] = (
                    target,
                    check.fmr.estimate / target,
                    check.fnmr.estimate,
                    *threshold.fnmr_by_standing.loc["cohort", ["estimate", "upper"]],
                    bool(check.shifted or check.alert),
                    theirs[0] / target,
                    theirs[1],
                )
    return {"lowest": found[min(found)], "1%": found.get(0.01)} if found else {}


def described(results):
    target, fmr, fnmr, stated, upper, alarm, its_fmr, its_fnmr = np.transpose(results)
    return {
        "answered": len(results),
        "target": f"{np.median(target):.1%}",
        "over": (fmr > 1).sum(),
        "FMR/target": f"{np.median(fmr):.2f}",
        "FNMR": f"{fnmr.mean():.1%}",
        "stated": f"{stated.mean():.1%}",
        "above bound": (fnmr > upper).sum(),
        "alarms": int(alarm.sum()),
        "rival over": (its_fmr > 1).sum(),
        "its FNMR": f"{its_fnmr.mean():.1%}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--splits", type=int, default=16)
    parser.add_argument("--seed", type=int, default=1000, help="that of the first split")
    arguments = parser.parse_args()

    seeds, rows = range(arguments.seed, arguments.seed + arguments.splits), {}
    for name in arguments.sets or SETS:
        splits = [one_split(name, seed) for seed in seeds]
        for aim in ("1%", "lowest"):
            if results := [x[aim] for x in splits if x.get(aim)]:
                rows[name, aim] = described(results)
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    main()
