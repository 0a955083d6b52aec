"""Data generation, timing and table output for all benchmarks."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_occ import IncrementalSVDD

Rows = NDArray[np.float64]
Mask = NDArray[np.bool_]

FEATURE_COUNT = 10
CLUSTER_COUNT = 4
ROUND_COUNT = 5
WARM_UP_ROWS = 5000


class Trial(NamedTuple):
    """A function to time, and its input: an untimed warm-up chunk, then a chunk for each round."""

    process: Callable[[Any], object]
    chunks: Sequence[Any]


@dataclass
class BatchedChunk:
    """A chunk that is split into batches. Its length is its total row count."""

    batches: list[Any]

    def __len__(self) -> int:
        return sum(map(len, self.batches))


def make_normal_rows(row_count: int, feature_count: int = FEATURE_COUNT, seed: int = 0) -> Rows:
    """Draw `row_count` rows from overlapping clusters of `feature_count` correlated features.

    `seed` selects the rows, not the distribution. No row repeats, as duplicates are cheap to learn.
    """
    distribution_rng = np.random.default_rng(feature_count)
    centers = 2 * distribution_rng.standard_normal((CLUSTER_COUNT, feature_count))
    loadings = distribution_rng.standard_normal(feature_count)
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((row_count, feature_count))
    rows += centers[rng.integers(CLUSTER_COUNT, size=row_count)]
    rows += np.outer(rng.standard_normal(row_count), loadings)
    return rows


def make_chunks(rows_per_round: int, feature_count: int = FEATURE_COUNT) -> list[Rows]:
    """Return a warm-up chunk and ROUND_COUNT chunks of `rows_per_round` by `feature_count`."""
    row_counts = [WARM_UP_ROWS, *[rows_per_round] * ROUND_COUNT]
    return [make_normal_rows(count, feature_count, seed) for seed, count in enumerate(row_counts)]


def to_dicts(rows: Rows) -> list[dict[str, float]]:
    """Convert `rows` to records with the fields f0, f1 and so on."""
    names = [f"f{column_index}" for column_index in range(rows.shape[1])]
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]


def score_then_learn(model: Any, records: Iterable[Mapping[str, Any]]) -> None:
    """Call `score_one` and then `learn_one` of `model` on each of `records`."""
    for record in records:
        model.score_one(record)
        model.learn_one(record)


def make_record_trial(model: Any, chunks: Sequence[Rows]) -> Trial:
    """Return a trial in which `model` scores and learns `chunks` one record at a time."""
    return Trial(partial(score_then_learn, model), [to_dicts(chunk) for chunk in chunks])


def make_batch_trial(chunks: Sequence[Any], **parameters: Any) -> Trial:
    """Return a trial of `IncrementalSVDD(**parameters).score_learn_many` on each of `chunks`."""
    return Trial(IncrementalSVDD(**parameters).score_learn_many, chunks)


def apply_to_batches(process: Callable[[Any], object]) -> Callable[[BatchedChunk], None]:
    """Return a function that calls `process` on each batch of a chunk."""

    def process_chunk(chunk: BatchedChunk) -> None:
        for batch in chunk.batches:
            process(batch)

    return process_chunk


def measure_cpu_seconds[Chunk](process: Callable[[Chunk], object], chunk: Chunk) -> float:
    """Return the CPU time of `process(chunk)`."""
    start_time = time.process_time()
    process(chunk)
    return time.process_time() - start_time


def time_interleaved[Name](trials: Mapping[Name, Trial]) -> dict[Name, float]:
    """Return the median microseconds per row of each of `trials`.

    Rounds are interleaved, so that a change in the host's load affects all trials equally.
    """
    for process, chunks in trials.values():
        process(chunks[0])
    timings: dict[Name, list[float]] = {name: [] for name in trials}
    for round_index in range(1, ROUND_COUNT + 1):
        for name, (process, chunks) in trials.items():
            chunk = chunks[round_index]
            timings[name].append(1e6 * measure_cpu_seconds(process, chunk) / len(chunk))
    return {name: statistics.median(values) for name, values in timings.items()}


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `header` and `rows` as a Markdown table under the heading `title`."""
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(_format_cell, cells)), "|", flush=True)


def _format_cell(value: object) -> str:
    if isinstance(value, float) and abs(value) < 100:
        return f"{value:.2f}" if abs(value) < 10 else f"{value:.1f}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
