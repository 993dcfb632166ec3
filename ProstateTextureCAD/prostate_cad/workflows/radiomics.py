"""A table of radiomic features, with a row for each lesion of many studies."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..anatomy.segmentation import segment_missing_anatomy
from ..common.errors import InputError
from ..execution.cases import CaseSource, collect_outcomes, load_case
from ..execution.executors import ProgressCallback, TaskExecutor
from ..io.output import stage_output_directory
from ..io.tables import CaseRow, encode_csv
from ..lesions.measure import extract_drawn_lesions
from ..loading import load_required_series
from ..pipeline.model import Model
from ..preprocessing.t2_imputation import impute_missing_t2
from ..study import REQUIREMENT_LABELS, Study, select_inputs
from ..volume import Volume
from .detector import Detector
from .sources import list_sources, redact_paths

_IDENTITY_COLUMNS = {
    "case": "The case's name",
    "lesion": "The lesion's number in its case, as in lesions.csv",
    "source": "drawn, or found by the model",
    "label": "A drawn lesion's value in its file",
    "name": "A drawn lesion's segment name",
    "model": "The model that found the lesion",
    "score": "A found lesion's score",
}
_DICTIONARY_COLUMNS = ("column", "image", "family", "ibsi_name", "ibsi_code", "note")

TableRow = dict[str, Any]


@dataclass(frozen=True, repr=False)
class LesionTable:
    """The rows of `radiomics.csv`, `radiomics-cases.csv` and `radiomics-columns.csv`."""

    rows: list[TableRow]
    cases: list[TableRow]
    columns: list[TableRow]

    def __repr__(self) -> str:
        failed = sum(case["status"] == "failed" for case in self.cases)
        return f"<{len(self.rows)} lesions of {len(self.cases)} cases, {failed} failed>"


def radiomics(
    cases: CaseSource,
    out: str | Path | None = None,
    method: str | None = None,
    model: Model | str | Path | None = None,
    *,
    operating_point: str = "balanced",
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> LesionTable:
    """Measure the shape and the T2, ADC and high-b texture of each lesion of many cases.

    Parameters
    ----------
    cases : path or list of CaseRow
        A case table, a training set or a tree of DICOM studies. A case with a `lesion` gives its
        drawn lesions, and none if that is empty. Any other gives the detected lesions.
        A case that fails is recorded in `cases`, and does not stop the others.
    out : path, optional
        The directory for `radiomics.csv`, `radiomics-cases.csv` and `radiomics-columns.csv`.
    method, model, operating_point
        The detection model, as for `detect`.
    jobs, scheduler, progress
        As for `batch`.

    Returns
    -------
    LesionTable
        Its `rows`, `cases` and `columns` are lists of dicts, for `pandas.DataFrame`. A value that
        could not be measured is None. ADC is in 10⁻⁶ mm²/s.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from prostate_cad.io.loading import save_study
    >>> from prostate_cad.phantom import phantom
    >>> with TemporaryDirectory() as directory:
    ...     case = CaseRow("synthetic", save_study(phantom(field_mm=88), Path(directory)))
    ...     row = radiomics([case], jobs=1).rows[0]
    >>> row["source"], row["adc_mean"] < row["adc_gland_median"]
    ('drawn', True)
    """
    from .lesion_features import describe_columns

    detector = Detector.from_options(method, model, operating_point)
    case_rows = [source.case for source in list_sources(cases)]
    identity = [{"column": name, "note": note} for name, note in _IDENTITY_COLUMNS.items()]
    dictionary: list[TableRow] = [
        dict.fromkeys(_DICTIONARY_COLUMNS) | entry for entry in (*identity, *describe_columns())
    ]
    empty_row = dict.fromkeys(entry["column"] for entry in dictionary)
    table = LesionTable([], [], dictionary)
    # Staged first, so that an unwritable directory fails before any case is processed.
    output = nullcontext() if out is None else stage_output_directory(Path(out), "radiomics")
    with output as staging_directory, TaskExecutor(jobs, scheduler, progress) as executor:
        for outcome in collect_outcomes(executor, "Measuring", _measure_case, case_rows, detector):
            name = outcome.case.name
            if outcome.value is None:
                status: TableRow = {"status": "failed", "lesions": None, "message": outcome.message}
            else:
                rows, flags = outcome.value
                table.rows.extend(empty_row | {"case": name} | row for row in rows)
                status = {"status": "done", "lesions": len(rows), "message": flags}
            table.cases.append({"case": name} | status)
        if staging_directory:
            _write_tables(table, staging_directory)
    return table


def _write_tables(table: LesionTable, directory: Path) -> None:
    cases = [case | {"message": redact_paths(case["message"])} for case in table.cases]
    for file_name, header, rows in (
        ("radiomics.csv", [entry["column"] for entry in table.columns], table.rows),
        ("radiomics-cases.csv", ("case", "status", "lesions", "message"), cases),
        ("radiomics-columns.csv", _DICTIONARY_COLUMNS, table.columns),
    ):
        (directory / file_name).write_bytes(encode_csv(header, rows))


def _measure_case(case: CaseRow, detector: Detector) -> tuple[list[TableRow], str]:
    """Return a case's rows and its flags, which are reported even if it has no row."""
    from .lesion_features import compute_lesion_features

    study = load_case(_drop_unused_series(case))[0]
    if study.t2 is None:
        raise InputError(f"Radiomics needs {REQUIREMENT_LABELS['t2']}.")
    lesions: list[tuple[Volume, TableRow]]
    if study.lesion is None:
        study, lesions = _detect_lesions(study, detector)
    else:
        lesions = [
            (mask, {"source": "drawn", "label": label, "name": name})
            for label, name, mask in extract_drawn_lesions(study)
        ]
        if lesions:
            study = load_required_series(study, ["diffusion"])
            study = impute_missing_t2(segment_missing_anatomy(study))
    if not lesions:
        return [], " ".join(study.flags)
    masks, identities = zip(*lesions, strict=True)
    pairs = zip(identities, compute_lesion_features(study, masks), strict=True)
    rows = [{"lesion": n, **identity, **values} for n, (identity, values) in enumerate(pairs, 1)]
    return rows, rows[0]["flags"]


def _detect_lesions(
    study: Study, detector: Detector
) -> tuple[Study, list[tuple[Volume, TableRow]]]:
    """Return the study with its masks and flags, and each detected lesion's mask and identity."""
    result = detector.detect(study)
    if (labels := result.labels) is None:
        raise InputError(f"{result.model.name} does not locate lesions, and none is drawn.")
    lesions: list[tuple[Volume, TableRow]] = []
    for label, lesion in enumerate(result.lesions, 1):
        mask = Volume(labels.array == label, labels.grid).resample_to(result.study.image.grid)
        identity = {"source": "found", "model": result.model.name, "score": lesion.score}
        lesions.append((mask.crop_to_foreground(), identity))
    return replace(result.study, flags=result.flags), lesions


def _drop_unused_series(case: CaseRow) -> CaseRow:
    """Remove the 4-D series that drawn lesions are not measured on, so that they are not read."""
    inputs = {name: value for name, value in case.inputs.items() if value is not None}
    if "lesion" not in inputs and not case.readers:
        return case
    unused = {"dwi", "dti"}.difference(select_inputs("diffusion", inputs))
    return replace(case, inputs={name: inputs[name] for name in inputs if name not in unused})
