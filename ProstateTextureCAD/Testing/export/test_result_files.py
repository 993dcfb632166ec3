"""A signed reading is never lost, and no study is written over another."""

import json
from dataclasses import replace
from pathlib import Path

import pypdfium2
import pytest
from pydicom import dcmread
from pydicom.uid import generate_uid

from prostate_cad import detect, load_study
from prostate_cad.export.result_files import write_result
from prostate_cad.export.versions import (
    SignedReadingError,
    StudyMismatchError,
    get_study_key,
    read_signed_reading,
)
from prostate_cad.io.loading import save_study
from prostate_cad.volume import Volume
from support.cohort import read_directory_files
from support.dicom import IDENTITY, edit_file, write_dicom_study
from support.results import add_reading, create_result, create_sphere_mask, get_small_phantom

LEFT, RIGHT, ANTERIOR = (create_sphere_mask(c, 4) for c in ((10, 10, 0), (-10, 8, 0), (0, -9, 0)))


def create_unread_result(**study_changes):
    return create_result(replace(get_small_phantom(), **study_changes), LEFT)


def create_signed_result(*lesions, result=None, **keys):
    """Return a result with a reading of `lesions`, which are (mask, category) pairs."""
    entries = [{"label": n, "pirads": category} for n, (_, category) in enumerate(lesions, 1)]
    reading = {"reader": "AB", "lesions": entries, **keys}
    return add_reading(result or create_unread_result(), reading, *(mask for mask, _ in lesions))


def read_targets(directory):
    if not (path := directory / "targets.mrk.json").exists():
        return None
    (markup,) = json.loads(path.read_text())["markups"]
    assert markup["coordinateSystem"] == "LPS"
    return {point["label"]: point["position"] for point in markup["controlPoints"]}


def read_visible_files(directory):
    files = {Path(path): content for path, content in read_directory_files(directory).items()}
    return {path: content for path, content in files.items() if not path.name.startswith(".")}


def extract_pdf_pages(content):
    pages = pypdfium2.PdfDocument(content)
    return [" ".join(page.get_textpage().get_text_range().split()) for page in pages]


def test_targets_follow_the_reading(tmp_path):
    write_result(create_unread_result(), tmp_path)
    assert read_targets(tmp_path) == {"Lesion 1 (unreviewed finding)": [11, 10, 0]}
    assert not (tmp_path / "report.pdf").exists()
    write_result(create_signed_result((RIGHT, 4), signed=False), tmp_path)
    assert list(read_targets(tmp_path)) == ["Lesion 1, PI-RADS 4 (draft)"]
    assert read_signed_reading(tmp_path) is None
    assert "Draft, not signed" in (tmp_path / "report.html").read_text("utf-8")
    write_result(create_signed_result((RIGHT, 4)), tmp_path)
    assert read_targets(tmp_path) == {"Lesion 1, PI-RADS 4": pytest.approx([-10, 8, 0], abs=0.5)}
    assert read_signed_reading(tmp_path)["version"] == 1 and not (tmp_path / "versions").exists()
    write_result(create_signed_result(), tmp_path)
    assert read_targets(tmp_path) is None


def test_unsigned_result_never_replaces_a_signed_one(tmp_path):
    write_result(create_signed_result((LEFT, 4)), tmp_path)
    expected = read_directory_files(tmp_path)
    for result in (create_unread_result(), create_signed_result((LEFT, 3), signed=False)):
        with pytest.raises(SignedReadingError):
            write_result(result, tmp_path, replace_unsigned=True)
    assert read_directory_files(tmp_path) == expected


@pytest.mark.parametrize("is_signed", [False, True])
def test_another_study_is_never_overwritten(tmp_path, is_signed):
    t2 = get_small_phantom().t2
    other = create_unread_result(t2=Volume(t2.array[..., ::-1].copy(), t2.grid))
    write_result(create_signed_result() if is_signed else create_unread_result(), tmp_path)
    expected = read_directory_files(tmp_path)
    for result in (other, create_signed_result(result=other)):
        with pytest.raises(StudyMismatchError):
            write_result(result, tmp_path, replace_unsigned=is_signed)
    assert read_directory_files(tmp_path) == expected


def test_amendment_keeps_the_old_version_and_its_lesion_numbers(tmp_path):
    first = create_signed_result((LEFT, 4), (RIGHT, 3), date="2026-03-04")
    write_result(first, tmp_path)
    first_files = read_visible_files(tmp_path)
    write_result(create_signed_result((LEFT, 4), (RIGHT, 3)), tmp_path)
    assert read_visible_files(tmp_path) == first_files

    # The left lesion is gone and the labels have moved. Number 1 must not name another lesion.
    written = write_result(create_signed_result((RIGHT, 5), (ANTERIOR, 3)), tmp_path)
    assert list(read_targets(tmp_path)) == ["Lesion 2, PI-RADS 5", "Lesion 3, PI-RADS 3"]
    assert written.study.reading.version == read_signed_reading(tmp_path)["version"] == 2
    assert read_visible_files(tmp_path / "versions/1") == first_files
    assert "amended, version 2" in extract_pdf_pages(tmp_path / "report.pdf")[0]

    write_result(first, tmp_path)
    assert list(read_targets(tmp_path)) == ["Lesion 1, PI-RADS 4", "Lesion 2, PI-RADS 3"]
    versions = [read_signed_reading(tmp_path / name) for name in ("versions/1", "versions/2", ".")]
    assert [(each["version"], each["pirads"]) for each in versions] == [(1, 4), (2, 5), (3, 4)]


