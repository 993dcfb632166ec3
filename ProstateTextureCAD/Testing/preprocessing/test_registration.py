import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from prostate_cad.preprocessing.registration import compute_edge_field, register_edges
from prostate_cad.volume import Grid, Volume
from support.dti import build_transform, transform_volume

GRID = Grid.create_axial((16, 64, 64), (3, 1.6, 1.6), (-50.4, -50.4, -22.5))
POINTS = np.array([[20.0, 0, 0, 1], [0, 20, 0, 1], [-15, -15, 10, 1]]).T


def create_texture(seed):
    noise = np.random.default_rng(seed).normal(size=GRID.shape).astype(np.float32)
    return Volume(ndimage.gaussian_filter(noise, 3 / GRID.spacing_mm), GRID)


def register(moving, motion):
    fixed, moving = (
        compute_edge_field(image, np.ones(image.grid.shape, bool), GRID.directions)
        for image in (create_texture(0), moving)
    )
    weight = np.zeros(GRID.shape)
    weight[3:-3, 15:-15, 15:-15] = 1
    return register_edges(fixed, weight, moving, motion)


def invert_contrast():
    """The same tissue, inverted, on coarser pixels and another scale."""
    grid = Grid.create_axial((16, 50, 50), (3, 2, 2), (-49, -49, -22.5))
    return Volume(1e4 * np.exp(-3 * create_texture(0).resample_array(grid)), grid)


def measure_error_mm(alignment, applied):
    return np.linalg.norm(alignment.transform @ applied @ POINTS - POINTS, axis=0).max()


@settings(max_examples=8)
@given(st.tuples(*[st.floats(-10, 10)] * 3))
def test_a_shift_is_recovered_across_contrasts(shift_mm):
    applied = build_transform(0, shift_mm)
    assert (
        measure_error_mm(
            register(transform_volume(invert_contrast(), applied), "translation"), applied
        )
        < 0.15
    )


@pytest.mark.parametrize(
    ("motion", "applied"),
    [
        ("rigid", build_transform(5, (2, -3, 1))),
        ("affine", build_transform(-3, (2, 1, -3), (1, 1.08, 1))),
    ],
)
def test_recovers_rotation_and_strain(motion, applied):
    moving = transform_volume(invert_contrast(), applied)
    assert measure_error_mm(register(moving, "translation"), applied) > 1.5
    assert measure_error_mm(register(moving, motion), applied) < 0.5


@pytest.mark.parametrize(
    "moving",
    [
        create_texture(1),
        Volume(np.ones(GRID.shape, np.float32), GRID),
        transform_volume(create_texture(0), build_transform(0, 500)),
    ],
    ids=["other tissue", "flat", "far away"],
)
def test_unrelated_images_give_the_identity(moving):
    alignment = register(moving, "affine")
    assert not alignment.succeeded
    np.testing.assert_array_equal(alignment.transform, np.eye(4))
