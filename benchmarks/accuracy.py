"""Calibration and discrimination on real scores, beside the best classical method in hindsight.

Run from the checkout: python -m benchmarks.accuracy
"""

from statistics import geometric_mean

import bayesnorm as bn
from bayesnorm.display import aligned
from bayesnorm.model.logistic import fit_logistic
from bayesnorm.trials import is_genuine
from benchmarks.corpus import normalisation_sets


def by_class(values, trials):
    return {"genuine": values[is_genuine(trials)], "impostor": values[~is_genuine(trials)]}


def classical(dev, evaluation):
    """Evaluation LLRs of each method, calibrated on its development scores, and of plain MS-LLR."""
    for method in ("raw", "z", "f", "ms-llr"):
        norm = bn.fit(dev, method)
        slope, offset = fit_logistic(norm.normalize(dev.score, dev.model), is_genuine(dev))
        values = norm.normalize(evaluation.score, evaluation.model)
        yield f"{method}, calibrated", slope * values + offset
    yield "ms-llr", values


def figures(scores):
    return [
        f"{bn.metrics.cllr(**scores):.4f}",
        f"{bn.metrics.min_cllr(**scores):.4f}",
        f"{bn.metrics.eer(**scores):.2%}",
        f"{bn.metrics.fnmr_at_fmr(**scores, fmr=0.01):.2%}",
    ]


def main():
    rows, ratios = [["set", "method", "Cllr", "minCllr", "EER", "FNMR at 1%", "Cllr ratio"]], []
    for name, dev, evaluation in normalisation_sets():
        rivals = {key: by_class(llrs, evaluation) for key, llrs in classical(dev, evaluation)}
        best = min(rivals, key=lambda key: bn.metrics.cllr(**rivals[key]))
        ours = by_class(bn.fit(dev).normalize(evaluation.score, evaluation.model), evaluation)
        ratios.append(bn.metrics.cllr(**ours) / bn.metrics.cllr(**rivals[best]))
        rows.append([name, "bayes", *figures(ours), f"{ratios[-1]:.3f}"])
        rows.append(["", best, *figures(rivals[best]), ""])
    print(aligned(rows))
    print(f"Geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
