"""Mapping a closed mesh to the unit sphere by attraction and repulsion (Ayyad et al. 2022)."""

from __future__ import annotations

import numpy as np

from ...volume import Array
from ..jit import compile_kernel
from .surface import TriangleMesh

_ROUND_COUNT, _CYCLES_PER_ROUND = 24, 4  # folded triangles are counted after each round
_ATTRACTION_STEPS = 2  # per cycle; cheap compared with the O(n²) repulsion step
_ATTRACTION = 0.4  # step towards the neighbours' mean; overshoots from about 0.5
_REPULSION = 0.7  # the paper's C_R, from 0.3 to 0.7
_FOLDED_FRACTION_TOLERANCE = 0.005  # of the triangles


def map_to_sphere(mesh: TriangleMesh) -> Array:
    """Map a closed mesh to the unit sphere.

    Attraction centres each node among its neighbours, which removes folds. Repulsion from all other
    nodes, by 1 / distance, preserves relative areas.

    Parameters
    ----------
    mesh : TriangleMesh
        Of genus 0.

    Returns
    -------
    (node, 3) array
        Unit vectors.
    """
    area_fractions = mesh.node_areas_mm2 / mesh.node_areas_mm2.sum()
    points = np.ascontiguousarray(_compute_initial_mapping(mesh, area_fractions), np.float32)
    order = np.argsort(mesh.edges[0], kind="stable")
    starts = np.searchsorted(mesh.edges[0, order], np.arange(len(area_fractions) + 1))
    springs = starts, mesh.edges[1, order].astype(np.uint32), _compute_spring_weights(mesh)[order]
    charges, scratch = area_fractions.astype(np.float32), np.empty_like(points)
    softening = 4 / len(area_fractions)  # a node's charge is spread over about its own area
    attraction, folded_fraction = _ATTRACTION, compute_folded_fraction(mesh, points.T)
    for _ in range(_ROUND_COUNT):
        trial = points.copy()
        for _ in range(_CYCLES_PER_ROUND):
            _apply_repulsion(trial, charges, _REPULSION / 2, softening, scratch)
            _apply_attraction(trial, *springs, charges, attraction, scratch)
        # On an elongated shape, attraction along stretched edges can create folds.
        if (trial_fraction := compute_folded_fraction(mesh, trial.T)) > max(
            folded_fraction, _FOLDED_FRACTION_TOLERANCE
        ):
            attraction /= 2
        else:
            points, folded_fraction = trial, trial_fraction
    return points.T.astype(float)


def compute_folded_fraction(mesh: TriangleMesh, points: Array) -> float:
    """Return the fraction of triangles whose orientation is inverted at the (node, 3) `points`."""
    first, second, third = points[mesh.faces.T]
    flipped = float(np.mean(np.einsum("fk,fk->f", first, np.cross(second, third)) < 0))
    return min(flipped, 1 - flipped)


