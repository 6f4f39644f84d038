"""FMR by gender and nationality on VoxCeleb, with and without a promise for each group.

Run from the checkout: python -m benchmarks.groups
"""

import pandas as pd

import bayesnorm as bn
from bayesnorm.display import aligned
from benchmarks.corpus import FOLDER

TARGET, BY = 0.01, ["gender", "nationality"]
THRESHOLDS = {
    "no groups": {},
    "a cut per group": {"by": BY},
    "one cut": {"by": BY, "one_cut": True},
}


def main():
    folder = FOLDER / "voxceleb-resnet34l"
    groups = pd.read_csv(folder / "groups.csv")
    dev, later = (pd.read_csv(folder / f"{x}.csv.gz").merge(groups) for x in ("dev", "eval"))
    norm = bn.fit(dev)
    rows = [["threshold", "FMR", "worst of 5,000+ trials", "worst of 500+", "FNMR", "small groups"]]
    for name, options in THRESHOLDS.items():
        threshold = norm.threshold(TARGET, **options)
        check = threshold.check(later, by=BY)
        table = check.groups.table
        worst = [table["fmr"][table["fmr_trials"] >= least].max() for least in (5000, 500)]
        rates = check.fmr.estimate, *worst, check.fnmr.estimate
        small = f"{len(threshold.cuts.small)} of {len(table)}" if options else ""
        rows.append([name, *(f"{rate:.2%}" for rate in rates), small])
    print(aligned(rows))


if __name__ == "__main__":
    main()
