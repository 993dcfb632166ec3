"""The files that `detect` writes."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import __version__
from ..io.output import copy_written_files, is_intact, stage_output_directory
from ..io.volumes import write_volume
from ..lesions.measure import measure_gland_dimensions_mm
from ..pipeline.result import Result
from ..reading.assessment import Assessment, assess_reading
from ..report.entries import list_reported_lesions
from ..report.messages import RESEARCH_NOTICE, format_headline
from ..study import Study
from ..volume import Volume
from .markups import build_markups
from .versions import (
    FINDINGS_FILE_NAME,
    Findings,
    archive_signed_version,
    compute_study_hashes,
    get_signed_reading,
    inherit_lesion_numbers,
    read_previous_findings,
    read_signed_reading,
    replace_reading,
    validate_replacement,
)

if TYPE_CHECKING:
    from ..report.document import Document

__all__ = ["FINDINGS_FILE_NAME", "build_findings", "write_anatomy_masks", "write_result"]


def build_findings(result: Result) -> dict[str, Any]:
    """Build the content of `findings.json`, which has no file name and no patient identity."""
    study, model, assessment = result.study, result.model, assess_reading(result)
    gland = study.gland if study.gland_volume_ml is not None else None
    return {
        "notice": RESEARCH_NOTICE,
        "headline": format_headline(result),
        "reading": assessment.to_json() if assessment else None,
        "status": result.status.value,
        "flags": list(map(str, result.flags)),
        "flag_codes": [flag.code.value for flag in result.flags],
        "synthetic": study.synthetic,
        "method": model.method.name,
        "model": model.name,
        "risk_group": result.risk_group,
        "risk_group_cancer_rate": result.risk_group_cancer_rate,
        "patient_score": result.patient_score,
        "image_score": result.image_score,
        "gland_volume_ml": study.gland_volume_ml,
        "gland_dimensions_mm": list(measure_gland_dimensions_mm(gland)) if gland else None,
        "psa_density": study.psa_density,
        "assessed": result.assessed,
        "automatic": list(study.automatic),
        "operating_point": result.operating_point,
        "threshold": result.threshold,
        "thresholds": dict(model.calibration.thresholds),
        "warnings": list(map(str, result.warnings)),
        "unused_inputs": list(result.unused_inputs),
        "lesions": [asdict(lesion) for lesion in result.lesions],
        # A segment's name is free text, which may identify the patient.
        "drawn_lesions": [asdict(drawn) | {"name": None} for drawn in result.drawn_lesions],
        "reasons": [asdict(reason) for reason in result.reasons],
        "provenance": {
            "version": __version__,
            "model_sha256": model.hash,
            "study": compute_study_hashes(study),
            "inputs_sha256": dict(study.hashes),
            "values": {"high_b_value": study.high_b_value, "psa": study.psa, "age": study.age},
            "series": dict(study.dicom.series_summaries) if study.dicom else None,
            "settings": dict(model.settings),
        },
    }


def write_result(
    result: Result,
    output_directory: str | Path,
    pdf: bool = False,
    *,
    identify: bool = False,
    extra_files: Mapping[str, bytes] | None = None,
    replace_unsigned: bool = False,
) -> Result:
    """Write all of a result's files or none, in place of an earlier result of the same study.

    A signed reading that differs from the one in `output_directory` becomes the next version, and
    the earlier files are kept in `versions/`. The same signed reading keeps its version.

    Parameters
    ----------
    result : Result
    output_directory : str or Path
    pdf : bool
        Write `report.pdf` even if the study has no reading.
    identify : bool
        Print the patient's identity, from the DICOM headers, in `report.html` and `report.pdf`.
    extra_files : dict of bytes, optional
        Further files to publish with the result, by relative path.
    replace_unsigned : bool
        Replace an unsigned result even if it is of other images.

    Returns
    -------
    Result
        With the reading's version and lesion numbers as written, and a warning for each file that
        could not be written as intended.

    Raises
    ------
    StudyMismatchError
        If `output_directory` holds the result of another study.
    SignedReadingError
        If it holds a signed reading, and `result` has none.
    InputError
        If it is not writable, or a file that this function did not write would be overwritten.

    Examples
    --------
    >>> import tempfile
    >>> from prostate_cad import detect
    >>> from prostate_cad.phantom import phantom
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = write_result(detect(phantom(pixel_mm=1.0, field_mm=80)), directory, pdf=True)
    ...     sorted(path.name for path in Path(directory).glob("report.*"))
    ['report.html', 'report.pdf']
    """
    directory, study = Path(output_directory), result.study
    # An input that an earlier run wrote stays in place, but an amendment replaces the signed files.
    replaceable = ("lesion", "reading") if read_signed_reading(directory) else ()
    input_hashes = [digest for name, digest in study.hashes.items() if name not in replaceable]
    with stage_output_directory(directory, "detect", FINDINGS_FILE_NAME, input_hashes) as staging:
        history = read_previous_findings(directory)
        signed_history = [findings for findings in history if get_signed_reading(findings)]
        for previous in signed_history[-1:] + history[-1:]:
            validate_replacement(study, previous, directory, replace_unsigned)
        is_repeat = False
        if signed_history:
            result, is_repeat = _assign_version(result, signed_history)
        if (
            is_repeat
            and history[-1]["provenance"].get("identified", False) == identify
            and is_intact(directory, "detect")
        ):
            # The files are kept as they are, so DICOM objects that were sent keep their UIDs.
            copy_written_files(directory, "detect", staging)
        else:
            result = _write_files(result, staging, pdf, identify)
        for name, content in (extra_files or {}).items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(content)
        if not is_repeat:
            archive_signed_version(directory)
    return result


def _assign_version(result: Result, signed_history: list[Findings]) -> tuple[Result, bool]:
    """Return `result` numbered to follow `signed_history`, and whether it repeats the last."""
    readings = list(filter(None, map(get_signed_reading, signed_history)))
    result, last = inherit_lesion_numbers(result, readings), readings[-1]
    reading = result.study.reading
    assert reading is not None
    repeat = replace_reading(result, version=last["version"], date=reading.date or last["date"])
    if _get_signed_content(build_findings(repeat)) == _get_signed_content(signed_history[-1]):
        return repeat, True
    return replace_reading(result, version=max(reading.version, last["version"] + 1)), False


def _get_signed_content(findings: Findings) -> str:
    """Serialise the parts of `findings.json` that the signed pages depend on."""
    provenance = findings["provenance"]
    inputs = {
        name: digest
        for name, digest in provenance["inputs_sha256"].items()
        if name not in ("reading", "lesion")  # `findings["reading"]` has their content
    }
    parts = [findings["reading"], findings["flags"], provenance["values"], inputs]
    return json.dumps([*parts, provenance["model_sha256"], findings["threshold"]], sort_keys=True)


def _write_files(result: Result, directory: Path, pdf: bool, identify: bool) -> Result:
    from ..report.content import build_document, describe_patient
    from ..report.page import render_html

    study, assessment = result.study, assess_reading(result)
    is_dicom = bool(study.dicom and study.dicom.t2_files)
    patient = describe_patient(study) if identify else ""
    # ITK compresses without the GIL. Its NRRD library has global state, hence only one thread.
    with ThreadPoolExecutor(1) as executor:
        volumes_written = executor.submit(_write_volumes, result, assessment, directory)
        document = build_document(result)
        if is_dicom and (failure := _export_dicom(result, document, directory / "dicom")):
            result = _add_warning(result, failure)
            document = build_document(result)
        document = replace(document, patient=patient)
        (directory / "report.html").write_text(render_html(document), "utf-8")
        if pdf or assessment:
            from ..report.pdf import render_pdf

            content, caution = render_pdf(document)
            (directory / "report.pdf").write_bytes(content)
            result = _add_warning(result, caution) if caution else result
        volumes_written.result()
    if study.t2 and (entries := list_reported_lesions(result, assessment)):
        _write_json(build_markups(entries), directory / "targets.mrk.json")
    if assessment and assessment.reading.signed:
        _write_json(_build_signed_reading(assessment), directory / "signed-reading.json")
    findings = build_findings(result)
    findings["provenance"]["identified"] = identify
    _write_json(findings, directory / FINDINGS_FILE_NAME)
    return result


def _export_dicom(result: Result, document: Document, directory: Path) -> str | None:
    """Write all the DICOM objects. On failure, write none and return a warning."""
    if not find_spec("highdicom"):
        return "There is no DICOM export: install the extra dicom-export, or use Python 3.13."
    directory.mkdir()
    try:
        from ..report.content import describe_patient
        from ..report.pdf import render_pdf
        from .dicom import write_dicom_objects

        identified = replace(document, patient=describe_patient(result.study))
        write_dicom_objects(result, directory, render_pdf(identified)[0])
    except OSError:  # such as a full disk: the result must not look complete
        raise
    except Exception as error:  # a header can fail in any way; its text may name the patient
        shutil.rmtree(directory)
        return (
            f"The DICOM export failed ({type(error).__name__}), so there is no dicom directory. "
            "The maps and the report are complete."
        )
    return None


def _build_signed_reading(assessment: Assessment) -> dict[str, Any]:
    """Return the reading as the start of an amendment: undated, and with the numbers as labels."""
    lesions = tuple(
        replace(lesion.scores, label=lesion.number, number=lesion.number)
        for lesion in assessment.lesions
    )
    return replace(assessment.reading, lesions=lesions, date=None).to_json()


def _add_warning(result: Result, warning: str) -> Result:
    return replace(result, warnings=tuple(dict.fromkeys((*result.warnings, warning))))


def _write_json(content: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False), "utf-8")


def _write_volumes(result: Result, assessment: Assessment | None, directory: Path) -> None:
    if result.maps:
        attributes = {name: name for name in ("probability", "binary", "region", "detection")}
        for name, attribute in (attributes | {"lesions": "labels"}).items():
            write_volume(getattr(result, attribute), directory / f"{name}.nrrd")
        write_anatomy_masks(result.study, result.study.automatic, directory)
    if assessment and assessment.reading.signed and assessment.lesions:
        grid = result.study.output_grid
        labels = np.zeros(grid.shape, np.uint8)
        # Where lesions overlap, the smaller one keeps the voxels, so that none disappears.
        for lesion in sorted(assessment.lesions, key=lambda lesion: -lesion.mask.volume_ml):
            labels[lesion.mask.resample_array(grid)] = lesion.number
        write_volume(Volume(labels, grid), directory / "signed-lesions.nrrd")


def write_anatomy_masks(study: Study, input_names: tuple[str, ...], output_directory: Path) -> None:
    """Write `gland.nrrd` or `pz.nrrd`, on the grid of the user's T2.

    Parameters
    ----------
    study : Study
    input_names : tuple of {"gland", "pz"}
        A mask that `study` lacks is skipped.
    output_directory : Path
    """
    for input_name in input_names:
        if mask := getattr(study, input_name):
            write_volume(
                mask.resample_to(study.output_grid), output_directory / f"{input_name}.nrrd"
            )
