"""Segment the anatomy that a study lacks. Masks that the user provided are never replaced."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from ..diagnostics import Flag, FlagCode
from ..study import Study
from ..volume import Volume, compute_bounding_box

_MIN_REPORTED_ML = 0.005  # less would be printed as 0.00 ml
# Of the gland's largest section. Truncation through a larger one loses about 5% or more.
_MAX_EDGE_AREA_FRACTION = 0.35
_TRUNCATED_FLAG = Flag(
    FlagCode.GLAND_TRUNCATED,
    "The gland is cut off by the edge of the T2. The part beyond was not assessed, and the gland's "
    "volume is too low.",
)
_UNCERTAIN_FLAG = Flag(
    FlagCode.GLAND_UNCERTAIN,
    "The automatic gland segmentation is uncertain, as the capsule is unclear in this T2. Check "
    "it, and if necessary draw the gland or mark its six extreme points.",
)


def segment_missing_anatomy(
    study: Study, pz: Literal["learned", "parabola"] | None = "learned"
) -> Study:
    """Add the gland and peripheral zone (PZ) masks that a study lacks.

    The gland is segmented from the T2, through the six extreme points if the study has them. A
    study with a PZ but neither gland nor points, or with no T2, is returned unchanged.

    Parameters
    ----------
    study
        The study. A provided gland is extended to contain a provided PZ.
    pz
        How to segment a missing PZ: with the U-Net, as Rampun's parabola, or not at all.

    Returns
    -------
    Study
        `automatic` names the masks added. An uncertain or truncated gland is flagged.

    Raises
    ------
    InputError
        If the T2 shows no prostate, or the points are invalid.
    """
    if study.t2 is None:
        return study
    predicted_pz = None
    if study.gland is None:
        if study.pz is not None and study.points_lps_mm is None:
            return study
        study, predicted_pz = _add_gland(study)
    if not study.is_gland_truncated and is_gland_truncated(study):
        flags = tuple(dict.fromkeys((*study.flags, _TRUNCATED_FLAG)))
        study = replace(study, is_gland_truncated=True, flags=flags)
    if study.pz is not None:
        return _extend_gland_to_pz(study)
    if pz is None:
        return study
    mask = predicted_pz if predicted_pz and pz == "learned" else _segment_pz(study, pz)
    return replace(study, pz=mask, automatic=(*study.automatic, "pz"))


def is_gland_truncated(study: Study) -> bool:
    """Return whether the T2, without its zero padding, ends within more than the gland's tip."""
    if study.t2 is None or study.gland is None or not study.t2.array.any():
        return False
    image_box = compute_bounding_box(study.t2.array != 0)
    gland_box = compute_bounding_box(study.gland.array)
    for axis, (image_range, gland_range) in enumerate(zip(image_box, gland_box, strict=True)):
        areas = np.count_nonzero(study.gland.array[gland_box], tuple({0, 1, 2} - {axis}))
        index = np.arange(gland_range.start, gland_range.stop)
        is_at_edge = (index <= image_range.start) | (index >= image_range.stop - 1)
        if areas[is_at_edge].max(initial=0) > _MAX_EDGE_AREA_FRACTION * areas.max():
            return True
    return False


def _add_gland(study: Study) -> tuple[Study, Volume]:
    """Return the study with an automatic gland, and the PZ that was predicted with it."""
    from .bundled import load_segmenter
    from .points import validate_points

    t2, flags, notes = study.image, study.flags, study.notes
    if study.points_lps_mm is None:
        prediction = load_segmenter().segment_gland(t2, study.get_display_name("t2"))
        flags += () if prediction.is_reliable else (_UNCERTAIN_FLAG,)
    else:
        points_mm = validate_points(study.points_lps_mm, t2.grid, study.get_display_name("points"))
        prediction = load_segmenter().segment_from_points(t2, points_mm)
        notes += ("The gland was segmented from six points.",)
    automatic = (*study.automatic, "gland")
    study = replace(study, gland=prediction.gland, automatic=automatic, flags=flags, notes=notes)
    return study, prediction.pz


def _segment_pz(study: Study, kind: str) -> Volume:
    from .bundled import load_parabola, load_segmenter

    assert study.gland is not None
    if kind == "parabola":
        return load_parabola().segment_pz(study.gland)
    return load_segmenter().segment_pz(study.image, study.gland)


def _extend_gland_to_pz(study: Study) -> Study:
    assert study.gland is not None and study.pz is not None
    grid = study.gland.grid
    outside_ml = Volume(study.pz.array > study.gland.array, grid).volume_ml
    if not outside_ml:
        return study
    note = f"{outside_ml:.2f} ml of the PZ lay outside the gland, which was extended to contain it."
    return replace(
        study,
        gland=Volume(study.gland.array | study.pz.array, grid),
        notes=(*study.notes, note) if outside_ml >= _MIN_REPORTED_ML else study.notes,
    )
