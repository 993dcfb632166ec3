import numpy as np
import pytest

from prostate_cad.common.errors import InputError
from prostate_cad.lesions.seeded import segment_from_seed
from prostate_cad.phantom import phantom


@pytest.mark.parametrize("radius_mm", [4, 7])
@pytest.mark.parametrize("has_adc", [True, False])
def test_mask_follows_synthetic_lesion(radius_mm, has_adc):
    study = phantom(lesion_radius_mm=radius_mm, pixel_mm=0.8, field_mm=80)
    expected, grid = study.lesion.array, study.t2.grid
    seed_lps_mm = grid.to_lps(np.argwhere(expected).mean(axis=0))
    mask = segment_from_seed(study.t2, study.adc if has_adc else None, study.gland, seed_lps_mm)
    actual = mask.resample_array(grid)
    assert 2 * (actual & expected).sum() / (actual.sum() + expected.sum()) > 2 / 3


def test_seed_at_corner_is_in_mask_and_seed_outside_is_rejected():
    t2 = phantom(pixel_mm=1, field_mm=80).t2
    mask = segment_from_seed(t2, None, None, t2.grid.to_lps((0, 0, 0)))
    assert mask.resample_array(t2.grid)[0, 0, 0]
    with pytest.raises(InputError, match="outside the T2"):
        segment_from_seed(t2, None, None, t2.grid.to_lps((-1, 0, 0)))
