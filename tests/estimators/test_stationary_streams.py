"""`alert_rate` is a bound on any stationary stream, and costs no sensitivity."""

import numpy as np
import pytest

from stream_occ import IncrementalSVDD
from tests.stationary_streams import (
    CONTINUOUS_KINDS,
    KINDS,
    SETTLING_ROWS,
    Stream,
    add_spiking_column,
    compose_stream,
    measure_filtered_ratio,
    score_stream,
)

TARGETS = (0.05, 0.01, 0.001, 0.001, 0.0001)


def assert_rate_holds(stream, scores, target):
    ratio = np.mean(scores[SETTLING_ROWS:] > 0) / target
    assert ratio <= (3 if "autocorrelated" in stream.kinds else 2), (ratio, stream.kinds)
    assert ratio >= 0.3 or CONTINUOUS_KINDS.keys().isdisjoint(stream.kinds), (ratio, stream.kinds)


@pytest.mark.parametrize("seed", range(60))
def test_alert_rate_holds_on_composed_stream(seed):
    target = TARGETS[seed % len(TARGETS)]
    stream = compose_stream(np.random.default_rng(seed), max(20_000, int(30 / target)))
    result = score_stream(stream, alert_rate=target)
    assert_rate_holds(stream, result.scores, target)
    assert result.adopted.sum() <= 2 + len(stream.kinds) // 5


@pytest.mark.parametrize("seed", range(60))
def test_spikes_are_found_in_composed_stream(seed):
    rng, spike_rows = np.random.default_rng(seed), np.arange(SETTLING_ROWS, 12_000, 250)
    stream = add_spiking_column(rng, compose_stream(rng, 12_000), spike_rows)
    scores = score_stream(stream, alert_rate=TARGETS[seed % len(TARGETS)]).scores
    assert np.mean(scores[spike_rows] > 0) >= 0.9, stream.kinds


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("target", [0.01, 0.001])
def test_alert_rate_holds_on_single_column(rng, kind, target):
    stream = Stream([kind], KINDS[kind](rng, 60_000).astype(float)[:, None])
    assert_rate_holds(stream, score_stream(stream, alert_rate=target).scores, target)


@pytest.mark.parametrize(
    "make_values",
    [
        lambda rng, count: rng.poisson(0.2, (count, 8)),
        lambda rng, count: rng.lognormal(0, 2, (count, 5)),
    ],
    ids=["counts", "log-normal"],
)
def test_alert_rate_does_not_grow_over_two_million_rows(rng, make_values):
    model = IncrementalSVDD()
    rates = [np.mean(model.score_learn_many(make_values(rng, 200_000)) > 0) for _ in range(10)]
    assert max(rates) < 0.0015, rates


def test_alert_rate_holds_for_timed_category_with_fifty_values(rng):
    model, outlier_count = IncrementalSVDD(), 0
    for index in range(10_000):
        x = {"state": f"s{rng.integers(50)}", "value": rng.normal()}
        outlier_count += model.predict_one(x)
        model.learn_one(x, 1.8e9 + index / 100)
    assert outlier_count <= 20
    assert (model.adoptions, model.left_out) == (0, {})


@pytest.mark.parametrize("kind", ["gaussian", "heavy-tailed", "clipped", "uniform"])
@pytest.mark.parametrize("target", [0.05, 0.001])
def test_alert_rate_holds_behind_threshold_filter(rng, kind, target):
    values = np.column_stack([KINDS[kind](rng, 25_000) for _ in range(3)])
    assert measure_filtered_ratio(Stream([kind] * 3, values), target) <= 3


def test_alert_rate_holds_behind_threshold_filter_on_most_composed_streams():
    """A rare value that the filter hides is learned late, so some streams exceed the bound."""
    ratios = [
        measure_filtered_ratio(compose_stream(np.random.default_rng(seed), 25_000), target)
        for seed, target in enumerate([0.05, 0.01, 0.001] * 7)
    ]
    assert np.median(ratios) < 1.5
    assert np.mean(np.array(ratios) <= 3) >= 0.8
