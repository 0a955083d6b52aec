"""The observed alert rate, as a multiple of `alert_rate`, on randomly composed stationary streams.

It uses the tests' generator with other seeds, and needs the development environment.
"""

import numpy as np

from benchmarks.harness import print_table
from tests.stationary_streams import (
    CONTINUOUS_KINDS,
    SETTLING_ROWS,
    add_spiking_column,
    compose_stream,
    measure_filtered_ratio,
    score_stream,
)

STREAM_COUNT = 50  # for each target
FIRST_SEED = 10_000
SPIKE_ROWS = np.arange(SETTLING_ROWS, 12_000, 250)


def evaluate_target(target: float, seeds: range) -> list[object]:
    """Return the table row for the alert rate `target`, on one stream for each of `seeds`."""
    ratios, over_count, under_count, missed_count, filtered_ratios = [], 0, 0, 0, []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        stream = compose_stream(rng, max(20_000, int(30 / target)))
        scores = score_stream(stream, alert_rate=target).scores
        ratios.append(ratio := np.mean(scores[SETTLING_ROWS:] > 0) / target)
        over_count += ratio > (3 if "autocorrelated" in stream.kinds else 2)
        under_count += ratio < 0.3 and not CONTINUOUS_KINDS.keys().isdisjoint(stream.kinds)
        spiking = add_spiking_column(
            rng, stream._replace(values=stream.values[:12_000]), SPIKE_ROWS
        )
        missed_count += (
            np.mean(score_stream(spiking, alert_rate=target).scores[SPIKE_ROWS] > 0) < 0.9
        )
        if target >= 0.001:
            filtered_ratios.append(measure_filtered_ratio(stream, target))
    filtered_count = sum(ratio > 3 for ratio in filtered_ratios) if filtered_ratios else "not run"
    counts = map(str, (over_count, under_count, missed_count, filtered_count))
    return [f"{target:g}", float(np.median(ratios)), max(ratios), *counts]


def main() -> None:
    """Print one row for each target."""
    header = ["target", "median", "worst", "over", "under", "spikes missed", "over, filtered"]
    first_seeds = range(FIRST_SEED, FIRST_SEED + 4 * STREAM_COUNT, STREAM_COUNT)
    rows = [
        evaluate_target(target, range(seed, seed + STREAM_COUNT))
        for target, seed in zip((0.05, 0.01, 0.001, 0.0001), first_seeds, strict=True)
    ]
    print_table(f"The alert rate on {STREAM_COUNT} streams for each target", header, rows)


if __name__ == "__main__":
    main()
