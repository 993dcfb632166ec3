"""Per-study scores: a prediction compared with its ground truth."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..learning.metrics import compute_roc_counts
from ..lesions.candidates import MIN_HIT_IOU, label_components
from ..lesions.measure import classify_zone, compute_centroid_lps_mm
from ..pipeline.contract import Features
from ..pipeline.detection import extract_study_features, prepare_anatomy
from ..pipeline.model import Model
from ..pipeline.prediction import (
    Prediction,
    compute_scores,
    get_threshold,
    predict,
    predict_patient,
    squash_ranking_score,
)
from ..study import Study
from ..volume import Array, Mask, Volume, compute_bounding_box

ROC_FALSE_POSITIVE_RATES = np.linspace(0, 1, 51) ** 2  # densest where ROC curves bend
RELIABILITY_BIN_EDGES = np.array([0, 0.001, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 1])


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """A study's masks, on a common crop of the T2 grid or on the whole ultrasound image."""

    lesion: Volume
    gland: Volume | None = None
    pz: Volume | None = None
    # Lesion voxels that an automatic gland omits, and whose nearest gland voxel is in the PZ.
    omitted_pz_lesion: Volume | None = None

    @classmethod
    def from_study(cls, study: Study) -> GroundTruth:
        """Crop the masks of a segmented study. A missing lesion mask is taken as empty."""
        grid = study.image.grid
        lesion = study.lesion or Volume(np.zeros(grid.shape, bool), grid)
        if study.ultrasound:
            return cls(lesion, study.gland, study.pz)
        masks = (lesion, study.gland, study.pz)
        box = compute_bounding_box(np.logical_or.reduce([mask.array for mask in masks if mask]))
        lesion = lesion.crop(box)
        gland, pz = (mask and mask.crop(box) for mask in masks[1:])
        if not (gland and pz and "pz" in study.automatic and (lesion.array > gland.array).any()):
            return cls(lesion, gland, pz)
        nearest = ndimage.distance_transform_edt(~gland.array, grid.spacing_mm, False, True)
        omitted = (lesion.array > gland.array) & pz.array[tuple(nearest)]
        return cls(lesion, gland, pz, Volume(omitted, lesion.grid))

    def get_region_mask(self, region: str) -> Mask:
        """Return the voxels on which a method that assesses `region` is scored.

        Tumour outside the gland mask is included, so a segmentation error counts as a miss.
        """
        if region == "pz" and self.pz:
            omitted = self.omitted_pz_lesion
            return self.pz.array | omitted.array if omitted else self.pz.array
        if self.gland:
            return self.gland.array | self.lesion.array
        return self.pz.array if self.pz else np.ones(self.lesion.grid.shape, bool)


@dataclass(frozen=True)
class CaseInfo:
    """A scored study's identity, label and clinical comparators."""

    name: str = ""
    patient: str = ""
    cancer: bool = False
    psa_density: float | None = None
    pirads: int | None = None
    is_flagged: bool = False


class LesionMatch(NamedTuple):
    """A true lesion or a false finding. A missed lesion has a score, rank and Dice of 0."""

    is_cancer: bool
    score: float = 0.0
    rank: float = 0.0
    dice: float = 0.0


@dataclass(frozen=True)
class LesionRecord:
    """One row of `lesions.csv`. The position is the true lesion's, where there is one."""

    outcome: str  # hit, miss, false, or unverified in a cancer with no mask
    score: float | None
    dice: float | None
    true_ml: float | None
    finding_ml: float | None
    zone: str | None
    centroid_l_mm: float
    centroid_p_mm: float
    centroid_s_mm: float
    pictures: tuple[tuple[str, str], ...] = ()  # of a miss: each image's caption and data URI


