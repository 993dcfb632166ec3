"""Each object is read back with pydicom and the standard's own geometry, not with highdicom."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Polygon
from pydicom import dcmread
from pydicom.sr import codedict
from skimage.draw import polygon2mask

from prostate_cad.anatomy.sectors import SECTORS
from prostate_cad.api import detect
from prostate_cad.export import dicom
from prostate_cad.export.dicom.measurements import get_sector_code
from prostate_cad.export.dicom.structure_set import trace_keyhole_polygons
from prostate_cad.export.result_files import write_result
from prostate_cad.loading import load_study
from prostate_cad.volume import Grid, Volume
from support.dicom import (
    IDENTITY,
    T2,
    build_enhanced_file,
    build_slices,
    create_noise_volume,
    edit_file,
    write_dicom_study,
    write_series,
)
from support.results import add_reading, create_result, get_small_phantom

FIRST, SECOND = (f"Lesion {number} (unreviewed finding)" for number in (1, 2))
OBJECTS = ("segmentation", "probability", "measurements", "rtstruct")
# Stored upside down and rotated by a quarter, so that no axis is where the engine has it.
T2_VOLUME = create_noise_volume(shape=(5, 20, 26), degrees=(172, 6, 98))
GRID = T2_VOLUME.grid


def create_masks():
    masks = {name: np.zeros(GRID.shape, bool) for name in ("gland", "pz", "ring", "parts")}
    masks["gland"][1:, 2:19, 1:24] = masks["pz"][1:4, 13:19, 1:20] = True
    masks["ring"][2, 3:12, 2:13] = True
    masks["ring"][2, 5:10, 4:9] = masks["ring"][2, 4, 11] = False
    masks["ring"][2, 7, 6] = True  # an island in the hole
    masks["parts"][1, 14:16, 3:6] = masks["parts"][1, 16, 6] = masks["parts"][4, :2, 23:] = True
    return masks


def export_objects(directory, source, with_lesions=True, with_gland=True, reading=None):
    masks = {name: Volume(mask, GRID) for name, mask in create_masks().items()}
    write_series(directory / "study", source)
    study = load_study(dicom=directory / "study", psa=6)
    gland, pz = (masks[name].resample_to(study.t2.grid) for name in ("gland", "pz"))
    study = replace(study, gland=gland if with_gland else None, pz=pz)  # shapes, not anatomy
    lesions = [
        masks[name].resample_array(study.t2.grid) for name in ("ring", "parts")
    ] * with_lesions
    result = create_result(replace(study, automatic=("pz",)), *lesions, warnings=("Noisy — 10⁻⁶.",))
    if reading:  # the reader keeps only the second finding
        result = add_reading(result, reading, *lesions[1:][: len(reading["lesions"])])
    dicom.write_dicom_objects(result, directory, b"%PDF-" if reading else None)
    return result, {name: dcmread(directory / f"{name}.dcm") for name in OBJECTS}


def create_classic_series():
    return build_slices(T2_VOLUME, 4, **T2)


def create_mixed_enhanced_series():
    return build_enhanced_file(
        create_classic_series()
        + build_slices(T2_VOLUME, 4, **T2, ImageType=["DERIVED", "X", "PHASE"])
    )


def create_anonymised_series():
    datasets = build_slices(
        T2_VOLUME, 4, **T2, SpecificCharacterSet="GB18030", PatientName="王^小东"
    )
    for dataset in datasets:
        for keyword in ("PatientBirthDate", "AccessionNumber", "StudyID", "FrameOfReferenceUID"):
            del dataset[keyword]
    return datasets


SOURCES = {
    "classic": create_classic_series,
    "enhanced": lambda: build_enhanced_file(
        [create_classic_series()[index] for index in (3, 0, 4, 1, 2)]
    ),
    "mixed-enhanced": create_mixed_enhanced_series,
    "anonymised": create_anonymised_series,
}


@pytest.fixture(scope="module", params=SOURCES)
def exported(request, tmp_path_factory):
    directory, source = tmp_path_factory.mktemp("export"), SOURCES[request.param]()
    return directory, source, *export_objects(directory, source)


def iterate_frames(dataset):
    """Each frame's functional groups, slice of the T2, and pixels."""
    shared = dataset.SharedFunctionalGroupsSequence[0]
    cosines = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = cosines[::-1] * np.reshape(shared.PixelMeasuresSequence[0].PixelSpacing, (2, 1))
    np.testing.assert_allclose(steps.T, GRID.affine[:3, 1:3], atol=1e-5)
    frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    for groups, pixels in zip(dataset.PerFrameFunctionalGroupsSequence, frames, strict=True):
        index = GRID.to_index(np.array(groups.PlanePositionSequence[0].ImagePositionPatient))
        np.testing.assert_allclose(index, (round(index[0]), 0, 0), atol=1e-3)
        yield groups, round(index[0]), pixels


