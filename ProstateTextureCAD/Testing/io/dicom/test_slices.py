"""Geometry, encodings and damage."""

from copy import deepcopy

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, dcmwrite, uid

from prostate_cad.common.errors import InputError
from prostate_cad.io import dicom
from prostate_cad.io.dicom.header import read_header
from prostate_cad.loading import load_required_series, load_study
from prostate_cad.volume import Volume
from support.dicom import (
    ADC,
    T2,
    assert_volumes_equal,
    build_diffusion_slices,
    build_enhanced_file,
    build_slices,
    create_dataset,
    create_noise_volume,
    edit_file,
    read_selected_series,
    write_series,
)


def read_t2(directory):
    return read_selected_series(directory).images["t2"]


def test_real_study_matches_nifti(data):
    nifti = data / "mri/ProstateX-0000"
    expected = load_study(**{n: nifti / f"{n}.nii.gz" for n in ("t2", "adc", "high_b", "dwi")})
    actual = load_required_series(load_study(dicom=data / "dicom/ProstateX-0000"), ["multi_b"])

    for name in ("t2", "adc", "high_b", "dwi"):
        image, other = getattr(actual, name), getattr(expected, name)
        np.testing.assert_array_equal(image.array, other.array)
        np.testing.assert_allclose(image.grid.affine, other.grid.affine, atol=1e-4)
    np.testing.assert_allclose(actual.output_grid.affine, expected.output_grid.affine, atol=1e-4)
    assert (actual.dwi.b_values.tolist(), actual.high_b_value, actual.age) == (
        [50, 400, 800],
        1000,
        63,
    )


def test_cached_headers_match_pydicom(data):
    element_cache = {}
    for path in sorted((data / "dicom").rglob("*.dcm"))[::4]:
        expected = dcmread(path, stop_before_pixels=True)
        elements = read_header(path, element_cache).elements
        assert elements.keys() == {*expected.file_meta.keys(), *expected.keys()}
        actual = Dataset({tag: elements[tag] for tag in expected.keys()})  # noqa: SIM118
        assert list(actual) == list(expected)


def test_real_ge_adc_matches_itk(data):
    directory = data / "dicom/QIN-PROSTATE-001"
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory / "ADC")))
    actual = read_selected_series(directory, skip={"t2"})
    assert list(actual.images) == ["adc"]
    assert_volumes_equal(actual.images["adc"], Volume.from_sitk(image))


@settings(max_examples=10)
@given(st.tuples(st.integers(-25, 25), st.integers(-25, 25), st.integers(0, 359)), st.booleans())
def test_reads_any_axial_orientation_and_slice_order(tmp_path_factory, degrees, is_upside_down):
    volume = create_noise_volume(
        degrees=np.add(degrees, (180 * is_upside_down, 0, 0)), shape=(4, 6, 8)
    )
    directory = tmp_path_factory.mktemp("turned")
    datasets = build_slices(volume, 4, **T2)
    for dataset in datasets:
        dataset.InstanceNumber = 9 - dataset.InstanceNumber
    write_series(directory, datasets)
    actual = read_t2(directory)
    np.testing.assert_array_equal(actual.array, volume.array)
    np.testing.assert_allclose(actual.grid.affine, volume.grid.affine, atol=1e-4)


def test_reads_single_slice(tmp_path):
    volume = create_noise_volume(shape=(1, 10, 12))
    write_series(tmp_path, build_slices(volume, 4, **T2))
    assert_volumes_equal(read_t2(tmp_path), volume)


@pytest.mark.parametrize("missing", [[6], [1], [3, 4, 9], range(1, 14, 2)])
def test_rejects_missing_slice(tmp_path, missing):
    paths = write_series(tmp_path, build_slices(create_noise_volume(), 4, **T2))
    for index in missing:
        paths[index].unlink()
    with pytest.raises(
        InputError, match=r"series 4 \(t2_tse_tra\).* gap of [69]\.0 mm after slice"
    ):
        read_t2(tmp_path)


@pytest.mark.parametrize("index", [0, 20, 27])
def test_rejects_missing_image_of_one_b_value(tmp_path, index):
    write_series(
        tmp_path,
        build_diffusion_slices([create_noise_volume(1), create_noise_volume(2)], [50, 800], 6),
    )[index].unlink()
    where = f"slice {index % 14 + 1} of 14 at b = {(50, 800)[index // 14]}"
    with pytest.raises(InputError, match=f"series 6 .* gap at {where}"):
        read_selected_series(tmp_path, {"t2"})


