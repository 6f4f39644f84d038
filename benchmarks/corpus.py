"""The real score sets, which lie beside the checkout and are not part of it."""

import os
from pathlib import Path

import bayesnorm as bn

FOLDER = Path(os.environ.get("BAYESNORM_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))


def normalisation_sets():
    """Name, development trials and evaluation trials of each set that has fixed templates."""
    halves = sorted(FOLDER.glob("*/dev.csv.gz"))
    if not halves:
        raise SystemExit(f"No sets in {FOLDER}. Point BAYESNORM_CORPUS at a folder of them.")
    for dev in halves:
        if not dev.parent.name.startswith("adaptation"):
            yield dev.parent.name, bn.read_scores(dev), bn.read_scores(dev.with_name("eval.csv.gz"))
