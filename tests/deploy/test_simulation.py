from itertools import groupby, islice

import numpy as np
import pytest

from stream_occ import IncrementalSVDD
from stream_occ.cli import main
from stream_occ.simulation import (
    FAULT_DURATION,
    FAULT_PERIOD,
    FAULTS,
    FEATURES,
    FIRST_FAULT_ROUND,
    simulate_pumps,
)


def take_rounds(round_count, sensor_count=3, seed=0):
    return list(islice(simulate_pumps(sensor_count, seed), round_count))


def test_simulation_is_determined_by_seed():
    assert take_rounds(FIRST_FAULT_ROUND + 10) == take_rounds(FIRST_FAULT_ROUND + 10)
    assert take_rounds(1) != take_rounds(1, seed=1)


def test_faults_follow_schedule():
    steps = take_rounds(FIRST_FAULT_ROUND + 2 * FAULT_PERIOD)
    run_lengths = [len(list(run)) for _, run in groupby(steps, lambda step: step.fault)]
    assert run_lengths == [FIRST_FAULT_ROUND, *[FAULT_DURATION, FAULT_PERIOD - FAULT_DURATION] * 2]


@pytest.mark.parametrize("fault_name", FAULTS)
def test_default_model_detects_and_explains_fault(fault_name):
    seed = next(
        s
        for s in range(100)
        if take_rounds(FIRST_FAULT_ROUND + 1, 1, s)[-1].fault.name == fault_name
    )
    model, predictions, top_features = IncrementalSVDD(), [], []
    for step in take_rounds(FIRST_FAULT_ROUND + FAULT_PERIOD, 1, seed):
        record = {feature: step.readings[0][feature] for feature in FEATURES}
        predictions.append(model.predict_one(record))
        if step.fault:
            top_features.append(model.explain_one(record)[0].feature)
        model.learn_one(record)
    fault_rows = slice(FIRST_FAULT_ROUND, FIRST_FAULT_ROUND + FAULT_DURATION)
    assert np.mean(predictions[fault_rows]) > 0.9
    assert np.mean(np.delete(predictions, fault_rows)) < 0.01
    assert np.isin(top_features, list(FAULTS[fault_name])).mean() > 0.9


@pytest.mark.parametrize(
    "flag", ["--sensors=0", "--sensors=100001", "--rate=0", "--readings=-1", "--seed=-1"]
)
def test_simulate_rejects_out_of_range_flag(flag, capsys):
    assert main(["simulate", flag]) == 1
    assert f"{flag.partition('=')[0]} must be" in capsys.readouterr().err
