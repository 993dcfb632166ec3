"""Diffusion tensors as six arrays, xx yy zz xy xz yz, in 10⁻⁶ mm²/s."""

from __future__ import annotations

import numpy as np

from ..volume import Array, Mask
from .denoising import apply_anisotropic_diffusion

_ROWS, _COLUMNS = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)
_MATRIX_INDICES = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])
_MULTIPLICITY = np.array([1, 1, 1, 2, 2, 2])  # how often each appears in the matrix
_CHUNK_SIZE = 2048  # voxels whose logarithms stay in the processor's cache
_MIN_DIFFUSIVITY = 100.0  # noise can make an eigenvalue negative, which has no logarithm
_EDGE_CONTRAST = 1.0  # times the median distance between neighbours, which is mostly noise


def extract_components(matrices: Array) -> Array:
    """Convert symmetric `matrices` of shape (..., 3, 3) to components of shape (6, ...)."""
    return np.moveaxis(matrices[..., _ROWS, _COLUMNS], -1, 0)


def build_design_matrix(b_values: Array, gradients: Array) -> Array:
    """Return the matrix from a tensor and log S₀ to log signal at `b_values` and `gradients`."""
    products = gradients[:, _ROWS] * gradients[:, _COLUMNS] * _MULTIPLICITY
    # A volume with no direction is a trace image, weighted by the mean diffusivity.
    products[~gradients.any(axis=1), :3] = 1 / 3
    return np.column_stack([-1e-6 * b_values[:, None] * products, np.ones(len(b_values))])


def fit_tensors(signal: Array, b_values: Array, gradients: Array) -> Array:
    """Fit tensors by least squares on the log signal.

    Parameters
    ----------
    signal : ndarray
        (volume, ...).
    b_values : ndarray
        In s/mm².
    gradients : ndarray
        (volume, 3) unit vectors; zero for a volume with no direction.

    Returns
    -------
    ndarray
        (6, ...), and zero where there is no signal.
    """
    solver = np.linalg.pinv(build_design_matrix(b_values, gradients))[:6].astype(np.float32)
    volumes = signal.reshape(len(signal), -1)
    # Zero signal is replaced by the minimum positive value at the highest b-value.
    highest_b_volume = volumes[b_values.argmax()]
    floor = highest_b_volume[highest_b_volume > 0].min() if highest_b_volume.max() > 0 else 1
    tensors = np.empty((6, volumes.shape[1]), np.float32)
    buffer = np.empty((len(volumes), _CHUNK_SIZE), np.float32)
    for start in range(0, volumes.shape[1], _CHUNK_SIZE):
        chunk = volumes[:, start : start + _CHUNK_SIZE]
        logs = np.multiply(chunk <= 0, floor, out=buffer[:, : chunk.shape[1]])
        np.maximum(logs, chunk, out=logs)
        tensors[:, start : start + _CHUNK_SIZE] = solver @ np.log(logs, out=logs)
    tensors *= volumes[b_values == b_values.min()].max(axis=0) > 0
    return tensors.reshape(6, *signal.shape[1:])


def compute_md_and_fa(tensors: Array) -> tuple[Array, Array]:
    """Return the mean diffusivity and fractional anisotropy of (6, ...) `tensors`.

    As on the scanner, the maps are clipped, and not the negative eigenvalues that noise causes.
    """
    md = tensors[:3].mean(axis=0)
    deviation = np.square(tensors[:3] - md).sum(axis=0) + 2 * np.square(tensors[3:]).sum(axis=0)
    size = np.maximum(deviation + 3 * md * md, np.finfo(np.float32).tiny)
    return np.maximum(md, 0), np.sqrt(np.minimum(1.5 * deviation / size, 1))


def compute_eigenvalues(tensors: Array) -> Array:
    """Return the (3, ...) eigenvalues of `tensors`, descending, in closed form (Smith 1961)."""
    xx, yy, zz, xy, xz, yz = tensors.astype(float)
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    size = np.sqrt((xx * xx + yy * yy + zz * zz) / 6 + (xy * xy + xz * xz + yz * yz) / 3)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    cosine = np.clip(determinant / np.maximum(2 * size * size * size, 1e-300), -1, 1)
    cosine_term = np.cos(np.arccos(cosine) / 3)
    sine_term = np.sqrt(3 * (1 - cosine_term * cosine_term))
    return mean + size * np.stack(
        [2 * cosine_term, sine_term - cosine_term, -sine_term - cosine_term]
    )


def compute_logarithms(tensors: Array) -> Array:
    """Return the matrix logarithms of `tensors`, whose means do not swell (Arsigny 2006)."""
    values, axes = np.linalg.eigh(np.moveaxis(tensors, 0, -1)[..., _MATRIX_INDICES])
    logs = np.log(np.maximum(values, _MIN_DIFFUSIVITY))
    return extract_components(axes * logs[..., None, :] @ np.swapaxes(axes, -1, -2))


def smooth_log_tensors(logs: Array, valid: Mask, iterations: int = 3) -> Array:
    """Apply anisotropic diffusion to `logs`, with edges in the log-Euclidean distance.

    The conductance is the median distance between `valid` neighbours.
    """
    lengths = np.sqrt(_MULTIPLICITY, dtype=np.float32)
    vectors = np.moveaxis(logs, 0, -1) * lengths
    distances = np.linalg.norm(np.diff(vectors, axis=2), axis=-1)[valid[..., 1:] & valid[..., :-1]]
    median_distance = np.median(distances) if distances.size else 0
    if not median_distance > 0:
        return logs
    vectors = apply_anisotropic_diffusion(vectors, _EDGE_CONTRAST * median_distance, iterations)
    return np.moveaxis(vectors / lengths, -1, 0)
