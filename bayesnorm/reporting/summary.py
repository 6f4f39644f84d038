"""What a report says in words: its headline, its notices and the topics that it covers.

The sentences are for a reader who knows neither the code nor statistics.
"""

from collections.abc import Iterator
from typing import Any

from bayesnorm.reporting.request import DEFAULT_FMR
from bayesnorm.thresholds.rates import percent, stated

Content = dict[str, Any]
_ERRORS = {"fmr": "impostors accepted", "fnmr": "genuine users rejected"}
_EXTRAPOLATED = (
    "The data cannot support this target. The promise rests on an assumed tail beyond the last "
    "score seen."
)
_NO_NEWCOMERS = (
    "The development data cannot support this target for users who were never enrolled, so every "
    "one of their attempts is rejected."
)
_VIOLATED = (
    "The error rate is above the target by more than chance explains. Do not rely on this "
    "threshold in these conditions."
)
_TEST_TOPICS = {
    "system": "The system under test",
    "tester": "Who tested it",
    "dates": "Dates and visits",
    "crew": "The test crew's make-up",
    "conditions": "Conditions and procedure",
}
_BEYOND_SCORES = ("Failure to enrol", "Transaction times and throughput", "Presentation attacks")


def headline(content: Content) -> str:
    """The report's outcome in one sentence."""
    threshold, later = content["threshold"], content["evaluation"] or {}
    decided = content["acceptance"]
    if threshold is None:
        return f"{'Fail. ' * bool(decided)}No promise: {_refusal(content)[0]}."
    if decided:
        return _decision(decided)
    if not (later.get("check") and threshold["target"]):
        return threshold["promise"]
    return {
        "held": "The promise held on the evaluation data.",
        "violated": "The evaluation data violate this threshold's promise.",
        "inconclusive": "The evaluation data neither confirm nor refute the promise.",
    }[later["check"]["verdict"]]


def notices(content: Content) -> list[dict[str, str]]:
    """What the reader must know besides the figures, the gravest first."""
    found = _of_promise(content) if content["threshold"] else [("warning", _refusal(content)[1])]
    return [{"level": level, "message": message} for level, message in found]


def _decision(decided: Content) -> str:
    if decided["verdict"] == "pass":
        return "Pass: the evaluation meets both targets."
    rows = decided["requirements"]
    if above := [_ERRORS[row["about"]] for row in rows if row["verdict"] == "violated"]:
        return f"Fail: too many {' and too many '.join(above)}."
    unsure = [_ERRORS[row["about"]] for row in rows if row["verdict"] != "held"]
    return f"Fail: the evaluation does not confirm the target for {' or for '.join(unsure)}."


def _refusal(content: Content) -> tuple[str, str]:
    """Why there is no promise, in a clause and in full."""
    refusal, targets = content["refusal"], content["targets"]
    if refusal["needed"]:
        about, target = next(iter(targets.items()), ("fmr", DEFAULT_FMR))
        return "the data cannot support the target", (
            f"An {about.upper()} of {stated(target)} needs about {refusal['needed']:,} "
            f"{refusal['unit']}. The lowest that these development data support is "
            f"{percent(refusal['lowest_supported'], round_up=True)}. Choose a target that they "
            "support, or collect more."
        )
    if (curve := content["curves"]["development"]["fmr"]) and not curve["band"]:
        return "the people behind the trials are unknown", (
            "The development trials do not say who gave each impostor sample. One person's "
            "attempts are alike, so without that nobody can tell how much evidence they hold."
        )
    return "this fit cannot make one", refusal["reason"]


def _of_promise(content: Content) -> Iterator[tuple[str, str]]:
    """The level and message of each notice about a threshold that was set."""
    threshold, later = content["threshold"], content["evaluation"] or {}
    check = later.get("check") if threshold["target"] else None
    if threshold["extrapolated"]:
        yield "warning", _EXTRAPOLATED
    if check and check["verdict"] == "violated":
        yield "warning", _VIOLATED
    elif check and check["verdict"] == "inconclusive" and not check["repeated_trials"]:
        yield from (("note", sentence) for sentence in _too_few(check, threshold))
    if check and check["rejects_too_many"]:
        yield "warning", "Clearly more genuine users were rejected than the threshold stated."
    newcomers = {row["group"] for row in content.get("standings") or ()}
    if "unknown" in newcomers - set(threshold.get("covers", ())):
        yield "warning", _NO_NEWCOMERS
    if later.get("unchecked"):
        yield "note", f"The evaluation gives no verdict. {later['unchecked']}"
    yield from (("note", sentence) for sentence in later.get("findings", ()))
    if not later and (failures := content["provenance"].get("failures_to_acquire")):
        yield "note", f"{failures:,} development trials had no score. The FNMR leaves those out."
    if never := threshold.get("never_accepted"):
        yield "warning", f"No score can be accepted for {len(never):,} of the models."
    if threshold["note"]:
        yield "", threshold["note"]


def _too_few(check: Content, threshold: Content) -> Iterator[str]:
    """A sentence to say that the evaluation is too small, if its interval spans the target."""
    per_login, target = {"fmr": "far", "fnmr": "frr"}[check["about"]], threshold["target"]
    rate = (threshold["attempts"] > 1 and check[per_login]) or check[check["about"]]
    if rate["lower"] <= target < rate["upper"]:
        side = "within" if rate["estimate"] <= target else "above"
        yield (
            f"The counted rate is {side} the target of {stated(target)}, but its interval spans "
            f"it: {rate['units']:,} {rate['unit']} are too few to tell."
        )


def coverage(content: Content) -> dict[str, list[str]]:
    """Which topics of a biometric test report this one covers. It claims no conformance.

    A topic is `covered`, `missing` from these inputs, or `beyond` what any scores can show.
    """
    later = content["evaluation"] or {}
    rates, counts = later.get("rates") or {}, later.get("provenance") or {}
    check = later.get("check")
    topics = {
        "Numbers of people and trials": counts.get("impostor_people"),
        "A threshold that was set on other data": check and not check["repeated_trials"],
        "FMR and FNMR": rates.get("fmr") and rates.get("fnmr"),
        "Failure to acquire": rates.get("failure_to_acquire"),
        "FAR and FRR per transaction": rates.get("far") and rates.get("frr"),
        "Confidence bounds": check,
        "A DET curve": content["det"] and content["det"]["trials"] == "evaluation",
        "Rates by group": later.get("groups"),
    } | {topic: content["test"][name] for name, topic in _TEST_TOPICS.items()}
    return {
        "covered": [topic for topic, shown in topics.items() if shown],
        "missing": [topic for topic, shown in topics.items() if not shown],
        "beyond": list(_BEYOND_SCORES),
    }
