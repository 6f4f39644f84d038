"""A threshold's decision as an ONNX graph. Each function mirrors the one that its docstring names.

Runtimes differ in what the least of NaN and a number is, so a missing value is marked and replaced
as soon as it is read.
"""

from itertools import pairwise

import numpy as np

from bayesnorm.arguments import FilePath, Floats
from bayesnorm.data.axis import HUGE, Axis
from bayesnorm.data.covariates import FARTHEST, MARGIN, SHIFT, Categorical, Covariate
from bayesnorm.data.roster import Unknown, require_choice
from bayesnorm.fcdt.cohorts import LIKE_LENGTH
from bayesnorm.fcdt.grid import ROUNDING
from bayesnorm.fcdt.lookup import GridLookup
from bayesnorm.fcdt.trials import SIZES
from bayesnorm.io.onnx import Graph, Value
from bayesnorm.model.warp import REACH
from bayesnorm.normalizers.fusion import Combiner, System
from bayesnorm.normalizers.tables import EDGE, HEADER, SPAN, STEPS
from bayesnorm.thresholds.by_model import ModelLookup


def write_onnx(lookup: ModelLookup, path: FilePath, promise: str, unknown: Unknown) -> None:
    """`ModelLookup.margins`."""
    require_choice(unknown)
    graph, models, axis = Graph(), lookup.models.index, lookup.rule.safeguards.axis
    row = graph.input("model", object).among(models, len(models))
    if lookup.combiner:
        score, known = _combined(lookup.combiner.take(models), row)
    else:
        score, known = _acquired(graph.input("score", float), axis)
    if unknown == "error":
        known &= row < len(models)
    _write(known.choose((score - _limit(lookup, row)) * float(axis.sign), np.nan), path, promise)


def write_grid_onnx(lookup: GridLookup, path: FilePath, promise: str) -> None:
    """`GridLookup.margins`. Sizes outside the grid are rejected."""
    graph, cuts, own, sign = Graph(), lookup.cuts, lookup.own, float(lookup.axis.sign)
    score, known = _acquired(graph.input("score", float), lookup.axis)
    length, frames = (graph.input(name, float) for name in SIZES)
    x = length.then("Log")
    across, x_inside = _position(x, cuts.x)
    up, y_inside = _position((frames / length).then("Log"), cuts.y)
    known &= x_inside & y_inside
    layer, nodes = graph.value(0), len(cuts.y)
    if lookup.by:
        layer = graph.input("group", object).among(lookup.groups, len(lookup.groups))
    step, table = across.then("Floor").clipped(0, len(cuts.x) - 2), graph.value(cuts.values.ravel())
    first = (layer * len(cuts.x) + step.cast(np.int64)) * nodes
    left, right = (_interpolated(table, first + k, nodes - 1, up) for k in (0, nodes))
    limit = left + (across - step) * (right - left)
    if own is not None:
        row = graph.input("model", object).among(own.models.index, -1)
        apart = x - row.into(np.log(own.models["password_length"].to_numpy()))
        first = (row.at_least(0) * len(cuts.values) + layer) * nodes
        offset = _interpolated(graph.value(own.offsets.ravel()), first, nodes - 1, up)
        limit += ((row >= 0) & (apart.then("Abs") <= np.log(LIKE_LENGTH))).choose(offset, 0.0)
    margin = score * sign - (limit * sign).at_least(float(lookup.floor) * sign)
    _write(known.choose(margin, np.nan), path, promise)


def _position(value: Value, nodes: Floats) -> tuple[Value, Value]:
    """`table.locate`, as one number; and whether `require_in_range` would pass."""
    inside = (value >= nodes[0] - ROUNDING) & (value <= nodes[-1] + ROUNDING)
    value = inside.choose(value, nodes[0])
    parts = (((value - low) / (high - low)).clipped(0, 1) for low, high in pairwise(nodes))
    return sum(parts, value.graph.value(0.0)), inside


def _write(margin: Value, path: FilePath, promise: str) -> None:
    outputs: dict[str, tuple[Value, type]]
    outputs = {"accepted": (margin >= 0.0, bool), "margin": (margin, float)}
    margin.graph.write(path, outputs, promise)


def _limit(lookup: ModelLookup, row: Value) -> Value:
    def column(name: str, for_unknown: float) -> Value:
        return row.into(np.append(lookup.models[name].to_numpy(type(for_unknown)), for_unknown))

    limit, groups = column("threshold", float(lookup.for_unknown[-1])), lookup.rule.groups
    if not lookup.rule.by:
        return limit
    group = row.graph.input("group", object).among([*groups, ""], -1)
    named = (group >= 0) & (group < len(groups))
    other = ~group.equals(column("group", -1)) & ~group.equals(len(groups))
    limit = other.choose(column("strictest", float(lookup.for_unknown[-1])), limit)
    free = lookup.by_group
    slot = row.into(np.append(free.index.get_indexer(lookup.models.index), len(free)))
    cuts = np.vstack([free, lookup.for_unknown[:-1]]).astype(float).ravel()
    usable = named & (slot >= 0)
    return usable.choose(usable.choose(slot * len(groups) + group, 0).into(cuts), limit)


