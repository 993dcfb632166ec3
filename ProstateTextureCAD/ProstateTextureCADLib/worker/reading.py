"""Jobs on a cached result and its reading: assessment, export and delivery."""

from __future__ import annotations

from pathlib import Path

from prostate_cad import api
from prostate_cad.common.errors import InputError
from prostate_cad.export import versions
from prostate_cad.export.result_files import write_result
from prostate_cad.io.output import write_atomically
from prostate_cad.pipeline.result import Result
from prostate_cad.reading import assessment

from ..messages import Json, ReadingMessage
from .analysis import get_result
from .conversion import replace_lesions


def assess_reading(token: str, reading: ReadingMessage) -> Json:
    """Return `reading` of findings.json for a draft, which may be incomplete."""
    assessed = assessment.assess_reading(_apply_reading(token, reading))
    assert assessed is not None
    return assessed.to_json()


def write_report(token: str, reading: ReadingMessage, path: str, identify: bool) -> None:
    """Write report.html alone.

    Parameters
    ----------
    token : str
        Of the cached result.
    reading : ReadingMessage
    path : str
    identify : bool
        Whether the report prints the patient's identity.
    """
    from prostate_cad.report.page import render

    write_atomically(Path(path), render(_apply_reading(token, reading), identify).encode())


def export_result(
    token: str, reading: ReadingMessage, directory: str, identify: bool
) -> tuple[int | None, list[str]]:
    """Write all the files. Return the reading's version, and the warnings that writing added.

    Parameters
    ----------
    token : str
        Of the cached result.
    reading : ReadingMessage
    directory : str
    identify : bool
        Whether the report prints the patient's identity.
    """
    result = _apply_reading(token, reading)
    written = write_result(result, directory, identify=identify)
    version = written.study.reading.version if written.study.reading else None
    return version, [line for line in written.warnings if line not in result.warnings]


def get_study_key(token: str) -> str:
    """Return a name for the result's study that holds no identity."""
    return versions.get_study_key(get_result(token).study)


def send_result(token: str, directory: str, destination: str, version: int) -> None:
    """Send the DICOM objects in `directory`, if it holds this study's signed `version`.

    Parameters
    ----------
    token : str
        Of the cached result.
    directory : str
    destination : str
        AET@HOST:PORT.
    version : int
        The version that the reader expects to send.
    """
    from prostate_cad.workflows.service import sender

    versions.check_same_study(directory, get_result(token).study)
    if (versions.read_signed_reading(directory) or {}).get("version") != version:
        raise InputError(f"{directory} does not hold version {version} of the signed reading.")
    sender.send_result(directory, destination)


def _apply_reading(token: str, reading: ReadingMessage) -> Result:
    result = get_result(token)
    study = replace_lesions(result.study, reading.lesions, reading.reading)
    return api.apply_reading(result, study)
