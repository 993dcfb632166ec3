"""The T2 series that exported objects reference, and the attributes that they share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from highdicom import UID, AlgorithmIdentificationSequence, SOPClass
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ... import __version__
from ...pipeline.model import Model
from ...reading.assessment import Assessment
from ...study import Study
from ...volume import Grid
from .source_headers import build_source_datasets, create_item

PRODUCT = "ProstateTextureCAD"
_SCHEME = "99PTCAD"  # a private coding scheme, for concepts that have no standard code
_FIRST_SERIES_NUMBER = 9900


@dataclass(frozen=True)
class SourceFrame:
    image: Dataset
    number: int | None  # counted from 1 in a multi-frame image
    slice: int  # of the T2's grid


@dataclass(frozen=True, eq=False)
class SourceSeries:
    grid: Grid
    images: Sequence[Dataset]
    frames: list[SourceFrame]  # in the order of `images`
    assessment: Assessment | None

    @classmethod
    def from_study(cls, study: Study, assessment: Assessment | None) -> SourceSeries:
        """Read the headers of a study's DICOM T2."""
        grid, images, frames = study.output_grid, build_source_datasets(study), []
        for image in images:
            groups = image.get("PerFrameFunctionalGroupsSequence")
            planes = [group.PlanePositionSequence[0] for group in groups] if groups else [image]
            for number, plane in enumerate(planes, 1):
                index = grid.to_index(np.array(plane.ImagePositionPatient, float))[0]
                frames.append(SourceFrame(image, number if groups else None, round(index)))
        return cls(grid, images, frames, assessment)

    @property
    def has_one_frame_per_slice(self) -> bool:
        """False if a multi-frame file also holds other images, or holds only some slices."""
        is_split = len(self.images) > 1 and self.frames[0].number is not None
        slices = sorted(frame.slice for frame in self.frames)
        return not is_split and slices == list(range(self.grid.shape[0]))

    @property
    def is_signed(self) -> bool:
        """Whether the objects hold a signed reading."""
        return bool(self.assessment and self.assessment.reading.signed)

    @property
    def status_label(self) -> str:
        """Who stands behind the lesions, in at most 16 characters."""
        if self.assessment is None:
            return "Unreviewed CAD"
        version = self.assessment.reading.version
        if not self.is_signed:
            return "Draft reading"
        return "Signed reading" if version == 1 else f"Amended v{version}"

    def set_common_attributes(self, dataset: Dataset) -> None:
        """Set UTF-8, the patient's names in it, and the declaration of the private scheme."""
        dataset.SpecificCharacterSet = "ISO_IR 192"
        dataset.CodingSchemeIdentificationSequence = [
            create_item(
                CodingSchemeDesignator=_SCHEME,
                CodingSchemeName=f"{PRODUCT} private codes",
                CodingSchemeResponsibleOrganization=PRODUCT,
            )
        ]
        if dataset.Modality != "SR":
            dataset.BodyPartExamined = "PROSTATE"
        if "ContentLabel" in dataset:
            dataset.ContentCreatorName = ""  # optional now, but older readers ask for it
        for keyword in ("PatientName", "ReferringPhysicianName"):
            setattr(dataset, keyword, str(self.images[0][keyword].value or ""))

    def create_dataset(
        self, series: dict[str, Any], sop_class_uid: str, modality: str, transfer_syntax_uid: str
    ) -> Dataset:
        """Create an empty object in the T2's study, for a SOP class that highdicom lacks.

        Parameters
        ----------
        series : dict
            From `create_series_arguments`.
        sop_class_uid, modality, transfer_syntax_uid : str

        Returns
        -------
        Dataset
        """
        t2 = self.images[0]
        dataset = SOPClass(
            t2.StudyInstanceUID,
            sop_class_uid=sop_class_uid,
            modality=modality,
            transfer_syntax_uid=transfer_syntax_uid,
            **series,
        )
        dataset.copy_patient_and_study_information(t2)
        return dataset

    def create_series_arguments(self, offset: int, content: str) -> dict[str, Any]:
        """Return highdicom's keywords for a new series, numbered 9900 + `offset`."""
        status = "Unreviewed CAD" if content == "probability" else self.status_label
        return {
            "series_instance_uid": UID(),
            "series_number": _FIRST_SERIES_NUMBER + offset,
            "series_description": f"{status} {content} (research use only)",
            "sop_instance_uid": UID(),
            "instance_number": 1,
            "manufacturer": PRODUCT,
            "manufacturer_model_name": PRODUCT,
            "software_versions": __version__,
            "device_serial_number": "0",
        }


def identify_algorithm(model: Model) -> AlgorithmIdentificationSequence:
    """Identify a model by its method and hash, since its name is free text of any length."""
    return AlgorithmIdentificationSequence(
        f"{PRODUCT} {model.method.name}",
        codes.cid7162.ArtificialIntelligence,
        f"{__version__}, model {model.hash[:12]}",
    )


def create_private_code(value: str, meaning: str) -> Code:
    """Create a code of the private scheme."""
    return Code(value, _SCHEME, meaning)
