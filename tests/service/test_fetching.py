"""The timing of fetches, and the boundaries of read rounds."""

import gc
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
from kafka.consumer import group
from kafka.protocol.consumer import FetchResponse

from stream_occ.kafka import workarounds
from stream_occ.kafka.consumer import GroupConsumer, PartitionReader
from stream_occ.kafka.workarounds import CHUNK_BYTES
from stream_occ.service import session
from stream_occ.service.health import Health
from stream_occ.service.session import Session
from tests.service.harness import create_session_context, wait_until

PARTITION_COUNT = 3


@contextmanager
def join_group(deployment, **topic_configuration):
    deployment.create_input(PARTITION_COUNT, **topic_configuration)
    with closing(
        GroupConsumer(deployment.kafka_settings, before_rebalance=lambda: None)
    ) as consumer:

        def is_assigned():
            consumer.poll(0.25)
            return consumer.assignment and consumer.assignment.partitions

        wait_until(is_assigned, "the assignment", interval=0)
        for partition in range(PARTITION_COUNT):
            consumer.seek(partition, 0)
        yield consumer


@pytest.fixture
def consumer(deployment, monkeypatch):
    monkeypatch.setattr(workarounds, "FETCH_PERIOD_SECONDS", 0)
    with join_group(deployment) as consumer:
        yield consumer


def produce_to_partitions(deployment, count, value=b"{}", partition_count=PARTITION_COUNT):
    deployment.send([(partition, None, value) for partition in range(partition_count)] * count)


def get_chunk_sizes(chunks):
    return sorted((chunk.partition, len(chunk)) for chunk in chunks)


def wait_for_response(consumer):
    queued = consumer._fetcher._completed_fetches
    wait_until(lambda: any(fetch.partition_data.records for fetch in queued.copy()), "a response")


def test_read_round_excludes_next_fetch_response(deployment, consumer):
    produce_to_partitions(deployment, 10)
    read_round = consumer.read_round(60, 600)
    first = next(read_round)
    produce_to_partitions(deployment, 7)

    chunks = [first, next(read_round), next(read_round)]
    wait_for_response(consumer)

    assert get_chunk_sizes([*chunks, *read_round]) == [(0, 10), (1, 10), (2, 10)]
    assert get_chunk_sizes(consumer.read_round(60, 600)) == [(0, 7), (1, 7), (2, 7)]


def test_read_round_does_not_prefetch_without_backlog(deployment, consumer):
    produce_to_partitions(deployment, 10)
    read_round = consumer.read_round(60, 600)

    next(read_round), next(read_round)

    assert not consumer._fetcher._nodes_with_pending_fetch_requests
    assert len(consumer._fetcher._completed_fetches) == 1


