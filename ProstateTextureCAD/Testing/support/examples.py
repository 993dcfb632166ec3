"""Training a method on synthetic studies in memory."""

from types import SimpleNamespace

import numpy as np

from prostate_cad.learning.metrics import compute_auc
from prostate_cad.pipeline import detection


def extract_study_features(method, study, names=None):
    """Return a method's features of a segmented study."""
    return detection.extract_study_features(method, method.preprocess(study), names)


def create_examples(method, studies):
    examples = []
    for index, study in enumerate(studies):
        features = extract_study_features(method, study)
        lesion = study.lesion.resample_array(features.grid)
        examples.append(
            SimpleNamespace(
                patient=str(index),
                cancer=bool(lesion.any()),
                features=features,
                lesion=lesion,
                psa_density=None,
            )
        )
    return examples


def compute_voxel_auc(method, fit, example):
    scores = method.score(fit, example.features)
    return compute_auc(example.lesion[example.features.mask], scores)


def compute_map_correlation(first, second):
    """Correlate two results' probabilities over the voxels that both assessed."""
    both = first.region.array.astype(bool) & second.region.array.astype(bool)
    return np.corrcoef(first.probability.array[both], second.probability.array[both])[0, 1]
