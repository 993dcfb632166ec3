"""The ultrasound method on 350 × 300 frames, the size of Han's images."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from prostate_cad.cohort.train import train
from prostate_cad.features.texture.autocorrelation import compute_autocorrelation_maps
from prostate_cad.io.ultrasound import read_raster_image
from prostate_cad.loading import load_study
from prostate_cad.pipeline.detection import run_detection
from prostate_cad.volume import Array, Grid, Volume

from .harness import BenchmarkResult, get_data_directory, measure_best_time

_FRAME_COUNT = 10
_LOOPED_ROWS = 3  # of 300; the time is scaled up


def measure() -> Iterator[BenchmarkResult]:
    directory = get_data_directory() / "ultrasound"
    image = read_raster_image(directory / "case002.png").astype(np.float32)
    frame = ndimage.zoom(image, np.divide((1, 300, 350), image.shape), order=1)
    full_mask = np.ones(frame.shape, bool)
    ours = measure_best_time(partial(compute_autocorrelation_maps, frame, full_mask), 10)
    windows = sliding_window_view(np.pad(frame[0], 12, "symmetric"), (25, 25))
    name = "Autocorrelation, 7 × 7 lags in 25 × 25, every pixel of 350 × 300"
    looped = (
        measure_best_time(partial(_compute_by_window, windows[:_LOOPED_ROWS]), 1)
        * len(windows)
        / _LOOPED_ROWS
    )
    yield BenchmarkResult(
        name, ours, "direct formula, a window at a time", looped, "peer timed on 3 rows"
    )
    yield BenchmarkResult(
        name,
        ours,
        "direct formula, einsum a row",
        measure_best_time(partial(_compute_by_row, windows)),
    )

    model = train(directory / "cases.csv", "ultrasound", validate=False, jobs=1)
    for count in (1, _FRAME_COUNT):
        frames = np.repeat(frame, count, axis=0)
        study = load_study(
            ultrasound=Volume(frames, Grid.create_axial(frames.shape, (1, 0.2, 0.2)))
        )
        seconds = measure_best_time(partial(run_detection, study, model)) / count
        name = f"ultrasound, image to measured lesions, a frame of {count}"
        yield BenchmarkResult(name, seconds, note=f"{1 / seconds:.0f} frames a second")


def _compute_by_window(windows: Array) -> list[list[float]]:
    features = []
    for row in windows:
        for window in row:
            f = window - window.mean()
            means = [np.mean(f[: 25 - a, : 25 - b] * f[a:, b:]) for a, b in np.ndindex(7, 7)]
            features.append([mean / means[0] for mean in means])
    return features


def _compute_by_row(windows: Array) -> Array:
    means = np.empty((7, 7, *windows.shape[:2]), np.float32)
    for index, row in enumerate(windows):
        f = row - row.mean(axis=(1, 2), keepdims=True)
        for a, b in np.ndindex(7, 7):
            first = f[:, : 25 - a, : 25 - b]
            means[a, b, index] = np.einsum("nij,nij->n", first, f[:, a:, b:]) / first[0].size
    return means / means[0, 0]