def test_fetcher_sends_next_fetch_after_period(deployment, consumer, monkeypatch):
    clock, fetcher, wait_durations = SimpleNamespace(now=time.monotonic()), consumer._fetcher, []
    monkeypatch.setattr(workarounds, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(workarounds, "FETCH_PERIOD_SECONDS", 1)
    produce_to_partitions(deployment, 10)
    assert get_chunk_sizes(consumer.read_round(60, 600)) == [(0, 10), (1, 10), (2, 10)]
    produce_to_partitions(deployment, 7)
    clock.now += 0.99

    with monkeypatch.context() as patch:
        patch.setattr(fetcher._response_received, "wait", wait_durations.append)
        assert not consumer.poll(0.2)

    assert max(wait_durations) <= 0.011
    clock.now += 0.02
    assert get_chunk_sizes(consumer.read_round(60, 600)) == [(0, 7), (1, 7), (2, 7)]


def test_fetcher_waits_until_partition_is_drained(deployment, consumer):
    deployment.replace_producer(compression_type="gzip")
    produce_to_partitions(deployment, 2 * CHUNK_BYTES // 10_000, bytes(10_000), partition_count=1)

    next(consumer.read_round(60, 600))

    assert not consumer._fetcher._nodes_with_pending_fetch_requests


def test_fetcher_skips_period_for_small_segment_backlog(deployment, monkeypatch):
    with join_group(deployment, segment_ms=1) as consumer:
        for second in range(5):  # a fetch ends with its segment
            timestamp_ms = int(1000 * (time.time() - 60 + second))
            deployment.producer.send(
                deployment.topic, b"{}", partition=0, timestamp_ms=timestamp_ms
            ).get()
        monkeypatch.setattr(workarounds, "FETCH_PERIOD_SECONDS", 600)

        assert [get_chunk_sizes(consumer.poll(30)) for _ in range(5)] == [[(0, 1)]] * 5


def test_session_alternates_restore_with_backlog(deployment, monkeypatch):
    deployment.create_input(2)
    deployment.replace_producer(compression_type="gzip")  # so that one fetch holds every chunk
    chunk_count, padded = 4, b'{"sensor": "s", "x": 1}'.ljust(10_000)
    count = chunk_count * CHUNK_BYTES // len(padded)
    produce_to_partitions(deployment, count, padded, partition_count=1)
    step_restore, positions, health = Session._step_restore, set(), Health(stall_seconds=600)

    def restore_only_partition_0(self):
        if 0 not in self._partitions:
            return step_restore(self)
        positions.add(self._partitions[0].position)
        if count in positions:
            health.request_stop()

    monkeypatch.setattr(Session, "_step_restore", restore_only_partition_0)
    monkeypatch.setattr(session, "MAX_ROUND_SECONDS", 600)
    with ExitStack() as exit_stack:
        context, admin = create_session_context(deployment.settings, exit_stack)
        Session(context, admin, health, deployment.topic, exit_stack).run()

    assert len(positions - {0}) >= chunk_count


def test_read_round_prefetches_backlog_and_stops_at_deadline(deployment, consumer):
    count = 4 * CHUNK_BYTES // 10_000
    produce_to_partitions(deployment, count, bytes(10_000), partition_count=1)
    read_round = consumer.read_round(60, 600)

    first = next(read_round)
    wait_for_response(consumer)
    second = next(read_round)
    wait_for_response(consumer)
    (third,) = consumer.read_round(60, max_round_seconds=0)

    assert (first.start, second.start, third.start) == (0, first.end, second.end)
    assert third.end < count


def test_fetcher_limits_prefetched_chunks(deployment, consumer, monkeypatch):
    monkeypatch.setattr(workarounds, "_MAX_PREFETCHED_CHUNKS", 2)
    produce_to_partitions(deployment, 2 * CHUNK_BYTES // 10_000, bytes(10_000))

    next(consumer.read_round(60, 600))

    assert not consumer._fetcher._nodes_with_pending_fetch_requests
    assert len(consumer._fetcher._completed_fetches) == 2


def test_poll_returns_response_that_arrives_before_wait(deployment, monkeypatch):
    deployment.create_input()
    deployment.produce_readings(10)
    with closing(PartitionReader(deployment.settings.kafka)) as reader:
        reader.seek(deployment.topic, 0, 0)
        fetcher, wait_durations = reader._client._fetcher, []
        send_fetches, wait = fetcher.send_fetches, fetcher._response_received.wait

        def record_blocking_wait(seconds):
            if not fetcher._response_received.is_set():
                wait_durations.append(seconds)
            return wait(seconds)

        def send_and_wait_for_response():
            if send_fetches():
                wait_until(lambda: fetcher._completed_fetches, "a response")
                send_fetches()  # prunes the completed request's future
                wait_durations.clear()  # it may have waited while no broker was ready
                monkeypatch.setattr(fetcher, "send_fetches", send_fetches)

        monkeypatch.setattr(fetcher, "send_fetches", send_and_wait_for_response)
        monkeypatch.setattr(fetcher._response_received, "wait", record_blocking_wait)
        monkeypatch.setattr(
            group, "time", SimpleNamespace(**vars(time) | {"sleep": wait_durations.append})
        )

        assert sum(map(len, reader.poll(5))) == 10
        assert not wait_durations


def test_poll_timeout_leaves_no_reference_cycle(deployment, consumer):
    def count_responses():
        return sum(type(item) is FetchResponse for item in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        initial_count = count_responses()
        for _ in range(20):
            assert not consumer.poll(0.002)  # leaves a fetch pending at the broker
            produce_to_partitions(deployment, 1, partition_count=1)
            wait_until(lambda: list(consumer.read_round(0.001, 600)), "records", interval=0)

        assert count_responses() - initial_count < 5
    finally:
        gc.enable()
