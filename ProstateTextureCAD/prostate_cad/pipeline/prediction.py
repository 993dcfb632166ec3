"""From a study's features to calibrated maps and scores, for detection and evaluation alike."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..learning.calibration import OPERATING_POINTS, Calibration
from ..learning.logistic import apply_sigmoid
from ..learning.risk import CLINICAL_RANGES, ClinicalValues
from ..lesions.candidates import Candidates
from ..volume import Array, Grid, Mask, Volume, compute_bounding_box
from .contract import Features, Fit, Method
from .model import Model

_MIN_PSA_DENSITY = 0.0075  # ng/ml²; a PSA of 0.3 in a gland of 40 ml


@dataclass(frozen=True, eq=False)
class Prediction:
    """Arrays on `grid`, a crop of the study's own, and 0 outside `region`."""

    grid: Grid
    region: Mask
    probability: Array
    binary: Mask
    labels: Array  # uint8; label n is the n-th lesion, best first
    lesion_scores: tuple[float, ...]
    patient_score: float
    threshold: float
    # The scores before calibration, in the same order: see `squash_ranking_score`.
    lesion_ranks: tuple[float, ...]
    patient_rank: float
    ranking_scores: Array  # on the working grid, for scoring other masks
    image_score: float | None = None  # `patient_score` without clinical values

    @property
    def detection(self) -> Array:
        """Each lesion filled with its score."""
        return np.array([0, *self.lesion_scores], np.float32)[self.labels]


def predict(
    model: Model,
    features: Features,
    scores: Array,
    operating_point: str = "balanced",
    psa_density: float | None = None,
) -> Prediction:
    """Compute the maps, lesions and patient score of a voxel-level model.

    Parameters
    ----------
    model : Model
    features : Features
    scores : ndarray
        From `compute_scores`.
    operating_point : {"sensitive", "balanced", "specific"}
    psa_density : float, optional
        In ng/ml².

    Returns
    -------
    Prediction

    Raises
    ------
    InputError
        If `operating_point` is unknown or no voxel was assessed.
    """
    calibration = model.calibration
    threshold = get_threshold(model, operating_point)
    offset = compute_clinical_offset(calibration, features, psa_density)
    candidates, top_peak, ranking_scores = find_ranked_candidates(
        model.method, model.fit, calibration, scores, features
    )
    log_odds = Volume(
        features.scatter_to_image(calibration.voxel.compute_log_odds(scores)), features.grid
    )
    grid, region = features.assessed.grid, features.assessed.array
    probability = np.zeros(grid.shape, np.float32)
    probability[region] = apply_sigmoid(
        resample_valid_voxels(log_odds, features.region, grid)[region]
    )
    binary = probability >= threshold
    labels = np.zeros(grid.shape, np.uint8)
    peaks: list[float] = []
    # With clinical values, the listing threshold was set with no condition on the binary map.
    requires_binary = not (candidates.is_imported or calibration.clinical)
    for label, peak in enumerate(candidates.peaks, 1):
        listing_score = calibration.compute_listing_score(peak, offset)
        if listing_score < calibration.min_listing_scores[operating_point]:
            break
        mask = Volume(candidates.labels == label, features.grid).resample_array(grid) & region
        if peaks and mask.any():  # PI-CAI's detection maps allow no two lesions to touch
            box = compute_bounding_box(mask, 1)
            mask[box] &= ndimage.maximum_filter(labels[box], 3) == 0
        if (binary[mask] if requires_binary else mask).any():
            peaks.append(peak)
            labels[mask] = len(peaks)
    lesion_offset = offset / calibration.lesion.slope
    return Prediction(
        grid,
        region,
        probability,
        binary,
        labels,
        lesion_scores=tuple(calibration.compute_lesion_score(peaks, offset).tolist()),
        patient_score=float(calibration.compute_patient_score(top_peak, offset)),
        threshold=threshold,
        lesion_ranks=tuple(squash_ranking_score(peak + lesion_offset) for peak in peaks),
        patient_rank=squash_ranking_score(top_peak + offset / calibration.patient.slope),
        # A region too small to be a lesion must not let a drawn mask outscore its patient.
        ranking_scores=np.minimum(ranking_scores, top_peak),
        image_score=float(calibration.compute_patient_score(top_peak)),
    )


