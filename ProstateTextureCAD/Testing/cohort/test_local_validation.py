"""`evaluate` on a site's table: biopsy results without masks, subgroups and poor segmentations."""

import json
from base64 import b64decode
from dataclasses import replace
from io import BytesIO
from re import findall
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from prostate_cad import InputError, detect, evaluate, load_study
from prostate_cad.cli.cohorts import commands
from prostate_cad.volume import Volume
from support.cohort import create_small_phantom, read_rows, replace_case_inputs, write_case

SITES = ["north", "<b>", "North", "<b>", "", "north", "<b>", "north"]
PIRADS = [5, 4, 3, 2, 4, 3, 2, 1]


@pytest.fixture(scope="module")
def biopsy_table(cases):
    """Five cancers and three benign studies, with no lesion column."""
    frame = pd.DataFrame([{"case": case.name, **case.inputs} for case in cases])
    return frame.drop(columns="lesion").assign(
        cancer=[1] * 5 + [0] * 3, pirads=PIRADS, psa=range(4, 12), Site=SITES
    )


def test_table_without_masks_gives_patient_metrics_and_files(biopsy_table, cases, tmp_path):
    biopsy_table.to_csv(table := tmp_path / "cases.csv", index=False)
    out = tmp_path / "out"
    options = ["--group-by", "site", "--group-by", "pirads", "--jobs", "1"]
    run = CliRunner().invoke(commands, ["evaluate", str(table), "--out", str(out), *options])
    assert run.exit_code == 0, run.exception
    assert "the bundled fusion.t2-dwi is scored" in run.output and "site = north" in run.output
    metrics = json.loads((out / "metrics.json").read_text())
    assert (metrics["patients"], metrics["with_cancer"], metrics["left_out"]) == (8, 5, {})
    for name in ("voxel_auc", "lesion_ap", "dice", "specificity", "false_lesions_per_case"):
        assert metrics[name] is metrics[f"{name}_interval"] is None
    results = [
        detect(load_study(**replace_case_inputs(case, lesion=None, psa=psa).inputs))
        for case, psa in zip(cases, biopsy_table.psa, strict=True)
    ]
    rows = pd.read_csv(out / "cases.csv").query("method != 'baseline'")
    expected_scores = [result.patient_score for result in results]
    assert rows.patient_score.tolist() == pytest.approx(expected_scores, rel=1e-4)
    assert rows.positive.tolist() == [bool(result.lesions) for result in results]
    assert metrics["patient_auc"] == pytest.approx(roc_auc_score(rows.cancer, expected_scores))

    groups = metrics["groups"]["site"]
    counts = {value: (group["cases"], group["with_cancer"]) for value, group in groups.items()}
    assert counts == {"north": (4, 2), "<b>": (3, 2), "missing": (1, 1)}
    assert list(metrics["groups"]["pirads"]) == list("12345")
    assert len(read_rows(out / "groups.csv")) == 3 + 5
    confusion = pd.read_csv(out / "confusion.csv").drop_duplicates("rule").set_index("rule")
    assert confusion.loc["pirads>=3", ["true_positives", "false_positives"]].tolist() == [4, 1]
    assert confusion.loc["pirads>=4", ["ppv", "npv"]].tolist() == [1, 0.6]
    cohort = pd.read_csv(out / "cohort.csv").set_index(["characteristic", "statistic"])
    assert cohort.loc["PSA, ng/ml", "median"].tolist() == [7.5, 6, 10]
    lesions = [row for row in read_rows(out / "lesions.csv") if row["case"] <= "case-5"]
    assert {(row["outcome"], row["dice"]) for row in lesions} == {("unverified", "")}
    plots = {path.stem for path in out.glob("*.svg") if ElementTree.parse(path)}
    assert {"roc", "calibration", "decision-curve", "biopsies"} <= plots and "froc" not in plots
    page = (out / "report.html").read_text("utf-8")
    assert "<td>&lt;b&gt;</td>" in page and "PI-RADS ≥ 4" in page and "Voxel AUC" not in page


def test_training_options_without_masks_raise(biopsy_table):
    with pytest.raises(InputError, match="no cancer has a lesion mask"):
        evaluate(biopsy_table, folds=3, jobs=1)


def test_invalid_group_column_or_table_type_raises(biopsy_table):
    with pytest.raises(InputError, match=r'no column "vendor".*Site'):
        evaluate(biopsy_table, group_by="vendor", jobs=1)
    many = pd.concat([biopsy_table] * 13, ignore_index=True).assign(case=range(104))
    with pytest.raises(InputError, match="has 104 values"):
        evaluate(many, group_by="case", jobs=1)
    with pytest.raises(InputError, match="not this dict"):
        evaluate(biopsy_table.to_dict(), jobs=1)


def test_cancer_without_mask_is_scored_but_not_trained_on(cases):
    unmasked = replace(replace_case_inputs(cases[0], lesion=None), cancer=True)
    folds = {case.name: index % 2 for index, case in enumerate(cases)}
    mixed, masked = (
        evaluate([*first, *cases[1:]], method="baseline", folds=folds, jobs=1)
        for first in ([unmasked], [])
    )
    assert (mixed["with_cancer"], masked["with_cancer"]) == (5, 4)
    for name in ("voxel_auc", "dice", "lesion_ap", "false_lesions_per_case", "voxel_brier"):
        assert mixed[name] == pytest.approx(masked[name])
    assert mixed["methods"][0]["curves"]["froc"] == masked["methods"][0]["curves"]["froc"]


def test_tumour_outside_gland_mask_is_a_visible_miss(model, tmp_path):
    study = create_small_phantom(20)
    lesion, gland = study.lesion.array, study.gland.array.copy()
    # Keep only the part of the gland that lies far from the tumour, and one tumour voxel.
    distance = np.abs(np.arange(80) - np.argwhere(lesion)[:, 2].mean())
    gland[..., distance < 18] = False
    gland[tuple(np.median(np.argwhere(lesion), axis=0).astype(int))] = True
    masks = {"gland": gland, "pz": study.pz.array & gland}
    study = replace(study, **{name: Volume(mask, study.t2.grid) for name, mask in masks.items()})
    case = write_case(study, tmp_path / "case")
    metrics = evaluate([case], tmp_path / "out", model=model, jobs=1)
    probability, region = detect(load_study(**case.inputs), model=model).probability, gland | lesion
    assert metrics["voxel_auc"] == pytest.approx(
        roc_auc_score(lesion[region], probability.array[region])
    )
    assert metrics["voxel_auc"] < 0.1 and metrics["sensitivity"] < 0.05


def test_miss_far_from_gland_mask_shows_diffusion(model, tmp_path):
    study = create_small_phantom(20, False)
    lesion = np.zeros_like(study.gland.array)
    lesion[:2, 36:44, 36:44] = True  # slices beyond the working grid
    case = write_case(replace(study, lesion=Volume(lesion, study.t2.grid)), tmp_path / "case")
    evaluate([case], tmp_path / "out", model=model, jobs=1)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    pictures = {alt: data for data, alt in findall(r'jpeg;base64,([^"]*)" alt="([^"]*)"', page)}
    for caption in ("ADC", "High-b"):
        pixels = np.asarray(Image.open(BytesIO(b64decode(pictures[caption]))).convert("L"))
        assert np.mean(pixels > 10) > 0.5
