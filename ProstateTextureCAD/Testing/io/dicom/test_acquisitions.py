"""Pairing and ranking diffusion acquisitions from their headers."""

import numpy as np
import pytest

from prostate_cad.io import dicom
from prostate_cad.volume import Volume
from support.dicom import (
    ADC,
    T2,
    build_diffusion_slices,
    build_slices,
    create_noise_volume,
    read_selected_series,
    write_series,
)
from support.studies import translate_volume

CALCULATED = {"ImageType": ["DERIVED", "PRIMARY", "CALC_BVALUE"]}


def create_volume(seed=0, shift_mm=0):
    return translate_volume(create_noise_volume(seed), (0, shift_mm, 0))


def build_acquisition(numbers, time, b_values=(50, 800), high_b=1400, shift_mm=0, **adc):
    """Build a multi-b series, its ADC and its calculated high-b. A number of None omits one."""
    dwi_number, adc_number, high_b_number = numbers
    volumes = [create_volume(seed, shift_mm) for seed in range(len(b_values))]
    series = []
    if dwi_number:
        series += build_diffusion_slices(volumes, b_values, dwi_number, AcquisitionTime=time)
    if adc_number:
        series += build_slices(volumes[0], adc_number, **ADC | adc, AcquisitionTime=time)
    if high_b_number:
        attributes = CALCULATED | {"AcquisitionTime": time}
        series += build_diffusion_slices(volumes[:1], [high_b], high_b_number, **attributes)
    return series


def list_acquisitions(directory, **overrides):
    overrides = {name: f"{directory}:{number}" for name, number in overrides.items()}
    return [
        {name: series.stack.series_number for name, series in acquisition.series.items()}
        for acquisition in dicom.select_series(directory, {"t2"}, overrides).acquisitions
    ]


@pytest.mark.parametrize("shift_mm", [0, 15])
@pytest.mark.parametrize("times", [("100000", "101000"), ("", "")], ids=["timed", "anonymised"])
@pytest.mark.parametrize(
    "evidence",
    [
        {"SeriesDescription": "ep2d_diff_ADC_high"},
        {"SequenceName": "*ep_b800_2000"},
        {"SeriesDescription": "ADC b0_1500"},
        {"b_values": (50, 2000)},
    ],
    ids=["name", "sequence name", "named b-values", "source"],
)
def test_prefers_low_b_adc_with_its_own_high_b(tmp_path, evidence, times, shift_mm):
    write_series(
        tmp_path,
        build_acquisition((6, 7, 8), times[0], high_b=1000),
        build_acquisition((9, 10, 11), times[1], shift_mm=shift_mm, **evidence),
    )
    first, second = list_acquisitions(tmp_path)
    assert first == {"adc": 7, "high_b": 8, "dwi": 6}
    assert second == {"adc": 10, "high_b": 11, "dwi": 9}
    assert list_acquisitions(tmp_path, adc=10) == [{"high_b": 11, "dwi": 9}]
    assert list_acquisitions(tmp_path, adc=7) == [{"high_b": 8, "dwi": 6}]
    assert list_acquisitions(tmp_path, high_b=11) == [{"adc": 10, "dwi": 9}]


def test_does_not_borrow_high_b_of_other_adc(tmp_path):
    write_series(
        tmp_path,
        build_acquisition((None, 7, 8), "100000"),
        build_acquisition((None, 10, None), "101000"),
    )
    assert list_acquisitions(tmp_path) == [{"adc": 7, "high_b": 8}, {"adc": 10}]


def test_pairs_by_hundreds_of_series_number_without_times(tmp_path):
    write_series(
        tmp_path, build_acquisition((5, 550, 501), ""), build_acquisition((6, 650, 601), "")
    )
    assert list_acquisitions(tmp_path) == [
        {"adc": 650, "high_b": 601, "dwi": 6},
        {"adc": 550, "high_b": 501, "dwi": 5},
    ]