def read_segments(dataset):
    masks = {
        segment.SegmentLabel: np.zeros(GRID.shape, bool) for segment in dataset.SegmentSequence
    }
    for groups, index, pixels in iterate_frames(dataset):
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        masks[dataset.SegmentSequence[number - 1].SegmentLabel][index] = pixels
    return masks


def rasterise_structures(dataset):
    """Contours are filled one by one, as the simplest readers do."""
    masks, centres = {}, np.argwhere(np.ones(GRID.shape[1:]))
    for roi, roi_contour in zip(
        dataset.StructureSetROISequence, dataset.ROIContourSequence, strict=True
    ):
        mask = masks[roi.ROIName] = np.zeros(GRID.shape, bool)
        for contour in roi_contour.ContourSequence:
            points = GRID.to_index(
                np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3))
            )
            index = round(points[0, 0])
            np.testing.assert_allclose(points[:, 0], index, atol=1e-3)
            mask[index] |= Polygon(points[:, 1:]).contains_points(centres).reshape(GRID.shape[1:])
    return masks


def get_expected_masks(result):
    masks = create_masks()
    return {
        "Prostate": masks["gland"],
        "Peripheral zone": masks["pz"],
        "Transition zone": masks["gland"] & ~masks["pz"],
        "Assessed region": result.region.array,
        FIRST: masks["ring"],
        SECOND: masks["parts"],
    }


def read_content_values(container):
    values = {}
    for entry in container.ContentSequence:
        name = entry.ConceptNameCodeSequence[0].CodeMeaning
        if entry.ValueType == "NUM":
            values.setdefault(name, float(entry.MeasuredValueSequence[0].NumericValue))
        elif entry.ValueType == "IMAGE":
            values[name] = entry.ReferencedSOPSequence[0]
        elif entry.ValueType == "CODE":
            values[name] = entry.ConceptCodeSequence[0].CodeValue
        else:
            values[name] = entry.get("TextValue") or entry.get("UID")
    return values


def list_containers(report):
    return [entry for entry in report.ContentSequence if entry.ValueType == "CONTAINER"]


def read_measurement_groups(report):
    """Each measurement group's values by name."""
    groups = map(read_content_values, list_containers(report)[0].ContentSequence)
    return {values["Tracking Identifier"]: values for values in groups}


def read_patient_values(report):
    _, measurements, evaluations = list_containers(report)
    return read_content_values(measurements) | read_content_values(evaluations)


@pytest.mark.parametrize(
    ("name", "read_masks"), [("segmentation", read_segments), ("rtstruct", rasterise_structures)]
)
def test_exported_masks_match_input_voxels(exported, name, read_masks):
    *_, result, objects = exported
    np.testing.assert_equal(read_masks(objects[name]), get_expected_masks(result))


def test_parametric_map_matches_probability(exported):
    *_, result, objects = exported
    actual = np.full(GRID.shape, np.nan, np.float32)
    for _, index, pixels in iterate_frames(objects["probability"]):
        actual[index] = pixels
    np.testing.assert_array_equal(actual, result.probability.array)
    # dcmqi takes the frames to be in this order, and needs their anatomy.
    np.testing.assert_array_equal(objects["probability"].pixel_array, actual)
    assert objects["probability"].SharedFunctionalGroupsSequence[0].FrameAnatomySequence
    np.testing.assert_array_equal(actual > 0.5, create_masks()["ring"] | create_masks()["parts"])


