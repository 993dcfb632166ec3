"""Sample training voxels from labelled studies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..common.errors import InputError
from ..volume import Array, Mask
from .contract import Features, TrainingExample


@dataclass(frozen=True, eq=False)
class VoxelSamples:
    """Sampled rows of several studies."""

    names: tuple[str, ...]
    values: Array  # (sample, feature)
    labels: Mask
    patients: Array  # one integer a patient


def sample_rows(
    examples: Sequence[TrainingExample], count: int, seed: int = 0
) -> Iterator[tuple[int, Features, Array, Mask]]:
    """Sample about `count` rows, half of them cancer, in equal numbers per patient.

    Yields
    ------
    tuple
        Each example's patient index, features, sampled row indices and their labels.

    Raises
    ------
    InputError
        If no example has cancer.
    """
    study_counts = Counter(example.patient for example in examples)
    patient_indices = {patient: index for index, patient in enumerate(study_counts)}
    cancer_patient_count = len({example.patient for example in examples if example.cancer})
    if not cancer_patient_count:
        raise InputError("Training needs segmented cancer, and these cases have none.")
    rng = np.random.default_rng(seed)
    for example in examples:
        features = example.features
        labels = example.lesion[features.mask]
        class_rows = []
        for label, patient_count in ((True, cancer_patient_count), (False, len(study_counts))):
            available_rows = np.flatnonzero(labels == label)
            row_count = max(1, round(count / 2 / patient_count / study_counts[example.patient]))
            class_rows.append(
                rng.choice(available_rows, min(row_count, available_rows.size), replace=False)
            )
        rows = np.sort(np.concatenate(class_rows))
        yield patient_indices[example.patient], features, rows, labels[rows]


def convert_rows_to_mask(features: Features, rows: Array) -> Mask:
    """Convert row indices to a mask on the working grid."""
    voxels = np.zeros(features.mask.shape, bool)
    voxels.flat[np.flatnonzero(features.mask)[rows]] = True
    return voxels


def sample_voxels(examples: Sequence[TrainingExample], count: int, seed: int = 0) -> VoxelSamples:
    """Gather the feature values of `sample_rows` in one table."""
    values, labels, patients = [], [], []
    for patient, features, rows, row_labels in sample_rows(examples, count, seed):
        values.append(features.values[rows])
        labels.append(row_labels)
        patients.append(np.full(rows.size, patient))
    samples = VoxelSamples(features.names, *map(np.concatenate, (values, labels, patients)))
    if not samples.labels.any():
        raise InputError("No segmented cancer lies in the region that this method trains on.")
    return samples
