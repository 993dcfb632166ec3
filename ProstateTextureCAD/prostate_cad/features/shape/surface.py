"""Closed genus-0 triangle meshes of the connected components of a mask."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ...common.errors import InputError
from ...volume import Array, Mask, compute_bounding_box

# Voxel surface area of a component, in squared cells. This gives about 900 nodes at any size.
_SURFACE_CELLS = 920
_MAX_COMPONENT_COUNT = 5
_MIN_COMPONENT_FRACTION = 0.05  # of the largest component's volume
_MARGIN_CELLS = 3
_BLUR_SIGMAS_CELLS = 0.6 * 1.3 ** np.arange(20)
_TAUBIN_STEPS = (0.5, -0.53) * 5  # Taubin's pair evens out the triangles without shrinking


@dataclass(frozen=True, eq=False)
class TriangleMesh:
    """A closed triangle mesh."""

    nodes_mm: Array  # (node, 3)
    faces: Array  # (face, 3) node indices, with consistent winding

    @cached_property
    def edges(self) -> Array:
        """(2, edge): each edge once in either direction, in the order of `faces.ravel()`."""
        return np.stack([self.faces.ravel(), np.roll(self.faces, -1, axis=1).ravel()])

    @cached_property
    def reversed_edges(self) -> Array:
        """For each of `edges`, the index of the opposite half-edge."""
        indices = np.empty(self.faces.size, int)
        indices[np.lexsort(self.edges)] = np.lexsort(self.edges[::-1])
        return indices

    @cached_property
    def node_areas_mm2(self) -> Array:
        """One third of the area of the triangles incident to each node."""
        first, second, third = self.nodes_mm[self.faces.T]
        areas = np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2
        return np.bincount(self.faces.ravel(), np.repeat(areas / 3, 3))


def extract_component_surfaces(mask: Mask, spacing_mm: ArrayLike) -> list[TriangleMesh]:
    """Mesh the five largest components, excluding those under 5% of the largest.

    Parameters
    ----------
    mask : (slice, row, column) bool array
    spacing_mm : (3,) array

    Returns
    -------
    list of TriangleMesh
        Largest first.

    Raises
    ------
    InputError
        If `mask` is empty or not 3-D.
    """
    if mask.ndim != 3 or not mask.any():
        raise InputError(f"mask must be 3-D and not empty; its shape is {mask.shape}.")
    spacing = np.asarray(spacing_mm, float)
    # Components that meet only along an edge or at a corner have no surface in common.
    labels, _ = ndimage.label(ndimage.binary_fill_holes(mask[compute_bounding_box(mask)]))
    sizes = np.bincount(labels.ravel())[1:]
    largest = np.argsort(-sizes, kind="stable")[:_MAX_COMPONENT_COUNT]
    components = [
        labels == component + 1
        for component in largest
        if sizes[component] >= _MIN_COMPONENT_FRACTION * sizes.max()
    ]
    components = [np.pad(component[compute_bounding_box(component)], 1) for component in components]
    return [_smooth_mesh(_extract_surface(component, spacing)) for component in components]


def _compute_voxel_area_mm2(component: Mask, spacing: Array) -> float:
    faces = [np.count_nonzero(np.diff(component, axis=axis)) for axis in range(3)]
    return float(faces @ (spacing.prod() / spacing))


def _extract_surface(component: Mask, spacing: Array) -> TriangleMesh:
    """Blur at constant volume until the isosurface is connected and of genus 0."""
    from skimage.measure import marching_cubes

    # Cubic cells centred on the component, so that its mirror image is sampled at mirrored points.
    cell_mm = np.sqrt(_compute_voxel_area_mm2(component, spacing) / _SURFACE_CELLS)
    step = cell_mm / spacing
    shape = np.ceil(component.shape / step).astype(int) + 2 * _MARGIN_CELLS
    # Anti-aliasing: the cell centres could otherwise miss a component thinner than a cell.
    sigma = np.sqrt(np.maximum(step**2 - 1, 0) / 6)
    padded = np.pad(component.astype(float), np.ceil(3 * sigma).astype(int)[:, None])
    offset = (np.array(padded.shape) - 1 - (shape - 1) * step) / 2
    field = ndimage.affine_transform(
        ndimage.gaussian_filter(padded, sigma), step, offset, tuple(shape), order=1
    )
    cell_count = max(int(component.sum() / step.prod()), 1)
    for blur_sigma in _BLUR_SIGMAS_CELLS:
        blurred = np.pad(ndimage.gaussian_filter(field, blur_sigma, mode="constant"), 1)
        # Just under a cell's value, never on it: a node there would make triangles of no area.
        level = 0.9999 * np.sort(blurred, axis=None)[-cell_count]
        inside = blurred > level
        if ndimage.label(inside)[1] == ndimage.label(~inside)[1] == 1:
            nodes, faces, _, _ = marching_cubes(blurred, level)
            if 2 * len(nodes) - len(faces) == 4:  # Euler: V − E + F = 2
                return TriangleMesh(nodes.astype(float) * cell_mm, faces.astype(np.int64))
    raise InputError("No closed surface could be extracted from the lesion mask.")


def _smooth_mesh(mesh: TriangleMesh) -> TriangleMesh:
    nodes, (start, end) = mesh.nodes_mm, mesh.edges
    valence = np.bincount(start)
    for step in _TAUBIN_STEPS:
        neighbour_mean = np.stack(
            [np.bincount(start, axis[end]) / valence for axis in nodes.T], axis=1
        )
        nodes = nodes + step * (neighbour_mean - nodes)
    return TriangleMesh(nodes, mesh.faces)
