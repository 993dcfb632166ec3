from dataclasses import replace

import pytest

from prostate_cad.common.reading import Reading
from prostate_cad.dicom_source import DicomSource, SeriesParameters
from prostate_cad.reading.technique import check_prerequisites, describe_prerequisites, get_protocol
from support.results import get_small_phantom

COMPLIANT = {
    "t2": SeriesParameters(slice_thickness_mm=3.0),
    "adc": SeriesParameters(slice_thickness_mm=4.0, b_values=(50, 800)),
    "high_b": SeriesParameters(b_values=(1400,)),
    "dce": SeriesParameters(slice_thickness_mm=3, temporal_resolution_s=15, is_fat_suppressed=True),
}


def create_study(parameters):
    return replace(get_small_phantom(), dicom=DicomSource((), {}, parameters=parameters))


@pytest.mark.parametrize(
    ("series", "changes", "expected"),
    [
        ("t2", {"slice_thickness_mm": 3.6}, "T2 slices ≤ 3 mm (3.6)"),
        ("adc", {"slice_thickness_mm": 5}, "DWI slices ≤ 4 mm (5)"),
        ("high_b", {"b_values": (1000,)}, "high b-value ≥ 1400 s/mm² (1000)"),
        ("adc", {"b_values": (0, 1400)}, "ADC from two or more b-values ≤ 1000 s/mm² (0, 1400)"),
        ("dce", {"temporal_resolution_s": 30}, "DCE temporal resolution ≤ 15 s (30)"),
        ("dce", {"is_fat_suppressed": False}, "DCE fat suppression (no)"),
    ],
)
def test_each_unmet_prerequisite_is_listed(series, changes, expected):
    study = create_study(COMPLIANT | {series: replace(COMPLIANT[series], **changes)})
    assert describe_prerequisites(study).splitlines()[0] == f"Not met: {expected}."


def test_unrecorded_value_is_neither_met_nor_unmet():
    assert [each.is_met for each in check_prerequisites(create_study(COMPLIANT))] == [True] * 7
    study = create_study({"t2": SeriesParameters()})
    assert [each.is_met for each in check_prerequisites(study)] == [None] * 4
    assert describe_prerequisites(get_small_phantom()).startswith("Not checked")


def test_protocol_follows_the_headers_unless_the_reader_states_it():
    study = create_study(COMPLIANT)
    assert get_protocol(Reading(), study) == "multiparametric"
    assert get_protocol(Reading(protocol="biparametric"), study) == "biparametric"
    assert get_protocol(Reading(), get_small_phantom()) == "biparametric"
