"""Every job that Slicer can request of the worker."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prostate_cad.common.errors import InputError

from ..exchange import Array, decode, encode
from . import analysis, catalog, commands, loading, reading, series, training, workflows

_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(catalog.read_catalog, catalog.describe_model),
    *(loading.load_study, loading.load_phantom, loading.read_image, loading.read_segmentation),
    *(series.read_additional_series, series.compute_enhancement_curves),
    *(analysis.warm_up, analysis.analyse_files, analysis.detect, analysis.is_result_cached),
    *(analysis.segment_anatomy, analysis.segment_lesion, analysis.compute_feature_map),
    *(reading.assess_reading, reading.write_report, reading.export_result),
    *(reading.get_study_key, reading.send_result),
    *(training.save_review, training.retrain),
    *(workflows.read_worklist, workflows.refresh_worklist),
    *(workflows.compare_visits, workflows.review_follow_up),
    *(commands.run_command, commands.list_finished_cases),
)
JOBS = {function.__name__: function for function in _FUNCTIONS}

_cached_arrays: dict[str, Array] = {}  # the last request's images


def run_job(job: str, arguments: str, exchange_directory: Path) -> dict[str, Any]:
    """Run a job on its encoded arguments, and return its final message."""
    try:
        result = JOBS[job](**decode(arguments, exchange_directory, _cached_arrays))
        return {"done": encode(result, exchange_directory)}
    except (InputError, OSError) as error:
        return {"error": str(error), "is_input": isinstance(error, InputError)}
