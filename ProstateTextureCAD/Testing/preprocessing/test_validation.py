import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from prostate_cad import InputError, load_study
from prostate_cad.diagnostics import FlagCode
from prostate_cad.io.volumes import read_volume
from prostate_cad.preprocessing.t2_imputation import impute_missing_t2
from prostate_cad.preprocessing.validation import validate_adc_contrast
from prostate_cad.study import DiffusionSeries
from prostate_cad.volume import Grid, Volume
from support.studies import (
    create_clean_study,
    get_study_inputs,
    load_real_inputs,
    save_volume,
    scale_volume,
    translate_volume,
)


@pytest.mark.parametrize("factor", [1, 1e-3, 1e-6, 1e-12])
def test_converts_adc_units(factor):
    study = load_study(
        **get_study_inputs(create_clean_study(), adc=scale_volume(create_clean_study().adc, factor))
    )
    assert np.allclose(study.adc.array, create_clean_study().adc.array, rtol=1e-5)


def test_rejects_misassigned_images():
    study = create_clean_study()
    invalid_inputs = [
        ("look swapped", {"adc": study.high_b, "high_b": study.adc}),
        ("look swapped", {"adc": scale_volume(study.high_b, 60), "high_b": study.adc}),
        ("look swapped", {"t2": study.adc, "adc": scale_volume(study.t2, 3)}),
        ("same image as the T2", {"adc": study.t2}),
        ("same image as the ADC", {"high_b": study.adc}),
        ("not an ADC map", {"adc": scale_volume(study.adc, 0.1)}),
        ("misses the T2", {"adc": translate_volume(study.adc, (0, 0, 150))}),
        ("is blank", {"high_b": scale_volume(study.high_b, 0)}),
        ("PSA is nan", {"psa": float("nan")}),
        ("b-value is 1.4", {"high_b_value": 1.4}),
    ]
    for cause, changes in invalid_inputs:
        with pytest.raises(InputError, match=cause):
            load_study(**get_study_inputs(study, **changes))


def test_detects_real_swapped_pairs_at_any_scale(data):
    with (data / "mri" / "cases.csv").open() as table:
        names = [row["case"] for row in csv.DictReader(table)]
    for name in names:
        inputs = load_real_inputs(data, name)
        adc, high_b = inputs["adc"], inputs["high_b"]
        inside = Volume(inputs["gland"].array > 0, inputs["gland"].grid).resample_array(high_b.grid)
        high_b = scale_volume(high_b, 1200 / np.median(high_b.array[inside]))
        assert load_study(**inputs | {"high_b": high_b}).adc
        assert load_study(**inputs | {"high_b": high_b, "gland": None}).adc
        with pytest.raises(InputError, match="swapped"):
            load_study(**inputs | {"adc": high_b, "high_b": adc})


@pytest.mark.parametrize(
    ("spacing", "plane"), [((0.5, 0.5, 3), "sagittal"), ((0.5, 3, 0.5), "coronal")]
)
def test_rejects_non_axial_t2(tmp_path, spacing, plane):
    t2 = Volume(
        create_clean_study().t2.array,
        Grid.create_axial(create_clean_study().t2.grid.shape, spacing),
    )
    with pytest.raises(InputError, match=f"t2.nrrd is a {plane} image"):
        load_study(t2=save_volume(t2, tmp_path / "t2.nrrd"))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "I;16"])
def test_reads_raster_ultrasound(tmp_path, mode):
    grey = np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / "a.png")
    study = load_study(ultrasound=tmp_path / "a.png", pixel_mm=0.2)
    assert np.array_equal(study.ultrasound.array[0], grey)
    assert study.ultrasound.grid.spacing_mm[1:] == pytest.approx(0.2)
    with pytest.raises(InputError, match="pixel size"):
        load_study(ultrasound=tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:600])
    with pytest.raises(InputError, match=r"b\.png cannot be read"):
        load_study(ultrasound=tmp_path / "b.png", pixel_mm=0.2)


def test_converts_ras_points_to_lps(tmp_path):
    points = [{"position": [n, 2, 3]} for n in range(6)]
    path = tmp_path / "p.mrk.json"
    path.write_text(json.dumps({"markups": [{"coordinateSystem": "RAS", "controlPoints": points}]}))
    assert load_study(t2=create_clean_study().t2, points=path).points_lps_mm[5].tolist() == [
        -5,
        -2,
        3,
    ]
    path.write_text(json.dumps({"markups": [{"controlPoints": points[:5]}]}))
    with pytest.raises(InputError, match="six points"):
        load_study(t2=create_clean_study().t2, points=path)


@pytest.mark.parametrize("width", [1, 7])
def test_imputes_only_invalid_t2_voxels(width):
    study = create_clean_study()
    z, y, x = np.rint(np.argwhere(study.gland.array).mean(axis=0)).astype(int)
    even = study.t2.array.copy()
    even[z - 2 : z + 3, y - 3 : y + 10, x - 3 : x + 10] = 123
    holed = even.copy()
    holed[z, y : y + width, x : x + width] = 0
    filled = impute_missing_t2(replace(study, t2=Volume(holed, study.t2.grid))).t2.array
    np.testing.assert_array_equal(filled[study.gland.array], even[study.gland.array])


@pytest.mark.parametrize("factor", [0.6, 2.2])
def test_keeps_adc_on_any_scanners_scale(factor):
    adc = scale_volume(create_clean_study().adc, factor)
    study = load_study(**get_study_inputs(create_clean_study(), adc=adc))
    np.testing.assert_array_equal(study.adc.array, adc.array)


