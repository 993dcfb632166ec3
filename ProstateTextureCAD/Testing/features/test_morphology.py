import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from prostate_cad.features.shape.morphology import compute_morphology_features


def test_ellipsoid_volume_and_axes():
    spacing, radii = np.array([1.0, 0.5, 0.4]), np.array([8, 12, 20])
    points = (np.moveaxis(np.indices((21, 55, 105)), 0, -1) - (10, 27, 52)) * spacing
    values = compute_morphology_features(((points / radii) ** 2).sum(axis=-1) <= 1, spacing)
    volume_ml = 4 / 3 * np.pi * radii.prod() / 1000
    assert (values["volume_ml"], values["mesh_volume_ml"]) == pytest.approx([volume_ml] * 2, 0.02)
    axes = [values[f"{name}_axis_mm"] for name in ("least", "minor", "major")]
    assert axes == pytest.approx(4 * radii / 5**0.5, 0.02)
    assert values["maximum_diameter_mm"] == pytest.approx(40, 0.02)


def test_single_voxel_mesh_is_octahedron():
    values = compute_morphology_features(np.ones((1, 1, 1), bool), (2, 2, 2))
    assert values["mesh_volume_ml"] == pytest.approx(4 / 3000)
    assert values["surface_area_mm2"] == pytest.approx(4 * 3**0.5)
    assert values["elongation"] is None


@given(st.integers(0, 1000), st.sampled_from([0.05, 0.5, 0.95]))
def test_diameter_spans_voxel_faces(seed, filled):
    rng = np.random.default_rng(seed)
    mask, spacing = rng.random((3, 5, 6)) < filled, rng.uniform(0.3, 4, 3)
    mask[1, 2, 3] = True
    faces = np.argwhere(mask)[:, None] + np.vstack([np.eye(3), -np.eye(3)]) / 2
    max_distance = pdist(faces.reshape(-1, 3) * spacing).max()
    assert compute_morphology_features(mask, spacing)["maximum_diameter_mm"] == pytest.approx(
        max_distance
    )
