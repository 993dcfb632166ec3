"""What DICOM, MetaImage and NRRD headers state about the patient and the b-value."""

import pytest
import SimpleITK as sitk

from prostate_cad import InputError, load_study
from prostate_cad.diagnostics import FlagCode
from support.dicom import IDENTITY, T2, build_slices, write_series
from support.studies import create_clean_study


def write_input(directory, name, fields, suffix=".mha"):
    image = getattr(create_clean_study(), name).to_sitk()
    for key, value in fields.items():
        image.SetMetaData(key, value)
    sitk.WriteImage(image, directory / f"{name}{suffix}")
    return directory / f"{name}{suffix}"


@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nrrd"])
@pytest.mark.parametrize(
    ("text", "expected"), [("2000", 2000), ("1400.0 ", 1400), ("0", None), ("x", None)]
)
def test_reads_b_value_from_header(tmp_path, suffix, text, expected):
    path = write_input(tmp_path, "high_b", {"0018|9087": text}, suffix)
    t2 = create_clean_study().t2
    for source in (path, sitk.ReadImage(path)):
        assert load_study(t2=t2, high_b=source).high_b_value == expected
    assert load_study(t2=t2, high_b=path, high_b_value=800).high_b_value == 800


@pytest.mark.parametrize(
    ("sex", "body_part", "is_flagged"),
    [
        ("M", "PROSTATE", False),
        ("O", "PELVIS", False),
        ("", "ABDOMEN", False),
        ("M", "", False),
        ("F", "PELVIS", True),
        ("M", "BRAIN", True),
        ("", "BREAST", True),
    ],
)
def test_flags_female_patient_or_other_body_part(tmp_path, sex, body_part, is_flagged):
    t2 = create_clean_study().t2
    write_series(
        tmp_path / "dicom", build_slices(t2, 4, **T2, PatientSex=sex, BodyPartExamined=body_part)
    )
    path = write_input(tmp_path, "t2", {"0010|0040": sex or " ", "0018|0015": body_part or " "})
    for study in (load_study(dicom=tmp_path / "dicom"), load_study(t2=path)):
        assert [flag.code for flag in study.flags] == [FlagCode.NOT_PROSTATE_STUDY] * is_flagged


@pytest.mark.parametrize("name", ["adc", "gland"])
def test_rejects_file_of_other_patient(tmp_path, name):
    write_series(tmp_path / "dicom", build_slices(create_clean_study().t2, 4, **T2))
    own = {"0010|0020": IDENTITY["PatientID"]}
    for t2 in (tmp_path / "dicom", write_input(tmp_path, "t2", own)):
        assert getattr(load_study(t2=t2, **{name: write_input(tmp_path, name, own)}), name)
        with pytest.raises(InputError, match="another patient") as caught:
            load_study(t2=t2, **{name: write_input(tmp_path, name, {"0010|0020": "QW5512"})})
        assert "QW5512" not in str(caught.value)
