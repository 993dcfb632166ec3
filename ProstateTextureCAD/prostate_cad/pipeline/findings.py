"""Measure, score and explain a result's lesions, found and drawn alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..learning.risk import RiskGroup, find_risk_group
from ..lesions.measure import (
    Lesion,
    MeasurementContext,
    Reason,
    extract_drawn_lesions,
    measure_lesion,
)
from ..volume import Mask, Volume
from .contract import Explanation
from .model import Model
from .prediction import get_clinical_values, score_mask
from .result import Result

_MAX_REASON_COUNT = 5
_CLINICAL_LABELS = {
    "psa_density": "PSA density, ng/ml²",
    "gland_volume_ml": "Gland volume, ml",
    "age": "Age, years",
}


def measure_findings(result: Result) -> Result:
    """Complete a scored result.

    Parameters
    ----------
    result : Result
        With its `maps` and `patient_score`.

    Returns
    -------
    Result
        With its `lesions`, `drawn_lesions`, `reasons`, `image_score` and risk group.
    """
    model, features, maps = result.model, result.features, result.maps
    drawn_masks = extract_drawn_lesions(result.study)
    is_empty = maps and not (maps.lesion_scores or drawn_masks)
    explanation = None if is_empty else model.method.explain(model.fit, features)
    clinical_reasons = _explain_clinical_values(result)
    if maps:
        arrays = (Volume(maps.probability, maps.grid), maps.binary, maps.region, maps.labels)
        if result.patient_score is not None:
            result = replace(result, reasons=clinical_reasons, image_score=maps.image_score)
    else:  # a patient-level method has assessed no voxel
        empty = np.zeros_like(features.assessed.array)
        arrays = (Volume(empty, features.assessed.grid), empty, empty, empty)
        result = replace(result, reasons=_rank_reasons(model, explanation, np.ones(1, bool)))
    context = MeasurementContext(result.study, *arrays, result.adc)

    def describe_lesion(mask: Volume, score: float | None = None) -> Lesion:
        lesion = measure_lesion(mask, context)
        if maps and score is None:
            score = score_mask(model, features, maps, mask, result.study.psa_density)
        if score is None:
            return lesion
        rows = (mask.resample_array(features.grid) & features.region)[features.mask]
        reasons = _rank_reasons(model, explanation, rows) + clinical_reasons
        lesion = replace(lesion, score=score, reasons=reasons)
        return _assign_risk_group(lesion, score, model, model.calibration.lesion_risk_groups)

    grid = context.probability.grid
    lesions = tuple(
        replace(describe_lesion(Volume(context.labels == label, grid), score), dice=None)
        for label, score in enumerate(maps.lesion_scores if maps else (), 1)
    )
    drawn_lesions = tuple(
        replace(describe_lesion(mask), label=label, name=name) for label, name, mask in drawn_masks
    )
    result = replace(result, lesions=lesions, drawn_lesions=drawn_lesions)
    groups = model.calibration.patient_risk_groups
    return _assign_risk_group(result, result.patient_score, model, groups)


def _assign_risk_group[T: (Lesion, Result)](
    scored: T, score: float | None, model: Model, groups: Sequence[RiskGroup]
) -> T:
    is_validated = model.card.get("validation") and not model.card.get("at_chance")
    if not is_validated or (group := find_risk_group(groups, score)) is None:
        return scored
    return replace(scored, risk_group=group.name, risk_group_cancer_rate=group.cancer_rate)


def _explain_clinical_values(result: Result) -> tuple[Reason, ...]:
    """List every clinical value that moved the scores, whether up or down."""
    values = get_clinical_values(result.features, result.study.psa_density)
    return tuple(
        Reason(name, _CLINICAL_LABELS[name], log_odds, values[name] or 0.0, None)
        for name, log_odds in result.model.calibration.compute_clinical_terms(values).items()
    )


def _rank_reasons(model: Model, explanation: Explanation | None, rows: Mask) -> tuple[Reason, ...]:
    """List the features that raised the score of `rows` most."""
    if explanation is None or not rows.any():
        return ()
    contributions = explanation.compute_contributions(rows)
    names = [name for name, contribution in contributions.items() if contribution > 0]
    is_patient_level = model.method.output_level == "patient"
    slope = (model.calibration.voxel if is_patient_level else model.calibration.lesion).slope
    reasons = []
    for name in sorted(names, key=lambda name: -contributions[name])[:_MAX_REASON_COUNT]:
        values, label = explanation.get_values(name), explanation.get_label(name)
        log_odds = float(contributions[name] * slope)
        rest_value = None if rows.all() else float(np.median(values[~rows]))
        reasons.append(Reason(name, label, log_odds, float(np.median(values[rows])), rest_value))
    return tuple(reasons)
