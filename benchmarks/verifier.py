"""The verifier on real embeddings, in the corpus's replay of a login service.

The rival is the better of the cosine and adaptive S-norm, cut in hindsight at our FMR. Geometric
means are over the sets where that rival rejects over 3%.

Run from the checkout: python -m benchmarks.verifier [accuracy] [faces] [attacks] [speed] [scale]
"""

import argparse
import resource
import time
from runpy import run_path
from statistics import geometric_mean
from types import SimpleNamespace

import numpy as np
import pandas as pd

import bayesnorm as bn
from benchmarks import newcomers
from benchmarks.corpus import FOLDER
from benchmarks.thresholds import rates
from benchmarks.timing import quickest

TARGET = 0.02
PROTOCOL = SimpleNamespace(**run_path(str(FOLDER / "embeddings" / "logins.py")))
SETS = sorted(FOLDER.glob("embeddings/*.npz"))


def fitted(path, seed):
    dev, later = PROTOCOL.halves(path, seed)
    return dev, later, bn.fit_verifier(dev["embedding"], dev["subject"], fmr=TARGET)


def one_split(path, seed):
    dev, later, verifier = fitted(path, seed)
    fixed, adapting = (PROTOCOL.replay(verifier, later, adapt) for adapt in (False, True))
    found = {"set": path.stem, "fixed": fixed.fnmr, "adapting": adapting.fnmr}
    contests = {"fixed": (fixed, False), "mixed": (adapting, False), "adapting": (adapting, True)}
    for name, (ours, adapt) in contests.items():
        found[f"rival {name}"] = min(PROTOCOL.rival_fnmr(dev, later, ours.fmr, adapt).values())
    bounds = verifier.threshold.fnmr_by_stage["upper"][0], verifier.threshold.fnmr.upper
    found["FNMR within bounds"] = np.mean(np.less_equal([fixed.fnmr, adapting.fnmr], bounds))
    shares = {"FMR fixed": fixed.fmr, "FMR adapting": adapting.fmr, "FMR late": adapting.late_fmr}
    return found | {name: fmr / TARGET for name, fmr in shares.items()}


def accuracy(seeds):
    splits = pd.DataFrame(one_split(path, seed) for path in SETS for seed in seeds).set_index("set")
    means, shares = splits.groupby("set").mean(), splits.filter(regex="^FMR")
    print(means.round(3).to_string(), "FMR is over the target.", sep="\n")
    contests = {
        "fixed templates": ("fixed", "rival fixed"),
        "ours adapting, the rival fixed": ("adapting", "rival mixed"),
        "both adapting": ("adapting", "rival adapting"),
    }
    for name, (ours, theirs) in contests.items():
        hard = means[means[theirs] > 0.03]
        print(f"FNMR over the rival's, {name}: {geometric_mean(hard[ours] / hard[theirs]):.2f}")
    for name, share in shares.items():
        print(f"{name}: {(share > 1).sum()} of {len(share)} over, median {share.median():.2f}")


def faces(seeds):
    """At 0.1% with fixed templates. The cohort's people are development people for us."""
    found = []
    for seed in seeds:
        cohort, users, later = newcomers.embedding_parts(seed)
        dev = {name: np.concatenate([cohort[name], users[name]]) for name in users}
        verifier = bn.fit_verifier(dev["embedding"], dev["subject"], fmr=0.001)
        owners, first = np.unique(later["subject"], return_index=True)
        probes, person = (np.delete(later[x], first, axis=0) for x in ("embedding", "subject"))
        templates = map(verifier.enroll, later["embedding"][first])
        accepted = np.array([verifier.verify(x, probes).accepted for x in templates])
        genuine = owners[:, None] == person
        first, second = (
            newcomers.embeddings_s_norm(x, cohort["embedding"]) for x in (users, later)
        )
        theirs = rates(second["score"] >= newcomers.bootstrap_cut(first, 0.001), second)
        found.append([accepted[~genuine].mean(), 1 - accepted[genuine].mean(), *theirs])
    for name, (fmr, fnmr) in zip(
        ("ours", "S-norm"), np.transpose(found).reshape(2, 2, -1), strict=True
    ):
        print(f"FaceNet, {name}: FNMR {fnmr.mean():.1%}, {(fmr > 0.001).sum()} of {len(fmr)} over")


