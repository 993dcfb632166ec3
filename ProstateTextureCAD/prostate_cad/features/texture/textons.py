"""Textons: k-means centres of raw image patches, and their local histograms.

Patches are in-plane, with edge padding. A dictionary is a (texton, row, column) array, whose patch
size is also the histogram's window size.
"""

from __future__ import annotations

import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ...volume import Array, Mask, compute_bounding_box

_BLOCK_SIZE = 1024  # patches at a time, to stay in the processor's cache


def extract_patches(image: Array, mask: Mask, window: int) -> Array:
    """Extract the patch centred on each mask voxel.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
    window : int
        Odd patch width in pixels.

    Returns
    -------
    (voxel, window, window) array
        In the order of `image[mask]`.
    """
    return _view_windows(image, window)[np.nonzero(mask)]


def cluster_textons(patches: Array, texton_count: int) -> Array:
    """Cluster patches by k-means, deterministically.

    Parameters
    ----------
    patches : (patch, row, column) array
    texton_count : int

    Returns
    -------
    (texton, row, column) array
        Cluster centres, in ascending order of mean intensity.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    rows = np.resize(patches, (max(len(patches), texton_count), patches[0].size))
    # Threads would add up the centres in a varying order.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct patches than textons
        centres = KMeans(texton_count, n_init=1, random_state=0).fit(rows).cluster_centers_
    return centres[np.argsort(centres.mean(axis=1))].reshape(texton_count, *patches.shape[1:])


def compute_texton_map(image: Array, mask: Mask, dictionary: Array) -> Array:
    """Assign each mask voxel's patch to the nearest texton.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
    dictionary : (texton, row, column) array

    Returns
    -------
    uint8 array
        Texton indices in the shape of `image`; 0 outside `mask`.
    """
    textons = dictionary.reshape(len(dictionary), -1)
    # ‖patch − texton‖² is minimal where patch · texton − ‖texton‖² / 2 is maximal.
    bias = (textons**2).sum(axis=1) / 2
    windows, nearest = _view_windows(image, dictionary.shape[1]), np.zeros(image.shape, np.uint8)
    for voxels in _split_into_blocks(mask):
        products = windows[voxels].reshape(-1, textons.shape[1]) @ textons.T
        nearest[voxels] = (products - bias).argmax(axis=1)
    return nearest


def compute_texton_histograms(image: Array, mask: Mask, dictionary: Array) -> Array:
    """Compute the normalised texton histogram of the window centred on each mask voxel.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
    dictionary : (texton, row, column) array

    Returns
    -------
    (voxel, texton) float32 array
        Rows sum to 1, in the order of `image[mask]`.
    """
    texton_count, window = dictionary.shape[:2]
    if not mask.any():
        return np.zeros((0, texton_count), np.float32)
    box = compute_bounding_box(mask, (0, window - 1, window - 1))
    image, mask = image[box], mask[box]
    context_mask = ndimage.maximum_filter(mask, (1, window, window))
    windows = _view_windows(compute_texton_map(image, context_mask, dictionary), window)
    histograms = []
    for voxels in _split_into_blocks(mask):
        first_bin = np.arange(len(voxels[0])) * texton_count
        bins = windows[voxels].reshape(-1, window**2) + first_bin[:, None]
        histograms.append(np.bincount(bins.ravel(), minlength=len(bins) * texton_count))
    return (np.concatenate(histograms).reshape(-1, texton_count) / window**2).astype(np.float32)


def _view_windows(image: Array, window: int) -> Array:
    padding = (window // 2, window // 2)
    return sliding_window_view(
        np.pad(image, ((0, 0), padding, padding), "edge"), (window,) * 2, (1, 2)
    )


def _split_into_blocks(mask: Mask) -> list[tuple[Array, ...]]:
    voxels = np.flatnonzero(mask)
    starts = range(0, len(voxels), _BLOCK_SIZE)
    return [np.unravel_index(voxels[start : start + _BLOCK_SIZE], mask.shape) for start in starts]
