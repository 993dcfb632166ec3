"""Any change to a bundled model's map is noticed. Run this file to accept such a change.

A map is pinned by seeded random projections of all its voxels. Their root-mean-square change
estimates how far the whole map moved, and they hold no picture of a patient.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from prostate_cad import detect, load_study
from prostate_cad.io.tables import read_cases
from prostate_cad.volume import Volume
from support.studies import BUNDLED_MODEL_PATHS, create_clean_study, translate_volume

PINS = Path(__file__).with_name("pins.json")
PROJECTIONS = 8
TOLERANCE = 0.005  # of the map's own length; other processors differ by far less
EVERY_MODEL_ON = ("ProstateX-0000", "ProstateX-0014")  # the default model runs on all the cases


def create_shifted_noisy_phantom():
    study, random = create_clean_study(), np.random.default_rng(0)

    def degrade(image, noise):
        array = np.abs(image.array + random.normal(0, noise, image.array.shape)).astype("f4")
        return replace(image, array=array, grid=translate_volume(image, (3.5, -2.0, 0)).grid)

    noises = {"adc": 60, "high_b": 1.5, "dwi": 2}
    return replace(study, **{name: degrade(getattr(study, name), n) for name, n in noises.items()})


def list_studies(model, data):
    if data is None:
        return {"synthetic": create_shifted_noisy_phantom()}
    return {
        case.name: load_study(**case.inputs)
        for case in read_cases(data / "mri/cases.csv")
        if case.name in EVERY_MODEL_ON or model == "fusion.t2-dwi"
    }


def project_map(probability):
    """The square root lets faint parts of the map count too."""
    places = np.flatnonzero(probability.array)
    signs = np.random.default_rng(0).integers(0, 256, probability.array.size, np.uint8)[places]
    signs = np.unpackbits(signs[:, None], axis=1)[:, :PROJECTIONS] * 2.0 - 1
    values = np.sqrt(probability.array.ravel()[places])
    return {"length": np.linalg.norm(values).item(), "projections": (values @ signs).tolist()}


def compute_pin(result):
    scores = [result.patient_score, *(lesion.score for lesion in result.lesions)]
    return {"scores": scores, **(project_map(result.probability) if result.maps else {})}


def compute_distance(pin, pinned):
    change = np.subtract(pin["projections"], pinned["projections"])
    return np.sqrt(np.mean(change**2)) / pinned["length"]


@pytest.mark.parametrize("source", ["synthetic", "real"])
@pytest.mark.parametrize("model", BUNDLED_MODEL_PATHS)
def test_a_bundled_model_gives_its_pinned_maps(request, model, source):
    data = request.getfixturevalue("data") if source == "real" else None
    pins = json.loads(PINS.read_text())
    for name, study in list_studies(model, data).items():
        pin, pinned = (
            compute_pin(detect(study, model=BUNDLED_MODEL_PATHS[model])),
            pins[f"{model} {name}"],
        )
        assert pin["scores"] == pytest.approx(pinned["scores"], abs=0.005), name
        assert "length" not in pinned or compute_distance(pin, pinned) < TOLERANCE, name


def test_a_pin_notices_a_map_moved_by_one_pixel():
    probability = detect(create_shifted_noisy_phantom()).probability
    rolled = Volume(np.roll(probability.array, 1, axis=2), probability.grid)
    assert compute_distance(project_map(rolled), project_map(probability)) > 5 * TOLERANCE


if __name__ == "__main__":
    lines = []
    for model, path in BUNDLED_MODEL_PATHS.items():
        for data in (None, Path(os.environ["PROSTATE_CAD_DATA"])):
            for name, study in list_studies(model, data).items():
                text = json.dumps(compute_pin(detect(study, model=path)))
                short = json.loads(text, parse_float=lambda number: round(float(number), 4))
                lines.append(f'"{model} {name}": {json.dumps(short)}')
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
