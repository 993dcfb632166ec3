"""Results with lesions of a known shape in a known place, whatever the models have learned."""

from dataclasses import replace
from functools import cache

import numpy as np

from prostate_cad.api import detect
from prostate_cad.common.reading import parse_reading
from prostate_cad.diagnostics import Coverage
from prostate_cad.lesions.measure import (
    Lesion,
    MeasurementContext,
    Reason,
    extract_drawn_lesions,
    measure_lesion,
)
from prostate_cad.phantom import phantom
from prostate_cad.study import LesionPart
from prostate_cad.volume import Volume

LESION = Lesion(
    score=0.83,
    peak_probability=0.91,
    volume_ml=1.27,
    centroid_lps_mm=(11, 10, 0),
    diameter_mm=14.2,
    largest_dimension_mm=15.3,
    target_lps_mm=(11, 10, 0),
    zone="PZ",
    sectors=("left mid PZpl", "left apex PZpm"),
    capsule_contact_mm=17.0,
    adc_median=761.0,
    adc_p10=702.0,
    rest_adc_median=1456.0,
    rest_adc_p10=1189.0,
    reasons=(Reason("high_b", "brightness on the high-b image", 2.4, 1.88, 0.97),),
)


@cache
def get_small_phantom():
    """Its tumour is in the patient's left PZ."""
    return phantom(pixel_mm=1.0, field_mm=80)


def create_result(study, *masks, **changes):
    """A result whose lesions are these masks, which are on the study's own grid."""
    grid, region = study.image.grid, np.ones(study.image.grid.shape, bool)
    if anatomy := study.gland or study.pz:
        region = anatomy.array | np.any(masks, axis=0)
    labels = sum((n * mask for n, mask in enumerate(masks, 1)), np.zeros(grid.shape)).astype("u1")
    background = np.random.default_rng(0).uniform(0, 0.02, grid.shape)
    probability = (np.where(labels, 0.91, background) * region).astype(np.float32)
    lesions = tuple(replace(LESION, score=LESION.score / n) for n in range(1, len(masks) + 1))
    scores = tuple(lesion.score for lesion in lesions)
    maps = replace(
        _detect_phantom().maps,
        grid=grid,
        region=region,
        probability=probability,
        binary=labels > 0,
        labels=labels,
        lesion_scores=scores,
    )
    result = replace(
        _detect_phantom(),
        study=study,
        patient_score=0.77,
        coverage=Coverage(),
        maps=maps,
        lesions=lesions,
        drawn_lesions=(),
        adc=study.adc,
        high_b=study.high_b,
        flags=(),
        warnings=(),
    )
    return replace(result, **changes)


def add_reading(result, reading, *masks):
    """The result with these masks drawn, as labels 1, 2... named "Drawn 1"..., and a reading."""
    grid, maps = result.study.image.grid, result.maps
    parts = tuple(LesionPart(n, f"Drawn {n}", Volume(m, grid)) for n, m in enumerate(masks, 1))
    union = Volume(np.any(masks, axis=0), grid) if masks else None
    study = replace(
        result.study, lesion=union, lesion_parts=parts, reading=reading and parse_reading(reading)
    )
    maps_arguments = (Volume(maps.probability, grid), maps.binary, maps.region, maps.labels)
    context = MeasurementContext(study, *maps_arguments, result.adc)
    drawn = [
        replace(measure_lesion(mask, context), score=0.64, label=label, name=name)
        for label, name, mask in extract_drawn_lesions(study)
    ]
    return replace(result, study=study, drawn_lesions=tuple(drawn))


def create_sphere_mask(centre_mm, radius_mm):
    """A mask on the small phantom's grid."""
    grid = get_small_phantom().image.grid
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    return np.linalg.norm(points - centre_mm, axis=-1) <= radius_mm


@cache
def _detect_phantom():
    return detect(get_small_phantom(), "baseline")