@dataclass(frozen=True)
class CaseScore:
    """One study's scores. A score is calibrated; a rank is the same before calibration.

    The voxel and lesion fields are empty for a patient-level method, and for a cancer with no mask.
    """

    patient_score: float
    patient_rank: float
    is_positive: bool  # at the operating point
    metrics: Mapping[str, float] = field(default_factory=dict)  # the defined ones only
    matches: tuple[LesionMatch, ...] = ()
    sensitive_matches: tuple[LesionMatch, ...] = ()  # at the sensitive operating point
    lesion_records: tuple[LesionRecord, ...] = ()
    top_lesion_rank: float | None = None
    voxel_roc: tuple[float, ...] = ()  # the sensitivity at each of ROC_FALSE_POSITIVE_RATES
    voxel_bins: tuple[tuple[float, ...], ...] = ()  # from `compute_reliability_bins`
    case: CaseInfo = field(default_factory=CaseInfo)
    repeat: int = 0


def score_study(
    model: Model,
    study: Study,
    truth: Study | None = None,
    name: str = "",
    operating_point: str = "balanced",
) -> CaseScore:
    """Run a model on a study and score the prediction.

    Parameters
    ----------
    model : Model
    study : Study
    truth : Study, optional
        The study whose masks are the ground truth; by default `study` itself.
    name : str, optional
        Identifies the case and its patient in `summarise`.
    operating_point : {"sensitive", "balanced", "specific"}

    Returns
    -------
    CaseScore
    """
    study = prepare_anatomy(study, model.method)
    ground_truth = GroundTruth.from_study(prepare_anatomy(truth, model.method) if truth else study)
    features = extract_study_features(model.method, model.method.preprocess(study), model.fit.names)
    name = name or str(sorted((truth or study).hashes.values()))
    cancer, is_flagged = bool(ground_truth.lesion.array.any()), bool(study.flags or features.flags)
    case = CaseInfo(name, name, cancer, study.psa_density, is_flagged=is_flagged)
    return score_features(model, features, ground_truth, case, operating_point)


def score_features(
    model: Model,
    features: Features,
    ground_truth: GroundTruth,
    case: CaseInfo,
    operating_point: str,
    region: str | None = None,
) -> CaseScore:
    """Predict from a study's features and score the prediction.

    Parameters
    ----------
    model, features, ground_truth, case, operating_point
        A cancer whose lesion mask is empty gets patient-level scores only.
    region : {"gland", "pz", "image"}, optional
        The region to score in; by default the method's.

    Returns
    -------
    CaseScore
    """
    scores = compute_scores(model, features)
    if model.method.output_level == "patient":
        score = predict_patient(model, scores)
        is_positive = bool(score >= get_threshold(model, operating_point))
        return CaseScore(score, squash_ranking_score(scores[0]), is_positive, case=case)
    prediction = predict(model, features, scores, operating_point, case.psa_density)
    if case.cancer and not ground_truth.lesion.array.any():
        pairs = _pair_lesions(prediction, ground_truth.lesion)
        records = (_create_record(pair, ground_truth) for pair in pairs)
        unverified = tuple(replace(record, outcome="unverified") for record in records)
        return replace(_score_patient(prediction), lesion_records=unverified, case=case)
    result = replace(score_maps(prediction, ground_truth, region or model.method.region), case=case)
    if operating_point == "sensitive":
        return result
    prediction = predict(model, features, scores, "sensitive", case.psa_density)
    pairs = _pair_lesions(prediction, ground_truth.lesion)
    return replace(result, sensitive_matches=tuple(pair.match for pair in pairs))


