"""Partitioning, size limits and retries of the producers."""

import random
import threading
from contextlib import closing

import pytest
from kafka.partitioner import murmur2

from stream_occ.errors import UserError
from stream_occ.kafka.connection import ClientError
from stream_occ.kafka.input_producer import InputProducer
from stream_occ.kafka.producer import GroupOffset, Producer, ProducerRecord, TransactionWriter
from tests.service.harness import wait_until


@pytest.mark.parametrize("topic_limit", [1 << 20, 40_000, 10_000])
def test_input_producer_delivers_in_order_to_partition_of_key(deployment, topic_limit):
    deployment.create_input(3, max_message_bytes=topic_limit, retention_ms=-1)
    rng = random.Random(1)
    keys = [None, *(b"key-%d" % index for index in range(20))]
    sent = [
        (rng.choice(keys), b"%d" % index * rng.randint(1, 100), index) for index in range(40_000)
    ]

    with InputProducer(deployment.settings.kafka) as producer:
        for key, value, timestamp_ms in sent:
            producer.send(value, key, timestamp_ms)

    def get_partition(record):
        return 0 if record[0] is None else (murmur2(record[0]) & 0x7FFFFFFF) % 3

    assert [
        (received.partition, (received.key, received.value, received.timestamp))
        for received in deployment.read_topic(deployment.topic)
    ] == [(get_partition(record), record) for record in sorted(sent, key=get_partition)]


@pytest.mark.parametrize("oversized_index", [0, 70, 99])
def test_input_producer_raises_for_oversized_record(deployment, oversized_index):
    deployment.create_input(max_message_bytes=40_000)

    with (
        pytest.raises(UserError, match="TooLarge"),
        InputProducer(deployment.settings.kafka) as producer,
    ):
        for index in range(100):
            producer.send(bytes(50_000 if index == oversized_index else 10))


def test_producer_flush_raises_for_oversized_batch(deployment):
    deployment.create_input(max_message_bytes=40_000)
    with closing(Producer(deployment.settings.kafka, 10, max_batch_bytes=1 << 20)) as producer:
        for _ in range(100):
            producer.send(ProducerRecord(deployment.topic, 0, None, bytes(5000), None, 0))

        with pytest.raises(ClientError, match="could not write"):
            producer.flush()


def test_transaction_commits_after_coordinator_restart(deployment, broker):
    deployment.create_input()
    kafka_settings = deployment.kafka_settings
    with closing(TransactionWriter(kafka_settings, deployment.topic, 1000)) as writer:
        broker.stop()
        arguments = [], {0: GroupOffset(7, "")}, kafka_settings.group
        commit = threading.Thread(target=writer.commit, args=arguments, daemon=True)
        commit.start()
        broker.start()

        wait_until(lambda: not commit.is_alive(), "the commit")

    assert list(wait_until(deployment.get_group_offsets, "the offsets").values()) == [7]
