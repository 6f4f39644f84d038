"""Timing that the speed benchmarks share."""

import timeit


def quickest(work, *, repeat, number=1):
    """Seconds per call, in the quickest of `repeat` runs of `number` calls."""
    return min(timeit.repeat(work, number=number, repeat=repeat)) / number
