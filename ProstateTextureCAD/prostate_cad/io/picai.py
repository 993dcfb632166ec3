"""The public PI-CAI download as a case table."""

from __future__ import annotations

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from .output import write_atomically
from .tables import encode_csv

# No pirads column: PI-CAI asks that its PI-RADS scores not be used to benchmark AI.
_COLUMNS = "case patient t2 adc high_b gland pz lesion psa age isup cancer center".split()  # noqa: SIM905
_MARKSHEET = "clinical_information/marksheet.csv"
# Only the experts' masks: the AI-derived ones would teach a model another model's errors.
_LESIONS = (
    "csPCa_lesion_delineations/human_expert/resampled",
    "csPCa_lesion_delineations/human_expert/Pooch25",
)
_GLANDS = ("anatomical_delineations/whole_gland/AI/Bosma22b",)
_ZONES = (
    "anatomical_delineations/zonal_pz_tz/AI/Yuan23",
    "anatomical_delineations/zonal_pz_tz/AI/HeviAI23",
)
_FAULTY_GLANDS = {"11050_1001070"}  # as the labels' README says


def write_picai_table(
    images: str | Path, labels: str | Path, out: str | Path
) -> tuple[int, dict[str, str]]:
    """Write a case table of a PI-CAI download.

    Parameters
    ----------
    images : str or Path
        Holds the unzipped folds, at any depth.
    labels : str or Path
        The picai_labels repository.
    out : str or Path
        The CSV file to write.

    Returns
    -------
    case_count : int
    excluded_cases : dict
        The reason for each excluded study.

    Raises
    ------
    InputError
        If there is no complete study or marksheet, or `out` holds other rows.
    """
    images, labels, out = Path(images), Path(labels), Path(out)
    scans = {path.name: path for path in sorted(images.rglob("*_*_*.mha"))}
    rows, excluded_cases = [], {}
    for marksheet_row in _read_marksheet(labels / _MARKSHEET):
        case = f"{marksheet_row['patient_id']}_{marksheet_row['study_id']}"
        try:
            rows.append(_build_row(case, marksheet_row, scans, labels, out.parent))
        except InputError as error:
            excluded_cases[case] = str(error)
    if not rows:
        raise InputError(f"{images} holds no whole PI-CAI study, such as 10000_1000000_t2w.mha.")
    content = encode_csv(_COLUMNS, rows)
    # A table of an earlier, smaller download may be extended; any other may hold a user's edits.
    if out.exists() and not set(out.read_bytes().splitlines()) <= set(content.splitlines()):
        raise InputError(f"{out} exists and holds other rows: move it, or choose another name.")
    write_atomically(out, content)
    return len(rows), excluded_cases


def _read_marksheet(path: Path) -> list[dict[str, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            rows = list(csv.DictReader(stream, restval=""))
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path} cannot be read: is this picai_labels?") from error
    if not rows or not {"patient_id", "study_id", "case_csPCa"} <= rows[0].keys():
        raise InputError(f"{path} lacks the columns patient_id, study_id and case_csPCa.")
    return rows


def _build_row(
    case: str,
    marksheet_row: Mapping[str, str],
    scans: Mapping[str, Path],
    labels: Path,
    table_directory: Path,
) -> dict[str, Any]:
    def format_path(path: Path, selector: str = "") -> str:
        try:
            return (
                "./"
                + Path(os.path.relpath(path.resolve(), table_directory.resolve())).as_posix()
                + selector
            )
        except ValueError:  # another drive
            return path.resolve().as_posix() + selector

    def find_label_file(sources: tuple[str, ...], selector: str = "") -> str | None:
        paths = (labels / source / f"{case}.nii.gz" for source in sources)
        return next((format_path(path, selector) for path in paths if path.is_file()), None)

    row: dict[str, Any] = {"case": case, "patient": marksheet_row["patient_id"]}
    for column, suffix in {"t2": "t2w", "adc": "adc", "high_b": "hbv"}.items():
        if (scan := scans.get(f"{case}_{suffix}.mha")) is None:
            raise InputError(f"its {suffix} image is not in the download")
        row[column] = format_path(scan)
    row["cancer"] = {"YES": True, "NO": False}.get(marksheet_row["case_csPCa"].strip().upper())
    row["lesion"] = find_label_file(_LESIONS, ":all")  # each lesion carries its grade as its label
    if row["cancer"] and not row["lesion"]:
        raise InputError("its cancer has no expert's mask: update picai_labels")
    return row | {
        "gland": None if case in _FAULTY_GLANDS else find_label_file(_GLANDS),
        "pz": None if case in _FAULTY_GLANDS else find_label_file(_ZONES, ":1"),
        "psa": marksheet_row.get("psa"),
        "age": marksheet_row.get("patient_age"),
        "isup": marksheet_row.get("case_ISUP"),
        "center": marksheet_row.get("center"),
    }
