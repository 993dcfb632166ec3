import pytest

from prostate_cad.common.segment_roles import (
    get_segment_role,
    redact_segment_list,
    redact_segment_name,
)


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("gland", ["Prostate", "whole gland", "WG", "WholeGland", "Prostate_gland"]),
        ("pz", ["PZ", "Peripheral_Zone of the prostate", "peripheral"]),
        ("tz", ["TZ", "Transition zone", "central gland", "Transitional zone of prostate"]),
        ("lesion", ["Lesion 1", "PZ lesion", "tumor2", "Targets", "Prostate cancer"]),
        ("reference", ["Reference tissue", "ischioanal fossa"]),
        (None, ["no cancer", "Benign lesion", "non-cancer", "Segment_1", "Left PZ", "", None]),
        (None, ["Planning target volume", "rejected finding 2", "Normal"]),
    ],
)
def test_get_segment_role(role, names):
    assert [get_segment_role(name) for name in names] == [role] * len(names)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Lesion 2", "Lesion 2"),
        ("Testperson_Q_left_PZpl_lesion", "left PZpl lesion"),
        ("ZX99317 1951-02-03 tumour", "tumour"),
        ("lesion 3.2.51", "lesion"),
        ("山田 太郎", ""),
    ],
)
def test_redact_segment_name(name, expected):
    assert redact_segment_name(name) == expected


def test_redact_segment_list_changes_only_the_list():
    message = 'cancer is "x". Segments: "Testperson lesion", 2, "Quentin".'
    assert redact_segment_list(message) == 'cancer is "x". Segments: "lesion", 2, "…".'
