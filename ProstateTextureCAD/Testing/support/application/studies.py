"""Shared cases as a scanner would export them, under made-up patient IDs and dates."""

from dataclasses import replace

import numpy as np
from pydicom.uid import generate_uid

from prostate_cad import load_study
from support import dicom


def save_visit(case, directory, patient_id, date="20210301", noise=0):
    """Write a case's images as one DICOM study of a patient. Any `noise` makes it another T2."""
    study = load_study(**{name: case / f"{name}.nii.gz" for name in ("t2", "adc", "high_b")})
    added = np.random.default_rng(0).integers(noise + 1, size=study.t2.array.shape, dtype=np.uint8)
    own = {"PatientID": patient_id, "StudyDate": date, "StudyInstanceUID": generate_uid()}
    dicom.write_series(
        directory,
        dicom.build_slices(replace(study.t2, array=study.t2.array + added), 4, **dicom.T2 | own),
        dicom.build_slices(study.adc, 7, **dicom.ADC | own),
        dicom.build_diffusion_slices([study.high_b], [1400], 8, **own),
    )
    return directory
