"""The streams and settings from which the stored fixtures were written. Never change them."""

import numpy as np

START_TIME = 1_798_761_600.0  # 2027-01-01T00:00:00Z
STEP_SECONDS = 300
TRAINING_ROW_COUNT = 3000
CONTINUATION_ROW_COUNT = 1000
# In the continuation, `pressure` is 50 standard deviations high at these row indices.
SPIKE_INDICES = (3400, 3801)

CONTEXT = {"recent": True, "counters": ["energy"], "seasons": ["day"]}
CHECKPOINT_SETTINGS = {
    "input": {"key": "pump", "time": "time"},
    "alerts": {"cooldown_records": 50},
}


def make_records(spike_indices=SPIKE_INDICES):
    """Return the training records followed by the continuation, alternating between two pumps."""
    rng = np.random.default_rng(1)
    records, energy = [], 0.0
    for index in range(TRAINING_ROW_COUNT + CONTINUATION_ROW_COUNT):
        load = rng.normal()
        energy += 10 + rng.random()
        records.append(
            {
                "pump": "ab"[index % 2],
                "time": START_TIME + STEP_SECONDS * index,
                "pressure": 4 + 0.1 * load + 5.0 * (index in spike_indices),
                "flow": 250 + 10 * load + 3 * rng.normal(),
                "temperature": 60 + rng.normal(),
                "retries": int(rng.poisson(3)),
                "firmware": 7,
                "valve": "open" if rng.random() < 0.7 else "half",
                "trace": f"{rng.integers(1 << 62):x}",
                "energy": round(energy),
            }
        )
    return records


def select_features(record):
    """Return `record` without its key and time."""
    return {name: value for name, value in record.items() if name not in ("pump", "time")}
