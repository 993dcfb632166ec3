"""The PDF report as a DICOM object, for a PACS."""

from __future__ import annotations

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage, ExplicitVRLittleEndian

from .source import SourceSeries
from .source_headers import create_item

_REPORT = hd.sr.CodedConcept("18748-4", "LN", "Diagnostic Imaging Report")


def build_encapsulated_pdf(pdf: bytes, source: SourceSeries) -> Dataset:
    """Build an Encapsulated PDF (PS3.3 A.45.1) in the T2's study."""
    series = source.create_series_arguments(5, "report")
    dataset = source.create_dataset(series, EncapsulatedPDFStorage, "DOC", ExplicitVRLittleEndian)
    dataset.update(
        create_item(
            ConversionType="WSD",
            ContentDate=dataset.InstanceCreationDate,
            ContentTime=dataset.InstanceCreationTime,
            AcquisitionDateTime="",
            BurnedInAnnotation="YES",  # every page prints the patient's identity
            DocumentTitle=series["series_description"],
            ConceptNameCodeSequence=[_REPORT],
            VerificationFlag="UNVERIFIED",
            MIMETypeOfEncapsulatedDocument="application/pdf",
            EncapsulatedDocument=pdf + b"\0" * (len(pdf) % 2),
            EncapsulatedDocumentLength=len(pdf),
        )
    )
    return dataset
