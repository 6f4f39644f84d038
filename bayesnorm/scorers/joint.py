"""The method and the enrolment of a fit with covariates or several systems.

Each system has a method and an enrolment of its own, of its scores as they would be at average
covariates. Its sample is those rows of the joint sample that have its score, in the same order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm.arguments import Floats, Integers
from bayesnorm.data.axis import Axis
from bayesnorm.data.block import Block
from bayesnorm.data.blocks import Blocks
from bayesnorm.data.columns import decoded
from bayesnorm.data.covariates import design
from bayesnorm.data.moments import Moments
from bayesnorm.data.records import Keys
from bayesnorm.data.survey import Survey
from bayesnorm.normalizers.adjustment import Adjustment
from bayesnorm.normalizers.calibration import SystemWeights
from bayesnorm.normalizers.enrolment import Enrolment, Reduced, kept_per_block, orderings, thinned
from bayesnorm.normalizers.fusion import Subset
from bayesnorm.normalizers.hierarchical import BayesMethod

# A share of the impostor variance that missing covariates may leave unexplained.
_NEGLIGIBLE = 0.05
_NO_CURVE = np.zeros((1, 1), np.float32)


class Weights(NamedTuple):
    """All that was learned from held-out trials, or from all of them but one fold."""

    systems: Sequence[SystemWeights]
    subsets: Sequence[Subset]

    def settings(self) -> dict[str, Any]:
        systems = [[values.tolist() for values in own] for own in self.systems]
        return {"systems": systems, "subsets": list(map(asdict, self.subsets))}

    @classmethod
    def restore(cls, settings: Mapping[str, Any]) -> Self:
        systems = [SystemWeights(*map(np.array, own)) for own in settings["systems"]]
        return cls(systems, [Subset(**subset) for subset in settings["subsets"]])


@dataclass(frozen=True, eq=False)
class JointMethod:
    """`folds` value the held-out trials, each by weights that its person had no part in.

    `spreads` are, by label, the deviations of the fused residuals before they are standardised.
    """

    systems: Sequence[str]
    methods: Sequence[BayesMethod]
    adjustments: Sequence[Adjustment]
    subsets: Sequence[Subset]
    folds: Sequence[Weights] = ()
    spreads: Sequence[float] = (1.0, 1.0)

    name = "bayes"
    monotone = True

    def curves(self, moments: Moments) -> np.ndarray:
        """The joint enrolment only counts trials. The curves are its parts'."""
        return _NO_CURVE.repeat(moments.models, axis=0)

    def all_settings(self) -> dict[str, Any]:
        return {
            "systems": list(self.systems),
            "methods": [method.all_settings() for method in self.methods],
            "adjustments": [adjustment.settings() for adjustment in self.adjustments],
            "subsets": list(map(asdict, self.subsets)),
            "folds": [weights.settings() for weights in self.folds],
            "spreads": list(self.spreads),
        }

    def groups(self) -> dict[str, Any]:
        return _by_part([method.groups() for method in self.methods])

    @classmethod
    def restore(cls, settings: Mapping[str, Any], tree: Any) -> Self:
        methods = [
            BayesMethod.restore(Axis.restore(own["axis"]), own, tree[f"part{number}"])
            for number, own in enumerate(settings["methods"])
        ]
        return cls(
            settings["systems"],
            methods,
            list(map(Adjustment.restore, settings["adjustments"])),
            [Subset(**subset) for subset in settings["subsets"]],
            list(map(Weights.restore, settings["folds"])),
            settings["spreads"],
        )