def attacks(seeds):
    """The share of an impostor's other samples that pass, as their first sample is put to use."""
    rows = {}
    for path in SETS:
        _, later, verifier = fitted(path, seeds[0])
        people = [later["embedding"][later["subject"] == x] for x in np.unique(later["subject"])]
        found = {name: [] for name in ("any", "morphed", "lucky", "lucky, learned")}
        for number, owner in enumerate(people):
            for impostor in (people[number - step] for step in range(1, 20)):
                template = morphed = verifier.enroll(owner[0])
                passed = verifier.verify(template, impostor).accepted
                found["any"].append(passed[1:].mean())
                for share in np.linspace(0, 1, 30):
                    blend = [1 - share, share] @ PROTOCOL.unit(np.array([owner[0], impostor[0]]))
                    morphed = verifier.adapt(morphed, blend)
                found["morphed"].append(verifier.verify(morphed, impostor[1:]).accepted.mean())
                for row in np.flatnonzero(passed):
                    rest, learned = (
                        np.delete(impostor, row, 0),
                        verifier.adapt(template, impostor[row]),
                    )
                    found["lucky"].append(np.delete(passed, row).mean())
                    found["lucky, learned"].append(verifier.verify(learned, rest).accepted.mean())
        rows[path.stem] = {name: np.mean(x or np.nan) for name, x in found.items()}
        rows[path.stem]["poisoned_fmr"] = verifier.poisoned_fmr.estimate
    print(pd.DataFrame(rows).T.to_string(float_format="{:.1%}".format))


def timings(path, seed):
    """Microseconds of each call, and the rival's time over ours."""
    dev, later, verifier = fitted(path, seed)
    vectors, rival = later["embedding"], PROTOCOL.Cosine(later["embedding"], dev["embedding"])
    template, (total, mean, sd) = verifier.enroll(vectors[0]), rival.enroll([0])
    direction, row, many = (
        PROTOCOL.unit(total),
        bytes(template),
        vectors[np.arange(2000) % len(vectors)],
    )

    def s_norm(probes):
        probes = PROTOCOL.unit(probes)
        score, (level, spread) = probes @ direction, rival.statistics(probes)
        return ((score - mean) / sd + (score - level) / spread) / 2 >= 2

    calls = {
        "login": lambda: verifier.verify(template, vectors[1]),
        "from bytes": lambda: verifier.verify(row, vectors[1]),
        "enrol": lambda: verifier.enroll(vectors[0]),
        "adapt": lambda: verifier.adapt(template, vectors[0]),
        "S-norm": lambda: s_norm(vectors[1]),
    }
    found = {name: 1e6 * quickest(call, repeat=10, number=200) for name, call in calls.items()}
    batches = (lambda: s_norm(many), lambda: verifier.verify(template, many))
    theirs, ours = (quickest(call, repeat=20) for call in batches)
    return found | {"ratio, one": found["S-norm"] / found["login"], "ratio, many": theirs / ours}


def speed(seeds):
    print(
        pd.DataFrame({path.stem: timings(path, seeds[0]) for path in SETS}).T.round(1).to_string()
    )


def scale(seeds):
    """Simulated people with 20 samples of 512 numbers. The first fit only compiles."""
    random = np.random.default_rng(seeds[0])
    for count in (2_000, 10_000, 100_000):
        subjects = np.arange(count) // 20
        vectors = random.standard_normal((count // 20, 512), np.float32)[subjects]
        vectors += 2 * random.standard_normal(vectors.shape, np.float32)
        start = time.perf_counter()
        bn.fit_verifier(vectors, subjects, fmr=0.001 if count > 2_000 else TARGET)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{count:,} vectors: {time.perf_counter() - start:.0f} s, {peak:.1f} GB")


def main():
    parts = {part.__name__: part for part in (accuracy, faces, attacks, speed, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--splits", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1000, help="that of the first split")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](range(arguments.seed, arguments.seed + arguments.splits))


if __name__ == "__main__":
    main()
