"""Every probability that the package states, beside how often it came true on real people."""

from dataclasses import dataclass
from functools import lru_cache

import bayesnorm as bn
from benchmarks.corpus import populations, protocols

STUDY_PEOPLE = 50


@dataclass(frozen=True)
class Claim:
    """Something that should come true with the `stated` probability, and did `true` times `of`."""

    what: str
    stated: float | None
    true: float
    of: float


@lru_cache(maxsize=8)
def fitted(protocol, name, seed):
    """One split of a population's first system, and the fit to its development trials."""
    population = {"score": dict(populations())[name]["score"]}
    size = [STUDY_PEOPLE] * (protocol == "study")
    parts = getattr(protocols(), protocol)(population, seed, *size)
    parts = {part: bn.read_scores(trials) for part, trials in parts.items()}
    return parts, bn.fit(parts["dev"])