@dataclass(frozen=True, eq=False)
class JointEnrolment(Enrolment):
    """Its own sample has each trial's first `score`, and the systems' as `score0` and so on.

    Its own moments are of a flag, which is 1 for an impostor trial that lacks a telling covariate.
    """

    parts: Sequence[Enrolment] = ()

    @classmethod
    def of(cls, method: Any, blocks: Blocks, seed: int) -> Self:  # type: ignore[override]
        survey = Survey.of(blocks.viewed(partial(_with_any_score, method)))
        reduce = partial(_reduce, method, blocks.catalogue.levels, kept_per_block(survey), seed)
        whole, *each = zip(*blocks.map(reduce), strict=True)
        parts = map(partial(Enrolment.assembled, blocks.catalogue), method.methods, each)
        return replace(cls.assembled(blocks.catalogue, method, whole), parts=list(parts))

    def for_scoring(self) -> Self:
        return replace(super().for_scoring(), parts=[part.for_scoring() for part in self.parts])

    def anonymous(self, people: Keys) -> Self:
        return replace(super().anonymous(people), parts=[x.anonymous(people) for x in self.parts])

    def take(self, rows: Integers) -> Self:
        return replace(super().take(rows), parts=[part.take(rows) for part in self.parts])

    def joined(self, other: Self, method: Any) -> Self:
        pairs = zip(self.parts, other.parts, method.methods, strict=True)
        parts = [own.joined(added, each) for own, added, each in pairs]
        if self.sample is None:
            parts = [part.for_scoring() for part in parts]
        return replace(super().joined(other, method), parts=parts)

    def groups(self) -> dict[str, xr.Dataset]:
        return super().groups() | _by_part([part.groups() for part in self.parts])

    @classmethod
    def restore(cls, tree: Any) -> Self:
        count = sum(name.startswith("part") for name in tree.children)
        parts = [Enrolment.restore(tree[f"part{number}"]) for number in range(count)]
        return replace(super().restore(tree), parts=parts)


def _with_any_score(joint: JointMethod, block: Block) -> Block:
    """The block with each trial's first usable score as its own."""
    systems = zip(joint.systems, joint.methods, strict=True)
    scores = [method.axis.acquired(block.column(name)) for name, method in systems]
    return block.rescored(np.choose(np.isnan(scores).argmin(axis=0), scores))


def _by_part(groups: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {f"part{n}/{name}": x for n, own in enumerate(groups) for name, x in own.items()}


def _reduce(
    joint: JointMethod, levels: Mapping[str, pd.Series], kept: Floats, seed: int, block: Block
) -> list[Reduced]:
    """The joint enrolment's share of a block, and then each system's."""
    whole = _with_any_score(joint, block)
    found, scores = [], dict[str, Floats]()
    llr, deviate, unexplained = np.zeros((3, len(whole.score)))
    for name, method, adjustment in zip(
        joint.systems, joint.methods, joint.adjustments, strict=True
    ):
        raw = method.axis.acquired(block.column(name))
        own, scores[f"score{len(scores)}"] = block.rescored(raw), raw[~whole.failed]
        terms = design(adjustment.covariates, decoded(own.scored, levels), len(own.score))
        values = adjustment.adjusted(method.values(own.score), terms, own)
        moments = method.moments(own, values)
        curves, present = method.curves(moments), ~own.failed[~whole.failed]
        unexplained[present] = np.maximum(unexplained[present], adjustment.unexplained(terms, own))
        found.append((own, present, moments, curves, values, method.scores(values)))
        if np.isfinite(kept).any():
            own_llr, own_deviate = orderings(method, own, moments, curves, values, found[-1][-1])
            llr[present] += own_llr
            deviate[present] += own_deviate

    weight = thinned(whole, llr, deviate, kept, seed)
    counts = whole.moments((unexplained > _NEGLIGIBLE).astype(float))
    results = [Reduced.of(whole, counts, joint.curves(counts), weight, scores)]
    for own, present, moments, curves, values, adjusted in found:
        notes = {"score": adjusted, **own.clusters_of(values)}
        reduced = Reduced.of(own, moments, curves, weight[present], notes)
        results.append(reduced._replace(records=reduced.records[["score"]].copy()))
    return results