def test_structured_report_measures_referenced_segments(exported):
    *_, result, objects = exported
    groups, segments = read_measurement_groups(objects["measurements"]), objects["segmentation"]
    assert objects["measurements"].ContentTemplateSequence[0].TemplateIdentifier == "1500"
    patient = read_patient_values(objects["measurements"])
    assert patient["Patient probability of significant cancer"] == 0.77
    assert patient["Prostate specific Antigen Density"] == pytest.approx(result.study.psa_density)
    assert all(s in patient["Comment"] for s in ("research use", "Unreviewed", "Noisy — 10⁻⁶."))
    assert all(each.SeriesDescription.startswith("Unreviewed") for each in objects.values())
    for name in groups:
        reference = groups[name]["Referenced Segment"]
        segment = segments.SegmentSequence[reference.ReferencedSegmentNumber - 1]
        assert reference.ReferencedSOPInstanceUID == segments.SOPInstanceUID
        assert segment.TrackingUID == groups[name]["Tracking Unique Identifier"]
        volume_ml = get_expected_masks(result)[segment.SegmentLabel].sum() * GRID.voxel_ml
        assert groups[name]["Volume"] == pytest.approx(volume_ml, 1e-4)
    assert groups[SECOND]["Lesion probability of significant cancer"] == 0.415
    assert groups[FIRST]["Apparent Diffusion Coefficient"] == 761
    codes = [
        (item.ConceptNameCodeSequence[0].CodeValue, item.get("ConceptCodeSequence", [None])[0])
        for item in list_containers(objects["measurements"])[0].ContentSequence[0].ContentSequence
    ]
    # The peripheral zone, then the left mid PZpl and left apex PZpm of CID 6304.
    sites = [value.CodeValue for name, value in codes if name == "363698007"]
    assert sites == ["279706003", "716922000", "716941002"] and "130558" in dict(codes)


def test_measurement_groups_follow_segment_order(exported):
    objects = exported[-1]
    labels = [segment.SegmentLabel for segment in objects["segmentation"].SegmentSequence]
    assert list(read_measurement_groups(objects["measurements"])) == labels
    first, *others = (
        [e.ConceptNameCodeSequence[0].CodeMeaning for e in group if e.ValueType == "NUM"]
        for group in (
            g.ContentSequence for g in list_containers(objects["measurements"])[0].ContentSequence
        )
    )
    assert all(names == first[: len(names)] for names in others)


def test_signed_export_contains_only_reader_lesions(tmp_path):
    entry = {"t2": 2, "dwi": 3, "dce": "positive", "zone": "PZ", "epe": "none"}
    reading = {"reader": "Ærø\\李", "impression": "One lesion.\nNo more.", "lesions": [entry]}
    result, objects = export_objects(tmp_path, create_classic_series(), reading=reading)
    expected = dict(list(get_expected_masks(result).items())[:3])
    expected["Lesion 1, PI-RADS 4"] = create_masks()["parts"]
    np.testing.assert_equal(read_segments(objects["segmentation"]), expected)
    np.testing.assert_equal(rasterise_structures(objects["rtstruct"]), expected)
    group = read_measurement_groups(objects["measurements"])["Lesion 1, PI-RADS 4"]
    assert {name.split()[1]: code for name, code in group.items() if "Category" in name} == {
        "Lesion": "RID50299",
        "T2WI": "RID50303",
        "DWI": "RID50316",
        "DCE": "RID50321",
    }
    patient = read_patient_values(objects["measurements"])
    assert patient["PI-RADS Overall Assessment Category"] == "RID50292"
    assert patient["Impression"] == "One lesion.\r\nNo more."
    assert not any("probability" in name for name in (*patient, *group))
    printed = dcmread(tmp_path / "report.dcm")
    assert printed.EncapsulatedDocument[: printed.EncapsulatedDocumentLength] == b"%PDF-"
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID"):
        assert printed[keyword] == objects["segmentation"][keyword]
    assert not list_validator_errors(tmp_path)


def test_negative_reading_exports_no_lesion(tmp_path):
    _, objects = export_objects(
        tmp_path, create_classic_series(), reading={"reader": "AB", "lesions": []}
    )
    anatomy = ["Prostate", "Peripheral zone", "Transition zone"]
    assert list(read_segments(objects["segmentation"])) == anatomy
    assert list(rasterise_structures(objects["rtstruct"])) == anatomy
    assert read_patient_values(objects["measurements"])["Number of lesions"] == 0


