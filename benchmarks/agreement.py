"""The metrics against bob.measure and llreval, on the corpus and on heavily tied scores.

Run `python -m benchmarks.agreement`. It prints the largest differences, and fails above 1e-6.

Two kinds of EPC point are listed apart, each shown from the WER of both thresholds on dev. Where
two thresholds tie, bob.measure picks one by the rounding of its sums. And where both classes
share the top score and rejecting everyone is best, its threshold still accepts that score.
"""

import sys

import numpy as np
import pandas as pd
from llreval.quick_eval import tarnon_2_eer_cllr_mincllr

import bayesnorm as bn
from benchmarks.bob_measure import EPC_POINTS, ask_bob
from benchmarks.corpus import FOLDER

TOLERANCE = 1e-6


def score_sets():
    for folder in sorted(path.parent for path in FOLDER.glob("*/dev.csv.gz")):
        scores = {}
        for prefix, half in (("dev_", "dev"), ("", "eval")):
            trials = bn.read_scores(folder / f"{half}.csv.gz").dropna(subset="score")
            for label, rows in trials.groupby("label", observed=True):
                scores[prefix + label] = rows["score"].to_numpy()
        yield folder.name, scores
    rng = np.random.default_rng(0)
    for levels in (3, 10, 40):
        yield (
            f"simulated, {levels} values",
            {
                prefix + label: rng.binomial(levels - 1, chance, count).astype(float)
                for prefix in ("dev_", "")
                for label, chance, count in (("genuine", 0.6, 500), ("impostor", 0.35, 5000))
            },
        )


def differences(scores):
    bob = ask_bob("figures", **scores)
    roc = bn.metrics.Roc(genuine=scores["genuine"], impostor=scores["impostor"])
    dev = bn.metrics.Roc(genuine=scores["dev_genuine"], impostor=scores["dev_impostor"])
    rocch_eer, cllr, min_cllr = tarnon_2_eer_cllr_mincllr(scores["genuine"], scores["impostor"])
    curve = bn.metrics.epc(**scores, alphas=EPC_POINTS)
    ours, theirs = curve["threshold"], np.array(bob["epc_threshold"])
    excess = [
        dev.wer(b, a) - dev.wer(t, a) for a, t, b in zip(curve["alpha"], ours, theirs, strict=True)
    ]
    gap = np.abs(curve["hter"] - bob["epc_hter"])
    tie = (gap > TOLERANCE) & (np.abs(excess) < 1e-12)
    worse = np.array(excess) >= 1e-12
    threshold = bob["eer_threshold"]
    return {
        "EER": abs(roc.eer() - (bob["fmr"] + bob["fnmr"]) / 2),
        "threshold": abs(roc.eer_threshold() - threshold),
        "FMR": abs(roc.fmr(threshold) - bob["fmr"]),
        "FNMR": abs(roc.fnmr(threshold) - bob["fnmr"]),
        "EPC": gap[~tie & ~worse].max(),
        "ROCCH-EER": abs(roc.rocch_eer() - rocch_eer),
        "Cllr": abs(roc.cllr() - cllr),
        "minCllr": abs(roc.min_cllr() - min_cllr),
        "EPC ties at alpha": " ".join(f"{alpha:.2g}" for alpha in curve["alpha"][tie]),
        "bob.measure worse on dev": worse.sum(),
    }


if __name__ == "__main__":
    table = pd.DataFrame.from_dict({n: differences(s) for n, s in score_sets()}, orient="index")
    print(table.to_string(float_format="{:.0e}".format))
    sys.exit(int(table.select_dtypes(float).max(axis=None) > TOLERANCE))
