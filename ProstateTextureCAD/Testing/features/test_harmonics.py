import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from scipy.special import sph_harm_y

from prostate_cad.common.errors import InputError
from prostate_cad.features.shape.harmonics import HarmonicExpansion, compute_reconstruction_errors
from prostate_cad.features.shape.sphere import compute_folded_fraction, map_to_sphere
from prostate_cad.features.shape.surface import extract_component_surfaces
from prostate_cad.io.volumes import read_volume

SPACING = (0.5, 0.5, 0.5)
Z, Y, X = np.mgrid[-32:32, -32:32, -32:32] * 0.5 + 0.25


def reconstruct_surface(expansion, max_degree):
    row_count, column_count, _ = expansion.surface_mm.shape
    polar_angles = np.arccos(-np.polynomial.legendre.leggauss(row_count)[0])
    order_count, degrees = len(expansion.coefficients), slice(max_degree + 1)
    legendre = special.sph_legendre_p_all(order_count - 1, order_count - 1, polar_angles)[0]
    basis = np.sqrt(4 * np.pi) * legendre[degrees, :order_count].transpose(1, 2, 0)
    spectrum = basis @ expansion.coefficients[:, degrees]
    return np.fft.irfft(spectrum.transpose(1, 0, 2), column_count, axis=1, norm="forward")


def make_ball(z, y, x):
    """Each shape is given as about its signed distance from the surface, in mm."""
    return np.sqrt(z**2 + y**2 + x**2) - 10


def make_ellipsoid(z, y, x):
    return 5 * (np.sqrt((z / 5) ** 2 + (y / 7) ** 2 + (x / 14) ** 2) - 1)


def make_five_lobes(z, y, x):
    radius = make_ball(z, y, x) + 10
    return radius - 10 - 2 * np.cos(5 * np.arctan2(y, x)) * (np.hypot(y, x) / radius) ** 5


def make_horseshoe(z, y, x):
    angle = np.clip(np.arctan2(y, x), -2.2, 2.2)
    return np.sqrt(z**2 + (y - 10 * np.sin(angle)) ** 2 + (x - 10 * np.cos(angle)) ** 2) - 4


def compute_errors(mask, spacing=SPACING):
    return np.array(list(compute_reconstruction_errors(mask, spacing).values()))


def test_single_harmonic_error_vanishes_at_its_degree():
    polar = np.arccos(-np.polynomial.legendre.leggauss(128)[0])[:, None]
    azimuth = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    waves = [sph_harm_y(n, m, polar, azimuth).real for n, m in ((1, 0), (40, 0), (85, 31))]
    expansion = HarmonicExpansion.from_surface(np.sqrt(4 * np.pi) * np.stack(waves, axis=-1))
    expected = np.sqrt([1.5] * 39 + [0.5] * 45 + [0])
    np.testing.assert_allclose(expansion.compute_errors_mm(), expected, atol=1e-6)
    np.testing.assert_allclose(reconstruct_surface(expansion, 85), expansion.surface_mm, atol=1e-9)


@pytest.mark.parametrize("shape", [make_ball, make_ellipsoid, make_five_lobes, make_horseshoe])
def test_known_shapes_are_reconstructed(shape):
    mask = shape(Z, Y, X) < 0
    (mesh,) = extract_component_surfaces(mask, SPACING)
    assert compute_folded_fraction(mesh, map_to_sphere(mesh)) < 0.01
    expansion = HarmonicExpansion.from_mesh(mesh)
    reconstructed = reconstruct_surface(expansion, 85).reshape(-1, 3)
    # A mesh has no origin, so its box is centred on the shape's.
    inside = np.stack([Z[mask], Y[mask], X[mask]], axis=1)
    reconstructed += (
        inside.max(0) + inside.min(0) - reconstructed.max(0) - reconstructed.min(0)
    ) / 2
    assert np.abs(shape(*reconstructed.T)).mean() < 0.2
    np.testing.assert_allclose(np.ptp(reconstructed, axis=0), np.ptp(inside, axis=0), atol=1)

    weights = np.polynomial.legendre.leggauss(128)[1] / 2
    for count in (1, 6, 85):
        squares = np.square(reconstruct_surface(expansion, count) - expansion.surface_mm).sum(
            axis=2
        )
        distance = np.sqrt(weights @ squares.mean(axis=1))
        assert expansion.compute_errors_mm()[count - 1] == pytest.approx(distance, rel=1e-4)


