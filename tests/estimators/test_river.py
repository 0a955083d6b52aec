"""The estimators' River interface."""

import datetime
import itertools
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import anomaly, checks, compose, datasets, evaluate, metrics, preprocessing

from stream_occ import IncrementalOneClassSVM, IncrementalSVDD
from tests import streams

ESTIMATOR_CLASSES = [IncrementalSVDD, IncrementalOneClassSVM]


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_river_check_estimator_passes(estimator_class, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # bundled, so no download
    assert not estimator_class()._unit_test_skips()
    checks.check_estimator(estimator_class())


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_progressive_val_score_of_pipeline(estimator_class):
    model = compose.Discard("f4") | preprocessing.StandardScaler() | estimator_class()
    auc = evaluate.progressive_val_score(datasets.Shuttle().take(5000), model, metrics.ROCAUC())
    assert auc.get() > 0.9


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize(
    "make_filter",
    [lambda m: anomaly.ThresholdFilter(m, threshold=0), lambda m: anomaly.QuantileFilter(m, 0.99)],
)
def test_anomaly_filter_allows_warm_up_and_flags_outliers(rng, estimator_class, make_filter):
    filtered_model = make_filter(estimator_class())
    for x in streams.to_dicts(streams.make_gaussian(rng, 1000, 3)):
        filtered_model.learn_one(x)
    assert filtered_model.classify(filtered_model.score_one({0: 9, 1: 0, 2: 0}))
    assert not filtered_model.classify(filtered_model.score_one({0: 0, 1: 0, 2: 0}))


@pytest.fixture
def records(rng):
    """Records with missing values, categories, a late feature, spikes and a level shift."""
    samples = []
    for index, (a, b, c) in enumerate(rng.normal(size=(2500, 3)).tolist()):
        x = {"a": a + 30 * (index > 1500), "b": b + 20 * (index % 300 == 0), "up": bool(c > 0)}
        x |= {"kind": f"k{rng.integers(3)}", "late": c if index > 700 else None}
        samples.append({name: value for name, value in x.items() if rng.random() > 0.03})
    return samples


@pytest.mark.parametrize(
    "make_frame", [pd.DataFrame, lambda rows: pl.DataFrame(rows, infer_schema_length=None)]
)
@pytest.mark.parametrize("seed", range(3))
def test_batch_methods_equal_single_record_methods(records, make_frame, seed):
    record_model, batch_model, learning_model = (
        IncrementalSVDD(),
        IncrementalSVDD(),
        IncrementalSVDD(),
    )
    expected, scores = streams.score_then_learn(record_model, records), []
    boundaries = np.sort(np.random.default_rng(seed).choice(len(records), 4**seed, replace=False))
    for start, end in zip([0, *boundaries], [*boundaries, len(records)], strict=True):
        scores.extend(batch_model.score_learn_many(make_frame(records[start:end])))
        learning_model.learn_many(make_frame(records[start:end]))
    assert record_model.adoptions == 1
    assert np.array_equal(scores, expected)
    assert (
        batch_model._detector.to_state()
        == learning_model._detector.to_state()
        == record_model._detector.to_state()
    )
    assert list(batch_model.score_many(make_frame(records))) == [
        record_model.score_one(x) for x in records
    ]


def test_arrays_and_frames_give_equal_scores_in_native_type(rng):
    X = streams.make_gaussian(rng, 600, 12).astype(np.float32)
    names = [f"x{i}" for i in range(12)]
    expected = IncrementalSVDD().score_learn_many(X)
    read_only = np.asfortranarray(X, float)
    read_only.flags.writeable = False
    from_pandas = IncrementalSVDD().score_learn_many(
        pd.DataFrame(X, columns=names, index=range(5, 605)).astype({"x3": "Float64"})
    )
    from_polars = IncrementalSVDD().score_learn_many(pl.DataFrame(X, schema=names))
    assert isinstance(expected, np.ndarray)
    assert isinstance(from_polars, pl.Series)
    assert list(from_pandas.index) == list(range(5, 605))
    for scores in (from_pandas, from_polars, IncrementalSVDD().score_learn_many(read_only)):
        assert np.array_equal(scores, expected)
    assert len(IncrementalSVDD().score_learn_many(X[:0])) == 0


def test_learn_many_accepts_seconds_and_datetimes(rng):
    X = streams.make_gaussian(rng, 1500, 2)
    timestamps = pd.date_range("2027-01-02", periods=len(X), freq="100ms")
    record_model = IncrementalSVDD()
    for x, timestamp in zip(streams.to_dicts(X), timestamps.to_pydatetime(), strict=True):
        record_model.learn_one(x, t=timestamp)
    seconds = [m.replace(tzinfo=datetime.UTC).timestamp() for m in timestamps.to_pydatetime()]
    for t in (timestamps, seconds, pd.Series(timestamps.tz_localize("UTC")), pl.Series(timestamps)):
        batch_model = IncrementalSVDD()
        batch_model.learn_many(X, t=t)
        assert batch_model.score_many(X) == pytest.approx(record_model.score_many(X), rel=1e-4)
    assert streams.fit_model(X).score_many(X) != pytest.approx(record_model.score_many(X), rel=1e-4)


def test_scoring_and_explaining_do_not_mutate_model(records):
    learning_model, queried_model = IncrementalSVDD(), IncrementalSVDD()
    for index, x in enumerate(records):
        queried_model.score_one({"a": 1e9, "kind": "other", "unknown": 1})
        if index % 50 == 0:
            snapshot = pickle.dumps(queried_model)
            queried_model.explain_one(x)
            queried_model.score_many(pd.DataFrame(records[:5]))
            queried_model.spheres[0].distance(x)
            assert pickle.dumps(queried_model) == snapshot
        learning_model.learn_one(x)
        queried_model.learn_one(x)
    assert learning_model._detector.to_state() == queried_model._detector.to_state()


@pytest.mark.parametrize(
    "interleaved_call",
    [
        lambda model, x, other: model.learn_one(x),
        lambda model, x, other: model.learn_many(np.array([list(other.values())])),
        lambda model, x, other: model.score_one(other),
        lambda model, x, other: model.explain_one(other),
        lambda model, x, other: x.update(other),
        lambda model, x, other: setattr(model, "alert_rate", 0.1 if x[0] > 0 else 0.01),
    ],
)
def test_learn_one_is_independent_of_prior_scoring(rng, interleaved_call):
    scoring_model, learning_model = IncrementalSVDD(), IncrementalSVDD()
    for x, other in itertools.pairwise(streams.to_dicts(streams.make_clustered(rng, 500, 3))):
        for model in (scoring_model, learning_model):
            sample = dict(x)
            if model is scoring_model:
                model.score_one(sample)
            interleaved_call(model, sample, other)
            model.learn_one(sample)
    assert pickle.dumps(scoring_model) == pickle.dumps(learning_model)


def test_scores_are_independent_of_key_order_and_hash_seed(records):
    program = (
        "import pickle, sys; from stream_occ import IncrementalSVDD; model = IncrementalSVDD()\n"
        "for x in pickle.load(sys.stdin.buffer):\n"
        "    x = {name: x[name] for name in set(x)}\n"
        "    print(repr(model.score_one(x))); model.learn_one(x)"
    )
    expected = streams.score_then_learn(IncrementalSVDD(), records).tolist()
    for seed in ("1", "2"):
        stdout = subprocess.check_output(
            [sys.executable, "-c", program],
            input=pickle.dumps(records),
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        assert list(map(float, stdout.split())) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected_range"),
    [
        ("budget", 2, "integer of at least 8 and at most 8192"),
        ("budget", 64.5, "integer"),
        ("nu", 0, "above 0 and at most 1"),
        ("nu", "0.5", "above 0 and at most 1"),
        ("alert_rate", 5, "at most 0.25, or None"),
        ("half_life", float("nan"), "at least 10"),
        ("adopt_after", True, "integer"),
        ("gamma", -1, "above 0"),
        ("kernel", "sigmoid", "'rbf'"),
    ],
)
def test_invalid_parameter_error_names_parameter_and_range(name, value, expected_range):
    with pytest.raises(ValueError, match=f"^{name} must be .*{expected_range}"):
        IncrementalSVDD(**{name: value})


def test_invalid_batch_raises_descriptive_error(rng):
    model = streams.fit_model(pd.DataFrame({"a": [1.0, 2.0]}))
    with pytest.raises(ValueError, match="keep to arrays or to named columns"):
        model.score_many(np.zeros((3, 1)))
    with pytest.raises(ValueError, match="two dimensions"):
        model.score_many(np.zeros(3))
    with pytest.raises(ValueError, match="not a list"):
        model.score_many([{"a": 1}])
    with pytest.raises(ValueError, match="one time for each of the 1 rows"):
        model.learn_many(pd.DataFrame({"a": [1.0]}), t=[1, 2])
    with pytest.raises(AttributeError, match="nu is read-only"):
        model.nu = 0.2


def test_estimator_import_loads_no_service_modules():
    program = "import sys; from stream_occ import IncrementalSVDD; print(*sys.modules)"
    loaded_modules = set(
        subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )
    assert not loaded_modules & {"kafka", "prometheus_client", "matplotlib", "pyarrow", "pydantic"}
