"""Simulated diffusion tensors and their signal."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from prostate_cad.study import DiffusionSeries
from prostate_cad.volume import Volume

_GOLDEN = (1 + 5**0.5) / 2
SIX_DIRECTIONS = np.array(
    [np.roll([0, sign, _GOLDEN], turn) for sign in (1, -1) for turn in range(3)]
) / np.hypot(1, _GOLDEN)


def create_random_tensors(count, seed=0):
    """(count, 3, 3) tensors and their eigenvalues, (3, count), largest first."""
    random = np.random.default_rng(seed)
    values = np.sort(random.uniform(300, 2500, (count, 3)))[:, ::-1]
    axes = Rotation.random(count, random).as_matrix()
    return axes * values[:, None] @ axes.transpose(0, 2, 1), values.T


def simulate_dti_series(tensors, unweighted, grid, noise=0.0, seed=0):
    """One b = 0 volume and six directions at b = 800, by Stejskal and Tanner's equation."""
    gradients = np.vstack([np.zeros(3), SIX_DIRECTIONS])
    b_values = np.array([0.0, *[800] * 6])
    exponent = np.einsum("v,vi,vj,...ij->v...", b_values * 1e-6, gradients, gradients, tensors)
    signal = unweighted * np.exp(-exponent)
    signal = np.abs(signal + np.random.default_rng(seed).normal(0, noise, signal.shape))
    return DiffusionSeries(signal.astype(np.float32), grid, b_values, gradients)


def add_dti(study, lesion=None, seed=0):
    """A phantom with DTI of its own ADC. `lesion` voxels are anisotropic, at the same MD."""
    grid = study.adc.grid
    md = ndimage.gaussian_filter(study.adc.array, (0, 0.7, 0.7))
    share = (
        0
        if lesion is None
        else Volume(lesion.array.astype(np.float32), lesion.grid).resample_array(grid)
    )
    stretch = (0.05 + 0.3 * share + 0 * md)[..., None, None] * np.diag([2.0, -1, -1])
    tensors = md[..., None, None] * (np.eye(3) + stretch)
    return replace(study, dti=simulate_dti_series(tensors, study.dwi.array[0], grid, 0.5, seed))


def build_transform(degrees, shift_mm=(0, 0, 0), scale=(1, 1, 1)):
    """A transform of LPS space that turns within the axial plane."""
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix() * scale
    transform[:3, 3] = shift_mm
    return transform


def transform_volume(image, transform):
    """A volume or series whose header puts it elsewhere."""
    return replace(image, grid=image.grid.apply_transform(transform))