def test_pairs_by_series_number_if_adcs_are_dated_by_computation(tmp_path):
    write_series(
        tmp_path,
        build_acquisition((6, None, 8), "100000"),
        build_acquisition((9, None, 11), "101000"),
        build_acquisition((None, 7, None), "103000"),
        build_acquisition((None, 10, None), "103100"),
    )
    assert list_acquisitions(tmp_path) == [
        {"adc": 10, "high_b": 11, "dwi": 9},
        {"adc": 7, "high_b": 8, "dwi": 6},
    ]


def test_two_adcs_of_one_acquisition_share_its_high_b(tmp_path):
    write_series(
        tmp_path,
        build_acquisition((6, 7, 9), "100000", (50, 800, 1500), SeriesDescription="ADC_low"),
        build_acquisition((None, 8, None), "100000", SeriesDescription="ADC"),
    )
    assert list_acquisitions(tmp_path)[0] == {"adc": 7, "high_b": 9, "dwi": 6}


@pytest.mark.parametrize(("shift_mm", "expected"), [(0, 12), (15, 6)])
def test_uses_separate_high_b_acquisition_only_with_same_slices(tmp_path, shift_mm, expected):
    separate = [create_volume(5, shift_mm)]
    write_series(
        tmp_path,
        build_acquisition((6, 7, None), "100000"),
        build_diffusion_slices(separate, [1400], 12, AcquisitionTime="100500"),
    )
    assert list_acquisitions(tmp_path) == [{"adc": 7, "high_b": expected, "dwi": 6}]


@pytest.mark.parametrize("vendor", ["siemens", "ge", "philips"])
@pytest.mark.parametrize("groups", [[[50], [400], [800]], [[50, 400], [800]], [[800], [0], [400]]])
def test_merges_series_of_each_b_value(tmp_path, vendor, groups):
    for number, b_values in enumerate(groups, 11):
        volumes = [create_volume(b) for b in b_values]
        series = build_diffusion_slices(
            volumes, b_values, number, vendor, SeriesDescription="DWI b800"
        )
        write_series(tmp_path, series)
    b_values = sorted(b for group in groups for b in group)
    for arguments in ((tmp_path, {"t2"}), (None, (), {"dwi": tmp_path})):
        dwi = read_selected_series(*arguments).images["dwi"]
        assert dwi.b_values.tolist() == b_values
        np.testing.assert_array_equal(dwi.array, [create_volume(b).array for b in b_values])


def test_does_not_merge_series_with_different_echo_times(tmp_path):
    write_series(
        tmp_path,
        build_diffusion_slices([create_volume(1)], [50], 11, EchoTime=60),
        build_diffusion_slices([create_volume(2)], [800], 12, EchoTime=80),
    )
    assert list_acquisitions(tmp_path) == [{"high_b": 12}]


@pytest.mark.parametrize(
    "attributes",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "LOCALIZER"]},
        {"EchoTime": 30},
        {"ScanningSequence": "GR", "EchoTime": 4},
    ],
)
@pytest.mark.parametrize("degrees", [(0, 90, 0), (0, 0, 0)], ids=["sagittal", "axial"])
def test_ignores_localisers_at_start_of_series(tmp_path, attributes, degrees):
    localiser = create_noise_volume(shape=(2, 8, 8), degrees=degrees)
    for number, labels in ((4, T2), (7, ADC)):
        write_series(
            tmp_path / f"{number}a", build_slices(localiser, number, **labels | attributes)
        )
        write_series(tmp_path / f"{number}b", build_slices(create_volume(number), number, **labels))
    single_shot = T2 | {"SeriesDescription": "t2_haste_tra"}
    write_series(tmp_path / "9", build_slices(create_volume(9), 9, **single_shot))
    images = read_selected_series(tmp_path).images
    named = read_selected_series(None, overrides={"t2": f"{tmp_path}:4"}).images["t2"]
    for actual, seed in ((images["t2"], 4), (images["adc"], 7), (named, 4)):
        assert isinstance(actual, Volume)
        np.testing.assert_array_equal(actual.array, create_volume(seed).array)
