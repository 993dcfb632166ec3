"""What a radiologist measures on a lesion, found or drawn, and on the gland."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..anatomy.sectors import SectorMap
from ..io.reviews import is_same_lesion
from ..study import Study
from ..volume import Array, Mask, Volume, compute_bounding_box, compute_dice
from .candidates import label_components

_CONTACT_MM = 1.0  # a lesion this near the gland's surface abuts the capsule


@dataclass(frozen=True)
class Reason:
    """One feature's part in a score, beside its usual value in the rest of the assessed region."""

    feature: str
    text: str
    log_odds: float
    lesion_value: float
    rest_value: float | None


@dataclass(frozen=True)
class Lesion:
    """The measurements of one lesion, found or drawn. None means unknown.

    ADC is in 10⁻⁶ mm²/s; `rest_` values are of the gland outside this lesion and all findings.
    """

    score: float | None
    peak_probability: float | None
    volume_ml: float | None
    centroid_lps_mm: tuple[float, ...]
    diameter_mm: float  # the longest within a slice
    largest_dimension_mm: float | None = None  # the longest in any plane
    target_lps_mm: tuple[float, ...] | None = None  # a centre that lies inside the lesion
    zone: str | None = None
    sectors: tuple[str, ...] | None = None
    capsule_contact_mm: float | None = None
    adc_median: float | None = None
    adc_p10: float | None = None
    rest_adc_median: float | None = None
    rest_adc_p10: float | None = None
    assessed_share: float = 1.0
    mean_probability: float | None = None  # of its assessed part
    dice: float | None = None  # of a drawn lesion, with the parts of the binary map that touch it
    findings: tuple[int, ...] = ()  # the numbers of the model's findings that are this lesion
    label: int | None = None  # of a drawn lesion, in the user's file
    name: str | None = None  # likewise
    risk_group: str | None = None  # low, intermediate or high
    risk_group_cancer_rate: float | None = None  # among that group's findings, out of fold
    reasons: tuple[Reason, ...] = ()


@dataclass(frozen=True, eq=False)
class MeasurementContext:
    """What lesions are measured against. The three arrays are on the grid of `probability`."""

    study: Study  # with its gland and PZ masks
    probability: Volume
    binary: Mask
    region: Mask
    labels: Array  # the model's findings, numbered from 1
    adc: Volume | None = None  # aligned with the T2, on any grid; 0 where it was not measured

    @cached_property
    def sectors(self) -> SectorMap | None:
        gland, pz = self.study.gland, self.study.pz
        return SectorMap.from_masks(gland, pz) if gland and pz else None

    @cached_property
    def binary_components(self) -> Array:
        """The connected parts of the binary map, as labels."""
        return label_components(self.binary)[0]

    def summarize_lesion_adc(self, lesion: Volume) -> list[tuple[float | None, float | None]]:
        """Summarise the ADC of `lesion`, and of the gland outside it and all findings."""
        if self.adc is None:
            return [(None, None)] * 2
        grid, adc = self.adc.grid, self.adc.array
        gland = self.study.gland or self.study.pz or Volume(self.region, self.probability.grid)
        found = Volume(self.labels, self.probability.grid).resample_array(grid, nearest=True) > 0
        inside = lesion.resample_array(grid)
        rest = gland.resample_array(grid) & ~found & ~inside
        return [summarize_adc(adc, part & (adc > 0)) for part in (inside, rest)]


