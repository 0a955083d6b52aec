"""LagMonitor: the poll loop does not block on its broker requests."""

import queue
import threading
from contextlib import ExitStack, closing

import pytest

from stream_occ.kafka.connection import ClientError
from stream_occ.kafka.consumer import PartitionReader
from stream_occ.service import lag_monitor
from stream_occ.service.restore import Restore
from stream_occ.service.state_topic import SavedState
from tests.service.harness import create_session_context, wait_until

PARTITION_COUNT = 25


class BlockedMonitor:
    """A monitor whose checks block until `results` receives None or an error to raise."""

    def __init__(self, deployment, exit_stack):
        deployment.create_input(PARTITION_COUNT)
        context, admin = create_session_context(deployment.settings, exit_stack)
        self.metrics = context.metrics
        self.metrics.add_partitions(range(PARTITION_COUNT))
        self.partitions = {
            index: Restore(context, index, None).build_partition(admin, SavedState())
            for index in range(PARTITION_COUNT)
        }
        self.results = queue.Queue()
        reader = exit_stack.enter_context(closing(PartitionReader(deployment.kafka_settings)))
        self.monitor = lag_monitor.LagMonitor(context, admin, reader, self.wait_for_result)
        exit_stack.callback(self.monitor.close)
        exit_stack.callback(self.results.put, None)

    def wait_for_result(self):
        if error := self.results.get():
            raise error
        return PARTITION_COUNT

    def step(self, is_restoring=False):
        return self.monitor.step(self.partitions, is_restoring=is_restoring)

    def get_gauge(self, name):
        (family,) = (
            metric for metric in self.metrics.collect() if metric.name == f"stream_occ_{name}"
        )
        return {int(sample.labels["partition"]): sample.value for sample in family.samples}


@pytest.fixture
def blocked(deployment, monkeypatch):
    monkeypatch.setattr(lag_monitor, "MONITOR_INTERVAL_SECONDS", 600)
    with ExitStack() as exit_stack:
        yield BlockedMonitor(deployment, exit_stack)


@pytest.mark.parametrize(
    ("unread_count", "is_restoring", "is_caught_up"),
    [(0, False, True), (7, False, False), (0, True, False)],
)
def test_step_returns_result_once_as_of_check_start(
    blocked, deployment, unread_count, is_restoring, is_caught_up
):
    deployment.send([(3, None, b"{}")] * unread_count)
    assert blocked.step(is_restoring) is None
    blocked.partitions[3].position += unread_count
    blocked.results.put(None)

    assert wait_until(blocked.step, "the result") == (PARTITION_COUNT, is_caught_up)
    assert blocked.get_gauge("lag_records")[3] == unread_count
    assert blocked.step() is None


def test_step_updates_all_gauges_despite_revoked_partition(blocked):
    blocked.step()
    del blocked.partitions[20]
    for _ in range(lag_monitor.GAUGE_UPDATE_STEPS):
        blocked.step()

    updated = {index for index, rate in blocked.get_gauge("target_outlier_ratio").items() if rate}
    assert updated == blocked.partitions.keys()


def test_step_waits_for_overdue_check_and_raises_its_error(blocked, monkeypatch):
    monkeypatch.setattr(lag_monitor, "MONITOR_INTERVAL_SECONDS", 0)
    threading.Timer(0.3, blocked.results.put, [ClientError("rejected")]).start()

    with pytest.raises(ClientError, match="rejected"):
        blocked.step()
