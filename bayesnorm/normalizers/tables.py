"""Each model's posterior-predictive LLR as a monotone table, and the kernel that reads it.

Averaging two densities over thousands of draws is too slow for every score, so it is done once, at
knots that crowd between a model's two means and thin out beyond them. A row of the table holds the
knots' centre, their inverse width, the least slope, and the LLR at each knot.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnorm.arguments import Floats, Integers
from bayesnorm.constants import LEAST_SLOPE
from bayesnorm.data.axis import HUGE, Axis
from bayesnorm.data.moments import GENUINE, IMPOSTOR, Moments
from bayesnorm.io.onnx import Value
from bayesnorm.jit import jit
from bayesnorm.model.conjugate import CellPosterior, Population, cell_posteriors
from bayesnorm.model.quadrature import sparse_weights
from bayesnorm.model.warp import interpolate, warp_in_place
from bayesnorm.normalizers.ratios import DEVIATE, PLACE, Ratios

STEPS = 96
HEADER = 3
_ROW = HEADER + STEPS + 1
# Knots are even in t / (1 + |t|), out to |t| = SPAN widths from the centre.
SPAN = 3.0
EDGE = SPAN / (1 + SPAN)
_EVEN = np.linspace(-EDGE, EDGE, STEPS + 1)
_KNOTS = _EVEN / (1 - np.abs(_EVEN))
# As a share of the width: a narrower density could slip between two knots.
_LEAST_SCALE = 0.025
_DEVIATES = 2.5 * np.sinh(np.linspace(-2.7, 2.7, 13))
_ORDINARY = 10
_TILE = 512
_SCORES_PER_THREAD = 100_000
NO_SHIFT = np.zeros(0)


@dataclass(frozen=True)
class Mixture:
    """A few weighted draws per label whose average density is that of all the draws."""

    draws: Population
    weight: Floats

    @classmethod
    def condense(cls, draws: Population, typical: Population, moments: Moments) -> Self:
        """Match the densities of the most unusual models, some others, and one with no scores."""
        posterior = cell_posteriors(typical, moments).by_label()
        traits = np.hstack([posterior.nu, posterior.location, posterior.scale])
        ordinary = np.linspace(0, moments.models - 1, _ORDINARY).astype(int)
        chosen = moments.take(
            np.unique([*traits.argmin(axis=0), *traits.argmax(axis=0), *ordinary])
        )
        rows = np.arange(chosen.models + 1)
        probes = Moments.merge([(chosen, rows), (Moments.empty(1), rows[-1:])])
        middle, each = (cell_posteriors(given, probes).by_label() for given in (typical, draws))
        points = middle.location[..., None] + middle.scale[..., None] * _DEVIATES
        density = np.exp(each.select((..., None)).log_density(points))
        average = density.mean(axis=0)
        matters = average > 1e-9 * average.max(axis=-1, keepdims=True)

        # Every draw that is kept costs time for each model, and many models leave the draws alike.
        weights, tolerance = np.zeros_like(draws.mu), 0.0005 if moments.models < 1000 else 0.003
        for label in (IMPOSTOR, GENUINE):
            rows = matters[:, label]
            ratios = (density[:, :, label][:, rows] / average[:, label][rows]).T
            weights[:, label] = sparse_weights(ratios, np.ones(len(ratios)), 1, tolerance)
        kept = weights.any(axis=1)
        return cls(draws.select(kept), weights[kept])

    def log_density(self, posterior: CellPosterior, label: int, points: Floats) -> Floats:
        """The predictive log density. `posterior` is by draw and model, for this label."""
        used = np.flatnonzero(self.weight[:, label])
        terms = posterior.select((used, ..., None)).log_density(points)
        peak = terms.max(axis=0)
        return peak + np.log(np.tensordot(self.weight[used, label], np.exp(terms - peak), 1))


def tabulate(mixture: Mixture, typical: Population, moments: Moments) -> np.ndarray:
    """A row for each model of `moments`."""
    return np.concatenate([_rows(mixture, typical, chunk) for chunk in moments.chunks(64)])


def _rows(mixture: Mixture, typical: Population, moments: Moments) -> np.ndarray:
    middle = cell_posteriors(typical, moments).by_label()
    location, scale = middle.location, middle.scale
    gap = location[:, GENUINE] - location[:, IMPOSTOR]
    centre = location.mean(axis=1).astype(np.float32)
    inverse_width = (1 / (np.abs(gap) / 2 + 1.5 * scale.sum(axis=1))).astype(np.float32)
    width = 1 / inverse_width.astype(float)
    points = centre[:, None] + width[:, None] * _KNOTS

    each = cell_posteriors(mixture.draws, moments).by_label()
    floor = each.nu * (_LEAST_SCALE * width[:, None]) ** 2
    each = each._replace(scatter=np.maximum(each.scatter, floor))
    impostor, genuine = (
        mixture.log_density(each.select((..., label)), label, points)
        for label in (IMPOSTOR, GENUINE)
    )
    llr = genuine - impostor
    llr[:, 1:-1] -= np.diff(llr, 2) / 14  # chords then straddle the curve, which halves their error
    # Where impostors outscore the owner, a low score must still not count in anyone's favour.
    llr = np.where((gap[:, None] <= 0) & (_KNOTS <= 0), np.minimum(llr, 0), llr)

    slope = LEAST_SLOPE / np.maximum(scale[:, IMPOSTOR] / width, _LEAST_SCALE)
    ramp = slope[:, None] * _KNOTS
    level, middle_knot = llr - ramp, STEPS // 2
    level[:, middle_knot:] = np.maximum.accumulate(level[:, middle_knot:], axis=1)
    level[:, middle_knot::-1] = np.minimum.accumulate(level[:, middle_knot::-1], axis=1)
    return np.column_stack([centre, inverse_width, slope, level + ramp]).astype(np.float32)


def recalibrated(
    table: np.ndarray, impostor: CellPosterior, kind: Integers, weights: Floats
) -> np.ndarray:
    """The rows after recalibration, given each one's `impostor` predictive and its `kind`."""
    result = table.copy()
    for start in range(0, len(table), _TILE):
        part = slice(start, start + _TILE), None
        rows, own = result[part[0]], impostor.select(part)
        width = 1 / rows[:, 1:2].astype(float)
        places = rows[:, :1] + width * _KNOTS
        ratios = Ratios(rows[:, HEADER:], (places - own.location) / own.scale, places, kind[part])
        rows[:, HEADER:] = ratios.recalibrated(weights)
        rows[:, 2:3] += width * (
            weights[kind[part], DEVIATE] / own.scale + weights[kind[part], PLACE]
        )
    return result