def test_ignores_exact_duplicates(tmp_path):
    t2, dwi = (
        build_slices(create_noise_volume(1), 4, **T2),
        build_diffusion_slices([create_noise_volume(2), create_noise_volume(3)], [50, 800], 6),
    )
    renamed = deepcopy([t2[5], dwi[20]])
    for dataset in renamed:
        dataset.SOPInstanceUID, dataset.InstanceNumber = uid.generate_uid(), 77
    write_series(tmp_path, t2, dwi, renamed)
    write_series(tmp_path / "copy", t2, dwi)
    actual = read_selected_series(tmp_path)
    assert_volumes_equal(actual.images["t2"], create_noise_volume(1))
    assert len(actual.source.t2_files) == 14
    np.testing.assert_array_equal(
        actual.images["dwi"].array, [create_noise_volume(2).array, create_noise_volume(3).array]
    )


def test_rejects_different_images_at_one_position(tmp_path):
    write_series(
        tmp_path,
        build_slices(create_noise_volume(1), 4, **T2),
        build_slices(create_noise_volume(2), 4, **T2)[5:6],
    )
    with pytest.raises(InputError, match=r"series 4 .* duplicated slice.* slice 6 of 14"):
        read_t2(tmp_path)


@pytest.mark.parametrize(("axis", "message"), [(0, "unevenly spaced"), (2, "shifted sideways")])
def test_rejects_displaced_slice(tmp_path, axis, message):
    volume = create_noise_volume()
    position = volume.grid.to_lps((6, 0, 0)) + volume.grid.directions[:, axis]
    edit_file(
        write_series(tmp_path, build_slices(volume, 4, **T2))[6],
        ImagePositionPatient=position.round(4).tolist(),
    )
    with pytest.raises(InputError, match=message):
        read_t2(tmp_path)


def compress_jpeg_lossless(dataset, temporary_directory):
    writer = sitk.ImageFileWriter()
    writer.SetFileName(str(temporary_directory / "encoded.dcm"))
    writer.SetUseCompression(True)
    writer.SetCompressor("JPEG")
    writer.Execute(sitk.GetImageFromArray(dataset.pixel_array))
    encoded = dcmread(temporary_directory / "encoded.dcm")
    assert encoded.file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    dataset["PixelData"] = encoded["PixelData"]
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1


