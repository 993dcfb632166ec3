"""The entry points that the commands call. Those for one study are defined here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from .anatomy.segmentation import segment_missing_anatomy
from .common.errors import InputError
from .export.result_files import write_anatomy_masks, write_result
from .io.output import stage_output_directory
from .io.volumes import write_volume
from .loading import load_required_series, load_study
from .methods.registry import (
    METHODS,
    build_catalog,
    create_method_for_study,
    get_method,
    list_bundled_models,
    load_model,
    select_model,
)
from .pipeline.detection import ProgressCallback, run_detection
from .pipeline.feature_maps import compute_dti_feature_maps, compute_method_maps
from .pipeline.findings import measure_findings
from .pipeline.model import Model
from .pipeline.result import Result
from .reading.assessment import assess_reading
from .study import REQUIREMENT_LABELS, Study
from .volume import Volume

if TYPE_CHECKING:
    from .bundling.driver import build_bundled_models, format_results_table
    from .cohort.compare import compare
    from .cohort.evaluate import evaluate
    from .cohort.experiments import parse_settings
    from .cohort.train import train
    from .export.versions import read_signed_reading
    from .io.picai import write_picai_table
    from .workflows.batch import batch
    from .workflows.detector import Detector
    from .workflows.follow_up import follow_up, read_follow_up, review_follow_up
    from .workflows.radiomics import radiomics
    from .workflows.service.runner import serve
    from .workflows.service.sender import send_result
    from .workflows.worklist import get_private_worklist_path

# Imported on first use, so that a command on one study does not load them.
_LAZY_MODULES = {
    "batch": "workflows.batch",
    "get_private_worklist_path": "workflows.worklist",
    "follow_up": "workflows.follow_up",
    "read_follow_up": "workflows.follow_up",
    "review_follow_up": "workflows.follow_up",
    "radiomics": "workflows.radiomics",
    "Detector": "workflows.detector",
    "serve": "workflows.service.runner",
    "send_result": "workflows.service.sender",
    "read_signed_reading": "export.versions",
    "train": "cohort.train",
    "evaluate": "cohort.evaluate",
    "compare": "cohort.compare",
    "parse_settings": "cohort.experiments",
    "write_picai_table": "io.picai",
    "build_bundled_models": "bundling.driver",
    "format_results_table": "bundling.driver",
}
__all__ = [
    "Detector",
    "apply_reading",
    "batch",
    "build_bundled_models",
    "build_catalog",
    "compare",
    "detect",
    "evaluate",
    "feature_maps",
    "follow_up",
    "format_results_table",
    "get_private_worklist_path",
    "list_feature_sets",
    "load_model",
    "load_study",
    "parse_settings",
    "radiomics",
    "read_follow_up",
    "read_signed_reading",
    "review_follow_up",
    "run_demo",
    "segment",
    "send_result",
    "serve",
    "train",
    "warm_up",
    "write_picai_table",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__package__}.{_LAZY_MODULES[name]}"), name)


class _DisplayableResult(Result):
    """A result that a notebook renders as HTML."""

    def _repr_html_(self) -> str:
        from .report.page import render_inline_html

        return render_inline_html(self)


def detect(
    study: Study,
    method: str | None = None,
    model: Model | str | Path | None = None,
    out: str | Path | None = None,
    operating_point: str = "balanced",
    progress: ProgressCallback | None = None,
    *,
    pdf: bool = False,
    identify: bool = False,
) -> Result:
    """Find cancer in one study.

    Parameters
    ----------
    study : Study
        From `load_study`.
    method : str, optional
        `NAME` or `NAME:VARIANT`; `fusion` by default. Without a variant, the bundled model
        that uses most of the study's inputs is run.
    model : Model, str or Path, optional
        A model, its file or a bundled model's name, to run instead.
    out : str or Path, optional
        The directory to write the maps, findings and report to.
    operating_point : {"sensitive", "balanced", "specific"}
        Sets the binary map's threshold, and how many lesions are listed.
    progress : callable, optional
        Called with the name of each step, and the fraction completed.
    pdf : bool
        Write `report.pdf` to `out` even if the study has no reading.
    identify : bool
        Print the patient's identity in `report.html` and `report.pdf`. Needs a DICOM T2.

    Returns
    -------
    Result
        Read its `flags` first. Its maps are on the T2's own grid, and 0 where not assessed.

    Raises
    ------
    InputError
        If the study lacks what the model needs, or its images are unusable; or if `out` holds
        another study, or a signed reading that this result does not amend.

    Examples
    --------
    >>> from prostate_cad.phantom import phantom
    >>> result = detect(phantom(field_mm=88))  # a synthetic patient
    >>> [row["zone"] for row in result.lesion_rows() if row["source"] == "found"]
    ['PZ']
    """
    result = run_detection(study, select_model(study, method, model), operating_point, progress)
    assess_reading(result)  # raises if the reading does not fit its lesions
    if out is not None:
        if progress:
            progress("Writing results", 0.85)
        result = write_result(result, out, pdf=pdf, identify=identify)
    return _DisplayableResult(**{each.name: getattr(result, each.name) for each in fields(result)})


def apply_reading(result: Result, study: Study) -> Result:
    """Measure a reader's lesions against an existing result, without running detection again.

    Parameters
    ----------
    result : Result
    study : Study
        Its lesion masks and reading replace those of `result`.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If the reading does not match its lesions.
    """
    reader_inputs = {"lesion", "reading"}
    sources = {
        name: value for name, value in result.study.sources.items() if name not in reader_inputs
    }
    reviewed = replace(
        result.study,
        lesion=study.lesion,
        lesion_parts=study.lesion_parts,
        reading=study.reading,
        sources=sources
        | {name: study.sources[name] for name in reader_inputs & study.sources.keys()},
    )
    result = measure_findings(replace(result, study=reviewed))
    assess_reading(result)
    return result


def segment(study: Study, out: str | Path | None = None) -> Study:
    """Segment the gland and the peripheral zone, where they were not given.

    Parameters
    ----------
    study : Study
        With an axial T2.
    out : str or Path, optional
        The directory to write `gland.nrrd` and `pz.nrrd` to.

    Returns
    -------
    Study
        With `gland` and `pz`, and with `automatic` naming those segmented here.

    Examples
    --------
    >>> from prostate_cad.phantom import phantom
    >>> segment(replace(phantom(field_mm=88), pz=None)).automatic
    ('pz',)
    """
    if study.t2 is None:
        raise InputError("Segmenting the gland needs an axial T2.")
    study = segment_missing_anatomy(study)
    if out is not None:
        with stage_output_directory(
            Path(out), "segment", input_hashes=study.hashes.values()
        ) as staging:
            write_anatomy_masks(study, ("gland", "pz"), staging)
    return study


def list_feature_sets() -> list[str]:
    """Return the values that `feature_maps` accepts as `feature_set`."""
    return [*(name for name in METHODS if get_method(name).output_level == "maps"), "dti", "tensor"]


def feature_maps(
    study: Study,
    feature_set: str,
    out: str | Path | None = None,
    names: Sequence[str] | None = None,
) -> dict[str, Volume]:
    """Compute the maps that a method learns from.

    Parameters
    ----------
    study : Study
    feature_set : str
        A method that gives maps; `dti` for the 20 tensor features; or `tensor` for MD and FA on
        the diffusion grid.
    out : str or Path, optional
        The directory to write each map to, uncropped, as NAME.nrrd, with `region.nrrd`.
    names : list of str, optional
        Compute only these features.

    Returns
    -------
    dict of Volume
        Each map, cropped to the assessed region and NaN outside it.

    Examples
    --------
    >>> from prostate_cad.phantom import phantom
    >>> adc = feature_maps(phantom(field_mm=88), "radiomic-svm", names=["adc_mean"])["adc_mean"]
    >>> bool(1000 < np.nanmedian(adc.array) < 2000)
    True
    """
    grid = study.output_grid
    if feature_set in ("dti", "tensor"):
        from .preprocessing.dti import compute_tensor_maps

        study = load_required_series(study, ["dti"])
        if study.dti is None:
            raise InputError(f"The {feature_set} features need {REQUIREMENT_LABELS['dti']}.")
        if feature_set == "tensor":
            maps, grid = compute_tensor_maps(study), study.dti_grid or study.dti.grid
        elif study.t2 is None:
            raise InputError(f"The dti features need {REQUIREMENT_LABELS['t2']}.")
        else:
            maps = compute_dti_feature_maps(study)
    elif feature_set in METHODS and get_method(feature_set).output_level == "maps":
        maps = compute_method_maps(
            study, create_method_for_study(get_method(feature_set), study), names
        )
    else:
        choices = ", ".join(list_feature_sets())
        raise InputError(f'There is no feature set "{feature_set}": choose from {choices}.')
    if unknown := set(names or ()) - maps.keys():
        raise InputError(f"{feature_set} has no feature {', '.join(sorted(unknown))}.")
    maps = {name: maps[name] for name in names or maps}
    if out is not None:
        first = next(iter(maps.values()))
        region = Volume(np.isfinite(first.array), first.grid).resample_to(grid)
        with stage_output_directory(Path(out), "features") as staging:
            write_volume(region, staging / "region.nrrd")
            for name, volume in maps.items():
                uncropped = np.where(region.array, volume.resample_array(grid), np.float32("nan"))
                write_volume(Volume(uncropped, grid), staging / f"{name}.nrrd")
    return maps


def run_demo(out: str | Path) -> Result:
    """Run detection on a synthetic phantom, and write its inputs and results to `out`."""
    from .io.loading import save_study
    from .phantom import SYNTHETIC_NOTE, phantom
    from .report.picture import overview_png

    with TemporaryDirectory() as directory:
        study = load_study(**save_study(replace(phantom(), dwi=None), Path(directory)))
        result = detect(replace(study, synthetic=True, notes=(SYNTHETIC_NOTE, *study.notes)))
        inputs = {f"synthetic-inputs/{p.name}": p.read_bytes() for p in Path(directory).iterdir()}
    return write_result(result, out, extra_files=inputs | {"overview.png": overview_png(result)})


def warm_up(progress: ProgressCallback | None = None) -> None:
    """Compile and cache the kernels now, so that no later run waits for them."""
    from . import features
    from .phantom import phantom

    study = phantom()
    for index, name in enumerate(METHODS):
        if progress:
            progress(f"Compiling {name}", index / (len(METHODS) + 1))
        for path in list_bundled_models(get_method(name)).values():
            detect(study, model=path)
    features.warm_up()
