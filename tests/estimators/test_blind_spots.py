"""No change, width or burst of categories leaves the model blind."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from stream_occ import IncrementalSVDD
from tests import streams


def make_status_samples(rng, statuses):
    return [{"status": status, "value": rng.normal()} for status in statuses]


@pytest.mark.parametrize("width", [2, 10, 50])
@pytest.mark.parametrize("history", [1000, 8000])
@pytest.mark.parametrize("shift", [20, 1e6])
def test_model_is_ready_and_quiet_right_after_adoption(rng, width, history, shift):
    model, offset = streams.fit_model(rng.normal(size=(history, width))), shift * np.eye(width)[0]
    model.learn_many(rng.normal(size=(500, width)) + offset)
    assert (model.adoptions, model.ready) == (1, True)
    normal = rng.normal(size=(1000, width)) + offset
    assert np.mean(model.score_many(normal) > 0) < 0.01
    for index in (0, 1):
        assert (model.score_many(normal + 25 * np.eye(width)[index]) > 0).all()


@pytest.mark.parametrize("width", [1, 3, 20])
def test_earlier_regimes_stay_normal_and_watched_until_they_decay(rng, width):
    model, levels = IncrementalSVDD(), np.outer([0, 30, -500], np.eye(width)[0])
    for level in levels:
        model.learn_many(rng.normal(size=(3000, width)) + level)
    assert model.adoptions == 2
    for level in levels:
        normal = rng.normal(size=(1000, width)) + level
        assert np.mean(model.score_many(normal) > 0) < 0.01
        assert (model.score_many(normal - 15 * np.eye(width)[0]) > 0).all()
    assert np.mean(model.score_learn_many(rng.normal(size=(1000, width))) > 0) < 0.01
    model.learn_many(rng.normal(size=(30_000, width)))
    assert (model.score_many(rng.normal(size=(100, width)) + levels[1]) > 0).all()
    assert model.adoptions == 2


@pytest.mark.parametrize("noise", [10, 100])
def test_noisy_regime_does_not_hide_spikes_in_quiet_one(rng, noise):
    model = streams.fit_model(rng.normal(size=(3000, 3)))
    model.learn_many(rng.normal([100 * noise, 0, 0], [noise, 1, 1], (1000, 3)))
    X = rng.normal(size=(4000, 3))
    X[100::200, 0] = 25
    flagged = model.score_learn_many(X) > 0
    assert flagged[100::200].all()
    assert flagged.sum() < 40


def test_adoption_learns_samples_from_whole_alarm(rng):
    model = streams.fit_model(rng.normal(size=(3000, 2)))
    levels = np.repeat([[20, 0], [0, 20]], 250, axis=0)
    model.learn_many(rng.normal(size=(500, 2)) + levels)
    assert model.adoptions == 1
    assert np.mean(model.score_many(rng.normal(size=(500, 2)) + levels) > 0) < 0.02


def test_changed_correlation_is_adopted_once(rng):
    X = rng.normal(size=(12_000, 4))
    X[:, 1] = np.where(np.arange(len(X)) < 5000, 1, -1) * X[:, 0] + 0.1 * X[:, 1]
    model = IncrementalSVDD()
    flagged = model.score_learn_many(X) > 0
    assert flagged[5000:5400].mean() > 0.5
    assert flagged[5600:].mean() < 0.003
    assert model.adoptions == 1


def test_new_level_of_constant_feature_keeps_both_levels_exact(rng):
    X = np.c_[rng.normal(size=4000), np.repeat([18.0, 21.0], 2000)]
    model = streams.fit_model(X)
    assert [model.predict_one({0: 0, 1: level}) for level in (18, 19, 21)] == [False, True, False]


@pytest.mark.parametrize("burst_count", [1, 10])
def test_burst_of_new_categories_is_flagged_and_keeps_field_active(rng, burst_count):
    model = IncrementalSVDD()
    for burst in range(burst_count):
        streams.score_then_learn(model, make_status_samples(rng, ["ok"] * 1000))
        errors = [f"timeout after {burst}.{index} ms" for index in range(80)]
        assert (streams.score_then_learn(model, make_status_samples(rng, errors)) > 0).all()
        assert model.left_out == {}
    streams.score_then_learn(model, make_status_samples(rng, ["ok"] * 1000))
    assert model.predict_one({"status": "FAILED", "value": 0})


@pytest.mark.parametrize("seed", range(3))
def test_burst_of_new_categories_is_flagged_in_long_tailed_vocabulary(seed):
    rng, model, weights = np.random.default_rng(seed), IncrementalSVDD(), 1 / np.arange(1, 601)
    values = rng.choice(600, 12_000, p=weights / weights.sum())
    streams.score_then_learn(model, make_status_samples(rng, map(str, values)))
    burst = make_status_samples(rng, [f"error {index}" for index in range(80)])
    assert (streams.score_then_learn(model, burst)[2:] > 0).all()
    assert model.left_out == {}


def test_excluded_field_comes_back_when_it_settles(rng):
    model = IncrementalSVDD()
    streams.score_then_learn(model, make_status_samples(rng, map(str, range(5000))))
    assert list(model.left_out) == ["status"]
    scores = streams.score_then_learn(model, make_status_samples(rng, ["up", "down"] * 2000))
    assert model.left_out == {}
    assert np.mean(scores > 0) < 0.005
    assert model.predict_one({"status": "FAILED", "value": 0})


@pytest.mark.parametrize("value_count", [100, 300, 800])
def test_new_value_is_found_among_hundreds_of_settled_ones(rng, value_count):
    model, values = IncrementalSVDD(), rng.integers(value_count, size=20 * value_count)
    streams.score_then_learn(model, make_status_samples(rng, map(str, values)))
    top = model.explain_one({"status": "new", "value": 0})[0]
    assert model.predict_one({"status": "new", "value": 0})
    assert (top.feature, int(top.expected) in values) == ("status", True)
    assert not model.predict_one({"status": str(values[0]), "value": 0})


def make_one_pair(rng, row_count, width):
    X = rng.normal(size=(row_count, width))
    X[:, 7] = X[:, -3] + 0.1 * X[:, 7]
    return X


def make_all_pairs(rng, row_count, width):
    X = rng.normal(size=(row_count, width))
    X[:, : width // 2] = X[:, -(width // 2) :] + 0.1 * X[:, : width // 2]
    return X


def make_factors(rng, row_count, width):
    factors = rng.normal(size=(row_count, 5)) @ rng.normal(size=(5, width))
    return factors + 0.2 * rng.normal(size=(row_count, width))


@pytest.mark.parametrize("make_values", [make_one_pair, make_all_pairs, make_factors])
@pytest.mark.parametrize("width", [128, 129, 300, 1000])
def test_broken_correlation_is_ranked_high_at_any_width(rng, make_values, width):
    X = make_values(rng, 4000, width)
    model, test = streams.fit_model(X[:3000]), X[3000:]
    is_broken = np.arange(len(test)) % 2 == 0
    test[is_broken, 7] = rng.permutation(test[is_broken, 7])
    scores = model.score_many(test)
    assert roc_auc_score(is_broken, scores) > (0.85 if width > 128 else 0.8)
    assert np.mean(scores[~is_broken] > 0) < 0.01


def test_memory_is_linear_in_width(rng):
    sizes = [
        streams.fit_model(rng.normal(size=(10, width)))._detector.buffer.nbytes
        for width in (250, 2000)
    ]
    assert sizes[1] < 8 * sizes[0]


def test_expected_value_is_not_mean_of_two_modes(rng):
    model = IncrementalSVDD()
    for service in ["api", "batch"] * 1200:
        latency = (20 if service == "api" else 400) * rng.normal(1, 0.05)
        model.learn_one({"service": service, "latency": latency})
    x = {"service": "api", "latency": 400.0}
    assert model.predict_one(x)
    (top,) = [item for item in model.explain_one(x) if item.share > 0.1]
    assert top.expected == ("batch" if top.feature == "service" else pytest.approx(20, abs=4))


@pytest.mark.parametrize("seed", range(5))
def test_expected_value_was_observed_and_differs_from_value(seed):
    rng = np.random.default_rng(seed)
    X = streams.make_partly_discrete(rng, 3000, 12)
    X[:, 0] = rng.normal(100 * rng.integers(2, size=len(X)))
    model, test = streams.fit_model(X), X[:50].copy()
    test[np.arange(len(test)), rng.integers(12, size=len(test))] += 50
    for x in streams.to_dicts(test):
        for item in model.explain_one(x):
            assert item.expected != item.value
            assert item.share == 0 if item.expected is None else item.expected in X[:, item.feature]
