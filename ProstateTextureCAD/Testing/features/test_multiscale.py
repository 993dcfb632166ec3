import numpy as np
import pytest

from prostate_cad.features.brightness import REFERENCE_ADC, estimate_adc_scale
from prostate_cad.features.multiscale import compute_contrast_maps, compute_position_maps

SPACING_MM = np.array([3.0, 1.5, 1.5])
Z, Y, X = (np.indices((25, 61, 61)).T - (12, 30, 30)).T * SPACING_MM[:, None, None, None]
GLAND = np.sqrt(X**2 + Y**2 + Z**2) < 20
PZ = GLAND & (Y > 8)


def test_dark_spot_is_asymmetric_and_curved_as_its_formula_says():
    image = -np.exp(-((X - 12) ** 2 + Y**2) / (2 * 5**2))
    maps = compute_contrast_maps(image, GLAND, PZ, SPACING_MM)
    spot, opposite = (12, 30, 38), (12, 30, 22)
    assert maps["asymmetry_2mm"][spot] == pytest.approx(-maps["asymmetry_2mm"][opposite])
    assert maps["mean_1mm"][spot] == pytest.approx(-25 / (25 + 1.2**2), abs=0.01)
    curvature = 25 / (25 + 2.4**2) ** 2
    assert maps["min_curvature"][spot] == pytest.approx(curvature, rel=0.1)


def test_position_does_not_depend_on_the_field_of_view():
    box = np.s_[3:, 10:, :50]
    whole = compute_position_maps(GLAND, PZ, SPACING_MM)
    for name, image in compute_position_maps(GLAND[box], PZ[box], SPACING_MM).items():
        np.testing.assert_allclose(image[GLAND[box]], whole[name][GLAND], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("scanner_factor", [0.7, 1.9])
@pytest.mark.parametrize(("gland_adc", "tolerance"), [(REFERENCE_ADC, 1e-6), (750, 0.05)])
def test_adc_scale_follows_the_scanner_and_not_a_gland_full_of_tumour(
    scanner_factor, gland_adc, tolerance
):
    adc = scanner_factor * np.where(GLAND, gland_adc, np.where(Z > 20, 2900, 1300))
    scale = estimate_adc_scale(adc, adc > 0, GLAND, SPACING_MM)
    assert scale * scanner_factor == pytest.approx(1, abs=tolerance)
