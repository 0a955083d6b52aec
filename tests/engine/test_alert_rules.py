import numpy as np
import pytest

from stream_occ.errors import UserError
from stream_occ.serialization.model_file import write_model_file
from tests.engine.streams import (
    MIDNIGHT,
    collect_events,
    create_engine,
    get_event_rows,
    make_batch,
    make_noise,
    to_json,
)

ROW_COUNT = 3000


@pytest.fixture
def create_warm_engine(tmp_path):
    """Return a factory of engines trained on noise much wider than in `make_spiked_batch`."""
    training_engine = create_engine()
    training_engine.process(make_batch(make_noise(ROW_COUNT, names=("errors", "latency"))))
    write_model_file(tmp_path / "model", training_engine.export_models())
    model = {"start_from": tmp_path / "model", "freeze": True}
    return lambda **sections: create_engine(model=model, **sections)


@pytest.fixture
def collect_alerts(create_warm_engine):
    def collect(spikes, rules, **arguments):
        return collect_events(
            create_warm_engine(alerts=rules), make_spiked_batch(spikes, **arguments)
        )

    return collect


def make_spiked_batch(spikes, **arguments):
    """Two features of noise, except for `spikes`: row -> (errors, latency)."""
    values = np.random.default_rng(0).normal(0, 0.1, (ROW_COUNT, 2))
    for row, spike in spikes.items():
        values[row] = spike
    return make_batch({"errors": values[:, 0], "latency": values[:, 1]}, **arguments)


def test_default_rules_suppress_nothing(create_warm_engine):
    result = create_warm_engine().process(
        make_spiked_batch(dict.fromkeys(range(2000, 2010), (20, 0)))
    )
    assert result.muted == 0
    assert get_event_rows(to_json(result.events)) == result.outliers.nonzero()[0].tolist()
    assert result.outliers[2000:2010].all()


@pytest.mark.parametrize(("direction", "rows"), [("up", [2000, 2200]), ("down", [2100, 2200])])
def test_direction_suppresses_only_opposite_change_of_its_feature(
    create_warm_engine, direction, rows
):
    engine = create_warm_engine(alerts={"direction": {"errors": direction}})
    result = engine.process(make_spiked_batch({2000: (20, 0), 2100: (-20, 0), 2200: (0, -20)}))
    assert get_event_rows(to_json(result.events)) == rows
    assert result.muted == 1
    assert result.outliers[[2000, 2100, 2200]].all()


def test_direction_keeps_outlier_with_non_exempt_feature(collect_alerts):
    events = collect_alerts({2000: (-500, 30), 2100: (-500, 0.5)}, {"direction": {"errors": "up"}})
    assert get_event_rows(events) == [2000]


def test_min_change_suppresses_small_changes(collect_alerts):
    spikes = {2000: (0, 20), 2100: (0, -20), 2200: (0, 80), 2300: (20, 0)}
    assert get_event_rows(collect_alerts(spikes, {"min_change": {"latency": 50}})) == [2200, 2300]


def test_cooldown_emits_first_outlier_and_summarizes_others(create_warm_engine):
    spikes = {2000: (20, 0), 2003: (20, 0), 2005: (0, 90), 2010: (20, 0), 2011: (20, 0)}
    engine = create_warm_engine(alerts={"cooldown_records": 10})
    result = engine.process(make_spiked_batch(spikes))
    first, summary, second = to_json(result.events)

    assert get_event_rows([first, second]) == [2000, 2011]
    assert (summary["type"], summary["count"], summary["after"]) == ("held_back", 3, first["id"])
    assert (summary["source"]["offset"], summary["score"]) == (2005, result.scores[2005])
    assert summary["explanation"][0]["feature"] == "latency"
    assert result.muted == 3
    assert engine.flush() == []


def test_flush_closes_open_cooldown(collect_alerts):
    events = collect_alerts({2990: (20, 0), 2995: (20, 0)}, {"cooldown_records": 100})
    assert [(event["type"], event.get("count")) for event in events] == [
        ("outlier", None),
        ("held_back", 1),
    ]


def test_cooldown_uses_record_time_per_key(collect_alerts):
    spikes = {2000: (20, 0), 2001: (20, 0), 2058: (20, 0), 2060: (20, 0)}
    times = MIDNIGHT + np.arange(ROW_COUNT) + 86_400 * (np.arange(ROW_COUNT) % 2)
    events = collect_alerts(
        spikes, {"cooldown_seconds": 60}, keys=["a", "b"] * (ROW_COUNT // 2), times=times
    )
    assert get_event_rows(events) == [2000, 2001, 2060]
    assert get_event_rows(events, "held_back") == [2058]


def test_cooldown_opened_by_future_timestamp_expires(collect_alerts):
    times = MIDNIGHT + np.arange(ROW_COUNT)
    times[2000] = 4_070_908_800
    events = collect_alerts({2000: (20, 0), 2500: (-20, 0)}, {"cooldown_seconds": 60}, times=times)
    assert get_event_rows(events) == [2000, 2500]


def test_eviction_closes_cooldown(create_warm_engine):
    engine = create_warm_engine(alerts={"cooldown_records": 100}, keys={"max_models": 1})
    batch = make_spiked_batch({1990: (20, 0), 1995: (20, 0)}, keys=["old"] * 2000 + ["new"] * 1000)
    _, summary = to_json(engine.process(batch).events)
    assert (summary["type"], summary["key"], summary["count"]) == ("held_back", "old", 1)


def test_cooldown_seconds_requires_time(collect_alerts):
    with pytest.raises(UserError, match=r"cooldown_seconds.*--time"):
        collect_alerts({}, {"cooldown_seconds": 60})