def score_maps(prediction: Prediction, ground_truth: GroundTruth, region: str) -> CaseScore:
    """Score a prediction's maps and lesions. An unassessed voxel has a probability of 0.

    Parameters
    ----------
    prediction : Prediction
    ground_truth : GroundTruth
    region : {"gland", "pz", "image"}
        The region that the method assesses.

    Returns
    -------
    CaseScore
        With a default `case`.
    """
    lesion, in_region = ground_truth.lesion, ground_truth.get_region_mask(region)
    probability = Volume(prediction.probability, prediction.grid).resample_array(lesion.grid)
    binary = Volume(prediction.binary, prediction.grid).resample_array(lesion.grid)
    labels, probabilities = lesion.array[in_region], probability[in_region]
    is_correct = binary[in_region] == labels
    target = lesion.array & in_region if region == "pz" else lesion.array
    pairs = _pair_lesions(prediction, lesion)
    matches = tuple(pair.match for pair in pairs)
    true_ml = np.count_nonzero(target) * lesion.grid.voxel_ml
    metrics: dict[str, float | None] = {
        "accuracy": is_correct.mean(),
        "voxel_brier": np.mean(np.square(probabilities - labels), dtype=float),
        "predicted_ml": prediction.probability.sum(dtype=float) * prediction.grid.voxel_ml,
        "true_ml": true_ml,
        "false_lesions_per_case": sum(not match.is_cancer for match in matches),
    }
    if not lesion.array.any():
        metrics["false_lesions_per_benign_case"] = len(matches)
    for name, voxels in (("sensitivity", labels), ("specificity", ~labels)):
        if voxels.any():
            metrics[name] = is_correct[voxels].mean()
    if target.any():
        positive_ml = np.count_nonzero(prediction.binary) * prediction.grid.voxel_ml
        intersection_ml = np.count_nonzero(binary & target) * lesion.grid.voxel_ml
        metrics["dice"] = 2 * intersection_ml / (positive_ml + true_ml)
    metrics["voxel_auc"], voxel_roc = _compute_voxel_roc(labels, probabilities)
    if region == "gland" and ground_truth.gland:
        gland = ground_truth.gland.array
        auc_in_gland, _ = _compute_voxel_roc(lesion.array[gland], probability[gland])
        metrics["voxel_auc_in_gland"] = auc_in_gland
    if region == "pz":
        metrics["pz_voxel_auc"] = metrics["voxel_auc"]
    elif ground_truth.pz:
        in_pz = ground_truth.get_region_mask("pz")
        metrics["pz_voxel_auc"], _ = _compute_voxel_roc(lesion.array[in_pz], probability[in_pz])
    return replace(
        _score_patient(prediction),
        metrics={name: float(value) for name, value in metrics.items() if value is not None},
        matches=matches,
        sensitive_matches=matches,
        lesion_records=tuple(_create_record(pair, ground_truth) for pair in pairs),
        voxel_roc=voxel_roc,
        voxel_bins=tuple(map(tuple, compute_reliability_bins(labels, probabilities).tolist())),
    )


def compute_reliability_bins(labels: Array, probabilities: Array) -> Array:
    """Bin predictions at `RELIABILITY_BIN_EDGES`.

    Parameters
    ----------
    labels, probabilities : ndarray, shape (n,)

    Returns
    -------
    ndarray, shape (3, bin)
        Each bin's count, sum of probabilities and sum of labels.
    """
    inner_edges = RELIABILITY_BIN_EDGES[1:-1].astype(probabilities.dtype)
    indices, bin_count = np.searchsorted(inner_edges, probabilities, "right"), len(inner_edges) + 1
    return np.array([np.bincount(indices, w, bin_count) for w in (None, probabilities, labels)])


def _score_patient(prediction: Prediction) -> CaseScore:
    return CaseScore(
        float(prediction.patient_score),
        prediction.patient_rank,
        bool(prediction.lesion_scores),
        top_lesion_rank=max(prediction.lesion_ranks, default=0.0),
    )


class _LesionPair(NamedTuple):
    """A true lesion and its finding. A miss has no finding, and a false finding no lesion."""

    lesion: Volume | None
    finding: Volume | None
    match: LesionMatch


