"""Models that users saved with an earlier release open whole and run."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from prostate_cad import InputError, detect, load_model
from prostate_cad.learning.metrics import compute_auc
from prostate_cad.learning.storage import read_card
from prostate_cad.methods import baseline
from prostate_cad.methods.registry import METHODS
from prostate_cad.phantom import phantom
from prostate_cad.volume import Volume
from support.ultrasound import make_ultrasound_study, simulate_frame

DIRECTORY = Path(__file__).parent
MODEL_PATHS = sorted(DIRECTORY.glob("models-*/*.npz"))
UNSEEN = phantom(20, pixel_mm=1.0, field_mm=80)
each_model = pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda p: f"{p.parent.name}/{p.stem}")


def read_stored_values(path):
    """Flatten a model file's layout to {key path: value}, without the product's reader."""
    arrays, values = np.load(path), {}

    def visit(node, key):
        if isinstance(node, dict) and "array" in node:
            array = arrays[node["array"]]
            values[key] = (array.dtype, array.shape, array.tobytes())
        elif isinstance(node, dict | list):
            for name, child in node.items() if isinstance(node, dict) else enumerate(node):
                visit(child, (*key, name))
        else:
            values[key] = node

    visit(json.loads(arrays["layout"].item()), ())
    return values


def test_every_method_has_a_released_model():
    assert {path.stem for path in DIRECTORY.glob("models-0.2.0/*.npz")} == set(METHODS)


@each_model
def test_released_model_keeps_every_setting_and_stored_value(path, tmp_path):
    model, card = load_model(path), read_card(path)
    assert model.card == card
    assert {name: model.settings[name] for name in card["settings"]} == card["settings"]
    model.save(tmp_path / "copy.npz")
    original, copy = read_stored_values(path), read_stored_values(tmp_path / "copy.npz")
    assert len(original) > 10 and {key: copy.get(key) for key in original} == original


def test_unknown_stored_setting_raises(tmp_path):
    model = load_model(DIRECTORY / "models-0.2.0/baseline.npz")
    model.update_card(settings=model.settings | {"blur_mm": 3}).save(tmp_path / "model.npz")
    with pytest.raises(InputError, match="blur_mm"):
        load_model(tmp_path / "model.npz")


@each_model
def test_released_model_finds_unseen_tumour(path):
    model, study = load_model(path), UNSEEN
    if model.method.name == "ultrasound":
        frame, lesion, _ = simulate_frame(50)
        study = make_ultrasound_study(frame, lesion=lesion)
    elif model.method.name == "imported":
        study = replace(study, map=Volume(np.float32(0.8 * study.lesion.array), study.t2.grid))
    elif "psa" in model.method.required_inputs:
        study = replace(study, psa=7.0)
    result = detect(study, model=model)
    if result.maps:
        region = result.region.array
        assert compute_auc(study.lesion.array[region], result.probability.array[region]) > 0.85
    else:
        healthy = detect(
            replace(phantom(20, False, pixel_mm=1.0, field_mm=80), psa=study.psa), model=model
        )
        assert 0 < healthy.patient_score <= result.patient_score < 1


def test_setting_missing_from_card_takes_default(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Extended(baseline.Baseline):
        novelty: int = 7

    before = detect(UNSEEN, model=DIRECTORY / "models-1/baseline.npz")
    monkeypatch.setattr(baseline, "METHOD", Extended)
    after = detect(UNSEEN, model=DIRECTORY / "models-1/baseline.npz")
    assert after.model.settings["novelty"] == 7
    np.testing.assert_array_equal(after.probability.array, before.probability.array)
