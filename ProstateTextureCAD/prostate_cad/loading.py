"""Load a study: read its inputs with `io`, and validate them with `preprocessing`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from .anatomy.segmentation import segment_missing_anatomy
from .common.errors import InputError
from .diagnostics import Flag, FlagCode
from .dicom_source import Acquisition, DicomSource, SeriesReference
from .io.dicom.metadata import add_series_metadata
from .io.dicom.ranking import OVERRIDE_HINT
from .io.dicom.selection import CandidateAcquisition, SelectedSeries
from .io.loading import add_dicom_series, read_study
from .io.segmentations import read_segmentations
from .preprocessing.diffusion import preprocess_diffusion
from .preprocessing.grid import build_working_grid
from .preprocessing.masks import validate_segmentations
from .preprocessing.quality import check_diffusion_quality
from .preprocessing.validation import validate_geometry, validate_images
from .study import IMAGE_INPUTS, INPUTS, Study

_MAX_COMPARED_ACQUISITIONS = 4
_ASSESSMENT_PIXEL_MM = 1.0


def load_study(*, names: Mapping[str, str] | None = None, **inputs: Any) -> Study:
    """Read and validate one patient's images, segmentations and clinical values.

    Parameters
    ----------
    t2, adc, high_b : path or SimpleITK.Image, optional
        The axial T2, the ADC in any usual unit, and a high b-value image. A path is a NIfTI, NRRD
        or MetaImage file, ``FILE:N`` for volume N (from 0) of a 4-D file, or a DICOM series.
    dwi, dti : path, optional
        A multi-b series, and a DTI series or tensor volume. ``.bval`` and ``.bvec`` files of the
        same name are read too.
    dicom : path or list of paths, optional
        One study's directory, zip archive or files. Its series fill the inputs that are not given.
    ultrasound : path or SimpleITK.Image, optional
        A B-mode image, in place of MRI.
    map : path or SimpleITK.Image, optional
        Another tool's probability or detection map, on any grid.
    gland, pz, lesion, reference : path or SimpleITK.Image, optional
        Masks on any grid. ``FILE:NAME`` or ``FILE:LABEL`` selects a segment of a file.
    points : path or (6, 3) array, optional
        The gland's extreme points, in LPS millimetres.
    reading : path or dict, optional
        The reader's scores of the labels or segments of `lesion`.
    high_b_value, pixel_mm, psa, age : float, optional
        In s/mm², mm, ng/ml and years.
    names : dict, optional
        What error messages call the inputs that are not files.

    Returns
    -------
    study : Study
        Float32 images in LPS order, with the ADC in 10⁻⁶ mm²/s and the masks on the T2's grid.

    Raises
    ------
    InputError
        If an input cannot be used. The message names it and the cause.

    Examples
    --------
    >>> import SimpleITK as sitk
    >>> from prostate_cad import load_study
    >>> t2 = sitk.GaussianSource(sitk.sitkFloat32, [64, 64, 16], [20] * 3, [32, 32, 24], 1000,
    ...                          spacing=[1, 1, 3])
    >>> study = load_study(t2=t2, gland=t2 > 600, psa=6.5)
    >>> round(study.gland_volume_ml), round(study.psa_density, 2)
    (35, 0.19)
    """
    study, selection = read_study(names=names, **inputs)
    study = validate_segmentations(validate_geometry(study), inputs)
    if study.ultrasound:
        return study
    study = validate_images(study, [name for name in IMAGE_INPUTS if getattr(study, name)])
    return _load_best_acquisition(study, selection.acquisitions)


def load_required_series(study: Study, requirements: Iterable[str]) -> Study:
    """Load the unread DICOM series that a method requires.

    `load_study` loads the T2 and the diffusion. It leaves a DTI unread, and a multi-b series if
    there is an ADC with a high-b image.

    Parameters
    ----------
    study : Study
    requirements : iterable of str
        Keys of `REQUIREMENT_LABELS`.

    Returns
    -------
    Study

    Raises
    ------
    InputError
        If a required series is unusable.
    """
    for name in [name for requirement in requirements for name in study.select_inputs(requirement)]:
        if study.dicom and name in study.dicom.unread_series:
            study = _load_series(study, _reopen_series(study, name))
    return study


def load_available_series(study: Study) -> Study:
    """Load every unread DICOM series of `study` that is usable, as a viewer requires.

    The error of an unusable one is recorded in `study.dicom.unread_series`.
    """
    for name in list(study.dicom.unread_series if study.dicom else ()):
        study = _load_or_record_error(study, name, _reopen_series)
    return study


def load_acquisition(study: Study, acquisition: Acquisition) -> Study:
    """Replace the diffusion of `study` by one of `study.dicom.other_acquisitions`.

    The error of an unusable series is recorded, and raised by `load_required_series`.
    """
    assert study.dicom is not None
    t2_files = study.dicom.t2_files
    dti = {name: series for name, series in study.dicom.unread_series.items() if name == "dti"}
    study = _update_dicom(study, other_acquisitions=(), unread_series=dti)
    study = replace(study, adc=None, high_b=None, dwi=None, high_b_value=None)
    series = {n: SelectedSeries.from_reference(n, r, t2_files) for n, r in acquisition.items()}
    return _load_diffusion(study, series)


def replace_segmentations(
    study: Study, names: Mapping[str, str] | None = None, **inputs: Any
) -> Study:
    """Replace the masks, `points` or `reading` of a loaded study, without reading its images again.

    Parameters
    ----------
    study : Study
    names, **inputs
        As for `load_study`. None removes an input, and `lesion` may also be a sequence of
        `LesionPart`.

    Returns
    -------
    Study

    Raises
    ------
    InputError
        If an input cannot be used.
    """
    return validate_segmentations(read_segmentations(study, names, **inputs), inputs)


def _load_series(study: Study, series: SelectedSeries) -> Study:
    study = validate_images(add_dicom_series(study, series), [series.input_name])
    return validate_geometry(study)


def _reopen_series(study: Study, input_name: str) -> SelectedSeries:
    assert study.dicom is not None
    reference = study.dicom.unread_series[input_name]
    return SelectedSeries.from_reference(input_name, reference, study.dicom.t2_files)


def _load_or_record_error(
    study: Study, input_name: str, get_series: Callable[[Study, str], SelectedSeries]
) -> Study:
    """An unusable series stops only the methods that require it, so its error is kept as data."""
    assert study.dicom is not None
    try:
        return _load_series(study, get_series(study, input_name))
    except InputError as error:
        name = study.dicom.unread_series[input_name].name
        failed = {input_name: SeriesReference(name, error=str(error))}
        study = _update_dicom(study, unread_series={**study.dicom.unread_series, **failed})
        note = f"The {INPUTS[input_name].label}, {name}, is unusable and was left out."
        return study.add_notes(note) if name else study


def _update_dicom(study: Study, **fields: Any) -> Study:
    assert isinstance(study.dicom, DicomSource)
    return replace(study, dicom=replace(study.dicom, **fields))


def _load_diffusion(study: Study, series: Mapping[str, SelectedSeries]) -> Study:
    """Add one acquisition's `series` to `study`, and load those that provide the diffusion."""
    assert study.dicom is not None
    unread = study.dicom.unread_series
    references = {name: selected.to_reference() for name, selected in series.items()}
    if "dwi" in series:  # the report checks its b-values, even if it stays unread
        study = replace(study, dicom=add_series_metadata(study.dicom, "dwi", series["dwi"].stack))
    study = _update_dicom(
        study,
        unread_series={**unread, **references},
        auto_selected_inputs=tuple(dict.fromkeys((*study.auto_selected_inputs, *series))),
    )

    def get_series(study: Study, name: str) -> SelectedSeries:
        return series.get(name) or _reopen_series(study, name)

    for name in ("adc", "high_b"):
        if name in series:
            study = _load_or_record_error(study, name, get_series)
    # A multi-b series has known b-values, so it is preferred to a high-b image without one.
    needs_b_values = "high_b" in series and not study.high_b_value
    for name in ("dwi",) if needs_b_values else study.select_inputs("diffusion"):
        if name in ("dwi", "dti") and study.dicom and name in study.dicom.unread_series:
            study = _load_or_record_error(study, name, get_series)
    return study


