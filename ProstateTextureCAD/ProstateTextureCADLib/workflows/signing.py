"""Writing a case's result: the report, exports, the signed reading and its delivery."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..client.tasks import Job, Steps
from ..errors import InputError
from ..scene.case import SceneCase
from ..scene.reading import SceneReading
from . import analysis
from .session import Session


def write_report(session: Session, case: SceneCase, path: Path, identify: bool) -> Steps:
    """Write report.html alone to `path`, and return `path`.

    Parameters
    ----------
    session : Session
    case : SceneCase
    path : Path
    identify : bool
        Whether the report prints the patient's identity.
    """
    token, reading = yield from _prepare_reading(session, case)
    message = reading.to_message(reading.get_exported_reading())
    yield Job(
        "write_report", {"token": token, "reading": message, "path": path, "identify": identify}
    )
    return path


def export_result(session: Session, case: SceneCase, directory: Path, identify: bool) -> Steps:
    """Write all the result files to `directory`, and return it.

    Parameters
    ----------
    session : Session
    case : SceneCase
    directory : Path
        It must not hold another study's result.
    identify : bool
        Whether the report prints the patient's identity.
    """
    token, reading = yield from _prepare_reading(session, case)
    message = reading.to_message(reading.get_exported_reading())
    request = {"token": token, "reading": message, "directory": directory, "identify": identify}
    _, warnings = yield Job("export_result", request)
    session.runner.warn(" ".join(warnings))
    return directory


def get_study_directory(session: Session, case: SceneCase, parent_directory: Path) -> Steps:
    """Return the case's own directory in `parent_directory`. Its name holds no identity."""
    token = yield from analysis.ensure_result_cached(session, case)
    return parent_directory / f"study-{(yield Job('get_study_key', {'token': token}))[:12]}"


def sign_reading(session: Session, case: SceneCase, directory: Path, identify: bool) -> Steps:
    """Sign the reading, write the result files to `directory`, and return it.

    A signed version that is already there is kept, and this one becomes its amendment.

    Parameters
    ----------
    session : Session
    case : SceneCase
    directory : Path
        It must not hold another study's result.
    identify : bool
        Whether the report prints the patient's identity.
    """
    token, reading = yield from _prepare_reading(session, case)
    signed, content_key = reading.create_signed(), reading.compute_content_key()
    message = reading.to_message(signed)
    request = {"token": token, "reading": message, "directory": directory, "identify": identify}
    version, warnings = yield Job("export_result", request)
    reading.store_signature(replace(signed, version=version), content_key, directory)
    session.save_reviews()
    session.runner.warn(" ".join(warnings))
    return directory


def find_signed_directory(case: SceneCase) -> Path | None:
    """Return the directory that the case was last signed into, if it still exists."""
    signed = case["signed"]
    return Path(signed["directory"]) if signed and Path(signed["directory"]).is_dir() else None


def send_signed_reading(session: Session, case: SceneCase, destination: str) -> Steps:
    """Send the DICOM objects of the case's signed reading, and record the delivery.

    Parameters
    ----------
    session : Session
    case : SceneCase
    destination : str
        AET@HOST:PORT.
    """
    reading, directory = SceneReading(case), find_signed_directory(case)
    is_current = reading.is_signed and not analysis.find_changed_inputs(session, case)
    if not (reading.last_signed and is_current and directory):
        raise InputError("Sign the reading before sending it.")
    token = yield from analysis.ensure_result_cached(session, case)
    request = {"token": token, "directory": directory, "destination": destination}
    yield Job("send_result", request | {"version": reading.last_signed.version})
    signed = case["signed"]
    case["signed"] = signed | {"destinations": sorted({*signed["destinations"], destination})}
    session.save_reviews()


def _prepare_reading(session: Session, case: SceneCase) -> Steps:
    yield from analysis.ensure_result_cached(session, case)
    yield from analysis.measure_reading(session, case)
    if analysis.find_changed_inputs(session, case):
        raise InputError("The inputs changed while the reading was being measured. Press Apply.")
    return case["token"], SceneReading(case)