def test_ball_needs_degree_one_and_five_lobes_degree_six():
    assert compute_errors(make_ball(Z, Y, X) < 0)[0] < 0.1
    lobes = compute_errors(make_five_lobes(Z, Y, X) < 0)
    assert lobes[4] > 0.3 and lobes[5] < 0.1  # a radius of degree 5 gives coordinates of degree 6


def test_errors_scale_with_size_and_ignore_pose_and_spacing():
    mask = make_five_lobes(Z, Y, X) < 0
    errors = compute_errors(mask)[:5]
    np.testing.assert_allclose(compute_errors(mask, (1, 1, 1))[:5], 2 * errors, rtol=0.02)
    np.testing.assert_allclose(compute_errors(mask.transpose(2, 0, 1)[::-1])[:5], errors, rtol=0.02)
    rotated = make_five_lobes(0.8 * Z + 0.6 * X, Y, 0.8 * X - 0.6 * Z) < 0
    np.testing.assert_allclose(compute_errors(rotated)[:5], errors, rtol=0.1)
    np.testing.assert_allclose(compute_errors(mask[::3], (1.5, 0.5, 0.5))[:5], errors, rtol=0.1)


def test_components_are_pooled_ignoring_fragments_and_cavities():
    lobes, ball = make_five_lobes(Z, Y, X) < 0, make_ball(Z, Y, X) < 0
    single = compute_errors(lobes)
    speckled = lobes & (make_ball(Z, Y, X) > -7)
    speckled[0, 0, 0] = True
    np.testing.assert_allclose(compute_errors(speckled), single, rtol=1e-3)
    pooled = compute_errors(np.concatenate([lobes, ball]))
    assert pooled[0] == pytest.approx(single[0] / np.sqrt(2), rel=0.1)


def assert_valid_errors(mask, spacing):
    errors = compute_errors(mask, spacing)
    assert errors.shape == (85,) and (np.diff(errors) <= 0).all() and errors[-1] > 0
    return errors


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 5), st.integers(1, 20), st.integers(1, 20)),
    density=st.sampled_from([0, 0.3, 0.6, 1]),
    spacing=st.sampled_from([(3, 0.5, 0.5), (1, 1, 1), (5, 0.3, 0.3)]),
)
def test_errors_decrease_for_any_mask(seed, shape, density, spacing):
    mask = np.random.default_rng(seed).random(shape) < density
    mask[0, 0, 0] = True
    assert assert_valid_errors(mask, spacing)[0] < np.linalg.norm(np.multiply(shape, spacing)) / 2


def test_ring_disc_and_line_have_valid_errors():
    for mask in (np.hypot(np.hypot(Y, X) - 10, Z) < 3, np.ones((1, 60, 60)), np.ones((60, 1, 1))):
        assert assert_valid_errors(mask > 0, SPACING)[0] < 5
    with pytest.raises(InputError, match="not empty"):
        compute_reconstruction_errors(np.zeros((2, 2, 2), bool), SPACING)


def test_real_lesions_have_valid_errors(data):
    for path in sorted((data / "anatomy").glob("*_lesion.nii.gz"))[::12]:
        lesion = read_volume(path).crop_to_foreground()
        errors = assert_valid_errors(lesion.array > 0, lesion.grid.spacing_mm)
        assert errors[-1] < min(0.1, errors[0] / 10), path.name
