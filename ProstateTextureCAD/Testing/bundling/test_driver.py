import os
from collections import Counter

import numpy as np
import pytest

from prostate_cad import InputError, load_model, load_study
from prostate_cad.bundling import driver
from prostate_cad.bundling.data import get_fold, read_all_cases, read_training_cases
from prostate_cad.bundling.recipes import Recipe, create_model_recipe
from prostate_cad.execution.executors import TaskExecutor
from prostate_cad.io.hashing import hash_image
from prostate_cad.learning.storage import MODEL_OVERLAY_VARIABLE, locate_bundled_file, read_card
from prostate_cad.methods.baseline import Baseline
from prostate_cad.methods.registry import MODEL_DIRECTORY
from support.cohort import create_small_phantom, replace_case_inputs, write_table
from support.studies import BUNDLED_MODEL_PATHS


def test_training_data_has_one_case_per_study_and_183_patients(data):
    assert len(read_all_cases(data)) == 211
    cases = read_training_cases(data)
    assert (len(cases), len({case.patient for case in cases})) == (184, 183)
    assert len({case.name for case in cases}) == 184 and not any(case.pirads for case in cases)
    assert Counter(case.attributes["cohort"] for case in cases)["prostatex"] == 134
    with_dwi = {case.name: case for case in read_training_cases(data, ["mri"], ["multi_b"])}
    assert len(with_dwi) == 13
    (alias,) = [case for case in read_all_cases(data, ["mri"]) if case.name == "PICAI-10021"]
    assert alias.patient == "ProstateX-0055"
    assert np.bincount([get_fold(case.patient) for case in cases]).min() > 25


def test_model_recipe_validates_on_fixed_folds_and_credits_data(cases, tmp_path, monkeypatch):
    # In mri/, the first patient has another T2, as a differently cropped copy would.
    tables = {"picai": cases[:7], "mri": [replace_case_inputs(cases[7], cases[0].name)]}
    for cohort, rows in tables.items():
        (tmp_path / cohort).mkdir()
        write_table(rows, tmp_path / cohort / "cases.csv")
    recipe = create_model_recipe(Baseline(variant="t2-dwi"), ["picai", "mri"])
    monkeypatch.setattr(driver, "list_recipes", lambda: [recipe])
    (path,) = driver.build_bundled_models(tmp_path, tmp_path / "out", ["baseline"], jobs=1)
    card = load_model(path).card
    assert path == tmp_path / "out/baseline.t2-dwi.npz" and card["training"]["studies"] == 7
    assert "non-commercial" in card["licence"] and "PI-CAI" in card["training"]["description"]
    assert hash_image(create_small_phantom(8, False).t2) in card["training"]["patient_hashes"]
    validation = card["validation"]
    fold_count = len({get_fold(case.name) for case in cases[:7]})
    assert validation["protocol"] == f"{fold_count}-fold by patient"
    assert validation["groups"]["cohort"]["picai"]["voxel_auc"] == validation["voxel_auc"]
    assert f"| 7 (5) | {validation['voxel_auc']:.3f} " in driver.format_results_table(path.parent)


def test_later_recipe_reads_files_that_earlier_one_wrote(tmp_path, monkeypatch):
    installed = [MODEL_DIRECTORY / name for name in ("first.npz", "other.npz")]
    located = []

    def write_first(context):
        (path := context.get_output_directory() / "first.npz").touch()
        return [path]

    def locate_in_worker(context):
        with TaskExecutor(2) as executor:
            located.extend(executor.submit(locate_bundled_file, p).result() for p in installed)
        return []

    recipes = [Recipe("first", write_first), Recipe("second", locate_in_worker)]
    monkeypatch.setattr(driver, "list_recipes", lambda: recipes)
    driver.build_bundled_models(tmp_path, tmp_path / "out")
    assert located == [tmp_path / "out/first.npz", installed[1]]
    assert MODEL_OVERLAY_VARIABLE not in os.environ


def test_every_bundled_model_has_a_recipe(tmp_path):
    selectors = set().union(*map(driver.list_selectors, driver.list_recipes()))
    assert selectors >= BUNDLED_MODEL_PATHS.keys()
    with pytest.raises(InputError, match="not bundled"):
        driver.build_bundled_models(tmp_path, only=["ultrasound"])


@pytest.mark.parametrize("name", BUNDLED_MODEL_PATHS)
def test_bundled_card_recognises_its_training_patients(data, name):
    image = load_study(t2=data / "mri/ProstateX-0000/t2.nii.gz").t2
    hashes = read_card(BUNDLED_MODEL_PATHS[name])["training"]["patient_hashes"]
    assert hash_image(image) in hashes, "run `prostate-cad bundle`"
