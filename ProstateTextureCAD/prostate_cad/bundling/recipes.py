"""What a recipe for bundled files is, and the recipe that trains and validates a method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..cohort.train import train
from ..execution.executors import ProgressCallback
from ..io.hashing import hash_image
from ..io.tables import CaseRow
from ..loading import load_study
from ..methods.registry import MODEL_DIRECTORY
from ..pipeline.contract import AdaptiveMethod, Method
from ..pipeline.model import Model
from ..pipeline.settings import get_settings
from .data import COHORTS, get_fold, read_all_cases, read_training_cases, remove_anatomy_masks

LICENCE = "CC BY-NC 4.0: non-commercial use only, since it was trained on PI-CAI data"
_CREDITS = {
    "prostatex": (
        "PROSTATEx images (Litjens et al., The Cancer Imaging Archive, CC BY 3.0), with experts' "
        "gland, zone and lesion masks (Cuocolo et al., Eur J Radiol 2021, CC BY 4.0) and PI-CAI's "
        "PSA and age (Saha et al., CC BY-NC 4.0)."
    ),
    **dict.fromkeys(
        ("picai", "mri"),
        "PI-CAI (Saha et al., CC BY-NC 4.0) and PROSTATEx (Litjens et al., CC BY 3.0) images, with "
        "PI-CAI's readers' masks of ISUP grade 2 and above, and its model-labelled zones.",
    ),
}
_GROUP_COLUMNS = ("cohort", "manufacturer")


@dataclass(frozen=True)
class BundleContext:
    """The options of one `bundle` run. An `output_directory` of None means in place."""

    data_directory: Path
    output_directory: Path | None = None
    jobs: int | None = None
    progress: ProgressCallback | None = None

    def get_output_directory(self, installed_directory: Path = MODEL_DIRECTORY) -> Path:
        """Return where to write the files that the package keeps in `installed_directory`."""
        return self.output_directory or installed_directory

    def train_model(self, method: Method, cases: Sequence[CaseRow]) -> Model:
        """Train a method from scratch, with a card validated on the fixed folds.

        Parameters
        ----------
        method : Method
        cases : sequence of CaseRow
            From `read_training_cases`, with any inputs replaced.

        Returns
        -------
        Model
            Not yet saved: see `save_model`.
        """
        method = method.remove_parent() if isinstance(method, AdaptiveMethod) else method
        model = train(
            cases,
            method.name,
            settings=get_settings(method),
            folds={case.patient: get_fold(case.patient) for case in cases},
            group_by=[c for c in _GROUP_COLUMNS if any(c in case.attributes for case in cases)],
            jobs=self.jobs,
            progress=self.progress,
        )
        entries = self.describe_training(cases)
        counts = ("studies", "patients", "with_cancer", "left_out")  # of the usable cases
        training = entries["training"] | {key: model.card["training"][key] for key in counts}
        return model.update_card(**entries | {"training": training})

    def describe_training(self, cases: Sequence[CaseRow]) -> dict[str, Any]:
        """Return the `training` and `licence` entries of the card of a model trained on `cases`."""
        cohorts = {case.attributes["cohort"] for case in cases}
        credits = dict.fromkeys(_CREDITS[cohort] for cohort in COHORTS if cohort in cohorts)
        # The copies of a patient in other cohorts are cropped differently, so hash differently.
        patients = {case.patient for case in cases}
        present = [cohort for cohort in COHORTS if (self.data_directory / cohort).is_dir()]
        copies = [c for c in read_all_cases(self.data_directory, present) if c.patient in patients]
        training = {
            "description": " ".join(credits),
            "studies": len(cases),
            "patients": len(patients),
            "with_cancer": len({case.patient for case in cases if case.cancer}),
            "left_out": 0,
            "patient_hashes": sorted({_hash_t2(case.inputs["t2"]) for case in copies}),
        }
        return {"training": training, "licence": LICENCE}

    def save_model(self, model: Model) -> Path:
        """Write a model as `METHOD.VARIANT.npz`, and return its path."""
        path = self.get_output_directory() / f"{model.method.name}.{model.method.variant}.npz"
        model.save(path)
        return path


@dataclass(frozen=True)
class Recipe:
    """`build` writes bundled files and returns their paths. `--only` selects it by `name`."""

    name: str
    build: Callable[[BundleContext], Sequence[Path]]


def create_model_recipe(
    method: Method, cohorts: Sequence[str] = COHORTS, automatic_masks: bool = False
) -> Recipe:
    """Create the recipe of the bundled model `METHOD.VARIANT`.

    Parameters
    ----------
    method : Method
        With the variant and settings to train.
    cohorts : sequence of str
        It trains on each of their studies that has the method's inputs.
    automatic_masks : bool
        Segment the gland and PZ, instead of using the data's masks.
    """

    def build_model(context: BundleContext) -> list[Path]:
        cases = read_training_cases(context.data_directory, cohorts, method.required_inputs)
        if automatic_masks:
            cases = [remove_anatomy_masks(case) for case in cases]
        return [context.save_model(context.train_model(method, cases))]

    return Recipe(f"{method.name}.{method.variant}", build_model)


@cache
def _hash_t2(path: str) -> str:
    return hash_image(load_study(t2=path).image)
