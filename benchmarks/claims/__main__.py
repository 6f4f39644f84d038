"""Every stated probability beside how often it came true, for each real population.

Run from the checkout: python -m benchmarks.claims [TOPIC ...] [--splits 10] [--seed 3000]

A topic is a module here. Its `claims(name, seed)` gives the claims of one split of a population.
"""

import argparse
import pkgutil
from dataclasses import asdict
from importlib import import_module

import pandas as pd

from benchmarks import claims
from benchmarks.corpus import populations

TOPICS = [x.name for x in pkgutil.iter_modules(claims.__path__) if x.name != "__main__"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--seed", type=int, default=3000, help="that of the first split")
    parser.add_argument("--sets", nargs="+", default=[name for name, _ in populations()])
    arguments = parser.parse_args()
    topics = [import_module(f"benchmarks.claims.{name}") for name in arguments.topics or TOPICS]

    found = pd.DataFrame(
        asdict(claim) | {"set": name}
        for name in arguments.sets
        for seed in range(arguments.seed, arguments.seed + arguments.splits)
        for topic in topics
        for claim in topic.claims(name, seed)
    )
    found = found.astype({"true": float, "of": float})
    totals = found.groupby(["what", "stated", "set"], sort=False, dropna=False)[
        ["true", "of"]
    ].sum()
    table = (totals["true"] / totals["of"]).unstack(sort=False)
    table["mean"] = table.mean(axis=1)
    table = table.reset_index("stated").rename_axis(index=None, columns=None)
    print(
        table.to_string(
            float_format=lambda x: f"{100 * x:.{0 if x > 1 else 1 if x > 0.05 else 4}f}%",
            na_rep="-",
        )
    )


if __name__ == "__main__":
    main()
