from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prostate_cad.study import INPUTS
from ProstateTextureCADLib.errors import InputError
from ProstateTextureCADLib.panel.numbers import parse_number

PSA = asdict(INPUTS["psa"])


@given(st.integers(1, 999_999), st.sampled_from(".,"), st.sampled_from(["", " ", " ng/mL"]))
def test_decimal_point_and_comma_give_same_value(hundredths, separator, suffix):
    text = f"{hundredths // 100}{separator}{hundredths % 100:02}{suffix}"
    assert parse_number(text, PSA) == pytest.approx(hundredths / 100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,200", "ambiguous: type 1.200 or 1200"),
        ("7 5", "not a number"),
        ("nan", "not a number"),
        ("-3", "not a number"),
        ("ng/ml", "not a number"),
        ("0", "outside the range"),
        ("99999", "outside the range"),
    ],
)
def test_invalid_text_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        parse_number(text, PSA)


def test_blank_text_is_unset():
    assert parse_number(" ", PSA) is None
