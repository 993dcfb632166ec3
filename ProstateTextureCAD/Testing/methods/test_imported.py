from dataclasses import replace

import numpy as np
import pytest
from picai_eval import evaluate as picai_evaluate
from scipy import ndimage

from prostate_cad import InputError, detect, evaluate, load_study, train
from prostate_cad.io.volumes import write_volume
from prostate_cad.volume import Grid, Volume
from support.cohort import create_small_phantom, read_rows, write_case

STUDY = create_small_phantom(1)


def add_map(array, study=STUDY, grid=None):
    return replace(study, map=Volume(np.float32(array), grid or study.t2.grid))


def make_detection_map(study, seed):
    """Its tumour, shifted so that some are missed, and specks in and far outside the gland."""
    rng = np.random.default_rng(seed)
    array = np.roll(study.lesion.array, 6 * (seed % 3), axis=2) * rng.uniform(0.002, 1)
    for voxel in ((1, 3, 3), (13, 30, 40))[: seed % 3 + 1]:
        array[voxel] = rng.uniform(0.002, 0.9)
    return array.astype(np.float32)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    directory, studies = (
        tmp_path_factory.mktemp("maps"),
        [create_small_phantom(n, n < 6) for n in range(1, 9)],
    )
    studies = [add_map(make_detection_map(s, n), s) for n, s in enumerate(studies)]
    return studies, [write_case(study, directory / f"case-{n}") for n, study in enumerate(studies)]


def test_detection_map_keeps_all_lesions_and_scores():
    array = make_detection_map(STUDY, 3)
    array[1, 3, 3] = 0.003
    result = detect(add_map(array), "imported")
    np.testing.assert_allclose(result.detection.array, array, atol=1e-6)
    np.testing.assert_allclose(result.probability.array, array, atol=1e-6)
    assert result.patient_score == pytest.approx(array.max(), abs=1e-6)
    assert result.lesions[0].adc_median == pytest.approx(750, abs=120)


def test_probability_map_on_flipped_grid_is_segmented_at_same_position():
    grid = Grid.create_axial((19, 40, 40), (3, -2, 2), (-39, 39, -27))
    blurred = ndimage.gaussian_filter(STUDY.lesion.resample_array(grid).astype(float), (0, 1, 1))
    (lesion,) = detect(add_map(0.8 * blurred + 1e-4, grid=grid), "imported").lesions
    truth = STUDY.t2.grid.to_lps(np.argwhere(STUDY.lesion.array).mean(axis=0))
    assert lesion.centroid_lps_mm == pytest.approx(truth, abs=1)
    assert lesion.score == pytest.approx(0.8 * blurred.max(), abs=0.02)


def test_empty_partial_and_invalid_maps():
    empty = np.zeros(STUDY.t2.grid.shape)
    result = detect(add_map(empty), "imported")
    assert not result.lesions and not result.flags and result.patient_score < 1e-6
    half = STUDY.t2.grid.crop(np.s_[0:9, 0:80, 0:80])
    result = detect(add_map(empty[:9], grid=half), "imported")
    assert result.flags and not result.region.array[9:].any()
    with pytest.raises(InputError, match="from 0 to 1"):
        detect(add_map(100.0 * STUDY.lesion.array), "imported")
    with pytest.raises(InputError, match="does not cover"):
        detect(
            add_map(empty, grid=Grid.create_axial(empty.shape, (3, 1, 1), (500, 0, 0))), "imported"
        )


def test_metrics_and_lesions_match_picai_eval(cohort, tmp_path):
    studies, cases = cohort
    metrics = evaluate(cases, tmp_path, model=["imported", "fusion"], jobs=1)
    maps, truths = ([getattr(s, name).array for s in studies] for name in ("map", "lesion"))
    peer = picai_evaluate(maps, truths, num_parallel_calls=1, verbose=0)
    assert 0.1 < metrics["lesion_ap"] == pytest.approx(peer.AP)
    assert metrics["patient_auc"] == pytest.approx(peer.auroc)
    assert [row["patients"] for row in metrics["methods"]] == [8, 8]
    rows = [row for row in read_rows(tmp_path / "lesions.csv") if row["method"] == "imported"]
    expected = [
        "false" if not is_cancer else "hit" if score else "miss"
        for is_cancer, score, _ in peer.lesion_results_flat
    ]
    assert sorted(row["outcome"] for row in rows) == sorted(expected)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count('alt="ADC"') == expected.count("miss") > 0 and "only 5 patients" in page


def test_training_calibrates_and_preserves_ranking(cohort):
    studies, cases = cohort
    model = train(cases, "imported", validate=False, jobs=1)
    map_maxima = [study.map.array.max() for study in studies]
    scores = [detect(study, model=model).patient_score for study in studies]
    assert np.argsort(scores).tolist() == np.argsort(map_maxima).tolist()
    assert np.mean(scores) == pytest.approx(5 / 8, abs=0.1)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz"])
def test_nan_is_flagged_inside_the_gland_only(tmp_path, suffix):
    path, flag_counts = tmp_path / f"map{suffix}", []
    for is_nan in (STUDY.lesion.array, ~STUDY.gland.array):
        write_volume(Volume(np.where(is_nan, np.nan, 0.001).astype("f4"), STUDY.t2.grid), path)
        study = load_study(t2=STUDY.t2, gland=STUDY.gland, pz=STUDY.pz, map=path)
        result = detect(study, "imported")
        assert not result.region.array[is_nan].any()
        flag_counts.append(sum("NaN" in flag for flag in result.flags))
    assert flag_counts == [1, 0]


def test_background_channel_is_rejected():
    background = 1 - 0.9 * STUDY.lesion.array
    for array in (background, background * STUDY.gland.array):
        with pytest.raises(InputError, match="background channel"):
            detect(add_map(array), "imported")
