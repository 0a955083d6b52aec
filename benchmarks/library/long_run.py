"""Check that time per row and memory stay constant over a long stream."""

import gc
import time
from collections.abc import Iterator

import numpy as np
from prometheus_client import REGISTRY

from benchmarks.harness import (
    WARM_UP_ROWS,
    make_batch_trial,
    make_chunks,
    make_normal_rows,
    measure_cpu_seconds,
    print_table,
    score_then_learn,
    time_interleaved,
    to_dicts,
)
from stream_occ import IncrementalSVDD

MILLION_COUNT = 10
CHUNK_ROWS = 100_000
CALL_COUNT = 200_000


def get_resident_bytes() -> float:
    """Return the resident memory after a collection, or NaN where there is no /proc."""
    gc.collect()
    return REGISTRY.get_sample_value("process_resident_memory_bytes") or float("nan")


def measure_long_run() -> Iterator[list[object]]:
    """Yield the µs per row and the resident MB after each million rows of one stream."""
    model = IncrementalSVDD()
    model.score_learn_many(make_normal_rows(WARM_UP_ROWS))
    chunk_count = 1_000_000 // CHUNK_ROWS
    for million in range(1, MILLION_COUNT + 1):
        seeds = range(million * chunk_count, (million + 1) * chunk_count)
        seconds = sum(
            measure_cpu_seconds(model.score_learn_many, make_normal_rows(CHUNK_ROWS, seed=seed))
            for seed in seeds
        )
        yield [million, seconds, get_resident_bytes() / 1e6]  # s per million rows = µs per row


def measure_call_latency() -> list[float]:
    """Return quantiles of `learn_one`'s µs, including a new model's warm-up and every rescaling."""
    records = to_dicts(make_normal_rows(CALL_COUNT))
    # Loading the compiled code is part of start-up, not of a sample.
    score_then_learn(IncrementalSVDD(), records[:WARM_UP_ROWS])
    model = IncrementalSVDD()
    nanoseconds = np.empty(len(records))
    for index, record in enumerate(records):
        start_time = time.thread_time_ns()
        model.learn_one(record)
        nanoseconds[index] = time.thread_time_ns() - start_time
    return [float(np.quantile(nanoseconds, level)) / 1e3 for level in (0.5, 0.99, 0.9999, 1)]


def print_report() -> None:
    """Print the scaling, long-run and latency tables."""
    sizes = (20_000, 200_000)
    timings = time_interleaved({size: make_batch_trial(make_chunks(size)) for size in sizes})
    print_table("Ten times the rows", ["rows in one call", "µs a row"], timings.items())
    print_table("One long stream", ["million rows", "µs a row", "resident MB"], measure_long_run())
    print_table(
        f"µs for one `learn_one`, over {CALL_COUNT:,} calls, with the cost of reading the clock",
        ["median", "p99", "p99.99", "slowest"],
        [measure_call_latency()],
    )
