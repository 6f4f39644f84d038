"""A threshold's promise and what it takes for granted, in sentences."""

from collections.abc import Iterator

from bayesnorm.arguments import some
from bayesnorm.thresholds.cuts import Aim, Cuts
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.rates import Band, Rate, stated


def promise(aim: Aim, cuts: Cuts) -> str:
    if aim.target is None:
        return f"Accept at an LLR of {cuts.value:.3g}, the least costly decision. No promise."
    scope = "new impostors" if aim.about == "fmr" else "genuine users"
    scope += f" in each group by {' and '.join(aim.by)}" * bool(aim.by)
    scope += f" but {some(cuts.small, 3)}" * bool(cuts.small)
    scope += f", over {aim.attempts} attempts" * (aim.attempts > 1)
    return (
        f"{aim.about.upper()} is at most {stated(aim.target)} for {scope}, with "
        f"{100 * aim.confidence:g}% confidence{' (EXTRAPOLATED)' * cuts.extrapolated}."
    )


def band(found: Band, aim: Aim) -> str:
    return (
        f"The normalised cut that gives the target exactly is near {found.median:.3g}, "
        f"{100 * (2 * aim.confidence - 1):g}% interval {found.lower:.3g} to {found.upper:.3g}"
    )


def assumptions(aim: Aim, cuts: Cuts, evidence: Evidence, fmr: Rate) -> Iterator[str]:
    """What every kind of threshold takes for granted."""
    yield (
        "Future impostors come from the same population and conditions as the development ones, "
        "and make no special effort: spoofing and chosen look-alikes are outside the claim."
    )
    yield (
        "Rates are averages over these models, each weighted by its development trials. A single "
        "model's rate can be higher."
    )
    yield {
        "people": f"The unit of evidence is the person ({fmr.units:,} impostors). People who were "
        "not sampled are allowed for through the correlation that the sampled ones show.",
        "trials": f"The unit of evidence is the trial ({fmr.units:,}), because the impostors are "
        "unknown and assume_independent was set. If people recur, the confidence is overstated.",
        "models": f"The unit of evidence is the model ({fmr.units:,}), and the claim is about "
        "these same people alone.",
    }[fmr.unit]
    if cuts.small:
        yield (
            f"Too small for a promise of their own: {some(cuts.small, 20)}. Each gets a cautious "
            "cut, from its own trials and from how much the groups differ."
        )
    if aim.attempts > 1:
        yield (
            "A login's retries are as alike as one person's development trials at one model."
            if aim.counted(evidence)[0] is not evidence
            else f"Too few people tried a model {aim.attempts} times to show how alike retries "
            "are, so the cut allows for the worst case."
        )
    if aim.target is None:
        yield "This threshold minimises expected cost if the LLRs are calibrated."
    elif cuts.extrapolated:
        yield (
            f"EXTRAPOLATED: the data cannot support {stated(aim.target)}. The threshold assumes "
            "an exponential tail beyond the last score seen, and its confidence rests on that."
        )


def drift_allowance(drift: float) -> str:
    return (
        f"Its upper bound allows for genuine scores falling by {drift:g} of their standard "
        "deviation on later days. That is an assumption: a session column would replace it."
    )
