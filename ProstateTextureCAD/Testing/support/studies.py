"""Transformed copies of studies, and a comparison of two results."""

from functools import cache
from itertools import permutations, product

import numpy as np
import pytest

from prostate_cad import detect, load_study
from prostate_cad.io.volumes import read_volume, write_volume
from prostate_cad.methods.registry import METHODS, get_method, list_bundled_models
from prostate_cad.phantom import phantom
from prostate_cad.volume import Grid, Volume

ORIENTATIONS = list(product(permutations(range(3)), product((False, True), repeat=3)))
BUNDLED_MODEL_PATHS = {
    path.stem: path for name in METHODS for path in list_bundled_models(get_method(name)).values()
}


@cache
def create_clean_study():
    return phantom(field_mm=88)


def get_study_inputs(study, *input_names, **overrides):
    input_names = input_names or ("t2", "adc", "high_b", "high_b_value", "gland", "pz")
    return {role: getattr(study, role) for role in input_names} | overrides


def reorder_axes(volume, order, flips):
    """Return the same anatomy in another storage order, computed without the product's code."""
    array, affine = volume.array.transpose(order), volume.grid.affine[:, [*order, 3]]
    for axis in np.flatnonzero(flips):
        array = np.flip(array, axis)
        affine[:, 3] += affine[:, axis] * (array.shape[axis] - 1)
        affine[:, axis] *= -1
    return Volume(np.ascontiguousarray(array), Grid(array.shape, affine))


def scale_volume(volume, factor):
    return Volume(volume.array * np.float32(factor), volume.grid)


def translate_volume(volume, shift_mm):
    transform = np.eye(4)
    transform[:3, 3] = shift_mm
    return Volume(volume.array, volume.grid.apply_transform(transform))


def save_volume(volume, path):
    write_volume(volume, path)
    return path


def load_real_inputs(data, name):
    directory = data / "mri" / name
    input_names = ("t2", "adc", "high_b", "gland", "pz")
    return {role: read_volume(directory / f"{role}.nii.gz") for role in input_names}


def run_detection(model="fusion.t2-dwi", **inputs):
    return detect(load_study(**inputs), model=BUNDLED_MODEL_PATHS[model])


def assert_results_match(first, second, min_correlation=0.99):
    """Assert the same lesions, and maps that correlate by `min_correlation` in both regions."""
    assert second.patient_score == pytest.approx(first.patient_score, abs=0.03)
    if first.maps is None:
        return
    other = Volume(second.maps.probability, second.maps.grid).resample_array(first.maps.grid)
    inside = first.maps.region & Volume(second.maps.region, second.maps.grid).resample_array(
        first.maps.grid
    )
    assert inside.sum() > 0.9 * first.maps.region.sum()
    assert np.corrcoef(first.maps.probability[inside], other[inside])[0, 1] >= min_correlation
    assert len(first.lesions) == len(second.lesions)
    for expected, actual in zip(first.lesions, second.lesions, strict=True):
        assert actual.centroid_lps_mm == pytest.approx(expected.centroid_lps_mm, abs=1.5)
