import numpy as np
import pytest

from prostate_cad.lesions.candidates import find_candidates, match_ground_truth
from prostate_cad.volume import Grid, Volume

GRID = Grid.create_axial((9, 140, 140), (3, 0.5, 0.5), (-35, -35, -12))
POINTS = GRID.to_lps(np.moveaxis(np.indices(GRID.shape), 0, -1))


def create_sphere(centre, radius):
    return Volume(np.linalg.norm(POINTS - centre, axis=-1) <= radius, GRID)


def create_gaussian(centre, height, sigma=3):
    return height * np.exp(-((POINTS - centre) ** 2).sum(axis=-1) / (2 * sigma**2))


def test_each_region_is_segmented_at_a_fraction_of_its_peak():
    probability = (
        create_gaussian((15, 0, 0), 0.3)
        + create_gaussian((-15, 0, 0), 0.9)
        + create_gaussian((0, 20, 0), 0.04)
    )
    probability[4, 5, 5] = 0.8  # below the minimum volume
    candidates = find_candidates(Volume(probability, GRID), min_probability=0.05, peak_fraction=0.4)
    assert candidates.peaks == pytest.approx([0.9, 0.3])
    radius = 3 * np.sqrt(-2 * np.log(0.4))
    assert np.array_equal(candidates.labels == 1, create_sphere((-15, 0, 0), radius).array)
    assert np.array_equal(candidates.labels == 2, create_sphere((15, 0, 0), radius).array)
    assert match_ground_truth(
        candidates.labels, 2, create_sphere((15, 0, 0), 5).array
    ).tolist() == [False, True]
    assert match_ground_truth(
        candidates.labels, 2, create_sphere((15, 0, 0), 15).array
    ).tolist() == [
        False,
        False,
    ]


def test_plateau_is_one_lesion_and_low_map_has_none():
    assert (
        len(find_candidates(Volume(create_sphere((0, 0, 0), 12).array * 1.0, GRID), 0.1).peaks) == 1
    )
    assert not find_candidates(Volume(create_gaussian((0, 0, 0), 0.05), GRID), 0.1).labels.any()
