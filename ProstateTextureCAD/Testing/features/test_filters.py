import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage
from skimage import filters

from prostate_cad.features import gabor_maps, gradient_maps, kirsch_maps
from support.texture import extract_windows, generate_images_and_masks


def assert_close(values, expected):
    np.testing.assert_allclose(values, expected, 1e-9, 1e-8)


@given(generate_images_and_masks(20))
def test_gradients_match_scipy_and_finite_differences(inputs):
    image, mask = inputs
    maps = gradient_maps(image, mask)
    (nw, n, ne), (w, centre, e), (sw, s, se) = extract_windows(image, mask, 3).transpose(1, 2, 0)
    along = {"central": ((e - w) / 2, (s - n) / 2), "intermediate": (e - centre, s - centre)}
    for name, peer in (("sobel", ndimage.sobel), ("prewitt", ndimage.prewitt)):
        along[name] = [np.array([peer(plane, axis) for plane in image])[mask] for axis in (1, 0)]
    expected = {
        "sobel_diagonal": 2 * (se - nw) + s + e - n - w,
        "prewitt_diagonal": se - nw + s + e - n - w,
        "roberts_diagonal": se - centre,
        "roberts_magnitude": np.hypot(se - centre, s - e),
    }
    for name, (x, y) in along.items():
        expected |= {f"{name}_x": x, f"{name}_y": y, f"{name}_magnitude": np.hypot(x, y)}
    assert len(expected) == 16
    assert maps.keys() == expected.keys()
    for name, values in expected.items():
        assert_close(maps[name], values)

    sides = {
        "north": nw + n + ne,
        "northeast": n + ne + e,
        "east": ne + e + se,
        "southeast": e + se + s,
        "south": se + s + sw,
        "southwest": s + sw + w,
        "west": sw + w + nw,
        "northwest": w + nw + n,
    }
    ring, kirsch = sides["north"] + sides["south"] + e + w, kirsch_maps(image, mask)
    assert len(kirsch) == 8
    for point, side in sides.items():
        assert_close(kirsch[f"kirsch_{point}"], 5 * side - 3 * (ring - side))


@given(generate_images_and_masks(20))
def test_gabor_matches_scikit_image_kernels(inputs):
    image, mask = inputs
    maps = gabor_maps(image, mask)
    assert len(maps) == 12
    for name, values in maps.items():
        _, wavelength, angle = name.split("_")
        theta = -np.radians(int(angle))
        # scikit-image shortens a turned kernel; this restores three standard deviations.
        radius = 3 / max(abs(np.cos(theta)), abs(np.sin(theta)))
        weights = filters.gabor_kernel(1 / int(wavelength[:-2]), theta, n_stds=radius)
        assert_close(
            values, np.abs(np.sum(extract_windows(image, mask, len(weights)) * weights, (1, 2)))
        )


@pytest.mark.parametrize(
    "down, across, name", [(0, 1 / 5, "gabor_5px_0"), (-0.088, 0.088, "gabor_8px_45")]
)
def test_sinusoid_maximises_matching_gabor_response(down, across, name):
    _, row, column = np.indices((1, 41, 41))
    image = np.cos(2 * np.pi * (down * row + across * column))
    maps = gabor_maps(image, (row == 20) & (column == 20))
    assert max(maps, key=lambda key: maps[key][0]) == name
    assert maps[name][0] == pytest.approx(0.5, abs=0.01)
