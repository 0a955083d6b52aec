"""Measure ranking accuracy against River, PySAD and Random Cut Forest (needs a JDK and Maven).

The data are ADBench's tables, and generated clusters. Rows come in a fixed random order, at most
20,000 of them (all of smtp). Each is scored and then learned: always (mixed), or only if it is
normal (clean). The first 256 scores are excluded.
"""

import argparse
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from river import anomaly, preprocessing
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import forest
from benchmarks.harness import Mask, Rows, print_table, to_dicts
from benchmarks.library.peers import make_half_space_trees, make_linear_svm
from stream_occ import IncrementalSVDD
from tests import streams

MAX_ROWS = 20_000
UNTRUNCATED_TABLES = {"smtp"}  # it has only 30 anomalies in 95,156 rows
WARM_UP_ROWS = 256
DISTRIBUTIONS = {
    "gaussian": streams.make_gaussian,
    "clustered": streams.make_clustered,
    "correlated": streams.make_correlated,
    "skewed": streams.make_skewed,
}

# Takes the rows and a mask of those to learn, and returns a score for each row.
Scorer = Callable[[Rows, Mask], Any]


class LabeledRows(NamedTuple):
    """The rows of a stream in order, and a mask of its anomalies."""

    rows: Rows
    is_anomaly: Mask


class Accuracy(NamedTuple):
    """The ranking metrics of one detector."""

    roc_auc: float
    average_precision: float


def score_with_river(make_model: Callable[[], Any], rows: Rows, is_learned: Mask) -> list[float]:
    """Score each of `rows` with `make_model()`, and then learn it where `is_learned` is true."""
    model, scores = make_model(), []
    for record, should_learn in zip(to_dicts(rows), is_learned, strict=True):
        scores.append(model.score_one(record))
        if should_learn:
            model.learn_one(record)
    return scores


def score_with_scaled_forest(rows: Rows, is_learned: Mask) -> Rows:
    """Run Random Cut Forest on the running z-scores of `rows`, learning where `is_learned`."""
    scaler, scaled_rows = preprocessing.StandardScaler(), []
    for record, should_learn in zip(to_dicts(rows), is_learned, strict=True):
        scaled_rows.append(list(scaler.transform_one(record).values()))
        if should_learn:
            scaler.learn_one(record)
    return forest.score_rows(np.array(scaled_rows), is_learned)


def score_with_rs_hash(rows: Rows, is_learned: Mask) -> list[float]:
    """Run RS-Hash on `rows`, given their true feature ranges, learning where `is_learned`."""
    from pysad.models import RSHash  # only the `bench` extra installs it

    model = RSHash(rows.min(axis=0), rows.max(axis=0), random_state=0)
    return [
        model.fit_score_partial(row) if should_learn else model.score_partial(row)
        for row, should_learn in zip(rows, is_learned, strict=True)
    ]


def make_scaled_scorer(make_model: Callable[[], Any]) -> Scorer:
    """Return a scorer for the pipeline `StandardScaler() | make_model()`."""
    return partial(score_with_river, lambda: preprocessing.StandardScaler() | make_model())


STREAM_OCC = "stream-occ"
SLOW_PEER = "LocalOutlierFactor"
SCORERS: dict[str, Scorer] = {
    STREAM_OCC: partial(score_with_river, IncrementalSVDD),
    "Random Cut Forest": forest.score_rows,
    "the same, scaled": score_with_scaled_forest,
    "HalfSpaceTrees": partial(score_with_river, make_half_space_trees),
    "LODA": make_scaled_scorer(partial(anomaly.LODA, seed=0)),
    "OneClassSVM": partial(score_with_river, make_linear_svm),
    "RS-Hash": score_with_rs_hash,
    SLOW_PEER: make_scaled_scorer(anomaly.LocalOutlierFactor),
}


def load_tables(directory: Path) -> dict[str, LabeledRows]:
    """Load, shuffle and truncate each .npz file in `directory`, keyed by its stem.

    Raises FileNotFoundError if there is none.
    """
    tables = {}
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as arrays:
            rows, labels = arrays["X"], arrays["y"]
        order = np.random.RandomState(0).permutation(len(labels))
        if path.stem not in UNTRUNCATED_TABLES:
            order = order[:MAX_ROWS]
        tables[path.stem] = LabeledRows(rows[order].astype(float), labels[order] == 1)
    if not tables:
        raise FileNotFoundError(f"{directory} contains no .npz file")
    return tables


