"""Patient attributes from DICOM headers, and from NRRD or MetaImage headers that kept them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..common.errors import InputError
from ..diagnostics import Flag, FlagCode
from ..study import INPUTS, Study
from .dicom.header import DicomHeader

_MAX_REPORTED_AGE = 90  # a greater age is rare enough to identify a patient
# Prostate protocols are filed under any of these body parts, in any language.
_PROSTATE_BODY_PARTS = re.compile(
    "prost|pelv|becken|bekken|bassin|bacino|abdom|body|unknown|unspecified|other|none|anonym"
)


@dataclass(frozen=True)
class HeaderAttributes:
    """What an input's header states. A value that it lacks is empty or None."""

    patient_id: str = ""
    sex: str = ""
    body_part: str = ""
    age: float | None = None
    b_value: float | None = None

    @classmethod
    def from_dicom(cls, header: DicomHeader) -> HeaderAttributes:
        """Read the attributes of a DICOM frame. The series' b-value is read elsewhere."""
        regions = [r.get_text("CodeMeaning") for r in header.get_items("AnatomicRegionSequence")]
        years = re.fullmatch(r"0*([1-9][0-9]*)Y", header.get_text("PatientAge"))
        return cls(
            header.get_text("PatientID"),
            header.get_text("PatientSex"),
            header.get_text("BodyPartExamined") or " ".join(regions),
            min(float(years[1]), _MAX_REPORTED_AGE) if years else None,
        )

    @classmethod
    def from_itk(cls, metadata: Mapping[str, str]) -> HeaderAttributes:
        """Read ITK's metadata, whose keys for DICOM tags are like `0018|9087`."""
        fields = {key.lower(): value.strip("\0 ") for key, value in metadata.items()}
        min_b, max_b = INPUTS["high_b_value"].limits or (0, 0)
        try:
            b_value = float(fields.get("0018|9087", ""))
        except ValueError:
            b_value = 0
        return cls(
            fields.get("0010|0020", ""),
            fields.get("0010|0040", ""),
            fields.get("0018|0015", ""),
            b_value=b_value if min_b <= b_value <= max_b else None,
        )


def apply_header_attributes(study: Study, input_name: str, attributes: HeaderAttributes) -> Study:
    """Check the header of one input against the rest of a study.

    Parameters
    ----------
    study : Study
    input_name : str
    attributes : HeaderAttributes

    Returns
    -------
    Study
        With a flag if the header states a female patient or another body part, and with the
        header's age and high b-value if it had none.

    Raises
    ------
    InputError
        If the header of another input has a different patient ID.
    """
    if attributes.patient_id:
        digest = hashlib.sha256(attributes.patient_id.encode()).hexdigest()
        for other_name, source in study.sources.items():
            if source.patient_digest not in (digest, ""):
                raise InputError(
                    f"{study.get_display_name(input_name)} is of another patient than "
                    f"{study.get_display_name(other_name)}: the patient IDs differ."
                )
        study = study.update_source(input_name, patient_digest=digest)
    flags = list(study.flags)
    if attributes.sex.upper() in ("F", "FEMALE", "W"):
        message = "The headers state that the patient is female. Check that this is a prostate MRI."
        flags.append(Flag(FlagCode.NOT_PROSTATE_STUDY, message))
    body_part = attributes.body_part.lower()
    if re.search("[a-z]{3}", body_part) and not _PROSTATE_BODY_PARTS.search(body_part):
        message = (
            "The headers state a body part other than the prostate or pelvis. Check that this is a "
            "prostate MRI."
        )
        flags.append(Flag(FlagCode.NOT_PROSTATE_STUDY, message))
    b_value = attributes.b_value if input_name == "high_b" else None
    return replace(
        study,
        flags=tuple(dict.fromkeys(flags)),
        age=study.age or attributes.age,
        high_b_value=study.high_b_value or b_value,
    )
