"""The lesions' centres as a Slicer markups file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..report.entries import LesionEntry

# Slicer identifies a markups file by this value, and does not open the address.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)


def build_markups(entries: Sequence[LesionEntry]) -> dict[str, Any]:
    """Build the content of a `.mrk.json` file, with a locked point inside each lesion."""
    points = [
        {
            "id": str(entry.number),
            "label": entry.exported_name,
            "description": ", ".join(entry.measured.sectors or ()),
            "position": list(entry.measured.target_lps_mm or entry.measured.centroid_lps_mm),
            "positionStatus": "defined",
            "locked": True,
        }
        for entry in entries
    ]
    frame = {"coordinateSystem": "LPS", "coordinateUnits": "mm"}
    return {"@schema": _SCHEMA, "markups": [{"type": "Fiducial", **frame, "controlPoints": points}]}