def measure_lesion(mask: Volume, context: MeasurementContext) -> Lesion:
    """Measure a lesion's size, position, ADC and probability.

    Parameters
    ----------
    mask : Volume
        The lesion, on any grid. It must not be empty.
    context : MeasurementContext
        The study and the model's maps.

    Returns
    -------
    Lesion
        Without its `score`, `risk_group`, `reasons`, `label` and `name`.
    """
    study, lesion = context.study, mask.crop_to_foreground()
    map_mask = lesion.resample_array(context.probability.grid)
    assessed = map_mask & context.region
    values, assessed_ml = (
        context.probability.array[assessed],
        Volume(assessed, context.probability.grid).volume_ml,
    )
    touching = np.isin(
        context.binary_components, np.unique(context.binary_components[assessed & context.binary])
    )
    overlapping_labels = np.unique(context.labels[map_mask]).tolist()
    adc, rest_adc = context.summarize_lesion_adc(lesion)
    return Lesion(
        score=None,
        peak_probability=float(values.max()) if values.size else None,
        volume_ml=lesion.volume_ml if study.t2 or len(study.image.array) > 1 else None,
        centroid_lps_mm=compute_centroid_lps_mm(lesion),
        diameter_mm=measure_axial_diameter_mm(lesion),
        largest_dimension_mm=measure_largest_dimension_mm(lesion),
        target_lps_mm=compute_target_lps_mm(lesion),
        zone=(
            context.sectors.find_zone(lesion)
            if context.sectors
            else classify_zone(lesion, study.gland, study.pz)
            if study.pz
            else None
        ),
        sectors=context.sectors.find_sectors(lesion) if context.sectors else None,
        capsule_contact_mm=measure_capsule_contact_mm(lesion, study.gland) if study.gland else None,
        adc_median=adc[0],
        adc_p10=adc[1],
        rest_adc_median=rest_adc[0],
        rest_adc_p10=rest_adc[1],
        assessed_share=min(round(assessed_ml / lesion.volume_ml, 6), 1.0),
        mean_probability=float(values.mean()) if values.size else None,
        dice=compute_dice(assessed, touching),
        findings=tuple(
            n for n in overlapping_labels if n and is_same_lesion(map_mask, context.labels == n)
        ),
    )


def extract_drawn_lesions(study: Study) -> list[tuple[int, str | None, Volume]]:
    """Split the study's lesion input into lesions.

    With a reading, each label or segment is one lesion. Without one, each connected component is.

    Returns
    -------
    list of (int, str or None, Volume)
        Each lesion's label, redacted name and cropped mask.
    """
    if not study.lesion or not study.lesion.array.any():
        return []
    parts = [(part.label, part.display_name or None, part.mask) for part in study.lesion_parts]
    parts = parts or [(1, None, study.lesion)]
    lesions = [(label, name, mask.crop_to_foreground()) for label, name, mask in parts]
    if study.reading is not None:
        return lesions
    components = []
    for label, name, mask in lesions:
        labels, count = label_components(mask.array)
        masks = (Volume(labels == n, mask.grid).crop_to_foreground() for n in range(1, count + 1))
        components += [(label, name, component) for component in masks]
    return components


def compute_centroid_lps_mm(mask: Volume) -> tuple[float, ...]:
    """Compute the mean position of the voxels of `mask`."""
    return tuple(mask.grid.to_lps(np.argwhere(mask.array).mean(axis=0)).tolist())


def compute_target_lps_mm(lesion: Volume) -> tuple[float, ...]:
    """Compute a biopsy target: the centroid, or the nearest deep voxel if it is near the surface.

    The centroid of a crescent, a common shape in the peripheral zone, lies outside it.
    """
    voxels = np.argwhere(lesion.array)
    padded = np.pad(lesion.array, 1)
    depth = ndimage.distance_transform_edt(padded, lesion.grid.spacing_mm)[1:-1, 1:-1, 1:-1]
    centre, is_deep = voxels.mean(axis=0), depth >= depth.max() / 2
    if not is_deep[tuple(np.rint(centre).astype(int))]:
        deep = np.argwhere(is_deep)
        centre = deep[np.linalg.norm((deep - centre) * lesion.grid.spacing_mm, axis=1).argmin()]
    return tuple(lesion.grid.to_lps(centre).tolist())


def measure_axial_diameter_mm(lesion: Volume) -> float:
    """Measure the longest caliper width of `lesion` within any one slice."""
    spacing = lesion.grid.spacing_mm[1:]
    max_distance = max(
        _compute_max_distance(_find_extreme_pixels(part, spacing) * spacing)
        for part in lesion.array
        if part.any()
    )
    return max_distance + float(spacing.mean())


def measure_largest_dimension_mm(lesion: Volume) -> float:
    """Measure the longest caliper width of `lesion` in any plane.

    Slices are thick, so each end lies beyond its last slice's centre: where the shrinking area of
    the last two slices would reach zero, and at most at the slice's face.
    """
    lesion = lesion.crop_to_foreground()
    areas, spacing = lesion.array.sum(axis=(1, 2)), lesion.grid.spacing_mm
    if len(areas) == 1:
        return measure_axial_diameter_mm(lesion)
    slice_indices = np.flatnonzero(areas)
    points = [
        np.insert(_find_extreme_pixels(lesion.array[n], spacing[1:]), 0, n, axis=1)
        for n in slice_indices
    ]
    for last, outward in ((0, -1), (len(areas) - 1, 1)):
        extension = areas[last] / max(areas[last - outward] - areas[last], 2 * areas[last])
        points.append(
            np.r_[last + outward * extension, np.argwhere(lesion.array[last]).mean(axis=0)]
        )
    return max(
        _compute_max_distance(np.vstack(points) * spacing), measure_axial_diameter_mm(lesion)
    )


