"""Separating a probability map into lesions."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import ndimage

from ..volume import Array, Mask, Volume, compute_bounding_box

MIN_VOLUME_ML = 0.03
MIN_AREA_MM2 = 10.0  # for a single slice
MAX_LESIONS = 10
MIN_HIT_IOU = 0.10  # intersection over union, as in PI-CAI
PEAK_FRACTION = 0.4  # of its peak probability, at which a lesion is segmented

_PEAK_SPACING_MM = 5.0
_MAX_PEAKS = 30
_FULL_CONNECTIVITY = np.ones((3, 3, 3), bool)


@dataclass(frozen=True, eq=False)
class Candidates:
    """Segmented regions that may be listed as lesions."""

    labels: Array  # uint8; lesion n has label n, the strongest first
    peaks: Array  # each lesion's highest ranking score
    is_imported: bool = False  # segmented by another tool, so listed whatever the voxel threshold


def find_candidates(
    probability: Volume,
    min_probability: float,
    ranking_score: Array | None = None,
    peak_fraction: float = PEAK_FRACTION,
) -> Candidates:
    """Segment separate regions, each at a fraction of its own peak probability.

    Parameters
    ----------
    probability : Volume
        The voxel map.
    min_probability : float
        No region includes a voxel below this.
    ranking_score : ndarray, optional
        The map whose local maxima seed and rank the regions; by default `probability`.
    peak_fraction : float
        The fraction of the probability at its seed down to which a region extends.

    Returns
    -------
    Candidates
        At most `MAX_LESIONS`, each of at min_voxel_count `MIN_VOLUME_ML`.
    """
    labels = np.zeros(probability.grid.shape, np.uint8)
    if not (above := probability.array >= min_probability).any():
        return Candidates(labels, np.empty(0))
    box = compute_bounding_box(above)
    values, box_labels = probability.array[box], labels[box]
    scores = np.where(above[box], values if ranking_score is None else ranking_score[box], -np.inf)
    spacing = probability.grid.spacing_mm
    min_voxel_count = MIN_VOLUME_ML / probability.grid.voxel_ml
    if len(labels) == 1:
        min_voxel_count = MIN_AREA_MM2 / spacing[1:].prod()
    peaks: list[float] = []
    # Peaks inside a segmented lesion do not count towards `_MAX_PEAKS`.
    for peak in islice((p for p in _find_peaks(scores, spacing) if not box_labels[p]), _MAX_PEAKS):
        # A region that would merge with a stronger one is retried once at a higher level.
        for level in (peak_fraction, (1 + peak_fraction) / 2):
            components, _ = ndimage.label(
                values >= max(level * values[peak], min_probability), _FULL_CONNECTIVITY
            )
            region = components == components[peak]
            if not box_labels[region].any():
                if np.count_nonzero(region) >= min_voxel_count:
                    peaks.append(scores[peak])
                    box_labels[region] = len(peaks)
                break
        if len(peaks) == MAX_LESIONS:
            break
    return Candidates(labels, np.array(peaks, float))


def label_components(mask: Mask) -> tuple[Array, int]:
    """Label the 26-connected components of `mask`; return the labels and their count."""
    return ndimage.label(mask, _FULL_CONNECTIVITY)


def match_ground_truth(labels: Array, count: int, ground_truth: Mask) -> Mask:
    """Test whether each of `count` regions reaches `MIN_HIT_IOU` with a true lesion."""
    components, true_count = label_components(ground_truth)
    foreground = (labels > 0) | ground_truth
    pairs = labels[foreground].astype(int) * (true_count + 1) + components[foreground]
    intersection = np.bincount(pairs, minlength=(count + 1) * (true_count + 1)).reshape(
        count + 1, -1
    )
    union = intersection.sum(axis=1, keepdims=True) + intersection.sum(axis=0) - intersection
    return (intersection >= MIN_HIT_IOU * union)[1:, 1:].any(axis=1)


def _find_peaks(scores: Array, spacing_mm: Array) -> list[tuple[int, ...]]:
    window = 2 * np.maximum(np.rint(_PEAK_SPACING_MM / 2 / spacing_mm), 1).astype(int) + 1
    is_peak = (scores == ndimage.maximum_filter(scores, window)) & np.isfinite(scores)
    plateaus, _ = label_components(is_peak)
    _, first_indices = np.unique(plateaus[is_peak], return_index=True)
    indices = np.argwhere(is_peak)[first_indices]
    order = np.argsort(-scores[tuple(indices.T)], kind="stable")
    return [tuple(index) for index in indices[order]]
