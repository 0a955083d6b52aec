"""Each stage of the decision rule alone, against plain NumPy and SciPy."""

import ast
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from stream_occ import IncrementalSVDD
from stream_occ.core import alarm, calibration, histogram, scaling, state, tuning, whitening
from stream_occ.core.state import open_model
from stream_occ.jit.decorators import jit_entry
from tests import streams


@pytest.fixture(scope="module", autouse=True)
def probes(tmp_path_factory):
    """Entry points to internal functions. Their cache must not outlive the code under test."""

    def standardize(address, value):
        model = open_model(address)
        offset = scaling.standardize(model, 0, 0, value)
        return offset, scaling.unstandardize(model, 0, 0, offset)

    def whiten(address, vector, out, transposed_out):
        whitening.whiten(open_model(address), vector, out)
        whitening.whiten_transposed(open_model(address), vector, transposed_out)

    def fill_histogram(counts, z_scores):
        for z_score in z_scores:
            histogram.add_z_score(counts, z_score, 1)

    def query_histogram(counts, tail_mass):
        gap_bin = histogram.find_gap(counts, 2.0, 0.05 * counts.sum())
        return histogram.compute_quantile(counts, gap_bin, tail_mass), gap_bin

    def calibrate(address):
        calibration.calibrate(open_model(address))

    def update_alarm(address, is_outlier):
        model = open_model(address)
        model.counters.sample_count += 1
        alarm.update_alarm(model, is_outlier)
        return model.alarm.is_on

    functions = (standardize, whiten, fill_histogram, query_histogram, calibrate, update_alarm)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("numba.config.CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield {function.__name__: jit_entry(function) for function in functions}


def get_buffer(model):
    return model._detector.buffer


def test_tuning_has_at_most_fifty_scalar_constants():
    module = ast.parse(Path(tuning.__file__).read_text())
    names = [node.targets[0].id for node in module.body if isinstance(node, ast.Assign)]
    assert len(names) <= 50
    assert {type(getattr(tuning, name)) for name in names} == {int, float}


class TestEncoder:
    @pytest.mark.parametrize("contamination", [0, 0.03])
    def test_scale_matches_standard_deviation_of_clean_data(self, rng, contamination):
        X = rng.normal(50, 3, (20_000, 1)) + 1e6 * (rng.random((20_000, 1)) < contamination)
        buffer = get_buffer(streams.fit_model(X))
        assert buffer["coordinates"]["scale"][0] == pytest.approx(3, rel=0.2)
        assert buffer["locations"]["mean"][0, 0] == pytest.approx(50, abs=0.6)

    @pytest.mark.parametrize("distribution", [stats.cauchy, stats.lognorm(2), stats.t(2)])
    def test_heavy_tail_stays_below_spike_in_normal_feature(self, rng, probes, distribution):
        heavy = streams.fit_model(distribution.rvs(size=(20_000, 1), random_state=rng))
        normal = streams.fit_model(rng.normal(size=(20_000, 1)))
        extreme, _ = probes["standardize"](heavy._address, distribution.isf(1e-6))
        spike, _ = probes["standardize"](normal._address, 25.0)
        assert extreme < 0.7 * spike

    def test_standardize_is_monotonic_and_invertible(self, rng, probes):
        model = streams.fit_model(rng.lognormal(size=(3000, 1)))
        values = np.sinh(np.linspace(-30, 30, 201))
        offsets, restored = np.array([probes["standardize"](model._address, v) for v in values]).T
        assert (np.diff(offsets) > 0).all()
        assert restored == pytest.approx(values, rel=1e-9, abs=1e-9)

    @pytest.mark.parametrize("width", [6, state.MAX_DENSE_WIDTH + 6])
    def test_whitening_decorrelates_and_transposes(self, rng, probes, width):
        correlation = np.kron(np.eye(width // 2), [[1, 0.9], [0.9, 1]])
        model = streams.fit_model(rng.multivariate_normal(np.zeros(width), correlation, 8000))
        matrix, transposed = np.empty((2, width, width), np.float32)
        for index, unit in enumerate(np.eye(width, dtype=np.float32)):
            probes["whiten"](model._address, unit, transposed[index], matrix[index])
        assert matrix == pytest.approx(transposed.T)
        errors = np.abs(matrix @ correlation @ matrix.T - np.eye(width))
        assert errors.mean() < 0.03
        assert errors.max() < (0.1 if width == 6 else 0.6)

    def test_imputed_value_follows_correlation(self, rng):
        X = rng.multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]], 5000)
        model = streams.fit_model(X)
        model.score_one({0: 1.5})
        assert get_buffer(model)["sample"][1] == pytest.approx(1.5, abs=0.3)

    def test_category_table_grows_for_repeating_values_only(self, rng):
        model = IncrementalSVDD()
        for index in range(5000):
            model.learn_one({"id": f"id-{index}", "page": f"page-{rng.integers(300)}"})
        tables = get_buffer(model)["category_tables"]
        assert tables[["capacity", "size"]].tolist() == [(64, 64), (512, 300)]


