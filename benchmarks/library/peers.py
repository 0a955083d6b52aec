"""Time each interface against its closest alternatives, all at their defaults."""

from typing import Any

import numpy as np
from river import anomaly, preprocessing
from sklearn.svm import OneClassSVM

from benchmarks import forest
from benchmarks.harness import (
    FEATURE_COUNT,
    Rows,
    Trial,
    make_batch_trial,
    make_chunks,
    make_normal_rows,
    make_record_trial,
    print_table,
    time_interleaved,
)
from stream_occ import IncrementalSVDD

TREES_LABEL = "River `MinMaxScaler \\| HalfSpaceTrees`"
LINEAR_SVM_LABEL = "River `StandardScaler \\| OneClassSVM`"
RECORD_LABEL = "`score_one` + `learn_one`"
BATCH_LABEL = "`score_learn_many`"
SCORE_LABEL = "`score_many`"


def make_half_space_trees() -> Any:
    """Return River's HalfSpaceTrees behind the scaler that it requires."""
    return preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)


def make_linear_svm() -> Any:
    """Return River's linear one-class SVM behind a standard scaler."""
    return preprocessing.StandardScaler() | anomaly.OneClassSVM()


def count_support_vectors(model: IncrementalSVDD) -> int:
    """Count the distinct support vectors of `model`'s spheres, which favors the peer."""
    vectors = [sphere.center.support_vectors for sphere in model.spheres]
    return len(np.unique(np.concatenate(vectors), axis=0))


def fit_svm(rows: Rows) -> Any:
    """Fit a scikit-learn OneClassSVM in which each of `rows` is a support vector."""
    # ν is a lower bound on the fraction of support vectors, so this makes every row one.
    svm = OneClassSVM(nu=1 - 0.5 / len(rows)).fit(rows)
    assert len(svm.support_) == len(rows)
    return svm


def print_report() -> None:
    """Print each interface's time, its peer's, and their ratio."""
    chunks, large_chunks = make_chunks(10_000), make_chunks(100_000)
    fitted_model = IncrementalSVDD()
    fitted_model.learn_many(chunks[0])
    support_count = count_support_vectors(fitted_model)
    libsvm_label = (
        f"scikit-learn `OneClassSVM.decision_function`, {support_count} support vectors each"
    )
    timings = time_interleaved(
        {
            RECORD_LABEL: make_record_trial(IncrementalSVDD(), chunks),
            TREES_LABEL: make_record_trial(make_half_space_trees(), chunks),
            LINEAR_SVM_LABEL: make_record_trial(make_linear_svm(), chunks),
            BATCH_LABEL: make_batch_trial(large_chunks),
            SCORE_LABEL: Trial(fitted_model.score_many, large_chunks),
            libsvm_label: Trial(
                fit_svm(make_normal_rows(support_count)).decision_function, large_chunks
            ),
        }
    )
    forest_label = f"AWS Random Cut Forest {forest.VERSION}"
    timings[forest_label] = forest.measure_microseconds_per_row()
    targets = [
        (RECORD_LABEL, TREES_LABEL, 5),
        (RECORD_LABEL, LINEAR_SVM_LABEL, 2),
        (BATCH_LABEL, TREES_LABEL, 15),
        (BATCH_LABEL, forest_label, 40),
        (SCORE_LABEL, libsvm_label, 5),
    ]
    table_rows = [
        [name, timings[name], peer, timings[peer], timings[peer] / timings[name], target]
        for name, peer, target in targets
    ]
    print_table(
        f"Against the peers, at {FEATURE_COUNT} features",
        ["interface", "µs a row", "peer", "µs a row", "times as fast", "target"],
        table_rows,
    )
