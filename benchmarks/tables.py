"""Times loading large logs: a maintenance log and twelve columns of numbers, each as CSV and as Parquet.

Each is loaded in a process of its own, so that the times include importing pandas and PyArrow.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

MAINTENANCE = dict(
    observation=["model", "vibration"], action="decision", reward="profit", stream="machine", step="when"
)


def maintenance(rows):
    """A thousand machines in turn, with a different time in each row, text, and blank readings."""
    import pyarrow as pa

    rng, index = np.random.default_rng(0), np.arange(rows)
    return pa.table(
        {
            "machine": pa.array([f"M-{i:04}" for i in range(1000)]).take(index % 1000),
            "when": np.datetime64("2020-01-01T00:00:00") + 7 * index,
            "model": pa.array(["A-100", "B-200", "C-300"]).take(index % 1000 % 3),
            "vibration": pa.array(rng.gamma(4, 1, rows).round(2), mask=rng.random(rows) < 0.05),
            "decision": pa.array(["run", "service", "replace"]).take(rng.integers(3, size=rows)),
            "profit": rng.normal(800, 900, rows).round(2),
        }
    )


def numbers(rows):
    """Twelve columns, with all the digits of a float32."""
    import pyarrow as pa

    rng = np.random.default_rng(0)
    seen = rng.normal(size=(4, rows + 1)).astype(np.float32)
    columns = {f"obs_{i}": column[:-1] for i, column in enumerate(seen)}
    columns |= {"action": rng.integers(2, size=rows), "reward": seen[0, :-1]}
    columns |= {f"next_obs_{i}": column[1:] for i, column in enumerate(seen)}
    return pa.table(columns | {name: rng.random(rows) < 0.005 for name in ("terminated", "truncated")})


LOGS = {"maintenance": (maintenance, MAINTENANCE), "numbers": (numbers, {})}
FORMATS = ("csv", "european", "parquet")


def write(log, form, rows, path):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet

    table = LOGS[log][0](rows)
    if form == "parquet":
        return pyarrow.parquet.write_table(table, path)
    for i, field in enumerate(table.schema if form == "european" else ()):
        if pa.types.is_floating(field.type):
            table = table.set_column(i, field.name, pc.replace_substring(table[i].cast(pa.string()), ".", ","))
        elif pa.types.is_timestamp(field.type):
            table = table.set_column(i, field.name, pc.strftime(table[i], "%d.%m.%Y %H:%M:%S"))
    options = pyarrow.csv.WriteOptions(delimiter=";" if form == "european" else ",", quoting_style="none")
    return pyarrow.csv.write_csv(table, path, options)


def load(log, path):
    from relive.data.load import load_dataset

    cpu, wall = time.process_time(), time.perf_counter()
    summary = load_dataset(str(path), LOGS[log][1], None).summary()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{cpu:.1f} s of CPU, {wall:.1f} s of wall time, {peak:.1f} GiB at most. {summary}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS, help="european: ; and 0,5")
    arguments = parser.parse_args()
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log"
        for log in arguments.logs:
            for form in arguments.formats:
                pool.submit(write, log, form, arguments.rows, path).result()
                line = pool.submit(load, log, path).result()
                print(f"{log}, {form}, {path.stat().st_size / 1e6:.0f} MB: {line}", flush=True)


if __name__ == "__main__":
    main()
