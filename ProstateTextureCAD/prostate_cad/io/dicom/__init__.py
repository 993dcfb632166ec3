"""Readers for DICOM studies, segmentations and ultrasound. pydicom is imported on first use."""

from .browsing import (
    DynamicSeries,
    SeriesCandidate,
    list_series,
    read_dynamic_series,
    read_t2_planes,
)
from .discovery import FoundStudy, StudyIdentity, find_studies, read_identity, read_patient_key
from .metadata import build_dicom_source
from .scanning import is_dicom
from .segments import read_segments
from .selection import SelectedSeries, SeriesSelection, select_series
from .ultrasound import read_ultrasound

__all__ = [
    "DynamicSeries",
    "FoundStudy",
    "SelectedSeries",
    "SeriesCandidate",
    "SeriesSelection",
    "StudyIdentity",
    "build_dicom_source",
    "find_studies",
    "is_dicom",
    "list_series",
    "read_dynamic_series",
    "read_identity",
    "read_patient_key",
    "read_segments",
    "read_t2_planes",
    "read_ultrasound",
    "select_series",
]
