import pytest

from tests import streams


def test_explain_one_returns_tuples_with_original_feature_names(rng):
    model = streams.fit_model(streams.make_gaussian(rng, 500, 2))
    (feature, value, _, share), other = model.explain_one({0: 0.0, 1: 50.0})
    assert (feature, value, other.feature) == (1, 50.0, 0)
    assert share + other.share == pytest.approx(1)
    assert model.explain_one({}) == []
