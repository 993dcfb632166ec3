import numpy as np
import pytest

from prostate_cad.features.echo import equalise_histogram, find_field_of_view
from prostate_cad.features.shape.ellipse import compute_ellipse_deviation, compute_region_features

ROWS, COLUMNS = np.mgrid[-60:61, -60:61]
RADIUS, ANGLE = np.hypot(ROWS, COLUMNS), np.arctan2(ROWS, COLUMNS)


def test_equalisation_matches_cumulative_histogram():
    rng = np.random.default_rng(0)
    frame, field = rng.poisson(20, (40, 50)).astype(float), rng.random((40, 50)) < 0.7
    ranks = (frame[field] <= frame[..., None]).sum(axis=-1)
    np.testing.assert_array_equal(equalise_histogram(frame, field), 255 * ranks // field.sum())
    np.testing.assert_array_equal(
        equalise_histogram(3 * frame**2, field), equalise_histogram(frame, field)
    )


def test_field_of_view_includes_anechoic_regions():
    fan = (RADIUS < 58) & (np.abs(ANGLE - np.pi / 2) < 0.7)
    cyst = np.hypot(ROWS - 35, COLUMNS) < 8
    field = find_field_of_view(np.random.default_rng(0).uniform(1, 255, fan.shape) * (fan & ~cyst))
    assert np.mean(field != fan) < 0.001
    assert field[cyst].all()
    assert not find_field_of_view(np.zeros((9, 9))).any()


@pytest.mark.parametrize("rotation", [0, 0.5, 1.2, 2.4])
@pytest.mark.parametrize("axes", [(50, 50), (50, 20), (14, 9)])
def test_ellipse_has_zero_deviation(rotation, axes):
    along, across = RADIUS * np.cos(ANGLE - rotation), RADIUS * np.sin(ANGLE - rotation)
    assert compute_ellipse_deviation(np.hypot(along / axes[0], across / axes[1]) <= 1) < 0.06


@pytest.mark.parametrize("depth", [0.1, 0.3])
def test_lobed_shape_deviation_matches_integral(depth):
    # Tips lie on both axes, so the ellipse is the circle through them.
    lobed = 40 * (1 + depth * np.cos(8 * ANGLE)) >= RADIUS
    assert compute_ellipse_deviation(lobed) == pytest.approx(depth / (1 + depth), abs=0.025)


def test_location_is_relative_and_symmetric():
    regions, frame = np.zeros((100, 100), int), np.zeros((100, 100), bool)
    frame[20:, 10:90] = True
    regions[78:82, 28:32], regions[78:82, 68:72], regions[20, 49:51] = 1, 2, 3
    values = compute_region_features(regions, frame)
    np.testing.assert_allclose(values[:, :2], [[0.75, 0.5], [0.75, 0.5], [0, 0]], atol=0.01)
    assert np.isfinite(values).all()
