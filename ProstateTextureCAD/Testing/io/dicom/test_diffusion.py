"""b-values and gradients as each vendor records them."""

import gzip
from importlib.resources import files

import numpy as np
import pytest
from pydicom import DataElement
from pydicom.uid import ImplicitVRLittleEndian

from prostate_cad.common.errors import InputError
from prostate_cad.io import dicom
from prostate_cad.volume import Grid, Volume
from support.dicom import (
    ADC,
    DWI,
    assert_volumes_equal,
    build_diffusion_slices,
    build_enhanced_file,
    build_slices,
    create_noise_volume,
    read_selected_series,
    write_series,
)

VENDORS = ["siemens", "ge", "philips"]
DERIVED = ["DERIVED", "SECONDARY", "PROCESSED"]
DIRECTIONS = np.array([[1, 2, 3], [3, -1, 2], [2, 3, -1], [-2, 1, 3], [3, 2, 1], [1, -3, 2]])
DIRECTIONS = DIRECTIONS / np.sqrt(14)


def read_diffusion(directory):
    return read_selected_series(directory, skip={"t2"})


def assert_series(series, seeds, b_values):
    assert series.b_values.tolist() == b_values
    for array, seed in zip(series.array, seeds, strict=True):
        assert_volumes_equal(Volume(array, series.grid), create_noise_volume(seed))


@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.parametrize("is_implicit", [False, True])
def test_sorts_unordered_and_repeated_b_values(tmp_path, vendor, is_implicit):
    datasets = build_diffusion_slices(
        list(map(create_noise_volume, range(4))), [1400, 0, 800, 800], 6, vendor
    )
    for dataset in datasets if is_implicit else ():
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    write_series(tmp_path, datasets, build_slices(create_noise_volume(9), 7, vendor, **ADC))
    actual = read_diffusion(tmp_path)
    assert_series(actual.images["dwi"], [1, 2, 3, 0], [0, 800, 800, 1400])
    assert_volumes_equal(actual.images["high_b"], create_noise_volume(0))
    assert actual.high_b_value == 1400


def test_reads_private_tags_with_unknown_vr(tmp_path):
    datasets = build_diffusion_slices(
        [create_noise_volume(0), create_noise_volume(1)], [50, 800], 6, "ge"
    )
    for dataset in datasets:
        text = "\\".join(map(str, dataset[0x0043_1039].value))
        dataset[0x0043_1039] = DataElement(0x0043_1039, "OB", text.encode())
    write_series(tmp_path, datasets)
    assert_series(read_diffusion(tmp_path).images["dwi"], [0, 1], [50, 800])


def test_splits_adc_from_enhanced_multi_frame_dwi(tmp_path):
    datasets = build_diffusion_slices(
        [create_noise_volume(0), create_noise_volume(1)], [100, 1000], 6
    ) + build_slices(create_noise_volume(2), 6, **ADC)
    write_series(tmp_path, build_enhanced_file(datasets, np.repeat([100, 1000, 1000], 14)))
    actual = read_diffusion(tmp_path)
    assert_series(actual.images["dwi"], [0, 1], [100, 1000])
    assert_volumes_equal(actual.images["adc"], create_noise_volume(2))
    assert_volumes_equal(actual.images["high_b"], create_noise_volume(1))


def test_reads_b_values_without_private_tags(tmp_path):
    names = ["*ep_b50t", "*ep_b800t"]
    write_series(
        tmp_path / "named",
        *(build_slices(create_noise_volume(i), 6, **DWI, SequenceName=names[i]) for i in (0, 1)),
    )
    assert_series(read_diffusion(tmp_path / "named").images["dwi"], [0, 1], [50, 800])

    write_series(tmp_path / "public", build_slices(create_noise_volume(0), 6, "ge", **DWI))
    write_series(
        tmp_path / "public",
        build_slices(create_noise_volume(1), 6, "ge", **DWI, DiffusionBValue=1000.0),
    )
    assert_series(read_diffusion(tmp_path / "public").images["dwi"], [0, 1], [0, 1000])

    write_series(
        tmp_path / "unknown",
        build_slices(create_noise_volume(0), 6, **DWI),
        build_slices(create_noise_volume(1), 6, first_instance_number=15, **DWI),
    )
    with pytest.raises(InputError, match=r"series 6 .* records no b-values"):
        read_diffusion(tmp_path / "unknown")


@pytest.mark.parametrize(
    ("vendor", "tag", "description", "expected"),
    [
        ("siemens", 1400, "ep2d_diff_b800_CALC_BVAL", 1400),
        ("siemens", None, "ep2d_diff_b50_800_CALC_BVAL", None),
        ("ge", 1500, "Synthetic DWI b=1500", 1500),
        ("ge", 800, "Synthetic DWI b=1500", None),
        ("philips", None, "DWI cb2000", 2000),
    ],
)
def test_reads_b_value_of_calculated_image(tmp_path, vendor, tag, description, expected):
    labels = {"SeriesDescription": description, "ImageType": DERIVED, "SequenceName": "*ep_b50_800"}
    tagged = build_diffusion_slices([create_noise_volume()], [tag or 0], 8, vendor, **labels)
    write_series(
        tmp_path, tagged if tag else build_slices(create_noise_volume(), 8, vendor, **DWI | labels)
    )
    actual = read_diffusion(tmp_path)
    assert_volumes_equal(actual.images["high_b"], create_noise_volume())
    assert actual.high_b_value == expected


