import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from prostate_cad import api
from prostate_cad.cohort.evaluate import evaluate
from prostate_cad.cohort.train import train
from prostate_cad.common.errors import InputError
from prostate_cad.io.tables import CaseRow, read_cases
from prostate_cad.io.volumes import write_volume
from prostate_cad.loading import load_study
from prostate_cad.report.evaluation import format_summary_lines
from prostate_cad.volume import Volume
from support.cohort import create_small_phantom, read_rows, replace_case_inputs, write_case


def test_sweep_and_second_method_share_folds_and_baselines(cases, tmp_path):
    named = [
        replace_case_inputs(cases[0], "=1+1"),
        replace_case_inputs(cases[1], "<b>"),
        *cases[2:7],
    ]
    metrics = evaluate(
        [*named, replace_case_inputs(cases[7], lesion=None)],
        tmp_path,
        ["textons", "fusion"],
        settings={"samples": 600, "classifier": "lda", "adapt": False},
        sweep={"window": [5, 7]},
        folds=2,
        repeats=2,
        jobs=1,
    )
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    first, second, fusion = metrics["methods"]
    assert [row["name"] for row in (first, second, fusion, *metrics["baselines"])] == [
        *("textons window=5", "textons window=7", "fusion:t2-dwi", "baseline in the PZ", "baseline")
    ]
    assert metrics["voxel_auc"] == first["voxel_auc"] != second["voxel_auc"]
    low, high = metrics["voxel_auc_interval"]
    assert low <= metrics["voxel_auc"] <= high and fusion["voxel_auc"] > 0.95
    assert first["baseline"]["voxel_auc"] == pytest.approx(fusion["baseline"]["pz_voxel_auc"], 1e-3)
    across = metrics["comparisons"][-1]["differences"]
    assert across[0]["figure"] == "pz_voxel_auc" and across[0]["test"] == "t-test"
    rows = read_rows(tmp_path / "cases.csv")
    assert len(rows) == 5 * 2 * 7 and rows[0]["case"] == "'=1+1" and rows[6]["voxel_auc"] == ""
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<td>&lt;b&gt;</td>" in page and "case-8" in page and page.count("data:image/svg") >= 3
    assert "Left out case-8" in format_summary_lines(metrics)[-1]


def test_trained_model_matches_detect_on_unseen_patients(cases, model):
    metrics = evaluate(cases, model=model, jobs=1)
    assert metrics["patients"] == 3 and len(metrics["left_out"]) == 5 and not metrics["flags"]
    study = load_study(**cases[0].inputs)
    probability, gland = api.detect(study, model=model).probability.array, study.gland.array
    gland = gland | study.lesion.array
    expected = roc_auc_score(study.lesion.array[gland], probability[gland])
    assert metrics["voxel_auc"] == pytest.approx(expected)
    assert "not a validation" in evaluate(cases[1:3], model=model, jobs=1)["flags"][0]


def test_single_class_gives_nulls_or_input_error(cases, model, tmp_path):
    metrics = evaluate(cases[6:], tmp_path, model=model, jobs=1)
    for name in ("voxel_auc", "lesion_ap", "patient_auc", "dice", "probability_over_volume"):
        assert metrics[name] is metrics[f"{name}_interval"] is None
    assert metrics["specificity"] > 0.9
    before = (tmp_path / "metrics.json").read_bytes()
    with pytest.raises(InputError, match="cannot be validated"):
        evaluate(cases[5:], tmp_path, "baseline", jobs=1)
    assert (tmp_path / "metrics.json").read_bytes() == before
    assert "could not score case-4" in evaluate(cases[3:], None, "baseline", jobs=1)["flags"][0]


def test_reader_intersection_is_ground_truth(cases, model, tmp_path):
    lesion = create_small_phantom(1).lesion
    shifted = np.roll(lesion.array, 4, axis=2)
    write_volume(Volume(shifted, lesion.grid), tmp_path / "second.nrrd")
    readers = (str(cases[0].inputs["lesion"]), str(tmp_path / "second.nrrd"))
    case = replace(replace_case_inputs(cases[0], lesion=None), readers=readers)
    metrics = evaluate([case], tmp_path / "out", model=model, jobs=1)
    shared = Volume(shifted & lesion.array, lesion.grid).volume_ml
    assert metrics["reader_dice"] == pytest.approx(shared / lesion.volume_ml)
    assert float(read_rows(tmp_path / "out/cases.csv")[0]["true_ml"]) == pytest.approx(shared)


def test_random_labels_validate_at_chance(tmp_path):
    """The same forest scores its own training patients highly, so a leak would show."""
    rng, cases = np.random.default_rng(0), []
    for seed in range(10, 18):
        study = create_small_phantom(seed, False)
        # Whole blocks, so that neighbours share a label, and every PZ voxel is as likely as any.
        blocks = np.kron(rng.random((19, 10, 10)) < 0.15, np.ones((1, 8, 8), bool))
        decoy = blocks & study.pz.array
        study = replace(study, lesion=Volume(decoy, study.pz.grid), adc=None, high_b=None)
        cases.append(write_case(study, tmp_path / str(seed)))
    settings = {"classifier": "forest", "trees": 20, "samples": 3000, "pixel_mm": 1.0}
    model = train(cases, "textons", settings=settings, folds=3, jobs=1)
    metrics = model.card["validation"]
    assert metrics["voxel_auc"] == pytest.approx(0.5, abs=0.06)
    assert model.card["at_chance"] == (metrics["voxel_auc_interval"][0] <= 0.5)
    assert evaluate(cases, model=model, jobs=1)["voxel_auc"] > 0.7


def test_dicom_copy_of_training_patient_is_recognised(data):
    shared = read_cases(data / "mri/cases.csv")
    model = train([shared[0], shared[-1]], "baseline", validate=False, jobs=1)
    masks = {role: data / f"mri/ProstateX-0000/{role}.nii.gz" for role in ("pz", "lesion")}
    case = CaseRow("renamed", {"dicom": data / "dicom/ProstateX-0000", **masks})
    metrics = evaluate([case], model=model, jobs=1)
    assert "not a validation" in metrics["flags"][0] and metrics["voxel_auc"] > 0.8
