from dataclasses import replace

import numpy as np
import pytest

from prostate_cad.common.errors import InputError
from prostate_cad.features.diffusion.tensor import NAMES
from prostate_cad.io.diffusion_series import read_diffusion_series
from prostate_cad.io.volumes import read_volume
from prostate_cad.phantom import phantom
from prostate_cad.preprocessing import motion
from prostate_cad.preprocessing.alignment import RegistrationTarget
from prostate_cad.preprocessing.dti import compute_tensor_maps, preprocess_dti
from prostate_cad.preprocessing.grid import build_working_grid
from prostate_cad.study import Study, TensorVolume
from prostate_cad.volume import Volume
from support.dti import add_dti, build_transform, simulate_dti_series, transform_volume

STUDY = add_dti(phantom(pixel_mm=1.0, field_mm=96))
GRID = build_working_grid(STUDY, 1.0)
GLAND = STUDY.gland.resample_array(GRID)


@pytest.fixture(scope="module")
def real_study(data):
    series = read_diffusion_series(data / "dti/ProstateX-0218/dti.nii.gz")
    return series, compute_tensor_maps(Study(series.grid, dti=series))


@pytest.mark.parametrize(("name", "unit"), [("md", 1), ("fa", 1000)])
def test_md_and_fa_match_the_scanner(data, real_study, name, unit):
    actual = real_study[1][name]
    reference = read_volume(data / f"dti/ProstateX-0218/scanner_{name}.nii.gz").resample_array(
        actual.grid
    )
    valid = reference > 0
    assert np.corrcoef(actual.array[valid], reference[valid])[0, 1] > 0.99
    assert np.median(actual.array[valid] * unit / reference[valid]) == pytest.approx(1, abs=0.01)


def test_md_and_fa_match_dipy(real_study):
    dti = pytest.importorskip("dipy.reconst.dti")
    from dipy.core.gradients import gradient_table

    series, actual = real_study
    chosen = np.zeros(series.grid.shape, bool)
    chosen[10] = series.array[:, 10].min(axis=0) > 0
    model = dti.TensorModel(
        gradient_table(series.b_values, bvecs=series.gradients), fit_method="LS"
    )
    fit = model.fit(series.array[:, chosen].T.astype(float))
    positive = fit.evals.min(axis=1) > 1e-6  # DIPY raises the others to its floor
    assert positive.sum() > 3000
    np.testing.assert_allclose(
        actual["md"].array[chosen][positive], 1e6 * fit.md[positive], atol=0.1
    )
    np.testing.assert_allclose(actual["fa"].array[chosen][positive], fit.fa[positive], atol=1e-3)


@pytest.mark.parametrize("volumes", [[3], [1, 2, 3, 4, 5, 6]], ids=["one", "all weighted"])
def test_corrects_motion_of_one_volume(volumes):
    dti, array = STUDY.dti, STUDY.dti.array.copy()
    for number in volumes:
        away = Volume(array[number], dti.grid.apply_transform(build_transform(0, (0, 4, 0))))
        array[number] = away.resample_array(dti.grid, extend=True)
    found = motion.correct_motion(
        replace(dti, array=array), RegistrationTarget.from_study(STUDY).compute_weights(dti.grid, 8)
    )
    gland = STUDY.gland.resample_array(dti.grid)
    before, after = (np.abs(one - dti.array)[:, gland].mean() for one in (array, found.array))
    assert after < 0.3 * before


def test_gradient_rotates_with_its_volume():
    dti, turn = STUDY.dti, build_transform(8)
    array = dti.array.copy()
    array[2] = Volume(array[2], dti.grid.apply_transform(turn)).resample_array(
        dti.grid, extend=True
    )
    found = motion.correct_motion(
        replace(dti, array=array), RegistrationTarget.from_study(STUDY).compute_weights(dti.grid, 8)
    )
    # The tissue turned under a fixed gradient, so in the tissue's frame the gradient turned back.
    expected = turn[:3, :3].T @ dti.gradients[2]
    assert np.linalg.norm(dti.gradients[2] - expected) > 0.1
    np.testing.assert_allclose(found.gradients[2], expected, atol=0.04)
    np.testing.assert_array_equal(found.array[4], dti.array[4])


def test_a_series_and_its_tensors_give_the_same_registered_maps():
    grid = STUDY.adc.grid
    field = STUDY.adc.array[..., None, None] * np.diag([1.4, 1, 0.6])
    away = build_transform(0, (5, 0, 0))
    from_series, from_tensors = (
        preprocess_dti(replace(STUDY, dti=transform_volume(dti, away)), GRID)
        for dti in (simulate_dti_series(field, STUDY.dwi.array[0], grid), TensorVolume(field, grid))
    )
    assert tuple(from_series.maps) == NAMES
    for found in (from_series, from_tensors):
        assert (
            np.corrcoef(found.maps["md"][GLAND], STUDY.adc.resample_array(GRID)[GLAND])[0, 1] > 0.97
        )
        assert np.median(found.maps["fa"][GLAND]) == pytest.approx(0.3802, abs=0.01)
        assert "DTI images were moved" in found.notes[0]


def test_holes_and_missing_slices_make_no_low_diffusivity():
    array = STUDY.dti.array.copy()
    array[:, 8:11, 27:30, 17:20] = array[:, 13:] = 0
    found = preprocess_dti(replace(STUDY, dti=replace(STUDY.dti, array=array)), GRID)
    healthy = GLAND & (GRID.to_lps(np.moveaxis(np.indices(GRID.shape), 0, -1))[..., 0] < -3)
    hole = healthy & found.covered & ~found.valid
    assert hole.any()
    assert found.maps["md"][hole].min() > 1200
    assert 0.8 < found.covered[GLAND].mean() < 0.95
    assert np.isfinite(list(found.maps.values())).all()


def test_rejects_coplanar_directions():
    angles = np.arange(7) * np.pi / 7
    flat = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    with pytest.raises(InputError, match="six independent directions"):
        compute_tensor_maps(replace(STUDY, dti=replace(STUDY.dti, gradients=flat)))
