"""Time one model across feature counts, budgets, batch sizes and workloads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import (
    FEATURE_COUNT,
    BatchedChunk,
    Rows,
    Trial,
    apply_to_batches,
    make_batch_trial,
    make_chunks,
    make_record_trial,
    print_table,
    score_then_learn,
    time_interleaved,
)
from benchmarks.library.peers import (
    BATCH_LABEL,
    LINEAR_SVM_LABEL,
    RECORD_LABEL,
    TREES_LABEL,
    make_half_space_trees,
    make_linear_svm,
)
from stream_occ import IncrementalSVDD, TimeContext

FEATURE_COUNTS = (1, 3, 10, 30, 100, 1000)
BUDGETS = (32, 64, 128, 256, 512, 1024)
BATCH_SIZES = (1, 10, 100, 1000, 10_000)
ROWS_PER_ROUND = 10_000
MAX_CALLS = 1000
CONTEXT_LABEL = "the same, behind `TimeContext`"
CATEGORIES = np.array(["red", "green", "blue", "white", "black"])


def time_feature_count(feature_count: int) -> list[object]:
    """Return `feature_count`, followed by each detector's µs per row at that count."""
    chunks = make_chunks(min(ROWS_PER_ROUND // 2, 300_000 // feature_count), feature_count)
    # The peers are slow on wide rows, and warm within one window of 250.
    peer_chunks = [chunks[0][:500], *chunks[1:]]
    timings = time_interleaved(
        {
            BATCH_LABEL: make_batch_trial(chunks),
            RECORD_LABEL: make_record_trial(IncrementalSVDD(), chunks),
            CONTEXT_LABEL: make_record_trial(TimeContext() | IncrementalSVDD(), chunks),
            TREES_LABEL: make_record_trial(make_half_space_trees(), peer_chunks),
            LINEAR_SVM_LABEL: make_record_trial(make_linear_svm(), peer_chunks),
        }
    )
    return [feature_count, *timings.values()]


def time_batch_size(batch_size: int) -> list[object]:
    """Return `batch_size`, followed by the µs per row for arrays and for frames of that size."""

    def make_trial(container: Callable[[Rows], Any]) -> Trial:
        model = IncrementalSVDD()
        warm_up, *chunks = make_chunks(min(ROWS_PER_ROUND, MAX_CALLS * batch_size))
        split_chunks = [np.split(rows, len(rows) // batch_size) for rows in chunks]
        batches = [
            BatchedChunk(list(map(container, arrays))) for arrays in [[warm_up], *split_chunks]
        ]
        return Trial(apply_to_batches(model.score_learn_many), batches)

    trials = {container: make_trial(container) for container in (np.asarray, pd.DataFrame)}
    return [batch_size, *time_interleaved(trials).values()]


def make_frames(transform: Callable[[Rows, int], Rows | pd.DataFrame]) -> list[pd.DataFrame]:
    """Return the standard chunks as frames, after `transform(rows, round_index)`."""
    transformed = (
        transform(rows, round_index) for round_index, rows in enumerate(make_chunks(ROWS_PER_ROUND))
    )
    return [pd.DataFrame(rows).add_prefix("f") for rows in transformed]


def add_categories(rows: Rows, round_index: int) -> pd.DataFrame:
    """Replace three columns of `rows` with categories, seeded by `round_index`."""
    frame = pd.DataFrame(rows)
    for column_index in range(3):
        rng = np.random.default_rng([round_index, column_index])
        frame[column_index] = rng.choice(CATEGORIES, len(rows))
    return frame


def add_missing_values(rows: Rows, round_index: int) -> Rows:
    """Replace 10% of the values in `rows` with NaN, seeded by `round_index`."""
    return np.where(np.random.default_rng(round_index).random(rows.shape) < 0.1, np.nan, rows)


def add_drift(rows: Rows, round_index: int) -> Rows:
    """Add a linear trend to `rows` that continues from the round before `round_index`."""
    return rows + 10 * (round_index + np.linspace(0, 1, len(rows)))[:, None]


def add_level_shifts(rows: Rows, round_index: int) -> Rows:
    """Shift the level of `rows` every 2,000 rows, and again with each `round_index`."""
    return rows + 50 * (np.arange(len(rows)) // 2000 % 2)[:, None] + 100 * round_index


def make_high_outlier_rows(rows: Rows, round_index: int) -> Rows:
    """Make every other one of `rows` an outlier, in place, unless `round_index` is 0 (warm-up)."""
    if round_index:
        rows[::2] += 100 * np.random.default_rng(round_index).standard_normal(rows[::2].shape)
    return rows


WORKLOADS: dict[str, Callable[[Rows, int], Rows | pd.DataFrame]] = {
    "plain": lambda rows, _: rows,
    f"3 of {FEATURE_COUNT} features are categories": add_categories,
    "10% of values missing": add_missing_values,
    "steady drift": add_drift,
    "a jump every 2,000 rows": add_level_shifts,
    "alert storm: half the rows": make_high_outlier_rows,
}


def time_workloads() -> list[list[object]]:
    """Return each workload's µs per row, in batches and one record at a time."""
    trials: dict[tuple[str, str], Trial] = {}
    for workload, transform in WORKLOADS.items():
        chunks = make_frames(transform)
        records = [chunk.to_dict("records") for chunk in chunks]
        trials[workload, BATCH_LABEL] = make_batch_trial(chunks)
        trials[workload, RECORD_LABEL] = Trial(
            partial(score_then_learn, IncrementalSVDD()), records
        )
    timings = time_interleaved(trials)
    return [
        [workload, timings[workload, BATCH_LABEL], timings[workload, RECORD_LABEL]]
        for workload in WORKLOADS
    ]


def print_report() -> None:
    """Print a table for each sweep."""
    header = ["features", BATCH_LABEL, RECORD_LABEL, CONTEXT_LABEL, TREES_LABEL, LINEAR_SVM_LABEL]
    print_table("µs a row by feature count", header, map(time_feature_count, FEATURE_COUNTS))
    budget_timings = time_interleaved(
        {budget: make_batch_trial(make_chunks(ROWS_PER_ROUND), budget=budget) for budget in BUDGETS}
    )
    print_table("µs a row by budget", ["budget", BATCH_LABEL], budget_timings.items())
    print_table(
        f"µs a row of {BATCH_LABEL} by batch size",
        ["rows a call", "NumPy", "pandas"],
        map(time_batch_size, BATCH_SIZES),
    )
    print_table(
        "µs a row by workload", ["data", f"{BATCH_LABEL}, pandas", RECORD_LABEL], time_workloads()
    )
