"""Any amount of trials as blocks of whole models: in memory, spilled to disk, or on Dask.

A model's block follows from its hash and the number of trials alone, so all three agree.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedRandom
from tempfile import TemporaryFile
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesnorm.arguments import some
from bayesnorm.data.block import Block
from bayesnorm.data.columns import conformed, other_columns
from bayesnorm.data.partitions import is_dask
from bayesnorm.data.records import RECORD, Catalogue, Keys, encode, hashed, trial_keys
from bayesnorm.errors import InputError
from bayesnorm.trials import as_trials, trial_batches

BUCKETS = 256


def bucket_of(model: np.ndarray) -> np.ndarray:
    return (model >> np.uint64(56)).astype(np.uint8)


class Spill:
    """Batches of records, each sorted by its models' buckets."""

    def __init__(self) -> None:
        self._file: BufferedRandom | None = None
        self._starts: list[np.ndarray] = []  # by batch: the byte at which each bucket begins

    def add(self, records: np.ndarray) -> None:
        self._file = self._file or TemporaryFile(prefix="bayesnorm-")  # noqa: SIM115
        buckets = bucket_of(records["model"])
        sizes = np.bincount(buckets, minlength=BUCKETS) * records.itemsize
        self._starts.append(np.cumsum([self._file.tell(), *sizes]))
        for rows in np.array_split(np.argsort(buckets, kind="stable"), 16):  # for a small copy
            self._file.write(records.take(rows).data)

    def read(self, first: int, count: int, dtype: np.dtype) -> np.ndarray:
        """The records of `count` buckets."""
        file = self._file
        assert file, "nothing was added"
        spans = [(starts[first], starts[first + count] - starts[first]) for starts in self._starts]
        content, filled = np.empty(sum(size for _, size in spans), np.uint8), 0
        for start, size in spans:
            file.seek(start)
            filled += file.readinto(content[filled : filled + size].data)
        return content.view(dtype)

    def close(self) -> None:
        if self._file:
            self._file.close()


BLOCK_TRIALS = 2**21
_TELLING_SCORES = 10
Result = TypeVar("Result")


@dataclass(frozen=True)
class Blocks:
    """`map(function)` gives the function's result for each block that has records, in order."""

    catalogue: Catalogue
    map: Callable[[Callable[[Block], Any]], list[Any]]

    def viewed(self, change: Callable[[Block], Block]) -> "Blocks":
        """The same trials, with each block changed whenever it is used."""
        return replace(self, map=lambda f: self.map(lambda block: f(change(block))))

    def of_system(self, name: str) -> "Blocks":
        """The same trials, with this column as their scores."""
        return self.viewed(lambda block: block.rescored(block.column(name)))

    def without(self, placeholders: tuple[float, ...]) -> "Blocks":
        """The same trials, with these scores taken as failures to acquire."""

        def blanked(block: Block) -> Block:
            scores = block.column("score")
            return block.rescored(np.where(np.isin(scores, placeholders), np.nan, scores))

        return self.viewed(blanked) if placeholders else self


@contextmanager
def open_blocks(source: Any, needed: Sequence[str] = (), **reading: Any) -> Iterator[Blocks]:
    """Read `source` once, into blocks that can be passed over many times.

    The `needed` columns are kept however many others there are.
    """
    as_batch: Callable[[Any], pd.DataFrame] = partial(as_trials, allow_empty=True, **reading)
    if is_dask(source) and hasattr(source, "map_partitions"):
        yield _on_dask(source, lambda partition: _encoded(as_batch(partition), needed))
        return
    with closing(Spill()) as spill:
        streamed = isinstance(source, Iterator)
        batches = map(as_batch, source) if streamed else trial_batches(source, **reading)
        yield _on_this_machine(batches, needed, spill)


