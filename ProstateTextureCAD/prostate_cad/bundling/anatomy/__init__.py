"""Rebuilding the bundled anatomy models and the out-of-fold masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ...anatomy.bundled import PARABOLA_PATH, SEGMENTER_PATH
from ...anatomy.segmenter import AnatomySegmenter
from ...common.errors import InputError
from ...learning.storage import write_archive
from ...volume import Array
from .dataset import AnatomyCase, build_training_arrays, read_anatomy_cases
from .out_of_fold import OUT_OF_FOLD_PATH, write_out_of_fold_masks
from .parabola import build_parabola
from .validation import summarise_cohorts, validate_full_fields, validate_interactive

Member = Mapping[str, Array]  # the serialised `locator` and `segmenter`

# The folds that train each member of the ensemble. Each member predicts the other's folds, so the
# bundled networks also give the validation and the out-of-fold masks, with no further training.
MEMBER_FOLDS = ((1, 4), (0, 2, 3))
STEP_COUNTS = {"locator": 575, "segmenter": 2350}

_TRAINING_PACKAGES = ("torch", "onnx", "onnxscript")
_LICENCE = "CC BY-NC 4.0: non-commercial use only"
_CREDIT = (
    "PROSTATEx images (Litjens et al., The Cancer Imaging Archive, CC BY 3.0) with experts' masks "
    "(Cuocolo et al., Eur J Radiol 2021, CC BY 4.0); PI-CAI images and model-labelled masks (Saha "
    "et al., CC BY-NC 4.0); synthetic augmentation."
)


def build_anatomy_models(data_directory: Path, output_directory: Path) -> list[Path]:
    """Train, validate and write the segmenter, the out-of-fold masks and the parabola.

    Returns
    -------
    list of Path
        The files written in `output_directory`.

    Raises
    ------
    InputError
        If the `anatomy-training` extra is not installed.
    """
    if missing := [name for name in _TRAINING_PACKAGES if find_spec(name) is None]:
        raise InputError(
            f"Training the anatomy models needs {', '.join(missing)}: install the extra "
            "anatomy-training, or select other models with --only."
        )
    cases = read_anatomy_cases(data_directory)
    members = [
        train_member([case for case in cases if case.is_trainable and case.fold in folds])
        for folds in MEMBER_FOLDS
    ]
    parabola, card = build_parabola(data_directory)
    parabola_path = output_directory / PARABOLA_PATH.name
    write_archive(parabola_path, {"name": "parabola", "licence": _LICENCE, **card}, parabola)
    return [*write_segmenter(cases, members, output_directory), parabola_path]


def train_member(
    cases: Sequence[AnatomyCase], step_counts: Mapping[str, int] = STEP_COUNTS
) -> Member:
    """Train and export one locator and one segmenter, each for its number of `step_counts`."""
    from .onnx_export import export_network
    from .optimisation import train_network

    arrays = build_training_arrays(cases)
    return {
        name: export_network(train_network(name, arrays, np.linspace(0, 1, count).tolist()))
        for name, count in step_counts.items()
    }


def write_segmenter(
    cases: Sequence[AnatomyCase], members: Sequence[Member], output_directory: Path
) -> list[Path]:
    """Validate the ensemble, and write it with its card and its out-of-fold masks.

    Parameters
    ----------
    cases
        Every study to segment out of fold.
    members
        The output of `train_member` for each entry of `MEMBER_FOLDS`.
    output_directory
        Where to write the two files, whose paths are returned.
    """
    held_out_segmenters = {
        fold: segmenter
        for folds, segmenter in zip(
            MEMBER_FOLDS, (AnatomySegmenter([m]) for m in members[::-1]), strict=True
        )
        for fold in folds
    }
    predictions = {}
    for case in cases:
        prediction = held_out_segmenters[case.fold].predict_gland(case.read_image("t2"))
        if prediction is None:
            raise InputError(f"{case.cohort}/{case.name}: the trained networks find no gland.")
        predictions[case] = prediction
    masks_path = output_directory / OUT_OF_FOLD_PATH.name
    write_out_of_fold_masks(
        masks_path, {(case.cohort, case.name): (p.gland, p.pz) for case, p in predictions.items()}
    )
    training_cases = [case for case in cases if case.is_trainable]
    card = {
        "name": "segmenter",
        "licence": _LICENCE,
        "training": {
            "description": _CREDIT,
            "patients": len({case.patient for case in training_cases}),
            "studies": len(training_cases),
        },
        "validation": {
            "protocol": "Twofold by patient: each member alone, on the other member's patients",
            "cohorts": summarise_cohorts(predictions),
            "interactive": validate_interactive(cases, held_out_segmenters),
            "full_field": validate_full_fields(cases, held_out_segmenters),
        },
    }
    segmenter_path = output_directory / SEGMENTER_PATH.name
    write_archive(segmenter_path, card, members)
    return [segmenter_path, masks_path]
