"""The service's tasks in a worker process."""

from __future__ import annotations

import gc
import logging
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from ...common.errors import InputError
from ...export.result_files import write_result
from ...io.tables import CaseRow
from ...phantom import phantom
from ..case_results import archive_unsigned_result, update_result
from ..detector import Detector
from ..worklist_page import CaseStatus
from .screening import NOT_PROSTATE_MRI, screen_study
from .spool import compute_images_key, synchronise_path

MAX_LEAD_SECONDS = 2.0  # how long before a study's idle time a free worker may start detection


@dataclass(frozen=True)
class AnalysisOutcome:
    """A study's row, and the key of its result if that is to be delivered."""

    status: CaseStatus
    message: str = ""
    result_key: str = ""
    is_transient: bool = False  # the failure is the file system's, so a retry may succeed


@dataclass(frozen=True)
class AnalysisTask:
    """One analysis of a spooled study."""

    case: CaseRow
    directory: Path  # of its result
    images_key: str
    idle_time: float  # by `time.time`; detection may start earlier, but nothing is written
    # The images of the existing result were deleted. The spool may then hold only a part of the
    # study, so a failure does not outdate that result.
    has_expired: bool


class StudyModifiedError(Exception):
    """Instances arrived during the analysis."""


def warm_up_worker(detector: Detector) -> None:
    """Load the models, kernels and exporters, so that the first study does not wait for them."""
    _silence_libraries()
    import_module("...export.dicom", __package__)
    study = phantom(pixel_mm=1.0, field_mm=80)
    with suppress(InputError), TemporaryDirectory() as directory:  # it may lack a model's input
        write_result(detector.detect(study), directory, pdf=True)
        detector.detect(replace(study, gland=None, pz=None))  # loads the anatomy models
    gc.freeze()  # or each full collection traverses the libraries' objects, in about 0.3 s


def analyse_study(task: AnalysisTask, detector: Detector) -> AnalysisOutcome:
    """Screen and analyse a study, and write its result once it has been idle.

    Raises StudyModifiedError, with nothing written, if its images no longer match `images_key`.
    """
    _silence_libraries()
    directory, images_directory = task.directory, Path(task.case.inputs["dicom"])

    def wait_until_idle() -> None:
        time.sleep(min(max(0, task.idle_time - time.time()), MAX_LEAD_SECONDS))
        if compute_images_key(images_directory) != task.images_key:
            raise StudyModifiedError

    screening = screen_study(images_directory)
    if screening.exclusion:
        wait_until_idle()
        if task.has_expired:
            return AnalysisOutcome("unchanged")
        return AnalysisOutcome("skipped", screening.exclusion)
    try:
        update = update_result(
            task.case, directory, detector, keep_equal_result=True, before_write=wait_until_idle
        )
    except InputError as error:
        wait_until_idle()
        cause = error.__context__  # pydicom reports a damaged file as an OSError without errno
        if isinstance(cause, TimeoutError) or getattr(cause, "errno", None):
            return AnalysisOutcome("failed", str(error), is_transient=True)
        if task.has_expired:
            return AnalysisOutcome("unchanged", f"Later images could not be analysed: {error}")
        prefix = "" if screening.mentions_prostate else f"{NOT_PROSTATE_MRI}, or an unusable one: "
        return AnalysisOutcome("failed", f"{prefix}{error}{archive_unsigned_result(directory)}")
    if update.result_key and not (directory / "dicom").is_dir():
        return AnalysisOutcome("done", "Nothing is sent, since the DICOM export failed.")
    for path in (*directory.rglob("*"), directory, directory.parent):
        with suppress(FileNotFoundError):  # Slicer may be replacing it
            synchronise_path(path)
    return AnalysisOutcome(update.status, result_key=update.result_key)


def _silence_libraries() -> None:
    """Keep this process out of the service's log: pydicom's warnings quote header values."""
    logging.disable()
    warnings.simplefilter("ignore")
