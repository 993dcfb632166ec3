"""The forms in which scanners and other programs store an ADC's values."""

import highdicom as hd
import numpy as np
import pytest
from pydicom.sr.codedict import codes

from prostate_cad.volume import Volume
from support.dicom import (
    ADC,
    assert_volumes_equal,
    build_slices,
    create_dataset,
    create_noise_volume,
    read_selected_series,
    write_series,
)

STORED = create_noise_volume()


def read_adc(directory, datasets):
    write_series(directory, datasets)
    return read_selected_series(directory, {"t2"}).images.get("adc")


@pytest.mark.parametrize("block", [0x14, 0x10, None], ids=["usual", "moved", "no creator"])
@pytest.mark.parametrize(("public_slope", "expected"), [(None, 1.6), (1, 1.6), (1.6, 1.6), (2, 2)])
def test_applies_philips_private_slope_once(tmp_path, block, public_slope, expected):
    public = {"RescaleSlope": public_slope, "RescaleIntercept": 0} if public_slope else {}
    datasets = build_slices(STORED, 7, "philips", **ADC, **public)
    for dataset in datasets:
        if block:
            dataset.add_new((0x2005, block), "LO", "Philips MR Imaging DD 005")
        dataset.add_new((0x2005, (block or 0x14) << 8 | 0x0A), "DS", 1.6)
    assert_volumes_equal(read_adc(tmp_path, datasets), Volume(STORED.array * expected, STORED.grid))


def test_monochrome1_keeps_stored_values(tmp_path):
    datasets = build_slices(STORED, 7, **ADC)
    for dataset in datasets:
        dataset.PhotometricInterpretation = "MONOCHROME1"
    assert_volumes_equal(read_adc(tmp_path, datasets), STORED)


def test_applies_real_world_lookup_table(tmp_path):
    table = np.sqrt(np.arange(4000.0))
    mapping = create_dataset(RealWorldValueLUTData=table.tolist())
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    datasets = build_slices(STORED, 7, **ADC, RealWorldValueMappingSequence=[mapping])
    assert_volumes_equal(read_adc(tmp_path, datasets), Volume(table[STORED.array], STORED.grid))


def build_parametric_map(dtype, quantity, description):
    is_float = np.dtype(dtype).kind == "f"
    mapping = hd.pm.RealWorldValueMapping(
        "map",
        "map",
        hd.sr.CodedConcept("mm2/s", "UCUM", "mm2/s"),
        (0.0, 1.0) if is_float else (0, 4095),
        slope=1 if is_float else 1e-6,
        intercept=0,
        quantity_definition=quantity,
    )
    pixels = (STORED.array * (1e-6 if is_float else 1)).astype(dtype)
    identifiers = (hd.UID(), 107, hd.UID(), 1, "a", "b", "c", "d", False)
    window = hd.VOILUTTransformation(window_center=1.0, window_width=2.0)
    options = {"voi_lut_transformations": [window], "series_description": description}
    return [
        hd.pm.ParametricMap(
            build_slices(STORED, 7, **ADC), pixels, *identifiers, [mapping], **options
        )
    ]


@pytest.mark.parametrize("dtype", ["u2", "f4", "f8"])
@pytest.mark.parametrize(
    ("quantity", "description"), [(codes.DCM.ApparentDiffusionCoefficient, "Map"), (None, "ADC")]
)
def test_reads_parametric_map_as_adc(tmp_path, dtype, quantity, description):
    adc = read_adc(tmp_path, build_parametric_map(dtype, quantity, description))
    assert_volumes_equal(adc, Volume(STORED.array * 1e-6, STORED.grid))


def test_ignores_parametric_map_of_other_quantity(tmp_path):
    assert (
        read_adc(tmp_path, build_parametric_map("f4", codes.DCM.Ktrans, "From ADC and DCE")) is None
    )
