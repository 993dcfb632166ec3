"""The 41 sectors of PI-RADS v2.1, from the gland and its peripheral zone (PZ).

Levels are thirds of the gland along the slice axis. The midline is the gland's, and the line
between anterior and posterior halves each slice. The masks have no central zone (CZ), anterior
fibromuscular stroma (AFS), seminal vesicles or urethra, so these are their typical locations.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..volume import Array, Mask, Volume
from .coordinates import compute_slice_coordinate

SIDES = ("right", "left")  # the patient's
LEVELS = ("base", "mid", "apex")
_SUBZONES = ("AFS", "TZa", "TZp", "CZ", "PZa", "PZpl", "PZpm")
ZONES = {level: tuple(z for z in _SUBZONES if z != "CZ" or level == "base") for level in LEVELS}
PROSTATE_SECTORS = tuple(
    f"{side} {level} {zone}" for side in SIDES for level in LEVELS for zone in ZONES[level]
)
EXTRAPROSTATIC_SECTORS = ("right seminal vesicle", "left seminal vesicle", "membranous urethra")
SECTORS = PROSTATE_SECTORS + EXTRAPROSTATIC_SECTORS
ZONE_NAMES = ("PZ", "TZ", "CZ", "AFS")

# Borders, as fractions of a slice's half-width and half-depth.
_MAX_MEDIAL_OFFSET = 0.45
_MAX_AFS_DEPTH = -0.65
_MIN_CZ_DEPTH = 0.35
# A lesion involves each sector that contains this fraction of it, or that it fills to this one.
_MIN_LESION_FRACTION = 0.1
_MIN_SECTOR_FRACTION = 0.33
# A lesion outside the gland takes the nearest prostate sector up to this distance.
MAX_SECTOR_DISTANCE_MM = 5.0
# Nearer voxels are within the gland mask's error, and must not suggest extraprostatic disease.
_MIN_EXTRAPROSTATIC_DISTANCE_MM = 3.0
_MAX_VESICLE_DISTANCE_MM = 25.0
_MIN_VESICLE_HEIGHT = 0.8  # as a fraction of the gland's length, from the apex
_URETHRA_LENGTH_MM = 15.0
_URETHRA_RADIUS_MM = 8.0


def get_sector_zone(sector: str) -> str | None:
    """Return the member of `ZONE_NAMES` that contains `sector`; None if it is extraprostatic."""
    return next((zone for zone in ZONE_NAMES if sector.split()[-1].startswith(zone)), None)


_SECTOR_ZONES = np.array([get_sector_zone(sector) for sector in PROSTATE_SECTORS])


@dataclass(frozen=True, eq=False)
class SectorMap:
    """The sector of each gland voxel: label n is `SECTORS[n - 1]`, and 0 is outside the gland.

    Its methods take a boolean lesion mask on any grid.
    """

    labels: Volume

    @classmethod
    def from_masks(cls, gland: Volume, pz: Volume) -> SectorMap:
        """Divide a non-empty gland into sectors, on a grid cropped to it."""
        gland = gland.crop_to_foreground().reorient_to_lps()
        slice_count = len(gland.array)
        lateral, depth = _compute_lateral(gland.array), compute_slice_coordinate(gland.array, 1)
        level = 2 - (3 * (np.arange(slice_count) + 0.5) / slice_count).astype(int)[:, None, None]
        in_pz, is_medial = pz.resample_array(gland.grid), np.abs(lateral) < _MAX_MEDIAL_OFFSET
        rules = {
            "PZa": in_pz & (depth < 0),
            "PZpm": in_pz & is_medial,
            "PZpl": in_pz,
            "AFS": is_medial & (depth < _MAX_AFS_DEPTH),
            "CZ": is_medial & (depth > _MIN_CZ_DEPTH) & (level == LEVELS.index("base")),
            "TZa": depth < 0,
        }
        subzone = np.select(
            list(rules.values()), [_SUBZONES.index(name) for name in rules], _SUBZONES.index("TZp")
        )
        labels = _build_label_table()[(lateral > 0).astype(int), level, subzone]
        return cls(Volume(labels * gland.array, gland.grid))

    def find_sectors(self, lesion: Volume, zone: str | None = None) -> tuple[str, ...]:
        """Find the sectors that a lesion involves.

        Parameters
        ----------
        lesion
            The lesion's mask.
        zone
            The zone of the first sector, such as one that a reader confirmed. By default, the
            zone that contains most of the lesion.

        Returns
        -------
        tuple of str
            The sector of `zone` that contains most of the lesion, or is nearest to it; the other
            prostate sectors by overlap; then extraprostatic ones. A lesion farther than
            `MAX_SECTOR_DISTANCE_MM` from the gland has no prostate sector.
        """
        if not lesion.array.any():
            return ()
        labels, positions_mm = self._sample_labels(lesion)
        counts = _count_labels(labels)
        extraprostatic = self._find_extraprostatic(positions_mm[labels == 0], len(labels))
        if not counts.any():
            is_remote = self._measure_distances(positions_mm).min() > MAX_SECTOR_DISTANCE_MM
            if is_remote or (extraprostatic and not zone):
                return extraprostatic
            return (self._find_nearest(positions_mm.mean(axis=0), zone), *extraprostatic)
        zone = zone or max(ZONE_NAMES, key=lambda name: counts[name == _SECTOR_ZONES].sum())
        zone_counts = counts * (zone == _SECTOR_ZONES)
        first = (
            SECTORS[zone_counts.argmax()]
            if zone_counts.any()
            else self._find_nearest(positions_mm.mean(axis=0), zone)
        )
        sector_ml = _count_labels(self.labels.array.ravel()) * self.labels.grid.voxel_ml
        is_involved = (counts >= min(_MIN_LESION_FRACTION * counts.sum(), counts.max())) | (
            counts * lesion.grid.voxel_ml > _MIN_SECTOR_FRACTION * sector_ml
        )
        others = [SECTORS[i] for i in np.argsort(-counts, kind="stable") if is_involved[i]]
        return tuple(dict.fromkeys((first, *others, *extraprostatic)))

    def find_zone(self, lesion: Volume) -> str | None:
        """Find the zone of the lesion's first sector; None if it has no prostate sector."""
        sectors = self.find_sectors(lesion)
        return get_sector_zone(sectors[0]) if sectors else None

    def get_zone_fractions(self, lesion: Volume) -> dict[str, float]:
        """Return each zone's fraction of the lesion's voxels in the gland; {} if it has none."""
        if not lesion.array.any():
            return {}
        counts = _count_labels(self._sample_labels(lesion)[0])
        if not counts.any():
            return {}
        return {z: float(counts[z == _SECTOR_ZONES].sum() / counts.sum()) for z in ZONE_NAMES}

    def measure_distance_mm(self, lesion: Volume) -> float:
        """Measure the distance from a non-empty lesion to the gland; 0 if they overlap."""
        labels, positions_mm = self._sample_labels(lesion)
        return 0.0 if labels.any() else float(self._measure_distances(positions_mm).min())

    def _sample_labels(self, lesion: Volume) -> tuple[Array, Array]:
        """Return each lesion voxel's label, and its position along the axes of `labels`."""
        lesion, grid = lesion.crop_to_foreground(), self.labels.grid
        labels = self.labels.resample_array(lesion.grid, nearest=True)[lesion.array]
        indices = grid.to_index(lesion.grid.to_lps(np.argwhere(lesion.array)))
        return labels, indices * grid.spacing_mm

    @cached_property
    def _surface_mm(self) -> Array:
        gland = self.labels.array > 0
        return np.argwhere(gland & ~ndimage.binary_erosion(gland)) * self.labels.grid.spacing_mm

    def _measure_distances(self, positions_mm: Array) -> Array:
        from scipy.spatial import KDTree

        return KDTree(self._surface_mm, balanced_tree=False).query(positions_mm)[0]

    def _find_nearest(self, position_mm: Array, zone: str | None) -> str:
        """Find the nearest prostate sector: one of `zone`, if the gland has any."""
        voxels = np.argwhere(self.labels.array)
        indices = self.labels.array[tuple(voxels.T)] - 1
        distances = np.linalg.norm(voxels * self.labels.grid.spacing_mm - position_mm, axis=1)
        return SECTORS[indices[np.lexsort((distances, zone != _SECTOR_ZONES[indices]))[0]]]

    def _find_extraprostatic(self, outside_mm: Array, voxel_count: int) -> tuple[str, ...]:
        """Find the extraprostatic sectors of a lesion of `voxel_count` voxels."""
        min_count = _MIN_LESION_FRACTION * voxel_count
        if len(outside_mm) < min_count:
            return ()
        surface_mm, distances = self._surface_mm, self._measure_distances(outside_mm)
        height, posterior, left = outside_mm.T
        min_height = _MIN_VESICLE_HEIGHT * surface_mm[:, 0].max()
        base_mm = surface_mm[surface_mm[:, 0] >= min_height].mean(axis=0)
        apex_mm = surface_mm[surface_mm[:, 0] == 0].mean(axis=0)
        in_vesicle = (height >= min_height) & (posterior > base_mm[1])
        in_vesicle &= distances <= _MAX_VESICLE_DISTANCE_MM
        in_urethra = (height < 0) & (height >= -_URETHRA_LENGTH_MM)
        in_urethra &= np.hypot(posterior - apex_mm[1], left - apex_mm[2]) <= _URETHRA_RADIUS_MM
        is_left = left > surface_mm[:, 2].mean()
        regions = np.array([in_vesicle & ~is_left, in_vesicle & is_left, in_urethra])
        counts = (regions & (distances > _MIN_EXTRAPROSTATIC_DISTANCE_MM)).sum(axis=1)
        order = np.argsort(-counts, kind="stable")
        return tuple(EXTRAPROSTATIC_SECTORS[i] for i in order if counts[i] >= min_count)


