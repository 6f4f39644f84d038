"""Every speed figure, each beside its alternative in one run.

Run from the checkout: python -m benchmarks.speed [fit] [scoring] [metrics] [steps] [scale]
"""

import sys
from importlib import import_module

from bayesnorm.tables import aligned

RACES = ("fit", "scoring", "metrics")


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} us"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def main(parts):
    table = [["work", "alternative", "ours", "theirs", "ratio"]]
    for part in filter(parts.__contains__, RACES):
        for work, rival, ours, theirs in import_module(f"benchmarks.speed_{part}").rows():
            table.append([work, rival, duration(ours), duration(theirs), f"{theirs / ours:.1f}x"])
            print(*table[-1], sep="; ", file=sys.stderr)
    if table[1:]:
        print(aligned(table), "Fits are in seconds per thousand effective draws.\n", sep="\n")
    if "steps" in parts:
        steps = import_module("benchmarks.speed_steps").rows()
        print(aligned([[step, duration(seconds)] for step, seconds in steps]), end="\n\n")
    if "scale" in parts:
        import_module("benchmarks.scale").main()


if __name__ == "__main__":
    main(sys.argv[1:] or [*RACES, "steps", "scale"])
