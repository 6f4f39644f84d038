"""Files of older formats, rewritten as today's settings and groups. No other module knows of them.

There is one step for each format, and a file takes every step from its own onwards.
"""

from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from bayesnorm.constants import CORRECTION_KNOTS, GENUINE_DRIFT
from bayesnorm.data import columns
from bayesnorm.data.axis import Axis
from bayesnorm.data.columns import SIZES
from bayesnorm.data.moments import IMPOSTOR, Moments, by_label
from bayesnorm.io import storage
from bayesnorm.model.conjugate import Population, cell_posteriors
from bayesnorm.normalizers.adjustment import Adjustment
from bayesnorm.normalizers.classical import fitted_population
from bayesnorm.normalizers.combiner import Subset
from bayesnorm.normalizers.enrolment import COUNTS
from bayesnorm.normalizers.normalizer import population_hash
from bayesnorm.normalizers.weights import Fusion
from bayesnorm.thresholds.model_cuts import STANDINGS
from bayesnorm.thresholds.repeats import SeenTrials

Settings = dict[str, Any]


def migrated(kind: str, settings: Settings, tree: xr.DataTree) -> tuple[str, Settings]:
    """The kind and settings that this release would have saved. The `tree` is changed in place."""
    for step in (_from_format_1, _from_format_2)[int(tree.attrs["bayesnorm_format"]) - 1 :]:
        kind, settings = step(kind, settings, tree)
    return kind, settings


def _from_format_1(kind: str, old: Settings, tree: Any) -> tuple[str, Settings]:
    for node in tree.subtree:
        if node.name == "sample_stats" and "logp" in node:
            node.dataset = node.to_dataset().rename(logp="lp")
    if kind.endswith("normalizer"):
        return kind, _normalizer_1(old, tree)
    if kind == "fcdt":
        return kind, _fcdt_1(old, tree)
    trial = np.asarray(tree["baseline/trial"])
    blank = np.zeros_like(trial)
    tree["baseline"] = SeenTrials(trial, blank, blank > 0, np.full(len(trial), np.nan)).group()
    settings = _rule_1(old["rule"], tree) if kind == "fcdt-rule" else _threshold_1(old, tree)
    baseline = {"first_models": old["baseline"], "newcomers": {}}
    return kind, settings | {"baseline": baseline, "transactions": {}}


def _normalizer_1(old: Settings, tree: Any) -> Settings:
    origin = old.pop("origin")
    new = old | {"origin": {"population": population_hash(old)} | origin, "recalibration": None}
    if "evidence" in tree:
        tree["columns"] = columns.as_group(pd.DataFrame())
    if old["method"] != "bayes":  # its population held the pooled mean and deviation alone
        population = fitted_population(Moments.restore(tree["moments"]))
        new["pooled_mean"], new["within_sd"] = old["population"][:2]
        new["population"] = np.array(population).tolist()
    return new


def _fcdt_1(old: Settings, tree: Any) -> Settings:
    """It kept no genuine trials, and no score or size of the others."""
    lacking = {"genuine": False, "in_cohort": False, "place": 0}
    filled = lacking | dict.fromkeys(("score", *SIZES), np.nan)
    for number in range(len(old["sites"])):
        trials = tree[f"site{number}/residuals"].to_dataset()
        arrays = {name: ("trial", np.full(trials.sizes["trial"], x)) for name, x in filled.items()}
        tree[f"site{number}/residuals"] = trials.assign(arrays)
        tree[f"site{number}/columns"] = columns.as_group(pd.DataFrame())
    fingerprint = sha256(tree["posterior/coefficients"].to_numpy().tobytes()).hexdigest()[:16]
    return old | {"axis": {"distance": old["distance"]}, "fingerprint": fingerprint}


def _rule_1(old: Settings, tree: xr.DataTree) -> Settings:
    tree["grid"] = tree["grid"].to_dataset().rename(landmark="reference")
    return {
        "aim": {"about": "fmr", "target": old["fmr"], "confidence": old["confidence"]},
        "cuts": {"value": np.nan, "extrapolated": old["extrapolated"]},
        "origin": {"population": old["origin"], "level": old["level"], "site": old["site"]},
        "lookup": {
            "axis": {"distance": old["distance"]},
            "floor": np.inf if old["distance"] else -np.inf,
            **({"site": old["site"]} if old["site"] else {}),
        },
        **{name: old[name] for name in ("unit", "units")},
        "fmr": None,
        "fnmr": None,
        "fnmr_basis": "",
        "assumptions": [],
    }


