import hashlib
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

import prostate_cad
from prostate_cad.cli import main
from prostate_cad.io.loading import save_study
from support.studies import BUNDLED_MODEL_PATHS, create_clean_study

MAPS = {"probability": np.float32, "binary": np.uint8, "region": np.uint8, "detection": np.float32}


def run_cli(*arguments):
    with pytest.raises(SystemExit) as exit_:
        main(list(map(str, arguments)))
    return exit_.value.code


def format_options(inputs):
    return [
        part for role, value in inputs.items() for part in (f"--{role.replace('_', '-')}", value)
    ]


def list_imported_modules(*arguments, **environment):
    """Run a command in a fresh process, and return the packages that it imported."""
    code = (
        "import atexit, sys; from prostate_cad.cli import main\n"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | path | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return set(process.stdout.splitlines()[-1].split())


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return save_study(create_clean_study(), tmp_path_factory.mktemp("Jane Doe"))


def test_demo_finds_tumour_and_is_labelled_synthetic(tmp_path):
    assert run_cli("demo", "--out", tmp_path) == 0
    findings = json.loads((tmp_path / "findings.json").read_text())
    assert findings["synthetic"]
    assert findings["lesions"][0]["centroid_lps_mm"] == pytest.approx((11, 10, 0), abs=2)
    assert findings["lesions"][0]["sectors"][0].startswith("left mid PZ")
    assert (tmp_path / "overview.png").stat().st_size > 10_000


def test_oblique_case_maps_are_on_t2_grid(data, tmp_path):
    directory = data / "mri" / "ProstateX-0014"
    inputs = {
        role: directory / f"{role}.nii.gz" for role in ("t2", "adc", "high_b", "gland", "lesion")
    }
    assert (
        run_cli(
            "detect",
            *format_options(inputs),
            "--high-b-value",
            1400,
            "--psa",
            10,
            "--out",
            tmp_path,
        )
        == 0
    )
    t2 = sitk.ReadImage(inputs["t2"])
    for name, dtype in MAPS.items():
        image = sitk.ReadImage(tmp_path / f"{name}.nrrd")
        assert sitk.GetArrayViewFromImage(image).dtype == dtype
        for part in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
            assert getattr(image, part)() == pytest.approx(getattr(t2, part)(), abs=1e-5)
    findings = json.loads((tmp_path / "findings.json").read_text())
    truth = sitk.ReadImage(inputs["lesion"])
    assert truth[truth.TransformPhysicalPointToIndex(findings["lesions"][0]["centroid_lps_mm"])]
    assert findings["psa_density"] == pytest.approx(10 / findings["gland_volume_ml"])
    assert findings["automatic"] == ["pz"]
    provenance = findings["provenance"]
    assert provenance["version"] == prostate_cad.__version__
    assert (
        provenance["inputs_sha256"]["t2"] == hashlib.sha256(inputs["t2"].read_bytes()).hexdigest()
    )
    assert (
        provenance["model_sha256"]
        == hashlib.sha256(BUNDLED_MODEL_PATHS[findings["model"]].read_bytes()).hexdigest()
    )


def test_input_error_prints_message_and_exits_2(inputs, tmp_path, capsys):
    assert (
        run_cli("detect", *format_options(inputs | {"adc": "gone.nii"}), "--out", tmp_path / "out")
        == 2
    )
    assert capsys.readouterr().err == "gone.nii does not exist.\n"
    assert run_cli("detect", "--dti", inputs["dwi"], "--out", tmp_path / "out") == 2
    assert not (tmp_path / "out").exists()


def test_rerun_with_other_method_removes_stale_files(inputs, tmp_path):
    assert run_cli("detect", *format_options(inputs), "--out", tmp_path) == 0
    for path in tmp_path.iterdir():  # base64 pictures spell any short word by chance
        assert b"Jane" not in re.sub(rb"base64,[\w+/=]+", b"", path.read_bytes())
    assert (
        run_cli("detect", *format_options(inputs), "--method", "whole-gland", "--out", tmp_path)
        == 0
    )
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"findings.json", "report.html"}


