from dataclasses import replace

import numpy as np
import pytest

from prostate_cad import detect, radiomics
from prostate_cad.cli import main
from prostate_cad.volume import Volume
from prostate_cad.workflows.lesion_features import compute_lesion_features
from support.cohort import (
    create_small_phantom,
    read_rows,
    replace_case_inputs,
    write_case,
    write_table,
)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return write_case(create_small_phantom(1), tmp_path_factory.mktemp("cases") / "drawn")


def measure_study(study, lesion=None):
    return compute_lesion_features(study, [(lesion or study.lesion).crop_to_foreground()])[0]


def test_command_measures_drawn_or_detected_lesions_and_isolates_failure(case, tmp_path):
    cases = [
        replace_case_inputs(case, "broken", t2=tmp_path / "secret" / "missing.nii"),
        replace_case_inputs(case, "+drawn"),
        replace_case_inputs(case, "found", lesion=None),
        write_case(create_small_phantom(2, False), tmp_path / "benign"),
    ]
    table, out = write_table(cases, tmp_path / "cases.csv"), tmp_path / "out"
    with pytest.raises(SystemExit, match="1"):
        main(["radiomics", str(table), "--out", str(out), "--jobs", "1"])
    drawn, found = read_rows(out / "radiomics.csv")
    assert (drawn["case"], drawn["lesion"], drawn["source"]) == ("'+drawn", "1", "drawn")
    assert (found["case"], found["lesion"], found["source"]) == ("found", "1", "found")
    reported = detect(create_small_phantom(1))
    for row, lesion in ((drawn, reported.drawn_lesions[0]), (found, reported.lesions[0])):
        assert float(row["adc_median"]) == pytest.approx(lesion.adc_median, 0.03)
        assert float(row["shape_volume_ml"]) == pytest.approx(lesion.volume_ml, 0.1)
        assert row["zone"] == lesion.zone
    assert [name for name, value in drawn.items() if not value] == [
        "name",
        "model",
        "score",
        "flags",
    ]
    outcomes = read_rows(out / "radiomics-cases.csv")
    assert [(row["status"], row["lesions"]) for row in outcomes] == [
        ("failed", ""),
        *[("done", count) for count in "110"],
    ]
    assert str(tmp_path) not in outcomes[0]["message"]
    dictionary = {row["column"]: row for row in read_rows(out / "radiomics-columns.csv")}
    assert list(dictionary) == list(drawn)
    assert dictionary["adc_mean"]["ibsi_code"] == "Q4LE"


def test_parallel_table_matches_serial(case):
    assert radiomics([case], jobs=2).rows == radiomics([case], jobs=1).rows


def test_lesion_is_measured_across_zones_and_capsule():
    study = create_small_phantom(1)
    column, row = np.argwhere(study.gland.array).mean(axis=0).astype(int)[[2, 1]]
    strip = np.zeros_like(study.gland.array)
    strip[len(strip) // 2, row : row + 28, column - 3 : column + 3] = True
    assert (strip & study.pz.array).any() and (strip & ~study.gland.array).any()
    values = measure_study(study, Volume(strip, study.t2.grid))
    assert values["t2_mean"] == pytest.approx(study.t2.array[strip].mean())
    assert values["adc_mean"] == pytest.approx(
        study.adc.resample_array(study.t2.grid)[strip].mean(), 0.05
    )


def test_texture_is_invariant_to_intensity_scale():
    study = create_small_phantom(1)
    scaled_images = {name: getattr(study, name) for name in ("t2", "high_b")}
    scaled_images = {
        name: Volume(4 * image.array, image.grid) for name, image in scaled_images.items()
    }
    before, after = measure_study(study), measure_study(replace(study, **scaled_images))
    assert after["t2_mean"] == pytest.approx(4 * before["t2_mean"])
    for name in before:
        if any(part in name for part in ("glcm", "glrlm", "relative", "entropy", "adc")):
            assert after[name] == pytest.approx(before[name], 1e-3), name


def test_missing_adc_voxels_are_excluded():
    study = create_small_phantom(1)
    lesion_voxels = np.argwhere(study.lesion.resample_array(study.adc.grid))

    def measure_with_holes(voxels):
        adc = study.adc.array.copy()
        adc[tuple(voxels.T)] = 0
        return measure_study(replace(study, adc=Volume(adc, study.adc.grid)))

    partly_missing, all_missing = (
        measure_with_holes(lesion_voxels[: len(lesion_voxels) // 4]),
        measure_with_holes(lesion_voxels),
    )
    assert 0.5 < partly_missing["adc_measured_share"] < 0.9
    assert partly_missing["adc_mean"] == pytest.approx(measure_study(study)["adc_mean"], 0.08)
    assert "adc_mean" not in all_missing and "t2_mean" in all_missing


def test_only_provided_images_are_measured(case):
    cases = [
        case,
        replace_case_inputs(case, "adc", high_b=None),
        replace_case_inputs(case, "t2", high_b=None, adc=None),
    ]
    complete, adc, t2 = radiomics(cases, jobs=1).rows
    assert adc["adc_mean"] == pytest.approx(complete["adc_mean"], 0.02)
    assert not adc["flags"]
    assert adc["high_b_mean"] is t2["adc_mean"] is None
    assert t2["t2_glcm_entropy"] == complete["t2_glcm_entropy"]


def test_single_voxel_lesion_has_zero_variance():
    study = create_small_phantom(1)
    single_voxel = np.zeros_like(study.lesion.array)
    single_voxel[tuple(np.argwhere(study.lesion.array)[0])] = True
    values = measure_study(study, Volume(single_voxel, study.t2.grid))
    assert (values["t2_mean"], values["t2_variance"]) == (study.t2.array[single_voxel][0], 0)


def test_patient_level_method_fails_case(case):
    (outcome,) = radiomics(
        [replace_case_inputs(case, lesion=None)], method="whole-gland", jobs=1
    ).cases
    assert outcome["status"] == "failed"
