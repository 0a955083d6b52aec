"""Time `stream-occ detect` as a whole process, and print Markdown tables.

Run with `python -m benchmarks.detect`. It needs about 1.5 GB in the temporary directory.
"""

import argparse
import gzip
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.harness import FEATURE_COUNT, make_normal_rows, print_table

DECIMALS = 5
KEY_COUNT = 1000
START_UP_RUNS = 5
START_UP_ROWS = 1000

STREAM_OCC_ARGUMENTS = ("-m", "stream_occ")
RIVER_PROGRAM = f"""
import sys
from river import anomaly, preprocessing, stream
model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees()
converters = {{f"f{{index}}": float for index in range({FEATURE_COUNT})}}
for x, _ in stream.iter_csv(sys.argv[1], converters=converters):
    model.score_one(x)
    model.learn_one(x)
"""
# A process inherits its parent's peak memory, so this small parent starts and measures it.
MEASURING_PROGRAM = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
child = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
if child.returncode:
    sys.exit(child.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
print(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, kilobytes / 1024)
"""
USAGE_HEADER = ("seconds", "CPU seconds", "peak MB")


class ResourceUsage(NamedTuple):
    """The wall time, CPU time and peak memory of one process."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_process(*arguments: str | Path, **environment: str) -> ResourceUsage:
    """Run Python with `arguments` and the extra variables `environment`, and measure it."""
    command = [sys.executable, "-c", MEASURING_PROGRAM, sys.executable, *arguments]
    stdout = subprocess.check_output(command, env=os.environ | environment)
    return ResourceUsage(*map(float, stdout.split()))


def measure_detect(*arguments: str | Path, **environment: str) -> ResourceUsage:
    """Measure `stream-occ detect` with `arguments` and the extra variables `environment`."""
    return measure_process(*STREAM_OCC_ARGUMENTS, "detect", *arguments, **environment)


def make_table(row_count: int, seed: int = 0) -> pa.Table:
    """Return `row_count` normal rows, drawn with `seed` and rounded to DECIMALS."""
    values = make_normal_rows(row_count, seed=seed).round(DECIMALS)
    return pa.table({f"f{index}": values[:, index] for index in range(FEATURE_COUNT)})


def write_csv(path: Path, row_count: int, repeat_count: int = 1) -> Path:
    """Write `repeat_count` tables of `row_count` rows to `path`, and return `path`."""
    with pyarrow.csv.CSVWriter(path, make_table(1).schema) as writer:
        for seed in range(repeat_count):
            writer.write(make_table(row_count, seed))
    return path


def measure_start_up(directory: Path) -> Iterator[tuple[object, ...]]:
    """Yield the usage of a cold start, a warm start and `--help`, working in `directory`."""
    small_csv = write_csv(directory / "small.csv", START_UP_ROWS)
    cache_directory = str(directory / "cache")
    yield "first run, which compiles", *measure_detect(small_csv, NUMBA_CACHE_DIR=cache_directory)
    os.environ["NUMBA_CACHE_DIR"] = cache_directory
    for name, arguments in {"later runs": ("detect", small_csv), "`--help`": ("--help",)}.items():
        usages = [measure_process(*STREAM_OCC_ARGUMENTS, *arguments) for _ in range(START_UP_RUNS)]
        yield name, *map(statistics.median, zip(*usages, strict=True))


def measure_variants(plain_csv: Path, row_count: int) -> Iterator[tuple[str, ResourceUsage]]:
    """Yield the usage for other formats and options than `plain_csv`, of `row_count` rows."""
    table, variant_path = make_table(row_count), plain_csv.with_name("other")
    with plain_csv.open("rb") as source, gzip.open(variant_path, "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target)
    yield "CSV, gzipped", measure_detect(variant_path)
    variant_path.write_bytes(plain_csv.read_bytes().replace(b",", b";").replace(b".", b","))
    yield "CSV, semicolons and decimal commas", measure_detect(variant_path)
    variant_path.write_bytes(msgspec.json.Encoder().encode_lines(table.to_pylist()))
    yield "JSON Lines", measure_detect(variant_path)
    pyarrow.parquet.write_table(table, variant_path)
    yield "Parquet", measure_detect(variant_path)
    row_indices = np.arange(row_count)
    units = np.char.add("unit-", (row_indices % KEY_COUNT).astype(str))
    times = np.datetime64("2027-01-01T00:00:00") + row_indices
    table = table.append_column("unit", pa.array(units)).append_column("time", pa.array(times))
    pyarrow.csv.write_csv(table, variant_path)
    flags = ("--key", "unit", "--time", "time")
    yield f"CSV with a time and {KEY_COUNT:,} keys", measure_detect(variant_path, *flags)
    scores_path, report_path = plain_csv.with_name("scores.csv"), plain_csv.with_name("page.html")
    outputs = ("--scores", scores_path, "--report", report_path)
    yield "CSV with `--scores` and `--report`", measure_detect(plain_csv, *outputs)
    write_csv(variant_path, row_count, repeat_count=10)
    yield "CSV, ten times the rows", measure_detect(variant_path)


def main() -> None:
    """Print the start-up, throughput and format tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        print_table(
            f"Start to exit on {START_UP_ROWS:,} rows",
            ("", *USAGE_HEADER),
            measure_start_up(directory),
        )
        plain_csv = write_csv(directory / "plain.csv", row_count)
        baseline = measure_detect(plain_csv)
        river_usage = measure_process("-c", RIVER_PROGRAM, plain_csv)
        print_table(
            f"{row_count:,} CSV rows of {FEATURE_COUNT} features",
            ("", *USAGE_HEADER, "times our time", "times our CPU"),
            [
                (
                    name,
                    *usage,
                    usage.seconds / baseline.seconds,
                    usage.cpu_seconds / baseline.cpu_seconds,
                )
                for name, usage in {
                    "`stream-occ detect`": baseline,
                    "River `iter_csv` + `MinMaxScaler \\| HalfSpaceTrees`": river_usage,
                }.items()
            ],
        )
        print_table(
            "Other formats and options",
            ("", *USAGE_HEADER, "times plain CSV's CPU"),
            (
                (name, *usage, usage.cpu_seconds / baseline.cpu_seconds)
                for name, usage in measure_variants(plain_csv, row_count)
            ),
        )


if __name__ == "__main__":
    main()
