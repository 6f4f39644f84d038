"""A threshold's promise and what it takes for granted, in sentences."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesnorm.arguments import some
from bayesnorm.thresholds.by_model import ModelLookup
from bayesnorm.thresholds.cuts import Aim, Cuts
from bayesnorm.thresholds.evidence import Evidence
from bayesnorm.thresholds.rates import Rate, percent, stated

_NEWCOMERS = {"enrolled": "a full enrolment", "cohort": "cohort scores alone", "unknown": "nothing"}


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


def about_models(lookup: ModelLookup) -> Iterator[str]:
    """What a look-up by model says of newcomers, and of models that stand out."""
    table = lookup.table()
    cuts = lookup.rule.cuts
    later = {words: cuts[name] for name, words in _NEWCOMERS.items() if name in cuts}
    if covered := [words + " (EXTRAPOLATED)" * x.extrapolated for words, x in later.items()]:
        yield f"Later users like these are covered if they bring {', or '.join(covered)}."
    if small := {name for x in later.values() for name in x.small} - {*cuts["fitted"].small}:
        yield f"Too few models for a promise about later users: {some(sorted(small), 20)}."
    if np.isinf(lookup.for_unknown[-1]):
        yield "The data cannot support the target for unknown users, so none is accepted."
    elif "unknown" not in cuts:
        yield "The promise does not cover unknown users. Set the threshold again for one that does."
    if len(capped := table.index[table["capped"]]):
        yield f"Cuts were raised to cap the FMR of {len(capped):,} of the models: {some(capped)}."
    if len(never := table.index[table["never_accepted"]]):
        yield f"No score can be accepted for {len(never):,} of the models: {some(never)}."
    counts = table["trials"][table["standing"] == "fitted"]
    if thin := int((counts < counts.median() / 4).sum() or (counts == 0).sum()):
        yield (
            f"Models with under a quarter of the usual number of impostor trials ({thin:,} here) "
            "weigh next to nothing in the average."
        )


def decision(lookup: ModelLookup) -> str:
    cuts = lookup.models["threshold"]
    if lookup.combiner:
        return f"Decide with accepts or to_onnx, which cover {len(cuts):,} models"
    if cuts.nunique() == 1:
        return f"Accept if {lookup.accept_if}, which is {cuts.iloc[0]:.6g}"
    span = f"from {cuts.min():.4g} to {cuts.max():.4g} over {len(cuts):,} models"
    return f"Accept if {lookup.accept_if}, which is {span}"


def most_at_risk(lookup: ModelLookup) -> str:
    risk = lookup.models["fmr"]
    if lookup.per_model or len(risk) == 1:
        return f"Each model's FMR is expected to be near {percent(risk.median())}"
    return f"Most at risk: {risk.idxmax()!r}, with an FMR near {percent(risk.max())}"


def fnmr_basis(models: pd.DataFrame, drift: float) -> str:
    if not drift:
        return "FNMR rests on genuine scores, each judged with its whole session left out."
    allowance = (
        f"Its upper bound allows for genuine scores falling by {drift:g} of their standard "
        "deviation on later days. That is an assumption: a session column would replace it."
    )
    if models["genuine_trials"][models["genuine_trials"] > 0].median() > 1:
        return f"FNMR rests on genuine scores of the same sitting, each held out. {allowance}"
    return (
        "Most models have one genuine score, so FNMR rests on those scores judged as if their "
        f"model had none. {allowance}"
    )