def _pair_lesions(prediction: Prediction, lesion_mask: Volume) -> list[_LesionPair]:
    """Match findings to true lesions one to one, by PI-CAI's rules.

    Touching regions are one finding. The assignment maximises the number of hits, then their IoU.
    A further finding on an already matched lesion is neither a hit nor false.
    """
    from scipy.optimize import linear_sum_assignment

    grid = lesion_mask.grid
    lesion_labels, lesion_count = label_components(lesion_mask.array)
    is_marked = prediction.labels > 0
    finding_labels, finding_count = label_components(is_marked)
    scores = np.zeros((finding_count + 1, 2))
    by_label = np.transpose([(0, *prediction.lesion_scores), (0, *prediction.lesion_ranks)])
    np.maximum.at(scores, finding_labels[is_marked], by_label[prediction.labels[is_marked]])
    resampled = Volume(finding_labels, prediction.grid).resample_array(grid, nearest=True)
    intersection = np.zeros((lesion_count + 1, finding_count + 1))
    np.add.at(intersection, (lesion_labels[lesion_mask.array], resampled[lesion_mask.array]), 1)
    finding_sizes = np.bincount(finding_labels[is_marked], minlength=finding_count + 1)
    voxel_ratio = round(prediction.grid.voxel_ml / grid.voxel_ml, 3)  # 1 unless resampled
    size_sum = intersection.sum(axis=1)[:, None] + voxel_ratio * finding_sizes
    intersection, size_sum, scores = intersection[1:, 1:], size_sum[1:, 1:], scores[1:]
    iou, dice = intersection / (size_sum - intersection), 2 * intersection / size_sum
    is_hit = iou >= MIN_HIT_IOU
    assignment = zip(*linear_sum_assignment(is_hit * (1 + iou), maximize=True), strict=True)
    hits = {row: column for row, column in assignment if is_hit[row, column]}
    lesions = [
        Volume(lesion_labels == n + 1, grid).crop_to_foreground() for n in range(lesion_count)
    ]
    findings = [
        Volume(finding_labels == n + 1, prediction.grid).crop_to_foreground()
        for n in range(finding_count)
    ]
    pairs = []
    for row, column in hits.items():
        score, rank = scores[column].tolist()
        match = LesionMatch(True, score, rank, float(dice[row, column]))
        pairs.append(_LesionPair(lesions[row], findings[column], match))
    for row in range(lesion_count):
        if row not in hits:
            pairs.append(_LesionPair(lesions[row], None, LesionMatch(True)))
    for column in np.flatnonzero(~is_hit.any(axis=0)):
        match = LesionMatch(False, *scores[column].tolist())
        pairs.append(_LesionPair(None, findings[column], match))
    return pairs


def _create_record(pair: _LesionPair, ground_truth: GroundTruth) -> LesionRecord:
    lesion, finding, match = pair
    mask = lesion or finding
    assert mask is not None
    left_mm, posterior_mm, superior_mm = map(float, compute_centroid_lps_mm(mask))
    return LesionRecord(
        "false" if not lesion else "hit" if finding else "miss",
        match.score if finding else None,
        match.dice if lesion and finding else None,
        lesion.volume_ml if lesion else None,
        finding.volume_ml if finding else None,
        classify_zone(mask, ground_truth.gland, ground_truth.pz) if ground_truth.pz else None,
        left_mm,
        posterior_mm,
        superior_mm,
    )


def _compute_voxel_roc(labels: Mask, scores: Array) -> tuple[float | None, tuple[float, ...]]:
    """Return the AUC and the resampled ROC curve; (None, ()) unless both classes occur."""
    if labels.all() or not labels.any():
        return None, ()
    counts = compute_roc_counts(labels, scores)[:2]
    false_rate, true_rate = (np.append(0, count / count[-1]) for count in counts)
    curve = np.interp(ROC_FALSE_POSITIVE_RATES, false_rate, true_rate).round(4)
    return float(np.trapezoid(true_rate, false_rate)), tuple(curve.tolist())