def _threshold_1(old: Settings, tree: xr.DataTree) -> Settings:
    models = tree["models"].to_dataset()
    models = models.rename({f"{x}_mark": f"{x}_reference" for x in ("impostor", "genuine")})
    zero = xr.zeros_like(models["trials"])
    tree["models"] = models.assign(
        {
            **dict.fromkeys(
                ("impostor_usual", "genuine_usual", "training_frames", "sittings"), zero + np.nan
            ),
            "strictest": models["threshold"],
            "group": zero - 1,
            "standing": zero,
            "capped": zero > 0,
            "relative_risk": models[old["about"]] / (old["expected"] or 1),
            "ungrouped": ("slot", np.zeros(0, int)),
            "by_group": (("slot", "cut"), np.zeros((0, 0))),
        }
    )
    values = {"fitted": old["value"], "enrolled": old["value_for_newcomers"]}
    rule = {
        "cuts": {name: {"value": value} for name, value in values.items() if value is not None},
        "least_amounts": old["least_amounts"],
        "safeguards": {"axis": {"distance": old["distance"]}},
        "by": [],
        "groups_of_models": False,
        "cap": None,
        "newcomer_references": [0.0, 0.0],
    }
    lookup = {name: old[name] for name in ("about", "per_model")}
    return {
        "aim": {name: old[name] for name in ("about", "target", "confidence")},
        "cuts": {name: old[name] for name in ("value", "extrapolated")},
        "lookup": lookup | {"rule": rule, "for_unknown": [old["raw_for_average"]]},
        **{name: old[name] for name in ("fmr", "fnmr", "fnmr_basis", "assumptions", "origin")},
        **{name: old["fmr"][name] for name in ("unit", "units")},
    }


def _from_format_2(kind: str, old: Settings, tree: Any) -> tuple[str, Settings]:
    _complete_2(old)
    if kind == "fused-normalizer":
        return "bayes-normalizer", _fused_2(old, tree)
    if kind.endswith("normalizer"):
        return kind, _normalizer_2(old, tree)
    if kind == "fcdt-rule":
        axis = old["lookup"].pop("axis")
        floor = Axis(axis["distance"]).sign * old["lookup"]["floor"]
        old["raw_score"] = {"axis": _with_best(axis, floor)}
        if "own" in tree:
            tree["own"] = tree["own"].to_dataset().drop_vars("hash")
    elif kind == "fcdt":
        old |= {"axis": _with_best(old["axis"], old["axes"]["offset"]), "last_erasure": None}
        if "cohorts" in tree:
            tree["cohorts/owner"] = tree["cohorts/model_hash"]
    elif kind == "threshold":
        old["lookup"]["rule"]["safeguards"].pop("limit", None)
        old["lookup"]["rule"]["risk"] = {"drift": GENUINE_DRIFT}
        for name in ("fnmr_lower", "fnmr_upper"):
            tree[f"models/{name}"] = tree["models/fnmr"] * np.nan
        axis = old["lookup"]["rule"]["safeguards"]["axis"]
        old["raw_score"] = old["lookup"].pop("combiner", {"axis": axis})
        rule, old["lookup"]["later_fnmr"] = old["lookup"]["rule"], {}
        rule["newcomer_references"] = dict.fromkeys(STANDINGS, rule["newcomer_references"])
    return kind, old


def _normalizer_2(old: Settings, tree: Any) -> Settings:
    _system_2(tree, tree, 0)
    _enrolment_2(old, tree, 0)
    slope, offset = old["calibration"] or (1.0, 0.0)
    return {
        "systems": [{"name": "score", "method": old, "adjustment": Adjustment().settings()}],
        "fusion": Fusion([Subset([0], [slope], offset)]).settings(),
        "origin": old["origin"],
    }