def resample_to_lattice(
    mesh: TriangleMesh, points: Array, polar_angles: Array, azimuth_count: int
) -> Array:
    """Sample a mapped surface on a lattice of polar angles and azimuths.

    Parameters
    ----------
    mesh : TriangleMesh
    points : (node, 3) array
        The result of `map_to_sphere`.
    polar_angles : array
        Ascending, in radians from the pole of axis 2.
    azimuth_count : int
        Number of evenly spaced azimuths, from axis 0 towards axis 1.

    Returns
    -------
    (polar angle, azimuth, 3) array
        Surface coordinates in mm.
    """
    azimuth = np.arange(azimuth_count) * 2 * np.pi / azimuth_count
    ring = np.sin(polar_angles)[:, None]
    rays = np.stack(
        np.broadcast_arrays(
            ring * np.cos(azimuth), ring * np.sin(azimuth), np.cos(polar_angles)[:, None]
        ),
        axis=-1,
    )
    corners = points[mesh.faces]
    # Each triangle lies in a cap, and the cap in a range of rows and columns of the lattice.
    cap_centre = corners.sum(axis=1)
    cap_centre /= np.linalg.norm(cap_centre, axis=1, keepdims=True)
    radius = np.arccos(np.einsum("fck,fk->fc", corners, cap_centre).min(axis=1).clip(-1, 1)) + 1e-3
    cap_polar, cap_azimuth = (
        np.arccos(cap_centre[:, 2].clip(-1, 1)),
        np.arctan2(cap_centre[:, 1], cap_centre[:, 0]),
    )
    polar_cap = radius >= np.minimum(cap_polar, np.pi - cap_polar)
    azimuth_radius = np.arcsin(np.sin(radius) / np.maximum(np.sin(cap_polar), np.sin(radius)))
    azimuth_radius = np.where(polar_cap, np.pi, azimuth_radius)
    rows = np.searchsorted(polar_angles, [cap_polar - radius, cap_polar + radius])
    columns = np.ceil(
        np.array([cap_azimuth - azimuth_radius, cap_azimuth + azimuth_radius]) / azimuth[1]
    ).astype(np.int64)
    ranges = np.ascontiguousarray(np.vstack([rows, columns + azimuth_count]).T)
    opposite = np.ascontiguousarray(np.cross(np.roll(corners, -1, 1), np.roll(corners, -2, 1)))
    opposite *= np.sign(np.einsum("fk,fk->f", opposite.sum(axis=1), cap_centre))[:, None, None]

    surface, depth = np.zeros(rays.shape), np.full(rays.shape[:2], -np.inf)
    _rasterise_triangles(ranges, opposite, mesh.nodes_mm[mesh.faces], rays, depth, surface)
    if depth.min() < -0.01:
        raise RuntimeError("The spherical mapping of the lesion mesh does not cover the sphere.")
    return surface


def _compute_initial_mapping(mesh: TriangleMesh, area_fractions: Array) -> Array:
    """Return (3, node) positions that cover the sphere once, for any genus-0 mesh.

    Radial projection works for star-shaped regions only. Instead, a unit current flows through the
    edges between two distant poles: its potential orders the latitudes, and its stream function
    gives the longitudes.
    """
    from scipy.sparse import csc_array, csgraph
    from scipy.sparse.linalg import splu

    (start, end), count = mesh.edges, len(area_fractions)
    laplacian = csgraph.laplacian(csc_array((np.ones(start.size), (start, end))))
    ground = csc_array(([1.0], ([0], [0])), shape=laplacian.shape)
    solve = splu(csc_array(laplacian + ground), permc_spec="MMD_AT_PLUS_A").solve

    def make_unit_source(node: np.intp) -> Array:
        return (np.arange(count) == node).astype(float)

    outermost = np.linalg.norm(mesh.nodes_mm - area_fractions @ mesh.nodes_mm, axis=1).argmax()
    south = solve(make_unit_source(outermost) - area_fractions).argmin()
    north = solve(make_unit_source(south) - area_fractions).argmin()
    potential = solve(make_unit_source(north) - make_unit_source(south))

    order = np.argsort(potential, kind="stable")
    height = np.empty(count)
    height[order] = (
        2 * area_fractions[order].cumsum() - area_fractions[order] - 1
    )  # equal areas, equal heights

    # From a face to the next, longitude grows by the current in the edge between them.
    faces = np.arange(start.size) // 3
    adjacent_faces = faces[mesh.reversed_edges]
    visit_order, parents = csgraph.breadth_first_order(
        csc_array((faces + 1, (faces, adjacent_faces))), 0
    )
    current = potential[start] - potential[end]
    increments = np.bincount(faces, current * (adjacent_faces == parents[faces]))
    turns = np.zeros(len(mesh.faces))
    for face in visit_order[1:].tolist():
        turns[face] = turns[parents[face]] + increments[face]
    cosine, sine = (
        np.bincount(start, function(2 * np.pi * turns)[faces]) for function in (np.cos, np.sin)
    )
    longitude, ring = np.arctan2(sine, cosine), np.sqrt(1 - height**2)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), height])


