"""DICOM RT Structure Sets: read closed contours, and rasterise them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from ...common.errors import InputError
from ...volume import Array, Grid, Mask, Volume
from ..limits import validate_voxel_count
from .header import DicomHeader, create_corrupt_file_error, translate_read_errors

MAX_CONTOURS = 2000  # of one structure

_DEFAULT_GRID = Grid.create_axial((1, 1, 1), (3, 0.5, 0.5))
_PLANE_TOLERANCE_MM = 0.2
_SAMPLING_MM = 0.5  # between the slices of a mask whose contours are not in the image's slices
_MAX_INTERPOLATED_GAP_MM = 9.5  # two skipped slices of 3 mm
_MAX_EXTENT_MM = 600
_EDGE_OFFSET = (1e-3, 1.7e-3)  # keeps pixel centres off the edges, where inclusion would be a tie


@dataclass(frozen=True, eq=False)
class ContourStructure:
    """One ROI of a structure set."""

    name: str
    number: int
    frame_of_reference: str
    contours: list[Array]  # each is (point, 3), in LPS millimetres


def read_structures(header: DicomHeader) -> list[ContourStructure]:
    """Read each ROI's closed contours. Raises InputError if there are none or it is corrupt."""
    with translate_read_errors(header.path):
        rois = {r.get_integer("ROINumber"): r for r in header.get_items("StructureSetROISequence")}
        references = [header, *header.get_items("ReferencedFrameOfReferenceSequence")]
        default_uid = references[-1].get_text("FrameOfReferenceUID")
        structures = []
        for item in header.get_items("ROIContourSequence"):
            number = int(item.get_values("ReferencedROINumber")[0])
            roi = rois.get(number, DicomHeader(header.path, {}))
            contours = [
                np.array(contour.get_values("ContourData"), float).reshape(-1, 3)
                for contour in item.get_items("ContourSequence")
                if contour.get_text("ContourGeometricType").startswith("CLOSED")
            ]
            uid = roi.get_text("ReferencedFrameOfReferenceUID") or default_uid
            name = roi.decode_text("ROIName", header)
            structures.append(ContourStructure(name, number, uid, contours))
    contours = [contour for structure in structures for contour in structure.contours]
    # The observations are stored last, so a file that has them is not truncated.
    is_complete = header.has_attribute("RTROIObservationsSequence")
    if not is_complete or not all(len(c) and (np.abs(c) < 1e5).all() for c in contours):
        raise create_corrupt_file_error(header.path)
    if not contours:
        raise InputError(f"{header.path} contains no closed contours.")
    return structures


def rasterise_contours(contours: Sequence[Array], image_grid: Grid | None, path: Path) -> Volume:
    """Convert one structure's contours to a mask of the pixels whose centres they enclose.

    Parameters
    ----------
    contours : sequence of (point, 3) ndarray
        Closed contours in parallel planes, at any spacing, in LPS millimetres. A contour inside
        another is a hole, and a duplicate is ignored.
    image_grid : Grid or None
        Contours in its slices are rasterised on its voxels, and others on a finer grid.
    path : Path
        The file, for error messages.

    Returns
    -------
    Volume
        Cropped to the structure. Between adjacent planes the shape is interpolated.

    Raises
    ------
    InputError
        If the contours are not parallel, or exceed the limits on their count or extent.
    """
    image_grid = image_grid or _DEFAULT_GRID
    if not contours:
        return Volume(np.zeros((1, 1, 1), bool), image_grid.crop((slice(0, 1),) * 3))
    if len(contours) > MAX_CONTOURS or np.ptp(np.vstack(contours), axis=0).max() > _MAX_EXTENT_MM:
        raise InputError(
            f"{path} has a structure over the limits of {MAX_CONTOURS:,} contours and "
            f"{_MAX_EXTENT_MM} mm across."
        )
    grid = _build_grid(contours, image_grid)
    validate_voxel_count(grid.shape, path)
    spacing_mm = grid.spacing_mm[0]
    polygons = sorted((grid.to_index(contour) for contour in contours), key=lambda p: p[0, 0])
    if any(np.ptp(polygon[:, 0]) * spacing_mm > 1.0 for polygon in polygons):
        raise InputError(f"{path} has contours that do not lie in parallel planes.")
    depths_mm = np.array([polygon[:, 0].mean() for polygon in polygons]) * spacing_mm
    starts = np.flatnonzero(np.diff(depths_mm) > _PLANE_TOLERANCE_MM) + 1
    plane_indices = np.split(np.arange(len(polygons)), starts)
    planes = [
        _fill_plane([polygons[i][:, 1:] for i in group], grid.shape) for group in plane_indices
    ]
    plane_depths_mm = np.array([depths_mm[group].mean() for group in plane_indices])
    return Volume(_stack_planes(planes, plane_depths_mm, grid, image_grid.spacing_mm[0]), grid)


