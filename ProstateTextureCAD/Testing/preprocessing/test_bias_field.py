import numpy as np
import pytest
import SimpleITK as sitk

from prostate_cad.preprocessing.bias_field import (
    correct_bias_field,
    estimate_bias_field,
    fit_log_bias_field,
)
from prostate_cad.volume import Grid, Volume


def create_shaded_image(shape, spacing_mm):
    """Three tissues in patches, and a gain that doubles from front to back."""
    rng = np.random.default_rng(0)
    tissue = rng.choice([100.0, 250, 600], np.array(shape) // (1, 10, 10))
    tissue = np.kron(tissue, np.ones((1, 10, 10))) * rng.normal(1, 0.02, shape)
    gain = np.broadcast_to(np.geomspace(1, 2, shape[1])[:, None], shape)
    return Volume((tissue * gain).astype(np.float32), Grid.create_axial(shape, spacing_mm)), gain


def test_field_matches_itk():
    image, _ = create_shaded_image((6, 30, 20), (4, 3, 2))
    tissue = image.array > 120
    peer = sitk.N4BiasFieldCorrectionImageFilter()
    peer.SetMaximumNumberOfIterations([6, 6, 6])
    peer.Execute(image.to_sitk(), Volume(tissue, image.grid).to_sitk())
    expected = sitk.GetArrayFromImage(peer.GetLogBiasFieldAsImage(image.to_sitk()))
    ours = fit_log_bias_field(np.log(image.array), tissue, image.grid, (6, 6, 6), span_mm=0)
    assert expected.std() > 0.02
    np.testing.assert_allclose(ours, expected, atol=1e-3)


def test_a_known_gain_is_removed_at_any_intensity_scale():
    image, gain = create_shaded_image((10, 70, 70), (4, 3, 3))
    left = np.log(gain / estimate_bias_field(image).resample_array(image.grid, extend=True))
    assert left.std() < 0.25 * np.log(gain).std()
    scaled = correct_bias_field(Volume(image.array * np.float32(1e-6), image.grid))
    np.testing.assert_allclose(scaled * 1e6, correct_bias_field(image), rtol=1e-3)


@pytest.mark.parametrize("value", [0, 7])
def test_constant_image_is_unchanged(value):
    image = Volume(
        np.full((3, 80, 80), value, np.float32), Grid.create_axial((3, 80, 80), (3, 2, 2))
    )
    np.testing.assert_array_equal(correct_bias_field(image), image.array)


def test_corrects_single_slice():
    image, gain = create_shaded_image((1, 100, 100), (4, 3, 3))
    assert (
        np.log(gain / estimate_bias_field(image).resample_array(image.grid, extend=True)).std()
        < np.log(gain).std()
    )
