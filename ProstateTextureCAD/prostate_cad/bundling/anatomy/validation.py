"""The metrics on the segmenter's card. Each study is segmented by networks that never saw it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...anatomy.points import validate_points
from ...anatomy.segmenter import AnatomySegmenter, GlandPrediction
from ...volume import Volume, compute_dice
from .dataset import EXPERT_COHORT, AnatomyCase, LabelledScan
from .simulation import CONDITIONS, iterate_prostate_free_crops, simulate_clicks

Metrics = dict[str, Any]
Predictions = Mapping[AnatomyCase, GlandPrediction]

_MIN_FULL_FIELD_MM = 150
_SET_ASIDE_FOLD = 0


def summarise_cohorts(predictions: Predictions) -> Metrics:
    """Compare out-of-fold predictions with each cohort's own masks, by fold or manufacturer."""
    groups = defaultdict(list)
    for case, prediction in predictions.items():
        if not case.is_trainable:
            continue
        if case.cohort == EXPERT_COHORT:
            name = "experts' masks"
            subgroup = "set-aside fold" if case.fold == _SET_ASIDE_FOLD else "design folds"
        else:
            name, subgroup = "model-labelled masks", case.manufacturer
        scores = score_prediction(prediction, case.read_scan())
        groups[name].append(scores)
        groups[f"{name}, {subgroup}"].append(scores)
    return {name: summarise_scores(scores) for name, scores in groups.items()}


def validate_interactive(
    cases: Sequence[AnatomyCase], segmenters: Mapping[int, AnatomySegmenter]
) -> Metrics:
    """Measure the gland from simulated clicks, and the PZ within the experts' gland."""
    rng, groups = np.random.default_rng(0), defaultdict(list)
    for index, case in enumerate(case for case in cases if case.cohort == EXPERT_COHORT):
        scan, segmenter = case.read_scan(), segmenters[case.fold]
        clicks = simulate_clicks(scan.gland, rng, on_one_slice=bool(index % 2))
        points_mm = validate_points(clicks, scan.t2.grid, case.name)
        predictions = {
            "six points": segmenter.segment_from_points(scan.t2, points_mm),
            "provided gland": GlandPrediction(
                scan.gland, segmenter.segment_pz(scan.t2, scan.gland), 1
            ),
        }
        for name, prediction in predictions.items():
            groups[name].append(score_prediction(prediction, scan))
    return {
        name: {key: summarise_scores(scores)[key] for key in ("studies", "gland_dice", "pz_dice")}
        for name, scores in groups.items()
    }


def validate_full_fields(
    cases: Sequence[AnatomyCase], segmenters: Mapping[int, AnatomySegmenter]
) -> Metrics:
    """Measure uncropped scans against the experts' masks, under each simulated condition.

    Also counts the rejections of images that show no prostate, or show it back to front.
    """
    expert_cases = {case.patient: case for case in cases if case.cohort == EXPERT_COHORT}
    groups, counts = defaultdict(list), defaultdict[str, Counter[str]](Counter)
    for case in cases:
        if case.cohort != "mri" or case.patient not in expert_cases:
            continue
        scan, segmenter = case.read_scan(expert_cases[case.patient]), segmenters[case.fold]
        if (scan.t2.grid.spacing_mm * scan.t2.grid.shape)[1:].min() < _MIN_FULL_FIELD_MM:
            continue
        for name, simulate in CONDITIONS.items():
            simulated = simulate(scan)
            groups[name].append(score_prediction(segmenter.predict_gland(simulated.t2), simulated))
        invalid_images = {
            "prostate-free crops": iterate_prostate_free_crops(scan),
            "back to front": [Volume(scan.t2.array[:, ::-1], scan.t2.grid)],
        }
        for name, images in invalid_images.items():
            counts[name].update(_classify_prediction(segmenter.predict_gland(t2)) for t2 in images)
    return {name: summarise_scores(scores) for name, scores in groups.items()} | {
        name: dict(count) for name, count in counts.items()
    }


def score_prediction(prediction: GlandPrediction | None, scan: LabelledScan) -> Metrics:
    """Score a prediction against the reference masks, even if it would be rejected."""
    if prediction is None:
        return {"gland_dice": 0, "pz_dice": 0, "volume_error": -1, "status": "rejected"}
    return {
        "gland_dice": compute_dice(prediction.gland.array, scan.gland.array),
        "pz_dice": compute_dice(prediction.pz.array, scan.pz.array),
        "volume_error": prediction.gland.volume_ml / scan.gland.volume_ml - 1,
        "status": _classify_prediction(prediction),
    }


def summarise_scores(scores: Sequence[Metrics]) -> Metrics:
    """Average the outputs of `score_prediction`, and count their statuses."""
    columns = {key: np.array([score[key] for score in scores]) for key in scores[0]}
    statistics = {
        "gland_dice": columns["gland_dice"].mean(),
        "min_gland_dice": columns["gland_dice"].min(),
        "pz_dice": columns["pz_dice"].mean(),
        "volume_bias": columns["volume_error"].mean(),
        "absolute_volume_error": np.abs(columns["volume_error"]).mean(),
    }
    return {
        "studies": len(scores),
        **{name: round(float(value), 3) for name, value in statistics.items()},
        **{status: int((columns["status"] == status).sum()) for status in ("flagged", "rejected")},
    }


def _classify_prediction(prediction: GlandPrediction | None) -> str:
    if prediction is None or not prediction.is_plausible:
        return "rejected"
    return "accepted" if prediction.is_reliable else "flagged"
