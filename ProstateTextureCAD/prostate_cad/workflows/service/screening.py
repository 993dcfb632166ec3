"""Deciding from headers whether a received study can be a prostate MRI."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...io.dicom.header import read_header
from ...io.dicom.scanning import MR_SOP_CLASSES

NOT_PROSTATE_MRI = "Not a prostate MRI"
_TEXT_KEYWORDS = ("BodyPartExamined", "StudyDescription", "SeriesDescription", "ProtocolName")
# Scanners derive the body part from the coil or protocol, and label prostate studies PELVIS,
# ABDOMEN or HIP. Only these values of PS3.16, annex L, exclude a study.
_OTHER_BODY_PARTS = {
    *("BRAIN", "HEAD", "HEADNECK", "NECK", "ORBIT", "CHEST", "BREAST", "HEART", "LIVER"),
    *("SPINE", "CSPINE", "TSPINE", "LSPINE", "SHOULDER", "ELBOW", "WRIST", "HAND"),
    *("KNEE", "ANKLE", "FOOT"),
}


@dataclass(frozen=True)
class Screening:
    """What a study's headers show. `exclusion` is why it is not analysed, or empty."""

    mentions_prostate: bool
    exclusion: str = ""


def screen_study(directory: Path) -> Screening:
    """Screen the spooled instances in `directory`. A study in doubt is not excluded."""
    body_parts, sexes = set(), set()
    for path in directory.iterdir():
        header = read_header(path)
        if header.sop_class not in MR_SOP_CLASSES:
            continue
        if any("prosta" in header.get_text(keyword).lower() for keyword in _TEXT_KEYWORDS):
            return Screening(mentions_prostate=True)
        body_parts.add(header.get_text("BodyPartExamined").upper())
        sexes.add(header.get_text("PatientSex"))
    if not body_parts:
        return Screening(False, f"{NOT_PROSTATE_MRI}: the study has no MR image.")
    if body_parts <= _OTHER_BODY_PARTS:
        names = ", ".join(sorted(body_parts)).lower()
        return Screening(False, f"{NOT_PROSTATE_MRI}: the body part examined is {names}.")
    if sexes == {"F"}:
        cause = "the patient's sex is F, and no description mentions the prostate"
        return Screening(False, f"{NOT_PROSTATE_MRI}: {cause}.")
    return Screening(mentions_prostate=False)
