from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, stats
from sklearn.metrics import roc_auc_score

from prostate_cad.cohort.experiments import Experiment
from prostate_cad.cohort.metrics import compute_curves, compute_differences, summarise
from prostate_cad.cohort.scoring import CaseInfo, CaseScore, GroundTruth, score_maps
from prostate_cad.cohort.validation import ValidationResult
from prostate_cad.methods.whole_gland import WholeGland
from prostate_cad.pipeline.prediction import Prediction
from prostate_cad.volume import Grid, Volume

GRID = Grid.create_axial((5, 24, 24), (3, 1, 1))
CROP = (slice(0, 5), slice(2, 24), slice(0, 21))


def create_random_case(rng, name):
    """Blobs that partly overlap and tie, with the map on another crop than the truth."""
    shared, noise = ndimage.gaussian_filter(rng.normal(size=(2, *GRID.shape)), (0, 0.5, 2, 2))
    lesion = (shared > 0.2) & (rng.random() < 0.7)
    evidence = (shared + 0.8 * noise)[CROP]
    labels, count = ndimage.label(evidence > 0.22, np.ones((3, 3, 3)))
    labels[labels > 10] = 0  # as many as picai_eval allows
    scores = tuple(rng.integers(1, 10, min(count, 10)) / 10)
    probability = np.float32(1 / (1 + np.exp(4 - 12 * evidence)))
    maps = Prediction(
        GRID.crop(CROP),
        np.ones(labels.shape, bool),
        probability,
        probability > 0.2,
        labels,
        scores,
        max(scores, default=0),
        0.2,
        lesion_ranks=tuple(np.sqrt(scores)),
        patient_rank=max(scores, default=0) / 2,
        ranking_scores=evidence,
    )
    gland = np.zeros(GRID.shape, bool)
    gland[:, 1:20, 3:] = True
    truth = GroundTruth(Volume(lesion, GRID), Volume(gland, GRID))
    score = score_maps(maps, truth, "gland")
    return replace(score, case=CaseInfo(name, name, bool(lesion.any()))), maps, truth


def pad_to_grid(array):
    return Volume(array, GRID.crop(CROP)).resample_array(GRID)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_lesion_and_patient_metrics_match_picai_eval(seed):
    from picai_eval import evaluate

    rng = np.random.default_rng(seed)
    scores, maps, truths = zip(*(create_random_case(rng, str(n)) for n in range(14)), strict=True)
    reference = evaluate(
        [pad_to_grid(each.detection) for each in maps],
        [truth.lesion.array.astype(np.int32) for truth in truths],
        num_parallel_calls=1,
        verbose=0,
    )
    actual = summarise(scores)
    assert 0.05 < actual["lesion_ap"] < 0.95
    assert actual["lesion_ap"] == actual["lesion_ap_pooled"] == pytest.approx(reference.AP)
    assert actual["top_lesion_auc"] == actual["patient_auc"] == pytest.approx(reference.auroc)
    false_per_case, found = compute_curves(scores)["froc"]
    assert found[-1] == pytest.approx(actual["lesion_sensitivity"])
    assert found[-1] == pytest.approx(reference.lesion_TPR[-2])
    assert false_per_case[-1] == pytest.approx(actual["false_lesions_per_case"])
    assert false_per_case[-1] == pytest.approx(reference.lesion_FPR[-2])


def test_voxel_metrics_follow_definitions():
    score, maps, truth = create_random_case(np.random.default_rng(1), "a")
    lesion = truth.lesion.array
    assert (lesion > truth.gland.array).any()
    gland, region = truth.gland.array, truth.gland.array | lesion
    probability, binary = pad_to_grid(maps.probability), pad_to_grid(maps.binary)
    expected = {
        "voxel_auc": roc_auc_score(lesion[region], probability[region]),
        "voxel_auc_in_gland": roc_auc_score(lesion[gland], probability[gland]),
        "sensitivity": binary[region & lesion].mean(),
        "specificity": 1 - binary[region & ~lesion].mean(),
        "accuracy": (binary == lesion)[region].mean(),
        "dice": 2 * (binary & lesion).sum() / (binary.sum() + lesion.sum()),
        "voxel_brier": ((probability - lesion) ** 2)[region].mean(),
        "probability_over_volume": probability.sum() / lesion.sum(),
    }
    actual = summarise([score])
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert actual["voxel_auc_interval"] is None and actual["patient_auc"] is None
    bins = compute_curves([score])["reliability"]["voxels"]
    assert sum(b["count"] * b["observed"] for b in bins) == pytest.approx((lesion & region).sum())


def create_patient_scores(values, **fields):
    return [
        CaseScore(0.5, 0.5, True, {"voxel_auc": value}, case=CaseInfo(str(n), str(n)), **fields)
        for n, value in enumerate(values)
    ]


def test_intervals_resample_patients_not_studies_or_repeats():
    values = np.random.default_rng(0).normal(0.8, 0.05, 60)
    once = create_patient_scores(values)
    low, high = summarise(once)["voxel_auc_interval"]
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.1)
    more_studies = [replace(once[0], case=CaseInfo(f"again {n}", "0")) for n in range(30)]
    for scores in (once + more_studies, once + create_patient_scores(values, repeat=1)):
        assert summarise(scores)["voxel_auc_interval"] == pytest.approx([low, high])


def test_clinical_scores_are_compared_on_the_cases_that_have_them():
    rng = np.random.default_rng(0)
    cancer = np.arange(40) % 3 == 0
    actual, density = rng.random((2, 40)) + cancer * [[0.6], [0.2]]
    densities = [None] * 10 + density[10:].tolist()
    scores = [
        CaseScore(
            0.5, actual[n], True, case=CaseInfo(str(n), str(n), cancer[n], densities[n], n % 5 + 1)
        )
        for n in range(40)
    ]
    summary = summarise(scores)
    assert summary["pirads_auc"] == pytest.approx(roc_auc_score(cancer, np.arange(40) % 5))
    assert summary["gain_over_psa_density"] == pytest.approx(
        roc_auc_score(cancer[10:], actual[10:]) - roc_auc_score(cancer[10:], density[10:])
    )
    assert summary["lesion_ap"] is summary["voxel_auc"] is summary["dice_found"] is None


@pytest.mark.parametrize(
    ("test", "reference"),
    [
        ("wilcoxon", stats.wilcoxon),
        ("t-test", stats.ttest_rel),
        ("mann-whitney", stats.mannwhitneyu),
    ],
)
def test_hypothesis_tests_use_one_value_per_patient(test, reference):
    first, second = np.random.default_rng(0).normal([[0.85], [0.8]], 0.05, (2, 12))
    (row,) = compute_differences(
        create_patient_scores(first) + create_patient_scores(first, repeat=1),
        create_patient_scores(second)[::-1] + create_patient_scores(second, repeat=1),
        test,
    )
    assert row["p"] == pytest.approx(reference(first, second).pvalue)
    assert row["difference"] == pytest.approx(np.mean(first - second))


@pytest.mark.parametrize(("signal", "at_chance", "beats"), [(0, True, False), (1, False, True)])
def test_patient_level_method_is_compared_with_chance_and_psa_density(signal, at_chance, beats):
    noise = np.repeat(np.random.default_rng(0).random(20), 2)
    scores = [
        CaseScore(
            0.5, noise[n] + signal * (n % 2), True, case=CaseInfo(str(n), str(n), n % 2, n // 2)
        )
        for n in range(40)
    ]
    summary = ValidationResult(Experiment("", WholeGland()), scores=scores).summarise()
    assert (summary["at_chance"], summary["beats_psa_density"]) == (at_chance, beats)