def _build_grid(contours: Sequence[Array], image_grid: Grid) -> Grid:
    """Build a grid that encloses `contours`, with slices parallel to them."""
    points = np.vstack(contours)
    areas = [np.cross(c - c[0], np.roll(c, -1, axis=0) - c[0]).sum(axis=0) for c in contours]
    normal = max(areas, key=np.linalg.norm)
    slice_indices = image_grid.to_index(points)[:, 0]
    offsets_mm = np.abs(slice_indices - slice_indices.round()) * image_grid.spacing_mm[0]
    grid = image_grid
    if offsets_mm.max() >= _PLANE_TOLERANCE_MM and normal.any():
        normal = normal / np.linalg.norm(normal)
        in_plane_axes = np.linalg.svd(normal[None])[2][1:] * image_grid.spacing_mm[1:].min()
        origin = points[0] + normal * _SAMPLING_MM / 2
        affine = np.eye(4)
        affine[:3] = np.column_stack([normal * _SAMPLING_MM, *in_plane_axes, origin])
        grid = Grid(image_grid.shape, affine)
    indices = grid.to_index(points)
    margin = (np.ceil(_MAX_INTERPOLATED_GAP_MM / 2 / grid.spacing_mm[0]) + 1, 2, 2)
    first, last = np.floor(indices.min(axis=0) - margin), np.ceil(indices.max(axis=0) + margin)
    return grid.crop(tuple(map(slice, first.astype(int), last.astype(int) + 1)))


def _fill_plane(polygons: Sequence[Array], grid_shape: tuple[int, ...]) -> Mask:
    """Fill the polygons of one plane, largest first: a nested one is a hole or an island."""
    from skimage.draw import polygon as fill_polygon

    shape = grid_shape[1:]
    regions: list[Array] = []
    for polygon in polygons:
        rows, columns = (polygon + _EDGE_OFFSET).T
        regions.append(np.asarray(np.ravel_multi_index(fill_polygon(rows, columns, shape), shape)))
    mask = np.zeros(shape, bool).ravel()
    enclosing_size = np.zeros(mask.shape, int)  # of the smallest region so far at each pixel
    for region in sorted((region for region in regions if region.size), key=len, reverse=True):
        sizes = enclosing_size[region]
        if np.mean(sizes > 0) < 0.95:
            mask[region] = True
        elif len(region) < 0.97 * np.median(sizes):  # otherwise it is a duplicate
            mask[region] = np.mean(mask[region]) < 0.5
        enclosing_size[region] = len(region)
    return mask.reshape(shape)


def _stack_planes(
    planes: Sequence[Mask], depths_mm: Array, grid: Grid, default_thickness_mm: float
) -> Mask:
    """Sample the planes at the slices of `grid`.

    Adjacent planes that overlap are joined by interpolating their signed distance maps. Any other
    side of a plane extends by half the gap on its joined side.
    """
    gaps_mm = np.diff(depths_mm)
    max_gap_mm = max(_MAX_INTERPOLATED_GAP_MM, 1.1 * gaps_mm.min() if len(gaps_mm) > 2 else 0)
    is_joined = [
        gap_mm <= max_gap_mm and bool((planes[index] & planes[index + 1]).any())
        for index, gap_mm in enumerate(gaps_mm)
    ]
    sample_depths_mm = np.arange(grid.shape[0]) * grid.spacing_mm[0]
    mask = np.zeros(grid.shape, bool)
    for index, (plane, depth_mm) in enumerate(zip(planes, depths_mm, strict=True)):
        adjacent = [i for i in (index - 1, index) if 0 <= i < len(gaps_mm)]
        thickness_mm = min(
            [gaps_mm[i] for i in adjacent if is_joined[i]] or [default_thickness_mm, *gaps_mm]
        )
        # The tolerance excludes a slice that lies halfway to the next, unsegmented plane.
        mask[np.abs(sample_depths_mm - depth_mm) < thickness_mm / 2 - 0.05] |= plane
    for index in np.flatnonzero(is_joined).tolist():
        offsets_mm = sample_depths_mm - depths_mm[index]
        is_between = (
            np.abs(offsets_mm - gaps_mm[index] / 2) < gaps_mm[index] / 2 - _PLANE_TOLERANCE_MM
        )
        if is_between.any():
            lower, upper = (_compute_signed_distance(plane) for plane in planes[index : index + 2])
            weights = (offsets_mm[is_between] / gaps_mm[index])[:, None, None]
            mask[is_between] = (1 - weights) * lower + weights * upper > 0
    return mask


def _compute_signed_distance(plane: Mask) -> Array:
    """Return the distance in pixels to the edge of `plane`, positive inside."""
    inside, outside = (ndimage.distance_transform_edt(side) for side in (plane, ~plane))
    return np.where(plane, inside - 0.5, 0.5 - outside)