def _acquired(score: Value, axis: Axis) -> tuple[Value, Value]:
    """`Axis.acquired`, as the scores and which of them count."""
    low, high = axis.bounds or (-np.inf, np.inf)
    known = (score >= float(low)) & (score <= float(high)) & (score.then("Abs") < np.inf)
    for code in axis.placeholders:
        known &= ~score.equals(float(code))
    return known.choose(score, 0.0), known


def _combined(combiner: Combiner, row: Value) -> tuple[Value, Value]:
    """`Combiner.combined`, guarded."""
    llrs, present = zip(*(_system(part, row) for part in combiner.parts), strict=True)
    result, known = row.graph.value(0.0), row.graph.value(False)
    for subset in reversed(combiner.subsets):
        pairs = zip(subset.systems, subset.weights, strict=True)
        total = sum((float(w) * llrs[k] for k, w in pairs), row.graph.value(float(subset.offset)))
        whole = row.graph.value(True)
        for system in subset.systems:
            whole &= present[system]
        slope, offset = map(float, subset.guard)
        result, known = whole.choose(total.at_most(total * slope + offset), result), known | whole
    return result, known


def _system(part: System, row: Value) -> tuple[Value, Value]:
    """`System.read`, and `weighed`."""
    graph = row.graph
    score, known = _acquired(graph.input(part.name, float), part.axis)
    shift = gain = offset = gain_range = graph.value(0.0)
    for covariate, own in part.adjustment.tabulated:
        effects = _effects(graph, covariate, own)
        shift, gain, offset, gain_range = map(
            Value.__add__, (shift, gain, offset, gain_range), effects
        )

    standard = ((_similarity(score, part.axis) - part.axis.centre) / part.axis.unit).clipped(
        -HUGE, HUGE
    )
    inside, steps = standard.clipped(-REACH, REACH), len(part.warp.table) - 1
    beyond, position = standard - inside, (inside + REACH) * (steps / (2 * REACH))
    warped = _interpolated(graph.value(part.warp.table), graph.value(0), steps, position)
    warped += beyond.then("Sign") * (beyond.then("Abs") + 1.0).then("Log")

    table, first = graph.value(part.curves.ravel()), row * part.curves.shape[1]
    centre, inverse_width, slope = ((first + k).into(table).cast(float) for k in range(HEADER))
    place = (warped - shift - centre) * inverse_width
    inside = place.clipped(-SPAN, SPAN)
    position = (inside / (inside.then("Abs") + 1.0) + EDGE) * (STEPS / (2 * EDGE))
    llr = _interpolated(table, first + HEADER, STEPS, position) + slope * (place - inside)

    gain -= llr.then("Sign") * gain_range
    return llr * (gain + (gain * gain + 1.0).then("Sqrt")) + offset, known


def _similarity(score: Value, axis: Axis) -> Value:
    """`Axis.similarity`."""
    if axis.bounds:
        low, high = axis.bounds
        inside = score.clipped(low, min(high, HUGE))
        below = (high - inside).at_least(axis.margins[1]) if high < np.inf else 1.0
        score = ((inside - low).at_least(axis.margins[0]) / below).then("Log")
    return score * float(axis.sign)


def _interpolated(table: Value, first: Value, steps: int, position: Value) -> Value:
    """`warp.interpolate`."""
    step = position.then("Floor").clipped(0, steps - 1)
    left, right = ((first + step.cast(np.int64) + k).into(table).cast(float) for k in (0, 1))
    return left + (position - step) * (right - left)


def _effects(graph: Graph, covariate: Covariate, effects: Floats) -> list[Value]:
    """The covariate's `add_effects`."""
    if isinstance(covariate, Categorical):
        code = graph.input(covariate.name, object).among(covariate.levels, len(covariate.levels))
        return [code.into(column) for column in effects.T]
    number = graph.input(covariate.name, float)
    term = ((number.then("Log") if covariate.log else number) - covariate.centre) / covariate.unit
    usable = (term >= covariate.low - MARGIN) & (term <= covariate.high + MARGIN)
    term = term.then("IsNaN").choose(0.0, term).clipped(-FARTHEST, FARTHEST)
    held = term.clipped(covariate.low, covariate.high)
    shift, *others = (usable.choose(held * weight, worst) for weight, worst in effects.T)
    return [shift.at_least(term * effects[0, SHIFT]), *others]