def test_failed_dicom_export_preserves_other_files_and_warns(tmp_path, monkeypatch):
    result, _ = export_objects(
        tmp_path, create_classic_series(), reading={"reader": "AB", "lesions": []}
    )

    def raise_value_error(*_):
        raise ValueError("Testperson")

    monkeypatch.setattr(dicom, "build_structure_set", raise_value_error)
    out = tmp_path / "out"
    assert "export failed" in write_result(result, out).warnings[-1]
    assert (out / "probability.nrrd").exists() and (out / "report.pdf").exists()
    assert not (out / "dicom").exists()
    for text in ((out / name).read_text("utf-8") for name in ("findings.json", "report.html")):
        assert "export failed" in text and "Testperson" not in text


def test_objects_reference_source_study(exported):
    _, source, _, objects = exported
    instances = {dataset.SOPInstanceUID for dataset in source}
    for dataset in objects.values():
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID"):
            assert dataset[keyword].value == source[0][keyword].value
        referenced = {e.value for e in dataset.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
        assert instances <= referenced
    frame_uids = {dataset.get("FrameOfReferenceUID") for dataset in (*objects.values(), *source)}
    assert len(frame_uids - {None}) == 1
    algorithm_types = [
        segment.SegmentAlgorithmType for segment in objects["segmentation"].SegmentSequence
    ]
    assert algorithm_types[1:4] == ["AUTOMATIC", "MANUAL", "AUTOMATIC"]


def test_frames_and_contours_reference_their_source_slice(tmp_path):
    source = create_classic_series()
    _, objects = export_objects(tmp_path, source)
    for name in ("segmentation", "probability"):
        for groups, index, _ in iterate_frames(objects[name]):
            reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
            assert reference.ReferencedSOPInstanceUID == source[index].SOPInstanceUID
    for contour in objects["rtstruct"].ROIContourSequence[0].ContourSequence:
        index = round(GRID.to_index(np.array(contour.ContourData[:3]))[0])
        assert (
            contour.ContourImageSequence[0].ReferencedSOPInstanceUID == source[index].SOPInstanceUID
        )


def list_validator_errors(directory):
    if not shutil.which("dciodvfy"):
        pytest.skip("dciodvfy (dicom3tools) is not installed")
    runs = [subprocess.run(["dciodvfy", p], capture_output=True) for p in directory.glob("*.dcm")]
    lines = b"".join(run.stderr for run in runs).decode(errors="replace").splitlines()
    assert {"Segmentation", "ParametricMap", "Comprehensive3DSR", "RTStructureSet"} <= set(lines)
    return [line for line in lines if "Error" in line]


def test_dciodvfy_finds_no_error(exported):
    assert not list_validator_errors(exported[0])


def test_export_without_lesions_or_gland(tmp_path):
    _, objects = export_objects(
        tmp_path, create_classic_series(), with_lesions=False, with_gland=False
    )
    expected = dict.fromkeys(("Peripheral zone", "Assessed region"), create_masks()["pz"])
    np.testing.assert_equal(read_segments(objects["segmentation"]), expected)
    np.testing.assert_equal(rasterise_structures(objects["rtstruct"]), expected)
    assert read_patient_values(objects["measurements"])["Number of lesions"] == 0
    assert not list_validator_errors(tmp_path)


@settings(max_examples=60)
@given(arrays(bool, (9, 10)))
def test_polygons_rasterise_to_input_mask(pattern):
    for mask in (pattern, ~pattern):
        filled = [polygon2mask(mask.shape, polygon) for polygon in trace_keyhole_polygons(mask)]
        np.testing.assert_array_equal(sum(filled, np.zeros(mask.shape)), mask)


def test_only_dicom_objects_contain_identity(tmp_path):
    phantom = get_small_phantom()
    grid = phantom.t2.grid
    rotated_grid = Grid(
        grid.shape, grid.affine @ [[1, 0, 0, 0], [0, -1, 0, 79], [0, 0, -1, 79], [0, 0, 0, 1]]
    )
    directory = write_dicom_study(phantom, tmp_path / "Testperson", rotated_grid)
    for path in directory.iterdir():
        edit_file(path, SeriesDescription=f"{dcmread(path).SeriesDescription} Quentin")
    out = tmp_path / "out"

    result = detect(
        load_study(dicom=directory, gland=phantom.gland, pz=phantom.pz), "baseline", out=out
    )

    assert "series 4 (t2_tse_tra)" in (out / "report.html").read_text("utf-8")
    assert json.loads((out / "findings.json").read_text())["lesions"][0]["centroid_lps_mm"][0] > 5
    identifiers = [text.encode() for text in (*IDENTITY.values(), "Testperson", "Quentin")]
    for path in (path for path in out.rglob("*") if path.is_file()):
        assert any(identifier in path.read_bytes() for identifier in identifiers) == (
            path.suffix == ".dcm"
        )

    # Exports are filed with their study: they must neither be taken for images nor lose anything.
    segments = shutil.copytree(out / "dicom", directory / "results") / "segmentation.dcm"
    reloaded = load_study(
        dicom=directory, gland=segments, pz=segments, lesion=f"{segments}:{FIRST}"
    )
    np.testing.assert_array_equal(reloaded.gland.array, phantom.gland.array)
    np.testing.assert_array_equal(reloaded.pz.array, phantom.pz.array)
    np.testing.assert_array_equal(
        reloaded.lesion.resample_array(rotated_grid), result.labels.array == 1
    )


def test_real_dicom_study_matches_nifti_and_validates(data, tmp_path):
    nifti = {
        n: data / f"mri/ProstateX-0000/{n}.nii.gz" for n in ("t2", "adc", "high_b", "gland", "pz")
    }
    study = load_study(dicom=data / "dicom/ProstateX-0000", gland=nifti["gland"], pz=nifti["pz"])
    expected = detect(load_study(**nifti, high_b_value=1000, age=study.age))

    actual = detect(study, out=tmp_path)

    # NIfTI rounds the geometry to single precision, which can tip a voxel at the mask's edge.
    inside = expected.region.array
    maps = [each.probability.array[inside] for each in (actual, expected)]
    assert np.corrcoef(maps)[0, 1] > 0.999
    assert actual.patient_score == pytest.approx(expected.patient_score, abs=0.005)
    assert [each.sectors for each in actual.lesions] == [each.sectors for each in expected.lesions]
    assert not list_validator_errors(tmp_path / "dicom")


def test_each_sector_has_its_own_code_in_cid_6304():
    meanings = {name: get_sector_code(name).meaning.lower() for name in SECTORS}
    assert {get_sector_code(name) for name in SECTORS} == set(
        codedict.codes.cid6304.concepts.values()
    )
    terms = {"base": "basal", "mid": "middle", "apex": "apical", "CZ": "central", "AFS": "stroma"}
    terms |= {"PZa": "anterior", "PZpl": "posterolateral", "PZpm": "posteromedial"}
    terms |= {"TZa": "anterior", "TZp": "posterior"}
    for name in set(SECTORS) - {"membranous urethra"}:
        tokens = [word for word in name.split() if not (word == "base" and "CZ" in name)]
        assert all(terms.get(word, word) in meanings[name] for word in tokens)
        assert ("peripheral" in meanings[name]) == ("PZ" in name)


def test_private_scheme_is_declared(exported):
    for dataset in exported[-1].values():
        (scheme,) = dataset.CodingSchemeIdentificationSequence
        designators = {e.value for e in dataset.iterall() if e.keyword == "CodingSchemeDesignator"}
        assert {name for name in designators if name[:2] == "99"} == {scheme.CodingSchemeDesignator}


def test_orientation_is_copied_verbatim(tmp_path):
    source = create_classic_series()
    expected = [f"{float(value):.13f}" for value in source[0].ImageOrientationPatient]
    for dataset in source:
        dataset.ImageOrientationPatient = expected
    _, objects = export_objects(tmp_path, source)
    for name in ("segmentation", "probability"):
        (plane,) = objects[name].SharedFunctionalGroupsSequence[0].PlaneOrientationSequence
        assert list(map(str, plane.ImageOrientationPatient)) == expected