def _compute_spring_weights(mesh: TriangleMesh) -> Array:
    """Return Floater's mean-value weights / squared length, in the order of `mesh.edges`.

    Uniform weights would make the result depend on the meshing lattice.
    """
    start, end = mesh.edges
    before = np.roll(mesh.faces, 1, axis=1).ravel()
    outgoing, incoming = (mesh.nodes_mm[other] - mesh.nodes_mm[start] for other in (end, before))
    length, incoming_length = np.linalg.norm(outgoing, axis=1), np.linalg.norm(incoming, axis=1)
    cosine_part = np.maximum(length * incoming_length + (outgoing * incoming).sum(axis=1), 1e-12)
    half_tangent = np.linalg.norm(np.cross(outgoing, incoming), axis=1) / cosine_part
    # The angle on an edge's other side is at the corner after its reverse.
    adjacent_tangent = np.roll(half_tangent.reshape(-1, 3), -1, axis=1).ravel()[mesh.reversed_edges]
    return ((half_tangent + adjacent_tangent + 1e-9) / np.maximum(length, 1e-9) ** 3).astype(
        np.float32
    )


@compile_kernel(fastmath=True)
def _apply_attraction(
    points: Array,
    starts: Array,
    neighbours: Array,
    weights: Array,
    charges: Array,
    strength: float,
    moved: Array,
) -> None:
    """Move each node towards its neighbours, weighted by distance cubed, and renormalise."""
    count = points.shape[1]
    for _ in range(_ATTRACTION_STEPS):
        centre_x = centre_y = centre_z = 0.0
        for i in range(count):
            x = y = z = total = np.float32(0)
            for k in range(starts[i], starts[i + 1]):
                j = neighbours[k]
                dx = points[0, j] - points[0, i]
                dy = points[1, j] - points[1, i]
                dz = points[2, j] - points[2, i]
                force = weights[k] * (dx * dx + dy * dy + dz * dz)
                x, y, z, total = x + force * dx, y + force * dy, z + force * dz, total + force
            step = np.float32(strength / (total + 1e-20))
            x, y, z = points[0, i] + step * x, points[1, i] + step * y, points[2, i] + step * z
            moved[0, i], moved[1, i], moved[2, i] = x, y, z
            centre_x += charges[i] * x
            centre_y += charges[i] * y
            centre_z += charges[i] * z
        # Keeping the centre of mass in the middle stops all nodes from sliding to one point.
        for i in range(count):
            x, y, z = moved[0, i] - centre_x, moved[1, i] - centre_y, moved[2, i] - centre_z
            scale = 1 / np.sqrt(x * x + y * y + z * z + 1e-20)
            points[0, i], points[1, i], points[2, i] = x * scale, y * scale, z * scale


@compile_kernel(fastmath=True)
def _apply_repulsion(
    points: Array, charges: Array, strength: float, softening: float, moved: Array
) -> None:
    xs, ys, zs = points[0], points[1], points[2]
    softening_term = np.float32(softening)
    for i in range(xs.size):
        x = y = z = np.float32(0)
        for j in range(xs.size):
            dx, dy, dz = xs[i] - xs[j], ys[i] - ys[j], zs[i] - zs[j]
            force = charges[j] / (dx * dx + dy * dy + dz * dz + softening_term)
            x += force * dx
            y += force * dy
            z += force * dz
        moved[0, i], moved[1, i], moved[2, i] = x, y, z
    for axis in range(3):
        for i in range(xs.size):
            points[axis, i] += strength * moved[axis, i]


@compile_kernel
def _rasterise_triangles(
    ranges: Array, opposite: Array, corners_mm: Array, rays: Array, depth: Array, surface: Array
) -> None:
    """Interpolate each ray in the triangle with the largest minimum barycentric weight.

    A ray's dot product with `opposite[face, corner]` is that corner's unnormalised weight.
    """
    for face in range(ranges.shape[0]):
        planes, corners = opposite[face], corners_mm[face]
        for row in range(ranges[face, 0], ranges[face, 1]):
            for unwrapped in range(ranges[face, 2], ranges[face, 3]):
                column = unwrapped % rays.shape[1]
                x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
                a = planes[0, 0] * x + planes[0, 1] * y + planes[0, 2] * z
                b = planes[1, 0] * x + planes[1, 1] * y + planes[1, 2] * z
                c = planes[2, 0] * x + planes[2, 1] * y + planes[2, 2] * z
                total = a + b + c
                if total > 0 and min(a, b, c) > depth[row, column] * total:
                    depth[row, column] = min(a, b, c) / total
                    for axis in range(3):
                        weighted_sum = (
                            a * corners[0, axis] + b * corners[1, axis] + c * corners[2, axis]
                        )
                        surface[row, column, axis] = weighted_sum / total
