import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from prostate_cad import api
from prostate_cad.cohort.evaluate import evaluate
from prostate_cad.cohort.train import train
from prostate_cad.common.errors import InputError
from prostate_cad.io.tables import read_cases
from prostate_cad.learning.metrics import compute_auc
from prostate_cad.lesions.regions import FrameRegions
from prostate_cad.loading import load_study
from prostate_cad.methods.registry import load_model
from prostate_cad.methods.ultrasound import Ultrasound
from prostate_cad.pipeline.training import fit_model
from prostate_cad.volume import Grid, Volume, compute_dice
from prostate_cad.workflows.batch import batch
from support.examples import compute_map_correlation, create_examples, extract_study_features
from support.ultrasound import COLUMNS, ROWS, make_ultrasound_study, simulate_frame

FAST_SETTINGS = {"samples": 400}


@pytest.fixture(scope="module")
def examples():
    studies = [
        make_ultrasound_study(frame, lesion=lesion)
        for frame, lesion, _ in map(simulate_frame, range(6))
    ]
    return create_examples(Ultrasound(variant="b-mode"), studies)


@pytest.fixture(scope="module")
def model(examples):
    return fit_model(Ultrasound(variant="b-mode", **FAST_SETTINGS), examples)


def test_second_stage_rejects_mimic(examples, model):
    frame, lesion, mimic = simulate_frame(50)
    first = fit_model(Ultrasound(variant="b-mode", **FAST_SETTINGS | {"stages": 1}), examples)
    assert (first.card["fit"], model.card["fit"]) == ({"stages": 1}, {"stages": 2})
    assert len(model.fit.names) == 1 + 49 + 25
    one_stage, two_stages = (
        api.detect(make_ultrasound_study(frame), model=stage_model)
        for stage_model in (first, model)
    )
    assert one_stage.probability.array[0][mimic].mean() > 0.25
    assert two_stages.probability.array[0][mimic].mean() < 0.1
    assert compute_dice(two_stages.binary.array[0] > 0, lesion) > 0.7
    top_lesion = two_stages.lesions[0]
    assert top_lesion.centroid_lps_mm[:2] == pytest.approx(
        np.argwhere(lesion).mean(0)[::-1] * 0.2, abs=1
    )
    assert top_lesion.reasons and all("_" not in reason.text for reason in top_lesion.reasons)


def test_detection_is_invariant_to_gain_spacing_and_padding(model):
    frame, lesion, _ = simulate_frame(51)
    reference = api.detect(make_ultrasound_study(frame), model=model)
    assert (
        compute_map_correlation(
            reference, api.detect(make_ultrasound_study(frame * 3.5), model=model)
        )
        > 0.999
    )
    finer = api.detect(make_ultrasound_study(frame.repeat(2, 0).repeat(2, 1), 0.1), model=model)
    assert compute_dice(finer.binary.array[0, ::2, ::2] > 0, lesion) > 0.7
    padded_result = api.detect(make_ultrasound_study(np.pad(frame, 30)), model=model)
    assert compute_dice(padded_result.binary.array[0] > 0, np.pad(lesion, 30)) > 0.7
    assert (
        np.corrcoef(
            padded_result.probability.array[0, 30:-30, 30:-30].ravel(),
            reference.probability.array.ravel(),
        )[0, 1]
        > 0.99
    )
    assert not padded_result.region.array[0, :27].any()


def test_volume_matches_individual_frames(model):
    frames = [simulate_frame(52)[0], np.zeros(ROWS.shape), simulate_frame(53)[0] / 2]
    volume = api.detect(make_ultrasound_study(np.array(frames)), model=model).probability.array
    assert not volume[1].any()
    for index in (0, 2):
        one_stage = api.detect(make_ultrasound_study(frames[index]), model=model).probability.array[
            0
        ]
        assert np.corrcoef(volume[index].ravel(), one_stage.ravel())[0, 1] > 0.999