def is_psa_suppressed(psa_density: float | None) -> bool:
    """Return whether `psa_density` is so low, as under treatment, that it is no evidence."""
    return psa_density is not None and psa_density < _MIN_PSA_DENSITY


def get_clinical_values(features: Features, psa_density: float | None) -> ClinicalValues:
    """Return `psa_density` with the clinical values that the method put in `features.extras`."""
    if is_psa_suppressed(psa_density):
        psa_density = None
    values = {
        name: float(features.extras[name]) for name in CLINICAL_RANGES if name in features.extras
    }
    return {**values, "psa_density": psa_density}


def compute_clinical_offset(
    calibration: Calibration, features: Features, psa_density: float | None
) -> float:
    """Compute the log-odds that a study's clinical values add to its scores."""
    values = get_clinical_values(features, psa_density)
    return sum(calibration.compute_clinical_terms(values).values())


def score_mask(
    model: Model, features: Features, maps: Prediction, mask: Volume, psa_density: float | None
) -> float | None:
    """Score `mask` as a finding would be scored; None if none of it was assessed."""
    voxels = mask.resample_array(features.grid)
    if not voxels.any():  # it is smaller than a working voxel
        voxels = Volume(mask.array.astype(np.float32), mask.grid).resample_array(features.grid) > 0
    voxels = voxels & features.region
    if not voxels.any():
        return None
    offset = compute_clinical_offset(model.calibration, features, psa_density)
    return float(model.calibration.compute_lesion_score(maps.ranking_scores[voxels].max(), offset))


def squash_ranking_score(ranking_score: float) -> float:
    """Map an uncalibrated score to between 0 and 1, for ordering cases from different folds.

    One model's calibrated scores have the same order. Those of different folds do not: each
    sigmoid is biased against the held-out patients, so that even a constant score has an AUC of 0.
    """
    return float(0.5 + np.arctan(ranking_score) / np.pi)


def predict_patient(model: Model, scores: Array) -> float:
    """Compute the one calibrated score of a patient-level model."""
    return float(model.calibration.voxel(scores)[0])


def check_operating_point(name: str) -> None:
    """Raise `InputError` unless `name` is one of `OPERATING_POINTS`."""
    if name not in OPERATING_POINTS:
        choices = ", ".join(OPERATING_POINTS)
        raise InputError(f'There is no operating point "{name}": choose from {choices}.')


def get_threshold(model: Model, operating_point: str) -> float:
    """Return the binary map's probability threshold at `operating_point`."""
    check_operating_point(operating_point)
    return model.calibration.thresholds[operating_point]


def compute_scores(model: Model, features: Features) -> Array:
    """Compute each row's uncalibrated score; raise `FloatingPointError` if one is not finite."""
    scores = model.method.score(model.fit, features)
    if not np.isfinite(scores).all():
        raise FloatingPointError(f"{model.name} gave undefined scores")
    return scores


def find_ranked_candidates(
    method: Method, fit: Fit, calibration: Calibration, scores: Array, features: Features
) -> tuple[Candidates, float, Array]:
    """Segment and rank candidate lesions on the working grid.

    Returns
    -------
    candidates : Candidates
    top_peak : float
        The best candidate's ranking score; with none, the region's 99th percentile.
    ranking_scores : ndarray
        As an image on the working grid.
    """
    probability = features.scatter_to_image(calibration.voxel(scores)) * features.region
    ranking_scores = features.scatter_to_image(method.compute_ranking_scores(fit, features, scores))
    min_probability = calibration.thresholds["sensitive"]
    candidates = method.find_candidates(
        Volume(probability, features.grid), min_probability, ranking_scores
    )
    if candidates.peaks.size:
        return candidates, float(candidates.peaks[0]), ranking_scores
    return candidates, float(np.percentile(ranking_scores[features.region], 99)), ranking_scores


def resample_valid_voxels(image: Volume, valid: Mask, grid: Grid) -> Array:
    """Resample `image` to `grid` from its `valid` voxels alone, so that edges are not diluted."""
    if not valid.any():
        raise InputError("The segmented region is too small to assess.")
    box = compute_bounding_box(valid, (0, 2, 2))
    image = image.crop(box)
    # A slice is far thicker than a pixel, so the nearest voxel is in the same slice if any is.
    nearest = ndimage.distance_transform_edt(~valid[box], image.grid.spacing_mm, False, True)
    return Volume(image.array[tuple(nearest)], image.grid).resample_array(grid, extend=True)
