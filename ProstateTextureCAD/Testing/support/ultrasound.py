"""Synthetic B-mode images."""

import numpy as np
from scipy import ndimage

from prostate_cad.loading import load_study
from prostate_cad.volume import Grid, Volume

ROWS, COLUMNS = np.mgrid[:220, :200]


def simulate_frame(seed):
    """Synthetic speckle with two dark, smooth patches: a deep lesion and a shallow mimic."""
    rng = np.random.default_rng(seed)
    lesion, mimic = (
        np.hypot((ROWS - depth) / 20, (COLUMNS - rng.uniform(60, 140)) / 28) < 1
        for depth in (rng.uniform(150, 175), rng.uniform(40, 65))
    )
    noise = rng.normal(size=(2, *ROWS.shape))
    fine, smooth = (np.hypot(*ndimage.gaussian_filter(noise, (0, s, s))) for s in (0.7, 1.6))
    frame = np.where(lesion | mimic, 35 * smooth / smooth.mean(), 80 * fine / fine.mean())
    return np.clip(frame + 5, 0, 255).astype(np.uint8), lesion, mimic


def make_ultrasound_study(frames, pixel_mm=0.2, **masks):
    frames = np.reshape(frames, (-1, *np.shape(frames)[-2:]))
    grid = Grid.create_axial(frames.shape, (1, pixel_mm, pixel_mm))
    segments = {name: Volume(mask.reshape(frames.shape), grid) for name, mask in masks.items()}
    return load_study(ultrasound=Volume(frames, grid), **segments)
