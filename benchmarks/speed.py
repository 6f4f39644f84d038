"""Every speed figure, each beside its alternative in one run.

Run from the checkout: python -m benchmarks.speed [goals] [fit] [scoring] [metrics] [steps] [scale]
"""

import sys
from importlib import import_module

from bayesnorm.display import aligned

RACES = ("fit", "scoring", "metrics")


def part(name):
    return import_module(f"benchmarks.speed_{name}")


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} us"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def print_races(rows):
    table = [["work", "alternative", "ours", "theirs", "theirs / ours"]]
    for work, rival, ours, theirs in rows:
        table.append([work, rival, duration(ours), duration(theirs), f"{theirs / ours:.2f}"])
        print(*table[-1], sep="; ", file=sys.stderr)
    print(aligned(table), "Sampling is in seconds per thousand effective draws.\n", sep="\n")


def production_path():
    """Work, alternative, our seconds and its seconds."""
    start, imports = part("start").measure(), "importing PyMC, nutpie and ArviZ"
    for name in ("first fit", "later fit"):
        yield f"a {name}, whole command", imports, start[name][0], start["imports"][0]
    yield from part("thresholds").rows()
    yield part("metrics").whole_process()
    yield from part("embeddings").rows()
    yield from part("scoring").fusion_rows()
    yield from part("fit").fusion_rows()


def main(parts):
    if "goals" in parts:
        print_races(production_path())
        print("Enrolling one more of 100,000 users:", duration(part("thresholds").one_more_user()))
        for name, small, large in part("thresholds").growth():
            print(f"Ten times the {name}: {large / small:.1f} times the time")
    if races := [name for name in RACES if name in parts]:
        print_races(row for name in races for row in part(name).rows())
    if "steps" in parts:
        print(aligned([[step, duration(x)] for step, x in part("steps").rows()]), end="\n\n")
    if "scale" in parts:
        import_module("benchmarks.scale").main()


if __name__ == "__main__":
    main(sys.argv[1:] or ["goals", *RACES, "steps", "scale"])
