"""Fitting the constants of the parabolic PZ to the zone masks in anatomy/."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...anatomy.coordinates import compute_slice_coordinate
from ...anatomy.zones import Parabola
from ...io.volumes import read_volume
from ...volume import Volume, compute_dice

_PZ_LABEL = 1
_TEST_STRIDE = 5
_SAMPLES_PER_STUDY = 500


def build_parabola(data_directory: Path) -> tuple[Parabola, dict[str, Any]]:
    """Fit the parabola, and return it with its card's `training` and `validation`.

    Every fifth patient is held out, as is anyone with the PSA and age of a patient in mri/.
    """
    directory = data_directory / "anatomy"
    rows = _read_rows(directory / "studies.csv")
    imaged = {(row["psa"], row["age"]) for row in _read_rows(data_directory / "mri" / "cases.csv")}
    patients = {row["patient"] for row in rows}
    test_patients = set(sorted(patients)[::_TEST_STRIDE])
    test_patients |= {row["patient"] for row in rows if (row["psa"], row["age"]) in imaged}
    training_paths = [directory / r["zones"] for r in rows if r["patient"] not in test_patients]
    test_paths = [directory / r["zones"] for r in rows if r["patient"] in test_patients]
    parabola = fit_parabola(_read_masks(training_paths))
    scores = [
        compute_dice(parabola.segment_pz(gland).array, pz.array) or 0
        for gland, pz in _read_masks(test_paths)
    ]
    return parabola, {
        "training": {
            "description": "Model-labelled zones of PI-CAI (Saha et al., CC BY-NC 4.0)",
            "patients": len(patients - test_patients),
            "studies": len(training_paths),
        },
        "validation": {
            "protocol": f"{len(test_patients)} patients held out",
            "studies": len(scores),
            "dice": round(float(np.mean(scores)), 3),
            "worst_dice": round(float(min(scores)), 3),
        },
    }


def fit_parabola(masks: Iterable[tuple[Volume, Volume]]) -> Parabola:
    """Find the constants, in steps of 0.02, with the best mean Dice over (gland, PZ) pairs."""
    rng = np.random.default_rng(0)
    vertices, curvatures = np.linspace(0, 1, 51), np.linspace(0, 2.5, 126)
    total_dice = np.zeros((len(curvatures), len(vertices)))
    for gland, pz in masks:
        voxels = tuple(rng.choice(np.argwhere(gland.array), _SAMPLES_PER_STUDY).T)
        y, x = (
            np.broadcast_to(compute_slice_coordinate(gland.array, axis), gland.grid.shape)[voxels]
            for axis in (1, 2)
        )
        predicted = (y + curvatures[:, None] * x**2)[:, None] > vertices[:, None]
        expected = pz.array[voxels]
        overlap = predicted[..., expected].sum(axis=2)
        total_dice += 2 * overlap / (predicted.sum(axis=2) + expected.sum() + 1e-9)
    curvature, vertex = np.unravel_index(total_dice.argmax(), total_dice.shape)
    return Parabola(round(float(vertices[vertex]), 2), round(float(curvatures[curvature]), 2))


def _read_masks(paths: Iterable[Path]) -> Iterator[tuple[Volume, Volume]]:
    for path in paths:
        labels = read_volume(path).crop_to_foreground().reorient_to_lps()
        yield Volume(labels.array > 0, labels.grid), Volume(labels.array == _PZ_LABEL, labels.grid)


def _read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
