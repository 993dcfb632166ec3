"""The choice between repeated diffusion acquisitions, on synthetic patients."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from prostate_cad import detect, load_study
from prostate_cad.diagnostics import FlagCode
from prostate_cad.dicom_source import DicomSource
from prostate_cad.phantom import phantom
from prostate_cad.volume import Volume
from support.dicom import ADC, T2, build_diffusion_slices, build_slices, write_series
from support.studies import scale_volume, translate_volume


@cache
def get_phantom(cancer):
    return phantom(cancer=cancer, pixel_mm=0.8, field_mm=96)


def write_acquisition(directory, number, cancer, shift_mm=0, **adc_attributes):
    """Write the ADC as series `number` and its high-b as the next, `number` minutes after 10:00."""
    study, time = get_phantom(cancer), {"AcquisitionTime": f"10{number:02d}00"}
    adc, high_b = (translate_volume(v, (0, shift_mm, 0)) for v in (study.adc, study.high_b))
    return write_series(
        directory,
        build_slices(adc, number, **ADC | adc_attributes, **time),
        build_diffusion_slices([scale_volume(high_b, 20)], [1400], number + 1, **time),
    )


def load(directory, cancer=False, **inputs):
    study = get_phantom(cancer)
    write_series(directory, build_slices(study.t2, 4, **T2))
    return load_study(dicom=directory, gland=study.gland, pz=study.pz, **inputs)


def get_series_numbers(study):
    return [study.dicom.parameters[name].series_number for name in ("adc", "high_b")]


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        ({"shift_mm": 15}, "better image quality"),
        ({"SeriesDescription": "ADC_high"}, "b ≤ 1000"),
        ({"SeriesDescription": "ADC_high", "shift_mm": 15}, "b ≤ 1000"),
    ],
)
def test_prefers_sound_routine_acquisition_to_later_one(tmp_path, later, reason):
    write_acquisition(tmp_path, 7, False)
    write_acquisition(tmp_path, 17, True, **later)
    study = load(tmp_path)
    assert get_series_numbers(study) == [7, 8] and not study.dicom.other_acquisitions
    assert reason in study.notes[0] and "not series 17" in study.notes[0]
    assert get_series_numbers(load_study(dicom=tmp_path, adc=f"{tmp_path}:17")) == [17, 18]


@pytest.mark.parametrize(("earlier", "later"), [(True, False), (False, True), (True, True)])
def test_flags_sound_acquisitions_only_if_they_disagree(tmp_path, earlier, later):
    write_acquisition(tmp_path, 7, earlier)
    write_acquisition(tmp_path, 17, later)
    study = load(tmp_path, cancer=later)
    stored = DicomSource.from_json(json.loads(json.dumps(study.dicom.to_json())))

    result = detect(replace(study, dicom=stored))

    assert get_series_numbers(study) == [17, 18] and bool(result.lesions) == later
    flags = [flag for flag in result.flags if flag.code == FlagCode.ACQUISITIONS_DISAGREE]
    assert len(flags) == (earlier != later)
    assert all("series 17 (ADC)" in flag and "series 7 (ADC)" in flag for flag in flags)


def test_flags_fallback_from_corrupt_acquisition(tmp_path):
    path = write_acquisition(tmp_path, 7, False)[3]
    path.write_bytes(path.read_bytes()[:-100])
    write_acquisition(tmp_path, 17, False, SeriesDescription="ADC_high")
    study = load(tmp_path)
    assert get_series_numbers(study) == [17, 18]
    assert [flag.code for flag in study.flags] == [FlagCode.DIFFUSION_UNUSABLE]
    expected = Volume(np.rint(get_phantom(False).adc.array), study.adc.grid)
    np.testing.assert_array_equal(study.adc.array, expected.array)