@dataclass(frozen=True, eq=False)
class _AssessedAcquisition:
    """A study with one acquisition loaded, and the number of its quality flags."""

    acquisition: CandidateAcquisition
    study: Study
    flag_count: int | None  # None if the acquisition is unusable


def _load_best_acquisition(study: Study, acquisitions: Sequence[CandidateAcquisition]) -> Study:
    """Load the best-ranked usable acquisition. Among repeats, the quality checks decide.

    Repeats that are as good as the loaded one are recorded, so that their results can be compared.
    """
    if study.dicom is None:
        return study
    if len(acquisitions) < 2 or study.t2 is None:
        return _load_diffusion(study, acquisitions[0].series if acquisitions else {})
    segmented = segment_missing_anatomy(study, None)
    failed: list[_AssessedAcquisition] = []
    for _, group in groupby(acquisitions, key=lambda acquisition: acquisition.rank_key):
        repeats = list(group)[:_MAX_COMPARED_ACQUISITIONS]
        assessed = [_assess_acquisition(study, segmented, repeat) for repeat in repeats]
        if usable := [item for item in assessed if item.flag_count is not None]:
            best = min(usable, key=lambda item: item.flag_count or 0)
            return _record_choice(best, assessed, failed, acquisitions)
        failed += assessed
    return failed[0].study


