"""Jobs on a training set."""

from __future__ import annotations

from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

import numpy as np

from prostate_cad.common.errors import InputError
from prostate_cad.io import annotations as training_set
from prostate_cad.volume import Grid

from ..messages import Json, SceneStudy
from .conversion import to_study, to_volume
from .protocol import report_progress


def save_review(directory: str, study: SceneStudy, review: Json, patient_id: str) -> Json:
    """Add a review to a training set. Return its `SavedCase`, and as `set` each study's status.

    Parameters
    ----------
    directory : str
    study : SceneStudy
    review : dict
        From `SceneReading.to_training_review`.
    patient_id : str
        Links the studies of one patient. It may be empty.
    """
    if study.origin.synthetic:
        raise InputError("The synthetic example is not a patient, so it cannot be trained on.")
    validated = to_study(study)
    review["findings"] = [_to_finding(item, validated.output_grid) for item in review["findings"]]
    saved = training_set.save_review(
        directory, validated, training_set.Review(**review), patient_id or None
    )
    return {**asdict(saved), "set": [case.status for case in training_set.list_cases(directory)]}


def retrain(directory: str, method: str, current_model: str | None) -> Json:
    """Train into the training set's `models` directory, and compare with `current_model`.

    Returns the new model's `path` and `card`, the cases `left_out`, and the `comparison`.
    """
    from prostate_cad.cohort.compare import compare
    from prostate_cad.cohort.train import train

    paths = (Path(directory, "models", f"{method}-retrained-{number}.npz") for number in count(1))
    path = next(path for path in paths if not path.exists())
    excluded: dict[str, str] = {}
    # One job, so that killing this process stops the work.
    options: Json = {"skip_unusable": True, "jobs": 1, "progress": report_progress}
    model = train(directory, method, path, on_left_out=excluded.__setitem__, **options)
    try:
        comparison = compare(directory, path, current_model, **options)
    except InputError as error:
        comparison = {"verdict": f"The models could not be compared. {error}"}
    return {"path": path, "card": dict(model.card), "left_out": excluded, "comparison": comparison}


def _to_finding(item: Json, grid: Grid) -> training_set.Finding:
    mask = to_volume(item["mask"], grid)
    # The scene records that the model's mask was edited, but not the original.
    different_mask = replace(mask, array=np.zeros_like(mask.array))
    proposed = {"reader": None, "model": mask, "edited": different_mask}[item["origin"]]
    return training_set.Finding(
        mask,
        "accepted" if item["is_lesion"] else "rejected",
        proposed,
        item["pirads"],
        item["grade"],
    )
