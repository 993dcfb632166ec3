"""Synthetic changes to real scans, for validation. They share no code with the augmentation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ...anatomy.points import EXTREME_DIRECTIONS
from ...anatomy.window import build_centred_grid
from ...volume import Array, Grid, Mask, Volume, compute_bounding_box
from .dataset import LabelledScan

_CLICK_ERROR_MM = 1.0


def scale_gland(scan: LabelledScan, volume_ml: float) -> LabelledScan:
    """Scale the whole scan until the gland has `volume_ml`, keeping the slice spacing."""
    scale, grid = (volume_ml / scan.gland.volume_ml) ** (1 / 3), scan.t2.grid
    scaled = Grid(grid.shape, grid.affine @ np.diag([scale, scale, scale, 1]))
    scan = LabelledScan(*(Volume(v.array, scaled) for v in (scan.t2, scan.gland, scan.pz)))
    return resample_scan(scan, pixel_mm=0.7, slice_mm=grid.spacing_mm[0])


def resample_scan(
    scan: LabelledScan, pixel_mm: float, slice_mm: float, degrees: tuple[float, ...] = (0, 0, 0)
) -> LabelledScan:
    """Resample a scan's field of view.

    Parameters
    ----------
    scan
        The scan.
    pixel_mm, slice_mm
        The new spacing.
    degrees
        An LPS rotation vector, applied about the field's centre.
    """
    source = scan.t2.grid
    shape = np.rint(source.spacing_mm * source.shape / (slice_mm, pixel_mm, pixel_mm)).astype(int)
    centre, step = np.subtract(source.shape, 1) / 2, slice_mm / source.spacing_mm[0]
    grid = build_centred_grid(source, centre, tuple(shape.tolist()), pixel_mm, step)
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    transform[:3, 3] = source.to_lps(centre) - transform[:3, :3] @ source.to_lps(centre)
    grid = grid.apply_transform(transform)
    return LabelledScan(*(v.resample_to(grid) for v in (scan.t2, scan.gland, scan.pz)))


def crop_scan(scan: LabelledScan, margins_mm: tuple[float, ...]) -> LabelledScan:
    """Crop to the gland and a margin along slices, rows and columns."""
    box = compute_bounding_box(scan.gland.array, np.divide(margins_mm, scan.t2.grid.spacing_mm))
    return LabelledScan(*(volume.crop(box) for volume in (scan.t2, scan.gland, scan.pz)))


def add_noise(scan: LabelledScan, level: float) -> LabelledScan:
    """Add Rician noise, with a standard deviation of `level` times the gland's mean."""
    sigma = level * scan.t2.array[scan.gland.array].mean()
    noise = sigma * np.random.default_rng(0).standard_normal((2, *scan.t2.grid.shape), np.float32)
    return _replace_intensities(scan, np.hypot(scan.t2.array + noise[0], noise[1]))


def change_contrast(scan: LabelledScan, gamma: float) -> LabelledScan:
    """Apply a gamma curve, and a bias field that triples every 100 mm from right to left."""
    left_mm = _compute_offsets_mm(scan.gland)[2]
    return _replace_intensities(scan, np.maximum(scan.t2.array, 0) ** gamma * 3 ** (left_mm / 100))


def add_endorectal_coil(scan: LabelledScan) -> LabelledScan:
    """Add an air balloon 3 mm behind the gland, with six times the signal beside it."""
    up, back, left = _compute_offsets_mm(scan.gland)
    posterior_mm = np.broadcast_to(back, scan.t2.grid.shape)[scan.gland.array & (abs(left) < 6)]
    distance_mm = np.hypot(back - posterior_mm.max() - 23, left)
    gain = 1 + 5 * np.exp(-np.maximum(distance_mm - 20, 0) / 15 - (up / 60) ** 2)
    is_balloon = (distance_mm < 20) & ~scan.gland.array
    return _replace_intensities(scan, scan.t2.array * np.where(is_balloon, 0.03, gain))