def make_cluster_streams(make_rows: Callable[..., Rows], frequency: float) -> Iterator[LabeledRows]:
    """Yield streams from `make_rows` in which a fraction `frequency` is an anomalous cluster."""
    for seed, (feature_count, scale) in enumerate(itertools.product([2, 5, 20], [0.02, 0.3, 1])):
        rng = np.random.default_rng(seed)
        rows = make_rows(rng, 3000, feature_count)
        yield LabeledRows(*streams.add_anomaly_cluster(rng, rows, frequency, scale))


def evaluate_table(table: LabeledRows, *, clean: bool, detector: str = STREAM_OCC) -> Accuracy:
    """Return the accuracy of `detector` on `table`. With `clean`, anomalies are not learned."""
    scores = SCORERS[detector](table.rows, ~(table.is_anomaly & clean))[WARM_UP_ROWS:]
    labels = table.is_anomaly[WARM_UP_ROWS:]
    return Accuracy(roc_auc_score(labels, scores), average_precision_score(labels, scores))


def evaluate_directory(directory: Path, *, clean: bool) -> dict[str, Accuracy]:
    """Return stream-occ's accuracy on each table in `directory`. No peer is run.

    With `clean`, anomalies are not learned.
    """
    tables = load_tables(directory)
    return {name: evaluate_table(table, clean=clean) for name, table in tables.items()}


def compute_mean(accuracies: Iterable[Accuracy]) -> Accuracy:
    """Return the unweighted mean of each metric over `accuracies`."""
    return Accuracy(*np.mean(list(accuracies), axis=0).tolist())


def _format_means(results: Sequence[Sequence[Accuracy]]) -> list[str]:
    """Format each detector's mean over `results`, in bold where it exceeds the first detector's."""
    means = np.mean(results, axis=0).round(3)
    return [
        " / ".join(
            f"**{value:.3f}**" if value > baseline else f"{value:.3f}"
            for value, baseline in zip(detector_means, means[0], strict=True)
        )
        for detector_means in means
    ]


def _evaluate_detectors(
    detectors: Sequence[str], table: LabeledRows, *, clean: bool
) -> list[Accuracy]:
    return [evaluate_table(table, clean=clean, detector=detector) for detector in detectors]


def _report_tables(
    detectors: Sequence[str], groups: Mapping[str, Mapping[str, LabeledRows]], *, clean: bool
) -> Iterator[list[str]]:
    """Yield a row for each table, a mean for each of `groups`, and the mean of several groups."""
    all_results = []
    for group, tables in groups.items():
        results = [_evaluate_detectors(detectors, table, clean=clean) for table in tables.values()]
        for name, result in zip(tables, results, strict=True):
            yield [name, *_format_means([result])]
        yield [f"mean of {len(results)} {group} sets", *_format_means(results)]
        all_results += results
    if len(groups) > 1:
        yield [f"mean of all {len(all_results)}", *_format_means(all_results)]


def _report_clusters(detectors: Sequence[str]) -> Iterator[list[str]]:
    for name, frequency in itertools.product(DISTRIBUTIONS, [0.01, 0.05]):
        tables = make_cluster_streams(DISTRIBUTIONS[name], frequency)
        results = [_evaluate_detectors(detectors, table, clean=False) for table in tables]
        yield [name, f"{frequency:.0%}", *_format_means(results)]


def main(argv: Sequence[str] | None = None) -> None:
    """Print the accuracy tables for the command-line arguments `argv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains .npz files with arrays X and y")
    parser.add_argument(
        "--validation", type=Path, metavar="DIRECTORY", help="more tables, with their own mean"
    )
    peer_options = parser.add_mutually_exclusive_group()
    peer_options.add_argument("--slow", action="store_true", help=f"also run {SLOW_PEER} (hours)")
    peer_options.add_argument("--no-peers", action="store_true", help=f"run only {STREAM_OCC}")
    arguments = parser.parse_args(argv)
    detectors = [name for name in SCORERS if arguments.slow or name != SLOW_PEER]
    if arguments.no_peers:
        detectors = [STREAM_OCC]
    try:
        groups = {"tuning": load_tables(arguments.directory)}
        if arguments.validation:
            groups["validation"] = load_tables(arguments.validation)
    except FileNotFoundError as error:
        parser.error(str(error))
    for mode in ("mixed", "clean"):
        print_table(
            f"AUC / average precision, {mode}",
            ["data", *detectors],
            _report_tables(detectors, groups, clean=mode == "clean"),
        )
    print_table(
        "AUC / average precision, with a cluster of anomalies in a mixed stream",
        ["normal data", "cluster", *detectors],
        _report_clusters(detectors),
    )


if __name__ == "__main__":
    main()