def find_lesion_sectors(
    lesion: Volume, gland: Volume | None, pz: Volume, zone: str | None = None
) -> tuple[str, ...]:
    """Find one lesion's sectors as `SectorMap.find_sectors` does.

    Parameters
    ----------
    lesion, zone
        As for `SectorMap.find_sectors`.
    gland, pz
        Boolean masks. Without a gland there are no sectors.
    """
    return SectorMap.from_masks(gland, pz).find_sectors(lesion, zone) if gland else ()


def _compute_lateral(gland: Mask) -> Array:
    """Compute the offset from the midline, from -1 (right) to 1 (left) in each slice."""
    column = np.arange(gland.shape[2])
    offset = column - np.average(column, weights=gland.sum(axis=(0, 1)))
    half_width = (gland.any(axis=1) * np.abs(offset)).max(axis=1, keepdims=True) + 0.5
    return (offset / half_width)[:, None, :]


def _build_label_table() -> Array:
    """Build the labels by (side, level, subzone)."""
    table = np.zeros((len(SIDES), len(LEVELS), len(_SUBZONES)), np.uint8)
    for label, name in enumerate(PROSTATE_SECTORS, 1):
        side, level, subzone = name.split()
        table[SIDES.index(side), LEVELS.index(level), _SUBZONES.index(subzone)] = label
    return table


def _count_labels(labels: Array) -> Array:
    return np.bincount(labels, minlength=len(PROSTATE_SECTORS) + 1)[1:]
