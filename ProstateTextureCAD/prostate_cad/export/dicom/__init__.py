"""Results as DICOM objects in the source T2's study, with the patient's identity."""

from __future__ import annotations

from pathlib import Path

from ...io.dicom.header import silence_pydicom
from ...pipeline.result import Result
from ...reading.assessment import assess_reading
from .encapsulated_pdf import build_encapsulated_pdf
from .images import build_parametric_map, build_segmentation
from .measurements import build_structured_report
from .overlay import build_overlay_series
from .source import SourceSeries
from .structure_set import build_structure_set
from .structures import list_structures


def write_dicom_objects(result: Result, output_directory: Path, pdf: bytes | None = None) -> None:
    """Write a result as new series of its DICOM study.

    Parameters
    ----------
    result : Result
        Of a study with a DICOM T2. It gives a Secondary Capture series in `overlay/` and, with
        maps, a SEG, a Parametric Map, a structured report and an RTSTRUCT.
    output_directory : Path
        It must exist.
    pdf : bytes, optional
        The report, to write as `report.dcm`.
    """
    with silence_pydicom():
        source = SourceSeries.from_study(result.study, assess_reading(result))
        datasets = {"report": build_encapsulated_pdf(pdf, source)} if pdf else {}
        if result.maps:
            structures = list_structures(result, source.assessment)
            segmentation = build_segmentation(result, source, structures)
            datasets |= {
                "segmentation": segmentation,
                "probability": build_parametric_map(result, source),
                "measurements": build_structured_report(result, source, structures, segmentation),
                "rtstruct": build_structure_set(result, source, structures),
            }
        (output_directory / "overlay").mkdir(exist_ok=True)
        for dataset in build_overlay_series(result, source):
            datasets[f"overlay/{dataset.InstanceNumber:04}"] = dataset
        for name, dataset in datasets.items():
            source.set_common_attributes(dataset)
            dataset.save_as(output_directory / f"{name}.dcm", enforce_file_format=True)