@pytest.mark.parametrize("is_enhanced", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
        uid.JPEGLosslessSV1,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_reads_transfer_syntaxes_with_per_slice_slope(tmp_path, syntax, is_enhanced):
    volume, slopes = create_noise_volume(shape=(3, 32, 32)), np.array([0.5, 2, 1.25])
    volume = Volume(volume.array // 16, volume.grid)
    datasets = build_slices(volume, 4, **T2)
    for dataset, slope in zip(datasets, slopes, strict=True):
        dataset.RescaleSlope, dataset.RescaleIntercept = slope, 0
    datasets = build_enhanced_file(datasets) if is_enhanced else datasets
    for dataset in datasets:
        if syntax == uid.JPEGLosslessSV1:
            compress_jpeg_lossless(dataset, tmp_path)
        elif syntax.is_compressed:
            dataset.compress(syntax)
        else:
            dataset.file_meta.TransferSyntaxUID = syntax
    paths = write_series(tmp_path / "study", datasets)
    assert_volumes_equal(
        read_t2(tmp_path / "study"), Volume(volume.array * slopes[:, None, None], volume.grid)
    )

    paths[-1].write_bytes(paths[-1].read_bytes()[:-300])
    with pytest.raises(InputError, match=f"…{paths[-1].name[2:]} is damaged or cut short"):
        read_t2(tmp_path / "study")


def test_reads_jpeg_2000_written_by_itk(tmp_path):
    volume = create_noise_volume(shape=(3, 32, 32))
    datasets = build_slices(volume, 4, **T2)
    for dataset in datasets:
        sitk.WriteImage(sitk.GetImageFromArray(dataset.pixel_array), tmp_path / "j.dcm", True)
        encoded = dcmread(tmp_path / "j.dcm")
        dataset["PixelData"] = encoded["PixelData"]
        dataset.file_meta.TransferSyntaxUID = encoded.file_meta.TransferSyntaxUID
    assert encoded.file_meta.TransferSyntaxUID == uid.JPEG2000Lossless
    write_series(tmp_path / "study", datasets)
    assert_volumes_equal(read_t2(tmp_path / "study"), volume)


def test_reads_big_endian_and_missing_preamble(tmp_path):
    big, bare = build_slices(create_noise_volume(shape=(2, 10, 12)), 4, **T2)
    big.PixelData = big.pixel_array.byteswap().tobytes()
    big.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    dcmwrite(tmp_path / "big", big, enforce_file_format=True)
    del bare.file_meta
    dcmwrite(tmp_path / "bare", bare, implicit_vr=True, little_endian=True)
    assert_volumes_equal(read_t2(tmp_path), create_noise_volume(shape=(2, 10, 12)))


@pytest.mark.parametrize("is_implicit", [False, True])
def test_reads_files_that_state_wrong_transfer_syntax(tmp_path, is_implicit):
    volume = create_noise_volume(shape=(2, 10, 12))
    for index, dataset in enumerate(build_slices(volume, 4, **T2)):
        stated = uid.ExplicitVRLittleEndian if is_implicit else uid.ImplicitVRLittleEndian
        dataset.preamble, dataset.file_meta.TransferSyntaxUID = bytes(128), stated
        options = {"implicit_vr": is_implicit, "little_endian": True, "force_encoding": True}
        dcmwrite(tmp_path / str(index), dataset, **options)
    assert_volumes_equal(read_t2(tmp_path), volume)


def test_rejects_unsupported_compression(tmp_path):
    (dataset,) = build_slices(create_noise_volume(shape=(1, 10, 12)), 4, **T2)
    dataset.compress(uid.RLELossless)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    write_series(tmp_path, [dataset])
    with pytest.raises(InputError, match="export it uncompressed"):
        read_t2(tmp_path)


@pytest.mark.parametrize(
    "scaling",
    [
        {"RescaleSlope": 0.001, "RescaleIntercept": -0.1},
        {
            "RealWorldValueMappingSequence": [
                create_dataset(RealWorldValueSlope=0.001, RealWorldValueIntercept=-0.1)
            ]
        },
    ],
)
def test_applies_adc_rescale(tmp_path, scaling):
    write_series(tmp_path, build_slices(create_noise_volume(), 7, **ADC, **scaling))
    expected = Volume(create_noise_volume().array * 0.001 - 0.1, create_noise_volume().grid)
    assert_volumes_equal(read_selected_series(tmp_path, {"t2"}).images["adc"], expected, atol=1e-6)


def test_reports_last_slice_truncated_at_any_offset(tmp_path):
    path = write_series(tmp_path, build_slices(create_noise_volume(shape=(3, 10, 12)), 4, **T2))[-1]
    path = path.rename(tmp_path / "Testperson.MR.20240517.0004.0003.IMA")
    original = path.read_bytes()
    for length in (*range(0, len(original) - 240, 7), len(original) - 240, len(original) - 2):
        path.write_bytes(original[:length])
        if length < 132:  # nothing tells it from a stray file
            assert (
                "1 of the DICOM files could not be read" in dicom.select_series(tmp_path).notes[0]
            )
        else:
            with pytest.raises(InputError, match=r"file …0003\.IMA is damaged or cut short"):
                read_t2(tmp_path)


def test_corrupt_header_raises_or_reads_correct_voxels(tmp_path):
    volume = create_noise_volume(shape=(3, 10, 12), spacing=(20, 1, 1))
    path = write_series(tmp_path, build_slices(volume, 4, **T2))[1]
    original, rng, rejected_count = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(150):
        content = bytearray(original)
        content[rng.integers(132, len(original) - 240)] = rng.integers(256)
        path.write_bytes(content)
        try:
            actual = read_t2(tmp_path)
        except InputError:
            rejected_count += 1
        else:
            assert_volumes_equal(actual, volume)
    assert 0 < rejected_count < 150


@pytest.mark.parametrize("claim", [{"Rows": 30000, "Columns": 30000}, {"NumberOfFrames": 10**8}])
def test_rejects_oversized_file_from_header(tmp_path, claim):
    edit_file(
        write_series(tmp_path, build_slices(create_noise_volume(shape=(1, 10, 12)), 4, **T2))[0],
        **claim,
    )
    with pytest.raises(InputError, match="too large"):
        read_t2(tmp_path)


def test_rejects_oversized_series(tmp_path):
    for path in write_series(
        tmp_path, build_slices(create_noise_volume(shape=(3, 10, 12)), 4, **T2)
    ):
        edit_file(path, Rows=16000, Columns=16000)
    with pytest.raises(InputError, match="too large: 1 × 3 × 16000 × 16000"):
        read_t2(tmp_path)