class TestSpheres:
    def test_distances_match_definitions(self, rng):
        model = streams.fit_model(streams.make_correlated(rng, 3000, 4))
        model.score_one({0: 1.0, 1: -2.0, 2: 0.5, 3: 3.0})
        buffer = get_buffer(model)
        sample, whitened = buffer["standardized"], buffer["whitening"] @ buffer["standardized"]

        def compute_surrogate(index, points, vector, weights):
            gamma, squared = buffer["boundaries"]["gamma"][index], ((points.T - vector) ** 2).sum(1)
            mean = np.average((1 + gamma * squared / 8) ** -8.0, weights=weights)
            return math.sqrt(8 / gamma * (mean ** (-1 / 8) - 1))

        points = buffer["standardized_points"]
        expected = [
            compute_surrogate(state.NARROW, buffer["whitening"] @ points, whitened, buffer["beta"]),
            compute_surrogate(state.UNWHITENED, points, sample, buffer["weights"]),
            np.linalg.norm(whitened),
            np.linalg.norm(sample),
            np.abs(whitened).max(),
        ]
        assert buffer["distances"] == pytest.approx(expected, rel=1e-4)


class TestCalibrator:
    @pytest.mark.parametrize("probability", [0.2, 0.01, 0.001])
    def test_histogram_quantile_matches_numpy(self, rng, probes, probability):
        z_scores, counts = rng.exponential(size=100_000), np.zeros(112, np.float32)
        probes["fill_histogram"](counts, z_scores)
        quantile, _ = probes["query_histogram"](counts, probability * len(z_scores))
        assert quantile == pytest.approx(np.quantile(z_scores, 1 - probability), rel=0.02)

    @pytest.mark.parametrize(("fraction", "has_gap"), [(0, False), (0.02, True), (0.1, False)])
    def test_gap_separates_infrequent_outliers_only(self, rng, probes, fraction, has_gap):
        z_scores = rng.normal(15 * (rng.random(50_000) < fraction))
        probes["fill_histogram"](counts := np.zeros(112, np.float32), z_scores)
        quantile, gap_bin = probes["query_histogram"](counts, 50.0)
        assert (gap_bin < len(counts)) == has_gap
        assert (quantile < 4) == (fraction < 0.05)

    def test_limit_extrapolates_exponential_tail(self, rng, probes):
        model, limits = streams.fit_model(rng.normal(size=(300, 1)), alert_rate=1e-5), []
        buffer = get_buffer(model)
        for _ in range(50):
            buffer["histogram"][...] = 0
            probes["fill_histogram"](buffer["histogram"][state.BALL], rng.exponential(size=3000))
            probes["calibrate"](model._address)
            limits.append(buffer["boundaries"]["limit"][state.BALL])
        assert np.median(limits) == pytest.approx(-math.log(tuning.TARGET_FRACTION * 1e-5), rel=0.1)


class TestAlarm:
    @pytest.fixture
    def run_alarm(self, rng, probes):
        model = streams.fit_model(rng.uniform(size=(300, 1)))
        return lambda outliers: [probes["update_alarm"](model._address, bool(x)) for x in outliers]

    def test_alarm_starts_at_third_outlier_and_ends_with_hysteresis(self, run_alarm):
        assert run_alarm([1, 1, 1]) == [False, False, True]
        assert all(run_alarm([1] * 50 + [0] * 25))
        assert not run_alarm([0] * 15)[-1]

    @pytest.mark.parametrize(("rate", "min_on", "max_on"), [(0.01, 0, 0.001), (0.6, 0.99, 1)])
    def test_alarm_tells_chance_from_fault(self, rng, run_alarm, rate, min_on, max_on):
        assert min_on <= np.mean(run_alarm(rng.random(20_000) < rate)) <= max_on

    def test_candidates_sample_whole_alarm(self, rng):
        model = streams.fit_model(rng.normal(size=(1000, 1)))
        model.learn_many(1000.0 + np.arange(480)[:, None])
        counts, _ = np.histogram(get_buffer(model)["candidates"], 4, (1000, 1480))
        assert counts.min() >= 3  # of 8 expected
