"""The lesion table of the shared cases that have a lesion, beside flash-radiomics, on one core."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import SimpleITK as sitk
from threadpoolctl import threadpool_limits

from prostate_cad import load_study, radiomics
from prostate_cad.features import ibsi
from prostate_cad.features.shape.morphology import compute_morphology_features
from prostate_cad.io.tables import read_cases
from prostate_cad.study import Study
from prostate_cad.volume import Array

from . import peer
from .harness import BenchmarkResult, get_data_directory

IMAGES = ("t2", "adc", "high_b")
LEVELS = 64
PEER = "flash-radiomics"


def measure() -> Iterator[BenchmarkResult]:
    cases = [case for case in read_cases(get_data_directory() / "mri" / "cases.csv") if case.cancer]
    studies = [load_study(**{n: case.inputs[n] for n in (*IMAGES, "lesion")}) for case in cases]
    crops = [crop for study in studies for crop in _crop_lesion(study)]
    for crop in crops:
        _assert_features_match(*crop)
    job = f"{len(cases)} lesions in three images"
    yield BenchmarkResult(
        f"{job}, from cropped arrays",
        _measure_cpu_time(lambda: [_compute_features(*crop) for crop in crops], 5),
        f"{PEER}' computing step",
        _measure_cpu_time(lambda: [peer.compute_lesion_features(*crop) for crop in crops], 3),
        "CPU time; values checked",
    )
    files = [{name: str(case.inputs[name]) for name in (*IMAGES, "lesion")} for case in cases]
    loaded = [{name: sitk.ReadImage(path) for name, path in case.items()} for case in files]
    with TemporaryDirectory() as scratch:
        yield BenchmarkResult(
            f"{job}, from whole images in memory",
            _measure_cpu_time(
                lambda: [
                    _compute_features(*crop) for study in studies for crop in _crop_lesion(study)
                ],
                5,
            ),
            f"{PEER}' execute",
            _measure_cpu_time(partial(_run_peer, loaded, Path(scratch)), 2),
            "CPU time; it always writes HDF5",
        )
        yield BenchmarkResult(
            f"{job}, from files to a table",
            _measure_cpu_time(partial(radiomics, cases, scratch, jobs=1), 3),
            f"{PEER}' execute",
            _measure_cpu_time(partial(_run_peer, files, Path(scratch)), 2),
            "CPU time; only ours reads the gland, checks the study and aligns the diffusion",
        )


def _assert_features_match(image: Array, mask: Array, *settings: Any) -> None:
    ours = _compute_features(image, mask, *settings)
    for name, value in peer.compute_lesion_features(image, mask, *settings).items():
        # The peer divides the axes' covariance by n, and joins some corners of its mesh otherwise.
        scale = (1 - 1 / mask.sum()) ** 0.5 if "axis" in name else 1
        tolerance = 1e-3 if name.startswith("shape") else 2e-5
        np.testing.assert_allclose(scale * ours[name], value, tolerance, 1e-5, err_msg=name)


def _measure_cpu_time(job: Callable[[], object], repeats: int) -> float:
    """The least of several runs, summed over threads, since both sides' readers use some."""
    times = []
    for _ in range(repeats):
        with threadpool_limits(1):  # or threads that only wait would be counted
            start = time.process_time()
            job()
            times.append(time.process_time() - start)
    return min(times)


def _crop_lesion(study: Study) -> Iterator[tuple[Array, Array, Array, int, bool]]:
    lesion = study.lesion.crop_to_foreground()
    for name in IMAGES:
        image = getattr(study, name).resample_array(lesion.grid).astype(np.float32)
        yield image, lesion.array, lesion.grid.spacing_mm, LEVELS, name == "t2"


def _compute_features(
    image: Array, mask: Array, spacing_mm: Array, levels: int, shape: bool
) -> dict:
    """What the table computes, but over the lesion's own range, as the peer bins it."""
    bins = levels, (float(image[mask].min()), float(image[mask].max()))
    features = ibsi.compute_first_order_features(
        image, mask, *bins
    ) | ibsi.compute_texture_features(image, mask, *bins)
    morphology = compute_morphology_features(mask, spacing_mm) if shape else {}
    return features | {f"shape_{name}": value for name, value in morphology.items()}


def _run_peer(cases: list[dict[str, Any]], scratch: Path) -> None:
    """Each file is read once, and the peer puts the mask on each image's own grid."""
    for case in cases:
        mask = sitk.ReadImage(case["lesion"]) if isinstance(case["lesion"], str) else case["lesion"]
        for name in IMAGES:
            extractor = peer.create_lesion_extractor(
                name == "t2", binCount=LEVELS, correctMask=True, additionalInfo=False
            )
            extractor.execute(case[name], mask, output_hdf5_path=scratch / f"{name}.h5")
            (scratch / f"{name}.h5").unlink()
