"""Thresholds and FCDT rules of format 1, rewritten as today's settings and groups."""

from typing import Any

import numpy as np
import xarray as xr

from bayesnorm.thresholds.repeats import SeenTrials

Settings = dict[str, Any]


def upgraded(old: Settings, tree: xr.DataTree) -> tuple[Settings, xr.DataTree]:
    """A file of a later format comes back as it is."""
    if tree.attrs["bayesnorm_format"] > 1:
        return old, tree
    trial = np.asarray(tree["baseline/trial"])
    blank = np.zeros_like(trial)
    tree["baseline"] = SeenTrials(trial, blank, blank > 0, np.full(len(trial), np.nan)).group()
    settings = _rule(old["rule"], tree) if "rule" in old else _threshold(old, tree)
    baseline = {"first_models": old["baseline"], "newcomers": {}}
    return settings | {"baseline": baseline, "transactions": {}}, tree


def _rule(old: Settings, tree: xr.DataTree) -> Settings:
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


def _threshold(old: Settings, tree: xr.DataTree) -> Settings:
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
