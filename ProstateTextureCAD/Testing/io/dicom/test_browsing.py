"""The series list, the other T2 planes, DCE, and the metadata for the report.

The DCE is synthetic: a known enhancement, in copies of the real study's headers.
"""

import json
import shutil
from copy import deepcopy

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from pydicom.uid import generate_uid

from prostate_cad import InputError, load_study
from prostate_cad.dicom_source import DicomSource
from prostate_cad.io import dicom
from prostate_cad.volume import Volume
from support.dicom import (
    assert_volumes_equal,
    build_enhanced_file,
    create_dataset,
    set_pixels,
    write_series,
)

INTERVAL_S = 8
LESION_PERCENT = np.array([0, 0, 90, 150, 140, 120])
TISSUE_PERCENT = np.array([0, 0, 10, 30, 45, 50])
LESION_BOX = np.s_[3:5, 10:16, 8:14]


@pytest.fixture(scope="module")
def study_directory(data):
    return data / "dicom/ProstateX-0000"


def list_files(study_directory, number):
    return sorted(next(study_directory.glob(f"{number}.*")).iterdir())


def build_dce(study_directory, layout):
    """Build six time points of eight slices, stored in reverse order."""
    headers = [dcmread(path, stop_before_pixels=True) for path in list_files(study_directory, 4)]
    headers = sorted(headers, key=lambda header: header.ImagePositionPatient[2])[5:13]
    datasets, uid = [], generate_uid()
    for index, (lesion, tissue) in enumerate(zip(LESION_PERCENT, TISSUE_PERCENT, strict=True)):
        array = np.full((8, 32, 32), 100 + tissue)
        array[LESION_BOX] = 100 + lesion
        uid = generate_uid() if layout == "series per time point" else uid
        for header, pixels in zip(headers, array, strict=True):
            dataset = deepcopy(header)
            dataset.remove_private_tags()
            dataset.update({"SeriesDescription": "tfl_dyn_fast_tra", "SequenceName": "*tfl3d1"})
            dataset.update({"ScanningSequence": "GR", "EchoTime": 1.5, "RepetitionTime": 4})
            dataset.update({"SeriesInstanceUID": uid, "SOPInstanceUID": generate_uid()})
            dataset.SeriesNumber = 10 + index * (layout == "series per time point")
            dataset.InstanceNumber, dataset.PixelSpacing = 100 - len(datasets), [6, 6]
            dataset.AcquisitionTime = f"1210{index * INTERVAL_S:02d}"
            if layout == "GE trigger time":
                dataset.Manufacturer, dataset.AcquisitionTime = "GE MEDICAL SYSTEMS", "121000"
                dataset.TriggerTime = 1000 * INTERVAL_S * index
            set_pixels(dataset, pixels)
            datasets.append(dataset)
    if layout == "enhanced":
        (file,) = build_enhanced_file(datasets)
        file.EchoPulseSequence = "GRADIENT"
        for groups, dataset in zip(file.PerFrameFunctionalGroupsSequence, datasets, strict=True):
            date_time = dataset.AcquisitionDate + dataset.AcquisitionTime
            groups.FrameContentSequence = [create_dataset(FrameAcquisitionDateTime=date_time)]
        return [file]
    return datasets[::-1]


@pytest.mark.parametrize(
    "layout", ["one series", "series per time point", "GE trigger time", "enhanced"]
)
def test_recovers_synthetic_enhancement(study_directory, tmp_path, layout):
    t2_files = list_files(study_directory, 4)
    files = [*t2_files, *write_series(tmp_path, build_dce(study_directory, layout))]

    dce = dicom.read_dynamic_series(files, t2_files[0])

    assert dce.times_s.tolist() == [INTERVAL_S * index for index in range(6)]
    lesion = np.zeros(dce.grid.shape, bool)
    lesion[LESION_BOX] = True
    for mask, expected in ((lesion, LESION_PERCENT), (~lesion, TISSUE_PERCENT)):
        np.testing.assert_allclose(dce.compute_enhancement_curve(Volume(mask, dce.grid)), expected)
    np.testing.assert_array_equal(dce.compute_early_subtraction().array, np.where(lesion, 150, 30))
    with pytest.raises(InputError, match="outside the DCE"):
        dce.compute_enhancement_curve(Volume(lesion, dce.grid.crop(np.s_[50:58, 0:32, 0:32])))
    assert any("dce" in candidate.roles for candidate in dicom.list_series(files))
    parameters = load_study(dicom=files).dicom.parameters["dce"]
    is_each_time_point_scanned = layout in ("series per time point", "enhanced")
    assert parameters.temporal_resolution_s == (INTERVAL_S if is_each_time_point_scanned else None)


def test_rejects_dce_with_missing_image(study_directory, tmp_path):
    paths = write_series(tmp_path, build_dce(study_directory, "one series")[:-1])
    with pytest.raises(InputError, match=r"DCE.* is missing an image"):
        dicom.read_dynamic_series(paths, list_files(study_directory, 4)[0])


def test_sagittal_t2_matches_itk(study_directory):
    t2_file, directory = list_files(study_directory, 4)[0], list_files(study_directory, 3)[0].parent
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))
    planes = dicom.read_t2_planes(study_directory, t2_file)
    assert list(planes) == ["t2_sagittal"]
    assert_volumes_equal(planes["t2_sagittal"], Volume.from_sitk(image))
    assert dicom.read_dynamic_series(study_directory, t2_file) is None


def test_lists_series_that_load_by_their_files(study_directory, tmp_path):
    archive = shutil.make_archive(tmp_path / "study", "zip", study_directory)
    candidates = dicom.list_series(archive)
    assert [(c.number, c.image_count, c.plane, c.roles) for c in candidates] == [
        (3, 19, "sagittal", ("t2_sagittal",)),
        (4, 19, "axial", ("t2",)),
        (6, 57, "axial", ("high_b", "dwi")),
        (7, 19, "axial", ("adc",)),
        (8, 19, "axial", ("high_b",)),
    ]
    study = load_study(dicom=archive, high_b=candidates[2].files)
    assert study.high_b_value == 800 and study.dicom.parameters["adc"].series_number == 7


def test_source_has_image_numbers_and_parameters(study_directory):
    source = load_study(dicom=study_directory).dicom
    files = {"t2": list_files(study_directory, 4), "adc": list_files(study_directory, 7)}
    restored = DicomSource.from_json(json.loads(json.dumps(source.to_json())))
    assert restored == source
    for other in (restored, dicom.build_dicom_source(files)):
        assert other.t2_files == source.t2_files
        for name, paths in files.items():
            for header in (dcmread(path, stop_before_pixels=True) for path in paths):
                image = other.find_image(np.add(header.ImagePositionPatient, 1), name)
                assert image.series_number == header.SeriesNumber
                assert (image.instance_number, image.frame_number) == (header.InstanceNumber, None)
    t2 = source.parameters["t2"]
    assert (t2.field_strength_t, t2.slice_thickness_mm, t2.field_of_view_mm) == (3, 3, (192, 192))
    assert source.parameters["adc"].b_values == (50, 800)
    assert source.parameters["high_b"].b_values == (1000,)
    assert source.parameters.keys() == {"t2", "adc", "high_b", "dwi", "t2_sagittal"}


def test_restores_source_stored_by_release_0_2():
    source = DicomSource.from_json({"t2_files": ["/a/1.dcm"], "choice": {"t2": "series 4"}})
    assert (source.t2_files[0].name, source.auto_selected_inputs) == ("1.dcm", ("t2",))
    assert source.find_image((0, 0, 0)) is None
