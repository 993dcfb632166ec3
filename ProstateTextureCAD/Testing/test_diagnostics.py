"""Flags keep their code, and a result's status follows from typed state alone."""

import json
import pickle
import re
from dataclasses import replace
from pathlib import Path

import pytest

from prostate_cad import detect
from prostate_cad.diagnostics import Coverage, Flag, FlagCode, ResultStatus
from support.studies import create_clean_study

FLAG = Flag(FlagCode.LOW_SNR, "Any sentence.")


@pytest.fixture(scope="module")
def result():
    return detect(create_clean_study(), "baseline")


def test_flag_code_survives_pickle_and_json():
    restored = Flag.from_json(json.loads(json.dumps(FLAG.to_json())))
    for flag in (restored, pickle.loads(pickle.dumps(FLAG))):
        assert (flag.code, flag) == (FlagCode.LOW_SNR, "Any sentence.")
    assert Flag.from_json("Stored without a code.").code == FlagCode.UNSPECIFIED


def test_manual_lists_exactly_the_flag_codes():
    page = (Path(__file__).parents[2] / "docs/flags.md").read_text("utf-8")
    assert set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE)) == set(FlagCode)


@pytest.mark.parametrize(
    "change",
    [
        {"flags": (FLAG,)},
        {"patient_score": 0.5},
        {"coverage": Coverage("pz")},
        {"coverage": Coverage("patient")},
        {"coverage": Coverage(fraction=0.9)},
        {"coverage": Coverage(is_truncated=True)},
    ],
)
def test_clear_status_needs_complete_coverage_and_no_doubt(result, change):
    clear = replace(result, lesions=(), flags=(), patient_score=0.05, coverage=Coverage())
    assert clear.status == ResultStatus.CLEAR
    assert replace(clear, **change).status == ResultStatus.INDETERMINATE
    assert replace(result, **change).status == ResultStatus.SUSPICIOUS
