"""Read a study's inputs into a `Study`, and write one. `prostate_cad.loading` validates it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..dicom_source import DicomSource, SeriesReference
from ..study import (
    IMAGE_INPUTS,
    INPUTS,
    NUMBER_INPUTS,
    SEGMENT_INPUTS,
    DiffusionSeries,
    InputSource,
    Study,
    TensorVolume,
    get_input_names,
)
from ..volume import Grid, Volume
from . import dicom
from .attributes import HeaderAttributes, apply_header_attributes
from .dicom.metadata import add_series_metadata
from .diffusion_series import read_diffusion_series, validate_b_table, write_diffusion_series
from .limits import validate_voxel_count, validate_voxel_size
from .numbers import CensoredNumber, parse_number
from .segmentations import read_segmentations
from .selectors import split_selector
from .ultrasound import read_ultrasound
from .volumes import (
    convert_sitk_input,
    hash_source,
    is_volume_file,
    read_metadata,
    read_volume,
    write_volume,
)

_Image = Volume | DiffusionSeries | TensorVolume


def read_study(
    *, names: Mapping[str, str] | None = None, **inputs: Any
) -> tuple[Study, dicom.SeriesSelection]:
    """Read the inputs that the user named, and the T2 of a DICOM study.

    Parameters
    ----------
    names, **inputs
        As for `prostate_cad.load_study`.

    Returns
    -------
    study : Study
        Not validated: its ADC is in the file's unit, and may have negative values.
    selection : SeriesSelection
        The series selected from DICOM. The diffusion acquisitions in it are not read.

    Raises
    ------
    InputError
        If an input is unreadable, exceeds a limit, or is of another patient.
    """
    if unknown := inputs.keys() - INPUTS.keys():
        raise TypeError(f"load_study() has no input {', '.join(sorted(unknown))}")
    provided = {name: value for name, value in inputs.items() if value is not None}
    numbers = {n: _parse_numeric_input(n, provided[n]) for n in NUMBER_INPUTS if n in provided}
    sources = {name: provided[name] for name in IMAGE_INPUTS if name in provided}
    if "ultrasound" in sources and (sources.keys() - {"ultrasound", "map"} or "dicom" in provided):
        raise InputError("Give either MRI or an ultrasound image, not both.")

    selection = _select_dicom_series(provided.get("dicom"), sources)
    base_name = next(
        (n for n in ("t2", "ultrasound", "dti") if n in {*sources, *selection.series}), ""
    )
    if not base_name:
        raise InputError("There is no image: give a T2, a DICOM study or an ultrasound image.")
    study = _create_study(numbers, selection, sources)
    for name in IMAGE_INPUTS:
        if name in selection.series and (name in sources or name == base_name):
            study = add_dicom_series(study, selection.series[name])
        elif name in sources:
            display_name = (names or {}).get(name, "")
            study = _add_image_input(
                study, name, sources[name], display_name, numbers.get("pixel_mm")
            )
    study = replace(study, output_grid=study.sources[base_name].stored_grid or study.output_grid)
    if base_name != "dti":  # a DTI alone is sufficient for its tensor maps
        other_names = get_input_names("segment", "points", "reading")
        study = read_segmentations(
            study, names, **{n: provided[n] for n in other_names if n in provided}
        )
    return study, selection


def add_dicom_series(study: Study, series: dicom.SelectedSeries) -> Study:
    """Read `series` into `study`, without validating its content. Raises InputError."""
    assert study.dicom is not None
    name, loaded = series.input_name, series.read()
    source = replace(
        add_series_metadata(study.dicom, name, series.stack),
        t2_files=loaded.files if name == "t2" else study.dicom.t2_files,
        series_summaries={**study.dicom.series_summaries, name: loaded.summary},
        unread_series={n: s for n, s in study.dicom.unread_series.items() if n != name},
    )
    study = replace(study, dicom=source, high_b_value=study.high_b_value or series.high_b_value)
    study = study.update_source(name, display_name=series.display_name, sha256=loaded.sha256)
    attributes = HeaderAttributes.from_dicom(series.stack.first_frame)
    return _add_image(apply_header_attributes(study, name, attributes), name, loaded.image)


def save_study(study: Study, directory: Path, compress: bool = True) -> dict[str, Any]:
    """Write a study's images and masks as NRRD files, with no header field but their geometry.

    Parameters
    ----------
    study : Study
    directory : Path
        Created if it does not exist.
    compress : bool

    Returns
    -------
    dict
        The keyword arguments of `prostate_cad.load_study` that load it again.
    """
    directory.mkdir(parents=True, exist_ok=True)
    inputs: dict[str, Any] = {
        name: value for name in NUMBER_INPUTS if (value := getattr(study, name, None)) is not None
    }
    for name in (*IMAGE_INPUTS, *SEGMENT_INPUTS):
        if (image := getattr(study, name)) is not None:
            inputs[name] = directory / f"{name}.nrrd"
            write = write_volume if isinstance(image, Volume) else write_diffusion_series
            write(image, inputs[name], compress)
    return inputs


def _parse_numeric_input(input_name: str, value: Any) -> float:
    spec = INPUTS[input_name]
    minimum, maximum = spec.limits or (-math.inf, math.inf)
    number = parse_number(input_name, value) if isinstance(value, str) else value
    if not minimum <= number <= maximum:
        raise InputError(
            f"The {spec.label} is {value}, but should be from {minimum} to {maximum} {spec.unit}."
        )
    return number if isinstance(number, CensoredNumber) else float(number)


def _is_dicom_input(input_name: str, source: Any) -> bool:
    if input_name not in get_input_names("image", "series") or not isinstance(source, str | Path):
        return isinstance(source, list | tuple)
    return not is_volume_file(split_selector(source)[0]) and dicom.is_dicom(source)


def _select_dicom_series(study: Any, sources: Mapping[str, Any]) -> dicom.SeriesSelection:
    overrides = {name: source for name, source in sources.items() if _is_dicom_input(name, source)}
    if study is None and not overrides:
        return dicom.SeriesSelection()
    skip = sources.keys() - overrides.keys()
    if "dwi" in sources and not {"adc", "high_b"} & sources.keys():
        skip |= {"adc", "high_b"}  # the user's multi-b series provides both
    return dicom.select_series(study, skip, overrides)


def _create_study(
    numbers: Mapping[str, float], selection: dicom.SeriesSelection, sources: Mapping[str, Any]
) -> Study:
    """Create a study without images, whose `output_grid` is a placeholder."""
    source = None
    if selection.series or selection.acquisitions or selection.diffusion_error:
        auto_selected = {n: s for n, s in selection.series.items() if n not in sources}
        unread = {name: series.to_reference() for name, series in auto_selected.items()}
        if selection.diffusion_error:
            unread["dwi"] = SeriesReference(error=selection.diffusion_error)
        source = DicomSource(
            (), {}, tuple(auto_selected), selection.auxiliary_parameters, unread_series=unread
        )
    notes = [
        f"The {INPUTS[name].label} was given as {number.text}, and taken as {number:g}."
        for name, number in numbers.items()
        if isinstance(number, CensoredNumber)
    ]
    values: dict[str, Any] = {n: float(v) for n, v in numbers.items() if n != "pixel_mm"}
    grid = Grid.create_axial((1, 1, 1), (1, 1, 1))
    return Study(grid, **values, notes=(*selection.notes, *notes), dicom=source)


def _add_image_input(
    study: Study, input_name: str, source: Any, display_name: str, pixel_mm: float | None
) -> Study:
    """Add an image that is a file other than a DICOM series, or is in memory."""
    image: _Image
    if not isinstance(source, str | Path):
        image = convert_sitk_input(input_name, source)
        validate_voxel_count(image.array.shape, f"The {INPUTS[input_name].label}")
    elif input_name == "ultrasound":
        image = read_ultrasound(Path(source), pixel_mm)
    elif INPUTS[input_name].kind == "series":
        image = read_diffusion_series(Path(source))
    else:
        image = read_volume(*split_selector(source))
    is_file = isinstance(source, str | Path)
    input_source = InputSource(
        display_name or (str(source) if is_file else ""), hash_source(source if is_file else image)
    )
    study = replace(study, sources={**study.sources, input_name: input_source})
    attributes = HeaderAttributes.from_itk(read_metadata(source))
    return _add_image(apply_header_attributes(study, input_name, attributes), input_name, image)


def _add_image(study: Study, input_name: str, image: _Image) -> Study:
    name = study.get_display_name(input_name)
    validate_voxel_size(image.grid, INPUTS[input_name].kind, name)
    fields: dict[str, Any] = {input_name: _normalise_image(input_name, image, name)}
    return replace(study, **fields).update_source(input_name, stored_grid=image.grid)


def _normalise_image(input_name: str, image: _Image, name: str) -> _Image:
    """Convert to finite float32 in LPS order. Negative ADC and high-b values stay."""
    array, grid = image.array.astype(np.float32), image.grid
    if image.array.dtype.kind == "f":
        # In a map, 0 would state that the voxel is healthy.
        array[~np.isfinite(array)] = np.nan if input_name == "map" else 0
    if isinstance(image, TensorVolume):
        if input_name != "dti":
            raise InputError(f"{name} contains tensors, not a multi-b series: give it as the DTI.")
        components = np.moveaxis(array.reshape(*grid.shape, 9), -1, 0)
        array = np.stack([Volume(c, grid).reorient_to_lps().array for c in components], axis=-1)
        return TensorVolume(array.reshape(*array.shape[:3], 3, 3), grid.reorient_to_lps())
    if input_name not in ("map", "adc", "high_b"):
        np.maximum(array, 0, out=array)
    if isinstance(image, DiffusionSeries):
        array = np.stack([Volume(volume, grid).reorient_to_lps().array for volume in array])
        series = replace(image, array=array, grid=grid.reorient_to_lps())
        return validate_b_table(series, input_name, name)
    if input_name != "map" and array.min() == array.max():
        raise InputError(f"{name} is blank: all its voxels have the same value.")
    volume = Volume(array, grid)
    return volume if input_name == "ultrasound" else volume.reorient_to_lps()
