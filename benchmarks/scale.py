"""Time and peak memory of whole commands on large simulated Parquet files.

Run from the checkout: python -m benchmarks.scale. The largest file and its scratch take 7 GB.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bayesnorm.display import aligned
from bayesnorm.simulation.population import System

# Models and impostor trials of each. Ten times the trials, or the models, follows in the next row.
SIZES = [(10_000, 100), (10_000, 1_000), (100_000, 1_000), (100_000, 20), (1_000_000, 20)]
_BATCH_TRIALS = 2_000_000


def write(path, models, trials_each):
    """Every batch of rows touches every model, as a log in order of time would."""
    system, people = System(models, seed=73), min(_BATCH_TRIALS // models, trials_each) // 2
    batches = (
        pa.Table.from_pandas(
            system.trials(people=people, repeats=2, genuine=3 * (batch == 0), batch=batch)
        ).replace_schema_metadata()
        for batch in range(trials_each // people // 2)
    )
    text = pa.schema([(name, pa.string()) for name in ("model", "probe_subject", "label")])
    schema = text.append(pa.field("score", pa.float64()))
    with pq.ParquetWriter(path, schema) as file:
        for batch in batches:
            file.write_table(batch.select(schema.names).cast(schema))


def measure(folder, command):
    """Seconds and peak gigabytes of one `bayesnorm` command."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    line = [sys.executable, "-m", "bayesnorm", *command.split()]
    process = subprocess.Popen(line, cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"bayesnorm {command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def main(sizes=SIZES):
    rows = [["models", "trials", "fit", "threshold", "score", "peak memory", "saved fit"]]
    for models, trials_each in sizes:
        # Another process writes, because a child's peak memory starts from its parent's.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
            writer.submit(write, Path(folder) / "dev.parquet", models, trials_each).result()
            writer.shutdown()
            costs = [
                measure(folder, "fit dev.parquet -o norm.nc"),
                measure(folder, "threshold norm.nc --fmr 0.01 -o t.nc"),
                measure(folder, "score norm.nc dev.parquet --threshold t.nc -o scored.parquet"),
            ]
            saved = (Path(folder) / "norm.nc").stat().st_size
        seconds, memory = zip(*costs, strict=True)
        size = [f"{models:,}", f"{models * (trials_each + 3):,}"]
        cost = [*(f"{each:.1f} s" for each in seconds), f"{max(memory):.2f} GB"]
        rows.append([*size, *cost, f"{saved / 1e6:.0f} MB"])
        print(*rows[-1], file=sys.stderr)
    print(aligned(rows))


if __name__ == "__main__":
    main()
