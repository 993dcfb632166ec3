"""Each family of texture features beside its fastest peer, on the T2 inside the gland."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, signal
from skimage import feature, filters

from prostate_cad import features, load_study
from prostate_cad.features.texture import gradients
from prostate_cad.volume import Array, compute_bounding_box

from . import peer
from .harness import BenchmarkResult, get_benchmark_cases, measure_best_time

PEER = "flash-radiomics"


def measure() -> Iterator[BenchmarkResult]:
    for size, inputs in get_benchmark_cases().items():
        study = load_study(t2=inputs["t2"], gland=inputs["gland"])
        mask = study.gland.resample_array(study.t2.grid)
        box = compute_bounding_box(mask, (0, 4, 4))
        image, mask = study.t2.array[box].astype(np.float32), mask[box].copy()
        for rows in (_measure_windows, _measure_filters):
            for name, seconds, *peer_columns in rows(image, mask):
                yield BenchmarkResult(
                    f"{name}, {size} ({mask.sum():,} voxels)", seconds, *peer_columns
                )


def _measure_with_threads(job: Callable[[], object], threads: int = 1, repeats: int = 15) -> float:
    with patch.dict(os.environ, NUMBA_NUM_THREADS=str(threads)):
        return measure_best_time(job, repeats)


def _measure_windows(volume: Array, gland: Array) -> Iterator[tuple]:
    for window in (9, 3):
        # Both get the same crop, whose range sets the grey levels.
        box = compute_bounding_box(gland, (0, window // 2, window // 2))
        image, mask = volume[box].copy(), gland[box].copy()
        size, results = f"{window} × {window}", {}
        ours = partial(_compute_maps, image, mask, window)
        theirs = partial(peer.compute_texture_maps, image, mask, window)
        # The three take turns, so that a drift in the machine's speed hits them alike.
        timings = [
            (
                _measure_with_threads(ours, 1, 8),
                _measure_with_threads(ours, 2, 8),
                measure_best_time(lambda job=theirs, output=results: output.update(job()), 1),
            )
            for _ in range(5)
        ]
        one_thread_time, two_thread_time, peer_time = np.min(timings, axis=0)
        _assert_maps_match(ours(), results, mask)
        name = f"First-order and GLCM in four directions, {size}"
        yield name, one_thread_time, PEER, peer_time, "87 maps; its 30 are checked against them"
        yield f"{name}, two threads", two_thread_time, "one thread", one_thread_time
        if mask.sum() < 100_000:  # the peer is slow
            glcm = partial(features.directional_glcm_maps, image, mask, window)
            yield (
                f"GLCM alone, {size}",
                _measure_with_threads(glcm),
                PEER,
                measure_best_time(partial(theirs, first_order=()), 2),
            )


def _compute_maps(image: Array, mask: Array, window: int) -> dict[str, Array]:
    first_order = features.first_order_maps(image, mask, window)
    return first_order | features.directional_glcm_maps(image, mask, window)


def _assert_maps_match(ours: dict[str, Array], theirs: dict[str, sitk.Image], mask: Array) -> None:
    """A ratio means nothing unless the two calls that were timed gave the same values."""
    expected = {f"firstorder_{alias}": ours[name] for name, alias in peer.FIRST_ORDER.items()}
    for name, alias in peer.GLCM.items():
        expected[f"glcm_{alias}"] = np.mean([ours[f"{name}_{a}"] for a in (0, 45, 90, 135)], axis=0)
    for name, values in expected.items():
        actual = sitk.GetArrayFromImage(theirs[f"original_{name}"])[mask]
        np.testing.assert_allclose(values, actual, 1e-4, 1e-4, err_msg=name)


def _measure_filters(image: Array, mask: Array) -> Iterator[tuple]:
    def correlate_all(*stencils: Array) -> list[Array]:
        return [ndimage.correlate(image, stencil[None])[mask] for stencil in stencils]

    def compute_peer_gradients() -> list[Array]:
        x = list(gradients.X_STENCILS.values())
        # The diagonal stencils hold as many weights as these three, twice over for Roberts.
        maps = correlate_all(*x, *(stencil.T for stencil in x), x[0], x[1], x[3], x[3].T)
        return [np.hypot(maps[a], maps[b]) for a, b in ((0, 4), (1, 5), (2, 6), (3, 7), (10, 11))]

    def compute_peer_gabor() -> list[Array]:
        bank = [filters.gabor_kernel(1 / n, np.pi * k / 4) for n in (3, 5, 8) for k in range(4)]
        return [
            abs(signal.fftconvolve(image, weights[None].astype(np.complex64), "same", (1, 2))[mask])
            for weights in bank
        ]

    def compute_peer_edges() -> list[object]:
        operators = filters.roberts, filters.prewitt, filters.sobel, filters.scharr
        canny = partial(feature.canny, sigma=2**0.5, low_threshold=60, high_threshold=150)
        log = partial(ndimage.gaussian_laplace, sigma=2)
        return [operator(plane) for plane in image for operator in (*operators, canny, log)]

    compass = np.array([[5, 5, 5], [-3, 0, -3], [-3, -3, -3]])
    for name, ours, library, theirs, note in (
        ("16 gradients", features.gradient_maps, "scipy.ndimage", compute_peer_gradients, ""),
        (
            "8 Kirsch",
            features.kirsch_maps,
            "scipy.ndimage",
            partial(correlate_all, *[compass] * 8),
            "",
        ),
        ("12 Gabor", features.gabor_maps, "scipy.signal, by FFT", compute_peer_gabor, ""),
        (
            "6 edges",
            features.edge_maps,
            "scikit-image",
            compute_peer_edges,
            "it thins only Canny's",
        ),
    ):
        yield (
            name,
            _measure_with_threads(partial(ours, image, mask)),
            library,
            measure_best_time(theirs),
            note,
        )
