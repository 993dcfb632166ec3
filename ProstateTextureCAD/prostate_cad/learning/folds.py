"""Cross-validation folds that never split a patient."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..volume import Array


def assign_patient_folds(
    patients: ArrayLike, cancer: ArrayLike, fold_count: int, seed: int = 0
) -> Array:
    """Assign rows to folds by patient, stratified by whether the patient has cancer.

    Parameters
    ----------
    patients, cancer : array_like, shape (row,)
    fold_count : int
        With this many patients or fewer, each patient is one fold.
    seed : int

    Returns
    -------
    ndarray of int, shape (row,)
    """
    from sklearn.model_selection import StratifiedGroupKFold

    names, patient_indices = np.unique(np.asarray(patients), return_inverse=True)
    has_cancer = np.bincount(patient_indices, np.asarray(cancer, float)) > 0
    if len(names) <= fold_count:
        return patient_indices
    # scikit-learn requires `fold_count` rows of each class, so each patient is repeated.
    labels = has_cancer.repeat(fold_count)
    groups = np.random.default_rng(seed).permutation(len(names)).repeat(fold_count)
    folds = np.empty(len(labels), int)
    for fold, (_, test_rows) in enumerate(
        StratifiedGroupKFold(fold_count).split(labels, labels, groups)
    ):
        folds[test_rows] = fold
    return folds[::fold_count][patient_indices]