def test_segment_and_detect_share_output_directory(inputs, tmp_path):
    input_options = inputs | {"pz": None}
    input_options = format_options({role: value for role, value in input_options.items() if value})
    assert run_cli("segment", *input_options, "--out", tmp_path) == 0
    assert run_cli("detect", *input_options, "--out", tmp_path) == 0
    assert run_cli("detect", *input_options, "--pz", tmp_path / "pz.nrrd", "--out", tmp_path) == 0
    assert (tmp_path / "pz.nrrd").exists()


def test_features_writes_one_map_per_feature(inputs, tmp_path):
    assert (
        run_cli("features", *format_options(inputs), "--set", "radiomic-svm", "--out", tmp_path)
        == 0
    )
    assert len(list(tmp_path.glob("*.nrrd"))) == 171 + 1
    adc, region = (
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"{name}.nrrd"))
        for name in ("adc_mean", "region")
    )
    assert np.array_equal(region, create_clean_study().pz.array)
    assert np.array_equal(np.isnan(adc), region == 0)


def test_tensor_features_match_the_scanners(data, tmp_path):
    directory = data / "dti" / "ProstateX-0218"
    assert (
        run_cli("features", "--dti", directory / "dti.nii.gz", "--set", "tensor", "--out", tmp_path)
        == 0
    )
    for name in ("md", "fa"):
        actual, expected = (
            sitk.GetArrayFromImage(sitk.ReadImage(path))[5:15, 40:64, 52:76]
            for path in (tmp_path / f"{name}.nrrd", directory / f"scanner_{name}.nii.gz")
        )
        assert np.corrcoef(actual[expected > 0], expected[expected > 0])[0, 1] > 0.99


def test_methods_lists_and_shows_cards(capsys):
    assert run_cli("methods") == 0
    listing = capsys.readouterr().out
    assert "fusion (default)" in listing
    assert "not recommended" in listing.partition("textons")[2].splitlines()[1]
    assert run_cli("methods", "fusion", "--json") == 0
    assert json.loads(capsys.readouterr().out)["models"][0]["card"]["designs_tried"] > 90
    for name in (BUNDLED_MODEL_PATHS["tfm.multi-b"], "tfm:multi-b", "imported"):
        assert run_cli("methods", name) == 0
        card = capsys.readouterr().out
        assert len(card.splitlines()) < 40
        assert ("only 5 patients with cancer" in card) == (name != "imported")
    assert run_cli("methods", "fuson") == 2


def test_detect_accepts_model_name_and_decimal_comma(inputs, tmp_path):
    input_options = format_options(inputs | {"psa": "7,5"})
    assert run_cli("detect", *input_options, "--model", "textons.t2", "--out", tmp_path) == 0
    findings = json.loads((tmp_path / "findings.json").read_text())
    assert findings["psa_density"] == pytest.approx(7.5 / findings["gland_volume_ml"])
    assert findings["model"] == "textons.t2" and findings["patient_score"] is None
    assert any("withheld" in flag for flag in findings["flags"])


def test_default_method_avoids_heavy_imports(inputs, tmp_path):
    heavy = {"numba", "sklearn", "skimage", "matplotlib", "pydicom", "scipy.stats"}
    assert not heavy & list_imported_modules("detect", *format_options(inputs), "--out", tmp_path)


@pytest.mark.parametrize("method", ["fusion", "radiomic-svm", "tfm"])
def test_result_is_independent_of_thread_count(inputs, tmp_path, method):
    names = ("NUMBA", "OMP", "OPENBLAS", "ITK_GLOBAL_DEFAULT")
    maps = []
    for count in "13":
        threads = {f"{n}_NUM{'BER_OF' * ('ITK' in n)}_THREADS": count for n in names}
        arguments = (*format_options(inputs), "--method", method, "--out", tmp_path / count)
        assert "sklearn" not in list_imported_modules("detect", *arguments, **threads)
        maps.append(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / count / "probability.nrrd")))
    assert np.allclose(*maps, atol=1e-5)


def test_output_directory_outside_console_encoding(inputs, tmp_path):
    out = tmp_path / "前立腺"
    assert list_imported_modules(
        "detect", *format_options(inputs), "--out", out, PYTHONIOENCODING="cp1252"
    )
    assert (out / "findings.json").is_file()
