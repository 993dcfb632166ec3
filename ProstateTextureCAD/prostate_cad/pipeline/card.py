"""Interpret a model's validation metrics: its flags, and whether its patient score is valid."""

from __future__ import annotations

from ..diagnostics import Flag, FlagCode
from .contract import AdaptiveMethod
from .model import Model

_MIN_LESION_AP = 0.05  # below this, 19 of 20 findings are false
_USEFUL_PATIENT_AUC = 0.75


def has_valid_patient_score(model: Model) -> bool:
    """Return whether the patient score of the voxel-level `model` is reported or withheld."""
    return bool(model.card.get("scores_patients", True)) and not _is_patient_score_at_chance(model)


def get_model_flags(model: Model) -> tuple[Flag, ...]:
    """Return the flags that every result of `model` carries because of its validation."""
    if model.card.get("at_chance"):
        message = f"{model.name} did no better than chance in validation: do not rely on it."
        return (Flag(FlagCode.WEAK_MODEL, message),)
    flags = []
    match model.card.get("validation"):
        case {"beats_psa_density": False}:
            message = f"{model.name} did no better than PSA density alone in validation."
            return (Flag(FlagCode.WEAK_MODEL, message),)
        case {"lesion_ap_sensitive": float() as lesion_ap} if lesion_ap < _MIN_LESION_AP:
            message = (
                f"In validation, {model.name} found next to no lesions: do not rely on its list."
            )
            flags.append(Flag(FlagCode.WEAK_MODEL, message))
    if _is_patient_score_at_chance(model):
        message = (
            f"In validation, {model.name} told which patients have cancer no better than chance. "
            "Its patient score is withheld: do not rely on its finding nothing."
        )
        flags.append(Flag(FlagCode.PATIENT_SCORE_AT_CHANCE, message))
    return tuple(flags)


def _is_patient_score_at_chance(model: Model) -> bool:
    match model.card.get("validation"):
        case {"patient_auc_interval": [float() as lower_bound, float() as upper_bound]}:
            method = model.method
            if isinstance(method, AdaptiveMethod) and method.get_parent_weight(model.fit):
                # A small cohort has a wide interval, so it can only refute the parent model.
                return upper_bound < _USEFUL_PATIENT_AUC
            return lower_bound <= 0.5
    return False