def add_tumour(scan: LabelledScan, region: Mask) -> LabelledScan:
    """Replace `region` by uniform tissue at 65% of the inner gland's median intensity."""
    level = 0.65 * np.median(scan.t2.array[scan.gland.array & ~scan.pz.array])
    values = scan.t2.array.copy()
    values[region] = level * np.random.default_rng(0).lognormal(0, 0.15, np.count_nonzero(region))
    smoothed = ndimage.uniform_filter(values, (1, 3, 3))
    return _replace_intensities(scan, np.where(region, (values + smoothed) / 2, values))


CONDITIONS: dict[str, Callable[[LabelledScan], LabelledScan]] = {
    "as scanned": lambda scan: scan,
    "scaled to 15 ml": partial(scale_gland, volume_ml=15),
    "scaled to 200 ml": partial(scale_gland, volume_ml=200),
    "endorectal coil": add_endorectal_coil,
    "bias field and gamma 0.6": partial(change_contrast, gamma=0.6),
    "noise of 20%": partial(add_noise, level=0.2),
    "1 mm pixels and 5 mm slices": partial(resample_scan, pixel_mm=1, slice_mm=5),
    "1 mm voxels": partial(resample_scan, pixel_mm=1, slice_mm=1),
    "tilted 20° and turned 15°": partial(
        resample_scan, pixel_mm=0.7, slice_mm=3, degrees=(20, 0, 15)
    ),
    "cropped to the gland": partial(crop_scan, margins_mm=(0, 8, 8)),
    "tumour in the whole PZ": lambda scan: add_tumour(scan, scan.pz.array),
    "tumour in half of the gland": lambda scan: add_tumour(
        scan, scan.gland.array & (_compute_offsets_mm(scan.gland)[2] > 0)
    ),
}


def iterate_prostate_free_crops(scan: LabelledScan) -> Iterator[Volume]:
    """Yield the parts of the T2, at least three voxels thick, on each side of the gland."""
    shape = scan.t2.grid.shape
    for axis, gland_range in enumerate(compute_bounding_box(scan.gland.array)):
        for side in (slice(0, gland_range.start), slice(gland_range.stop, shape[axis])):
            if side.stop - side.start >= 3:
                box = [slice(0, length) for length in shape]
                box[axis] = side
                yield scan.t2.crop(tuple(box))


def simulate_clicks(gland: Volume, rng: np.random.Generator, on_one_slice: bool = False) -> Array:
    """Simulate the six extreme points, each about 1 mm off within its slice.

    Parameters
    ----------
    gland
        The mask, with its axes in LPS order.
    rng
        The source of the errors.
    on_one_slice
        Whether the four in-plane extremes are taken from the largest slice alone.

    Returns
    -------
    Array
        (6, 3) LPS coordinates in millimetres.
    """
    voxels = np.argwhere(gland.array)
    largest_slice = voxels[voxels[:, 0] == np.bincount(voxels[:, 0]).argmax()]
    points = []
    for direction in EXTREME_DIRECTIONS:
        candidates = largest_slice if on_one_slice and not direction[0] else voxels
        projections = candidates @ direction
        extremes = candidates[projections == projections.max()]
        points.append(extremes.mean(axis=0).round() if direction[0] else rng.choice(extremes))
    errors_mm = rng.normal(0, _CLICK_ERROR_MM, (6, 3)) * [0, 1, 1]
    return gland.grid.to_lps(np.array(points) + errors_mm / gland.grid.spacing_mm)


def _compute_offsets_mm(gland: Volume) -> tuple[Array, ...]:
    """Compute each voxel's superior, posterior and left offsets from the gland's centroid."""
    axes = zip(
        gland.grid.shape, np.argwhere(gland.array).mean(0), gland.grid.spacing_mm, strict=True
    )
    return np.ix_(*(((np.arange(n) - centre) * mm).astype(np.float32) for n, centre, mm in axes))


def _replace_intensities(scan: LabelledScan, values: Array) -> LabelledScan:
    return replace(scan, t2=Volume(values.astype(np.float32), scan.t2.grid))
