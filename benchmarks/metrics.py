"""The CPU cost of metrics, as a fraction of the service's: `python -m benchmarks.metrics`.

It runs the service's loop at full speed without Kafka. The total excludes the client's time, so
each fraction is an upper bound.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle

import msgspec
import numpy as np
from prometheus_client import generate_latest

from benchmarks.harness import print_table, to_dicts
from benchmarks.library.keys import make_engine, make_engine_trial, make_warm_chunks
from benchmarks.library.sweeps import make_high_outlier_rows
from stream_occ.decoding.batch import RejectionReason
from stream_occ.decoding.json_deserializer import JsonDeserializer
from stream_occ.engine.events import encode_event
from stream_occ.kafka.workarounds import FETCH_PERIOD_SECONDS
from stream_occ.service.lag_monitor import MONITOR_INTERVAL_SECONDS
from stream_occ.service.metrics import Metrics
from stream_occ.settings import InputSettings

SCRAPE_SECONDS = 5.0
RUN_SECONDS = 2 * SCRAPE_SECONDS
COMPONENTS = ("counting", "gauges", "scrapes")
# (key_count, batch_rows, has_many_outliers)
CASES = {
    "1,000 keys": (1000, 2000, False),
    "1,000 keys, 50 rows a batch": (1000, 50, False),
    "1,000 keys, alert storm": (1000, 2000, True),
    "10,000 keys": (10_000, 2000, False),
}


class Stopwatch:
    """Accumulates CPU time by component."""

    def __init__(self) -> None:
        self.cpu_seconds: dict[str, float] = defaultdict(float)
        self._last_run: dict[str, float] = defaultdict(float)

    @contextmanager
    def measure(self, component: str) -> Iterator[None]:
        """Add the CPU time of the context to `component`."""
        start_time = time.process_time()
        yield
        self.cpu_seconds[component] += time.process_time() - start_time

    def run_periodically(
        self, seconds: float, component: str, function: Callable[[], object]
    ) -> None:
        """Call `function`, timed as `component`, once for every `seconds` of scoring time."""
        if self.cpu_seconds["scoring"] >= self._last_run[component] + seconds:
            self._last_run[component] += seconds
            with self.measure(component):
                function()


def measure_overhead(key_count: int, batch_rows: int, has_many_outliers: bool) -> list[float]:
    """Return the percentage of CPU time for each of COMPONENTS and their sum, with `key_count` keys
    and `batch_rows` rows a batch. `has_many_outliers` makes half of the rows outliers."""
    engine, metrics, stopwatch = make_engine(), Metrics(RejectionReason), Stopwatch()
    metrics.add_partitions([0])
    warm_up, *segments = make_warm_chunks(key_count)
    process_batches, (batches,) = make_engine_trial(engine, [warm_up], key_count)
    process_batches(batches)
    engine.get_gauges()
    rows = np.concatenate(
        [make_high_outlier_rows(segment, has_many_outliers) for segment in segments]
    )
    payloads = [
        msgspec.json.encode({"sensor": f"sensor-{index % key_count}", **record})
        for index, record in enumerate(to_dicts(rows))
    ]
    deserializer = JsonDeserializer(InputSettings(key="sensor"))
    for start in cycle(range(0, len(payloads), batch_rows)):
        with stopwatch.measure("scoring"):
            positions = np.arange(start, start + batch_rows)
            (batch,), _ = deserializer.decode(payloads[start : start + batch_rows], positions)
            result = engine.process(batch)
            for event in result.events:
                encode_event(event)
        with stopwatch.measure("counting"):
            metrics.stage_batch(0, result, seconds=0.01, oldest_timestamp=time.time())
        stopwatch.run_periodically(
            FETCH_PERIOD_SECONDS,
            "counting",
            lambda: (metrics.record_commit_start(), metrics.record_commit(0)),
        )
        stopwatch.run_periodically(
            MONITOR_INTERVAL_SECONDS,
            "gauges",
            lambda: metrics.set_engine_gauges(0, engine.get_gauges()),
        )
        stopwatch.run_periodically(
            SCRAPE_SECONDS, "scrapes", lambda: generate_latest(metrics.registry)
        )
        if stopwatch.cpu_seconds["scoring"] >= RUN_SECONDS:
            break
    percentages = [
        100 * stopwatch.cpu_seconds[component] / sum(stopwatch.cpu_seconds.values())
        for component in COMPONENTS
    ]
    return [*percentages, sum(percentages)]


if __name__ == "__main__":
    print_table(
        f"Metrics, in % of CPU time, scraped every {SCRAPE_SECONDS:.0f} s (target: under 3)",
        ["workload", *COMPONENTS, "all"],
        ([name, *measure_overhead(*case)] for name, case in CASES.items()),
    )
