"""`compare` decides by lesion and patient metrics, on synthetic scores with a known answer."""

import pytest

from prostate_cad.cohort.compare import summarise_comparison
from prostate_cad.cohort.experiments import Experiment
from prostate_cad.cohort.scoring import CaseInfo, CaseScore, LesionMatch
from prostate_cad.cohort.validation import ValidationResult
from prostate_cad.methods.baseline import Baseline


def create_result(hit_count, false_count, voxel_auc):
    """24 patients, of whom the first 12 have one cancer each."""
    scores = []
    for n in range(24):
        lesions = [[1, 0.9, 0.9, 0.6] if n < hit_count else [1, 0, 0, 0]] if n < 12 else []
        lesions += [[0, 0.3, 0.3, 0]] * (n >= 24 - false_count)
        metrics = {"voxel_auc": voxel_auc, "false_lesions_per_case": float(n >= 24 - false_count)}
        rank = max((row[2] for row in lesions), default=0)
        matches = tuple(LesionMatch(*row) for row in lesions)
        case = CaseInfo(str(n), str(n), n < 12)
        scores.append(CaseScore(rank, rank, rank > 0, metrics, matches, matches, case=case))
    return ValidationResult(Experiment("", Baseline()), scores=scores)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (create_result(5, 2, 0.99), "is worse in"),
        (create_result(9, 0, 0.99), "fewer cancers"),
        (create_result(10, 11, 0.99), "is worse in false findings"),
        (create_result(10, 2, 0.80), "cannot be told"),
    ],
)
def test_voxel_auc_does_not_affect_conclusion(new, expected):
    assert expected in summarise_comparison(new, create_result(10, 2, 0.9))


def test_more_hits_is_better_and_counts_are_reported():
    summary = summarise_comparison(create_result(12, 2, 0.8), create_result(6, 2, 0.9))
    assert "is better in" in summary and "12 of 12 cancers, against 6" in summary