def _buckets_per_block(trials: int) -> int:
    return max(BUCKETS >> ((max(trials, 1) - 1) // BLOCK_TRIALS).bit_length(), 1)


def _on_this_machine(
    batches: Iterable[pd.DataFrame], needed: Sequence[str], spill: Spill
) -> Blocks:
    catalogues: list[Catalogue] = []
    held, trials, dtype = [], 0, RECORD
    for batch in batches:
        records, catalogue = _encoded(batch, needed)
        catalogues.append(catalogue)
        dtype = dtype if trials else records.dtype
        if sum(len(part.models) + len(part.people) for part in catalogues[1:]) > 4 * BLOCK_TRIALS:
            catalogues = [Catalogue.merge(catalogues)]
        held += [conformed(records, dtype)] * bool(len(batch))
        trials += len(batch)
        while trials > BLOCK_TRIALS and held:
            spill.add(held.pop())
    if not trials:
        raise InputError("There are no trials.")
    catalogue = Catalogue.merge(catalogues)
    if held:
        only = Block(np.concatenate(held))
        blocks = Blocks(catalogue, lambda function: [function(only)])
        return _without_repeats(blocks, dtype) if len(held) > 1 else blocks

    step = _buckets_per_block(trials)

    def over_blocks(function: Callable[[Block], Any]) -> list[Any]:
        parts = (spill.read(first, step, dtype) for first in range(0, BUCKETS, step))
        return [function(Block(records)) for records in parts if len(records)]

    return _without_repeats(Blocks(catalogue, over_blocks), dtype)


def _on_dask(frame: Any, encoded: Callable[[pd.DataFrame], Any]) -> Blocks:
    import dask
    import dask.dataframe as dd

    read = [dask.delayed(encoded, nout=2)(part) for part in frame.to_delayed()]
    tables, catalogues = dask.persist([table for table, _ in read], [entry for _, entry in read])
    dtypes = dask.compute(*(table.dtype for table in tables))
    dtype = max(dtypes, key=len)  # an empty partition cannot show the other columns
    frames = [dask.delayed(pd.DataFrame)(dask.delayed(conformed)(part, dtype)) for part in tables]
    records = dd.from_delayed(frames, meta=pd.DataFrame(np.empty(0, dtype)))
    step = _buckets_per_block(len(records))
    placed = records.assign(block=records["model"] // (2**56) // step)
    shuffled = placed.shuffle("block", npartitions=BUCKETS // step).persist().to_delayed()

    def over_blocks(function: Callable[[Block], Any]) -> list[Any]:
        task = dask.delayed(partial(_map_partition, function))
        results = {}
        for found in dask.compute(*map(task, shuffled)):
            results.update(found)
        return [results[block] for block in sorted(results)]

    return _without_repeats(Blocks(Catalogue.merge(dask.compute(*catalogues)), over_blocks), dtype)


def _without_repeats(blocks: Blocks, dtype: np.dtype) -> Blocks:
    """Refuse a trial that is in two batches. Reading has refused any that is twice in one."""
    batches = blocks.catalogue.batches
    if len(set(batches)) < len(batches):
        raise InputError(
            "Two files or partitions hold the very same trials, which would count twice. "
            "Remove one."
        )
    if "trial" in (dtype.names or ()) and len(found := np.concatenate(blocks.map(_repeated))):
        ids = blocks.catalogue.models.index
        raise InputError(
            f"A probe was scored twice against model {some(ids[np.isin(hashed(ids), found)], 3)}, "
            "in different files or partitions. Remove one of each, or drop the probe column "
            "(--column probe=) if it does not identify probes."
        )
    return blocks


def _repeated(block: Block) -> Keys:
    """The models that have a trial twice."""
    trials = block.records["trial"]
    ordered = np.sort(trials)
    twice = ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)]
    return np.unique(block.records["model"][np.isin(trials, twice)])


def _encoded(trials: pd.DataFrame, needed: Sequence[str]) -> tuple[np.ndarray, Catalogue]:
    columns = other_columns(trials, needed)
    records = encode(trials, columns, identified=True)
    return records, replace(Catalogue.of(trials, columns), batches=_batch_key(records))


def _batch_key(records: np.ndarray) -> tuple[int, ...]:
    """A hash of a batch's trials, unless they are so few that another's could equal them."""
    if len(np.unique(records["score"][:10_000])) < _TELLING_SCORES:
        return ()
    trials = trial_keys(records["model"], records["genuine"], records["score"])
    return (int((trials * (records["person"] + records["cluster"] | np.uint64(1))).sum()),)


def _map_partition(function: Callable[[Block], Result], table: pd.DataFrame) -> dict[Any, Result]:
    return {
        block: function(Block(np.asarray(rows.drop(columns="block").to_records(index=False))))
        for block, rows in table.groupby("block")
    }
