"""What every family of maps promises."""

import numpy as np
import pytest
from scipy import ndimage

from prostate_cad import features
from prostate_cad.common.errors import InputError

WINDOWED = ["first_order_maps", "glcm_maps", "directional_glcm_maps"]
FAMILIES = [*WINDOWED, "edge_maps", "gradient_maps", "gabor_maps", "kirsch_maps"]

RNG = np.random.default_rng(0)
IMAGE = np.rint(ndimage.gaussian_filter(RNG.normal(500, 400, (4, 70, 80)), 1)).astype(np.float32)
MASK = ndimage.gaussian_filter(RNG.normal(size=IMAGE.shape), 2) > -0.05


@pytest.fixture(params=FAMILIES)
def maps(request):
    return getattr(features, request.param)


def assert_maps_identical(actual, expected):
    assert list(actual) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values, name)


def test_values_are_independent_of_mask(maps):
    dense = maps(IMAGE, np.ones(IMAGE.shape, bool))
    isolated_mask = np.zeros(IMAGE.shape, bool)
    isolated_mask[1, 30:40, 30:45] = True
    for mask in (MASK, isolated_mask, IMAGE % 37 == 0):
        assert_maps_identical(
            maps(IMAGE, mask), {name: dense[name][mask.ravel()] for name in dense}
        )


def test_values_are_independent_of_thread_count(maps, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    single = maps(IMAGE, MASK)
    for threads in ("2", "5"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        assert_maps_identical(maps(IMAGE, MASK), single)


def test_values_are_independent_of_feature_selection(maps):
    full_mask = maps(IMAGE[:1], MASK[:1])
    for name, values in full_mask.items():
        assert_maps_identical(maps(IMAGE[:1], MASK[:1], features=[name]), {name: values})
    reversed_strides = list(full_mask)[::-1]
    assert list(maps(IMAGE[:1], MASK[:1], features=reversed_strides * 2)) == reversed_strides
    assert maps(IMAGE, MASK, features=[]) == {}


def test_values_are_independent_of_memory_layout(maps):
    expected = maps(IMAGE, MASK)
    read_only = IMAGE.copy()
    read_only.flags.writeable = False
    assert_maps_identical(maps(read_only, MASK * np.uint8(7)), expected)
    assert_maps_identical(
        maps(np.asfortranarray(IMAGE, ">i2"), np.asfortranarray(MASK, float)), expected
    )
    double_precision = maps(IMAGE.astype(float), MASK)
    assert_maps_identical(
        {name: values.astype(np.float32) for name, values in double_precision.items()}, expected
    )


@pytest.mark.parametrize("family", [*WINDOWED, "edge_maps"])
def test_fixed_value_range_ignores_distant_voxels(family):
    maps, outlier_image, mask = getattr(features, family), IMAGE.copy(), MASK.copy()
    outlier_image[0], mask[0] = 1e6, False
    fixed = {"value_range": (300, 700)}
    assert_maps_identical(maps(outlier_image, mask, **fixed), maps(IMAGE, mask, **fixed))


def test_empty_mask_gives_empty_maps(maps):
    assert {values.shape for values in maps(IMAGE, np.zeros(IMAGE.shape, bool)).values()} == {(0,)}


def test_single_voxel_gives_finite_values(maps):
    assert np.isfinite(list(maps(np.zeros((1, 1, 1)), np.ones((1, 1, 1))).values())).all()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"mask": MASK[1:]}, "shape"),
        ({"image": IMAGE[0], "mask": MASK[0]}, "slice, row, column"),
        ({"image": IMAGE[:0], "mask": MASK[:0]}, "slice, row, column"),
        ({"image": np.where(MASK, IMAGE, np.nan)}, "NaN"),
        ({"image": np.where(MASK, np.inf, IMAGE)}, "infinite"),
        ({"image": IMAGE * 1j}, "real numeric"),
        ({"mask": np.where(MASK, 1, np.nan)}, "NaN"),
        ({"features": ["sparkle"]}, "no feature 'sparkle'"),
    ],
)
def test_invalid_arrays_and_names_raise(maps, arguments, message):
    with pytest.raises(InputError, match=message):
        maps(**{"image": IMAGE, "mask": MASK} | arguments)


@pytest.mark.parametrize("family", WINDOWED)
def test_invalid_settings_raise(family):
    invalid_value = {
        "window": [8, 1, -3, 53, 9.0, None],
        "levels": [1, 257, 2.5],
        "value_range": [(1, 1), (2, 1), (0, np.nan), (-np.inf, 0), (1, 2, 3), 5],
    }
    for setting, values in invalid_value.items():
        for value in values:
            with pytest.raises(InputError, match=setting):
                getattr(features, family)(IMAGE, MASK, **{setting: value})
