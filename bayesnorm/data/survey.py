"""A first look at the trials: their counts, their range, and a sample of whole models."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from bayesnorm.arguments import Floats
from bayesnorm.constants import SAMPLE_MODELS, SAMPLE_TRIALS
from bayesnorm.data.block import Block
from bayesnorm.data.blocks import Blocks
from bayesnorm.data.moments import LABELS
from bayesnorm.trials import check_direction, require_both_classes, require_varied_scores


@dataclass(frozen=True)
class Survey:
    """`sample` settles the few choices that all models share, such as the warp."""

    trials: Floats  # by label
    extremes: Floats
    blocks: int

    @classmethod
    def of(cls, blocks: Blocks) -> Self:
        counts, extremes = zip(*blocks.map(_count), strict=True)
        return cls(np.sum(counts, axis=0), np.concatenate(extremes), len(counts))

    def sample(self, blocks: Blocks) -> Block:
        """Whole cells of each class, chosen by hash."""
        by_models = SAMPLE_MODELS / len(blocks.catalogue.models)
        shares = np.minimum(SAMPLE_TRIALS / np.maximum(self.trials, 1), by_models)
        return Block(np.concatenate(blocks.map(partial(_take, shares))))

    @staticmethod
    def require_fittable(sample: Block, blocks: Blocks, distance: bool) -> None:
        labels = pd.Categorical.from_codes(sample.genuine.astype(np.int8), LABELS)
        frame = pd.DataFrame({"score": sample.score, "label": labels})
        frame.attrs = blocks.catalogue.origin
        require_both_classes(frame)
        require_varied_scores(frame)
        check_direction(frame, distance=distance)

    def require_direction(self, blocks: Blocks, distance: bool) -> None:
        """Refuse a column named like distances, for a fit that was made on similarities."""
        frame = pd.DataFrame({"score": self.extremes})
        frame.attrs = blocks.catalogue.origin
        check_direction(frame, distance=distance)


def _count(block: Block) -> tuple[Floats, Floats]:
    extremes = [block.score.min(), block.score.max()] if len(block.score) else []
    return np.bincount(block.genuine, minlength=2).astype(float), np.array(extremes)


def _take(shares: Floats, block: Block) -> np.ndarray:
    records = block.records
    draw = (records["model"] & np.uint64(2**32 - 1)) / 2**32
    keep = np.zeros(len(records), bool)
    for label, share in enumerate(shares):
        rows = (records["genuine"] == label) & ~np.isnan(records["score"])
        # The lowest draw always gets in, so a rare class is never missed.
        keep |= rows & (draw <= max(share, draw[rows].min(initial=1)))
    return records[keep]
