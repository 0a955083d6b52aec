"""Bursts, drift resets and warm-up."""

import numpy as np
import pytest
from scipy.signal import lfilter

from stream_occ import IncrementalSVDD
from tests import streams


@pytest.mark.parametrize("feature_count", [1, 3, 10])
@pytest.mark.parametrize("shift", [8, 1000, 1e9])
def test_level_shift_alerts_immediately_then_is_adopted(rng, feature_count, shift):
    model = streams.fit_model(streams.make_gaussian(rng, 5000, feature_count))
    X_shifted = streams.make_gaussian(rng, 20_000, feature_count)
    X_shifted[:, 0] += shift
    is_flagged = model.score_learn_many(X_shifted[:2000]) > 0
    assert is_flagged[0]
    assert is_flagged[:450].mean() > 0.97
    assert is_flagged[520:].mean() < 0.01
    assert model.adoptions == 1
    assert model.predict_one(streams.to_dicts(X_shifted[:1] + 10 * np.eye(feature_count)[0])[0])
    assert 0.0004 < np.mean(model.score_learn_many(X_shifted[2000:]) > 0) < 0.002


def test_variance_increase_is_adopted(rng):
    model = streams.fit_model(streams.make_gaussian(rng, 5000, 3))
    is_flagged = model.score_learn_many(10 * streams.make_gaussian(rng, 5000, 3)) > 0
    assert is_flagged[:400].mean() > 0.8
    assert is_flagged[600:].mean() < 0.005


@pytest.mark.parametrize("off_noise", [0.0, 1.0])
def test_alternating_modes_are_both_learned(rng, off_noise):
    model = IncrementalSVDD()
    for _ in range(4):
        on_scores = model.score_learn_many(100 + streams.make_gaussian(rng, 2000, 2))
        off_scores = model.score_learn_many(off_noise * streams.make_gaussian(rng, 2000, 2))
    assert np.mean(on_scores > 0) < 0.02
    assert np.mean(off_scores > 0) < 0.02


def test_adoption_waits_for_min_adopt_seconds(rng):
    model, rows_per_second = IncrementalSVDD(), 1000
    X = streams.make_gaussian(rng, 320 * rows_per_second, 2)
    X[10 * rows_per_second :] += 20
    is_flagged = model.score_learn_many(X, t=1.8e9 + np.arange(len(X)) / rows_per_second) > 0
    assert is_flagged[10 * rows_per_second : 309 * rows_per_second].all()
    assert is_flagged[311 * rows_per_second :].mean() < 0.01