def test_averages_three_directions_to_trace_image(tmp_path):
    volumes = list(map(create_noise_volume, range(4)))
    write_series(
        tmp_path,
        build_diffusion_slices(volumes, [0, 1000, 1000, 1000], 6),
        build_slices(create_noise_volume(9), 7, **ADC),
    )
    actual = read_diffusion(tmp_path)
    product = np.prod([volume.array + 1.0 for volume in volumes[1:]], axis=0)
    assert_volumes_equal(
        actual.images["high_b"], Volume(np.cbrt(product) - 1, create_noise_volume().grid), atol=0.01
    )
    assert "dti" not in actual.images
    with pytest.raises(InputError, match="under six gradient directions"):
        read_selected_series(None, overrides={"dti": f"{tmp_path}:6"})


def test_equalises_philips_scale_slopes(tmp_path):
    datasets = build_diffusion_slices(
        [create_noise_volume(0), create_noise_volume(1)], [0, 800], 6, "philips"
    )
    for index, dataset in enumerate(datasets):
        dataset.private_block(0x2005, "Philips MR Imaging DD 001").add_new(
            0x0E, "FL", 1 + index // 14
        )
    write_series(tmp_path, datasets)
    array = read_diffusion(tmp_path).images["dwi"].array
    np.testing.assert_array_equal(
        array, [create_noise_volume(0).array, create_noise_volume(1).array / 2]
    )


@pytest.mark.parametrize("vendor", VENDORS)
def test_dti_gradients_are_in_patient_space(tmp_path, vendor):
    has_trace = vendor == "philips"
    gradients = [(0, 0, 0), *DIRECTIONS, *[(0, 0, 0)] * has_trace]
    b_values = [0, *[1000] * (6 + has_trace)]
    datasets = build_diffusion_slices(
        list(map(create_noise_volume, range(len(b_values)))), b_values, 6, vendor, gradients
    )
    write_series(tmp_path, datasets, datasets[20:22])

    dti = read_diffusion(tmp_path).images["dti"]

    assert_series(dti, range(7), b_values[:7])
    # A direction and its opposite are the same measurement.
    np.testing.assert_allclose(np.abs((dti.gradients[1:] * DIRECTIONS).sum(axis=1)), 1, atol=1e-3)


def test_rejects_repeated_averages_as_dti(tmp_path):
    write_series(
        tmp_path,
        build_diffusion_slices(list(map(create_noise_volume, range(7))), [50, *[800] * 6], 6),
    )
    selected = dicom.select_series(tmp_path, {"t2"}).default_series
    assert_series(selected["dwi"].read().image, range(7), [50, *[800] * 6])
    with pytest.raises(InputError, match="under six gradient directions"):
        selected["dti"].read()


@pytest.mark.filterwarnings("ignore:The DICOM readers are highly experimental")
def test_siemens_mosaic_matches_nibabel(tmp_path):
    from nibabel.nicom import dicomwrappers

    samples = files("nibabel") / "nicom/tests/data"
    paths = [tmp_path / f"{b}.dcm" for b in (0, 1000)]
    for path in paths:
        original = gzip.decompress((samples / f"siemens_dwi_{path.name}.gz").read_bytes())
        size = 2 * 896 * 896  # the samples are blank, so they are given a pattern
        pattern = np.random.default_rng(len(path.name)).integers(0, 4000, size // 2, np.uint16)
        path.write_bytes(original[:-size] + pattern.tobytes())

    dwi = read_diffusion(tmp_path).images["dwi"]

    assert dwi.b_values.tolist() == [0, 1000]
    for array, path in zip(dwi.array, paths, strict=True):
        expected = dicomwrappers.wrapper_from_file(path)
        voxels = np.moveaxis(expected.get_data(), -1, 0)
        grid = Grid(voxels.shape, expected.affine[:, [2, 0, 1, 3]])
        assert_volumes_equal(Volume(array, dwi.grid), Volume(voxels, grid))

    paths[1].write_bytes(paths[1].read_bytes()[:-5000])
    with pytest.raises(InputError, match=r"1000\.dcm is damaged"):
        read_diffusion(tmp_path)


@pytest.mark.parametrize("image_type", [["ORIGINAL", "PRIMARY"], DERIVED])
def test_identifies_adc_by_description(tmp_path, image_type):
    labels = {"SeriesDescription": "Ax DWI with ADC", "ImageType": image_type}
    write_series(
        tmp_path,
        build_diffusion_slices(
            [create_noise_volume(0), create_noise_volume(1)], [0, 1000], 6, "ge", **labels
        ),
    )
    write_series(
        tmp_path, build_diffusion_slices([create_noise_volume(2)], [1000], 7, "ge", **labels)
    )
    actual = read_diffusion(tmp_path)
    assert_series(actual.images["dwi"], [0, 1], [0, 1000])
    assert_volumes_equal(actual.images["high_b"], create_noise_volume(1))
    assert_volumes_equal(actual.images["adc"], create_noise_volume(2))