@pytest.mark.parametrize("case", ["PICAI-10015_1000015", "PICAI-11463_1001487"])
def test_accepts_real_philips_adc_as_measured(data, case):
    paths = {n: data / "picai" / case / f"{n}.nii.gz" for n in ("t2", "adc", "high_b", "gland")}
    study = load_study(**paths)
    for candidate in (study, replace(study, high_b=None)):
        validate_adc_contrast(candidate, None)
    np.testing.assert_array_equal(
        study.adc.array, read_volume(paths["adc"]).reorient_to_lps().array
    )


@pytest.mark.parametrize("has_high_b", [False, True])
def test_rejects_exponential_adc(has_high_b):
    study = create_clean_study()
    exponential = Volume(4095 * np.exp(-8e-4 * study.adc.array), study.adc.grid)
    study = replace(study, adc=exponential, high_b=study.high_b if has_high_b else None)
    with pytest.raises(InputError, match="exponential ADC"):
        validate_adc_contrast(study, None)


@pytest.mark.parametrize(
    "normalise",
    [
        lambda adc: adc / adc.max(),
        lambda adc: adc / np.percentile(adc, 99),
        lambda adc: 255 * adc / adc.max(),
        lambda adc: 1000 * adc / adc.max(),
        lambda adc: 2 * adc / adc.max() - 1,
        lambda adc: (adc - adc.mean()) / adc.std(),
        lambda adc: (adc - adc[adc > 0].mean()) / adc[adc > 0].std() * (adc > 0),
    ],
    ids=["0-1", "percentile", "0-255", "0-1000", "±1", "z-score", "foreground z-score"],
)
def test_rejects_normalised_adc(data, normalise):
    inputs = load_real_inputs(data, "ProstateX-0000")
    adc = Volume(normalise(inputs["adc"].array.astype(float)), inputs["adc"].grid)
    with pytest.raises(InputError, match="normalis"):
        load_study(t2=inputs["t2"], adc=adc)


def test_accepts_negative_noise_and_padding_in_adc():
    study = create_clean_study()
    array = study.adc.array / 1000
    array[:, :16] = np.random.default_rng(0).normal(0, 1, array[:, :16].shape)
    array[:, -16:] = -10
    adc = load_study(t2=study.t2, adc=Volume(array, study.adc.grid)).adc
    np.testing.assert_allclose(adc.array, np.maximum(1000 * array, 0), rtol=1e-5)


@pytest.mark.parametrize("is_exponential", [False, True])
@pytest.mark.parametrize(("index", "b_value", "gain"), [(3, 800, 20), (0, 0, 1), (2, 1400, 200)])
def test_removes_adc_volume_from_dwi(data, is_exponential, index, b_value, gain):
    directory = data / "mri/ProstateX-0000"
    study = load_study(**{name: directory / f"{name}.nii.gz" for name in ("t2", "adc", "dwi")})
    derived = study.adc.resample_array(study.dwi.grid)
    derived = 4000 * np.exp(-8e-4 * derived) * (derived > 0) if is_exponential else derived
    array = np.insert(gain * study.dwi.array, index, derived, axis=0)
    series = DiffusionSeries(array, study.dwi.grid, np.insert(study.dwi.b_values, index, b_value))

    loaded = load_study(t2=study.t2, dwi=series)

    np.testing.assert_array_equal(loaded.dwi.array, gain * study.dwi.array)
    assert loaded.dwi.b_values.tolist() == [50, 400, 800] and not study.notes
    assert f"Volume {index} " in loaded.notes[0]


@pytest.mark.parametrize("names", [("t2", "adc", "gland"), ("adc",), ("gland",)])
@pytest.mark.parametrize(
    "axes", [np.eye(3)[::-1], np.diag([-1, -1, 1]), np.diag([1, -1, -1])[::-1]]
)
def test_rejects_identity_affine(names, axes):
    study, affine = create_clean_study(), np.eye(4)
    affine[:3, :3] = axes
    inputs = get_study_inputs(study, "t2", "adc", "gland")
    for name in names:
        inputs[name] = Volume(inputs[name].array, Grid(inputs[name].grid.shape, affine))
    with pytest.raises(InputError, match="geometry"):
        load_study(**inputs)


def test_flags_geometry_that_may_be_a_default():
    t2 = create_clean_study().t2
    for slice_count, slice_mm, origin_mm, is_flagged in [
        (60, 1, -30, False),
        (60, 1, 0, True),
        (19, 1, -30, True),
        (19, 3, 0, True),
    ]:
        grid = Grid.create_axial((slice_count, 60, 60), (slice_mm, 1, 1), [origin_mm] * 3)
        flags = load_study(t2=t2.resample_to(grid)).flags
        assert [flag.code for flag in flags] == [FlagCode.DEFAULT_GEOMETRY] * is_flagged


def test_rejects_dwi_with_two_derived_volumes():
    study = create_clean_study()
    derived = [study.adc.array, 4000 * np.exp(-8e-4 * study.adc.array)]
    array, b_values = np.concatenate([study.dwi.array, derived]), [50, 400, 800, 800, 800]
    with pytest.raises(InputError, match="derived map"):
        load_study(t2=study.t2, dwi=DiffusionSeries(array, study.dwi.grid, np.array(b_values)))