def test_decay_follows_time_in_fast_stream(rng):
    X = streams.make_gaussian(rng, 100_000, 1) + np.linspace(0, 30, 100_000)[:, None]
    untimed_model, timed_model = streams.fit_model(X), IncrementalSVDD()
    timed_model.learn_many(X, t=np.arange(len(X)) // 1000)
    assert untimed_model.predict_one({0: 0.0})
    assert not timed_model.predict_one({0: 0.0})


def test_adoption_ignores_single_far_future_timestamp(rng):
    X = streams.make_gaussian(rng, 10_000, 2)
    X[2000:] += 20
    times = 1.8e9 + np.arange(len(X)) / 10
    times[[1000, 2600]] = 4.07e9
    is_flagged = IncrementalSVDD().score_learn_many(X, t=times) > 0
    assert is_flagged[2000:4990].all()
    assert is_flagged[5020:].mean() < 0.01


def test_freeze_prevents_adoption(rng):
    model = streams.fit_model(streams.make_gaussian(rng, 2000, 3))
    model.freeze()
    shifted = streams.make_gaussian(rng, 2000, 3) + 20
    assert (model.score_learn_many(shifted) > 0).all()
    assert (streams.score_then_learn(model, streams.to_dicts(shifted)) > 0).all()
    model.unfreeze()
    model.learn_many(shifted)
    assert model.adoptions == 1


@pytest.mark.parametrize("training_rows", [600, 5000])
@pytest.mark.parametrize(("feature_count", "magnitude"), [(1, 6), (2, 6), (10, 8), (3, 1e6)])
def test_burst_is_flagged_throughout_and_on_repeat(rng, training_rows, feature_count, magnitude):
    model = streams.fit_model(streams.make_gaussian(rng, training_rows, feature_count))
    for _ in range(2):
        burst = magnitude * np.eye(feature_count)[0] + 0.01 * streams.make_gaussian(
            rng, 200, feature_count
        )
        assert (model.score_learn_many(burst) > 0).all()
        assert (
            np.mean(model.score_learn_many(streams.make_gaussian(rng, 1000, feature_count)) > 0)
            < 0.015
        )


@pytest.mark.parametrize("training_rows", [500, 2000, 5000])
@pytest.mark.parametrize("seed", range(5))
def test_burst_is_flagged_in_long_tailed_feature(training_rows, seed):
    rng = np.random.default_rng(seed)
    model = streams.fit_model(streams.make_skewed(rng, training_rows, 1))
    for _ in range(2):
        assert (model.score_learn_many(1e6 + streams.make_gaussian(rng, 200, 1)) > 0).all()
        model.learn_many(streams.make_skewed(rng, 1000, 1))


def test_burst_inside_ring_is_flagged_throughout_and_on_repeat(rng):
    model = streams.fit_model(streams.make_ring(rng, 3000))
    for _ in range(2):
        assert (model.score_learn_many(0.01 * streams.make_gaussian(rng, 200, 2)) > 0).all()
        model.learn_many(streams.make_ring(rng, 1000))


@pytest.mark.parametrize("gap", [1, 2])
def test_adjacent_spikes_are_both_flagged(rng, gap):
    X = streams.make_gaussian(rng, 1000, 3)
    X[[900, 900 + gap]] = [7, 0, 0]
    assert (IncrementalSVDD().score_learn_many(X)[[900, 900 + gap]] > 0).all()


def test_recurring_burst_becomes_normal(rng):
    model = streams.fit_model(streams.make_gaussian(rng, 2000, 3))
    recalls = []
    for _ in range(30):
        recalls.append(np.mean(model.score_learn_many(streams.make_gaussian(rng, 50, 3) + 10) > 0))
        model.learn_many(streams.make_gaussian(rng, 350, 3))
    assert min(recalls[:4]) == 1
    assert np.mean(recalls[-5:]) < 0.05


def test_warm_up_flags_nothing_and_ends_after_200_samples(rng):
    model = IncrementalSVDD()
    for x in streams.to_dicts(rng.standard_cauchy((200, 3))):
        assert not model.ready
        assert model.score_one(x) < 0
        assert not model.predict_one({0: 1e9})
        model.learn_one(x)
    assert model.ready


@pytest.mark.parametrize(("autocorrelation", "fault_magnitude"), [(0.7, 8), (0.9, 10)])
def test_short_training_detects_faults_in_autocorrelated_data(autocorrelation, fault_magnitude):
    recalls = []
    for rng in map(np.random.default_rng, range(10)):
        X = lfilter(
            [np.sqrt(1 - autocorrelation**2)],
            [1, -autocorrelation],
            streams.make_gaussian(rng, 900, 8),
            axis=0,
        )
        model = streams.fit_model(X[100:500])
        recalls.append(np.mean(model.score_many(X[500:] + fault_magnitude * np.eye(8)[0]) > 0))
    assert np.mean(recalls) > 0.9


def test_short_training_detects_faults_in_random_walks():
    false_alarm_rates, recalls = [], []
    for rng in map(np.random.default_rng, range(20)):
        X = 0.3 * streams.make_gaussian(rng, 1000, 6)
        X[:, :4] += np.cumsum(0.05 * streams.make_gaussian(rng, 1000, 4), axis=0)
        model, faults = streams.fit_model(X[:400]), X[400:].copy()
        faults[:300, 0] += 10
        faults[300:, 5] += 4
        false_alarm_rates.append(np.mean(model.score_many(X[400:]) > 0))
        recalls.append(np.mean(model.score_many(faults) > 0))
    assert np.mean(false_alarm_rates) < 0.1
    assert np.mean(recalls) > 0.9
