"""The masks that are exported: the same, in the same order, in every object."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from highdicom import UID
from pydicom.sr.coding import Code

from ...common import colours
from ...pipeline.result import Result
from ...reading.assessment import Assessment
from ...report.entries import LesionEntry, list_reported_lesions
from ...volume import Mask
from .source import create_private_code

PROSTATE = Code("41216001", "SCT", "Prostate")
ZONES = {
    "PZ": Code("279706003", "SCT", "Peripheral zone of the prostate"),
    "TZ": Code("399384005", "SCT", "Transition zone of the prostate"),
    "AFS": Code("717025007", "SCT", "Anterior fibromuscular stroma of prostate"),
}
_LESION = Code("52988006", "SCT", "Lesion")
_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_ABNORMALITY = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_SPATIAL_CONCEPT = Code("309825002", "SCT", "Spatial and Relational Concept")
_TZ_COLOUR = "#b48cff"

Origin = Literal["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL"]


@dataclass(frozen=True, eq=False)
class ExportedStructure:
    name: str
    mask: Mask  # on the T2's own grid
    category: Code
    kind: Code
    colour: str
    origin: Origin
    entry: LesionEntry | None = None  # of a lesion
    uid: UID = field(default_factory=UID)  # tracks it from one object to another

    @property
    def is_anatomy(self) -> bool:
        return self.category is _ANATOMY

    @property
    def rgb(self) -> list[int]:
        return list(bytes.fromhex(self.colour[1:]))


def list_structures(result: Result, assessment: Assessment | None) -> list[ExportedStructure]:
    """List the lesions, the gland and its zones, and for an unread study the assessed region."""
    study, grid, structures = result.study, result.study.output_grid, []
    for entry in list_reported_lesions(result, assessment):
        reader_origin: Origin = "SEMIAUTOMATIC" if entry.measured.findings else "MANUAL"
        name, mask = entry.exported_name, entry.mask.resample_array(grid)
        origin = reader_origin if assessment else "AUTOMATIC"
        structures.append(
            ExportedStructure(name, mask, _ABNORMALITY, _LESION, entry.colour, origin, entry)
        )
    gland, pz = (mask.resample_array(grid) if mask else None for mask in (study.gland, study.pz))
    tz = None if gland is None or pz is None else gland > pz
    for name, part, kind, colour, input_names in (
        ("Prostate", gland, PROSTATE, colours.GLAND, {"gland"}),
        ("Peripheral zone", pz, ZONES["PZ"], colours.PZ, {"pz"}),
        ("Transition zone", tz, ZONES["TZ"], _TZ_COLOUR, {"gland", "pz"}),
    ):
        if part is not None and part.any():
            origin = "AUTOMATIC" if input_names & set(study.automatic) else "MANUAL"
            structures.append(ExportedStructure(name, part, _ANATOMY, kind, colour, origin))
    if not assessment and (region := result.region):
        kind = create_private_code("assessed", "Assessed region")
        structures.append(
            ExportedStructure(
                kind.meaning, region.array, _SPATIAL_CONCEPT, kind, colours.REGION, "AUTOMATIC"
            )
        )
    return structures
