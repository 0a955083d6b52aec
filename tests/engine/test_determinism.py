"""Results do not depend on batch boundaries, checkpoints or restores."""

import numpy as np
import pytest

from stream_occ.serialization.model_file import write_model_file
from tests.engine.streams import (
    MIDNIGHT,
    CheckpointStore,
    create_engine,
    make_batch,
    make_noise,
    split_randomly,
    to_json,
)

ROW_COUNT = 16_000
KEYED = {
    "input": {"key": "sensor"},
    "keys": {"max_models": 6},
    "model": {"alert_rate": 0.02, "adopt_after": 60, "budget": 32},
}
RULES = {
    "direction": {"a": "up"},
    "min_change": {"b": 4},
    "cooldown_records": 15,
    "cooldown_seconds": 3000,
}
CONTEXT = {"recent": True, "seasons": ["day", "week"], "counters": ["sent"], "trends": ["b"]}
CASES = {
    "default": KEYED,
    "rules": KEYED | {"alerts": RULES},
    "context": KEYED | {"alerts": RULES, "context": CONTEXT},
}


def make_irregular_stream(seed):
    """Frequent, transient and one-off keys; spikes, a step, missing values and invalid times."""
    rng = np.random.default_rng(seed)
    row = np.arange(ROW_COUNT)
    key_class = rng.choice(3, ROW_COUNT, p=[0.45, 0.2, 0.35])
    numbers = np.choose(key_class, [rng.integers(3, size=ROW_COUNT), 10 + row // 700, 100 + row])
    fields = make_noise(ROW_COUNT, seed, "abc")
    fields["a"] += 30 * (row > ROW_COUNT // 2)
    fields["b"] += rng.choice([0, 12, -12], ROW_COUNT, p=[0.96, 0.02, 0.02])
    fields["c"][(rng.random(ROW_COUNT) < 0.3) | (row // 1000 % 3 == 0)] = np.nan
    fields["sent"] = rng.poisson(50, ROW_COUNT).cumsum() % 300_000
    fields["mode"] = rng.choice(["idle", "run", "fault"], ROW_COUNT, p=[0.5, 0.498, 0.002]).tolist()
    time_offsets = rng.choice([0, -5000, 2.3e9, np.nan], ROW_COUNT, p=[0.97, 0.02, 0.001, 0.009])
    return make_batch(
        fields, [f"key-{number}" for number in numbers], MIDNIGHT + 60 * row + time_offsets
    )


@pytest.fixture(params=[*CASES, "rules from a file", "context from a file", "context frozen"])
def sections(request, tmp_path):
    name, _, variant = request.param.partition(" ")
    if not variant:
        return CASES[name]
    training_engine = create_engine(**CASES[name] | {"input": {}})
    stream = make_irregular_stream(99)
    training_engine.process(type(stream)(stream.table, None, stream.times, stream.positions))
    write_model_file(tmp_path / "model", training_engine.export_models())
    model = {"start_from": tmp_path / "model", "freeze": variant == "frozen"}
    return CASES[name] | {"model": model}


@pytest.mark.parametrize("seed", range(3))
def test_engine_is_invariant_to_batching_and_restores(sections, seed):
    stream = make_irregular_stream(seed)
    uninterrupted = create_engine(**sections)
    expected = uninterrupted.process(stream)
    assert expected.evictions > 100
    assert len(expected.events) > 20

    rng = np.random.default_rng(seed)
    engine, results = create_engine(**sections), []
    store, saved_at = CheckpointStore().save(engine), 0
    for batch in split_randomly(stream, 0, ROW_COUNT, rng):
        results.append(engine.process(batch))
        done = batch.positions[-1] + 1
        if rng.random() < 0.2:
            store, saved_at = store.save(engine), done
        if rng.random() < 0.2:
            engine = store.restore(**sections)
            for again in split_randomly(stream, saved_at, done, rng):
                engine.replay(again)
            assert not engine.apply_settings()

    assert np.array_equal(np.concatenate([result.scores for result in results]), expected.scores)
    assert np.array_equal(np.concatenate([result.ready for result in results]), expected.ready)
    assert to_json(event for result in results for event in result.events) == to_json(
        expected.events
    )
    for counter_name in ("muted", "adoptions", "evictions"):
        assert sum(getattr(result, counter_name) for result in results) == getattr(
            expected, counter_name
        )
    assert engine.get_gauges() == uninterrupted.get_gauges()
    assert to_json(engine.flush()) == to_json(uninterrupted.flush())
    assert store.save(engine).models.keys() == CheckpointStore().save(uninterrupted).models.keys()