def measure_gland_dimensions_mm(gland: Volume) -> tuple[float, float, float]:
    """Measure the transverse, anteroposterior and craniocaudal diameters, along the image's axes.

    As in PI-RADS v2.1, the first is the widest on any axial slice, and the other two are taken
    on the mid-sagittal plane: here a slab 5 mm thick, for robustness to single columns.
    """
    gland = gland.crop_to_foreground().reorient_to_lps()
    spacing, voxels = gland.grid.spacing_mm, np.argwhere(gland.array)
    off_midline = np.abs(voxels[:, 2] - voxels[:, 2].mean()) * spacing[2]
    sagittal = voxels[off_midline <= off_midline.min() + 2.5]
    length, depth, _ = (np.ptp(sagittal, axis=0) + 1) * spacing
    width = max(np.ptp(voxels[voxels[:, 0] == n, 2]) for n in np.unique(voxels[:, 0])) + 1
    return float(width * spacing[2]), float(depth), float(length)


def _find_extreme_pixels(part: Mask, spacing_mm: Array) -> Array:
    """Find the outermost pixels of a 2-D mask in every direction, as (row, column)."""
    pixels = np.argwhere(part > ndimage.binary_erosion(part))
    angles = np.radians(np.arange(0, 360, 4))
    return pixels[np.unique((pixels * spacing_mm @ [np.sin(angles), np.cos(angles)]).argmax(0))]


def _compute_max_distance(points: Array) -> float:
    """Compute the greatest distance between two of `points`."""
    return float(np.sqrt(np.max(sum(np.subtract.outer(axis, axis) ** 2 for axis in points.T))))


def measure_capsule_contact_mm(lesion: Volume, gland: Volume) -> float:
    """Measure the longest stretch of the contour of `gland` that `lesion` abuts in one slice."""
    margins = np.ceil(6 / lesion.grid.spacing_mm).astype(int) * (0, 1, 1)
    box = zip(compute_bounding_box(lesion.array), margins, strict=True)
    cropped = lesion.resample_to(
        lesion.grid.crop(tuple(slice(b.start - m, b.stop + m) for b, m in box))
    )
    spacing = cropped.grid.spacing_mm[1:]
    max_length = 0.0
    for part, inside in zip(
        cropped.array, gland.resample_array(cropped.grid, extend=True), strict=True
    ):
        edge = inside > ndimage.binary_erosion(inside, border_value=1)
        if not part.any() or not edge.any():
            continue
        abuts = ndimage.distance_transform_edt(~part, spacing) <= _CONTACT_MM + 1e-6
        nearest_edge = ndimage.distance_transform_edt(~edge, spacing, False, True)
        # Edge pixels' count depends on direction; a blurred mask's slope sums to true length.
        gradients = np.gradient(ndimage.gaussian_filter(inside.astype(float), 1), *spacing)
        length = np.hypot(*gradients)[abuts[tuple(nearest_edge)]].sum() * spacing.prod()
        max_length = max(max_length, float(length))
    return max_length


def classify_zone(lesion: Volume, gland: Volume | None, pz: Volume) -> str | None:
    """Return "PZ" or "TZ", whichever holds more of `lesion`; "TZ" is all but the PZ."""
    in_pz = pz.resample_array(lesion.grid)[lesion.array]
    in_gland = gland.resample_array(lesion.grid)[lesion.array] if gland else in_pz
    if not in_gland.any():
        return None
    return "PZ" if 2 * in_pz.sum() >= in_gland.sum() else "TZ"


def summarize_adc(adc: Array, mask: Mask) -> tuple[float | None, float | None]:
    """Compute the median and the 10th percentile of `adc` in `mask`; None if it is empty."""
    if not mask.any():
        return None, None
    median, low = np.percentile(adc[mask], (50, 10))
    return float(median), float(low)
