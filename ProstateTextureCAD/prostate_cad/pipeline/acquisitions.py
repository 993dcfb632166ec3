"""Compare a result with those of the study's other diffusion acquisitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..common.errors import InputError
from ..diagnostics import Flag, FlagCode
from ..loading import load_acquisition
from ..study import Study
from .result import Result

_MAX_SCORE_DIFFERENCE = 0.25
_MATCH_TOLERANCE_MM = 5.0  # beyond a lesion's radius, for the distortion of each acquisition


def compare_acquisitions(result: Result, detect: Callable[[Study], Result]) -> Result:
    """Flag a result that an equally sound repeat of its diffusion acquisition contradicts.

    Two results disagree if their patient scores differ by more than 0.25, or if the most suspicious
    lesion of either is absent from the other.

    Parameters
    ----------
    result : Result
    detect : callable
        Runs the same model, at the same operating point, on another study.

    Returns
    -------
    Result
        With a flag that names both acquisitions, for each one that disagrees.
    """
    study, requirements = result.study, result.model.method.required_inputs
    if study.dicom is None or {"adc", "diffusion", "multi_b"}.isdisjoint(requirements):
        return result
    for acquisition in study.dicom.other_acquisitions:
        name = (acquisition.get("adc") or acquisition["dwi"]).name
        try:
            other = detect(load_acquisition(study, acquisition))
        except InputError:
            note = f"The other diffusion acquisition, {name}, could not be read for comparison."
            result = replace(result, warnings=(*result.warnings, note))
            continue
        if _are_discordant(result, other):
            summaries = study.dicom.series_summaries
            used_name = (summaries.get("adc") or summaries["dwi"]).partition(";")[0]
            flag = Flag(
                FlagCode.ACQUISITIONS_DISAGREE,
                f"Two diffusion acquisitions of sound quality disagree: {used_name}, which was "
                f"used, gives {_summarise(result)}, and {name} gives {_summarise(other)}. "
                "Read both.",
            )
            result = replace(result, flags=(flag, *result.flags), warnings=(flag, *result.warnings))
    return result


def _are_discordant(first: Result, second: Result) -> bool:
    score_difference = abs((first.patient_score or 0) - (second.patient_score or 0))
    is_confirmed = _is_top_lesion_in(first, second) and _is_top_lesion_in(second, first)
    return score_difference > _MAX_SCORE_DIFFERENCE or not is_confirmed


def _is_top_lesion_in(result: Result, other: Result) -> bool:
    if not result.lesions:
        return True
    top = result.lesions[0]
    return any(
        np.linalg.norm(np.subtract(top.centroid_lps_mm, lesion.centroid_lps_mm))
        <= max(top.diameter_mm, lesion.diameter_mm) / 2 + _MATCH_TOLERANCE_MM
        for lesion in other.lesions
    )


def _summarise(result: Result) -> str:
    count = len(result.lesions)
    parts = [f"{count or 'no'} finding{'s' * (count > 1)}"] * (result.maps is not None)
    if result.patient_score is not None:
        parts.append(f"a patient score of {result.patient_score:.2f}")
    return " with ".join(parts)
