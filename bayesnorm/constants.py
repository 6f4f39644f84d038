"""The constants that carry the guarantee. models/thresholds.md gives their equations.

Every threshold records them in its provenance.
"""

# Correlation between trials is sought in the top fifth of scores, which every person reaches,
COMMON_RATE = 0.2
# and at each of these rates down to the target. As they are fixed, a stricter target sees all that
# a laxer one saw, and so never gets a lower cut.
PROBED_RATES = (0.05, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
# With fewer errors than this, a probed rate shows only whether one wolf happened to be sampled.
PROBED_ERRORS = 20
# A correlation estimated from few people is uncertain, so it is carried as several scenarios. They
# lie between these quantiles of its posterior, densely on the dangerous side.
SCENARIO_EDGES = (0, 0.003, 0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75, 1)
# Wolves and lambs are rarer and stronger than a Gaussian allows, so their variance is up to
# doubled, which covers a Student-t(5). Below about this many people, the scenarios do that already.
INFLATION_FROM = 20
# However alike n people look, one in n may be a wolf whom they happen not to include. At a true
# rate f, that wolf's own is taken as this times f to this power: 6% at 1%, and 2.8% at 0.1%.
UNSEEN_WOLF_SCALE = 0.28
UNSEEN_WOLF_POWER = 1 / 3
# A design is refused unless it would also do for people who cause this share of the variance.
DESIGN_PERSON_SHARE = 0.3
# An exponential tail is fitted to at most this many of the highest distinct values: to smooth the
# count inside the data, where a short tail depends least on the scale, and to extrapolate.
SMOOTHED_VALUES = 50
EXTRAPOLATED_VALUES = 100
# No model's expected FMR exceeds this many times the target, nor the target's square root.
MODEL_FMR_CAP = 10
# Without sessions, FNMR is assumed to rise on later days by up to this many probits: as it would if
# Gaussian genuine scores fell by so many standard deviations.
GENUINE_DRIFT = 0.6


def recorded() -> dict[str, float | list[float]]:
    """The constants by name, in JSON's types."""
    named = {name.lower(): value for name, value in globals().items() if name.isupper()}
    return {name: list(x) if isinstance(x, tuple) else x for name, x in named.items()}
