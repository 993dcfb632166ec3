"""Jobs that read files, with the engine's readers: Slicer's miss errors such as truncation."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from prostate_cad import api, loading
from prostate_cad.common.errors import InputError
from prostate_cad.io import dicom
from prostate_cad.io.diffusion_series import read_diffusion_series
from prostate_cad.io.hashing import hash_image
from prostate_cad.io.segments import list_segments
from prostate_cad.io.ultrasound import RASTER_SUFFIXES, read_raster_image, read_ultrasound
from prostate_cad.io.volumes import find_sidecar_files, read_volume, read_volume_stack
from prostate_cad.lesions.measure import extract_drawn_lesions
from prostate_cad.reading.assessment import match_lesion_scores
from prostate_cad.study import IMAGE_INPUTS, INPUTS, NUMBER_INPUTS, SEGMENT_INPUTS, Study
from prostate_cad.volume import Grid, Volume

from ..exchange import Array, ImageMessage, Patch
from ..messages import Json, LoadedImage, LoadedStudy, StudyOrigin
from .conversion import to_image_message, to_patch
from .series import find_series_files, is_dicom_file


def load_study(inputs: Json) -> LoadedStudy:
    """Read a study from the keywords of `prostate_cad.load_study`."""
    return to_loaded_study(read_study(inputs), inputs)


def load_phantom() -> LoadedStudy:
    """Generate the synthetic example, without its lesion mask."""
    from prostate_cad.phantom import phantom

    study = replace(phantom(), dwi=None, lesion=None, lesion_parts=())
    names = {"t2": "Synthetic T2", "adc": "Synthetic ADC", "high_b": "Synthetic high-b"}
    return _to_message(study, names, {"name": "Synthetic example", "study": "Not a patient"}, {})


def read_image(role: str, source: Json, dicom_study: Any) -> LoadedImage:
    """Read one input from a `path`, or from a `series_uid` within `dicom_study`."""
    files = _resolve_source(source, dicom_study)
    if isinstance(files, str) and (role == "ultrasound" or not is_dicom_file(files)):
        image = _read_image_file(role, Path(files))
        return LoadedImage(image, _get_stem(files), None, _read_identity(files), source, [])
    selection = dicom.select_series(None, overrides={role: files})
    content = selection.series[role].read()
    paths = [str(path.absolute()) for path in content.files]
    identity = _read_identity(files if isinstance(files, str) else files[0])
    name = _format_series_name(role, identity, content.summary)
    image = to_image_message(content.image)
    return LoadedImage(image, name, selection.high_b_value, identity, source, paths)


def read_segmentation(
    path: str, shape: list[int], affine: Array, t2_files: list[str]
) -> tuple[str, list[tuple[str, Patch]]]:
    """Return the file's name, and each segment's name and mask on the given grid.

    Parameters
    ----------
    path : str
    shape, affine
        The grid of the case's image.
    t2_files : list of str
        The images that a DICOM segmentation must refer to.
    """
    grid, stem = Grid(tuple(shape), affine), _get_stem(path)
    if Path(path).suffix.lower() in RASTER_SUFFIXES:
        pixels = read_raster_image(Path(path))
        if pixels.shape != grid.shape:
            raise InputError(f"{path} has the shape {pixels.shape}, and the image {grid.shape}.")
        return stem, [(stem, to_patch(Volume(pixels > pixels.max() / 2, grid), grid))]
    dicom_files = [Path(each) for each in t2_files if is_dicom_file(t2_files[0])]
    if not (segments := list_segments(Path(path), dicom_files, grid)):
        raise InputError(f"{path} is empty: it has no segment.")
    names = [s.name or (f"Label {s.label:g}" if len(segments) > 1 else stem) for s in segments]
    masks = [to_patch(segment.get_mask(), grid) for segment in segments]
    return stem, list(zip(names, masks, strict=True))


def read_study(inputs: Json) -> Study:
    """Load every readable series, and segment the gland from any six points.

    A value of `inputs` may also be a source, as in `workflows.series`.
    """
    resolved: Json = {
        name: _resolve_source(value, inputs.get("dicom"))
        if name in IMAGE_INPUTS and isinstance(value, dict)
        else value
        for name, value in inputs.items()
    }
    study = loading.load_available_series(loading.load_study(**resolved))
    if study.points_lps_mm is not None:
        study = replace(api.segment(study), pz=study.pz, automatic=(), points_lps_mm=None)
    return study


def to_loaded_study(study: Study, inputs: Json) -> LoadedStudy:
    """Convert a study that was read from `inputs`, and name its nodes."""
    source = inputs.get("t2") or inputs.get("ultrasound") or inputs.get("dicom")
    if source is None:
        raise InputError("A case needs a T2 or an ultrasound image.")
    source = study.dicom.t2_files[0] if study.dicom and study.dicom.t2_files else source
    identity = _read_identity(_get_first_path(source) or _get_first_path(inputs["dicom"]))
    paths = {role: inputs[role] for role in IMAGE_INPUTS if isinstance(inputs.get(role), str)}
    names = {role: _get_stem(path) for role, path in paths.items()}
    for role, summary in study.dicom.series_summaries.items() if study.dicom else ():
        names[role] = _format_series_name(role, identity, summary)
    stored_inputs = {}
    if dicom_study := inputs.get("dicom"):
        stored_inputs = _make_absolute(paths | {"dicom": dicom_study})
    return _to_message(study, names, identity, stored_inputs)


def _to_message(study: Study, names: dict[str, str], identity: Json, inputs: Json) -> LoadedStudy:
    grid, reading = study.output_grid, study.reading
    images = {role: image for role in IMAGE_INPUTS if (image := getattr(study, role))}
    images["t2" if study.t2 else "ultrasound"] = study.image.resample_to(grid)
    masks = {role: [mask] for role in SEGMENT_INPUTS if (mask := getattr(study, role))}
    masks["lesion"] = [mask for *_, mask in extract_drawn_lesions(study)]
    if reading:
        reading = replace(reading, lesions=tuple(match_lesion_scores(reading, study.lesion_parts)))
    origin = StudyOrigin(
        study.dicom.to_json() if study.dicom else None,
        list(study.notes),
        [flag.to_json() for flag in study.flags],
        study.synthetic,
        inputs=inputs,
    )
    return LoadedStudy(
        images={role: to_image_message(image) for role, image in images.items()},
        masks={r: [to_patch(m.crop_to_foreground(), grid) for m in masks[r]] for r in masks},
        numbers={name: value for name in NUMBER_INPUTS if (value := getattr(study, name, None))},
        names={role: names.get(role, role) for role in images},
        key=hash_image(study.image),
        identity=identity,
        origin=origin,
        reading=reading.to_json() if reading else None,
    )


def _read_image_file(role: str, path: Path) -> ImageMessage:
    """Missing b-values and pixel sizes are left for the user to enter."""
    if role == "ultrasound":
        with suppress(InputError):
            return to_image_message(read_ultrasound(path, None))
        return to_image_message(read_ultrasound(path, pixel_mm=1))
    if role == "dwi" and not find_sidecar_files(path, (".bval", ".bvals")):
        stack, grid, header = read_volume_stack(path)
        if len(stack) == 1:
            raise InputError(f"{path} is a single volume, not a diffusion series.")
        if "DWMRI_b-value" not in header:
            return ImageMessage(stack, grid.affine)
    is_series = INPUTS[role].kind == "series"
    return to_image_message(read_diffusion_series(path) if is_series else read_volume(path))


def _read_identity(path: str) -> Json:
    """Return the fields of a `SceneIdentity`: from a DICOM header, or else from the path."""
    if not is_dicom_file(path):
        file = Path(path).absolute()
        return (
            {"name": file.parent.name, "study": file.name}
            if file.is_file()
            else {"name": file.name}
        )
    identity = dicom.read_identity(path)
    return {
        "name": identity.patient_name,
        "patient_id": identity.patient_id,
        "date": identity.date.isoformat() if identity.date else "",
        "study": identity.description,
        "key": identity.patient_key,
        "study_uid": identity.study_uid,
    }


def _resolve_source(source: Json, dicom_study: Any) -> str | list[str]:
    return source.get("path") or find_series_files(dicom_study, source["series_uid"])


def _get_first_path(source: Any) -> str:
    if isinstance(source, dict):
        return source.get("path", "")
    return str(source[0] if isinstance(source, list) else source)


def _make_absolute(inputs: Json) -> Json:
    return {
        name: [str(Path(path).absolute()) for path in value]
        if isinstance(value, list)
        else str(Path(value).absolute())
        for name, value in inputs.items()
    }


def _format_series_name(role: str, identity: Json, summary: str) -> str:
    """The kind and the patient come first: a view's corner shows only the start of a name."""
    kind = INPUTS[role].label.removesuffix(" image")
    return f"{kind} {identity.get('patient_id') or identity['name']}, {summary.partition(';')[0]}"


def _get_stem(path: str) -> str:
    return Path(Path(path).name.removesuffix(".gz")).stem.removesuffix(".seg")
