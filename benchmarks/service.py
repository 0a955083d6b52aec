"""`stream-occ serve` and its baselines, on a local Kafka: python -m benchmarks.service

Each candidate runs in its own process, is observed through its committed offsets, and is
timed only once its models are warm. Needs Linux, Java, Maven, the `quixstreams` package, and about
10 GB in the temporary directory.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import confluent_kafka  # comes with Quix Streams; kafka-python cannot produce fast enough
import msgspec
import numpy as np
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import RetriableError

from benchmarks.harness import print_table
from stream_occ import IncrementalSVDD
from tools.broker import STANDARD_JAVA_OPTIONS, Broker

FEATURES = [f"f{index}" for index in range(10)]
PARTITION_COUNT = 6
KEY_COUNT = 1000
RECORD_COUNT = 3_000_000
SECOND_HALF = range(RECORD_COUNT // 2, RECORD_COUNT)
# HalfSpaceTrees skips scoring for a key's first 250 records, and is too slow to be given them all.
PAST_WARM_UP = range(290 * KEY_COUNT, 320 * KEY_COUNT)
RESTORED_KEY_COUNT = 10_000
CHECKPOINT_SECONDS = 10  # six times as often as by default, so that short runs include some
LATENCY_MINUTES = 3  # a single stall would determine the p99 of a shorter run
LATENCY_RECORDS_PER_SECOND = 20_000
DRAIN_SECONDS = 3
POLL_INTERVAL_SECONDS = 0.05
TIMEOUT_SECONDS = 600

Message = tuple[bytes, bytes]


class Rate(NamedTuple):
    """Records per second of wall time, and per second of CPU time."""

    per_second: float
    per_cpu_second: float


def generate_readings(count: int, key_count: int) -> list[Message]:
    """Return `count` (key, value) messages for `key_count` randomly interleaved sensors."""
    rng = np.random.default_rng(1)
    sensors = rng.integers(key_count, size=count).tolist()
    rows = rng.normal(100, 10, size=(count, len(FEATURES))).round(3)
    messages = []
    for sensor, row in zip(sensors, rows, strict=True):
        record = dict(zip(FEATURES, row.tolist(), strict=True), sensor=f"sensor-{sensor}")
        messages.append((record["sensor"].encode(), msgspec.json.encode(record)))
    return messages


def get_cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """Return the user and system CPU time of `process`."""
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def get_minute_index(seconds: float) -> int:
    """Return the minute of the latency run that contains `seconds`."""
    return min(int(seconds / 60), LATENCY_MINUTES - 1)


def summarize_latencies(latencies_ms: Any) -> list[int]:
    """Return the count, median, p99 and maximum of `latencies_ms`."""
    return [len(latencies_ms), *map(round, np.percentile(latencies_ms, [50, 99, 100]))]


class Benchmark:
    """Runs measurements against the broker at `address`, with its files in `directory`."""

    def __init__(self, address: str, directory: Path) -> None:
        self.address, self.directory = address, directory
        self.admin = KafkaAdminClient(bootstrap_servers=address)
        self.producer = confluent_kafka.Producer({"bootstrap.servers": address, "linger.ms": 10})

    def close(self) -> None:
        """Close the clients."""
        self.admin.close()
        del self.producer  # otherwise it logs errors when the broker stops

    def create_topic(self, topic: str) -> None:
        """Create `topic` with PARTITION_COUNT partitions."""
        self.admin.create_topics(
            {topic: {"num_partitions": PARTITION_COUNT}}, wait_for_metadata=True
        )

    def send(self, topic: str, messages: Sequence[Message]) -> None:
        """Write `messages` to `topic`, and flush."""
        for start in range(0, len(messages), 50_000):
            for key, value in messages[start : start + 50_000]:
                self.producer.produce(topic, value, key)
            self.producer.flush()

    def count_records(self, topic: str) -> int:
        """Return the sum of the end offsets of `topic`."""
        ends = {TopicPartition(topic, index): OffsetSpec.LATEST for index in range(PARTITION_COUNT)}
        return sum(end.offset for end in self.admin.list_partition_offsets(ends).values())

    @contextmanager
    def run_module(self, *arguments: str, **environment: str) -> Iterator[subprocess.Popen[bytes]]:
        """Run `python -m` with `arguments` and the extra `environment` during the context."""
        with (self.directory / "log").open("ab") as log:
            command = [sys.executable, "-m", *arguments]
            process = subprocess.Popen(command, env=os.environ | environment, stderr=log)
        try:
            yield process
        finally:
            process.terminate()
            process.wait()

    def run_service(self, topic: str, group: str, *flags: str, **environment: str) -> Any:
        """Return a context that serves `topic` in `group`, with `flags` and `environment`."""
        return self.run_module(
            *("stream_occ", "serve", "--key", "sensor", *flags),
            STREAM_OCC_KAFKA__BOOTSTRAP_SERVERS=self.address,
            STREAM_OCC_KAFKA__INPUT_TOPIC=topic,
            STREAM_OCC_KAFKA__GROUP_ID=group,
            STREAM_OCC_KAFKA__OUTPUT_TOPIC=f"{group}-outliers",
            STREAM_OCC_KAFKA__CHECKPOINT_SECONDS=str(CHECKPOINT_SECONDS),
            STREAM_OCC_METRICS__PORT="0",
            **environment,
        )

    def wait_for_commits(self, group: str, records: int, processes: Sequence[Any]) -> int:
        """Block until `group` has committed `records`, and return the committed count. Exit if one
        of `processes` ends first."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline and all(process.poll() is None for process in processes):
            with suppress(RetriableError):
                offsets = self.admin.list_group_offsets(group)[group].values()
                if (committed_count := sum(committed.offset for committed in offsets)) >= records:
                    return committed_count
            time.sleep(POLL_INTERVAL_SECONDS)
        sys.exit(f"{group} exited early or timed out:\n{(self.directory / 'log').read_text()}")

    def measure_rate(self, group: str, window: range, processes: Sequence[Any]) -> Rate:
        """Return the rate of `processes` while the committed count of `group` is in `window`."""
        samples = []
        for records in (window.start, window.stop):
            committed_count = self.wait_for_commits(group, records, processes)
            samples.append(
                (committed_count, time.perf_counter(), sum(map(get_cpu_seconds, processes)))
            )
        records, seconds, cpu = np.subtract(samples[1], samples[0])
        return Rate(records / seconds, records / cpu)

    def measure_service_rate(self, instance_count: int) -> Rate:
        """Return the combined rate of `instance_count` instances."""
        group = f"service-{instance_count}"
        with ExitStack() as stack:
            processes = [
                stack.enter_context(self.run_service("load", group)) for _ in range(instance_count)
            ]
            return self.measure_rate(group, SECOND_HALF, processes)

    def measure_alerting_rate(self) -> Rate:
        """Return the rate of one instance when a quarter of the records are outliers."""
        window = range(RECORD_COUNT // 6, RECORD_COUNT // 3)
        with self.run_service("load", "alerting", STREAM_OCC_MODEL__ALERT_RATE="0.25") as service:
            return self.measure_rate("alerting", window, [service])

    def measure_peer_rate(self, name: str, window: range) -> Rate:
        """Return the rate of the baseline `name` over the records in `window`."""
        self.create_topic(f"{name}-outliers")
        with self.run_module("benchmarks.service_peers", name, self.address, "load", name) as peer:
            return self.measure_rate(name, window, [peer])

    def measure_latencies(self, messages: Sequence[Message]) -> Iterator[list[object]]:
        """Send `messages` at LATENCY_RECORDS_PER_SECOND, and yield a table row for each minute. The
        latency runs from a record's creation until a `read_committed` reader has its event."""
        options = {"bootstrap.servers": self.address, "group.id": "reader", "fetch.wait.max.ms": 10}
        reader = confluent_kafka.Consumer(options | {"isolation.level": "read_committed"})
        latencies_ms, sent_count, seconds = defaultdict(list), 0, 60 * LATENCY_MINUTES
        sent_by_minute = [0] * LATENCY_MINUTES
        with self.run_service("load", "service-1") as service:
            self.send("load", messages[:KEY_COUNT])
            self.wait_for_commits("service-1", self.count_records("load"), [service])
            reader.assign(
                [
                    confluent_kafka.TopicPartition(
                        "service-1-outliers", partition, confluent_kafka.OFFSET_END
                    )
                    for partition in range(PARTITION_COUNT)
                ]
            )
            reader.consume(1000, timeout=1)
            start_time = time.time()
            while (elapsed := time.time() - start_time) < seconds + DRAIN_SECONDS:
                due_count = min(
                    int(min(elapsed, seconds) * LATENCY_RECORDS_PER_SECOND), sent_count + 5000
                )
                for index in range(sent_count, due_count):
                    key, value = messages[index % len(messages)]
                    self.producer.produce("load", value, key)
                sent_by_minute[get_minute_index(elapsed)] += due_count - sent_count
                sent_count = due_count
                self.producer.poll(0)
                for event in reader.consume(1000, timeout=0.005):
                    created = datetime.fromisoformat(json.loads(event.value())["time"]).timestamp()
                    latencies_ms[get_minute_index(created - start_time)].append(
                        1000 * (time.time() - created)
                    )
            if self.wait_for_commits("service-1", 0, [service]) < self.count_records("load"):
                sys.exit(f"the service lagged by more than {DRAIN_SECONDS} s")
        reader.close()
        for minute, records in enumerate(sent_by_minute):
            yield [minute + 1, records // 60, *summarize_latencies(latencies_ms[minute])]
        yield [
            "all",
            sent_count // seconds,
            *summarize_latencies(np.concatenate(list(latencies_ms.values()))),
        ]

    def measure_restore(self) -> tuple[float, int]:
        """Return the seconds that a restore takes, and the records replayed. Every key starts from
        a warm model, so each snapshot has its full size."""
        model, model_path = IncrementalSVDD(), self.directory / "warm.model"
        for _, value in generate_readings(5000, 1):
            model.learn_one({name: json.loads(value)[name] for name in FEATURES})
        model.save(model_path)
        self.create_topic("many")
        self.send("many", generate_readings(20 * RESTORED_KEY_COUNT, RESTORED_KEY_COUNT))
        with self.run_service("many", "many", "--model", str(model_path)) as service:
            self.wait_for_commits("many", self.count_records("many"), [service])
        (self.directory / "log").unlink()
        self.send("many", generate_readings(KEY_COUNT, KEY_COUNT))
        with self.run_service("many", "many", "--model", str(model_path)) as service:
            self.wait_for_commits("many", self.count_records("many"), [service])
        log = [json.loads(line) for line in (self.directory / "log").read_text().splitlines()]
        times = {line["message"]: datetime.fromisoformat(line["time"]) for line in log}
        replayed = sum(line.get("replayed", 0) for line in log)
        return (times["restored"] - times["assigned"]).total_seconds(), replayed


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(Path(directory), java_options=STANDARD_JAVA_OPTIONS) as broker,
    ):
        benchmark = Benchmark(broker.address, Path(directory))
        messages = generate_readings(RECORD_COUNT, KEY_COUNT)
        gc.freeze()  # otherwise this process's GC pauses would count as the service's latency
        benchmark.create_topic("load")
        benchmark.send("load", messages)
        # Measured first, which also warms up the broker.
        consume_only_rate = benchmark.measure_peer_rate("consume_only", SECOND_HALF)
        service_rate = benchmark.measure_service_rate(1)
        two_instance_rate = benchmark.measure_service_rate(2)
        alerting_rate = benchmark.measure_alerting_rate()
        kafka_python_rate = benchmark.measure_peer_rate("kafka_python", PAST_WARM_UP)
        rates = {
            "`stream-occ serve`, exactly-once": service_rate,
            "`stream-occ serve`, two instances together": two_instance_rate,
            "`stream-occ serve`, a quarter of the records alerting": alerting_rate,
            "kafka-python, doing nothing": consume_only_rate,
            "kafka-python + HalfSpaceTrees": kafka_python_rate,
            "Quix Streams + HalfSpaceTrees": benchmark.measure_peer_rate("quix", PAST_WARM_UP),
        }
        print_table(
            f"{KEY_COUNT:,} interleaved keys, {len(FEATURES)} features, "
            f"{PARTITION_COUNT} partitions",
            ["", "records/s", "records per CPU-second", "one `serve`, times as fast"],
            (
                [name, *rate, service_rate.per_second / rate.per_second]
                for name, rate in rates.items()
            ),
        )
        print_table(
            f"From record to committed event at {LATENCY_RECORDS_PER_SECOND:,} records/s, in ms",
            ["minute", "records/s", "events", "median", "p99", "worst"],
            benchmark.measure_latencies(messages),
        )
        print_table(
            "A restore",
            ["warm keys", "seconds from assignment to live", "records replayed"],
            [[RESTORED_KEY_COUNT, *benchmark.measure_restore()]],
        )
        benchmark.close()


if __name__ == "__main__":
    main()
