"""Shape complexity of a lesion, as its spherical-harmonic reconstruction error.

The surface is mapped to the unit sphere, where its x, y and z coordinates are each expanded in the
harmonics Y(l, m). `harmonics_N` uses all degrees l ≤ N, so N = 1 gives an ellipsoid.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ...volume import Array, Mask
from .sphere import map_to_sphere, resample_to_lattice
from .surface import TriangleMesh, extract_component_surfaces

MAX_DEGREE = 85
NAMES = tuple(f"harmonics_{count}" for count in range(1, MAX_DEGREE + 1))

# Gauss-Legendre rows and even columns, on which the harmonics are exactly orthonormal.
_ROW_COUNT = 128
_COLUMN_COUNT = 2 * _ROW_COUNT


@dataclass(frozen=True, eq=False)
class HarmonicExpansion:
    """A surface on the sphere's lattice, and its coefficients."""

    surface_mm: Array  # (row, column, 3)
    coefficients: Array  # complex, (order ≥ 0, degree, 3), for harmonics of mean square 1

    @classmethod
    def from_surface(cls, surface_mm: Array) -> HarmonicExpansion:
        """Expand a surface that is sampled on the lattice as (row, column, 3) coordinates in mm."""
        _, weights, legendre = _get_lattice()
        spectrum = np.fft.rfft(surface_mm, axis=1, norm="forward")[:, : MAX_DEGREE + 1]
        weighted = np.ascontiguousarray(spectrum.transpose(1, 0, 2) * weights[:, None])
        return cls(surface_mm, (legendre @ weighted.view(float)).view(complex))

    @classmethod
    def from_mesh(cls, mesh: TriangleMesh) -> HarmonicExpansion:
        """Map a closed mesh to the sphere and expand it."""
        centred = TriangleMesh(mesh.nodes_mm - mesh.nodes_mm.mean(axis=0), mesh.faces)
        return cls.from_surface(
            resample_to_lattice(centred, map_to_sphere(centred), _get_lattice()[0], _COLUMN_COUNT)
        )

    def compute_errors_mm(self) -> Array:
        """Return the root-mean-square reconstruction error for maximum degrees 1 to MAX_DEGREE.

        By Parseval's theorem each is the power in the higher degrees, so no surface is
        reconstructed.
        """
        power = np.square(np.abs(self.coefficients)).sum(axis=2)
        power_by_degree = power[0] + 2 * power[1:].sum(axis=0)  # orders m and −m mirror each other
        total_power = _get_lattice()[1] @ np.square(self.surface_mm).sum(axis=2).mean(axis=1)
        return np.sqrt(np.maximum(total_power - power_by_degree.cumsum()[1:], 0))


def compute_reconstruction_errors(mask: Mask, spacing_mm: ArrayLike) -> dict[str, float]:
    """Compute a lesion's reconstruction error at each degree.

    Parameters
    ----------
    mask : (slice, row, column) bool array
        Connected components are averaged, weighted by surface area.
    spacing_mm : (3,) array

    Returns
    -------
    dict of float
        The error in mm for each of NAMES.

    Raises
    ------
    InputError
        If `mask` is empty or not 3-D.
    """
    meshes = extract_component_surfaces(mask, spacing_mm)
    squared_errors = [HarmonicExpansion.from_mesh(mesh).compute_errors_mm() ** 2 for mesh in meshes]
    areas = [mesh.node_areas_mm2.sum() for mesh in meshes]
    errors = np.sqrt(np.average(squared_errors, axis=0, weights=areas))
    return dict(zip(NAMES, errors.tolist(), strict=True))


@cache
def _get_lattice() -> tuple[Array, Array, Array]:
    """Return the polar angles, their weights (sum 1) and Legendre values (order, degree, row)."""
    from scipy.special import sph_legendre_p_all

    cosines, weights = np.polynomial.legendre.leggauss(_ROW_COUNT)
    polar_angles = np.arccos(-cosines)
    legendre = sph_legendre_p_all(MAX_DEGREE, MAX_DEGREE, polar_angles)[0, :, : MAX_DEGREE + 1]
    return polar_angles, weights / 2, np.sqrt(4 * np.pi) * legendre.transpose(1, 0, 2).copy()
