"""The detection pipeline: anatomy, preprocessing, features, scores, lesions and the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..anatomy.segmentation import is_gland_truncated, segment_missing_anatomy
from ..common.errors import InputError
from ..diagnostics import Coverage
from ..loading import load_required_series
from ..preprocessing.diffusion import DEFAULT_B_VALUE, preprocess_diffusion
from ..preprocessing.grid import get_region_mask
from ..preprocessing.t2_imputation import impute_missing_t2
from ..study import IMAGE_INPUTS, Study
from ..volume import Volume
from .acquisitions import compare_acquisitions
from .card import get_model_flags, has_valid_patient_score
from .contract import Features, Method
from .findings import measure_findings
from .images import PreprocessedImages
from .model import Model
from .prediction import compute_scores, get_threshold, is_psa_suppressed, predict, predict_patient
from .result import Result

ProgressCallback = Callable[[str, float], None]


def run_detection(
    study: Study,
    model: Model,
    operating_point: str = "balanced",
    progress: ProgressCallback | None = None,
) -> Result:
    """Run a model on a study.

    Parameters
    ----------
    study : Study
    model : Model
    operating_point : {"sensitive", "balanced", "specific"}
    progress : callable, optional
        Called with the name of each stage, and the fraction completed.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If a required input is missing or unusable.
    """
    report_progress, method = progress or (lambda *_: None), model.method
    report_progress("Segmenting", 0.05)
    study = prepare_anatomy(study, method)
    report_progress("Computing features", 0.2)
    images = method.preprocess(study)
    features = extract_study_features(method, images, model.fit.names)
    report_progress("Scoring", 0.6)
    scores = compute_scores(model, features)
    result = _build_unscored_result(study, model, operating_point, images, features)
    if method.output_level == "patient":
        result = replace(result, patient_score=predict_patient(model, scores))
    else:
        maps = predict(model, features, scores, operating_point, study.psa_density)
        patient_score = maps.patient_score if has_valid_patient_score(model) else None
        result = replace(result, maps=maps, patient_score=patient_score)
    report_progress("Measuring lesions", 0.75)
    detect = partial(run_detection, model=model, operating_point=operating_point)
    return compare_acquisitions(measure_findings(result), detect)


def prepare_anatomy(study: Study, method: Method) -> Study:
    """Load the series that a method requires, segment missing anatomy, and impute the T2.

    Parameters
    ----------
    study : Study
    method : Method

    Returns
    -------
    Study
    """
    study = load_required_series(study, method.required_inputs)
    return impute_missing_t2(segment_missing_anatomy(study, method.automatic_pz))


def extract_study_features(
    method: Method, images: PreprocessedImages, names: Sequence[str] | None = None
) -> Features:
    """Extract the features in `names`, or all, with the notes and flags of `images`.

    Training and detection both call this function.
    """
    features = method.extract_features(images, names)
    return replace(
        features, notes=images.notes + features.notes, flags=images.flags + features.flags
    )


def _build_unscored_result(
    study: Study, model: Model, operating_point: str, images: PreprocessedImages, features: Features
) -> Result:
    """Build the parts of a result that do not depend on the scores."""
    used = {name for each in model.method.required_inputs for name in study.select_inputs(each)}
    provided = [name for name in (*IMAGE_INPUTS, "reference") if getattr(study, name) is not None]
    unused = tuple(
        name for name in provided if name not in used and name not in study.auto_selected_inputs
    )
    flags = (*get_model_flags(model), *study.flags, *features.flags)
    notes = [*study.notes, *features.notes]
    if not model.card.get("validation"):
        notes.append(f"{model.name} has not been validated.")
    if model.calibration.clinical and is_psa_suppressed(study.psa_density):
        notes.append("The PSA is nearly undetectable, as under treatment: the scores ignore it.")
    if unused:
        notes.append(f"{model.name} did not use these inputs: {', '.join(unused)}.")
    diffusion, adc, high_b = images.diffusion_maps, None, None
    # Lesions are measured on the ADC even if the method does not read it.
    if not diffusion and (input_names := _select_measurement_inputs(study)):
        try:
            diffusion = preprocess_diffusion(study, images.grid, input_names=input_names)
        except InputError:
            notes.append("The diffusion images are unusable, so ADC was not measured.")
    if diffusion:
        adc = Volume(diffusion.adc * diffusion.valid, images.grid)
        if diffusion.has_weighted_images:
            high_b = Volume(diffusion.weighted * diffusion.covered, images.grid)
    return Result(
        study,
        model,
        operating_point,
        get_threshold(model, operating_point),
        features,
        _measure_coverage(study, model.method, features),
        adc=adc,
        high_b=high_b,
        high_b_value=diffusion.b_value if diffusion else DEFAULT_B_VALUE,
        diffusion_to_t2=diffusion.alignment.transform if diffusion else None,
        flags=flags,
        warnings=tuple(dict.fromkeys((*flags, *notes))),
        unused_inputs=unused,
    )


def _select_measurement_inputs(study: Study) -> tuple[str, ...]:
    return study.diffusion_inputs or (("adc",) if study.adc else ())


def _measure_coverage(study: Study, method: Method, features: Features) -> Coverage:
    if method.output_level == "patient":
        return Coverage("patient")
    if study.ultrasound:
        return Coverage("image")
    mask = get_region_mask(study, "pz" if method.region == "pz" else "gland")
    assessed = features.assessed
    inside = mask.resample_array(assessed.grid)
    return Coverage(
        "gland" if study.gland and method.region != "pz" else "pz",
        fraction=np.count_nonzero(assessed.array & inside) / np.count_nonzero(mask.array),
        is_truncated=is_gland_truncated(study),
        has_margin=bool(
            np.count_nonzero(assessed.array > inside) > 0.02 * np.count_nonzero(inside)
        ),
    )
