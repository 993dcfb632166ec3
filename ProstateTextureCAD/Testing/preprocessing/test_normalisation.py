import numpy as np
import pytest

from prostate_cad.preprocessing.normalisation import (
    compute_between_patient_variation,
    compute_tissue_level,
    normalise_by_median,
    normalise_z_score,
)


def test_the_level_is_the_median_plus_the_interquartile_range():
    assert compute_tissue_level(np.array([10, 20, 30, 40, 1000])) == 30 + 20


def test_only_the_tissue_sets_the_scale():
    image, tissue = np.array([1.0, 2, 3, 100]), np.array([True, True, True, False])
    assert normalise_by_median(image, tissue) == pytest.approx([0.5, 1, 1.5, 50])
    assert normalise_z_score(image, tissue)[:3] == pytest.approx([-1.22474, 0, 1.22474], abs=1e-5)


def test_tissues_are_sorted_by_variation():
    variation = compute_between_patient_variation(
        {"urine": [1, 2, 3], "fat": [9, 10, 11], "once": [5]}
    )
    assert list(variation.items()) == [("fat", pytest.approx(10)), ("urine", pytest.approx(50))]