def _fused_2(old: Settings, tree: Any) -> Settings:
    """Each system had a sample of its own, and the joint moments counted incomplete trials."""
    joint = Moments.restore(tree["moments"])
    incomplete = np.rint(by_label(joint.by_cell(joint.total))[:, IMPOSTOR])
    for number, method in enumerate(old["methods"]):
        part = tree[f"part{number}"]
        _system_2(tree, part, number)
        # Impostor scores that were implausibly low were kept, but did not count as a cohort.
        moments, population = (
            Moments.restore(part["moments"]),
            Population(*np.array(method["population"])),
        )
        mu, s, kappa, nu = (values[IMPOSTOR] for values in population[:4])
        mean = by_label(cell_posteriors(population, moments).location)[:, IMPOSTOR]
        low = mean <= mu + stdtrit(nu, 0.002) * s / np.sqrt(kappa)
        incomplete[low] = by_label(joint.clusters)[low, IMPOSTOR]
        if "evidence" in tree:
            sample = storage.as_frame(tree["evidence"])
            own = storage.as_frame(part["evidence"]).rename(columns={"score": "adjusted"})
            own.index = sample.index[sample[f"score{number}"].notna()]
            own = own[["adjusted", "size", "mean", "within"]].add_suffix(str(number))
            tree["evidence"] = storage.as_group(sample.join(own))
    _enrolment_2(old, tree, incomplete)
    each = zip(old["systems"], old["methods"], old["adjustments"], strict=True)
    return {
        "systems": [dict(zip(("name", "method", "adjustment"), x, strict=True)) for x in each],
        "fusion": {name: old[name] for name in ("subsets", "folds", "spreads")}
        | {"covariances": []},
        "origin": old["origin"],
    }


def _system_2(tree: Any, source: Any, number: int) -> None:
    """Gather one system's groups under its number."""
    tree[f"system{number}/curves"] = xr.Dataset({"table": source["models/curves"]})
    for name in ("moments", "mixture", "idata"):
        if name in source:
            tree[f"system{number}/{name}"] = source[name].copy()


def _enrolment_2(old: Settings, tree: Any, incomplete: Any) -> None:
    counts = np.broadcast_arrays(*by_label(Moments.restore(tree["moments"]).trials).T, incomplete)
    columns = {name: ("row", x.astype(np.int32)) for name, x in zip(COUNTS, counts, strict=True)}
    no_probes = "row", np.zeros(len(counts[0]), np.uint64)
    tree["models"] = tree["models"].to_dataset().assign(columns | {"probes": no_probes})
    if "evidence" in tree:
        sample = tree["evidence"].to_dataset()
        named = sample["genuine"] | (sample["person"] != 0)
        # Beside named impostors, unnamed ones are taken to have come with a later enrolment.
        later = old["origin"].get("updated", True) and tree["people/id"].size > 0
        tree["evidence"] = sample.assign(counted=named | (not later), trial=0 * sample["person"])


def _complete_2(node: Any) -> None:
    """Add what axes and learned weights lacked, wherever they stand in the settings."""
    if isinstance(node, dict) and node.get("recalibration"):
        node["recalibration"] = _uncorrected(node["recalibration"])
    for fold in node.get("folds", ()) if isinstance(node, dict) else ():
        fold["systems"] = [[_uncorrected(first), *rest] for first, *rest in fold["systems"]]
    if isinstance(node, dict) and "placeholders" in node and "centre" in node:
        node |= _with_best(node, node["centre"])
    if isinstance(node, dict) and "cohort_size" in node:
        node["cohorts"] = []
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        _complete_2(child)


def _uncorrected(weights: list[list[float]]) -> list[list[float]]:
    return [own + [0.0] * len(CORRECTION_KNOTS) for own in weights]


def _with_best(axis: Settings, ordinary: float) -> Settings:
    """Every code lay far from the scores, so half the way from an `ordinary` one is beyond them."""
    codes = Axis(axis["distance"]).sign * np.array(axis.get("placeholders", ()))
    nearest = np.inf if axis.get("bounds") else codes[codes > ordinary].min(initial=np.inf)
    return axis | {"best": float((nearest + ordinary) / 2 if nearest < np.inf else np.inf)}