@jit
def _read(
    table: Floats,
    warp: Floats,
    centre: float,
    unit: float,
    scores: Floats,
    codes: Integers,
    rows: Integers,
    shift: Floats,
    out: Floats,
) -> None:
    # Every operation is monotone in floating point too, so no rounding can reorder two scores.
    # Short loops over a tile let the processor overlap the look-ups and vectorise the rest.
    tile = min(len(scores), _TILE)
    offset, position, row = np.empty(tile), np.empty(tile), np.empty(tile, np.uint64)
    for start in range(0, len(scores), _TILE):
        given, code, result = scores[start:][:_TILE], codes[start:][:_TILE], out[start:][:_TILE]
        trials = range(np.uint64(len(given)))
        for i in trials:
            offset[i] = np.fmin(np.fmax((given[i] - centre) * (1 / unit), -HUGE), HUGE)
        warp_in_place(warp, offset[: len(given)], position)
        moved = shift[start:][:_TILE]
        for i in range(np.uint64(len(moved))):
            offset[i] -= moved[i]
        for i in trials:
            row[i] = first = np.uint64(rows[np.uint32(code[i])] * _ROW)
            offset[i] = (offset[i] - table[first]) * table[first + np.uint64(1)]
        for i in trials:
            inside = min(max(offset[i], -SPAN), SPAN)
            even = np.copysign(1 - 1 / (1 + abs(inside)), inside)
            position[i] = (even + EDGE) * (STEPS / (2 * EDGE))
            offset[i] = offset[i] - inside + 0 * given[i]  # a missing score stays missing
        for i in trials:
            llr = interpolate(table, row[i] + np.uint64(HEADER), STEPS, position[i])
            result[i] = llr + table[row[i] + np.uint64(2)] * offset[i]


def read(
    table: np.ndarray,
    warp: Floats,
    axis: Axis,
    scores: Floats,
    codes: Integers,
    rows: Integers,
    shift: Floats = NO_SHIFT,
) -> Floats:
    """The LLR of each score, less its `shift` once warped, for the model in row `rows[code]`."""
    out = np.empty(len(scores))
    shared = table.reshape(-1), warp, axis.centre, axis.unit

    def fill(part: slice) -> None:
        _read(*shared, axis.similarity(scores[part]), codes[part], rows, shift[part], out[part])

    in_threads(fill, len(scores))
    return out


def read_in(table: np.ndarray, warped: Value, row: Value) -> Value:
    """`read` for scores that are warped already, as nodes of an ONNX graph."""
    flat, first = row.graph.value(table.ravel()), row * _ROW
    centre, inverse_width, slope = ((first + k).into(flat).cast(float) for k in range(HEADER))
    place = (warped - centre) * inverse_width
    inside = place.clipped(-SPAN, SPAN)
    position = (inside / (inside.then("Abs") + 1.0) + EDGE) * (STEPS / (2 * EDGE))
    return position.interpolated(flat, first + HEADER, STEPS) + slope * (place - inside)


def in_threads(fill: Callable[[slice], None], count: int) -> None:
    """Call `fill` on slices that cover `count` scores: one for each core, if they are many."""
    if count < 2 * _SCORES_PER_THREAD:
        fill(slice(0, count))
        return
    step = max(_SCORES_PER_THREAD, -(-count // (os.cpu_count() or 1)))
    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, [slice(i, min(i + step, count)) for i in range(0, count, step)]))