def _record_choice(
    best: _AssessedAcquisition,
    repeats: Sequence[_AssessedAcquisition],
    failed: Sequence[_AssessedAcquisition],
    acquisitions: Sequence[CandidateAcquisition],
) -> Study:
    """Return the study of `best`, with a note on the choice and its equally sound repeats."""
    selected = best.acquisition
    sound = [
        item.acquisition
        for item in repeats
        if item is not best and item.flag_count == best.flag_count
    ]
    others = [acquisition for acquisition in acquisitions if acquisition is not selected]
    if sound:
        reason = "the later one"
    elif failed or len(repeats) > 1:
        reason = "the one with the better image quality"
    elif not selected.is_high_b_adc and any(other.is_high_b_adc for other in others):
        reason = "the one whose ADC is from b ≤ 1000"
    else:
        reason = "the one with the better coverage or more complete series"
    other_names = " or ".join(dict.fromkeys(other.name for other in others))
    study = best.study.add_notes(
        f"There is more than one diffusion acquisition: {reason}, {selected.name}, was used, not "
        f"{other_names}. To use another ADC with its own high-b image, {OVERRIDE_HINT}."
    )
    if failed:
        message = (
            f"The preferred diffusion, {failed[0].acquisition.name}, is unusable. "
            f"{selected.name} was used instead, which the model suits less well."
        )
        study = replace(study, flags=(*study.flags, Flag(FlagCode.DIFFUSION_UNUSABLE, message)))
    references = tuple({n: s.to_reference() for n, s in other.series.items()} for other in sound)
    return _update_dicom(study, other_acquisitions=references)


def _assess_acquisition(
    study: Study, segmented: Study, acquisition: CandidateAcquisition
) -> _AssessedAcquisition:
    """Load `acquisition` into `study`, and run the quality checks with the masks of `segmented`."""
    loaded = _load_diffusion(study, acquisition.series)
    assert loaded.dicom is not None
    unread = loaded.dicom.unread_series
    if any(name in unread and unread[name].error for name in ("adc", "high_b")):
        return _AssessedAcquisition(acquisition, loaded, None)
    masked = replace(loaded, gland=segmented.gland, pz=segmented.pz)
    input_names = loaded.diffusion_inputs or ("adc",) * bool(loaded.adc)
    try:
        grid = build_working_grid(masked, _ASSESSMENT_PIXEL_MM)
        maps = preprocess_diffusion(masked, grid, input_names=input_names)
        flag_count = len(check_diffusion_quality(masked, maps))
    except InputError:  # raised again by detection, if no other acquisition is usable
        return _AssessedAcquisition(acquisition, loaded, None)
    return _AssessedAcquisition(acquisition, loaded, flag_count)