def test_gland_sets_search_region_and_lesion_mask_is_ignored(model):
    frame, lesion, _ = simulate_frame(54)
    gland = np.hypot(ROWS - 130, COLUMNS - 100) < 85
    result = api.detect(make_ultrasound_study(frame, gland=gland), model=model)
    assert compute_dice(result.region.array[0] > 0, gland) > 0.98
    assert not result.probability.array[0][~gland].any()
    drawn = api.detect(make_ultrasound_study(frame, gland=gland, lesion=lesion), model=model)
    np.testing.assert_array_equal(drawn.probability.array, result.probability.array)

    method = Ultrasound(variant="b-mode", location="gland")
    features = extract_study_features(method, make_ultrasound_study(frame, gland=gland))
    np.testing.assert_array_equal(features.extras["frame"], features.mask)
    with pytest.raises(InputError, match="needs a gland segmentation"):
        extract_study_features(method, make_ultrasound_study(frame))


def test_training_is_deterministic_and_model_round_trips(examples, model, tmp_path):
    model.save(tmp_path / "first.npz")
    fit_model(model.method, examples).save(tmp_path / "second.npz")
    assert (tmp_path / "first.npz").read_bytes() == (tmp_path / "second.npz").read_bytes()
    fits = model.fit, load_model(tmp_path / "first.npz").fit
    np.testing.assert_array_equal(*(model.method.score(fit, examples[0].features) for fit in fits))


def test_training_accepts_two_patients(examples):
    model = fit_model(Ultrasound(variant="b-mode", **FAST_SETTINGS), examples[:2])
    frame, lesion, _ = simulate_frame(55)
    probability = api.detect(make_ultrasound_study(frame), model=model).probability.array
    assert compute_auc(lesion.ravel(), probability.ravel()) > 0.9


def test_invalid_images_and_missing_model_raise(model):
    frame = simulate_frame(56)[0]
    with pytest.raises(InputError, match="prostate-cad train"):
        api.detect(make_ultrasound_study(frame))
    for pixel_mm in (0.01, 3):
        with pytest.raises(InputError, match="check its pixel size"):
            api.detect(make_ultrasound_study(frame, pixel_mm), model=model)
    study = make_ultrasound_study(frame, 1)
    assert "too coarse" in extract_study_features(model.method, study).flags[0]
    grid = Grid.create_axial((99, *frame.shape), (1, 1, 1))
    long_study = replace(study, ultrasound=Volume(np.broadcast_to(frame, grid.shape), grid))
    with pytest.raises(InputError, match="too many frames"):
        extract_study_features(model.method, long_study)


def test_evaluate_train_and_batch_on_real_images(data, tmp_path):
    cases = read_cases(data / "ultrasound" / "cases.csv")
    metrics = evaluate(cases[::2], None, "ultrasound", settings=FAST_SETTINGS, folds=3, jobs=1)
    assert metrics["voxel_auc"] > 0.75
    model = train(cases[::4], "ultrasound", settings=FAST_SETTINGS, validate=False, jobs=1)
    (outcome,) = batch(cases[1:2], tmp_path, model=model, jobs=1)
    assert outcome.status == "done", outcome.message
    assert json.loads((outcome.folder / "findings.json").read_text())["method"] == "ultrasound"
    probability = load_study(ultrasound=outcome.folder / "probability.nrrd").ultrasound.array
    assert probability.shape[:0:-1] == Image.open(cases[1].inputs["ultrasound"]).size


def test_accepted_region_is_filled_and_rejected_regions_score_negative():
    scores = np.full((1, 9, 20), -2.0)
    scores[0, 1:8, 1:8], scores[0, 1:8, 10:17], scores[0, 0, 19] = 3, 5, 9
    scores[0, 3:6, 3:6] = scores[0, 3:6, 12:15] = -2
    full_mask = np.ones(scores.shape, bool)
    assert not FrameRegions.from_mask(scores > 0, full_mask, 4, max_hole_pixel_count=8).labels[
        0, 4, 4
    ]
    regions = FrameRegions.from_mask(
        scores > 0, full_mask, min_pixel_count=4, max_hole_pixel_count=9
    )
    region_scores = regions.apply_region_scores(
        scores.ravel(), full_mask, np.array([0.5, -0.25])
    ).reshape(9, 20)
    assert (region_scores[1:8, 1:8] == 3).all()
    assert (
        region_scores[1, 10],
        region_scores[4, 13],
        region_scores[0, 19],
        region_scores[0, 0],
    ) == (-0.25, -2, -1, -2)
