import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from prostate_cad.volume import Grid, Volume, compute_dice
from support.studies import ORIENTATIONS, reorder_axes


def create_oblique_volume(shape=(5, 6, 7), degrees=(15, -8, 20)):
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    grid = Grid.create_axial(shape, (3, 0.6, 0.9), (10, -20, 5)).apply_transform(transform)
    return Volume(np.random.default_rng(0).random(shape, np.float32), grid)


def test_positions_match_simpleitk():
    volume = create_oblique_volume()
    image = volume.to_sitk()
    assert image.TransformIndexToPhysicalPoint((3, 2, 1)) == pytest.approx(
        volume.grid.to_lps((1, 2, 3))
    )
    assert np.allclose(Volume.from_sitk(image).grid.affine, volume.grid.affine)


@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS)
def test_reorients_every_storage_order_to_lps(order, flips):
    volume = create_oblique_volume()
    stored = reorder_axes(volume, order, flips)
    expected = sitk.GetArrayFromImage(sitk.DICOMOrient(stored.to_sitk(), "LPS"))
    assert np.array_equal(stored.reorient_to_lps().array, expected)
    assert np.allclose(stored.reorient_to_lps().grid.affine, volume.grid.affine)
    assert np.array_equal(volume.resample_array(stored.grid), stored.array)


@given(st.tuples(*[st.integers(-9, 9)] * 3), st.sampled_from(ORIENTATIONS), st.booleans())
def test_cropping_and_padding_match_simpleitk(start, orientation, extend):
    volume = create_oblique_volume()
    grid = volume.grid.crop(tuple(slice(first, first + 6) for first in start))
    target = reorder_axes(Volume(np.zeros(grid.shape, np.float32), grid), *orientation)
    expected = sitk.Resample(
        volume.to_sitk(),
        target.to_sitk(),
        interpolator=sitk.sitkNearestNeighbor,
        useNearestNeighborExtrapolator=extend,
    )
    assert np.allclose(
        volume.resample_array(target.grid, extend=extend), sitk.GetArrayFromImage(expected)
    )


def test_resamples_linear_field_exactly():
    def compute_field(grid):
        return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)) @ [1.0, -2.0, 0.5]

    source = Grid.create_axial((30, 120, 120), (2, 0.5, 0.5), (-20, -40, -20))
    target = create_oblique_volume((3, 5, 5)).grid
    assert np.allclose(
        Volume(compute_field(source), source).resample_array(target),
        compute_field(target),
        atol=1e-3,
    )


def test_downsampling_applies_anti_aliasing():
    stripes = Volume(
        np.indices((1, 60, 60))[2] % 2.0, Grid.create_axial((1, 60, 60), (3, 0.3, 0.3))
    )
    coarse = Grid.create_axial((1, 8, 8), (3, 1.2, 1.2), (3, 3, 0))
    assert np.allclose(stripes.resample_array(coarse), 0.5, atol=0.02)


def test_compute_dice():
    assert compute_dice(np.array([1, 1, 0], bool), np.array([0, 1, 1], bool)) == 0.5
    assert compute_dice(np.zeros(2, bool), np.zeros(2, bool)) is None
