"""The service continues from a state topic in format 1. See format_1/README.md."""

import base64
import json
import random
import struct
import zlib
from pathlib import Path

import pytest

from stream_occ.serialization.codec import decode_payload
from stream_occ.serialization.payloads import Progress
from tests.service.harness import get_offsets, wait_until

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
TOPIC = "format-1"
KEYS = "abc"  # the record at an offset has the key KEYS[offset % 3]
CHECKPOINT_OFFSET, EMITTED_OFFSET, END_OFFSET = 1200, 1320, 2220
# Key c has no open cool-down, so its first new record is one of these.
NEW_SPIKE_OFFSETS = (1322, 1800, 1801)
MAX_FALSE_POSITIVES = 9  # 1% of the new records
FORMAT_1_HEADER = struct.Struct("<8sHI")  # magic, version, CRC-32 of the body


def read_fixture(name):
    return [json.loads(line) for line in (FIXTURE_DIRECTORY / name).read_text().splitlines()]


def replace_topic_id(progress_record, topic_id):
    """Return `progress_record` with `topic_id`, still in format 1.

    The broker assigns topic ids, and the service replays nothing from a topic with another id.
    """
    magic, version, _ = FORMAT_1_HEADER.unpack_from(progress_record)
    old_topic_id = decode_payload(progress_record, Progress).topic_id
    assert (version, len(old_topic_id)) == (1, len(topic_id))
    body = progress_record[FORMAT_1_HEADER.size :].replace(old_topic_id.encode(), topic_id.encode())
    return FORMAT_1_HEADER.pack(magic, version, zlib.crc32(body)) + body


def produce_input(deployment, readings, start_offset):
    for offset, reading in enumerate(readings, start_offset):
        deployment.producer.send(
            TOPIC,
            json.dumps(reading).encode(),
            reading["sensor"].encode(),
            partition=0,
            timestamp_ms=1_700_000_000_000 + 1000 * offset,
        )
    deployment.producer.flush()


def generate_new_readings():
    rng = random.Random(2)
    for offset in range(EMITTED_OFFSET, END_OFFSET):
        x, y = (10 * (offset % 3) + rng.uniform(-1, 1) for _ in range(2))
        yield {"sensor": KEYS[offset % 3], "x": x + 50 * (offset in NEW_SPIKE_OFFSETS), "y": y}


@pytest.fixture
def upgraded(deployment):
    """A deployment with the fixture's input, state topic and group offset, and no instance yet."""
    deployment.config["model"] = {"budget": 64, "alert_rate": 0.0001}
    deployment.configure("alerts", cooldown_records=100)
    deployment.create_input(retention_ms=-1)
    produce_input(deployment, read_fixture("input.jsonl"), 0)

    state_topic = deployment.kafka_settings.state
    deployment.create_topic(state_topic, cleanup_policy="compact")
    (metadata,) = deployment.admin.describe_topics([TOPIC])
    for record in read_fixture("state.jsonl"):
        key, value = record["key"].encode(), base64.b64decode(record["value"])
        if key == b"0/progress":
            value = replace_topic_id(value, str(metadata["topic_id"]))
        deployment.producer.send(state_topic, value, key, partition=0).get()

    wait_until(lambda: deployment.get_group_offsets() == {}, "the group's coordinator")
    deployment.set_group_offset(EMITTED_OFFSET)
    return deployment


@pytest.mark.parametrize("deployment", [TOPIC], indirect=True)
def test_serve_continues_from_format_1_state_topic(upgraded):
    instance = upgraded.start().wait_until_ready()

    restored = instance.wait_for_log("restored")
    assert restored["offset"] == EMITTED_OFFSET
    assert restored["replayed"] == EMITTED_OFFSET - CHECKPOINT_OFFSET
    instance.wait_for_metric("ready_models", len(KEYS))
    assert upgraded.read_events() == []

    produce_input(upgraded, generate_new_readings(), EMITTED_OFFSET)
    instance.wait_for_metric("records_total", END_OFFSET - EMITTED_OFFSET)

    events = upgraded.read_events()
    old_ids = {event["id"] for event in read_fixture("events.jsonl")}
    assert not old_ids & {event["id"] for event in events}
    outliers = [event for event in events if event["type"] == "outlier"]
    assert min(get_offsets(outliers)) == NEW_SPIKE_OFFSETS[0]
    # A spike that follows a false positive is reported by that cool-down's summary.
    assert set(NEW_SPIKE_OFFSETS) <= set(get_offsets(events))
    # The counter includes suppressed outliers, so a cool-down cannot hide a burst.
    assert instance.get_metric("outliers_total") <= len(NEW_SPIKE_OFFSETS) + MAX_FALSE_POSITIVES
    # Key a's cool-down suppressed one spike before the checkpoint and one in the replay range.
    (summary,) = (event for event in events if event.get("after") == f"{TOPIC}-0-1170")
    assert summary["count"] >= 2

    instance.stop()
    assert upgraded.run_to_end().get_log_entries("restored")[0]["replayed"] == 0
    assert upgraded.read_events() == events
