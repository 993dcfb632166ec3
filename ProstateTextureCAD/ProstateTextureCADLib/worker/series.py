"""A case's DICOM study: its series, their metadata, the other T2 planes and DCE."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from prostate_cad.common.errors import InputError
from prostate_cad.dicom_source import DicomSource
from prostate_cad.io import dicom
from prostate_cad.io.dicom.metadata import read_auxiliary_parameters
from prostate_cad.io.dicom.scanning import scan_stacks
from prostate_cad.io.volumes import VOLUME_SUFFIXES
from prostate_cad.volume import Grid, Volume

from ..exchange import Array, ImageMessage, Patch
from ..messages import AdditionalSeries, Json, SceneStudy

_SERIES_ROLES = ("t2", "adc", "high_b", "dwi", "dti")


def is_dicom_file(path: str | Path) -> bool:
    """Return whether `path` is an existing DICOM file."""
    return not str(path).lower().endswith(VOLUME_SUFFIXES) and dicom.is_dicom(path)


def find_series_files(dicom_study: Any, series_uid: str) -> list[str]:
    """Return the files of one series. Raises `InputError` if `dicom_study` has no such series."""
    for series in dicom.list_series(dicom_study):
        if series.uid == series_uid:
            return list(map(str, series.files))
    raise InputError("The DICOM study no longer has that series.")


def read_additional_series(
    dicom_study: Any, t2_file: str, shape: list[int], affine: Array, gland: Patch | None
) -> AdditionalSeries:
    """List the study's series, and read its other T2 planes and its early DCE subtraction.

    Parameters
    ----------
    dicom_study : str or list of str
        The study's directory, archive or files.
    t2_file : str
        Any file of the axial T2.
    shape, affine
        The T2's grid, which the masks are on.
    gland : Patch or None
        Its enhancement defines the early phase.
    """
    volumes: dict[str, Volume] = {}
    warnings = []
    candidates = dicom.list_series(dicom_study)
    roles = {role for series in candidates for role in series.roles}
    try:
        if roles & {"t2_sagittal", "t2_coronal"}:
            volumes |= dicom.read_t2_planes(dicom_study, t2_file)
    except InputError as error:
        warnings.append(f"The other T2 planes are not shown. {error}")
    try:
        if "dce" in roles and (dynamic := _read_dynamic_series(json.dumps(dicom_study), t2_file)):
            mask = _to_volume(gland, shape, affine) if gland else None
            volumes["dce_subtraction"] = dynamic.compute_early_subtraction(mask)
    except InputError as error:
        warnings.append(f"DCE is not shown. {error}")
    entries = [
        {
            "uid": series.uid,
            "title": f"Series {series.number}: {series.description} ({series.image_count} images)",
            "roles": series.roles,
        }
        for series in candidates
    ]
    images = {role: ImageMessage(each.array, each.grid.affine) for role, each in volumes.items()}
    return AdditionalSeries(entries, images, warnings)


def compute_enhancement_curves(
    dicom_study: Any, t2_file: str, shape: list[int], affine: Array, lesion: Patch, pz: Patch | None
) -> Json:
    """Return `times_s`, and the enhancement in % of `lesion` and of `pz` without it.

    Parameters
    ----------
    dicom_study : str or list of str
        The study's directory, archive or files.
    t2_file : str
        Any file of the axial T2.
    shape, affine
        The T2's grid, which the masks are on.
    lesion : Patch
    pz : Patch or None
    """
    if (dynamic := _read_dynamic_series(json.dumps(dicom_study), t2_file)) is None:
        raise InputError("The DICOM study no longer has a DCE series.")
    rest = pz and Patch.crop(pz.array & ~lesion.extract_box(pz.box), pz.corner)
    curves: Json = {"times_s": None if dynamic.times_s is None else dynamic.times_s.tolist()}
    for role, mask in (("lesion", lesion), ("pz", rest)):
        curves[role] = []
        if mask and not mask.is_empty:
            volume = _to_volume(mask, shape, affine)
            curves[role] = dynamic.compute_enhancement_curve(volume).tolist()
    return curves


def get_dicom_source(message: SceneStudy) -> DicomSource | None:
    """Return the DICOM metadata of a case, updated for the images that were not loaded with it.

    Raises
    ------
    InputError
        If the headers of those images state different patients or studies.
    """
    stored = DicomSource.from_json(message.origin.dicom) if message.origin.dicom else None
    changed_roles = message.files.keys() & _SERIES_ROLES
    if not changed_roles:
        return stored
    files = {
        r: paths for r in changed_roles if (paths := message.files[r]) and is_dicom_file(paths[0])
    }
    first_files = {role: paths[0] for role, paths in files.items()}
    if stored and stored.t2_files and is_dicom_file(stored.t2_files[0]):
        first_files["t2"] = str(stored.t2_files[0])
    _check_same_study(first_files, message.names)
    if stored is None:
        if not ("t2" in files and _has_stored_grid(message.images["t2"], tuple(files["t2"]))):
            return None
        stored = DicomSource((), {}, parameters=_read_study_parameters(tuple(message.study_files)))
    added = DicomSource((), {})
    for role, paths in files.items():
        with suppress(InputError):  # the reader may use a series that the engine would not select
            added = _merge_sources(added, _describe_series(role, tuple(paths)), set())
    return _merge_sources(stored, added, changed_roles)


def _check_same_study(files: dict[str, str], names: dict[str, str]) -> None:
    identities = {role: dicom.read_identity(path) for role, path in sorted(files.items())}
    for field, subject in (("patient_key", "patients"), ("study_uid", "studies")):
        roles = {getattr(each, field): role for role, each in identities.items()}
        if len(different := [names[role] for value, role in roles.items() if value]) > 1:
            raise InputError(f"{' and '.join(different)} are from different {subject}.")


def _merge_sources(stored: DicomSource, added: DicomSource, replaced: set[str]) -> DicomSource:
    mappings: Json = {
        name: {r: each for r, each in getattr(stored, name).items() if r not in replaced}
        | dict(getattr(added, name))
        for name in ("series_summaries", "parameters", "slice_indices")
    }
    selected = tuple(role for role in stored.auto_selected_inputs if role not in replaced)
    return DicomSource(stored.t2_files or added.t2_files, auto_selected_inputs=selected, **mappings)


@lru_cache(maxsize=16)
def _describe_series(role: str, files: tuple[str, ...]) -> DicomSource:
    return dicom.build_dicom_source({role: list(files)})


@lru_cache(maxsize=2)
def _read_study_parameters(files: tuple[str, ...]) -> Json:
    stacks = scan_stacks(list(files), include_unused=True).stacks if files else []
    return read_auxiliary_parameters(stacks)


def _has_stored_grid(t2: ImageMessage, files: tuple[str, ...]) -> bool:
    """Exported objects refer to the T2's files, so the node must not have been moved or cropped."""
    grid = _read_grid(files)
    is_same_shape = grid is not None and grid.shape == t2.array.shape
    return bool(grid and is_same_shape and np.allclose(grid.affine, t2.affine, atol=0.01))


@lru_cache(maxsize=4)
def _read_grid(files: tuple[str, ...]) -> Grid | None:
    with suppress(InputError):
        selection = dicom.select_series(None, overrides={"t2": list(files)})
        return selection.series["t2"].read().image.grid
    return None


@lru_cache(maxsize=1)
def _read_dynamic_series(encoded_study: str, t2_file: str) -> dicom.DynamicSeries | None:
    return dicom.read_dynamic_series(json.loads(encoded_study), t2_file)


def _to_volume(mask: Patch, shape: list[int], affine: Array) -> Volume:
    return Volume(mask.array, Grid(tuple(shape), affine).crop(mask.box))