def test_interrupted_amendment_loses_no_version(tmp_path, monkeypatch):
    write_result(create_signed_result((LEFT, 4)), tmp_path)
    expected, replace_path = read_visible_files(tmp_path), Path.replace

    def replace_or_interrupt(source, target):
        if target == tmp_path / "report.pdf":
            raise KeyboardInterrupt
        return replace_path(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_interrupt)
        write_result(create_signed_result((LEFT, 5)), tmp_path)
    assert not (tmp_path / "findings.json").exists()
    with pytest.raises(SignedReadingError):
        write_result(create_unread_result(), tmp_path)
    write_result(create_signed_result((LEFT, 5)), tmp_path)
    assert read_signed_reading(tmp_path)["version"] == 2
    assert read_visible_files(tmp_path / "versions/1") == expected


def test_finding_is_accepted_and_amended_from_files(tmp_path):
    inputs = save_study(replace(get_small_phantom(), lesion=None, dwi=None), tmp_path)
    out, reading_path = tmp_path / "result", tmp_path / "reading.json"
    detect(load_study(**inputs), "baseline", out=out)
    entry = {"label": 1, "t2": 2, "dwi": 3, "dce": "positive"}
    reading_path.write_text(json.dumps({"reader": "AB", "lesions": [entry]}))
    study = load_study(**inputs, lesion=f"{out}/lesions.nrrd:1", reading=reading_path)
    detect(study, "baseline", out=out)
    findings = json.loads((out / "findings.json").read_text())
    (lesion,), finding = findings["reading"]["lesions"], findings["lesions"][0]
    assert (findings["reading"]["reader"], lesion["pirads"]) == ("AB", 4)
    for key in ("volume_ml", "centroid_lps_mm", "diameter_mm", "zone", "sectors", "adc_median"):
        assert lesion[key] == finding[key]
    assert lesion["score"] == pytest.approx(finding["score"], abs=1e-3)

    amended = json.loads((out / "signed-reading.json").read_text())
    amended["lesions"][0]["dce"] = "negative"
    study = load_study(**inputs, lesion=out / "signed-lesions.nrrd", reading=amended)
    detect(study, "baseline", out=out)
    reading = read_signed_reading(out)
    assert (reading["version"], reading["pirads"]) == (2, 3)
    assert reading["lesions"][0]["volume_ml"] == lesion["volume_ml"]


@pytest.fixture
def dicom_directory(tmp_path):
    """The phantom, with instance numbers that run against the slices' order."""
    directory = write_dicom_study(get_small_phantom(), tmp_path / "study")
    for path in directory.iterdir():
        edit_file(path, InstanceNumber=200 - dcmread(path).InstanceNumber, MagneticFieldStrength=3)
    return directory


def create_dicom_result(directory):
    phantom = get_small_phantom()
    return create_result(load_study(dicom=directory, gland=phantom.gland, pz=phantom.pz), LEFT)


def test_pacs_copy_has_identity_image_number_and_prerequisites(dicom_directory, tmp_path):
    mask = create_sphere_mask((10, 10, 6), 4)
    result = create_signed_result((mask, 4), result=create_dicom_result(dicom_directory))
    write_result(result, out := tmp_path / "result")

    t2_headers = [d for d in map(dcmread, dicom_directory.iterdir()) if d.SeriesNumber == 4]
    key_image = min(t2_headers, key=lambda header: abs(header.ImagePositionPatient[2] - 6))
    pages = extract_pdf_pages(dcmread(out / "dicom/report.dcm").EncapsulatedDocument)
    assert f"series 4, image {key_image.InstanceNumber}." in pages[0]
    assert "Biparametric MRI at 3 T" in pages[0] and "Met: T2 slices ≤ 3 mm (3)" in pages[0]
    identity = [IDENTITY["PatientID"], IDENTITY["AccessionNumber"], "Testperson"]
    assert all(text in page for text in (*identity, "Study date: ") for page in pages)
    for identify in (False, True):
        write_result(result, out, identify=identify)
        texts = (extract_pdf_pages(out / "report.pdf")[0], (out / "report.html").read_text("utf-8"))
        assert {value in text for value in identity for text in texts} == {identify}
        assert read_signed_reading(out)["version"] == 1
    write_result(create_unread_result(), tmp_path / "nifti", identify=True)
    assert "Patient: not recorded" in (tmp_path / "nifti/report.html").read_text("utf-8")


def test_dicom_study_is_recognised_by_its_headers(dicom_directory, tmp_path):
    result = replace(create_dicom_result(dicom_directory), maps=None, lesions=())
    write_result(result, out := tmp_path / "result")
    assert [path.name for path in out.glob("dicom/*.dcm")] == ["report.dcm"]
    t2 = result.study.t2
    other_series = replace(result.study, t2=Volume(t2.array[..., ::-1].copy(), t2.grid))
    assert get_study_key(other_series) == get_study_key(result.study)
    write_result(replace(result, study=other_series), out)

    uid = generate_uid()
    for path in dicom_directory.iterdir():
        edit_file(path, StudyInstanceUID=uid, PatientID="other")
    with pytest.raises(StudyMismatchError):
        write_result(create_dicom_result(dicom_directory), out)
