"""Converting between the engine's studies and volumes, and the messages' images and patches."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from prostate_cad.diagnostics import Flag
from prostate_cad.loading import load_study, replace_segmentations
from prostate_cad.study import DiffusionSeries, LesionPart, Study, TensorVolume
from prostate_cad.volume import Grid, Volume

from ..exchange import ImageMessage, Patch
from ..messages import Json, SceneStudy
from .series import get_dicom_source


def to_study(message: SceneStudy, pz_kind: str = "learned") -> Study:
    """Validate a case as if read from files. An automatic PZ not of `pz_kind` is omitted."""
    source = get_dicom_source(message)
    images = {role: _from_image_message(image) for role, image in message.images.items()}
    numbers, masks = dict(message.numbers), dict(message.masks)
    if (pixel_mm := numbers.pop("pixel_mm", None)) and "ultrasound" in images:
        grid = images["ultrasound"].grid
        scale = np.diag([1, *(pixel_mm / grid.spacing_mm[1:]), 1])
        images["ultrasound"] = replace(
            images["ultrasound"], grid=Grid(grid.shape, grid.affine @ scale)
        )
    if message.automatic.get("pz", pz_kind) != pz_kind:
        del masks["pz"]
    grid = (images.get("t2") or images["ultrasound"]).grid
    segments = {role: to_volume(mask, grid) for role, mask in masks.items()}
    study = load_study(
        names=message.names, points=message.points_lps_mm, **images, **segments, **numbers
    )
    return replace(
        study,
        automatic=tuple(role for role in message.automatic if role in masks),
        notes=tuple(dict.fromkeys([*message.origin.notes, *study.notes])),
        flags=tuple(dict.fromkeys([*map(Flag.from_json, message.origin.flags), *study.flags])),
        synthetic=message.origin.synthetic,
        is_gland_truncated=message.origin.gland_is_cut,
        dicom=source,
    )


def replace_lesions(study: Study, masks: list[Patch], reading: Json | None) -> Study:
    """Return `study` with the reader's lesion `masks`, labelled from 1, and their `reading`."""
    grid = study.output_grid
    parts = [LesionPart(label, "", to_volume(mask, grid)) for label, mask in enumerate(masks, 1)]
    return replace_segmentations(study, lesion=parts or None, reading=reading)


def to_image_message(content: Volume | DiffusionSeries | TensorVolume) -> ImageMessage:
    """Convert a volume, a diffusion series or a tensor volume."""
    if isinstance(content, DiffusionSeries):
        return ImageMessage(content.array, content.grid.affine, content.b_values, content.gradients)
    return ImageMessage(content.array, content.grid.affine)


def to_volume(mask: Patch, grid: Grid) -> Volume:
    """Return `mask` as a volume on its crop of `grid`."""
    return Volume(mask.array, grid.crop(mask.box))


def to_patch(volume: Volume, grid: Grid) -> Patch:
    """Return a volume's non-zero part, resampled onto `grid`."""
    corners = grid.to_index(volume.grid.get_corners_lps())
    margin = np.abs(np.linalg.solve(grid.affine, volume.grid.affine)[:3, :3]).sum(axis=1) / 2
    first = np.clip(np.ceil(corners.min(axis=0) - margin), 0, grid.shape).astype(int)
    last = np.clip(np.floor(corners.max(axis=0) + margin) + 1, 0, grid.shape).astype(int)
    if (last <= first).any():
        return Patch.crop(np.zeros((1, 1, 1), volume.array.dtype))
    return Patch.crop(volume.resample_array(grid.crop(tuple(map(slice, first, last)))), first)


def _from_image_message(image: ImageMessage) -> Any:
    array = image.array
    if array.ndim == 4:
        assert image.b_values is not None
        return DiffusionSeries(
            array, Grid(array.shape[1:], image.affine), image.b_values, image.gradients
        )
    return (Volume if array.ndim == 3 else TensorVolume)(array, Grid(array.shape[:3], image.affine))
