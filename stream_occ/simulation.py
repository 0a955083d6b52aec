"""A simulated fleet of pumps with occasional faults, for trying out the service."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

# For each feature: its level at no load, its rise at full load, and its noise's standard deviation.
FEATURES = {
    "speed_rpm": (900.0, 900.0, 12.0),
    "flow_m3h": (20.0, 60.0, 0.9),
    "pressure_bar": (2.5, 3.0, 0.05),
    "current_a": (8.0, 14.0, 0.25),
    "temperature_c": (45.0, 15.0, 0.4),
    "vibration_mms": (1.2, 1.0, 0.06),
}
# For each fault: the factors by which it multiplies features.
FAULTS = {
    "worn bearing": {"vibration_mms": 2.2},
    "blocked outlet": {"flow_m3h": 0.35, "pressure_bar": 1.5},
    "overheating": {"temperature_c": 1.35},
    "failing winding": {"current_a": 1.8, "temperature_c": 1.1},
}
# Times are in rounds. In a round every pump reports once.
FIRST_FAULT_ROUND = 600  # after the models' warm-up
FAULT_PERIOD = 1800
FAULT_DURATION = 150  # too short to be adopted as a new normal

MEAN_LOAD = 0.6
LOAD_STD = 0.1
LOAD_AUTOCORRELATION = 0.8  # the lag-1 coefficient of the load's AR(1) process


@dataclass(frozen=True)
class Fault:
    """An active fault: the pump's name, and a key of FAULTS."""

    sensor: str
    name: str


@dataclass(frozen=True)
class Round:
    """One reading from each pump, and the fault that is active, if any."""

    readings: list[dict[str, str | float]]
    fault: Fault | None


def simulate_pumps(sensor_count: int, seed: int) -> Iterator[Round]:
    """Yield rounds of readings from `sensor_count` pumps indefinitely, determined by `seed`.

    Each feature is linear in its pump's load, plus noise, times a scale specific to that pump.
    """
    rng = np.random.default_rng(seed)
    names = [f"pump-{number}" for number in range(1, sensor_count + 1)]
    idle_levels, load_gains, noise_stds = np.array(list(FEATURES.values())).T
    pump_scales = rng.uniform(0.7, 1.3, (sensor_count, len(FEATURES)))
    load_z_scores = rng.standard_normal((sensor_count, 1))
    fault = None
    for round_index in count(-FIRST_FAULT_ROUND):  # 0 at the first fault
        if round_index >= 0 and round_index % FAULT_PERIOD == 0:
            faulty_index = int(rng.integers(sensor_count))
            fault = Fault(names[faulty_index], str(rng.choice(list(FAULTS))))
        elif round_index % FAULT_PERIOD == FAULT_DURATION:
            fault = None
        innovation = rng.normal(0, (1 - LOAD_AUTOCORRELATION**2) ** 0.5, load_z_scores.shape)
        load_z_scores = LOAD_AUTOCORRELATION * load_z_scores + innovation
        load = MEAN_LOAD + LOAD_STD * load_z_scores
        values = pump_scales * (
            idle_levels + load_gains * load + noise_stds * rng.standard_normal(pump_scales.shape)
        )
        if fault:
            values[faulty_index] *= [FAULTS[fault.name].get(feature, 1.0) for feature in FEATURES]
        readings = [
            {"sensor": name, **dict(zip(FEATURES, row, strict=True))}
            for name, row in zip(names, values.round(3).tolist(), strict=True)
        ]
        yield Round(readings, fault)
